"""Overflow and underflow prevention, with one binary exponent for each tensor.

Each slot has bounds on the binary exponents of its non-zero entries, which are propagated through
each step in constant time. Only when the bounds cannot prove a step safe are its operands scanned
and, if necessary, multiplied by a power of two, which is exact. If that is not sufficient, the run
fails and the caller selects a wider number format.
"""

from nfg.runtime.arrays import make_record_dtype
from nfg.runtime.jit import jitable
from nfg.runtime.jit.aliases import KernelValue, Record
from nfg.runtime.jit.intrinsics import as_pointer, compute_power_of_two, get_magnitude_bits

SLOT_DTYPE = make_record_dtype(
    address=int, entries=int, low=int, high=int, exponent=int, is_measured=int
)
"""A tensor: `entries` values stored from `address`, times `2 ** exponent`. `low` and `high` bound
the binary exponents of the stored non-zero values."""

_MAX_INT64 = (1 << 63) - 1


@jitable
def measure_exponent_bounds(slot: Record, zero: KernelValue) -> None:
    """Set tight bounds on `slot`. `high` exceeds 1024 for a NaN, or an inf other than `zero`."""
    values, max_bits, min_bits = as_pointer(slot.address, zero), 0, _MAX_INT64
    for index in range(slot.entries):
        bits = get_magnitude_bits(values[index]) if values[index] != zero else 0
        # Subtracting 1 wraps a 0 to the maximum, which excludes it from the minimum.
        max_bits, min_bits = max(max_bits, bits), min(min_bits, bits - 1 & _MAX_INT64)
    slot.low = (min_bits >> 52) - 1023 if max_bits else 0
    slot.high = (max_bits >> 52) - 1021 if max_bits else 0


@jitable
def center_exponents(slot: Record, zero: KernelValue, tolerance: int) -> None:
    """Rescale `slot` to center its measured bounds on 0, if the shift exceeds `tolerance`."""
    shift = (slot.low + slot.high) // 2
    if abs(shift) > tolerance:
        values, factor = as_pointer(slot.address, zero), compute_power_of_two(-shift)
        for index in range(slot.entries):
            values[index] *= factor
        slot.low, slot.high = slot.low - shift, slot.high - shift
        slot.exponent += shift


@jitable
def propagate_exponent_bounds(
    result: Record, left: Record, right: Record, term_count: int, max_exponent: int
) -> bool:
    """Bound `result`, whose entries are sums of `term_count` products of `left` and `right`.

    Returns whether the bounds are within `max_exponent`. Cancellation can leave an entry below the
    lower bound, but its underflow error is then smaller than its existing rounding error.
    """
    result.low, result.high = left.low + right.low, left.high + right.high
    result.high += (get_magnitude_bits(term_count - 0.5) >> 52) - 1022
    result.exponent = left.exponent + right.exponent
    return -max_exponent <= result.low and result.high <= max_exponent
