"""Conversion between semantics, after Broadrick, Zhang and Van den Broeck (2024)."""

import dataclasses
from fractions import Fraction

from circuits.building import CircuitBuilder
from circuits.circuit import (
    PRODUCT,
    QUOTIENT,
    Circuit,
    CircuitError,
    Semantics,
    validate_circuit,
    validate_semantics,
)
from circuits.division import eliminate_division
from circuits.expressions import check_sizes
from circuits.multilinearity import VERIFIED_MULTILINEAR, check_multilinear
from circuits.scopes import check_decomposable, compute_complete_scopes
from circuits.semantics import HOMOGENEOUS, change_of_basis
from circuits.series import ZERO_NODE, PowerSeriesBuilder
from circuits.smoothing import is_nearly_decomposable, smooth_circuit

_MAX_SCALE_EXPONENT = 512
"""A higher power of 2 or 1/2 is split over several weights, to stay in the float64 range."""


def convert(circuit: Circuit, semantics: Semantics) -> Circuit:
    """Convert a circuit to another semantics, by the method that gives the smallest result.

    For s edges and n variables, substituting the leaves gives size O(s) where it suffices.
    Otherwise a decomposable circuit is smoothed, which gives size O(n s) and preserves
    decomposability. Any other circuit is expanded as a power series, of size O(n^2 s).

    Args:
        circuit: A multilinear circuit. Its quotients are eliminated first.
        semantics: The semantics of the result.

    Returns:
        A division-free circuit of the same distribution.

    Raises:
        CircuitError: `check_multilinear` fails or is undecided, `semantics` is unknown or requires
            binary variables, or the result would be too large.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> circuits.to_sympy(convert((1 + 2 * x * y).circuit("generating"), "network"))
        2*x*y + x_bar*y_bar
    """
    validate_circuit(circuit)
    validate_semantics(semantics)
    if (circuit.kinds == QUOTIENT).any():
        circuit = eliminate_division(circuit, int((circuit.sizes - 1).sum()))
    check_multilinear(circuit).require()
    if circuit.semantics == semantics:
        return circuit
    check_sizes(circuit, semantics)
    converted, is_homogeneous = circuit, circuit.semantics in HOMOGENEOUS
    is_affine = change_of_basis(circuit.semantics, semantics)[0, 1] == 0
    if not is_homogeneous and (semantics in HOMOGENEOUS or not is_affine):
        converted = _convert_to_homogeneous(circuit)
    elif circuit.semantics == "likelihood":
        converted = eliminate_complements(circuit)
    if converted.semantics != semantics:
        converted = _substitute_leaves(converted, semantics)
    if semantics == "network" and is_homogeneous and compute_complete_scopes(converted):
        # Smoothing expands each univariate subcircuit, which cancels the substitution's signs.
        converted = smooth_circuit(dataclasses.replace(converted, semantics="likelihood"))
    converted = dataclasses.replace(
        converted,
        states=circuit.states,
        is_declared_deterministic=circuit.is_declared_deterministic,
    )
    VERIFIED_MULTILINEAR.add(converted)
    return converted


def eliminate_complements(circuit: Circuit) -> Circuit:
    """Return a likelihood `circuit` with 1 - x substituted for each x-bar."""
    builder = CircuitBuilder.from_circuit(circuit)
    leaves = list(range(builder.leaf_count))
    for complement, size in zip(builder.first_leaves, circuit.sizes.tolist(), strict=True):
        terms = [builder.one_node, *range(complement + 1, complement + size)]
        leaves[complement] = builder.add_weighted_sum(terms, [1] + [-1] * (size - 1))
    return builder.build_circuit(builder.add_circuit(circuit, leaves), "likelihood")


def _substitute_leaves(circuit: Circuit, target: Semantics) -> Circuit:
    """Substitute linear forms for the leaves. A source without x-bar requires W[0, 1] = 0."""
    builder, leaves = CircuitBuilder.from_circuit(circuit), list[int]()
    matrix = change_of_basis(circuit.semantics, target)
    scale = 1 if circuit.semantics in HOMOGENEOUS else matrix[0, 0]
    for first_leaf, size in zip(builder.first_leaves, circuit.sizes.tolist(), strict=True):
        if size == 2:
            basis = first_leaf if target in HOMOGENEOUS else builder.one_node, first_leaf + 1
            rows = matrix * (Fraction(1) / scale)
            leaves += [builder.add_weighted_sum(basis, row) for row in rows]
        elif target == "generating":
            leaves.append(builder.one_node)
            for _ in range(1, size):
                leaves.append(builder.add_product([leaves[-1], first_leaf + 1]))
        else:
            leaves += range(first_leaf, first_leaf + size)
    root = builder.add_circuit(circuit, leaves)
    for exponent in range(len(circuit.sizes), 0, -_MAX_SCALE_EXPONENT):
        root = builder.add_weighted_sum([root], [scale ** min(_MAX_SCALE_EXPONENT, exponent)])
    return builder.build_circuit(root, target)


def _convert_to_homogeneous(circuit: Circuit) -> Circuit:
    """Convert `circuit` to the network or the Fourier network semantics."""
    if is_nearly_decomposable(circuit):
        return smooth_circuit(circuit)
    if circuit.semantics == "generating" and (circuit.sizes != 2).any():
        raise CircuitError(
            f"{check_decomposable(circuit).reason}; with variables that are not binary, "
            "such a circuit has in general no small network polynomial"
        )
    is_likelihood = circuit.semantics in ("likelihood", "fourier")
    builder, leaves, factors = CircuitBuilder.from_circuit(circuit), [], []
    series = PowerSeriesBuilder(builder, len(circuit.sizes))
    add_sum = builder.add_weighted_sum
    for complement, size in zip(builder.first_leaves, circuit.sizes.tolist(), strict=True):
        indicators, uniform = range(complement, complement + size), Fraction(1, size)
        if is_likelihood:  # Expand x / (x + x-bar) at x = x-bar = 1/2.
            ratio = add_sum([builder.one_node, *indicators], [1] + [-1] * size)
            center = add_sum([builder.one_node], [uniform])
            expansions = [
                [center, add_sum(indicators, [(x == y) - uniform for y in indicators])]
                for x in indicators[1:]
            ]
        else:  # Expand x / x-bar at x = 0, x-bar = 1.
            ratio, expansions = add_sum([complement], [-1]), [[ZERO_NODE, complement + 1]]
        for terms in expansions:
            while len(terms) <= series.degree:
                terms.append(builder.add_node(PRODUCT, [terms[-1], ratio]))
        leaves += [series.create_series([]), *map(series.create_series, expansions)]
        factors.append(series.create_series([builder.one_node, add_sum([ratio], [-1])]))
    source = eliminate_complements(circuit) if circuit.semantics == "likelihood" else circuit
    root = series.expand_circuit(source, leaves)
    for factor in factors:
        root = series.multiply_series(root, factor)
    is_fourier = circuit.semantics in ("fourier", "signed-likelihood")
    return builder.build_circuit(
        series.sum_coefficients(root if is_likelihood else root[-1:]),
        "fourier-network" if is_fourier else "network",
    )
