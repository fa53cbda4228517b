"""The loops that compute a step, for every semiring and dtype.

A tiled step is organized like a matrix product (Goto and van de Geijn, 2008), with tables of
offsets instead of strides (Matthews, 2018): blocks of the operands are copied into panels that
stay in cache, and a few rows of the result are accumulated in registers.
"""

from nfg.backends.cpu.arithmetic import multiply_add, normalize_accumulator
from nfg.backends.cpu.layout import MIN_RUN_LENGTH
from nfg.backends.cpu.program import (
    COLUMNS,
    LEFT,
    MAX_BLOCK_LENGTH,
    MAX_LANES,
    RESULT,
    RIGHT,
    ROWS,
    SIZE,
    TERMS,
    list_offsets,
    pad_to_lanes,
)
from nfg.backends.cpu.simd import broadcast_scalar, get_lane_count, load_vector, store_vector
from nfg.numeric.aliases import Entry
from nfg.runtime.arrays import Array, Ints, Records
from nfg.runtime.jit import jitable
from nfg.runtime.jit.aliases import Pointer, Record
from nfg.runtime.jit.intrinsics import as_pointer, offset_pointer

type Block = tuple[int, int, int, int]
"""The offsets of a block in the left operand, the right operand and the result, and its length."""

# The start of each table of offsets in a thread's scratch memory.
_TABLE_STARTS = range(0, 8 * MAX_BLOCK_LENGTH, MAX_BLOCK_LENGTH)
_COLUMNS_LEFT, _COLUMNS_RIGHT, _ROWS_RIGHT, _ROWS_RESULT = _TABLE_STARTS[:4]
_TERMS_LEFT, _TERMS_RIGHT, _TERMS_PANEL, _DIGITS = _TABLE_STARTS[4:]
TABLE_BYTES = 8 * 8 * MAX_BLOCK_LENGTH
PANEL_ENTRIES = 3 << 14
"""A thread's scratch memory holds eight tables of offsets, followed by the two panels."""


@jitable
def run_tiny(
    algebra: Array,
    zero: Entry,
    step: Record,
    offsets: Pointer,
    left: Pointer,
    right: Pointer,
    out: Pointer,
) -> None:
    """Compute `step` from its listed `offsets`."""
    entry_count, term_count = step.entry_count, step.term_count
    terms = offset_pointer(offsets, 2 * entry_count)
    for entry in range(entry_count):
        x = offset_pointer(left, offsets[entry])
        y = offset_pointer(right, offsets[entry_count + entry])
        total = zero
        for term in range(term_count):
            total = multiply_add(algebra, total, x[terms[term]], y[terms[term_count + term]])
        out[entry] = normalize_accumulator(algebra, total)


@jitable
def run_tiles(
    algebra: Array,
    zero: Entry,
    step: Record,
    loops: Records,
    axes: Ints,
    operands: tuple[Pointer, Pointer, Pointer],
    scratch_address: int,
    start: int,
    stop: int,
) -> None:
    """Compute the tiles from `start` to `stop`. A tile is a block of rows by a block of columns."""
    left, right, out = operands
    columns, rows, terms = loops[COLUMNS], loops[ROWS], loops[TERMS]
    tables, pitch = as_pointer(scratch_address, 0), pad_to_lanes(columns.block_length)
    left_panel = as_pointer(scratch_address + TABLE_BYTES, zero)
    right_panel = offset_pointer(left_panel, pitch * terms.block_length)
    left_run, right_run = _fill_tables(step, loops, axes, tables)
    digits = offset_pointer(tables, _DIGITS)
    for term_block in range(terms.block_count):
        term_left, term_right, _, depth = _seek_block(axes, terms, term_block, digits)
        column_block, packed_offset, packed_width = columns.block_count, -1, 0
        for tile in range(start, stop):
            if column_block == columns.block_count:
                row_block, column_block = divmod(tile, columns.block_count)
                _, row_right, row_out, height = _seek_block(axes, rows, row_block, digits)
                block, packed_offset = _seek_block(axes, columns, column_block, digits), -1
            column_left, column_right, column_out, width = block
            block, column_block = _advance_block(axes, columns, block, digits), column_block + 1

            x = offset_pointer(left, term_left + column_left)
            if step.packs_left:
                _pack_panel(algebra, left_panel, pitch, x, tables, (depth, width, left_run))
                x = left_panel
            if column_right != packed_offset or width > packed_width:
                packed_offset, packed_width = column_right, width
                for row in range(height):
                    offset = term_right + row_right + column_right + tables[_ROWS_RIGHT + row]
                    y = offset_pointer(right, offset)
                    if step.right_varies:
                        panel = offset_pointer(right_panel, row * depth * pitch)
                        right_tables = offset_pointer(tables, MAX_BLOCK_LENGTH)
                        _pack_panel(
                            algebra, panel, pitch, y, right_tables, (depth, width, right_run)
                        )
                    else:
                        for term in range(depth):
                            right_panel[row * depth + term] = y[tables[_TERMS_RIGHT + term]]
            tensors = x, right_panel, offset_pointer(out, row_out + column_out)
            shape, right_pitch = (height, width, depth), pitch * step.right_varies
            zeros, modes = broadcast_scalar(algebra, zero), (term_block > 0, step.is_streamed != 0)
            _multiply_tile(algebra, zeros, modes, tensors, tables, shape, right_pitch)


