"""`verify` on true identities, and on false ones close to them, whose truth is known independently.

NFG_CASES sets the number of cases, and NFG_FIRST_CASE the first seed.
"""

import itertools
import math
import os
from collections import Counter
from fractions import Fraction
from random import Random

import numpy as np
import pytest

from nfg import NFG, Polynomial, verify
from nfg.diagrams import vertex
from nfg.transforms import dual

sympy = pytest.importorskip("sympy")

FIRST_SEED, CASE_COUNT = (
    int(os.environ.get("NFG_FIRST_CASE", 0)),
    int(os.environ.get("NFG_CASES", 600)),
)
X, Y = sympy.symbols("x y", real=True)
Z, P, N = sympy.Symbol("z"), sympy.Symbol("p", positive=True), sympy.Symbol("n", integer=True)
F = sympy.Function("f")
ENTRY_GENERATORS = {
    "integer": lambda rng: rng.randint(-9, 9),
    "large integer": lambda rng: rng.randint(-(10**25), 10**25),
    "fraction": lambda rng: Fraction(rng.randint(-9, 9), rng.randint(1, 9)),
    "float": lambda rng: rng.uniform(-2, 2),
    "wide float": lambda rng: rng.uniform(1, 2) * 10.0 ** rng.randint(-40, 40),
    "complex": lambda rng: complex(rng.uniform(-2, 2), rng.uniform(-2, 2)),
    "polynomial": lambda rng: Polynomial([rng.randint(-3, 3), rng.randint(-3, 3)]),
}
ROUNDED_KINDS = "float", "wide float", "complex"


def compute_by_enumeration(factors, external, sizes):
    """Return Z as an array of Python objects, by summing over every configuration."""
    total = np.zeros([sizes[name] for name in external], object)
    for states in itertools.product(*map(range, sizes.values())):
        state = dict(zip(sizes, states, strict=True))
        entries = (table[tuple(map(state.get, scope))] for table, scope in factors)
        total[tuple(map(state.get, external))] += math.prod(entries)
    return total


def create_table(rng, generate, shape):
    table = np.empty(shape, object)
    for index in np.ndindex(*shape):
        table[index] = generate(rng)
    return table


def create_graph(factors, external, kind=None):
    dtype = {"complex": complex, "float": float, "wide float": float}.get(kind, object)
    return NFG.from_factors([(np.array(x, dtype), scope) for x, scope in factors], external)


def create_graph_case(rng):
    """Pair a graph with its table, a join, a sum or its dual, with at most one defect."""
    kind = rng.choice(list(ENTRY_GENERATORS))
    generate, is_rounded = ENTRY_GENERATORS[kind], kind in ROUNDED_KINDS
    form = rng.choice(["table", "join", "sum", "dual"])
    size = 2 if form == "dual" and not is_rounded else rng.randint(2, 3)
    sizes, external = dict.fromkeys("abc", size), "ab"
    scopes = ["ac", "cb", rng.choice(["a", "c", "ab"])]
    factors = [(create_table(rng, generate, [size] * len(x)), x) for x in scopes]
    if form == "dual":
        external = ""
    others, other_external, scale_error = [(x.copy(), scope) for x, scope in factors], external, 0
    step = 10.0 ** -rng.randint(1, 8) if is_rounded else Fraction(1, 10 ** rng.randint(0, 40))
    match defect := rng.choice([None, None, "entry", "scale", "permutation"]):
        case "entry":
            table = rng.choice(others)[0]
            table.flat[rng.randrange(table.size)] *= 1 + step
        case "scale":
            scale_error = step
        case "permutation":
            other_external = external[::-1]

    expected = compute_by_enumeration(factors, external, sizes)
    actual = compute_by_enumeration(others, other_external, sizes)
    differences = np.ravel(expected - actual * (1 + scale_error))
    is_true = all(x == 0 for x in differences)
    if is_rounded and not is_true:
        terms = compute_by_enumeration([(abs(x), scope) for x, scope in factors], external, sizes)
        terms = np.ravel(terms + abs(actual))
        if not (abs(differences) > 1e-10 * terms).any():
            return None  # The defect is too close to rounding for either verdict to be required.

    left, scale = create_graph(factors, external, kind), 1 + scale_error
    if form == "table":
        right = actual.astype(left.tables.values.dtype)
    elif form == "join":
        *rest, last = others
        last_scope = last[1]
        inner = create_graph([rest[0], *([last] if last_scope != "ab" else [])], "ac", kind)
        right = inner * create_graph([rest[1]], "cb", kind)
        if last_scope == "ab":
            right = NFG.from_factors(
                [(right, "ab"), (create_graph([last], "ab", kind), "ab")], "ab"
            )
        right = right(*other_external)
    elif form == "sum":
        (table, scope), *rest = others
        mask = np.array([rng.random() < 0.5 for _ in range(table.size)]).reshape(table.shape)
        terms = [[(np.where(x, table, 0), scope), *rest] for x in (mask, ~mask)]
        right = sum(create_graph(term, "ab", kind) for term in terms)(*other_external)
    else:
        if kind == "wide float":
            return None  # The signs of the transform cancel the small entries.
        left, multiplier = dual(left)
        right, scale = create_graph(others, "", kind), scale * multiplier
    return f"{kind}, {form}, {defect}", left, right, scale, is_true


