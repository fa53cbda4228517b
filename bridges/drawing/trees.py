"""Tree layouts: along a line for a caterpillar, layered for a small tree, and otherwise radial."""

import math
from collections import defaultdict

import numpy as np

from bridges.distances import ShortestPaths
from nfg.runtime.arrays import Array, Floats, Ints

MAX_LAYERED_LEAVES = 32
"""An unrooted tree with more leaves has no layered layout. The limit is doubled with a root."""
MAX_ROW_LENGTH = 24
"""A longer spine is folded into rows."""
MAX_LEG_LENGTH = 3
"""The maximum length of a path from the spine of a caterpillar to a leaf."""

type Legs = dict[int, list[list[int]]]
"""For each spine node, its paths to leaves, shortest first."""


def compute_tree_layout(node_count: int, edges: Ints, root: int | None) -> Array | None:
    """Return the points of a tree with at least 3 nodes, or None if it is large and deep."""
    degrees, paths = np.bincount(edges.ravel()), ShortestPaths(node_count, edges)
    leaf_count = np.count_nonzero(degrees == 1)
    if root is not None and leaf_count <= 2 * MAX_LAYERED_LEAVES:
        xs, depths = _compute_layered_layout(paths, root)
        return 0.9 * xs - 0.9j * depths
    end_distances = paths.compute_pivot_distances(2)
    legs = _find_legs(edges, degrees)
    is_spine = np.ones(node_count, bool)
    is_spine[[node for node_legs in legs.values() for leg in node_legs for node in leg]] = False
    if np.bincount(edges[is_spine[edges].all(1)].ravel()).max(initial=0) <= 2:
        spine = np.flatnonzero(is_spine)
        spine = spine[end_distances[spine, 0].argsort()]
        if degrees.max() <= 8:
            spine = spine[:: 1 if spine[0] < spine[-1] else -1]
            return _compute_caterpillar_layout(node_count, spine.tolist(), legs)
    xs, depths = _compute_layered_layout(paths, int(end_distances.max(1).argmin()))
    if leaf_count <= MAX_LAYERED_LEAVES and np.count_nonzero(is_spine) > 1:
        return 0.9 * xs - 1j * depths
    if depths.max() ** 2 > leaf_count:
        return None
    return depths * max(1, leaf_count / 8 / depths.max()) * -np.exp(-2j * np.pi * xs / leaf_count)


def _find_legs(edges: Ints, degrees: Ints) -> Legs:
    """Return the paths of at most `MAX_LEG_LENGTH` nodes that end in a leaf."""
    neighbour_sums = np.zeros(len(degrees), np.int64)
    np.add.at(neighbour_sums, edges, edges[:, ::-1])
    legs = defaultdict(list)
    for leaf in np.flatnonzero(degrees == 1)[::-1].tolist():
        path = [leaf, neighbour_sums.item(leaf)]
        while degrees[path[-1]] == 2 and len(path) <= MAX_LEG_LENGTH:
            path.append(neighbour_sums.item(path[-1]) - path[-2])
        spine_node, *leg = reversed(path if degrees[path[-1]] > 2 else path[:2])
        legs[spine_node].append(leg)
    return {node: sorted(node_legs, key=len) for node, node_legs in legs.items()}


def _compute_layered_layout(paths: ShortestPaths, root: int) -> tuple[Floats, Floats]:
    """Return x coordinates and depths. Each inner node is centred above its children."""
    from scipy.sparse.csgraph import depth_first_order

    order, parents = depth_first_order(paths.matrix, root)
    keys = np.where(np.isin(np.arange(len(order)), parents), len(order), np.arange(len(order)))
    for node in order[:0:-1].tolist():
        keys[parents[node]] = min(keys[parents[node]], keys[node])
    permutation = keys.argsort(kind="stable")  # Subtrees are sorted by their minimum leaf index.
    matrix = paths.matrix[permutation][:, permutation].sorted_indices()
    order = permutation[depth_first_order(matrix, permutation.argsort()[root])[0]]
    leaves = order[~np.isin(order, parents)]
    min_xs, max_xs = np.full(len(order), math.inf), np.full(len(order), -math.inf)
    min_xs[leaves] = max_xs[leaves] = np.arange(len(leaves))
    for node, parent in zip(order[:0:-1].tolist(), parents[order[:0:-1]].tolist(), strict=True):
        x = (min_xs[node] + max_xs[node]) / 2
        min_xs[parent], max_xs[parent] = min(min_xs[parent], x), max(max_xs[parent], x)
    return (min_xs + max_xs) / 2, paths.compute_source_distances(np.array(root))


def _compute_caterpillar_layout(node_count: int, spine: list[int], legs: Legs) -> Array:
    max_leg_length = max(len(node_legs[-1]) for node_legs in legs.values())
    last_index, row_length = len(spine) - 1, max(MAX_ROW_LENGTH, round(2 * len(spine) ** 0.5))
    rows, columns = np.divmod(np.arange(len(spine)), row_length)
    points = np.zeros(node_count, complex)
    columns = np.where(rows % 2, row_length - 1 - columns, columns)
    points[spine] = columns - (0.7 + 1.7 * max_leg_length) * 1j * rows
    has_side_legs = max_leg_length > 1 or any(node in legs for node in spine[1:-1])
    for index, node in enumerate(spine):
        leg_count, forward = len(legs.get(node, [])), -1 if rows[index] % 2 else 1
        if index in (0, last_index):
            outward = forward if index else -1
            directions = _choose_end_directions(leg_count, outward, has_side_legs, not last_index)
        elif index % row_length in (0, row_length - 1):  # The spine changes rows here.
            outward = forward if index % row_length else -forward
            directions = _spread_directions(leg_count, 1) * outward
        else:
            downward = -1j * _spread_directions((leg_count + 1) // 2, 1)
            directions = np.append(downward, 1j * _spread_directions(leg_count // 2, 1))
        for leg, direction in zip(legs.get(node, []), directions, strict=True):
            step = direction if abs(direction.real) == 1 else 0.9 * direction
            points[leg] = points[node] + step * np.arange(1, len(leg) + 1)
    return points


def _choose_end_directions(
    leg_count: int, outward: int, has_side_legs: bool, is_only_node: bool
) -> Array:
    """Return the directions of the legs at an end of the spine. The longest may extend it."""
    if is_only_node and leg_count == 3:
        return np.array([-1j, 1, -1])
    if is_only_node:
        return np.exp(2j * np.pi * np.arange(leg_count) / leg_count)
    if has_side_legs and leg_count <= 3:
        return np.array([*[-1j, 1j][: leg_count - 1], outward])
    directions = _spread_directions(leg_count, 2, 0.5 if leg_count == 2 else 0)
    return outward * directions.real + 1j * directions.imag


def _spread_directions(direction_count: int, angle_over_pi: int, margin: float = 0) -> Array:
    """Return unit vectors, evenly spaced in a sector centred on the positive real axis."""
    offsets = np.arange(direction_count) - (direction_count - 1) / 2
    return np.exp(1j * np.pi * angle_over_pi * offsets / (direction_count + 1 + 2 * margin))
