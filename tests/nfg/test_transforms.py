"""Holographic, Fourier and Legendre transforms, against their definitions."""

import functools
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal
from oracles import contract_by_enumeration

import bridges
import nfg
from nfg import NFG, Alphabet, Equality, LinearCode, Parity, contract, verify
from nfg.diagrams import vertex
from nfg.transforms import (
    Quadratic,
    QuadraticGraph,
    dual,
    duality_gap,
    fourier_transform,
    holographic,
    legendre_dual,
    normalise,
    reparameterisation_bound,
)

Z2, Z3, Z42, GF4, GF9 = (
    Alphabet.group(2),
    Alphabet.group(3),
    Alphabet.group(4, 2),
    Alphabet.field(4),
    Alphabet.field(9),
)
H = np.array([[1, 1], [1, -1]])


def multiply_in_gf9(a, b):
    """Return the product in GF(9), where the state 3 p + q is p i + q."""
    product = complex(a % 3, a // 3) * complex(b % 3, b // 3)
    return int(product.imag) % 3 * 3 + int(product.real) % 3


def build_characters(alphabet):
    if alphabet == GF9:  # The trace of p i + q is 2 q.
        phases = np.array([[2 * multiply_in_gf9(a, b) % 3 for a in range(9)] for b in range(9)]) / 3
    else:
        digits = np.array(list(itertools.product(*map(range, alphabet.moduli))))
        phases = digits / alphabet.moduli @ digits.T
    return np.exp(2j * math.pi * phases)


def build_indicator(factor, alphabet, rank):
    """Return the table of a structured factor, from its definition."""
    table, signs = (
        np.zeros([alphabet.size] * rank, int),
        getattr(factor, "signs", None) or [1] * rank,
    )
    for states in np.ndindex(table.shape):
        digits = np.reshape(
            [
                sign * np.array(np.unravel_index(x, alphabet.moduli))
                for sign, x in zip(signs, states, strict=True)
            ],
            (rank, -1),
        )
        if isinstance(factor, LinearCode):
            multiply = multiply_in_gf9 if alphabet == GF9 else lambda a, b: a * b % alphabet.size
            digits = np.array(
                [
                    np.unravel_index(multiply(int(c), x), alphabet.moduli)
                    for c, x in zip(factor.matrix[0], states, strict=True)
                ]
            )
        sums = digits - digits[0] if isinstance(factor, Equality) else digits.sum(0)
        table[states] = not (sums % alphabet.moduli).any()
    return table


def draw_graph(rng, choices):
    """Return a graph and its Z. It may have self-loops, parallel edges and unused variables."""
    alphabets = {name: choices[rng.integers(len(choices))] for name in "abcde"}
    factors, tables = [], []
    for _ in range(rng.integers(1, 5)):
        scope, kind = (
            rng.choice(list(alphabets), rng.integers(4)).tolist(),
            rng.integers(6),
        )
        table = factor = rng.integers(-3, 4, [alphabets[name].size for name in scope])
        if scope and kind < 3:
            alphabet = alphabets[scope[0]]
            scope = rng.choice(
                [x for x in alphabets if alphabets[x] == alphabet], len(scope) + (alphabet.size < 4)
            ).tolist()
            factor = (Equality, Parity)[kind % 2](alphabet, rng.choice([1, -1], len(scope)))
            if kind == 2 and alphabet != Z42:
                factor = LinearCode(
                    checks=rng.integers(alphabet.size, size=(1, len(scope))), field=alphabet
                )
            table = build_indicator(factor, alphabet, len(scope))
        factors.append((factor, scope))
        tables.append((table, scope))
    external = rng.permutation(list(alphabets))[: rng.integers(3)].tolist()
    z = contract_by_enumeration(tables, {name: x.size for name, x in alphabets.items()}, external)
    return NFG.from_factors(factors, external, alphabets=alphabets), z


def multiply_along_axes(table, matrices):
    return functools.reduce(
        lambda result, matrix: np.tensordot(result, matrix, (0, 0)), matrices, table
    )


@pytest.mark.parametrize("choices", [[Z2], [Z3], [Z42], [GF9], [Z2, Z3, Z42, GF9]], ids=str)
def test_dual_of_random_graph_matches_fourier_transform(choices, tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(40):
        graph, z = draw_graph(rng, choices)
        assert_array_equal(contract(graph), z)
        assert_array_equal(contract(normalise(graph)), z)
        alphabets = [graph.alphabet(name) for name in graph.external]
        expected, tolerance = (
            multiply_along_axes(z, map(build_characters, alphabets)),
            1e-9 * (1 + abs(z).sum()),
        )
        transformed, scale = dual(graph)
        bridges.write(tmp_path / "dual.nfg", transformed)
        actual = contract(bridges.read(tmp_path / "dual.nfg"))
        assert_allclose(np.asarray(actual, complex) / scale, expected, atol=tolerance)
        assert_allclose(contract(fourier_transform(graph)), expected, atol=tolerance)
        assert verify(transformed, fourier_transform(graph), scale).is_exact or choices != [Z2]
        assert verify(transformed, fourier_transform(graph), scale)
        double_dual, second_scale = dual(transformed)
        negated = z[np.ix_(*(x.negate(np.arange(x.size)) for x in alphabets))]
        assert second_scale == scale
        assert_allclose(
            np.asarray(contract(double_dual), complex) / scale**2 / z.size, negated, atol=tolerance
        )


@pytest.mark.parametrize("order", [2, 4, 5, 8, 9, 16, 25, 27])
def test_field_alphabet_satisfies_field_axioms(order):
    field = Alphabet.field(order)
    a, b, c = np.indices([order] * 3)
    assert_array_equal(
        field.multiply(a, field.add(b, c)), field.add(field.multiply(a, b), field.multiply(a, c))
    )
    assert_array_equal(
        field.multiply(field.multiply(a, b), c), field.multiply(b, field.multiply(c, a))
    )
    assert all(field.multiply(x, field.invert(x)) == 1 for x in range(1, order))


def test_field_characters_use_trace_pairing():
    identity = NFG.from_factors(
        [(np.eye(4, dtype=int), "ab")], "ab", alphabets={"a": GF4, "b": Alphabet.group(4)}
    )
    chi = contract(fourier_transform(nfg.diagrams.close(identity, {"b": [0, 0, 1, 0]})))
    assert_array_equal(chi, [1, -1, -1, 1], strict=True)
    for field, slope, other in (GF4, 2, 3), (GF9, 3, 3):
        states = np.arange(field.size)
        line, perpendicular = (
            np.eye(field.size, dtype=int)[field.multiply(x, states)] for x in (slope, other)
        )
        graph = NFG.from_factors([(line, "ab")], "ab", alphabets=dict.fromkeys("ab", field))
        assert_allclose(contract(dual(graph).graph), field.size * perpendicular, atol=1e-12)


def test_dual_preserves_structured_factors():
    code = LinearCode(generator=[[1, 2, 0]], field=3)
    graph = NFG.from_factors(
        [(Equality(3), range(900)), (Parity(3), range(900)), (code, "abc")], "abc"
    )
    transformed = dual(graph).graph
    assert [type(factor) for factor, _ in transformed.factors[:3]] == [Parity, Equality, LinearCode]
    assert transformed.factors[2][0].dimension == 2
    assert len(transformed.tables.values) < 50


def test_dual_of_clauses_large_integers_and_symbols_is_exact():
    clause = NFG.from_factors(
        [(nfg.Clause([1, 0] * 7), range(14)), ([2**62, 2**62], [0])], range(3)
    )
    x = sympy.symbols("x:3")
    for graph in (
        clause,
        NFG.from_factors([(x, "a"), ([[1, 0, 2], [0, 1, 1], [3, 0, 0]], "ab")], "b"),
    ):
        transformed, scale = dual(graph)
        report = verify(transformed, fourier_transform(graph), scale)
        assert (report.passed, report.is_exact) == (True, True)


def test_dual_raises_input_error_for_equality_of_different_groups():
    graph = NFG.from_factors([(Equality(4), "ab")], "ab", alphabets={"a": GF4})
    with pytest.raises(nfg.InputError, match="between different alphabets"):
        dual(graph)
    with pytest.raises(nfg.InputError, match=r"'a' has the alphabet GF\(4\), and also Z_4"):
        NFG.from_factors([(Parity(4), "ab")], alphabets={"a": GF4})


@pytest.mark.parametrize("absorb", [True, False])
def test_holographic_of_random_graph_satisfies_holant_theorem(absorb):
    rng = np.random.default_rng(1)
    for _ in range(40):
        graph, z = draw_graph(rng, [Z2, Z3])
        edges, half_edges = {}, {}
        for name, size in zip(graph.variables, graph.sizes, strict=True):
            u, s = rng.normal(size=(size, size + 1)), rng.normal(size=(size + 1, size + 1))
            if name in graph.external:
                half_edges[name] = u
            elif rng.random() < 0.7:
                edges[name] = u, s, np.linalg.pinv(u @ s)
        transformed, scale = holographic(graph, edges, half_edges, absorb=absorb)
        expected = multiply_along_axes(z, [half_edges[name] for name in graph.external])
        assert_allclose(contract(transformed) / scale, expected, atol=1e-7 * (1 + abs(z).sum()))


def test_holographic_preserves_not_all_equal_count_on_k4():
    table = np.array([0, 1, 1, 0])[np.indices([2] * 3).sum(0)]
    edges = list(itertools.combinations(range(4), 2))
    k4 = NFG.from_factors((table, [edge for edge in edges if node in edge]) for node in range(4))
    transformed = holographic(k4, (H, np.eye(2, dtype=int) * Fraction(1, 2), H)).graph
    assert contract(k4) == contract(transformed) == 18
    absorbed = transformed.factors[0][0]
    assert [absorbed[0, 0, 0], absorbed[1, 0, 0], absorbed[1, 1, 0], absorbed[1, 1, 1]] == [
        6,
        0,
        -2,
        0,
    ]
    assert contract(NFG.from_factors((absorbed, scope) for _, scope in k4.factors)) == 18 * 2**6


def test_holographic_raises_range_error_when_floats_cancel():
    tiny, half = Fraction(1, 10**20), np.eye(2, dtype=int) * Fraction(1, 2)
    exact = NFG.from_factors([([1, tiny], "a"), ([tiny, 1], "a")])
    assert contract(holographic(exact, (H, half, H)).graph) == 2 * tiny
    rounded = exact.with_values(exact.tables.values.astype(float))
    for s, absorb in itertools.product([half, np.eye(2) / 2], [True, False]):
        with pytest.raises(nfg.RangeError, match="its terms cancel"):
            holographic(rounded, (H, s, H), absorb=absorb)


def test_absorbed_integers_do_not_overflow():
    graph = holographic(vertex([2**62, 2**62]), half_edges=H).graph
    assert contract(graph).tolist() == [2**63, 0]


def test_transforms_accept_torch_tables():
    torch = pytest.importorskip("torch")
    table = torch.tensor([[1.0, 2], [3, 5]], dtype=torch.float64)
    graph = NFG.from_factors([(table, "ab"), (table, "ab")])
    transformed, scale = dual(graph)
    others = nfg.propagation.reparameterise_tree(graph), holographic(graph, (H, H @ H / 4, H)).graph
    assert [contract(transformed) / scale, *map(contract, others)] == pytest.approx([39] * 3)


def test_hadamard_transform_gives_high_temperature_expansion():
    bond = holographic(vertex(np.exp(0.5 * (2 * np.eye(2) - 1))), half_edges=H / 2).graph
    assert_allclose(contract(bond), np.diag([math.cosh(0.5), math.sinh(0.5)]), atol=1e-15)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (
            {"a": (H, np.eye(2), H)},
            r"U S V on the edge 'a' is not the identity: entry \(0, 0\) is 2",
        ),
        ({"a": (H, np.eye(2) / 2.000001, H)}, "not the identity"),
        ({"a": ([[1, 1e14], [0, 1]], np.eye(2), [[5, -1e14], [0, 1]])}, "not the identity"),
        ({"a": (H, np.eye(2, dtype=int), H)}, "not the identity"),
        ({"a": (H, np.eye(3), H)}, "cannot have the shapes"),
        ({"b": (H, H, H)}, "'b' is a half-edge"),
    ],
)
def test_holographic_raises_input_error_for_invalid_matrices(edges, message):
    with pytest.raises(nfg.InputError, match=message):
        holographic(NFG.from_factors([([1, 2], "a"), (H, "ab")], "b"), edges)


