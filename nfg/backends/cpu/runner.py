"""The execution of a loop program: small steps in batches, and large ones on all threads."""

import ctypes
import math
from collections.abc import Iterator
from itertools import compress
from typing import Self

import numpy as np

from nfg.backends.cpu.blas import multiply_matrices
from nfg.backends.cpu.compiler import CpuExecutable, KernelCall
from nfg.backends.cpu.formats import CpuFormat
from nfg.backends.cpu.kernels import PANEL_ENTRIES, TABLE_BYTES, run_tiles, run_tiny
from nfg.backends.cpu.program import COLUMNS, MATRIX, ROWS, TINY
from nfg.backends.cpu.ranges import (
    SLOT_DTYPE,
    center_exponents,
    measure_exponent_bounds,
    propagate_exponent_bounds,
)
from nfg.numeric.aliases import Entry
from nfg.numeric.scaled import ScaledArray
from nfg.numeric.tables import Tables
from nfg.planning.cost import MIN_PARALLEL_SECONDS
from nfg.runtime.arrays import Array, Ints, Records
from nfg.runtime.buffer_pool import acquire_buffer, release_buffer
from nfg.runtime.jit import jitable, lazy_jit
from nfg.runtime.jit.aliases import Record
from nfg.runtime.jit.intrinsics import as_pointer, offset_pointer
from nfg.runtime.progress import ProgressBar
from nfg.runtime.threads import get_thread_count, run_in_parallel

CALL_SECONDS = 0.03
"""The predicted time of one compiled call. Python checks for Ctrl-C between calls."""


