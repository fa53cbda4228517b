"""Messages are exact on trees, and match a reference implementation on graphs with cycles."""

import itertools
import math
import subprocess
import sys
from fractions import Fraction

import numba
import numpy as np
import pytest
from oracles import RandomProblem, contract_by_enumeration

import nfg
from nfg import NFG, Alphabet, Clause, Equality, LinearCode, Parity, lattices
from nfg.propagation import NotConvergedError, belief_propagation, tree_messages
from nfg.runtime import jit
from nfg.transforms.normal import tabulate_factor

CHAIN = NFG.from_factors([([1, 2], "x"), ([[1, 2], [3, 4]], "xy"), ([3, 1], "y")])
SCHEDULES = ["sequential", "parallel"]


def make_random_forest(rng, sample_table, factor_count=7):
    """Return shuffled factors, each with index most one variable of the earlier factors."""
    sizes, factors = {"isolated": 3}, []
    for _ in range(factor_count):
        scope = [list(sizes)[rng.integers(1, len(sizes))]] if len(sizes) > 1 else []
        scope = scope[: rng.random() < 0.85]
        for _ in range(rng.integers(3) if len(sizes) < 8 else 0):
            scope.append(len(sizes))
            sizes[scope[-1]] = int(rng.choice([1, 2, 2, 3]))
        scope = [scope[index] for index in rng.permutation(len(scope))]
        factors.append((np.asarray(sample_table([sizes[x] for x in scope])), scope))
    return NFG.from_factors(
        [factors[index] for index in rng.permutation(factor_count)], sizes=sizes
    )


def contract_tap(graph, name, semiring="sum-product", **observations):
    return nfg.contract(nfg.diagrams.tap(graph, name), semiring, **observations)


def test_tree_messages_satisfy_the_past_future_rule(each_backend):
    result = tree_messages(CHAIN)
    assert np.array_equal(result.messages, [[[5, 13], [1, 2]], [[3, 1], [7, 10]]])
    assert (result.tap("x").tolist(), result.tap("y").tolist(), result.z) == ([5, 26], [21, 10], 31)
    floats = tree_messages(CHAIN.with_values(1.0 * CHAIN.tables.values))
    assert np.array_equal(floats.messages, result.messages)


@pytest.mark.parametrize(
    ("semiring", "kind"),
    [
        *itertools.product(
            ["sum-product", "min-sum", "max-sum", "max-product", "log", "boolean"], [int, float]
        ),
        ("sum-product", "signed"),
        ("sum-product", complex),
        ("sum-product", Fraction),
        ("min-count", int),
        ("polynomial", nfg.Polynomial),
        (nfg.Semiring.modulo(7), int),
        (nfg.Semiring("widest", max, min, 0, math.inf), int),
    ],
)
def test_tree_taps_match_contraction_in_every_semiring(semiring, kind):
    rng = np.random.default_rng(1)
    sample_table = {
        int: lambda shape: rng.integers(5, size=shape),
        float: lambda shape: rng.random(shape) * (rng.random(shape) > 0.1),
        "signed": lambda shape: rng.normal(size=shape),
        complex: lambda shape: rng.normal(size=shape) + 1j * rng.normal(size=shape),
        Fraction: lambda shape: rng.integers(5, size=shape) * np.array(Fraction(1, 3)),
        nfg.Polynomial: lambda shape: np.frompyfunc(lambda x: nfg.Polynomial([1, x]), 1, 1)(
            rng.integers(3, size=shape)
        ),
    }[kind]
    for trial in range(6):
        graph = make_random_forest(rng, sample_table)
        observations = (
            {"evidence": {1: 0}, "likelihoods": {"isolated": [1, 0, 2]}} if trial % 2 else {}
        )
        result = tree_messages(graph, semiring, **observations)
        pairs = [(result.z, nfg.contract(graph, semiring, **observations))]
        pairs += [
            (result.tap(x), contract_tap(graph, x, semiring, **observations))
            for x in graph.variables
            if x != 1
        ]
        for actual, expected in pairs:
            if np.asarray(expected).dtype.kind in "fc":
                np.testing.assert_allclose(np.array(actual, complex), expected, 1e-11)
            else:
                assert np.array_equal(actual, expected)


