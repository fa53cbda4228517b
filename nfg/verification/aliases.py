"""Type aliases for the values of SymPy and mpmath, which are optional and untyped."""

from typing import Any

type SympyNode = Any
"""A SymPy expression, Boolean, symbol or function class."""

type MpNumber = Any
"""An mpmath `mpf` or `mpc`, or the integer 0."""

type PointValue = Any
"""A `Fraction`, a `Ball`, a bool or None. The class of the untyped SymPy node determines which."""
