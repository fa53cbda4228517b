"""Edge routing. A wire is straight unless it must curve around boxes or parallel wires."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bridges.drawing.lattice import Bends
from bridges.drawing.marks import Line, evaluate_bezier
from nfg.runtime.arrays import Array, Ints

PARALLEL_SPACING = 15.0
"""The distance between the midpoints of parallel wires."""

_LOOP_DIRECTIONS = 1j * np.exp(-0.25j * np.pi * np.array([0, 4, 2, 6, 1, 3, 5, 7]))


def route_wires(
    points: Array, sizes: Array, wires: Ints, bends: Bends, *, avoid_boxes: bool, scale: float = 1
) -> list[Line]:
    """Return a line for each of `wires`, from the centre of its first node to that of its second.

    `scale` multiplies the size of self-loops and the spacing of parallel wires.
    """
    bundles, centres = defaultdict(list), points.tolist()
    for wire, (source, target) in enumerate(wires.tolist()):
        bundles[min(source, target), max(source, target)].append((wire, source > target))
    neighbour_centres = defaultdict(list)
    for pair in (pair for pair in bundles if pair[0] != pair[1]):
        for node, neighbour in pair, pair[::-1]:
            neighbour_centres[node].append(centres[neighbour])
    lines: dict[int, Line] = {}
    for (source, target), bundle in bundles.items():
        start, end = centres[source], centres[target]
        if source == target:
            size, neighbours = sizes.item(source), neighbour_centres[source]
            routes = _route_self_loops(start, size, neighbours, len(bundle), scale)
        elif len(bundle) > 1:
            max_offset = scale * PARALLEL_SPACING * min(len(bundle) - 1, 12) / 2
            offsets = np.linspace(-max_offset, max_offset, len(bundle)).tolist()
            routes = [_build_arc(start, end, offset) for offset in offsets]
        elif corners := bends.get((source, target)) or bends.get((target, source), [])[::-1]:
            routes = [_round_corners([start, *corners, end])]
        elif avoid_boxes:
            obstacles = (np.delete(x, [source, target]) for x in (points, sizes))
            routes = [_route_around_boxes(start, end, *obstacles)]
        else:
            routes = [Line([start, end])]
        for (wire, is_reversed), line in zip(bundle, routes, strict=True):
            lines[wire] = line._replace(points=line.points[::-1]) if is_reversed else line
    return [lines[wire] for wire in range(len(wires))]


def sample_line(line: Line, spacing: float = 2) -> Array:
    """Return evenly spaced points along `line`, about `spacing` apart."""
    points = np.array(line.points)
    if line.is_curve:
        controls = [points[start::3][: len(points) // 3, None] for start in range(4)]
        points = np.ravel(evaluate_bezier(controls, np.linspace(0, 1, 17)))
    lengths = np.array([0, *itertools.accumulate(abs(np.diff(points)))])
    return np.interp(np.linspace(0, lengths[-1], 2 + int(lengths[-1] / spacing)), lengths, points)


def is_inside(points: Array, centres: Array, sizes: Array) -> Array:
    """Return whether each of `points` (rows) is in each box of `centres` and `sizes` (columns)."""
    offsets = points[:, None] - centres
    return (abs(offsets.real) < sizes.real / 2) & (abs(offsets.imag) < sizes.imag / 2)


def _build_arc(start: complex, end: complex, offset: float) -> Line:
    """Return a curve whose midpoint is at distance `offset` from the chord."""
    if not offset or start == end:
        return Line([start, end])
    chord = end - start
    normal = 4j / 3 * offset * chord / abs(chord)
    return Line([start, start + chord / 4 + normal, end - chord / 4 + normal, end], True)


def _route_around_boxes(start: complex, end: complex, centres: Array, sizes: Array) -> Line:
    """Return the flattest arc among those with the least overlap with the boxes."""
    is_near = abs(centres - start) + abs(centres - end) < abs(end - start) + 100
    centres, padded_sizes = centres[is_near], sizes[is_near] + 5 + 5j
    best_line, min_overlap = Line([start, end]), np.inf
    for offset in 0, 7, -7, 14, -14, 22, -22, 32, -32:
        line = _build_arc(start, end, offset)
        overlap = np.count_nonzero(is_inside(sample_line(line), centres, padded_sizes))
        if overlap < min_overlap:
            best_line, min_overlap = line, int(overlap)
        if not overlap:
            break
    return best_line


def _route_self_loops(
    centre: complex, size: complex, neighbours: list[complex], loop_count: int, scale: float
) -> list[Line]:
    """Return `loop_count` self-loops, each in the widest angle between the wires of the node."""
    wire_directions = np.sign(np.array(neighbours) - centre)
    clearances = abs(_LOOP_DIRECTIONS[:, None] - wire_directions).min(1, initial=2)
    lines = []
    for index in range(loop_count):
        direction = _LOOP_DIRECTIONS.item(clearances.round(2).argmax() if index < 8 else index % 8)
        clearances = np.minimum(clearances, abs(_LOOP_DIRECTIONS - direction))
        box_width = abs(direction.real) * size.real + abs(direction.imag) * size.imag
        offset = direction * (0.7 * box_width + scale * (22 + 8 * (index // 8)))
        points = [centre, centre + offset * (1 + 0.8j), centre + offset * (1 - 0.8j), centre]
        lines.append(Line(points, True))
    return lines


def _round_corners(corners: Sequence[complex], radius: float = 6) -> Line:
    """Return the polyline through `corners` as a spline, with each corner rounded by `radius`."""
    points = [corners[0]]
    for previous, corner, following in zip(corners, corners[1:], corners[2:], strict=False):
        start, end = (
            corner + (x - corner) * min(0.5, radius / abs(x - corner))
            for x in (previous, following)
        )
        points += [points[-1], start, start]  # A straight segment precedes the curved one.
        points += [(start + 2 * corner) / 3, (end + 2 * corner) / 3, end]
    return Line([*points, points[-1], corners[-1], corners[-1]], True)
