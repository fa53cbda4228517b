"""Source graphs: graphs with the same Z as a transformed graph, in which no table is rounded.

A source has the variables and the half-edges of its transformed graph, so an operation or evidence
applies to both in the same way. It has the matrices of the transforms, and the original tables,
which are nested in boxes so that no operation converts their dtype or their kind of entry. It has
`entry_errors`, all 0, if any of those matrices has signs.

A variable that has no meaning in a source is a placeholder: it has size 1 and one port.

A graph has up to two sources. The first omits the transforms of edges, so it has the least
cancellation. The last has those transforms as vertices, so it has the transformed edges too.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

import numpy as np

from nfg.errors import InputError
from nfg.model.editing import get_entry_errors
from nfg.model.factors import DENSE, Equality, Factor, Sum
from nfg.model.graph import NFG
from nfg.model.subgraphs import get_sum_factors

MAX_TWO_SOURCE_FACTORS = 1 << 12
"""An operation whose result has more factors than this keeps only one source."""

type SourceBuilder = Callable[[], NFG | None]


class LazySources:
    """The sources of a graph. Each is built when it is first iterated over."""

    def __init__(self, sources: Iterable[NFG | SourceBuilder]) -> None:
        self._sources: list[NFG | SourceBuilder | None] = [*sources]

    def __iter__(self) -> Iterator[NFG]:
        for index, source in enumerate(self._sources):
            if source is not None and not isinstance(source, NFG):
                source = self._sources[index] = source()
            if source is not None:
                yield source


def attach_sources(graph: NFG, *sources: NFG | SourceBuilder) -> NFG:
    """Return `graph` with `entry_errors` and `sources`, which may be functions that build them."""
    graph = dataclasses.replace(graph, entry_errors=get_entry_errors(graph))
    object.__setattr__(graph, "untransformed", LazySources(sources) if sources else ())
    return graph


def iterate_sources(graph: NFG) -> Iterator[NFG]:
    """Return an iterator over the sources of `graph`, which has none unless it is transformed."""
    return iter(graph.untransformed)


def attach_primal(graph: NFG, primal: NFG) -> NFG:
    """Return `graph` with a source from `primal`, which has the same half-edges and Z."""
    return attach_sources(graph, functools.partial(align_source, primal, graph, graph.external))


def get_source(graph: NFG, *, is_last: bool = False) -> NFG | None:
    """Return the first source of `graph`, or the last. A graph that is not transformed has one."""
    if graph.entry_errors is None:
        return enclose_tables(graph)
    sources = iterate_sources(graph)
    return next(reversed([*sources]) if is_last else sources, None)


def has_variables(source: NFG, graph: NFG, names: Iterable[Hashable]) -> bool:
    """Return whether each of `names` is a variable of `graph` and no placeholder in `source`."""
    return all(
        name in graph.numbers
        and name in source.numbers
        and source.sizes[source.numbers[name]] == graph.sizes[graph.numbers[name]]
        for name in names
    )


def align_source(source: NFG, graph: NFG, names: Iterable[Hashable]) -> NFG:
    """Return `source` as a box, with the variables of `graph`.

    Args:
        source: A graph with the same Z as `graph`, and no rounded table.
        graph: The transformed graph.
        names: The variables that have the same meaning in both, unless they are placeholders in
            `source`. They include the half-edges.
    """
    scope = [name for name in dict.fromkeys(names) if has_variables(source, graph, [name])]
    ports = np.array([source.numbers[name] for name in scope], np.int64)
    inner = dataclasses.replace(
        source, external_variables=ports, states={}, projection=None, foreign=None
    )
    factors: list[tuple[Factor, list[Hashable]]] = [(Sum((inner,)), scope)]
    kept = set(scope)
    if placeholders := [name for name in graph.variables if name not in kept]:
        factors.append((Equality(1), placeholders))
    return _build_source(factors, graph, set(placeholders))


def enclose_tables(graph: NFG) -> NFG:
    """Return `graph` as a source, with its top-level tables in one box."""
    factors = graph.factors
    if tables := [pair for pair, kind in zip(factors, graph.kinds, strict=True) if kind == DENSE]:
        scope = tuple(dict.fromkeys(name for _, names in tables for name in names))
        factors = [pair for pair in factors if not isinstance(pair[0], np.ndarray)]
        factors.append((Sum((NFG.from_factors(tables, scope, entries=graph.entries),)), scope))
    source = _build_source(factors, graph, set())
    return source if graph.entry_errors is None else attach_sources(source)


def _build_source(
    factors: Iterable[tuple[Factor, Iterable[Hashable]]], graph: NFG, placeholders: set[Hashable]
) -> NFG:
    """Return the graph of `factors` on the variables of `graph`."""
    sizes = zip(graph.variables, graph.sizes.tolist(), strict=True)
    source = NFG.from_factors(
        factors,
        graph.external,
        sizes={name: 1 if name in placeholders else size for name, size in sizes},
        states={x: y for x, y in graph.states.items() if x not in placeholders},
        alphabets={x: y for x, y in graph.alphabets.items() if x not in placeholders},
        entries="weights",
    )
    return dataclasses.replace(source)  # This drops `untransformed`.


def attach_nested_sources(graph: NFG, original: NFG) -> NFG:
    """Return `graph`, which has a transformed graph as a factor, with a source.

    `original` is `graph` before its top-level tables were converted to another kind of entry.
    """
    return attach_sources(graph, functools.partial(_substitute_nested_sources, original))


def _substitute_nested_sources(graph: NFG) -> NFG | None:
    rules = dict(graph.rules)
    for index, rule in get_sum_factors(graph).items():
        terms = [term if term.entry_errors is None else get_source(term) for term in rule.terms]
        if None in terms:
            return None
        rules[index] = Sum(tuple(term for term in terms if term is not None))
    return enclose_tables(dataclasses.replace(graph, rules=rules))


def keep_untransformed[**P](operation: Callable[P, NFG]) -> Callable[P, NFG]:
    """Decorate an `operation` on graphs, so that it is applied to their sources too."""

    @functools.wraps(operation)
    def apply_operation(*args: P.args, **kwargs: P.kwargs) -> NFG:
        result = operation(*args, **kwargs)
        if result.entry_errors is None:
            return result
        sources: list[NFG] = []
        operands = [*_iterate_graphs([*args, *kwargs.values()])]
        replacements = {x: get_source(x) for x in operands}
        for is_last in False, True:
            if is_last:
                if sources and len(result.kinds) > MAX_TWO_SOURCE_FACTORS:
                    break
                last = {x: get_source(x, is_last=True) for x in operands if x.untransformed}
                if last.items() <= replacements.items():
                    break
                replacements |= last
            source = _apply_to_sources(operation, args, kwargs, replacements)
            if source is not None and is_source(source, result):
                sources.append(source)
        return attach_sources(result, *sources)

    return apply_operation


def _iterate_graphs(arguments: Iterable[object]) -> Iterator[NFG]:
    """Yield the graphs among `arguments`, and among the values of those that are mappings."""
    for argument in arguments:
        values = argument.values() if isinstance(argument, Mapping) else [argument]
        yield from (value for value in values if isinstance(value, NFG))


def _apply_to_sources(
    operation: Callable[..., NFG],
    args: Iterable[object],
    kwargs: Mapping[str, object],
    sources: Mapping[NFG, NFG | None],
) -> NFG | None:
    """Call `operation` with `sources` in place of the graphs, or return None if that fails."""

    def replace_graphs(argument: object) -> object:
        if isinstance(argument, Mapping):
            return {key: replace_graphs(value) for key, value in argument.items()}
        return sources[argument] if isinstance(argument, NFG) else argument

    if None in sources.values():
        return None
    try:
        source = operation(
            *map(replace_graphs, args), **{x: replace_graphs(y) for x, y in kwargs.items()}
        )
    except InputError:  # A placeholder was identified with a variable of another size.
        return None
    return dataclasses.replace(source, foreign=None)


def is_source(source: NFG, graph: NFG) -> bool:
    """Return whether `source` has the variables of `graph`, and no operation used a placeholder."""
    if (source.variables, source.external) != (graph.variables, graph.external):
        return False
    ends = np.append(source.port_variables, source.external_variables)
    return not (np.bincount(ends, minlength=len(graph.sizes)) > 1)[
        source.sizes != graph.sizes
    ].any()
