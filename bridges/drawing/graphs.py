"""The picture of one graph, in the notation of Forney and Vontobel."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from bridges.drawing.annotation import LABEL_DIRECTIONS, Annotator
from bridges.drawing.diagram import EQUALITY, INVERTER, PARITY, STRUCTURED, TABLE, TERMINAL, Diagram
from bridges.drawing.layout import NodeLayout, compute_layout, remove_overlaps
from bridges.drawing.marks import (
    AMBER,
    BLACK,
    BLUE,
    GREEN,
    GREY,
    PALE_AMBER,
    PALE_BLUE,
    PALE_RED,
    RED,
    WHITE,
    Line,
    Mark,
    Shape,
    Text,
)
from bridges.drawing.picture import Picture
from bridges.drawing.routes import is_inside, route_wires, sample_line
from bridges.drawing.text import add_accent, estimate_text_width, format_symbol
from nfg.model.factors import ImplicitFactor
from nfg.model.names import GeneratedName
from nfg.runtime.arrays import Array

MAX_DETAILED_NODES = 400
"""A graph with more nodes, or over twice as many wires, is drawn as an overview without text."""
MAX_NAMED_VARIABLES = 40
"""With more variables, only half-edges are named by default."""
OVERVIEW_SIZE = 620.0
BOX_SIZE, SMALL_BOX_SIZE, INVERTER_DIAMETER = 18.0, 11.0, 4.5

_LABEL_FRACTIONS = 0.5, 0.35, 0.65, 0.2, 0.8
_FILLS = {TABLE: PALE_BLUE, STRUCTURED: PALE_AMBER}
_OPERATORS = {EQUALITY: "=", PARITY: "+"}
_OVERVIEW_COLOURS = {TABLE: BLUE, STRUCTURED: AMBER, PARITY: GREEN, INVERTER: GREEN}
_OPERATOR_STROKES: dict[str, list[tuple[complex, complex]]] = {
    "=": [(0.42j, 1), (-0.42j, 1)],
    "+": [(0, 1), (0, 1j)],
    "x": [(0, 0.75 + 0.75j), (0, 0.75 - 0.75j)],
    "/": [(0, 0.5 + 1j)],
}
"""The midpoint of each stroke, and the vector from there to one end."""


@dataclass
class Annotations:
    """The text and the highlighting to add to a diagram."""

    show_names: bool | None
    show_terminal_names: bool
    highlighted_edges: list[int]
    labels: list[str] = field(default_factory=list)
    """The label of each node. It is empty for an overview."""
    numbered_nodes: list[int] = field(default_factory=list)
    """The nodes whose ports are numbered."""


def is_detailed(diagram: Diagram) -> bool:
    """Return whether `diagram` is small enough to be drawn with text."""
    return diagram.node_count <= MAX_DETAILED_NODES and len(diagram.wires) <= 2 * MAX_DETAILED_NODES


def compute_diagram_layout(diagram: Diagram, pins: dict[int, complex]) -> NodeLayout:
    """Return the layout of `diagram`. The tree of a circuit has its last core as the root."""
    factors = diagram.graph.rules.items()
    cores = [index for index, x in factors if isinstance(x, ImplicitFactor) and x.bonds]
    root = int(diagram.vertices.searchsorted(max(cores))) if cores else None
    names = _get_equality_names(diagram)
    return compute_layout(diagram.node_count, diagram.wires, names, pins, root)


def draw_diagram(diagram: Diagram, layout: NodeLayout, annotations: Annotations) -> Picture:
    """Draw `diagram` with `layout`, in detail or as an overview."""
    is_red_wire = np.isin(diagram.edges, annotations.highlighted_edges)
    is_red_node = np.isin(np.arange(diagram.node_count), diagram.wires[is_red_wire])
    if not is_detailed(diagram):
        return _draw_overview(diagram, layout, is_red_wire, is_red_node)
    node_types, labels = diagram.node_types.tolist(), annotations.labels
    sizes = np.array(list(map(_compute_node_size, node_types, labels)), complex)
    names = _select_names(diagram, annotations.show_names)
    edge_length = _choose_edge_length(diagram, layout, names, bool(annotations.numbered_nodes))
    points, edge_length = remove_overlaps(layout, sizes, edge_length)
    bends = layout.scale_bends(edge_length)
    lines = route_wires(points, sizes, diagram.wires, bends, avoid_boxes=True)
    marks: list[Mark] = [
        line._replace(colour=RED, width=2.0) if is_red else line
        for line, is_red in zip(lines, is_red_wire, strict=True)
    ]
    wire_samples = [
        _sample_visible_part(line, points[ends], sizes[ends])
        for line, ends in zip(lines, diagram.wires, strict=True)
    ]
    marks += _draw_wire_ends(diagram, wire_samples)
    nodes = zip(node_types, points.tolist(), sizes.tolist(), is_red_node, labels, strict=True)
    for node_type, point, size, is_red, label in nodes:
        marks += _draw_node(node_type, point, size, is_red) + [Text(point, label)] * bool(label)
    annotator = Annotator(marks)
    if annotations.show_terminal_names:
        _add_terminal_names(annotator, diagram, wire_samples)
    _add_port_numbers(annotator, diagram, wire_samples, annotations.numbered_nodes)
    names -= set(diagram.graph.external)
    for node, name in _get_equality_names(diagram).items():
        if name in names and not diagram.is_dual:
            annotator.add_box_label(format_symbol(name), points[node], sizes[node], BLACK)
        names.discard(name)
    for variable, samples in zip(diagram.variables.tolist(), wire_samples, strict=True):
        if (name := diagram.graph.variables[variable]) in names:
            text = _format_variable(diagram, name)
            annotator.add_line_label(text, samples, _LABEL_FRACTIONS, colour=BLACK)
    return Picture(marks + annotator.texts)


def draw_operator(operator: str, centre: complex, radius: float) -> list[Line]:
    """Return `operator` as line segments, whose centring does not depend on a font."""
    return [
        Line([centre + radius * (midpoint - half), centre + radius * (midpoint + half)], layer=2)
        for midpoint, half in _OPERATOR_STROKES.get(operator, ())
    ]


def _get_equality_names(diagram: Diagram) -> dict[int, Hashable]:
    """Return the variable name of each equality node that the normal form adds."""
    graph, factor_count = diagram.graph, len(diagram.graph.kinds)
    nodes = np.flatnonzero((diagram.vertices >= factor_count) & (diagram.node_types != TERMINAL))
    variables = graph.normal_form.equalities[diagram.vertices[nodes] - factor_count]
    return dict(zip(nodes.tolist(), map(graph.variables.__getitem__, variables), strict=True))


def _draw_wire_ends(diagram: Diagram, wire_samples: list[Array]) -> list[Mark]:
    """Return the circles of sign inverters, and the bars of half-edges."""
    marks: list[Mark] = []
    for wire, side in np.argwhere(diagram.is_inverted).tolist():
        samples = _orient_samples(wire_samples[wire], side)
        centre = samples.item(min(2, len(samples) - 1))
        marks.append(Shape(centre, INVERTER_DIAMETER * (1 + 1j), True))
    for wire, side in np.argwhere(diagram.node_types[diagram.wires] == TERMINAL).tolist():
        end, previous = _orient_samples(wire_samples[wire], side)[:2].tolist()
        normal = 3j * np.sign(end - previous).item()
        marks.append(Line([end - normal, end + normal]))
    return marks


def _orient_samples(samples: Array, side: int) -> Array:
    """Return the `samples` of a wire, starting from its end with index `side`."""
    return samples[::-1] if side else samples


def _select_names(diagram: Diagram, show_names: bool | None) -> set[Hashable]:
    """Return the names to show. The default omits generated ones, and quimb's that start with _."""
    names = diagram.graph.variables
    if show_names is None and len(names) <= MAX_NAMED_VARIABLES:
        return {x for x in names if not (isinstance(x, GeneratedName) or str(x).startswith("_"))}
    return set(names if show_names else ())


