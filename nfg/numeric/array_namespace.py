"""Array libraries and their devices.

`ArrayNamespace.module` has the operations of the array API standard. The subclasses add what the
standard lacks: autograd, tracing, streams and device memory. No library is imported before one of
its arrays is seen.
"""

import functools
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from nfg.errors import InputError
from nfg.numeric.semirings import Semiring
from nfg.runtime.arrays import Array, DeviceArray, DType
from nfg.runtime.optional import import_optional

type Device = Any
"""A device object of PyTorch or CuPy, which are optional and untyped here."""

_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min", "logical_or": "any"}
_import_module = functools.cache(importlib.import_module)


@dataclass(frozen=True)
class ArrayNamespace:
    """An array library and one of its devices. This base class implements NumPy.

    >>> from nfg.numeric.semirings import MIN_SUM
    >>> namespace = ArrayNamespace.from_arrays([costs := np.array([[1.0, 5.0], [4.0, 2.0]])])
    >>> namespace.reduce_axis(MIN_SUM, namespace.multiply_arrays(MIN_SUM, costs, costs), 0)
    array([2., 4.])
    """

    device: Device = None
    name: ClassVar[str] = "numpy"
    module_name: ClassVar[str] = "numpy"
    array_type_name: ClassVar[str] = "ndarray"

    @staticmethod
    def from_arrays(values: Sequence[object]) -> "ArrayNamespace":
        """Return the namespace of `values`. NumPy arrays, lists and numbers mix with any other."""
        namespaces: list[ArrayNamespace] = []
        for name in _LIBRARIES.keys() & sys.modules.keys():
            library = _LIBRARIES[name]
            array_type = getattr(sys.modules[name], library.array_type_name, ())
            for value in values:
                is_own = type(value) is not np.ndarray and isinstance(value, array_type)
                if is_own and (namespace := library.from_array(value)) not in namespaces:
                    namespaces.append(namespace)
        if len(namespaces) > 1:
            names = " and in ".join(sorted(map(str, namespaces)))
            raise InputError(f"tables must be in one library and device, but some are in {names}")
        return namespaces[0] if namespaces else NUMPY

    @classmethod
    def from_array(cls, array: DeviceArray) -> "ArrayNamespace":
        """Return the namespace of `array`, which belongs to this library."""
        return cls(array.device)

    @staticmethod
    def from_device(device: Device) -> "ArrayNamespace":
        """Return PyTorch on `device`, such as "cuda:1". Raises `InputError` if it is unusable."""
        torch = import_optional("torch", f"the device {str(device)!r}")
        try:
            probe = torch.zeros(1, dtype=torch.float64, device=device)
            probe.item()
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"cannot use the device {str(device)!r}: {reason}") from None
        return _TorchNamespace(probe.device)

    def __str__(self) -> str:
        return self.name if self.device is None else f"{self.name} on {self.device}"

    @property
    def module(self) -> ModuleType:
        """The library's namespace of the array API standard."""
        return _import_module(self.module_name)

    def is_own_array(self, value: object) -> bool:
        """Return whether `value` is an array of this library."""
        return isinstance(value, getattr(sys.modules[self.name], self.array_type_name))

    def convert_array(self, values: DeviceArray, dtype: object = None) -> DeviceArray:
        """Return `values` on this device, in a `dtype` of this library, preserving gradients."""
        return self.module.asarray(values, dtype=dtype, device=self.device)

    def cast_array(self, values: DeviceArray, dtype: DTypeLike) -> DeviceArray:
        """Return `values` on this device, in the counterpart of the NumPy `dtype`."""
        return self.convert_array(values, getattr(self.module, np.dtype(dtype).name))

    def get_dtype(self, array: DeviceArray) -> DType:
        """Return the NumPy dtype of `array`. Half precision counts as single."""
        name = str(array.dtype).removeprefix("torch.")
        return np.dtype("float32" if name in ("float16", "bfloat16") else name)

    def list_precisions(self, dtype: DTypeLike) -> list[DType]:
        """Return `dtype`, followed by double precision if that is wider and is supported."""
        double = self.get_dtype(self.cast_array(np.empty(0), np.result_type(dtype, np.float64)))
        return list(dict.fromkeys([np.dtype(dtype), double]))

    def get_widest_float(self) -> DType:
        """Return float64, or float32 if the library has nothing wider."""
        return self.list_precisions(np.float32)[-1]

    def to_numpy(self, array: DeviceArray) -> Array:
        """Return the values of a concrete `array` in host memory."""
        return np.asarray(array)

    def split_array(self, array: DeviceArray, lengths: Sequence[int]) -> Sequence[DeviceArray]:
        """Split `array` into parts of `lengths` in one call, which has one backward step."""
        return self.module.split(array, np.cumsum(lengths)[:-1].tolist())

    def stop_gradient(self, array: DeviceArray) -> DeviceArray:
        """Return `array` as a constant for differentiation."""
        return array

    def requires_gradient(self, array: DeviceArray) -> bool:
        """Return whether operations on `array` may be recorded for differentiation."""
        return False

    def is_traced(self, array: DeviceArray) -> bool:
        """Return whether JAX traces `array`, so that a host copy of it would be a constant."""
        return False

    def is_concrete(self, array: DeviceArray) -> bool:
        """Return whether `array` has values. Under `jax.jit` and `jax.vmap` it has none."""
        return not (self.is_traced(array) and self.is_traced(self.stop_gradient(array)))

    def needs_gradient_at_zero(self, weights: DeviceArray) -> bool:
        """Return whether a weight of 0 may need a gradient, which its logarithm would lose."""
        if not self.requires_gradient(weights):
            return False
        return not self.is_concrete(weights) or bool((weights == 0).any())

    def call_with_checkpoint[T](
        self, function: Callable[[DeviceArray], T], array: DeviceArray
    ) -> T:
        """Return `function(array)`, whose intermediate values are recomputed for its gradient."""
        return function(array)

    def raise_if(self, condition: DeviceArray, error: Exception) -> None:
        """Raise `error` if `condition` is true: now, or under `jax.jit` when the program runs."""
        if condition:
            raise error

    def get_free_bytes(self) -> float | None:
        """Return the free memory of a GPU, or None for the host or if it is unknown."""
        return None

    def get_cuda_stream(self) -> tuple[int, int] | None:
        """Return the index of the CUDA device and the address of its current stream, if any."""
        return None

    def use_device(self) -> AbstractContextManager[object]:
        """Return a context in which the library computes on this device."""
        return nullcontext()

    def multiply_arrays(
        self, semiring: Semiring, left: DeviceArray, right: DeviceArray
    ) -> DeviceArray:
        """Return the elementwise product in `semiring`."""
        return semiring.multiply(left, right)

    def add_arrays(self, semiring: Semiring, left: DeviceArray, right: DeviceArray) -> DeviceArray:
        """Return the elementwise sum in `semiring` of two arrays of one shape."""
        return semiring.add(left, right)

    def reduce_axis(self, semiring: Semiring, array: DeviceArray, axis: int) -> DeviceArray:
        """Return the sum in `semiring` along `axis`, which is not empty."""
        return semiring.add.reduce(array, axis)

    def compute_log(self, weights: DeviceArray) -> DeviceArray:
        """Return the natural logarithms of `weights`. At 0 the gradient is 0, not NaN."""
        module, is_zero = self.module, weights == 0
        return module.where(is_zero, -math.inf, module.log(module.where(is_zero, 1, weights)))


