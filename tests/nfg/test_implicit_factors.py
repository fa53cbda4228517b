"""A new kind of implicit factor, defined as one class, works in every kind of query."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nfg
from nfg import NFG
from nfg.execution.sparse.formats import ScaledColumns
from nfg.lowering.factors.base import ContractibleFactor


class RankOneFactor(ContractibleFactor):
    """The outer product of the rows of `weights`, with a binary port for each row."""

    description = "a rank-one factor"

    def __init__(self, weights):
        self.weights = np.array(weights, float)
        self.shape, self.entry_count = (2,) * len(self.weights), self.weights.size

    @property
    def operations(self):
        return self.entry_count

    def replace_weights(self, weights):
        return RankOneFactor(weights)

    def close(self, vectors, numbers, with_shares):
        terms = numbers.convert_array(self.weights).reshape(-1, 1) * vectors
        sums = terms[::2] + terms[1::2]
        rows = [sums.prod(0)]
        if with_shares:
            rows += [x * np.delete(sums, index // 2, 0).prod(0) for index, x in enumerate(terms)]
        return ScaledColumns(np.array(rows), np.zeros(vectors.shape[1]))


WEIGHTS = np.array([[1.0, 2], [4, 3], [0.5, 2.5]])


@pytest.mark.parametrize("other_factors", [[], [([1, 3], "b")], [([[1, 2], [3, 5]], "ac")]])
def test_queries_on_a_new_factor_match_its_table(other_factors):
    table = np.einsum("a,b,c->abc", *WEIGHTS)
    actual, expected = (
        NFG.from_factors([(factor, "abc"), *other_factors])
        for factor in (RankOneFactor(WEIGHTS), table)
    )
    rows = {"a": [0, 1, -1]}
    assert_allclose(nfg.contract(actual), nfg.contract(expected))
    assert_allclose(nfg.log_partition(actual, rows), nfg.log_partition(expected, rows))
    assert_allclose(nfg.marginals(actual, rows)["c"], nfg.marginals(expected, rows)["c"])
    assert nfg.best_configuration(actual).assignment == nfg.best_configuration(expected).assignment
    mean = nfg.sample(actual, 2000, seed=0)["c"].mean()
    assert mean == pytest.approx(nfg.marginals(expected)["c"][1], abs=0.05)
    beliefs = (nfg.propagation.belief_propagation(x).beliefs["c"] for x in (actual, expected))
    assert_allclose(*beliefs)


def test_new_factor_is_evaluated_without_its_table():
    graph = NFG.from_factors([(RankOneFactor([[1, 2]] * 100), range(100))])
    assert nfg.log_partition(graph) == pytest.approx(100 * np.log(3))
    assert_allclose(nfg.marginals(graph)[99], [1 / 3, 2 / 3])
