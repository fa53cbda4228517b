"""Strassen's elimination of division, and the checks that its result equals the input."""

import math
import operator
import random
from fractions import Fraction

import numpy as np

from circuits.building import CircuitBuilder
from circuits.circuit import PRODUCT, SUM, Circuit, CircuitError, Ints, Weight, validate_circuit
from circuits.coefficients import generate_expansions
from circuits.identities import IdentityTester, compute_difference_weights
from circuits.multilinearity import VERIFIED_MULTILINEAR, is_exactly_multilinear
from circuits.rounding import compute_modulus
from circuits.series import MAX_DEGREE, ZERO_NODE, PowerSeriesBuilder

MAX_CENTER_ATTEMPTS = 30
MAX_REMAINDER_EDGES = 10**6
"""The largest circuit that is built for the Taylor terms above the degree bound."""


def eliminate_division(circuit: Circuit, degree: int | None = None) -> Circuit:
    """Remove the quotients from a circuit that computes a polynomial (Strassen, 1973).

    With float weights, a remainder is accepted only if each of its coefficients is within the
    rounding error of the weights that contribute to it.

    Args:
        circuit: The circuit.
        degree: An upper bound on the degree of the polynomial, at most 10,000. The default is the
            number of variables.

    Returns:
        A division-free circuit of the same polynomial, of O(degree^2) times the size.

    Raises:
        CircuitError: `circuit` is not a polynomial of at most `degree`, or has a remainder that
            is too large to expand; `degree` is out of range; or the result could exceed 10^8 edges.

    Examples:
        >>> [x] = circuits.variables("x")
        >>> circuits.to_sympy(eliminate_division(((1 - x**3) / (1 - x)).circuit("generating"), 2))
        x**2 + x + 1
    """
    builder = CircuitBuilder.from_circuit(validate_circuit(circuit))
    series = PowerSeriesBuilder(builder, len(circuit.sizes) if degree is None else degree)
    root = series.sum_coefficients(_expand_taylor_series(circuit, series))
    source = builder.add_circuit(circuit, range(builder.leaf_count))
    error = builder.add_weighted_sum([root, source], [1, -1])
    is_equal = _is_truncation_exact(
        circuit, builder.build_circuit(error, circuit.semantics), series.degree
    )
    if is_equal is None:
        raise CircuitError(
            f"it is undecided whether circuit is a polynomial of degree at most {series.degree}: "
            "its remainder is nonzero and too large to expand; use integer or Fraction weights"
        )
    if not is_equal:
        raise CircuitError(f"circuit computes no polynomial of degree at most {series.degree}")
    result = builder.build_circuit(root, circuit.semantics, states=circuit.states)
    # The result's reciprocals are rounded, so only the input can pass the exact test.
    if not circuit.is_exact and is_exactly_multilinear(circuit):
        VERIFIED_MULTILINEAR.add(result)
    return result


def _expand_taylor_series(circuit: Circuit, series: PowerSeriesBuilder) -> Ints:
    """Return the Taylor terms of the root by degree, at a center where no divisor is 0."""
    builder, constants, leaves = series.builder, _evaluate_at_center(circuit), []
    for leaf, center in enumerate(constants[: builder.leaf_count]):
        constant = builder.add_weighted_sum([builder.one_node], [center]) if center else ZERO_NODE
        offset = builder.add_weighted_sum([leaf, builder.one_node], [1, -center])
        leaves.append(series.create_series([constant, offset]))
    return series.expand_circuit(circuit, leaves, constants)


