"""Operations that build graphs from graphs. None modifies its arguments or contracts anything."""

import dataclasses
import numbers
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import chain

import numpy as np

from nfg.errors import InputError
from nfg.model.alphabets import Alphabet
from nfg.model.building import FactorLike, Name
from nfg.model.conversion import convert_entries, unify_entries
from nfg.model.conversion import unify_with_subgraphs as unify_with_subgraphs  # For `NFG`.
from nfg.model.editing import get_port_factors, merge_factors
from nfg.model.factors import SUM, Parity, Sum
from nfg.model.graph import NFG, get_variable_index
from nfg.model.names import BOXED, NameGenerator
from nfg.model.untransformed import keep_untransformed
from nfg.model.visibility import list_visible_variables
from nfg.numeric.aliases import Entry
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.labels import create_unknown_name_error
from nfg.numeric.semirings import Entries
from nfg.runtime.arrays import Floats, compute_offsets

Factors = list[tuple[FactorLike, Sequence[Hashable]]]
type Renaming = Mapping[Name, Hashable]


class GraphBuilder:
    """Collects the factors and variables of several graphs into one.

    The graphs must agree on `entries`, as the results of `unify_entries` do.
    """

    def __init__(self, entries: Entries | None = None) -> None:
        self.factors: Factors = []
        self._entries = entries
        self._sizes: dict[Hashable, int] = {}
        self._states: dict[Hashable, tuple[str, ...]] = {}
        self._alphabets: dict[Hashable, Alphabet] = {}
        self._sources: list[tuple[NFG, Renaming]] = []
        self._errors: dict[int, tuple[object, Floats]] | None = None
        """The `entry_errors` of each table by its `id`, with a reference that keeps it valid."""

    def declare_variable(self, graph: NFG, old_name: Hashable, new_name: Hashable) -> None:
        """Declare `new_name` like `old_name` of `graph`. A repeated declaration must agree."""
        size = graph.sizes.item(graph.numbers[old_name])
        if (declared_size := self._sizes.setdefault(new_name, size)) != size:
            raise InputError(f"the half-edges {new_name!r} have {declared_size} and {size} states")
        if old_name in graph.states:
            _declare_states(self._states, new_name, graph.states[old_name])
        if old_name in graph.alphabets:
            _declare_states(self._alphabets, new_name, graph.alphabets[old_name])

    def declare_variables(self, graph: NFG, names: Renaming | None = None) -> None:
        """Add the variables (renamed by `names`), projection and `entries` of `graph`."""
        self._entries = self._entries or graph.entries
        has_same_entries = (graph.entries or "weights") == (self._entries or "weights")
        assert has_same_entries or not len(graph.tables.values), (graph.entries, self._entries)
        self._sources.append((graph, names or {}))
        for name in graph.variables:
            self.declare_variable(graph, name, names.get(name, name) if names else name)

    def include_graph(self, graph: NFG, names: Renaming | None = None) -> None:
        """Add the variables and the factors of `graph`, renamed by `names`."""
        self.declare_variables(graph, names)
        get_name, factors = (names or {}).get, _list_factors(graph)
        if graph.entry_errors is not None:
            self._errors = self._errors or {}
            for (table, _), start, stop in zip(factors, *graph.tables[1:], strict=True):
                self._errors[id(table)] = table, graph.entry_errors[start:stop]
        self.factors += [(factor, [get_name(x, x) for x in scope]) for factor, scope in factors]

    def inline_box(self, index: int, name_generator: NameGenerator) -> None:
        """Append the factors of the box at `index`, and replace the box by the constant 1.

        Its inner variables get names from `name_generator`.
        """
        (factor, scope), self.factors[index] = self.factors[index], (Parity(1), ())
        subgraph = convert_entries(factor.terms[0], self._entries)
        names: dict[Hashable, Hashable] = {x: name_generator(x) for x in subgraph.variables}
        self.include_graph(subgraph, names | dict(zip(subgraph.external, scope, strict=True)))

    def build_graph(
        self, external: Iterable[Hashable], projection: Iterable[Hashable] | None = None
    ) -> NFG:
        """Build the graph. If any source has a projection, `projection` defaults to their union."""
        if projection is None and any(graph.projection is not None for graph, _ in self._sources):
            projection = dict.fromkeys(
                names.get(name, name)
                for graph, names in self._sources
                for name in (
                    list_visible_variables(graph) if graph.projection is None else graph.projection
                )
            )
        graph = NFG.from_factors(
            self.factors,
            external,
            sizes=self._sizes,
            states=self._states,
            alphabets=self._alphabets,
            entries=self._entries,
            projection=projection,
        )
        if self._errors is None:
            return graph
        errors = np.zeros(len(graph.tables.values))
        for (table, _), start, stop in zip(self.factors, *graph.tables[1:], strict=False):
            errors[start:stop] = self._errors.get(id(table), (table, 0))[1]
        return dataclasses.replace(graph, entry_errors=errors)


