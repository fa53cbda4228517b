"""Best configurations and counts of optima in near ties, against brute force with fractions."""

import decimal
import itertools
import math
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest

import nfg
from nfg import NFG
from nfg.execution.ranking import extraction

LARGE = 10**20
ENTRY_POOLS = {
    "int64 weights": ("weights", [10**15 + offset for offset in range(-2, 3)]),
    "large weights": ("weights", [0, LARGE - 1, LARGE, LARGE + 1, 2 * LARGE, 2 * LARGE + 1]),
    "small weights": ("weights", [1, 2, 3, 4, 6]),
    "fraction weights": ("weights", [1 + Fraction(offset, LARGE) for offset in range(-2, 3)]),
    "int64 costs": ("costs", [2**60, 2**60 + 1, 2**60 + 3, -(2**60), 0]),
    "huge costs": ("costs", [10**400, 10**400 + 1, 2, 0, math.inf]),
    "fraction costs": ("costs", [Fraction(1, 3) + Fraction(k, LARGE) for k in range(4)]),
    "large log-weights": ("log-weights", [LARGE, LARGE + 1, LARGE + 2, -math.inf]),
}


def create_factors(pool, seed):
    rng = np.random.default_rng(seed)
    scopes = ["ab", "bc", "cd", "da", "e", "bde", "aba", ""]
    entries = np.array(pool, object)
    tables = [entries[rng.integers(len(pool), size=[2] * len(x))] for x in scopes]
    return [(np.asarray(x).tolist(), y) for x, y in zip(tables, scopes, strict=True)]


def enumerate_scores(factors, kind, evidence=None):
    """Return the exact weight or log-weight of each possible configuration."""
    names, scores = list(dict.fromkeys(x for _, scope in factors for x in scope)), {}
    for states in itertools.product(range(2), repeat=len(names)):
        assignment = dict(zip(names, states, strict=True))
        entries = [np.array(t, object)[tuple(assignment[x] for x in s)] for t, s in factors]
        is_possible = all(entries) if kind == "weights" else math.inf not in map(abs, entries)
        if is_possible and (evidence or {}).items() <= assignment.items():
            sign = -1 if kind == "costs" else 1
            scores[states] = math.prod(entries) if kind == "weights" else sign * sum(entries)
    return scores


def get_states(configuration):
    return tuple(configuration.assignment.values())


@pytest.mark.parametrize("name", ENTRY_POOLS)
def test_exact_entries_are_ranked_exactly(name):
    kind, pool = ENTRY_POOLS[name]
    for seed in range(12):
        factors = create_factors(pool, seed)
        graph, evidence = NFG.from_factors(factors, entries=kind), {"c": 1} if seed % 2 else {}
        scores = enumerate_scores(factors, kind, evidence)
        expected = sorted(scores.values(), reverse=True)
        assert nfg.count_optima(graph, evidence) == expected.count(max(expected, default=None))
        if scores:
            assert scores[get_states(nfg.best_configuration(graph, evidence))] == expected[0]
            for requested_count in 3, 10**12:
                actual = [
                    *map(get_states, nfg.best_configurations(graph, requested_count, evidence))
                ]
                assert [scores[states] for states in actual] == expected[:requested_count]
                assert len(set(actual)) == len(actual)


@pytest.mark.parametrize("row_count", [2, 20])
def test_batch_with_exact_likelihoods_is_ranked_exactly(row_count):
    rng = np.random.default_rng(row_count)
    factors = create_factors([LARGE, LARGE + 1], 0)
    graph = NFG.from_factors(factors)
    evidence = {"a": rng.integers(-1, 2, row_count), "c": rng.integers(2, size=row_count)}
    likelihoods = {"d": LARGE + rng.integers(4, size=(row_count, 2)).astype(object)}
    best = nfg.best_configuration(graph, evidence, likelihoods=likelihoods)
    counts = nfg.count_optima(graph, evidence, likelihoods=likelihoods)
    for row in range(row_count):
        observed = {name: column[row] for name, column in evidence.items() if column[row] >= 0}
        scores = enumerate_scores([*factors, (likelihoods["d"][row], "d")], "weights", observed)
        assert scores[tuple(x[row] for x in get_states(best))] == max(scores.values())
        assert counts[row] == [*scores.values()].count(max(scores.values()))


