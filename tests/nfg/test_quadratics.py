"""Quadratics whose terms differ widely in magnitude, against exact rational arithmetic."""

import contextlib
import math
import os
from fractions import Fraction

import numpy as np
import pytest

import nfg
from nfg.transforms import Quadratic, QuadraticGraph, duality_gap, legendre_dual

SPRING = np.array([[1.0, -1], [-1, 1]])


def convert_to_fractions(array):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(array, float))


def minimise_exactly(matrix, linear, constraints, targets):
    """Return the minimum of y'Qy / 2 + b'y where Ay = d, from the Karush-Kuhn-Tucker equations."""

    def solve_system(system):
        solution = np.zeros(system.shape[1] - 1, object)
        pivots = []
        for row in range(len(system)):
            if not len(columns := np.flatnonzero(system[row])):
                continue
            if columns[0] == len(solution):
                return None
            pivot_row = system[row] / Fraction(system[row, columns[0]])
            system = system - np.outer(system[:, columns[0]], pivot_row)
            system[row] = pivot_row
            pivots.append((row, columns[0]))
        for row, column in pivots:
            solution[column] = system[row, -1]
        return solution

    if solve_system(np.column_stack([constraints, targets])) is None:
        return math.inf
    zeros = np.zeros((len(targets),) * 2, object)
    system = np.block(
        [[matrix, constraints.T, -linear[:, None]], [constraints, zeros, targets[:, None]]]
    )
    if (solution := solve_system(system)) is None:
        return -math.inf
    y = solution[: len(linear)]
    return float(y @ matrix @ y / 2 + linear @ y)


