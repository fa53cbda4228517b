"""The forward pass: the value of a contraction, sliced if necessary, on any back end."""

import functools
from collections.abc import Iterator

import numpy as np

from nfg.backends.array_api.backend import create_numpy_inputs
from nfg.backends.base import BackendInputs, create_overflow_error
from nfg.backends.selection import get_array_backend, get_cpu_backend
from nfg.execution.compilation import compile_forward, estimate_forward, start_run
from nfg.execution.contraction import Contraction
from nfg.execution.outputs import convert_output
from nfg.execution.slicing.selection import select_slicing
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.number_format import run_with_fallback
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import LOG, MAX_SUM, MIN_SUM, SUM_PRODUCT, Semiring
from nfg.numeric.tables import FLOAT_DTYPES, Tables
from nfg.runtime import jit, settings
from nfg.runtime.arrays import MAX_AXES, DType

MAX_EXPONENTIATED_LOG = 600
"""A log-weight of smaller magnitude has a weight well within the range of float64."""


def run_forward(
    contraction: Contraction, inputs: BackendInputs, precision: DType | None = None
) -> ContractionResult:
    """Contract `inputs`. Raises `FloatingPointError` if their number format lacks the range."""
    if slicing := select_slicing(contraction, estimate_forward(inputs.cost_model)):
        from nfg.execution.slicing.sums import ForwardSumJob

        return ForwardSumJob(slicing, inputs, precision).compute_result()
    backend, number_format, _ = inputs
    executable = compile_forward(contraction, backend, number_format)
    with start_run(executable, inputs) as run:
        run.compute_steps()
        output = run.read_output()
    return convert_output(contraction, output, executable.output_labels, number_format, precision)


def contract_floats(
    contraction: Contraction, tables: Tables, semiring: Semiring
) -> ContractionResult:
    """Return the value as NumPy floats if they can hold it, or else as a `Scaled`."""
    precision = tables.values.dtype if tables.values.dtype in FLOAT_DTYPES else np.dtype(float)
    if semiring is LOG:
        tables, semiring = exponentiate_tables(tables)
        if semiring is SUM_PRODUCT:
            z = Scaled.of(contract_floats(contraction, tables, semiring))
            return z.log_abs().astype(precision)
    candidates = _iterate_inputs(contraction, tables, semiring, precision)
    run = functools.partial(run_forward, contraction, precision=precision)
    if jit.is_active():
        return run_with_fallback(run, candidates)
    with jit.measure_interpreted_time():
        return run_with_fallback(run, candidates)


def _iterate_inputs(
    contraction: Contraction, tables: Tables, semiring: Semiring, precision: DType
) -> Iterator[BackendInputs]:
    """Yield `tables` in number formats of increasing range, starting with the fastest."""
    values = tables.values
    if (device := settings.get_settings().device) and values.dtype != object:
        floats = tables._replace(values=values.astype(precision, copy=False))
        yield from get_array_backend(device).iterate_formats(floats, semiring)
    if not contraction.needs_jit and values.dtype != object:
        yield create_numpy_inputs(tables, semiring)
    yield from get_cpu_backend().iterate_formats(tables, semiring)
    # The kernels reserve a margin for long sums, which NumPy does not need.
    yield create_numpy_inputs(tables._replace(values=values.astype(np.float64)), semiring)
    raise create_overflow_error(semiring)


def contract_objects(
    contraction: Contraction, tables: Tables, semiring: Semiring, object_bytes: float = 0
) -> ContractionResult:
    """Contract the entries as Python objects, whose expected size is `object_bytes`."""
    tables = tables._replace(values=tables.values.astype(object, copy=False))
    return run_forward(contraction, create_numpy_inputs(tables, semiring, object_bytes))


def contract_modular(
    contraction: Contraction,
    tables: Tables,
    modulus: int,
    tolerances: tuple[float, float] | None = None,
) -> ContractionResult:
    """Contract integers, stored as floats, in the format of `create_modular_format`."""
    from nfg.backends.cpu.formats import create_modular_format

    number_format = create_modular_format(modulus, tolerances)
    return run_forward(contraction, BackendInputs(get_cpu_backend(), number_format, tables))


def contract_in_place(
    contraction: Contraction, arrays: tuple[object, ...], semiring: Semiring
) -> ContractionResult | None:
    """Contract `arrays` without copying, converting or checking them; None if they need that."""
    dtype = getattr(arrays[0], "dtype", None) if arrays else None
    if not jit.is_active() or dtype not in FLOAT_DTYPES or contraction.is_empty:
        return None
    is_tropical = dtype.kind == "f" and semiring in (MIN_SUM, MAX_SUM)
    if not (semiring is SUM_PRODUCT or is_tropical) or len(contraction.shape) > MAX_AXES:
        return None
    backend = get_cpu_backend()
    number_format = backend.get_format(semiring, dtype)
    estimate = estimate_forward(number_format.cost_model)
    if settings.get_settings().device or select_slicing(contraction, estimate):
        return None
    executable = compile_forward(contraction, backend, number_format)
    output = backend.run_on_arrays(executable, number_format, arrays, contraction.network)
    if output is None:
        return None
    return convert_output(contraction, output, executable.output_labels, number_format, dtype)


def exponentiate_tables(tables: Tables) -> tuple[Tables, Semiring]:
    """Return log-weights as weights, which are faster, if they are in range; and the semiring."""
    values = tables.values.astype(np.float64)
    if np.all((abs(values) < MAX_EXPONENTIATED_LOG) | (values == LOG.zero)):
        return tables._replace(values=np.exp(values)), SUM_PRODUCT
    return tables._replace(values=values), LOG
