"""The path of a prepared graph is for the operands of `to_einsum`."""

from pathlib import Path

import numpy as np
import opt_einsum
import pytest
from numpy.testing import assert_allclose

import bridges
import nfg
from nfg import NFG, Clause, Equality, Parity

MODELS = Path(__file__).parents[3] / "shared" / "models" / "bif"


def create_graph(seed, external=()):
    """Return a graph that has zeros, constant axes, structured factors and unused variables."""
    rng, factors = np.random.default_rng(seed), []
    for _ in range(25):
        table = rng.random((2, 2, 2))
        table[1] = [table[1], table[0], table[1] * 0][rng.choice(3, p=[0.6, 0.3, 0.1])]
        factors.append((table, rng.choice(18, 3, replace=False).tolist()))
    factors += [(Clause([0] * 9), range(9)), (Parity(2), [3, 9, 10, 11, "sum"])]
    factors += [(Equality(2), [0, "copy"]), (np.ones((2, 3)), [1, "constant"])]
    return NFG.from_factors(factors, external, sizes={"unused": 3, "single": 1})


@pytest.mark.parametrize("observed", [[], [2, "unused"], [0, "copy", 5]])
@pytest.mark.parametrize("external", [[], [4, "constant"], [0, "copy"]])
def test_path_reproduces_the_plan(observed, external):
    for seed in range(3):
        graph = create_graph(seed, external)
        prepared, evidence = nfg.prepare(graph, observed), dict.fromkeys(observed, 0)
        plan, likelihoods = prepared.plan, {7: [1.0, 2.0]}
        for order in plan.path, plan.ssa_path, plan, bridges.to_cotengra(plan):
            replanned = nfg.prepare(graph, observed, optimize=order)
            assert replanned.plan.operations == plan.operations
        actual, expected = (
            nfg.contract(x, evidence=evidence, likelihoods=likelihoods) for x in (replanned, graph)
        )
        assert_allclose(actual, expected)
        best = [nfg.best_configuration(x, evidence, over=[6, 7]) for x in (replanned, graph)]
        assert best[0].log_weight == pytest.approx(best[1].log_weight)

        z = nfg.contract(graph)
        for model in graph, prepared:
            equation, arrays = bridges.to_einsum(model)
            assert_allclose(opt_einsum.contract(equation, *arrays, optimize=plan.path), z)
        assert_allclose(bridges.to_cotengra(prepared).contract(arrays), z)
        if not external:
            assert_allclose(plan.contract(arrays), z)
            assert_allclose(bridges.to_cotengra(plan).contract(arrays), z)


def test_prepare_accepts_a_path_from_opt_einsum():
    graph = create_graph(0, [0, "copy"])
    equation, arrays = bridges.to_einsum(graph)
    path, _ = opt_einsum.contract_path(equation, *arrays, optimize="greedy")
    assert_allclose(nfg.contract(nfg.prepare(graph, optimize=path)), nfg.contract(graph))


@pytest.mark.skipif(not MODELS.exists(), reason="the public models are absent")
@pytest.mark.parametrize("name", ["water", "pathfinder"])
def test_path_reproduces_the_plan_of_public_models(name):
    graph = bridges.read(MODELS / f"{name}.bif.gz")
    prepared = nfg.prepare(graph, seconds=0.1)
    plan = prepared.plan
    assert nfg.prepare(graph, optimize=plan.path).plan.operations == plan.operations
    assert bridges.to_cotengra(prepared).total_flops() < 2 * plan.operations
