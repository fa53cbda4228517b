"""The entries of many tensors in one flat array, with their conversion and validation."""

import cmath
import numbers
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nfg.errors import InputError, RangeError
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.semirings import BOOLEAN, MAX_PRODUCT, SUM_PRODUCT, Semiring
from nfg.numeric.symbolic import is_noncommutative
from nfg.runtime.arrays import (
    Array,
    DeviceArray,
    DType,
    Ints,
    compute_offsets,
    concatenate_ranges,
    make_object_array,
)

FLOAT_DTYPES = set(map(np.dtype, (np.float32, np.float64, np.complex64, np.complex128)))

type TensorDescriber = Callable[[int], str]
"""Maps a tensor's index to its description in error messages, such as "operand 0"."""


def as_arrays(
    tables: Sequence[object], describe: TensorDescriber, namespace: ArrayNamespace = NUMPY
) -> list[DeviceArray]:
    """Convert each of `tables` to a NumPy array, unless it is an array of `namespace`."""
    arrays: list[DeviceArray] = []
    try:
        for table in tables:
            is_device_array = namespace is not NUMPY and namespace.is_own_array(table)
            array: DeviceArray = table if is_device_array else np.asarray(table)
            if array is not table and array.dtype == np.float64 and _has_wide_integer(array, table):
                array = np.array(table, object)
            arrays.append(array)
    except (TypeError, ValueError) as error:
        raise InputError(f"{describe(len(arrays))} is not a rectangular array: {error}") from None
    except RuntimeError:  # PyTorch raises it on converting a tensor that requires a gradient.
        raise InputError(
            f"{describe(len(arrays))} would lose its gradient in the conversion to NumPy; detach "
            "it, or if it is a list of tensors, combine them with torch.stack"
        ) from None
    return arrays


def copy_to_host(
    arrays: Sequence[DeviceArray], namespace: ArrayNamespace, purpose: str
) -> list[Array]:
    """Convert the result of `as_arrays` to NumPy. Raise `InputError` for a JAX tracer."""
    if any(namespace.is_own_array(array) and namespace.is_traced(array) for array in arrays):
        raise InputError(f"{purpose} cannot be traced by JAX")
    return [
        namespace.to_numpy(array) if namespace.is_own_array(array) else array for array in arrays
    ]


def find_common_dtype(
    arrays: Sequence[DeviceArray], describe: TensorDescriber, namespace: ArrayNamespace
) -> DType:
    """Return the dtype that `Tables.from_arrays` would choose for the result of `as_arrays`."""
    host_arrays = [
        np.empty(0, namespace.get_dtype(array)) if namespace.is_own_array(array) else array
        for array in arrays
    ]
    return np.dtype(_find_host_dtype(host_arrays, {array.dtype for array in host_arrays}, describe))


def flatten_as_floats(
    namespace: ArrayNamespace, array: DeviceArray, dtype: DTypeLike
) -> DeviceArray:
    """Return `array` as a flat array of `namespace`, with `dtype` from `FLOAT_DTYPES`."""
    if not namespace.is_own_array(array):
        device_dtype = namespace.get_dtype(namespace.cast_array(np.empty(0), dtype))
        try:
            with np.errstate(over="raise", under="raise"):
                array = array.astype(device_dtype)
        except FloatingPointError:
            raise RangeError(
                f"an entry is outside the range of {device_dtype}, which {namespace} uses"
            ) from None
    return namespace.module.ravel(namespace.cast_array(array, dtype))


def _has_wide_integer(array: Array, table: object) -> bool:
    """Return whether `array` rounds the integers of `table`, such as `[2**63, -1]`."""
    sizes = abs(array)
    if sizes.max(initial=0) < 2.0**53 or sizes[np.isfinite(sizes)].max(initial=0) < 2.0**53:
        return False
    entries = np.array(table, object).flat
    return all(isinstance(entry, int) or abs(entry) == np.inf for entry in entries)


def _has_rounded_integers(arrays: Sequence[Array], values: Array) -> bool:
    """Return whether `values`, the float64 concatenation of `arrays`, may round an integer."""
    if not (is_large := abs(values) >= 2.0**53).any():
        return False
    sizes = [array.size for array in arrays]
    is_integer = np.repeat([array.dtype.kind in "iu" for array in arrays], sizes)
    return bool((is_large & is_integer).any())


def extract_diagonal[T](table: Array, scope: Sequence[T]) -> tuple[Array, list[T]]:
    """Return a copy of `table` with one axis per distinct variable of `scope`, and its scope."""
    variables = list(dict.fromkeys(scope))
    axes = [variables.index(name) for name in scope]
    return np.array(np.einsum(table, axes, range(len(variables)))), variables


