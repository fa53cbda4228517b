"""Rounding errors in the entries of a transformed table."""

import numpy as np

from nfg.runtime.arrays import Array, Floats

EPSILON = 2.0**-52
SINGLE_PRECISION_DTYPES = frozenset({np.dtype(np.float32), np.dtype(np.complex64)})


def is_float(values: Array) -> bool:
    """Return whether `values` have a floating-point dtype, real or complex."""
    return values.dtype.kind in "fc"


def find_float_entries(values: Array) -> Array:
    """Return whether each of `values` is a float. An object array may mix floats and integers."""
    if values.dtype != object:
        return np.full(values.shape, is_float(values))
    flags = (isinstance(value, float | complex) for value in values.flat)
    return np.fromiter(flags, bool, values.size).reshape(values.shape)


def remove_residue(values: Array, errors: Floats) -> Array:
    """Return `values` with 0 for each real or imaginary part that is within `errors` of 0."""
    real = np.where(abs(values.real) > errors, values.real, 0)
    if not (has_imaginary := abs(values.imag) > errors).any():
        return real
    return (real + 1j * np.where(has_imaginary, values.imag, 0)).astype(values.dtype)