class _DeviceNamespace(ArrayNamespace):
    """A library that has the built-in semirings through the array API, and no ufuncs."""

    def multiply_arrays(
        self, semiring: Semiring, left: DeviceArray, right: DeviceArray
    ) -> DeviceArray:
        if semiring.multiply is np.logical_and:
            return left & right
        return left * right if semiring.scales else left + right

    def add_arrays(self, semiring: Semiring, left: DeviceArray, right: DeviceArray) -> DeviceArray:
        if semiring.add is np.logaddexp:
            return self.reduce_axis(semiring, self.module.stack([left, right]), 0)
        return getattr(self.module, semiring.add.__name__)(left, right)

    def reduce_axis(self, semiring: Semiring, array: DeviceArray, axis: int) -> DeviceArray:
        module = self.module
        if semiring.add is not np.logaddexp:
            return getattr(module, _REDUCTIONS[semiring.add.__name__])(array, axis=axis)
        array = module.moveaxis(array, axis, 0)
        largest = module.max(self.stop_gradient(array), axis=0)
        largest = module.where(largest == -math.inf, 0, largest)
        return self.compute_log(module.exp(array - largest).sum(0)) + largest


class _TorchNamespace(_DeviceNamespace):
    name, module_name, array_type_name = "torch", "array_api_compat.torch", "Tensor"

    @classmethod
    def from_array(cls, array: DeviceArray) -> ArrayNamespace:
        """Raise `InputError` if the values of `array` cannot be read, as the range checks need."""
        torch = sys.modules["torch"]
        if array.layout != torch.strided or array.is_nested:
            raise InputError(
                "a sparse or nested tensor cannot be a table; convert it with to_dense()"
            )
        if array.is_meta:
            raise InputError("a tensor on the device 'meta' has no values")
        if torch._C._are_functorch_transforms_active():
            raise InputError(
                "the transforms of torch.func hide the values of tensors; use torch.autograd for "
                "gradients, and rows of evidence or likelihoods instead of vmap"
            )
        return cls(array.device)

    def convert_array(self, values: DeviceArray, dtype: object = None) -> DeviceArray:
        # A tensor that shared the memory of a NumPy array would need it to be writable.
        values = values if self.is_own_array(values) else np.array(values, order="C")
        return self.module.as_tensor(values, dtype=dtype, device=self.device)

    def to_numpy(self, array: DeviceArray) -> Array:
        return self.cast_array(array.detach(), self.get_dtype(array)).numpy(force=True)

    def split_array(self, array: DeviceArray, lengths: Sequence[int]) -> Sequence[DeviceArray]:
        return array.split(list(lengths))

    def stop_gradient(self, array: DeviceArray) -> DeviceArray:
        return array.detach()

    def requires_gradient(self, array: DeviceArray) -> bool:
        return array.requires_grad and self.module.is_grad_enabled()

    def call_with_checkpoint[T](
        self, function: Callable[[DeviceArray], T], array: DeviceArray
    ) -> T:
        from torch.utils.checkpoint import checkpoint

        return checkpoint(function, array, use_reentrant=False, preserve_rng_state=False)

    def get_free_bytes(self) -> float | None:
        if self.device.type != "cuda":
            return None
        cuda = sys.modules["torch"].cuda
        cached_bytes = cuda.memory_reserved(self.device) - cuda.memory_allocated(self.device)
        return cuda.mem_get_info(self.device)[0] + cached_bytes

    def get_cuda_stream(self) -> tuple[int, int] | None:
        if self.device.type != "cuda":
            return None
        return self.device.index, sys.modules["torch"].cuda.current_stream(self.device).cuda_stream


