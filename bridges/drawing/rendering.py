"""PNG, SVG and PDF output by matplotlib, without pyplot or a display."""

import functools
import io
import itertools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bridges.drawing.marks import BoundingBox, Line, Mark, Shape, Text, group_by_style, select_texts
from bridges.drawing.text import Formula, is_italic
from nfg import InputError
from nfg.runtime.arrays import Floats, compute_offsets

if TYPE_CHECKING:
    from matplotlib.collections import PathCollection
    from matplotlib.figure import Figure
    from matplotlib.path import Path
    from matplotlib.transforms import Transform

DOTS_PER_INCH = 200
MARGIN = 4.0
MAX_PIXELS = 5000
"""The maximum width and height. A larger picture gets a lower resolution."""
MAX_MARKS_PER_PATH = 100
"""A path with many long lines is slow to rasterize."""

_SETTINGS = {
    "font.family": ["serif", "DejaVu Sans"],
    "font.serif": ["STIXGeneral", "Times New Roman", "Times"],
    "mathtext.fontset": "stix",
    "path.simplify": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "nfg",
    "text.hinting": "none",
}
_METADATA_WITHOUT_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_LOCK = threading.Lock()  # The settings of matplotlib are global to the process.


def render_marks(
    marks: Sequence[Mark], corners: BoundingBox, file_format: str, dots_per_inch: float
) -> bytes:
    """Return `marks` encoded in `file_format`, regardless of user settings and the date."""
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.transforms import Affine2D

    origin, inches = corners[0] - MARGIN * (1 + 1j), (corners[1] - corners[0]) / 72
    inches += MARGIN * (2 + 2j) / 72
    dots_per_inch = min(dots_per_inch, MAX_PIXELS / max(inches.real, inches.imag))
    with _LOCK, style.context(["default", _SETTINGS]), io.BytesIO() as file:
        figure = Figure((inches.real, inches.imag))
        to_inches = Affine2D().translate(-origin.real, -origin.imag).scale(1 / 72)
        transform = to_inches + figure.dpi_scale_trans
        for group in group_by_style(marks):
            figure.add_artist(_build_collection(group, transform))
        for text in select_texts(marks):
            _add_text(figure, text, transform)
        metadata = _METADATA_WITHOUT_DATE.get(file_format)
        figure.savefig(file, format=file_format, dpi=dots_per_inch, metadata=metadata)
        return file.getvalue()


def _build_collection(marks: list[Line | Shape], transform: "Transform") -> "PathCollection":
    """Return `marks` of one style in few paths, since matplotlib has a high cost per path."""
    from matplotlib.collections import PathCollection

    paths = []
    for is_round, group in itertools.groupby(marks, lambda mark: getattr(mark, "is_round", None)):
        for batch in itertools.batched(group, MAX_MARKS_PER_PATH):
            if is_round is None:
                paths.append(_build_line_path([x for x in batch if isinstance(x, Line)]))
            else:
                paths.append(_build_shape_path([x for x in batch if isinstance(x, Shape)]))
    return PathCollection(
        paths,
        facecolors=getattr(marks[0], "fill", "none"),
        edgecolors=marks[0].colour,
        linewidths=marks[0].width,
        joinstyle="round",
        capstyle="round",
        transform=transform,
        snap=False,
        zorder=0,
    )


def _build_line_path(lines: list[Line]) -> "Path":
    from matplotlib.path import Path

    lengths = [len(line.points) for line in lines]
    codes = np.repeat([Path.CURVE4 if line.is_curve else Path.LINETO for line in lines], lengths)
    codes[compute_offsets(lengths)[:-1]] = Path.MOVETO
    return Path(_to_coordinates([point for line in lines for point in line.points]), codes)


def _build_shape_path(shapes: list[Shape]) -> "Path":
    from matplotlib.path import Path

    unit_path = Path.unit_circle() if shapes[0].is_round else Path.unit_rectangle()
    unit_vertices = np.asarray(unit_path.vertices)
    unit_vertices = unit_vertices / 2 if shapes[0].is_round else unit_vertices - 0.5
    centres = _to_coordinates([shape.centre for shape in shapes])
    sizes = _to_coordinates([shape.size for shape in shapes])
    vertices = unit_vertices * sizes[:, None] + centres[:, None]
    return Path(vertices.reshape(-1, 2), np.tile(np.asarray(unit_path.codes), len(shapes)))


def _to_coordinates(points: list[complex]) -> Floats:
    return np.array(points, complex).view(float).reshape(-1, 2)


@functools.lru_cache(4096)
def _typeset_formula(formula: str, font_size: float) -> "Path":
    """Return the glyph outlines of `formula`, which do not depend on the viewer's fonts."""
    from matplotlib.textpath import TextPath

    try:
        return TextPath((0, 0), f"${formula}$", font_size)
    except ValueError as error:
        raise InputError(f"matplotlib cannot typeset the formula {formula!r}:{error}") from None


def _add_text(figure: "Figure", text: Text, transform: "Transform") -> None:
    from matplotlib.patches import PathPatch
    from matplotlib.transforms import Affine2D

    x, y = text.anchor.real, text.baseline.imag
    if isinstance(text.text, Formula):
        path = _typeset_formula(text.text, text.size)
        xs = np.asarray(path.vertices)[path.codes != path.CLOSEPOLY, 0]
        x -= (xs.min() * (1 + text.side) + xs.max() * (1 - text.side)) / 2 if len(xs) else 0
        transform = Affine2D().translate(x, y) + transform
        figure.add_artist(PathPatch(path, color=text.colour, lw=0, transform=transform, snap=False))
        return
    figure.text(
        x,
        y,
        text.text,
        parse_math=False,
        size=text.size,
        color=text.colour,
        style="italic" if is_italic(text.text) else "normal",
        horizontalalignment=("center", "left", "right")[text.side],
        transform=transform,
    )
