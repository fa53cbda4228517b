"""Layout by stress majorization, which fits Euclidean distances to shortest-path distances.

See Gansner, Koren and North (2004). A large graph uses only the distances to a few pivots, and the
initial layout is the principal components of the pivot distances (Brandes and Pich, 2006).
"""

import numpy as np

from bridges.distances import ShortestPaths
from nfg.runtime.arrays import Array, Floats, Ints

MAX_ALL_PAIRS_NODES = 250
"""In a graph with at most this node count, every node is a pivot."""
PIVOT_COUNT = 50
MAX_MULTISTART_NODES = 60
"""A graph with at most this node count gets the best layout of `START_COUNT` initializations."""
START_COUNT = 12


def compute_stress_layout(
    node_count: int, edges: Ints, pins: dict[int, complex] | None = None
) -> Array:
    """Return points with edge lengths near 1. Without `pins`, the graph must be connected."""
    paths, rng = ShortestPaths(node_count, edges), np.random.default_rng(0)
    if node_count <= MAX_ALL_PAIRS_NODES:
        distances = paths.compute_all_distances()
    else:
        distances = paths.compute_pivot_distances(PIVOT_COUNT)
    start_count = START_COUNT if node_count <= MAX_MULTISTART_NODES else 1
    noise = rng.normal(size=(start_count, node_count, 2)) @ [1, 1j]
    if pins:
        layouts = np.mean(list(pins.values())) + noise / 2
    else:
        layouts = noise * node_count**0.5 / 2
        layouts[0] = _compute_principal_components(distances, edges) + noise[0] / 50
    layouts = _minimize_stress(layouts, distances, edges, pins or {})
    if len(layouts) == 1:
        return layouts[0]
    return min(layouts, key=lambda x: _count_crossings(x, edges) + _compute_stress(x, distances))


def compute_octilinear_layout(points: Array, edges: Ints) -> Array | None:
    """Return a layout near `points` in which all edge angles are multiples of 45 degrees.

    Return None for a large graph or a polygon, or if the result would have more crossings.
    """
    is_polygon = len(edges) != 4 and (np.bincount(edges.ravel()) == 2).all()
    if len(points) > MAX_MULTISTART_NODES or is_polygon:
        return None
    angles, max_crossings = (
        np.angle(np.diff(points[edges])).ravel(),
        _count_crossings(points, edges),
    )
    axis_angles = np.round(angles / (np.pi / 2)) * np.pi / 2
    incidence = np.diff(np.eye(len(points))[edges], axis=1)[:, 0]
    for tolerance in np.radians([45, 38, 30, 22.5]):
        signs = np.where(abs(angles - axis_angles) > tolerance, np.sign(angles - axis_angles), 0)
        directions = np.exp(1j * (axis_angles + signs * np.pi / 4))
        tangent_rows, normal_rows = (
            np.hstack([x.real[:, None] * incidence, x.imag[:, None] * incidence])
            for x in (directions, 1e4j * directions)
        )
        targets = np.append(1 + 0.35 * abs(signs), np.zeros(len(edges)))
        xs, ys = np.linalg.lstsq(np.vstack([tangent_rows, normal_rows]), targets)[0].reshape(2, -1)
        candidate = (xs + 1j * ys).round(4)
        has_clearance = _compute_clearance(candidate, edges) > 0.6
        if has_clearance and _count_crossings(candidate, edges) <= max_crossings:
            return candidate
    return None


def _compute_clearance(points: Array, edges: Ints) -> float:
    """Return the minimum distance between a node and an edge that is not incident to it."""
    starts, ends = points[edges].T
    fractions = ((points[:, None] - starts) / (ends - starts + 1e-9)).real.clip(0, 1)
    distances = abs(points[:, None] - starts - fractions * (ends - starts))
    distances[edges, np.arange(len(edges))[:, None]] = np.inf
    return float(distances.min())


def _compute_principal_components(distances: Floats, edges: Ints) -> Array:
    squares = distances**2
    squares -= squares.mean(0)
    squares -= squares.mean(1)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(squares.T @ squares)
    points = squares @ (eigenvectors[:, -2:] / eigenvalues[-2:].clip(1e-9) ** 0.25) @ [1j, 1]
    return points / (abs(np.diff(points[edges])).mean() or 1)


def _minimize_stress(
    layouts: Array, distances: Floats, edges: Ints, pins: dict[int, complex]
) -> Array:
    """Move each node to the weighted mean of its ideal points relative to pivots and neighbours."""
    node_count, pivots = len(distances), distances.argmin(0)
    has_all_pairs = len(pivots) == node_count
    distances = np.nan_to_num(distances, posinf=0)
    weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    if not has_all_pairs:  # A distant pivot represents the nodes around it.
        weights *= np.minimum(node_count / len(pivots), distances**2 / 4)
    nodes, neighbours = np.concatenate([edges, edges[:, ::-1]])[: 0 if has_all_pairs else None].T
    weight_sums = weights.sum(1) + np.bincount(nodes, None, node_count) + 1e-9
    weighted_distances = weights * distances
    pinned_nodes, pinned_points = list(pins), list(pins.values())
    layouts[:, pinned_nodes] = pinned_points
    work = node_count + len(edges) // 20
    for _ in range(200 if has_all_pairs else min(100, 10 + 2_000_000 // work)):
        pivot_points = layouts.take(pivots, 1)
        ratios = weighted_distances / (abs(layouts[:, :, None] - pivot_points[:, None]) + 1e-9)
        pivot_terms = (weights - ratios) @ pivot_points[..., None].view(float)
        targets = layouts * ratios.sum(2) + pivot_terms.view(complex)[..., 0]
        edge_terms = layouts[0, neighbours] + np.sign(layouts[0, nodes] - layouts[0, neighbours])
        xs, ys = (np.bincount(nodes, x, node_count) for x in (edge_terms.real, edge_terms.imag))
        targets += xs + 1j * ys
        layouts += 0.9 * (targets / weight_sums - layouts)
        layouts[:, pinned_nodes] = pinned_points
    return layouts


def _compute_stress(points: Array, distances: Floats) -> float:
    """Return the stress of `points`, plus the number of pairs that are too close."""
    is_connected = np.isfinite(distances) & (distances > 0)
    lengths = abs(points[:, None] - points)
    close_count = np.count_nonzero(lengths < 0.4) - len(points)
    errors = lengths[is_connected] / distances[is_connected] - 1
    return float((errors**2).sum() + close_count) / 2


def _count_crossings(points: Array, edges: Ints) -> int:
    starts, ends = points[edges].T
    start_sides, end_sides = (
        ((x - starts[:, None]) * (ends - starts).conj()[:, None]).imag for x in (starts, ends)
    )
    is_straddling = start_sides * end_sides < -1e-9
    return int(np.count_nonzero(is_straddling & is_straddling.T)) // 2
