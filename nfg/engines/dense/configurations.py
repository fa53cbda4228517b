"""Best configurations and samples of dense tables, by traceback."""

import numpy as np

from nfg.bounds.diffusion import prove_best_states
from nfg.engines.base import MemoryLimit, Query, RankedStates, limit_result_count
from nfg.engines.dense.query import BatchChunk, DenseModel, DenseQuery, bind_distribution
from nfg.engines.dense.ranking import DenseRanker, select_log_converter
from nfg.engines.dense.sorting import sort_configurations
from nfg.lowering.entries import EntryConverter, compute_support
from nfg.lowering.evidence import Evidence
from nfg.lowering.states import UNOBSERVED
from nfg.numeric.semirings import MAX_SUM, SUM_PRODUCT
from nfg.runtime import jit
from nfg.runtime.arrays import Array, Floats, Ints, compute_offsets
from nfg.runtime.memory import check_memory, parse_bytes

MIN_DIFFUSION_TABLES = 32
"""A network with fewer tables than this is contracted without trying diffusion."""


def find_best_states(
    model: DenseModel, query: Query, variables: list[int] | None
) -> tuple[Array, Ints]:
    """Implement `Engine.find_best_states`."""
    dense = _bind_maximization(model, query, variables)
    ranker = DenseRanker(dense)
    may_diffuse = model.plans is None and query.row_count is None and variables is None
    if may_diffuse and (result := _prove_by_diffusion(dense, ranker, query.memory)):
        return result
    log_weights, states = _trace_best_states(dense, query, ranker)
    return log_weights, states if variables is None else states[variables]


def find_top_states(
    model: DenseModel, query: Query, variables: list[int] | None, max_count: int
) -> list[RankedStates]:
    """Implement `Engine.find_top_states`."""
    from nfg.execution import traceback

    dense = _bind_maximization(model, query, variables)
    dense.check_nonempty()
    ranker, network, results = DenseRanker(dense), dense.lowered.network, []
    item_bytes = (1000 + 120 * len(network.sizes) + 24 * network.tensor_count) * (
        query.row_count or 1
    )
    evidence = query.validate_evidence(model.graph)
    limit = limit_result_count(
        max_count, item_bytes, lambda: _count_possible(dense, evidence, variables)
    )
    limit, extra_count = max(limit, 1), int(not ranker.is_exact_in_float64)  # To detect a tie.
    for row in map(dense.build_row, range(1 if query.row_count is None else query.row_count)):
        ranked = sort_configurations(row.contraction, row.tables, limit + extra_count)
        ranked = ranked or traceback.find_top_states(
            row.contraction, row.tables, limit, extra_count
        )
        log_weights = np.array([log_weight for log_weight, _ in ranked])
        gap = np.min(-np.diff(log_weights), initial=np.inf)
        if ranked and ranker.find_ambiguous_rows(log_weights[[0, -1]], gap).any():
            ranked = ranker.rank_exactly(row, log_weights[:limit], limit) or ranked
        query.check_possible(np.array(bool(ranked)))
        if ranked := ranked[:max_count]:
            states = _decode_labels(dense, row.states, np.stack([x for _, x in ranked], 1))
            states = states if variables is None else states[variables]
            ranked = list(zip((log_weight for log_weight, _ in ranked), states.T, strict=True))
        results.append(ranked)
    return results


def sample_states(
    model: DenseModel, query: Query, sample_count: int, rng: np.random.Generator
) -> Ints:
    """Implement `Engine.sample_states`."""
    from nfg.execution import traceback

    dense = bind_distribution(model, query, pass_count=2)
    dense.check_nonempty()
    label_count, draw_count = len(dense.lowered.network.sizes), max(sample_count, 1)

    def sample_chunk(chunk: BatchChunk) -> Ints:
        width = chunk.states.shape[1]
        item_bytes = 32.0 * width + 16.0 * dense.states.shape[1]
        check_memory(min(label_count * draw_count, 2**100) * item_bytes, None)
        uniform_samples = rng.random((label_count, width * draw_count))
        _, is_possible, label_states = traceback.sample_states(
            chunk.contraction, chunk.tables, dense.converter.semiring, uniform_samples
        )
        query.check_possible(is_possible)
        states = _decode_labels(dense, chunk.states, label_states).reshape(-1, width, draw_count)
        states[:, ~is_possible] = UNOBSERVED
        return states.transpose(0, 2, 1)

    states = dense.concatenate_chunks(dense.map_chunks(sample_chunk, is_sequential=True))
    return states[:, :sample_count]


