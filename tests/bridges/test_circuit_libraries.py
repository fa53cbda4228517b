"""Circuits with arrays of PyTorch and JAX, on the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from polynomials import create_random_circuit, evaluate_circuit

import nfg
from bridges import to_nfg
from nfg.backends.array_api import sparse_runner

torch = pytest.importorskip("torch")
ROWS = np.random.default_rng(0).integers(-1, 2, (9, 5))


def make_circuit(shape):
    return create_random_circuit(np.random.default_rng(1), 5, "network", shape, "float")[0]


def compute_reference_log_likelihood(circuit, weights):
    """Return the log-likelihood of `ROWS`, evaluated node by node in PyTorch."""
    leaves = np.stack([ROWS != 1, ROWS != 0], 2).reshape(9, 10).T * 1.0
    stub = type("CircuitStub", (), vars(circuit) | {"weights": weights})
    return evaluate_circuit(stub, torch.tensor(leaves)).log().sum()


@pytest.mark.parametrize("shape", ["structured", "decomposable"])
def test_weight_gradients_match_the_reference(shape):
    circuit, jax = make_circuit(shape), pytest.importorskip("jax")
    weights = torch.tensor(circuit.weights + 0.1, requires_grad=True)
    actual, expected = (
        nfg.log_partition(to_nfg(circuit, weights=weights), ROWS),
        compute_reference_log_likelihood(circuit, weights),
    )
    assert actual.sum().item() == pytest.approx(expected.item())
    [actual_gradient], [expected_gradient] = (
        torch.autograd.grad(x.sum(), weights) for x in (actual, expected)
    )
    assert_allclose(actual_gradient, expected_gradient, atol=1e-12)
    compute_gradient = jax.jit(
        jax.grad(lambda x: nfg.log_partition(to_nfg(circuit, weights=x), ROWS).sum())
    )
    assert_allclose(
        compute_gradient(jax.numpy.asarray(circuit.weights + 0.1)),
        expected_gradient,
        rtol=1e-3,
        atol=1e-5,
    )
    numpy_graph = to_nfg(circuit, weights=circuit.weights + 0.1)
    assert_allclose(nfg.log_partition(numpy_graph, ROWS), actual.detach())
    assert_allclose(
        nfg.marginals(to_nfg(circuit, weights=weights))[2], nfg.marginals(numpy_graph)[2]
    )


def test_log_likelihood_gradient_equals_the_marginals():
    graph, logs = (
        to_nfg(make_circuit("decomposable")),
        torch.randn(9, 5, 2, dtype=float, generator=torch.manual_seed(0)),
    )
    expected = np.stack([*nfg.marginals(graph, ROWS, likelihoods=logs.exp().numpy()).values()], 1)
    for convert in lambda x: x, lambda x: dict(enumerate(x.unbind(1))):
        actual = nfg.log_partition(graph, ROWS, likelihoods=convert(logs.requires_grad_().exp()))
        assert_allclose(torch.autograd.grad(actual.sum(), logs)[0], expected, atol=1e-12)
    assert nfg.log_partition(graph, likelihoods={0: logs[0, 0].exp()}).shape == ()


def test_batch_runs_on_the_selected_device(monkeypatch):
    graph, calls, run = to_nfg(make_circuit("deterministic")), [], sparse_runner.compute_log_outputs
    expected = nfg.log_partition(graph, ROWS), nfg.marginals(graph, ROWS)[3]
    monkeypatch.setattr(sparse_runner, "compute_log_outputs", lambda *x: calls.append(x) or run(*x))
    monkeypatch.setattr(sparse_runner, "MAX_CHUNK_TERMS", 100)
    with nfg.resources(device="cpu"):
        assert_allclose(nfg.log_partition(graph, ROWS), expected[0])
        assert_allclose(nfg.marginals(graph, ROWS)[3], expected[1])
    assert len(calls) == 2


def test_log_partition_raises_when_arrays_are_invalid():
    circuit = make_circuit("structured")
    for weights, message in (
        (torch.ones(3), "one per edge"),
        (-torch.ones(circuit.size), "negative"),
    ):
        with pytest.raises(nfg.NFGError, match=message):
            nfg.log_partition(to_nfg(circuit, weights=weights))
    for likelihoods, message in (torch.ones(4, 2), "shape"), (torch.ones(8, 5, 2), "as many rows"):
        with pytest.raises(nfg.InputError, match=message):
            nfg.log_partition(to_nfg(circuit), ROWS, likelihoods=likelihoods)


def test_product_of_a_circuit_and_a_torch_table_is_differentiable():
    graph, table = (
        to_nfg(make_circuit("structured")),
        torch.ones(2, dtype=float, requires_grad=True),
    )
    joined = nfg.sparse.product(graph, nfg.NFG.from_factors([(table, [3])]))
    [actual] = torch.autograd.grad(nfg.log_partition(joined), table)
    assert_allclose(actual, nfg.marginals(graph)[3])


def test_gradient_is_correct_at_a_zero_likelihood():
    costs = nfg.NFG.from_factors([(np.log([[1.0, 2], [3, 4]]), (0, 1))], entries="log-weights")
    for graph in costs, to_nfg(make_circuit("decomposable")):
        likelihood, marginal = (
            torch.tensor([0.0, 1], dtype=float, requires_grad=True),
            nfg.marginals(graph)[0],
        )
        actual = nfg.log_partition(graph, likelihoods={0: likelihood})
        assert actual.item() == pytest.approx(nfg.log_partition(graph, {0: 1}))
        assert_allclose(torch.autograd.grad(actual, likelihood)[0], marginal / marginal[1])
