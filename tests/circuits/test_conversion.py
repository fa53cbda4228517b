import dataclasses
import itertools
from fractions import Fraction

import numpy as np
import pytest
import sympy
from polynomials import (
    EXAMPLE_TABLE,
    create_example_circuit,
    create_random_circuit,
    evaluate_circuit,
    is_polynomial_equal,
)

import circuits
from circuits import SEMANTICS, CircuitError, convert, to_sympy, variables

PAIRS = list(itertools.product(SEMANTICS, repeat=2))
SUBSTITUTION_PAIRS = {
    *itertools.product(["network", "fourier-network"], SEMANTICS),
    *itertools.product(["likelihood", "signed-likelihood"], repeat=2),
    *itertools.product(["generating", "fourier"], repeat=2),
}


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_convert_gives_the_published_polynomials(source, target):
    converted = convert(create_example_circuit(source), target)
    assert converted.semantics == target
    assert to_sympy(converted) == to_sympy(create_example_circuit(target))
    assert is_polynomial_equal(converted, EXAMPLE_TABLE, np.random.default_rng(0))


@pytest.mark.parametrize(("source", "target"), PAIRS)
@pytest.mark.parametrize("shape", ["structured", "decomposable", "tangled"])
def test_convert_preserves_the_distribution_within_size_bounds(source, target, shape):
    rng = np.random.default_rng([len(source), len(target), len(shape)])
    for variable_count, kind in (3, "signed"), (4, "float"):
        circuit, table = create_random_circuit(rng, variable_count, source, shape, kind)
        converted, size = convert(circuit, target), circuit.size
        assert is_polynomial_equal(converted, table, rng)
        if (source, target) in SUBSTITUTION_PAIRS:
            assert converted.size <= size + 6 * variable_count + 1
        elif shape == "tangled":
            assert (
                converted.size
                <= 1.5 * (variable_count + 1) * (variable_count + 2) * size
                + 8 * (variable_count + 1) ** 2
            )
        else:
            assert converted.size <= variable_count * size
        assert shape == "tangled" or circuits.check_decomposable(converted)
        assert shape != "structured" or circuits.check_structured(converted)


@pytest.mark.parametrize("semantics", ["likelihood", "generating", "fourier", "signed-likelihood"])
def test_convert_includes_unused_variables(semantics):
    x, y, z = variables("x y z")
    decomposable, overlapping = 1 + 2 * x * z, 1 + (x + z) ** 2 - x * x - z * z
    networks = [
        convert(f.circuit(semantics, [x, y, z]), "network") for f in (decomposable, overlapping)
    ]
    assert to_sympy(networks[0]) == to_sympy(networks[1])
    assert to_sympy(convert(networks[1], semantics)) == sympy.sympify("1 + 2*x*z")


def test_convert_accepts_squares_that_cancel_in_floats():
    x, y = variables("x y")
    likelihood = 0.04 * ((x + y) ** 2 - x**2 - y**2) + 0.16 * x + 0.12 * y + 0.09
    network = convert(likelihood.circuit("likelihood"), "network")
    assert is_polynomial_equal(network, EXAMPLE_TABLE, np.random.default_rng(0))
    assert evaluate_circuit(network, [0, 1, 0, 1]) == pytest.approx(0.45)


def test_convert_to_fourier_halves_each_variable_once():
    x, y = variables("x y")
    fourier = convert((x * y).circuit("likelihood"), "fourier")
    assert to_sympy(fourier) == sympy.sympify("(1 - 2*x)*(1 - 2*y)/4").expand()


def test_convert_supports_scales_outside_the_float_range():
    names = variables(2100)
    generating = np.prod([0.5 + 0.5 * x for x in names]).circuit("generating")
    round_trip = convert(convert(generating, "fourier"), "generating")
    assert round_trip.size < 4 * generating.size
    weights = [Fraction(w) for w in round_trip.weights.tolist()]
    exact = dataclasses.replace(round_trip, weights=np.array(weights, object))
    assert evaluate_circuit(exact, [1] * 4200) == 1


