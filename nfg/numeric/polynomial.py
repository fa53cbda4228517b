"""Laurent polynomials in one indeterminate, as table entries and as results."""

import operator
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from nfg.errors import InputError

type Coefficient = Any
"""An element of a commutative ring, such as a number or an untyped SymPy expression."""


class Polynomial:
    """An immutable polynomial in x. Powers may be negative, and exact coefficients stay exact.

    It supports `+`, `-`, `*` and `**` with polynomials and scalars. Calling it evaluates it.

    Args:
        coefficients: The coefficients of 1, x, x^2 and so on, or a mapping from powers to
            coefficients.

    Raises:
        InputError: `coefficients` is not iterable, or a power is not an integer.

    Examples:
        >>> x = Polynomial([0, 1])
        >>> p = (1 + 2 * x) ** 2 - Polynomial({-1: 3})
        >>> print(p)
        -3x^-1 + 1 + 4x + 4x^2
        >>> p.coefficients[2], p(1)
        (4, 6)
    """

    __slots__ = ("_terms",)

    def __init__(self, coefficients: Mapping[int, Coefficient] | Iterable[Coefficient]) -> None:
        if not isinstance(coefficients, Iterable):
            raise InputError(f"coefficients must be a sequence or a mapping, got {coefficients!r}")
        terms = coefficients if isinstance(coefficients, Mapping) else dict(enumerate(coefficients))
        try:
            self._terms = {
                operator.index(power): value.item() if isinstance(value, np.generic) else value
                for power, value in sorted(terms.items())
                if value != 0
            }
        except TypeError:
            raise InputError(f"powers in coefficients must be integers, got {[*terms]}") from None

    @classmethod
    def of(cls, value: object) -> "Polynomial":
        """Convert `value` to a polynomial.

        Args:
            value: A polynomial or a scalar.

        Returns:
            `value` itself if it is a polynomial, and otherwise the constant polynomial.
        """
        return value if isinstance(value, Polynomial) else cls([value])

    @property
    def coefficients(self) -> Mapping[int, Coefficient]:
        """The nonzero coefficients by power, in ascending order of power."""
        return MappingProxyType(self._terms)

    def truncated(self, degree: int | None) -> "Polynomial":
        """Drop the terms above `degree`.

        Args:
            degree: The highest power to keep, or None to keep all.

        Returns:
            The truncated polynomial.
        """
        if degree is None:
            return self
        return Polynomial({power: value for power, value in self._terms.items() if power <= degree})

    def __call__(self, x: Coefficient) -> Coefficient:
        return sum(
            value * (x**power if power >= 0 or x != 1 else 1)
            for power, value in self._terms.items()
        )

    def __add__(self, other: object) -> "Polynomial":
        if isinstance(other, np.ndarray):
            return NotImplemented
        terms = dict(self._terms)
        for power, value in Polynomial.of(other)._terms.items():
            terms[power] = terms.get(power, 0) + value
        return Polynomial(terms)

    def __mul__(self, other: object) -> "Polynomial":
        if isinstance(other, np.ndarray):
            return NotImplemented
        terms: dict[int, Coefficient] = {}
        for shift, factor in Polynomial.of(other)._terms.items():
            for power, value in self._terms.items():
                terms[power + shift] = terms.get(power + shift, 0) + value * factor
        return Polynomial(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __sub__(self, other: "Polynomial | Coefficient") -> "Polynomial":
        return self + -other

    def __rsub__(self, other: object) -> "Polynomial":
        return -self + other

    def __pow__(self, exponent: int) -> "Polynomial":
        if isinstance(exponent, np.ndarray):
            return NotImplemented
        if exponent % 1:
            raise InputError(f"the exponent of a polynomial must be an integer, got {exponent}")
        if exponent < 0 and list(self._terms.values()) != [1]:
            raise InputError(f"the negative exponent {exponent} requires a power of x, got {self}")
        if exponent < 0:
            return Polynomial({power * exponent: 1 for power in self._terms})
        half_power = self ** (exponent // 2) if exponent else Polynomial([1])
        return half_power * half_power * (self if exponent % 2 else 1)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return self._terms == Polynomial.of(other)._terms

    def __hash__(self) -> int:
        is_constant = self._terms.keys() <= {0}
        return hash(self._terms.get(0, 0) if is_constant else tuple(self._terms.items()))

    def __str__(self) -> str:
        terms = []
        for power, value in self._terms.items():
            factor = str(value)
            if power and not factor.lstrip("-").replace(".", "").isdecimal():
                factor = f"({factor})"
            elif power and factor in ("1", "-1"):
                factor = factor[:-1]
            terms.append(factor + {0: "", 1: "x"}.get(power, f"x^{power}"))
        return " + ".join(terms).replace("+ -", "- ") or "0"

    def __repr__(self) -> str:
        return f"Polynomial({self._terms})"