def _bind_maximization(model: DenseModel, query: Query, outer: list[int] | None) -> DenseQuery:
    evidence, converter = query.validate_evidence(model.graph), select_log_converter(model.graph)
    return DenseQuery(
        model, converter, evidence, query.memory, outer=outer, pass_count=2, needs_states=True
    )


def _count_possible(dense: DenseQuery, evidence: Evidence, outer: list[int] | None) -> int:
    """Return the largest number of possible configurations of `outer` in any row."""
    supports = [(index, weights != 0) for index, weights in evidence.likelihoods]
    converter = EntryConverter(dense.converter.entry_kind, SUM_PRODUCT, compute_support)
    counting = DenseQuery(
        dense.model, converter, evidence._replace(likelihoods=supports), None, outer=outer
    )
    return int(np.max(np.asarray(counting.contract_rows()), initial=0))


def _trace_best_states(dense: DenseQuery, query: Query, ranker: DenseRanker) -> tuple[Array, Ints]:
    """Return the best log-weight of each row, and the states by variable and row."""
    from nfg.execution import traceback

    def trace_chunk(chunk: BatchChunk) -> tuple[Floats, Ints, Floats]:
        log_weights, label_states, gaps = traceback.find_best_states(
            chunk.contraction, chunk.tables
        )
        states = _decode_labels(dense, chunk.states, label_states)
        states[:, log_weights == MAX_SUM.zero] = UNOBSERVED
        return log_weights, states, gaps

    dense.check_nonempty()
    parts = zip(*dense.map_chunks(trace_chunk), strict=True)
    estimates, states, gaps = map(dense.concatenate_chunks, parts)
    query.check_possible(estimates > MAX_SUM.zero)
    log_weights = estimates.astype(object) if ranker.has_large_integers else estimates
    for index in np.flatnonzero(ranker.find_ambiguous_rows(estimates, gaps)).tolist():
        row = dense.build_row(index)
        for log_weight, label_states in ranker.rank_exactly(row, estimates[index : index + 1], 1):
            log_weights[index] = log_weight
            states[:, index] = _decode_labels(dense, row.states, label_states[:, None])[:, 0]
    return log_weights, states


def _prove_by_diffusion(
    dense: DenseQuery, ranker: DenseRanker, memory: MemoryLimit
) -> tuple[Floats, Ints] | None:
    """Return the best log-weight and states of one row, if diffusion proves them optimal."""
    lowered = dense.lowered
    if lowered.network.tensor_count < MIN_DIFFUSION_TABLES or not lowered.network.sizes.all():
        return None
    if not ranker.has_distinct_logarithms():
        return None
    jit.activate()
    tables = lowered.build_tables(dense.converter, dense.states, dense.weights)
    error = 2.0**-50 * dense.source.has_weights  # That of the logarithm of a fraction near 1.
    best = prove_best_states(lowered.squeezed, lowered.strides, tables, parse_bytes(memory), error)
    if best is None:
        return None
    return np.array([best[0]]), _decode_labels(dense, dense.states, best[1][:, None])


def _decode_labels(dense: DenseQuery, observed_states: Ints, label_states: Ints) -> Ints:
    """Return the states of the variables, from those of the labels of the lowered network."""
    lowered, states = dense.lowered, np.maximum(label_states[:-1], 0)
    if lowered.source_indices is not None:
        offsets = compute_offsets(lowered.network.sizes[:-2])[:, None]
        states = np.flatnonzero(lowered.is_possible)[offsets + states]
        states -= lowered.state_offsets[:-1, None]
    repeat_count = label_states.shape[1] // observed_states.shape[1]
    states[lowered.hard_labels] = observed_states.repeat(repeat_count, 1)
    return states[lowered.expansion.labels]
