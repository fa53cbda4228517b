"""Comparing sides that have both floats and symbols.

Small results are compared coefficient by coefficient, which covers all values of the symbols.
Otherwise, and where the monomials may be dependent, the sides are compared at sample points.
"""

import contextlib
import functools
import itertools
import math
import numbers
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from nfg.model.graph import NFG
from nfg.model.subgraphs import get_sum_factors, list_subgraphs
from nfg.numeric.aliases import Entry
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.symbolic import is_symbolic
from nfg.runtime.arrays import Array, make_object_array
from nfg.verification import floats
from nfg.verification.aliases import MpNumber, SympyNode
from nfg.verification.comparison import (
    MAX_EXACT_OPERATIONS,
    Comparison,
    compare_exactly,
    compare_numerically,
)
from nfg.verification.expansion import Expander, ExpansionLimitError, convert_to_fraction
from nfg.verification.report import ComparisonResult, select_worst
from nfg.verification.sides import (
    has_logarithms,
    iterate_values,
    map_entries,
    map_objects,
)

if TYPE_CHECKING:
    from nfg.verification.evaluation import ExpressionEvaluator
    from nfg.verification.sampling import Chooser

LARGE_GRAPH_POINT_COUNT = 8
_FLOAT_ERROR = 2.0**-50
_DIGITS = 60


class _UndefinedValueError(Exception):
    """An expression has no accurate finite value at a point."""


class _SamplePoint:
    """Values for the SymPy symbols, and for the x of `Polynomial`s."""

    def __init__(self, x: Fraction, choose_value: "Chooser | None") -> None:
        self.relative_error, self._x, self._is_x_used = 0.0, x, False
        self._choose_value: Chooser = choose_value or (lambda _: None)
        self._evaluator: ExpressionEvaluator | None = None

    def get_values(self) -> dict[SympyNode, Entry]:
        values = dict(self._evaluator.point) if self._evaluator else {}
        return values | ({"x": self._x} if self._is_x_used else {})

    def evaluate_entry(self, entry: Entry) -> Entry:
        """Return the value of `entry`, as a Fraction or a complex number."""
        if isinstance(entry, Polynomial):
            self._is_x_used = True
            values = {k: self.evaluate_entry(x) for k, x in entry.coefficients.items()}
            try:
                terms = [_convert_float(value) * self._x**k for k, value in values.items()]
                self._record_error(_FLOAT_ERROR * sum(map(abs, terms)), abs(total := sum(terms)))
            except OverflowError:
                raise _UndefinedValueError from None
            return total
        if not is_symbolic(entry):
            return entry
        from nfg.verification.evaluation import Ball, ExpressionEvaluator

        self._evaluator = self._evaluator or ExpressionEvaluator(
            self._choose_value, _DIGITS, _FLOAT_ERROR
        )
        if (value := self._evaluator.evaluate_expression(entry)) is None:
            raise _UndefinedValueError
        if not isinstance(value, Ball):
            return value
        if abs(value.center) <= value.radius < 1e-40 and entry.is_number:
            return 0
        self._record_error(value.radius, abs(value.center))
        magnitude = abs(sys.modules["mpmath"].mag(value.center)) if value.center else 0
        if magnitude > (900 if value.center.imag else 100_000):
            raise _UndefinedValueError
        if value.center.imag:
            return complex(value.center)
        return convert_to_fraction(sys.modules["sympy"].Float(value.center.real, 20))

    def _record_error(self, radius: MpNumber, magnitude: MpNumber) -> None:
        if radius > floats.CANCELLATION_TOLERANCE * magnitude:
            raise _UndefinedValueError
        self.relative_error = max(self.relative_error, float(radius / magnitude) if radius else 0)


def _convert_float(number: Entry) -> Entry:
    return Fraction(number) if isinstance(number, float) and math.isfinite(number) else number


