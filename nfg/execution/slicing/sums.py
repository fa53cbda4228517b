"""Sums of the outputs of slices, in a semiring and with their exponents, on any back end."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator

import numpy as np

from nfg.backends.base import BackendInputs, Executable
from nfg.execution.compilation import compile_forward, start_run
from nfg.execution.outputs import convert_output
from nfg.execution.slicing.jobs import Chunk, PartialResult, SliceJob
from nfg.execution.slicing.slices import Slicing
from nfg.ir.hoisting import hoist_invariant_steps
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.scaled import Scaled, ScaledArray, convert_if_in_range
from nfg.runtime.arrays import DType, make_filled_array
from nfg.runtime.memory import PADDING_ALLOWANCE_BYTES


class SumJob(SliceJob):
    """The sum of the outputs of `executable`, by default the forward pass, over the slices.

    A partial result is a flat mantissa and its exponent. Steps of the forward pass that do not
    depend on the slice are computed once, as far as memory allows.
    """

    def __init__(
        self, slicing: Slicing, inputs: BackendInputs, executable: Executable | None = None
    ) -> None:
        super().__init__(slicing, inputs)
        self.executable = executable or self._compile_hoisted()

    def _compile_hoisted(self) -> Executable:
        slicing, (backend, number_format, _) = self.slicing, self.inputs
        forward = compile_forward(slicing.contraction, backend, number_format)
        cost_model = self.inputs.cost_model
        entry_bytes = cost_model.entry_bytes * cost_model.memory_factor
        max_entries = (slicing.spare_bytes + PADDING_ALLOWANCE_BYTES) / entry_bytes
        steps = hoist_invariant_steps(forward.steps, slicing.sliced_inputs, max_entries)
        seconds = steps.predict_step_seconds()
        self.varying_fraction = seconds[steps.invariant_count :].sum() / seconds.sum()
        return forward.compile_variant(steps)

    @contextlib.contextmanager
    def start_slices(self) -> Iterator[Callable[[int], ScaledArray]]:
        """Return a context with a function that computes a slice. Each call reuses the output."""
        invariant_count = self.executable.steps.invariant_count

        def compute_slice(slice_index: int) -> ScaledArray:
            run.load_inputs(self.slicing.slice_tables(self.inputs.tables, slice_index))
            run.compute_steps(invariant_count)
            return run.read_output()

        with start_run(self.executable, self.inputs) as run:
            run.measure_inputs()
            if invariant_count:
                run.compute_steps(0, invariant_count)
            yield compute_slice

    def convert_slice(self, output: ScaledArray, slice_index: int) -> PartialResult:
        """Return a copy of the `output` of the slice `slice_index`, as a term of the sum."""
        return [output.mantissa.copy(), np.array(output.exponent)]

    def compute_chunks(self, chunks: Iterable[Chunk]) -> Generator[PartialResult, None, None]:
        with self.start_slices() as compute_slice:
            for chunk in chunks:
                terms = (self.convert_slice(compute_slice(index), index) for index in chunk)
                yield functools.reduce(self.add_terms, terms)

    def combine_results(
        self, total: PartialResult, part: PartialResult, chunk: Chunk
    ) -> PartialResult:
        return self.add_terms(total[:2], part) if chunk.start % self.block_size else part

    def add_terms(self, total: PartialResult, term: PartialResult) -> PartialResult:
        """Return the sum, with one exponent for all entries if that loses nothing."""
        add = self.inputs.number_format.add_on_host
        if not self.inputs.number_format.is_scaled:
            return [add(total[0], term[0]), total[1]]
        total = [total[0].astype(np.result_type(total[0], np.float64), copy=False), total[1]]
        if total[1].ndim == term[1].ndim == 0:
            low, high = (total, term) if total[1] < term[1] else (term, total)
            if (shift := int(low[1]) - int(high[1])) == 0:
                return [add(total[0], term[0]), total[1]]
            with np.errstate(under="raise"), contextlib.suppress(FloatingPointError):
                return [add(low[0] * np.ldexp(1.0, max(shift, -5000)), high[0]), high[1]]
        result = Scaled.of(*total).plus(Scaled.of(*term), add)
        return [result.mantissa, result.exponent]


class ForwardSumJob(SumJob):
    """The value of a sliced contraction, in `precision` if it fits.

    If labels of the output are sliced, the total has two more arrays: the mantissa and the
    exponent of the complete result, in which each finished block is stored.
    """

    def __init__(self, slicing: Slicing, inputs: BackendInputs, precision: DType | None) -> None:
        super().__init__(slicing, inputs)
        self._precision = precision

    def compute_result(self) -> ContractionResult:
        """Run the job. Raises `FloatingPointError` if the number format lacks the range."""
        total = self.run_chunks()
        if self.block_size == self.item_count:
            return self._convert_block(total)
        return (
            convert_if_in_range(total[2], total[3], self._precision) if total[3].ndim else total[2]
        )

    def combine_results(
        self, total: PartialResult, part: PartialResult, chunk: Chunk
    ) -> PartialResult:
        block, number_format = (
            super().combine_results(total, part, chunk),
            self.inputs.number_format,
        )
        if self.block_size == self.item_count:
            return block
        if not (result := total[2:]):
            dtype = np.dtype(self._precision if number_format.is_scaled else block[0].dtype)
            result = [make_filled_array(self.slicing.shape, number_format.zero, dtype), np.array(0)]
        if chunk.stop % self.block_size == 0:
            index = self.slicing.compute_output_index(chunk.start)
            result = _store_block(result, self._convert_block(block), index)
        return [*block, *result]

    def _convert_block(self, block: PartialResult) -> ContractionResult:
        backend, number_format, _ = self.inputs
        contraction = self.slicing.contraction
        labels = compile_forward(contraction, backend, number_format).output_labels
        return convert_output(
            contraction, ScaledArray(*block), labels, number_format, self._precision
        )


def _store_block(
    result: PartialResult, block: ContractionResult, index: tuple[slice, ...]
) -> PartialResult:
    """Store `block` at `index`. `result` gets exponents once its dtype cannot hold a block."""
    values, exponents = result
    if not exponents.ndim and isinstance(block, np.ndarray) and block.dtype == values.dtype:
        values[index] = block
        return result
    if not exponents.ndim:
        values = values.astype(np.result_type(values, np.float64), copy=False)
        exponents = np.zeros(values.shape, np.int64)
    scaled = Scaled.of(block)
    values[index], exponents[index] = scaled.mantissa, scaled.exponent
    return [values, exponents]