def _declare_states[T](declarations: dict[Hashable, T], name: Hashable, states: T) -> None:
    """Record the state names or the alphabet of `name`, which must equal any earlier record."""
    if (previous := declarations.setdefault(name, states)) != states:
        raise InputError(f"the half-edges {name!r} have the states {previous} and {states}")


def _list_factors(graph: NFG) -> Factors:
    """Return `graph.factors`, with the tables of `graph.foreign` as device arrays."""
    if graph.foreign is None:
        return [*graph.factors]
    lengths = (graph.tables.stops - graph.tables.starts).tolist()
    flat_tables = ArrayNamespace.from_arrays([graph.foreign]).split_array(graph.foreign, lengths)
    return [
        (flat_table.reshape(table.shape) if isinstance(table, np.ndarray) else table, scope)
        for flat_table, (table, scope) in zip(flat_tables, graph.factors, strict=True)
    ]


def inline_counted_boxes(graphs: Sequence[NFG]) -> Sequence[NFG]:
    """Return `graphs`, with boxes inlined in those that add all their variables to a projection.

    A projection is a list of names, and the inner variables of a box have none until it is inlined.
    """
    if all(graph.projection is None for graph in graphs):
        return graphs
    return [_inline_boxes(graph) if graph.projection is None else graph for graph in graphs]


def _inline_boxes(graph: NFG) -> NFG:
    if SUM not in graph.kinds:
        return graph
    builder, name_generator = GraphBuilder(), NameGenerator(graph.variables, BOXED)
    builder.include_graph(graph)
    for index, (factor, _) in enumerate(builder.factors):  # The list grows as boxes are inlined.
        if isinstance(factor, Sum) and len(factor.terms) == 1:
            builder.inline_box(index, name_generator)
    return builder.build_graph(graph.external)


def _connect_half_edges(graphs: Sequence[NFG], labels: Sequence[Sequence[Hashable]]) -> NFG:
    """Rename the half-edges of each of `graphs` to its `labels`, and join those of equal name."""
    graphs = unify_entries(inline_counted_boxes(graphs))
    degrees = Counter(chain.from_iterable(labels))
    for name, degree in degrees.items():
        if degree > 2:
            raise InputError(f"{degree} half-edges are named {name!r}, and only two can be joined")
    name_generator = NameGenerator(chain(degrees, *(graph.variables for graph in graphs)))
    builder, used_names, renamings = GraphBuilder(), set(degrees), list[Renaming]()
    for graph, graph_labels in zip(graphs, labels, strict=True):
        names = dict(zip(graph.external, graph_labels, strict=True))
        collisions = [name for name in graph.variables if name in used_names and name not in names]
        names.update(zip(collisions, map(name_generator, collisions), strict=True))
        renamings.append(names)
        used_names.update(graph.variables)
        builder.declare_variables(graph, names)
    template = builder.build_graph(name for name, degree in degrees.items() if degree == 1)
    indices: list[int] = []
    for graph, renaming in zip(graphs, renamings, strict=True):
        indices += [template.numbers[renaming.get(name, name)] for name in graph.variables]
        if alphabets := template.alphabets:
            _check_alphabets(graph, {x: alphabets.get(renaming[x]) for x in graph.external})
    return merge_factors(template, graphs, np.array(indices, np.int64)) if graphs else template