@pytest.mark.parametrize("exponent_range", [0, 10, 60])
def test_contract_matches_exact_minimum_in_any_units(exponent_range):
    """Small integers times powers of two, so that the floats state each degeneracy exactly."""
    rng, failures, variable_count = np.random.default_rng(exponent_range), [], 5
    for case in range(int(os.environ.get("NFG_CASES", 600)) // 6):
        units = 2.0 ** rng.integers(-exponent_range, exponent_range + 1, variable_count)
        factors, matrix, linear = (
            [],
            np.zeros((variable_count, variable_count), object),
            np.zeros(variable_count, object),
        )
        constraints, targets = [], []
        for _ in range(rng.integers(2, 7)):
            scope = rng.permutation(variable_count)[: rng.integers(1, 4)]
            weight, slope = 2.0 ** rng.integers(-exponent_range, exponent_range + 1, 2)
            root = rng.integers(-3, 4, (rng.integers(3), len(scope))) * units[scope]
            rows = rng.integers(-3, 4, (int(rng.random() < 0.3), len(scope))) * units[scope]
            is_sloped = rng.random() < 0.4
            slopes = rng.integers(-3, 4, len(scope)) * units[scope] * slope * is_sloped
            f = Quadratic(
                weight * root.T @ root,
                slopes,
                constraints=rows,
                targets=rng.integers(-2, 3, len(rows)),
            )
            factors.append((f, scope.tolist()))
            selection = np.eye(variable_count, dtype=int).astype(object)[scope]
            matrix += selection.T @ convert_to_fractions(f.matrix) @ selection
            linear += convert_to_fractions(f.linear) @ selection
            constraints += list(convert_to_fractions(rows) @ selection)
            targets += list(convert_to_fractions(f.targets))
        external = factors[0][1][: rng.integers(3)]
        point = rng.integers(-3, 4, len(external)) / units[external]
        constraints += list(np.eye(variable_count, dtype=int).astype(object)[external])
        targets = np.array(targets + list(convert_to_fractions(point)), object)
        expected = minimise_exactly(
            matrix, linear, np.array(constraints, object).reshape(-1, variable_count), targets
        )
        actual = QuadraticGraph(factors, external).contract()(*point)
        if actual != pytest.approx(expected, rel=1e-9, abs=1e-13 * (exponent_range == 0)):
            failures.append((case, actual, expected))
    assert not failures, (len(failures), failures[:10])


@pytest.mark.parametrize("small", [1e-13, 1e-20, 1e-100])
def test_quadratic_preserves_small_terms(small):
    f = Quadratic([[1, 0], [0, small]])
    assert QuadraticGraph([(f, "xy")], "xy").contract()(0, 1e8) / small == pytest.approx(5e15)
    assert f.conjugate()(0, 1) * small == pytest.approx(0.5)
    assert f.conjugate().conjugate()(0, 1) / small == pytest.approx(0.5)
    assert Quadratic(f.matrix, [0, 1]).minimised([]).constant * small == pytest.approx(-0.5)
    assert Quadratic([[1, 0], [0, 0]], [1, small]).minimised([]).constant == -math.inf
    assert Quadratic(constraints=[[1, 0]])(small, 1) == math.inf
    assert (
        Quadratic(constraints=[[1, 0], [0, 1], [0, 1]], targets=[1, 0, small]).minimised([])()
        == math.inf
    )
    factors = [(Quadratic(constraints=[[1, -small]]), "xy"), (Quadratic([[1]]), "y")]
    assert QuadraticGraph(factors, "x").contract()(small) == pytest.approx(0.5)
    with pytest.raises(nfg.InputError, match="not convex"):
        Quadratic([[1, 0], [0, -small]])


@pytest.mark.parametrize("stiffness", [1e11, 1e20, 1e100])
def test_contract_preserves_weak_spring_in_series_with_stiff_one(stiffness):
    factors = [(Quadratic(stiffness * SPRING), "xy"), (Quadratic([[1]]), "y")]
    assert QuadraticGraph(factors, "xy").contract()(2, 2) == pytest.approx(2)
    graph = QuadraticGraph(factors, "x")
    assert graph.contract()(2) == pytest.approx(2)
    assert legendre_dual(graph).contract()(2) == pytest.approx(2)


def test_cancellation_to_within_rounding_counts_as_zero():
    slopes = [(Quadratic(linear=[x]), "y") for x in (0.1, 0.2, -0.3)]
    assert QuadraticGraph(slopes).contract()() == 0
    assert Quadratic([[1, 1], [1, 1 + 1e-13]], [0, 1]).minimised([])() == pytest.approx(
        -5e12, rel=1e-2
    )
    rng = np.random.default_rng(0)
    for size in [3, 5, 10, 40] * 5:
        root = rng.normal(size=(rng.integers(1, size), size))
        shift = rng.normal(size=len(root))
        graph = QuadraticGraph([(Quadratic(root.T @ root, shift @ root), range(size))])
        assert duality_gap(graph)[:2] == pytest.approx([-shift @ shift / 2] * 2)


def test_quadratic_accepts_computed_projectors():
    rng = np.random.default_rng(0)
    for size in rng.integers(2, 8, 300):
        rows, point = rng.normal(size=(rng.integers(1, size), size)), rng.normal(size=size)
        projector = np.eye(size) - np.linalg.pinv(rows) @ rows
        f = Quadratic(projector, projector @ point)
        with contextlib.suppress(nfg.RangeError):  # Rarely, float64 cannot decide boundedness.
            assert f.minimised([])() == pytest.approx(-point @ projector @ point / 2, abs=1e-8)


def test_projectors_with_noise_for_zeros_have_the_right_minimum():
    rng, error_count = np.random.default_rng(1), 0
    for size in rng.integers(2, 8, 500):
        rows, point = rng.integers(-2, 3, (rng.integers(1, size), size)), rng.normal(size=size)
        projector = np.eye(size) - np.linalg.pinv(rows) @ rows
        try:
            minimum = Quadratic(projector, projector @ point).minimised([])()
        except (nfg.InputError, nfg.RangeError):  # Some coupled blocks consist of noise alone.
            error_count += 1
            continue
        assert minimum == pytest.approx(-point @ projector @ point / 2, abs=1e-8)
    assert error_count < 10


def test_symmetric_noise_is_told_from_a_weak_coupling():
    noise = 2.0**-52
    projector = [[noise, noise, -noise], [noise, 0.5, 0.5], [-noise, 0.5, 0.5]]
    assert Quadratic(projector, [-1e-16, -1, -1]).minimised([])() == pytest.approx(-1)
    coupled = Quadratic([[1, 1e-30, 0], [1e-30, 1e-20, 0], [0, 0, 0]], [0, 1, 1])
    assert coupled.minimised([2])(0) == pytest.approx(-5e19)


def test_minimised_raises_range_error_outside_float64():
    with pytest.raises(nfg.RangeError, match="outside the range"):
        Quadratic([[1e-200]], [1e200]).minimised([])


def test_minimised_raises_range_error_for_ambiguous_targets():
    def compute_minimum(difference):
        return Quadratic(constraints=[[1], [1]], targets=[1, 1 + difference]).minimised([])()

    assert (compute_minimum(1e-13), compute_minimum(1e-9)) == (0, math.inf)
    with pytest.raises(nfg.RangeError, match=r"^the targets .* cannot decide"):
        compute_minimum(1e-11)
