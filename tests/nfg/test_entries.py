"""Weights, log-weights and costs combine by conversion."""

import itertools
import math
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bridges
import nfg
from nfg import NFG, contract, lattices
from nfg.diagrams import box, close, cross, dot, join, levi_civita, tap, tensor, trace, vertex

ENTRY_KINDS = None, "weights", "log-weights", "costs"
LEFT, RIGHT = np.array([[1.0, 2.0], [0.0, 4.0]]), np.array([[0.5, 3.0], [7.0, 0.25]])


def build_vertex(weights, entries):
    with np.errstate(divide="ignore"):
        stored = {"log-weights": np.log(abs(weights)), "costs": -np.log(abs(weights))}
    axes = range(weights.ndim)
    return NFG.from_factors([(stored.get(entries, weights), axes)], axes, entries=entries)


def test_close_interprets_vectors_as_weights():
    graph = tap(lattices.ising([(0, 1)], 0.5), 0, 1)
    assert contract(close(graph, {0: [1, -1], 1: [1, -1]})) == pytest.approx(4 * math.sinh(0.5))
    assert contract(close(graph, {0: [1, 0], 1: [0, 3]})) == pytest.approx(3 * math.exp(-0.5))


@pytest.mark.parametrize(("first", "second"), [*itertools.product(ENTRY_KINDS, repeat=2)])
@pytest.mark.parametrize("sign", [1, -1])
def test_every_operation_converts_entries(first, second, sign, tmp_path):
    a, b = build_vertex(LEFT, first), sign * build_vertex(RIGHT, second)
    right = sign * RIGHT
    stored = a.factors[0][0]
    cases = [
        (dot(a, b), LEFT @ right),
        (trace(a, b, RIGHT), np.trace(LEFT @ right @ RIGHT)),
        (tensor(a, box(b)), np.multiply.outer(LEFT, right)),
        (a + b, LEFT + right),
        (dot(a - b, box(box(a))), (LEFT - right) @ LEFT),
        (close(a, {1: close(b, {0: [1, 2]})}), LEFT @ ([1, 2] @ right)),
        (NFG.from_factors([(a, "ij"), (b, "jk"), (a, "kl")], "il"), LEFT @ right @ LEFT),
        (NFG.from_factors([(stored, "ij"), (b, "jk")], "ik", entries=first), LEFT @ right),
        (nfg.sparse.product(a, b), LEFT * right),
    ]
    for graph, expected in cases:
        bridges.write(tmp_path / "graph.nfg", graph)
        assert_allclose(contract(graph), expected, atol=1e-12)
        assert_allclose(contract(nfg.prepare(graph)), expected, atol=1e-12)
        assert_allclose(contract(bridges.read(tmp_path / "graph.nfg")), expected, atol=1e-12)


@pytest.mark.parametrize("dimension", [3, 5])
def test_levi_civita_keeps_signs_when_joined_with_log_weights(dimension):
    rows = np.random.default_rng(0).random((dimension, dimension))
    vectors = [build_vertex(row, "log-weights")(index) for index, row in enumerate(rows)]
    assert contract(join(levi_civita(dimension), *vectors)) == pytest.approx(np.linalg.det(rows))


def test_cross_product_converts_costs():
    u, v = np.array([1.0, 2, 3]), np.array([4.0, 5, 7])
    assert_allclose(contract(cross(build_vertex(u, "costs"), v)), np.cross(u, v))


def test_signed_weights_join_log_weights_outside_the_float_range():
    graph = NFG.from_factors([([5000.0, 4999.0, -np.inf], "a")], "a", entries="log-weights")
    z = contract(close(graph, {"a": [1, -2, 5]}))
    assert z.log_abs() == pytest.approx(5000 + math.log(1 - 2 / math.e), abs=1e-10)
    with pytest.raises(nfg.RangeError, match="too far outside"):
        close(graph.with_values([1e12, 0, 0]), {"a": [1, -2, 5]})


def test_sum_of_large_log_weights_stays_logarithmic():
    graph = NFG.from_factors([([1e9, 1e9], "a")], entries="log-weights")
    assert nfg.log_partition(graph + graph) == pytest.approx(1e9 + math.log(4), abs=1e-5)


