"""The traceback of an unsliced contraction: samples, the best configuration and the k best.

Every function raises `FloatingPointError` if the number format of its inputs lacks the range.
"""

import contextlib
import heapq
import itertools
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from nfg.backends.base import BackendInputs, Executable, Run
from nfg.backends.cpu import traceback as kernels
from nfg.backends.cpu.formats import get_float_format
from nfg.backends.cpu.traceback import UNDECIDED, SecondBestTerms, TracebackState
from nfg.execution.compilation import compile_backward, start_run
from nfg.execution.contraction import Contraction
from nfg.ir.backward import TRACEBACK
from nfg.ir.steps import VISIT
from nfg.numeric.semirings import MAX_SUM, SEMIRINGS
from nfg.runtime import jit
from nfg.runtime.arrays import Array, Floats, Ints

MAX_DRAWS_PER_CALL = 1 << 12
"""With more draws than this, each visit is a separate kernel call, to check the deadline."""


class Traceback:
    """The visits of a run, from its last step to its first."""

    def __init__(self, executable: Executable, run: Run) -> None:
        self.run, self.state = run, TracebackState.from_executable(executable, run.addresses)
        is_visit = self.state.steps["kind"] == VISIT
        changes = np.flatnonzero(is_visit[1:] != is_visit[:-1]) + 1
        self._bounds, self._is_stored = [0, *changes.tolist(), len(is_visit)], False

    def iterate_visits(self) -> Iterator[tuple[int, int]]:
        """Yield each range of visits while its operands are in host memory."""
        for index, (start, stop) in enumerate(itertools.pairwise(self._bounds)):
            if index % 2:
                yield from self.run.iterate_visits(start, stop)
            elif not self._is_stored:
                self.run.compute_steps(start, stop)
        self._is_stored = len(self._bounds) <= 3


@contextlib.contextmanager
def start_traceback(contraction: Contraction, inputs: BackendInputs) -> Iterator[Traceback]:
    """Return a context that holds a traceback of `contraction` on `inputs`."""
    jit.activate()  # A worker may have received an executable that needs no other kernel.
    executable = compile_backward(contraction, inputs, TRACEBACK)
    with start_run(executable, inputs) as run:
        yield Traceback(executable, run)


def _create_states(contraction: Contraction, draw_count: int) -> Ints:
    """Return undecided states for `draw_count` draws from each row of the batch."""
    row_count = contraction.shape[0]
    states = np.full((len(contraction.network.sizes), row_count * draw_count), UNDECIDED)
    states[contraction.network.output[0]] = np.arange(row_count).repeat(draw_count)
    return states


def sample_unsliced(
    contraction: Contraction, inputs: BackendInputs, uniform_samples: Floats
) -> tuple[Array, Ints]:
    """Return the mantissa of each row's result, and the states that `uniform_samples` select."""
    states = _create_states(contraction, uniform_samples.shape[1] // contraction.shape[0])
    semiring = SEMIRINGS[inputs.number_format.semiring_name]
    algebra, zero = get_float_format(semiring, inputs.number_format.host_dtype)[:2]
    with start_traceback(contraction, inputs) as traceback:
        for start, stop in traceback.iterate_visits():
            length = 1 if states.shape[1] > MAX_DRAWS_PER_CALL else stop - start
            for index in range(start, stop, length):
                kernels.sample_terms(
                    algebra, zero, traceback.state, index, index + length, states, uniform_samples
                )
        return traceback.run.read_output().mantissa, states


def find_best_unsliced(
    contraction: Contraction, inputs: BackendInputs
) -> tuple[Floats, Ints, Floats]:
    """Return each row's largest log-weight, its states, and its least lead at any visit."""
    states, gaps = _create_states(contraction, 1), np.full(contraction.shape[0], np.inf)
    with start_traceback(contraction, inputs) as traceback:
        for start, stop in traceback.iterate_visits():
            kernels.choose_best_terms(traceback.state, start, stop, states, gaps)
        return traceback.run.read_output().mantissa, states, gaps


class _Partition(NamedTuple):
    """The configurations that agree with a ranked one before the visit `first_visit`, and take a
    later term there."""

    best_log_weight: float
    first_visit: int
    states: Ints


def iterate_ranked_states(
    contraction: Contraction, inputs: BackendInputs
) -> Generator[tuple[float, Ints], None, None]:
    """Yield the log-weight and the states of each possible configuration, from the best.

    This is Lawler's method. The best of a partition takes the next term at its first visit, and
    the largest terms at the later ones.
    """
    states, first_visit, gaps = _create_states(contraction, 1), 0, np.zeros(1)
    log_weight, tie_breakers = None, itertools.count()
    heap: list[tuple[float, int, _Partition, Iterator[_Partition]]] = []

    def push_next(siblings: Iterator[_Partition]) -> None:
        if partition := next(siblings, None):
            heapq.heappush(
                heap, (-partition.best_log_weight, next(tie_breakers), partition, siblings)
            )

    with start_traceback(contraction, inputs) as traceback:
        while True:
            losses = np.full(len(traceback.state.steps), np.inf)
            second_best = SecondBestTerms(states[:, 0], losses, *np.full((2, len(states)), -1))
            for start, stop in traceback.iterate_visits():
                kernels.choose_best_terms(traceback.state, start, stop, states, gaps)
                kernels.find_second_best_terms(traceback.state, second_best, start, stop)
            if log_weight is None:
                log_weight = traceback.run.read_output().mantissa.item()
            if log_weight > MAX_SUM.zero:
                yield log_weight, second_best.states
                push_next(_generate_partitions(second_best, log_weight, first_visit))
            if not heap:
                return
            _, _, (log_weight, first_visit, states), siblings = heapq.heappop(heap)
            push_next(siblings)


def _generate_partitions(
    terms: SecondBestTerms, log_weight: float, first_visit: int
) -> Iterator[_Partition]:
    """Yield the partitions that split from `terms.states` from `first_visit` on, best first."""
    visits = first_visit + np.flatnonzero(terms.losses[first_visit:] < np.inf)
    for visit in visits[terms.losses[visits].argsort(kind="stable")]:
        later_states = np.where(terms.label_visits == visit, terms.second_states, UNDECIDED)
        states = np.where(terms.label_visits < visit, terms.states, later_states)
        yield _Partition(log_weight - terms.losses.item(visit), visit, states.reshape(-1, 1))
