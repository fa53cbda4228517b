"""Pictures of graphs with coefficients, of sums of graphs, and of equations."""

import dataclasses
import itertools
import math
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bridges.distances import ShortestPaths
from bridges.drawing.diagram import STRUCTURED, TABLE, Diagram
from bridges.drawing.graphs import Annotations, compute_diagram_layout, draw_diagram, is_detailed
from bridges.drawing.labels import EPSILON, FactorLabeler, format_dual_label
from bridges.drawing.layout import NodeLayout
from bridges.drawing.marks import GREY
from bridges.drawing.picture import Picture, arrange_column, arrange_row, draw_text
from bridges.drawing.stress import MAX_MULTISTART_NODES
from bridges.drawing.text import MINUS, format_number, format_symbol
from bridges.internals import get_variable_indices
from nfg import NFG, InputError, Scaled
from nfg.model.building import FactorLike
from nfg.model.factors import CODE, DENSE, SUM, Factor, Sum
from nfg.numeric.aliases import Entry

MAX_TERMS = 24
"""Later terms of a sum are replaced by an ellipsis."""

_ADDITIVE_OPERATOR = re.compile(rf"(?<!\de)[+{MINUS}]")


@dataclasses.dataclass(frozen=True)
class DrawingOptions:
    """The keyword arguments of `draw` that apply to graphs."""

    labels: Mapping[int, str]
    tables: Mapping[str, FactorLike]
    names: bool | None
    ports: bool | None
    highlight: Iterable[Hashable] | None
    loop_edges: Sequence[int]


class _DiagramTerm(NamedTuple):
    coefficient: Entry
    diagram: Diagram