def compare_mixed(comparison: Comparison) -> ComparisonResult:
    """Compare sides that have floats or logarithms, and also polynomials or SymPy expressions."""
    arrays = [x for x, _ in iterate_values(comparison.sides) if x.dtype == object]
    entries = [comparison.scale, *itertools.chain(*arrays)]
    coefficients = (x for entry in entries for x in Polynomial.of(entry).coefficients.values())
    expressions = [*dict.fromkeys(filter(is_symbolic, coefficients))]
    points = _generate_points(expressions, comparison.seed)
    if all(x.is_number for x in expressions) and Polynomial not in map(type, entries):
        undecided = ComparisonResult("undecided", note="a constant could not be evaluated")
        return _compare_at_point(comparison, next(points)) or _add_results(comparison, undecided)

    operations = comparison.estimate_operations()
    has_only_weights = not has_logarithms(comparison.sides)
    if has_only_weights and operations < MAX_EXACT_OPERATIONS:
        with contextlib.suppress(ExpansionLimitError, _UndefinedValueError):
            if outcome := _compare_coefficients(comparison, operations):
                return _add_results(comparison, outcome)
    is_small = operations < MAX_EXACT_OPERATIONS / 100
    is_analytic = _is_analytic(expressions)
    if is_small and has_only_weights and not is_analytic:
        sides = [map_entries(side, _rationalize_entry) for side in comparison.sides]
        exact = replace(comparison, sides=sides, scale=_rationalize_entry(comparison.scale))
        if (outcome := compare_exactly(exact)).verdict == "holds":
            return outcome
    outcomes = []
    for point in itertools.islice(points, None if is_small else LARGE_GRAPH_POINT_COUNT):
        if outcome := _compare_at_point(comparison, point):
            if outcome.verdict == "fails":
                return outcome._replace(point=point.get_values())
            outcomes.append(outcome)
    if outcomes and is_analytic:
        outcome = select_worst(outcomes)
        return outcome._replace(note=outcome.note or f"at {len(outcomes)} random points")
    note = f"the sides agree at {len(outcomes)} points, which is no proof for these functions"
    undecided = ComparisonResult("undecided", note=note)
    if outcomes:
        return undecided._replace(left=outcomes[0].left, right=outcomes[0].right)
    return _add_results(comparison, undecided._replace(note="the entries could not be evaluated"))


def _add_results(comparison: Comparison, outcome: ComparisonResult) -> ComparisonResult:
    left, right = comparison.contract_sides()
    return outcome._replace(left=left, right=right)


def _is_analytic(expressions: list[SympyNode]) -> bool:
    if not expressions:
        return True
    from nfg.verification.evaluation import is_analytic

    return is_analytic([x for x in expressions if not x.is_number])


def _rationalize_entry(entry: Entry) -> Entry:
    """Replace each float in `entry` with the rational number that it equals."""
    if isinstance(entry, Polynomial):
        return Polynomial({power: _rationalize_entry(x) for power, x in entry.coefficients.items()})
    if not isinstance(entry, complex) and not is_symbolic(entry):
        return _convert_float(entry)
    import sympy

    expression = sympy.sympify(entry)
    return expression.xreplace({x: sympy.Rational(x) for x in expression.atoms(sympy.Float)})


def _generate_points(expressions: list[SympyNode], seed: int) -> Iterator[_SamplePoint]:
    choosers: Iterator[Chooser | None] = itertools.repeat(None, LARGE_GRAPH_POINT_COUNT)
    if expressions:
        from nfg.verification.sampling import generate_points

        choosers = generate_points(expressions, seed)
    rng = np.random.default_rng(seed)
    for choose_value, exponent in zip(choosers, itertools.cycle([0, 0, 1, -1, 8, -8, 64, -64])):
        x = Fraction(int(rng.integers(900, 1100)), 1024) * Fraction(2) ** exponent
        yield _SamplePoint(x, choose_value)


def _compare_at_point(comparison: Comparison, point: _SamplePoint) -> ComparisonResult | None:
    try:
        sides = [map_objects(side, point.evaluate_entry) for side in comparison.sides]
        scale = point.evaluate_entry(comparison.scale)
    except _UndefinedValueError:
        return None
    factor_count = sum(len(part.kinds) for side in sides for part in list_subgraphs(side))
    tolerance = comparison.get_tolerance()
    if comparison.tolerance is None:
        tolerance += factor_count * point.relative_error
    return compare_numerically(replace(comparison, sides=sides, scale=scale, tolerance=tolerance))