def _choose_edge_length(
    diagram: Diagram, layout: NodeLayout, names: set[Hashable], has_port_numbers: bool
) -> float:
    """Return an edge length that fits most of `names`."""
    is_between_boxes = np.isin(diagram.node_types, [TABLE, STRUCTURED])[diagram.wires].all(1)
    length = 38.0 if is_between_boxes.sum() > len(layout.bends) else 30.0
    if len(np.unique(np.sort(diagram.wires, 1), axis=0)) < len(diagram.wires):
        length += 10  # There are parallel edges.
    if names:
        widths = [estimate_text_width(format_symbol(name), 9) for name in names]
        length = max(length, 24 + 0.7 * float(np.quantile(widths, 0.8)))
    return length + 4 * (not layout.is_rigid) + 6 * has_port_numbers


def _compute_node_size(node_type: int, label: str) -> complex:
    if node_type in (TABLE, STRUCTURED):
        return complex(max(BOX_SIZE, estimate_text_width(label, 10) + 5), BOX_SIZE)
    side_length = {TERMINAL: 0, INVERTER: 1.5 * INVERTER_DIAMETER}.get(node_type, SMALL_BOX_SIZE)
    return side_length * (1 + 1j)


def _draw_node(node_type: int, point: complex, size: complex, is_red: bool) -> list[Mark]:
    if node_type == TERMINAL:
        return []
    shape = Shape(point, size, node_type == INVERTER, _FILLS.get(node_type, WHITE))
    shape = shape._replace(fill=PALE_RED, colour=RED, width=1.1) if is_red else shape
    return [shape, *draw_operator(_OPERATORS.get(node_type, ""), point, 0.27 * size.real)]


