"""The rule by which graphs of weights, log-weights and costs combine.

Each graph keeps the weights that it represents, and undeclared entries are weights. The result is
logarithmic if some operand is and every weight has a logarithm, unless weights are more accurate.

`entries` describes a graph's top-level tables. A subgraph has separate `entries`, and is converted
when it is inlined. That always succeeds: a logarithmic graph nests only weights with logarithms.
"""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import chain

import numpy as np

from nfg.errors import RangeError
from nfg.model.editing import append_factors, split_into_tables
from nfg.model.factors import IMPLICIT
from nfg.model.graph import NFG
from nfg.model.subgraphs import get_sum_factors, list_subgraphs
from nfg.model.untransformed import attach_nested_sources
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import LOG, MIN_SUM, Entries
from nfg.runtime.arrays import Array, concatenate_ranges, make_object_array

MAX_LOG_WEIGHT = 700.0
"""The maximum magnitude of a log-weight that one float64 table represents as a weight."""
MAX_TABLE_COPIES = 1000
"""The maximum number of copies of a table among which a larger log-weight is split."""


def choose_entries(graphs: Sequence[NFG]) -> Entries | None:
    """Return the kind of entry in which `graphs` combine, or None if none declares one."""
    declared = [graph.entries for graph in graphs if graph.entries]
    if not any(graph.is_logarithmic for graph in graphs):
        return declared[0] if declared else None
    nonempty = [graph for graph in graphs if len(graph.tables.values) or graph.rules]
    logarithmic = [graph for graph in nonempty or graphs if graph.is_logarithmic]
    weighted = (graph for graph in nonempty if not graph.is_logarithmic)
    subgraphs = chain.from_iterable(map(list_subgraphs, weighted))
    if logarithmic and all(map(_has_logarithms, subgraphs)):
        return logarithmic[0].entries
    return "weights"


def unify_entries(graphs: Sequence[NFG]) -> list[NFG]:
    """Return `graphs`, converted to the kind of entry in which they combine."""
    entries = choose_entries(graphs)
    if not any(graph.is_logarithmic for graph in graphs):
        return [convert_entries(graph, entries) for graph in graphs]
    if _prefers_weights(graphs):
        entries = "weights"
    is_exact = any(graph.is_logarithmic and _needs_objects(graph.tables.values) for graph in graphs)
    return [convert_entries(graph, entries, is_exact=is_exact) for graph in graphs]


def unify_with_subgraphs(graph: NFG) -> NFG:
    """Return a new graph with its top-level tables in a kind of entry that suits its subgraphs.

    It has `entry_errors` if any subgraph has them.
    """
    original = graph
    terms = [term for factor in get_sum_factors(graph).values() for term in factor.terms]
    if IMPLICIT in graph.kinds or graph.entries == "weights":
        graph = convert_entries(graph, "weights")
    elif any(term.entries != graph.entries for term in terms):
        entries = choose_entries([dataclasses.replace(graph, rules={}), *terms])
        graph = convert_entries(graph, entries)
    if any(term.entry_errors is not None for term in terms):
        return attach_nested_sources(graph, original)
    return graph


def convert_entries(graph: NFG, entries: Entries | None, *, is_exact: bool = False) -> NFG:
    """Return `graph` with its top-level tables as `entries`. Its factors keep their indices.

    With `is_exact`, weights that are all 0 or 1 become Python numbers, whose infinity does not turn
    the integers of other tables into floats.
    """
    source = graph.entries or "weights"
    if entries is None or graph.entries == entries:
        return graph
    if source == entries or not len(graph.tables.values):
        return dataclasses.replace(graph, entries=entries)
    if entries == "weights":
        return _exponentiate_tables(graph)
    values = graph.tables.values if graph.foreign is None else graph.foreign
    if source == "weights":
        values = _convert_to_log_weights(values, is_exact)
    elif values.dtype == np.int64 and values.min() == -(2**63):
        values = values.astype(object)
    values = 0 - values if "costs" in (source, entries) else values
    return dataclasses.replace(graph.with_values(values), entries=entries)


