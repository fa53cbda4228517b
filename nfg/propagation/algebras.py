"""The arithmetic of messages. Numba compiles a kernel for the type of its algebra argument.

Besides the two semiring operations, an algebra defines normalisation, damping and the residual:
`accumulate_change` adds one state to two running sums, which `compute_residual` reduces to a float.
"""

import cmath
import math
from typing import NamedTuple, Protocol

from nfg.runtime.jit import inline_jitable, jitable_methods
from nfg.runtime.jit.aliases import KernelValue
from nfg.runtime.jit.vectorization import select_if_less, select_max, select_min

WEIGHT_FLOOR = 1e-130
"""Added to each normalised weight, so that underflow only overestimates a state, by a bounded
amount. The error matters only where two messages conflict, which their dot product reveals."""
NEGLIGIBLE_WEIGHT = 1e-90
"""A normalised weight below this value may consist only of contributions of `WEIGHT_FLOOR`."""
MIN_FINITE_LOG = -1e100
"""Finite logarithms are clamped to this value, so that only an exact zero becomes -inf."""

type ValuePair = tuple[KernelValue, KernelValue]


class SemiringAlgebra(Protocol):
    """The operations that unnormalised messages need."""

    @property
    def zero(self) -> KernelValue: ...
    @property
    def one(self) -> KernelValue: ...
    def add(self, x: KernelValue, y: KernelValue) -> KernelValue: ...
    def multiply(self, x: KernelValue, y: KernelValue) -> KernelValue: ...


@jitable_methods
class WeightAlgebra(NamedTuple):
    """Sum-product on weights."""

    zero: KernelValue = 0.0
    one: KernelValue = 1.0

    def add(self, x: KernelValue, y: KernelValue) -> KernelValue:
        return x + y

    def multiply(self, x: KernelValue, y: KernelValue) -> KernelValue:
        return x * y

    def compute_scale(self, total: KernelValue) -> KernelValue:
        return 1.0 / (total + 1e-300)

    def normalise(self, x: KernelValue, scale: KernelValue) -> KernelValue:
        return x * scale + WEIGHT_FLOOR

    def apply_damping(self, new: KernelValue, old: KernelValue, damping: float) -> KernelValue:
        return select_if_less(new, NEGLIGIBLE_WEIGHT, new, damping * old + (1.0 - damping) * new)

    def accumulate_change(
        self, sums: ValuePair, new: KernelValue, old: KernelValue, opposite: KernelValue
    ) -> ValuePair:
        return sums[0] + select_min(new, old) * opposite, sums[1] + select_max(new, old) * opposite

    def compute_residual(self, sums: ValuePair) -> KernelValue:
        return 1.0 - sums[0] / sums[1]


@jitable_methods
class LogAlgebra(NamedTuple):
    """Sum-product on log-weights: several times slower than `WeightAlgebra`, of unlimited range."""

    zero: float = -math.inf
    one: float = 0.0

    def add(self, x: float, y: float) -> float:
        high, low = select_max(x, y), select_min(x, y)
        return high + math.log1p(math.exp(low - high)) if low > high - 40.0 else high

    def multiply(self, x: float, y: float) -> float:
        return x + y

    def compute_scale(self, total: float) -> float:
        return select_max(total, -1e300)

    def normalise(self, x: float, scale: float) -> float:
        return _clamp_logarithm(x - scale)

    def apply_damping(self, new: float, old: float, damping: float) -> float:
        if new < math.log(NEGLIGIBLE_WEIGHT):
            return new
        return math.log(damping * math.exp(old) + (1.0 - damping) * math.exp(new))

    def accumulate_change(
        self, sums: ValuePair, new: float, old: float, opposite: float
    ) -> ValuePair:
        low, high = select_min(new, old) + opposite, select_max(new, old) + opposite
        return self.add(sums[0], low), self.add(sums[1], high)

    def compute_residual(self, sums: ValuePair) -> float:
        return -math.expm1(sums[0] - sums[1]) if sums[0] < sums[1] else 0.0


@jitable_methods
class ComplexLogAlgebra(NamedTuple):
    """Sum-product on the logarithms of signed or complex weights, for forests only."""

    zero: complex = complex(-math.inf)
    one: complex = 0j

    def add(self, x: complex, y: complex) -> complex:
        high, low = (y, x) if x.real < y.real else (x, y)
        if low.real <= high.real - 40.0:
            return high
        ratio = 1.0 + cmath.exp(low - high)
        return high + cmath.log(ratio) if abs(ratio) > 1e-14 else self.zero

    def multiply(self, x: complex, y: complex) -> complex:
        return x + y


@jitable_methods
class MaxSumAlgebra(NamedTuple):
    """Max-sum, which is min-sum on negated costs."""

    zero: float = -math.inf
    one: float = 0.0
    residual_scale: float = 1.0
    """The change of a message is divided by this value plus the magnitude of the message."""

    def add(self, x: KernelValue, y: KernelValue) -> KernelValue:
        return select_max(x, y)

    def multiply(self, x: KernelValue, y: KernelValue) -> KernelValue:
        return x + y

    def compute_scale(self, total: KernelValue) -> KernelValue:
        return select_max(total, -1e300)

    def normalise(self, x: KernelValue, scale: KernelValue) -> KernelValue:
        return _clamp_logarithm(x - scale)

    def apply_damping(self, new: KernelValue, old: KernelValue, damping: float) -> KernelValue:
        return damping * old + (1.0 - damping) * new

    def accumulate_change(
        self, sums: ValuePair, new: KernelValue, old: KernelValue, opposite: KernelValue
    ) -> ValuePair:
        low = select_max(select_min(new, old), -1e300)
        high = select_max(select_max(new, old), -1e300)
        return select_max(sums[0], (high - low) / (self.residual_scale - low)), sums[1]

    def compute_residual(self, sums: ValuePair) -> KernelValue:
        return sums[0]


type Algebra = WeightAlgebra | LogAlgebra | MaxSumAlgebra
"""An algebra that can normalise messages, as graphs with cycles require."""


@inline_jitable
def _clamp_logarithm(logarithm: KernelValue) -> KernelValue:
    return select_if_less(-math.inf, logarithm, select_max(logarithm, MIN_FINITE_LOG), logarithm)
