"""The pair of messages on each edge, and its conversion to messages on ports."""

from collections.abc import Iterable, Sequence, Sized
from numbers import Integral
from typing import SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError
from nfg.numeric.scaled import Scaled
from nfg.numeric.tables import as_arrays
from nfg.propagation.bipartite import BipartiteGraph
from nfg.runtime.arrays import Array, Ints, concatenate_ranges

type MessagePair = tuple[Array | Scaled, Array | Scaled]
type MessagesLike = Messages | Sequence[ArrayLike] | Array
"""A pair of vectors for each edge, before validation."""


class Messages(Sequence[MessagePair]):
    """For each row of a graph's `edges`, the messages into its first port and into its second.

    Evidence on an edge belongs to the vertex of its second port.
    """

    def __init__(
        self, bipartite: BipartiteGraph, inward: Array | Scaled, outward: Array | Scaled
    ) -> None:
        self._offsets = bipartite.message_offsets
        self._first_ports = bipartite.graph.normal_form.edges[:, 0]
        self._inward, self._outward = inward, outward

    def __len__(self) -> int:
        return len(self._first_ports)

    @overload
    def __getitem__(self, edge: SupportsIndex) -> MessagePair: ...
    @overload
    def __getitem__(self, edge: slice) -> list[MessagePair]: ...
    def __getitem__(self, edge: SupportsIndex | slice) -> MessagePair | list[MessagePair]:
        if isinstance(edge, slice):
            return [self[index] for index in range(len(self))[edge]]
        port = self._first_ports[edge]
        states = slice(self._offsets[port], self._offsets[port + 1])
        return copy_states(self._inward, states), copy_states(self._outward, states)

    def to_flat_arrays(self) -> tuple[Ints, Array, Array]:
        """Return the edge sizes, the concatenated first messages and the second messages."""
        sizes = np.diff(self._offsets)[self._first_ports]
        indices = concatenate_ranges(self._offsets[self._first_ports], sizes)
        first, second = self._inward[..., indices], self._outward[..., indices]
        return sizes, np.asarray(first), np.asarray(second)

    def __repr__(self) -> str:
        return f"<Messages on {len(self):,} edges>"


def copy_states(values: Array | Scaled, states: slice) -> Array | Scaled:
    """Copy `values[..., states]`, as a plain array if float64 has enough range."""
    selected = values[..., states]
    return selected.narrow() if isinstance(selected, Scaled) else selected.copy()


def validate_indices(indices: Iterable[int], limit: int, noun: str) -> Ints:
    """Return the distinct `indices` of edges or factors, sorted; each must be below `limit`."""
    if not isinstance(indices, Iterable):
        raise InputError(f"{noun}s must be an iterable of {noun} indices, got {indices!r}")
    for index in (indices := list(indices)):
        if not isinstance(index, Integral) or not 0 <= int(index) < limit:
            raise InputError(f"the graph has {limit:,} {noun}s, and no {noun} {index!r}")
    return np.unique(np.array(indices, np.int64))


def to_port_messages(bipartite: BipartiteGraph, messages: MessagesLike) -> tuple[Array, Array]:
    """Convert `messages` to the inward and outward messages of all ports; 1 on a half-edge."""
    edges, offsets = bipartite.graph.normal_form.edges, bipartite.message_offsets
    sizes = bipartite.port_sizes[edges[:, 0]]
    first, second = _validate_messages(messages, sizes)
    inward, outward = np.ones((2, offsets[-1]), first.dtype)
    indices = concatenate_ranges(offsets[edges[:, 0]], sizes)
    inward[indices], outward[indices] = first, second
    joins_factors = edges[:, 1] < bipartite.port_count
    indices = concatenate_ranges(offsets[edges[joins_factors, 1]], sizes[joins_factors])
    is_selected = joins_factors.repeat(sizes)
    inward[indices], outward[indices] = second[is_selected], first[is_selected]
    return inward, outward


def _validate_messages(messages: MessagesLike, sizes: Ints) -> Array:
    """Return the first and the second `messages` of edges with `sizes` states, as two rows."""
    if not isinstance(messages, Sized) or len(messages) != len(sizes):
        raise InputError(f"messages must be a pair of vectors for each of {len(sizes):,} edges")
    if isinstance(messages, Messages):
        actual_sizes, first, second = messages.to_flat_arrays()
        rows = np.array([first, second])
        if (actual_sizes == sizes).all() and rows.ndim == 2 and _is_finite(rows):
            return rows.astype(np.result_type(rows, float))
    pairs = as_arrays([*messages], lambda edge: f"the pair of messages on edge {edge}")
    for edge, (pair, size) in enumerate(zip(pairs, sizes.tolist(), strict=True)):
        if pair.shape != (2, size) or not _is_finite(pair):
            raise InputError(f"edge {edge} needs two messages of {size} finite numbers, got {pair}")
    return np.concatenate([np.empty((2, 0)), *pairs], 1)


def _is_finite(values: Array) -> bool:
    return values.dtype.kind in "biufc" and bool(np.isfinite(values).all())
