"""Evaluation of a sparse program in float64, with one exponent per node if the range requires it.

A register holds the value of one node: a scalar, or a tile, which is a SIMD vector with one lane
for each of `TILE_ROW_COUNT` rows of a batch.
"""

import collections
import math
import weakref
from typing import NamedTuple, Protocol

import numpy as np
from numba import types

from nfg.ir.sparse_program import ONE, SparseProgram
from nfg.numeric.number_format import run_with_fallback
from nfg.numeric.scaled import ZERO_EXPONENT, Scaled, ScaledArray
from nfg.runtime import jit, memory
from nfg.runtime.arrays import Array, DType, Floats, Ints
from nfg.runtime.jit import jitable, lazy_jit
from nfg.runtime.jit.aliases import KernelValue, Pointer
from nfg.runtime.jit.simd import SimdVector, compute_exp2, get_binary_exponent
from nfg.runtime.jit.vectorization import allocate_vectors, as_pointers, select_max
from nfg.runtime.threads import get_thread_count, run_in_parallel

TILE_ROW_COUNT = 32
MIN_TILE_ROWS = 4
"""A batch with fewer rows is evaluated one row at a time."""
FLOAT_ZERO_EXPONENT = float(ZERO_EXPONENT)
"""The exponent of 0. Exponents are float64 here, since every CPU has vector operations on them."""

_TILE = SimdVector(types.float64, TILE_ROW_COUNT, allows_fusion=True)


