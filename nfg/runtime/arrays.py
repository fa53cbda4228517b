"""Array type aliases, and constructors of small index arrays."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]
"""A NumPy array whose dtype is known only at run time."""
type DType = np.dtype[Any]
type Ints = NDArray[np.int64]
type Floats = NDArray[np.float64]
type DeviceArray = Any
"""An array of NumPy, PyTorch, JAX or CuPy. The last three are optional, and share no base class."""
type Records = Array
"""An array whose dtype is from `make_record_dtype`."""

MAX_AXES = 64
"""The maximum number of axes of a NumPy array."""


def make_record_dtype(**fields: type) -> DType:
    """Return a structured dtype whose `fields` are attributes in both Python and Numba."""
    assert not fields.keys() & dir(np.record), "an attribute of np.record would shadow a field"
    return np.dtype((np.record, list(fields.items())), align=True)


def make_object_array(values: Iterable[object]) -> Array:
    """Return a 1-D object array of `values`, in which a tuple or a list is a single entry."""
    return np.fromiter(values, object)


def make_filled_array(shape: Sequence[int], value: object, dtype: DTypeLike) -> Array:
    """Return an array of `shape` and `dtype` whose entries are all `value`, even a tuple."""
    array = np.empty(shape, dtype)
    array.fill(value)
    return array


def compute_offsets(lengths: Sequence[int] | Array) -> Ints:
    """Return the exclusive prefix sum of `lengths`, with the total appended."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return the concatenation of `range(start, start + length)` over `starts` and `lengths`."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
