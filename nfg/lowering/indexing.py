"""Lowering of a graph with the index of each entry instead of its value.

The semiring's zero and one come first, then the graph's values, and then the likelihoods.
"""

from typing import Self

import numpy as np

from nfg.lowering.entries import EntryConverter
from nfg.model.graph import NFG
from nfg.numeric.semirings import Semiring
from nfg.runtime.arrays import Array

FIRST_INDEX = 2


class IndexConverter(EntryConverter):
    """Converts each entry to its index."""

    @classmethod
    def for_semiring(cls, semiring: Semiring) -> Self:
        return cls(None, semiring, _list_entry_indices)

    def convert_indicators(self, is_one: Array, values: Array) -> Array:
        return is_one.astype(np.int64)

    def convert_likelihoods(self, weights: Array, values: Array) -> Array:
        return weights.astype(np.int64)


def _list_entry_indices(graph: NFG, _: EntryConverter) -> Array:
    return FIRST_INDEX + np.arange(len(graph.tables.values))


def index_vectors(graph: NFG, vectors: list[Array]) -> list[Array]:
    """Replace the entries of `vectors` by their indices. Booleans already index zero and one."""
    indexed, start = [], FIRST_INDEX + len(graph.tables.values)
    for vector in vectors:
        if vector.dtype == bool:
            indexed.append(vector)
        else:
            indexed.append(start + np.arange(vector.size).reshape(vector.shape))
            start += vector.size
    return indexed
