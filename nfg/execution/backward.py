"""The backward pass, sliced if necessary, on any back end: marginals and gradients."""

from collections.abc import Callable, Iterator

import numpy as np

from nfg.backends.base import BackendInputs, create_overflow_error, pack_entries
from nfg.backends.selection import select_backend
from nfg.execution.compilation import compile_backward, start_run
from nfg.execution.contraction import Contraction, check_log_precision
from nfg.execution.forward import contract_floats, exponentiate_tables
from nfg.execution.slicing.selection import select_backward_slicing
from nfg.numeric.number_format import run_with_fallback
from nfg.numeric.scaled import Scaled, ScaledArray
from nfg.numeric.semirings import LOG, SUM_PRODUCT, Semiring
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Floats


def run_backward[R](
    run: Callable[[BackendInputs], R], contraction: Contraction, tables: Tables, semiring: Semiring
) -> R:
    """Return `run` on the float64 `tables`, in the first number format that has enough range."""
    return run_with_fallback(run, _iterate_inputs(contraction, tables, semiring))


def _iterate_inputs(
    contraction: Contraction, tables: Tables, semiring: Semiring
) -> Iterator[BackendInputs]:
    if semiring is LOG:
        tables, semiring = exponentiate_tables(tables)
    if semiring is LOG:  # Exponents add exactly, where a large logarithm would absorb a small one.
        finite = tables.values[tables.values > LOG.zero]
        if abs(finite).max() * len(tables.starts) < 2.0**58:
            entries = pack_entries(Scaled.exp(tables.values))
            tables, semiring = tables._replace(values=entries), SUM_PRODUCT
        else:
            check_log_precision(finite.clip(0))
            check_log_precision(np.asarray(contract_floats(contraction, tables, LOG)))
    yield from select_backend(tables).iterate_formats(tables, semiring)
    raise create_overflow_error(semiring)


def compute_normalized_gradient(
    contraction: Contraction, tables: Tables, semiring: Semiring, target: int
) -> tuple[Floats, Floats]:
    """Return ln |Z|, and the `target` divided by Z, with a column for each row of the batch.

    A column whose Z is 0 holds zeros. Raises `FloatingPointError` if a quotient overflows.
    """

    def compute_output(inputs: BackendInputs) -> tuple[ScaledArray, bool]:
        is_logarithmic = inputs.number_format.semiring_name == LOG.name
        if slicing := select_backward_slicing(contraction, inputs, target):
            from nfg.execution.slicing.backward import BackwardSumJob

            total = BackwardSumJob(contraction, slicing, inputs, target).run_chunks()
            return ScaledArray(*total), is_logarithmic
        with start_run(compile_backward(contraction, inputs, target), inputs) as run:
            run.compute_steps()
            return run.read_output(), is_logarithmic

    output, is_logarithmic = run_backward(compute_output, contraction, tables, semiring)
    values = output.mantissa.reshape(-1, contraction.shape[0])
    with np.errstate(over="raise", under="ignore"):
        if is_logarithmic:
            return values[0], np.exp(values[1:] - np.where(values[0] > LOG.zero, values[0], np.inf))
        if not getattr(output.exponent, "ndim", 0) and not output.exponent and values[0].all():
            return np.log(abs(values[0])), values[1:] / values[0]
        exponents = np.broadcast_to(output.exponent, values.size).reshape(values.shape)
        z = Scaled.of(values[0], exponents[0])
        shifts = (exponents[1:] - z.exponent).clip(-5000, 5000).astype(np.int32)
        return z.log_abs(), np.ldexp(values[1:] / np.where(z.mantissa, z.mantissa, np.inf), shifts)
