"""Scalar types for evaluating a program with more precision than float64.

They implement only what programs and LU factorization use: `+`, `*`, `1 / x` and `abs`.
"""

import dataclasses
import secrets
from decimal import Decimal
from fractions import Fraction
from typing import Self

type PythonNumber = int | Fraction | float | complex


@dataclasses.dataclass(frozen=True, eq=False)
class DecimalPair:
    """A complex number with decimal parts. `abs` is the maximum norm."""

    real: Decimal
    imag: Decimal

    def __add__(self, other: Self | Decimal | int) -> Self:
        return type(self)(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: Self | Decimal | int) -> Self:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return type(self)(a * c - b * d, a * d + b * c)

    __radd__, __rmul__ = __add__, __mul__

    def __rtruediv__(self, other: Decimal | int) -> Self:
        squared_norm = self.real**2 + self.imag**2
        return type(self)(self.real / squared_norm, -self.imag / squared_norm) * other

    def __abs__(self) -> Decimal:
        return max(abs(self.real), abs(self.imag))


def to_decimal(value: PythonNumber) -> Decimal | DecimalPair:
    """Round `value` to the precision of the current decimal context."""
    if isinstance(value, complex):
        return DecimalPair(_to_real_decimal(value.real), _to_real_decimal(value.imag))
    return _to_real_decimal(value)


def _to_real_decimal(value: int | Fraction | float) -> Decimal:
    numerator, denominator = value.as_integer_ratio()
    return Decimal(numerator) / denominator


def _generate_prime() -> int:
    """Return a random 90-bit probable prime, by Euler's criterion, with 2 as a non-residue."""
    while True:
        candidate = 1 << 89 | secrets.randbits(86) << 3 | 5
        if pow(2, candidate // 2, candidate) == candidate - 1:
            return candidate


class Residue:
    """A number modulo a prime, for testing whether a result is exactly 0.

    Each process draws a random prime, so a nonzero result is a multiple of it with negligible
    probability, whatever the model.
    """

    __slots__ = ("value",)
    PRIME = _generate_prime()
    IMAGINARY_UNIT = pow(2, PRIME // 4, PRIME)

    def __init__(self, value: int) -> None:
        self.value = value % self.PRIME

    @classmethod
    def from_number(cls, value: PythonNumber) -> "Residue":
        """Reduce the exact rational or Gaussian rational `value` modulo the prime."""
        if isinstance(value, complex):
            return cls.from_number(value.real) + cls.from_number(value.imag) * cls.IMAGINARY_UNIT
        numerator, denominator = value.as_integer_ratio()
        return numerator / cls(denominator)

    def __add__(self, other: "Residue | int") -> "Residue":
        return Residue(self.value + (other.value if isinstance(other, Residue) else other))

    def __mul__(self, other: "Residue | int") -> "Residue":
        return Residue(self.value * (other.value if isinstance(other, Residue) else other))

    __radd__, __rmul__ = __add__, __mul__

    def __rtruediv__(self, other: int) -> "Residue":
        return Residue(pow(self.value, -1, self.PRIME)) * other

    def __abs__(self) -> int:
        return self.value
