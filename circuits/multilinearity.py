"""Checking that the polynomial of a circuit represents a table of weights."""

import itertools
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from circuits.circuit import Array, Circuit, Ints, Verdict, check_division_free
from circuits.coefficients import CoefficientExpansion, generate_expansions
from circuits.identities import POINT_DENOMINATOR, IdentityTester, compute_difference_weights
from circuits.scopes import (
    check_smooth,
    compute_complete_scopes,
    find_overlapping_nodes,
    find_shared_variables,
    merge_masks,
)
from circuits.semantics import HOMOGENEOUS

VERIFIED_MULTILINEAR = weakref.WeakSet[Circuit]()
VARIABLE_BATCH_SIZE = 64


class _DegreeViolation(NamedTuple):
    """A term's degree in `variable` is too high, or else is 0 in a homogeneous semantics."""

    variable: int
    is_too_high: bool


def check_multilinear(circuit: Circuit) -> Verdict:
    """Check that no variable is squared in the output polynomial, whatever the inner nodes have.

    In the two network semantics, each term must also contain every variable. A generating
    polynomial may have the powers below the size of a categorical variable. The test evaluates the
    circuit at random points modulo a random 31-bit prime, with floats as exact rational numbers.
    If floats cancel inexactly, the circuit is expanded, and each offending coefficient must be
    within the rounding error of the weights that contribute to it.

    Args:
        circuit: A division-free circuit.

    Returns:
        The verdict. Its `holds` is None if floats cancel inexactly in a subcircuit that is too
        large to expand.

    Raises:
        CircuitError: `circuit` has a quotient, or is not a `Circuit`.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> check_multilinear(((x + y) ** 2 - x * x).circuit("generating")).reason
        "the polynomial is not multilinear in 'y', which two children of product 6 have"
    """
    check_division_free(circuit)
    if circuit in VERIFIED_MULTILINEAR or compute_complete_scopes(circuit):
        return Verdict(True)
    mask = -1 if circuit.semantics in HOMOGENEOUS else merge_masks(_map_overlaps(circuit).values())
    variables = [variable for variable in range(len(circuit.sizes)) if mask >> variable & 1]
    verdict = _check_degrees(circuit, variables) if variables else Verdict(True)
    if verdict:
        VERIFIED_MULTILINEAR.add(circuit)
    return verdict


def is_exactly_multilinear(circuit: Circuit) -> bool:
    """Return whether `circuit`, which may have quotients, is multilinear with no tolerance."""
    tester = IdentityTester(circuit)
    identities = _generate_identities(circuit, tester, [*range(len(circuit.sizes))])
    return not any(tester.find_nonzero(points, matrix).any() for points, matrix, _ in identities)


def _map_overlaps(circuit: Circuit) -> dict[int, int]:
    """Map each product that is not decomposable to the mask of its shared variables."""
    return {x: find_shared_variables(circuit, x) for x in find_overlapping_nodes(circuit).tolist()}


def _check_degrees(circuit: Circuit, variables: list[int]) -> Verdict:
    weights, tester, inconclusive = circuit.weights, IdentityTester(circuit), dict[int, None]()
    has_rounding_residue = not circuit.is_exact and (
        circuit.semantics == "likelihood" or weights.dtype == complex or (weights < 0).any()
    )
    for points, combinations, violations in _generate_identities(circuit, tester, variables):
        is_nonzero = tester.find_nonzero(points, combinations)
        violations = [*itertools.compress(violations, is_nonzero)]
        if violations and has_rounding_residue:
            inconclusive |= dict.fromkeys(violation.variable for violation in violations)
            is_above_rounding = tester.find_above_rounding(points, combinations[:, is_nonzero])
            violations = [*itertools.compress(violations, is_above_rounding)]
        if violations:
            return _describe_violation(circuit, violations[0])
    return _check_coefficients(circuit, [*inconclusive]) if inconclusive else Verdict(True)


