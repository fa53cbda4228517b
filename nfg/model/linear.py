"""Linear codes over finite fields, and row reduction of their matrices."""

from collections.abc import Iterable
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError
from nfg.model.alphabets import Alphabet, as_field
from nfg.numeric.tables import as_arrays
from nfg.runtime.arrays import Array, Ints


class SparseMatrix(Protocol):
    """A matrix that converts to a dense array, as those of SciPy do."""

    def toarray(self) -> Array: ...


type MatrixLike = ArrayLike | SparseMatrix


class LinearCode:
    """A linear subspace of F^n. As a factor, it is one on the codewords and zero elsewhere.

    Args:
        generator: A generator matrix, dense or SciPy sparse. Its rows may be linearly dependent.
        checks: A parity-check matrix, in the same forms. Pass exactly one of the two matrices.
        field: The field F, or its order.
        ports: The number of coordinates of each port of the factor. The default is 1 for each.

    Attributes:
        matrix: The matrix that was passed: `generator` if `is_generated`, and otherwise `checks`.
        is_generated: Whether `matrix` is a generator matrix.
        length: The block length n.
        field: The field, as an `Alphabet`.
        ports: The number of coordinates of each port, as a tuple.

    Raises:
        InputError: Both or neither of the matrices are passed, `field` is not a field, an entry is
            not an element of it, or `ports` does not sum to n.

    Examples:
        >>> hamming = LinearCode(checks=np.arange(1, 8) >> np.arange(3)[:, None] & 1)
        >>> hamming, hamming.dual(), hamming.size
        (<LinearCode: [7, 4] over GF(2)>, <LinearCode: [7, 3] over GF(2)>, 16)
    """

    def __init__(
        self,
        *,
        generator: MatrixLike | None = None,
        checks: MatrixLike | None = None,
        field: Alphabet | int = 2,
        ports: Iterable[int] | None = None,
    ) -> None:
        if (generator is None) == (checks is None):
            raise InputError("a LinearCode needs either generator= or checks=")
        self.field, self.is_generated = as_field(field), checks is None
        self.matrix = _validate_matrix(generator if checks is None else checks, self.field)
        self.length: int = self.matrix.shape[1]
        self.ports = (1,) * self.length if ports is None else tuple(map(int, ports))
        if sum(self.ports) != self.length or min(self.ports, default=0) < 0:
            raise InputError(
                f"ports must be non-negative and sum to the length {self.length}, got {self.ports}"
            )

    @cached_property
    def _echelon(self) -> tuple[Ints, list[int]]:
        return compute_row_echelon(self.matrix, self.field)

    @cached_property
    def _rank(self) -> int:
        if self.field.size == 2:
            return len(_build_binary_basis(self.matrix))
        return len(compute_row_echelon(self.matrix, self.field, is_reduced=False)[1])

    @cached_property
    def _null_space_basis(self) -> Ints:
        """A basis of the null space of `matrix`."""
        rows, pivots = self._echelon
        free_columns = np.setdiff1d(np.arange(self.length), pivots)
        basis = np.zeros((len(free_columns), self.length), np.int64)
        basis[np.arange(len(free_columns)), free_columns] = 1
        basis[:, pivots] = self.field.negate(rows[:, free_columns].T)
        return basis

    @property
    def dimension(self) -> int:
        """The dimension k of the subspace."""
        return self._rank if self.is_generated else self.length - self._rank

    @property
    def size(self) -> int:
        """The number of codewords."""
        return self.field.size**self.dimension

    @property
    def generator(self) -> Ints:
        """A generator matrix: its rows span the code."""
        return self.matrix if self.is_generated else self._null_space_basis.copy()

    @property
    def checks(self) -> Ints:
        """A parity-check matrix: its rows span the dual code."""
        return self._null_space_basis.copy() if self.is_generated else self.matrix

    def dual(self) -> "LinearCode":
        """Create the dual code.

        Returns:
            The code of the vectors whose dot product with every codeword is 0, with the same ports.
        """
        return self._replace_matrix(self.matrix, not self.is_generated)

    def negated(self, is_negated: Iterable[object]) -> "LinearCode":
        """Negate the coordinates of some ports in every codeword.

        Args:
            is_negated: For each port, whether to negate it.

        Returns:
            The new code.
        """
        columns = np.array([*is_negated], bool).repeat(self.ports)
        matrix = np.where(columns, self.field.negate(self.matrix), self.matrix)
        return self._replace_matrix(matrix, self.is_generated)

    def _replace_matrix(self, matrix: Ints, is_generated: bool) -> "LinearCode":
        options = {"generator" if is_generated else "checks": matrix}
        return LinearCode(**options, field=self.field, ports=self.ports)

    def __repr__(self) -> str:
        return f"<LinearCode: [{self.length}, {self.dimension}] over GF({self.field.size})>"


def _validate_matrix(value: object, field: Alphabet) -> Ints:
    """Return `value` as a read-only int64 matrix of elements of `field`."""
    value = value.toarray() if hasattr(value, "toarray") else value
    [matrix] = as_arrays([value], lambda _: "the matrix of a code")
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"a code needs a matrix of numbers, not {matrix.dtype} {matrix.shape}")
    is_integral = matrix.dtype.kind != "f" or (matrix == np.trunc(matrix)).all()
    if not is_integral or matrix.min(initial=0) < 0 or float(matrix.max(initial=0)) >= field.size:
        floats = matrix * 1.0
        is_invalid = (matrix < 0) | (floats >= field.size) | (matrix != np.trunc(floats))
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(
            f"row {row}, column {column} of the matrix is {matrix[row, column]}, "
            f"but the elements of GF({field.size}) are 0 to {field.size - 1}"
        )
    matrix = matrix.astype(np.int64, order="C")
    matrix.setflags(write=False)
    return matrix