def test_tree_message_equals_the_partition_function_of_its_subtree():
    rng = np.random.default_rng(2)
    tables = [rng.random(shape) for shape in [(2, 3), (3,), (3, 2), (3,)]]
    graph = NFG.from_factors(zip(tables, ["ab", "b", "bc", "b"], strict=True), "c")
    result, subtree_totals = (
        tree_messages(graph),
        [tables[0].sum(0), tables[1], tables[2].sum(1), tables[3]],
    )
    for edge, (port, _) in enumerate(graph.edges):
        if port:
            factor_index = graph.starts.searchsorted(port, "right") - 1
            others = np.prod(
                [x for index, x in enumerate(subtree_totals) if index != factor_index], 0
            )
            np.testing.assert_allclose(
                result.messages[edge], [others, subtree_totals[factor_index]]
            )


@pytest.mark.parametrize("sign", [1, -1, 1j])
def test_tree_messages_handle_deep_trees_outside_the_float_range(sign):
    table = sign * np.array([[10.0, 1], [1, 10]])
    result = tree_messages(NFG.from_factors((table, (i, i + 1)) for i in range(5001)))
    assert result.z.log_abs() == pytest.approx(math.log(2) + 5001 * math.log(11), rel=1e-12)
    assert result.z.phase == pytest.approx(sign)
    assert result.tap(2500).log_abs() == pytest.approx([5001 * math.log(11)] * 2, rel=1e-12)


def test_tree_messages_stay_exact():
    chain = NFG.from_factors(([[1, 1], [1, 0]], (i, i + 1)) for i in range(99))
    assert tree_messages(chain).z == 927372692193078999176
    for offset in 10, 2**60:
        costs = NFG.from_factors([([offset + 1, offset + 2], "a"), (Clause([1]), "a")])
        assert tree_messages(costs, "min-sum").tap("a").tolist() == [math.inf, offset + 2]
    tied = NFG.from_factors([([0.1, 0.3], "a"), ([0.2, 0.0], "a")])
    assert tree_messages(tied, "min-count").z.optima == 2
    cancelling = NFG.from_factors([([1, 1e-3], "a")] * 120 + [([1, 1e3], "a")] * 120)
    assert tree_messages(cancelling).tap("a") == pytest.approx([1, 1])
    assert tree_messages(lattices.ising(["ab"], 800)).z.log_abs() == pytest.approx(
        800 + math.log(2)
    )


@pytest.mark.parametrize("scopes", [["ab", "bc", "ca"], ["aa"], ["ab", "ab"]])
def test_tree_messages_raise_input_error_on_a_cycle(scopes):
    with pytest.raises(nfg.InputError, match=r"has a cycle through '.' and factor"):
        tree_messages(NFG.from_factors((np.eye(2), scope) for scope in scopes))


GF4, GF9 = Alphabet.field(4), Alphabet.field(9)
STRUCTURED_FACTORS = [
    (Equality(3), [3] * 4),
    (Equality(2), [2]),
    (Equality(5, [1, -1, -1]), [5] * 3),
    (Parity(2), [2] * 5),
    (Parity(3), [3]),
    (Parity(Alphabet.group(4, 2), [-1, 1, -1]), [8] * 3),
    (Parity(GF9, [1, -1]), [9] * 2),
    (Clause([1, 0, 0, 1]), [2] * 4),
    (Clause([0]), [2]),
    (LinearCode(checks=np.arange(1, 8) >> np.arange(3)[:, None] & 1), [2] * 7),
    (
        LinearCode(generator=[[1, 2, 0, 3], [0, 1, 1, 2]], field=GF4, ports=[1, 2, 0, 1]),
        [4, 16, 1, 4],
    ),
    (LinearCode(checks=np.eye(2, dtype=int), field=3), [3, 3]),
]


