"""The steps that BLAS computes."""

import numpy as np

from nfg.backends.cpu.kernels import PANEL_ENTRIES
from nfg.backends.cpu.program import LEFT, RESULT, RIGHT, SIZE
from nfg.runtime.arrays import Array
from nfg.runtime.deadline import check_deadline, get_deadline

MAX_CALL_SECONDS = 0.5
"""Under a time limit, the longest predicted time of one BLAS call, which cannot be interrupted."""


def multiply_matrices(
    axes: list[list[int]], left: Array, right: Array | None, result: Array, seconds: float
) -> None:
    """Compute a MATRIX step with four `axes` on flat arrays, in a predicted time of `seconds`.

    If `right` is None, the step only sums `left`.
    """
    columns, batch, rows, terms = axes
    left = _view_axes(left, LEFT, batch, terms, columns)
    result = _view_axes(result, RESULT, batch, rows, columns)
    with np.errstate(all="ignore"):
        if right is not None:
            right = _view_axes(right, RIGHT, batch, rows, terms)
            _multiply_in_blocks(right, left, result, seconds if get_deadline() else 0.0)
        elif terms[SIZE] <= PANEL_ENTRIES:
            np.matmul(np.ones((1, terms[SIZE]), left.dtype), left, out=result)
        else:
            np.add.reduce(left, 1, out=result, keepdims=True)


def _view_axes(flat: Array, operand: int, *axes: list[int]) -> Array:
    strides = [axis[operand] * flat.itemsize for axis in axes]
    return np.ndarray([axis[SIZE] for axis in axes], flat.dtype, flat, 0, strides)


def _multiply_in_blocks(left: Array, right: Array, result: Array, seconds: float) -> None:
    """Compute a batched product, halved until the predicted `seconds` of a call are few enough."""
    if seconds <= MAX_CALL_SECONDS or result.size == 1:
        check_deadline()
        np.matmul(left, right, out=result)
        return
    axis = max(range(3), key=result.shape.__getitem__)
    left_halves = (left, left) if axis == 2 else np.array_split(left, 2, axis)
    right_halves = (right, right) if axis == 1 else np.array_split(right, 2, axis)
    for x, y, out in zip(left_halves, right_halves, np.array_split(result, 2, axis), strict=True):
        _multiply_in_blocks(x, y, out, seconds / 2)
