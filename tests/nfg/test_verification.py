"""`verify` accepts true identities and rejects false ones."""

import math
from fractions import Fraction

import numpy as np
import pytest
import sympy
from oracles import RandomProblem

import nfg
from nfg import NFG, Parity, verify
from nfg.diagrams import cross, determinant, dot, levi_civita, tensor, vertex
from nfg.theorems import check_theorems
from nfg.transforms import dual, fourier_transform


@pytest.mark.parametrize("size", [1e-100, 1.0, 1e100])
def test_verify_scales_the_tolerance_with_the_terms(size):
    u, v, w = size * np.random.default_rng(0).normal(size=(3, 3))
    jacobi = cross(cross(u, v), w) + cross(cross(v, w), u) + cross(cross(w, u), v)
    assert np.any(nfg.contract(jacobi))
    assert verify(jacobi, 0)
    assert verify(determinant(u, v, 0.1 * u + v), 0)
    assert not verify(determinant(u, v, 0.1 * u + v + 1e-8 * w), 0)
    assert not verify(dot(u, v), dot(u, v), 1 + 1e-9)


def test_verify_compares_tiny_entries_beside_large_ones():
    report = verify([1, 1e-300], vertex([1, 2e-300])("x"))
    assert (report.verdict, report.where, report.error) == ("fails", {"x": 1}, pytest.approx(1 / 3))
    small = [NFG.from_factors([(1e-200, ())] * 9 + [(x, ())]) for x in (1.0, 2.0)]
    assert not verify(*small)
    assert verify(*small, Fraction(1, 2))


def test_verify_is_undecided_after_catastrophic_cancellation():
    assert verify(dot([1e20, 1, -1e20], [1.0, 1, 1]), 5.0).verdict == "undecided"


def test_verify_is_undecided_for_a_dual_that_cancels():
    triangle = NFG.from_factors(([[1.0, 1e20], [1e20, 1]], bond) for bond in ("ab", "bc", "ca"))
    transformed, scale = dual(triangle)
    assert verify(transformed, triangle, scale).verdict == "undecided"


def test_verify_compares_exact_entries_exactly():
    assert not verify(10**30, vertex(10**30 + 1))
    assert verify(vertex([Fraction(1, 3)]) * 3, [1]).is_exact
    u, v, w = (sympy.symbols(f"{name}:3") for name in "uvw")
    assert verify(cross(cross(u, v), w), dot(u, w) * vertex(v) - dot(v, w) * vertex(u))
    report = verify(cross(u, v), cross(v, u))
    assert sympy.expand(report.error - 2 * (u[1] * v[2] - u[2] * v[1])) == 0


def test_verify_detects_missing_inverter_wrong_scale_and_swapped_port():
    edge = NFG.from_factors([([1, 2, 3], "a"), ([1, 0, 2], "a")])
    f, g = (nfg.contract(fourier_transform(vertex(table))) for table, _ in edge.factors)
    assert verify(NFG.from_factors([(f, "a"), (Parity(3), "ab"), (g, "b")]), edge, 3)
    report = verify(dot(f, g), edge, 3)
    assert (report.verdict, report.left, report.right, report.scale) == (
        "fails",
        pytest.approx(15),
        7,
        3,
    )
    assert not verify(dual(edge).graph, edge, 9)
    eps = levi_civita(3)
    assert verify(eps(*"ijk"), eps(*"jki"))
    assert verify(eps(*"ijk"), eps(*"jik")).where == {"i": 0, "j": 1, "k": 2}


@pytest.mark.parametrize("kind", [int, float])
def test_verify_closes_many_half_edges_with_random_vectors(kind):
    parts = np.random.default_rng(1).integers(1, 9, (50, 2, 2)).astype(kind)
    product = tensor(*map(vertex, parts))
    report = verify(product, tensor(tensor(*map(vertex, parts[:7])), *map(vertex, parts[7:])))
    assert (report.passed, report.is_random, report.is_exact) == (True, True, kind is int)
    assert "random vectors" in repr(report)
    parts[20, 0, 1] += 1
    assert not verify(product, tensor(*map(vertex, parts)))


def test_verify_compares_costs_with_weights():
    table = np.array([[1.0, 2], [0.5, 4]])
    assert verify(NFG.from_factors([(-np.log(table), "ab")], "ab", entries="costs"), table)
    assert not verify(NFG.from_factors([(np.log(table), "ab")], "ab", entries="costs"), table)