@pytest.mark.parametrize(("factor", "sizes"), STRUCTURED_FACTORS)
def test_structured_factors_send_the_messages_of_their_tables(factor, sizes):
    rng, ports = np.random.default_rng(3), range(len(sizes))
    leaves = [(rng.random(size), [index]) for index, size in enumerate(sizes)]
    graph, dense = (
        NFG.from_factors([(x, ports), *leaves]) for x in (factor, tabulate_factor(factor, sizes))
    )
    for semiring in "sum-product", "min-sum":
        costs = NFG.from_factors([(tabulate_factor(factor, sizes, semiring), ports), *leaves])
        actual, expected = (tree_messages(x, semiring).messages for x in (graph, costs))
        np.testing.assert_allclose(np.hstack(actual[:]), np.hstack(expected[:]))
    beliefs = belief_propagation(graph).beliefs
    for name, expected in nfg.marginals(dense).items():
        np.testing.assert_allclose(beliefs[name], expected, 1e-12)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_structured_factors_of_large_degree_give_the_exact_log_z(schedule):
    degree, bias = 20_000, 1e-5
    leaves = [([1 - bias, bias], [index]) for index in range(degree)]
    for factor, z in [
        (Parity(2), (1 + (1 - 2 * bias) ** degree) / 2),
        (Clause([1] * degree), 1 - (1 - bias) ** degree),
        (Equality(2), (1 - bias) ** degree),
    ]:
        graph = NFG.from_factors([(factor, range(degree)), *leaves])
        assert belief_propagation(graph, schedule=schedule).log_z == pytest.approx(math.log(z))


def run_reference_sweeps(graph, sweeps, damping=0.0):
    """Run parallel belief propagation with einsum, and return the beliefs and ln Z_B."""
    factors = [
        (tabulate_factor(x, [graph.alphabet(y).size for y in s]), s) for x, s in graph.factors
    ]
    ports = {(f, axis): x for f, (_, scope) in enumerate(factors) for axis, x in enumerate(scope)}
    outward = {port: np.ones(n := graph.alphabet(x).size) / n for port, x in ports.items()}
    outward |= {(f, 0): x / x.sum() for f, (x, scope) in enumerate(factors) if len(scope) == 1}

    def multiply_messages(name, skipped=None):
        others = [outward[port] for port, x in ports.items() if x == name and port != skipped]
        return np.prod([np.ones(graph.alphabet(name).size), *others], 0)

    def contract_factor(f, kept=()):
        table, scope = factors[f]
        pairs = [
            (multiply_messages(x, (f, index)), [index])
            for index, x in enumerate(scope)
            if index not in kept
        ]
        return np.einsum(table, range(len(scope)), *itertools.chain(*pairs), [*kept])

    for _ in range(sweeps):
        new = {(f, axis): contract_factor(f, [axis]) for f, axis in ports}
        outward = {x: damping * outward[x] + (1 - damping) * new[x] / new[x].sum() for x in ports}
    beliefs = {name: multiply_messages(name) for name in graph.variables}
    log_z = sum(math.log(contract_factor(f)) for f in range(len(factors)))
    log_z += sum((1 - [*ports.values()].count(x)) * math.log(y.sum()) for x, y in beliefs.items())
    return {name: x / x.sum() for name, x in beliefs.items()}, log_z


@pytest.mark.parametrize("damping", [0, 0.4])
def test_parallel_sweeps_match_the_reference_implementation(damping, each_backend):
    rng = np.random.default_rng(4)
    for _ in range(5):
        sizes = rng.integers(2, 5, 5)
        scopes = [rng.integers(5, size=rng.integers(4)).tolist() for _ in range(7)]
        graph = NFG.from_factors((rng.random(sizes[x]) + 0.1, x) for x in scopes)
        beliefs, log_z = run_reference_sweeps(graph, 3, damping)
        result = belief_propagation(graph, schedule="parallel", damping=damping, sweeps=3).last
        assert result.log_z == pytest.approx(log_z, abs=1e-12)
        for name, expected in beliefs.items():
            np.testing.assert_allclose(result.beliefs[name], expected, 1e-12)
        converged = belief_propagation(graph, damping=damping)
        assert converged.log_z == pytest.approx(run_reference_sweeps(graph, 40)[1], abs=1e-9)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("spread", [1, 300])
