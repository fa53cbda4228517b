"""Random circuits, and reference implementations of the definitions of their semantics."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import circuits
from circuits.circuit import PRODUCT, SUM

HALF = Fraction(1, 2)
BASES = {
    "network": lambda bar, x: (bar, x),
    "generating": lambda bar, x: (1, x),
    "likelihood": lambda bar, x: (1 - x, x),
    "signed-likelihood": lambda bar, x: (HALF * (1 + x), HALF * (1 - x)),
    "fourier-network": lambda bar, x: (HALF * (bar + x), HALF * (bar - x)),
    "fourier": lambda bar, x: (HALF, HALF * (1 - 2 * x)),
}
HOMOGENEOUS = ("network", "fourier-network")
EXAMPLE_TABLE = np.array([[9, 21], [25, 45]]) * Fraction(1, 100)


def approximate_value(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-13)


def evaluate_circuit(circuit, leaves):
    """Return the value of the root, evaluated node by node."""
    values = list(leaves)
    for node in range(len(values), len(circuit.kinds)):
        edges = range(circuit.starts[node], circuit.starts[node + 1])
        operands = [values[circuit.children[edge]] for edge in edges]
        if circuit.kinds[node] == SUM:
            values.append(sum(x * circuit.weights[e] for x, e in zip(operands, edges, strict=True)))
        else:
            is_product = circuit.kinds[node] == PRODUCT
            values.append(
                math.prod(operands) if is_product else Fraction(1) * operands[0] / operands[1]
            )
    return values[-1]


def sample_point(rng, variable_count, semantics):
    """Return a pair (x-bar, x) of random fractions for each variable."""
    point = [[Fraction(int(x), 7) for x in rng.integers(-20, 20, 2)] for _ in range(variable_count)]
    return [(1 - x if semantics == "likelihood" else bar, x) for bar, x in point]


def evaluate_polynomial(table, semantics, point):
    """Sum each entry of `table` times the basis polynomials of its assignment."""
    bases = [BASES[semantics](*pair) for pair in point]
    return sum(
        table[states] * math.prod(basis[state] for basis, state in zip(bases, states, strict=True))
        for states in itertools.product(range(2), repeat=len(bases))
    )


def is_polynomial_equal(circuit, table, rng):
    """Return whether a binary `circuit` has the polynomial of `table` at a random point."""
    point = sample_point(rng, table.ndim, circuit.semantics)
    actual = evaluate_circuit(circuit, itertools.chain(*point))
    expected = evaluate_polynomial(table, circuit.semantics, point)
    return actual == expected if circuit.is_exact else abs(actual - expected) < 1e-8 * table.sum()


def create_random_circuit(rng, variable_count, semantics, shape="structured", kind="exact"):
    """Return a random circuit and its table.

    `shape` is "structured", "decomposable", "deterministic" or "tangled" (not decomposable).
    `kind` is the type of the weights: "exact", "float", "signed" or "complex".
    """
    names, cache = circuits.variables(variable_count), {}

    def sample_weight():
        integer = int(rng.integers(-3 if kind == "signed" else 1, 5))
        return {"float": integer / 3, "complex": integer + 1j * rng.random()}.get(kind, integer)

    def create_leaf_sum(variable, weights):
        bases = BASES[semantics](~names[variable], names[variable])
        table = np.array(weights, object).reshape(
            [1 + (x == variable) for x in range(variable_count)]
        )
        return weights[0] * bases[0] + weights[1] * bases[1], table

    def multiply_parts(parts):
        return math.prod(x for x, _ in parts), math.prod(table for _, table in parts)

    def create_node(scope):
        if len(cache.setdefault(scope, [])) > 1 and rng.random() < 0.6:
            return cache[scope][rng.integers(len(cache[scope]))]
        if len(scope) == 1:
            return create_leaf_sum(
                scope[0], [sample_weight(), sample_weight() * int(rng.random() < 0.9)]
            )
        terms = []
        for state in range(2 if shape == "deterministic" else rng.integers(1, 4)):
            order = scope if shape == "structured" else rng.permutation(scope).tolist()
            if shape == "deterministic":
                parts = [create_leaf_sum(scope[0], [1 - state, state]), create_node(scope[1:])]
            else:
                parts = [create_node(tuple(sorted(x))) for x in (order[::2], order[1::2])]
            scale = sample_weight()
            terms.append([scale * x for x in multiply_parts(parts)])
        cache[scope].append(tuple(map(sum, zip(*terms, strict=True))))
        return cache[scope][-1]

    root, table = create_node(tuple(range(variable_count)))
    if shape == "tangled":
        other = create_node(tuple(range(variable_count)))[0]
        root = root + (root + other) ** 2 - root * root - other * (other + 2 * root)
    return root.circuit(semantics, names), table


def create_example_circuit(semantics):
    """Return the circuit of `EXAMPLE_TABLE`, from the published coefficients."""
    x, y = circuits.variables("x y")
    a, b, c, d = {
        "network": (9, 25, 21, 45),
        "generating": (9, 25, 21, 45),
        "likelihood": (9, 16, 12, 8),
        "signed-likelihood": (25, -10, -8, 2),
        "fourier-network": (25, -10, -8, 2),
        "fourier": (25, -35, -33, 45),
    }[semantics]
    p, q = (~x, ~y) if semantics in HOMOGENEOUS else (1, 1)
    return ((a * p * q + b * x * q + c * (p * y) + d * (x * y)) / 100).circuit(semantics)