@pytest.mark.parametrize("name", ["large weights", "fraction weights", "fraction costs"])
def test_marginal_map_is_exact(name):
    kind, pool = ENTRY_POOLS[name]
    for seed in range(6):
        factors, totals = create_factors(pool, seed), defaultdict(int)
        with decimal.localcontext(prec=120):
            for states, score in enumerate_scores(factors, kind).items():
                if kind != "weights":
                    score = Fraction((decimal.Decimal(score.numerator) / score.denominator).exp())
                totals[states[0], states[2]] += score
        if totals:
            actual = nfg.best_configurations(NFG.from_factors(factors, entries=kind), 4, over="ac")
            assert [totals[get_states(x)] for x in actual] == sorted(totals.values(), reverse=True)


def test_exponentials_of_integers_are_compared_exactly():
    graph = NFG.from_factors([([[0, 1001], [0, 1000]], "ab")], entries="costs")
    assert nfg.best_configuration(graph, over="a").assignment == {"a": 1}
    below_e = sum(Fraction(1, math.factorial(k)) for k in range(40))
    graph = NFG.from_factors([([1, 0], "a")], entries="log-weights")
    for weight, expected in (below_e, 0), (below_e + Fraction(1, 10**40), 1):
        likelihoods = {"a": [1, weight]}
        assert nfg.best_configuration(graph, likelihoods=likelihoods).assignment == {"a": expected}
        assert nfg.count_optima(graph, likelihoods=likelihoods) == 1


def test_large_integer_costs_are_reported_exactly():
    graph = NFG.from_factors(
        [([2**62 + 1, 2**62], "a"), ([2**62, 2**62 + 3], "b")], entries="costs"
    )
    costs = [actual.cost - 2**63 for actual in nfg.best_configurations(graph, 4)]
    assert costs == [0, 1, 3, 4]
    assert nfg.best_configuration(graph, {"a": [0, 1]}).cost.tolist() == [2**63 + 1, 2**63]


def test_large_integers_stay_exact_when_mixed_with_floats():
    for other in [0, math.inf], [0.25, 0.5]:
        graph = NFG.from_factors([([2**60 + 1, 2**60], "a"), (other, "b")], entries="costs")
        assert nfg.best_configuration(graph).assignment == {"a": 1, "b": 0}
        assert nfg.count_optima(graph) == 1


def create_grid(side, create_table):
    sites = np.arange(side**2).reshape(side, side).tolist()
    lines = [*sites, *zip(*sites, strict=True)]
    return [(create_table(), bond) for line in lines for bond in itertools.pairwise(line)]


@pytest.mark.parametrize("memory", [None, "30kB", "3kB"])
def test_wide_graphs_agree_with_the_first_order_costs(memory):
    rng = np.random.default_rng(0)
    factors = create_grid(8, lambda: rng.integers(3, size=(2, 2)))
    optimum = nfg.contract(NFG.from_factors(factors), "min-count")
    # Equal ratios make a product depend on the sum of the costs alone.
    ratio = Fraction(LARGE - 1, LARGE)
    weights = [(ratio ** table.astype(object), scope) for table, scope in factors]
    graph = NFG.from_factors([*weights, ([3, 7], ["other"])])
    assert nfg.count_optima(graph, memory=memory) == optimum.optima
    best = nfg.best_configuration(graph, memory=memory).assignment
    assert sum(table[best[x], best[y]] for table, (x, y) in factors) == optimum.cost


def test_many_exact_ties_need_no_enumeration_of_terms(monkeypatch):
    monkeypatch.setattr(extraction, "compute_term_limit", lambda _: 0)
    different = [[1, 3, 3], [3, 1, 3], [3, 3, 1]]
    factors = [*create_grid(5, lambda: different), ([5, 5, 2], [0])]
    coloring_count = nfg.count_models(NFG.from_factors(create_grid(5, lambda: 1 - np.eye(3))))
    assert nfg.count_optima(NFG.from_factors(factors)) == coloring_count * 2 // 3
    best = nfg.best_configuration(NFG.from_factors(factors))
    assert best.log_weight == pytest.approx(40 * math.log(3) + math.log(5))
    graph = NFG.from_factors([*factors, ([LARGE, LARGE + 1, LARGE], [24])])
    assert nfg.best_configuration(graph).assignment[24] == 1
    assert nfg.count_optima(graph) < coloring_count // 3


def test_diffusion_does_not_prune_weights_with_equal_float_logarithms():
    factors = create_grid(6, lambda: [[9, 1], [1, 2]])
    graph = NFG.from_factors([*factors, ([10**15, 10**15 + 1], "a")])
    assert nfg.best_configuration(graph).assignment["a"] == 1


