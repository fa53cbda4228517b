"""Loop calculus and reparameterisation, against their definitions and brute force."""

import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from oracles import RandomProblem, compute_joint_table

import nfg
from nfg import NFG, lattices
from nfg.propagation import (
    NotConvergedError,
    belief_propagation,
    generalised_loops,
    loop_series,
    loop_transform,
    reparameterise,
    reparameterise_tree,
    tree_reparameterisation,
)
from nfg.propagation.loops import LoopEnumerator
from nfg.transforms.normal import as_weights, tabulate_factor

SOFT_EQUALITY = 1 + 3 * np.isin(np.arange(8), [0, 7]).reshape(2, 2, 2)
K4 = NFG.from_factors((SOFT_EQUALITY, scope) for scope in ["abc", "ade", "bdf", "cef"])
THETA = NFG.from_factors([(1 + np.arange(8).reshape(2, 2, 2), "abc"), (SOFT_EQUALITY, "abc")])


def make_triangle(table):
    return NFG.from_factors((table, edge) for edge in ["ab", "bc", "ca"])


def make_random_graph(rng, factor_count=5, variable_count=6):
    """Return a graph with self-loops, parallel edges, equalities, leaves and half-edges."""
    sizes = rng.integers(2, 5, variable_count)
    scopes = [
        rng.integers(variable_count, size=rng.integers(1, 4)).tolist() for _ in range(factor_count)
    ]
    tables = [rng.random(sizes[scope]) ** 2 + 0.05 for scope in scopes]
    return NFG.from_factors(zip(tables, scopes, strict=True), scopes[0][: rng.integers(2)])


def enumerate_loops_by_brute_force(graph):
    edge_vertices = graph.normal_form.starts.searchsorted(graph.edges, "right") - 1
    for size in range(1, len(edge_vertices) + 1):
        for edges in itertools.combinations(range(len(edge_vertices)), size):
            degrees = Counter(edge_vertices[[*edges]].ravel().tolist())
            if 1 not in degrees.values():
                yield edges, tuple(sorted(degrees))


def test_loops_are_the_edge_sets_without_a_leaf(each_backend):
    rng = np.random.default_rng(0)
    for _ in range(12):
        graph = make_random_graph(rng, 6)
        expected = sorted(enumerate_loops_by_brute_force(graph))
        assert sorted(generalised_loops(graph)) == expected
        for size in range(7):
            actual = sorted(generalised_loops(graph, size))
            assert actual == [x for x in expected if len(x[0]) <= size]


def test_rooted_subgraphs_are_connected_with_no_leaf_except_the_root():
    rng = np.random.default_rng(11)
    for size in 1, 2, 3, 4, 5, 5:
        graph = make_random_graph(rng, 6)
        edge_vertices = graph.normal_form.starts.searchsorted(graph.edges, "right") - 1
        subsets = (itertools.combinations(range(len(edge_vertices)), k + 1) for k in range(size))
        parts = {x: nx.MultiGraph(edge_vertices[[*x]].tolist()) for x in itertools.chain(*subsets)}
        for root in range(graph.vertex_count):
            assert sorted(
                x.edges
                for x in LoopEnumerator(graph, size).list_rooted_subgraphs(np.array([root]))[0]
            ) == sorted(
                edges
                for edges, part in parts.items()
                if root in part
                and all(degree > 1 or vertex == root for vertex, degree in part.degree)
                and nx.is_connected(part)
            )