def _check_alphabets(graph: NFG, alphabets: Mapping[Hashable, Alphabet | None]) -> None:
    """Raise `InputError` if `alphabets` conflict with the parities or codes of `graph`."""
    new_alphabets = {
        name: alphabet
        for name, alphabet in alphabets.items()
        if alphabet and name not in graph.alphabets
    }
    if new_alphabets:
        structured_factors = [pair for pair in graph.factors if not isinstance(pair[0], np.ndarray)]
        NFG.from_factors(structured_factors, alphabets=new_alphabets)


def _validate_graphs(values: Iterable[object]) -> list[NFG]:
    graphs = []
    for value in values:
        if not isinstance(value, NFG):
            raise InputError(f"expected an NFG, not {type(value).__name__}; see diagrams.vertex")
        graphs.append(value)
    return graphs


@keep_untransformed
def label_half_edges(graph: NFG, names: Sequence[Hashable]) -> NFG:
    """Return `graph` with its half-edges renamed to `names`. Two of equal name are joined."""
    if len(names) != len(graph.external):
        raise InputError(f"expected one name per half-edge of {graph.external}, got {tuple(names)}")
    renaming = dict(zip(graph.external, names, strict=True))
    if len({renaming.get(name, name) for name in graph.variables}) == len(graph.variables):
        return _apply_renaming(graph, renaming)
    return _connect_half_edges([graph], [names])


@keep_untransformed
def join(*graphs: NFG) -> NFG:
    """Join the half-edges of equal name in `graphs`, as `*` does for two graphs.

    Args:
        *graphs: The operands. Inner names that would collide get a suffix, such as `j#1`.

    Returns:
        A graph with all their factors, whose half-edges are the unmatched ones, in order.

    Raises:
        InputError: An operand is not an `NFG`, over two half-edges have the same name, or two
            matched half-edges have different sizes, states or alphabets.

    Examples:
        >>> from nfg.diagrams import vertex
        >>> nfg.contract(join(vertex([[1, 2], [3, 4]])("i", "j"), vertex([1, 10])("j")))
        array([21, 43])
    """
    return _connect_half_edges(graphs, [graph.external for graph in _validate_graphs(graphs)])


@keep_untransformed
def tensor(*graphs: NFG) -> NFG:
    """Return the outer product of `graphs`.

    Args:
        *graphs: The operands. No half-edges are joined, whatever their names.

    Returns:
        Their disjoint union, with the half-edges named 0, 1 and so on, in order.

    Raises:
        InputError: An operand is not an `NFG`.

    Examples:
        >>> from nfg.diagrams import vertex
        >>> nfg.contract(tensor(vertex([1, 2]), vertex([1, 10]))).tolist()
        [[1, 10], [2, 20]]
    """
    offsets = compute_offsets([len(graph.external) for graph in _validate_graphs(graphs)]).tolist()
    return _connect_half_edges(graphs, [*map(range, offsets, offsets[1:])])


@keep_untransformed
def close(graph: NFG, *ends: Mapping[Name, FactorLike] | tuple[Hashable, Hashable]) -> NFG:
    """Close half-edges of `graph`, by joining them in pairs or by attaching vectors.

    Args:
        graph: The graph.
        *ends: Each is a pair of half-edges to join, or a mapping from half-edges to vectors of
            weights. A vector may be a graph with one half-edge.

    Returns:
        The graph with the remaining half-edges, in order.

    Raises:
        UnknownNameError: A name is not a half-edge of `graph`.
        InputError: An argument is neither a pair nor a mapping, a half-edge is closed twice, or
            sizes do not match.

    Examples:
        >>> matrix = nfg.diagrams.vertex([[1, 2], [3, 4]])
        >>> print(nfg.contract(close(matrix, (0, 1))), nfg.contract(close(matrix, {1: [1, 10]})))
        5 [21 43]
    """
    names, vectors, external = {}, dict[Hashable, FactorLike](), dict.fromkeys(graph.external)
    for end in ends:
        is_pair = isinstance(end, tuple | list) and len(end) == 2
        if not (is_pair or isinstance(end, Mapping)):
            raise InputError(
                f"ends must be pairs of half-edges or mappings to vectors, got {end!r}"
            )
        for name in end:
            if isinstance(name, Hashable) and name in external:
                del external[name]
            elif name in graph.external:
                raise InputError(f"the half-edge {name!r} is closed twice")
            else:
                raise create_unknown_name_error("the graph has no half-edge", name, graph.external)
        if isinstance(end, Mapping):
            vectors.update(end)
        else:
            names[end[1]] = end[0]
    unary_factors = Factors((vector, [name]) for name, vector in vectors.items())
    if graph.is_logarithmic or any(isinstance(vector, NFG) for vector in vectors.values()):
        sizes = {name: graph.sizes.item(graph.numbers[name]) for name in vectors}
        graph, unary_graph = unify_entries([graph, NFG.from_factors(unary_factors, sizes=sizes)])
        unary_factors = _list_factors(unary_graph)
    builder = GraphBuilder()
    builder.include_graph(graph, names)
    builder.factors += unary_factors
    return builder.build_graph(external)


