"""Predicates on entries that are polynomials or SymPy expressions. None imports SymPy."""

import numbers
import sys

from nfg.numeric.aliases import Entry
from nfg.numeric.polynomial import Polynomial
from nfg.runtime.arrays import Array


def is_symbolic(value: object) -> bool:
    """Return whether `value` is a SymPy expression."""
    return hasattr(type(value), "free_symbols")  # On the instance, it would traverse the tree.


def is_sum_product_entry(value: object) -> bool:
    """Return whether `value` is a valid entry in the sum-product semiring."""
    return isinstance(value, numbers.Number | Polynomial) or is_symbolic(value)


def is_noncommutative(value: object) -> bool:
    """Return whether `value`, or a coefficient of it, is a non-commutative SymPy expression."""
    if isinstance(value, Polynomial):
        return any(map(is_noncommutative, value.coefficients.values()))
    return getattr(value, "is_commutative", True) is False


def has_floats(arrays: list[Array]) -> bool:
    """Return whether any entry of `arrays` is or contains a floating-point number."""
    return any(
        any(map(_is_inexact, array))
        if array.dtype == object
        else len(array) and array.dtype.kind in "fc"
        for array in arrays
    )


def _is_inexact(value: Entry) -> bool:
    if isinstance(value, Polynomial):
        return any(map(_is_inexact, value.coefficients.values()))
    if is_symbolic(value):
        return value.has(sys.modules["sympy"].Float)
    return isinstance(value, float | complex)
