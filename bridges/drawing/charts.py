"""Line charts with a logarithmic vertical axis."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from bridges.drawing.marks import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    LIGHT_GREY,
    PURPLE,
    RED,
    Line,
    Mark,
    Shape,
    Text,
)
from bridges.drawing.picture import Picture
from bridges.drawing.text import Formula
from nfg.runtime.arrays import Array, Floats, Ints

SERIES_COLOURS = BLUE, RED, GREEN, AMBER, PURPLE, GREY
MAX_POINTS = 1000
"""A longer series is downsampled to the minimum and the maximum of each interval."""


def draw_chart(
    series: Sequence[tuple[str, Floats]], x_label: str, y_label: str, size: complex = 230 + 140j
) -> Picture:
    """Plot each named series against 1, 2, 3, ... Zeros are on the x axis, and NaN leaves a gap."""
    all_values = np.concatenate([np.ones(0), *(values for _, values in series)])
    logs = np.log10(all_values[np.isfinite(all_values) & (all_values > 0)]).tolist() or [0.0]
    min_log = math.floor(min(logs)) - int((all_values == 0).any())
    max_log = max(math.ceil(max(logs)), min_log + 1)
    max_x = max([2, *(len(values) for _, values in series)])

    def to_point(x: Array | float, log: Array | float) -> Array:
        x_fraction, y_fraction = (x - 1) / (max_x - 1), (log - min_log) / (max_log - min_log)
        return np.array(x_fraction * size.real + 1j * y_fraction * size.imag)

    marks: list[Mark] = [Line([1j * size.imag, 0j, size.real], width=0.6, layer=1)]
    for power in _choose_ticks(min_log, max_log, int(size.imag / 22)):
        point = to_point(1, power).item()
        marks.append(Line([point, point + size.real], colour=LIGHT_GREY, width=0.4, layer=-1))
        marks.append(Text(point - 4, Formula(f"10^{{{power}}}"), 8, side=-1))
    for tick in _choose_ticks(1, max_x, int(size.real / 36)):
        point = to_point(tick, min_log).item()
        marks += [Line([point, point - 3j], width=0.6), Text(point - 9j, f"{tick:,}", 8)]
    marks.append(Text(size.real / 2 - 22j, x_label, 9))
    marks.append(Text(1j * size.imag + 11j - 22, y_label, 9, side=1))
    for series_index, (name, values) in enumerate(series):
        colour, indices = SERIES_COLOURS[series_index], _select_sample_indices(values)
        with np.errstate(divide="ignore", invalid="ignore"):
            clipped_logs = np.log10(values[indices]).clip(min_log, max_log)
            points = to_point(indices + 1.0, clipped_logs).tolist()
        has_markers = np.isfinite(points).sum() <= 30
        for is_finite, segment in itertools.groupby(points, np.isfinite):
            marks += _draw_curve(list(segment), colour, has_markers) if is_finite else []
        if name:
            legend_point = size + 10 - 4j - 12j * series_index
            marks.append(Line([legend_point, legend_point + 12], colour=colour, width=1.1))
            marks.append(Text(legend_point + 16, name, 9, side=1))
    return Picture(marks)


def _draw_curve(points: list[complex], colour: str, has_markers: bool) -> list[Mark]:
    marks: list[Mark] = [Line(points, colour=colour, width=1.1, layer=1)] if points[1:] else []
    if has_markers or not marks:
        marks += [Shape(point, 2.4 + 2.4j, True, colour, colour, 0) for point in points]
    return marks


def _choose_ticks(low: int, high: int, max_intervals: int) -> range:
    """Return the multiples from `low` to `high` of 1, 2 or 5 times a power of ten."""
    steps = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step <= max(max_intervals, 1))
    return range(-(-low // step) * step, high + 1, step)


def _select_sample_indices(values: Floats) -> Ints:
    indices = np.arange(len(values))
    if len(values) <= MAX_POINTS:
        return indices
    intervals = np.array_split(indices, MAX_POINTS // 2)
    return np.unique([x[select(values[x])] for x in intervals for select in (np.argmin, np.argmax)])
