"""Semiring arithmetic in compiled code.

Each kernel is written once. Its operations are selected by the types of two arguments: `algebra`,
whose type names a semiring, and the values being contracted. Numba can cache a kernel that
dispatches on types, but not one that takes functions as arguments.
"""

import functools
import math
from collections.abc import Callable

from numba import types
from numba.extending import overload

from nfg.backends.cpu.simd import get_semiring_name, multiply_add_vectors
from nfg.numeric.scaled import ZERO_EXPONENT
from nfg.numeric.semirings import SEMIRINGS, add_optima
from nfg.runtime.jit import jitable
from nfg.runtime.jit.aliases import AlgebraArray, KernelValue, NumbaType
from nfg.runtime.jit.compilation import JIT_OPTIONS
from nfg.runtime.jit.intrinsics import compute_power_of_two, get_magnitude_bits
from nfg.runtime.jit.simd import SimdVector, fused_multiply_add

type _Implementation = Callable[..., KernelValue]

_ROUNDING_OFFSET = 1.5 * 2.0**52
"""Adding and then subtracting this rounds a float64 to the nearest integer."""

_overload = functools.partial(overload, jit_options=JIT_OPTIONS, strict=False)


def multiply_add(
    algebra: AlgebraArray, total: KernelValue, left: KernelValue, right: KernelValue
) -> KernelValue:
    """Return `total + left * right` in the semiring of `algebra`."""


@_overload(multiply_add)
def _overload_multiply_add(
    algebra: NumbaType, total: NumbaType, left: NumbaType, right: NumbaType
) -> _Implementation:
    name = get_semiring_name(algebra)
    if name == "modular":
        return _multiply_add_residues
    if name == "min-count":
        return _multiply_add_optima
    if isinstance(total, SimdVector):
        return lambda algebra, total, left, right: multiply_add_vectors(algebra, total, left, right)
    add, multiply = SEMIRINGS[name].add, SEMIRINGS[name].multiply
    if isinstance(total, types.Number):
        return lambda algebra, total, left, right: add(total, multiply(left, right))

    def multiply_add_scaled(
        algebra: AlgebraArray, total: KernelValue, left: KernelValue, right: KernelValue
    ) -> KernelValue:
        exponent = left[1] + right[1]
        max_exponent = max(total[1], exponent)
        addend = total[0] * compute_power_of_two(max(total[1] - max_exponent, -1023))
        product = left[0] * right[0] * compute_power_of_two(max(exponent - max_exponent, -1023))
        return add(addend, product), max_exponent

    return multiply_add_scaled


def _multiply_add_residues(
    algebra: AlgebraArray, total: KernelValue, left: KernelValue, right: KernelValue
) -> KernelValue:
    return fused_multiply_add(_multiply_modulo(algebra, left, right), 1.0, total)


def _multiply_add_optima(
    algebra: AlgebraArray, total: complex, left: complex, right: complex
) -> complex:
    """Multiply and add min-count values, stored as `complex(cost, residue of the count)`."""
    product = left.real + right.real, _multiply_modulo(algebra, left.imag, right.imag)
    tolerances = algebra[0].relative, algebra[0].absolute
    return complex(*add_optima((total.real, total.imag), product, tolerances))


@jitable
def _multiply_modulo(algebra: AlgebraArray, x: KernelValue, y: KernelValue) -> KernelValue:
    """Return an integer of small magnitude that is congruent to `x * y`.

    The result is exact, because a fused multiply-add recovers the rounding error of the product.
    """
    rounded = fused_multiply_add(x, y, -0.0)
    error = fused_multiply_add(x, y, fused_multiply_add(rounded, -1.0, -0.0))
    offset_quotient = fused_multiply_add(rounded, algebra[0].inverse, _ROUNDING_OFFSET)
    quotient = fused_multiply_add(offset_quotient, 1.0, -_ROUNDING_OFFSET)
    remainder = fused_multiply_add(quotient, -algebra[0].modulus, rounded)
    return fused_multiply_add(remainder, 1.0, error)


def normalize_accumulator(algebra: AlgebraArray, total: KernelValue) -> KernelValue:
    """Return the completed sum `total` with its residue reduced or its mantissa normalized."""


@_overload(normalize_accumulator)
def _overload_normalize_accumulator(algebra: NumbaType, total: NumbaType) -> _Implementation:
    name = get_semiring_name(algebra)
    if name == "modular":
        return lambda algebra, total: _multiply_modulo(algebra, total, 1.0)
    if name == "min-count":
        return lambda algebra, total: complex(
            total.real, _multiply_modulo(algebra, total.imag, 1.0)
        )
    if isinstance(total, types.BaseTuple):
        return _normalize_scaled
    return lambda algebra, total: total


def _normalize_scaled(algebra: AlgebraArray, total: KernelValue) -> KernelValue:
    bits = get_magnitude_bits(total[0])
    shift = (bits >> 52) - 1022
    return total[0] * compute_power_of_two(-shift), total[1] + shift if bits else ZERO_EXPONENT


def exceeds_fraction(
    algebra: AlgebraArray, partial_sum: KernelValue, total: KernelValue, fraction: float
) -> KernelValue:
    """Return whether the weight `partial_sum` is greater than `fraction` of the weight `total`."""


@_overload(exceeds_fraction)
def _overload_exceeds_fraction(
    algebra: NumbaType, partial_sum: NumbaType, total: NumbaType, fraction: NumbaType
) -> _Implementation:
    if isinstance(total, types.BaseTuple):
        return lambda algebra, partial_sum, total, fraction: (
            partial_sum[0] * compute_power_of_two(max(partial_sum[1] - total[1], -1023))
            > fraction * total[0]
        )
    if SEMIRINGS[get_semiring_name(algebra)].scales:
        return lambda algebra, partial_sum, total, fraction: partial_sum > fraction * total
    return lambda algebra, partial_sum, total, fraction: (
        fraction < 1 and math.exp(partial_sum - total) > fraction
    )