@jitable
def _fill_tables(step: Record, loops: Records, axes: Ints, tables: Pointer) -> tuple[int, int]:
    """Fill the tables of offsets within a block.

    Returns the length of the contiguous runs of columns in each operand.
    """
    width, depth = loops[COLUMNS].block_length, loops[TERMS].block_length
    for table in range(6):
        if (table == 0 and not step.packs_left) or (table == 1 and not step.right_varies):
            continue
        loop, operand = loops[table // 2], table % 2 + (table // 2 == ROWS)
        list_offsets(axes, loop.start, loop.split, operand, tables, table * MAX_BLOCK_LENGTH)
    for term in range(depth):
        offset = tables[_TERMS_LEFT + term]
        tables[_TERMS_PANEL + term] = term * pad_to_lanes(width) if step.packs_left else offset
    left_run = _measure_run(offset_pointer(tables, _COLUMNS_LEFT), width * step.packs_left)
    return left_run, _measure_run(offset_pointer(tables, _COLUMNS_RIGHT), width * step.right_varies)


@jitable
def _measure_run(offsets: Pointer, max_length: int) -> int:
    """Return the length of the prefix 0, 1, 2, ... of `offsets`."""
    length = 0
    while length < max_length and offsets[length] == length:
        length += 1
    return length


@jitable
def _advance_block(axes: Ints, loop: Record, block: Block, digits: Pointer) -> Block:
    """Return the block after `block`, and increment the mixed-radix `digits` of its index."""
    left, right, result, length = block
    for axis in range(loop.split, loop.stop):
        digit = digits[axis - loop.split] + 1
        delta = 1 if digit < axes[axis, SIZE] else 1 - digit
        digits[axis - loop.split] += delta
        left += delta * axes[axis, LEFT]
        right += delta * axes[axis, RIGHT]
        result += delta * axes[axis, RESULT]
        if axis == loop.split:
            length = loop.tail_length if digit == axes[axis, SIZE] - 1 else loop.block_length
        if delta == 1:
            break
    return left, right, result, length


@jitable
def _seek_block(axes: Ints, loop: Record, index: int, digits: Pointer) -> Block:
    """Return the block `index` of `loop`, and set the mixed-radix `digits` of that index."""
    left = right = result = 0
    length = loop.block_length
    for axis in range(loop.split, loop.stop):
        index, digit = divmod(index, axes[axis, SIZE])
        digits[axis - loop.split] = digit
        left += digit * axes[axis, LEFT]
        right += digit * axes[axis, RIGHT]
        result += digit * axes[axis, RESULT]
        if axis == loop.split and digit == axes[axis, SIZE] - 1:
            length = loop.tail_length
    return left, right, result, length


@jitable
def _pack_panel(
    algebra: Array,
    panel: Pointer,
    pitch: int,
    source: Pointer,
    tables: Pointer,
    shape: tuple[int, int, int],
) -> None:
    """Set `panel[s * pitch + c]` to `source[terms[s] + columns[c]]`.

    `shape` is the depth, the width and the length of the contiguous runs of columns. The offsets
    are those of the left operand, or of the right one if `tables` is advanced by one table.
    """
    terms, columns = offset_pointer(tables, _TERMS_LEFT), offset_pointer(tables, _COLUMNS_LEFT)
    depth, width, run_length = shape
    if run_length >= MIN_RUN_LENGTH:
        for term in range(depth):
            for start in range(0, width, run_length):
                length, offset = min(run_length, width - start), terms[term] + columns[start]
                for column in range(0, length, get_lane_count(algebra, source[0])):
                    values = load_vector(algebra, source, offset + column, length - column)
                    store_vector(
                        panel, term * pitch + start + column, length - column, values, False
                    )
        return
    aligned_width = width - width % MIN_RUN_LENGTH
    for start in range(0, aligned_width, MIN_RUN_LENGTH):  # One cache line of the panel at a time.
        x = offset_pointer(columns, start)
        offsets = x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]
        for term in range(depth):
            line = offset_pointer(source, terms[term])
            target = offset_pointer(panel, term * pitch + start)
            for column in range(MIN_RUN_LENGTH):
                target[column] = line[offsets[column]]
    for column in range(aligned_width, width):
        line = offset_pointer(source, columns[column])
        for term in range(depth):
            panel[term * pitch + column] = line[terms[term]]