@keep_untransformed
def rename(graph: NFG, names: Mapping[Name, Hashable]) -> NFG:
    """Rename variables of `graph`, all simultaneously.

    Args:
        graph: The graph.
        names: A mapping from old names, of edges or half-edges, to new names.

    Returns:
        The renamed graph.

    Raises:
        UnknownNameError: A key of `names` is not a variable of `graph`.
        InputError: Two variables would have the same name.

    Examples:
        >>> rename(nfg.diagrams.delta(2), {0: "row"}).external
        ('row', 1)
    """
    for name in names:
        get_variable_index(graph, name)
    name_counts = Counter(names.get(name, name) for name in graph.variables)
    if duplicates := [name for name, name_count in name_counts.items() if name_count > 1]:
        raise InputError(f"two variables would be named {duplicates[0]!r}")
    return _apply_renaming(graph, names)


def _apply_renaming(graph: NFG, names: Renaming) -> NFG:
    return dataclasses.replace(
        graph,
        numbers=_rename_keys(graph.numbers, names),
        states=_rename_keys(graph.states, names),
        alphabets=_rename_keys(graph.alphabets, names),
        projection=graph.projection and tuple(names.get(name, name) for name in graph.projection),
    )


def _rename_keys[T](mapping: Mapping[Hashable, T], names: Renaming) -> dict[Hashable, T]:
    return {names.get(name, name): value for name, value in mapping.items()}


@keep_untransformed
def tap(graph: NFG, *edges: Hashable) -> NFG:
    """Expose the variables of inner `edges` as additional half-edges.

    Args:
        graph: The graph.
        *edges: The names of inner variables.

    Returns:
        A graph whose Z has one more trailing axis per edge. Their sum is the original Z.

    Raises:
        UnknownNameError: A name is not a variable of `graph`.
        InputError: A name is already a half-edge.

    Examples:
        >>> nfg.contract(tap(NFG.from_factors([([1, 2], "x"), ([3, 4], "x")]), "x"))
        array([3, 8])
    """
    external_indices = dict.fromkeys(graph.external_variables.tolist())
    for name in edges:
        if (index := get_variable_index(graph, name)) in external_indices:
            raise InputError(f"{name!r} is a half-edge already")
        external_indices[index] = None
    return dataclasses.replace(graph, external_variables=np.array([*external_indices], np.int64))


def cut(graph: NFG, edge: Hashable, first: Hashable, second: Hashable) -> NFG:
    """Cut `edge` into two half-edges.

    Args:
        graph: The graph.
        edge: The name of an inner variable that is on exactly two ports.
        first: The name of the half-edge at the port with the lower index.
        second: The name of the half-edge at the other port.

    Returns:
        The graph with `first` and `second` appended to its half-edges.

    Raises:
        UnknownNameError: `edge` is not a variable of `graph`.
        InputError: `edge` is external or not on two ports, or a new name is already in use.

    Examples:
        >>> graph = NFG.from_factors([([1, 2], "x"), ([3, 4], "x")])
        >>> nfg.contract(cut(graph, "x", "i", "j")).tolist()
        [[3, 4], [6, 8]]
    """
    ports = np.flatnonzero(graph.port_variables == get_variable_index(graph, edge))
    if len(ports) != 2 or edge in graph.external:
        raise InputError(f"{edge!r} is not an edge between two ports; normalise the graph first")
    if first == second or {first, second} & (graph.numbers.keys() - {edge}):
        raise InputError(
            f"first and second must be distinct unused names, got {first!r} and {second!r}"
        )
    builder = GraphBuilder()
    builder.include_graph(graph, {edge: first})
    builder.declare_variable(graph, edge, second)
    factor_index = get_port_factors(graph).item(ports[1])
    table, scope = builder.factors[factor_index]
    axis = ports[1] - graph.starts[factor_index]
    builder.factors[factor_index] = table, [*scope[:axis], second, *scope[axis + 1 :]]
    return builder.build_graph([*graph.external, first, second])