def test_belief_propagation_is_exact_on_forests(schedule, spread):
    rng = np.random.default_rng(5)
    for _ in range(15):
        logs = make_random_forest(rng, lambda shape: spread * rng.normal(size=shape))
        graph = NFG.from_factors(logs.factors, sizes={"isolated": 3}, entries="log-weights")
        observations = {"evidence": {1: 0}, "likelihoods": {"isolated": [1, 0, 2]}}
        result = belief_propagation(graph, **observations, schedule=schedule)
        assert result.log_z == pytest.approx(nfg.log_partition(graph, **observations), abs=1e-8)
        assert schedule == "parallel" or len(result.residuals) <= 3
        for name, expected in nfg.marginals(graph, **observations).items():
            np.testing.assert_allclose(result.beliefs[name], expected, atol=1e-8)
        for actual, expected in zip(
            result.factor_beliefs, nfg.factor_marginals(graph, **observations), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-8)

        min_sum = belief_propagation(logs, semiring="min-sum", schedule=schedule)
        sizes = dict(zip(logs.variables, logs.sizes, strict=True))
        assert -min_sum.log_z == pytest.approx(
            contract_by_enumeration(logs.factors, sizes, (), "min-sum")
        )
        for name in logs.variables:
            costs = contract_by_enumeration(logs.factors, sizes, [name], "min-sum")
            np.testing.assert_allclose(min_sum.beliefs[name], costs - costs.min(), atol=1e-9)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_belief_propagation_avoids_overflow_and_underflow(schedule):
    def propagate_factors(factors):
        return belief_propagation(NFG.from_factors(factors), schedule=schedule)

    ring = propagate_factors(([[10, 1], [1, 10]], (i, (i + 1) % 400)) for i in range(400))
    assert (ring.log_z, *ring.beliefs[7]) == pytest.approx((959.1581091193, 0.5, 0.5))
    conflict = propagate_factors([([1, 1e-3], "a")] * 120 + [([1e-3, 1], "a")] * 121)
    assert (conflict.log_z, conflict.beliefs["a"][0]) == pytest.approx((-828.9296339775, 1 / 1001))
    star = propagate_factors(([[1, 2], [3, 1]], ("h", i)) for i in range(100))
    assert star.log_z == pytest.approx(math.log(3**100 + 4**100))
    chain = propagate_factors(([[0.9, 0.1], [0.2, 0.8]], (i, i + 1)) for i in range(5000))
    assert chain.beliefs[5000] == pytest.approx([2 / 3, 1 / 3])
    # State 1 underflows in the messages from both ends, but has the larger total weight.
    weights = [1e-200] * 2 + [1e20] * 50 + [1e-200] * 2
    links = [(np.eye(2), (i, i + 1)) for i in range(len(weights))]
    underflowing = propagate_factors(links + [([1, x], [i]) for i, x in enumerate(weights)])
    assert (underflowing.log_z, underflowing.beliefs[0][1]) == pytest.approx(
        (200 * math.log(10), 1)
    )


@pytest.mark.parametrize("options", [{}, {"damping": 0.5}, {"schedule": "parallel"}])
def test_beliefs_raise_impossible_evidence_error_on_a_contradiction(options, each_backend):
    graph = NFG.from_factors([(np.eye(2), "ab"), ([1, 0], "a"), ([0, 1], "b")], entries="weights")
    for semiring in "sum-product", "min-sum":
        result = belief_propagation(graph, semiring=semiring, **options)
        assert result.log_z == -math.inf
        with pytest.raises(nfg.ImpossibleEvidenceError, match="contradictory"):
            result.beliefs  # noqa: B018


@pytest.mark.parametrize("semiring", ["sum-product", "min-sum"])
def test_zeros_give_no_nan_and_no_false_zero(semiring):
    rng = np.random.default_rng(6)
    for trial in range(80):
        problem = RandomProblem(rng)
        options = {"schedule": SCHEDULES[trial % 2], "damping": trial % 3 / 4, "sweeps": 200}
        result = belief_propagation(
            problem.graph, **problem.query_arguments, semiring=semiring, **options
        ).last
        assert np.isfinite(result.residuals).all()
        assert not math.isnan(result.log_z)
        assert result.log_z > -math.inf or not problem.joint.any()
        if result.log_z > -math.inf:
            assert not np.isnan(np.concatenate([*result.beliefs.values()])).any()