def create_logarithmic_case(rng):
    """Pair integer costs with log-weights, which may differ far below float64 precision."""
    offset, is_true = 10 ** rng.randint(0, 3), rng.random() < 0.5
    costs = np.array([[rng.randint(-5, 5) for _ in range(2)], [offset, offset + 1]])
    logs = -costs
    logs[1, rng.randrange(2)] += not is_true
    left = NFG.from_factors([(costs, "ab")], "b", entries="costs")
    right = NFG.from_factors([(logs.T, "ba")], "b", entries="log-weights")
    return "logarithms", left, right, 1, is_true


def create_large_case(rng):
    """Pair an outer product with itself plus a term that changes one of its entries."""
    dtype, is_true = rng.choice([int, float]), rng.random() < 0.5
    sizes = rng.choice([[300, 300], [41, 41, 41], [2] * 17, [2] * 30])
    vectors = [np.array([rng.randint(1, 9) for _ in range(x)], dtype) for x in sizes]
    left = NFG.from_factors([(x, [i]) for i, x in enumerate(vectors)], range(len(sizes)))
    selected = [x * (np.arange(len(x)) == rng.randrange(len(x))) for x in vectors]
    change = NFG.from_factors([(x, [i]) for i, x in enumerate(selected)], range(len(sizes)))
    step = 0 if is_true else 1 if dtype is int else 1e-9
    return f"large, {dtype.__name__}", left, left + step * change, 1, is_true


