"""Minimal regression cases for bugs that are common in contraction libraries."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nfg
from nfg import NFG

pytestmark = pytest.mark.usefixtures("each_backend")
inf = math.inf


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128, int])
def test_z_is_accurate_beyond_float64_range(dtype):
    table = np.array([[10, 1], [1, 10]], dtype)
    ring = NFG.from_factors((table, (i, (i + 1) % 400)) for i in range(400))
    tolerance = 1e-4 if dtype in (np.float32, np.complex64) else 1e-10
    assert nfg.log_partition(ring) == pytest.approx(959.1581091193, abs=tolerance)
    z = nfg.contract(ring)
    if dtype is int:
        assert z == 11**400 + 9**400
    else:
        assert z.log_abs() == pytest.approx(959.1581091193, abs=tolerance)


@pytest.mark.parametrize("order", ["auto", "left to right", "greedy"])
@pytest.mark.parametrize("unit", [1, -1, 1j])
def test_einsum_avoids_underflow_within_one_tensor(order, unit):
    arrays = (
        [np.array([1, 1e-3])] * 120 + [np.array([1e-3, 1])] * 120 + [np.array([1e-3, 1]) * unit]
    )
    optimize = [tuple(range(241))] if order == "left to right" else order
    weights = nfg.einsum(",".join("a" * 241) + "->a", *arrays, optimize=optimize)
    assert_allclose(np.exp(weights.log_abs() + 828.9296339775), [1 / 1001, 1000 / 1001], rtol=1e-9)
    assert_allclose(weights.phase, unit)


def test_integer_counts_neither_overflow_nor_round():
    chain = NFG.from_factors(([[1, 1], [1, 0]], (i, i + 1)) for i in range(99))
    assert nfg.contract(chain) == 927372692193078999176


def test_integers_that_cancel_stay_exact():
    large = np.array([2**60 + 1, -(2**60)])
    assert nfg.einsum("i,i->", large, [1, 1]) == 1
    assert nfg.log_partition(NFG.from_factors([(large, "i")])) == 0
    assert nfg.einsum("i,i->", large[:1], [1], semiring="min-sum") == 2**60 + 2
    assert nfg.einsum("i,i->", np.array([2**64 - 1], np.uint64), [3]) == 3 * (2**64 - 1)
    assert nfg.einsum("i,i->", *np.full((2, 3), 100, np.int8)) == 30000


def test_contract_supports_variable_of_high_degree():
    star = NFG.from_factors(([[1.0, 2.0], [3.0, 1.0]], ("h", i)) for i in range(100))
    assert nfg.contract(star) == pytest.approx(3**100 + 4**100, rel=1e-13)


def test_contract_supports_long_chain():
    links = (([[0.9, 0.1], [0.2, 0.8]], (i, i + 1)) for i in range(5000))
    assert_allclose(nfg.contract(NFG.from_factors(links, (0, 5000))), [[2 / 3, 1 / 3]] * 2)


def test_einsum_supports_more_than_64_axes_in_one_step():
    a, b = (np.reshape(x, (2,) + (1,) * 39) for x in ([1.0, 2.0], [3.0, 4.0]))
    assert nfg.einsum(a, range(40), b, [0, *range(40, 79)], []) == 11


@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize(
    ("equation", "operands", "semiring", "expected"),
    [
        ("iji,j->i", [np.arange(12).reshape(2, 3, 2), [1, 2, 3]], "sum-product", [16, 58]),
        ("ij,j->i", [np.ones((2, 0)), np.ones(0)], "sum-product", [0, 0]),
        ("ij,j->i", [np.ones((2, 0)), np.ones(0)], "max-sum", [-inf, -inf]),
        ("ij,jk->ik", [[[2], [3]], [[5, 7]]], "sum-product", [[10, 14], [15, 21]]),
        ("i,i->", [[2], [1, 2, 3]], "sum-product", 12),
        (",i,->i", [3, [1, 2], 5], "sum-product", [15, 30]),
        ("ii->", [[[1, 2], [3, 4]]], "sum-product", 5),
        ("->", [], "sum-product", 1),
        ("->", [], "min-sum", 0),
        ("ab,a,b->", [np.eye(2), [1, 0], [0, 1]], "sum-product", 0),
        ("ab,ab,ac,ad->a", [[[1, 2], [3, 4]]] * 4, "sum-product", [45, 1225]),
    ],
)
def test_einsum_evaluates_degenerate_equations(equation, operands, semiring, expected, dtype):
    arrays = [np.array(operand, dtype) for operand in operands]
    assert_array_equal(nfg.einsum(equation, *arrays, semiring=semiring), expected)


def test_from_factors_raises_input_error_instead_of_broadcasting():
    with pytest.raises(nfg.InputError, match=r"'i' has size 1 in factor 0 .* but 3 in factor 1"):
        NFG.from_factors([([2], "i"), ([1, 2, 3], "i")])


def test_empty_graph_contracts_to_multiplicative_identity():
    empty = NFG.from_factors([])
    assert (nfg.contract(empty), nfg.contract(empty, "min-sum"), nfg.log_partition(empty)) == (
        1,
        0,
        0,
    )


def test_log_partition_of_contradiction_is_negative_infinity():
    factors = [(np.eye(2), "ab"), ([1, 0], "a"), ([0, 1], "b")]
    assert nfg.log_partition(NFG.from_factors(factors)) == -inf
    rescaled = NFG.from_factors(factors + [([1e200, 1e200], "a")] * 9)
    assert (nfg.log_partition(rescaled), nfg.contract(rescaled)) == (-inf, 0)


def test_log_semiring_handles_large_magnitudes_and_infinities():
    result = nfg.einsum("ij,j->i", [[0, -2000], [-inf, -inf]], [-2000, 0], semiring="log")
    assert_allclose(result, [-1999.3068528194, -inf], rtol=1e-13)


def test_slicing_satisfies_memory_limit():
    arrays = [np.ones((6, 6)) + np.eye(6)] * 6
    for memory in "1MB", 800:
        assert nfg.einsum("ab,ac,ad,bc,bd,cd->", *arrays, memory=memory) == 3504
    plan = nfg.plan(["ab", "ac", "ad", "bc", "bd", "cd"], "", dict.fromkeys("abcd", 6), memory=800)
    assert plan.peak_memory <= 800


def test_einsum_cache_does_not_return_stale_results():
    a, b = np.array([[1.0, 2.0], [3.0, 4.0]]), np.ones(2)
    first = nfg.einsum("ab,b->a", a, b)
    assert_array_equal(nfg.einsum("ab,b->a", a, b, semiring="max-sum"), [3, 5])
    b[1] = 10
    assert_array_equal(nfg.einsum("ab,b->a", a, b), [21, 43])
    assert_array_equal(first, [3, 7])


def test_marginals_are_accurate_when_z_overflows():
    ring = NFG.from_factors(([[10, 1], [1, 10]], (i, (i + 1) % 400)) for i in range(400))
    assert_allclose([*nfg.marginals(ring).values()], 0.5)


@pytest.mark.parametrize("order", ["auto", [tuple(range(241))]], ids=["auto", "left to right"])
@pytest.mark.parametrize("entries", ["weights", "log-weights"])
def test_queries_avoid_underflow_within_one_tensor(order, entries):
    tables = np.array([[1, 1e-3]] * 120 + [[1e-3, 1]] * 121)
    tables = tables if entries == "weights" else np.log(tables) + 700
    graph = NFG.from_factors(((table, "a") for table in tables), entries=entries)
    prepared = nfg.prepare(graph, optimize=order)
    assert_allclose(nfg.marginals(prepared)["a"], [1 / 1001, 1000 / 1001], rtol=1e-7)
    assert 60 < (nfg.sample(prepared, 100_100, seed=0)["a"] == 0).sum() < 140


def test_batch_rows_may_differ_by_more_than_float64_range():
    star = NFG.from_factors(([[1, 1e-9], [2, 1e-9]], ("h", i)) for i in range(100))
    evidence = dict.fromkeys(range(100), np.arange(8) % 2)
    assert_allclose(
        nfg.log_partition(star, evidence)[:2],
        np.log([2.0**100, 2]) + np.array([0, 100]) * np.log(1e-9),
    )
    assert_allclose(nfg.marginals(star, evidence)["h"][:2], [[2.0**-100, 1], [0.5, 0.5]])


def test_queries_raise_impossible_evidence_error_for_contradiction():
    graph = NFG.from_factors([(np.eye(2), "ab"), ([1, 0], "a"), ([0, 1], "b")])
    for query in nfg.marginals, nfg.sample, nfg.best_configuration:
        with pytest.raises(nfg.ImpossibleEvidenceError, match="contradictory"):
            query(graph)


def test_marginal_map_differs_from_joint_map():
    graph = NFG.from_factors([([[5, 0, 0], [3, 3, 3]], "ab")])
    assert nfg.best_configuration(graph) == ({"a": 0, "b": 0}, pytest.approx(math.log(5)))
    assert nfg.best_configuration(graph, over="a") == ({"a": 1}, pytest.approx(math.log(9)))


@pytest.mark.parametrize("table", [[2, -1], [1, 1j]])
def test_probabilistic_queries_raise_signed_weights_error(table):
    for query in nfg.marginals, nfg.sample, nfg.best_configuration, nfg.entropy, nfg.count_optima:
        with pytest.raises(nfg.SignedWeightsError, match=r"entry 1 of factor 0 on \('a',\)"):
            query(NFG.from_factors([(table, "a")]))


def test_graph_without_tables_accepts_batched_evidence():
    wire = NFG.from_factors([(nfg.Equality(2), "ab")])
    assert nfg.contract(wire, evidence={"a": [1, 1, 1, -1]}).tolist() == [1, 1, 1, 2]
    masked = np.ma.array([1, 0, 1, 0], mask=[0, 0, 0, 1])
    assert nfg.marginals(wire, {"a": masked})["b"][:, 1].tolist() == [1, 0, 1, 0.5]


@pytest.mark.parametrize("penalty", [1e3, 1e12, 1e16, 1e30])
def test_large_cost_does_not_absorb_small_costs(penalty):
    graph = NFG.from_factors([([0, penalty], "a"), ([[0, 1], [2, 3]], "ab")], entries="costs")
    expected = [1 / (1 + math.exp(-1)), 1 / (1 + math.e)]
    assert_allclose(nfg.marginals(graph)["b"], expected)
    if penalty < 1e17:
        assert_allclose(nfg.marginals(graph, {"a": 1})["b"], expected)
        assert 200 < nfg.sample(graph, 1000, {"a": 1}, seed=0)["b"].sum() < 340
    for query in [nfg.entropy] * (penalty > 1e7) + [nfg.marginals] * (penalty > 1e17):
        with pytest.raises(nfg.RangeError, match="exceeds the float64 precision limit"):
            query(graph, {"a": 1})


def test_marginals_preserve_differences_between_large_costs():
    graph = NFG.from_factors([([1e15, 1e15 + 1], "a")], entries="costs")
    assert nfg.marginals(graph)["a"][1] == pytest.approx(1 / (1 + math.e), rel=1e-12)


def test_infinite_cost_does_not_round_integers():
    assert nfg.einsum("a->", [2**60 + 1, inf], semiring="min-sum") == 2**60 + 1


@pytest.mark.parametrize(
    "weights", [[Fraction(-1), 3], [Fraction(1, 10**400)] * 2, [nfg.Polynomial([0, 1])] * 2]
)
def test_marginals_validate_exact_likelihoods(weights):
    with pytest.raises((nfg.InputError, nfg.RangeError, nfg.SignedWeightsError)):
        nfg.marginals(NFG.from_factors([([0.8, 0.2], "a")]), likelihoods={"a": weights})


def test_count_models_raises_too_large_error_before_allocating_states():
    with pytest.raises(nfg.TooLargeError, match="the limit is 100 MB"):
        nfg.count_models(NFG.from_factors([], sizes={"a": 3 * 10**8}), memory="100MB")


def test_gradient_supports_signed_fractions():
    assert_allclose(nfg.gradient(NFG.from_factors([([Fraction(-1, 3), 1], "a")])), [[1.5, 1.5]])
