"""The number formats of the array back end: unscaled, with an exponent per tensor, or per entry.

Every scale factor is a constant power of two, so gradients pass through unchanged.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from nfg.backends.array_api import compiler
from nfg.backends.array_api.compiler import Operation
from nfg.backends.array_api.views import View
from nfg.backends.base import get_entry_scaled_dtype
from nfg.numeric.aliases import Entry
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.scaled import ScaledArray
from nfg.numeric.semirings import SUM_PRODUCT, Semiring
from nfg.runtime.arrays import Array, DeviceArray, DType
from nfg.runtime.deadline import check_deadline, get_deadline

OBJECT_BLOCK_ENTRIES = 1 << 12
"""Under a time limit, at most this many products of Python objects are formed at a time."""
MIN_KERNEL_ENTRIES = 1 << 14
"""A result with this many entries has work for enough of a GPU's threads."""

type Tensor = DeviceArray
"""A flat tensor in some format: a plain array, or a `ScaledArray`."""
type Kernel = Callable[[ArrayNamespace, Semiring, Operation, DeviceArray, DeviceArray], DeviceArray]
"""A function that computes an operation on two flat arrays in one launch."""
type Extremes = tuple[float, float]
"""The smallest and the largest magnitude of the entries that are not the semiring's zero."""


