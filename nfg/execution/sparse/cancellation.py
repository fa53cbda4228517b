"""Detection of catastrophic cancellation.

A computation whose terms can cancel runs twice, the second time with perturbed weights and other
interpolation points. A batch row on which the results differ is recomputed, with other radii and
then in decimal arithmetic of increasing precision.
"""

import contextlib
import decimal
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from nfg.errors import RangeError
from nfg.execution.sparse.formats import (
    RESIDUE_FORMAT,
    FloatFormat,
    ObjectFormat,
    ScaledColumns,
    SparseFormat,
)
from nfg.execution.sparse.scalars import to_decimal
from nfg.runtime.arrays import Array, Ints

type RowEvaluator = Callable[[Ints, SparseFormat], ScaledColumns]
"""Returns a column of results, with Z first, for each index of a batch row."""

RELATIVE_TOLERANCE = 2e-11
DECIMAL_PRECISIONS = (40, 80, 160, 320, 655)
MAX_DECIMAL_OPERATIONS = 5e8
"""The limit for one pass in decimal arithmetic, which then takes several minutes."""


def evaluate_with_error_check(
    evaluate_rows: RowEvaluator,
    shape: tuple[int, int],
    dtype: DTypeLike,
    radii: tuple[float, ...],
    operations: float,
    is_zero: Callable[[Ints], Array],
) -> tuple[ScaledColumns, Array]:
    """Evaluate every row of a batch to ten digits of its Z.

    Args:
        evaluate_rows: Computes the results of some rows in a number format.
        shape: The number of results for each row, and the number of rows.
        dtype: The dtype of the results.
        radii: The interpolation radii to try in float64.
        operations: The estimated number of operations for each row.
        is_zero: Returns which of the rows that are inaccurate in float64 to treat as 0.

    Returns:
        The results, and for each row whether Z is below the effect of the weights' rounding.

    Raises:
        RangeError: The required precision or number of operations exceeds its limit.
    """
    row_count = shape[1]
    result = ScaledColumns(np.zeros(shape, dtype), np.zeros(row_count))
    pending = np.arange(row_count)
    log_noise, is_nonzero = np.full(row_count, np.inf), np.zeros(row_count, bool)

    def store_accurate_rows(estimate: ScaledColumns, perturbed: ScaledColumns) -> Ints:
        """Copy the rows on which both results agree to `result`, and return the other rows."""
        errors = abs(perturbed.rescale_mantissa(estimate.exponent) - estimate.mantissa).max(0)
        is_accurate: Array = errors <= RELATIVE_TOLERANCE * abs(estimate.mantissa[0])
        is_nonzero[pending] |= errors < 1e-6 * abs(estimate.mantissa[0])
        result.mantissa[:, pending[is_accurate]] = estimate.mantissa[:, is_accurate]
        result.exponent[pending[is_accurate]] = estimate.exponent[is_accurate]
        return pending[~is_accurate]

    for radius in radii:
        with contextlib.suppress(FloatingPointError), np.errstate(all="raise"):
            estimate = evaluate_rows(pending, FloatFormat(radius))
            perturbed = evaluate_rows(pending, FloatFormat(1.25 * radius, is_perturbed=True))
            with np.errstate(all="ignore"):
                change = (perturbed.rescale_mantissa(estimate.exponent) - estimate.mantissa)[0]
                log_change = np.log2(abs(change)) + estimate.exponent
                log_noise[pending] = np.fmin(log_noise[pending], log_change)
                pending = store_accurate_rows(estimate, perturbed)
        if not len(pending):
            return result, np.zeros(row_count, bool)

    pending = pending[~is_zero(pending)]
    if (operation_count := operations * len(pending)) > MAX_DECIMAL_OPERATIONS:
        raise RangeError(
            f"terms cancel beyond double precision in {len(pending):,} of the rows, and more "
            f"digits would take {operation_count:.1e} operations; the limit is "
            f"{MAX_DECIMAL_OPERATIONS:.0e}"
        )
    if len(zero_candidates := pending[~is_nonzero[pending]]):
        residues = evaluate_rows(zero_candidates, RESIDUE_FORMAT).mantissa[0]
        pending = np.setdiff1d(pending, zero_candidates[abs(residues) == 0])
    for precision in DECIMAL_PRECISIONS:
        if len(pending):
            estimate, perturbed = (
                _evaluate_in_decimal(evaluate_rows, pending, precision, is_perturbed, dtype)
                for is_perturbed in (False, True)
            )
            pending = store_accurate_rows(estimate, perturbed)
    if len(pending):
        raise RangeError(
            f"terms cancel in more than {DECIMAL_PRECISIONS[-1] - 15} digits, in row {pending[0]}"
        )
    with np.errstate(divide="ignore"):
        log_magnitudes = np.log2(abs(result.mantissa[0])) + result.exponent
    return result, (log_magnitudes < log_noise - 4) & (log_noise < np.inf)


def _evaluate_in_decimal(
    evaluate_rows: RowEvaluator, rows: Ints, precision: int, is_perturbed: bool, dtype: DTypeLike
) -> ScaledColumns:
    """Evaluate `rows` with `precision` decimal digits, and round the results to `dtype`."""
    context = decimal.Context(precision, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    with decimal.localcontext(context):
        perturbation = is_perturbed * decimal.Decimal(10) ** (3 - precision)
        values = evaluate_rows(rows, ObjectFormat(to_decimal, perturbation=perturbation)).mantissa
        exponents = [int(decimal.Decimal(x).adjusted() * math.log2(10)) for x in abs(values).max(0)]
        values = values * np.array([decimal.Decimal(2) ** -exponent for exponent in exponents])
        mantissa = np.array([complex(x.real, x.imag) for x in values.flat]).reshape(values.shape)
    is_complex = np.dtype(dtype).kind == "c"
    return ScaledColumns(mantissa if is_complex else mantissa.real, np.array(exponents, float))
