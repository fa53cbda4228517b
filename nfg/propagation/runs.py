"""One run of belief propagation: sweeps to convergence in one algebra, and the Bethe estimate."""

import itertools
import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from nfg.errors import InputError
from nfg.propagation.algebras import (
    MIN_FINITE_LOG,
    Algebra,
    LogAlgebra,
    MaxSumAlgebra,
    WeightAlgebra,
)
from nfg.propagation.factor_messages import MessageBuffers
from nfg.propagation.kernels import SweepControl, SweepTask, run_sweeps
from nfg.propagation.schedules import MessageSchedule
from nfg.propagation.segments import reduce_segments, shift_log_values
from nfg.propagation.sweep_graphs import SweepGraph
from nfg.runtime import jit
from nfg.runtime.arrays import Array, Floats
from nfg.runtime.jit.vectorization import BATCH_LANE_COUNT, allocate_vectors
from nfg.runtime.progress import ProgressBar
from nfg.runtime.threads import get_thread_count, run_in_parallel

MAX_CALL_STEPS = 1 << 24
"""The approximate operation count of one kernel call, which bounds the latency of Ctrl-C."""
MIN_THREADED_STEPS = 1 << 17
"""A parallel sweep with more operations than this is divided between threads."""
MIN_LOG_OVERLAP = math.log(1e-30)
"""`WeightAlgebra` is inaccurate if the dot product of an edge's messages is smaller."""
MIN_LOG_TOTAL = math.log(1e-170)
"""`WeightAlgebra` is inaccurate if the total of a vertex is smaller."""
ADDITIONS: dict[type, np.ufunc] = {
    WeightAlgebra: np.add,
    LogAlgebra: np.logaddexp,
    MaxSumAlgebra: np.maximum,
}


@dataclass(frozen=True)
class SweepOptions:
    """The validated options of `belief_propagation`."""

    schedule: str
    damping: float
    tolerance: float
    sweeps: int

    def __post_init__(self) -> None:
        if self.schedule not in ("sequential", "parallel"):
            raise InputError(f"schedule must be 'sequential' or 'parallel', got {self.schedule!r}")
        for name, value in ("damping", self.damping), ("tolerance", self.tolerance):
            if not isinstance(value, Real) or not 0 <= value < 1:
                raise InputError(f"{name} must be a real number in [0, 1), got {value!r}")
        if not isinstance(self.sweeps, Integral) or self.sweeps < 1:
            raise InputError(f"sweeps must be a positive integer, got {self.sweeps!r}")

    @property
    def is_sequential(self) -> bool:
        return self.schedule == "sequential"


class SweepResult(NamedTuple):
    """The state after the last sweep. The last axis of each array indexes the rows."""

    outward: Floats
    beliefs: Floats
    """Both are logarithms, of arbitrary scale."""
    log_z: Floats
    residuals: Floats
    converged: Array

    def select_rows(self, rows: slice) -> "SweepResult":
        """Return the result of `rows` only."""
        return SweepResult(*(array[..., rows] for array in self))


def concatenate_results(results: list[SweepResult]) -> SweepResult:
    """Concatenate the rows of `results`. A row that stopped early repeats its last residual."""
    if len(results) == 1:
        return results[0]
    sweeps = np.arange(max(len(result.residuals) for result in results))
    results = [x._replace(residuals=x.residuals.take(sweeps, 0, mode="clip")) for x in results]
    return SweepResult(*(np.concatenate(arrays, -1) for arrays in zip(*results, strict=True)))


