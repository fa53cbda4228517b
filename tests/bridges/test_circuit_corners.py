"""Circuits at the limits of float64, and other edge cases."""

import math
from fractions import Fraction

import numpy as np
import pytest
from polynomials import approximate_value, create_example_circuit, create_random_circuit

import circuits
import nfg
from bridges import to_nfg
from circuits import SEMANTICS, DeterminantalProcess, variables
from nfg import NFG
from nfg.sparse import Sparse


def build_graph(expression, semantics="network", **options):
    return to_nfg(expression.circuit(semantics), **options)


@pytest.mark.parametrize("size", [4, 400])
def test_sparse_factor_sums_duplicate_entries(size):
    graph = NFG.from_factors([(Sparse([[0, 1, 0], [1, 2, 1]], [2, 3, 2], (size, size)), "ab")])
    assert nfg.best_configuration(graph).assignment == {"a": 0, "b": 1}
    assert (nfg.count_models(graph), nfg.contract(graph, "max-product")) == (2, 4)


@pytest.mark.parametrize("item_count", [5, 100])
def test_process_gives_zero_weight_to_more_items_than_its_rank(item_count):
    rng = np.random.default_rng(0)
    for _ in range(10 if item_count == 5 else 1):
        basis = np.linalg.qr(rng.normal(size=(item_count, 2)))[0]
        rows = np.where(np.arange(item_count) < np.arange(6)[:, None], 1, -1)
        for kernel in "ensemble_kernel", "marginal_kernel":
            graph = to_nfg(DeterminantalProcess(**{kernel: basis @ basis.T}))
            assert np.isfinite(nfg.log_partition(graph, rows)).tolist() == [True] * 3 + [False] * 3
        assert item_count > 5 or nfg.count_models(graph) == 10
        assert set(sum(nfg.sample(graph, 20, seed=0).values())) == {2}


@pytest.mark.parametrize("kernel", [[[2.0, 0], [0, 0.5]], [[0.5, 0.9], [0.9, 0.5]], [[0.5j]]])
def test_sample_raises_when_kernel_defines_no_distribution(kernel):
    with pytest.raises(nfg.SignedWeightsError):
        nfg.sample(to_nfg(DeterminantalProcess(marginal_kernel=kernel)), 5)


@pytest.mark.parametrize("small", [1e-90, 1e-300, Fraction(1, 10**90)])
def test_log_partition_is_accurate_under_extreme_cancellation(small):
    x, y = variables("x y")
    p, q = 1 + x, small * (1 + y)
    graph = build_graph(((p + q) * (p + q) - p * p - q * q) / 2, "generating")
    assert nfg.log_partition(graph) == approximate_value(math.log(4 * small))
    assert nfg.marginals(graph)["x"] == approximate_value([0.5, 0.5])


@pytest.mark.parametrize("prime", [2305843009213693693, 2**61 - 1])
def test_residue_test_does_not_treat_a_large_prime_as_zero(prime):
    x, y = variables("x y")
    large = 10**60 * (x + y) * (x + y)
    graph = build_graph(large + prime * x * y - large, "generating")
    assert nfg.log_partition(graph) == approximate_value(math.log(prime))
    process = to_nfg(DeterminantalProcess(ensemble_kernel=[[prime - 1]]))
    assert nfg.contract(process).tolist() == [Fraction(1, prime), Fraction(prime - 1, prime)]


