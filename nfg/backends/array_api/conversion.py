"""Conversions between scaled arrays, plain arrays and logarithms that preserve gradients."""

import math

import numpy as np
from numpy.typing import DTypeLike

from nfg.backends.array_api.formats import EntryScaledFormat
from nfg.errors import RangeError, UndefinedError
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.scaled import Scaled, ScaledArray
from nfg.numeric.semirings import SUM_PRODUCT
from nfg.runtime.arrays import DeviceArray

MAX_EXPONENT = 2**30
"""Exponents stay below this in magnitude, so that their sums fit in the 32-bit integers of JAX."""


def normalize_entries(namespace: ArrayNamespace, scaled: ScaledArray) -> ScaledArray:
    """Return `scaled` with an exponent for each entry."""
    number_format = EntryScaledFormat(namespace, SUM_PRODUCT, namespace.get_dtype(scaled.mantissa))
    return number_format.normalize_entries(scaled.mantissa, scaled.exponent)


def compute_exp(namespace: ArrayNamespace, log_values: DeviceArray) -> ScaledArray:
    """Return e ** `log_values`, which must be real."""
    module, constants = namespace.module, namespace.stop_gradient(log_values)
    exponent = module.floor(module.where(constants == -math.inf, 0, constants) / math.log(2))
    exponent = exponent.clip(-MAX_EXPONENT, MAX_EXPONENT)
    is_clipped = (abs(exponent) == MAX_EXPONENT).any()
    namespace.raise_if(is_clipped, RangeError("Z is out of range; use log_partition"))
    mantissa = module.exp(log_values - exponent * math.log(2))
    return ScaledArray(mantissa, namespace.cast_array(exponent, np.int64))


def compute_log(
    namespace: ArrayNamespace, scaled: ScaledArray, precision: DTypeLike
) -> DeviceArray:
    """Return the natural logarithm of `scaled`. Raises `UndefinedError` unless it is real."""
    limits, scaled = np.finfo(np.result_type(precision)), normalize_entries(namespace, scaled)
    mantissa = namespace.stop_gradient(scaled.mantissa)
    is_invalid = mantissa.real < 0
    if namespace.get_dtype(mantissa).kind == "c":
        is_invalid = is_invalid | (abs(mantissa.imag) > 1000 * limits.eps)
    error = UndefinedError("Z has no real logarithm; nfg.contract gives Z itself")
    namespace.raise_if(is_invalid.any(), error)
    log_mantissa = namespace.compute_log(abs(scaled.mantissa))
    exponent = namespace.cast_array(scaled.exponent, namespace.get_dtype(log_mantissa))
    return namespace.cast_array(log_mantissa + exponent * math.log(2), limits.dtype)


def convert_to_float(
    namespace: ArrayNamespace,
    scaled: ScaledArray,
    precision: DTypeLike,
    *,
    allow_underflow: bool = False,
) -> DeviceArray | Scaled:
    """Return `scaled` in `precision` if it fits, else in double precision, else as a `Scaled`.

    With `allow_underflow`, only the entry of largest magnitude has to fit.
    """
    is_unscaled = isinstance(scaled.exponent, int) and not scaled.exponent
    if 0 in scaled.shape or (is_unscaled and namespace.get_dtype(scaled.mantissa) == precision):
        return namespace.cast_array(scaled.mantissa, precision)
    normal = normalize_entries(namespace, scaled)
    for dtype in namespace.list_precisions(precision):
        number_format = EntryScaledFormat(namespace, SUM_PRODUCT, dtype)
        result = number_format.apply_exponent(
            namespace.cast_array(normal.mantissa, dtype), normal.exponent
        )
        is_out_of_range = _is_out_of_range(namespace, normal, result, allow_underflow)
        if not namespace.is_concrete(is_out_of_range) or not is_out_of_range:
            break
    else:
        if not namespace.requires_gradient(scaled.mantissa):
            return Scaled.of(
                namespace.to_numpy(normal.mantissa), namespace.to_numpy(normal.exponent)
            )
    message = f"the result is outside the range of {dtype}; use log_partition"
    namespace.raise_if(is_out_of_range, RangeError(message))
    return result


def _is_out_of_range(
    namespace: ArrayNamespace, normal: ScaledArray, result: DeviceArray, allow_underflow: bool
) -> DeviceArray:
    """Return a flag that is set if `result`, the plain form of `normal`, has lost an entry."""
    module, limits = namespace.module, np.finfo(namespace.get_dtype(result))
    if not allow_underflow:
        return (abs(module.where(normal.mantissa == 0, 0, normal.exponent)) >= -limits.minexp).any()
    largest = abs(namespace.stop_gradient(result)).max()
    is_tiny = (largest < float(limits.tiny)) & (normal.mantissa != 0).any()
    return is_tiny | ~module.isfinite(largest)
