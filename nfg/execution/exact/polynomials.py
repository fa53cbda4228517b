"""Polynomials, contracted as integers.

The value of a polynomial at a large enough power of two has its coefficients as digits (Kronecker
substitution), so one exact contraction gives all of them.
"""

import functools
import math
from fractions import Fraction

import numpy as np

from nfg.errors import RangeError
from nfg.execution.contraction import Contraction
from nfg.execution.exact.integers import (
    bound_result_bits,
    clear_denominators,
    compute_integer_value,
)
from nfg.execution.forward import contract_objects
from nfg.numeric.aliases import ContractionResult, Entry
from nfg.numeric.complex_fraction import ComplexFraction
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import Semiring
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Array, Ints, compute_offsets, make_object_array

MAX_PACKED_BITS = 1 << 22
"""A polynomial that would need a longer integer is contracted as its terms instead."""

_REAL_TYPES = {int, bool, Fraction, float}


def contract_polynomials(
    contraction: Contraction, tables: Tables, semiring: Semiring
) -> ContractionResult:
    """Return a `Polynomial` for each entry of the result. A number is a constant polynomial."""
    tables, degree = tables.select_tensors(slice(None)), semiring.degree
    entries = [Polynomial.of(value).coefficients for value in tables.values.tolist()]
    term_offsets = compute_offsets([len(terms) for terms in entries])
    term_entries = np.arange(len(entries)).repeat(np.diff(term_offsets))
    coefficients = make_object_array(value for terms in entries for value in terms.values())
    terms = Tables(coefficients, term_offsets[tables.starts], term_offsets[tables.stops])

    def sum_terms(values: Array) -> Tables:
        return tables._replace(values=_sum_segments(term_entries, values, len(entries)))

    # Each table is divided by its lowest power, so that no power is negative.
    powers, min_power, power_range = make_object_array(x for terms in entries for x in terms), 0, 0
    for start, stop in zip(terms.starts.tolist(), terms.stops.tolist(), strict=True):
        shift = min(powers[start:stop], default=0)
        powers[start:stop] -= shift
        min_power, power_range = min_power + shift, power_range + max(powers[start:stop], default=0)
    step = math.gcd(*powers) or 1
    kept_range = power_range if degree is None else max(min(power_range, degree - min_power), 0)
    digit_count, coefficient_types = kept_range // step + 1, set(map(type, coefficients))

    if coefficient_types <= _REAL_TYPES:
        integers, denominator = clear_denominators(terms)
        digit_bits = bound_result_bits(contraction, sum_terms(abs(integers.values))) // 8 * 8 + 16
        if digit_bits * max(digit_count, max(powers, default=0) // step) <= MAX_PACKED_BITS:
            packed = sum_terms(integers.values << powers // step * digit_bits)
            bit_count = digit_bits * (power_range // step + 1)
            value = compute_integer_value(contraction, packed, bit_count, digit_bits * digit_count)

            def unpack_polynomial(integer: int) -> Polynomial:
                digits = _extract_digits(integer, digit_bits, digit_count)
                values = (_divide_coefficient(x, denominator, coefficient_types) for x in digits)
                polynomial = Polynomial({min_power + step * i: x for i, x in enumerate(values)})
                return polynomial.truncated(degree)

            return np.frompyfunc(unpack_polynomial, 1, 1)(np.asarray(value, object))

    has_floats = coefficient_types <= {*_REAL_TYPES, complex} and coefficient_types & {
        float,
        complex,
    }
    if uses_fractions := bool(has_floats) and not _is_in_float_range(terms):
        coefficients = make_object_array(map(ComplexFraction.from_number, coefficients))
    monomials = (Polynomial({x: y}) for x, y in zip(powers, coefficients, strict=True))
    shifted_semiring = Semiring.polynomials(None if degree is None else degree - min_power)
    shifted = sum_terms(make_object_array(monomials))
    result: Entry = np.asarray(contract_objects(contraction, shifted, shifted_semiring), object)
    if uses_fractions:
        result = np.frompyfunc(functools.partial(_round_coefficients, coefficient_types), 1, 1)(
            result
        )
    return semiring.multiply(result, Polynomial({min_power: 1}))


def _is_in_float_range(terms: Tables) -> bool:
    """Return whether all products of a coefficient per table, and their sum, are normal floats."""
    logs = Scaled.of(terms.values).log_abs()
    tables = [logs[start:stop] for start, stop in zip(terms.starts, terms.stops, strict=True)]
    return bool(sum(abs(x).max(initial=0) + math.log1p(len(x)) for x in tables) < 700)


def _round_coefficients(input_types: set[type], polynomial: Entry) -> Polynomial:
    def round_coefficient(value: Entry) -> Entry:
        if not value.imag:
            return _divide_coefficient(
                *Fraction(value.real).as_integer_ratio(), input_types | {float}
            )
        if abs(Scaled.of(max(abs(value.real), abs(value.imag))).exponent) > 1020:
            raise RangeError("a complex coefficient of Z is outside the range of float64")
        return complex(value.real, value.imag)

    terms = Polynomial.of(polynomial).coefficients
    return Polynomial({power: round_coefficient(value) for power, value in terms.items()})


def _sum_segments(segment_ids: Ints, values: Array, segment_count: int) -> Array:
    sums = np.zeros(segment_count, object)
    np.add.at(sums, segment_ids, values)
    return sums


def _extract_digits(integer: int, digit_bits: int, digit_count: int) -> list[int]:
    """Return the lowest `digit_count` balanced digits of `integer` in base 2 ** `digit_bits`."""
    digit_bytes, half = digit_bits // 8, 1 << digit_bits - 1
    bias = int.from_bytes(half.to_bytes(digit_bytes) * digit_count)
    biased = (integer + bias) & (1 << digit_bits * digit_count) - 1
    data = biased.to_bytes(digit_bytes * digit_count, "little")
    starts = range(0, len(data), digit_bytes)
    return [int.from_bytes(data[x : x + digit_bytes], "little") - half for x in starts]


def _divide_coefficient(
    numerator: int, denominator: int, input_types: set[type]
) -> int | float | Fraction:
    """Return the quotient in the type of the inputs. One outside float64 stays a fraction."""
    if float in input_types and abs(numerator.bit_length() - denominator.bit_length()) < 1020:
        return numerator / denominator
    return Fraction(numerator, denominator) if input_types & {float, Fraction} else numerator
