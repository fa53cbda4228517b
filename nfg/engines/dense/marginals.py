"""Probabilities and derivatives of dense tables, from one backward pass over the plan of Z."""

from collections.abc import Callable
from numbers import Real

import numpy as np

from nfg.engines.base import Query, StateLayout
from nfg.engines.dense.query import BatchChunk, DenseModel, DenseQuery, bind_distribution
from nfg.engines.results import compute_relative_weights, convert_to_scaled
from nfg.errors import RangeError, SignedWeightsError
from nfg.execution.contraction import check_log_precision
from nfg.ir.backward import DERIVATIVES, ENTRY_WEIGHTS, LABEL_WEIGHTS
from nfg.lowering.dense import PRUNE_NOTHING, PRUNE_STATES
from nfg.lowering.entries import EntryConverter, convert_to_float64
from nfg.model.factors import DENSE
from nfg.model.graph import NFG
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import LOG, SUM_PRODUCT
from nfg.runtime.arrays import Array, Floats
from nfg.runtime.memory import check_memory

BACKWARD_PASS_COUNT = 3
"""The approximate work of a forward and a backward pass, in contractions."""


def compute_marginals(model: DenseModel, query: Query) -> tuple[Floats, StateLayout]:
    """Implement `Engine.compute_marginals`."""
    dense = bind_distribution(model, query, pass_count=BACKWARD_PASS_COUNT)
    indices = dense.plan.marginal_indices
    check_memory(16.0 * indices.state_count * dense.states.shape[1], None)

    def scatter_marginals(chunk: BatchChunk, log_z: Floats, probabilities: Floats) -> Floats:
        marginals = np.zeros((indices.state_count, len(log_z)))
        marginals[indices.computed] = np.minimum(probabilities, 1, out=probabilities)
        marginals[indices.deterministic] = is_possible = log_z > -np.inf
        if len(chunk.states):
            marginals[indices.observed + chunk.states, np.arange(len(log_z))] = is_possible
        return marginals

    return _run_backward_pass(dense, query, LABEL_WEIGHTS, scatter_marginals), indices.layout


def compute_joint_weights(model: DenseModel, query: Query, variables: list[int]) -> Floats:
    """Implement `Engine.compute_joint_weights`."""
    dense = bind_distribution(model, query, output=variables)
    weights, axes = dense.contract_rows(), tuple(range(-len(variables), 0))
    if isinstance(weights, Scaled):
        return weights.relative(axes)
    if dense.converter.semiring is LOG:
        check_log_precision(np.max(weights, axes, initial=LOG.zero))
        return compute_relative_weights(weights)
    return weights


def compute_gradient(model: DenseModel, query: Query, *, is_by_logarithm: bool) -> Floats:
    """Return the derivative of ln |Z| by each of the graph's values, or by its logarithm."""
    graph = model.graph
    if is_by_logarithm:
        dense = bind_distribution(
            model, query, pruning_level=PRUNE_STATES, pass_count=BACKWARD_PASS_COUNT
        )
    else:
        dense = DenseQuery(
            model,
            _select_signed_converter(graph),
            query.validate_evidence(graph),
            query.memory,
            pruning_level=PRUNE_NOTHING,
            pass_count=BACKWARD_PASS_COUNT,
        )
    lowered, value_count = dense.lowered, len(graph.tables.values)
    entry_count = lowered.table_entries[1].searchsorted(np.count_nonzero(graph.kinds == DENSE))
    check_memory(16.0 * value_count * dense.states.shape[1], None)

    def scatter_entries(chunk: BatchChunk, log_z: Floats, derivatives: Floats) -> Floats:
        gradient = np.zeros((value_count, len(log_z)))
        indices = lowered.compute_entry_indices(chunk.states)[:entry_count]
        indices = indices if lowered.source_indices is None else lowered.source_indices[indices]
        gradient[indices, np.arange(len(log_z))] = derivatives[:entry_count]
        return gradient

    target = ENTRY_WEIGHTS if is_by_logarithm else DERIVATIVES
    return _run_backward_pass(dense, query, target, scatter_entries).T


def _select_signed_converter(graph: NFG) -> EntryConverter:
    """Return the conversion of real weights, which may be negative, to float64."""
    converter, values = EntryConverter.for_probabilities(graph), graph.tables.values
    if values.dtype == object and any(isinstance(x, Real) and x < 0 for x in values):
        return converter._replace(semiring=SUM_PRODUCT, convert_values=_convert_exact_values)
    if converter.semiring is not SUM_PRODUCT:
        return converter
    reason = "but the gradient needs real weights"
    graph.tables.raise_if_any(values.imag != 0, reason, graph.describe, SignedWeightsError)
    return converter._replace(convert_values=convert_to_float64)


def _convert_exact_values(graph: NFG, _: EntryConverter) -> Array:
    return np.asarray(convert_to_scaled(graph.tables.values))


def compute_entropy(model: DenseModel, query: Query) -> Floats:
    """Return ln Z minus the expected log-weight, for each row."""
    dense = bind_distribution(model, query, pass_count=BACKWARD_PASS_COUNT)
    lowered, converter = dense.lowered, dense.converter

    def subtract_expectation(chunk: BatchChunk, log_z: Floats, probabilities: Floats) -> Floats:
        values = lowered.get_values(converter)[lowered.compute_entry_indices(chunk.states)]
        if lowered.key.soft_labels:
            vectors = lowered.build_evidence_vectors(converter, chunk.weights)
            values = np.concatenate([values, vectors])
        check_log_precision(log_z)
        values = np.where(probabilities > 0, values, converter.semiring.one)
        log_weights = values if converter.semiring is LOG else np.log(values)
        return np.maximum(log_z - (probabilities * log_weights).sum(0), 0)

    return _run_backward_pass(dense, query, ENTRY_WEIGHTS, subtract_expectation)


def _run_backward_pass(
    dense: DenseQuery,
    query: Query,
    target: int,
    convert_outputs: Callable[[BatchChunk, Floats, Floats], Floats],
) -> Floats:
    """Return `convert_outputs` of ln Z and of the outputs divided by Z, a column for each row."""
    from nfg.execution.backward import compute_normalized_gradient

    def run_chunk(chunk: BatchChunk) -> Floats:
        log_z, outputs = compute_normalized_gradient(
            chunk.contraction, chunk.tables, dense.converter.semiring, target
        )
        query.check_possible(log_z > -np.inf)
        return convert_outputs(chunk, log_z, outputs)

    dense.check_nonempty()
    try:
        return dense.concatenate_chunks(dense.map_chunks(run_chunk))
    except FloatingPointError:
        raise RangeError("a derivative of ln Z is outside the range of float64") from None
