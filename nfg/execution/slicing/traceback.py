"""The traceback of a sliced contraction.

A configuration belongs to one slice. A forward pass over all slices chooses the slice, and a
traceback of that slice chooses the other states.
"""

import contextlib
import heapq
from collections.abc import Generator, Iterable

import numpy as np

from nfg.backends.base import BackendInputs
from nfg.backends.cpu.traceback import UNDECIDED
from nfg.execution.slicing.jobs import Chunk, PartialResult, SliceJob
from nfg.execution.slicing.slices import Slicing
from nfg.execution.slicing.sums import SumJob
from nfg.execution.visits import iterate_ranked_states, sample_unsliced
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import MAX_SUM
from nfg.runtime.arrays import Array, Floats, Ints, compute_offsets


class TopSlicesJob(SumJob):
    """Its total is the largest values of slices, and their indices. Ties are stable.

    It keeps `extra_count` more than `max_count`. Checkpoint files identify it by `max_count` alone.
    """

    def __init__(
        self, slicing: Slicing, inputs: BackendInputs, max_count: int, extra_count: int = 0
    ) -> None:
        super().__init__(slicing, inputs)
        self._max_count, self._extra_count = max_count, extra_count

    def describe_job(self) -> tuple[str, list[object]]:
        return "_Leaders", [*super().describe_job()[1], self._max_count]

    def compute_chunks(self, chunks: Iterable[Chunk]) -> Generator[PartialResult, None, None]:
        with self.start_slices() as compute_slice:
            for chunk in chunks:
                values = np.fromiter((compute_slice(x).mantissa.item() for x in chunk), float)
                yield self.combine_results([], [values, np.arange(chunk.start, chunk.stop)], chunk)

    def combine_results(
        self, total: PartialResult, part: PartialResult, chunk: Chunk
    ) -> PartialResult:
        values, indices = map(np.append, total, part) if total else part
        order = np.argsort(-values, kind="stable")[: self._max_count + self._extra_count]
        return [values[order], indices[order]]


class _SliceSamplingJob(SumJob):
    """Its total is the weight of the slices, and for each draw a slice that is chosen by weight."""

    def __init__(self, slicing: Slicing, inputs: BackendInputs, uniform_samples: Floats) -> None:
        super().__init__(slicing, inputs)
        self._draw_count, self._seed = len(uniform_samples), int(uniform_samples[0] * 2**53)

    def describe_job(self) -> tuple[str, list[object]]:
        return "_Lottery", [*super().describe_job()[1], self._draw_count, self._seed]

    def _draw_fractions(self, chunk: Chunk, stream: int) -> Floats:
        return np.random.default_rng([self._seed, chunk.start, stream]).random(self._draw_count)

    def compute_chunks(self, chunks: Iterable[Chunk]) -> Generator[PartialResult, None, None]:
        with self.start_slices() as compute_slice:
            for chunk in chunks:
                terms = (self.convert_slice(compute_slice(index), index) for index in chunk)
                pairs = np.fromiter(((x.item(), y.item()) for x, y in terms), "f8, i8")
                weights = Scaled.of(pairs["f0"], pairs["f1"])
                if not self.inputs.number_format.is_scaled:  # The values are logarithms.
                    weights = Scaled.exp(np.where(pairs["f0"] > -1e15, pairs["f0"], -np.inf))
                sums, exponents = weights.relative(0).cumsum(), weights.exponent
                indices = sums[:-1].searchsorted(self._draw_fractions(chunk, 0) * sums[-1], "right")
                exponent = exponents.max(where=weights.mantissa != 0, initial=exponents.min())
                yield [np.array([sums[-1]]), np.array([exponent]), chunk.start + indices]

    def combine_results(
        self, total: PartialResult, part: PartialResult, chunk: Chunk
    ) -> PartialResult:
        if not total:
            return part
        old, new = Scaled.of(*total[:2]), Scaled.of(*part[:2])
        weights, combined = Scaled.stack([old, new]).relative(0), old.plus(new)
        takes_new = self._draw_fractions(chunk, 1) * weights.sum() < weights[1]
        return [combined.mantissa, combined.exponent, np.where(takes_new, part[2], total[2])]