class InputMatrix(Protocol):
    """A matrix with one row for each input of a program. Its columns may be computed lazily."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType: ...

    def __getitem__(self, index: tuple[slice, slice], /) -> Array: ...


class RegisterCode(NamedTuple):
    """A program on registers, as int32 arrays. Each step computes one node."""

    targets: Array
    """The register that each step writes."""
    term_stops: Array
    """The index after the last term of each step."""
    is_linear: Array
    """Whether the right operand of every term of each step is the constant 1."""
    left: Array
    """The register of the left operand of each term."""
    right: Array
    """The register of the right operand of each term."""


class RegisterAllocation:
    """An assignment of nodes to registers, in which a register is reused after its last read."""

    def __init__(self, program: SparseProgram) -> None:
        jit.activate()
        targets, left, right, _ = program.terms
        first_node, term_offsets = program.input_count + 1, program.starts
        last_reads = np.zeros(program.node_count, np.int64)
        np.maximum.at(last_reads, left, np.arange(len(left)))
        np.maximum.at(last_reads, right, np.arange(len(left)))
        last_reads[:first_node] = last_reads[program.outputs] = -1
        registers = np.arange(program.node_count)
        self.register_count = _allocate_registers(
            term_offsets, left, right, last_reads, first_node, registers, np.empty_like(registers)
        )
        is_linear = np.bincount(targets, right != ONE, program.node_count) == 0
        steps = registers[first_node:], term_offsets[first_node + 1 :], is_linear[first_node:]
        columns = *steps, registers[left], registers[right]
        self.code = RegisterCode(*(column.astype(np.int32) for column in columns))
        self.inputs, self.outputs = slice(1, first_node), registers[program.outputs]


@lazy_jit
def _allocate_registers(
    term_offsets: Ints,
    left: Ints,
    right: Ints,
    last_reads: Ints,
    first_node: int,
    registers: Ints,
    free_list: Ints,
) -> int:
    """Set `registers[node]` for each node from `first_node` on, and return the register count."""
    register_count, free_count = first_node, 0
    for node in range(first_node, len(registers)):
        for term in range(term_offsets[node], term_offsets[node + 1]):
            for operand in (left[term], right[term]):
                if last_reads[operand] == term:
                    free_list[free_count], last_reads[operand] = registers[operand], -1
                    free_count += 1
        if free_count:
            free_count -= 1
            registers[node] = free_list[free_count]
        else:
            registers[node] = register_count
            register_count += 1
    return register_count


_ALLOCATIONS = weakref.WeakKeyDictionary[SparseProgram, RegisterAllocation]()


class SparseRunner:
    """A program and its weights, ready for the compiled kernels. It is thread-safe."""

    def __init__(self, program: SparseProgram, weights: Scaled) -> None:
        if program not in _ALLOCATIONS:
            _ALLOCATIONS[program] = RegisterAllocation(program)
        self._allocation, self._mantissas = _ALLOCATIONS[program], weights.mantissa
        self._exponents = np.where(weights.mantissa, weights.exponent, FLOAT_ZERO_EXPONENT)
        self._max_exponent = (1000 - abs(weights.exponent).max(initial=0)) // 2
        """No term can overflow or underflow while all node exponents are within this bound."""
        self._weights = np.asarray(weights) if self._max_exponent > 100 else None

    def evaluate_columns(self, inputs: InputMatrix) -> ScaledArray:
        """Return the outputs for each column of `inputs`, with one float64 exponent per column."""
        dtype, column_count = np.result_type(self._mantissas, inputs.dtype), inputs.shape[1]
        mantissas = np.empty((len(self._allocation.outputs), column_count), dtype)
        outputs = ScaledArray(mantissas, np.zeros(column_count))
        is_real = dtype.kind == "f"
        lane_count = TILE_ROW_COUNT if column_count >= MIN_TILE_ROWS else 1
        tile_starts = range(0, column_count, lane_count)
        jobs_per_thread = 1 + column_count * len(self._mantissas) // 10**9
        job_count = min(len(tile_starts), get_thread_count() * jobs_per_thread)
        evaluators = [self._run_unscaled] if is_real and self._weights is not None else []
        evaluators.append(self._run_scaled)

        def run_job(job_index: int) -> None:
            registers = self._allocate_registers(lane_count, dtype)
            # A tile leaves the queue once it succeeds, so a retry resumes from the one that failed.
            starts = collections.deque(tile_starts[job_index::job_count])
            run_with_fallback(lambda run: run(inputs, starts, registers, outputs), evaluators)

        if job_count == 1:
            run_job(0)
        else:
            run_in_parallel(run_job, range(job_count))
        return outputs

    def evaluate_row_log(self, state_offsets: Ints, states: Array, weights: Floats) -> float | None:
        """Return the logarithm of the only output for one row, with minimal call overhead.

        `states` has the observed state of each variable or -1, and `weights` has a weight for each
        input. Returns None if an argument is invalid or a value is out of range, in which case the
        caller must use `evaluate_columns`.
        """
        allocation = self._allocation
        registers = np.empty(allocation.register_count)
        if self._weights is None or not _load_row(state_offsets, states, weights, registers):
            return None
        _evaluate_unscaled(*allocation.code, self._weights, registers, len(weights))
        if registers.item(ONE) > self._max_exponent:
            return None
        output = registers.item(allocation.outputs.item())
        return math.log(output) if output else -math.inf

    def _allocate_registers(self, lane_count: int, dtype: DType) -> Array:
        register_count = self._allocation.register_count
        if lane_count > 1:
            lane_bytes = (dtype.itemsize + 8.0) * register_count
            memory.check_memory(lane_bytes * lane_count * get_thread_count(), None)
        if dtype.kind == "c":  # There are no complex vectors, so each lane is contiguous.
            return np.empty((register_count, lane_count), dtype, order="F")
        return allocate_vectors(register_count, lane_count, dtype)

    def _load_tile(self, registers: Array, inputs: InputMatrix, start: int) -> slice:
        """Copy the tile of `inputs` that begins with column `start`, and return its columns."""
        lanes = registers.reshape(len(registers), -1)[self._allocation.inputs]
        columns = slice(start, min(start + lanes.shape[1], inputs.shape[1]))
        column_count = columns.stop - start
        registers[ONE], lanes[:, :column_count] = 1, inputs[:, columns]
        if column_count < lanes.shape[1]:
            lanes[:, column_count:] = 0
        return columns

    def _read_outputs(self, registers: Array, columns: slice) -> Array:
        outputs = self._allocation.outputs
        return registers[outputs].reshape(len(outputs), -1)[:, : columns.stop - columns.start]

    def _run_unscaled(
        self,
        inputs: InputMatrix,
        starts: collections.deque[int],
        registers: Array,
        outputs: ScaledArray,
    ) -> None:
        """Evaluate the tiles in `starts` in float64, or raise `FloatingPointError`."""
        assert self._weights is not None
        checked_count = 0 if inputs.dtype == bool else inputs.shape[0]
        while starts:
            columns = self._load_tile(registers, inputs, starts[0])
            _evaluate_unscaled(*self._allocation.code, self._weights, registers, checked_count)
            if registers[ONE].max() > self._max_exponent:
                raise FloatingPointError("the exponent of a node exceeds the safe float64 range")
            outputs.mantissa[:, columns] = self._read_outputs(registers, columns)
            starts.popleft()

    def _run_scaled(
        self,
        inputs: InputMatrix,
        starts: collections.deque[int],
        registers: Array,
        outputs: ScaledArray,
    ) -> None:
        """Evaluate the tiles in `starts` with an exponent for each node."""
        if registers.dtype.kind == "c":
            exponents = np.empty(registers.shape, order="F")
            operands = registers.T, exponents.T
        else:
            exponents = self._allocate_registers(registers.size // len(registers), np.dtype(float))
            operands = registers[None], exponents[None]
        weights = self._mantissas.astype(registers.dtype, copy=False), self._exponents
        input_count = inputs.shape[0]
        for start in starts:
            columns = self._load_tile(registers, inputs, start)
            _evaluate_scaled_stack(*self._allocation.code, *weights, *operands, input_count)
            mantissas = self._read_outputs(registers, columns)
            output_exponents = self._read_outputs(exponents, columns)
            max_exponents = np.where(mantissas.any(0), output_exponents.max(0), 0)
            outputs.exponent[columns] = max_exponents
            with np.errstate(under="ignore"):
                outputs.mantissa[:, columns] = mantissas * np.exp2(output_exponents - max_exponents)


@lazy_jit
def _load_row(state_offsets: Ints, states: Array, weights: Floats, registers: Floats) -> bool:
    """Write the inputs of one row to `registers`, and return whether all arguments are valid."""
    registers[ONE], is_valid = 1, True
    for variable in range(len(states)):
        start, stop, state = state_offsets[variable], state_offsets[variable + 1], states[variable]
        is_valid &= -1 <= state < stop - start
        for index in range(start, stop):
            is_valid &= 0 <= weights[index] < math.inf
            registers[index + 1] = weights[index] if state < 0 or index == start + state else 0.0
    return is_valid


@lazy_jit
def _evaluate_unscaled(
    targets: Array,
    term_stops: Array,
    is_linear: Array,
    left: Array,
    right: Array,
    weights: Floats,
    registers: Array,
    checked_count: int,
) -> None:
    """Run a `RegisterCode` on `registers`.

    Leaves in `registers[ONE]` the maximum absolute exponent of any computed node or of the first
    `checked_count` inputs.
    """
    step_count = len(targets)
    targets, term_stops, is_linear, left, right, weights, registers = as_pointers(
        (targets, term_stops, is_linear, left, right, weights, registers), _TILE
    )
    zero = max_exponent = max_negated = registers[ONE] * 0.0
    for register in range(1, checked_count + 1):
        exponent = get_binary_exponent(registers[register], 0.0)
        max_exponent = select_max(max_exponent, exponent)
        max_negated = select_max(max_negated, zero - exponent)
    start = 0
    for step in range(step_count):
        total, stop = zero, term_stops[step]
        if is_linear[step]:
            for term in range(start, stop):
                total += registers[left[term]] * weights[term]
        else:
            for term in range(start, stop):
                total += registers[left[term]] * registers[right[term]] * weights[term]
        registers[targets[step]] = total
        exponent, start = get_binary_exponent(total, 0.0), stop
        max_exponent = select_max(max_exponent, exponent)
        max_negated = select_max(max_negated, zero - exponent)
    registers[ONE] = select_max(max_exponent, max_negated)


@lazy_jit
def _evaluate_scaled_stack(
    targets: Array,
    term_stops: Array,
    is_linear: Array,
    left: Array,
    right: Array,
    weights: Array,
    weight_exponents: Floats,
    mantissas: Array,
    exponents: Floats,
    input_count: int,
) -> None:
    """Run a `RegisterCode` on each set of registers along the first axis of `mantissas`."""
    for index in range(len(mantissas)):
        program = targets, term_stops, left, right, weights, weight_exponents
        _evaluate_scaled((*program, mantissas[index], exponents[index]), input_count)


@jitable
def _evaluate_scaled(arrays: tuple[Array, ...], input_count: int) -> None:
    """Run the code in `arrays` on registers whose values are `mantissas * 2 ** exponents`."""
    step_count = len(arrays[0])
    targets, term_stops, left, right, weights, weight_exponents, mantissas, exponents = as_pointers(
        arrays, _TILE
    )
    for register in range(input_count + 1):
        # Inputs such as 1e308 and 1e-320 take two multiplications to normalize.
        shift = select_max(get_binary_exponent(mantissas[register], 0.0) - 2.0, -1000.0)
        value = mantissas[register] * compute_exp2(shift * -1.0)
        _store_normalized(mantissas, exponents, register, value, shift)
    start = 0
    for step in range(step_count):
        stop, x, y = term_stops[step], left[start], right[start]
        total = mantissas[x] * mantissas[y] * weights[start]
        total_exponent = exponents[x] + exponents[y] + weight_exponents[start]
        for term in range(start + 1, stop):
            x, y = left[term], right[term]
            product = mantissas[x] * mantissas[y] * weights[term]
            exponent = exponents[x] + exponents[y] + weight_exponents[term]
            max_exponent = select_max(total_exponent, exponent)
            total *= compute_exp2(total_exponent - max_exponent)
            total += product * compute_exp2(exponent - max_exponent)
            total_exponent = max_exponent
        _store_normalized(mantissas, exponents, targets[step], total, total_exponent)
        start = stop


@jitable
def _store_normalized(
    mantissas: Pointer, exponents: Pointer, register: int, value: KernelValue, exponent: KernelValue
) -> None:
    """Store `value * 2 ** exponent` in `register`, with a mantissa of magnitude near 1."""
    shift = get_binary_exponent(value, FLOAT_ZERO_EXPONENT)
    mantissas[register] = value * compute_exp2(select_max(shift, -1023.0) * -1.0)
    exponents[register] = select_max(exponent + shift, FLOAT_ZERO_EXPONENT)
