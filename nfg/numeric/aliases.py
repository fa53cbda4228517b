"""Type aliases for values whose type depends on the caller's tables."""

from fractions import Fraction
from typing import Any

import numpy as np

from nfg.numeric.polynomial import Polynomial
from nfg.numeric.scaled import Scaled
from nfg.runtime.arrays import Array, DeviceArray

type Entry = Any
"""One table entry. A user-defined semiring may use any Python type, and so may SymPy."""

type Scalar = int | float | complex | Fraction | np.generic
"""A real or complex number."""

type ContractionResult = Scalar | Array | Scaled | Polynomial | DeviceArray
"""The value of a contraction: a scalar, or an array with an axis for each open index."""