class _TracebackJob(SliceJob):
    """Its items are the distinct slices of `draw_slices`, and its total is the sampled states."""

    def __init__(
        self, slicing: Slicing, inputs: BackendInputs, uniform_samples: Floats, draw_slices: Ints
    ) -> None:
        super().__init__(slicing, inputs)
        self.slowdown *= 2
        self._uniform_samples, self._draw_order = (
            uniform_samples,
            draw_slices.argsort(kind="stable"),
        )
        self._slice_indices, draw_counts = np.unique(draw_slices, return_counts=True)
        self._draw_offsets = compute_offsets(draw_counts)
        self.item_count = self.block_size = len(draw_counts)

    def describe_job(self) -> tuple[str, list[object]]:
        draws = self._uniform_samples, self._slice_indices, self._draw_offsets, self._draw_order
        return "_Tracebacks", [*super().describe_job()[1], *draws]

    def _get_draws(self, start: int, stop: int) -> Ints:
        return self._draw_order[self._draw_offsets[start] : self._draw_offsets[stop]]

    def _trace_item(self, item: int) -> Ints:
        slicing, slice_index = self.slicing, self._slice_indices.item(item)
        uniform_samples = self._uniform_samples.take(self._get_draws(item, item + 1), 1)
        inputs = slicing.slice_inputs(self.inputs, slice_index)
        states = sample_unsliced(slicing.contraction, inputs, uniform_samples)[1]
        states[slicing.labels] = slicing.compute_states(slice_index)[:, None]
        return states

    def compute_chunks(self, chunks: Iterable[Chunk]) -> Generator[PartialResult, None, None]:
        for chunk in chunks:
            yield [np.concatenate([*map(self._trace_item, chunk)], 1)]

    def combine_results(
        self, total: PartialResult, part: PartialResult, chunk: Chunk
    ) -> PartialResult:
        [states] = total or [np.full(self._uniform_samples.shape, UNDECIDED)]
        states[:, self._get_draws(chunk.start, chunk.stop)] = part[0]
        return [states]


def sample_sliced(
    slicing: Slicing, inputs: BackendInputs, uniform_samples: Floats
) -> tuple[Array, Ints]:
    """Sample one row, like `sample_unsliced`. The batch label's samples seed the slices."""
    if inputs.number_format.semiring_name == MAX_SUM.name:
        result, draw_slices = TopSlicesJob(slicing, inputs, 1).run_chunks()
    else:
        seeds = uniform_samples[slicing.contraction.network.output[0]]
        result, _, draw_slices = _SliceSamplingJob(slicing, inputs, seeds).run_chunks()
        result = np.where(result > 0, 1.0, inputs.number_format.zero)
    return result, _TracebackJob(slicing, inputs, uniform_samples, draw_slices).run_chunks()[0]


def find_top_sliced(
    slicing: Slicing, inputs: BackendInputs, configuration_count: int, extra_count: int
) -> list[tuple[float, Ints]]:
    """Return the result of `find_top_states`: the k best are in the k best slices."""
    maxima, slice_indices = TopSlicesJob(
        slicing, inputs, configuration_count, extra_count
    ).run_chunks()
    configuration_count += extra_count
    heap: list[tuple[float, int, int, Ints]] = []  # The worst is first.

    def is_excluded(log_weight: float) -> bool:
        return len(heap) == configuration_count and log_weight <= heap[0][0]

    for slice_rank, slice_index in enumerate(slice_indices.tolist()):
        if is_excluded(maxima[slice_rank]):
            break
        ranked = iterate_ranked_states(
            slicing.contraction, slicing.slice_inputs(inputs, slice_index)
        )
        with contextlib.closing(ranked):
            for rank, (log_weight, slice_states) in enumerate(ranked):
                if is_excluded(log_weight):
                    break
                states = slice_states.copy()
                states[slicing.labels] = slicing.compute_states(slice_index)
                push = heapq.heappushpop if len(heap) == configuration_count else heapq.heappush
                push(heap, (log_weight, -slice_rank, -rank, states))
    return [(log_weight, states) for log_weight, _, _, states in sorted(heap, reverse=True)]
