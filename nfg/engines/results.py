"""Conversions of the results that engines return."""

import numpy as np

from nfg.errors import UndefinedError
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.scaled import Scaled
from nfg.runtime.arrays import Floats


def convert_to_scaled(z: ContractionResult) -> Scaled:
    """Return `z` as a `Scaled`. Raise `UndefinedError` if it is not numeric."""
    try:
        return Scaled.of(z)
    except TypeError:
        raise UndefinedError(f"Z = {z} is not a number; use nfg.contract") from None


def compute_real_logarithm(z: Scaled, tolerance: float) -> Floats:
    """Return ln `z`, whose phase may have an imaginary part of up to `tolerance`."""
    if (is_invalid := np.ravel((z.phase.real < 0) | (abs(z.phase.imag) > tolerance))).any():
        value = f"{z[is_invalid.argmax()]} in row {is_invalid.argmax()}" if z.shape else z
        raise UndefinedError(f"Z = {value} has no real logarithm; nfg.contract gives Z itself")
    return z.log_abs()


def compute_relative_weights(log_weights: Floats) -> Floats:
    """Return the weights of `log_weights`, divided by the largest of their row."""
    axes = tuple(range(1, log_weights.ndim))
    maxima = np.max(log_weights, axes, keepdims=True, initial=-np.inf)
    return np.exp(log_weights - maxima.clip(-1e308))


def normalize_rows(weights: Floats) -> Floats:
    """Return `weights`, scaled so that each row that is not zero sums to 1."""
    axes = tuple(range(1, weights.ndim))
    maxima = np.max(weights, axes, keepdims=True, initial=0)
    weights = weights / np.where(maxima, maxima, 1)  # So that the sum cannot overflow.
    return weights / np.maximum(weights.sum(axes, keepdims=True), 1)