def list_symbolic_identities(c, k):
    """List functions that return an expression, an equal one, and one that differs for some values.

    `c` is a positive rational of any magnitude, and `k` is an integer from 2 to 5.
    """
    s, half = sympy, sympy.Rational(1, 2)
    return [
        lambda: (abs(P - c), s.Max(P - c, c - P), c - P),
        lambda: (abs(P - c), s.Piecewise((P - c, c < P), (c - P, True)), P - c),
        lambda: (s.Max(P, c) + s.Min(P, c), P + c, s.Max(P, c) + c),
        lambda: (s.Max(X, Y + c), (X + Y + c + abs(X - Y - c)) / 2, Y + c),
        lambda: (s.Max(Z, c) + s.Min(Z, c), Z + c, s.Min(Z, c) + c),
        lambda: (s.sign(X - c) * (X - c), abs(X - c), c - X),
        lambda: (s.sign(X - c) ** 2, s.Piecewise((0, s.Eq(X, c)), (1, True)), 1),
        lambda: (s.Heaviside(X - c) + s.Heaviside(c - X), 1, s.Heaviside(c - X)),
        lambda: (
            s.Piecewise((1, (c < X) & (c + 1 > X)), (0, True)) * abs(X - c),
            s.Piecewise((X - c, (c < X) & (c + 1 > X)), (0, True)),
            0,
        ),
        lambda: (s.floor(N / k) * k + s.Mod(N, k), N, s.floor(N / k) * k),
        lambda: (s.floor(N * half) + s.ceiling(N * half), N, 2 * s.floor(N * half)),
        lambda: (s.Mod(N, 2) * c, c * (1 - (-1) ** N) / 2, c),
        lambda: (s.ceiling(X / c), -s.floor(-X / c), s.floor(X / c) + 1),
        lambda: (s.KroneckerDelta(N, 1000 * k) * N, s.KroneckerDelta(N, 1000 * k) * 1000 * k, 0),
        lambda: (s.sqrt(P**2 + 2 * c * P + c**2), P + c, abs(P - c)),
        lambda: (s.sqrt(X**2 - 2 * c * X + c**2), abs(X - c), c - X),
        lambda: (s.sqrt(c * Z) ** 2, c * Z, c * s.sqrt(Z**2)),
        lambda: (s.log(P**k), k * s.log(P), s.log(P**k + c)),
        lambda: (s.exp(s.log(c * Z)), c * Z, s.log(s.exp(c * Z))),
        lambda: (s.conjugate(c * X), c * X, c * s.conjugate(X + s.I)),
        lambda: (s.sin(k * Z) ** 2, 1 - s.cos(k * Z) ** 2, 1 - s.cos(k * Z) ** 2 + s.exp(-500)),
        lambda: (s.sin(X + c), s.sin(X) * s.cos(c) + s.cos(X) * s.sin(c), s.sin(X)),
        lambda: ((Z**2 - c**2) / (Z - c), Z + c, Z + c * (1 + s.Rational(1, 10**80))),
        lambda: ((F(Z) + c) ** 2, F(Z) ** 2 + 2 * c * F(Z) + c**2, (F(Z + k) + c) ** 2),
        lambda: (F(X) * F(Y), F(Y) * F(X), F(X) ** 2),
        lambda: (
            (Z + 0.1 * k) * (Z + 0.3),
            Z**2 + (0.1 * k + 0.3) * Z + 0.03 * k,
            Z**2 + (0.1 * k + 0.3) * Z + 0.03 * k + 1e-30 * Z**3,
        ),
        lambda: (0.1 * k * abs(P - c), k * abs(P - c) / 10, 0.1 * k * (c - P)),
        lambda: (0.5 * s.Max(P, c) + 0.5 * s.Min(P, c), 0.5 * P + c / 2, 0.5 * s.Min(P, c) + c / 2),
    ]


def create_symbolic_case(rng):
    """Insert an expression in one entry of a matrix, which a triangular matrix then multiplies."""
    constant = rng.randint(1, 9) * sympy.Integer(10) ** rng.choice([-20, -3, 0, 0, 3, 20])
    identities = list_symbolic_identities(constant, rng.randint(2, 5))
    index, is_true = rng.randrange(len(identities)), rng.random() < 0.5
    expression, equal, different = identities[index]()
    matrix = vertex([[1, 0], [rng.randint(0, 1), 1]])("i", "j")
    left, right = (
        matrix * vertex([x, 0])("j") for x in (expression, equal if is_true else different)
    )
    return f"symbolic {index}", left, right, 1, is_true


def create_case(seed):
    rng = Random(seed)
    creators = create_graph_case, create_symbolic_case, create_logarithmic_case, create_large_case
    [create] = rng.choices(creators, [88, 8, 3, 1])
    return create(rng)


def test_verify_verdicts_match_the_reference():
    counts, failures = Counter(), []
    for seed in range(FIRST_SEED, FIRST_SEED + CASE_COUNT):
        if case := create_case(seed):
            name, left, right, scale, is_true = case
            report = verify(left, right, scale, seed=seed)
            counts[report.verdict, report.method] += 1
            if report.verdict != ("holds" if is_true else "fails"):
                failures.append(f"seed {seed}, {name}, expected {is_true}: {report}")
    print(dict(counts))
    assert not failures, "\n".join(failures[:40])
    assert counts.total() > 0.8 * CASE_COUNT - 10


@pytest.mark.parametrize("index", range(len(list_symbolic_identities(1, 2))))
def test_verify_decides_each_symbolic_identity(index):
    expression, equal, different = list_symbolic_identities(sympy.Integer(10**6), 3)[index]()
    assert verify(expression, equal).verdict == "holds"
    assert verify(expression, different).verdict == "fails"
