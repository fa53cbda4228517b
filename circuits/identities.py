"""Randomized tests of linear identities between the values of a circuit at several points."""

import decimal
import hashlib
import itertools
import math
import pickle
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from circuits.building import binarize_products
from circuits.circuit import PRODUCT, QUOTIENT, SUM, Array, Circuit, Ints, Weight
from circuits.rounding import PERTURBATION_COUNT, convert_to_decimals, perturb_weights

POINT_DENOMINATOR = 1 << 36
"""A point is stored as the integer numerators of its coordinates over this denominator."""
CHUNK_SIZE = 1 << 24
"""The approximate limit on the number of node values in memory."""
MAX_DIGITS = 2000


class IdentityTester:
    """Evaluates integer combinations of the root's values at several points.

    A matrix of `combinations` has a row per point and a column per identity. The generator is
    seeded with a hash of the circuit, so results are reproducible but no fixed weight defeats
    the test.
    """

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit = binarize_products(circuit)[0]
        contents = [x.tolist() for x in (circuit.kinds, circuit.children, circuit.weights)]
        self._rng = np.random.default_rng([*hashlib.sha256(pickle.dumps(contents)).digest()])
        distinct, indices = np.unique(circuit.weights, return_inverse=True)
        self._prime, residues = _choose_modulus(distinct.tolist(), self._rng)
        self._residues, self._layers = np.array(residues, np.int64)[indices], _list_layers(circuit)

    def sample_points(self, point_count: int) -> Ints:
        """Return random points with coordinates near 1, with a column per leaf."""
        shape = point_count, len(self._circuit.leaf_variables)
        return self._rng.integers(POINT_DENOMINATOR // 2, 3 * POINT_DENOMINATOR // 2, shape)

    def find_nonzero(self, points: Ints, combinations: Array) -> Array:
        """Return which `combinations` are nonzero modulo a random prime, with floats as exact."""
        prime = self._prime
        inputs = points % prime * pow(POINT_DENOMINATOR, -1, prime) % prime
        values = self._evaluate_root(inputs, self._residues, prime)
        terms = values[:, None] * (combinations % prime).astype(int) % prime
        return terms.sum(0) % prime != 0

    def find_above_rounding(self, points: Ints, combinations: Array) -> Array:
        """Return which nonzero `combinations` exceed their change when the weights are perturbed.

        The precision is doubled until each value is resolved, so terms that cancel for all weights
        hide nothing. False is inconclusive: the rounding error of one monomial can hide another.
        """
        is_used = (combinations != 0).any(1)
        points, combinations = points[is_used], combinations[is_used].astype(object)
        weights = self._circuit.weights

        def evaluate_combinations(weights: Array, digits: int) -> Array:
            with decimal.localcontext(prec=digits):
                inputs = points.astype(object) / decimal.Decimal(POINT_DENOMINATOR)
                values = self._evaluate_root(inputs, convert_to_decimals(weights))
                return np.array([values[x != 0] @ x[x != 0] for x in combinations.T])

        exponents = np.log10(abs(weights[weights != 0]))
        digits = 38 + int(exponents.max(initial=0) - exponents.min(initial=0))
        try:
            with decimal.localcontext(Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):
                residuals = evaluate_combinations(weights, digits)
                while True:
                    previous, residuals = residuals, evaluate_combinations(weights, 2 * digits)
                    is_resolved = 1000 * abs(residuals - previous) < abs(residuals)
                    if is_resolved.all() or digits > MAX_DIGITS:
                        break
                    digits *= 2
                is_above = is_resolved.copy()
                for _ in range(PERTURBATION_COUNT):
                    if is_above.any():
                        moved = evaluate_combinations(perturb_weights(weights, self._rng), digits)
                        is_above &= abs(residuals) > abs(moved - residuals)
        except decimal.DecimalException:  # Overflow, or division by 0.
            is_above = is_resolved = np.zeros(combinations.shape[1], bool)
        return is_above | ~is_resolved  # For an unresolved value, the exact test is final.

    def _evaluate_root(self, points: Array, weights: Array, prime: int = 0) -> Array:
        """Return the value at each of `points`: modulo `prime`, or as a decimal if that is 0."""
        chunk_size = CHUNK_SIZE if prime else CHUNK_SIZE // 16  # A Decimal is 16 times as large.
        chunk_count = 1 + len(points) * len(self._circuit.kinds) // chunk_size
        chunks = np.array_split(points, min(chunk_count, len(points)))
        return np.concatenate([self._evaluate_chunk(chunk, weights, prime) for chunk in chunks])

    def _evaluate_chunk(self, points: Array, weights: Array, prime: int) -> Array:
        def reduce_values(values: Array) -> Array:
            return values % prime if prime else values

        circuit = self._circuit
        values = np.empty((len(circuit.kinds), len(points)), np.result_type(points, weights))
        is_empty = np.diff(circuit.starts) == 0
        constants = (circuit.kinds[is_empty] == PRODUCT).astype(int)[:, None]
        values[is_empty] = constants if prime else constants.astype(object) * decimal.Decimal(1)
        values[: points.shape[1]] = points.T
        for nodes, offsets, edges in self._layers:
            kind, terms = circuit.kinds[nodes[0]], values[circuit.children[edges]]
            if kind == SUM:
                terms = reduce_values(terms * weights[edges, None])
            elif kind == QUOTIENT:
                terms[1::2] = _invert_residues(terms[1::2], prime) if prime else 1 / terms[1::2]
            operation = np.add if kind == SUM else np.multiply
            values[nodes] = reduce_values(operation.reduceat(terms, offsets))
        return values[-1].copy()


def compute_difference_weights(order: int) -> list[int]:
    """Return the signed binomial coefficients of the finite difference of `order`."""
    return [*itertools.accumulate(range(order), lambda x, k: x * (k - order) // (k + 1), initial=1)]


def _choose_modulus(weights: list[Weight], rng: np.random.Generator) -> tuple[int, list[int]]:
    """Return a 31-bit prime that maps no nonzero weight to 0 or infinity, and the residues."""
    parts = [(Fraction(weight.real), Fraction(weight.imag)) for weight in weights]
    while True:
        prime = 8 * int(rng.integers(1 << 27, 1 << 28)) + 5  # 2 is then a quadratic nonresidue.
        if pow(2, prime - 1, prime) != 1 or not (prime % np.arange(3, math.isqrt(prime) + 1)).all():
            continue
        if any(x.denominator % prime == 0 for x, _ in parts):
            continue
        i = pow(2, prime // 4, prime)
        residues = [(_to_residue(x, prime) + i * _to_residue(y, prime)) % prime for x, y in parts]
        if residues.count(0) == weights.count(0):
            return prime, residues


def _to_residue(value: Fraction, prime: int) -> int:
    return value.numerator * pow(value.denominator, -1, prime)


def _invert_residues(residues: Ints, prime: int) -> Ints:
    return np.frompyfunc(pow, 3, 1)(residues.astype(object), prime - 2, prime)


def _list_layers(circuit: Circuit) -> list[tuple[Ints, Ints, Ints]]:
    """Group the nodes by height and kind. Return each group's nodes, edge offsets and edges."""

    def compute_height(child_heights: Iterator[int]) -> int:
        return 1 + max(child_heights, default=0)

    heights = circuit.fold([0] * len(circuit.leaf_variables), compute_height, compute_height)
    keys = (4 * np.array(heights) + circuit.kinds)[circuit.parents]
    order = keys.argsort(kind="stable")
    boundaries = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    layers = (order[start:stop] for start, stop in itertools.pairwise(boundaries))
    return [(*np.unique(circuit.parents[edges], return_index=True), edges) for edges in layers]
