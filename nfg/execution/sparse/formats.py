"""The number formats in which sparse programs and implicit factors are evaluated."""

import contextlib
import dataclasses
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from nfg.errors import RangeError
from nfg.execution.sparse.scalars import Residue
from nfg.ir.sparse_program import SparseProgram
from nfg.numeric.aliases import Entry
from nfg.numeric.scaled import Scaled, ScaledArray
from nfg.numeric.semirings import SUM_PRODUCT
from nfg.runtime import jit, settings
from nfg.runtime.arrays import Array, Floats, make_object_array

if TYPE_CHECKING:
    from nfg.backends.cpu.sparse_kernels import SparseRunner

MAX_INTERPRETED_OPERATIONS = 1 << 23
"""The number of terms times columns above which loading Numba is faster than NumPy."""
RELATIVE_PERTURBATION = 2.0**-46
"""The standard deviation of a perturbation: about a hundred rounding errors."""

_RUNNERS = weakref.WeakKeyDictionary[SparseProgram, dict[bool, "SparseRunner"]]()


class OutOfRangeError(RangeError, FloatingPointError):
    """A weight is outside float64. Callers with a wider format handle it like an overflow."""


@dataclasses.dataclass(frozen=True, eq=False)
class ScaledColumns(ScaledArray):
    """A matrix with one binary exponent, not necessarily an integer, for each column."""

    mantissa: Array
    exponent: Floats

    @classmethod
    def from_chunks(cls, chunks: Sequence[Self]) -> Self:
        """Concatenate the columns of `chunks`."""
        return cls(np.hstack([x.mantissa for x in chunks]), np.hstack([x.exponent for x in chunks]))

    def multiply_columns(self, other: "ScaledColumns") -> "ScaledColumns":
        """Multiply each column by the corresponding column of `other`."""
        return ScaledColumns(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def sum_groups(self, size: int) -> "ScaledColumns":
        """Reshape a single row to columns of `size` consecutive entries, with their sums on top."""
        mantissa, exponent = self.mantissa.reshape(-1, size).T, self.exponent.reshape(-1, size).T
        max_exponent = np.where(abs(mantissa) != 0, exponent, exponent.min(0)).max(0)
        if exponent.any():
            mantissa = ScaledColumns(mantissa, exponent).rescale_mantissa(max_exponent)
        return ScaledColumns(np.vstack([mantissa.sum(0), mantissa]), max_exponent)

    def to_scaled(self) -> Scaled:
        """Return the same values, normalized and with integer exponents."""
        integer_part = np.floor(self.exponent)
        multiplier = Scaled.of(np.exp2(self.exponent - integer_part))
        return Scaled.of(self.mantissa, integer_part.astype(np.int64)).times(multiplier)

    def rescale_mantissa(self, exponent: Floats) -> Array:
        """Return the mantissa relative to `exponent`, which must not be much smaller."""
        with np.errstate(under="ignore"):
            return self.mantissa * np.exp2(np.minimum(self.exponent - exponent, 1000))


class FloatFormat(NamedTuple):
    """float64 or complex128.

    Attributes:
        radius: The modulus of the points at which a polynomial is interpolated.
        is_perturbed: Whether every weight and result gets a random relative error.
        is_monotone: Whether no weight or input is negative, so that logarithms may be used.
    """

    radius: float = 1.0
    is_perturbed: bool = False
    is_monotone: bool = False

    @property
    def _checkpoint_key(self) -> str:
        """Part of the fingerprint of saved checkpoints, so its spelling must not change."""
        return "Doubles(radius={!r}, is_jittered={!r}, is_monotone={!r})".format(*self)

    def convert_array(self, array: Array) -> Array:
        """Convert `array`, or raise `OutOfRangeError` if an entry is outside float64."""
        if array.dtype == object:
            if isinstance(floats := Scaled.of(array).narrow(), Scaled):
                raise OutOfRangeError("this query needs weights within the range of float64")
            array = floats
        return self._perturb_values(array) if array.dtype != bool else array

    def _perturb_values(self, array: Array) -> Array:
        if not self.is_perturbed:
            return array
        rng = np.random.default_rng(array.size)
        return array * rng.normal(1, RELATIVE_PERTURBATION, array.shape)

    def run_program(self, program: SparseProgram, inputs: Array) -> ScaledColumns:
        """Return the outputs of `program` for each column of `inputs`, on the current resources."""
        resources = settings.get_settings()
        if inputs.shape[1] > 1 and (resources.workers or resources.checkpoint):
            from nfg.execution.sparse.batches import BatchJob

            job = BatchJob(self.run_program, program, inputs, self._checkpoint_key)
            return ScaledColumns(*job.compute_outputs())
        if self.is_monotone and (device := resources.device):
            from nfg.backends.array_api.sparse_runner import run_on_device

            return ScaledColumns(*run_on_device(device, program, inputs[:, :]))
        if inputs.dtype.kind == "c" and program.terms.weights.dtype.kind != "c":
            parts = self.run_program(program.complex_program, np.vstack([inputs.real, inputs.imag]))
            real, imaginary = np.split(parts.mantissa, 2)
            return ScaledColumns(real + 1j * imaginary, parts.exponent)
        operation_count = len(program.terms.targets) * inputs.shape[1]
        if not jit.is_active() and operation_count < MAX_INTERPRETED_OPERATIONS:
            with jit.measure_interpreted_time(), contextlib.suppress(FloatingPointError):
                with np.errstate(all="raise"):
                    weights = self.convert_array(program.terms.weights)
                    outputs = program.evaluate_outputs(weights, inputs, SUM_PRODUCT)
                return ScaledColumns(self._perturb_values(outputs), np.zeros(inputs.shape[1]))
        result = self.get_runner(program).evaluate_columns(inputs)
        return ScaledColumns(self._perturb_values(result.mantissa), result.exponent)

    def get_runner(self, program: SparseProgram) -> "SparseRunner":
        """Return the cached Numba runner of `program`."""
        runners = _RUNNERS.setdefault(program, {})
        if self.is_perturbed not in runners:
            from nfg.backends.cpu.sparse_kernels import SparseRunner

            weights = Scaled.of(program.terms.weights)
            weights = Scaled.of(self._perturb_values(weights.mantissa), weights.exponent)
            runners[self.is_perturbed] = SparseRunner(program, weights)
        return runners[self.is_perturbed]

    def multiply_rows(self, array: Array) -> ScaledColumns:
        """Return the product of the rows of `array`."""
        log_magnitudes = np.log2(abs(np.where(array, array, 1.0)))
        return ScaledColumns(np.sign(array * 1.0).prod(0), log_magnitudes.sum(0))

    def build_interpolation_rule(self, degree: int, is_real: bool) -> tuple[Array, Array]:
        """Return points and weights that give the leading coefficient of a polynomial of `degree`.

        The points are roots of unity, since real points would lose one bit per degree. If the
        polynomial `is_real`, half of them suffice, and the coefficient is the real part of the sum.
        """
        powers = np.arange((degree + 1) // 2 + 1 if is_real else degree + 1)
        points = np.exp(2j * np.pi * powers / (degree + 1)) if degree > 1 else (-1.0) ** powers
        has_conjugate = is_real & (2 * powers % (degree + 1) > 0)
        return points, points * (1 + has_conjugate) / (degree + 1)


class ObjectFormat(NamedTuple):
    """Python objects. The methods are those of `FloatFormat`.

    Attributes:
        convert_scalar: Converts an integer, a fraction, a float or a complex number.
        radius: The largest modulus of the interpolation points.
        perturbation: The largest relative error that is added to a converted value.
    """

    convert_scalar: Callable[[Entry], Entry]
    radius: int = 1
    perturbation: Decimal = Decimal(0)

    def convert_array(self, array: Array) -> Array:
        values = array.ravel().tolist()
        conversions = {value: self.convert_scalar(value) for value in set(values)}
        converted = make_object_array(map(conversions.__getitem__, values))
        if self.perturbation:
            steps = np.random.default_rng(array.size).integers(-1000, 1000, array.size)
            converted *= 1 + steps.astype(object) * (self.perturbation / 1000)
        return converted.reshape(array.shape)

    def run_program(self, program: SparseProgram, inputs: Array) -> ScaledColumns:
        weights = self.convert_array(program.terms.weights)
        outputs = program.evaluate_outputs(weights, inputs.astype(object), SUM_PRODUCT)
        return ScaledColumns(outputs, np.zeros(inputs.shape[1]))

    def multiply_rows(self, array: Array) -> ScaledColumns:
        return ScaledColumns(array.prod(0), np.zeros(array.shape[1]))

    def build_interpolation_rule(self, degree: int, is_real: bool) -> tuple[Array, Array]:
        step, indices = Fraction(2, max(degree, 1)), range(degree + 1)
        scale = step**degree * math.factorial(degree)
        points = make_object_array(1 - index * step for index in indices)
        weights = make_object_array((-1) ** k * math.comb(degree, k) / scale for k in indices)
        return self.convert_array(points), self.convert_array(weights)


type SparseFormat = FloatFormat | ObjectFormat

EXACT_FORMAT = ObjectFormat(operator.pos)
"""Integers, fractions and symbolic values. Booleans become integers."""
RESIDUE_FORMAT = ObjectFormat(Residue.from_number)


def get_number_types(values: Array) -> set[type]:
    """Return the Python types of the entries of `values`."""
    return set(map(type, values.flat[: None if values.dtype == object else 1].tolist()))


def has_type(values: Array, *types: type) -> bool:
    """Return whether any entry of `values` has one of the Python `types`."""
    return not get_number_types(values).isdisjoint(types)


def compute_reciprocals(array: Array, number_format: SparseFormat) -> Array:
    """Return 1 / `array`, which has no zeros. In the exact format, integers give fractions."""
    return (Fraction(1) if number_format is EXACT_FORMAT else 1) / array
