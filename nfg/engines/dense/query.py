"""A planned network bound to evidence, and the iteration over the rows of its batch."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nfg.engines.base import MemoryLimit, Query
from nfg.engines.dense.plans import PlanCache, split_observed_labels
from nfg.errors import ImpossibleEvidenceError, InputError
from nfg.execution.contraction import Contraction
from nfg.execution.evaluate import evaluate_contraction
from nfg.execution.plan import PlanOptions
from nfg.execution.slicing.selection import check_run_time
from nfg.lowering.batch import BatchedNetwork, choose_batch_width
from nfg.lowering.dense import PRUNE_AXES, LoweredNetwork, PlanKey
from nfg.lowering.entries import EntryConverter
from nfg.lowering.evidence import Evidence
from nfg.lowering.indexing import IndexConverter, index_vectors
from nfg.lowering.states import UNOBSERVED
from nfg.model.graph import NFG
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import MIN_COUNT
from nfg.numeric.tables import Tables
from nfg.runtime import settings
from nfg.runtime.arrays import Array, Ints, compute_offsets
from nfg.runtime.progress import ProgressBar
from nfg.runtime.threads import get_thread_count, run_in_parallel

if TYPE_CHECKING:
    from nfg.execution.ranking.entries import SourceEntries


class DenseModel(NamedTuple):
    """A graph with no nested or implicit factors, and its plans if it was prepared."""

    graph: NFG
    plans: PlanCache | None


class BatchChunk(NamedTuple):
    """Some rows of a batch, ready to contract. A short last chunk repeats its last row."""

    contraction: Contraction
    tables: Tables
    states: Ints
    weights: Array
    row_indices: Ints | slice
    """The row of the batch that is in each column."""
    network: LoweredNetwork | BatchedNetwork


class DenseQuery:
    """The plan and the inputs of one query on dense tables.

    Args:
        output: The variables that are axes of the result.
        outer: The variables of a second stage, which is contracted after all the others.
        pass_count: The expected work, in contractions, which sets the planning effort.
        needs_states: Whether the network must have the variables that the query does not mention.

    Attributes:
        states: The state of each sliced label, with a column for each row.
        weights: The concatenated evidence vectors, with a column for each row.
    """

    def __init__(
        self,
        model: DenseModel,
        converter: EntryConverter,
        evidence: Evidence,
        memory: MemoryLimit,
        *,
        output: Sequence[int] = (),
        outer: Sequence[int] | None = None,
        pruning_level: int = PRUNE_AXES,
        pass_count: float = 1,
        needs_states: bool = False,
    ) -> None:
        self.model, self.converter, self.row_count = model, converter, evidence.row_count
        self.graph, plans = model
        if plans is None:
            run_count = pass_count * (1 + (self.row_count or 0) / 16)
            required = None
            if not needs_states and outer is None:
                required = {*evidence.states, *(x for x, _ in evidence.likelihoods), *output}
            plans = PlanCache(self.graph, PlanOptions(memory=memory, run_count=run_count), required)
        values = self.graph.foreign if type(converter) is EntryConverter else None
        if values is not None and ArrayNamespace.from_arrays([values]).is_traced(values):
            raise InputError("JAX can trace only contract and log_partition, on floats")

        labels = plans.labels
        output_labels = tuple(labels[index] for index in output)
        observed = [(labels[index], state) for index, state in evidence.states.items()]
        observed.sort(key=operator.itemgetter(0))
        vectors = [(labels[index], weights) for index, weights in evidence.likelihoods]
        unsliced = {*output_labels, *(label for label, _ in vectors)}
        if self.row_count is not None:
            unsliced.update(label for label, x in observed if np.any(x == UNOBSERVED))
        hard, soft = split_observed_labels([label for label, _ in observed], unsliced)
        if soft:
            sizes, unsliced = self.graph.sizes, set(soft)
            vectors[:0] = [
                (x, _build_indicators(y, sizes[x])) for x, y in observed if x in unsliced
            ]
            observed = [pair for pair in observed if pair[0] not in unsliced]
        self.states = _stack_states([state for _, state in observed], self.row_count)

        key = PlanKey(
            hard,
            tuple(label for label, _ in vectors),
            output_labels,
            pruning_level,
            converter.entry_kind,
            None if outer is None else frozenset(outer),
        )
        find_possible_states = None
        if model.plans is None and self.row_count is None:
            find_possible_states = partial(_find_possible_states, plans, hard, self.states, vectors)
        self.plan = plans.get_plan(key, find_possible_states)
        self.lowered, self.stages = self.plan.lowered, self.plan.stages
        self._vectors = [weights for _, weights in vectors]
        if self.row_count == 0:
            self._vectors = [np.ones(vector.shape[-1], bool) for vector in self._vectors]
        self.weights = self._stack_vectors(self._vectors, converter)

    def _stack_vectors(self, vectors: list[Array], converter: EntryConverter) -> Array:
        column_count, values = self.states.shape[1], self.lowered.get_values(converter)
        if not vectors:
            return np.empty((0, column_count), bool)
        if any(vector.dtype != bool for vector in vectors):
            vectors = [converter.convert_likelihoods(vector, values) for vector in vectors]
        return np.concatenate([np.broadcast_to(x, (column_count, x.shape[-1])).T for x in vectors])

    @cached_property
    def source(self) -> "SourceEntries":
        """The entries of the graph and the likelihoods, before their conversion."""
        from nfg.execution.ranking.entries import SourceEntries

        likelihoods = [vector for vector in self._vectors if vector.dtype != bool]
        return SourceEntries(self.graph.tables, self.converter.entry_kind or "weights", likelihoods)

    @cached_property
    def _weight_indices(self) -> Ints:
        converter = IndexConverter.for_semiring(self.converter.semiring)
        return self._stack_vectors(index_vectors(self.graph, self._vectors), converter)

    def build_index_tables(self, chunk: BatchChunk) -> Tables:
        """Return the tables of `chunk`, before any stages, as indices into `source`."""
        converter = IndexConverter.for_semiring(self.converter.semiring)
        weights = self._weight_indices[:, chunk.row_indices]
        return chunk.network.build_tables(converter, chunk.states, weights)

    def map_chunks[T](
        self, function: Callable[[BatchChunk], T], *, is_sequential: bool = False
    ) -> list[T]:
        """Return `function` of each chunk of rows, on several threads unless `is_sequential`."""
        plan, row_count = self.plan, self.states.shape[1]
        if row_count == 1:
            return [function(self.build_row(0))]
        width = 1 if self.stages else choose_batch_width(plan.contraction, row_count)
        chunk_count, results = -(-row_count // width), dict[int, T]()

        def run_chunk(index: int) -> None:
            chunk = self.build_row(index) if width == 1 else self._build_chunk(index, width)
            results[index] = function(chunk)

        is_small = plan.contraction.tree.max_entries * width < 1 << 20
        is_parallel = is_small and not is_sequential and plan.contraction.allows_threads()
        thread_count = get_thread_count() if is_parallel else 1
        contraction = plan.get_batch(width).contraction if width > 1 else plan.contraction
        has_time_limit = settings.get_settings().time_limit is not None
        if has_time_limit or contraction.memory_limit is not None or not is_small:
            check_run_time(contraction, chunk_count / thread_count)
        step = 8 * thread_count if is_parallel else 1
        with ProgressBar("rows") as progress:
            run_chunk(0)  # It fills the caches that the other chunks read.
            for start in range(1, chunk_count, step):
                run_in_parallel(run_chunk, range(start, min(start + step, chunk_count)))
                progress.report_progress(start / chunk_count)
        return [results[index] for index in range(chunk_count)]

    def build_row(self, row: int) -> BatchChunk:
        """Return the chunk that has only the row of index `row`."""
        rows = slice(row, row + 1)
        states, weights = self.states[:, rows], self.weights[:, rows]
        tables = self.lowered.build_tables(self.converter, states, weights)
        if self.stages:
            tables = self.stages.build_tables(tables, self.converter.semiring)
        return BatchChunk(self.plan.contraction, tables, states, weights, rows, self.lowered)

    def _build_chunk(self, index: int, width: int) -> BatchChunk:
        batch = self.plan.get_batch(width)
        rows = np.minimum(np.arange(index * width, (index + 1) * width), self.states.shape[1] - 1)
        states, weights = self.states.take(rows, 1), self.weights.take(rows, 1)
        tables = batch.build_tables(self.converter, states, weights)
        return BatchChunk(batch.contraction, tables, states, weights, rows, batch)

    def concatenate_chunks(self, results: Sequence[Array], axis: int = -1) -> Array:
        """Concatenate `results` along the first or last `axis`, and remove the padding rows."""
        joined = results[0] if len(results) == 1 else np.concatenate(results, axis)
        if self.row_count is None:
            return joined
        return joined[: self.row_count] if axis == 0 else joined[..., : self.row_count]

    def contract_rows(self) -> Array | Scaled:
        """Return the value of the network, with a leading axis of rows."""
        results = self.map_chunks(self._contract_chunk)
        if self.row_count is None:
            return results[0]
        arrays = [result for result in results if not isinstance(result, Scaled)]
        if len(arrays) == len(results):
            return self.concatenate_chunks(arrays, 0)
        parts = zip(*((x.mantissa, x.exponent) for x in map(Scaled.of, results)), strict=True)
        return Scaled(*(self.concatenate_chunks(part, 0) for part in parts))

    def _contract_chunk(self, chunk: BatchChunk) -> Array | Scaled:
        semiring, source = self.converter.semiring, None
        if semiring is MIN_COUNT:
            source = self.source, lambda: self.build_index_tables(chunk).values
        result = evaluate_contraction(chunk.contraction, chunk.tables, semiring, source)
        assert isinstance(result, np.ndarray | Scaled)  # It has an axis of rows.
        return result

    def check_nonempty(self) -> None:
        """Raise `ImpossibleEvidenceError` if some variable has no states."""
        if self.plan.contraction.is_empty:
            name = self.graph.variables[self.graph.sizes.argmin()]
            raise ImpossibleEvidenceError(f"variable {name!r} has no states")


def bind_distribution(
    model: DenseModel,
    query: Query,
    *,
    output: Sequence[int] = (),
    pruning_level: int = PRUNE_AXES,
    pass_count: float = 1,
) -> DenseQuery:
    """Return the dense form of a `query` that takes the graph as a probability distribution."""
    return DenseQuery(
        model,
        EntryConverter.for_probabilities(model.graph),
        query.validate_evidence(model.graph),
        query.memory,
        output=output,
        pruning_level=pruning_level,
        pass_count=pass_count,
        needs_states=True,
    )


def _build_indicators(states: int | Ints, size: int) -> Array:
    """Return which states of a variable agree with each row. States vary slowest in memory."""
    return ((np.arange(size)[:, None] == states) | (states == UNOBSERVED)).T


def _stack_states(states: list[int | Ints], row_count: int | None) -> Ints:
    """Return `states` as a matrix. An empty batch runs as one row, whose results are dropped."""
    if row_count is None:
        return np.array(states, np.int64).reshape(-1, 1)
    matrix = np.zeros((len(states), row_count or 1), np.int64)
    for target, state in zip(matrix, states, strict=True):
        target[:row_count] = state
    return matrix


def _find_possible_states(
    plans: PlanCache, hard_labels: tuple[int, ...], states: Ints, vectors: list[tuple[int, Array]]
) -> Array:
    """Return which of the concatenated states of all labels one row of evidence allows."""
    sizes = plans.expansion.network.sizes
    offsets, is_free = compute_offsets(sizes), np.ones(len(sizes), bool)
    is_free[list(hard_labels)] = False
    is_possible = is_free.repeat(sizes)
    is_possible[offsets[list(hard_labels)] + states[:, 0]] = True
    for label, weights in vectors:
        if weights.dtype != object and (weights.dtype == bool or plans.graph.entries):
            is_possible[offsets[label] : offsets[label + 1]] &= weights.ravel() != 0
    return is_possible
