"""Strided views of flat arrays, in any array library."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nfg.numeric.array_namespace import ArrayNamespace
from nfg.runtime.arrays import DeviceArray, Ints

MAX_DEVICE_AXES = 24
"""No array is given more axes than this, which is the limit of some GPU kernels."""

type Layout = dict[int, int]
"""The stride of each label of a tensor."""


class View(NamedTuple):
    """The entries of a flat array along axes of `sizes` and `strides`, reshaped to `shape`."""

    sizes: list[int]
    strides: list[int]
    shape: list[int]

    @classmethod
    def from_layout(
        cls, layout: Layout, groups: Sequence[Sequence[int]], sizes: list[int]
    ) -> "View":
        """Return a view with an axis for each group of labels, of size 1 if `layout` lacks them."""
        view = cls([], [], [math.prod(sizes[x] for x in group if x in layout) for group in groups])
        for label in (x for group in groups for x in group if x in layout):
            size, stride = sizes[label], layout[label]
            if view.strides and view.strides[-1] == size * stride:
                view.sizes[-1], view.strides[-1] = view.sizes[-1] * size, stride
            else:
                view.sizes.append(size)
                view.strides.append(stride)
        return view

    def select_entries(self, namespace: ArrayNamespace, flat: DeviceArray) -> DeviceArray:
        """Return this view of `flat`. It is a copy if the library cannot express the strides."""
        if len(self.sizes) == 1 and self.strides[0] == 1 and len(flat) == self.sizes[0]:
            return flat.reshape(self.shape)
        if namespace.name == "numpy" and len(self.sizes) <= MAX_DEVICE_AXES:
            byte_strides = [stride * flat.itemsize for stride in self.strides]
            return np.ndarray(self.sizes, flat.dtype, flat, 0, byte_strides).reshape(self.shape)
        order, span = sorted(range(len(self.sizes)), key=self.strides.__getitem__), 1
        for axis in order:
            if self.strides[axis] != span or len(order) > MAX_DEVICE_AXES:
                outer, inner = map(namespace.convert_array, split_offsets(self.sizes, self.strides))
                return flat[outer[:, None] + inner].reshape(self.shape)
            span *= self.sizes[axis]
        flat = flat if len(flat) == span else flat[:span]
        if len(order) > 1:
            stored = flat.reshape([self.sizes[axis] for axis in reversed(order)])
            flat = namespace.module.moveaxis(stored, tuple(range(len(order))), tuple(order[::-1]))
        return flat.reshape(self.shape)


def compute_row_major_layout(labels: Sequence[int], sizes: list[int]) -> Layout:
    """Return the strides of a contiguous tensor whose `labels` are listed from the outermost."""
    layout, stride = {}, 1
    for label in reversed(labels):
        layout[label], stride = stride, stride * sizes[label]
    return layout


def split_offsets(sizes: list[int], strides: list[int]) -> tuple[Ints, Ints]:
    """Return two arrays of similar length whose outer sum lists the offsets along some axes."""
    outer, inner, total = np.zeros(1, np.int64), np.zeros(1, np.int64), math.prod(sizes)
    for size, stride in zip(sizes, strides, strict=True):
        outer_size = 1
        if len(inner) == 1:  # One axis may be divided between the two arrays.
            outer_size = math.gcd(size, 1 << (math.isqrt(total) // len(outer)).bit_length())
            outer_size = size if len(outer) * size <= math.isqrt(total) else outer_size
        outer = np.add.outer(outer, stride * (size // outer_size) * np.arange(outer_size)).ravel()
        inner = np.add.outer(inner, stride * np.arange(size // outer_size)).ravel()
    return outer, inner