@pytest.mark.parametrize("cost", [3, 2**60, Fraction(1, 3)])
def test_indicator_vectors_keep_costs_exact(cost):
    graph = NFG.from_factors([([cost, cost + 1], "a")], "a", entries="costs")
    assert contract(close(graph, {"a": [0, 1]}), "min-sum") == cost + 1


def test_undeclared_graphs_stay_undeclared():
    assert contract(dot([1, 5], [7, 2]), "min-sum") == 7


def test_conversion_preserves_gradients():
    torch = pytest.importorskip("torch")
    logs = torch.tensor([0.5, -1.0], dtype=torch.float64, requires_grad=True)
    weights = torch.tensor([0.0, -3.0], dtype=torch.float64, requires_grad=True)
    graph = NFG.from_factors([(logs, "a")], "a", entries="log-weights")
    contract(close(graph, {"a": weights})).backward()
    assert_allclose(weights.grad, np.exp([0.5, -1]))
    assert_allclose(logs.grad, [0, -3 / math.e])


def test_version_1_file_keeps_entries_of_boxes():
    graph = bridges.read(Path(__file__).parents[1] / "bridges" / "version_1_cost_boxes.nfg")
    weights = np.exp(-np.array([[1, 2], [3, 4]]))
    assert_allclose(contract(graph), weights @ weights)


def test_labels_and_joins_preserve_projection():
    formula = NFG.from_factors([(nfg.Clause([1, 1, 1]), "abc")], "a", projection="ab")
    assert nfg.count_models(formula("x")) == 4
    assert nfg.count_models(formula * vertex([0, 1])("a")) == 2
    assert nfg.count_models(close(formula, {"a": [0, 1]})) == 2


def test_with_values_copies_its_argument():
    base = np.arange(6.0)
    graph = NFG.from_factors([(np.eye(2), "ab")]).with_values(base[:4])
    base[0] = 100
    assert contract(graph) == 6
    with pytest.raises(nfg.InputError, match=r"shape \(4,\), got \(6,\)"):
        graph.with_values(base)


def test_unpickled_graph_is_immutable():
    graph = pickle.loads(pickle.dumps(vertex(LEFT)))
    with pytest.raises(ValueError, match="read-only"):
        graph.factors[0][0][0, 0] = 5


@pytest.mark.parametrize("semiring", [nfg.Semiring.modulo(7), nfg.Semiring.polynomials(1)])
def test_parameterised_semirings_pickle(semiring):
    step = [3, 4] if semiring.modulus else [1, nfg.Polynomial([0, 1])]
    result = nfg.einsum("i,j->", step, step[::-1], semiring=pickle.loads(pickle.dumps(semiring)))
    assert result == (49 % 7 if semiring.modulus else nfg.Polynomial([1, 2]))


def test_box_without_tables_joins_projected_costs():
    costs = NFG.from_factors([([-2, 1], "b")], entries="costs", projection="b")
    wires = box(nfg.diagrams.symmetriser(2, 2)(*"ijji"))
    assert contract(wires * costs) == pytest.approx(6 * (math.exp(2) + math.exp(-1)))


def test_exact_weights_rank_exactly_when_joined_with_costs():
    costs = NFG.from_factors([([0, 1], "u")], entries="costs")
    graph = NFG.from_factors([([10**15, 10**15 + 1], "a")]) * costs
    assert nfg.best_configuration(graph).assignment == {"a": 1, "u": 0}
    graph = NFG.from_factors([([10**7, 10**7 + 1], "a"), ([10**7, 10**7 - 1], "a")]) * costs
    assert nfg.count_optima(graph) == 1
    code = nfg.LinearCode(generator=[[1, 1]])
    assert nfg.codes.decode(code, [[10**17, 10**17 + 1], [1, 1]]).tolist() == [1, 1]


@pytest.mark.parametrize("weight", [10**13, 10**17, Fraction(10**20, 3)])
def test_exact_weights_rank_exactly_when_mixed_with_floats(weight):
    graph = NFG.from_factors([([weight, weight + 1], "a"), ([0.25, 0.3], "b")])
    assert nfg.best_configuration(graph).assignment == {"a": 1, "b": 1}
    assert nfg.best_configuration(graph, likelihoods={"a": [0.5, 0.5]}).assignment["a"] == 1
