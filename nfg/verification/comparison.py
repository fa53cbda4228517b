"""Comparison of the results of two graphs, with a test for each type of entry."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np

from nfg.execution.exact.integers import get_max_magnitude
from nfg.model.graph import NFG
from nfg.numeric import symbolic
from nfg.numeric.aliases import Entry
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.scaled import Scaled
from nfg.runtime.arrays import Array, make_object_array
from nfg.verification import floats
from nfg.verification.report import ComparisonResult, select_worst
from nfg.verification.sides import (
    ValueMap,
    Vectors,
    contract_closed,
    estimate_operations,
    has_implicit_factors,
    iterate_values,
    map_values,
)

MAX_EXACT_OPERATIONS = 3e6
"""The limit on operations on Python objects for making a numerical check exact."""


@dataclass(frozen=True)
class Comparison:
    """The claim that Z of `sides[0]` is `scale` times Z of `sides[1]`."""

    sides: list[NFG]
    scale: Entry
    tolerance: float | None
    is_entrywise: bool
    seed: int
    closures: tuple[Vectors, ...] = ({},)
    """Vectors that close half-edges. With several sets, each closes all and gives one entry."""

    def get_tolerance(self) -> float:
        return floats.estimate_rounding(self.sides) if self.tolerance is None else self.tolerance

    def estimate_operations(self) -> float:
        """Estimate the cost of exact arithmetic. It is infinite with implicit factors."""
        if has_implicit_factors(self.sides):
            return math.inf
        closed: set[Hashable] = set(self.closures[0])
        return len(self.closures) * estimate_operations(self.sides, closed)

    def contract_sides(self, function: ValueMap | None = None) -> list[Entry]:
        """Contract both sides, after applying `function` to their values."""
        sides = [map_values(side, function) for side in self.sides] if function else self.sides
        if len(self.closures) == 1:
            return [contract_closed(side, self.closures[0]) for side in sides]
        return [_stack_results([contract_closed(side, x) for x in self.closures]) for side in sides]


def _stack_results(values: list[Entry]) -> Entry:
    if not any(isinstance(value, Scaled | np.inexact) for value in values):
        return make_object_array(x.item() if isinstance(x, np.generic) else x for x in values)
    return Scaled.stack(values).narrow()


def compare_exactly(comparison: Comparison) -> ComparisonResult:
    """Compare sides whose entries are integers, fractions, polynomials or exact expressions."""
    left, right = comparison.contract_sides()
    differences = _subtract_exactly(np.ravel(left), np.ravel(right), comparison.scale)
    if differences.dtype != object or set(map(type, differences)) <= {int, Fraction}:
        index = int(abs(differences).argmax())
        error = abs(differences.item(index))
        outcome = ComparisonResult("fails" if error else "holds", "exact", error, index)
    else:
        outcome = _test_differences(differences, comparison.seed)
    return outcome._replace(left=left, right=right)


def _subtract_exactly(left: Array, right: Array, scale: Entry) -> Array:
    """Return `left - scale * right`, without overflow."""
    is_int64 = left.dtype == right.dtype == np.int64 and isinstance(scale, int)
    if is_int64 and get_max_magnitude(left) + abs(scale) * max(get_max_magnitude(right), 1) < 2**63:
        return left - scale * right
    right = right.astype(object)
    return left.astype(object) - (right if scale == 1 else right * make_object_array([scale]))


def _test_differences(differences: Array, seed: int) -> ComparisonResult:
    outcomes, tester = [ComparisonResult("holds")], None
    for index, difference in enumerate(differences):
        is_polynomial = isinstance(difference, Polynomial)
        for value in difference.coefficients.values() if is_polynomial else [difference]:
            if symbolic.is_symbolic(value):
                from nfg.verification.expressions import ZeroTester

                tester = tester or ZeroTester(seed)
                outcome = tester.test_expression(value)
            else:
                outcome = ComparisonResult("fails" if value else "holds", error=abs(value))
            if outcome.verdict == "fails":
                error = difference if is_polynomial else outcome.error
                return outcome._replace(error=error, flat_index=index)
            if outcome != outcomes[0]:
                outcomes.append(outcome._replace(flat_index=index))
    return select_worst(outcomes)


def compare_numerically(comparison: Comparison) -> ComparisonResult:
    """Compare sides whose entries are plain numbers, within the tolerance."""
    tolerance, rng = comparison.get_tolerance(), np.random.default_rng(comparison.seed)
    results = terms = comparison.contract_sides()
    weights = (x for x, entries in iterate_values(comparison.sides) if entries == "weights")
    if any(x.dtype.kind in "cO" or x.min(initial=0) < 0 for x in weights):
        terms = comparison.contract_sides(floats.compute_moduli)
    perturb = partial(floats.perturb_values, rng, tolerance)
    outcome = floats.compare_floats(
        results,
        terms,
        partial(comparison.contract_sides, perturb),
        comparison.scale,
        tolerance,
        comparison.is_entrywise,
    )
    return outcome._replace(left=results[0], right=results[1])


def compare_exact_logarithms(comparison: Comparison) -> ComparisonResult:
    """Compare sides whose log-weights or costs are rational, and whose weights are exact.

    Each result is a polynomial in exp(1/d), for the common denominator d of the logarithms. That
    number is transcendental, so the results are equal exactly if the polynomials are.
    """
    numerical = compare_numerically(comparison)
    arrays = [x for x, entries in iterate_values(comparison.sides) if entries != "weights"]
    logarithms = {x for values in arrays for x in values.tolist() if abs(x) != math.inf}
    denominator = math.lcm(*(x.denominator for x in logarithms))
    factor_count = sum(len(side.kinds) for side in comparison.sides)
    term_count = min(
        2 * factor_count * denominator * max(map(abs, logarithms), default=0) + 1,
        math.comb(factor_count + len(logarithms), factor_count),
    )
    if term_count > MAX_EXACT_OPERATIONS / (1 + comparison.estimate_operations()):
        return numerical

    def convert_to_monomials(values: Array, entries: str) -> Array:
        if entries == "weights":
            return values
        powers = ((-x if entries == "costs" else x) * denominator for x in values.tolist())
        return make_object_array(Polynomial({} if x == -math.inf else {int(x): 1}) for x in powers)

    sides = [map_values(side, convert_to_monomials, entries="weights") for side in comparison.sides]
    outcome = compare_exactly(replace(comparison, sides=sides))
    if outcome.verdict == "fails" == numerical.verdict:
        return numerical
    note = "" if outcome.verdict == "holds" else f"where x is exp({Fraction(1, denominator)})"
    return outcome._replace(left=numerical.left, right=numerical.right, note=note)