@pytest.mark.parametrize("semiring", ["sum-product", "min-sum"])
@pytest.mark.parametrize("row_count", [0, 1, 2, 37])
def test_batch_matches_separate_rows(row_count, semiring):
    rng, model = np.random.default_rng(7), lattices.potts(lattices.grid(3, 3), 3, 0.4, 0.1)
    graph = NFG.from_factors(
        [*model.factors, (Equality(3), [(0, 0), (2, 2)])], entries="log-weights"
    )
    evidence = {site: rng.integers(-1, 3, row_count) for site in [(0, 0), (2, 2)]}
    weights = rng.random((row_count, 3)) ** rng.choice([1, 500], (row_count, 1))
    options = {"semiring": semiring, "sweeps": 60}
    result = belief_propagation(graph, evidence, likelihoods={(1, 1): weights}, **options).last
    assert result.beliefs[0, 1].shape == (row_count, 3)
    assert (
        len(result.residuals)
        == len(result.factor_beliefs[0])
        == len(result.messages[0][0])
        == row_count
    )
    for row in range(row_count):
        row_evidence = {site: states[row] for site, states in evidence.items() if states[row] >= 0}
        single = belief_propagation(
            graph, row_evidence, likelihoods={(1, 1): weights[row]}, **options
        ).last
        assert (result.converged[row], result.log_z[row]) == (
            single.converged,
            pytest.approx(single.log_z),
        )
        if single.log_z > -math.inf:
            np.testing.assert_allclose(result.beliefs[0, 1][row], single.beliefs[0, 1], atol=1e-8)
        elif semiring == "sum-product":
            assert not result.beliefs[0, 1][row].any()


def test_estimates_raise_not_converged_error_before_convergence():
    graph = lattices.ising(itertools.combinations(range(5), 2), -0.8, 0.2)
    result = belief_propagation(graph, schedule="parallel", sweeps=200)
    assert (result.converged, result.residuals.shape) == (False, (200,))
    for name in "log_z", "beliefs", "factor_beliefs":
        with pytest.raises(NotConvergedError, match="after 200 sweeps"):
            getattr(result, name)
    assert math.isfinite(result.last.log_z)
    assert belief_propagation(graph, schedule="parallel", damping=0.7).converged
    # Heavy damping moves the messages little, which is not convergence.
    assert not belief_propagation(graph, damping=1 - 1e-12, sweeps=5).converged


def test_warm_start_converges_in_fewer_sweeps():
    graph = lattices.ising(lattices.torus(4, 4), 0.3, 0.05)
    cold = belief_propagation(graph)
    for start in cold, cold.messages, [np.array(pair) * 7 for pair in cold.messages]:
        warm = belief_propagation(graph, start=start)
        assert len(warm.residuals) <= 2 < len(cold.residuals)
        assert warm.log_z == pytest.approx(cold.log_z)
    assert belief_propagation(graph, {(0, 0): [0, 1, 0]}, start=cold).converged.all()
    ring = NFG.from_factors((np.eye(2), edge) for edge in ["ab", "bc", "ca"])
    restarted = belief_propagation(ring, {"a": 1}, start=belief_propagation(ring, {"a": 0}))
    assert restarted.beliefs["b"].tolist() == [0, 1]


def test_threaded_sweep_matches_the_serial_sweep(monkeypatch):
    graph = lattices.ising(lattices.grid(9, 7), np.linspace(-0.4, 0.4, 110), 0.1)
    single = belief_propagation(graph, schedule="parallel")
    monkeypatch.setattr("nfg.propagation.runs.MIN_THREADED_STEPS", 0)
    threaded = belief_propagation(graph, schedule="parallel")
    assert (threaded.log_z, threaded.residuals.tolist()) == (
        single.log_z,
        single.residuals.tolist(),
    )


