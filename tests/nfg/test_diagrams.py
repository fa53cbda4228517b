"""The algebra of graphs and the identities of trace diagrams, against NumPy and SymPy."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal

import nfg
from nfg import NFG, contract, verify
from nfg.diagrams import (
    antisymmetriser,
    box,
    close,
    cross,
    cut,
    delta,
    determinant,
    dot,
    join,
    levi_civita,
    rename,
    symmetriser,
    tap,
    tensor,
    trace,
    vertex,
)

A, B, C = np.array([[[1, 2], [3, 4]], [[0, 1], [1, 1]], [[2, 1], [0, 3]]])
U, V, W, Z = [1, 2, 3], [4, 5, 6], [7, 8, 10], [1, 0, 2]


def build_chain(*matrices):
    """Return the product of `matrices` as a chain, with the same inner names in every call."""
    factors = [(matrix, (index, index + 1)) for index, matrix in enumerate(matrices)]
    return NFG.from_factors(factors, (0, len(matrices)))


def test_constructors_match_reference_values():
    assert [contract(trace(A, B, C)), contract(trace(B, C, A)), contract(trace(A, C, B))] == [
        29,
        29,
        28,
    ]
    assert contract(determinant(U, V, W)) == contract(dot(V, cross(W, U))) == -3
    assert_array_equal(contract(cross(cross(U, V), W)), [84, 9, -66])
    assert contract(dot(cross(U, V), cross(W, Z))) == -48


def test_inner_names_never_collide():
    ab, bc = build_chain(A, B), build_chain(B, C)
    assert_array_equal(contract(ab("i", 1) * bc(1, "k")), A @ B @ B @ C)
    joined = ab("i", "j") * bc("j", "k")
    assert_array_equal(
        contract(joined("j", "x") * joined("x", 1)), np.linalg.matrix_power(A @ B @ B @ C, 2)
    )
    assert_array_equal(contract(tensor(ab, ab)), np.multiply.outer(A @ B, A @ B))
    assert {1, "j"} <= set(joined.variables)


def test_close_tap_cut_and_rename_match_numpy():
    ab = build_chain(A, B)
    assert contract(close(ab, (0, 2))) == contract(ab("i", "i")) == np.trace(A @ B)
    assert_array_equal(contract(close(ab, {2: [1, 10]})), A @ B @ [1, 10])
    assert_array_equal(contract(tap(ab, 1)), np.einsum("ij,jk->ikj", A, B))
    assert_array_equal(contract(cut(ab, 1, "p", "q")), np.einsum("ip,qk->ikpq", A, B))
    assert_array_equal(contract(cut(vertex(A)("i", "i"), "i", "p", "q")), A)
    swapped = rename(ab, {0: 2, 2: 0, 1: "middle"})
    assert (swapped.external, set(swapped.variables)) == ((2, 0), {0, 2, "middle"})


@pytest.mark.parametrize("max_entries", [0, 1 << 20])
def test_linear_combinations_are_exact(max_entries, monkeypatch):
    monkeypatch.setattr("nfg.lowering.subgraphs.MAX_SUBGRAPH_TABLE_ENTRIES", max_entries)
    a, b = vertex(A), build_chain(B, C)
    combination = 3 * a("i", "j") - b("j", "i") / 4 + np.int64(2) * delta(2)("j", "i")
    expected = 3 * A - (B @ C).T * Fraction(1, 4) + 2 * np.eye(2, dtype=int)
    assert contract(combination).tolist() == expected.tolist()
    assert (
        contract(combination("i", "j") * combination("j", "k")).tolist()
        == (expected @ expected).tolist()
    )
    assert contract(combination, evidence={"i": [1, 0]}).tolist() == expected[::-1].tolist()
    assert contract(sum(trace(*[A] * n) for n in (1, 2, 3)) - 0.5) == 5 + 29 + 155 - 0.5


def test_queries_support_boxes_and_sums():
    graph = box(build_chain(A, B))("i", "j") * (vertex(C) + vertex(A))("j", "k")
    joint = np.einsum("im,mj,jk->imjk", A, B, C + A)
    assert_allclose(nfg.marginals(nfg.prepare(graph))["j"], joint.sum((0, 1, 3)) / joint.sum())
    assert nfg.best_configuration(graph).weight == pytest.approx(joint.max())
    assert_array_equal(contract(graph, "max-product"), joint.max((1, 2)))
    assert nfg.log_partition(graph) == pytest.approx(math.log(joint.sum()))


@pytest.mark.parametrize("dtype", [int, float])
def test_repeated_box_is_contracted_once(dtype):
    power, depth = vertex(B.astype(dtype)), 12
    for _ in range(depth):
        power = NFG.from_factors([(power, "ij"), (power, "jk")], "ik")
    expected = (sympy.Matrix(B) ** 2**depth)[0, 1]
    actual = contract(power + power)[0, 1]
    assert (
        actual == 2 * expected
        if dtype is int
        else actual.log_abs() == pytest.approx(math.log(2 * int(expected)))
    )
    identity = vertex(np.eye(2, dtype=dtype))
    for _ in range(60):
        identity = NFG.from_factors([(identity, "ij"), (identity, "jk")], "ik")
    assert_array_equal(contract(identity), np.eye(2))
    with pytest.raises(nfg.TooLargeError, match="with its boxes inlined"):
        nfg.marginals(identity)


@pytest.mark.parametrize("n", range(7))
def test_levi_civita_equals_permutation_sign(n):
    table = contract(levi_civita(n))
    assert np.count_nonzero(table) == math.factorial(n)
    for order in itertools.permutations(range(n)):
        assert table[order] == round(np.linalg.det(np.eye(n)[list(order)]))


@pytest.mark.parametrize("n", [1, 4, 5, 9, 14])
def test_determinant_matches_sympy(n):
    matrix = np.random.default_rng(n).integers(-99, 99, (n, n))
    expected = sympy.Matrix(matrix).det()
    assert contract(determinant(matrix), memory="200MB") == expected
    assert contract(determinant(dot(matrix / 7, 7 * np.eye(n)))) == pytest.approx(
        float(expected), rel=1e-9
    )


@pytest.mark.parametrize(("n", "k"), [(2, 2), (3, 1), (3, 2), (3, 3), (4, 4), (5, 2), (5, 4)])
def test_antisymmetriser_gives_characteristic_polynomial(n, k):
    matrix = np.random.default_rng(k).integers(-5, 6, (n, n))
    m, eps, inputs, outputs = vertex(matrix), levi_civita(n), range(k), range(k, 2 * k)
    summed_indices = [("sum", index) for index in range(n - k)]
    assert verify(
        eps(*inputs, *summed_indices) * eps(*outputs, *summed_indices),
        antisymmetriser(n, k),
        math.factorial(n - k),
    )
    elementary = [
        coefficient * (-1) ** index
        for index, coefficient in enumerate(sympy.Matrix(matrix).charpoly().all_coeffs())
    ]
    closed = join(antisymmetriser(n, k), *(m(k + index, index) for index in range(k)))
    assert contract(closed) == math.factorial(k) * elementary[k]
    open_graph = join(
        antisymmetriser(n, k + 1), *(m(k + 1 + index, index) for index in range(1, k + 1))
    )
    series = sum(
        (-1) ** r * int(elementary[k - r]) * np.linalg.matrix_power(matrix, r) for r in range(k + 1)
    )
    assert_array_equal(contract(open_graph), math.factorial(k) * series)
    assert k < n or verify(antisymmetriser(n, n + 1), 0)


def test_symmetriser_gives_permanent():
    matrix = np.arange(9).reshape(3, 3)
    rows = dict(enumerate([*matrix, *np.eye(3, dtype=int)]))
    assert contract(close(symmetriser(3, 3), rows)) == sympy.Matrix(matrix).per()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda a: a("i"), "one name per half-edge"),
        (lambda a: a("i", "j") * vertex(U)("j"), "'j' have 2 and 3 states"),
        (lambda a: join(a, a, a), "3 half-edges are named 0"),
        (lambda a: a("i", "j") + a("i", "k"), "cannot add graphs"),
        (lambda a: a + vertex(np.eye(3)), "have 2 and 3 states"),
        (lambda a: a * A, "graphs and numbers"),
        (lambda a: close(a, (0, 1), {1: [1, 1]}), "closed twice"),
        (lambda a: close(a("row", "column"), {"colunm": [1, 1]}), "did you mean 'column'"),
        (lambda a: cut(a, 0, "p", "q"), "not an edge"),
        (lambda a: rename(a, {0: 1}), "would be named 1"),
        (lambda a: tap(a, 0), "a half-edge already"),
    ],
)
def test_invalid_diagram_raises_input_error(build, message):
    with pytest.raises(nfg.InputError, match=message):
        build(vertex(A))


def test_deeply_nested_sums_contract_without_recursion_error():
    graph = step = vertex([[1, 1], [0, 1]])
    for _ in range(400):
        graph = dot(step, graph) + step
    assert contract(graph).tolist() == [[401, 401 * 201], [0, 401]]
    assert verify(graph * 1.0, graph)
    assert contract(determinant(sympy.Matrix(A))) == -2


def test_repeated_box_keeps_its_weights_in_cost_graph():
    inner = vertex(A)
    graph = NFG.from_factors([(inner, "ij"), (inner, "jk")], "ik", entries="costs")
    assert_allclose(contract(graph), A @ A)


def test_join_keeps_alphabet_and_detects_parity_conflict():
    field = nfg.Alphabet.field(4)
    vector = NFG.from_factors([([1, 2, 3, 4], "a")], "a", alphabets={"a": field})
    assert (vector * vertex([1, 1, 1, 1])("a")).alphabet("a") == field
    with pytest.raises(nfg.InputError, match=r"GF\(4\), and also Z_4"):
        vector * NFG.from_factors([(nfg.Parity(4), "ab")], "ab")
