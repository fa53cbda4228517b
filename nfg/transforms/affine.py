"""Gaussian elimination on affine forms, with the magnitude of the terms of every coefficient.

A coefficient counts as 0 only if it is within rounding of the terms that it was computed from. It
is never compared with another coefficient, so the units of variables and factors do not matter.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nfg.runtime.arrays import Array, Floats, Ints

ZERO_TOLERANCE = 2.0**-46
"""A difference is 0 if it is at most this fraction of its terms: 64 units in the last place."""

type Selection = slice | Sequence[int] | Ints


class AffineForms(NamedTuple):
    """Affine functions, one per row, with the constant in the last column."""

    values: Floats
    magnitudes: Floats
    """For each coefficient, the largest term that it was computed from."""

    @classmethod
    def from_values(cls, values: Floats) -> "AffineForms":
        return cls(np.array(values, float), abs(values).astype(float))

    @classmethod
    def concatenate_forms(cls, blocks: Sequence["AffineForms"], axis: int = 0) -> "AffineForms":
        return cls(*(np.concatenate(arrays, axis) for arrays in zip(*blocks, strict=True)))

    def select_block(
        self, rows: Selection = slice(None), columns: Selection = slice(None)
    ) -> "AffineForms":
        """Return a copy of `rows` and `columns`."""
        return AffineForms(*(array[rows][:, columns].copy() for array in self))

    def transpose(self) -> "AffineForms":
        return AffineForms(self.values.T, self.magnitudes.T)

    def scale_entries(self, factors: Floats | float) -> "AffineForms":
        """Return the entrywise product with `factors`."""
        return AffineForms(self.values * factors, self.magnitudes * np.abs(factors))

    def combine_rows(self, matrix: Floats) -> "AffineForms":
        """Return the forms `matrix @ self`."""
        return remove_cancelled(matrix @ self.values, abs(matrix) @ self.magnitudes)

    def sum_rows(self) -> "AffineForms":
        totals = np.array([[math.fsum(column) for column in self.values.T]])
        return remove_cancelled(totals, self.magnitudes.max(0, keepdims=True, initial=0))

    def scatter_columns(self, columns: Sequence[int], column_count: int) -> "AffineForms":
        """Move each column to the index in `columns`, and add those that have the same index."""
        values, magnitudes = np.zeros((2, len(self.values), column_count))
        np.add.at(values.T, columns, self.values.T)
        np.maximum.at(magnitudes.T, columns, self.magnitudes.T)
        return (
            remove_cancelled(values, magnitudes)
            if len({*columns}) < len(columns)
            else AffineForms(values, magnitudes)
        )

    def apply_pivot(self, row: int, column: int) -> Ints:
        """Replace, in place, the variable of `column` by the value of the form `row`.

        Returns:
            The indices of the rows that changed.
        """
        values, magnitudes = self
        rows, columns = values[:, column].nonzero()[0], values[row].nonzero()[0]
        pivot, block = values[row, column], np.ix_(rows, columns)
        multipliers, coefficients = values[rows, column] / pivot, values[row, columns]
        # The relative error of a product is about that of its least accurate factor.
        pivot_ratio = magnitudes[row, column] / abs(pivot)
        multiplier_magnitudes = np.maximum(
            magnitudes[rows, column] / abs(pivot), abs(multipliers) * pivot_ratio
        )
        term_magnitudes = np.maximum(
            np.outer(multiplier_magnitudes, abs(coefficients)),
            np.outer(abs(multipliers), magnitudes[row, columns]),
        )
        values[block], magnitudes[block] = remove_cancelled(
            values[block] - np.outer(multipliers, coefficients),
            np.maximum(term_magnitudes, magnitudes[block]),
        )
        values[rows, column], magnitudes[rows, column] = multipliers, multiplier_magnitudes
        magnitudes[row, column] = 1
        return rows

    def eliminate_variables(
        self, row_scales: Floats, is_free: Array
    ) -> tuple[list[int], list[int]]:
        """Pivot in place, until the rows with a nonzero scale depend on no free column.

        Each pivot is the largest coefficient times its row's scale. Its column is marked as not
        free in `is_free`.

        Returns:
            The rows and the columns of the pivots.
        """
        pivot_rows, pivot_columns = [], []
        scores = (abs(self.values) * is_free).max(1, initial=0) * row_scales
        while scores.any():
            row = int(scores.argmax())
            column = int((abs(self.values[row]) * is_free).argmax())
            changed = self.apply_pivot(row, column)
            changed, is_free[column] = changed[row_scales[changed] > 0], False
            scores[changed] = (abs(self.values[changed]) * is_free).max(1) * row_scales[changed]
            pivot_rows.append(row)
            pivot_columns.append(column)
        return pivot_rows, pivot_columns


def remove_cancelled(values: Floats, magnitudes: Floats) -> AffineForms:
    """Return the forms with 0 for each of `values` that is within rounding of its `magnitudes`."""
    is_significant = abs(values) > ZERO_TOLERANCE * magnitudes
    return AffineForms(values * is_significant, magnitudes * is_significant)