def test_loop_enumeration_scales_beyond_brute_force():
    graph = lattices.ising(lattices.torus(12, 12), field=1)
    sizes = Counter(len(loop.edges) // 2 for loop in generalised_loops(graph, 16, connected=True))
    assert sizes == {4: 144, 6: 2 * 144, 7: 2 * 144, 8: (7 + 2) * 144}
    ring = NFG.from_factors(([[10, 1], [1, 9]], (i, (i + 1) % 3000)) for i in range(3000))
    assert loop_series(ring).loops.sizes.tolist() == [3000]


def test_loop_series_raises_too_large_error_for_too_many_loops(monkeypatch):
    graph = lattices.ising(lattices.grid(8, 8), 0.1)
    with pytest.raises(nfg.TooLargeError, match="within the memory limit"):
        loop_series(graph, 24, memory="1MB")
    monkeypatch.setattr("nfg.propagation.loops.MAX_SEARCH_STEPS", 10**5)
    with pytest.raises(nfg.TooLargeError, match="use a smaller size"):
        loop_series(graph)


@pytest.mark.parametrize(
    ("table", "z", "bethe", "term"),
    [([[2, 1], [1, 2]], 28, 27, 1 / 27), (np.eye(3) + 1, 66, 64, 1 / 32), (np.eye(3), 3, 1, 2)],
)
def test_triangle_series_matches_the_closed_form(table, z, bethe, term, each_backend):
    series = loop_series(make_triangle(table))
    assert (series.z, *series.terms) == pytest.approx((z, term))
    assert (series.log_z, series.propagation.log_z) == pytest.approx(np.log([z, bethe]))
    taylor = [-((-term) ** power) / power for power in range(1, 5)]
    assert loop_series(make_triangle(table), 12).cluster_totals[3::3] == pytest.approx(taylor)


def test_k4_series_matches_the_reference_values():
    series = loop_series(K4)
    assert (series.z, math.exp(series.propagation.log_z)) == pytest.approx((850, 600.25))
    assert sorted(series.terms) == pytest.approx([0] * 7 + [81 / 2401] * 3 + [27 / 343] * 4)
    assert loop_series(K4, 3).z == pytest.approx(789.25)
    logs = [loop_series(K4, size).log_z - math.log(600.25) for size in (3, 4, 6)]
    logs.insert(2, loop_series(K4, 6).cluster_totals.sum())
    assert logs == pytest.approx([0.314869, 0.416077, 0.366505, 0.347890], abs=1e-6)


def test_terms_of_asymmetric_factors_match_the_reference_values():
    series = loop_series(THETA)
    assert (series.z, math.exp(series.propagation.log_z)) == pytest.approx((63, 67.29307083))
    terms = [series.term(edges) for edges in [(0, 1), (0, 2), (1, 2), (0, 1, 2), (0,), ()]]
    assert terms == pytest.approx(
        [-0.03511337, -0.01670618, -0.00774592, -0.00423116, 0, 1], abs=1e-8
    )


def test_complete_series_is_exact():
    rng = np.random.default_rng(1)
    for trial in range(60):
        graph = make_random_graph(rng)
        name, other = graph.variables[0], graph.variables[-1]
        observations = {"likelihoods": {name: rng.random(graph.sizes[0])}, "evidence": {other: 1}}
        observations = dict(itertools.islice(observations.items(), trial % 3))
        series = loop_series(belief_propagation(graph, **observations, damping=0.2))
        assert series.z == pytest.approx(
            math.exp(nfg.log_partition(graph, **observations)), rel=1e-10
        )
        actual = series.marginals()
        for name, expected in nfg.marginals(graph, **observations).items():
            np.testing.assert_allclose(actual[name], expected, atol=1e-10)


def test_complete_series_is_exact_with_zeros_and_structured_factors():
    rng, comparison_count = np.random.default_rng(2), 0
    for _ in range(150):
        problem = RandomProblem(rng)
        actual = belief_propagation(
            problem.graph, **problem.query_arguments, damping=0.3, sweeps=300
        )
        if not actual.converged or len(problem.graph.port_variables) > 14:
            continue
        series, comparison_count = loop_series(actual), comparison_count + 1
        assert series.z == pytest.approx(problem.joint.sum(), rel=1e-9, abs=1e-9)
        for name, marginal in series.marginals().items() if problem.joint.any() else ():
            expected = problem.compute_marginal(problem.joint, [name]) / problem.joint.sum()
            np.testing.assert_allclose(marginal, expected, atol=1e-9)
    assert comparison_count > 50


def test_complete_series_restores_a_state_with_negligible_belief():
    bonds = [(np.eye(2), bond) for bond in itertools.combinations(range(4), 2)]
    series = loop_series(NFG.from_factors([*bonds, ([3, 2], [0])]))
    assert series.propagation.beliefs[1][1] < 1e-12
    assert (series.z, *series.marginals([1])[1]) == pytest.approx((5, 0.6, 0.4))


def test_series_is_exact_when_size_excludes_no_loop():
    graph = NFG.from_factors(
        [*make_triangle(np.eye(3)).factors, (np.eye(3) + 1, "ad"), ([1, 2, 3], "d")]
    )
    series = loop_series(graph, len(graph.edges) - 2)
    assert series.log_z == pytest.approx(nfg.log_partition(graph))
    assert series.marginals()["d"] == pytest.approx(nfg.marginals(graph)["d"])


def test_marginals_raise_undefined_error_for_a_negative_probability():
    rng, bonds = np.random.default_rng(16), itertools.combinations(range(4), 2)
    graph = NFG.from_factors((rng.random((2, 2)) ** 6, bond) for bond in bonds)
    actual = belief_propagation(graph, damping=0.5)
    series = loop_series(actual, 6)
    with pytest.raises(nfg.UndefinedError, match=r"size=6 gives state 0 of 0 the probability -"):
        series.marginals()
    assert min(map(min, series.marginals([2, 3]).values())) > 0


def test_loop_transform_preserves_z_with_hard_constraints():
    clauses = [(nfg.Clause([1]), "a"), (nfg.Clause([1, 0]), "ab"), (nfg.Clause([0, 1, 1]), "abc")]
    graph = NFG.from_factors([*clauses, *[(np.eye(2), ["a", x]) for x in range(4)]])
    assert nfg.contract(loop_transform(graph).graph) == pytest.approx(nfg.contract(graph))


def test_frustrated_cycle_raises_undefined_error():
    series = loop_series(make_triangle([[0, 1], [1, 0]]))
    assert series.terms == pytest.approx([-1])
    for name in "z", "log_z":
        with pytest.raises(nfg.UndefinedError, match="cancel"):
            getattr(series, name)


def test_wide_weight_range_gives_z_or_raises():
    cases = [*itertools.product([60, 200], [0, 1, 33, 62, 134, 149, 539]), (600, 117), (600, 182)]
    outcomes = Counter()
    for spread, seed in cases:
        rng = np.random.default_rng(seed)
        sizes = rng.integers(2, 4, 5)
        scopes = [rng.integers(5, size=rng.integers(1, 4)).tolist() for _ in range(5)]
        tables = [np.exp(rng.uniform(-spread / 2, spread / 2, sizes[x])) for x in scopes]
        graph = NFG.from_factors(zip(tables, scopes, strict=True))
        if not (actual := belief_propagation(graph, sweeps=100)).converged:
            continue
        for method in "transform", "series":
            try:
                if method == "series":
                    z = loop_series(actual).z
                else:
                    z = nfg.contract(loop_transform(graph).graph)
            except (nfg.RangeError, nfg.UndefinedError) as error:
                outcomes[method, "cancel" in str(error)] += 1
            else:
                assert z / nfg.contract(graph) == pytest.approx(1, rel=1e-6)
                outcomes[method] += 1
    assert outcomes.keys() == {"transform", "series", ("transform", True), ("series", True)}


def test_series_outside_the_float_range_gives_log_z_or_raises():
    cycles = (
        (np.eye(3), [(index, x), (index, (x + 1) % 2)]) for index in range(700) for x in range(2)
    )
    assert loop_series(NFG.from_factors(cycles)).log_z == pytest.approx(700 * math.log(3))
    with pytest.raises(nfg.RangeError, match="cluster expansion exceeds the range of float64"):
        loop_series(make_triangle(np.eye(3)), 4000).cluster_totals  # noqa: B018


def compute_ursell_function(is_incompatible):
    """Return the sum of (-1)^edges over the connected spanning subgraphs."""
    pairs, total = (
        [x for x in itertools.combinations(range(len(is_incompatible)), 2) if is_incompatible[x]],
        0,
    )
    for selection in itertools.product([0, 1], repeat=len(pairs)):
        adjacency = np.eye(len(is_incompatible))
        for (a, b), is_selected in zip(pairs, selection, strict=True):
            adjacency[a, b] = adjacency[b, a] = is_selected
        total += (-1) ** sum(selection) * np.linalg.matrix_power(
            adjacency, len(is_incompatible)
        ).all()
    return total


def test_truncations_follow_their_definitions():
    rng, size = np.random.default_rng(3), 24
    graph = lattices.ising(lattices.grid(2, 7), rng.normal(size=19) / 2, rng.normal(size=14) / 3)
    series, sums, clusters = loop_series(graph, size), np.eye(size + 1)[0], np.zeros(size + 1)
    for loop in generalised_loops(graph, size):
        sums[len(loop.edges)] += series.term(loop)
    np.testing.assert_allclose(series.series_totals, sums, atol=1e-15)
    loops = list(series.loops)
    for loop_count in 1, 2, 3:
        for cluster in itertools.combinations_with_replacement(range(len(loops)), loop_count):
            if (weight := sum(len(loops[index].edges) for index in cluster)) <= size:
                vertices = [set(loops[index].vertices) for index in cluster]
                u = compute_ursell_function(
                    np.array([[bool(x & y) for x in vertices] for y in vertices])
                )
                repeats = math.prod(map(math.factorial, Counter(cluster).values()))
                clusters[weight] += u / repeats * series.terms[[*cluster]].prod()
    np.testing.assert_allclose(series.cluster_totals, clusters, atol=1e-15)


def test_corrections_improve_with_size():
    graph = lattices.ising(lattices.grid(5, 5), 0.2, np.linspace(-0.3, 0.4, 25))
    log_z, marginals, errors = nfg.log_partition(graph), nfg.marginals(graph), []
    for size in 0, 8, 12, 16, 20:
        series = loop_series(graph, size)
        max_error = max(abs(x - marginals[name]).max() for name, x in series.marginals().items())
        errors.append((abs(series.log_z - log_z), max_error))
    assert (np.diff(errors, axis=0) < 0).all()
    assert (np.array(errors[-1]) < np.array(errors[0]) / 100).all()


def test_loop_transform_assigns_each_term_to_its_edges():
    rng = np.random.default_rng(4)
    for graph in [
        THETA,
        *(NFG.from_factors(make_random_graph(rng, 3, 3).factors) for _ in range(8)),
    ]:
        series, (transformed, scale) = loop_series(graph), loop_transform(graph)
        assert scale * nfg.contract(transformed) == pytest.approx(nfg.contract(graph))
        normal = nfg.transforms.normalise(graph)
        names = [normal.variables[x] for x in normal.port_variables[graph.edges[:, 0]]]
        for edges in [(), (0,), *(loop.edges for loop in series.loops[:4])]:
            masks = {
                x: (np.arange(normal.alphabet(x).size) > 0) == (index in edges)
                for index, x in enumerate(names)
            }
            part = nfg.contract(transformed, likelihoods=masks) / math.exp(series.propagation.log_z)
            assert part == pytest.approx(series.term(edges), abs=1e-12)


def test_loop_transform_preserves_z_of_log_weights():
    graph = lattices.ising(lattices.grid(2, 3), 0.3, 0.2)
    assert nfg.contract(loop_transform(graph).graph) == pytest.approx(nfg.contract(graph))


def test_loop_transform_accepts_arbitrary_messages():
    rng = np.random.default_rng(5)
    messages = rng.normal(size=(3, 2, 2)) + 1j * rng.normal(size=(3, 2, 2))
    assert nfg.contract(loop_transform(THETA, messages).graph) == pytest.approx(63)
    with pytest.raises(nfg.UndefinedError, match="edge 0 have a dot product of 0"):
        loop_transform(THETA, [([1, 0], [0, 1])] * 3)


def test_loop_series_raises_on_invalid_input():
    with pytest.raises(NotConvergedError):
        loop_series(belief_propagation(THETA, sweeps=1).last)
    for actual in belief_propagation(K4, {"a": [0, 1]}), belief_propagation(K4, semiring="min-sum"):
        with pytest.raises(nfg.InputError, match="sum-product messages, for one row"):
            loop_series(actual)
    for size in -1, 2.5, 10**9:
        with pytest.raises(nfg.InputError, match="size"):
            loop_series(K4, size)
    with pytest.raises(nfg.InputError, match="no edge 6"):
        loop_series(K4).term([6])


def compute_joint_weights(graph):
    semiring, to_weights = {
        "log-weights": ("log", np.exp),
        "costs": ("min-sum", lambda costs: np.exp(-costs)),
    }.get(graph.entries, ("sum-product", np.asarray))
    sizes = dict(zip(graph.variables, graph.sizes.tolist(), strict=True))
    tables = [(tabulate_factor(x, [sizes[y] for y in s], semiring), s) for x, s in graph.factors]
    return to_weights(compute_joint_table(tables, sizes, semiring))


def test_reparameterise_tree_matches_the_closed_form_on_a_pair(each_backend):
    pair = NFG.from_factors([([1, 2], "x"), ([3, 1], "y"), ([[1, 2], [3, 4]], "xy")])
    tables = [table.ravel() for table, _ in reparameterise_tree(pair).factors]
    expected = [5 / 31, 26 / 31, 21 / 31, 10 / 31, 31 / 35, 31 / 25, 93 / 91, 62 / 65, 31]
    assert np.concatenate(tables) == pytest.approx(expected)


def test_reparameterise_tree_changes_only_its_subtree():
    rng = np.random.default_rng(6)
    scopes = ["a", "b", "c", "d", "ab", "bc", "cd", "da", "ac"]
    factors = [(rng.random([3] * len(scope)), scope) for scope in scopes]
    graph, subtree = NFG.from_factors(factors), NFG.from_factors(factors[:6])
    first_step = reparameterise_tree(graph, factors=[4, 5])
    tables, marginals = [table for table, _ in first_step.factors], nfg.marginals(subtree)
    np.testing.assert_allclose(tables[:4], list(marginals.values()))
    np.testing.assert_allclose(tables[4] * np.outer(*tables[:2]), nfg.joint_marginal(subtree, "ab"))
    np.testing.assert_allclose(tables[6:9], [table for table, _ in factors[6:]])
    assert tables[9] == pytest.approx(nfg.contract(subtree))
    second_step = reparameterise_tree(
        first_step, edges=np.flatnonzero(first_step.edges[:, 0] >= 10)
    )
    assert len(second_step.kinds) == 10
    np.testing.assert_allclose(compute_joint_weights(second_step), compute_joint_weights(graph))
    with pytest.raises(nfg.InputError, match="the subtree has a cycle"):
        reparameterise_tree(graph, factors=[4, 5, 8])


@pytest.mark.parametrize("entries", ["weights", "log-weights", "costs"])
def test_reparameterisations_preserve_the_function(entries):
    rng = np.random.default_rng(7)
    for _ in range(25):
        graph = RandomProblem(rng, entries).graph
        sizes = graph.sizes[graph.port_variables[graph.edges[:, 0]]]
        function = compute_joint_weights(graph)
        results = [reparameterise(graph, [rng.random((2, size)) + 0.1 for size in sizes])]
        if function.any():
            results += [reparameterise_tree(graph), tree_reparameterisation(graph, sweeps=2).graph]
        for result in results:
            assert result.external == graph.external
            np.testing.assert_allclose(compute_joint_weights(result), function, 1e-10)


@pytest.mark.parametrize("unit", [1, 1j])
def test_signed_reparameterisations_preserve_the_function_or_raise(unit):
    rng = np.random.default_rng(8)
    graph = make_triangle(rng.normal(size=(3, 3)) + unit * rng.normal(size=(3, 3)))
    for result in reparameterise_tree(graph), reparameterise(graph, rng.normal(size=(3, 2, 3))):
        assert result.tables.values.dtype == graph.tables.values.dtype
        np.testing.assert_allclose(compute_joint_weights(result), compute_joint_weights(graph))
    with pytest.raises(nfg.UndefinedError, match=r"between 'a' and factor 0 .* has a zero"):
        reparameterise_tree(NFG.from_factors([([[unit, -unit], [1, 2]], "ab")]))
    with pytest.raises(nfg.UndefinedError, match="total weight is 0"):
        reparameterise_tree(NFG.from_factors([([unit, -unit], "a")]))
    with pytest.raises(nfg.InputError, match="has a zero"):
        reparameterise(graph, [([1, 1, 1], [1, 0, 1])] * 3)


def test_reparameterise_tree_preserves_z_outside_the_float_range():
    ring = NFG.from_factors(([[10, 1], [1, 10]], (i, (i + 1) % 400)) for i in range(400))
    assert nfg.log_partition(reparameterise_tree(ring)) == pytest.approx(959.1581091193)


def test_tree_reparameterisation_has_the_fixed_points_of_belief_propagation():
    rng = np.random.default_rng(9)
    grid = as_weights(lattices.ising(lattices.grid(3, 3), rng.normal(size=12) / 2, 0.2))
    for graph in [grid, THETA, *(make_random_graph(rng) for _ in range(10))]:
        (result, actual), expected = tree_reparameterisation(graph), belief_propagation(graph)
        assert actual.log_z == pytest.approx(expected.log_z) == math.log(result.factors[-1][0])
        unary = {scope[0]: table for table, scope in result.factors[::-1] if len(scope) == 1}
        for name, belief in expected.beliefs.items():
            np.testing.assert_allclose([unary[name], actual.beliefs[name]], [belief] * 2, atol=1e-7)
        for table, scope in result.factors:
            if len(scope) == 2:
                np.testing.assert_allclose(table @ unary[scope[1]], 1, atol=1e-7)
    chain = NFG.from_factors((rng.random((2, 2)), (i, i + 1)) for i in rng.permutation(50))
    assert tree_reparameterisation(chain, sweeps=1).propagation.last.log_z == pytest.approx(
        nfg.log_partition(chain)
    )


def test_reparameterisation_keeps_z_under_hard_constraints_on_cycles():
    clique = [(np.eye(2), (x, y)) for x in "abcd" for y in "abcd" if x < y]
    triangle = [([[9, 1], [1, 9]], edge) for edge in ("xy", "yz", "zx")]
    graph = NFG.from_factors([*clique, ([2, 1], "a"), *triangle, ([1.1, 1], "x")])
    changed = nfg.propagation.tree_reparameterisation(graph).graph
    assert nfg.log_partition(changed) == pytest.approx(nfg.log_partition(graph), rel=1e-10)


def test_constant_equals_z_on_a_tree_with_a_structured_factor():
    graph = NFG.from_factors([(nfg.Parity(2), "abc"), ([1, 2], "a"), ([1, 3], "b"), ([2, 1], "c")])
    changed = nfg.propagation.reparameterise_tree(graph)
    assert (changed.factors[-1][0], nfg.contract(changed)) == pytest.approx((19, 19))


def test_min_sum_converges_for_tiny_costs():
    tables = 1e-10 * np.random.default_rng(0).random((20, 3, 3))
    graph = NFG.from_factors([(x, (i, i + 1)) for i, x in enumerate(tables)], entries="costs")
    actual = nfg.propagation.belief_propagation(graph, semiring="min-sum", schedule="parallel")
    assert -actual.log_z == pytest.approx(nfg.contract(graph, "min-sum"), rel=1e-9, abs=0)