def _evaluate_at_center(circuit: Circuit) -> list[Weight]:
    """Return every node's value at a point where no divisor is 0: all 0, all 1, or random."""
    rng, weights = random.Random(0), circuit.weights.tolist()
    for attempt in range(MAX_CENTER_ATTEMPTS):
        values: list[Weight] = [
            attempt if attempt < 2 else rng.randint(1, attempt**2) for _ in circuit.leaf_variables
        ]
        # A divisor far below the magnitude of its terms has cancelled.
        magnitudes = list(map(compute_modulus, values))
        for _, kind, children, edges in circuit.inner_nodes():
            operands, bounds = [values[x] for x in children], [magnitudes[x] for x in children]
            if kind == SUM:
                terms = list(map(operator.mul, operands, weights[edges]))
                values.append(sum(terms))
                magnitudes.append(sum(map(compute_modulus, terms)))
            elif kind == PRODUCT:
                values.append(math.prod(operands))
                magnitudes.append(math.prod(bounds))
            elif operands[1] == 0 or (
                not circuit.is_exact and compute_modulus(operands[1]) < 1e-6 * bounds[1]
            ):
                break
            else:
                values.append(Fraction(1) * operands[0] / operands[1])
                magnitudes.append(compute_modulus(values[-1]))
        else:
            return values
    raise CircuitError(f"{circuit.describe(len(values))} divides by 0 at every point tested")


def _is_truncation_exact(circuit: Circuit, error: Circuit, degree: int) -> bool | None:
    """Return whether `circuit` equals its Taylor polynomial of `degree`, or None if undecided.

    `error` computes the difference of the two.
    """
    tester, identity = IdentityTester(error), np.eye(2, dtype=int)
    points = tester.sample_points(2)
    if not (is_nonzero := tester.find_nonzero(points, identity)).any():
        return True
    if circuit.is_exact or tester.find_above_rounding(points, identity[:, is_nonzero]).any():
        return False
    return _is_exactly_polynomial(circuit, degree) or _is_remainder_negligible(circuit, degree)


def _is_exactly_polynomial(circuit: Circuit, degree: int) -> bool:
    """Return whether the finite difference of order `degree` + 1 is 0 along a random line."""
    tester = IdentityTester(circuit)
    base, step = tester.sample_points(2)
    points = base + np.arange(degree + 2)[:, None] * step
    weights = np.array(compute_difference_weights(degree + 1), object)
    return not tester.find_nonzero(points, weights[:, None]).any()


def _is_remainder_negligible(circuit: Circuit, degree: int) -> bool | None:
    """Return whether every Taylor coefficient above `degree` is 0 up to rounding, or None.

    For a circuit N / D and its Taylor polynomial T, the remainder is (N - T D) / D. It is 0 if its
    series is 0 up to the degree of that numerator.
    """
    numerator_degree, denominator_degree = _bound_rational_degrees(circuit)
    order = max(numerator_degree, degree + denominator_degree)
    if circuit.size * order**2 > MAX_REMAINDER_EDGES:
        return None
    series = PowerSeriesBuilder(CircuitBuilder.from_circuit(circuit), order)
    root = series.sum_coefficients(_expand_taylor_series(circuit, series)[degree + 1 :])
    remainder = series.builder.build_circuit(root, "network")  # Its leaves are independent.
    for expansion in generate_expansions(remainder):
        if (is_zero := expansion.bound_degrees([]) is None) or expansion.is_complete:
            return is_zero
    return None


def _bound_rational_degrees(circuit: Circuit) -> tuple[int, int]:
    """Return upper bounds on the degrees of the root's numerator and denominator.

    The result is instead the first pair that exceeds `MAX_DEGREE`, if there is one.
    """
    degrees = [(1, 0)] * len(circuit.leaf_variables)
    for _, kind, children, _ in circuit.inner_nodes():
        operands = [degrees[child] for child in children]
        if kind not in (SUM, PRODUCT):
            operands[1] = operands[1][::-1]
        denominator = sum(x for _, x in operands)
        if kind == SUM:
            numerator = denominator + max((x - y for x, y in operands), default=0)
        else:
            numerator = sum(x for x, _ in operands)
        degrees.append((numerator, denominator))
        if max(degrees[-1]) > MAX_DEGREE:
            break
    return degrees[-1]
