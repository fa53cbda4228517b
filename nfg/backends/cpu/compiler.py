"""The compilation of a step list to a loop program."""

import functools
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nfg.backends.cpu.allocation import allocate_best_fit, allocate_on_stacks, allocate_persistent
from nfg.backends.cpu.loops import (
    MAX_LEGS,
    TINY_OPERATIONS,
    ProgramBuilder,
    build_program,
    has_capacity,
    write_step,
)
from nfg.backends.cpu.program import COLUMNS, SKIPPED, TERMS, TINY, LoopProgram, list_offsets
from nfg.ir.hoisting import find_persistent_steps
from nfg.ir.steps import BACKWARD, FORWARD, NOT_OUTPUT, VISIT, StepList
from nfg.runtime.arrays import Floats, Ints, Records
from nfg.runtime.jit import jitable, lazy_jit


class KernelCall(NamedTuple):
    """A range of steps that is computed without returning to Python."""

    start: int
    stop: int
    part_count: int
    """If not 0, the last step is large, and each thread computes this many parts of it."""
    uses_blas: bool
    """Whether BLAS computes the last step instead."""
    completed_fraction: float
    unchecked_inputs: list[int]
    """The inputs of a large last step whose range check is replaced by one of its result."""


class CpuExecutable:
    """A loop program whose tensors have offsets in an arena of `workspace_entries`."""

    def __init__(self, source: StepList, builder: ProgramBuilder) -> None:
        input_count, step_count, axis_count, label_count, offset_count, _ = builder.counts.item()
        tensors = builder.tensors[: input_count + 1 + step_count]
        self.steps = StepList(tensors, builder.labels[:label_count], *source[2:])
        self.strides = builder.strides[:label_count]
        self._arrays = builder.steps[:step_count], builder.loops[:step_count]
        self._axes, self._offset_count = builder.axes[:axis_count], offset_count
        self.workspace_entries = 0
        self.output_tensors: Ints = np.array([len(tensors) - 1])
        """The tensors that make up the output, in the order of their offsets."""
        self.call_cache: dict[Hashable, list[KernelCall]] = {}
        """How runs have divided the steps between compiled calls."""

    @cached_property
    def program(self) -> LoopProgram:
        """The loops, with the offsets of the tiny steps listed."""
        program = LoopProgram(*self._arrays, self._axes, np.empty(self._offset_count, np.int64))
        _list_tiny_offsets(program)
        return program

    @cached_property
    def step_seconds(self) -> Floats:
        """The predicted time of each step."""
        return self.steps.predict_step_seconds()

    @cached_property
    def output_labels(self) -> list[int]:
        """The labels of the output of a forward pass, from the outermost axis."""
        return self.steps.get_labels(-1)[::-1]

    @classmethod
    def from_forward_steps(cls, steps: StepList, input_strides: Ints) -> "CpuExecutable":
        """Compile the forward pass `steps`, for inputs whose labels have `input_strides`."""
        tensor_map = np.arange(len(steps.tensors))
        write = functools.partial(_write_forward, steps, input_strides, tensor_map)
        step_capacity = steps.input_count + steps.input_count // 8 + 64
        capacity = len(steps.labels) + len(steps.sizes) + 2 * step_capacity
        executable = cls(steps, build_program(write, steps, step_capacity, capacity))
        first_result = steps.input_count + 1
        executable.workspace_entries = allocate_on_stacks(executable._arrays[0], first_result)
        return executable

    def compile_variant(self, steps: StepList) -> "CpuExecutable":
        """Compile a transformation of `self.steps`, and reuse the loops of its forward steps."""
        forward = *self._arrays, self._axes, self.strides, self._offset_count
        write = functools.partial(_write_variant, steps, *forward, np.arange(len(steps.tensors)))
        step_capacity = len(steps.steps) * 9 // 8 + 64
        capacity = max(len(steps.labels), len(self._axes)) + 3 * step_capacity
        variant = CpuExecutable(steps, build_program(write, steps, step_capacity, capacity))
        loop_steps = variant._arrays[0]
        outputs = np.flatnonzero(loop_steps["is_output"])
        outputs = outputs[loop_steps["offset"][outputs].argsort()]
        variant.output_tensors = steps.input_count + 1 + outputs
        if len(steps.tensors) > len(self.steps.tensors):
            variant.workspace_entries = allocate_best_fit(loop_steps, steps.input_count + 1)
        else:  # The stack offsets stay valid when the invariant steps move to the front.
            persistent, size = find_persistent_steps(steps), self.workspace_entries
            variant.workspace_entries = allocate_persistent(loop_steps, persistent, size)
        return variant


@jitable
def _copy_inputs(source: StepList, strides: Ints, builder: ProgramBuilder) -> None:
    """Copy the input tensors of `source`, and its labels that have `strides`."""
    for index in range(source.input_count + 1):
        builder.tensors[index] = source.tensors[index]
    for port in range(len(strides)):
        builder.labels[port], builder.strides[port] = source.labels[port], strides[port]
    builder.counts[0].label_count = len(strides)


