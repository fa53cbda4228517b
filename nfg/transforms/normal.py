"""The normal form that transforms start from, in which each variable is one edge or half-edge."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nfg.errors import RangeError
from nfg.inference.dispatch import get_inlined_graph
from nfg.inference.partition import contract
from nfg.inference.prepared import Model, get_graph
from nfg.inference.rounding import tabulate_sums
from nfg.lowering.entries import exponentiate_values
from nfg.model.editing import append_factors, append_variable_copies, split_into_tables
from nfg.model.factors import EQUALITY, Equality, Factor, Parity
from nfg.model.graph import NFG
from nfg.model.untransformed import align_source, attach_sources, get_source
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import Semiring
from nfg.runtime.arrays import Array, Ints

MAX_CACHED_ENTRIES = 1024
"""The table of an equality or a parity is cached if it has at most this size."""


class Transformed(NamedTuple):
    """The result of a transform.

    Attributes:
        graph: The transformed graph.
        scale: The exact constant in the relation between its Z and the original Z.

    Examples:
        >>> nfg.transforms.dual(NFG.from_factors([([1, 2], "a"), ([3, 1], "a")]))
        Transformed(graph=<NFG: 2 vertices, 1 edges>, scale=2)
    """

    graph: NFG
    scale: int

    def __repr__(self) -> str:
        scale = self.scale if self.scale < 10**30 else f"about {Scaled.of(self.scale)}"
        return f"Transformed(graph={self.graph!r}, scale={scale})"


def normalise(graph: NFG) -> NFG:
    """Return `graph` with its boxes inlined and its equality vertices as explicit factors.

    A variable that had other than two ends keeps its name on one edge, or on its half-edge. Its
    other edges are named as copies of it.

    Args:
        graph: Any graph.

    Returns:
        A graph with the same Z, in which each variable is one edge or one half-edge.

    Raises:
        InputError: If `graph` is not a graph.
        TooLargeError: If its boxes or circuits are too large to inline.

    Examples:
        >>> normalise(NFG.from_factors([([1, 2], "a")] * 3)).factors[-1]
        (Equality(2), ('a', a#1, a#2))
    """
    graph = get_graph(graph)
    result, _ = normalise_with_origins(inline_operand(graph))
    if graph.entry_errors is None:
        return result
    builders = (functools.partial(_realign_source, graph, result, x) for x in (False, True))
    return attach_sources(result, *builders)


def _realign_source(graph: NFG, result: NFG, is_last: bool) -> NFG | None:
    source = get_source(graph, is_last=is_last)
    return source and align_source(source, result, graph.variables)


def inline_operand(model: Model) -> NFG:
    """Return the graph of `model` with no boxes, sums or implicit factors, and its error bounds."""
    return get_inlined_graph(tabulate_sums(get_graph(model)))


def normalise_with_origins(graph: NFG) -> tuple[NFG, Ints]:
    """Return the normal form of an inlined `graph`, and for each of its variables the index of the
    variable of `graph` that it is or copies."""
    ends = np.append(graph.port_variables, graph.external_variables)
    unused = np.flatnonzero(np.bincount(ends, minlength=len(graph.sizes)) == 0)
    graph = _append_equalities(graph, unused, np.ones_like(unused))
    form, variable_count = graph.normal_form, len(graph.sizes)
    first_ports = np.concatenate([form.half_edges, form.edges[:, 0]])
    variables = form.port_variables[first_ports]
    is_copy = np.ones(len(first_ports), bool)
    is_copy[np.unique(variables, return_index=True)[1]] = False
    origins = np.append(np.arange(variable_count), variables[is_copy])
    variables[is_copy] = np.arange(variable_count, len(origins))
    port_variables = np.empty_like(form.port_variables)
    port_variables[first_ports] = variables
    port_variables[form.edges[:, 1]] = variables[len(form.half_edges) :]

    graph = _append_equalities(graph, form.equalities, np.diff(form.starts)[len(graph.kinds) :])
    graph = append_variable_copies(graph, origins[variable_count:])
    return dataclasses.replace(graph, port_variables=port_variables), origins


def _append_equalities(graph: NFG, variables: Ints, ranks: Ints) -> NFG:
    """Append an equality on each of `variables`, with its entry of `ranks` as the port count."""
    tables = split_into_tables(np.empty(0), 0 * ranks)
    return append_factors(graph, ranks, variables.repeat(ranks), tables, EQUALITY)


def as_weights(graph: NFG) -> NFG:
    """Return `graph` with weights in its tables."""
    if not graph.is_logarithmic:
        return graph
    weights = exponentiate_values(graph, RangeError)
    return dataclasses.replace(graph.with_values(weights), entries="weights")


def tabulate_factor(
    factor: Factor | NFG, sizes: Sequence[int], semiring: Semiring | str = "sum-product"
) -> Array:
    """Return the table of `factor`, whose axes have `sizes`, in the zero and one of `semiring`."""
    if isinstance(factor, np.ndarray):
        return factor
    if isinstance(factor, Equality | Parity) and math.prod(sizes) <= MAX_CACHED_ENTRIES:
        return _contract_factor_cached(factor, len(sizes), semiring).copy()
    return _contract_factor(factor, len(sizes), semiring).copy()


def _contract_factor(factor: Factor | NFG, rank: int, semiring: Semiring | str) -> Array:
    return np.asarray(contract(NFG.from_factors([(factor, range(rank))], range(rank)), semiring))


_contract_factor_cached = functools.lru_cache(maxsize=64)(_contract_factor)
