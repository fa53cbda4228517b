"""The structure of a contraction problem, in flat integer arrays."""

import itertools
from typing import NamedTuple

import numpy as np

from nfg.runtime.arrays import Array, Ints, compute_offsets
from nfg.runtime.jit import jitable, lazy_jit


class Network(NamedTuple):
    """Tensors as lists of integer labels from 0. A label may occur in any number of tensors."""

    label_offsets: Ints
    """Tensor t has the labels `labels[label_offsets[t] : label_offsets[t + 1]]`."""
    labels: Ints
    """The label of each port, which is one axis of one tensor."""
    sizes: Ints
    """The size of each label."""
    output: Ints
    """The labels that are not summed."""

    @property
    def tensor_count(self) -> int:
        """The number of input tensors."""
        return len(self.label_offsets) - 1

    def list_tensor_labels(self) -> list[list[int]]:
        """Return the labels of each tensor."""
        labels, offsets = self.labels.tolist(), self.label_offsets.tolist()
        return [labels[start:stop] for start, stop in itertools.pairwise(offsets)]


def squeeze_network(network: Network, observed: Ints) -> tuple[Network, Ints]:
    """Return the network to plan, and the stride of each of its ports in the row-major tables.

    The labels in `observed` and those of size 1 are removed. A label repeated within a tensor is
    listed once, with the stride of the diagonal. Labels are listed from the last axis to the first.
    """
    offsets = np.empty_like(network.label_offsets)
    labels, strides = np.empty_like(network.labels), np.empty_like(network.labels)
    last_ports = np.zeros(len(network.sizes), np.int64)
    last_ports[observed] = -1
    port_count = _squeeze_network(network, last_ports, offsets, labels, strides)
    squeezed = Network(offsets, labels[:port_count], network.sizes, network.output)
    return squeezed, strides[:port_count]


@lazy_jit
def _squeeze_network(
    network: Network, last_ports: Ints, offsets: Ints, labels: Ints, strides: Ints
) -> int:
    """Fill `offsets`, `labels` and `strides`, and return the port count.

    `last_ports[label]` is -1 for an observed label, and else 1 plus its last index in `labels`.
    """
    port_count = offsets[0] = 0
    for tensor in range(len(offsets) - 1):
        start, stop, stride = network.label_offsets[tensor], network.label_offsets[tensor + 1], 1
        for port in range(stop - 1, start - 1, -1):
            label = network.labels[port]
            if last_ports[label] > offsets[tensor]:
                strides[last_ports[label] - 1] += stride
            elif last_ports[label] >= 0 and network.sizes[label] > 1:
                labels[port_count], strides[port_count] = label, stride
                port_count += 1
                last_ports[label] = port_count
            stride *= network.sizes[label]
        offsets[tensor + 1] = port_count
    return port_count


def slice_network(network: Network, sliced: Ints) -> tuple[Network, Array]:
    """Return the squeezed `network` without the labels in `sliced`, and the mask of kept ports."""
    sizes = network.sizes.copy()
    sizes[sliced] = 1
    is_kept = sizes[network.labels] > 1
    offsets = compute_offsets(is_kept)[network.label_offsets]
    return Network(offsets, network.labels[is_kept], sizes, network.output), is_kept


@jitable
def compute_table_size(network: Network, tensor: int) -> float:
    """Return the entry count of `tensor`, as a float because an int64 could overflow."""
    size = 1.0
    for port in range(network.label_offsets[tensor], network.label_offsets[tensor + 1]):
        size *= network.sizes[network.labels[port]]
    return size


def find_components(offsets: Ints, labels: Ints, label_count: int) -> Ints:
    """Return the lowest label in the connected component of each of `label_count` labels.

    The labels in each group `labels[offsets[i] : offsets[i + 1]]` are connected.
    """
    parents = list(range(label_count))

    def find_root(label: int) -> int:
        while parents[label] != label:
            parents[label] = parents[parents[label]]
            label = parents[label]
        return label

    members = labels.tolist()
    for start, stop in itertools.pairwise(offsets.tolist()):
        roots = [find_root(label) for label in members[start:stop]]
        min_root = min(roots, default=0)
        for root in roots:
            parents[root] = min_root
    return np.array([find_root(label) for label in range(label_count)], np.int64)