@keep_untransformed
def box(graph: NFG) -> NFG:
    """Nest `graph` in a single vertex. A box that is used many times is contracted once.

    Args:
        graph: The graph to nest.

    Returns:
        A graph with one factor, and with the same half-edges and the same Z.

    Raises:
        InputError: `graph` is not an `NFG`.

    Examples:
        >>> matrix = [[1, 1], [0, 1]]
        >>> square = box(nfg.diagrams.dot(matrix, matrix))
        >>> square.vertex_count, nfg.contract(square("i", "j") * square("j", "k")).tolist()
        (1, [[1, 4], [0, 1]])
    """
    return _make_sum_vertex(_validate_graphs([graph]))


def _make_sum_vertex(terms: Sequence[NFG]) -> NFG:
    builder, external = GraphBuilder(), terms[0].external
    for term in terms:
        for term_name, name in zip(term.external, external, strict=True):
            builder.declare_variable(term, term_name, name)
    builder.factors.append((Sum(tuple(terms)), external))
    return builder.build_graph(external)


@keep_untransformed
def add(*graphs: NFG | Entry) -> NFG:
    """Add the partition functions of `graphs`, as `+` does for two graphs.

    Args:
        *graphs: Graphs with the same half-edge names, in any order. If they have no half-edges,
            any term but the first may be a scalar.

    Returns:
        A graph with one vertex, and with the half-edges in the order of the first term.

    Raises:
        InputError: There is no term, the first is not an `NFG`, or the half-edges differ in names
            or in sizes.

    Examples:
        >>> matrix = nfg.diagrams.vertex([[1, 2], [3, 4]])
        >>> nfg.contract(add(matrix("i", "j"), matrix("j", "i"))).tolist()
        [[2, 5], [5, 8]]
    """
    terms: list[NFG] = []
    if not graphs:
        raise InputError("add requires at least one graph")
    external = _validate_graphs(graphs[:1])[0].external
    for graph in graphs:
        graph = graph if isinstance(graph, NFG) else scale_graph(NFG.from_factors([]), graph)
        if set(graph.external) != set(external):
            raise InputError(
                f"cannot add graphs with the half-edges {external} and {graph.external}"
            )
        indices = np.array([graph.numbers[name] for name in external], np.int64)
        is_single_sum = graph.kinds.tolist() == [SUM] and len(graph.sizes) == len(indices)
        if is_single_sum and np.array_equal(graph.port_variables, indices) and not graph.states:
            terms += getattr(graph.rules[0], "terms", ())
        elif graph.external == external:
            terms.append(graph)
        else:
            terms.append(dataclasses.replace(graph, external_variables=indices))
    total = _make_sum_vertex(terms)
    return label_half_edges(convert_entries(total, total.entries or "weights"), external)


@keep_untransformed
def scale_graph(graph: NFG, scalar: Entry, *, is_divisor: bool = False) -> NFG:
    """Multiply Z by `scalar`, or divide it if `is_divisor`. Division by an integer is exact."""
    if np.ndim(scalar) or isinstance(scalar, str | NFG) or scalar is None:
        raise InputError(f"a graph combines with graphs and numbers, not with {scalar!r}")
    if is_divisor:
        if scalar == 0:
            raise InputError("a graph cannot be divided by 0")
        scalar = Fraction(1, int(scalar)) if isinstance(scalar, numbers.Integral) else 1 / scalar
    operands = unify_entries([graph, NFG.from_factors([(scalar, ())])])
    return merge_factors(operands[0], operands, np.arange(len(graph.sizes)))
