"""Lowering of a graph with observed variables to a network of dense tensors.

A label that is observed in every row is sliced out of its tables. Other evidence is a vector on its
label. The last label indexes the batch: it has size 1 here, and `BatchedNetwork` enlarges it.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nfg.lowering.entries import EntryConverter
from nfg.lowering.expansion import Expansion
from nfg.lowering.pruning import PrunedNetwork, RestrictedTables, prune_network
from nfg.model.graph import NFG
from nfg.numeric.semirings import ZERO_AND_ONE, Entries
from nfg.numeric.tables import Tables
from nfg.planning.network import Network, squeeze_network
from nfg.runtime import memory
from nfg.runtime.arrays import Array, Ints, compute_offsets

PRUNE_NOTHING, PRUNE_STATES, PRUNE_AXES = range(3)
"""Pruning levels: none; impossible states; impossible states and constant axes."""
MAX_CACHED_CONVERSIONS = 4


class PlanKey(NamedTuple):
    """Everything about a query that determines its network.

    Attributes:
        hard_labels: The labels that are observed in every row.
        soft_labels: The labels that have an evidence vector.
        output_labels: The labels that are not summed.
        pruning_level: One of the `PRUNE_` constants.
        entry_kind: The kind of entry whose zero the pruning uses.
        outer_variables: The variables of a second stage, which is contracted after the others.
    """

    hard_labels: tuple[int, ...] = ()
    soft_labels: tuple[int, ...] = ()
    output_labels: tuple[int, ...] = ()
    pruning_level: int = PRUNE_NOTHING
    entry_kind: Entries | None = None
    outer_variables: frozenset[int] | None = None


class ObservedPorts(NamedTuple):
    """The ports whose labels are observed, grouped by tensor.

    Attributes:
        tensors: The tensors that have such ports.
        offsets: The index of the first such port of each of `tensors`.
        state_rows: For each port, the index of its label in `hard_labels`.
        strides: A column with the stride of each port.
    """

    tensors: Ints
    offsets: Ints
    state_rows: Ints
    strides: Ints


class LoweredNetwork:
    """The tensors of a query: tables, a vector of ones for each isolated label, evidence vectors.

    Args:
        graph: A graph without boxes, sums or implicit factors.
        expansion: The expansion of `graph`.
        key: The structure of the query.
        is_possible: For each state of each label, whether the evidence allows it. Unless this is
            None, the network is valid for that evidence only.
        memory_limit: The limit in bytes for the vectors of ones.

    Attributes:
        table_count: The number of tensors before the evidence vectors.
        source_indices: If the tables were pruned, the original index of each value.
    """

    def __init__(
        self,
        graph: NFG,
        expansion: Expansion,
        key: PlanKey,
        is_possible: Array | None,
        memory_limit: float | None,
    ) -> None:
        self.graph, self.expansion, self.key = graph, expansion, key
        self.hard_labels = np.array(key.hard_labels, np.int64)
        self._values: dict[EntryConverter, Array] = {}
        self.source_indices: Ints | None = None
        self._is_possible: Array | None = None
        self.network, self.starts, self.stops = expansion.network, expansion.starts, expansion.stops
        if key.pruning_level and (pruned := self._prune_tables(is_possible)):
            self.network, self.source_indices, offsets, self._is_possible = pruned
            self.starts, self.stops = offsets[:-1], offsets[1:]
        self._append_vectors(memory_limit)
        self.squeezed, self.strides = squeeze_network(self.network, self.hard_labels)

    def _prune_tables(self, is_possible: Array | None) -> PrunedNetwork | None:
        values, expansion, key = self.graph.tables.values, self.expansion, self.key
        is_nonzero = np.ones(len(values), bool)
        if key.entry_kind:
            is_nonzero = values != ZERO_AND_ONE[key.entry_kind][0]
        value_ids = None
        if key.pruning_level == PRUNE_AXES:
            is_64_bit = values.dtype in (np.float64, np.int64)
            value_ids = values.view(np.int64) if is_64_bit else np.arange(len(values))
            value_ids = np.append(value_ids, expansion.pattern)
        protected_labels = [*key.output_labels]
        if is_possible is None:
            protected_labels += key.hard_labels
            is_possible = np.ones(self.state_offsets[-1], bool)
        supports = Tables(np.append(is_nonzero, expansion.pattern), self.starts, self.stops)
        return prune_network(expansion.network, supports, value_ids, is_possible, protected_labels)

    def _append_vectors(self, memory_limit: float | None) -> None:
        """Add the batch label, the vectors of ones and the evidence vectors to the network."""
        network, expansion = self.network, self.expansion
        soft_labels, label_count = np.array(self.key.soft_labels, np.int64), len(network.sizes)
        is_isolated = np.zeros(label_count, bool)
        is_isolated[expansion.labels] = is_isolated[len(expansion.labels) :] = True
        is_isolated[network.labels] = False
        is_isolated[self.hard_labels] = is_isolated[soft_labels] = False
        isolated = np.flatnonzero(is_isolated & (network.sizes > 1))
        scalar_count = int(not len(self.starts) + len(isolated))  # A network needs one table.
        sizes = np.append(network.sizes, 1)
        output = np.array([label_count, *self.key.output_labels])
        self._one_count = int(sizes[isolated].max(initial=scalar_count))
        self.table_count = len(self.starts) + scalar_count + len(isolated)
        self.network = network._replace(sizes=sizes, output=output)
        if not (self._one_count or len(soft_labels)):
            return

        limit = memory_limit if self._one_count > 1000 else None
        memory.check_memory(32.0 * self._one_count, limit)
        ones_start = len(self.graph.tables.values) + len(expansion.pattern)
        if self.source_indices is not None:
            ones_start = len(self.source_indices)
        ones_stops = ones_start + np.append(np.ones(scalar_count, np.int64), sizes[isolated])
        soft_offsets = ones_start + self._one_count + compute_offsets(sizes[soft_labels])
        ones_starts = np.full(len(ones_stops), ones_start)
        self.starts = np.concatenate([self.starts, ones_starts, soft_offsets[:-1]])
        self.stops = np.concatenate([self.stops, ones_stops, soft_offsets[1:]])
        labels = np.concatenate([network.labels, isolated, soft_labels])
        new_offsets = np.arange(len(network.labels) + 1 - scalar_count, len(labels) + 1)
        self.network = Network(np.append(network.label_offsets, new_offsets), labels, sizes, output)

    @cached_property
    def state_offsets(self) -> Ints:
        """The offset of each label in the concatenation of all states, before pruning."""
        return compute_offsets(self.expansion.network.sizes)

    @cached_property
    def is_possible(self) -> Array:
        """For each state of each label, whether it remains after pruning."""
        if self._is_possible is None:
            return np.ones(self.state_offsets[-1], bool)
        return self._is_possible

    @cached_property
    def _soft_rows(self) -> Array | slice:
        """The index that selects the remaining states from the evidence vectors."""
        if self._is_possible is None:
            return slice(None)
        offsets = self.state_offsets
        masks = [self._is_possible[offsets[x] : offsets[x + 1]] for x in self.key.soft_labels]
        return np.concatenate(masks)

    @cached_property
    def observed_ports(self) -> ObservedPorts:
        """The ports at which tables are sliced."""
        label_offsets, labels, sizes, _ = self.network
        state_rows = np.full(len(sizes), -1)
        state_rows[self.hard_labels] = np.arange(len(self.hard_labels))
        ports = np.flatnonzero(state_rows[labels] >= 0)
        tensors = label_offsets.searchsorted(ports, "right") - 1
        strides, trailing_axes = np.ones_like(ports), label_offsets[tensors + 1] - 1 - ports
        for distance in range(1, trailing_axes.max(initial=0) + 1):
            has_axis = trailing_axes >= distance
            strides[has_axis] *= sizes[labels[ports[has_axis] + distance]]
        offsets = np.flatnonzero(tensors != np.append(-1, tensors[:-1]))
        return ObservedPorts(tensors[offsets], offsets, state_rows[labels[ports]], strides[:, None])

    def compute_slice_offsets(self, states: Ints) -> Ints:
        """Return the offset of the slice in each sliced tensor, for each column of `states`."""
        _, offsets, state_rows, strides = self.observed_ports
        return np.add.reduceat(states[state_rows] * strides, offsets)

    @cached_property
    def table_entries(self) -> tuple[Ints, Ints]:
        """The value index and the tensor of each table entry, with every observed state at 0."""
        starts, stops = self.starts[: self.table_count], self.stops[: self.table_count]
        tables = RestrictedTables.from_network(self.squeezed, self.strides, starts)
        indices, offsets = tables.list_entries(int((stops - starts).sum()))
        return indices, np.arange(self.table_count).repeat(np.diff(offsets))

    def compute_entry_indices(self, states: Ints) -> Ints:
        """Return the value index of each entry of the sliced tables, per column of `states`."""
        slice_offsets = np.zeros((self.table_count, states.shape[1]), np.int64)
        slice_offsets[self.observed_ports.tensors] = self.compute_slice_offsets(states)
        indices, tensors = self.table_entries
        return np.add(indices[:, None], slice_offsets[tensors])

    def get_values(self, converter: EntryConverter) -> Array:
        """Return the cached values of all tensors except the evidence vectors."""
        if (values := self._values.get(converter)) is None:
            values = converter.convert_values(self.graph, converter)
            if len(pattern := self.expansion.pattern):
                values = np.append(values, converter.convert_indicators(pattern, values))
            if self.source_indices is not None:
                values = values[self.source_indices]
            if self._one_count:
                ones = converter.convert_indicators(np.ones(self._one_count, bool), values)
                values = np.append(values, ones)
            if len(self._values) >= MAX_CACHED_CONVERSIONS:
                self._values.clear()
            self._values[converter] = values
        return values

    def build_evidence_vectors(self, converter: EntryConverter, weights: Array) -> Array:
        """Return the entries of the evidence vectors, for each column of `weights`."""
        weights = weights[self._soft_rows]
        if weights.dtype == bool:
            return converter.convert_likelihoods(weights, self.get_values(converter))
        return weights

    def build_tables(self, converter: EntryConverter, states: Ints, weights: Array) -> Tables:
        """Return the network's inputs, for `states` and `weights` that have one column."""
        values, starts = self.get_values(converter), self.starts
        if self.key.soft_labels:
            values = np.append(values, self.build_evidence_vectors(converter, weights))
        if self.key.hard_labels and len(sliced_tensors := self.observed_ports.tensors):
            starts = starts.copy()
            starts[sliced_tensors] += self.compute_slice_offsets(states)[:, 0]
        return Tables(values, starts, self.stops)