@jitable
def _multiply_tile(
    algebra: Array,
    zeros: Entry,
    modes: tuple[bool, bool],
    tensors: tuple[Pointer, Pointer, Pointer],
    tables: Pointer,
    shape: tuple[int, int, int],
    pitch: int,
) -> None:
    """Compute one tile, up to four rows at a time, and add it to the result if it `accumulates`.

    For each row and term, `right` holds `pitch` values, one for each column, or a single value if
    `pitch` is 0.
    """
    (left, right, out), (accumulates, is_streamed) = tensors, modes
    terms, rows = offset_pointer(tables, _TERMS_PANEL), offset_pointer(tables, _ROWS_RESULT)
    height, width, depth = shape
    lane_count, stride = get_lane_count(algebra, right[0]), depth * max(pitch, 1)
    for row in range(0, height, 4):
        extra_rows = height - row - 1
        for column in range(0, width, lane_count):
            length, target = width - column, offset_pointer(out, column)
            a = b = c = d = zeros
            if accumulates:
                a = load_vector(algebra, target, rows[row], length)
                b = load_vector(algebra, target, rows[row + min(extra_rows, 1)], length)
                c = load_vector(algebra, target, rows[row + min(extra_rows, 2)], length)
                d = load_vector(algebra, target, rows[row + min(extra_rows, 3)], length)
            if pitch:
                for term in range(depth):
                    x = load_vector(algebra, left, terms[term] + column, MAX_LANES)
                    y = offset_pointer(right, row * stride + term * pitch + column)
                    a = multiply_add(algebra, a, x, load_vector(algebra, y, 0, MAX_LANES))
                    if extra_rows > 0:
                        b = multiply_add(algebra, b, x, load_vector(algebra, y, stride, MAX_LANES))
                    if extra_rows > 1:
                        z = load_vector(algebra, y, 2 * stride, MAX_LANES)
                        c = multiply_add(algebra, c, x, z)
                    if extra_rows > 2:
                        z = load_vector(algebra, y, 3 * stride, MAX_LANES)
                        d = multiply_add(algebra, d, x, z)
            else:
                for term in range(depth):
                    x = load_vector(algebra, left, terms[term] + column, MAX_LANES)
                    y = offset_pointer(right, row * stride + term)
                    a = multiply_add(algebra, a, x, broadcast_scalar(algebra, y[0]))
                    if extra_rows > 0:
                        b = multiply_add(algebra, b, x, broadcast_scalar(algebra, y[stride]))
                    if extra_rows > 1:
                        c = multiply_add(algebra, c, x, broadcast_scalar(algebra, y[2 * stride]))
                    if extra_rows > 2:
                        d = multiply_add(algebra, d, x, broadcast_scalar(algebra, y[3 * stride]))
            store_vector(target, rows[row], length, normalize_accumulator(algebra, a), is_streamed)
            if extra_rows > 0:
                b = normalize_accumulator(algebra, b)
                store_vector(target, rows[row + 1], length, b, is_streamed)
            if extra_rows > 1:
                c = normalize_accumulator(algebra, c)
                store_vector(target, rows[row + 2], length, c, is_streamed)
            if extra_rows > 2:
                d = normalize_accumulator(algebra, d)
                store_vector(target, rows[row + 3], length, d, is_streamed)