def _sample_visible_part(line: Line, centres: Array, sizes: Array) -> Array:
    """Return points along the part of `line` outside the boxes with `centres` and `sizes`."""
    samples = sample_line(line, 1)
    visible_samples = samples[~is_inside(samples, centres, sizes).any(1)]
    return visible_samples if len(visible_samples) > 1 else samples


def _format_variable(diagram: Diagram, name: Hashable) -> str:
    text = format_symbol(name)
    return (diagram.is_dual and add_accent(text, "hat")) or text


def _add_terminal_names(annotator: Annotator, diagram: Diagram, wire_samples: list[Array]) -> None:
    for name, terminal in zip(diagram.graph.external, diagram.terminals, strict=True):
        [(wire, side)] = np.argwhere(diagram.wires == terminal)
        end, previous = _orient_samples(wire_samples[wire], side)[:2]
        order = abs(LABEL_DIRECTIONS - np.sign(end - previous)).argsort(kind="stable")
        directions, text = LABEL_DIRECTIONS[order], _format_variable(diagram, name)
        # An integer name is small and grey, to distinguish it from a coefficient.
        font_size, colour = (8, GREY) if isinstance(name, int) else (10, BLACK)
        annotator.add_label(text, end + 1.5 * directions, directions, font_size, colour)


def _add_port_numbers(
    annotator: Annotator, diagram: Diagram, wire_samples: list[Array], nodes: list[int]
) -> None:
    for wire, side in np.argwhere(np.isin(diagram.wires, nodes)).tolist():
        samples = _orient_samples(wire_samples[wire], side)[:10]
        annotator.add_line_label(str(diagram.ports[wire, side] + 1), samples, [0.4, 0.7, 1], 6)


def _draw_overview(
    diagram: Diagram, layout: NodeLayout, is_red_wire: Array, is_red_node: Array
) -> Picture:
    """Draw nodes as small coloured squares, in a picture of `OVERVIEW_SIZE`."""
    points = layout.points
    scale = OVERVIEW_SIZE / max(np.ptp(points.real), np.ptp(points.imag), 2)
    edge_length = scale * np.median(np.append(abs(np.diff(points[diagram.wires])), 1))
    max_node_size = 0.3 * OVERVIEW_SIZE / len(points) ** 0.5
    node_size = float(np.clip(min(0.5 * edge_length, max_node_size), 0.6, 7))
    points, sizes = points * scale, np.full(len(points), node_size * (1 + 1j))
    bends, curve_scale = layout.scale_bends(scale), min(1, scale / 40)
    lines = route_wires(points, sizes, diagram.wires, bends, avoid_boxes=False, scale=curve_scale)
    width = min(0.6, node_size / 6, (3000 / max(len(lines), 1)) ** 0.5 / 2)
    marks: list[Mark] = [
        Line(line.points, line.is_curve, *((RED, 1.5, 2) if is_red else (GREY, width, 0)))
        for line, is_red in zip(lines, is_red_wire.tolist(), strict=True)
    ]
    nodes = zip(diagram.node_types.tolist(), points.tolist(), is_red_node, strict=True)
    for node_type, point, is_red in nodes:
        if node_type != TERMINAL:
            colour = RED if is_red else _OVERVIEW_COLOURS.get(node_type, BLACK)
            size = node_size * (1 + 1j) * (1 if node_type in (TABLE, STRUCTURED) else 0.7)
            marks.append(Shape(point, size, False, colour, colour, 0))
    return Picture(marks)
