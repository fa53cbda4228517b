"""Implicit factors that store their weights as a coordinate list, or in a sparse program."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError
from nfg.execution.sparse.formats import ScaledColumns, SparseFormat, compute_reciprocals, has_type
from nfg.ir.sparse_program import SparseProgram
from nfg.lowering.factors.base import ContractibleFactor
from nfg.lowering.factors.wires import WireGraphBuilder
from nfg.model.factors import (
    ALWAYS_DETERMINISTIC,
    NEVER_DETERMINISTIC,
    DeterminismTest,
    ImplicitFactor,
    ScopedTables,
)
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.labels import validate_size
from nfg.numeric.semirings import SUM_PRODUCT
from nfg.numeric.tables import Tables, as_arrays
from nfg.runtime.arrays import Array, Ints, compute_offsets

MAX_INTERPOLATION_INPUTS = 1 << 21
"""The approximate number of program inputs in one chunk of an interpolation."""
MAX_LAYERED_TABLE_ENTRIES = 1 << 12
"""The size of the largest layered factor that is flattened to one table."""
MAX_EXTRA_ZERO_ENTRIES = 1 << 16
"""A sparse factor is contracted as a table of up to this size plus 8 entries for each weight."""


def validate_weights(weights: ArrayLike | Sequence[ArrayLike], description: str) -> Array:
    """Return a copy of `weights` in double precision, or as Python objects if they are exact."""
    [array] = as_arrays([weights], lambda _: description)
    tables = Tables.from_arrays([array], lambda _: description)
    tables.check_semiring(SUM_PRODUCT, lambda _: description)
    values = tables.values.reshape(array.shape)
    return values.astype(np.result_type(values, float) if values.dtype.kind in "fc" else object)


def is_nonnegative(values: Array) -> bool:
    """Return whether all `values` are real and non-negative."""
    if values.dtype == object and not all(hasattr(x, "as_integer_ratio") for x in set(values.flat)):
        return False
    return values.dtype.kind != "c" and (values.dtype == bool or not (values < 0).any())


class Sparse(ImplicitFactor):
    """A table in coordinate format. Entries with equal indices are summed.

    Args:
        indices: Integers with a row for each axis and a column for each entry, as from
            `numpy.nonzero` or SciPy's `coords`.
        weights: The value of each entry.
        shape: The size of each axis.

    Attributes:
        bonds: The number of leading axes that only connect the cores of a circuit. Queries sum
            over them and omit them from results.
        is_deterministic: Returns whether the circuit that the factor belongs to is deterministic.

    Raises:
        InputError: `indices` has the wrong shape or dtype, an index is out of range, or a weight
            is invalid.

    Examples:
        >>> diagonal = Sparse([[0, 999_999], [0, 999_999]], [2, 3], (10**6, 10**6))
        >>> print(nfg.contract(NFG.from_factors([(diagonal, "ab"), (diagonal, "ba")])))
        13
    """

    is_deterministic: DeterminismTest = staticmethod(ALWAYS_DETERMINISTIC)
    is_sparse_table = has_term_weights = True

    def __init__(self, indices: ArrayLike, weights: ArrayLike, shape: Sequence[int]) -> None:
        self.shape = tuple(validate_size(f"axis {axis}", size) for axis, size in enumerate(shape))
        weights = validate_weights(weights, "a sparse factor")
        indices = _validate_indices(indices, weights, self.shape)
        order = np.lexsort([np.zeros(len(weights)), *indices[::-1]])
        sorted_indices = indices[:, order]
        is_first = np.diff(sorted_indices, prepend=-1).any(0) | (np.arange(len(order)) == 0)
        self.indices: Ints = sorted_indices[:, is_first]
        self.weights = np.add.reduceat(weights[order], np.flatnonzero(is_first))
        self.entry_count = len(self.weights)

    @classmethod
    def core(
        cls, indices: Ints, weights: Array, shape: Sequence[int], bonds: int, check: DeterminismTest
    ) -> Self:
        """Create the factor at one vertex of a circuit's vtree, without validation.

        Args:
            indices: A row for each axis and a column for each entry.
            weights: The value of each entry.
            shape: The size of each axis.
            bonds: The number of leading axes that connect to other cores.
            check: Returns whether the circuit is deterministic.

        Returns:
            A factor that shares `indices` and `weights` with the caller.
        """
        core = object.__new__(cls)
        core.indices, core.weights, core.shape = indices, weights, tuple(shape)
        core.bonds, core.is_deterministic, core.entry_count = bonds, check, len(weights)
        return core

    @property
    def operations(self) -> float:
        return self.entry_count

    @property
    def is_monotone(self) -> bool:
        return is_nonnegative(self.weights)

    @property
    def prefers_table(self) -> bool:
        max_entries = MAX_EXTRA_ZERO_ENTRIES + 8 * self.entry_count
        return not self.bonds and math.prod(self.shape) <= max_entries

    def replace_weights(self, weights: Array) -> Self:
        factor = copy.copy(self)
        factor.weights = np.array(weights)
        return factor

    def build_table(self, contract_factor: Callable[[Self], ContractionResult]) -> Array:
        table = np.zeros((1, *self.shape), self.weights.dtype)
        np.add.at(table, (np.zeros(self.entry_count, int), *self.indices), self.weights)
        return table[0, ...]

    def __repr__(self) -> str:
        return f"<Sparse: shape {self.shape}, {self.entry_count:,} entries>"


def _validate_indices(indices: ArrayLike, weights: Array, shape: tuple[int, ...]) -> Ints:
    """Return `indices` as int64, if they locate each of `weights` in a table of `shape`."""
    [array] = as_arrays([indices], lambda _: "the indices of a sparse factor")
    expected_shape = len(shape), *weights.shape
    is_integer = array.dtype.kind in "iu" or not array.size
    if array.shape != expected_shape or weights.ndim != 1 or not is_integer:
        raise InputError(
            f"a sparse factor needs integer indices of shape {expected_shape}, "
            f"got dtype {array.dtype} and shape {array.shape}"
        )
    for axis, entry in np.argwhere((array < 0) | (shape <= array.T).T)[:1]:
        raise InputError(
            f"index {array[axis, entry]} of entry {entry} is outside axis {axis} "
            f"of a sparse factor of shape {shape}"
        )
    return np.asarray(array, np.int64)


class Layered(ContractibleFactor):
    """A table of the coefficients of a polynomial that a program computes.

    `bridges.to_nfg` creates one from a circuit.

    Args:
        program: A program with one output.
        shape: The number of states of each port.
        basis: If None, `program` has an input for each state of each port, and its output is the
            contraction of the factor with those vectors. Otherwise it has one input x for each
            port, and the factor is the table of its coefficients, indexed by the power of each x,
            with this matrix applied to each binary port.
        is_decomposable: Whether the operands of each product depend on disjoint ports.
        is_deterministic: Returns whether each entry has at most one nonzero term.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> graph = bridges.to_nfg(((1 + x) * (1 + x * y) - x * x * y).circuit("generating"))
        >>> graph.factors[0][0].shape, isinstance(graph.factors[0][0], Layered)
        ((2, 2), True)
    """

    has_term_weights = True

    def __init__(
        self,
        program: SparseProgram,
        shape: Sequence[int],
        basis: Array | None = None,
        *,
        is_decomposable: bool = False,
        is_deterministic: DeterminismTest = NEVER_DETERMINISTIC,
    ) -> None:
        self.program, self.shape, self.basis = program, tuple(shape), basis
        self.is_decomposable, self.is_deterministic = is_decomposable, is_deterministic
        self.weights, self.entry_count = program.terms.weights, len(program.terms.weights)
        self.radii = (1.0,) if basis is None else (16.0, 1.0, 256.0)

    @cached_property
    def is_monotone(self) -> bool:
        """Whether all terms are non-negative, so that none can cancel."""
        return self.basis is None and is_nonnegative(self.weights)

    @property
    def operations(self) -> float:
        """An estimate of the operations for one column of vectors."""
        return self.entry_count * (1 if self.basis is None else len(self.shape) / 2 + 1)

    @property
    def is_contractible(self) -> bool:
        return self.basis is None or set(self.shape) <= {2}

    @property
    def has_basis_change(self) -> bool:
        return self.basis is not None

    @property
    def is_tabulated(self) -> bool:
        return self.is_contractible and math.prod(self.shape) <= MAX_LAYERED_TABLE_ENTRIES

    @property
    def description(self) -> str:
        is_selective = self.is_monotone and self.is_deterministic()
        return "a circuit" if is_selective else "a circuit that is not known to be deterministic"

    def replace_weights(self, weights: Array) -> "Layered":
        return Layered(
            self.program.replace_weights(weights),
            self.shape,
            self.basis,
            is_decomposable=self.is_decomposable,
            is_deterministic=self.is_deterministic,
        )

    def build_wire_tables(
        self, scope: Sequence[Hashable], create_wire: Callable[[], Hashable]
    ) -> ScopedTables:
        builder = WireGraphBuilder(self.program, self.is_decomposable, create_wire)
        return builder.build_tables(scope, self.shape, self.basis)

    def close(self, vectors: Array, numbers: SparseFormat, with_shares: bool) -> ScaledColumns:
        """Contract the factor with each column of `vectors`, by running the program.

        Args:
            vectors: A row for each state of each port, already in the format `numbers`.
            numbers: The number format of the computation.
            with_shares: Whether to compute the unnormalized marginals too.

        Returns:
            Z in row 0, and if `with_shares`, the part of Z with each state in the later rows.
        """
        if self.basis is None:
            program = self.program.marginal_program if with_shares else self.program
            return numbers.run_program(program, vectors)
        width = 1 + MAX_INTERPOLATION_INPUTS // len(vectors) ** 2
        chunks = np.array_split(vectors, 1 + vectors.shape[1] // (width + 1), 1)
        return ScaledColumns.from_chunks(
            [self._contract_by_interpolation(chunk, numbers, with_shares) for chunk in chunks]
        )

    def _contract_by_interpolation(
        self, vectors: Array, number_format: SparseFormat, with_marginals: bool
    ) -> ScaledColumns:
        """Contract a factor that has a basis with `vectors`.

        The basis maps the vector of a port to (d, n), and Z is the polynomial at n / d times the
        product of all d. If m of the d are 0, those inputs are n t instead, and Z is the
        coefficient of t^m, which is interpolated.
        """
        assert self.basis is not None
        basis = self.basis.astype(object if vectors.dtype == object else float)
        denominators, numerators = (vectors[::2] * x + vectors[1::2] * y for x, y in basis)
        is_pole = abs(denominators) == 0
        is_real = vectors.dtype.kind not in "cO" and not self._is_complex
        degrees = is_pole.sum(0).tolist()
        rules = {x: number_format.build_interpolation_rule(x, is_real) for x in set(degrees)}
        points, weights = np.hstack([rules[degree] for degree in degrees])
        point_counts = np.array([len(rules[degree][0]) for degree in degrees])
        offsets = compute_offsets(point_counts)[:-1]

        radius = number_format.convert_array(np.array([number_format.radius]))
        denominators[is_pole] = compute_reciprocals(radius, number_format)
        reciprocals = compute_reciprocals(denominators, number_format)
        multipliers = np.where(is_pole.repeat(point_counts, 1), points, 1)
        inputs = (numerators * reciprocals).repeat(point_counts, 1) * multipliers
        program = self.program.gradient_program if with_marginals else self.program
        outputs = number_format.run_program(program, inputs)

        exponents = np.maximum.reduceat(outputs.exponent, offsets)
        values = outputs.mantissa
        if outputs.exponent.any():
            values = outputs.rescale_mantissa(exponents.repeat(point_counts))
        values = values * weights
        totals = np.add.reduceat(values[:1], offsets, 1)
        if with_marginals:
            by_denominator, by_numerator = (
                np.add.reduceat(derivative * multipliers, offsets, 1) * reciprocals
                for derivative in (values[0] + -1 * inputs * values[1:], values[1:])
            )
            gradient = np.stack([by_denominator * x + by_numerator * y for x, y in basis.T], 1)
            totals = np.vstack([totals, vectors * gradient.reshape(vectors.shape)])
        result = ScaledColumns(totals.real if is_real else totals, exponents)
        return result.multiply_columns(number_format.multiply_rows(denominators))

    @cached_property
    def _is_complex(self) -> bool:
        return has_type(self.weights, complex)

    def __repr__(self) -> str:
        return f"<Layered: {len(self.shape):,} ports, {self.entry_count:,} terms>"
