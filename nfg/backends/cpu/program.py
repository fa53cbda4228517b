"""A step list as loops over flat memory, the same for every semiring and dtype.

Every step computes `result[c, r] = sum over s of left[c, s] * right[c, r, s]`. Its columns c, rows
r and terms s each range over any number of axes, and an axis is a size with a stride in each of
the three tensors. No step transposes, and the number of axes is unlimited.
"""

from typing import NamedTuple

from nfg.runtime.arrays import Ints, Records, make_record_dtype
from nfg.runtime.jit import jitable

LEFT, RIGHT, RESULT, SIZE = range(4)
"""The columns of `LoopProgram.axes`: three strides and a size."""

COLUMNS, ROWS, TERMS = range(3)
"""The three loops of a step."""

TINY, TILED, MATRIX, SKIPPED = range(4)
"""The kernels. A MATRIX step is a TILED step whose layout BLAS supports. A visit is SKIPPED."""

STEP = make_record_dtype(
    kernel=int,
    left=int,
    right=int,
    entry_count=int,
    term_count=int,
    is_output=int,
    offset=int,  # of the result, in the output if `is_output` and otherwise in the arena
    table_start=int,  # TINY: in `LoopProgram.offsets`. MATRIX: the first of four axes.
    packs_left=int,  # TILED: whether tiles of the left operand are copied before use
    is_streamed=int,  # TILED: whether the result is written past the cache
    right_varies=int,  # TILED: whether the right operand changes along the columns of a tile
)

LOOP = make_record_dtype(
    start=int,  # The axes from `start` to `split` make up one block,
    split=int,  # and those from `split` to `stop` enumerate the blocks.
    stop=int,
    block_length=int,
    tail_length=int,  # the length of a block at the last index of the axis `split`
    block_count=int,
)

MAX_BLOCK_LENGTH = 1024
MAX_LANES = 16
"""Packed rows and the arena are padded to a multiple of this number of entries."""


class LoopProgram(NamedTuple):
    """The arrays that the kernels read."""

    steps: Records
    loops: Records
    """`loops[step, COLUMNS]`, `loops[step, ROWS]` and `loops[step, TERMS]`."""
    axes: Ints
    offsets: Ints
    """For each TINY step: the offsets of its columns and then of its terms, each first in the left
    operand and then in the right."""


@jitable
def list_offsets(
    axes: Ints, start: int, stop: int, operand: int, table: Ints, position: int
) -> int:
    """Write the offset in `operand` of each index over `axes[start:stop]`, the first axis fastest.

    The offsets go to `table` from `position` on. Returns the position after the last one.
    """
    table[position], length = 0, 1
    for axis in range(start, stop):
        stride, end = axes[axis, operand], position + length * axes[axis, SIZE]
        for index in range(position + length, end):
            table[index] = table[index - length] + stride
        length = end - position
    return position + length


@jitable
def pad_to_lanes(entry_count: int) -> int:
    """Round `entry_count` up to a multiple of `MAX_LANES`."""
    return -(-entry_count // MAX_LANES) * MAX_LANES
