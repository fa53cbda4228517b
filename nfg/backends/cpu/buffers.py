"""Reads the data addresses of many NumPy arrays without a Python call for each.

The kernel reads the fields of `PyArrayObject`, whose layout is part of NumPy's stable ABI, and the
items of a CPython tuple. A test fails if either layout changes.
"""

import numpy as np

from nfg.planning.network import Network
from nfg.runtime.arrays import DType, Ints, Records
from nfg.runtime.jit import lazy_jit
from nfg.runtime.jit.intrinsics import as_pointer

_HEADER_WORDS = object.__basicsize__ // 8
# The word offsets of ob_type, data, nd, dimensions, strides, base, descr and flags.
_TYPE, _DATA, _RANK, _SHAPE, _, _, _DTYPE, _FLAGS = range(_HEADER_WORDS - 1, _HEADER_WORDS + 7)
_CONTIGUOUS_AND_ALIGNED = 0x101
_INT32_MASK = 0xFFFFFFFF


def bind_arrays(arrays: tuple[object, ...], dtype: DType, network: Network, slots: Records) -> bool:
    """Store the address and the entry count of `arrays[i]` in `slots[i]`.

    Returns False unless every item is an aligned, C-contiguous `ndarray` that has `dtype` and the
    shape of its tensor in `network`.
    """
    return len(arrays) == network.tensor_count and _bind_arrays(
        id(arrays) + tuple.__basicsize__,
        id(np.ndarray),
        id(dtype),
        network.label_offsets,
        network.labels,
        network.sizes,
        slots,
    )


@lazy_jit
def _bind_arrays(
    items_address: int,
    type_address: int,
    dtype_address: int,
    label_offsets: Ints,
    labels: Ints,
    sizes: Ints,
    slots: Records,
) -> bool:
    for tensor in range(len(label_offsets) - 1):
        fields = as_pointer(as_pointer(items_address, 0)[tensor], 0)
        rank = label_offsets[tensor + 1] - label_offsets[tensor]
        if fields[_TYPE] != type_address or fields[_DTYPE] != dtype_address:
            return False
        if fields[_RANK] & _INT32_MASK != rank or ~fields[_FLAGS] & _CONTIGUOUS_AND_ALIGNED:
            return False
        shape, entry_count = as_pointer(fields[_SHAPE], 0), 1
        for axis in range(rank):
            if shape[axis] != sizes[labels[label_offsets[tensor] + axis]]:
                return False
            entry_count *= shape[axis]
        slots[tensor].address, slots[tensor].entries = fields[_DATA], entry_count
    return True