@pytest.mark.parametrize("right", [vertex([1, 2, 3]), vertex(np.eye(2)), 1])
def test_verify_raises_input_error_for_mismatched_shapes(right):
    with pytest.raises(nfg.InputError, match="half-edge"):
        verify(vertex([1, 2]), right)


@pytest.mark.parametrize("entries", ["weights", "costs"])
def test_check_theorems_passes_on_random_graphs(entries):
    rng, passed_names = np.random.default_rng(2), set()
    for seed in range(15):
        checks = check_theorems(RandomProblem(rng, entries).graph, seed=seed)
        assert all(check.passed is not False for check in checks), checks
        passed_names |= {check.name for check in checks if check.passed}
    assert len(passed_names) == 12


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("dual", "Fourier duality"),
        ("holographic", "holographic transform"),
        ("holographic", "generalised Holant theorem"),
    ],
)
def test_check_theorems_detects_a_faulty_transform(states, target, name, monkeypatch):
    original = getattr(nfg.theorems.dualities, target)

    def run_with_fault(*arguments, **options):
        result = original(*arguments, **options)
        return result._replace(graph=2 * result.graph)

    monkeypatch.setattr(nfg.theorems.dualities, target, run_with_fault)
    checks = check_theorems(nfg.lattices.potts(nfg.lattices.grid(2, 3), states, math.pi / 9))
    assert {check.name: check.passed for check in checks}[name] is False


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("tree_messages", "past-future rule"),
        ("reparameterise_tree", "tree reparameterisation"),
        ("tree_reparameterisation", "fixed points of tree reparameterisation"),
        ("loop_transform", "loop transform"),
        ("loop_series", "loop series"),
        ("generalised_loops", "cluster expansion"),
    ],
)
def test_check_theorems_detects_faulty_message_passing(target, name, monkeypatch):
    original = getattr(nfg.propagation, target)
    lattice = nfg.lattices.grid(1 if target == "tree_messages" else 2, 4)
    graph, other = (nfg.lattices.ising(lattice, coupling, 0.2) for coupling in (0.3, 0.31))
    assert {check.name: check.passed for check in check_theorems(graph)}[name] is True

    def run_with_fault(source, *arguments, **options):
        if target == "generalised_loops":
            return original(source, *arguments, connected=True)
        return (
            original(other)
            if target == "loop_transform"
            else original(other, *arguments, **options)
        )

    monkeypatch.setattr(nfg.theorems.message_passing, target, run_with_fault)
    assert {check.name: check.passed for check in check_theorems(graph)}[name] is False


def test_verify_rejects_false_identities_despite_cancellation():
    rng = np.random.default_rng(1)
    ring = NFG.from_factors((rng.normal(size=(3, 3)), (i, (i + 1) % 50)) for i in range(50))
    transformed, scale = dual(ring)
    assert [verify(transformed, ring, x * scale).passed for x in (1, 3, -1)] == [True, False, False]
    rotations = [np.linalg.qr(rng.normal(size=(10, 10)))[0] for _ in range(30)]
    assert verify(nfg.diagrams.trace(*rotations), nfg.diagrams.trace(*rotations[1:], rotations[0]))
    assert "more than rounding" in repr(
        verify(nfg.diagrams.trace(*rotations), nfg.diagrams.trace(*rotations[::-1]))
    )
    for matrix in rng.random((10, 10)) + 5, rng.random((6, 6), np.float32) + 2:
        assert verify(determinant(matrix), determinant(matrix.T))
        assert not verify(determinant(matrix), -determinant(matrix))


@pytest.mark.parametrize("other", [range(1, 8), np.linspace(0.1, 0.7, 7)])
def test_verify_supports_symbols_with_roots_of_unity_and_floats(other):
    edge = NFG.from_factors([(sympy.symbols("a:7"), "a"), (other, "a")])
    assert verify(dual(edge).graph, edge, 7)
    assert not verify(dual(edge).graph, edge, 6)


