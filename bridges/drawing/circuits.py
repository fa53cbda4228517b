"""Layered drawings of circuits, with the root at the top (Sugiyama, Tagawa and Toda, 1981)."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from bridges.drawing.annotation import Annotator
from bridges.drawing.charts import draw_chart
from bridges.drawing.graphs import draw_operator
from bridges.drawing.marks import (
    AMBER,
    BLACK,
    BLUE,
    GREY,
    PALE_AMBER,
    PALE_BLUE,
    RED,
    WHITE,
    Line,
    Mark,
    Shape,
    Text,
)
from bridges.drawing.picture import Picture, arrange_column, draw_text
from bridges.drawing.routes import sample_line
from bridges.drawing.text import (
    Formula,
    add_accent,
    estimate_text_width,
    format_name,
    format_number,
    format_symbol,
)
from circuits import Circuit
from circuits.circuit import LEAF, PRODUCT, QUOTIENT, SUM
from nfg.numeric.aliases import Entry
from nfg.runtime.arrays import Ints

MAX_DETAILED_EDGES = 160
"""A circuit with more edges is drawn as an overview without text."""
MAX_OVERVIEW_EDGES = 20_000
"""A circuit with more edges is drawn as a chart of the sizes of its levels."""
NODE_DIAMETER, LEVEL_SPACING = 14.0, 34.0

_LABEL_FRACTIONS = np.array([0.5, 0.6, 0.42, 0.35, 0.7])
_OPERATORS = {SUM: "+", PRODUCT: "x", QUOTIENT: "/"}
_FILLS = {SUM: PALE_BLUE, PRODUCT: PALE_AMBER, QUOTIENT: WHITE}
_OVERVIEW_COLOURS = {LEAF: BLACK, SUM: BLUE, PRODUCT: AMBER, QUOTIENT: RED}


@dataclass(eq=False)
class _LayoutNode:
    """An inner node, one use of a leaf or a constant, or a dummy node of a long edge."""

    depth: int
    kind: int | None = None
    text: str = ""
    x: float = 0
    parents: "list[_LayoutNode]" = field(default_factory=list)
    children: "list[_LayoutNode]" = field(default_factory=list)

    @property
    def point(self) -> complex:
        return complex(self.x, -LEVEL_SPACING * self.depth)

    @property
    def size(self) -> complex:
        if self.kind == LEAF:
            return complex(estimate_text_width(self.text, 10) + 2, NODE_DIAMETER)
        return 0j if self.kind is None else NODE_DIAMETER * (1 + 1j)


def draw_circuit(circuit: Circuit) -> Picture:
    """Draw `circuit` in detail, as an overview, or as a chart, depending on its size."""
    if circuit.size <= MAX_DETAILED_EDGES:
        return _draw_detailed(circuit)
    leaf_heights = [0] * len(circuit.leaf_variables)
    heights = np.array(circuit.fold(leaf_heights, _compute_height, _compute_height))
    summary = draw_text(f"{len(circuit.sizes):,} variables, {circuit.size:,} edges")
    if circuit.size <= MAX_OVERVIEW_EDGES:
        return arrange_column([summary, _draw_overview(circuit, heights)])
    levels = {"edges": heights[circuit.parents], "nodes": heights}
    series = [(name, np.bincount(x)[1:].astype(np.float64)) for name, x in levels.items()]
    return arrange_column([summary, draw_chart(series, "level", "")])


def _compute_height(child_heights: Iterable[int]) -> int:
    return 1 + max(child_heights, default=-1)


def _draw_detailed(circuit: Circuit) -> Picture:
    root, edges = _build_layout_graph(circuit)
    nodes = list(dict.fromkeys([root, *(node for path, _ in edges for node in path)]))
    label_widths = {path[1]: estimate_text_width(label, 8) for path, label in edges if label}
    _assign_x_coordinates(root, label_widths)
    marks: list[Mark] = []
    for node in nodes:
        if node.kind in _OPERATORS:
            marks.append(Shape(node.point, node.size, True, _FILLS[node.kind]))
            marks += draw_operator(_OPERATORS[node.kind], node.point, 0.27 * NODE_DIAMETER)
        elif node.kind == LEAF:
            marks.append(Shape(node.point, node.size, colour=WHITE, width=0, layer=-1))
            marks.append(Text(node.point, node.text))
    is_tree = all(len(node.parents) < 2 for node in nodes)
    lines = [_route_edge(path, is_tree) for path, _ in edges]
    annotator = Annotator(marks + lines)
    for line, (path, label) in zip(lines, edges, strict=True):
        if label:  # A label beside its edge would be ambiguous, so it is centred on the edge.
            samples = sample_line(line, 1)
            ys = path[0].point.imag - LEVEL_SPACING * _LABEL_FRACTIONS
            anchors = samples[abs(samples.imag - ys[:, None]).argmin(1)]
            if not annotator.add_label(label, anchors, 0 * anchors, 8, BLUE):
                annotator.texts.append(Text(anchors.item(0), label, 8, BLUE))
    backgrounds = (Shape(x.anchor, x.extent, colour=WHITE, width=0) for x in annotator.texts)
    return Picture([*marks, *lines, *backgrounds, *annotator.texts])


def _route_edge(path: list[_LayoutNode], is_tree: bool) -> Line:
    points = [node.point for node in path]
    points[-1] += 0.5j * NODE_DIAMETER * (path[-1].kind == LEAF)
    if len(points) == 2 and (is_tree or abs(points[1] - points[0]) < 2.2 * LEVEL_SPACING):
        return Line(points)
    tangent = 0.7j * LEVEL_SPACING  # Vertical at each level, to pass between its nodes.
    pairs = itertools.pairwise(points)
    segments = ((upper - tangent, lower + tangent, lower) for upper, lower in pairs)
    return Line([points[0], *itertools.chain(*segments)], True)


def _build_layout_graph(
    circuit: Circuit,
) -> tuple[_LayoutNode, list[tuple[list[_LayoutNode], str]]]:
    """Return the root, and the path and label of each edge. A unary sum becomes an edge weight."""
    root, weights = len(circuit.kinds) - 1, circuit.weights.tolist()
    kinds = dict.fromkeys(range(len(circuit.leaf_variables)), LEAF)
    terms: dict[int, list[tuple[int, Entry]]] = defaultdict(list)
    for node, kind, children, edge_slice in circuit.inner_nodes():
        kinds[node] = kind
        for child, weight in zip(children, weights[edge_slice], strict=True):
            if kinds[child] == SUM and len(terms[child]) == 1:
                child, weight = terms[child][0][0], weight * terms[child][0][1]
            terms[node].append((child, weight))
    depths = {root: 0}
    for node in range(root, -1, -1):
        for child, _ in terms[node] if node in depths else ():
            depths[child] = max(depths.get(child, 0), depths[node] + 1)
    inner_nodes = {x: _LayoutNode(depth, kinds[x]) for x, depth in depths.items() if terms[x]}
    edges = []
    for node, parent in inner_nodes.items():
        for child_index, (child, weight) in enumerate(terms[node]):
            if child in inner_nodes:
                end = inner_nodes[child]
            elif kinds[child] == LEAF:
                end = _LayoutNode(parent.depth + 1, LEAF, _format_leaf(circuit, child))
            else:
                constant = weight * (kinds[child] == PRODUCT)
                end, weight = _LayoutNode(parent.depth + 1, LEAF, format_number(constant, 3)), 1
            path = [parent, *map(_LayoutNode, range(parent.depth + 1, end.depth)), end]
            for upper, lower in itertools.pairwise(path):
                upper.children.append(lower)
                lower.parents.append(upper)
            label = "" if weight == 1 else format_number(weight, 3)
            is_divisor = kinds[node] == QUOTIENT and child_index > 0
            edges.append((path, f"by {label}".strip() if is_divisor else label))
    text = _format_leaf(circuit, root) if kinds[root] == LEAF else str(int(kinds[root] == PRODUCT))
    return inner_nodes.get(root) or _LayoutNode(0, LEAF, text), edges


def _format_leaf(circuit: Circuit, leaf: int) -> str:
    variable = circuit.leaf_variables.item(leaf)
    name, state = circuit.variables[variable], leaf - circuit.first_leaves.item(variable)
    text = format_symbol(f"x{name}" if isinstance(name, int) and name >= 0 else name)
    if name in circuit.states:
        return f"{format_name(name, 20)}={format_name(circuit.states[name][state], 20)}"
    if circuit.sizes[variable] > 2:
        return Formula(f"[{text}={state}]") if isinstance(text, Formula) else f"[{text}={state}]"
    return text if state else add_accent(text, "bar") or f"not {text}"


def _assign_x_coordinates(root: _LayoutNode, label_widths: dict[_LayoutNode, float]) -> None:
    """Move the nodes of each level towards their barycentres, subject to their order and widths."""
    from scipy.optimize import isotonic_regression

    levels = [[root]]
    while next_level := list(dict.fromkeys(x for node in levels[-1] for x in node.children)):
        levels.append(next_level)

    def align_level(
        level: list[_LayoutNode], *, use_parents: bool, use_children: bool, reorder: bool
    ) -> None:
        neighbours = {x: x.parents * use_parents + x.children * use_children for x in level}
        barycentres = {
            node: sum(other.x for other in adjacent) / len(adjacent) if adjacent else node.x
            for node, adjacent in neighbours.items()
        }
        if reorder:
            level.sort(key=barycentres.__getitem__)
        widths = np.array([max(x.size.real + 7, 2 * label_widths.get(x, 0) + 5) for x in level])
        packed_xs = widths.cumsum() - widths / 2
        weights = [(5 if node.kind == LEAF else 1) if neighbours[node] else 0.5 for node in level]
        shifts = [barycentres[node] for node in level] - packed_xs
        xs = packed_xs + isotonic_regression(shifts, weights=weights).x
        for node, x in zip(level, xs.tolist(), strict=True):
            node.x = x

    for iteration in range(12):
        for level in levels:
            align_level(level, use_parents=True, use_children=iteration > 3, reorder=iteration < 4)
        for level in reversed(levels):
            align_level(level, use_parents=False, use_children=True, reorder=iteration < 3)


def _draw_overview(circuit: Circuit, heights: Ints) -> Picture:
    """Draw nodes as coloured dots, with each level ordered by the barycentres of the children."""
    parents, children = circuit.parents, circuit.children
    xs, child_counts = np.arange(len(heights)) + 0.0, np.diff(circuit.starts)
    edge_order = heights[parents].argsort(kind="stable")
    level_edges = np.split(edge_order, np.bincount(heights[parents]).cumsum())
    level_nodes = np.split(heights.argsort(kind="stable"), np.bincount(heights).cumsum())
    max_level_size = max(map(len, level_nodes))
    for nodes, edges in zip(level_nodes[:-1], level_edges, strict=False):
        x_sums = np.bincount(nodes.searchsorted(parents[edges]), xs[children[edges]], len(nodes))
        order = (x_sums / child_counts[nodes].clip(1)).argsort(kind="stable")
        span = 480 * (len(nodes) / max_level_size) ** 0.3
        xs[nodes[order]] = span * ((np.arange(len(nodes)) + 0.5) / len(nodes) - 0.5)
    points = (xs + 1j * heights * min(LEVEL_SPACING, 360 / heights.max(initial=1))).tolist()
    width = min(0.5, 8 / circuit.size**0.5)
    size = float(np.clip(400 / max_level_size, 1.5, 4)) * (1 + 1j)
    pairs = zip(parents.tolist(), children.tolist(), strict=True)
    marks: list[Mark] = [Line([points[a], points[b]], False, GREY, width) for a, b in pairs]
    for point, kind in zip(points, circuit.kinds.tolist(), strict=True):
        marks.append(Shape(point, size, True, _OVERVIEW_COLOURS[kind], _OVERVIEW_COLOURS[kind], 0))
    return Picture(marks)
