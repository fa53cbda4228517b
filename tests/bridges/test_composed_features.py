"""Reduced cases of test_composition.py."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bridges
import circuits
import nfg
from nfg import NFG, diagrams, lattices, transforms


def test_weight_enumerator_converts_logarithms():
    enumerator = nfg.weight_enumerator(lattices.ising([(0, 1)], 0.5))
    expected = [math.exp(0.5), 2 * math.exp(-0.5), math.exp(0.5)]
    assert_allclose(list(enumerator.coefficients.values()), expected)
    with pytest.raises(nfg.RangeError, match="range of float64"):
        nfg.weight_enumerator(lattices.ising([(0, 1)], 900))


def test_configuration_of_box_is_valid_evidence():
    states = dict.fromkeys("ab", ("1", "2"))
    inner = NFG.from_factors([([[1, 2], [3, 4]], "ab")], "a", states=states)
    graph = diagrams.box(inner)
    assert nfg.contract(graph, evidence=nfg.best_configuration(graph).assignment) == 4


@pytest.mark.parametrize("use_count", [1, 2])
def test_half_edge_of_box_keeps_state_names(use_count):
    inner = NFG.from_factors([([2, 3], "a")], "a", states={"a": ["1", "2"]})
    graph = NFG.from_factors([(inner, "b")] * use_count)
    assert graph.states == {"b": ("1", "2")}
    assert nfg.contract(graph, evidence={"b": "1"}) == 2**use_count
    assert nfg.contract(graph, evidence=nfg.best_configuration(graph).assignment) == 3**use_count


def test_exact_dual_accepts_likelihoods():
    graph = NFG.from_factors([([Fraction(1, 3), 2], "a"), ([3, 5], "a")], "a")
    transformed, scale = transforms.dual(graph)
    result = nfg.contract(transformed, likelihoods={"a": [1, 2]})
    assert result.tolist() == [11 * scale, -18 * scale]


@pytest.mark.parametrize("weight", [1e-300, 1e-308, 10**400, Fraction(1, 10**400)])
def test_circuit_entropy_is_accurate_with_extreme_weights(weight):
    x, y = circuits.variables("x y")
    graph = bridges.to_nfg(((weight * ~x + weight * x) * (~y + y)).circuit("network"))
    assert nfg.entropy(graph) == pytest.approx(math.log(4), abs=1e-10)


@pytest.mark.parametrize("exponent", [400, -400])
def test_circuit_with_extreme_weights_multiplies_with_float_graph(exponent):
    x, y = circuits.variables("x y")
    weight = Fraction(10) ** exponent
    circuit = bridges.to_nfg((weight * x * y + 3 * weight * ~x * ~y).circuit("network"))
    graph = circuit * NFG.from_factors([(np.full((2, 2), 0.5), "xy")], "xy")
    assert nfg.log_partition(graph) == pytest.approx(math.log(2) + exponent * math.log(10))
    assert_allclose(nfg.marginals(graph)["x"], [0.75, 0.25])


@pytest.mark.parametrize("combine", [diagrams.join, diagrams.tensor, nfg.sparse.product])
def test_projection_includes_inner_variables_of_boxes(combine):
    projected = NFG.from_factors([(np.ones((2, 5)), "ab")], projection="a")
    other = NFG.from_factors([(np.ones(3), "c")])
    assert nfg.count_models(combine(projected, other)) == 6
    assert nfg.count_models(combine(projected, diagrams.box(other))) == 6


@pytest.mark.parametrize("row_count", [3, 4, 70])
def test_complex_circuit_evaluates_full_and_partial_tiles(row_count):
    x, y = circuits.variables("x y")
    graph = bridges.to_nfg(((1j * x + 2 * ~x) * y + (3 - 1j) * x * ~y).circuit("network"))
    rows = np.random.default_rng(0).integers(2, size=(2, row_count))
    expected = np.array([[0, 2], [3 - 1j, 1j]])[*rows]
    actual = nfg.contract(graph, evidence=dict(zip("xy", rows, strict=True)))
    assert_allclose(actual, expected)