SLOPES = range(-3, 4)


def test_legendre_dual_on_grid_matches_conjugates():
    squares = NFG.from_factors([([0, 1, 4], "y"), ([4, 1, 0], "y")])
    (f, _), (g, _) = legendre_dual(squares, slopes=SLOPES).factors
    assert (f.tolist(), g[::-1].tolist()) == ([0, 0, 0, 0, 0, 1, 2], [-4, -3, -2, 0, 2, 4, 6])
    assert duality_gap(squares, slopes=SLOPES) == (2, 2, 0)
    contradiction = NFG.from_factors(
        [(Equality(2), "ab"), (np.where(np.eye(2), math.inf, 0), "ab")]
    )
    assert duality_gap(contradiction, slopes=SLOPES) == (math.inf, 0, math.inf)
    with pytest.raises(nfg.InputError, match="symmetric about 0"):
        legendre_dual(squares, slopes=[0, 1])


def draw_costs(rng, scopes):
    return [(rng.normal(size=[3] * len(scope)), scope) for scope in scopes]


def test_legendre_dual_on_random_grid_satisfies_weak_duality():
    rng = np.random.default_rng(2)
    for _ in range(30):
        factors = draw_costs(rng, [rng.choice(list("abcd"), rng.integers(3)) for _ in range(4)])
        graph, values = NFG.from_factors(factors, "a", sizes={"a": 3}), rng.normal(size=3)
        conjugate = (np.outer(SLOPES, values) - contract(graph, "min-sum")).max(1)
        assert (
            conjugate <= contract(legendre_dual(graph, values, SLOPES), "min-sum") + 1e-12
        ).all()
        assert duality_gap(graph, values, SLOPES).gap >= -1e-12