class Tables(NamedTuple):
    """Tensor t is stored in `values[starts[t] : stops[t]]`, in row-major order.

    The dtype of `values` is one of `FLOAT_DTYPES`, int64 or object.
    """

    values: Array
    starts: Ints
    stops: Ints

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array], describe: TensorDescriber) -> "Tables":
        """Copy `arrays` into one array, with a dtype that represents them all."""
        dtypes = {array.dtype for array in arrays} or {np.dtype(np.int64)}
        dtype: DType | type = next(iter(dtypes))
        if len(dtypes) > 1 or dtype not in FLOAT_DTYPES:
            dtype = _find_host_dtype(arrays, dtypes, describe)
        sizes = np.array([array.size for array in arrays], np.int64)
        values = np.concatenate(arrays or [np.empty(0)], axis=None, dtype=dtype, casting="unsafe")
        if values.dtype == np.float64 and len(dtypes) > 1 and _has_rounded_integers(arrays, values):
            values = np.concatenate(arrays, axis=None, dtype=object)
        if values.dtype == object:
            values = make_object_array(
                value.item() if isinstance(value, np.generic) else value for value in values
            )
        stops = sizes.cumsum()
        return cls(values, stops - sizes, stops)

    def select_tensors(self, tensors: Ints | slice) -> "Tables":
        """Return a contiguous copy of the tables with the indices `tensors`."""
        starts = self.starts[tensors]
        lengths = self.stops[tensors] - starts
        offsets = compute_offsets(lengths)
        return Tables(self.values[concatenate_ranges(starts, lengths)], offsets[:-1], offsets[1:])

    def raise_if_any(
        self,
        is_invalid: Array,
        reason: str,
        describe: TensorDescriber,
        error_type: type[Exception] = InputError,
    ) -> None:
        """Raise `error_type` with `reason` for the first value that `is_invalid` marks, if any."""
        if is_invalid.any():
            index = int(is_invalid.argmax())
            tensor = int(self.stops.searchsorted(index, "right"))
            location = f"entry {index - self.starts[tensor]} of {describe(tensor)}"
            raise error_type(f"{location} is {self.values[index]}, {reason}")

    def check_commutative(self, describe: TensorDescriber) -> None:
        """Raise `InputError` for a non-commutative entry: a contraction reorders its factors."""
        if self.values.dtype != object or set(map(type, self.values)) <= {int, float, Fraction}:
            return
        is_invalid = np.fromiter(map(is_noncommutative, self.values), bool)
        reason = "which is non-commutative; a contraction multiplies entries in any order"
        self.raise_if_any(is_invalid, reason, describe)

    def check_semiring(self, semiring: Semiring, describe: TensorDescriber) -> None:
        """Raise `InputError` for a value that is not an element of a built-in `semiring`."""
        values, reason = self.values, f"which is not an element of the {semiring.name} semiring"
        self.check_commutative(describe)
        if semiring.entries is None:
            return
        is_ordered = semiring not in (SUM_PRODUCT, BOOLEAN) and semiring.name != "polynomial"
        if values.dtype.kind == "c" and is_ordered:
            raise InputError(f"the {semiring.name} semiring needs real entries, not complex ones")
        if values.dtype == object:
            entry_type = numbers.Real if is_ordered else object
            has_wrong_type = np.array([not isinstance(value, entry_type) for value in values])
            self.raise_if_any(has_wrong_type, reason, describe)
            is_finite = np.array(
                [not isinstance(x, float | complex) or cmath.isfinite(x) for x in values], bool
            )
        else:
            is_finite = np.isfinite(values)
        if not is_finite.all():
            self.raise_if_any(~is_finite & (values != semiring.literals[0]), reason, describe)
        if semiring is MAX_PRODUCT:
            self.raise_if_any(values < 0, reason, describe)
        elif semiring.modulus and values.dtype != np.int64:
            self.raise_if_any(values % 1 != 0, reason, describe)


def _find_host_dtype(
    arrays: Sequence[Array], dtypes: set[DType], describe: TensorDescriber
) -> DType | type:
    """Return the dtype for all of `arrays`, whose distinct dtypes are `dtypes`."""
    if not all(dtype.char in "?bBhHiIlLqQefdFD" for dtype in dtypes):
        for index, array in enumerate(arrays):
            if array.dtype.char in "gG":
                raise InputError(f"{describe(index)} has extended precision; convert it to float64")
            if array.dtype.kind not in "biufc":
                for entry in array.flat:
                    if array.dtype != object or entry is None or isinstance(entry, str):
                        raise InputError(f"{describe(index)} holds {entry!r}, not a number")
        return object
    if any(dtype.kind in "fc" for dtype in dtypes):
        return np.result_type(np.float32, *dtypes)
    unsigned_arrays = (array for array in arrays if array.dtype == np.uint64)
    return object if any(array.max(initial=0) >= 2**63 for array in unsigned_arrays) else np.int64