def test_verify_respects_symbol_assumptions():
    x, p = sympy.Symbol("x", real=True), sympy.Symbol("p", positive=True)
    assert verify(sympy.sin(x) ** 2 + sympy.cos(x) ** 2, 1)
    assert verify(sympy.sqrt(p**2 + 2 * p + 1), p + 1)
    assert not verify(sympy.sqrt(x**2), x)
    assert verify(vertex([1.0, 3.0]) * 2**0.5, [1, 3], sympy.sqrt(2))
    assert verify(vertex([x, p]) * sympy.Float(0.1) * 3, vertex([x, p]) * 0.3)


@pytest.mark.parametrize("options", [{"scale": math.nan}, {"scale": None}, {"tolerance": math.nan}])
def test_verify_raises_input_error_for_invalid_scale_or_tolerance(options):
    with pytest.raises(nfg.InputError, match="must be"):
        verify(1.0, 2.0, **options)


def test_verify_accepts_empty_results():
    empty = NFG.from_factors([(np.ones((0, 2)), "ab")], "ab")
    assert verify(empty, 3 * empty)
    assert verify(empty, 0).left.shape == (0, 2)
    with pytest.raises(nfg.InputError, match="'a' has 0 and 1 states"):
        verify(empty, np.ones((1, 2)))


def test_polynomial_raises_input_error_for_a_fractional_power():
    with pytest.raises(nfg.InputError, match="must be an integer"):
        nfg.Polynomial([1, 1]) ** 0.5


def test_verify_samples_symbols_over_a_wide_range():
    p, z = sympy.Symbol("p", positive=True), sympy.Symbol("z")
    pairs = (abs(p - 2), 2 - p), (sympy.Max(p, 2), 2), (sympy.floor(p / 10**50), 0)
    for left, right in *pairs, (sympy.Max(z, 0), z), (1.0 * sympy.Max(z, 0), z):
        report = verify(vertex([left]), vertex([right]))
        assert report.verdict == "fails"
        assert (left - right).subs(report.point) != 0


def test_report_states_the_method():
    x, half = sympy.Symbol("x", real=True), sympy.Rational(1, 2)
    assert repr(verify(sympy.sin(x) ** 2 + sympy.cos(x) ** 2, 1)) == "<Report: holds, exactly>"
    machin = verify(4 * sympy.acot(5).rewrite("atan") - sympy.atan(half * 2 / 239), sympy.pi / 4)
    assert (machin.verdict, machin.method, machin.is_exact) == ("holds", "numerical", False)
    assert "numerically" in repr(machin)
    assert "numerically" in repr(verify(0.1 + 0.2, 0.3))
    hermite = verify(sympy.floor(x) + sympy.floor(x + half), sympy.floor(2 * x))
    assert (hermite.verdict, bool(hermite), hermite.is_exact) == ("undecided", False, False)
    assert verify(sympy.erf(100), 1).verdict == "undecided"
    assert not verify(sympy.cos(sympy.exp(-5000)), 1)
    assert verify(sympy.tanh(10**4), 1).verdict == "fails"


def test_verify_bounds_the_error_probability_of_large_expressions(monkeypatch):
    monkeypatch.setattr(nfg.verification.expansion, "MAX_PRODUCT_TERMS", 100)
    z, product = sympy.Symbol("z"), math.prod(1 + x for x in sympy.symbols("u:40"))
    report = verify(product * (z + 1), product * z + product)
    assert (report.verdict, report.method) == ("holds", "probabilistic")
    assert 0 < report.error_probability < 1e-40
    assert f"{report.error_probability:.1e}" in repr(report)
    assert verify(product * (z + 1), product * z + product + 1).verdict == "fails"


def test_verify_handles_shared_subexpressions_and_small_coefficients():
    z = sympy.Symbol("z")
    expected = (z + 1) ** 30 + (z - 1) ** 30
    for one in 1, 1.0:
        ring = NFG.from_factors(([[z, one], [one, z]], (i, (i + 1) % 30)) for i in range(30))
        assert verify(ring, expected)
        assert verify(ring, expected + one * z**15 / 10**20).verdict == "fails"
    report = verify(nfg.Polynomial([1.0, 1e-30, 1]), nfg.Polynomial([1.0, 2e-30, 1]))
    assert (report.verdict, report.note) == ("fails", "in the coefficient of x")


