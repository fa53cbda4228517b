"""The number formats of the CPU kernels."""

import functools
import math
from typing import NamedTuple

import numpy as np

from nfg.backends.base import CostModel
from nfg.backends.cpu.arithmetic import multiply_add, normalize_accumulator
from nfg.numeric.aliases import Entry
from nfg.numeric.scaled import ZERO_EXPONENT
from nfg.numeric.semirings import LOG, SEMIRINGS, SUM_PRODUCT, Semiring
from nfg.runtime.arrays import Array, DType
from nfg.runtime.jit import lazy_jit
from nfg.runtime.jit.intrinsics import as_pointer

SCALAR_SLOWDOWN = 30
"""The slowdown of a step that cannot use vector instructions."""


class CpuFormat(NamedTuple):
    """A semiring on one dtype. The first five fields are arguments of the kernels."""

    algebra: Array
    """A record of the semiring's one, in a field named after the semiring, and its parameters."""
    zero_entry: Entry
    zero_float: Entry
    """The zero that the range checks skip. Formats with no range checks have a placeholder."""
    max_exponent: int
    """The largest binary exponent allowed, or 0 if the range is not checked."""
    is_tensor_scaled: bool
    host_dtype: DType
    cost_model: CostModel
    uses_blas: bool = False
    program_key: str = "cpu"

    @property
    def semiring_name(self) -> str:
        """The name of the semiring."""
        return next(iter(self.algebra.dtype.fields or ()))

    @property
    def zero(self) -> Entry:
        """The mantissa of the semiring's zero."""
        return 0 if self.host_dtype.names else self.zero_entry

    @property
    def is_scaled(self) -> bool:
        """Whether results have an exponent, for the tensor or for each entry."""
        return self.is_tensor_scaled or self.host_dtype.names is not None

    def add_on_host(self, total: Array, values: Array) -> Array:
        """Return the semiring sum of two arrays of mantissas. It may overwrite `total`."""
        if self.is_scaled:
            return SEMIRINGS[self.semiring_name].add(total, values)
        total = np.require(total, requirements="W")
        _accumulate_values(self.algebra, total, values)
        return total


@functools.cache
def get_float_format(semiring: Semiring, dtype: DType) -> CpuFormat:
    """Return the format for `dtype`: a float, a complex, or a record of mantissa and exponent."""
    if dtype.names:
        algebra, zero = np.array([((0.5, 1),)], [(semiring.name, dtype)]), dtype[0].type(0)
        cost_model = CostModel(dtype.itemsize, slowdown=SCALAR_SLOWDOWN)
        return CpuFormat(algebra, (zero, ZERO_EXPONENT), 0.0, 0, False, dtype, cost_model)
    algebra, zero = np.array([(semiring.one,)], [(semiring.name, dtype)]), dtype.type(semiring.zero)
    limits = np.finfo(dtype)
    margin = limits.nmant + 12 if semiring.scales else 24  # for rounding, or for long sums
    cost_model = CostModel(dtype.itemsize, slowdown=SCALAR_SLOWDOWN if semiring is LOG else 1)
    max_exponent, uses_blas = limits.maxexp - margin, semiring is SUM_PRODUCT
    return CpuFormat(
        algebra, zero, zero, max_exponent, semiring.scales, dtype, cost_model, uses_blas
    )


def create_modular_format(modulus: int, tolerances: tuple[float, float] | None = None) -> CpuFormat:
    """Return the format of integers in float64, modulo `modulus` < 2^44, or unreduced if it is 0.

    With a relative and an absolute tolerance, the integers are the imaginary parts of complex
    numbers, and count the minima of the real parts.
    """
    is_counting = tolerances is not None
    name, zero, one = ("min-count", math.inf + 0j, 1j) if is_counting else ("modular", 0.0, 1.0)
    dtype = np.dtype(type(one))
    fields = [(name, dtype), *((x, float) for x in ("modulus", "inverse", "relative", "absolute"))]
    algebra = np.array([(one, modulus, modulus and 1 / modulus, *(tolerances or (0, 0)))], fields)
    cost_model = CostModel(dtype.itemsize, slowdown=SCALAR_SLOWDOWN if is_counting else 3)
    return CpuFormat(algebra, zero, 0.0, 0, False, dtype, cost_model)


@lazy_jit
def _accumulate_values(algebra: Array, total: Array, values: Array) -> None:
    """Add `values` to `total` in the semiring of `algebra`."""
    one = as_pointer(algebra.ctypes.data, total[0])[0]
    for index in range(len(total)):
        accumulator = multiply_add(algebra, total[index], values[index], one)
        total[index] = normalize_accumulator(algebra, accumulator)
