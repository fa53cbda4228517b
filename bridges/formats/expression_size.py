"""A limit on the SymPy expressions in a file: a short one, such as 9^(10^10), can be huge."""

import math
import sys
from typing import Any

MAX_BITS = 1 << 17
MAX_SPECIAL_FUNCTION_ARGUMENT = 1000

type SympyObject = Any
"""The SymPy module, or one of its classes or expressions. SymPy is optional and untyped."""


def check_expression_size(expression: SympyObject) -> None:
    """Raise ValueError if evaluating `expression` could make a number of over `MAX_BITS` bits."""
    _estimate_size(expression)


def _estimate_size(expression: SympyObject) -> tuple[float, float]:
    """Bound the bit length and magnitude of the numbers in `expression`. A symbol counts as 1."""
    if expression.is_Rational:
        total_bits = max(expression.p.bit_length(), expression.q.bit_length())
        return total_bits, min(abs(expression.p), expression.q << 1000) / expression.q
    if expression.is_Float:
        _, _, exponent, bit_count = expression._mpf_
        exponent = max(-(2**62), min(exponent, 2**62))
        return abs(exponent) + bit_count, _compute_power_of_two(exponent + bit_count)
    if not expression.args:
        return 1, 1
    bit_counts, magnitudes = zip(*map(_estimate_size, expression.args), strict=True)
    if expression.is_Add:
        return sum(bit_counts), sum(magnitudes)
    if expression.is_Mul:
        return sum(bit_counts), min(math.prod(max(x, 1) for x in magnitudes), 2.0**1000)
    name, total_bits, magnitude = type(expression).__name__, sum(bit_counts), max(magnitudes)
    if expression.is_Pow:
        base, exponent = expression.args
        if not (base.is_Symbol or (exponent.is_Number and abs(exponent) <= 1)):
            total_bits = _check_bits(name, bit_counts[0] * max(magnitudes[1], 1))
    elif name in ("exp", "cosh", "sinh"):
        if expression.has(sys.modules["sympy"].log):
            _check_bits(name, total_bits * magnitude)  # exp(n log x) evaluates to x^n.
        total_bits += 2 * magnitude * expression.is_number
    elif type(expression).__module__.startswith("sympy.functions.elementary"):
        if name not in ("log", "Abs"):
            _check_bits(name, total_bits if magnitude >= 2.0**1000 else 0)  # As in floor or sin.
    elif magnitude > MAX_SPECIAL_FUNCTION_ARGUMENT:
        raise ValueError(
            f"an argument of the SymPy function {name} exceeds {MAX_SPECIAL_FUNCTION_ARGUMENT:,}"
        )
    else:
        total_bits += magnitude * math.log2(magnitude + 1)
    return total_bits, _compute_power_of_two(total_bits) if expression.is_number else max(
        magnitude, 1
    )


def _compute_power_of_two(exponent: float) -> float:
    return math.pow(2, min(exponent, 1000))


def _check_bits(name: str, total_bits: float) -> float:
    if total_bits > MAX_BITS:
        raise ValueError(f"a SymPy {name} could evaluate to over {MAX_BITS:,} bits")
    return total_bits
