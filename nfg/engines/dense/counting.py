"""Exact counts on dense tables."""

import functools
import operator

import numpy as np

from nfg.engines.base import Query
from nfg.engines.dense.query import DenseModel, DenseQuery
from nfg.lowering.entries import EntryConverter, compute_support, convert_to_semiring
from nfg.model.graph import NFG
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import MIN_COUNT, SUM_PRODUCT
from nfg.runtime.arrays import Array, compute_offsets, make_object_array


def count_models(
    model: DenseModel, query: Query, variables: list[int] | None, *, is_weighted: bool
) -> Array | Scaled:
    """Implement `Engine.count_models`."""
    graph = model.graph
    convert = (
        functools.partial(_convert_outer_weights, variables) if is_weighted else compute_support
    )
    return DenseQuery(
        model,
        EntryConverter(graph.entries or "weights", SUM_PRODUCT, convert),
        query.validate_evidence(graph),
        query.memory,
        outer=variables,
        pass_count=_estimate_modulus_count(graph),
    ).contract_rows()


def _convert_outer_weights(outer: list[int] | None, graph: NFG, converter: EntryConverter) -> Array:
    """Return the weights of the tables on `outer` variables only, and the support of the others."""
    values = convert_to_semiring(graph, converter)
    if outer is None:
        return values
    inner_port_counts = np.diff(
        compute_offsets(~np.isin(graph.port_variables, outer))[graph.starts]
    )
    is_inner = (inner_port_counts > 0).repeat(graph.tables.stops - graph.tables.starts)
    return np.where(is_inner, compute_support(graph, converter).astype(values.dtype), values)


def count_optima(model: DenseModel, query: Query) -> Array:
    """Implement `Engine.count_optima`."""
    converter = EntryConverter(model.graph.entries or "weights", MIN_COUNT, convert_to_semiring)
    evidence = query.validate_evidence(model.graph)
    optima = DenseQuery(model, converter, evidence, query.memory, pass_count=10).contract_rows()
    return make_object_array(map(operator.itemgetter(1), np.asarray(optima)))


def contract_polynomials(
    model: DenseModel, query: Query, converter: EntryConverter, vectors: list[tuple[int, Array]]
) -> Array:
    """Implement `Engine.contract_polynomials`."""
    graph = model.graph
    evidence = query.validate_evidence(graph)._replace(likelihoods=vectors)
    degree = 1 + len(vectors) if vectors else len(graph.kinds)
    pass_count = _estimate_modulus_count(graph) * degree
    dense = DenseQuery(model, converter, evidence, query.memory, pass_count=pass_count)
    return np.asarray(dense.contract_rows())


def _estimate_modulus_count(graph: NFG) -> float:
    """Return the approximate number of modular contractions that an exact count needs."""
    return 1 + min(len(graph.sizes) / 30, 30)