def test_reparameterisation_bound_is_monotone_and_tight_on_trees():
    rng, sizes = np.random.default_rng(3), dict.fromkeys("abcd", 3)
    for scopes in [["ab", "bc", "bd", "a", "cc"], ["ab", "bc", "ca", "abd"]] * 5:
        factors = draw_costs(rng, scopes)
        factors[0][0][0] = math.inf
        result = reparameterisation_bound(NFG.from_factors(factors), 3000)
        costs = contract_by_enumeration(factors, sizes, "abcd", "min-sum")
        assert_allclose(
            contract_by_enumeration(result.graph.factors, sizes, "abcd", "min-sum"),
            costs,
            atol=1e-9,
        )
        assert np.diff(result.history).min() >= -1e-12
        assert result.bound <= costs.min() + 1e-12
        assert "abd" in scopes or result.bound == pytest.approx(costs.min())
    triangle = NFG.from_factors((np.eye(2), pair) for pair in ("ab", "bc", "ca"))
    assert (reparameterisation_bound(triangle).bound, contract(triangle, "min-sum")) == (0, 1)


def test_reparameterisation_bound_raises_range_error_on_overflow():
    with pytest.raises(nfg.RangeError, match="overflows float64"):
        reparameterisation_bound(NFG.from_factors([([1e308, 1.5e308], "a")] * 2))


