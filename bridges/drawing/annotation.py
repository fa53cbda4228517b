"""Label placement that avoids overlaps."""

from collections.abc import Sequence

import numpy as np

from bridges.drawing.marks import GREY, Line, Mark, Shape, Text
from bridges.drawing.routes import is_inside, sample_line
from nfg.runtime.arrays import Array

LABEL_DIRECTIONS = np.exp(
    0.25j * np.pi * np.array([2, 6, 0, 4, 3, 1, 5, 7, 2.5, 1.5, 5.5, 6.5, 3.5, 0.5, 4.5, 7.5])
)
"""Unit vectors from a node to its label, in order of preference."""


class Annotator:
    """Positions labels to overlap no shape, no other label, and a minimal length of line."""

    def __init__(self, marks: Sequence[Mark]) -> None:
        shapes = [mark for mark in marks if isinstance(mark, Shape)]
        self._centres = np.array([shape.centre for shape in shapes], complex)
        self._sizes = np.array([shape.size for shape in shapes], complex)
        samples = (sample_line(mark) for mark in marks if isinstance(mark, Line))
        self._line_points = np.concatenate([np.empty(0, complex), *samples])
        self.texts: list[Text] = []

    def add_label(
        self, text: str, anchors: Array, directions: Array, font_size: float = 9, colour: str = GREY
    ) -> bool:
        """Add `text` next to one of `anchors`, offset by the matching entry of `directions`.

        Earlier anchors are preferred. Return False, and add nothing, if every position overlaps.
        """
        extent = Text(0j, text, font_size).extent
        for gap in 1.5, 6, 12:
            centres = anchors + directions * gap + _compute_support_offsets(extent, directions)
            is_free = ~is_inside(centres, self._centres, self._sizes + extent + 1 + 1j).any(1)
            if is_free.any():
                break
        else:
            return False
        centres = centres[is_free]
        radius = abs(centres - centres[0]).max() + abs(extent)
        points = self._line_points[abs(self._line_points - centres[0]) < radius]
        centre = centres.item(is_inside(points, centres, np.array(extent + 1)).sum(0).argmin())
        self._centres = np.append(self._centres, centre)
        self._sizes = np.append(self._sizes, extent)
        self.texts.append(Text(centre, text, font_size, colour))
        return True

    def add_box_label(self, text: str, centre: complex, box_size: complex, colour: str) -> None:
        """Add `text` next to the box with `centre` and `box_size`."""
        anchors = centre + _compute_support_offsets(box_size, LABEL_DIRECTIONS)
        self.add_label(text, anchors, LABEL_DIRECTIONS, colour=colour)

    def add_line_label(
        self,
        text: str,
        samples: Array,
        fractions: Sequence[float],
        font_size: float = 9,
        colour: str = GREY,
    ) -> None:
        """Add `text` beside the line through `samples`, at one of `fractions` of its length."""
        indices = (np.array(fractions) * (len(samples) - 2)).round().astype(int)
        normals = 1j * np.sign(samples[indices + 1] - samples[indices])
        normals *= np.where(normals.imag + 0.1 * normals.real < 0, -1, 1)
        directions = np.column_stack([normals, -normals]).ravel()
        self.add_label(text, samples[indices].repeat(2), directions, font_size, colour)


def _compute_support_offsets(box_size: complex, directions: Array) -> Array:
    """Return the vectors from the centre of a box to its supporting lines in `directions`."""
    widths = abs(directions.real) * box_size.real + abs(directions.imag) * box_size.imag
    return directions * widths / 2