def _has_logarithms(graph: NFG) -> bool:
    """Return whether the top-level tables of `graph` can be logarithmic with no loss.

    The logarithm of a device array would lose the gradient at a weight of 0, and that
    of a transform's table would lose its error bounds.
    """
    if graph.is_logarithmic:
        return True
    values = graph.tables.values
    if graph.foreign is not None or graph.entry_errors is not None or IMPLICIT in graph.kinds:
        return False
    if values.dtype == object:
        return all(
            isinstance(value, int | float | Fraction) and 0 <= value < math.inf for value in values
        )
    return values.dtype.kind != "c" and bool(((values >= 0) & (values < np.inf)).all())


def _prefers_weights(graphs: Sequence[NFG]) -> bool:
    """Return whether logarithms would round a table of weights, and weights would lose nothing.

    Near ties between weights survive only as weights. Scalars and indicators have none.
    """
    has_ties = False
    for subgraph in chain.from_iterable(map(list_subgraphs, graphs)):
        values, starts, stops = subgraph.tables
        if not subgraph.is_logarithmic:
            is_rounded = (values != 0) & (values != 1)
            has_ties |= bool(is_rounded[(stops - starts > 1).repeat(stops - starts)].any())
        elif (
            values.dtype == object
            or subgraph.foreign is not None
            or (np.isfinite(values) & (abs(values) > MAX_LOG_WEIGHT)).any()
        ):
            return False
    return has_ties


def _needs_objects(values: Array) -> bool:
    """Return whether sums of exact `values` could round in float64."""
    if values.dtype != np.int64:
        return bool(values.dtype == object)
    return bool(abs(values.astype(np.float64)).sum() >= 2**40)


def _convert_to_log_weights(weights: Array, is_exact: bool) -> Array:
    if weights.dtype.kind != "f" and (weights == 1).all():
        return np.zeros(len(weights), np.int64)
    if is_exact and ((weights == 0) | (weights == 1)).all():
        return make_object_array(0 if weight else -math.inf for weight in weights)
    if weights.dtype == object:
        return Scaled.of(weights).log_abs()
    with np.errstate(divide="ignore"):
        return np.log(weights, dtype=np.float64)


def _exponentiate_tables(graph: NFG) -> NFG:
    """Convert the logarithmic `graph` to weights, splitting tables that exceed float64."""
    sign = -1 if graph.entries == "costs" else 1
    if graph.foreign is not None:
        namespace, logs = ArrayNamespace.from_arrays([graph.foreign]), sign * graph.foreign
        dtype = namespace.get_dtype(logs)
        is_out_of_range = (abs(logs) > -math.log(np.finfo(dtype).tiny)) & (logs != -math.inf)
        message = f"a weight of these {graph.entries} is outside the range of {dtype}"
        namespace.raise_if(is_out_of_range.any(), RangeError(message))
        return dataclasses.replace(graph.with_values(namespace.module.exp(logs)), entries="weights")
    graph.tables.check_semiring(MIN_SUM if graph.entries == "costs" else LOG, graph.describe)
    is_zero = graph.tables.values == -sign * math.inf
    graph.tables.raise_if_any(
        ~is_zero & (abs(graph.tables.values) > MAX_LOG_WEIGHT * MAX_TABLE_COPIES),
        "whose weight is too far outside the range of float64 to combine with a table that has no "
        "logarithms",
        graph.describe,
        RangeError,
    )
    remainder = np.where(is_zero, 0, sign * graph.tables.values.astype(np.float64))
    logs = remainder.clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT)
    result = dataclasses.replace(graph.with_values(np.exp(logs) * ~is_zero), entries="weights")
    (_, starts, stops), ranks = graph.tables, np.diff(graph.starts)
    while (remainder := remainder - logs).any():
        logs = remainder.clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT)
        factors = np.unique(stops.searchsorted(np.flatnonzero(logs), "right"))
        lengths = stops[factors] - starts[factors]
        weights = np.exp(logs[concatenate_ranges(starts[factors], lengths)])
        variables = graph.port_variables[concatenate_ranges(graph.starts[factors], ranks[factors])]
        result = append_factors(
            result, ranks[factors], variables, split_into_tables(weights, lengths)
        )
    return result