P, Q = sympy.symbols("p q", commutative=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda: verify(P * Q, Q * P),
        lambda: verify(1, 1, P),
        lambda: nfg.contract(dot([P, Q], [Q, P])),
        lambda: nfg.contract(vertex([P, 1]) + vertex([Q, 1])),
        lambda: nfg.einsum("i,i->", [Q, 1], [P, 1]),
        lambda: nfg.einsum("i,i->", [nfg.Polynomial([0, Q]), 1], [nfg.Polynomial([P]), 1]),
        lambda: nfg.einsum(
            "i,i->", [Q], [P], semiring=nfg.Semiring("custom", np.add, np.multiply, 0, 1)
        ),
        lambda: nfg.contract(vertex([[1]])("i", "j"), likelihoods={"i": [Q], "j": [P]}),
        lambda: nfg.sparse.Sparse([[0]], [P], (2,)),
    ],
)
def test_noncommutative_symbols_raise_input_error(call):
    with pytest.raises(nfg.InputError, match="non-commutative"):
        call()


@pytest.mark.parametrize("size", [10, 250, 300, 700])
def test_verify_finds_one_wrong_entry_at_any_size(size):
    left, right = np.ones((2, size, size))
    left[7, 9], right[7, 9] = 1e-9, 2e-9
    report = verify(left, right)
    assert (report.verdict, report.where, report.is_random) == ("fails", {0: 7, 1: 9}, False)


def test_verify_compares_in_blocks_above_the_memory_limit(monkeypatch):
    memory_limit = nfg.runtime.memory.compute_memory_budget(1e15, None)
    monkeypatch.setattr(nfg.verification.strategy, "BYTES_PER_ENTRY", memory_limit / 30)
    left = np.random.default_rng(0).normal(size=(3, 4, 5))
    assert "in 3 blocks" in repr(verify(left, left))
    right = left.copy()
    right[1, 2, 3] *= 1 + 1e-9
    report = verify(left, right)
    assert (report.verdict, report.where) == ("fails", {0: 1, 1: 2, 2: 3})


def test_verify_accepts_closed_floats_only_with_most_entries():
    parts = np.random.default_rng(0).random((40, 2))
    left, right = (tensor(*map(vertex, x)) for x in (parts, parts * (1 + 2.0**-52)))
    assert verify(left, right).verdict == "undecided"
    report = verify(left, right, most_entries=1000)
    assert (report.verdict, report.method) == ("holds", "numerical")
    assert "can miss" in repr(report)
    assert verify(left, 1j * left, -1j).method == "probabilistic"


@pytest.mark.parametrize("most_entries", [None, 0])
@pytest.mark.parametrize("entries", [None, "weights", "log-weights", "costs"])
def test_verify_compares_logarithmic_graphs_by_weights(entries, most_entries):
    weights = np.array([[1.0, 2], [0.5, 4]])
    tables = {"log-weights": np.log(weights), "costs": -np.log(weights)}
    left = NFG.from_factors([(tables.get(entries, weights), "ab")], "ab", entries=entries)
    for other, table in tables.items():
        right = NFG.from_factors([(table, "ab")], "ab", entries=other)
        assert verify(left, right, most_entries=most_entries)
        assert not verify(left, right.with_values(-right.tables.values), most_entries=most_entries)


def test_verify_treats_sparse_weights_as_entries():
    graph = NFG.from_factors([(nfg.sparse.Sparse([[0, 1, 2]], [0.1, 0.2, -0.3], (3,)), "a")])
    report = verify(graph, 0)
    assert (report.verdict, report.is_exact) == ("holds", False)
    assert not verify(graph, 1e-9)


@pytest.mark.parametrize("value", [sympy.oo, sympy.nan, sympy.zoo * sympy.Symbol("x")])
def test_verify_raises_input_error_for_infinite_expressions(value):
    with pytest.raises(nfg.InputError, match="finite"):
        verify(value, value)


def test_check_theorems_detects_a_wrong_bound_for_tiny_costs(monkeypatch):
    table = np.array([[1.0, 2], [3, 1]]) * 1e-12
    graph = NFG.from_factors([(table, "ab"), (table, "bc"), (table, "ca")], entries="costs")
    name, original = "reparameterisation bound", nfg.theorems.dualities.reparameterisation_bound
    assert {check.name: check.passed for check in check_theorems(graph)}[name] is True
    doubled = graph.with_values(2 * graph.tables.values)
    monkeypatch.setattr(
        nfg.theorems.dualities, "reparameterisation_bound", lambda _, **x: original(doubled, **x)
    )
    assert {check.name: check.passed for check in check_theorems(graph)}[name] is False