def test_signed_weights_are_not_rounded_before_they_cancel():
    x, y = variables("x y")
    one_third = (x * y) / 3.0
    assert nfg.contract(build_graph((1.0 * (x + ~x) + 1e-20 * ~x) - ~x)).tolist() == [1e-20, 1]
    z = nfg.contract(build_graph(0.1 * one_third + 1e-30 * x * y - (0.1 / 3.0) * (x * y) - ~x * y))
    exact = Fraction(0.1) * Fraction(1 / 3.0) + Fraction(1e-30) - Fraction(0.1 / 3.0)
    assert z[1, 1] == pytest.approx(float(exact), rel=1e-9, abs=0)
    rare = math.prod(x + 1e-17 * ~x for x in variables(100)).circuit("network")
    for semantics in SEMANTICS:
        graph = to_nfg(circuits.convert(rare, semantics))
        assert nfg.log_partition(graph, np.zeros(100, int)) == approximate_value(
            100 * math.log(1e-17)
        )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_log_partition_handles_a_subcircuit_outside_float64_range(scale):
    x, y = variables("x y")
    graph = build_graph(scale * (scale * (1 + x)) * (1 + y), "generating")
    assert nfg.log_partition(graph) == approximate_value(2 * math.log(2 * scale))


def test_flat_graph_handles_a_sum_with_only_zero_weights():
    x, y, z = variables("x y z")
    flat = build_graph(z * x * y + ~z * (0 * (x * y) + 0 * (~x * ~y)), flat=True)
    assert nfg.contract(flat).ravel().tolist() == [0] * 7 + [1]


@pytest.mark.parametrize(("item_count", "dtype"), [(23, float), (15, int), (200, int)])
def test_flat_process_is_one_table_up_to_the_item_limit(item_count, dtype):
    kernel = np.eye(item_count, dtype=dtype) + 1
    flat = to_nfg(DeterminantalProcess(ensemble_kernel=kernel[:2, :2]), flat=True)
    assert (8 * flat.tables.values).tolist() == approximate_value([1, 2, 2, 3])
    with pytest.raises(nfg.TooLargeError, match=rf"only one of 2\^{item_count} entries"):
        to_nfg(DeterminantalProcess(ensemble_kernel=kernel), flat=True)


def test_exact_kernel_is_rejected_only_if_exactly_singular():
    with pytest.raises(nfg.InputError, match="singular"):
        to_nfg(DeterminantalProcess(ensemble_kernel=[[0, 1], [1, 0]]))
    nearly_singular = DeterminantalProcess(ensemble_kernel=[[Fraction(1, 10**30), 1], [1, 0]])
    assert nfg.contract(to_nfg(nearly_singular))[0, 0] == 10**30


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        (nfg.gradient, "weights="),
        (nfg.factor_marginals, "joint_marginal"),
        (nfg.count_optima, "best_configurations"),
        (nfg.density_of_states, "best_configurations"),
        (nfg.weight_enumerator, "likelihoods"),
    ],
)
def test_table_query_on_a_large_circuit_suggests_an_alternative(query, hint):
    names = variables(40)
    graph = build_graph(0.5 * math.prod(names) + math.prod(~x for x in names[::2] + names[1::2]))
    with pytest.raises(nfg.TooLargeError, match=f"^{query.__name__}: .*{hint}"):
        query(graph)


def test_contract_handles_a_non_decomposable_categorical_likelihood():
    x, y = variables("x y", 3)
    p, q = 1 + x.indicator(0) + 4 * x.indicator(2), 2 + y.indicator(1)
    graph = build_graph((p + q) ** 2 - p * p - q * q, "likelihood")
    assert nfg.contract(graph).tolist() == (2 * np.outer([2, 1, 5], [2, 3, 2])).tolist()


def test_wrong_model_type_raises_with_the_required_conversion():
    circuit = create_example_circuit("network")
    for call in nfg.marginals, lambda x: nfg.sparse.product(x, x):
        with pytest.raises(nfg.InputError, match=r"bridges\.to_nfg"):
            call(circuit)
    for call in to_nfg, circuits.check_smooth, circuits.to_sympy:
        with pytest.raises(circuits.CircuitError, match="call its circuit"):
            call(*variables(1))


def test_belief_propagation_raises_instead_of_expanding_a_circuit_to_wires():
    graph = to_nfg(
        create_random_circuit(np.random.default_rng(0), 13, "network", "decomposable")[0]
    )
    with pytest.raises(nfg.TooLargeError, match="an exact query takes only"):
        nfg.propagation.belief_propagation(graph)
