"""Belief propagation on weights, with a fallback to logarithms for rows that need more range."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from nfg.errors import InputError
from nfg.lowering.entries import EntryConverter, convert_to_real_weights
from nfg.model.visibility import check_single_terms
from nfg.numeric.number_format import run_with_fallback
from nfg.numeric.semirings import LOG, MIN_SUM, SUM_PRODUCT, Semiring, find_semiring
from nfg.propagation.algebras import (
    NEGLIGIBLE_WEIGHT,
    Algebra,
    LogAlgebra,
    MaxSumAlgebra,
    WeightAlgebra,
)
from nfg.propagation.bipartite import BipartiteGraph
from nfg.propagation.implicit_factors import compute_sparse_logs
from nfg.propagation.runs import (
    ADDITIONS,
    MAX_CALL_STEPS,
    MIN_LOG_OVERLAP,
    PropagationRun,
    SweepOptions,
    SweepResult,
    concatenate_results,
)
from nfg.propagation.segments import shift_log_values
from nfg.propagation.sweep_graphs import ReducedSweepGraph, SweepGraph
from nfg.runtime import jit
from nfg.runtime.arrays import Array, Floats
from nfg.runtime.jit.vectorization import BATCH_LANE_COUNT, activate_jit_if_faster
from nfg.runtime.progress import ProgressBar
from nfg.runtime.threads import get_thread_count, run_in_parallel


class PropagationSolver:
    """A graph with its tables converted for sum-product or min-sum belief propagation.

    Attributes:
        converter: Converts likelihoods to logarithms.
        log_tables: The logarithms of the tables, each shifted to a maximum of 0.
        table_shifts: The shift of each table.
        fast_algebra: The algebra that is tried first, and is vectorised over rows.
        log_algebra: The algebra of unlimited range.
    """

    def __init__(
        self, bipartite: BipartiteGraph, semiring: str | Semiring, options: SweepOptions
    ) -> None:
        graph, semiring = bipartite.graph, find_semiring(semiring)
        if semiring not in (SUM_PRODUCT, MIN_SUM):
            raise InputError(f"semiring must be sum-product or min-sum, got {semiring.name}")
        self.bipartite, self.options, self.is_min_sum = bipartite, options, semiring is MIN_SUM
        if self.is_min_sum:
            check_single_terms(graph, "min-sum belief propagation")
        entry_kind = graph.entries or semiring.entries
        self.converter = EntryConverter(entry_kind, LOG, convert_to_real_weights)
        logs = convert_to_real_weights(graph, self.converter)
        if sparse_logs := compute_sparse_logs(graph):
            logs = np.concatenate([logs, *sparse_logs])
        logs = bipartite.concatenate_tables(logs, -np.inf, 0)
        self.log_tables, self.table_shifts = shift_log_values(logs, bipartite.table_offsets)
        self.fast_algebra: Algebra = WeightAlgebra()
        self.log_algebra: Algebra = LogAlgebra()
        if self.is_min_sum:
            residual_scale = min(-self._min_finite_log, 1.0) or 1.0
            self.fast_algebra = self.log_algebra = MaxSumAlgebra(residual_scale=residual_scale)
        self.activate_jit_for_rows(1)

    def activate_jit_for_rows(self, row_count: int) -> None:
        """Activate the compiler if that is faster for solving `row_count` rows."""
        activate_jit_if_faster(self.bipartite.step_count * row_count * min(self.options.sweeps, 10))

    @cached_property
    def _min_finite_log(self) -> float:
        return self.log_tables[self.log_tables > -np.inf].min(initial=0).item()

    @cached_property
    def full_graph(self) -> SweepGraph:
        """The graph with all its factors, in their original order."""
        return SweepGraph(self.bipartite, self.log_tables, self.table_shifts.sum())

    @cached_property
    def _reduced_graph(self) -> ReducedSweepGraph:
        addition, log_scale = ADDITIONS[type(self.log_algebra)], self.table_shifts.sum()
        return ReducedSweepGraph(
            self.bipartite, self.log_tables, log_scale, addition, self.options.is_sequential
        )

    def replace_limits(self, tolerance: float, sweeps: int) -> Self:
        """Return a shallow copy with the stopping criteria `tolerance` and `sweeps`."""
        solver = copy.copy(self)
        solver.options = replace(self.options, tolerance=tolerance, sweeps=sweeps)
        return solver

    def create_log_run(self, log_priors: Floats, outward: Floats | None) -> PropagationRun:
        """Return a run of one row on `full_graph` in logarithms, from the messages `outward`."""
        return PropagationRun(self.full_graph, self.log_algebra, self.options, log_priors, outward)

    def solve_batch(self, log_priors: Floats, initial_messages: Floats | None) -> SweepResult:
        """Run `solve_rows` in parallel on groups of columns, and concatenate the results."""
        row_count = log_priors.shape[1]
        self.activate_jit_for_rows(row_count)
        group_size = BATCH_LANE_COUNT if row_count > 2 and jit.is_active() else 1
        starts, results = range(0, row_count, group_size), dict[int, SweepResult]()
        groups_per_thread = max(1, MAX_CALL_STEPS // 16 // (self.bipartite.step_count + 1000))

        def solve_group(start: int) -> None:
            rows = slice(start, start + group_size)
            messages = None if initial_messages is None else initial_messages[:, rows]
            results[start] = self.solve_rows(log_priors[:, rows], messages)

        run_in_chunks("rows", solve_group, starts, get_thread_count() * groups_per_thread)
        return concatenate_results([results[start] for start in starts])

    def solve_rows(self, log_priors: Floats, initial_messages: Floats | None) -> SweepResult:
        """Solve up to `BATCH_LANE_COUNT` rows, from logarithms with a column for each row."""
        graph = self._reduced_graph
        log_priors, row_count = graph.reduce_priors(log_priors), log_priors.shape[1]
        messages = None if initial_messages is None else initial_messages[graph.message_indices]
        row_results: dict[int, SweepResult] = {}

        def solve_columns(algebra: Algebra, rows: slice) -> tuple[SweepResult, Array]:
            initial = None if messages is None else messages[:, rows]
            run = PropagationRun(graph, algebra, self.options, log_priors[:, rows], initial)
            result, is_accurate = run.compute_result(run.run_until_converged())
            if type(algebra) is WeightAlgebra and is_accurate.any():
                is_accurate &= self._recompute_small_beliefs(result, run.log_priors)
            return result, is_accurate

        def solve_remaining_rows(algebra: Algebra) -> SweepResult:
            if algebra is self.fast_algebra:
                result, is_accurate = solve_columns(algebra, slice(None))
                if is_accurate.all():
                    return result
                for row in np.flatnonzero(is_accurate).tolist():
                    row_results[row] = result.select_rows(slice(row, row + 1))
                raise FloatingPointError
            results = [
                row_results.get(row) or solve_columns(algebra, slice(row, row + 1))[0]
                for row in range(row_count)
            ]
            return concatenate_results(results)

        result = run_with_fallback(solve_remaining_rows, [self.fast_algebra, self.log_algebra])
        return result._replace(
            outward=graph.expand_messages(result.outward),
            beliefs=graph.expand_beliefs(result.beliefs),
        )

    def _recompute_small_beliefs(self, result: SweepResult, log_priors: Floats) -> Array:
        """Recompute the `result.beliefs` below `NEGLIGIBLE_WEIGHT` in place, in logarithms.

        Returns the mask of the accurate rows. `WEIGHT_FLOOR` may overestimate a small nonzero
        message. That is accepted only if feedback around cycles has made it small: on a forest,
        or with tiny weights in the input, the message has a meaningful value.
        """
        graph, threshold = self._reduced_graph, math.log(NEGLIGIBLE_WEIGHT)
        layout, is_allowed = graph.layout, log_priors > -np.inf
        is_small = (result.beliefs < threshold) & is_allowed
        if not is_small.any():
            return np.ones(log_priors.shape[1], bool)
        is_zero = self._find_zero_messages(is_allowed)
        columns = np.where(is_zero, -np.inf, result.outward).T
        sums = np.transpose([np.bincount(layout.message_states, x, len(is_small)) for x in columns])
        log_beliefs = shift_log_values(log_priors + sums, layout.state_offsets)[0]
        np.copyto(result.beliefs, log_beliefs, where=is_small)
        is_floored = (result.outward < threshold) & (log_beliefs > -np.inf)[layout.message_states]
        is_inaccurate = is_floored.any(0) & is_small.any(0)
        if is_inaccurate.any() and self._min_finite_log >= MIN_LOG_OVERLAP and not graph.is_forest:
            is_inaccurate &= (is_allowed & (log_priors < MIN_LOG_OVERLAP)).any(0)
        return ~is_inaccurate

    def _find_zero_messages(self, is_allowed: Array) -> Array:
        """Return the mask of the outward message entries that arc consistency proves to be zero.

        This is max-sum on the support, from uniform messages. Starting from the small entries
        instead would accept zeros that only imply each other around a cycle.
        """
        graph, log_priors = self._reduced_graph.support, np.where(is_allowed, 0, -np.inf)
        options = SweepOptions("sequential", 0.0, 0.5, int(graph.layout.message_offsets[-1]) + 1)
        run = PropagationRun(graph, MaxSumAlgebra(), options, log_priors)
        run.run_until_converged()
        return run.load_logs(run.buffers.outward) == -np.inf


def run_in_chunks(
    label: str, function: Callable[[int], None], indices: range, chunk_size: int
) -> None:
    """Call `function` on `indices` in parallel, reporting progress after each `chunk_size`."""
    with ProgressBar(label) as progress:
        for start in range(0, len(indices), chunk_size):
            run_in_parallel(function, indices[start : start + chunk_size])
            progress.report_progress(start / len(indices))
