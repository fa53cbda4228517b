"""Removal of impossible states and constant axes before planning.

A state is impossible if some table is zero for all combinations of it with the possible states of
the table's other labels (arc consistency; for clauses, unit propagation). A table then loses each
axis along which its remaining entries are constant, as those of a satisfied clause are.
"""

from typing import NamedTuple

import numpy as np

from nfg.numeric.tables import Tables
from nfg.planning.network import Network, squeeze_network
from nfg.runtime import jit
from nfg.runtime.arrays import Array, Ints, compute_offsets
from nfg.runtime.jit import jitable, lazy_jit

MAX_INTERPRETED_ENTRIES = 1000
"""The total table size above which loading Numba is faster than interpreting."""


class RestrictedTables(NamedTuple):
    """The tables of a squeezed network, restricted to the possible states of their labels.

    Attributes:
        network: The squeezed network, in which the innermost axis of a table comes first.
        strides: The stride of each port.
        table_offsets: The index of the first value of each table.
        state_offsets: The index in `is_possible` of state 0 of each label.
        is_possible: For each state of each label, whether it remains.
        is_dropped: For each port, whether it is fixed at its first possible state.
    """

    network: Network
    strides: Ints
    table_offsets: Ints
    state_offsets: Ints
    is_possible: Array
    is_dropped: Array

    @classmethod
    def from_network(
        cls, network: Network, strides: Ints, table_offsets: Ints
    ) -> "RestrictedTables":
        """Create the tables with every state possible and no port dropped."""
        state_offsets = compute_offsets(network.sizes)
        is_possible, is_dropped = np.ones(state_offsets[-1], bool), np.zeros(len(strides), bool)
        return cls(network, strides, table_offsets.copy(), state_offsets, is_possible, is_dropped)

    def list_entries(self, max_entries: int) -> tuple[Ints, Ints]:
        """Return the value indices of all tables in row-major order, and each table's offset."""
        indices = np.empty(max_entries, np.int64)
        offsets = np.empty(len(self.table_offsets) + 1, np.int64)
        _list_entries(self, indices, offsets)
        return indices[: offsets[-1]], offsets


class PrunedNetwork(NamedTuple):
    """A smaller network with the same Z. Its concatenated tables are `values[source_indices]`."""

    network: Network
    source_indices: Ints
    table_offsets: Ints
    is_possible: Array


def prune_network(
    network: Network,
    supports: Tables,
    value_ids: Ints | None,
    is_possible: Array,
    protected_labels: list[int],
) -> PrunedNetwork | None:
    """Return `network` after pruning, or None if nothing can be removed.

    Args:
        network: The network to prune.
        supports: Its tables, with True for each nonzero value.
        value_ids: Integers that are equal only for equal values, or None to keep constant axes.
        is_possible: For each state of each label, whether the evidence allows it.
        protected_labels: The labels that keep all their states.
    """
    lengths = supports.stops - supports.starts
    if (entry_count := int(lengths.sum())) > MAX_INTERPRETED_ENTRIES:
        jit.activate()
    squeezed, strides = squeeze_network(network, np.empty(0, np.int64))
    tables = RestrictedTables.from_network(squeezed, strides, supports.starts)
    tables.is_possible[:], state_offsets = is_possible, tables.state_offsets
    port_tensors = np.arange(network.tensor_count).repeat(np.diff(squeezed.label_offsets))
    scratch = np.empty(lengths.max(initial=1), np.int64)
    _enforce_arc_consistency(
        tables,
        supports.values,
        compute_offsets(np.bincount(squeezed.labels, minlength=len(network.sizes))),
        port_tensors[squeezed.labels.argsort()],
        np.arange(network.tensor_count),
        np.ones(network.tensor_count, bool),
        scratch,
        np.empty_like(is_possible),
    )

    sizes = np.add.reduceat(tables.is_possible, state_offsets[:-1], dtype=np.int64)
    if not sizes.all():  # Z is 0, so any one configuration that agrees with the evidence gives Z.
        starts, stops = state_offsets[:-1], state_offsets[1:]
        allowed = np.append(np.flatnonzero(is_possible), stops[-1])
        first_allowed = allowed[allowed.searchsorted(starts)]
        tables.is_possible[:], sizes[:] = False, 1
        tables.is_possible[np.where(first_allowed < stops, first_allowed, starts)] = True
    for label in protected_labels:
        tables.is_possible[state_offsets[label] : state_offsets[label + 1]] = True
        sizes[label] = network.sizes[label]
    tables.is_dropped[:] = sizes[squeezed.labels] == 1
    if value_ids is not None:
        _drop_constant_axes(tables, sizes, value_ids, scratch)
    if tables.is_possible.all() and not tables.is_dropped.any():
        return None

    is_kept = ~tables.is_dropped
    offsets = compute_offsets(is_kept)[squeezed.label_offsets]
    reversal = (offsets[:-1] + offsets[1:] - 1).repeat(np.diff(offsets)) - np.arange(offsets[-1])
    pruned = Network(offsets, squeezed.labels[is_kept][reversal], sizes, network.output)
    return PrunedNetwork(pruned, *tables.list_entries(entry_count), tables.is_possible)