def _generate_identities(
    circuit: Circuit, tester: IdentityTester, variables: list[int]
) -> Iterator[tuple[Ints, Array, list[_DegreeViolation]]]:
    """Yield batches of points, of combinations, and of the violation that each one detects.

    A finite difference detects a high power. Doubling the leaves of a variable doubles the value
    unless a term lacks that variable.
    """
    for batch in itertools.batched(variables, VARIABLE_BATCH_SIZE):
        base, step = tester.sample_points(2)
        if circuit.semantics == "likelihood":  # The indicators of a variable sum to 1.
            for point, total in (base, POINT_DENOMINATOR), (step, 0):
                point //= circuit.sizes[circuit.leaf_variables]
                point[circuit.first_leaves] += total - np.add.reduceat(point, circuit.first_leaves)
        points, combinations = [base], dict[_DegreeViolation, dict[int, int]]()
        for variable in batch:
            is_selected = circuit.leaf_variables == variable
            order = _get_max_degree(circuit, variable) + 1
            rows = [0, *range(len(points), len(points) + order)]
            points += [base + k * step * is_selected for k in range(1, order + 1)]
            weights = dict(zip(rows, compute_difference_weights(order), strict=True))
            combinations[_DegreeViolation(variable, True)] = weights
            if circuit.semantics in HOMOGENEOUS:
                combinations[_DegreeViolation(variable, False)] = {0: 2, len(points): -1}
                points.append(base + base * is_selected)
        matrix = np.zeros((len(points), len(combinations)), object)
        for column, combination in enumerate(combinations.values()):
            matrix[list(combination), column] = list(combination.values())
        yield np.array(points), matrix, list(combinations)


def _get_max_degree(circuit: Circuit, variable: int) -> int:
    return circuit.sizes.item(variable) - 1 if circuit.semantics == "generating" else 1


def _check_coefficients(circuit: Circuit, variables: list[int]) -> Verdict:
    """Decide the degrees in `variables` by comparing each coefficient with its rounding error."""
    for expansion in generate_expansions(circuit):
        violation = next(_generate_violations(circuit, expansion, variables), None)
        if violation is None:
            return Verdict(True)
        if expansion.is_complete:
            return _describe_violation(circuit, violation)
        name = circuit.variables[violation.variable]
    return Verdict(
        None,
        f"it is undecided whether the polynomial is multilinear in {name!r}: float weights cancel "
        "inexactly in a subcircuit that is too large to expand; use integer or Fraction weights",
    )


def _generate_violations(
    circuit: Circuit, expansion: CoefficientExpansion, variables: list[int]
) -> Iterator[_DegreeViolation]:
    """Yield the violations that the degree bounds of `expansion` do not exclude."""
    for batch in itertools.batched(variables, VARIABLE_BATCH_SIZE):
        if (bounds := expansion.bound_degrees([*batch])) is None:
            return
        for variable, lower, upper in zip(batch, *bounds, strict=True):
            if upper > _get_max_degree(circuit, variable):
                yield _DegreeViolation(variable, True)
            elif lower == 0 and circuit.semantics in HOMOGENEOUS:
                yield _DegreeViolation(variable, False)


def _describe_violation(circuit: Circuit, violation: _DegreeViolation) -> Verdict:
    name = circuit.variables[violation.variable]
    if violation.is_too_high:
        overlaps = _map_overlaps(circuit).items()
        node = next(node for node, mask in overlaps if mask >> violation.variable & 1)
        location = f"which two children of {circuit.describe(node)} have"
        return Verdict(False, f"the polynomial is not multilinear in {name!r}, {location}", node)
    smoothness = check_smooth(circuit)
    reasons = [
        f"a term of this {circuit.semantics} polynomial lacks {name!r}",
        smoothness.reason,
        "in the likelihood semantics, an omitted variable is unconstrained",
    ]
    return Verdict(False, "; ".join(filter(None, reasons)), smoothness.node)
