"""The `Picture` class, and the arrangement of pictures in rows and columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from bridges.drawing.marks import (
    BLACK,
    BoundingBox,
    Line,
    Mark,
    Shape,
    Text,
    compute_bounding_box,
    group_by_style,
    select_texts,
    translate_marks,
)
from bridges.drawing.rendering import DOTS_PER_INCH, render_marks
from bridges.drawing.tikz import generate_tikz
from bridges.formats.text import PathLike, get_format_suffix, open_output, write_text
from nfg import InputError
from nfg.runtime.display import NotebookDisplayMixin

_FILE_FORMATS = "png", "svg", "pdf", "tex", "tikz"


@dataclass(frozen=True, eq=False, repr=False)
class Picture(NotebookDisplayMixin):
    """The result of `draw`. A notebook displays it.

    Coordinates and sizes are complex numbers x + yj, in points of 1/72 inch.

    Attributes:
        marks: The lines, shapes and texts.

    Examples:
        >>> picture = bridges.draw(NFG.from_factors([([1, 2], "x")], "x"), labels="g")
        >>> [text.text for text in picture.texts]
        ['g', 'x']
    """

    marks: Sequence[Mark]

    @cached_property
    def corners(self) -> BoundingBox:
        """The lower left and upper right corners of the bounding box."""
        return compute_bounding_box(self.marks)

    @property
    def size(self) -> complex:
        """The width and the height, as the real and imaginary parts."""
        return self.corners[1] - self.corners[0]

    @property
    def texts(self) -> list[Text]:
        """The marks that are text."""
        return select_texts(self.marks)

    def layers(self) -> list[list[Line | Shape]]:
        """Group the lines and shapes by style.

        Returns:
            Lists of marks with one layer, fill, colour and line width, in drawing order.
        """
        return group_by_style(self.marks)

    def save(self, path: PathLike) -> None:
        """Write the picture to a file.

        Args:
            path: A `.png`, `.svg` or `.pdf` file, a `.tikz` picture, or a `.tex` document.

        Raises:
            InputError: `path` has another suffix, or matplotlib cannot typeset a `Formula`.
            OSError: `path` cannot be written.
        """
        if (file_format := get_picture_format(path)) in ("tex", "tikz"):
            is_document = file_format == "tex"
            write_text(path, generate_tikz(self.marks, self.corners, is_document=is_document))
            return
        content = render_picture(self, file_format)
        with open_output(path) as file:
            file.write(content)

    def __repr__(self) -> str:
        return f"<Picture: {self.size.real:.0f} by {self.size.imag:.0f} points>"


def render_picture(
    picture: Picture, file_format: str, dots_per_inch: float = DOTS_PER_INCH
) -> bytes:
    """Return `picture` encoded in `file_format`, which is "png", "svg" or "pdf"."""
    return render_marks(picture.marks, picture.corners, file_format, dots_per_inch)


def get_picture_format(path: PathLike) -> str:
    """Return the suffix of `path` without its dot. Raise `InputError` if it is not supported."""
    file_format = get_format_suffix(path).removeprefix(".")
    if file_format not in _FILE_FORMATS or not str(path).lower().endswith(file_format):
        raise InputError(f"{path}: a picture can be written as .png, .svg, .pdf, .tikz or .tex")
    return file_format


def arrange_row(pictures: Iterable[Picture], gap: float = 10, max_width: float = 520) -> Picture:
    """Join `pictures` in a row that wraps at `max_width`, with graphics vertically centred."""
    rows: list[list[Mark]] = [[]]
    x = 0.0
    for picture in pictures:
        if x and x + picture.size.real > max_width:
            rows.append([])
            x = 0.0
        if 0 < len(picture.texts) < len(picture.marks):
            box = compute_bounding_box(mark for mark in picture.marks if not isinstance(mark, Text))
        else:
            box = picture.corners
        offset = x - picture.corners[0].real - 0.5j * sum(box).imag
        rows[-1] += translate_marks(picture.marks, offset)
        x += picture.size.real + gap
    return arrange_column(map(Picture, rows), 2 * gap) if len(rows) > 1 else Picture(rows[0])


def arrange_column(pictures: Iterable[Picture], gap: float = 10) -> Picture:
    """Join `pictures` from top to bottom, horizontally centred."""
    marks: list[Mark] = []
    y = 0.0
    for picture in pictures:
        marks += translate_marks(picture.marks, 1j * y - picture.corners[1] + picture.size.real / 2)
        y -= picture.size.imag + gap
    return Picture(marks)


def draw_text(text: str, font_size: float = 10, colour: str = BLACK) -> Picture:
    """Return a picture that has only `text`."""
    return Picture([Text(0j, text, font_size, colour)])