class EquationDrawer:
    """Draws the graphs of one picture with consistent labels and half-edge positions."""

    def __init__(self, graphs: Sequence[NFG], options: DrawingOptions, is_equation: bool) -> None:
        self._options = options
        self._terms = {
            graph: list(itertools.islice(self._generate_terms(graph, 1), MAX_TERMS + 1))
            for graph in graphs
        }
        self._highlighted_names = self._validate_highlight()
        self._is_equation = is_equation or any(len(terms) > 1 for terms in self._terms.values())
        self._labeler = FactorLabeler(options.tables, self._is_equation)
        self._layouts: dict[bytes, NodeLayout] = {}
        self._terminal_points: dict[frozenset[Hashable], dict[Hashable, complex]] = {}
        if self._is_equation:
            for terms in self._terms.values():
                for index, (coefficient, diagram) in enumerate(terms):
                    if is_detailed(diagram):
                        terms[index] = _DiagramTerm(coefficient, diagram.remove_identity_nodes())
            for diagram in sorted(self._list_diagrams(), key=lambda x: -len(x.wires)):
                self._pin_terminals(diagram)

    def draw_terms(self, graph: NFG) -> list[Picture]:
        """Return a picture of each term of `graph`, with its sign and coefficient."""
        terms, pictures = self._terms[graph], list[Picture]()
        for coefficient, diagram in terms[:MAX_TERMS]:
            text = format_number(coefficient)
            text = f"({text})" if _ADDITIVE_OPERATOR.search(text, 1) else text
            sign = MINUS if text.startswith(MINUS) else "+" * bool(pictures)
            magnitude = text.removeprefix(MINUS)
            texts = [sign, "" if magnitude == "1" and diagram.node_count else magnitude]
            prefix = [draw_text(text, 12) for text in texts if text]
            picture = self._draw_term(diagram)
            pictures.append(arrange_row([*prefix, picture], 7, math.inf) if prefix else picture)
        return pictures + [draw_text("+ …", 12)] * (len(terms) > MAX_TERMS)

    def draw_with_dual(self, graph: NFG) -> Picture:
        """Draw `graph` and its dual, without coefficients since duality holds up to a constant."""
        if len(self._terms[graph]) > 1:
            raise InputError("dual=True does not support a sum of graphs; draw one of its terms")
        primal = self._terms[graph][0].diagram
        columns = (
            arrange_column([self._draw_term(diagram), draw_text(caption, 10, GREY)], 8)
            for caption, diagram in [("primal", primal), ("dual", primal.to_dual())]
        )
        return arrange_row(columns, 24, math.inf)

    def _list_diagrams(self) -> list[Diagram]:
        return [term.diagram for terms in self._terms.values() for term in terms]

    def _generate_terms(self, graph: NFG, coefficient: Entry) -> Iterator[_DiagramTerm]:
        """Yield the terms of `graph`, with its scalar factors multiplied into `coefficient`."""
        is_scalar = (graph.kinds == DENSE) & (np.diff(graph.starts) == 0)
        is_scalar &= not graph.is_logarithmic
        is_scalar[[index for index in self._options.labels if index < len(is_scalar)]] = False
        scalars = graph.tables.values[graph.tables.starts[is_scalar]].tolist()
        coefficient = _multiply_scalars([coefficient, *scalars])
        nonscalars = np.flatnonzero(~is_scalar)
        if graph.kinds[nonscalars].tolist() == [SUM] and graph.vertex_count == len(graph.kinds):
            factor, _, scope = graph.vertex(nonscalars[0])
            if isinstance(factor, Sum) and len(factor.terms) > 1 and not len(graph.edges):
                for term in factor.terms:
                    yield from self._generate_terms(term(*scope), coefficient)
                return
        yield _DiagramTerm(coefficient, Diagram.from_graph(graph, np.flatnonzero(is_scalar)))

    def _validate_highlight(self) -> list[Hashable]:
        """Return the names in `highlight`, each of which must be in at least one graph."""
        if self._options.highlight is None:
            return []
        sizes = {name: 1 for diagram in self._list_diagrams() for name in diagram.graph.numbers}
        union = NFG.from_factors([], sizes=sizes)
        return [union.variables[x] for x in get_variable_indices(union, self._options.highlight)]

    def _pin_terminals(self, diagram: Diagram) -> None:
        """Fix terminals at their points in `diagram`, or in two columns if it is disconnected."""
        names = diagram.graph.external
        if len(names) < 3 or frozenset(names) in self._terminal_points:
            return
        if ShortestPaths(diagram.node_count, diagram.wires).components.any():
            columns, rows = np.divmod(np.arange(len(names)), (len(names) + 1) // 2)
            has_only_terminals = diagram.node_count == len(names)
            points = (1.1 * columns - 0.6j * rows) * (1 if has_only_terminals else 2)
        else:
            points = self._get_layout(diagram).points[diagram.terminals]
        self._terminal_points[frozenset(names)] = dict(zip(names, points.tolist(), strict=True))

    def _get_layout(self, diagram: Diagram) -> NodeLayout:
        """Return the layout of `diagram`, cached by topology so that a dual has the same one."""
        names, edges = diagram.graph.external, np.unique(np.sort(diagram.wires, 1), axis=0)
        key = edges.tobytes() + repr((diagram.node_count, names)).encode()
        if key not in self._layouts:
            points, pins = self._terminal_points.get(frozenset(names)), {}
            if points and diagram.node_count <= MAX_MULTISTART_NODES:
                terminals = zip(diagram.terminals.tolist(), names, strict=True)
                pins = {terminal: points[name] for terminal, name in terminals}
            layout = compute_diagram_layout(diagram, pins)
            if self._is_equation and not pins and names and not layout.bends:
                layout = _orient_layout(layout, diagram.terminals[names.index(min(names, key=str))])
            self._layouts[key] = layout
        return self._layouts[key]

    def _draw_term(self, diagram: Diagram) -> Picture:
        show_names, graph = self._options.names, diagram.graph
        has_ambiguous_terminals = len(graph.external) > (1 if self._is_equation else 0)
        annotations = Annotations(
            show_names=False if show_names is None and self._is_equation else show_names,
            show_terminal_names=has_ambiguous_terminals if show_names is None else show_names,
            highlighted_edges=self._list_highlighted_edges(diagram),
        )
        for node, vertex in enumerate(diagram.vertices.tolist() if is_detailed(diagram) else []):
            is_box = diagram.node_types[node] in (TABLE, STRUCTURED)
            annotations.labels.append(label := self._get_label(diagram, vertex) if is_box else "")
            if is_box and self._has_port_numbers(graph.vertex(vertex).factor, label):
                annotations.numbered_nodes.append(node)
        return draw_diagram(diagram, self._get_layout(diagram), annotations)

    def _has_port_numbers(self, factor: Factor, label: str) -> bool:
        if self._options.ports is not None:
            return self._options.ports
        return label == EPSILON or (self._is_equation and _is_asymmetric(factor))

    def _get_label(self, diagram: Diagram, factor_index: int) -> str:
        if factor_index in self._options.labels:
            label = format_symbol(self._options.labels[factor_index])
        else:
            label = self._labeler.assign_label(diagram.graph, factor_index)
        is_code = diagram.graph.kinds[factor_index] == CODE
        return format_dual_label(label, is_code) if diagram.is_dual else label

    def _list_highlighted_edges(self, diagram: Diagram) -> list[int]:
        indices = [diagram.graph.numbers.get(name, -1) for name in self._highlighted_names]
        edges = diagram.edges[np.isin(diagram.variables, indices)].tolist()
        return [*self._options.loop_edges, *edges]


def _multiply_scalars(scalars: list[Entry]) -> Entry:
    """Return the product of `scalars`, as a `Scaled` if it could overflow `float64`."""
    if len(scalars) < 3 or not all(isinstance(x, int | float | complex | Scaled) for x in scalars):
        return math.prod(scalars)
    product = Scaled.of(1.0)
    for scalar in scalars:
        product = product.times(Scaled.of(scalar))
    return product


def _orient_layout(layout: NodeLayout, terminal: int) -> NodeLayout:
    """Return `layout`, mirrored if necessary so that `terminal` is on the left."""
    is_on_right = layout.points[terminal].real > layout.points.real.mean()
    return layout._replace(points=-layout.points.conj()) if is_on_right else layout


def _is_asymmetric(factor: Factor) -> bool:
    """Return whether exchanging two ports could change `factor`."""
    if not isinstance(factor, np.ndarray):
        return isinstance(factor, Sum)
    return any(not np.array_equal(factor, factor.swapaxes(0, x)) for x in range(1, factor.ndim))
