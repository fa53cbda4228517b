"""Entries of Z that a transform cancels in floats, against exact arithmetic."""

import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bridges
import nfg
from nfg import NFG, RangeError, contract, lattices
from nfg.diagrams import box, close, rename, tap, vertex
from nfg.transforms import dual, fourier_transform, holographic, normalise

HADAMARD = np.array([[1.0, 1.0], [1.0, -1.0]])
TINY = 2.0**-70


def convert_to_fractions(graph):
    return graph.with_values(np.array([*map(Fraction, graph.tables.values)], object))


def build_biased_graph():
    """Return a graph whose Z is [1 + TINY, 1], so that its transform is [2 + TINY, TINY]."""
    return NFG.from_factors([([[1.0, TINY], [1.0, 0.0]], "xq")], "x")


def read_written_graph(graph, directory):
    bridges.write(directory / "graph.nfg", graph)
    return bridges.read(directory / "graph.nfg")


DERIVATIONS = {
    "unchanged": lambda graph, _: graph,
    "rename": lambda graph, _: rename(graph, {"q": "r"}),
    "box": lambda graph, _: box(graph),
    "factor": lambda graph, _: NFG.from_factors([(graph, "x")], "x"),
    "product": lambda graph, _: nfg.sparse.product(graph, vertex([1.0, 1.0])("x")),
    "normalised sum": lambda graph, _: normalise(graph / 2 + graph / 2),
    "pickle": lambda graph, _: pickle.loads(pickle.dumps(graph)),
    "file": read_written_graph,
    "prepare": lambda graph, _: nfg.prepare(box(graph), ["x"]),
}


@pytest.mark.parametrize("derive", DERIVATIONS.values(), ids=DERIVATIONS)
@pytest.mark.parametrize("transform", [fourier_transform, lambda graph: dual(graph).graph / 2])
def test_evidence_on_transformed_half_edge_selects_exact_entry(transform, derive, tmp_path):
    model = derive(transform(build_biased_graph()), tmp_path)
    assert_allclose(contract(model, evidence={"x": [0, 1]}), [2, TINY])
    assert nfg.log_partition(model, {"x": 1}) == pytest.approx(math.log(TINY))
    log_z = nfg.log_partition(model, {"x": [-1]}, likelihoods={"x": [0, 0.5]})
    assert_allclose(log_z, math.log(TINY / 2))


def test_tap_of_unchanged_edge_keeps_small_entries():
    graph = NFG.from_factors([([[1, 1e-20], [1, 1]], "xq"), ([0, 1.0], "q")])
    transformed = holographic(graph, {"q": (HADAMARD, np.eye(2) / 2, HADAMARD)}).graph
    assert_allclose(contract(tap(transformed, "x")), [1e-20, 1])


def test_terms_of_transformed_edges_match_fractions(tmp_path):
    graph = NFG.from_factors([([[1, 1e-20], [1, 0]], "ab"), ([[0.3, 0.1], [0.1, 0.3]], "ab")])
    transformed, exact = dual(graph).graph, dual(convert_to_fractions(graph)).graph
    expected = contract(tap(exact, "a", "b")).astype(float)
    assert_allclose(contract(tap(transformed, "a", "b")), expected)
    for model in transformed, read_written_graph(transformed, tmp_path):
        for state in itertools.product(range(2), repeat=2):
            assert_allclose(contract(model, evidence=np.array(state)), expected[state])


def test_product_that_shares_transformed_edges_matches_fractions():
    graph = NFG.from_factors([([1, 1e-20], "q"), ([1, 1.0], "q"), ([1e-20, 1], "r"), ([1, 0], "r")])
    transformed, exact = dual(graph).graph, dual(convert_to_fractions(graph)).graph
    expected = float(contract(nfg.sparse.product(exact, exact)))
    assert_allclose(contract(nfg.sparse.product(transformed, transformed)), expected)


@pytest.mark.parametrize("field", [1e-12, 1e-30])
def test_log_weights_are_not_rounded_before_recomputation(field):
    graph = NFG.from_factors([([field, -field], "x")], "x", entries="log-weights")
    for transformed in fourier_transform(graph), dual(graph).graph:
        assert_allclose(contract(transformed, evidence={"x": 1}), 2 * math.sinh(field))
    assert_allclose(contract(fourier_transform(vertex([0, 1])("x")) * graph), 2 * math.sinh(field))


@pytest.mark.parametrize("size", [3, 4, 5, 6])
def test_roots_of_unity_are_not_rounded_before_recomputation(size):
    table = np.column_stack([np.ones(size), TINY * (np.arange(size) == 1)])
    transformed = fourier_transform(NFG.from_factors([(table, "xq")], "x"))
    assert_allclose(contract(transformed, evidence={"x": 1}), TINY * np.exp(2j * np.pi / size))
    uniform = fourier_transform(vertex(np.full(size, 0.1))("x"))
    assert contract(uniform, evidence={"x": 1}) == 0
    assert nfg.log_partition(uniform, {"x": size - 1}) == -math.inf


def test_large_graph_returns_true_zero_and_raises_for_lost_entry():
    def transform_lattice(field):
        return fourier_transform(tap(lattices.ising(lattices.grid(14, 14), 0.3, field), (3, 4)))

    assert contract(transform_lattice(0), evidence={(3, 4): 1}) == 0
    assert_allclose(contract(transform_lattice(1e-30))[0], contract(transform_lattice(0))[0])
    with pytest.raises(RangeError, match="cancel"):
        contract(transform_lattice(1e-30), evidence={(3, 4): 1})


def test_normwise_accuracy_applies_only_along_transformed_half_edges():
    graph = NFG.from_factors([([[1, 0], [TINY, 1]], "xq")], "xq")
    left = holographic(graph, half_edges={"q": HADAMARD}, absorb=False).graph
    assert_allclose(contract(close(left, {"q": [0.5, 0.5]})), [1, TINY])


def test_weight_enumerator_has_exact_coefficients():
    enumerator = nfg.weight_enumerator(dual(build_biased_graph()).graph, ["x"])
    assert enumerator.coefficients == pytest.approx({0: 4, 1: 2 * TINY}, abs=0)


@pytest.mark.parametrize(
    "query",
    [
        lambda graph: nfg.marginals(graph, {"x": 1}),
        lambda graph: contract(graph, "max-product"),
        lambda graph: contract(graph, "boolean"),
        lambda graph: nfg.best_configurations(graph, 2),
        nfg.count_models,
    ],
)
def test_query_on_rounded_zero_raises_range_error(query):
    graph = NFG.from_factors([([TINY, 0], "x")], "x", entries="log-weights")
    with pytest.raises(RangeError, match="cancel"):
        query(dual(graph).graph)


def test_true_zeros_of_dual_tables_are_impossible():
    transformed = dual(lattices.ising(lattices.grid(2, 2), 0.4)).graph
    assert nfg.count_models(transformed) == nfg.count_models(0.5 * transformed) == 2
    evidence = dict(zip(transformed.factors[0][1], (0, 1), strict=True))
    assert contract(transformed, evidence=evidence) == 0
    with pytest.raises(nfg.ImpossibleEvidenceError):
        nfg.marginals(transformed, evidence)
