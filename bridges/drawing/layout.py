"""Graph layout. Lattices and trees have special layouts, and other graphs minimize stress."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from bridges.distances import ShortestPaths
from bridges.drawing.lattice import Bends, compute_lattice_layout
from bridges.drawing.stress import compute_octilinear_layout, compute_stress_layout
from bridges.drawing.trees import compute_tree_layout
from nfg.runtime.arrays import Array, Floats, Ints

COMPONENT_GAP = 1 + 0.9j
"""The horizontal and vertical distances between connected components."""


class NodeLayout(NamedTuple):
    """The coordinates of nodes and bends, in units of about one edge length."""

    points: Array
    bends: Bends
    is_rigid: bool
    """Whether the nodes are aligned, so that overlap removal may only scale them."""

    def scale_bends(self, scale: float) -> Bends:
        """Return `bends` with each corner multiplied by `scale`."""
        return {edge: [scale * x for x in corners] for edge, corners in self.bends.items()}


def compute_layout(
    node_count: int,
    wires: Ints,
    names: Mapping[int, Hashable],
    pins: dict[int, complex],
    root: int | None,
) -> NodeLayout:
    """Lay out each connected component, and pack the components.

    `pins` fixes the points of some nodes, and their components are laid out together. A tree that
    contains `root` has that node at the top.
    """
    edges = np.unique(np.sort(wires[wires[:, 0] != wires[:, 1]], 1), axis=0)
    components = ShortestPaths(node_count, edges).components
    if pins:
        components[np.isin(components, components[list(pins)])] = components[min(pins)]
    components = np.unique(components, return_inverse=True)[1]
    component_count = int(components.max(initial=-1)) + 1
    node_groups = _split_by_group(np.arange(node_count), components, component_count)
    edge_groups = _split_by_group(edges, components[edges[:, 0]], component_count)
    layouts, cache = [], dict[bytes, NodeLayout]()
    for nodes, group_edges in zip(node_groups, edge_groups, strict=True):
        local_edges, indexed = nodes.searchsorted(group_edges), list(enumerate(nodes.tolist()))
        if local_pins := {index: pins[node] for index, node in indexed if node in pins}:
            points = compute_stress_layout(len(nodes), local_edges, local_pins)
            layouts.append(NodeLayout(points, {}, False))
            continue
        if (key := local_edges.tobytes()) not in cache:
            local_root = next((index for index, node in indexed if node == root), None)
            local_names = {index: names.get(node) for index, node in indexed}
            cache[key] = _compute_component_layout(len(nodes), local_edges, local_names, local_root)
        layouts.append(cache[key])
    return _pack_components(node_count, node_groups, layouts)


def remove_overlaps(layout: NodeLayout, sizes: Array, edge_length: float) -> tuple[Array, float]:
    """Return points at which boxes of `sizes` do not overlap, and the final `edge_length`."""
    points, gap = layout.points * edge_length, 0.25 * edge_length
    min_offsets = (sizes[:, None] + sizes) / 2 + gap * (1 + 1j)

    def compute_overlap_ratios() -> Floats:
        """Return the required distance of each pair of nodes, divided by its actual distance."""
        offsets = points[:, None] - points
        x_ratios = abs(offsets.real) / min_offsets.real
        ratios = np.maximum(x_ratios, abs(offsets.imag) / min_offsets.imag)
        np.fill_diagonal(ratios, math.inf)
        return 1 / ratios.clip(1e-3)

    if not layout.is_rigid:  # A dense graph also needs space for its wires.
        scale = float(np.clip(1.25 * np.median(compute_overlap_ratios().max(1)), 1, 3))
        points, edge_length = scale * points, scale * edge_length
    for iteration in range(0 if layout.is_rigid else 300):
        if (excess := compute_overlap_ratios() - 1).max(initial=0) < 0.02:
            break
        nodes, others = np.nonzero(excess > 0)
        directions = np.sign(points[nodes] - points[others] + 1e-3j * (nodes - others))
        np.add.at(points, nodes, directions * (0.5 + 6 * excess[nodes, others].clip(0, 1)))
        if iteration > 40:  # Local displacements have not converged.
            points, edge_length = 1.003 * points, 1.003 * edge_length
    scale = float(np.clip(compute_overlap_ratios().max(initial=1), 1, 8))
    return points * scale, edge_length * scale


def _split_by_group(items: Array, groups: Ints, group_count: int) -> list[Array]:
    stops = np.bincount(groups, minlength=group_count).cumsum()
    return np.split(items[groups.argsort(kind="stable")], stops)[:-1]


def _compute_component_layout(
    node_count: int, edges: Ints, names: Mapping[int, Hashable], root: int | None
) -> NodeLayout:
    if node_count <= 2:
        return NodeLayout(np.arange(node_count) + 0j, {}, True)
    if lattice := compute_lattice_layout(node_count, edges, names):
        return NodeLayout(*lattice, True)
    is_tree = len(edges) == node_count - 1
    if is_tree and (points := compute_tree_layout(node_count, edges, root)) is not None:
        return NodeLayout(points, {}, True)
    points = _align_with_axes(compute_stress_layout(node_count, edges), edges)
    if (octilinear_points := compute_octilinear_layout(points, edges)) is not None:
        return NodeLayout(octilinear_points, {}, True)
    return NodeLayout(points, {}, False)


def _align_with_axes(points: Array, edges: Ints) -> Array:
    """Rotate `points` to landscape orientation, and further if that aligns many `edges`."""
    points = points - points.mean()
    points *= np.exp(-0.5j * np.angle((points**2).sum()))
    directions = np.sign(np.diff(points[edges])).ravel()
    rotations = np.exp(1j * np.radians(sorted(np.arange(-45, 45.5, 0.5), key=abs)))
    scores = (np.maximum(((directions[:2000, None] * rotations) ** 4).real, 0) ** 16).mean(0)
    is_isotropic = abs((points**2).sum()) < 0.3 * (abs(points) ** 2).sum()
    points *= rotations[(scores - (0.02 if is_isotropic else 0.5) * abs(rotations.imag)).argmax()]
    points = -points.conj() if points[0].real > 0 else points
    return points.conj() if points[0].imag < 0 else points


def _pack_components(
    node_count: int, node_groups: list[Array], layouts: list[NodeLayout]
) -> NodeLayout:
    """Pack `layouts` in rows, in order of decreasing height."""
    outlines = [np.concatenate([layout.points, *layout.bends.values()]) for layout in layouts]
    sizes = [complex(np.ptp(x.real), np.ptp(x.imag)) + COMPONENT_GAP for x in outlines]
    max_width = max(2, 1.3 * sum(size.real * size.imag for size in sizes) ** 0.5)
    points, bends = np.zeros(node_count, complex), Bends()
    x = row_y = row_height = 0.0
    for index in sorted(range(len(sizes)), key=lambda index: -round(sizes[index].imag)):
        size, outline, nodes = sizes[index], outlines[index], node_groups[index]
        if not row_height or x + size.real > max_width:
            x, row_y, row_height = 0.0, row_y - (row_height + size.imag) / 2, size.imag
        bottom = row_y - (size.imag - COMPONENT_GAP.imag) / 2
        offset = complex(x - outline.real.min(), bottom - outline.imag.min())
        points[nodes], x = layouts[index].points + offset, x + size.real
        for (source, target), corners in layouts[index].bends.items():
            bends[nodes.item(source), nodes.item(target)] = [corner + offset for corner in corners]
    return NodeLayout(points, bends, all(layout.is_rigid for layout in layouts))