def _compare_coefficients(comparison: Comparison, operations: float) -> ComparisonResult | None:
    """Compare by monomial. Return None if there are too many, or dependent ones differ."""
    expander, constants = Expander(), _SamplePoint(Fraction(1), None)
    tolerance, rng = comparison.get_tolerance(), np.random.default_rng(comparison.seed)

    def evaluate_constant(constant: Entry) -> Entry:
        return _convert_float(constants.evaluate_entry(constant))

    def perturb_constant(constant: Entry) -> Entry:
        is_exact = isinstance(constant, numbers.Rational)
        return evaluate_constant(constant) * (
            1 if is_exact else 1 + Fraction(tolerance * rng.normal())
        )

    def expand_sides(convert_number: Callable[[Entry], Entry]) -> tuple[list[NFG], Polynomial]:
        expand = functools.partial(expander.expand_entry, convert_number=convert_number)
        return [map_entries(side, expand) for side in comparison.sides], expand(comparison.scale)

    def contract_expanded(sides: list[NFG], scale: Polynomial) -> list[list[Polynomial]]:
        left, right = map(np.ravel, replace(comparison, sides=sides).contract_sides())
        return [[*map(Polynomial.of, left.tolist())], [scale * x for x in right.tolist()]]

    def select_coefficients(results: list[list[Polynomial]]) -> list[Array]:
        return [
            make_object_array(side[i].coefficients.get(k, 0) for i, k in keys) for side in results
        ]

    def compute_perturbed() -> list[Array]:
        return select_coefficients(contract_expanded(*expand_sides(perturb_constant)))

    moduli, scale = expand_sides(lambda x: _convert_float(abs(evaluate_constant(x))))
    term_count = max(_bound_term_count(side, expander) for side in moduli)
    if term_count > MAX_EXACT_OPERATIONS / (1 + operations):
        return None
    terms = contract_expanded(moduli, scale)
    keys = [
        (index, power)
        for index, (left, right) in enumerate(zip(*terms, strict=True))
        for power in (left + right).coefficients
    ] or [(0, 0)]
    results = select_coefficients(contract_expanded(*expand_sides(evaluate_constant)))
    sizes = select_coefficients(terms)
    has_complex = any(isinstance(x, complex) for side in results for x in side)
    if has_complex and not all(x == 0 or 1e-290 < x < 1e290 for side in sizes for x in side):
        return None  # Complex coefficients are complex128, and these are out of its range.
    is_entrywise = comparison.is_entrywise
    outcome = floats.compare_floats(results, sizes, compute_perturbed, 1, tolerance, is_entrywise)
    index, power = keys[outcome.flat_index]
    if outcome.verdict == "holds":
        return outcome._replace(flat_index=index, note="in every coefficient")
    if not expander.has_only_indeterminates(terms[0][index] + terms[1][index]):
        return None
    exponents = expander.decode_monomial(power).items()
    names = (f"{'x' if x is Polynomial else x}{f'**{k}' * (k != 1)}" for x, k in exponents)
    note = f"in the coefficient of {'*'.join(names) or 1}"
    return outcome._replace(flat_index=index, note=", ".join(filter(None, [note, outcome.note])))


def _bound_term_count(graph: NFG, expander: Expander) -> int:
    """Bound the number of monomials in the result of a graph of expanded entries."""
    bounds: dict[NFG, tuple[int, int]] = {}
    generators: set[tuple[SympyNode, bool]] = set()
    for part in list_subgraphs(graph):
        term_count, degree = 1, 0
        values, starts, stops = part.tables
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            powers = {power for entry in values[start:stop] for power in entry.coefficients}
            monomials = [*map(expander.decode_monomial, powers)]
            generators |= {(x, k > 0) for monomial in monomials for x, k in monomial.items()}
            term_count *= max(len(powers), 1)
            degree += max((sum(map(abs, x.values())) for x in monomials), default=0)
        for factor in get_sum_factors(part).values():
            term_count *= sum(bounds[term][0] for term in factor.terms)
            degree += max(bounds[term][1] for term in factor.terms)
        bounds[part] = min(term_count, math.comb(len(generators) + degree, len(generators))), degree
    return bounds[graph][0]
