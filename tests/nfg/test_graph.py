"""Construction and validation of graphs, their normal form, and contraction with evidence."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import contract_by_enumeration, generate_arrays, generate_shapes

import nfg
from nfg import NFG, Equality

ZERO_AND_ONE = {"sum-product": (0, 1), "min-sum": (math.inf, 0), "log": (-math.inf, 0)}


def build_equality_table(equality, degree, semiring="sum-product"):
    zero, one = ZERO_AND_ONE[semiring]
    if degree == 0:
        size = equality.alphabet
        return np.array({"sum-product": size, "min-sum": 0, "log": math.log(size)}[semiring])
    table = np.full((equality.alphabet,) * degree, float(zero))
    table[(np.arange(equality.alphabet),) * degree] = one
    return table


def build_random_graph(rng, semiring="sum-product"):
    """Return a graph with equalities and unused variables, its factors as tables, and its sizes."""
    inputs, _, sizes = generate_shapes(rng, 4, 6, 3, (1, 2, 2, 3))
    sizes |= {"x": 2, "y": 2, "z": 3}
    factors = list(zip(generate_arrays(rng, inputs, sizes), inputs, strict=True))
    tables = list(factors)
    for size in rng.choice([2, 3], rng.integers(3)).tolist():
        names = [name for name in sizes if sizes[name] == size]
        scope = [names[i] for i in rng.integers(len(names), size=rng.integers(4))]
        index = rng.integers(len(factors) + 1)
        factors.insert(index, (Equality(size), scope))
        tables.append((build_equality_table(Equality(size), len(scope), semiring), scope))
    external = [list(sizes)[i] for i in rng.permutation(len(sizes))[: rng.integers(4)]]
    return NFG.from_factors(factors, external, sizes=sizes), tables, sizes


def test_unused_and_repeated_variables_contract_correctly():
    factors = [([[1, 2], [3, 4]], "xy"), ([1, 2], "y"), ([[1, 1], [2, 5]], "yz")]
    graph = NFG.from_factors(factors, "xw", sizes={"w": 2, "u": 3})
    assert_array_equal(nfg.contract(graph), [[90, 90], [186, 186]], strict=True)
    assert nfg.contract(NFG.from_factors([([[1, 2], [3, 4]], "xx")])) == 5


def test_normal_form_uses_each_port_once_and_preserves_z():
    rng = np.random.default_rng(0)
    for _ in range(100):
        graph, tables, sizes = build_random_graph(rng)
        vertices = [graph.vertex(index) for index in range(graph.vertex_count)]
        edges = [*graph.edges.tolist(), *([port] for port in graph.half_edges)]
        port_edges = {port: index for index, edge in enumerate(edges) for port in edge}
        assert sorted(p for edge in edges for p in edge) == [p for v in vertices for p in v.ports]
        operands = []
        for factor, ports, _ in vertices:
            table = (
                build_equality_table(factor, len(ports)) if isinstance(factor, Equality) else factor
            )
            operands += [table, [port_edges[port] for port in ports]]
        z = np.einsum(*operands, [port_edges[port] for port in graph.half_edges], optimize="greedy")
        assert_allclose(z, contract_by_enumeration(tables, sizes, graph.external))


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("semiring", ZERO_AND_ONE)
def test_graphs_with_evidence_agree_with_brute_force(semiring):
    rng = np.random.default_rng(1)
    for _ in range(150):
        graph, tables, sizes = build_random_graph(rng, semiring)
        evidence = {x: rng.integers(sizes[x]) for x in sizes if rng.random() < 0.25}
        expected = contract_by_enumeration(tables, sizes, graph.external, semiring, evidence)
        assert_allclose(nfg.contract(graph, semiring, evidence), expected, rtol=1e-12, strict=True)
        if semiring == "sum-product":
            assert math.exp(nfg.log_partition(graph, evidence)) == pytest.approx(expected.sum())


def test_log_partition_counts_unused_variables_beyond_float64():
    graph = NFG.from_factors([([0.5], "a")], sizes=dict.fromkeys(range(500), 10**4))
    assert nfg.log_partition(graph) == pytest.approx(math.log(0.5) + 2000 * math.log(10))


def test_prepared_graph_reuses_its_plan(monkeypatch):
    table = np.arange(1.0, 25).reshape(2, 3, 4)
    prepared = nfg.prepare(NFG.from_factors([(table, "abc"), (table[0], "bc")]), observed="b")
    monkeypatch.setattr("nfg.execution.plan.find_tree", None)
    for state in range(3):
        assert nfg.contract(prepared, evidence={"b": state}) == (table * table[0])[:, state].sum()
    with pytest.raises(nfg.InputError, match="'b' is not in the evidence"):
        nfg.log_partition(prepared)
    with pytest.raises(nfg.InputError, match="'a' was not in observed="):
        nfg.log_partition(prepared, {"a": 0, "b": 0})


@pytest.mark.parametrize("entries", ["weights", "log-weights", "costs"])
def test_queries_convert_declared_entries(entries):
    weights = np.array([[1.0, 2.0], [0.0, 5.0]])
    with np.errstate(divide="ignore"):
        logs = np.log(weights)
    table = {"weights": weights, "log-weights": logs, "costs": -logs}[entries]
    graph = NFG.from_factors([(table, "ab"), (table[0], "a")], entries=entries)
    assert nfg.contract(graph) == pytest.approx(13)
    assert nfg.log_partition(graph) == pytest.approx(math.log(13))
    assert nfg.contract(graph, "log") == pytest.approx(math.log(13))
    assert nfg.contract(graph, "max-sum") == pytest.approx(math.log(10))
    assert nfg.contract(graph, "min-sum") == pytest.approx(-math.log(10))


def test_contract_accepts_log_weights_outside_float_range():
    graph = NFG.from_factors([([5000.0, -1e30], "a")], entries="log-weights")
    assert nfg.contract(graph).log_abs() == pytest.approx(5000)


@pytest.mark.parametrize("table", [[-3.0, 1.0], [-3, 1], [1j, 1.0]])
def test_log_partition_raises_for_negative_or_complex_z(table):
    graph = NFG.from_factors([(table, "a")])
    assert nfg.contract(graph) == sum(table)
    with pytest.raises(nfg.UndefinedError, match="no real logarithm"):
        nfg.log_partition(graph)


def test_from_factors_copies_tables():
    table = np.ones(2)
    graph = NFG.from_factors([(table, [("any", frozenset("hashable"))])])
    table[0] = 7
    assert nfg.contract(graph) == 2
    with pytest.raises(ValueError, match="read-only"):
        graph.vertex(0).factor[0] = 7


@pytest.mark.parametrize(
    ("factors", "options", "message"),
    [
        ([([1, 2], "a"), ([1, np.nan], "b")], {}, r"entry 1 of factor 1 on \('b',\) is nan"),
        ([([1, 2], "rain")], {}, r"needs an axis for each variable, but has the shape \(2,\)"),
        (
            [([1, 2], "a")],
            {"sizes": {"a": 3}},
            "'a' has size 3 in its declaration, but 2 in factor 0",
        ),
        ([([1, 2], "a"), (Equality(3), "ab")], {}, "'a' has size 2 .* but 3 in factor 1"),
        ([([1, 2], "a")], {"external": "b"}, "external variable 'b' appears nowhere else"),
        ([([1, 2], "a")], {"external": "aa"}, "'a' is listed twice"),
        ([([1, 2], "a")], {"sizes": {"b": 2.5}}, "size of 'b' must be a non-negative integer"),
        ([([1, 2], "a")], {"entries": "energy"}, "entries must be one of"),
        ([([1, 2], [["a"]])], {}, "factor 0 .* not hashable"),
        ([([1, 2], 0)], {}, "factor 0 must be a pair"),
        ([([1, None], "a")], {}, "holds None, not a number"),
    ],
)
def test_from_factors_raises_input_error_for_invalid_arguments(factors, options, message):
    with pytest.raises(nfg.InputError, match=message):
        NFG.from_factors(factors, **options)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"rain": 2}, "variable 'rain' has no state 2: its states are 0 to 1"),
        ({"rain": -1}, "has no state -1"),
        ({"rain": 0.5}, "must be an integer or a name"),
        ({"rian": 0}, "no variable 'rian'; did you mean 'rain'"),
        ([0], "must map variables to states"),
    ],
)
def test_log_partition_raises_input_error_for_invalid_evidence(evidence, message):
    with pytest.raises(nfg.InputError, match=message):
        nfg.log_partition(NFG.from_factors([([1, 2], ["rain"])]), evidence)
