"""Determinantal point processes, and the permanent as a categorical generating circuit."""

import math
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from circuits.building import CircuitBuilder, as_weight_array
from circuits.circuit import PRODUCT, SUM, Array, Circuit, CircuitError, Ints, Semantics, Weight
from circuits.conversion import convert
from circuits.multilinearity import VERIFIED_MULTILINEAR

MAX_ITEMS = 80
"""The largest process that `DeterminantalProcess.circuit` accepts."""

type MatrixLike = ArrayLike | Sequence[Sequence[Weight]]


class DeterminantalProcess:
    """A random subset of items, defined by exactly one of two square matrices.

    `bridges.to_nfg` accepts a process directly and evaluates it by pivoted LU, which is faster
    and more accurate than its circuit.

    Args:
        marginal_kernel: A matrix K such that the subset includes S with probability det K_S.
        ensemble_kernel: A matrix L such that the subset is S with probability
            det L_S / det(I + L).
        variables: The names of the items. The default is 0, 1, ....

    Attributes:
        present: The kernel.
        absent: I - K, or I for an ensemble kernel. The probability of a subset is proportional to
            the determinant whose column j is from `present` if item j is in the subset, and from
            `absent` otherwise.
        variables: The names of the items.

    Raises:
        CircuitError: Not exactly one kernel is passed, it is not a square matrix of finite
            numbers, or `variables` does not have one distinct name per item.

    Examples:
        >>> process = DeterminantalProcess(ensemble_kernel=[[2, 1], [1, 2]])
        >>> circuits.to_sympy(process.circuit("generating"))
        3*x0*x1/8 + x0/4 + x1/4 + 1/8
    """

    def __init__(
        self,
        *,
        marginal_kernel: MatrixLike | None = None,
        ensemble_kernel: MatrixLike | None = None,
        variables: Iterable[Hashable] | None = None,
    ) -> None:
        if (marginal_kernel is None) == (ensemble_kernel is None):
            raise CircuitError("pass exactly one of marginal_kernel= and ensemble_kernel=")
        if marginal_kernel is None:
            self.present = _validate_square_matrix(ensemble_kernel, "ensemble_kernel")
        else:
            self.present = _validate_square_matrix(marginal_kernel, "marginal_kernel")
        identity = np.eye(len(self.present), dtype=self.present.dtype)
        self.absent = identity if marginal_kernel is None else identity - self.present
        self.variables = tuple(range(len(identity)) if variables is None else variables)
        if not len(set(self.variables)) == len(self.variables) == len(identity):
            raise CircuitError(
                f"variables must be {len(identity)} distinct names, got {self.variables}"
            )

    def circuit(self, semantics: Semantics = "generating") -> Circuit:
        """Return a division-free circuit of O(n^4) edges, by Bird's algorithm (2011).

        Args:
            semantics: The semantics of the result.

        Returns:
            The circuit of the normalized distribution.

        Raises:
            CircuitError: There are more than 80 items, I + L is singular, or `semantics` is
                unknown.
        """
        if (item_count := len(self.variables)) > MAX_ITEMS:
            raise CircuitError(
                f"a circuit supports at most {MAX_ITEMS} items, got {item_count}; "
                "pass the process itself to bridges.to_nfg"
            )
        is_exact = self.present.dtype == object
        builder = CircuitBuilder(self.variables, [2] * item_count, is_exact=is_exact)
        weight_pairs = _normalize_kernels(self.absent, self.present).transpose(1, 2, 0).tolist()
        entries = [
            [builder.add_weighted_sum([2 * j, 2 * j + 1], pair) for j, pair in enumerate(row)]
            for row in weight_pairs
        ]
        network = builder.build_circuit(_add_determinant(builder, np.array(entries)), "network")
        VERIFIED_MULTILINEAR.add(network)
        return convert(network, semantics)

    def __repr__(self) -> str:
        return f"<DeterminantalProcess: {len(self.variables):,} items>"