class ArrayFormat:
    """The `NumberFormat` of plain arrays, and the arithmetic that the scaled formats extend."""

    checkpoint_name = "Numbers"
    memory_factor = 1.0
    slowdown = 1.0
    """Its memory and time, relative to plain arrays."""
    is_plain = True
    """Whether an operation works on plain arrays, which BLAS or a kernel can take."""
    object_bytes = 0.0
    """For Python objects, the expected size of one beyond that of a small number."""

    def __init__(
        self,
        namespace: ArrayNamespace,
        semiring: Semiring,
        dtype: DTypeLike,
        kernel: Kernel | None = None,
    ) -> None:
        self.namespace, self.semiring = namespace, semiring
        self.dtype: DType = np.dtype(dtype)
        self.uses_blas = semiring is SUM_PRODUCT and namespace.name != "numpy" and self.is_plain
        self._kernel = kernel if self.is_plain else None
        self.min_matrix_terms = (32 if self._kernel else 8) if self.uses_blas else math.inf

    @property
    def semiring_name(self) -> str:
        return self.semiring.name

    @property
    def host_dtype(self) -> DType:
        return self.dtype if self.is_plain else get_entry_scaled_dtype(self.dtype)

    @property
    def zero(self) -> Entry:
        return self.semiring.zero

    @property
    def is_scaled(self) -> bool:
        return self.semiring.scales and self.dtype != object

    @property
    def program_key(self) -> float:
        return self.min_matrix_terms

    def add_on_host(self, total: Array, values: Array) -> Array:
        return self.semiring.add(total, values)

    def convert_inputs(self, flats: Sequence[DeviceArray]) -> list[Tensor]:
        """Return `flats`, which have one dtype, as tensors in this format."""
        if self.namespace.name == "numpy" or self.namespace.get_dtype(flats[0]) == self.dtype:
            return list(flats)
        return [self.namespace.cast_array(flat, self.dtype) for flat in flats]

    def to_scaled_array(self, tensor: Tensor) -> ScaledArray:
        """Return `tensor` as a mantissa and an exponent."""
        return tensor if isinstance(tensor, ScaledArray) else ScaledArray(tensor, 0)

    def multiply_tensors(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the elementwise product in the semiring."""
        return self.namespace.multiply_arrays(self.semiring, left, right)

    def add_tensors(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the elementwise sum in the semiring."""
        return self.namespace.add_arrays(self.semiring, left, right)

    def reduce_terms(self, terms: Tensor) -> Tensor:
        """Return the semiring sum of `terms` along axis 0."""
        return terms[0] if len(terms) == 1 else self.namespace.reduce_axis(self.semiring, terms, 0)

    def concatenate_tensors(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        """Concatenate `tensors` along `axis`."""
        return self.namespace.module.concat(tensors, axis=axis)

    def apply_operation(self, operation: Operation, tensors: Sequence[Tensor]) -> Tensor:
        """Return the flat result of `operation` on `tensors`."""
        namespace, uses_blas = self.namespace, operation.is_grouped and self.uses_blas
        requires_gradient = namespace.name != "numpy" and any(
            namespace.requires_gradient(x if self.is_plain else x.mantissa) for x in tensors
        )
        is_large = len(tensors) == 2 and operation.entry_count >= MIN_KERNEL_ENTRIES
        if self._kernel and is_large and not (uses_blas or requires_gradient):
            x, y = map(namespace.stop_gradient, tensors)
            return self._kernel(namespace, self.semiring, operation, x, y)
        operands = list(map(self._select_entries, operation.views, tensors))
        if self.dtype == object and get_deadline():
            return self._contract_in_blocks(operands).reshape(-1)
        if len(operands) == 1:
            return self._flatten_tensor(self.reduce_terms(operands[0]))
        x, y = operands
        if uses_blas:
            moveaxis = namespace.module.moveaxis
            return (moveaxis(x[..., 0], 0, 2) @ moveaxis(y[:, :, 0], 0, 1)).reshape(-1)
        chunk = operation.chunk_terms
        if operation.term_count <= chunk or (requires_gradient and not self.uses_blas):
            # Autograd would store every chunk, so chunks would save no memory.
            return self._flatten_tensor(self.reduce_terms(self.multiply_tensors(x, y)))
        total = self.reduce_terms(self.multiply_tensors(x[:chunk], y[:chunk]))
        for start in range(chunk, operation.term_count, chunk):
            check_deadline()
            if self.uses_blas and namespace.name == "torch" and chunk == 1:
                total.addcmul_(x[start], y[start])
            else:
                products = self.multiply_tensors(x[start : start + chunk], y[start : start + chunk])
                total = self.add_tensors(total, self.reduce_terms(products))
        return self._flatten_tensor(total)

    def _select_entries(self, view: View, tensor: Tensor) -> Tensor:
        return view.select_entries(self.namespace, tensor)

    def _flatten_tensor(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(-1)

    def _contract_in_blocks(self, operands: Sequence[Array]) -> Array:
        """Contract Python objects in blocks that are small enough between deadline checks.

        One operation on large integers or on symbols can take milliseconds.
        """
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        if math.prod(shape) <= OBJECT_BLOCK_ENTRIES:
            check_deadline()
            is_unary = len(operands) == 1
            return self.reduce_terms(operands[0] if is_unary else self.multiply_tensors(*operands))
        axis = max(range(len(shape)), key=shape.__getitem__)
        halves = (np.array_split(x, 2, axis) if x.shape[axis] > 1 else (x, x) for x in operands)
        first, second = map(self._contract_in_blocks, zip(*halves, strict=True))
        return (
            np.concatenate([first, second], axis - 1) if axis else self.add_tensors(first, second)
        )


def find_extremes(namespace: ArrayNamespace, flat: DeviceArray, zero: float = 0) -> Extremes:
    """Return the extremes of `flat` apart from `zero`, or (1, 1) if it has no other entry.

    The largest is not finite if some entry is not.
    """
    module, flat = namespace.module, namespace.stop_gradient(flat)
    if len(flat) > compiler.CHUNK_ENTRIES and namespace.get_dtype(flat).kind == "f":
        smallest, largest = float(flat.min()), float(flat.max())
        if 0 < smallest <= largest < math.inf:
            return smallest, largest
    length, extremes = max(compiler.CHUNK_ENTRIES, len(flat) // 16), []
    for start in range(0, len(flat), length):
        magnitudes, is_zero = (
            abs(flat[start : start + length]),
            flat[start : start + length] == zero,
        )
        extremes.append(module.where(is_zero, math.inf, magnitudes).min())
        extremes.append(module.where(is_zero, 0, magnitudes).max())
    minima, maxima = namespace.to_numpy(module.stack(extremes)).reshape(-1, 2).T
    return (float(minima.min()), float(maxima.max())) if maxima.any() else (1, 1)


@dataclass(frozen=True, eq=False)
class _BoundedTensor(ScaledArray):
    """A tensor whose nonzero mantissas are between 2 ** low and 2 ** high in magnitude."""

    low: int
    high: int

    def __getitem__(self, index: object) -> "_BoundedTensor":
        return _BoundedTensor(self.mantissa[index], self.exponent, self.low, self.high)


def _compute_exponent_bounds(extremes: Extremes) -> tuple[int, int]:
    return math.frexp(extremes[0])[1] - 1, math.frexp(extremes[1])[1]


class TensorScaledFormat(ArrayFormat):
    """One exponent for each tensor. Raises `FloatingPointError` if that is not enough.

    Bounds are propagated on the host, so the device is synchronized only when they no longer prove
    a step safe. `input_extremes` are those of all inputs together.
    """

    checkpoint_name = "Rescaled"

    def __init__(
        self,
        namespace: ArrayNamespace,
        semiring: Semiring,
        dtype: DType,
        kernel: Kernel | None,
        input_extremes: Extremes,
        requires_gradient: bool,
    ) -> None:
        super().__init__(namespace, semiring, dtype, kernel)
        limits = np.finfo(dtype)
        self._input_bounds = _compute_exponent_bounds(input_extremes)
        self._max_exponent = limits.maxexp - limits.nmant - 12
        if requires_gradient:  # A gradient is a probability over a value, and needs the other half.
            self._max_exponent //= 2

    def convert_inputs(self, flats: Sequence[DeviceArray]) -> list[Tensor]:
        return [_BoundedTensor(x, 0, *self._input_bounds) for x in super().convert_inputs(flats)]

    def apply_operation(self, operation: Operation, tensors: Sequence[Tensor]) -> _BoundedTensor:
        for _ in range(2):
            low, high = sum(x.low for x in tensors), sum(x.high for x in tensors)
            high += (operation.term_count - 1).bit_length()
            if -self._max_exponent <= low and high <= self._max_exponent:
                mantissa = super().apply_operation(operation, [x.mantissa for x in tensors])
                return _BoundedTensor(mantissa, sum(x.exponent for x in tensors), low, high)
            tensors = [self._center_tensor(tensor) for tensor in tensors]
        raise FloatingPointError

    def _center_tensor(self, tensor: _BoundedTensor) -> _BoundedTensor:
        """Measure `tensor`, and scale it if its range is far from being centered on 1."""
        low, high = _compute_exponent_bounds(find_extremes(self.namespace, tensor.mantissa))
        if abs(shift := (low + high) // 2) <= self._max_exponent // 16:
            return _BoundedTensor(tensor.mantissa, tensor.exponent, low, high)
        shift = max(-self._max_exponent, min(shift, self._max_exponent))
        mantissa = tensor.mantissa * 2.0**-shift
        return _BoundedTensor(mantissa, tensor.exponent + shift, low - shift, high - shift)


class EntryScaledFormat(ArrayFormat):
    """An exponent for each entry. It never reads a value on the host, so JAX can trace it.

    A zero keeps the exponent that it would have if it were 1, and with that its derivative.
    """

    checkpoint_name = "Widened"
    memory_factor = 8.0
    slowdown = 10.0
    is_plain = False

    def convert_inputs(self, flats: Sequence[DeviceArray]) -> list[Tensor]:
        if isinstance(flats[0], ScaledArray):
            return list(flats)
        namespace, lengths = self.namespace, [len(flat) for flat in flats]
        joined = self.normalize_entries(namespace.module.concat(super().convert_inputs(flats)), 0)
        parts = (namespace.split_array(x, lengths) for x in (joined.mantissa, joined.exponent))
        return list(map(ScaledArray, *parts))

    def normalize_entries(self, values: DeviceArray, exponent: DeviceArray) -> ScaledArray:
        """Return `values * 2 ** exponent` with mantissas in [0.5, 1), unless they are subnormal."""
        namespace, magnitudes = self.namespace, abs(self.namespace.stop_gradient(values))
        shift = namespace.cast_array(namespace.module.frexp(magnitudes)[1], np.int64)
        shift = shift.clip(-self._max_shift, self._max_shift)
        return ScaledArray(values * self._compute_power(-shift), shift + exponent)

    def apply_exponent(self, values: DeviceArray, exponent: DeviceArray) -> DeviceArray:
        """Return `values * 2 ** exponent`, even if the power by itself is out of range."""
        half = exponent // 2
        return values * self._compute_power(half) * self._compute_power(exponent - half)

    def concatenate_tensors(self, tensors: Sequence[ScaledArray], axis: int = 0) -> ScaledArray:
        mantissa = super().concatenate_tensors([x.mantissa for x in tensors], axis)
        return ScaledArray(
            mantissa, super().concatenate_tensors([x.exponent for x in tensors], axis)
        )

    def multiply_tensors(self, left: ScaledArray, right: ScaledArray) -> ScaledArray:
        return ScaledArray(left.mantissa * right.mantissa, left.exponent + right.exponent)

    def add_tensors(self, left: ScaledArray, right: ScaledArray) -> ScaledArray:
        return self.reduce_terms(self.concatenate_tensors([left[None], right[None]]))

    def reduce_terms(self, terms: ScaledArray) -> ScaledArray:
        module, mantissa, exponent = self.namespace.module, terms.mantissa, terms.exponent
        if len(mantissa) == 1:
            return self.normalize_entries(mantissa[0], exponent[0])
        is_negligible = (mantissa == 0) & (mantissa != 0).any(0)
        exponents = module.where(is_negligible, module.min(exponent, axis=0), exponent)
        largest = module.max(exponents, axis=0)
        total = super().reduce_terms(mantissa * self._compute_power(exponent - largest))
        return self.normalize_entries(total, largest)

    @property
    def _max_shift(self) -> int:
        return -int(np.finfo(self.dtype).minexp)

    def _compute_power(self, exponent: DeviceArray) -> DeviceArray:
        real_dtype = np.finfo(self.dtype).dtype
        return 2.0 ** self.namespace.cast_array(exponent.clip(None, self._max_shift), real_dtype)

    def _select_entries(self, view: View, tensor: ScaledArray) -> ScaledArray:
        return tensor.map_arrays(lambda array: view.select_entries(self.namespace, array))

    def _flatten_tensor(self, tensor: ScaledArray) -> ScaledArray:
        return tensor.map_arrays(super()._flatten_tensor)
