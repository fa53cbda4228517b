"""Operations for kernels that run interpreted, compiled on scalars, or compiled on SIMD vectors.

After `as_pointers`, each element of a two-dimensional array is a vector with one lane for each row
of a batch. A vector has the arithmetic operators of a float, and `select_if_less` replaces `if`.
The functions here are the interpreted versions; `simd.py` has the compiled ones.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from nfg.runtime import jit
from nfg.runtime.arrays import Array
from nfg.runtime.jit.aliases import KernelValue, NumbaType

BATCH_LANE_COUNT = 16
"""The number of lanes of the default vector type."""
STEP_SECONDS = 5e-6
"""The approximate time that the interpreter takes for one entry of a message or a table."""


def vector_jit[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Apply `lazy_jit` to `function`, for callers that have no NumPy fallback of their own.

    Interpreted calls ignore floating-point errors, as compiled calls do, and their time counts
    toward activating the compiler.
    """
    kernel = jit.lazy_jit(function)

    @functools.wraps(function)
    def call_kernel(*args: P.args, **kwargs: P.kwargs) -> R:
        if jit.is_active():
            return kernel(*args, **kwargs)
        with jit.measure_interpreted_time(), np.errstate(all="ignore"):
            return kernel(*args, **kwargs)

    return call_kernel


def activate_jit_if_faster(step_count: float) -> None:
    """Activate the compiler if loading it is faster than interpreting `step_count` steps."""
    if step_count * STEP_SECONDS > jit.LOAD_SECONDS:
        jit.activate()


def allocate_vectors(length: int, lane_count: int, dtype: DTypeLike = np.float64) -> Array:
    """Allocate `length` scalars of `dtype` if `lane_count` is 1, or aligned float64 vectors."""
    if lane_count == 1:
        return np.empty(length, dtype)
    buffer = np.empty((length + 1) * lane_count)
    padding = -buffer.ctypes.data // 8 % lane_count
    return buffer[padding : padding + length * lane_count].reshape(length, lane_count)


def as_pointers[T](arrays: T, vector_type: NumbaType = None) -> T:
    """Return the tuple `arrays`, with each array replaced by a pointer in compiled code.

    A pointer takes no negative index. A two-dimensional array must come from `allocate_vectors`,
    and becomes a pointer to `vector_type`, which by default has `BATCH_LANE_COUNT` lanes.
    """
    return arrays


def select_if_less(
    x: KernelValue, y: KernelValue, if_less: KernelValue, otherwise: KernelValue
) -> KernelValue:
    """Return `if_less` in the lanes where `x < y`, and `otherwise` in the others."""
    return if_less if x < y else otherwise


def select_max(x: KernelValue, y: KernelValue) -> KernelValue:
    """Return the maximum of `x` and `y` in each lane, or `x` if either is NaN."""
    return y if x < y else x


def select_min(x: KernelValue, y: KernelValue) -> KernelValue:
    """Return the minimum of `x` and `y` in each lane, or `y` if either is NaN."""
    return x if x < y else y


def reduce_max(x: KernelValue) -> float:
    """Return the maximum over the lanes of `x`."""
    return x
