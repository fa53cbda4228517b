"""Operations on flat arrays in which segment i is `values[offsets[i] : offsets[i + 1]]`."""

import numpy as np

from nfg.runtime.arrays import Array, Floats, Ints, concatenate_ranges


def list_segment_indices(offsets: Ints, segments: Ints) -> Ints:
    """Return the indices of the elements of `segments`, concatenated."""
    return concatenate_ranges(offsets[segments], offsets[segments + 1] - offsets[segments])


def reduce_segments(function: np.ufunc, values: Array, offsets: Ints) -> Array:
    """Reduce each segment of `values` by `function`. No segment may be empty."""
    segment_count = len(offsets) - 1
    if not segment_count:
        return values[:0]
    if len(values) == 2 * segment_count and (offsets[1:] - offsets[:-1] == 2).all():
        return function(values[::2], values[1::2])
    return function.reduceat(values, offsets[:-1])


def shift_log_values(
    logs: Floats, offsets: Ints, function: np.ufunc = np.maximum
) -> tuple[Floats, Floats]:
    """Subtract from each segment of `logs` its reduction by `function`, unless that is -inf.

    Returns the shifted values and the shift of each segment.
    """
    shifts = reduce_segments(function, logs, offsets)
    shifts[shifts == -np.inf] = 0
    return logs - shifts.repeat(np.diff(offsets), 0), shifts