def test_large_code_is_expanded_into_its_checks():
    rng = np.random.default_rng(8)
    code = LinearCode(checks=rng.random((30, 80)) < 0.06)
    observations = {"likelihoods": dict(enumerate(rng.random((80, 2)) + np.array([2, 0])))}
    result = belief_propagation(NFG.from_factors([(code, range(80))]), **observations)
    assert result.log_z == pytest.approx(
        belief_propagation(nfg.codes.tanner_graph(code), **observations).log_z
    )


def test_implicit_factors_are_tabulated_or_raise_too_large_error():
    sparse = nfg.sparse.Sparse([[0, 1, 2], [1, 0, 0]], [2.0, 3, 5], (3, 2))
    points = nfg.sparse.Determinantal(np.eye(2), [[2, 1], [1, 3]])
    graph = NFG.from_factors([(sparse, "ab"), (points, "bc"), ([1.0, 4], "c")])
    for model in graph, nfg.prepare(graph):
        assert belief_propagation(model).log_z == pytest.approx(nfg.log_partition(graph))
        assert tree_messages(model).tap("a") == pytest.approx(contract_tap(graph, "a"))
    assert False not in [check.passed for check in nfg.theorems.check_theorems(graph)]
    wide = nfg.sparse.Sparse([[0], [0]], [1], (10**6, 10**6))
    with pytest.raises(nfg.TooLargeError, match="messages need tables"):
        tree_messages(NFG.from_factors([([1, 2], "c"), (wide, "ab")]))


def test_inputs_are_not_changed():
    weights, states = np.array([[1.0, 3.0]] * 3), np.array([0, 1, -1])
    start = belief_propagation(CHAIN)
    before = np.array(start.messages), start.solution.outward.copy()
    belief_propagation(CHAIN, {"x": states}, likelihoods={"y": weights}, start=start)
    belief_propagation(CHAIN, start=before[0])
    assert (weights.tolist(), states.tolist()) == ([[1, 3]] * 3, [0, 1, -1])
    assert np.array_equal(before[0], start.messages)
    assert np.array_equal(before[1], start.solution.outward)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (NFG.from_factors([([1, -1], "a")]), {}, r"entry 1 of factor 0 on \('a',\) is -1"),
        (NFG.from_factors([([1, 1j], "a")]), {}, r"entry 1 of factor 0 on \('a',\) is 1j"),
        (NFG.from_factors([([], "a")]), {}, "'a' has no states"),
        (CHAIN, {"semiring": "boolean"}, "sum-product or min-sum"),
        (CHAIN, {"schedule": "random"}, "schedule must be"),
        (CHAIN, {"damping": 1}, "damping must be"),
        (CHAIN, {"tolerance": math.nan}, "tolerance must be"),
        (CHAIN, {"sweeps": 0}, "sweeps must be"),
        (CHAIN, {"start": [([1, 1], [1, 1])]}, "each of 2 edges"),
        (CHAIN, {"start": [([1, 1], [1, 1]), [1, 1]]}, "edge 1 needs two messages"),
        (CHAIN, {"start": [([1, 1], [1, -1])] * 2}, "non-negative"),
    ],
)
def test_belief_propagation_raises_on_invalid_input(graph, options, message):
    with pytest.raises(nfg.NFGError, match=message):
        belief_propagation(graph, **options)


def test_graphs_without_variables_give_the_exact_z(each_backend):
    for factors, z in ([], 1), ([(3, ())], 3), ([(Parity(2), ())], 1), ([(Clause([]), ())], 0):
        graph = NFG.from_factors(factors)
        assert math.exp(belief_propagation(graph).log_z) == pytest.approx(z)
        assert tree_messages(graph).z == z


def test_small_problem_does_not_load_numba():
    script = (
        "import sys, nfg; graph = nfg.lattices.ising(['ab', 'bc', 'ca'], 0.3, 0.1);"
        "nfg.propagation.loop_series(graph).marginals(); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_callee_defined_after_compiler_activation_is_registered():
    belief_propagation(NFG.from_factors([(np.ones((2, 2)), "ab")]))
    increment = jit.inline_jitable(lambda x: x + 1)
    belief_propagation(NFG.from_factors([(np.ones((2, 2)), "ab")]))
    assert numba.njit(lambda x: increment(x))(1) == 2
