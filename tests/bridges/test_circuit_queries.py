"""Queries on the graphs of circuits, against tables and closed forms."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from polynomials import (
    EXAMPLE_TABLE,
    HOMOGENEOUS,
    approximate_value,
    create_example_circuit,
    create_random_circuit,
    evaluate_polynomial,
)

import bridges
import circuits
import nfg
from bridges import to_nfg
from circuits import SEMANTICS, DeterminantalProcess, variables
from nfg import NFG
from nfg.engines.selection import get_compiled_graph
from nfg.execution.sparse.lookups import get_lookup_program
from nfg.sparse import Determinantal, Layered, Sparse

SHAPES = ["structured", "decomposable", "deterministic", "tangled"]


def as_graph(table):
    return NFG.from_factors([(table, range(table.ndim))], range(table.ndim))


def to_complex(z):
    return np.array(np.asarray(z).tolist(), complex)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("semantics", SEMANTICS)
@pytest.mark.parametrize("shape", SHAPES)
def test_queries_agree_with_the_table(semantics, shape):
    rng = np.random.default_rng([len(semantics), len(shape)])
    for kind in "exact", "float":
        circuit, table = create_random_circuit(rng, 4, semantics, shape, kind)
        graph, dense = to_nfg(circuit), as_graph(table.astype(float))
        assert graph.external == circuit.variables
        rows = dict(enumerate(rng.integers(-1, 2, (4, 5 if shape == "tangled" else 37))))
        vectors = {2: rng.random(2), 0: rng.random(2)}
        for evidence, likelihoods in (
            (None, None),
            ({1: 0}, vectors),
            (rows, None),
            (rows, vectors),
        ):
            arguments = {"evidence": evidence, "likelihoods": likelihoods}
            for query in nfg.log_partition, nfg.entropy:
                assert query(graph, **arguments) == approximate_value(query(dense, **arguments))
            actual, expected = nfg.marginals(graph, **arguments), nfg.marginals(dense, **arguments)
            assert list(actual) == list(expected)
            assert np.array([*actual.values()]) == approximate_value(np.array([*expected.values()]))
            joints = [nfg.joint_marginal(x, [3, 1], **arguments) for x in (graph, dense)]
            assert joints[0] == approximate_value(joints[1])
            for over in None, [0, 3]:
                best = [nfg.best_configuration(x, over=over, **arguments) for x in (graph, dense)]
                assert best[0].log_weight == approximate_value(best[1].log_weight)
            for semiring in "sum-product", "max-product", "log", "boolean":
                if semiring != "log":
                    z = [to_complex(nfg.contract(x, semiring, **arguments)) for x in (graph, dense)]
                    assert z[0] == approximate_value(z[1])
        assert table[tuple(nfg.best_configuration(graph).assignment.values())] == approximate_value(
            table.max()
        )
        ranked = [x.log_weight for x in nfg.best_configurations(graph, 5)]
        assert np.exp(ranked) == approximate_value(
            np.sort(table[table > 0].astype(float))[::-1][:5]
        )
        assert nfg.count_models(graph) == np.count_nonzero(table)
        assert float(nfg.count_models(graph, weighted=True)) == approximate_value(
            float(table.sum())
        )


@pytest.mark.parametrize("semantics", SEMANTICS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["signed", "complex"])
def test_contract_matches_the_table_for_signed_and_complex_weights(semantics, shape, kind):
    rng = np.random.default_rng([len(semantics), len(shape)])
    circuit, table = create_random_circuit(rng, 3, semantics, shape, kind)
    actual = nfg.contract(to_nfg(circuit))
    assert (
        (actual == table).all()
        if kind == "signed"
        else to_complex(actual) == approximate_value(to_complex(table))
    )
    points = rng.integers(-3, 4, (5, 3, 2))
    inputs = points.reshape(5, 6) if semantics in HOMOGENEOUS else points[..., 1]
    expected = [evaluate_polynomial(table, semantics, point.tolist()) for point in points]
    assert to_complex(bridges.polynomial_values(circuit, inputs)) == approximate_value(
        to_complex(expected)
    )


@pytest.mark.parametrize("semantics", SEMANTICS)
@pytest.mark.parametrize("shape", SHAPES)
def test_flat_graph_has_small_tables_and_the_same_z(semantics, shape):
    rng = np.random.default_rng([len(semantics), len(shape)])
    circuit, table = create_random_circuit(rng, 2 if shape == "tangled" else 3, semantics, shape)
    flat = to_nfg(circuit, flat=True)
    assert not flat.rules
    assert np.diff(flat.starts).max() <= 3
    assert (nfg.contract(flat) == table).all()


def test_flat_graph_duplicates_a_shared_node():
    x, y = variables("x y")
    both = x + y
    generating = 0.225 * (both * both - x * x - y * y) + 0.25 * x + 0.21 * y + 0.09
    for flat in True, False:
        z = nfg.contract(to_nfg(generating.circuit("generating"), flat=flat))
        assert z == approximate_value(EXAMPLE_TABLE.astype(float))


def test_to_nfg_raises_too_large_error_when_flat_graph_has_too_many_wires():
    circuit = DeterminantalProcess(marginal_kernel=np.eye(14) / 2 + 0.01).circuit()
    with pytest.raises(nfg.TooLargeError, match=r"has [\d,^]+ wires"):
        to_nfg(circuit, flat=True)


def test_to_nfg_selects_the_factor_type_by_circuit_structure():
    rng = np.random.default_rng(5)
    kinds = {
        shape: {
            type(x)
            for x in to_nfg(create_random_circuit(rng, 6, "fourier", shape)[0]).rules.values()
        }
        for shape in ("structured", "decomposable", "tangled")
    }
    assert kinds == {"structured": {Sparse}, "decomposable": {Layered}, "tangled": {Layered}}
    [factor] = to_nfg(DeterminantalProcess(marginal_kernel=[[0.5]])).rules.values()
    assert isinstance(factor, Determinantal)


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(SEMANTICS, 2)))
def test_holographic_transform_matches_conversion_of_semantics(source, target):
    circuit = create_random_circuit(np.random.default_rng(0), 3, source, "decomposable")[0]
    graph = to_nfg(circuit)
    for pair in ("network", source), (source, target):
        matrices = dict.fromkeys(graph.external, circuits.change_of_basis(*pair))
        graph = nfg.transforms.holographic(graph, half_edges=matrices).graph
    expanded = circuits.to_sympy(circuits.convert(circuit, target))
    expanded = expanded.subs({x: 1 for x in expanded.free_symbols if "bar" in x.name})
    terms = expanded.as_poly(*(type(next(iter(expanded.free_symbols)))(f"x{x}") for x in range(3)))
    coefficients = nfg.contract(graph)
    assert {index: x for index, x in np.ndenumerate(coefficients) if x} == terms.as_dict()


@pytest.mark.parametrize("semantics", ["network", "generating"])
@pytest.mark.parametrize("shape", SHAPES)
def test_samples_follow_the_distribution(semantics, shape):
    circuit, table = create_random_circuit(np.random.default_rng(3), 4, semantics, shape, "float")
    assert_samples(to_nfg(circuit), table.astype(float))


def assert_samples(graph, table):
    samples = nfg.sample(graph, 20_000, {1: 0}, seed=0)
    counts, probabilities = np.zeros(table.shape), table * (np.indices(table.shape)[1] == 0)
    np.add.at(counts, tuple(samples.values()), 1)
    expected = 20_000 * probabilities / probabilities.sum()
    assert (abs(counts - expected) <= 5 * np.sqrt(expected)).all()


def test_best_configuration_of_a_mixture_sums_its_terms():
    x, y = variables("x y")
    mixture = 0.4 * x * y + 0.3 * ~x * ~y + 0.3 * ~x * (0.9 * ~y + 0.1 * y)
    best = nfg.best_configuration(to_nfg(mixture.circuit("network")))
    assert (best.assignment, math.exp(best.log_weight)) == (
        {"x": 0, "y": 0},
        approximate_value(0.57),
    )
    names = variables(60)
    wide = math.prod(0.4 * x + 0.6 * ~x for x in names) + math.prod(x + 0.1 * ~x for x in names)
    with pytest.raises(nfg.TooLargeError, match="deterministic"):
        nfg.best_configuration(to_nfg(wide.circuit("network")))


@pytest.mark.parametrize("shape", SHAPES)
def test_product_expectation_and_divergence_match_the_tables(shape):
    rng = np.random.default_rng(4)
    (p, p_values), (q, q_values) = (
        create_random_circuit(rng, 4, "network", shape) for _ in range(2)
    )
    p, q = to_nfg(p), to_nfg(q)
    assert (nfg.contract(nfg.sparse.product(p, q)) == p_values * q_values).all()
    assert nfg.sparse.expectation(p, q) == approximate_value(
        (p_values * q_values).sum() / p_values.sum()
    )
    p_values, q_values = (
        x.astype(float)[p_values > 0] / float(x.sum()) for x in (p_values, q_values)
    )
    with np.errstate(divide="ignore"):
        assert nfg.sparse.kl_divergence(p, q) == approximate_value(
            (p_values * np.log(p_values / q_values)).sum()
        )


def create_markov_chain(names, probabilities):
    suffixes = [1, 1]
    for x, rows in zip(names[::-1], probabilities[::-1].tolist(), strict=True):
        ends = ~x * suffixes[0], x * suffixes[1]
        suffixes = [(1 - p) * ends[0] + p * ends[1] for p in rows]
    return to_nfg(suffixes[0].circuit("network", names))


def test_measures_of_long_chains_match_closed_forms():
    names, (p, q) = variables(300), np.random.default_rng(0).uniform(0.05, 0.95, (2, 300, 2))
    transitions = np.stack([1 - p, p], 2), np.stack([1 - q, q], 2)
    state, overlap, entropy, divergence = np.array([1.0, 0]), np.array([1.0, 0]), 0, 0
    for p_values, q_values in zip(*transitions, strict=True):
        entropy -= state @ (p_values * np.log(p_values)).sum(1)
        divergence += state @ (p_values * np.log(p_values / q_values)).sum(1)
        state, overlap = state @ p_values, overlap @ (p_values * q_values)
    first, second = create_markov_chain(names, p), create_markov_chain(names, q)
    assert nfg.entropy(first) == approximate_value(entropy)
    assert nfg.sparse.kl_divergence(first, second) == approximate_value(divergence)
    assert nfg.log_partition(nfg.sparse.product(first, second)) == approximate_value(
        np.log(overlap.sum())
    )


def test_best_configurations_are_distinct_and_sorted():
    rng = np.random.default_rng(7)
    for kind in ["exact", "float"] * 10:
        circuit, table = create_random_circuit(rng, 5, "network", "deterministic", kind)
        likelihoods = rng.integers([1, 0], 3)
        graph = NFG.from_factors([(to_nfg(circuit), "dbace"), (2, "")], "abcde")
        table = 2 * np.einsum("dbace,c->abcde", table.astype(float), likelihoods)
        if table.any():
            actual = nfg.best_configurations(
                graph, 99, over="abcde", likelihoods={"c": likelihoods}
            )
            assignments = [tuple(x.assignment.values()) for x in actual]
            assert sorted(assignments) == sorted(map(tuple, np.argwhere(table)))
            weights = np.exp([x.log_weight for x in actual])
            assert weights == approximate_value([table[states] for states in assignments])
            assert weights == approximate_value(np.sort(table[table > 0])[::-1])


def test_best_configurations_of_a_long_chain_match_its_tables():
    probabilities = np.random.default_rng(0).uniform(0.05, 0.95, (400, 2))
    transitions = np.stack([1 - probabilities, probabilities], 2)
    tables = [(transitions[0, 0], [0]), *((transitions[i], [i - 1, i]) for i in range(1, 400))]
    graphs = create_markov_chain(variables(400), probabilities), NFG.from_factors(tables)
    p_values, q_values = (nfg.best_configurations(graph, 20) for graph in graphs)
    assert [x.assignment for x in p_values] == [x.assignment for x in q_values]
    assert [x.log_weight for x in p_values] == approximate_value([x.log_weight for x in q_values])


def test_sample_omits_a_cancelled_state_without_extended_precision(monkeypatch):
    monkeypatch.setattr("nfg.execution.sparse.cancellation.MAX_DECIMAL_OPERATIONS", 0)
    *rest, x, y = variables(30)
    circuit = math.prod(0.3 + 0.7 * z for z in rest) * ((x + y) ** 2 - x * x - y * y)
    *others, first, second = nfg.sample(to_nfg(circuit.circuit("generating")), 50, seed=0).values()
    assert (first & second).all()
    assert np.mean(others) == pytest.approx(0.7, abs=0.06)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("variable_count", [99, 100])
def test_coefficient_of_high_degree_needs_no_extended_precision(monkeypatch, variable_count):
    monkeypatch.setattr("nfg.execution.sparse.cancellation.MAX_DECIMAL_OPERATIONS", 0)
    free, *rest, x, y = variables(variable_count)
    circuit = math.prod(0.3 + 0.7 * z for z in [free, *rest]) * ((x + y) ** 2 - x * x - y * y)
    graph, ones = to_nfg(circuit.circuit("generating")), dict.fromkeys(range(1, variable_count), 1)
    assert nfg.log_partition(graph, ones) == approximate_value(math.log(2 * 0.7 ** len(rest)))
    assert nfg.marginals(graph, ones)[0] == approximate_value([0.3, 0.7])


@pytest.mark.parametrize("semantics", ["generating", "fourier"])
def test_mixtures_of_100_variables_keep_nine_digits(semantics):
    rng, names = np.random.default_rng(0), variables(100)
    probabilities, mixture_weights = rng.uniform(0.02, 0.98, (3, 100)), [0.2, 0.3, 0.5]
    create_leaf = (
        (lambda x, p: 1 - p + p * x) if semantics == "generating" else (lambda x, p: 0.5 - p * x)
    )
    mixture = sum(
        w * math.prod(map(create_leaf, names, p))
        for w, p in zip(mixture_weights, probabilities, strict=True)
    )
    graph, rows = to_nfg(mixture.circuit(semantics)), rng.integers(-1, 2, (30, 100))
    rows[0], rows[1] = 1, 0
    unary_weights = np.where(
        rows[:, None] < 0, 1, np.where(rows[:, None] == 1, probabilities, 1 - probabilities)
    )
    parts = unary_weights.prod(2) * mixture_weights
    assert nfg.log_partition(graph, rows) == pytest.approx(np.log(parts.sum(1)), abs=1e-10)
    expected = np.where(rows < 0, parts @ probabilities / parts.sum(1)[:, None], rows)
    assert (
        approximate_value(expected)
        == np.array([x[:, 1] for x in nfg.marginals(graph, rows).values()]).T
    )


def create_random_kernel(rng, variable_count):
    root = rng.normal(size=(variable_count, variable_count))
    return (ensemble := root @ root.T / variable_count), np.linalg.solve(
        np.eye(variable_count) + ensemble, ensemble
    )


def compute_process_probability(marginal, row):
    observed = row >= 0
    return abs(np.linalg.det((marginal - np.diag(row == 0))[np.ix_(observed, observed)]))


def test_process_of_100_items_keeps_nine_digits():
    rng = np.random.default_rng(0)
    (ensemble, marginal), rows = create_random_kernel(rng, 100), rng.integers(-1, 2, (8, 100))
    expected = [compute_process_probability(marginal, row) for row in rows]
    for kernel in {"ensemble_kernel": ensemble}, {"marginal_kernel": marginal}:
        graph = to_nfg(DeterminantalProcess(**kernel))
        assert nfg.log_partition(graph, rows) == pytest.approx(np.log(expected), abs=1e-9)
        assert [x[1] for x in nfg.marginals(graph).values()] == approximate_value(
            marginal.diagonal()
        )
        free = np.flatnonzero(rows[0] < 0)[0]
        probability = compute_process_probability(
            marginal, np.where(np.arange(100) == free, 1, rows[0])
        )
        assert nfg.marginals(graph, rows[0])[free][1] == approximate_value(
            probability / expected[0]
        )


def test_samples_of_a_process_follow_its_distribution():
    marginal = create_random_kernel(np.random.default_rng(1), 4)[1]
    table = [
        compute_process_probability(marginal, np.array(x))
        for x in itertools.product(range(2), repeat=4)
    ]
    graph = to_nfg(DeterminantalProcess(marginal_kernel=marginal))
    assert nfg.contract(graph).ravel() == approximate_value(table)
    assert_samples(graph, np.reshape(table, [2] * 4))


def test_cancellation_in_a_division_free_determinant_is_detected():
    rng = np.random.default_rng(0)
    marginal, rows = create_random_kernel(rng, 14)[1] / 50, rng.integers(-1, 2, (3, 14))
    rows[0] = 1
    graph = to_nfg(DeterminantalProcess(marginal_kernel=marginal).circuit("generating"))
    expected = np.log([compute_process_probability(marginal, row) for row in rows])
    assert nfg.log_partition(graph, rows) == pytest.approx(expected, abs=1e-9)


def test_contract_is_correct_after_cancellation_of_60_digits():
    x, y = variables("x y")
    large = 1e60 * (x + y) * (x + y)
    graph = to_nfg((large + 0.25 * x * y + 0.75 * x - large).circuit("generating"))
    assert nfg.contract(graph).tolist() == [
        [0, 0],
        [approximate_value(0.75), approximate_value(0.25)],
    ]
    assert nfg.log_partition(graph, {"x": 0}) == -math.inf


@pytest.mark.parametrize(("order", "variable_count", "scale"), [(4, 8, 4096), (5, 15, None)])
def test_permanent_equals_a_scaled_likelihood(order, variable_count, scale):
    circuit, actual_scale = circuits.permanent_reduction(np.ones((order, order), int))
    assert (len(circuit.variables), actual_scale) == (variable_count, scale or actual_scale)
    probability = nfg.contract(to_nfg(circuit), evidence=dict.fromkeys(circuit.variables, 1))
    assert actual_scale * probability == math.factorial(order)


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_running_example_matches_its_table(semantics):
    graph = to_nfg(create_example_circuit(semantics))
    assert (nfg.contract(graph) == EXAMPLE_TABLE).all()
    assert nfg.count_models(graph, {"x": 1}, weighted=True) == Fraction(7, 10)


@pytest.mark.parametrize("shape", SHAPES)
def test_circuit_contracts_with_other_factors(shape):
    rng = np.random.default_rng(6)
    circuit, table = create_random_circuit(rng, 4, "generating", shape)
    coupling = rng.integers(1, 5, (2, 2, 3))
    graph = NFG.from_factors([(to_nfg(circuit), "abcd"), (coupling, "ace")], "eb")
    assert (nfg.contract(graph) == np.einsum("abcd,ace->eb", table, coupling)).all()
    prepared = nfg.prepare(to_nfg(circuit), observed=[0])
    assert nfg.log_partition(prepared, {0: 1}) == approximate_value(math.log(table[1].sum()))


def test_to_circuit_preserves_random_graphs():
    from oracles import RandomProblem

    rng = np.random.default_rng(0)
    for _ in range(40):
        problem = RandomProblem(rng)
        problem.set_evidence({}, {})
        for plan in None, nfg.prepare(problem.graph).plan:
            circuit = bridges.to_circuit(problem.graph, plan)
            assert circuits.check_smooth(circuit)
            assert circuits.check_structured(circuit)
            order = [circuit.variables.index(name) for name in problem.sizes]
            assert to_complex(nfg.contract(to_nfg(circuit))).transpose(order) == approximate_value(
                problem.joint
            )


def test_variables_with_many_states_use_lookup_tables():
    rng, (x, y, z) = np.random.default_rng(0), variables("x y z", 60)
    tables = rng.random((2, 3, 60))
    leaves = [
        [
            sum(w * name.indicator(state) for state, w in enumerate(weights))
            for name, weights in zip((x, y, z), part, strict=True)
        ]
        for part in tables
    ]
    circuit = (
        math.prod(leaves[0]) + math.prod(leaves[1]) + x.indicator(7) * leaves[0][1] * leaves[1][2]
    )
    graph, rows = to_nfg(circuit.circuit("network")), rng.integers(-1, 9, (70, 3))
    tables = np.concatenate([tables, [[np.arange(60) == 7, tables[0, 1], tables[1, 2]]]])
    with_totals = np.dstack([tables, tables.sum(2)])
    expected = np.log(with_totals[:, range(3), rows].prod(2).sum(0))
    assert nfg.log_partition(graph, rows) == approximate_value(expected)
    assert [nfg.log_partition(graph, row) for row in rows] == approximate_value(expected)
    assert get_lookup_program(get_compiled_graph(graph).monotone_program, np.full(3, 60))


@pytest.mark.parametrize(
    "arguments",
    [
        {"evidence": {"x": 2}},
        {"evidence": {"x": -1}},
        {"evidence": {"w": 0}},
        {"evidence": np.array([0, 2])},
        {"evidence": np.array([-2, 0])},
        {"evidence": np.array([0, 1, 0])},
        {"likelihoods": np.array([[1, -1.0], [1, 1]])},
        {"likelihoods": np.array([[1, np.nan], [1, 1]])},
    ],
)
def test_log_partition_raises_input_error_when_a_row_is_invalid(arguments):
    with pytest.raises(nfg.InputError):
        nfg.log_partition(to_nfg(create_example_circuit("network")), **arguments)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("row_count", [1, 40])
def test_queries_handle_weights_outside_the_range_of_float64(row_count):
    names = variables(30)
    graph = to_nfg(
        sum(math.prod(w * x + ~x / w for x in names) for w in (1e40, 1e-40)).circuit("network")
    )
    states = (np.arange(30) < np.arange(row_count)[:, None]).astype(int)
    powers = (2 * states.sum(1) - 30) * math.log(1e40)
    assert nfg.log_partition(graph, states) == approximate_value(np.logaddexp(powers, -powers))
    assert nfg.log_partition(graph, states[0]) == approximate_value(-powers[0])
    assert nfg.marginals(graph, {0: 1})[5] == approximate_value([1e-80 * 2, 1])


def create_product_mixture(names, rng):
    """Return a mixture with no vtree, and the unary weights of its components."""
    unary_weights = rng.uniform(0.1, 1, (2, len(names), 2))
    leaves = [
        [p * ~x + q * x for x, (p, q) in zip(names, weights.tolist(), strict=True)]
        for weights in unary_weights
    ]
    return (math.prod(leaves[0]) + math.prod(leaves[1][::2] + leaves[1][1::2])).circuit(
        "network"
    ), unary_weights


def test_holographic_transform_keeps_a_large_circuit_implicit():
    rng = np.random.default_rng(0)
    circuit, unary_weights = create_product_mixture(variables(200), rng)
    graph, channel = to_nfg(circuit), rng.random((2, 3))
    assert [type(rule) for rule in graph.rules.values()] == [Layered]
    noisy = nfg.transforms.holographic(graph, half_edges=channel).graph
    assert noisy.rules == graph.rules
    observed = rng.integers(3, size=199)
    parts, evidence = (
        (unary_weights @ channel)[:, range(199), observed].prod(1),
        dict(enumerate(observed.tolist())),
    )
    expected = parts @ (unary_weights @ channel)[:, -1]
    assert nfg.contract(noisy, evidence=evidence) == pytest.approx(expected, rel=1e-9)
    assert nfg.marginals(noisy, evidence)[199] == approximate_value(expected / expected.sum())
