"""Logarithms of weights of any magnitude."""

import numpy as np

from nfg.numeric.scaled import Scaled
from nfg.runtime.arrays import Array


def compute_logarithms(weights: Array) -> Array:
    """Return the natural logarithms of non-negative `weights`, which may be exact numbers."""
    with np.errstate(divide="ignore"):
        return Scaled.of(weights).log_abs() if weights.dtype == object else np.log(weights.real)
