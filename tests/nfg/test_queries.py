"""Every query against the table of all configurations, on random graphs of every kind."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import RandomProblem, list_grid_bonds

import nfg
from nfg import NFG


@pytest.fixture(autouse=True, params=["pruned", "unpruned"])
def _select_pruning(request, monkeypatch):
    limit = 0 if request.param == "pruned" else math.inf
    monkeypatch.setattr("nfg.engines.dense.plans.MAX_UNPRUNED_CONFIGURATIONS", limit)
    monkeypatch.setattr("nfg.engines.enumeration.MAX_CONFIGURATIONS", limit)


def generate_problems(seed, problem_count=60, **options):
    rng = np.random.default_rng(seed)
    for _ in range(problem_count):
        problem = RandomProblem(rng, **options)
        is_prepared = rng.random() < 0.3
        yield (
            problem,
            nfg.prepare(problem.graph, problem.evidence) if is_prepared else problem.graph,
        )


def generate_possible_problems(seed, problem_count=60, **options):
    pairs = generate_problems(seed, problem_count, **options)
    return ((problem, model) for problem, model in pairs if problem.joint.any())


@pytest.mark.parametrize("entries", ["weights", "log-weights", "costs"])
def test_marginals_and_entropy_match_enumeration(entries):
    for problem, model in generate_possible_problems(0, entries=entries):
        p = problem.joint / problem.joint.sum()
        actual = nfg.marginals(model, **problem.query_arguments)
        assert list(actual) == list(problem.graph.variables)
        for name in problem.sizes:
            assert_allclose(actual[name], problem.compute_marginal(p, [name]), atol=1e-13)
        entropy = -(p[p > 0] * np.log(p[p > 0])).sum()
        assert nfg.entropy(model, **problem.query_arguments) == pytest.approx(entropy, abs=1e-11)
        names = list(problem.sizes)[::-3]
        joint = nfg.joint_marginal(model, names, **problem.query_arguments)
        assert_allclose(joint, problem.compute_marginal(p, names), atol=1e-13, strict=True)


def test_factor_marginals_and_gradient_match_enumeration():
    for problem, model in generate_possible_problems(1):
        z = problem.joint.sum()
        marginals = nfg.factor_marginals(model, **problem.query_arguments)
        gradients = nfg.gradient(model, **problem.query_arguments)
        for index, (factor, scope) in enumerate(problem.factors):
            if not isinstance(factor, np.ndarray):
                assert marginals[index] is gradients[index] is None
                continue
            derivative = problem.compute_marginal(problem.compute_joint_without(index), scope) / z
            assert_allclose(gradients[index], derivative, rtol=1e-11, strict=True)
            assert_allclose(marginals[index], derivative * factor, rtol=1e-11, strict=True)


@pytest.mark.parametrize("entries", ["weights", "costs"])
def test_best_configurations_match_enumeration(entries):
    for problem, model in generate_possible_problems(2, entries=entries, has_integer_weights=True):
        ranked = np.sort(problem.joint[problem.joint > 0])[::-1]
        best = nfg.best_configuration(model, **problem.query_arguments)
        assert problem.get_weight(best.assignment) == pytest.approx(ranked[0]) == best.weight
        actual = nfg.best_configurations(model, 25, **problem.query_arguments)
        assert_allclose([x.weight for x in actual], ranked[:25])
        assert_allclose([problem.get_weight(x.assignment) for x in actual], ranked[:25])
        assert len({tuple(x.assignment.values()) for x in actual}) == len(actual)
        assert (
            nfg.count_optima(model, **problem.query_arguments)
            == np.isclose(ranked, ranked[0]).sum()
        )


def test_marginal_map_matches_enumeration():
    for problem, model in generate_possible_problems(3):
        names = list(problem.sizes)[::2]
        table = problem.compute_marginal(problem.joint, names)
        best = nfg.best_configuration(model, over=names, **problem.query_arguments)
        assert list(best.assignment) == names
        assert table[tuple(best.assignment.values())] == pytest.approx(table.max()) == best.weight
        actual = nfg.best_configurations(model, 4, over=names, **problem.query_arguments)
        assert_allclose([x.weight for x in actual], np.sort(table[table > 0])[::-1][:4])


@pytest.mark.parametrize("entries", ["weights", "log-weights"])
def test_samples_follow_the_distribution(entries):
    for problem, model in generate_possible_problems(4, 40, entries=entries):
        actual = nfg.sample(model, 20_000, seed=5, **problem.query_arguments)
        counts = np.zeros(problem.joint.shape)
        np.add.at(counts, tuple(actual[name] for name in problem.sizes), 1)
        expected = 20_000 * problem.joint / problem.joint.sum()
        assert not counts[expected == 0].any()
        support_size = np.count_nonzero(expected)
        chi_square = ((counts - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
        assert chi_square < support_size + 6 * math.sqrt(
            2 * support_size + (1 / expected[expected > 0]).sum()
        )


def test_counts_match_enumeration():
    for problem, model in generate_problems(5, has_integer_weights=True, has_likelihoods=False):
        evidence, names = problem.evidence, list(problem.sizes)[1::2]
        assert nfg.count_models(model, evidence) == np.count_nonzero(problem.joint)
        assert nfg.count_models(model, evidence, weighted=True) == problem.joint.sum()
        can_complete = problem.compute_marginal(problem.joint, names) > 0
        assert nfg.count_models(model, evidence, onto=names) == can_complete.sum()
        outer_tables = [pair for pair in problem.tables if set(pair[1]) <= set(names)]
        weights = nfg.contract(
            NFG.from_factors(outer_tables, names, sizes=problem.get_sizes(names))
        )
        actual = nfg.count_models(model, evidence, onto=names, weighted=True)
        assert actual == (weights * can_complete).sum()

        hamming_weights = sum(problem.grids[name] > 0 for name in names) + 0 * problem.joint
        expected = nfg.Polynomial(
            np.bincount(hamming_weights.ravel().astype(int), problem.joint.ravel())
        )
        assert nfg.weight_enumerator(model, names, evidence) == expected
        assert nfg.weight_enumerator(model, names, evidence, degree=1) == expected.truncated(1)


@pytest.mark.parametrize("row_count", [0, 1, 3, 37])
def test_batch_matches_its_single_rows(row_count):
    rng = np.random.default_rng(row_count)
    for problem, _ in generate_problems(6, 25):
        graph, sizes = problem.graph, problem.sizes
        minima = {name: rng.choice([-1, 0, 0]) for name in sizes if rng.random() < 0.4}
        columns = {
            name: rng.integers(minimum, sizes[name], row_count) for name, minimum in minima.items()
        }
        likelihoods = (
            {"a": rng.random((row_count, sizes["a"]))} if not minima or rng.random() < 0.4 else {}
        )
        model = nfg.prepare(graph, columns) if rng.random() < 0.5 else graph
        arguments = {"evidence": columns, "likelihoods": likelihoods}
        log_z, entropy = nfg.log_partition(model, **arguments), nfg.entropy(model, **arguments)
        marginals, gradient = nfg.marginals(model, **arguments), nfg.gradient(model, **arguments)
        best, samples = (
            nfg.best_configuration(model, **arguments),
            nfg.sample(model, 2, **arguments),
        )
        optima, pair = (
            nfg.count_optima(model, **arguments),
            nfg.joint_marginal(model, "ab", **arguments),
        )
        outer = nfg.best_configuration(model, over="ab", **arguments)
        assert log_z.shape == entropy.shape == best.log_weight.shape == optima.shape == (row_count,)
        assert samples["a"].shape == (row_count, 2)
        for row in range(0, row_count, 4):
            problem.set_evidence(
                {name: x[row] for name, x in columns.items() if x[row] >= 0},
                {name: x[row] for name, x in likelihoods.items()},
            )
            z = problem.joint.sum()
            p = problem.joint / (z or 1)
            assert math.exp(log_z[row]) == pytest.approx(z)
            assert entropy[row] == pytest.approx(-(p[p > 0] * np.log(p[p > 0])).sum(), abs=1e-11)
            assert best.weight[row] == pytest.approx(problem.joint.max())
            assert outer.weight[row] == pytest.approx(
                problem.compute_marginal(problem.joint, "ab").max()
            )
            assert_allclose(pair[row], problem.compute_marginal(p, "ab"), atol=1e-13)
            for name in sizes:
                assert_allclose(
                    marginals[name][row], problem.compute_marginal(p, [name]), atol=1e-13
                )
            best_states = {name: states[row] for name, states in best.assignment.items()}
            sampled = {name: states[row, 1] for name, states in samples.items()}
            if not z:
                assert {*best_states.values(), *sampled.values()} == {-1}
                assert optima[row] == 0
                continue
            assert problem.get_weight(best_states) == pytest.approx(problem.joint.max())
            assert problem.get_weight(sampled) > 0
            for batched, single in zip(
                gradient, nfg.gradient(graph, **problem.query_arguments), strict=True
            ):
                if single is not None:
                    assert_allclose(batched[row], single, rtol=1e-11)


@pytest.mark.usefixtures("each_backend")
def test_contract_matches_enumeration_in_each_semiring():
    for problem, model in generate_problems(7, 40, has_integer_weights=True):
        external = [name for name in problem.graph.external if name not in problem.evidence]
        sums = problem.compute_marginal(problem.joint, external)
        largest = problem.compute_marginal(problem.joint, external, np.maximum)
        for semiring, expected in [
            ("sum-product", sums),
            ("max-product", largest),
            ("boolean", sums > 0),
            (nfg.Semiring.modulo(7), sums % 7),
        ]:
            assert_array_equal(nfg.contract(model, semiring, **problem.query_arguments), expected)
        assert_allclose(np.exp(-nfg.contract(model, "min-sum", **problem.query_arguments)), largest)
        assert_allclose(np.exp(nfg.contract(model, "log", **problem.query_arguments)), sums)


def test_queries_raise_when_evidence_is_impossible():
    impossible = [pair for pair in generate_problems(8, 80) if not pair[0].joint.any()]
    assert len(impossible) > 5
    for problem, model in impossible:
        assert nfg.log_partition(model, **problem.query_arguments) == -math.inf
        for query, *arguments in [
            (nfg.marginals,),
            (nfg.gradient,),
            (nfg.entropy,),
            (nfg.joint_marginal, "a"),
            (nfg.best_configuration,),
            (nfg.best_configurations, 2),
            (nfg.sample, 2),
        ]:
            with pytest.raises(nfg.ImpossibleEvidenceError):
                query(model, *arguments, **problem.query_arguments)


def create_random_lattice(side, states, strength, seed=0):
    rng = np.random.default_rng(seed)
    tables = [
        (np.exp(strength * rng.normal(size=(states, states))), x)
        for x in list_grid_bonds(side, side)
    ]
    return NFG.from_factors(tables), tables


@pytest.mark.parametrize(
    ("side", "states", "strength"), [(13, 2, 1), (7, 5, 1), (3, 90, 1), (9, 2, 120)]
)
@pytest.mark.parametrize("recomputes", [False, True])
def test_backward_pass_matches_contraction_on_large_lattices(
    side, states, strength, recomputes, monkeypatch
):
    if recomputes:
        monkeypatch.setattr("nfg.runtime.buffer_pool.MAX_RETAINED_BYTES", (1 << 20) + 999)
    graph, tables = create_random_lattice(side, states, strength)
    prepared, corner, middle = nfg.prepare(graph), (0, 0), (side // 2, side // 2)
    marginals, bonds = nfg.marginals(prepared), nfg.factor_marginals(prepared)
    for name in corner, middle:
        assert_allclose(marginals[name], nfg.joint_marginal(graph, [name]), atol=1e-11)
    for bond, (_, scope) in zip(bonds, tables, strict=True):
        assert_allclose(bond.sum(1), marginals[scope[0]], atol=1e-11)

    def compute_log_weight(states):
        return sum(np.log(table[states[a], states[b]]) for table, (a, b) in tables)

    best = nfg.best_configurations(prepared, 5)
    assert best[0].log_weight == pytest.approx(
        -nfg.contract(NFG.from_factors(tables, entries="weights"), "min-sum")
    )
    assert_allclose([compute_log_weight(x.assignment) for x in best], [x.log_weight for x in best])
    samples = nfg.sample(prepared, 3000, seed=1)
    assert_allclose(
        np.bincount(samples[middle], minlength=states) / 3000, marginals[middle], atol=0.04
    )
    weights = compute_log_weight(samples)
    expected = nfg.log_partition(prepared) - nfg.entropy(prepared)
    assert weights.mean() == pytest.approx(expected, abs=0.1 * weights.std() + 0.05)


def test_backward_pass_recomputes_to_fit_the_memory_limit():
    graph, _ = create_random_lattice(17, 2, 1)
    path = nfg.prepare(graph).plan.path
    unlimited = nfg.prepare(graph, optimize=path)
    expected = nfg.marginals(unlimited)[8, 8]
    executables = unlimited._engine.get_partition_plan([]).contraction.executables.values()
    workspace_entries = max(executable.workspace_entries for executable in executables)
    assert_allclose(
        nfg.marginals(nfg.prepare(graph, optimize=path, memory=7 * workspace_entries))[8, 8],
        expected,
    )
    limited = nfg.prepare(graph, optimize=path, memory=unlimited.plan.peak_memory)
    assert_allclose(nfg.marginals(limited)[8, 8], expected)


def test_long_clauses_are_counted_exactly():
    variable_count = 200
    clauses = [(nfg.Clause([state] * variable_count), range(variable_count)) for state in (0, 1)]
    graph = NFG.from_factors(clauses)
    assert nfg.count_models(graph) == 2**variable_count - 2
    assert nfg.count_models(graph, onto=range(9)) == 2**9
    assert (
        nfg.count_models(NFG.from_factors([*clauses, ([1, 1], "z")]), onto=range(variable_count))
        == 2**variable_count - 2
    )
    assert_allclose(nfg.marginals(graph, dict.fromkeys(range(1, variable_count), 1))[0], [1, 0])


def test_pruning_reduces_the_width_of_a_dense_model(monkeypatch):
    monkeypatch.undo()
    implies = np.array([[1, 1], [0, 1]])
    factors = [(implies, pair) for pair in itertools.combinations(range(80), 2)]
    graph = NFG.from_factors([*factors, ([0, Fraction(1, 3)], [1])])
    assert nfg.contract(graph) == Fraction(2, 3)


def test_small_formulas_are_counted_from_their_truth_tables():
    rng = np.random.default_rng(0)
    for variable_count in [*range(1, 16)] * 3:
        scopes = [
            rng.integers(variable_count, size=rng.integers(1, 5)) for _ in range(variable_count)
        ]
        clauses = [(rng.integers(2, size=len(scope)), scope) for scope in scopes]
        rows = np.indices([2] * variable_count).reshape(variable_count, -1).T
        expected = np.all([(rows[:, scope] == x).any(1) for x, scope in clauses], 0).sum()
        factors, sizes = (
            [(nfg.Clause(x), y) for x, y in clauses],
            dict.fromkeys(range(variable_count), 2),
        )
        assert nfg.count_models(NFG.from_factors(factors, sizes=sizes)) == expected
        empty = NFG.from_factors([*factors, (nfg.Clause([]), ())], sizes=sizes)
        assert nfg.count_models(empty) == 0
