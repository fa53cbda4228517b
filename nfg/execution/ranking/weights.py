"""Exact values of table entries, and exact comparison of their products."""

import decimal
import math
import numbers
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nfg.numeric.aliases import Entry
from nfg.numeric.semirings import Entries
from nfg.runtime.arrays import DType

DECIMAL_DIGITS: dict[DType, int] = {np.dtype(np.float32): 6, np.dtype(np.float64): 12}
"""A float that has a decimal literal of at most this many digits represents that literal."""
FLOAT64_ERROR = 2.0**-51
ROUNDING_ERRORS: dict[DType, float] = {
    np.dtype(np.float32): 2.0**-23,
    np.dtype(np.float64): FLOAT64_ERROR,
}
"""The relative error that is assumed for any other float."""


class Weight(NamedTuple):
    """The positive number `coefficient * exp(exponent)`."""

    coefficient: Fraction = Fraction(1)
    exponent: Fraction = Fraction(0)
    error: float = 0.0
    """The rounding error of its logarithm, which is 0 for an exact input."""

    @classmethod
    def from_entry(cls, entry: Entry, kind: Entries) -> "Weight":
        """Convert `entry`, from a table of the specified `kind`. Its weight must be nonzero."""
        value, relative_error = parse_number(entry)
        if kind == "weights":
            error = relative_error and relative_error * (1 + abs(compute_log(value)))
            return cls(coefficient=value, error=error)
        error = relative_error and relative_error * abs(float(value))
        return cls(exponent=-value if kind == "costs" else value, error=error)


def parse_number(number: Entry) -> tuple[Fraction, float]:
    """Return the rational value of the finite `number`, and its relative rounding error."""
    if isinstance(number, numbers.Rational):
        return Fraction(int(number.numerator), int(number.denominator)), 0.0
    dtype: DType = np.dtype(np.float32 if isinstance(number, np.float32) else np.float64)
    value = float(number)
    if value.is_integer() and abs(value) <= 2 ** (np.finfo(dtype).nmant + 1):
        return Fraction(value), 0.0
    literal = f"{value:.{DECIMAL_DIGITS[dtype]}g}"
    if dtype.type(literal) == number:
        return Fraction(literal), 0.0
    return Fraction(value), ROUNDING_ERRORS[dtype]


def compute_log(value: Fraction) -> float:
    """Return the logarithm of the positive `value`, with a small relative error even near 1."""
    if 0.5 < value < 2:
        return math.log1p(value - 1)
    shift = value.numerator.bit_length() - value.denominator.bit_length()
    return math.log(value / Fraction(2) ** shift) + shift * math.log(2)


def compare_product(powers: Mapping[Weight, int], *, allow_rounding: bool = False) -> int:
    """Return the sign of the logarithm of the product of `weight ** power`.

    With `allow_rounding`, it is 0 if the errors of those weights could account for the logarithm.
    """
    coefficient, exponent = Fraction(1), Fraction(0)
    net_powers: dict[tuple[Fraction, Fraction, float], int] = defaultdict(int)
    for weight, power in powers.items():
        coefficient *= weight.coefficient**power
        exponent += weight.exponent * power
        if allow_rounding and weight.error:  # The errors of the costs c and -c cancel.
            key = weight.coefficient, abs(weight.exponent), weight.error
            net_powers[key] += -power if weight.exponent < 0 else power
    tolerance = sum(abs(power) * error for (*_, error), power in net_powers.items())
    if tolerance and abs(Fraction(compute_log(coefficient)) + exponent) <= tolerance:
        return 0
    return ExponentialSum({exponent: coefficient}).compute_difference_sign(ExponentialSum({0: 1}))


class ExponentialSum:
    """A sum of terms `coefficient * exp(exponent)`, with rational coefficients and exponents."""

    def __init__(self, coefficients: Mapping[Fraction | int, Fraction | int]) -> None:
        self.coefficients = {exponent: value for exponent, value in coefficients.items() if value}

    def __add__(self, other: "ExponentialSum") -> "ExponentialSum":
        total = defaultdict(int, self.coefficients)
        for exponent, coefficient in other.coefficients.items():
            total[exponent] += coefficient
        return ExponentialSum(total)

    def __mul__(self, other: "ExponentialSum") -> "ExponentialSum":
        product: dict[Fraction | int, Fraction | int] = defaultdict(int)
        for exponent, coefficient in self.coefficients.items():
            for other_exponent, other_coefficient in other.coefficients.items():
                product[exponent + other_exponent] += coefficient * other_coefficient
        return ExponentialSum(product)

    def compute_difference_sign(self, other: "ExponentialSum") -> int:
        """Return the sign of `self - other`.

        Exponentials of distinct rationals are linearly independent over the rationals, so a
        difference that has any term is not 0, and some finite precision determines its sign.
        """
        difference = (self + other * ExponentialSum({0: -1})).coefficients
        signs = {1 if coefficient > 0 else -1 for coefficient in difference.values()}
        if len(signs) < 2:
            return sum(signs)
        max_exponent, digits = max(difference), 30
        while True:
            with decimal.localcontext(decimal.Context(digits, Emax=decimal.MAX_EMAX)):
                terms, error = [], decimal.Decimal(0)
                for exponent, coefficient in difference.items():
                    shifted = _convert_to_decimal(exponent - max_exponent)
                    terms.append(_convert_to_decimal(coefficient) * shifted.exp())
                    error += abs(terms[-1]) * (len(difference) - shifted)
                if abs(total := sum(terms, decimal.Decimal(0))) > error.scaleb(3 - digits):
                    return 1 if total > 0 else -1
            digits *= 2


def _convert_to_decimal(value: Fraction | int) -> decimal.Decimal:
    return decimal.Decimal(value.numerator) / value.denominator
