"""The signs that a transform introduces never change a result silently."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bridges
import nfg
from nfg import NFG, Polynomial, RangeError, contract, lattices
from nfg.diagrams import box, close, cut, rename, vertex
from nfg.transforms import dual, fourier_transform, holographic

HADAMARD = np.array([[1.0, 1.0], [1.0, -1.0]])
EDGE = HADAMARD, np.eye(2) / 2, HADAMARD


def build_triangle(weight=1e20):
    return NFG.from_factors(([[1.0, weight], [weight, 1.0]], x) for x in ("ab", "bc", "ca"))


def remove_sources(graph, edge):
    """Return a graph with the same Z and no sources, by cutting `edge` and joining it again."""
    return close(cut(graph, edge, "first", "second"), ("first", "second"))


def test_dual_of_frustrated_triangle_preserves_z():
    transformed, scale = dual(build_triangle())
    for model in transformed, nfg.prepare(transformed), pickle.loads(pickle.dumps(transformed)):
        assert contract(model) == pytest.approx(scale * 6e40)
        assert nfg.log_partition(model) == pytest.approx(np.log(scale * 6e40))


@pytest.mark.parametrize(
    ("derive", "factor"),
    [
        (lambda graph: 2 * graph, 2),
        (lambda graph: graph + graph, 2),
        (lambda graph: box(graph) * lattices.ising(["xy"], 0), 4),
        (lambda graph: close(graph), 1),
        (lambda graph: rename(graph, {"a": 0}), 1),
        (lambda graph: NFG.from_factors([(graph, ())]), 1),
        (lambda graph: NFG.from_factors([(graph, ()), ([0, 0], "x")], entries="costs"), 2),
        (lambda graph: nfg.transforms.normalise(graph), 1),
        (lambda graph: dual(graph).graph, 8),
        (lambda graph: holographic(graph, {"a": (np.eye(2),) * 3}).graph, 1),
    ],
)
def test_graph_derived_from_cancelled_dual_preserves_z(derive, factor, tmp_path):
    graph = derive(dual(build_triangle()).graph)
    bridges.write(tmp_path / "graph.nfg", graph)
    assert contract(graph) == pytest.approx(factor * 4.8e41)
    assert contract(nfg.prepare(graph)) == pytest.approx(factor * 4.8e41)
    assert contract(bridges.read(tmp_path / "graph.nfg")) == pytest.approx(factor * 4.8e41)
    with pytest.raises(RangeError, match="cancel"):
        nfg.gradient(graph)


@pytest.mark.parametrize("query", [contract, nfg.log_partition])
def test_cancelled_dual_raises_range_error_without_sources(query):
    with pytest.raises(RangeError, match="cancel"):
        query(remove_sources(dual(build_triangle()).graph, "a"))


def test_exact_transform_is_checked_when_scaled_by_float():
    graph = NFG.from_factors([([1, 0], "a"), (np.eye(2, dtype=int), "ab"), ([1, 1], "b")], "b")
    transformed = dual(graph).graph
    assert_allclose(contract(0.5 * transformed), contract(transformed) / 2)
    triangle = NFG.from_factors(([[1, 10**17], [10**17, 1]], x) for x in ("ab", "bc", "ca"))
    assert contract(dual(triangle).graph * 0.5) == pytest.approx(2.4e35)


def test_wide_transform_is_checked_by_each_query(monkeypatch):
    monkeypatch.setattr("nfg.inference.cancellation.MAX_CHECK_SECONDS", 0)
    pair = NFG.from_factors([([1, 1e-17], "q"), ([1e-17, 1], "q")])
    graph = lattices.ising(lattices.grid(4, 4), 0.3) * pair
    graph = nfg.transforms.normal.as_weights(graph)
    transformed = holographic(graph, {"q": EDGE}).graph
    assert contract(transformed) == pytest.approx(contract(graph), rel=1e-9, abs=0)
    expected = contract(graph, evidence={(0, 0): [0, 1]})
    assert_allclose(contract(transformed, evidence={(0, 0): [0, 1]}), expected)
    with pytest.raises(RangeError, match="cancel"):
        contract(remove_sources(transformed, "q"))


def test_holographic_preserves_small_entry_of_z():
    graph = NFG.from_factors([([[1, 1e-20], [1, 1]], "xq"), ([0, 1.0], "q")], "x")
    assert_allclose(contract(holographic(graph, {"q": EDGE}).graph), [1e-20, 1])


def test_join_of_transformed_half_edges_preserves_z():
    first, second = (nfg.diagrams.tap(lattices.ising([(0, 1)], x), 0, 1) for x in (20.0, -20.0))
    assert contract(fourier_transform(first) * fourier_transform(second)) == pytest.approx(16)
    assert contract(dual(first).graph * dual(second).graph) == pytest.approx(16)
    left = holographic(vertex([1, 1e-17]), half_edges=HADAMARD).graph
    right = holographic(vertex([1e-17, 1]), half_edges=HADAMARD / 2).graph
    assert contract(left * right) == pytest.approx(2e-17, abs=0)
    assert nfg.log_partition(right) == pytest.approx(np.log(1e-17))


@pytest.mark.parametrize(
    "read_tables",
    [
        nfg.propagation.tree_messages,
        nfg.propagation.reparameterise_tree,
        bridges.to_einsum,
        bridges.to_networkx,
        bridges.to_circuit,
        lambda graph: bridges.contract_compressed(graph, 4),
    ],
)
def test_export_raises_range_error_when_z_is_lost(read_tables):
    with pytest.raises(RangeError, match="cancel"):
        read_tables(dual(NFG.from_factors([([1, 1e-17], "q"), ([1e-17, 1], "q")])).graph)


def test_export_of_wide_graph_raises_range_error_only_with_signs(monkeypatch):
    monkeypatch.setattr("nfg.inference.cancellation.MAX_CHECK_SECONDS", 0)
    bridges.to_einsum(dual(lattices.ising(lattices.grid(3, 3), 0.4)).graph)
    signed = dual(lattices.ising(lattices.grid(3, 3), -0.4)).graph
    with pytest.raises(RangeError, match="with_values"):
        bridges.to_einsum(signed)
    bridges.to_einsum(signed.with_values(signed.tables.values))


def test_with_values_drops_error_bounds_and_sources():
    transformed = dual(build_triangle()).graph
    graph = transformed.with_values(np.ones(len(transformed.tables.values)))
    assert graph.entry_errors is None
    assert contract(graph) == 8


def test_verify_rejects_zero_for_cancelled_dual():
    assert nfg.verify(dual(build_triangle()).graph, 0).verdict == "fails"


def test_batch_on_dual_accepts_impossible_row():
    ends = (0, 0), (1, 2)
    graph = dual(nfg.diagrams.tap(lattices.ising(lattices.grid(2, 3), 0.4), *ends)).graph
    marginals = nfg.marginals(graph, {ends[0]: [0, 0, 1], ends[1]: [0, 1, 1]})
    assert_allclose(marginals[ends[0]], [[1, 0], [0, 0], [0, 1]])
    assert nfg.count_models(graph, dict(zip(ends, (0, 1), strict=True))) == 0


def test_contract_returns_true_zeros_after_holographic():
    transformed = holographic(nfg.diagrams.dot(np.eye(2), np.eye(2) / 3), EDGE).graph
    assert_allclose(contract(transformed("i", "j")), np.eye(2) / 3, atol=1e-15)


@pytest.mark.parametrize("states", [2, 3, 4, 5, 6, 7, 11, 13, 17, 37, 53])
def test_dual_of_ferromagnet_is_non_negative(states):
    graph = lattices.potts(lattices.grid(2, 2), states, 0.8)
    transformed, scale = dual(graph)
    assert np.count_nonzero(transformed.factors[0][0]) == states
    assert len(nfg.sample(transformed, 1, seed=0)) == len(transformed.variables)
    assert contract(transformed) == pytest.approx(scale * contract(graph))


def test_dual_of_polynomials_is_exact():
    x = Polynomial([0, 1])
    table = contract(dual(vertex([1, x, x])).graph).tolist()
    assert table == [1 + 2 * x, 1 - x, 1 - x]
    assert {type(c) for entry in table for c in entry.coefficients.values()} == {int}


@pytest.mark.parametrize("alphabet", [3, 4, 6, nfg.Alphabet.field(9), nfg.Alphabet.group(2, 3)])
@pytest.mark.parametrize("is_rational", [True, False])
def test_dual_of_polynomials_matches_dual_of_their_values(alphabet, is_rational):
    size, x = getattr(alphabet, "size", alphabet), Polynomial([0, 1])
    powers = np.arange(size).clip(0, 1 if is_rational else size)

    def build_graph(point):
        table = point ** np.add.outer(powers, 2 * powers)
        alphabets = dict.fromkeys("abc", alphabet)
        return NFG.from_factors([(table, "ab"), (table, "bc")], "ac", alphabets=alphabets)

    transformed, scale = dual(build_graph(x))
    values = [[entry(0.7) for entry in row] for row in contract(transformed)]
    assert_allclose(values, scale * contract(fourier_transform(build_graph(0.7))), atol=1e-9)


def test_transformed_repr_abbreviates_large_scale():
    assert len(repr(dual(lattices.ising(lattices.grid(64, 64), 0.4)))) < 100


@pytest.mark.parametrize("exponent", range(100, 140, 4))
def test_product_of_two_cancellations_is_not_rounded_to_zero(exponent):
    trace = [[0, 0], [1.07 * 10.0**exponent, 1]]
    graph = NFG.from_factors([(trace, "aa"), (trace, "bb"), ([1, 2, 4], "c")], "c")
    transformed, scale = dual(graph)
    assert contract(transformed)[0] == pytest.approx(7 * scale)


@pytest.mark.parametrize(
    "derive", [lambda graph: graph, lambda graph: dual(graph).graph, lambda graph: 2 * box(graph)]
)
def test_rounded_tables_are_not_recomputed_as_exact(derive):
    transformed = dual(NFG.from_factors([([1, 1e-17], "q"), ([1e-17, 1], "q")])).graph
    with pytest.raises(RangeError, match="cancel"):
        contract(derive(remove_sources(transformed, "q")))


@pytest.mark.parametrize(
    "transform", [dual, lambda graph: holographic(graph, half_edges=np.array([[1, 1], [1, -1]]))]
)
def test_floats_beside_large_integers_get_error_bounds(transform):
    table = np.random.default_rng(0).random((2, 2, 2))
    rounded, exact = (
        transform(NFG.from_factors([(entries, "abc"), (np.array(10**20), "")], "abc")).graph
        for entries in (table, np.vectorize(Fraction, [object])(table))
    )
    errors = abs(np.vectorize(Fraction, [object])(rounded.tables.values) - exact.tables.values)
    assert errors.any()
    assert (errors <= rounded.entry_errors).all()