def _validate_square_matrix(value: object, parameter: str) -> Array:
    matrix = np.array(value, object)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise CircuitError(f"{parameter} must be a square matrix, got shape {matrix.shape}")
    entries = [x.item() if isinstance(x, np.generic) else x for x in matrix.flat]
    if invalid_types := set(map(type, entries)) - {bool, int, Fraction, float, complex}:
        raise CircuitError(f"{parameter} must contain numbers, got {invalid_types.pop().__name__}")
    return as_weight_array([+entry for entry in entries]).reshape(matrix.shape)


def _normalize_kernels(absent: Array, present: Array) -> Array:
    """Left-multiply both matrices by the inverse of their sum, by Gauss-Jordan elimination."""
    one = Fraction(1) if absent.dtype == object else 1
    augmented = np.hstack([absent + present, absent, present]) * one
    for column in range(len(augmented)):
        pivot = column + abs(augmented[column:, column]).argmax()
        if augmented[pivot, column] == 0:
            raise CircuitError("I + L is singular, so ensemble_kernel defines no distribution")
        augmented[[column, pivot]] = augmented[[pivot, column]]
        row = augmented[column] / augmented[column, column]
        augmented -= augmented[:, column, None] * row
        augmented[column] = row
    return np.array(np.hsplit(augmented, 3)[1:])


def _add_determinant(builder: CircuitBuilder, matrix: Ints) -> int:
    """Add the determinant of a matrix A of nodes, by iterating X <- mu(X) A.

    mu keeps the strict upper triangle, and replaces each diagonal entry with minus the sum of the
    later ones. Only the upper triangle of X is computed.
    """
    size, upper = len(matrix), matrix.copy()
    for _ in range(size - 1):
        diagonal = upper.diagonal().tolist()
        for i in range(size):
            upper[i, i] = builder.add_node(SUM, diagonal[i + 1 :], [-1] * (size - 1 - i))
            pairs = np.stack(np.broadcast_arrays(upper[i, i:], matrix[i:, i:].T), -1)
            products = builder.add_nodes(PRODUCT, np.full((size - i) ** 2, 2), pairs)
            upper[i, i:] = builder.add_nodes(SUM, np.full(size - i, size - i), products)
    return builder.add_weighted_sum([int(upper[0, 0])], [(-1) ** (size - 1)])


class PermanentReduction(NamedTuple):
    """The permanent is `scale` times the probability that every variable is in state 1."""

    circuit: Circuit
    scale: int


def permanent_reduction(matrix: MatrixLike) -> PermanentReduction:
    """Reduce the permanent of `matrix` to one likelihood of a categorical generating circuit.

    This shows that such a likelihood is #P-hard (Broadrick, Zhang and Van den Broeck, Theorem 6).
    Columns are split, which preserves the permanent, until none has more than three ones.

    Args:
        matrix: A square matrix of 0 and 1, with a 1 in every row.

    Returns:
        A `circuit` over variables of four states, and a `scale`. The permanent is `scale` times
        the probability that every variable is in state 1.

    Raises:
        CircuitError: `matrix` is not square, has another entry, or has a row of zeros.

    Examples:
        >>> permanent_reduction(np.ones((4, 4), int))
        PermanentReduction(circuit=<Circuit: generating, 8 variables, 32 edges>, scale=4096)
    """
    entries = _validate_square_matrix(matrix, "matrix")
    if not ((entries == 0) | (entries == 1)).all() or not (entries == 1).any(1).all():
        raise CircuitError("matrix must contain only 0 and 1, with a 1 in every row")
    rows = [set(np.flatnonzero(row).tolist()) for row in entries]
    for column in range(len(entries)):
        incident_rows = [row for row in rows if column in row]
        while len(incident_rows) > 3:
            for row in incident_rows.pop(0), incident_rows.pop(0):
                row.symmetric_difference_update({column, len(rows)})
            rows.append({column, len(rows)})
            incident_rows.append(rows[-1])
    builder, sums = CircuitBuilder(range(len(rows)), [4] * len(rows)), []
    for row in rows:
        leaves = [4 * column + 1 for column in sorted(row)]
        sums.append(builder.add_weighted_sum(leaves, [Fraction(1, len(row))] * len(row)))
    circuit = builder.build_circuit(builder.add_product(sums), "generating")
    return PermanentReduction(circuit, math.prod(map(len, rows)))
