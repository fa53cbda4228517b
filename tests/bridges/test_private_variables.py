"""Inner edges are private to a graph, and auxiliary variables are hidden from queries."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bridges
import circuits
import nfg
from nfg import NFG
from nfg.diagrams import box, dot, vertex
from nfg.sparse import expectation, kl_divergence, product

TABLE = (np.outer([0.1, 0.9], [0.2, 0.8]) + np.outer([0.8, 0.2], [0.7, 0.3])) / 2


def build_open_graph(table):
    return NFG.from_factors([(table, "ab"), ([1, 1], "b")], external="a")


def build_mixture():
    x, y = circuits.variables("x y")
    first = (0.9 * x + 0.1 * ~x) * (0.8 * y + 0.2 * ~y)
    return (0.5 * first + 0.5 * (0.2 * x + 0.8 * ~x) * (0.3 * y + 0.7 * ~y)).circuit("network")


def test_box_stays_private_after_join_with_projection(tmp_path):
    boxed = NFG.from_factors([(build_open_graph([[1, 2], [3, 4]]), "a")])
    graph = boxed * NFG.from_factors([([1, 1], "p")], projection="p")
    bridges.write(tmp_path / "graph.nfg", graph)
    for operand in graph, bridges.read(tmp_path / "graph.nfg"):
        assert nfg.contract(product(graph, operand)) == 2 * (3**2 + 7**2)
        assert nfg.count_models(operand) == 2 * 4
        assert kl_divergence(graph, operand) == pytest.approx(0, abs=1e-12)


def test_product_keeps_inner_edges_private():
    graph = build_open_graph([[1, 2], [3, 4]])
    assert nfg.contract(product(graph, graph)).tolist() == [9, 49]
    assert nfg.contract(product(graph, vertex([1, 10])("b"))).tolist() == [[3, 30], [7, 70]]
    assert nfg.contract(product(vertex([1, 10])("b"), graph)).tolist() == [[3, 7], [30, 70]]


def test_measures_sum_inner_edges():
    p, q = build_open_graph([[1, 2], [3, 4]]), build_open_graph([[5, 0], [0, 5]])
    assert expectation(p, p) == pytest.approx(5.8)
    assert kl_divergence(p, q) == pytest.approx(0.3 * math.log(0.6) + 0.7 * math.log(1.4))
    with pytest.raises(nfg.InputError, match="does not share"):
        expectation(p, vertex([1, 10])("b"))


def test_closed_graph_exposes_all_its_variables():
    function = NFG.from_factors([([0, 1], "b")])
    assert expectation(build_open_graph([[1, 2], [3, 4]]), function) == pytest.approx(0.6)


def test_best_assignment_of_graph_with_boxes_is_valid_evidence():
    square, other = dot([[1, 2], [3, 4]], [[1, 2], [3, 4]]), dot([[5, 6], [7, 8]], [[1, 0], [2, 9]])
    graph = NFG.from_factors([(square, "ij"), (square, "jk"), (other, "ki")])
    best = nfg.best_configuration(graph)
    assert nfg.contract(graph, evidence=best.assignment) == pytest.approx(best.weight)
    assert nfg.log_partition(graph, best.assignment) == pytest.approx(best.log_weight)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    "variant", ["plain", "prepared", "pickle", "file", "box", "join", "normal"]
)
def test_queries_omit_auxiliary_variables(flat, variant, tmp_path):
    graph = bridges.to_nfg(build_mixture(), flat=flat)
    bridges.write(tmp_path / "graph.nfg", graph)
    model = {
        "plain": lambda: graph,
        "prepared": lambda: nfg.prepare(graph),
        "pickle": lambda: pickle.loads(pickle.dumps(graph)),
        "file": lambda: bridges.read(tmp_path / "graph.nfg"),
        "box": lambda: box(graph),
        "join": lambda: graph * NFG.from_factors([(0.0, ())], entries="costs"),
        "normal": lambda: nfg.transforms.normalise(graph),
    }[variant]()
    assert nfg.entropy(model) == pytest.approx(-(TABLE * np.log(TABLE)).sum())
    assert nfg.best_configuration(model).weight == pytest.approx(0.39)
    assert (nfg.count_models(model), nfg.count_optima(model)) == (4, 1)
    assert_allclose(nfg.contract(model, "max-product"), TABLE)
    if variant != "normal":
        assert list(nfg.marginals(model)) == list(nfg.sample(model, seed=0)) == ["x", "y"]
        assert nfg.weight_enumerator(model).coefficients[1] == pytest.approx(
            TABLE[0, 1] + TABLE[1, 0]
        )
        assert nfg.contract(
            model, evidence={"x": 1, "y": 0} if variant != "prepared" else None
        ).any()


def test_large_deterministic_flat_circuit_is_not_enumerated():
    variables = circuits.variables(" ".join(f"v{index}" for index in range(40)))
    circuit = math.prod(0.25 * x + 0.75 * ~x for x in variables).circuit("network")
    graph = bridges.to_nfg(circuit, flat=True)
    assert nfg.count_models(graph) == 2**40
    assert nfg.best_configuration(graph).weight == pytest.approx(0.75**40)
    assert nfg.log_partition(graph, np.zeros(40, int)) == pytest.approx(40 * math.log(0.75))


def test_half_edge_transform_hides_original_circuit_variable():
    x, y = circuits.variables("x y")
    graph = bridges.to_nfg((0.25 * x * y + 0.75 * ~x * y).circuit("network"))
    transformed = nfg.transforms.holographic(graph, half_edges={"x": [[1, 1], [1, 3]]}).graph
    assert nfg.best_configuration(transformed).weight == pytest.approx(1.5)
    assert nfg.count_models(transformed) == 2


def test_circuit_graph_pickles_after_query():
    x, y = circuits.variables("x y")
    for circuit in build_mixture(), (1 + x * (x + y) - x * x).circuit("generating"):
        graph = bridges.to_nfg(circuit)
        entropy = nfg.entropy(graph)
        assert nfg.entropy(pickle.loads(pickle.dumps(graph))) == entropy


@pytest.mark.parametrize("weight", [3, 10**18])
def test_tabulated_integer_circuit_stays_exact(weight):
    x, y = circuits.variables("x y")
    circuit = (weight * (x + ~x) * (y + ~y) + x * y).circuit("network")
    graph = nfg.diagrams.close(bridges.to_nfg(circuit), {"x": [1, 1], "y": [1, 1]})
    assert nfg.contract(graph, "max-product") == weight + 1
    assert nfg.contract(graph, "min-count").optima == 1


def test_flat_circuit_basis_change_avoids_cancellation():
    x, y = circuits.variables("x y")
    circuit = (1e-20 + (x * (x + y) - x * x) * 1.0 - 1e-20 * x).circuit("likelihood")
    graph = bridges.to_nfg(circuit, flat=True)
    assert_allclose(nfg.contract(graph), [[1e-20, 1e-20], [0, 1]], atol=1e-30)


@pytest.mark.parametrize("flat", [False, True])
def test_theorems_hold_on_circuits(flat):
    checks = nfg.theorems.check_theorems(bridges.to_nfg(build_mixture(), flat=flat))
    assert {check.passed for check in checks} == {True, None}


def test_min_sum_messages_require_deterministic_circuit():
    x, y = circuits.variables("x y")
    circuit = (0.3 * ~x * (0.3 * ~y + 0.7 * y) + 0.7 * x * (0.5 * ~y + 0.5 * y)).circuit("network")
    graph = bridges.to_nfg(circuit)
    assert nfg.propagation.tree_messages(graph, "max-product").z == pytest.approx(0.35)
    gap = nfg.transforms.duality_gap(graph, values=[0, 1], slopes=[-1, 0, 1])
    assert gap.bound <= gap.cost == pytest.approx(-math.log(0.35))
    with pytest.raises(nfg.UndefinedError, match="deterministic"):
        nfg.propagation.tree_messages(bridges.to_nfg(build_mixture()), "max-product")


def test_product_of_histograms_multiplies_densities(write_file):
    graph = bridges.to_nfg(
        bridges.read(write_file("h.txt", "Histogram(x|[0., 1., 3.];[0.5, 0.25])"))
    )
    assert nfg.contract(product(graph, graph), evidence={"x": 2.5}) == pytest.approx(1 / 16)
    assert kl_divergence(graph, graph) == pytest.approx(0)
