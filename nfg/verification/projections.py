"""Comparing results that have too many entries to enumerate, by closing their half-edges."""

from collections.abc import Hashable
from dataclasses import replace
from fractions import Fraction

import numpy as np

from nfg.model.subgraphs import list_subgraphs
from nfg.numeric.aliases import Entry
from nfg.numeric.polynomial import Polynomial
from nfg.runtime.arrays import Array
from nfg.verification.comparison import MAX_EXACT_OPERATIONS, Comparison, compare_numerically
from nfg.verification.report import ComparisonResult
from nfg.verification.sides import (
    Vectors,
    has_expressions,
    has_logarithms,
    map_entries,
)

TRIAL_COUNT = 3
_VECTOR_RANGE = 1 << 27, 1 << 30

type Shape = dict[Hashable, int]
"""The number of states of each half-edge."""


def create_random_closures(shape: Shape, seed: int) -> tuple[Vectors, ...]:
    """Return a vector of random positive integers for each half-edge, in each trial."""
    rng = np.random.default_rng(seed)
    return tuple(
        {name: rng.integers(*_VECTOR_RANGE, size) for name, size in shape.items()}
        for _ in range(TRIAL_COUNT)
    )


def create_indicators(shape: Shape, states: dict[Hashable, int]) -> dict[Hashable, Array]:
    """Return the vectors that select `states`."""
    return {name: np.arange(shape[name]) == state for name, state in states.items()}


def bound_error_probability(shape: Shape) -> float:
    """Return the Schwartz-Zippel bound on all exact trials missing a difference.

    The closed difference is a polynomial in the vectors, of degree 1 in each.
    """
    low, high = _VECTOR_RANGE
    return (len(shape) / (high - low)) ** TRIAL_COUNT


def refine_projection(
    comparison: Comparison, shape: Shape
) -> tuple[ComparisonResult, dict[Hashable, int]] | None:
    """Repeat a numerical comparison of closed sides with the floats as exact rational numbers.

    Returns:
        A probabilistic "holds" if the sides are equal without any rounding. Otherwise the result
        for the entry that a greedy search finds to differ most, if that fails, with its states.
        None if neither applies, or exact arithmetic is too expensive.
    """
    sides, scale = comparison.sides, comparison.scale
    if has_logarithms(sides) or has_expressions(sides):
        return None
    factor_count = sum(len(part.kinds) for side in sides for part in list_subgraphs(side))
    if not isinstance(scale, int | float | complex | Fraction) or (
        factor_count * comparison.estimate_operations() > 10 * MAX_EXACT_OPERATIONS
    ):
        return None
    exact = replace(comparison, sides=[map_entries(side, _convert_exactly) for side in sides])

    def compute_errors(closures: tuple[Vectors, ...]) -> list[Fraction]:
        left, right = map(np.ravel, replace(exact, closures=closures).contract_sides())
        pairs = zip(
            left.tolist(), [_convert_exactly(scale) * x for x in right.tolist()], strict=True
        )
        return [
            Fraction(_compute_norm(x - y), _compute_norm(x) + _compute_norm(y) or 1)
            for x, y in pairs
        ]

    if not any(compute_errors(comparison.closures)):
        return ComparisonResult(
            "holds", "probabilistic", 0.0, error_probability=bound_error_probability(shape)
        ), {}
    states: dict[Hashable, int] = {}
    for name in shape:
        vectors = {**comparison.closures[0], **create_indicators(shape, states)}
        del vectors[name]
        errors = compute_errors((vectors,))
        states[name] = errors.index(max(errors))
    closures = (create_indicators(shape, states),)
    outcome = compare_numerically(replace(comparison, closures=closures))
    return (outcome, states) if outcome.verdict == "fails" and comparison.is_entrywise else None


def _convert_exactly(number: Entry) -> Entry:
    """Return `number` as a fraction, or if complex as a polynomial in the imaginary unit."""
    if isinstance(number, complex):
        return Polynomial([Fraction(number.real), Fraction(number.imag)])
    return Fraction(number)


def _compute_norm(value: Entry) -> Entry:
    """Return |Re| + |Im| of a value of `_convert_exactly`."""
    parts = [0, 0]
    for power, coefficient in Polynomial.of(value).coefficients.items():
        parts[power % 2] += coefficient if power % 4 < 2 else -coefficient
    return abs(parts[0]) + abs(parts[1])
