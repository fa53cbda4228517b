"""Numbers that carry their own exponent, for results outside the range of float64."""

import contextlib
import decimal
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nfg.errors import RangeError
from nfg.runtime.arrays import Array, DeviceArray, Floats

ZERO_EXPONENT = -(1 << 60)
"""The exponent that kernels give to 0: below any other, yet safe to add to itself."""
CONVERSION_CHUNK_ENTRIES = 1 << 13
"""The entries that `convert_if_in_range` converts at a time."""

_LN2 = Fraction(decimal.Context(50).ln(2))


@dataclass(frozen=True, eq=False)
class ScaledArray:
    """The array `mantissa * 2 ** exponent`, in any array library and not necessarily normalized."""

    mantissa: DeviceArray
    exponent: DeviceArray
    """One number for all entries, or an array that broadcasts against `mantissa`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return tuple(getattr(self.mantissa, "shape", ()))

    def map_arrays(self, function: Callable[[DeviceArray], DeviceArray]) -> "ScaledArray":
        """Apply an indexing or reshaping `function` to the mantissa and to an exponent array."""
        is_shared = not getattr(self.exponent, "ndim", 0)
        exponent = self.exponent if is_shared else function(self.exponent)
        return ScaledArray(function(self.mantissa), exponent)

    def __getitem__(self, index: object) -> "ScaledArray":
        return self.map_arrays(lambda array: array[index])


@dataclass(frozen=True, eq=False)
class Scaled(ScaledArray):
    """A number, or a NumPy array of numbers, equal to `mantissa * 2 ** exponent`.

    A contraction returns one instead of a result that float64 would turn into inf or 0.
    `Scaled.of` accepts ordinary results too, for code that must handle both.

    Attributes:
        mantissa: 0, or a value whose larger part, real or imaginary, has a magnitude in [0.5, 1).
        exponent: An integer for each entry.

    Examples:
        >>> z = Scaled.of(-3.0, exponent=2000)
        >>> z
        Scaled(-3.44439208582e+602)
        >>> print(z.log10_abs().round(6), z.phase)
        602.537113 -1.0
    """

    @classmethod
    def of(cls, value: object, exponent: int | Array = 0) -> "Scaled":
        """Return `value * 2 ** exponent`.

        Args:
            value: A number of any size, an array of them, or a `Scaled`.
            exponent: An integer, or one for each entry.

        Returns:
            The normalized value.
        """
        if isinstance(value, Scaled):
            value, exponent = value.mantissa, value.exponent + exponent
        values = np.asarray(value)
        if values.dtype == object:
            with contextlib.suppress(OverflowError, TypeError):  # Most exact numbers fit float64.
                if not values[abs(floats := values.astype(float)) < 1e-300].any():
                    values = floats
        if values.dtype == object:
            parts = np.array([*map(_split_exponent, values.flat)]).reshape(*values.shape, 2)
            values, exponent = parts[..., 0], parts[..., 1].real.astype(np.int64) + exponent
        values = values.astype(np.result_type(values, np.float64), copy=False)
        shift = np.frexp(np.maximum(abs(values.real), abs(values.imag)))[1].astype(np.int64)
        return cls(_apply_exponent(values, -shift), np.where(values == 0, 0, shift + exponent)[()])

    @classmethod
    def exp(cls, logarithm: ArrayLike) -> "Scaled":
        """Return e to the power `logarithm`.

        Args:
            logarithm: A real number or array.

        Returns:
            The power, which is 0 for -inf.

        Raises:
            RangeError: If its exponent needs more than 60 bits.
        """
        logs = np.asarray(logarithm, np.float64)
        exponent = np.floor(np.where(logs == -np.inf, 0, logs) / math.log(2))
        if np.any(abs(exponent) >= -ZERO_EXPONENT):
            raise RangeError("the exponent of Z does not fit in 60 bits; use log_partition")
        remainder, is_large = np.asarray(logs - exponent * math.log(2)), abs(exponent) > 1 << 14
        if is_large.any():  # For those entries, the subtraction in floats has lost digits.
            distinct, first_indices, inverse = np.unique(logs[is_large], True, True)
            pairs = zip(distinct.tolist(), exponent[is_large][first_indices].tolist(), strict=True)
            remainders = np.array([float(Fraction(x) - int(k) * _LN2) for x, k in pairs])
            remainder[is_large] = remainders[inverse]
        return cls.of(np.exp(remainder), exponent.astype(np.int64))

    @classmethod
    def stack(cls, values: Iterable[object]) -> "Scaled":
        """Stack results along a new first axis.

        Args:
            values: Numbers, arrays or `Scaled` values of one shape.

        Returns:
            One value with an additional axis.
        """
        parts = [cls.of(value) for value in values]
        return cls(np.array([x.mantissa for x in parts]), np.array([x.exponent for x in parts]))

    def times(self, other: "Scaled") -> "Scaled":
        """Multiply elementwise.

        Args:
            other: A value whose shape broadcasts with this one.

        Returns:
            The product.
        """
        return Scaled.of(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def plus(self, other: "Scaled", add: Callable[[Array, Array], Array] = np.add) -> "Scaled":
        """Add elementwise.

        Args:
            other: A value whose shape broadcasts with this one.
            add: The addition of mantissas that have one exponent, such as `np.maximum`.

        Returns:
            The sum.
        """
        exponents = (np.where(x.mantissa, x.exponent, ZERO_EXPONENT) for x in (self, other))
        exponent = np.maximum(*exponents)
        with np.errstate(under="ignore"):
            terms = (_apply_exponent(x.mantissa, x.exponent - exponent) for x in (self, other))
            return Scaled.of(add(*terms), exponent)

    def relative(self, axis: int | tuple[int, ...] | None) -> Array:
        """Drop a common exponent.

        Args:
            axis: The axes along which ratios are preserved, or None for all.

        Returns:
            Floats in the same ratios, of which the largest is near 1.
        """
        exponents = np.where(self.mantissa, self.exponent, np.min(self.exponent, initial=0))
        return _apply_exponent(self.mantissa, exponents - exponents.max(axis, keepdims=True))

    @property
    def phase(self) -> Array:
        """The value over its modulus: the sign of a real number, and 0 for 0."""
        return np.sign(self.mantissa)

    def log_abs(self) -> Floats:
        """Return the natural logarithm of the modulus, which is -inf for 0."""
        with np.errstate(divide="ignore"):
            return np.log(2 * abs(self.mantissa)) + (self.exponent - 1) * math.log(2)

    def log10_abs(self) -> Floats:
        """Return the base-10 logarithm of the modulus."""
        return self.log_abs() / math.log(10)

    def narrow(self, dtype: DTypeLike | None = np.float64) -> "Array | Scaled":
        """Convert to ordinary floats if that loses nothing.

        Args:
            dtype: The preferred precision. float64 is used if it has too little range.

        Returns:
            A NumPy scalar or array, or this value if float64 has too little range.
        """
        for precision in (dtype, np.float64):
            limits = np.finfo(np.result_type(precision))
            if np.all((limits.minexp < self.exponent) & (self.exponent < limits.maxexp)):
                min_dtype = np.complex64 if np.iscomplexobj(self.mantissa) else np.float32
                floats = _apply_exponent(self.mantissa, self.exponent)
                return floats.astype(np.result_type(limits.dtype, min_dtype))
        with np.errstate(all="ignore"):
            floats = _apply_exponent(self.mantissa, self.exponent)
            is_exact = np.all(_apply_exponent(floats, -self.exponent) == self.mantissa)
        return floats if is_exact else self

    def __getitem__(self, index: object) -> "Scaled":
        return Scaled(self.mantissa[index], self.exponent[index])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        floats = self.narrow()
        if floats is self:
            raise RangeError(
                f"{self!r} is outside the range of float64; "
                "use its log_abs() and phase, or its mantissa and exponent"
            )
        return np.asarray(floats, dtype)

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def __bool__(self) -> bool:
        return bool(self.mantissa)

    def __str__(self) -> str:
        if self.shape:
            positions = np.arange(self.mantissa.size).reshape(self.shape)
            format_entry = lambda index: str(self[np.unravel_index(index, self.shape)])  # noqa: E731
            return np.array2string(positions, separator=", ", formatter={"int": format_entry})
        real = _format_decimal(self.mantissa.real, self.exponent)
        if np.iscomplexobj(self.mantissa):
            return f"{real}{_format_decimal(self.mantissa.imag, self.exponent, '+')}j"
        return real

    def __repr__(self) -> str:
        return f"Scaled({self})"


def convert_if_in_range(
    values: DeviceArray, exponent: DeviceArray, dtype: DTypeLike | None
) -> "DeviceArray | Scaled":
    """Return `Scaled.of(values, exponent).narrow(dtype)`. This may overwrite its arguments.

    A large array is converted in chunks, which needs little more memory than its result.
    """
    if np.size(values) <= CONVERSION_CHUNK_ENTRIES:
        return Scaled.of(values, exponent).narrow(dtype)
    if values.dtype == dtype and not np.any(exponent):
        return values

    def iterate_chunks(*results: Array) -> np.nditer:
        modes: Any = [["readonly"]] * 2 + [["writeonly"]] * len(results)
        flags: Any = ["external_loop", "buffered"]  # NumPy types both as lists of literals.
        return np.nditer(
            [values, exponent, *results], flags, modes, buffersize=CONVERSION_CHUNK_ENTRIES
        )

    dtypes = {getattr(Scaled.of(*chunk).narrow(dtype), "dtype", None) for chunk in iterate_chunks()}
    is_in_range = not any(result_dtype is None for result_dtype in dtypes)
    result_dtype = np.result_type(*dtypes) if is_in_range else np.result_type(values, np.float64)
    results = [values if values.dtype == result_dtype else np.empty_like(values, result_dtype)]
    if not is_in_range:
        results.append(exponent if np.ndim(exponent) else np.empty_like(values, np.int64))
    with iterate_chunks(*results) as chunks:
        for chunk in chunks:
            scaled = Scaled.of(*chunk[:2])
            chunk[2][:] = scaled.narrow(result_dtype) if is_in_range else scaled.mantissa
            if not is_in_range:
                chunk[3][:] = scaled.exponent
    return results[0] if is_in_range else Scaled(*results)


def _format_decimal(mantissa: float, exponent: int, sign: str = "") -> str:
    """Format `mantissa * 2 ** exponent` with twelve decimal digits."""
    with decimal.localcontext(prec=30, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN) as context:
        value = decimal.Decimal(mantissa) * decimal.Decimal(2) ** int(exponent)
        context.prec = 12
        value = value.normalize()
    return format(value, sign + ("f" if -5 < value.adjusted() < 12 else "e"))


def _split_exponent(number: complex | Fraction) -> tuple[complex, int]:
    """Return a mantissa and an exponent for an integer or a fraction of any size."""
    if isinstance(number, float | complex):
        return number, 0
    ratio = Fraction(number)
    exponent = ratio.numerator.bit_length() - ratio.denominator.bit_length()
    return float(ratio / Fraction(2) ** exponent), exponent


def _apply_exponent(value: DeviceArray, exponent: DeviceArray) -> DeviceArray:
    exponent = np.clip(exponent, -5000, 5000).astype(np.int32)
    if not np.iscomplexobj(value):
        return np.ldexp(value, exponent)
    result = np.empty_like(value)
    result.real, result.imag = np.ldexp(value.real, exponent), np.ldexp(value.imag, exponent)
    return result[()]
