"""Evaluating SymPy expressions at a point, exactly or with a bound on the error.

A value is a `Fraction`, a `Ball`, a bool, or None where it is undefined or cannot be determined.
A function is also evaluated at the boundary of each argument's ball, so a discontinuity or a branch
cut within rounding of the argument shows as a large radius.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import mpmath
import sympy
from sympy.core.function import Application, AppliedUndef
from sympy.logic.boolalg import Boolean, BooleanAtom, BooleanFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from nfg.verification.aliases import MpNumber, PointValue, SympyNode
from nfg.verification.expansion import convert_to_fraction, fold_expression

MEROMORPHIC = (
    *(sympy.exp, sympy.sin, sympy.cos, sympy.tan, sympy.cot, sympy.sec, sympy.csc, sympy.gamma),
    *(sympy.sinh, sympy.cosh, sympy.tanh, sympy.coth, sympy.sech, sympy.csch),
)
UNKNOWN_FUNCTIONS = AppliedUndef, sympy.Indexed, MatrixElement
_MPMATH_FUNCTIONS = {
    sympy.Pow: mpmath.power,
    **{x: getattr(mpmath, x.__name__) for x in (*MEROMORPHIC, sympy.log)},
}
_PIECEWISE_LINEAR = (
    *(sympy.Abs, sympy.sign, sympy.Heaviside, sympy.Max, sympy.Min, sympy.re, sympy.im),
    *(sympy.conjugate, sympy.floor, sympy.ceiling, sympy.frac, sympy.Mod),
)
_MAX_EXACT_BITS = 1 << 16
_MAX_SPECIAL_ARGUMENT = 1000
_EVALUATION_ERRORS = ArithmeticError, TypeError, ValueError, mpmath.libmp.NoConvergence


class Ball(NamedTuple):
    """A number within `radius` of `center`. It is certainly real if `center` is an `mpf`."""

    center: MpNumber
    radius: MpNumber


def convert_to_ball(value: Fraction | Ball) -> Ball:
    """Round an exact value to the working precision."""
    if isinstance(value, Ball):
        return value
    center = mpmath.mpf(value.numerator) / value.denominator
    is_exact = value.denominator == 1 and value.numerator.bit_length() < mpmath.mp.prec
    return Ball(center, 0) if is_exact else _create_ball(center, 0)


def is_nonzero(value: PointValue) -> bool:
    """Return whether `value` is defined and certainly not 0."""
    return abs(value.center) > 1000 * value.radius if isinstance(value, Ball) else bool(value)


def _create_ball(center: MpNumber, radius: MpNumber) -> Ball:
    if not mpmath.isfinite(center) or not mpmath.isfinite(radius):
        raise ArithmeticError
    return Ball(center, radius + 16 * mpmath.eps * abs(center))


def _get_arguments(node: SympyNode) -> Sequence[SympyNode]:
    if isinstance(node, sympy.Indexed | MatrixElement):
        return node.args[1:]
    if isinstance(node, sympy.Piecewise):
        return [part for branch in node.args for part in branch.args]
    is_operation = node.is_Add or node.is_Mul or node.is_Pow or node.is_Relational
    return node.args if is_operation or isinstance(node, Application) else ()


def list_nodes(expressions: Sequence[SympyNode]) -> list[SympyNode]:
    """Return the distinct nodes that evaluation visits, each after its arguments."""
    cache: dict[int, tuple[SympyNode, None]] = {}
    for expression in expressions:
        fold_expression(expression, _get_arguments, lambda *_: None, cache)
    return [node for node, _ in cache.values()]


class ExpressionEvaluator:
    """Evaluates expressions at one point, whose coordinates are chosen on first use.

    Args:
        choose_value: Returns a SymPy number for a symbol or for an application of an unknown
            function, or None if it finds none.
        digits: The working precision.
        float_error: The relative error of each Float.

    Attributes:
        point: The values chosen so far.
    """

    def __init__(
        self, choose_value: Callable[[SympyNode], SympyNode], digits: int, float_error: float = 0.0
    ) -> None:
        self.point: dict[SympyNode, SympyNode] = {}
        self._choose_value, self.digits, self._float_error = choose_value, digits, float_error
        self._cache: dict[int, tuple[SympyNode, PointValue]] = {}
        self._applications: dict[SympyNode, list[tuple[list[PointValue], PointValue]]] = {}

    def evaluate_expression(self, expression: SympyNode) -> PointValue:
        """Return the value of `expression`, or None."""
        with mpmath.workdps(self.digits):
            return fold_expression(expression, _get_arguments, self._try_evaluate_node, self._cache)

    def _try_evaluate_node(self, node: SympyNode, arguments: list[PointValue]) -> PointValue:
        try:
            return self._evaluate_node(node, arguments)
        except _EVALUATION_ERRORS:
            return None

    def _evaluate_node(self, node: SympyNode, arguments: list[PointValue]) -> PointValue:
        if isinstance(node, sympy.Piecewise):
            branches = zip(arguments[::2], arguments[1::2], strict=True)
            return next(
                (x if is_met else None for x, is_met in branches if is_met is not False), None
            )
        if any(argument is None for argument in arguments):
            return None
        if node.is_Symbol and not arguments:
            return self._evaluate_unknown(node)
        if isinstance(node, UNKNOWN_FUNCTIONS):
            return self._apply_unknown_function(node, arguments)
        if not arguments:
            return self._evaluate_constant(node)
        if node.is_Add or node.is_Mul:
            return _add_values(arguments) if node.is_Add else _multiply_values(arguments)
        if isinstance(node, BooleanFunction):
            return bool(node.func(*arguments))
        if isinstance(node, Boolean | sympy.KroneckerDelta):
            sign = _get_sign(
                _add_values([arguments[0], _multiply_values([Fraction(-1), arguments[1]])])
            )
            return bool(node.func(sign, 0)) if node.is_Relational else Fraction(sign == 0)
        return self._apply_function(node.func, arguments)

    def _evaluate_unknown(self, node: SympyNode) -> PointValue:
        if node not in self.point:
            self.point[node] = self._choose_value(node)
        return None if self.point[node] is None else self.evaluate_expression(self.point[node])

    def _apply_unknown_function(self, node: SympyNode, arguments: list[PointValue]) -> PointValue:
        """Choose a value, which is the same for arguments that may be equal."""
        key = node.func if isinstance(node, AppliedUndef) else node.args[0]
        applications = self._applications.setdefault((key, len(arguments)), [])
        for previous, value in applications:
            pairs = zip(arguments, previous, strict=True)
            if not any(
                is_nonzero(_add_values([x, _multiply_values([Fraction(-1), y])])) for x, y in pairs
            ):
                return value
        if any(isinstance(x, Ball) and x.radius > 1e-10 * (1 + abs(x.center)) for x in arguments):
            return None
        applications.append((arguments, self._evaluate_unknown(node)))
        return applications[-1][1]

    def _evaluate_constant(self, node: SympyNode) -> PointValue:
        if isinstance(node, BooleanAtom):
            return bool(node)
        if node.is_Rational or node.is_Float:
            value = Fraction(convert_to_fraction(node))
            if node.is_Float and self._float_error:
                center = convert_to_ball(value).center
                return Ball(center, self._float_error * abs(center))
            return value
        is_constant = node.is_NumberSymbol or node is sympy.I
        return _create_ball(self._convert_to_mpmath(node), 0) if is_constant else None

    def _convert_to_mpmath(self, number: SympyNode) -> MpNumber:
        parts = number.evalf(self.digits + 5, strict=True).as_real_imag()
        if not all(part.is_Float or part.is_Rational for part in parts):
            raise ValueError
        real, imaginary = (mpmath.mpf(sympy.Float(part, self.digits + 5)) for part in parts)
        return mpmath.mpc(real, imaginary) if imaginary else real

    def _apply_function(self, function: SympyNode, arguments: list[PointValue]) -> PointValue:
        is_exact = all(isinstance(x, Fraction) for x in arguments)
        if is_exact and function is sympy.Pow and arguments[1].denominator == 1:
            base, exponent = arguments
            bit_count = max(map(abs, base.as_integer_ratio())).bit_length() - 1
            if bit_count * abs(exponent) < _MAX_EXACT_BITS:
                return base**exponent.numerator
        balls = [*map(convert_to_ball, arguments)]
        if function not in _PIECEWISE_LINEAR and function is not sympy.log:
            limit = 1e40 if function in _MPMATH_FUNCTIONS else _MAX_SPECIAL_ARGUMENT
            if any(
                abs(x.center) > limit or x.radius > 1e-6 for x in balls[function is sympy.Pow :]
            ):
                return None
        if function in _MPMATH_FUNCTIONS:
            return _apply_to_balls(_MPMATH_FUNCTIONS[function], balls)
        if is_exact:
            value = function(*map(sympy.Rational, arguments))
            if value.is_Rational:
                return Fraction(convert_to_fraction(value))
            return _create_ball(self._convert_to_mpmath(value), 0)
        if function in (sympy.DiracDelta, sympy.LeviCivita):
            return None

        def apply_sympy(*centers: MpNumber) -> MpNumber:
            pairs = zip(arguments, balls, centers, strict=True)
            numbers = (sympy.sympify(center if ball.radius else x) for x, ball, center in pairs)
            return self._convert_to_mpmath(function(*numbers))

        return _apply_to_balls(apply_sympy, balls)


def _apply_to_balls(function: Callable[..., MpNumber], balls: list[Ball]) -> Ball:
    centers = [ball.center for ball in balls]
    value, radius = function(*centers), 0
    for index, (center, step) in enumerate(balls):
        if step:
            directions = (2, -2) if isinstance(center, mpmath.mpf) else (2, -2, 2j, -2j)
            shifted = (
                [*centers[:index], center + x * step, *centers[index + 1 :]] for x in directions
            )
            radius += 2 * max(abs(function(*point) - value) for point in shifted)
    return _create_ball(value, radius)


def _get_sign(value: Fraction | Ball) -> int:
    if isinstance(value, Fraction):
        return (value > 0) - (value < 0)
    if not is_nonzero(value) or not isinstance(value.center, mpmath.mpf):
        raise ValueError
    return int(mpmath.sign(value.center))


def _add_values(terms: list[PointValue]) -> Fraction | Ball:
    if all(isinstance(term, Fraction) for term in terms):
        return sum(terms, Fraction(0))
    centers, radii = zip(*map(convert_to_ball, terms), strict=True)
    rounding = mpmath.eps * mpmath.fsum(centers, absolute=True)
    return _create_ball(mpmath.fsum(centers), mpmath.fsum(radii) + rounding)


def _multiply_values(factors: list[PointValue]) -> Fraction | Ball:
    exact = math.prod((x for x in factors if isinstance(x, Fraction)), start=Fraction(1))
    product: Fraction | Ball = exact
    for other in (x for x in factors if exact and isinstance(x, Ball)):
        center, radius = convert_to_ball(product)
        radius = radius * (abs(other.center) + other.radius) + abs(center) * other.radius
        product = _create_ball(center * other.center, radius)
    return product


def is_analytic(expressions: Sequence[SympyNode]) -> bool:
    """Return whether `expressions` are meromorphic on a connected superset of their domain.

    Such a function that vanishes at a generic point vanishes identically.
    """
    for node in list_nodes(expressions):
        is_arithmetic = node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer)
        if is_arithmetic or node.is_Symbol or (node.is_Atom and node.is_number):
            continue
        if isinstance(node, UNKNOWN_FUNCTIONS):
            return False
        if node.is_Pow or isinstance(node, sympy.log):
            has_no_cut = node.args[0].is_number or node.args[0].is_positive
        elif isinstance(node, sympy.atan | sympy.asinh):
            has_no_cut = node.args[0].is_real
        else:
            has_no_cut = isinstance(node, MEROMORPHIC) or (
                isinstance(node, sympy.asin | sympy.acos) and node.is_number
            )
        if not has_no_cut or not all(map(_has_connected_domain, node.free_symbols)):
            return False
    return True


def _has_connected_domain(symbol: SympyNode) -> bool:
    """Return whether the closure of the domain is connected and excludes no point at 0."""
    is_signed = symbol.is_positive or symbol.is_negative
    return not symbol.is_integer and (is_signed or symbol.is_zero is None)