class CpuRun:
    """The `Run` of the CPU back end. `slots` has the address and the range of each tensor."""

    def __init__(self, executable: CpuExecutable, number_format: CpuFormat) -> None:
        self._executable, self._format, dtype = executable, number_format, number_format.host_dtype
        self.slots = np.zeros(len(executable.steps.tensors), SLOT_DTYPE)
        self._output = np.empty(executable.steps.output_size, dtype)
        self._scratch_bytes = TABLE_BYTES + PANEL_ENTRIES * dtype.itemsize + 64
        arena_bytes = executable.workspace_entries * dtype.itemsize + 64
        self._arena = acquire_buffer(arena_bytes + self._scratch_bytes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        release_buffer(self._arena)

    @property
    def addresses(self) -> Ints:
        return self.slots["address"]

    def load_inputs(self, tables: Tables) -> None:
        """Point the inputs at `tables`, which are read without copying."""
        self._values, input_count = np.ascontiguousarray(tables.values), len(tables.starts)
        address = self._values.ctypes.data
        self.slots["address"][:input_count] = address + tables.starts * self._values.itemsize
        self.slots["entries"][:input_count] = tables.stops - tables.starts

    def measure_inputs(self) -> None:
        inputs, limit = self.slots[: self._executable.steps.input_count], self._format.max_exponent
        if limit and not _measure_inputs(inputs, self._format.zero_float, limit):
            raise FloatingPointError

    def compute_steps(self, start: int = 0, stop: int | None = None) -> None:
        executable, slowdown = self._executable, self._format.cost_model.slowdown
        stop, scratch = stop or len(executable.program.steps), self._arena[-self._scratch_bytes :]
        if executable.steps.estimated_seconds * slowdown < MIN_PARALLEL_SECONDS:
            self._call_kernel(scratch, start, stop, 0, -1)
            return

        key = start, stop, slowdown, self._format.uses_blas
        if (calls := executable.call_cache.get(key)) is None:
            calls = executable.call_cache[key] = self._plan_calls(start, stop)
        with ProgressBar("contracting") as progress:
            for call in calls:
                self._execute_call(call, scratch)
                progress.report_progress(call.completed_fraction)

    def iterate_visits(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        yield start, stop

    def read_output(self) -> ScaledArray:
        output, executable = self._output, self._executable
        if output.dtype.names:
            return ScaledArray(output["mantissa"], output["exponent"])
        if len(tensors := executable.output_tensors) == 1:
            return ScaledArray(output, self.slots["exponent"].item(tensors.item()))
        if not (exponents := self.slots["exponent"][tensors]).any():
            return ScaledArray(output, 0)
        return ScaledArray(output, exponents.repeat(self.slots["entries"][tensors]))

    def _plan_calls(self, start: int, stop: int) -> list[KernelCall]:
        """Divide a range of steps into calls. A call ends at a large step or at `CALL_SECONDS`."""
        executable, number_format = self._executable, self._format
        costs = number_format.cost_model.slowdown * executable.step_seconds[start:stop]
        is_matrix = executable.program.steps["kernel"][start:stop] == MATRIX
        uses_blas = is_matrix & number_format.uses_blas
        elapsed, is_large = costs.cumsum(), uses_blas | (costs > MIN_PARALLEL_SECONDS)
        ends = np.flatnonzero(is_large | (np.diff(elapsed // CALL_SECONDS, append=-1) != 0))
        stops = (start + ends + 1).tolist()
        part_counts = (np.ceil(costs / CALL_SECONDS) * is_large).astype(np.int64)
        columns = (x[ends].tolist() for x in (part_counts, uses_blas, elapsed / elapsed[-1]))
        unchecked_inputs = self._list_unchecked_inputs(start + ends)
        return list(map(KernelCall, [start, *stops], stops, *columns, unchecked_inputs))

    def _list_unchecked_inputs(self, step_indices: Ints) -> list[list[int]]:
        """Return, for each of `step_indices`, the inputs whose range check can be skipped.

        In a sum of products, a much smaller result can be checked instead of an input that no
        other step reads.
        """
        if not self._format.uses_blas:
            return [[] for _ in step_indices]
        steps = self._executable.program.steps
        all_operands = np.column_stack([steps["left"], steps["right"]])
        operands = all_operands[step_indices]
        is_unchecked = (
            (operands < self._executable.steps.input_count)
            & (np.bincount(all_operands.ravel())[operands] == 1)
            & (self.slots["entries"][operands] > 16 * steps["entry_count"][step_indices, None])
        )
        return list(map(list, map(compress, operands.tolist(), is_unchecked.tolist())))

    def _execute_call(self, call: KernelCall, scratch: Array) -> None:
        if not call.part_count:
            self._call_kernel(scratch, call.start, call.stop, 0, -1)
            return
        unchecked = [self.slots[index] for index in call.unchecked_inputs]
        unchecked = [slot for slot in unchecked if not slot.is_measured]
        for slot in unchecked:
            slot.is_measured = True
        self._call_kernel(scratch, call.start, call.stop, 0, 0)
        for slot in unchecked:
            slot.is_measured = False
        self._compute_large_step(call)
        if unchecked and not self._measure_result(call.stop - 1):
            self._call_kernel(scratch, call.stop - 1, call.stop, 0, 0)
            self._compute_large_step(call)

    def _call_kernel(self, scratch: Array, *ranges: int) -> None:
        """Call `_run_steps` on `ranges` of steps and tiles."""
        memory = self.slots, self._arena, self._output, scratch
        program = self._executable.program
        if not _run_steps(*self._format[:5], *program, *memory, *ranges):
            raise FloatingPointError

    def _compute_large_step(self, call: KernelCall) -> None:
        """Compute the last step of `call`, whose operands have been scaled."""
        program, index, one = (
            self._executable.program,
            call.stop - 1,
            self._executable.steps.input_count,
        )
        if call.uses_blas:
            step = program.steps[index]
            axes = program.axes[step["table_start"] :][:4].tolist()
            left, result = self._view_tensor(step["left"]), self._view_tensor(one + 1 + index)
            right = None if step["right"] == one else self._view_tensor(step["right"])
            multiply_matrices(axes, left, right, result, call.part_count * CALL_SECONDS)
            return
        block_counts = program.loops[index]["block_count"]
        tile_count = int(block_counts[COLUMNS] * block_counts[ROWS])
        part_count = min(get_thread_count() * call.part_count, tile_count)

        def compute_part(part: int) -> None:
            start, stop = tile_count * part // part_count, tile_count * (part + 1) // part_count
            self._call_kernel(np.empty(self._scratch_bytes, np.uint8), index, -1, start, stop)

        run_in_parallel(compute_part, range(part_count))

    def _measure_result(self, step_index: int) -> bool:
        """Set the bounds of a step's result. Return False if it may have left the range."""
        index, limit = (
            self._executable.steps.input_count + 1 + step_index,
            self._format.max_exponent,
        )
        with np.errstate(all="ignore"):
            magnitudes = abs(self._view_tensor(index))
            smallest, largest = float(magnitudes.min()), float(magnitudes.max())
        if not 2.0**-limit < smallest <= largest < 2.0**limit:
            return False
        slot = self.slots[index]
        slot.low, slot.high = math.frexp(smallest)[1] - 2, math.frexp(largest)[1] + 1
        return True

    def _view_tensor(self, index: int) -> Array:
        (address, entry_count), dtype = self.slots[index].item()[:2], self._format.host_dtype
        memory = (ctypes.c_char * (entry_count * dtype.itemsize)).from_address(address)
        return np.frombuffer(memory, dtype)


@jitable
def _align_address(memory: Array) -> np.int64:
    """Return the first address in `memory` that begins a cache line."""
    return (np.int64(memory.ctypes.data) + 63) & -64


@lazy_jit
def _run_steps(
    algebra: Array,
    zero: Entry,
    zero_float: Entry,
    max_exponent: int,
    is_tensor_scaled: bool,
    steps: Records,
    loops: Records,
    axes: Ints,
    offsets: Ints,
    slots: Records,
    arena: Array,
    output: Array,
    scratch: Array,
    start: int,
    stop: int,
    tile_start: int,
    tile_stop: int,
) -> bool:
    """Scale and compute the steps from `start` to `stop`; of the last one, only a range of tiles.

    A `tile_stop` of -1 means all tiles. A `stop` of -1 means the step `start`, already scaled.
    Returns whether all values are in range.
    """
    one = len(slots) - len(steps) - 1
    slots[one].address, slots[one].entries = algebra.ctypes.data, 1
    for index in range(start, max(stop, start + 1)):
        step, result = steps[index], slots[one + 1 + index]
        if stop > 0:
            base = np.int64(output.ctypes.data) if step.is_output else _align_address(arena)
            result.address, result.entries = base + step.offset * output.itemsize, step.entry_count
            if max_exponent and not _scale_operands(
                slots, one, step, result, zero_float, max_exponent, is_tensor_scaled
            ):
                return False
        x = as_pointer(slots[step.left].address, zero)
        y = as_pointer(slots[step.right].address, zero)
        out = as_pointer(result.address, zero)
        if step.kernel == TINY:
            table = offset_pointer(as_pointer(offsets.ctypes.data, 0), step.table_start)
            run_tiny(algebra, zero, step, table, x, y, out)
            continue
        tile_count = loops[index, COLUMNS].block_count * loops[index, ROWS].block_count
        if tile_stop >= 0 and index >= stop - 1:
            tile_count = tile_stop
        if tile_count > tile_start:
            operands, panels = (x, y, out), int(_align_address(scratch))
            run_tiles(
                algebra, zero, step, loops[index], axes, operands, panels, tile_start, tile_count
            )
    return True


@jitable
def _scale_operands(
    slots: Records,
    one: int,
    step: Record,
    result: Record,
    zero: Entry,
    max_exponent: int,
    is_tensor_scaled: bool,
) -> bool:
    """Scale the operands of `step` if it might overflow or underflow; return whether it is safe."""
    for attempt in range(2):
        for operand in (step.left, step.right):
            slot = slots[operand]
            if attempt and operand > one:
                measure_exponent_bounds(slot, zero)
                center_exponents(slot, zero, max_exponent // 16)
            elif operand <= one and not (
                slot.is_measured or _measure_input(slot, zero, max_exponent)
            ):
                return False
        if not is_tensor_scaled or propagate_exponent_bounds(
            result, slots[step.left], slots[step.right], step.term_count, max_exponent
        ):
            return True
    return False


@jitable
def _measure_input(slot: Record, zero: Entry, max_exponent: int) -> bool:
    """Set the bounds of an input, and return whether they are within `max_exponent`."""
    measure_exponent_bounds(slot, zero)
    slot.is_measured = True
    return slot.high <= max_exponent


@lazy_jit
def _measure_inputs(slots: Records, zero: Entry, max_exponent: int) -> bool:
    is_in_range = True
    for index in range(len(slots)):
        is_in_range &= _measure_input(slots[index], zero, max_exponent)
    return is_in_range