class PropagationRun:
    """The messages of one row, or of up to `BATCH_LANE_COUNT` rows, in one algebra.

    `log_priors` and `initial_messages` are logarithms with a column for each row. Without
    `initial_messages`, the outward messages start uniform.
    """

    def __init__(
        self,
        graph: SweepGraph,
        algebra: Algebra,
        options: SweepOptions,
        log_priors: Floats,
        initial_messages: Floats | None = None,
    ) -> None:
        layout = graph.layout
        self._graph, self._algebra, self._options = graph, algebra, options
        self._row_count = log_priors.shape[1]
        self._lane_count = BATCH_LANE_COUNT if self._row_count > 1 else 1
        self._has_weights = type(algebra) is WeightAlgebra
        self._kernel_graph = graph.to_kernel_graph(algebra)
        self._control = SweepControl(float(options.damping), float(options.tolerance))
        sweep_budget = MAX_CALL_STEPS // self._lane_count // (layout.step_count + 1)
        self._sweeps_per_call = max(1, min(options.sweeps, 256, sweep_budget))
        self.buffers = buffers = MessageBuffers.from_layout(
            layout, max(self._sweeps_per_call, 2), self._lane_count
        )
        self._full_task = SweepTask(0, layout.variable_count, 0, layout.factor_count)
        self.log_priors, shifts = shift_log_values(log_priors, layout.state_offsets)
        self._log_scale = shifts.sum(0) + graph.log_scale
        self._store_logs(buffers.priors, self.log_priors)
        if initial_messages is not None:
            self._store_logs(buffers.outward, initial_messages)
        elif type(algebra) is MaxSumAlgebra:
            buffers.outward.fill(0)
        else:
            uniform = 1 / layout.port_sizes if self._has_weights else -np.log(layout.port_sizes)
            buffers.outward.T[...] = uniform.repeat(layout.port_sizes)
        buffers.residuals[0] = 1

    def _store_logs(self, buffer: Floats, logs: Floats) -> None:
        """Convert `logs` to the algebra and write them to `buffer`, padded with the last row."""
        lanes, row_count = buffer.reshape(len(buffer), self._lane_count), self._row_count
        lanes[:, :row_count] = np.exp(logs) if self._has_weights else logs
        lanes[:, row_count:] = lanes[:, row_count - 1 : row_count]

    def _get_columns(self, buffer: Floats) -> Floats:
        return buffer.reshape(len(buffer), self._lane_count)[:, : self._row_count]

    def load_logs(self, buffer: Floats) -> Floats:
        """Return the logarithms of `buffer`, with a column for each row."""
        columns = self._get_columns(buffer)
        with np.errstate(divide="ignore"):
            return np.log(columns) if self._has_weights else columns

    def run_task(
        self,
        task: SweepTask,
        buffers: MessageBuffers | None = None,
        schedule: MessageSchedule | None = None,
    ) -> int:
        """Run `task`, by default on this run's buffers and schedule; return the sweep count."""
        schedule, buffers = schedule or self._graph.schedule, buffers or self.buffers
        return run_sweeps(self._kernel_graph, schedule, buffers, self._algebra, self._control, task)

    def update_variables(self) -> None:
        """Recompute the beliefs and the inward messages from the outward messages."""
        residual = self.buffers.residuals[:1].copy()
        self.run_task(self._full_task._replace(factor_stop=0))
        self.buffers.residuals[:1] = residual

    def force_sweep(self) -> None:
        """Run one parallel sweep, even if the messages have converged."""
        self.buffers.residuals[0] = 1
        self.run_task(self._full_task)

    def _run_threaded_sweep(self) -> None:
        """Run one parallel sweep on all threads."""
        buffers, layout, task_count = self.buffers, self._graph.layout, 2 * get_thread_count()
        boundaries = np.linspace(0, layout.port_count, task_count + 1)[1:-1].astype(np.int64)
        variable_ranges, factor_ranges = (
            itertools.pairwise([0, *offsets.searchsorted(boundaries).tolist(), len(offsets) - 1])
            for offsets in (self._graph.schedule.variable_offsets, layout.port_offsets)
        )
        task_buffers = [
            buffers._replace(  # The padding prevents false sharing.
                residuals=buffers.residuals[:1].repeat(2),
                updates=allocate_vectors(layout.max_factor_states + BATCH_LANE_COUNT, 1),
                scratch=allocate_vectors(layout.scratch_size + BATCH_LANE_COUNT, 1),
            )
            for _ in range(task_count)
        ]
        variable_tasks = [SweepTask(*bounds, 0, 0) for bounds in variable_ranges]
        factor_tasks = [SweepTask(0, 0, *bounds) for bounds in factor_ranges]
        for tasks in variable_tasks, factor_tasks:
            arguments = [*zip(tasks, task_buffers, strict=True)]
            run_in_parallel(lambda pair: self.run_task(*pair), arguments)
        buffers.residuals[1] = max(local.residuals[1] for local in task_buffers)

    def _run_sweeps(self, direction: int, max_sweeps: int) -> Floats:
        """Run up to `max_sweeps` sweeps, and return their residuals."""
        is_large = self._graph.layout.step_count > MIN_THREADED_STEPS
        if is_large and not direction and self._lane_count == 1:
            self._run_threaded_sweep()
            sweep_count = 1
        else:
            task = self._full_task._replace(direction=direction, sweep_count=max_sweeps)
            sweep_count = self.run_task(task)
        residuals = self.buffers.residuals
        residuals[0] = residuals[sweep_count]
        return residuals[1 : sweep_count + 1].copy()

    def run_until_converged(self) -> Floats:
        """Sweep until the tolerance or the sweep limit is reached, and return all residuals."""
        options, history, sweep_count = self._options, list[Floats](), 0
        direction, residuals = -options.is_sequential, self.buffers.residuals[:1]
        with ProgressBar("sweeps") as progress:
            while sweep_count < options.sweeps and residuals.max() > options.tolerance:
                call_limit = self._sweeps_per_call if jit.is_active() else 1
                max_sweeps = min(call_limit, options.sweeps - sweep_count)
                history.append(self._run_sweeps(direction, max_sweeps))
                sweep_count += len(history[-1])
                direction *= (-1) ** len(history[-1])
                progress.report_progress(sweep_count / options.sweeps)
        return np.concatenate(history)

    def compute_result(self, residuals: Floats) -> tuple[SweepResult, Array]:
        """Return the result, and the mask of the rows that stayed in the range of the algebra.

        The Bethe estimate is the product of the vertex totals over that of the edge overlaps.
        """
        buffers, layout, residuals = self.buffers, self._graph.layout, self._get_columns(residuals)
        buffers.residuals[0] = 0  # The next sweep then leaves the outward messages unchanged.
        self._run_sweeps(0, 1)
        addition = ADDITIONS[type(self._algebra)]
        products = (np.multiply if self._has_weights else np.add)(buffers.inward, buffers.outward)
        overlaps = self.load_logs(reduce_segments(addition, products, layout.message_offsets))
        variable_totals = reduce_segments(addition, buffers.beliefs, layout.state_offsets)
        totals = self.load_logs(np.append(buffers.totals, variable_totals, 0))
        min_overlap, min_total = overlaps.min(0, initial=0), totals.min(0, initial=0)
        is_zero = (min_overlap == -np.inf) | (min_total == -np.inf)
        with np.errstate(invalid="ignore"):
            log_z = np.where(is_zero, -np.inf, totals.sum(0) - overlaps.sum(0) + self._log_scale)
        is_within_tolerance = residuals[-1] <= self._options.tolerance
        converged = is_zero | (is_within_tolerance & (min_overlap > MIN_FINITE_LOG / 10))
        beliefs = shift_log_values(self.load_logs(buffers.beliefs), layout.state_offsets)[0]
        beliefs[:, is_zero] = -np.inf
        is_in_range = (min_overlap > MIN_LOG_OVERLAP) & (min_total > MIN_LOG_TOTAL)
        result = SweepResult(self.load_logs(buffers.outward), beliefs, log_z, residuals, converged)
        return result, is_in_range | (not self._has_weights)
