"""Exact complex numbers."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class ComplexFraction:
    """A complex number with rational parts, whose sums and products are exact."""

    real: Fraction
    imag: Fraction

    @classmethod
    def from_number(cls, number: "complex | Fraction | ComplexFraction") -> "ComplexFraction":
        return cls(Fraction(number.real), Fraction(number.imag))

    def __add__(self, other: "int | Fraction | ComplexFraction") -> "ComplexFraction":
        return ComplexFraction(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: "int | Fraction | ComplexFraction") -> "ComplexFraction":
        real = self.real * other.real - self.imag * other.imag
        return ComplexFraction(real, self.real * other.imag + self.imag * other.real)

    __radd__, __rmul__ = __add__, __mul__