def test_change_of_basis_returns_the_published_matrices():
    half = Fraction(1, 2)
    assert circuits.change_of_basis("likelihood", "generating").tolist() == [[1, 1], [0, 1]]
    assert circuits.change_of_basis("generating", "fourier").tolist() == [[half, 0], [half, -1]]
    expected = [[1, 0], [half, -half]]
    assert circuits.change_of_basis("likelihood", "signed-likelihood").tolist() == expected


def test_homogenise_components_sum_to_the_polynomial():
    x, y, z = variables("x y z")
    circuit = ((1 + x - 2 * y) ** 3 * (z + 5) + x).circuit("generating")
    parts = list(map(to_sympy, circuits.homogenise(circuit, 4)))
    assert sum(parts) == to_sympy(circuit)
    assert [sympy.Poly(x, *sympy.symbols("x y z")).homogeneous_order() for x in parts] == [
        *range(5)
    ]


@pytest.mark.parametrize(
    ("build_expression", "degree", "expected"),
    [
        (lambda x, y: (1 - x**3) / (1 - x), 2, "1 + x + x**2"),
        (lambda x, y: (x**2 - y**2) / (x - y), 2, "x + y"),
        (lambda x, y: x * y * (1 / x + 1 / y), None, "x + y"),
        (lambda x, y: (x * y) / ((x - 1) / (x * x - x)), 3, "x**2*y"),
    ],
)
def test_eliminate_division_returns_the_polynomial(build_expression, degree, expected):
    circuit = build_expression(*variables("x y")).circuit("generating")
    assert to_sympy(circuits.eliminate_division(circuit, degree)) == sympy.sympify(expected)


def test_eliminate_division_raises_for_a_non_polynomial():
    x, y = variables("x y")
    with pytest.raises(CircuitError, match="no polynomial of degree at most 2"):
        circuits.eliminate_division((y / (1 - x)).circuit("generating"))
    with pytest.raises(CircuitError, match="divides by 0"):
        circuits.eliminate_division((y / (x - x)).circuit("generating"))


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_process_circuit_matches_the_table_for_either_kernel(semantics):
    marginal = np.array([[2, 1], [1, 2]]) * Fraction(1, 4)
    ensemble = np.array([[5, 4], [4, 5]]) * Fraction(1, 3)
    table = np.array([[3, 5], [5, 3]]) * Fraction(1, 16)
    for kernel in {"marginal_kernel": marginal}, {"ensemble_kernel": ensemble}:
        circuit = circuits.DeterminantalProcess(**kernel).circuit(semantics)
        assert is_polynomial_equal(circuit, table, np.random.default_rng(0))


def test_convert_to_generating_uses_powers_for_categorical_variables():
    x, y = variables("x y", 3)
    network = (2 * x.indicator(2) * y.indicator(0) + x.indicator(1) * y.indicator(2)).circuit(
        "network"
    )
    generating = convert(network, "generating")
    assert to_sympy(generating) == sympy.sympify("2*x**2 + x*y**2")
    assert to_sympy(convert(generating, "network")) == to_sympy(network)
    with pytest.raises(CircuitError, match="needs binary variables"):
        convert(network, "fourier")


@pytest.mark.parametrize("divide", [lambda f, x: f, lambda f, x: f * (x + 2) / (x + 2)])
def test_eliminate_division_raises_for_a_term_between_two_rounding_residues(divide):
    [x] = variables("x")
    residues = sum((0.1 + 0.2) * x**k - 0.3 * x**k for k in (2, 4))
    assert circuits.eliminate_division(divide(x + residues, x).circuit("generating"))
    with pytest.raises(CircuitError, match="no polynomial"):
        circuits.eliminate_division(divide(x + residues + 1e-25 * x**3, x).circuit("generating"))


def test_eliminate_division_decides_a_large_float_quotient_only_if_it_is_exact():
    x, *others = variables(19)
    product = np.prod([1 + 0.3 * y for y in others])
    quotient = (product * (0.3 + 0.7 * x) / (0.3 + 0.7 * x)).circuit("generating")
    assert circuits.check_multilinear(circuits.eliminate_division(quotient))
    inexact = (product * (0.3 + 0.7 * x) / (0.1 + 0.2 + 0.7 * x)).circuit("generating")
    with pytest.raises(CircuitError, match="undecided"):
        circuits.eliminate_division(inexact)
