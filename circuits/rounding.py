"""Arbitrary-precision weights, and random perturbations that model their rounding errors."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import SupportsAbs

import numpy as np

from circuits.circuit import Array, Weight

PERTURBATION_SCALE = 2.0**-46
"""The standard deviation of the relative perturbation of a weight: 64 ulp."""
PERTURBATION_COUNT = 6
"""A value is significant if it exceeds the change under each of this many perturbations."""
EXACT_MANTISSA_BITS = 20
"""A float with at most this many significant bits, such as 1, -3 or 0.5, is taken as unrounded."""

type DecimalOperand = ComplexDecimalWeight | Decimal | int


@dataclass(frozen=True, slots=True)
class ComplexDecimalWeight:
    """A complex number in the precision of the current decimal context."""

    real: Decimal
    imag: Decimal

    def __add__(self, other: DecimalOperand) -> "ComplexDecimalWeight":
        return ComplexDecimalWeight(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: DecimalOperand) -> "ComplexDecimalWeight":
        return self + other * -1

    def __mul__(self, other: DecimalOperand) -> "ComplexDecimalWeight":
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return ComplexDecimalWeight(a * c - b * d, a * d + b * c)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: DecimalOperand) -> "ComplexDecimalWeight":
        return self * -1 + other

    def __rtruediv__(self, other: DecimalOperand) -> "ComplexDecimalWeight":
        norm = self.real**2 + self.imag**2
        return ComplexDecimalWeight(self.real / norm, -self.imag / norm) * other

    def __abs__(self) -> Decimal:
        return abs(self.real) + abs(self.imag)


def compute_modulus(weight: SupportsAbs[Fraction | float]) -> Fraction | float:
    """Return `abs(weight)`, whose type mypy cannot infer for a union of number types."""
    return abs(weight)


def convert_to_decimals(weights: Array) -> Array:
    """Return `weights` as real or complex decimals, in the precision of the current context."""

    def convert_real(value: Fraction | float) -> Decimal:
        numerator, denominator = Fraction(value).as_integer_ratio()
        return Decimal(numerator) / denominator

    def convert_weight(weight: Weight) -> DecimalOperand:
        real = convert_real(weight.real)
        return ComplexDecimalWeight(real, convert_real(weight.imag)) if weight.imag else real

    distinct, indices = np.unique(weights, return_inverse=True)
    return np.fromiter(map(convert_weight, distinct.tolist()), object)[indices]


def perturb_weights(weights: Array, rng: np.random.Generator) -> Array:
    """Return `weights` with random noise added to those that may have been rounded."""

    def add_noise(parts: Array) -> Array:
        is_rounded = np.ldexp(np.frexp(parts)[0], EXACT_MANTISSA_BITS) % 1 != 0
        return parts + is_rounded * abs(weights) * rng.normal(0, PERTURBATION_SCALE, len(parts))

    real = add_noise(weights.real)
    return real + 1j * add_noise(weights.imag) if weights.dtype.kind == "c" else real
