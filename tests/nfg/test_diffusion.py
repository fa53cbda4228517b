"""Best configurations that min-sum diffusion proves, against contraction and planted optima."""

import numpy as np
import pytest
from oracles import list_grid_bonds

import nfg
from nfg import NFG
from nfg.engines.dense import configurations


def list_bonds(side):
    return [
        tuple(side * row + column for row, column in bond) for bond in list_grid_bonds(side, side)
    ]


@pytest.fixture
def proofs(monkeypatch):
    """Record whether each call of `prove_best_states` succeeds."""
    outcomes, prove = [], configurations.prove_best_states

    def record_outcome(*arguments):
        outcomes.append((best := prove(*arguments)) is not None)
        return best

    monkeypatch.setattr(configurations, "prove_best_states", record_outcome)
    return outcomes


def create_random_costs(rng):
    """Return factors with ties, hard constraints, repeated variables, or very different scales."""
    sizes, kind = rng.integers(1, 4, 16), rng.integers(4)
    scopes = [*list_bonds(4), *((x,) for x in range(16)), *rng.integers(16, size=(3, 3)).tolist()]
    factors = []
    for scope in scopes:
        table = rng.normal(size=sizes[[*scope]]) * (5 if len(scope) == 1 else 1)
        table = table.round() if kind == 1 else table
        table[rng.random(table.shape) < 0.04] = [0, 0, np.inf, 1e15][kind]
        factors.append((table, scope))
    return factors


def test_diffusion_agrees_with_contraction(proofs):
    rng = np.random.default_rng(0)
    for _ in range(200):
        factors = create_random_costs(rng)
        graph = NFG.from_factors(factors, entries="costs")
        evidence = {int(x): 0 for x in rng.integers(16, size=rng.integers(3))}
        if (min_cost := nfg.contract(graph, "min-sum", evidence)) == np.inf:
            with pytest.raises(nfg.ImpossibleEvidenceError):
                nfg.best_configuration(graph, evidence)
            continue
        best = nfg.best_configuration(graph, evidence)
        cost = sum(table[tuple(best.assignment[x] for x in scope)] for table, scope in factors)
        assert evidence.items() <= best.assignment.items()
        assert [best.cost, cost] == pytest.approx([min_cost, min_cost], rel=1e-13, abs=1e-11)
    assert 30 < sum(proofs) < len(proofs) - 30


def test_diffusion_finds_a_planted_optimum_in_a_wide_graph():
    """The planted states minimize every table before a random reparameterization."""
    rng, side = np.random.default_rng(1), 60
    planted, factors = rng.integers(3, size=side * side), []
    fields = np.zeros((side * side, 3))
    for a, b in list_bonds(side):
        table, shifts = rng.uniform(0.5, 1, (3, 3)), rng.normal(size=(2, 3))
        table[planted[a], planted[b]] = 0
        factors.append((table + shifts[0][:, None] + shifts[1], (a, b)))
        fields[[a, b]] -= shifts
    factors += [(field, (x,)) for x, field in enumerate(fields)]
    graph = NFG.from_factors(factors, entries="costs", sizes={"unused": 2})
    best = nfg.best_configuration(graph, memory="100MB")
    assert best.assignment == {"unused": 0, **dict(enumerate(planted.tolist()))}
    assert best.cost == pytest.approx(0, abs=1e-9)


def test_diffusion_includes_likelihoods(proofs):
    graph = NFG.from_factors(([[3.0, 1.0], [1.0, 2.0]], bond) for bond in list_bonds(5))
    best = nfg.best_configuration(graph, likelihoods={x: [1, 9] for x in range(25)})
    assert proofs == [True]
    assert set(best.assignment.values()) == {1}
    assert best.log_weight == pytest.approx(40 * np.log(2) + 25 * np.log(9))


def test_diffusion_is_correct_for_subnormal_costs():
    rng = np.random.default_rng(2)
    for _ in range(600):
        factors = [(rng.normal(0, 6, 2), [x]) for x in range(8)]
        factors += [(rng.normal(size=(2, 2)), rng.permutation(8)[:2]) for _ in range(26)]
        graph = NFG.from_factors([(5e-324 * x.round(), y) for x, y in factors], entries="costs")
        assert nfg.best_configuration(graph).cost == nfg.contract(graph, "min-sum")
