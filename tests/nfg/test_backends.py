"""Every dense query on every back end, sliced and unsliced, against the joint table."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import nfg
from nfg.backends.array_api.backend import ArrayBackend
from nfg.backends.cpu.backend import CpuBackend

SIZES = [3, 2, 4, 3, 2, 3, 2, 3]
SCOPES = [*itertools.combinations(range(6), 2), (0, 6, 7), (1,), ()]


@pytest.fixture(params=[None, "cpu", "cuda"], ids=["numba", "torch", "cuda"])
def device(request, monkeypatch):
    """Select a back end, and fail the test if the other one runs."""
    if request.param:
        torch = pytest.importorskip("torch")
        if request.param == "cuda" and not torch.cuda.is_available():
            pytest.skip("there is no GPU")
    monkeypatch.setattr(CpuBackend if request.param else ArrayBackend, "start_run", None)
    with nfg.resources(device=request.param):
        yield request.param


def create_model(scale):
    """Return a graph of log-weights with a standard deviation of `scale`, and its joint table."""
    rng, log_joint = np.random.default_rng(0), np.zeros(SIZES)
    factors = [(scale * rng.normal(size=[SIZES[x] for x in scope]), scope) for scope in SCOPES]
    factors[0][0][0, 1] = -np.inf
    for table, scope in factors:
        log_joint += np.reshape(table, [n if x in scope else 1 for x, n in enumerate(SIZES)])
    return nfg.NFG.from_factors(factors, entries="log-weights"), log_joint


def sum_to_scope(table, scope):
    return table.sum(tuple(x for x in range(table.ndim) if x not in scope))


# The scales need unscaled floats, an exponent per tensor, and an exponent per entry.
@pytest.mark.parametrize("scale", [1, 60, 900])
@pytest.mark.parametrize("memory", [None, 3000])
def test_backward_pass_matches_joint_table(device, memory, scale):
    graph, log_joint = create_model(scale)
    memory = memory and memory * (8 if device and scale > 1 else 1)
    joint = np.exp(log_joint - logsumexp(log_joint))
    for name, marginal in nfg.marginals(graph, memory=memory).items():
        assert_allclose(marginal, sum_to_scope(joint, [name]), atol=1e-11)
    for scope, table in zip(SCOPES, nfg.factor_marginals(graph, memory=memory), strict=True):
        assert_allclose(table, sum_to_scope(joint, scope), atol=1e-11)


@pytest.mark.parametrize("memory", [None, 1500])
def test_gradient_matches_contraction_without_the_factor(device, memory):
    rng = np.random.default_rng(1)
    tables = [rng.normal(size=[SIZES[x] for x in scope]) for scope in SCOPES]
    tables[2][0] = 0
    operands = [[table, list(scope)] for table, scope in zip(tables, SCOPES, strict=True)]
    z = np.einsum(*itertools.chain(*operands), [])
    gradient = nfg.gradient(nfg.NFG.from_factors(zip(tables, SCOPES, strict=True)), memory=memory)
    for index, (table, scope) in enumerate(operands):
        others = [*operands[:index], [np.ones_like(table), scope], *operands[index + 1 :]]
        assert_allclose(gradient[index], np.einsum(*itertools.chain(*others), scope) / z, atol=1e-9)


def test_batched_marginals_match_joint_table(device):
    graph, log_joint = create_model(1)
    states = np.arange(40) % 3
    expected = sum_to_scope(np.exp(log_joint), [0, 2])[states]
    marginals = nfg.marginals(graph, {0: states})
    assert_allclose(marginals[2], expected / expected.sum(1, keepdims=True))


@pytest.mark.parametrize("memory", [None, 1500])
def test_best_configurations_match_sorted_joint_table(device, memory):
    graph, log_joint = create_model(1)
    prepared = nfg.prepare(graph, memory=memory)
    results = [nfg.best_configuration(prepared), *nfg.best_configurations(prepared, 12)]
    order = np.argsort(-log_joint, axis=None)[[0, *range(12)]]
    expected = np.transpose(np.unravel_index(order, SIZES)).tolist()
    assert [[x.assignment[name] for name in range(8)] for x in results] == expected


@pytest.mark.parametrize("scale", [1, 900])
@pytest.mark.parametrize("memory", [None, 3000])
def test_samples_follow_joint_table(device, memory, scale):
    graph, log_joint = create_model(scale)
    memory = memory and memory * (8 if device and scale > 1 else 1)
    samples = nfg.sample(graph, 4000, seed=0, memory=memory)
    frequencies = np.zeros((SIZES[1], SIZES[5], SIZES[7]))
    np.add.at(frequencies, (samples[1], samples[5], samples[7]), 1 / 4000)
    joint = np.exp(log_joint - logsumexp(log_joint))
    assert_allclose(frequencies, sum_to_scope(joint, [1, 5, 7]), atol=0.03)


def test_cached_traceback_runs_in_a_process_that_has_not_loaded_the_kernels(device, monkeypatch):
    graph, log_joint = create_model(1)
    prepared = nfg.prepare(graph)
    nfg.best_configuration(prepared)
    monkeypatch.setattr("nfg.runtime.jit._is_active", False)
    assert nfg.best_configuration(prepared).log_weight == pytest.approx(log_joint.max())
