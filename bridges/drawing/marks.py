"""Drawing primitives. A point or a size is a complex number, in units of 1/72 inch."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bridges.drawing.text import estimate_text_width
from nfg.runtime.arrays import Array

BLACK, GREY, LIGHT_GREY, WHITE = "#1A1A1A", "#707070", "#DCDCDC", "#FFFFFF"
BLUE, RED, GREEN, AMBER, PURPLE = "#0B62A4", "#C8401E", "#1B7F5C", "#C98A00", "#8A4FA0"
PALE_BLUE, PALE_RED, PALE_AMBER = "#DFEAF5", "#FBDDD2", "#FBEFD0"


class Line(NamedTuple):
    """A polyline or a Bézier spline."""

    points: Sequence[complex]
    is_curve: bool = False
    """Whether `points` is a start point, then two control points and an end point per segment."""
    colour: str = BLACK
    width: float = 0.7
    layer: int = 0
    """The z-order. Shapes are in layer 1 by default, and text is above all layers."""


class Shape(NamedTuple):
    """A rectangle or a circle."""

    centre: complex
    size: complex
    is_round: bool = False
    fill: str = WHITE
    colour: str = BLACK
    width: float = 0.7
    layer: int = 1


class Text(NamedTuple):
    """One line of text, or a `Formula`."""

    anchor: complex
    text: str
    size: float = 10
    colour: str = BLACK
    side: int = 0
    """The text is to the left of `anchor` (-1), centred on it (0), or to its right (1)."""

    @property
    def extent(self) -> complex:
        return complex(estimate_text_width(self.text, self.size), self.size)

    @property
    def baseline(self) -> complex:
        return self.anchor - 0.27j * self.size

    @property
    def centre(self) -> complex:
        return self.anchor + self.side * self.extent.real / 2


type Mark = Line | Shape | Text
type BoundingBox = tuple[complex, complex]
"""The lower left and upper right corners."""


def compute_bounding_box(marks: Iterable[Mark]) -> BoundingBox:
    """Return the bounding box of `marks`."""
    points = [point for mark in marks for point in _sample_outline(mark)] or [0j]
    xs, ys = [point.real for point in points], [point.imag for point in points]
    return complex(min(xs), min(ys)), complex(max(xs), max(ys))


def translate_marks(marks: Iterable[Mark], offset: complex) -> list[Mark]:
    """Return copies of `marks`, translated by `offset`."""
    return [_translate_mark(mark, offset) for mark in marks]


def group_by_style(marks: Iterable[Mark]) -> list[list[Line | Shape]]:
    """Return the lines and shapes of `marks` in groups of one style, in drawing order."""
    graphics = sorted((mark for mark in marks if not isinstance(mark, Text)), key=_get_style)
    return [list(group) for _, group in itertools.groupby(graphics, _get_style)]


def select_texts(marks: Iterable[Mark]) -> list[Text]:
    """Return the `Text` instances of `marks`."""
    return [mark for mark in marks if isinstance(mark, Text)]


def evaluate_bezier[T: (complex, Array)](controls: Sequence[T], t: T) -> T:
    """Return the point at parameter `t` of the cubic Bézier curve with four `controls`."""
    s = 1 - t
    return s**3 * controls[0] + 3 * s * t * (s * controls[1] + t * controls[2]) + t**3 * controls[3]


def _get_style(mark: Line | Shape) -> tuple[int, str, str, float]:
    return mark.layer, getattr(mark, "fill", ""), mark.colour, mark.width


def _sample_outline(mark: Mark) -> Sequence[complex]:
    if not isinstance(mark, Line):
        half_size = (mark.extent * 1.1 if isinstance(mark, Text) else mark.size) / 2
        return mark.centre - half_size, mark.centre + half_size
    if not mark.is_curve:
        return mark.points
    segments = zip(*(mark.points[start::3] for start in range(4)), strict=False)
    samples = (evaluate_bezier(segment, t) for segment in segments for t in (0.25, 0.5, 0.75))
    return [*mark.points[::3], *samples]


def _translate_mark(mark: Mark, offset: complex) -> Mark:
    if isinstance(mark, Line):
        return Line([point + offset for point in mark.points], *mark[1:])
    if isinstance(mark, Shape):
        return Shape(mark.centre + offset, *mark[1:])
    return mark._replace(anchor=mark.anchor + offset)
