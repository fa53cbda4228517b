"""Label sets as rows of 64-bit words, laid out so that population counts give a tensor's size."""

from typing import NamedTuple

import numpy as np

from nfg.planning.network import Network
from nfg.runtime.arrays import Ints

LOG_SIZE_SCALE = 1024
"""A weight is the base-2 logarithm of a size times this, rounded to an integer."""


class BitsetLayout(NamedTuple):
    """An assignment of labels to bits, in which all labels in one word have the same size."""

    bits: Ints
    """The bit index of each label."""
    weights: Ints
    """The weight of any one label in each word."""

    @classmethod
    def from_network(cls, network: Network) -> "BitsetLayout":
        """Assign a bit to each label of `network`."""
        bits = np.empty_like(network.sizes)
        weights: list[int] = []
        for size in sorted(set(network.sizes.tolist())):
            labels = np.flatnonzero(network.sizes == size)
            bits[labels] = 64 * len(weights) + np.arange(len(labels))
            weights += [round(LOG_SIZE_SCALE * np.log2(size))] * -(-len(labels) // 64)
        return cls(bits, np.array(weights, np.int64))

    def build_sets(self, set_indices: Ints, labels: Ints, set_count: int) -> Ints:
        """Return `set_count` bitsets, with `labels[i]` in the set `set_indices[i]`."""
        sets, bits = np.zeros((set_count, len(self.weights)), np.int64), self.bits[labels]
        np.bitwise_or.at(sets, (set_indices, bits >> 6), 1 << (bits & 63))
        return sets
