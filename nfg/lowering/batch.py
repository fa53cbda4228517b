"""Contraction of many rows of evidence in one pass, with the row as one more label."""

import numpy as np

from nfg.execution.contraction import Contraction
from nfg.lowering.dense import LoweredNetwork
from nfg.lowering.entries import EntryConverter
from nfg.numeric.tables import Tables
from nfg.planning.network import Network
from nfg.runtime.arrays import Array, Ints, compute_offsets

BATCH_WIDTHS = (512, 256, 128, 64, 32, 16)
"""The possible numbers of rows in one pass. The last is the fewest that fill a SIMD vector."""
MAX_CACHED_ENTRIES = 1 << 19
"""The limit on the entries of all tensors of one pass, so that they fit the CPU cache."""
MAX_BATCH_ENTRIES = 1 << 22
"""The same limit for the smallest width."""


def choose_batch_width(contraction: Contraction, row_count: int) -> int:
    """Return the number of rows for each pass, which is 1 if one row's tensors are large."""
    if row_count < 4 or contraction.is_empty:
        return 1
    row_entries = contraction.tree.entry_counts.sum() + np.prod(contraction.shape, dtype=float)
    max_entries: float = MAX_BATCH_ENTRIES
    if contraction.memory_limit is not None:
        max_entries = min(max_entries, contraction.memory_limit / 256)
    for width in BATCH_WIDTHS:
        if width < 2 * row_count and width * row_entries <= min(MAX_CACHED_ENTRIES, max_entries):
            return width
    return BATCH_WIDTHS[-1] if BATCH_WIDTHS[-1] * row_entries <= max_entries else 1


class BatchedNetwork:
    """A lowered network in which each tensor that depends on the evidence has a last axis of rows.

    Table slices are gathered for each row, so observed labels still add nothing to the treewidth.
    """

    def __init__(self, lowered: LoweredNetwork, contraction: Contraction, width: int) -> None:
        self._lowered, table_count = lowered, lowered.table_count
        sliced_tensors = lowered.observed_ports.tensors
        if not len(sliced_tensors) and not lowered.key.soft_labels:
            sliced_tensors = np.array([0])  # No tensor depends on the row, but Z needs that axis.
        is_batched = np.arange(lowered.squeezed.tensor_count) >= table_count
        is_batched[sliced_tensors] = True

        entry_indices, entry_tensors = lowered.table_entries
        is_gathered = is_batched[entry_tensors]
        self._entry_indices = entry_indices[is_gathered][:, None]
        self._entry_slices = sliced_tensors.searchsorted(entry_tensors[is_gathered])
        vector_lengths = (lowered.stops - lowered.starts)[table_count:]
        lengths = np.append(np.bincount(entry_tensors), vector_lengths)
        self._is_batched, self._offsets = is_batched, compute_offsets(lengths[is_batched] * width)
        self.contraction = contraction.with_network(self._build_network(width))

    def _build_network(self, width: int) -> Network:
        unsliced, squeezed = self._lowered.network, self._lowered.squeezed
        row_label = len(squeezed.sizes) - 1
        scopes = [
            [*sliced_scope[::-1], row_label] if is_batched else scope
            for sliced_scope, scope, is_batched in zip(
                squeezed.list_tensor_labels(),
                unsliced.list_tensor_labels(),
                self._is_batched.tolist(),
                strict=True,
            )
        ]
        labels = np.array([label for scope in scopes for label in scope], np.int64)
        sizes = np.append(squeezed.sizes[:-1], width)
        return Network(compute_offsets([*map(len, scopes)]), labels, sizes, squeezed.output)

    def build_tables(self, converter: EntryConverter, states: Ints, weights: Array) -> Tables:
        """Return the network's inputs. `states` and `weights` have a column for each row."""
        lowered = self._lowered
        values, slice_offsets = lowered.get_values(converter), lowered.compute_slice_offsets(states)
        if not len(slice_offsets):
            slice_offsets = np.zeros((1, states.shape[1]), np.int64)
        indices = self._entry_indices + slice_offsets.take(self._entry_slices, 0)
        arrays = [values, values.take(indices)]
        if lowered.key.soft_labels:
            arrays.append(lowered.build_evidence_vectors(converter, weights))
        starts, stops = lowered.starts.copy(), lowered.stops.copy()
        offsets = len(values) + self._offsets
        starts[self._is_batched], stops[self._is_batched] = offsets[:-1], offsets[1:]
        return Tables(np.concatenate(arrays, axis=None), starts, stops)
