"""Deciding whether an exact SymPy expression is 0 for all values of its symbols."""

import contextlib
import itertools
from collections.abc import Iterable

import numpy as np
import sympy

from nfg.verification import proofs
from nfg.verification.aliases import SympyNode
from nfg.verification.evaluation import (
    UNKNOWN_FUNCTIONS,
    Ball,
    ExpressionEvaluator,
    is_analytic,
    is_nonzero,
    list_nodes,
)
from nfg.verification.expansion import Expander, ExpansionLimitError, run_random_zero_test
from nfg.verification.report import ComparisonResult, Method, format_value
from nfg.verification.sampling import GENERIC_POINT_COUNT, Chooser, generate_points

SEARCH_DIGITS = 60
CHECK_DIGITS = 1000
CHECK_TOLERANCE = 1e-300
"""The error that a numerical check accepts, relative to the smallest term."""
MAX_MAGNITUDE = 1e100

_SYMPY_ERRORS = (
    NotImplementedError,
    TypeError,
    ValueError,
    sympy.polys.polyerrors.BasePolynomialError,
)
"""SymPy raises these for rewritings that it does not support, such as a Max of complex values."""


class ZeroTester:
    """Tests the entries of one result, which share subexpressions and often repeat."""

    def __init__(self, seed: int) -> None:
        self._seed, self._expander, self._cache = (
            seed,
            Expander(),
            dict[SympyNode, ComparisonResult](),
        )

    def test_expression(self, expression: SympyNode) -> ComparisonResult:
        """Prove or refute that `expression` is 0 wherever it is defined."""
        try:
            polynomial = self._expander.expand_entry(expression)
        except ExpansionLimitError:
            return self._test_unexpanded(expression)
        if not polynomial.coefficients:
            return ComparisonResult("holds")
        if polynomial not in self._cache:
            expanded = self._expander.convert_to_expression(polynomial)
            if expanded == 0:
                self._cache[polynomial] = ComparisonResult("holds")
            elif self._expander.has_only_indeterminates(polynomial):
                self._cache[polynomial] = ComparisonResult("fails", error=expanded)
            else:
                self._cache[polynomial] = self._test_expanded(expanded)
        return self._cache[polynomial]

    def _test_unexpanded(self, expression: SympyNode) -> ComparisonResult:
        """Test `expression` at points. The result omits its text, which may be very long."""
        result = run_random_zero_test(expression, np.random.default_rng(self._seed))
        if result and result[0]:
            return ComparisonResult("holds", "probabilistic", error_probability=result[1])
        points = generate_points([], self._seed)
        difference = sympy.Symbol("an expression too large to expand")
        if outcome := _find_counterexample([expression], points, SEARCH_DIGITS):
            return outcome._replace(error=difference)
        if result:
            return ComparisonResult("fails", error=difference)
        return ComparisonResult("undecided", note="the difference is too large to expand")

    def _test_expanded(self, expression: SympyNode) -> ComparisonResult:
        nodes = list_nodes([expression])
        has_unknowns = any(x.is_Symbol or isinstance(x, UNKNOWN_FUNCTIONS) for x in nodes)
        points = itertools.islice(
            generate_points([expression], self._seed), None if has_unknowns else 2
        )
        forms = [expression]
        if outcome := _find_counterexample(forms, itertools.islice(points, 1), SEARCH_DIGITS):
            return outcome
        with contextlib.suppress(ExpansionLimitError, *_SYMPY_ERRORS):
            forms.append(proofs.normalize_numerator(expression))
            if forms[-1] == 0 or proofs.prove_by_cases(expression):
                return ComparisonResult("holds")
        if outcome := _find_counterexample(forms, points, SEARCH_DIGITS):
            return outcome
        with contextlib.suppress(*_SYMPY_ERRORS):
            if proofs.prove_by_simplification(expression):
                return ComparisonResult("holds")
        return self._check_numerically(forms)

    def _check_numerically(self, forms: list[SympyNode]) -> ComparisonResult:
        expression, is_confirmed = forms[0], is_analytic(forms[:1])
        point_count = GENERIC_POINT_COUNT if expression.free_symbols else 1
        for choose_value in itertools.islice(generate_points([], self._seed), point_count):
            evaluator = ExpressionEvaluator(
                choose_value, CHECK_DIGITS if is_confirmed else 4 * SEARCH_DIGITS
            )
            if outcome := _refute_at_point(forms, evaluator):
                return outcome
            is_confirmed = is_confirmed and _is_resolved(expression, evaluator)
        if is_confirmed:
            note = f"with {CHECK_DIGITS} digits"
            note += f" at {point_count} random points" * (point_count > 1)
            return ComparisonResult("holds", "numerical", 0.0, tolerance=CHECK_TOLERANCE, note=note)
        note = f"no proof or counterexample was found for {format_value(expression)} = 0"
        return ComparisonResult("undecided", error=expression, note=note)


def _is_resolved(expression: SympyNode, evaluator: ExpressionEvaluator) -> bool:
    """Return whether the error is negligible and every subexpression has a moderate magnitude."""
    if not isinstance(value := evaluator.evaluate_expression(expression), Ball):
        return value is not None
    values = filter(is_nonzero, map(evaluator.evaluate_expression, list_nodes([expression])))
    sizes = (abs(x.center if isinstance(x, Ball) else x) for x in values)
    is_in_range = all(1 / MAX_MAGNITUDE < size < MAX_MAGNITUDE for size in sizes)
    return is_in_range and value.radius * MAX_MAGNITUDE < CHECK_TOLERANCE


def _find_counterexample(
    forms: list[SympyNode], points: Iterable[Chooser], digits: int
) -> ComparisonResult | None:
    outcomes = (
        _refute_at_point(forms, ExpressionEvaluator(choose_value, digits))
        for choose_value in points
    )
    return next(filter(None, outcomes), None)


def _refute_at_point(
    forms: list[SympyNode], evaluator: ExpressionEvaluator
) -> ComparisonResult | None:
    """Evaluate `forms`: a difference, and expressions that are 0 wherever it is."""
    if evaluator.evaluate_expression(forms[0]) is None:
        return None
    for value in map(evaluator.evaluate_expression, forms):
        if is_nonzero(value):
            method: Method = "numerical" if isinstance(value, Ball) else "exact"
            point = {x: number for x, number in evaluator.point.items() if number is not None}
            return ComparisonResult("fails", method, forms[0], point=point or None)
    return None