class _JaxNamespace(_DeviceNamespace):
    name, module_name, array_type_name = "jax", "jax.numpy", "Array"

    @classmethod
    def from_array(cls, array: DeviceArray) -> ArrayNamespace:
        return cls()

    def cast_array(self, values: DeviceArray, dtype: DTypeLike) -> DeviceArray:
        """Use single precision unless 64-bit types are enabled."""
        return self.convert_array(values, sys.modules["jax"].dtypes.canonicalize_dtype(dtype))

    def to_numpy(self, array: DeviceArray) -> Array:
        concrete = self.stop_gradient(array) if self.is_traced(array) else array
        return np.asarray(concrete, self.get_dtype(array))

    def stop_gradient(self, array: DeviceArray) -> DeviceArray:
        return sys.modules["jax"].lax.stop_gradient(array)

    def is_traced(self, array: DeviceArray) -> bool:
        return isinstance(array, sys.modules["jax"].core.Tracer)

    def requires_gradient(self, array: DeviceArray) -> bool:
        return self.is_traced(array)

    def call_with_checkpoint[T](
        self, function: Callable[[DeviceArray], T], array: DeviceArray
    ) -> T:
        return sys.modules["jax"].checkpoint(function)(array)

    def raise_if(self, condition: DeviceArray, error: Exception) -> None:
        check_condition = functools.partial(super().raise_if, error=error)
        if self.is_concrete(condition):
            check_condition(condition)
        else:
            sys.modules["jax"].debug.callback(check_condition, condition)

    def get_free_bytes(self) -> float | None:
        statistics = sys.modules["jax"].local_devices()[0].memory_stats()
        return statistics["bytes_limit"] - statistics["bytes_in_use"] if statistics else None


class _CupyNamespace(_DeviceNamespace):
    name, module_name = "cupy", "array_api_compat.cupy"

    def to_numpy(self, array: DeviceArray) -> Array:
        return self.cast_array(array, self.get_dtype(array)).get()

    def get_free_bytes(self) -> float | None:
        return self.device.mem_info[0] + sys.modules["cupy"].get_default_memory_pool().free_bytes()

    def get_cuda_stream(self) -> tuple[int, int] | None:
        return self.device.id, sys.modules["cupy"].cuda.get_current_stream().ptr

    def use_device(self) -> AbstractContextManager[object]:
        return self.device


NUMPY = ArrayNamespace()
_LIBRARIES = {library.name: library for library in (_TorchNamespace, _JaxNamespace, _CupyNamespace)}