@jitable
def _list_table_entries(tables: RestrictedTables, tensor: int, indices: Ints, start: int) -> int:
    """Write the value indices of `tensor` to `indices[start:]`, and return their number."""
    network, length, base_index = tables.network, 1, tables.table_offsets[tensor]
    indices[start] = 0
    for port in range(network.label_offsets[tensor], network.label_offsets[tensor + 1]):
        label, state_count, first_state = network.labels[port], 0, 0
        for state in range(network.sizes[label]):
            if not tables.is_possible[tables.state_offsets[label] + state]:
                continue
            if state_count == 0:
                state_count, first_state = 1, state
                base_index += state * tables.strides[port]
            elif not tables.is_dropped[port]:
                shift = (state - first_state) * tables.strides[port]
                destination = start + state_count * length
                for index in range(length):
                    indices[destination + index] = indices[start + index] + shift
                state_count += 1
        length *= state_count
    for index in range(start, start + length):
        indices[index] += base_index
    return length


@lazy_jit
def _list_entries(tables: RestrictedTables, indices: Ints, offsets: Ints) -> None:
    offsets[0] = 0
    for tensor in range(len(tables.table_offsets)):
        length = _list_table_entries(tables, tensor, indices, offsets[tensor])
        offsets[tensor + 1] = offsets[tensor] + length


@lazy_jit
def _enforce_arc_consistency(
    tables: RestrictedTables,
    is_nonzero: Array,
    incidence_offsets: Ints,
    incident_tensors: Ints,
    queue: Ints,
    is_queued: Array,
    scratch: Ints,
    is_supported: Array,
) -> None:
    """Remove unsupported states until a fixed point. If a table becomes zero, remove all states."""
    network, head, tail = tables.network, 0, len(queue)
    while head < tail:
        tensor, head = queue[head % len(queue)], head + 1
        length, zero_count = _list_table_entries(tables, tensor, scratch, 0), 0
        for index in range(length):
            scratch[index] = is_nonzero[scratch[index]]
            zero_count += 1 - scratch[index]
        if zero_count == length:
            for state in range(len(tables.is_possible)):
                tables.is_possible[state] = False
            return
        port_stop = network.label_offsets[tensor + 1] if zero_count else 0
        for port in range(network.label_offsets[tensor], port_stop):
            label = network.labels[port]
            length, has_shrunk = _revise_domain(tables, label, scratch, length, is_supported)
            for index in range(incidence_offsets[label], incidence_offsets[label + 1] * has_shrunk):
                neighbor = incident_tensors[index]
                if not is_queued[neighbor]:
                    queue[tail % len(queue)], is_queued[neighbor] = neighbor, True
                    tail += 1
        is_queued[tensor] = False


@jitable
def _revise_domain(
    tables: RestrictedTables, label: int, flags: Ints, length: int, is_supported: Array
) -> tuple[int, bool]:
    """Remove the states of `label`, the innermost axis of `flags[:length]`, with no flag set.

    Reduce `flags` over that axis in place. Return its new length, and whether a state was removed.
    """
    state_count, has_shrunk = 0, False
    for state in range(tables.state_offsets[label], tables.state_offsets[label + 1]):
        is_supported[state_count] = False
        state_count += tables.is_possible[state]
    for row in range(length // state_count):
        any_flag = 0
        for index in range(state_count):
            is_supported[index] |= flags[row * state_count + index] != 0
            any_flag |= flags[row * state_count + index]
        flags[row] = any_flag
    index = 0
    for state in range(tables.state_offsets[label], tables.state_offsets[label + 1]):
        if tables.is_possible[state]:
            tables.is_possible[state] = is_supported[index]
            has_shrunk, index = has_shrunk or not is_supported[index], index + 1
    return length // state_count, has_shrunk


@lazy_jit
def _drop_constant_axes(
    tables: RestrictedTables, sizes: Ints, value_ids: Ints, scratch: Ints
) -> None:
    network = tables.network
    for tensor in range(len(tables.table_offsets)):
        length, stride = _list_table_entries(tables, tensor, scratch, 0), 1
        for port in range(network.label_offsets[tensor], network.label_offsets[tensor + 1]):
            next_stride, index = stride * sizes[network.labels[port]], stride
            while index < length and stride < next_stride:
                if (
                    index % next_stride >= stride
                    and value_ids[scratch[index]] != value_ids[scratch[index - stride]]
                ):
                    break
                index += 1
            tables.is_dropped[port] = index >= length or stride == next_stride
            stride = next_stride
