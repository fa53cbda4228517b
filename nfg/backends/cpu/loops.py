"""The code generator for one step: the layout of its result, and its three loops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nfg.backends.cpu.layout import (
    BATCH,
    LEFT_FREE,
    LEG,
    MIN_RUN_LENGTH,
    RIGHT_FREE,
    SUMMED,
    TILE_ENTRIES,
    choose_inner_legs,
    compute_extent,
    defer_sums,
    is_adjacent,
    is_matrix_product,
    sort_by_lifetime,
)
from nfg.backends.cpu.program import (
    COLUMNS,
    LEFT,
    LOOP,
    MATRIX,
    MAX_BLOCK_LENGTH,
    MAX_LANES,
    RESULT,
    RIGHT,
    ROWS,
    SIZE,
    STEP,
    TERMS,
    TILED,
    TINY,
)
from nfg.ir.steps import NOT_OUTPUT, TENSOR, StepList
from nfg.runtime.arrays import Array, Ints, Records, make_record_dtype
from nfg.runtime.jit import jitable, sort_by_key
from nfg.runtime.jit.aliases import Record

TINY_OPERATIONS = 128
"""A step with at most this many operations runs from a list of offsets, one entry at a time."""
LARGE_OPERATIONS = 1 << 20
"""A step with at least this many operations is laid out for threads or BLAS."""
PAGE_ENTRIES = 512
MIN_STREAMED_ENTRIES = 1 << 21
"""A result with at least this many entries is written past the cache."""
MAX_LEGS = 130

_COUNTS = make_record_dtype(
    input_count=int, step_count=int, axis_count=int, label_count=int, offset_count=int, is_full=int
)


class ProgramBuilder(NamedTuple):
    """A loop program under construction, and the step list that it executes."""

    steps: Records
    loops: Records
    axes: Ints
    tensors: Records
    labels: Ints
    """As in a `StepList`. Each tensor's labels are listed from its innermost axis outwards."""
    strides: Ints
    has_deferred_sum: Array
    """For each tensor, whether it still has labels that its step should have summed."""
    sizes: Ints
    lifetimes: Ints
    """For each label, the time at which it is summed."""
    counts: Records
    legs: Records
    scratch: Ints


def build_program(
    write: Callable[[ProgramBuilder], None], source: StepList, step_capacity: int, capacity: int
) -> ProgramBuilder:
    """Call `write` on an empty builder, and retry with doubled capacities until it fits.

    `capacity` is the initial number of both labels and axes.
    """
    while True:
        tensor_capacity = source.input_count + 1 + step_capacity
        builder = ProgramBuilder(
            np.zeros(step_capacity, STEP),
            np.empty((step_capacity, 3), LOOP),
            np.empty((capacity + 2 * MAX_LEGS, 4), np.int64),
            np.empty(tensor_capacity, TENSOR),
            np.empty(capacity + 2 * MAX_LEGS, np.int64),
            np.empty(capacity + 2 * MAX_LEGS, np.int64),
            np.zeros(tensor_capacity, bool),
            source.sizes,
            np.empty_like(source.sizes),
            np.array([(source.input_count, 0, 0, 0, 0, 0)], _COUNTS),
            np.empty(MAX_LEGS, LEG),
            np.empty((3, MAX_LEGS), np.int64),
        )
        write(builder)
        if not builder.counts["is_full"][0]:
            return builder
        step_capacity, capacity = 2 * step_capacity, 2 * capacity


@jitable
def has_capacity(builder: ProgramBuilder) -> bool:
    """Return whether another step fits in `builder`, and mark it as full otherwise."""
    counts = builder.counts[0]
    required = max(counts.axis_count, counts.label_count) + 2 * MAX_LEGS
    counts.is_full |= counts.step_count == len(builder.steps) or required > len(builder.axes)
    return not counts.is_full


