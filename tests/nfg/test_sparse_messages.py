"""Message passing on sparse factors, and beliefs that are too small for normalised weights."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

import nfg
from nfg import NFG, propagation
from nfg.engines.circuit import compiled
from nfg.sparse import Sparse


def make_permanent(matrix):
    size = len(matrix)
    exactly_one = Sparse(np.eye(size, dtype=int), np.ones(size), (2,) * size)
    cells = np.arange(size**2).reshape(size, size)
    factors = [(exactly_one, line) for line in [*cells.tolist(), *cells.T.tolist()]]
    return NFG.from_factors(factors + [([1, x], [index]) for index, x in enumerate(matrix.flat)])


@pytest.mark.parametrize("size", [18, 60])
def test_bethe_permanent_is_computed_within_the_memory_limit(size, monkeypatch):
    monkeypatch.delattr(compiled, "compile_graph")
    propagation.belief_propagation(make_permanent(np.ones((size, size))))
    graph = make_permanent(np.ones((size, size)))
    tracemalloc.start()
    result = propagation.belief_propagation(graph, memory="20MB")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6
    expected = size * math.log(size) + size * (size - 1) * math.log(1 - 1 / size)
    assert result.log_z == pytest.approx(expected)
    assert result.beliefs[0] == pytest.approx([1 - 1 / size, 1 / size])


def test_oversized_tables_raise_too_large_error_before_allocation(monkeypatch):
    monkeypatch.delattr(compiled, "compile_graph")
    full = Sparse(np.indices((300, 300)).reshape(2, -1), np.ones(300**2), (300, 300))
    graph = NFG.from_factors((full, pair) for pair in itertools.combinations(range(30), 2))
    for method in propagation.belief_propagation, propagation.loop_series:
        with pytest.raises(nfg.TooLargeError, match="the limit is 200 MB"):
            method(graph, memory="200MB")


def test_compiling_the_exact_contraction_respects_the_memory_limit():
    with pytest.raises(nfg.TooLargeError, match="the limit is 50 MB"):
        compiled.compile_if_needed(make_permanent(np.ones((18, 18))), "50MB", nfg.contract)


def make_sparse_and_dense_graphs(seed):
    """Return a sparse and a dense graph of one function, with cycles, a parity and a code."""
    rng, sparse, dense = np.random.default_rng(seed), [], []
    for scope in "abcde", "abfgh", "cfijj":
        table = rng.random((4,) * 5) + 0.5
        table[rng.random(table.shape) > 0.03] = 0
        table[(np.arange(4),) * 5] = 1
        sparse.append((Sparse(table.nonzero(), table[table > 0], table.shape), scope))
        dense.append((table, scope))
    others = [(nfg.Parity(4), "dxy"), (nfg.LinearCode(checks=[[1, 1]]), "uv")]
    others += [(rng.random(4), name) for name in "axy"]
    return NFG.from_factors(others + sparse), NFG.from_factors(others + dense, entries="weights")


@pytest.mark.parametrize("semiring", ["sum-product", "min-sum"])
@pytest.mark.parametrize("evidence", [None, {"e": [0, 1, 2, 3, -1]}])
def test_sparse_factors_send_the_messages_of_their_tables(semiring, evidence, each_backend):
    actual, expected = (
        propagation.belief_propagation(graph, evidence, semiring=semiring, sweeps=4).last
        for graph in make_sparse_and_dense_graphs(0)
    )
    assert sum(isinstance(factor, Sparse) for factor in actual.graph.rules.values()) == 3
    assert actual.log_z == pytest.approx(expected.log_z)
    for name, belief in expected.beliefs.items():
        assert np.allclose(actual.beliefs[name], belief)
    assert np.allclose(actual.factor_beliefs[-3:], expected.factor_beliefs[-3:])


def test_loop_series_of_a_permanent_is_exact():
    exactly_one, factors = Sparse(np.eye(3, dtype=int) * 9, np.ones(3), (10,) * 3), []
    cells = np.arange(9).reshape(3, 3)
    factors += [(exactly_one, line) for line in [*cells.tolist(), *cells.T.tolist()]]
    weights = 1 + np.random.default_rng(0).random((3, 3))
    factors += [([1] * 9 + [x], [index]) for index, x in enumerate(weights.flat)]
    expected = sum(weights[range(3), order].prod() for order in itertools.permutations(range(3)))
    assert propagation.loop_series(NFG.from_factors(factors)).z == pytest.approx(expected)


def test_sparse_factor_gives_zero_if_empty_and_raises_if_signed():
    empty = Sparse(np.empty((2, 0), int), [], (50, 50))
    assert propagation.belief_propagation(NFG.from_factors([(empty, "ab")])).log_z == -math.inf
    signed = Sparse([[0, 1], [0, 1]], [1, -2], (50, 50))
    with pytest.raises(nfg.SignedWeightsError, match="negative"):
        propagation.belief_propagation(NFG.from_factors([(signed, "ab")]))


@pytest.mark.parametrize("weight", [1e-95, 1e-140, 1e-250])
@pytest.mark.parametrize("schedule", ["sequential", "parallel"])
@pytest.mark.parametrize("evidence", [None, {"d": [0, 1, -1]}])
def test_small_beliefs_are_not_rounded_to_zero(weight, schedule, evidence, each_backend):
    copy, soft = np.eye(3), [[2.0, 1], [1, 2], [1, 1]]
    factors = [([1, weight, 0], "a"), (copy, "ab"), (copy, "bc"), (soft, "cd")]
    graph = NFG.from_factors([*factors, ([[1, 1], [weight, weight]], "ef")])
    beliefs = propagation.belief_propagation(graph, evidence, schedule=schedule).beliefs
    for name, expected in nfg.marginals(graph, evidence).items():
        np.testing.assert_allclose(beliefs[name], expected, rtol=1e-9)


def test_product_of_ordinary_weights_gives_a_small_nonzero_belief():
    copies = [(np.eye(3), (index, index + 1)) for index in range(200)]
    graph = NFG.from_factors(copies + [([1, 0.1, index > 0], [index]) for index in range(200)])
    belief = propagation.belief_propagation(graph).beliefs[200]
    np.testing.assert_allclose(belief, [1, 1e-200, 0], rtol=1e-9)


def test_marginal_that_cancels_in_the_complete_series_is_exact():
    """Around the cycle, state 0 is almost impossible; no single factor shows that."""
    swap = np.array([[1e-30, 1, 0], [1, 1, 0], [0, 0, 1.0]])
    graph = NFG.from_factors([(np.eye(3), "ab"), (np.eye(3), "bc"), (swap + 1e-40, "ca")])
    result = propagation.belief_propagation(graph, likelihoods={"b": [1, 1, 0]})
    marginal = propagation.loop_series(result).marginals()["a"]
    np.testing.assert_allclose(marginal, [1e-30, 1, 0], rtol=1e-6)


def make_equality_clique(size):
    """Return a graph on which feedback drives the belief of state 1, of probability 0.4, to 0."""
    bonds = [(np.eye(3), bond) for bond in itertools.combinations(range(size), 2)]
    return NFG.from_factors([*bonds, ([3, 2, 0], [0])])


@pytest.mark.parametrize("size", [4, 8])
@pytest.mark.parametrize("schedule", ["sequential", "parallel"])
@pytest.mark.parametrize("evidence", [None, {2: [-1, -1, -1]}])
def test_belief_is_zero_only_for_an_impossible_state(size, schedule, evidence, each_backend):
    result = propagation.belief_propagation(make_equality_clique(size), evidence, schedule=schedule)
    for belief in result.beliefs.values():
        assert ((belief > 0) == [True, True, False]).all()
    assert ((result.factor_beliefs[0] > 0) == np.diag([True, True, False])).all()


def test_tree_reparameterisation_gives_a_possible_state_a_positive_belief():
    result = propagation.tree_reparameterisation(make_equality_clique(5)).propagation
    assert (result.beliefs[1] > 0).tolist() == [True, True, False]


@pytest.mark.parametrize("size", [0, 6, 8])
def test_truncated_series_gives_a_possible_state_a_positive_marginal(size):
    marginal = propagation.loop_series(make_equality_clique(5), size).marginals()[1]
    assert (marginal > 0).tolist() == [True, True, False]


def test_beliefs_of_random_constraints_have_no_false_zero():
    rng = np.random.default_rng(0)
    for _ in range(30):
        bonds = list(itertools.combinations(range(5), 2))
        tables = rng.random((len(bonds), 3, 3)) * (
            np.eye(3) + (rng.random((len(bonds), 3, 3)) < 0.1)
        )
        graph = NFG.from_factors(zip(tables, bonds, strict=True))
        beliefs = propagation.belief_propagation(graph, sweeps=50).last.beliefs
        for name, marginal in nfg.marginals(graph).items():
            assert (beliefs[name][marginal > 0] > 0).all()
