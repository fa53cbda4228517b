"""Exact layouts of square lattices, which are recognized by their 4-cycles."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping

import numpy as np

from nfg.runtime.arrays import Array, Ints

Bends = dict[tuple[int, int], list[complex]]
"""The corners of each edge that is not straight, from its first node to its second."""
type Bond = tuple[int, int, int | None]
"""Two sites, and the node between them if there is one."""

_DIAGONALS = 1 + 1j, -1 - 1j, -1 + 1j, 1 - 1j


def compute_lattice_layout(
    node_count: int, edges: Ints, names: Mapping[int, Hashable]
) -> tuple[Array, Bends] | None:
    """Return the layout of a connected graph, or None if it is not a square lattice.

    The lattice may be periodic, and may have leaves on its sites. If it has a node on every bond,
    an edge between two such nodes is a corner. If all sites have `names` of the form (row, column),
    those are their coordinates.
    """
    degrees = np.bincount(edges.ravel(), minlength=node_count)
    is_leaf_edge = degrees[edges].min(1) == 1
    inner_edges, leaf_edges = edges[~is_leaf_edge].tolist(), edges[is_leaf_edge]
    leaf_edges = np.take_along_axis(leaf_edges, degrees[leaf_edges].argsort(1), 1)
    if len(edges) <= node_count or np.bincount(leaf_edges[:, 1]).max(initial=0) > len(_DIAGONALS):
        return None
    direct_bonds: list[Bond] = [(source, target, None) for source, target in inner_edges]
    for bonds, spacing in (direct_bonds, 1), (_find_subdivided_bonds(inner_edges, degrees), 2):
        if sites := bonds and (_read_coordinates(bonds, names) or _infer_coordinates(bonds)):
            points, bends = _position_nodes(node_count, bonds, sites, spacing)
            leaf_counts: dict[int, int] = defaultdict(int)
            for leaf, site in leaf_edges.tolist():
                points[leaf] = points[site] + 0.38 * spacing * _DIAGONALS[leaf_counts[site]]
                leaf_counts[site] += 1
            return points, bends
    return None


def _find_subdivided_bonds(edges: list[list[int]], degrees: Ints) -> list[Bond]:
    """Return a bond for each node of degree 2. Corners become sites, indexed after the nodes."""
    ends, is_bond = defaultdict(list), (degrees == 2).tolist()
    for corner, (source, target) in enumerate(edges, len(degrees)):
        if not (is_bond[source] or is_bond[target]):
            return []
        for node, neighbour in (source, target), (target, source):
            if is_bond[node]:
                ends[node].append(corner if is_bond[neighbour] else neighbour)
    has_both_ends = all(len(pair) == 2 for pair in ends.values())
    return [(pair[0], pair[1], node) for node, pair in ends.items()] if has_both_ends else []


def _read_coordinates(
    bonds: list[Bond], names: Mapping[int, Hashable]
) -> dict[int, complex] | None:
    """Return the coordinates of the sites from `names`, or None if they do not form a lattice."""
    sites = {}
    for site in {site for bond in bonds for site in bond[:2]}:
        match names.get(site):
            case (int(row), int(column)) if max(abs(row), abs(column)) <= len(bonds):
                sites[site] = complex(column, -row)
            case _:
                return None
    return sites if _is_lattice_embedding(bonds, sites) else None


def _infer_coordinates(bonds: list[Bond]) -> dict[int, complex] | None:
    """Return the coordinates of the sites by a breadth-first search over adjacent squares."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    for source, target, _ in bonds:
        neighbours[source].add(target)
        neighbours[target].add(source)
    if max(map(len, neighbours.values())) > 4:
        return None
    first, second, _ = bonds[0]
    sites, periods = {first: 0j, second: 1 + 0j}, set[complex]()
    queue, visited = deque([(first, second, 0j, 1 + 0j), (second, first, 1 + 0j, 0j)]), set()
    while queue:
        a, b, start, end = queue.popleft()  # Find the square to the left of the edge from a to b.
        squares = ((c, d) for c in neighbours[b] - {a} for d in neighbours[a] & neighbours[c] - {b})
        for c, d in (x for x in squares if frozenset((a, b, *x)) not in visited):
            visited.add(frozenset((a, b, c, d)))
            normal = 1j * (end - start)
            for site, point in (c, end + normal), (d, start + normal):
                periods.add(point - sites.setdefault(site, point))
            queue += [(c, b, end + normal, end), (d, c, start + normal, end + normal)]
            queue.append((a, d, start, start + normal))
            break
    width = math.gcd(*(int(period.real) for period in periods))
    height = math.gcd(*(int(period.imag) for period in periods))
    sites = {
        site: complex(z.real % width if width else z.real, z.imag % height if height else z.imag)
        for site, z in sites.items()
    }
    is_lattice = len(sites) == len(neighbours) and _is_lattice_embedding(bonds, sites)
    return _orient_lattice(sites) if is_lattice else None


def _orient_lattice(sites: dict[int, complex]) -> dict[int, complex]:
    """Return `sites` in landscape orientation, with the low indices at the top left."""
    indices, points = np.array(list(sites)), np.array(list(sites.values()))
    x_trend, y_trend = ((indices - indices.mean()) @ part for part in (points.real, points.imag))
    x, y = points.real * (-1 if x_trend < 0 else 1), points.imag * (-1 if y_trend < 0 else 1)
    if (np.ptp(x), abs(y_trend)) < (np.ptp(y), abs(x_trend)):
        x, y = y, x
    return dict(zip(sites, (x - 1j * y).tolist(), strict=True))


def _is_lattice_embedding(bonds: list[Bond], sites: dict[int, complex]) -> bool:
    """Return whether `sites` are distinct, and each bond is an axis-aligned unit step or wraps."""
    points = np.array(list(sites.values()))
    width, height = np.ptp(points.real), np.ptp(points.imag)
    steps = {sites[source] - sites[target] for source, target, _ in bonds}
    allowed_steps = {x * sign for x in (1, 1j, width, 1j * height) for sign in (1, -1) if x}
    is_simple = len({frozenset(bond[:2]) for bond in bonds}) == len(bonds)
    return len(set(sites.values())) == len(sites) and steps <= allowed_steps and is_simple


def _position_nodes(
    node_count: int, bonds: list[Bond], sites: dict[int, complex], spacing: int
) -> tuple[Array, Bends]:
    points, bends, bond_nodes = np.zeros(node_count, complex), Bends(), defaultdict(list)
    for site, point in sites.items():
        points[site : site + 1] = spacing * point  # The slice is empty for a corner.
    for source, target, middle in bonds:
        source, target = sorted((source, target), key=lambda x: (sites[x].real, -sites[x].imag))
        start, end = spacing * sites[source], spacing * sites[target]
        direction, is_periodic = (end - start) / abs(end - start), abs(end - start) > spacing
        if middle is not None:
            points[middle] = end + direction if is_periodic else start + direction
            for site in {source, target}:
                bond_nodes[site].append(middle)
        if is_periodic:
            far = end + direction * (0.9 * spacing - 0.5 * (spacing == 1))
            near = start - direction * 0.35 * spacing
            offset = 0.28 * spacing * (-1j if direction.real else -1)
            corners = [far, far + offset, near + offset, near]
            bends[target if middle is None else middle, source] = corners
    for site, nodes in bond_nodes.items():
        if site >= node_count:
            bends[nodes[0], nodes[1]] = [spacing * sites[site]]
    return points, bends
