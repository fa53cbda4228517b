"""Conversion of implicit factors to a form that can send messages: an entry list or a table."""

import math
from typing import TYPE_CHECKING

import numpy as np

from nfg.errors import SignedWeightsError, TooLargeError
from nfg.inference.cancellation import check_tables
from nfg.inference.dispatch import get_inlined_graph
from nfg.inference.partition import contract
from nfg.inference.prepared import Model, get_graph
from nfg.lowering.flattening import MAX_FLAT_ENTRIES, flatten_implicit_factors
from nfg.lowering.subgraphs import SubgraphInliner
from nfg.model.factors import IMPLICIT, select_implicit_factors
from nfg.model.graph import NFG
from nfg.model.subgraphs import list_subgraphs
from nfg.numeric.logarithms import compute_logarithms
from nfg.runtime.arrays import Floats
from nfg.runtime.memory import check_memory

if TYPE_CHECKING:
    from nfg.lowering.factors.sparse import Sparse

TABLE_ENTRY_BYTES = 64
"""The peak memory for each entry of a table that is built, converted to logarithms and swept."""
BRANCH_BYTES = 80
"""The peak memory for each branch of the trellis of a sparse factor."""
BRANCH_COST = 4
"""The sweep time of one branch, relative to that of one table entry."""


def tabulate_implicit_factors(
    model: Model, memory_limit: float | None = None, *, keep_sparse: bool = False
) -> NFG:
    """Return the graph of `model` with subgraphs inlined and a table for each implicit factor.

    Args:
        model: A graph or a prepared graph.
        memory_limit: The maximum number of bytes for building and sweeping the tables.
        keep_sparse: Whether to keep a `Sparse` factor whose entries are faster to sweep.

    Raises:
        TooLargeError: The tables would be too large. A circuit is never expanded into wires,
            because messages on wires are a poor approximation.
    """
    graph = get_graph(model)
    check_tables(graph)
    if not any(IMPLICIT in subgraph.kinds for subgraph in list_subgraphs(graph)):
        return get_inlined_graph(model)
    from nfg.lowering.factors.sparse import Sparse

    inliner = SubgraphInliner(graph, memory_limit, tabulate_repeated=False, contract_graph=contract)
    graph = inliner.inline_graph(graph)
    retained = {
        index: factor
        for index, factor in get_sparse_factors(graph).items()
        if keep_sparse
        and not factor.bonds
        and BRANCH_COST * (factor.indices.size + 1) < math.prod(factor.shape)
    }
    converted = [
        factor
        for index, factor in select_implicit_factors(graph.rules).items()
        if index not in retained
    ]
    entry_count = sum(math.prod(factor.shape) for factor in converted)
    if entry_count > MAX_FLAT_ENTRIES or not all(factor.is_tabulated for factor in converted):
        operation_count = sum(factor.operations for factor in converted)
        raise TooLargeError(
            "messages need tables, and those of this graph would be too large; an exact query "
            f"takes only {operation_count:,.0f} operations to evaluate these factors"
        )
    branch_count = sum({id(factor): factor.indices.size for factor in retained.values()}.values())
    enumerated_shapes = (factor.shape for factor in converted if not isinstance(factor, Sparse))
    enumeration_bytes = max((20.0 * len(x) * math.prod(x) for x in enumerated_shapes), default=0)
    table_bytes = TABLE_ENTRY_BYTES * entry_count + BRANCH_BYTES * branch_count
    check_memory(table_bytes + enumeration_bytes, memory_limit)
    return flatten_implicit_factors(graph, excluded=retained, contract_graph=contract)


def get_sparse_factors(graph: NFG) -> "dict[int, Sparse]":
    """Return the `Sparse` factors of `graph` by factor index, in ascending order."""
    if IMPLICIT not in graph.kinds:
        return {}
    from nfg.lowering.factors.sparse import Sparse

    factors = sorted(graph.rules.items())
    return {index: factor for index, factor in factors if isinstance(factor, Sparse)}


def compute_sparse_logs(graph: NFG) -> list[Floats]:
    """Return the log-weights of each sparse factor of `graph`; `[-inf]` for an empty factor."""
    logs = []
    for index, factor in get_sparse_factors(graph).items():
        from nfg.lowering.factors.sparse import is_nonnegative

        weights = factor.weights
        if weights.dtype.kind == "c" and not weights.imag.any():
            weights = weights.real
        if not is_nonnegative(weights):
            raise SignedWeightsError(
                f"{graph.describe(index)} has a negative, complex or symbolic entry, "
                "but probabilities need non-negative real weights"
            )
        logs.append(compute_logarithms(weights) if len(weights) else np.array([-np.inf]))
    return logs
