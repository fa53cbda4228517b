"""The allocation of intermediate tensors in one arena. Each function returns the arena's size."""

import numpy as np

from nfg.backends.cpu.program import MAX_LANES, pad_to_lanes
from nfg.runtime.arrays import Ints, Records
from nfg.runtime.jit import jitable, lazy_jit

MAX_GAPS = 256
"""Beyond this number of gaps the smallest is discarded, to bound the search."""


@lazy_jit
def allocate_on_stacks(steps: Records, first_result: int) -> int:
    """Allocate the results of a forward pass, each of which is read once, with no fragmentation.

    The arena is two stacks that grow towards each other. The operands of a step are on top of one
    stack, and its result is pushed on the other.
    """
    for index in range(len(steps) - 1, -1, -1):
        for operand in (steps[index].left, steps[index].right):
            if operand >= first_result:
                steps[operand - first_result].offset = ~steps[index].offset
    low = high = size = 0
    for index in range(len(steps) - 1):
        step, freed = steps[index], 0
        for operand in (step.left, step.right):
            if operand >= first_result:
                freed += pad_to_lanes(steps[operand - first_result].entry_count)
        length = pad_to_lanes(step.entry_count)
        size = max(size, low + high + length)
        if step.offset < 0:
            step.offset, high, low = -high - length, high + length, low - freed
        else:
            step.offset, low, high = low, low + length, high - freed
    for index in range(len(steps)):
        if steps[index].offset < 0:
            steps[index].offset += size
    return size + MAX_LANES


def allocate_persistent(steps: Records, step_indices: Ints, arena_size: int) -> int:
    """Move the results of `step_indices` past the first `arena_size` entries."""
    lengths = -(-steps["entry_count"][step_indices] // MAX_LANES) * MAX_LANES
    steps["offset"][step_indices] = arena_size + lengths.cumsum() - lengths
    return arena_size + int(lengths.sum()) + MAX_LANES


def allocate_best_fit(steps: Records, first_result: int) -> int:
    """Allocate results that may be read many times, each in the smallest gap that holds it."""
    gaps = np.empty((MAX_GAPS + 1, 2), np.int64)
    return _allocate_best_fit(steps, first_result, np.arange(len(steps)), gaps)


@lazy_jit
def _allocate_best_fit(steps: Records, first_result: int, last_use: Ints, gaps: Ints) -> int:
    """Allocate each result from `gaps`: rows of a start and a stop, the first unbounded."""
    for index in range(len(steps)):
        for operand in (steps[index].left, steps[index].right):
            if operand >= first_result:
                last_use[operand - first_result] = index
    gaps[0, 0], gaps[0, 1], gap_count, size = 0, 1 << 62, 1, 0
    for index in range(len(steps)):
        step = steps[index]
        if not step.is_output and step.entry_count:
            gap = _find_smallest_gap(gaps, gap_count, pad_to_lanes(step.entry_count))
            step.offset, gaps[gap, 0] = gaps[gap, 0], gaps[gap, 0] + pad_to_lanes(step.entry_count)
            size = max(size, gaps[gap, 0])
            if gaps[gap, 0] == gaps[gap, 1]:
                gap_count = _remove_gap(gaps, gap_count, gap)
        for source in (step.left - first_result, step.right - first_result, index):
            if source >= 0 and last_use[source] == index and not steps[source].is_output:
                length = pad_to_lanes(steps[source].entry_count)
                gap_count = _add_gap(gaps, gap_count, steps[source].offset, length)
    return size + MAX_LANES


@jitable
def _find_smallest_gap(gaps: Ints, gap_count: int, min_length: int) -> int:
    best = 0
    for gap in range(1, gap_count):
        if min_length <= gaps[gap, 1] - gaps[gap, 0] < gaps[best, 1] - gaps[best, 0]:
            best = gap
    return best


@jitable
def _remove_gap(gaps: Ints, gap_count: int, gap: int) -> int:
    gaps[gap, 0], gaps[gap, 1] = gaps[gap_count - 1, 0], gaps[gap_count - 1, 1]
    return gap_count - 1


@jitable
def _add_gap(gaps: Ints, gap_count: int, start: int, length: int) -> int:
    """Add a gap, merged with its neighbors, and return the new number of gaps."""
    if not length:
        return gap_count
    stop = start + length
    for gap in range(gap_count - 1, 0, -1):
        if gaps[gap, 1] == start or gaps[gap, 0] == stop:
            start, stop = min(start, gaps[gap, 0]), max(stop, gaps[gap, 1])
            gap_count = _remove_gap(gaps, gap_count, gap)
    if gaps[0, 0] == stop:
        gaps[0, 0] = start
        return gap_count
    gaps[gap_count, 0], gaps[gap_count, 1] = start, stop
    if gap_count < MAX_GAPS:
        return gap_count + 1
    return _remove_gap(gaps, gap_count + 1, _find_smallest_gap(gaps, gap_count + 1, 0))