def _eliminate_column(
    rows: Array, targets: Ints, source: int, column: int, field: Alphabet
) -> None:
    """Subtract multiples of row `source` from the rows `targets`, to zero their `column`."""
    if not len(targets):
        return
    support = np.flatnonzero(rows[source])
    span = slice(support[0], support[-1] + 1)
    ratio = field.negate(field.invert(rows[source, column]))
    factors, indices = np.unique(field.multiply(rows[targets, column], ratio), return_inverse=True)
    terms = field.multiply(factors[:, None], rows[source, span]).astype(rows.dtype)[indices]
    if field.is_binary:
        rows[targets, span] ^= terms
    elif len(field.moduli) == 1:
        terms += rows[targets, span]
        rows[targets, span] = np.minimum(terms, terms - field.size)  # Unsigned, so it wraps.
    else:
        rows[targets, span] = field.add(rows[targets, span], terms)


def _copy_rows(matrix: Ints, field: Alphabet) -> Array:
    """Copy `matrix` to the smallest unsigned dtype that holds a sum of two `field` elements."""
    return matrix.astype(np.min_scalar_type(2 * field.size), order="C")


def _pack_rows(matrix: Ints) -> list[int]:
    """Return each row of the binary `matrix` as an integer, with column 0 as the highest bit."""
    padding = -matrix.shape[1] % 8
    return [int.from_bytes(row.tobytes()) >> padding for row in np.packbits(matrix != 0, axis=1)]


def _unpack_rows(rows: list[int], length: int) -> Ints:
    byte_count = (length + 7) // 8
    packed = np.frombuffer(b"".join(row.to_bytes(byte_count) for row in rows), np.uint8)
    bits = np.unpackbits(packed.reshape(len(rows), byte_count), axis=1)
    return bits[:, -length % 8 :].astype(np.int64)


def _build_binary_basis(matrix: Ints) -> dict[int, int]:
    """Return the packed rows of an echelon form of `matrix` over GF(2), by bit length."""
    basis: dict[int, int] = {}
    for row in _pack_rows(matrix):
        while pivot_row := basis.get(row.bit_length()):
            row ^= pivot_row
        if row:
            basis[row.bit_length()] = row
    return basis


def _compute_binary_row_echelon(matrix: Ints, is_reduced: bool) -> tuple[list[int], list[int]]:
    """Implement `compute_row_echelon` over GF(2), with packed rows."""
    basis, pivot_mask = _build_binary_basis(matrix), 0
    for bit_length in sorted(basis) if is_reduced else ():
        row = basis[bit_length]
        while other_pivots := row & pivot_mask:
            row ^= basis[other_pivots.bit_length()]
        basis[bit_length] = row
        pivot_mask |= 1 << bit_length - 1
    rows = sorted(basis.values(), reverse=True)
    return rows, [matrix.shape[1] - row.bit_length() for row in rows]


def compute_row_echelon(
    matrix: Ints, field: Alphabet, is_reduced: bool = True
) -> tuple[Ints, list[int]]:
    """Return the nonzero rows of an echelon form of `matrix`, and the pivot column of each."""
    if field.size == 2:
        packed_rows, pivots = _compute_binary_row_echelon(matrix, is_reduced)
        return _unpack_rows(packed_rows, matrix.shape[1]), pivots
    rows, pivots = _copy_rows(matrix, field), list[int]()
    for column in range(rows.shape[1]):
        rank, nonzero_rows = len(pivots), np.flatnonzero(rows[:, column])
        if len(nonzero_rows) and nonzero_rows[-1] >= rank:
            source = nonzero_rows[nonzero_rows.searchsorted(rank)]
            rows[source] = field.multiply(rows[source], field.invert(rows[source, column]))
            is_target = (nonzero_rows != source) & (is_reduced | (nonzero_rows > source))
            _eliminate_column(rows, nonzero_rows[is_target], source, column, field)
            rows[[rank, source]] = rows[[source, rank]]
            pivots.append(column)
    return rows[: len(pivots)].astype(np.int64), pivots


def compute_minimal_span_form(matrix: Ints, field: Alphabet) -> tuple[Ints, Ints, Ints]:
    """Return a basis of the row space of `matrix`, and each row's first and last nonzero column.

    No two rows have the same first column or the same last column. Such a basis minimizes the
    number of rows that cross each cut, so it gives the minimal trellis.
    """
    if field.size == 2:
        return _compute_binary_minimal_span_form(matrix)
    rows, first_columns = compute_row_echelon(matrix, field, is_reduced=False)
    rows = _copy_rows(rows, field)
    last_columns = np.full(len(rows), -1)
    for column in reversed(range(rows.shape[1])):
        if len(ending_rows := np.flatnonzero((last_columns < 0) & (rows[:, column] != 0))):
            _eliminate_column(rows, ending_rows[:-1], ending_rows[-1], column, field)
            last_columns[ending_rows[-1]] = column
    return rows.astype(np.int64), np.array(first_columns, np.int64), last_columns


def _compute_binary_minimal_span_form(matrix: Ints) -> tuple[Ints, Ints, Ints]:
    rows, first_columns = _compute_binary_row_echelon(matrix, is_reduced=False)
    length, rows_by_last_column = matrix.shape[1], dict[int, int]()
    for row in reversed(rows):
        while (last := length - (row ^ (row - 1)).bit_length()) in rows_by_last_column:
            row ^= rows_by_last_column[last]
        rows_by_last_column[last] = row
    last_columns = np.array([*reversed(rows_by_last_column)], np.int64)
    return (
        _unpack_rows([*reversed(rows_by_last_column.values())], length),
        np.array(first_columns, np.int64),
        last_columns,
    )
