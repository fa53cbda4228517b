"""The differentiable contraction of PyTorch, JAX or CuPy arrays in their own library."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nfg.backends.array_api.compiler import CHUNK_ENTRIES, ArrayExecutable
from nfg.backends.array_api.conversion import compute_log, convert_to_float
from nfg.backends.array_api.formats import (
    ArrayFormat,
    EntryScaledFormat,
    Extremes,
    Tensor,
    TensorScaledFormat,
    find_extremes,
)
from nfg.backends.array_api.runner import ArrayRun
from nfg.backends.array_api.views import View, compute_row_major_layout
from nfg.backends.selection import get_array_backend
from nfg.errors import InputError
from nfg.execution.compilation import ResourceEstimate, compile_forward, estimate_forward
from nfg.execution.contraction import Contraction
from nfg.execution.slicing.selection import select_slicing
from nfg.execution.slicing.slices import Slicing
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.number_format import run_with_fallback
from nfg.numeric.scaled import ScaledArray
from nfg.numeric.semirings import LOG, MAX_PRODUCT, SUM_PRODUCT, Semiring
from nfg.numeric.tables import Tables, TensorDescriber, flatten_as_floats
from nfg.runtime import progress, settings
from nfg.runtime.arrays import Array, DeviceArray, DType


def check_entries(
    namespace: ArrayNamespace,
    flats: Sequence[DeviceArray],
    semiring: Semiring,
    describe: TensorDescriber,
) -> None:
    """Raise `InputError` for an entry of `flats` that is not in `semiring`."""
    if namespace.get_dtype(flats[0]).kind == "c" and semiring is not SUM_PRODUCT:
        raise InputError(f"the {semiring.name} semiring needs real entries, not complex ones")
    for values in _merge_small_arrays(namespace, flats):
        is_large = len(values) > CHUNK_ENTRIES and namespace.is_concrete(values)
        if is_large and semiring is not MAX_PRODUCT and math.isfinite(abs(values.sum().item())):
            continue
        is_invalid = ~namespace.module.isfinite(values) & (values != semiring.zero)
        is_invalid = (is_invalid | (values < 0) if semiring is MAX_PRODUCT else is_invalid).any()
        if namespace.is_concrete(is_invalid) and is_invalid:
            tables = Tables.from_arrays([namespace.to_numpy(flat) for flat in flats], describe)
            tables.check_semiring(semiring, describe)
        error = InputError(f"an entry is not in the {semiring.name} semiring")
        namespace.raise_if(is_invalid, error)


def _merge_small_arrays(
    namespace: ArrayNamespace, flats: Sequence[DeviceArray]
) -> list[DeviceArray]:
    """Return the small arrays of `flats` as one, and the large ones, all without gradients."""
    flats = [namespace.stop_gradient(flat) for flat in flats]
    small = [flat for flat in flats if flat.shape[0] <= CHUNK_ENTRIES]
    merged = [namespace.module.concat(small)] if small else []
    return merged + [flat for flat in flats if flat.shape[0] > CHUNK_ENTRIES]


def _find_input_extremes(
    namespace: ArrayNamespace, flats: Sequence[DeviceArray], zero: float
) -> Extremes | None:
    """Return the extremes of all `flats` together, or None if they are not concrete."""
    if not all(map(namespace.is_concrete, arrays := _merge_small_arrays(namespace, flats))):
        return None
    minima, maxima = zip(*(find_extremes(namespace, x, zero) for x in arrays), strict=True)
    return min(minima), max(maxima)


def split_tables(
    namespace: ArrayNamespace, tables: Tables, convert: Callable[[Array], DeviceArray]
) -> Sequence[DeviceArray]:
    """Return a flat array for each of `tables`. `convert` maps all their values to one array."""
    values, starts, stops = tables.select_tensors(slice(None))
    return namespace.split_array(convert(values), (stops - starts).tolist())


def contract_arrays(
    contraction: Contraction,
    namespace: ArrayNamespace,
    arrays: Sequence[DeviceArray],
    semiring: Semiring,
    dtype: DType,
    *,
    allow_underflow: bool,
) -> ContractionResult:
    """Check and contract `arrays`, which have the planned shapes, in `dtype`."""
    flats = [flatten_as_floats(namespace, array, dtype) for array in arrays]
    with namespace.use_device():
        check_entries(namespace, flats, semiring, "operand {}".format)
        result = contract_flat_tables(contraction, namespace, flats, semiring)
        precision, values = namespace.get_dtype(flats[0]), result.mantissa
        if semiring.scales:
            return convert_to_float(namespace, result, precision, allow_underflow=allow_underflow)
        if namespace.get_dtype(values) == precision:
            return values
        rounded, is_finite = namespace.cast_array(values, precision), namespace.module.isfinite
        return rounded if (is_finite(rounded) == is_finite(values)).all() else values


def contract_flat_tables(
    contraction: Contraction,
    namespace: ArrayNamespace,
    flats: Sequence[DeviceArray],
    semiring: Semiring,
) -> ScaledArray:
    """Contract `flats`, which have one dtype and have passed `check_entries`."""
    precision = namespace.get_dtype(flats[0])
    if contraction.is_empty:
        zeros = np.full(contraction.shape, semiring.zero, precision)
        return ScaledArray(namespace.convert_array(zeros), 0)
    extremes = _find_input_extremes(namespace, flats, semiring.zero)
    if semiring is LOG and extremes and extremes[1] < 0.4 * np.finfo(precision).maxexp:
        weights = [namespace.module.exp(flat) for flat in flats]  # These are faster, and in range.
        z = contract_flat_tables(contraction, namespace, weights, SUM_PRODUCT)
        return ScaledArray(compute_log(namespace, z, precision), 0)
    parameter = next(filter(namespace.requires_gradient, flats), None)
    number_formats = get_array_backend(namespace).iterate_array_formats(
        precision, semiring, extremes, len(flats), parameter is not None
    )
    return _contract_with_fallback(contraction, namespace, number_formats, flats, parameter)


def contract_scaled_tables(
    contraction: Contraction, namespace: ArrayNamespace, flats: Sequence[ScaledArray]
) -> ScaledArray:
    """Return the sum of products of `flats`, which have an exponent for each entry."""
    mantissas = [flat.mantissa for flat in flats]
    if contraction.is_empty:
        return contract_flat_tables(contraction, namespace, mantissas, SUM_PRODUCT)
    number_format = EntryScaledFormat(namespace, SUM_PRODUCT, namespace.get_dtype(mantissas[0]))
    parameter = next(filter(namespace.requires_gradient, mantissas), None)
    return _contract_with_fallback(contraction, namespace, [number_format], flats, parameter)


def _contract_with_fallback(
    contraction: Contraction,
    namespace: ArrayNamespace,
    number_formats: Iterable[ArrayFormat],
    flats: Sequence[Tensor],
    parameter: DeviceArray | None,
) -> ScaledArray:
    """Contract `flats` in this process. `parameter` is any of them that requires a gradient."""
    outer_settings = settings.get_settings()

    def contract_in_format(number_format: ArrayFormat) -> ScaledArray:
        estimate = _estimate_resources(number_format, requires_gradient=parameter is not None)
        tensors = number_format.convert_inputs(flats)
        if not (slicing := select_slicing(contraction, estimate)):
            output, labels = _run_steps(contraction, number_format, tensors)
            return _arrange_output(contraction, number_format, output, labels)
        if outer_settings.checkpoint:
            raise InputError(
                f"tables of {namespace} have no checkpoint; give NumPy's tables and device="
            )
        if isinstance(number_format, TensorScaledFormat) and namespace.is_traced(parameter):
            raise FloatingPointError  # JAX traces what it recomputes, so values cannot be measured.
        slicing.check_time(slicing.get_slowdown(estimate.cost_model) * slicing.slice_count)
        return _sum_slices(contraction, slicing, number_format, tensors, parameter)

    local_settings = outer_settings._replace(workers=None, checkpoint=None)
    with settings.use_settings(local_settings), namespace.use_device():
        return run_with_fallback(contract_in_format, number_formats)


def _estimate_resources(number_format: ArrayFormat, *, requires_gradient: bool) -> ResourceEstimate:
    """Return the estimate of a run. Autograd stores every tensor, and without BLAS every term."""
    cost_model = get_array_backend(number_format.namespace).get_cost_model(number_format)
    forward = estimate_forward(cost_model)
    if not requires_gradient:
        return forward

    def estimate_bytes(contraction: Contraction) -> float:
        stored = (
            contraction.tree.entry_counts
            if number_format.uses_blas
            else contraction.tree.operation_counts
        )
        entry_bytes = cost_model.entry_bytes * cost_model.memory_factor
        return forward.estimate_bytes(contraction) + entry_bytes * stored.sum()

    return ResourceEstimate(cost_model, estimate_bytes, f"{forward.name} autograd")


def _compile_steps(contraction: Contraction, number_format: ArrayFormat) -> ArrayExecutable:
    return compile_forward(contraction, get_array_backend(number_format.namespace), number_format)


def _run_steps(
    contraction: Contraction, number_format: ArrayFormat, tensors: Sequence[Tensor]
) -> tuple[ScaledArray, list[int]]:
    """Return the flat output on the device, and its labels from the outermost."""
    executable = _compile_steps(contraction, number_format)
    with ArrayRun(executable, number_format) as run:
        run.set_inputs(tensors)
        run.compute_steps()
        return run.get_output_tensor(), executable.output_labels


def _compute_slice(
    slicing: Slicing, number_format: ArrayFormat, tensors: Sequence[Tensor], slice_index: int
) -> tuple[DeviceArray, DeviceArray]:
    """Return the mantissa and the exponent of one slice, as a pair that JAX can trace."""
    offsets = slicing.compute_offsets(slice_index).tolist()
    inputs = [x[offset:] if offset else x for x, offset in zip(tensors, offsets, strict=True)]
    output = _run_steps(slicing.contraction, number_format, inputs)[0]
    return output.mantissa, output.exponent


def _sum_slices(
    contraction: Contraction,
    slicing: Slicing,
    number_format: ArrayFormat,
    tensors: Sequence[Tensor],
    parameter: DeviceArray | None,
) -> ScaledArray:
    """Add the slices on the device. A gradient recomputes each, so that one is stored at a time."""
    namespace, semiring, blocks = number_format.namespace, number_format.semiring, list[Tensor]()
    scaled_format = EntryScaledFormat(namespace, semiring, number_format.dtype)
    sum_format = scaled_format if semiring.scales else number_format
    compute_slice = functools.partial(_compute_slice, slicing, number_format, tensors)

    def compute_term(index: int) -> Tensor:
        if parameter is None:
            output = compute_slice(index)
        else:
            output = namespace.call_with_checkpoint(lambda _: compute_slice(index), parameter)
        return scaled_format.normalize_entries(*output) if semiring.scales else output[0]

    with progress.ProgressBar("slices") as bar, progress.hide_progress():
        for index in range(slicing.slice_count):
            if index % slicing.block_size:
                blocks[-1] = sum_format.add_tensors(blocks[-1], compute_term(index))
            else:
                blocks.append(compute_term(index))
            bar.report_progress(index / slicing.slice_count)
    output = sum_format.to_scaled_array(sum_format.concatenate_tensors(blocks))
    labels = [label for label in slicing.labels.tolist() if label in contraction.network.output]
    labels += _compile_steps(slicing.contraction, number_format).output_labels
    return _arrange_output(contraction, number_format, output, labels)


def _arrange_output(
    contraction: Contraction, number_format: ArrayFormat, flat: ScaledArray, labels: list[int]
) -> ScaledArray:
    """Return `flat`, whose `labels` are listed from the outermost, with the output's axes."""
    namespace, sizes = number_format.namespace, contraction.network.sizes.tolist()
    output = contraction.network.output.tolist()
    groups = [[label] * (label not in output[:axis]) for axis, label in enumerate(output)]
    view = View.from_layout(compute_row_major_layout(labels, sizes), groups, sizes)
    result = flat.map_arrays(functools.partial(view.select_entries, namespace))
    if all(groups):
        return result
    grid, is_diagonal = np.indices(contraction.shape, sparse=True), np.ones(contraction.shape, bool)
    for states, label in zip(grid, output, strict=True):  # An equality joins two half-edges.
        is_diagonal &= states == grid[output.index(label)]
    mask = namespace.convert_array(is_diagonal)
    values = namespace.module.where(mask, result.mantissa, number_format.zero)
    return ScaledArray(values, result.exponent)