@jitable
def _set_output(builder: ProgramBuilder, offset: int) -> None:
    """Write the result of the last step to the output, at `offset`."""
    counts = builder.counts[0]
    step = builder.steps[counts.step_count - 1]
    step.is_output, step.offset = True, offset
    builder.tensors[counts.input_count + counts.step_count].output_offset = offset


@lazy_jit
def _write_forward(
    source: StepList, input_strides: Ints, tensor_map: Ints, builder: ProgramBuilder
) -> None:
    """Write a forward pass. `tensor_map` maps the tensors of `source` to those of `builder`.

    A deferred sum is merged into the step that reads the tensor if that step is tiny.
    """
    one, time = source.input_count, 0
    _copy_inputs(source, input_strides, builder)
    for label in range(len(source.sizes)):
        builder.lifetimes[label] = source.elimination_steps[label]
    index = one + 1
    while index < len(source.tensors) and source.tensors[index].right == one:
        tensor_map[index] = source.tensors[index].left
        builder.has_deferred_sum[tensor_map[index]], index = True, index + 1
    # Each iteration writes one step: a deferred sum of an operand, or else the source step itself.
    while index < len(source.tensors) or builder.has_deferred_sum[tensor_map[-1]]:
        target, left, right, step_time = len(tensor_map) - 1, tensor_map[-1], one, time - 1
        if index < len(source.tensors):
            step = source.tensors[index]
            target, left, right = index, tensor_map[step.left], tensor_map[step.right]
            step_time, left_count = time, builder.tensors[left].entry_count
            if left_count * 1.0 * builder.tensors[right].entry_count > TINY_OPERATIONS:
                for operand in (step.left, step.right):
                    if builder.has_deferred_sum[tensor_map[operand]]:
                        target, left, right, step_time = operand, tensor_map[operand], one, time - 1
        tensor_map[target] = write_step(builder, FORWARD, left, right, step_time, False)
        if step_time == time:
            index, time = index + 1, time + 1
    _set_output(builder, 0)


@lazy_jit
def _write_variant(
    source: StepList,
    forward_steps: Records,
    forward_loops: Records,
    forward_axes: Ints,
    forward_strides: Ints,
    forward_offset_count: int,
    tensor_map: Ints,
    builder: ProgramBuilder,
) -> None:
    """Write the transformed pass `source`. Only its backward steps need new loops."""
    one, counts = source.input_count, builder.counts[0]
    _copy_inputs(source, forward_strides, builder)
    for axis in range(len(forward_axes)):
        for column in range(4):
            builder.axes[axis, column] = forward_axes[axis, column]
    counts.axis_count, counts.offset_count = len(forward_axes), forward_offset_count
    for label in range(len(source.sizes)):
        builder.lifetimes[label] = -1
    for index in range(one + 1, len(source.tensors)):
        if not has_capacity(builder):
            return
        if source.tensors[index].kind == BACKWARD:
            tensor_map[index] = _write_backward_step(builder, source, index, tensor_map)
            continue
        position, origin = counts.step_count, source.tensors[index].origin
        builder.tensors[one + 1 + position] = source.tensors[index]
        builder.steps[position] = forward_steps[origin]
        for loop_index in range(3):
            builder.loops[position, loop_index] = forward_loops[origin, loop_index]
        tensor, step = builder.tensors[one + 1 + position], builder.steps[position]
        step.left = tensor.left = tensor_map[tensor.left]
        step.right = tensor.right = tensor_map[tensor.right]
        if tensor.kind == VISIT:
            step.kernel, step.entry_count, step.is_output = SKIPPED, 0, False
        tensor_map[index], counts.step_count = one + 1 + position, position + 1


@jitable
def _write_backward_step(
    builder: ProgramBuilder, source: StepList, index: int, tensor_map: Ints
) -> int:
    """Write the step of the tensor `index` in `source`, with all its sums; return its result."""
    step, counts = source.tensors[index], builder.counts[0]
    one, is_output = source.input_count, step.output_offset != NOT_OUTPUT
    ones = builder.tensors[one]
    ones.label_start = ones.label_stop = counts.label_count
    for port in range(step.label_start, step.label_stop):
        builder.lifetimes[source.labels[port]] = MAX_LEGS - (port - step.label_start)
        if is_output:  # The one, with strides of 0, supplies any label that the operands lack.
            builder.labels[ones.label_stop], builder.strides[ones.label_stop] = (
                source.labels[port],
                0,
            )
            ones.label_stop += 1
    counts.label_count = ones.label_stop
    left, right = tensor_map[step.left], tensor_map[step.right]
    while True:
        left, right = write_step(builder, BACKWARD, left, right, 0, is_output), one
        if not builder.has_deferred_sum[left]:
            break
    if is_output:
        _set_output(builder, step.output_offset)
    for port in range(step.label_start, step.label_stop):
        builder.lifetimes[source.labels[port]] = -1
    ones.label_start = ones.label_stop = 0
    return left


@lazy_jit
def _list_tiny_offsets(program: LoopProgram) -> None:
    for index in range(len(program.steps)):
        position = program.steps[index].table_start
        for table in range(4 if program.steps[index].kernel == TINY else 0):
            loop = program.loops[index, TERMS if table >= 2 else COLUMNS]
            position = list_offsets(
                program.axes, loop.start, loop.stop, table % 2, program.offsets, position
            )