@jitable
def write_step(
    builder: ProgramBuilder, kind: int, left: int, right: int, time: int, is_ordered: bool
) -> int:
    """Contract two tensors over the labels whose lifetime is at most `time`; return the result.

    The result `has_deferred_sum` if some of those labels are left for another step. Otherwise, if
    `is_ordered`, its axes are in the order of their lifetimes, with the longest innermost.
    """
    counts, legs, tensors = builder.counts[0], builder.legs, builder.tensors
    one = counts.input_count
    if not has_capacity(builder):
        return one
    if tensors[left].entry_count < tensors[right].entry_count:
        left, right = right, left
    step, index = builder.steps[counts.step_count], one + 1 + counts.step_count
    leg_count = _gather_legs(builder, left, right, time)
    column_count = compute_extent(legs, leg_count, LEFT_FREE)
    row_count = compute_extent(legs, leg_count, RIGHT_FREE)
    term_count = compute_extent(legs, leg_count, SUMMED)
    entry_count = column_count * row_count * compute_extent(legs, leg_count, BATCH)

    is_large = entry_count * term_count >= LARGE_OPERATIONS
    is_wide = left <= one or min(column_count, row_count) >= 32
    suits_blas = is_large and term_count >= 32 and is_wide and not is_ordered
    step.kernel = TILED if entry_count * term_count > TINY_OPERATIONS else TINY
    if suits_blas and is_matrix_product(legs, leg_count, False):
        step.kernel = MATRIX
    elif term_count >= TILE_ENTRIES and entry_count < 1 << 14:
        defer_sums(legs, leg_count, is_large)
    if suits_blas and right == one and is_matrix_product(legs, leg_count, True):
        step.kernel = MATRIX
    step.left, step.right, step.term_count = left, right, compute_extent(legs, leg_count, SUMMED)
    step.entry_count = entry_count * (term_count // step.term_count)
    builder.has_deferred_sum[index] = step.term_count < term_count

    is_ordered = is_ordered and not builder.has_deferred_sum[index]
    min_columns = 4 if row_count >= 4 and term_count >= 32 else MIN_RUN_LENGTH
    is_product = row_count * term_count >= 32 and column_count >= min_columns
    kept_count, inner_span = _order_result(builder, step, leg_count, is_ordered, is_product)
    _write_result(builder, kind, step, kept_count)
    if step.kernel == MATRIX:
        step.table_start, counts.axis_count = counts.axis_count, counts.axis_count + 4
        _write_matrix_axes(builder.axes, step.table_start, legs, leg_count)
    elif step.kernel == TINY:
        step.table_start = counts.offset_count
        counts.offset_count += 2 * (step.entry_count + step.term_count)
    _write_loops(builder, step, leg_count, kept_count, inner_span, row_count, term_count)
    counts.step_count += 1
    return index


@jitable
def _gather_legs(builder: ProgramBuilder, left: int, right: int, time: int) -> int:
    """Fill `builder.legs` with the labels of two tensors, and return their number."""
    legs, leg_count = builder.legs, 0
    for side in range(2):
        tensor, left_count = builder.tensors[right if side else left], leg_count
        for port in range(tensor.label_start, tensor.label_stop):
            label, stride, index = builder.labels[port], builder.strides[port], 0
            while index < left_count and legs[index].label != label:
                index += 1
            leg = legs[index if index < left_count else leg_count]
            if index == left_count:
                leg.label, leg.dimension = label, builder.sizes[label]
                leg.lifetime, leg.left, leg.right, leg.result = builder.lifetimes[label], 0, 0, 0
                leg_count += 1
            if side:
                leg.right, leg.role = stride, BATCH if leg.left else RIGHT_FREE
            else:
                leg.left, leg.role = stride, LEFT_FREE
            if leg.lifetime <= time:
                leg.role = SUMMED
    legs[leg_count].left = 0
    return leg_count


@jitable
def _order_result(
    builder: ProgramBuilder, step: Record, leg_count: int, is_ordered: bool, avoids_batch: bool
) -> tuple[int, int]:
    """List the legs of the result from the innermost outwards, in `builder.scratch[0]`.

    Returns their number, and the span of those that make up the columns of a tile.
    """
    legs, order, keys, kept_count = builder.legs, builder.scratch[0], builder.scratch[1], 0
    for index in range(leg_count):
        if legs[index].role != SUMMED:
            order[kept_count], keys[index] = index, index + MAX_LEGS * (-legs[index].role % 3)
            kept_count += 1
    inner_span = step.entry_count
    if step.kernel == MATRIX:
        sort_by_key(order, kept_count, keys)
        inner_span = compute_extent(legs, leg_count, LEFT_FREE)
    elif is_ordered:
        span = sort_by_lifetime(legs, order, kept_count, keys)
        inner_span = span if step.kernel == TILED else inner_span
    elif step.kernel == TILED:
        inner_span = choose_inner_legs(legs, order, kept_count, keys, avoids_batch)
    return kept_count, inner_span


@jitable
def _write_result(builder: ProgramBuilder, kind: int, step: Record, kept_count: int) -> None:
    """Append the tensor of `step`, with the axis order in `builder.scratch[0]`."""
    counts = builder.counts[0]
    tensor = builder.tensors[counts.input_count + 1 + counts.step_count]
    tensor.kind, tensor.left, tensor.right = kind, step.left, step.right
    tensor.origin, tensor.output_offset = counts.step_count, NOT_OUTPUT
    tensor.label_start, tensor.entry_count = counts.label_count, 1
    for index in range(kept_count):
        leg = builder.legs[builder.scratch[0, index]]
        leg.result, tensor.entry_count = tensor.entry_count, tensor.entry_count * leg.dimension
        builder.labels[tensor.label_start + index] = leg.label
        builder.strides[tensor.label_start + index] = leg.result
    tensor.label_stop = counts.label_count = tensor.label_start + kept_count
    tensor.term_count = step.term_count


@jitable
def _write_loops(
    builder: ProgramBuilder,
    step: Record,
    leg_count: int,
    kept_count: int,
    inner_span: int,
    row_count: int,
    term_count: int,
) -> None:
    """Divide the legs of `step` between its three loops, and choose the block length of each."""
    counts, legs = builder.counts[0], builder.legs
    loops, keys, members = builder.loops[counts.step_count], builder.scratch[1], builder.scratch[2]
    # `contiguous_length` entries have the same layout in the left operand and in the result, and
    # `run_length` of them are on free legs of the left operand.
    run_length = contiguous_length = 1
    for index in range(kept_count):
        leg = legs[builder.scratch[0, index]]
        if leg.left == run_length == leg.result and leg.role == LEFT_FREE:
            run_length *= leg.dimension
        if leg.left == contiguous_length == leg.result:
            contiguous_length *= leg.dimension
        if leg.result < inner_span and (run_length < TILE_ENTRIES or step.kernel == TINY):
            step.right_varies |= leg.role != LEFT_FREE
            leg.role = LEFT_FREE

    max_terms, max_rows = (16, 16) if step.right_varies else (128, 256)
    max_columns = min(inner_span, 2 * TILE_ENTRIES)
    if run_length >= TILE_ENTRIES:
        cached_columns = min(MAX_BLOCK_LENGTH, 2048 // term_count // TILE_ENTRIES * TILE_ENTRIES)
        max_columns = min(run_length, max(TILE_ENTRIES, cached_columns))
    if step.kernel == TINY:
        max_terms = max_columns = TINY_OPERATIONS
    # A batch axis is iterated last, so that one panel of the right operand serves many tiles,
    # unless the panel is cheap and that order would revisit the same pages.
    min_stride = PAGE_ENTRIES if row_count * term_count <= TILE_ENTRIES else MIN_RUN_LENGTH
    for loop_index in range(3):
        member_count = 0
        for index in range(leg_count):
            leg = legs[index]
            if max(leg.role - 1, 0) == loop_index:
                members[member_count], member_count = index, member_count + 1
                keys[index] = leg.left if loop_index == TERMS else leg.result
                is_outer = leg.result >= max(inner_span, run_length) and leg.left >= min_stride
                if leg.role == BATCH and is_outer:
                    keys[index] += step.entry_count
        sort_by_key(members, member_count, keys)
        limit = (
            max_columns if loop_index == COLUMNS else max_rows if loop_index == ROWS else max_terms
        )
        counts.axis_count = _write_loop(builder, loops[loop_index], member_count, limit)

    columns = loops[COLUMNS]
    is_unaligned = (columns.block_length | columns.tail_length) % MAX_LANES > 0
    step.is_streamed = step.entry_count >= MIN_STREAMED_ENTRIES and loops[TERMS].block_count == 1
    step.packs_left = (
        columns.block_length > contiguous_length
        or (row_count > 4 and term_count > 8)  # Rows a power of two apart would evict each other.
        or (step.left <= counts.input_count and is_unaligned)
    )


@jitable
def _write_matrix_axes(axes: Ints, start: int, legs: Records, leg_count: int) -> None:
    """Write the legs of each role as one axis, from `axes[start]` on."""
    for role in range(4):
        axes[start + role, LEFT] = axes[start + role, RIGHT] = axes[start + role, RESULT] = 1
        axes[start + role, SIZE] = compute_extent(legs, leg_count, role)
    for index in range(leg_count - 1, -1, -1):
        leg = legs[index]
        axis = start + leg.role
        axes[axis, LEFT], axes[axis, RIGHT], axes[axis, RESULT] = leg.left, leg.right, leg.result


@jitable
def _write_loop(builder: ProgramBuilder, loop: Record, member_count: int, max_length: int) -> int:
    """Write the legs in `builder.scratch[2]` as axes, in blocks of at most `max_length` indices.

    Legs that are adjacent in all three tensors become one axis. Returns the next free axis.
    """
    axes, legs, members = builder.axes, builder.legs, builder.scratch[2]
    loop.start = loop.split = axis = builder.counts[0].axis_count
    loop.block_length = loop.tail_length = loop.block_count = 1
    index = 0
    while index < member_count:
        leg = legs[members[index]]
        size, scale, index = leg.dimension, 1, index + 1
        while index < member_count:
            outer = legs[members[index]]
            if not is_adjacent(outer, leg, size) or outer.result != size * leg.result:
                break
            size, index = size * outer.dimension, index + 1
        while size > 1:
            length = min(size, max_length // loop.block_length) if loop.split == axis else 1
            axes[axis, LEFT], axes[axis, RIGHT] = scale * leg.left, scale * leg.right
            axes[axis, RESULT], axes[axis, SIZE] = (
                scale * leg.result,
                length if length > 1 else size,
            )
            axis += 1
            if length == 1:
                loop.block_count *= size
                break
            loop.split, loop.tail_length = axis, loop.block_length * ((size - 1) % length + 1)
            loop.block_length *= length
            size, scale = -(-size // length), length
    loop.stop = axis
    return axis