@pytest.mark.parametrize("large", [1e12, -1e12, 1e17 * math.pi, -1e200 / 3])
@pytest.mark.parametrize("unit", [0.001, 1e-9 / 7])
def test_float_ties_ignore_unrelated_terms(large, unit):
    frustrated = [(abs(large) * np.eye(2), pair) for pair in ("ab", "bc", "ca")]
    small = [([2 * unit, unit], "a"), ([[0, unit], [math.sqrt(2) * unit, 0]], "ad")]
    for others, expected_count in ([([large], "z")], 1), ([([large] * 2, "d")], 1), (frustrated, 3):
        graph = NFG.from_factors([*others, *small], entries="costs")
        assert nfg.count_optima(graph) == expected_count
        best = nfg.best_configuration(graph).assignment
        assert (best["a"], best["d"]) == (1, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_ties_ignore_length_and_precision(dtype):
    link = np.array([[10.5, 10.51], [10.51, 10.5]], dtype)
    chain = [(link, (index, index + 1)) for index in range(10_000)]
    assert nfg.count_optima(NFG.from_factors(chain, entries="costs")) == 2
    for tables, expected_count in [
        ([[0.1, 0.3], [0.2, 0]], 2),
        ([[0.1, 0.30001], [0.2, 0]], 1),
        ([[1 / 3, 1], [1 / 3, 0], [1 / 3, 0]], 2),
        ([[math.log(2), math.log(6)], [math.log(3), 0]], 2),
    ]:
        factors = [(np.array(table, dtype), [0]) for table in tables]
        for others in [], chain[:3000]:
            assert (
                nfg.count_optima(NFG.from_factors(factors + others, entries="costs"))
                == expected_count
            )


@pytest.mark.usefixtures("each_backend")
def test_float_weights_tie_within_rounding():
    for first, second, expected_count in (0.06, 1, 2), (0.06 + 1e-14, 1, 1), (0.1, 0.6, 2):
        graph = NFG.from_factors([([0.2, first], "a"), ([0.3, second], "a"), ([1e-300], "b")])
        assert nfg.count_optima(graph) == expected_count
    triangle = nfg.lattices.ising([(0, 1), (1, 2), (2, 0)], -0.4)
    assert nfg.count_optima(triangle) == 6


@pytest.mark.usefixtures("each_backend")
def test_min_count_counts_ties_per_output_entry():
    rng = np.random.default_rng(0)
    left, right = rng.integers(80, size=(2, 5, 30))
    sums = left[:, None] + right
    expected = (sums == sums.min(-1, keepdims=True)).sum(-1)
    actual = nfg.einsum("ik,jk,->ji", left / 7, right / 7, 1e15, semiring="min-count")
    assert [[x.optima for x in row] for row in actual.T] == expected.tolist()
    graph = NFG.from_factors([([[LARGE, LARGE + 1], [LARGE, LARGE]], "ab")], "a", entries="weights")
    assert [x.optima for x in nfg.contract(graph, "min-count")] == [1, 2]


def test_enumeration_agrees_with_tracebacks():
    rng = np.random.default_rng(0)
    factors = create_grid(4, lambda: rng.random((2, 2)))
    graph = NFG.from_factors([*factors, ([[0, 1], [1, 1]], (0, 15)), (np.eye(2), (3, 3))])
    traced, enumerated = (
        nfg.best_configurations(graph, requested_count, {5: 1}) for requested_count in (500, 10**12)
    )
    assert len(enumerated) == nfg.count_models(graph, {5: 1})
    assert [x.assignment for x in traced] == [x.assignment for x in enumerated[:500]]


def test_queries_raise_too_large_error_when_count_exceeds_memory():
    graph = NFG.from_factors(create_grid(8, lambda: [[2, 1], [1, 2]]))
    for requested_count in 10**12, 10**400:
        with pytest.raises(nfg.TooLargeError, match="count is too large"):
            nfg.best_configurations(graph, requested_count)
        with pytest.raises(nfg.TooLargeError):
            nfg.sample(graph, requested_count)


@pytest.mark.parametrize(
    ("tables", "kind", "expected"),
    [
        ([([1e17 * math.pi], "a"), ([[0.001, 0.002]], "ab")], "costs", 1),
        ([([0.1, 0.3, math.inf], "a"), ([[0.2], [0], [0]], "ab")], "costs", 2),
        ([([10**7, 10**7 + 1], "a"), ([10**7, 10**7 - 1], "a")], "weights", 1),
        ([([2, 6], "a"), ([[3, 3], [1, 0]], "ab")], "weights", 3),
    ],
)
def test_tree_messages_count_ties_within_rounding(tables, kind, expected):
    from nfg.propagation import tree_messages

    graph = NFG.from_factors(tables, entries=kind)
    assert tree_messages(graph, "min-count").z.optima == expected
    likelihoods = {"a": [0.5] * graph.sizes[0]}
    assert tree_messages(graph, "min-count", {"a": 0}, likelihoods=likelihoods).z.optima > 0