def test_reparameterisation_bound_tabulates_structured_factors():
    costs = np.random.default_rng(5).normal(size=(4, 2))
    rules = [(Parity(2), range(3)), (nfg.Clause([0, 1]), [2, 3]), (Equality(2), [3, 3])]
    graph = NFG.from_factors([*rules, *((x, [index]) for index, x in enumerate(costs))])
    assert reparameterisation_bound(graph, 1000).bound == pytest.approx(contract(graph, "min-sum"))
    with pytest.raises(nfg.TooLargeError, match="the largest is factor 1"):
        reparameterisation_bound(NFG.from_factors((Parity(2), range(n)) for n in (3, 28)))


@pytest.mark.parametrize("ohm", [1e-6, 1, 1e6])
def test_resistor_network_and_its_dual_match_effective_resistance(ohm):
    resistors = {"sa": 1, "sb": 2, "at": 3, "bt": 4, "ab": 5}
    factors = [(Quadratic([[ohm * r]]), [name]) for name, r in resistors.items()]
    for node in "sab":
        wires = [name for name in ["_s", *resistors] if node in name]
        factors.append((Quadratic.zero_sum([1 if x[1] == node else -1 for x in wires]), wires))
    network = QuadraticGraph(factors, ["_s"])
    assert network.contract()(2) == pytest.approx(4 * 85 / 71 * ohm)
    assert legendre_dual(network).contract()(3) == pytest.approx(9 * 71 / 340 / ohm)


