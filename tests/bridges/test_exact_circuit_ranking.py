"""Best configurations of circuits in near ties, against their exact tables."""

import math
from fractions import Fraction

import numpy as np
import pytest

import nfg
from bridges import to_nfg
from circuits import variables
from nfg import NFG

LARGE = 10**20
WEIGHT_POOLS = [
    [LARGE, LARGE + 1, LARGE + 2, 2 * LARGE],
    [1, 2, 3, 6],
    [Fraction(1, 2) + Fraction(offset, LARGE) for offset in range(3)],
]


def create_circuit(pool, rng, variable_count=5):
    """Return a deterministic expression in which each node is shared."""
    nodes = [1, 1]
    for x in variables(" ".join(f"x{index}" for index in range(variable_count))):
        weights = np.array(pool, object)[rng.integers(len(pool), size=(2, 2))]
        nodes = [first * x * nodes[0] + second * ~x * nodes[1] for first, second in weights]
    return nodes[0]


def get_weight(table, configuration):
    return table[tuple(configuration.assignment.values())]


@pytest.mark.parametrize("pool", WEIGHT_POOLS)
@pytest.mark.parametrize("is_mixture", [False, True])
def test_circuits_are_ranked_exactly(pool, is_mixture):
    rng = np.random.default_rng(0)
    for _ in range(5):
        expression = create_circuit(pool, rng)
        if is_mixture:
            expression += create_circuit(pool, rng)
        graph = to_nfg(expression.circuit("network"))
        likelihoods = {graph.external[0]: [LARGE + 1, LARGE]} if rng.integers(2) else None
        table = np.asarray(nfg.contract(graph, likelihoods=likelihoods), object)
        expected = sorted(table.flat, reverse=True)
        best = nfg.best_configuration(graph, likelihoods=likelihoods)
        assert get_weight(table, best) == expected[0]
        assert nfg.count_optima(graph, likelihoods=likelihoods) == expected.count(expected[0])
        assert (nfg.contract(graph, "max-product", likelihoods=likelihoods) == table).all()
        for requested_count in 4, 10**12:
            actual = nfg.best_configurations(graph, requested_count, likelihoods=likelihoods)
            assert [get_weight(table, x) for x in actual] == expected[:requested_count]
        sums, over = table.sum((2, 3, 4)), graph.external[:2]
        best = nfg.best_configuration(graph, over=over, likelihoods=likelihoods)
        assert get_weight(sums, best) == sums.max()
        batch_best = nfg.best_configuration(graph, {over[1]: [0, 1]}, likelihoods=likelihoods)
        assert get_weight(table, batch_best).tolist() == [table[:, state].max() for state in (0, 1)]


def test_sparse_factor_with_tables_is_ranked_exactly():
    diagonal = nfg.sparse.Sparse(
        [[0, 5, 999], [0, 5, 999]], [LARGE, LARGE + 2, LARGE], (1000, 1000)
    )
    vector = [LARGE + (state == 999) for state in range(1000)]
    graph = NFG.from_factors([(diagonal, "ab"), (vector, "a"), (3, "")])
    assert [x.assignment["a"] for x in nfg.best_configurations(graph, 3)] == [5, 999, 0]
    assert nfg.contract(graph, "max-product") == 3 * LARGE * (LARGE + 2)


def test_queries_raise_too_large_error_when_count_exceeds_memory():
    graph = to_nfg(create_circuit([1, 2], np.random.default_rng(0), 60).circuit("network"))
    for requested_count in 10**12, 10**400:
        for query in nfg.best_configurations, nfg.sample:
            with pytest.raises(nfg.TooLargeError):
                query(graph, requested_count)


def test_count_optima_is_exact_on_large_deterministic_circuit():
    first, *others = variables(60)
    expression = (LARGE * first + (LARGE + 1) * ~first) * math.prod(3 * x + 3 * ~x for x in others)
    graph = to_nfg(expression.circuit("network"))
    assert nfg.count_optima(graph) == 2**59
    assert nfg.count_optima(graph, {graph.external[1]: [0, -1]}).tolist() == [2**58, 2**59]