def test_random_quadratics_satisfy_strong_duality():
    rng = np.random.default_rng(4)
    for _ in range(60):
        feasible, factors = dict(zip("abcde", rng.normal(size=5), strict=True)), []
        for _ in range(4):
            scope = rng.choice(list(feasible), rng.integers(1, 4)).tolist()
            root, rows = (rng.normal(size=(rng.integers(n), len(scope))) for n in (3, 2))
            targets = rows @ [feasible[name] for name in scope]
            linear = rng.normal(size=len(root)) @ root
            factors.append(
                (Quadratic(root.T @ root, linear, 0.5, constraints=rows, targets=targets), scope)
            )
        graph = QuadraticGraph(factors)
        cost, _, gap = duality_gap(graph)
        assert gap == pytest.approx(0, abs=1e-6 * (1 + abs(cost)))
        # The optimum solves the Karush-Kuhn-Tucker equations.
        selections = [np.eye(5)[["abcde".index(name) for name in scope]] for _, scope in factors]
        q = sum(p.T @ f.matrix @ p for p, (f, _) in zip(selections, factors, strict=True))
        b = sum(f.linear @ p for p, (f, _) in zip(selections, factors, strict=True))
        a = np.vstack([f.constraints @ p for p, (f, _) in zip(selections, factors, strict=True)])
        system = np.block([[q, a.T], [a, np.zeros((len(a), len(a)))]])
        y = np.linalg.lstsq(system, np.concatenate([-b, *(f.targets for f, _ in factors)]))[0][:5]
        assert cost == pytest.approx(y @ q @ y / 2 + b @ y + 2, abs=1e-6)
        assert QuadraticGraph(factors, factors[0][1][:1]).contract()(
            y[selections[0][0].argmax()]
        ) == pytest.approx(cost, abs=1e-6)


def test_quadratic_detects_infeasible_unbounded_and_concave_input():
    conflicting = [(Quadratic(constraints=[[1]], targets=[x]), "y") for x in (0, 1)]
    assert duality_gap(QuadraticGraph(conflicting)) == (math.inf, math.inf, 0)
    assert duality_gap(QuadraticGraph([(Quadratic(linear=[1]), "y")])) == (-math.inf, -math.inf, 0)
    steep, free = Quadratic([[1]], [-1e10]), Quadratic(linear=[1])
    assert QuadraticGraph([(steep, "x"), (free, "y")]).contract().constant == -math.inf
    assert QuadraticGraph([(steep, "x"), (Quadratic([[1e15]]), "y")]).contract()() == -5e19
    with pytest.raises(nfg.InputError, match="not convex"):
        Quadratic([[1, 2], [2, 1]])


def test_float32_tables_are_transformed_in_float64_by_float64_matrices():
    table = np.array([[2, 1], [1, 3]], np.float32)
    ring = NFG.from_factors((table, bond) for bond in ("ab", "bc", "ca"))
    triple = np.array([[1.0, 30], [1, 31]]), np.eye(2), np.array([[31.0, -30], [-1, 1]])
    assert contract(holographic(ring, triple).graph) == pytest.approx(50)
