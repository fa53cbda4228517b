"""Generalised loops: sets of edges in which no vertex has degree 1."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import NamedTuple, SupportsIndex, overload

import numpy as np

from nfg.errors import InputError, TooLargeError
from nfg.inference.prepared import Model
from nfg.model.graph import NFG
from nfg.propagation.implicit_factors import tabulate_implicit_factors
from nfg.propagation.loop_search import (
    LoopSearchLimits,
    LoopSearchOutput,
    LoopSearchState,
    PortAdjacency,
    prune_all_leaves,
    search_roots,
)
from nfg.runtime import jit
from nfg.runtime.arrays import Array, Ints, compute_offsets
from nfg.runtime.deadline import enforce_time_limit
from nfg.runtime.jit.vectorization import activate_jit_if_faster

MAX_TOTAL_EDGES = 1 << 26
"""The maximum total size of the loops in one list."""
MAX_SEARCH_STEPS = 1 << 28
"""The maximum number of search steps from one root."""
_BYTES_PER_EDGE = 40
"""The peak memory for each edge of a list of loops."""
_MAX_INTERPRETED_STEPS = 20_000
_INITIAL_CALL_STEPS = 1 << 24
"""The step limit of one kernel call, which bounds the latency of Ctrl-C and of the time limit.
It increases if one root needs more."""


class Loop(NamedTuple):
    """A generalised loop.

    Attributes:
        edges: The indices of its rows of the graph's `edges`, in ascending order.
        vertices: The indices of the incident vertices, in ascending order.

    Examples:
        >>> next(generalised_loops(NFG.from_factors([(np.eye(2), "ab")] * 2)))
        Loop(edges=(0, 1), vertices=(0, 1))
    """

    edges: tuple[int, ...]
    vertices: tuple[int, ...]


class Loops(Sequence[Loop]):
    """Loops in flat arrays. Loop i has the edges of `ports[offsets[i] : offsets[i + 1]]`."""

    def __init__(self, adjacency: PortAdjacency, offsets: Ints, ports: Ints) -> None:
        self.adjacency, self.offsets, self.ports = adjacency, offsets, ports

    @property
    def sizes(self) -> Ints:
        """The edge count of each loop."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, index: SupportsIndex) -> Loop: ...
    @overload
    def __getitem__(self, index: slice) -> list[Loop]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Loop | list[Loop]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        _, port_vertices, port_edges, opposites = self.adjacency
        position = range(len(self))[index]
        ports = self.ports[self.offsets[position] : self.offsets[position + 1]]
        vertices = {*port_vertices[ports].tolist(), *port_vertices[opposites[ports]].tolist()}
        return Loop(tuple(sorted(port_edges[ports].tolist())), tuple(sorted(vertices)))

    def __repr__(self) -> str:
        return f"<Loops: {len(self):,}>"


@enforce_time_limit
def generalised_loops(
    graph: Model, size: int | None = None, *, connected: bool = False
) -> Iterator[Loop]:
    """Enumerate the edge sets in which no vertex has degree 1. A self-loop is such a set.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        size: The maximum number of rows of the graph's `edges` in a loop, or None for no limit.
            A bond between two spins has two edges.
        connected: Whether to omit the loops that have several components.

    Returns:
        An iterator over the loops, with the connected loops first.

    Raises:
        InputError: `size` is not a non-negative integer or None.
        TooLargeError: There are too many connected loops, or the time limit expires.

    Examples:
        >>> theta = NFG.from_factors([(np.ones((2, 2, 2)), "abc")] * 2)
        >>> [loop.edges for loop in generalised_loops(theta)]
        [(0, 1), (0, 1, 2), (0, 2), (1, 2)]
    """
    loops = LoopEnumerator(tabulate_implicit_factors(graph, keep_sparse=True), size).list_loops()
    return iter(loops) if connected else _generate_unions(loops, size or len(loops.ports))


def _generate_unions(loops: Loops, max_size: int) -> Iterator[Loop]:
    """Yield `loops`, then their vertex-disjoint unions of up to `max_size` edges."""
    yield from loops
    components = sorted(loops, key=lambda loop: len(loop.edges))
    stack = [(loop, index + 1) for index, loop in enumerate(components)]
    while stack:
        loop, start = stack.pop()
        vertices = set(loop.vertices)
        for index in range(start, len(components)):
            if len(loop.edges) + len(components[index].edges) > max_size:
                break
            if vertices.isdisjoint(components[index].vertices):
                pairs = zip(loop, components[index], strict=True)
                union = Loop(*(tuple(sorted(x + y)) for x, y in pairs))
                stack.append((union, index + 1))
                yield union


class LoopEnumerator:
    """Lists the connected loops of a graph, or the subgraphs whose only possible leaf is a root.

    Attributes:
        is_complete: Whether `size` excludes no loop.
        is_junction: Whether each vertex has a degree above 2 in the 2-core. Two connected
            subgraphs with cycles that intersect have a common junction, or have no junction.
    """

    def __init__(self, graph: NFG, size: int | None, memory_limit: float | None = None) -> None:
        if size is not None and (not isinstance(size, Integral) or size < 0):
            raise InputError(f"size must be a non-negative integer or None, got {size!r}")
        self.adjacency = adjacency = PortAdjacency.from_graph(graph)
        edge_count, is_half_edge = len(graph.normal_form.edges), adjacency.port_edges < 0
        self._max_total = MAX_TOTAL_EDGES
        if memory_limit is not None:
            self._max_total = int(min(MAX_TOTAL_EDGES, 1 + memory_limit / _BYTES_PER_EDGE))
        degrees = np.bincount(adjacency.port_vertices[~is_half_edge], minlength=graph.vertex_count)
        stacks = np.zeros((5, edge_count + 1), np.int64)
        self._state = LoopSearchState(1 * is_half_edge, degrees, 0 * degrees, *stacks)
        activate_jit_if_faster(edge_count)
        prune_all_leaves(adjacency, self._state)
        self.is_complete = size is None or size >= degrees.clip(0).sum() // 2
        self._max_size = edge_count if size is None or self.is_complete else int(size)
        self.is_junction: Array = degrees > 2

    def list_loops(self) -> Loops:
        """List each connected loop once, rooted at its lowest vertex."""
        state = self._state._replace(
            block_counts=self._state.block_counts.copy(),
            core_degrees=self._state.core_degrees.copy(),
        )
        return self._run_search(state, np.flatnonzero(state.core_degrees), is_rooted=False)[0]

    def list_rooted_subgraphs(self, roots: Ints) -> tuple[Loops, Ints]:
        """List the connected subgraphs through each of `roots` that have no other leaf.

        Returns the subgraphs, and their number for each root.
        """
        return self._run_search(self._state, roots, is_rooted=True)

    def _run_search(
        self, state: LoopSearchState, roots: Ints, is_rooted: bool
    ) -> tuple[Loops, Ints]:
        ports, sizes, loop_counts = [roots[:0]], [roots[:0]], np.zeros(len(roots), np.int64)
        capacity, call_steps = min(1 << 18, self._max_total), _INITIAL_CALL_STEPS
        start = total_size = 0
        while start < len(roots):
            max_steps = min(call_steps, MAX_SEARCH_STEPS)
            max_steps = max_steps if jit.is_active() else _MAX_INTERPRETED_STEPS
            output = LoopSearchOutput(
                np.empty(capacity, np.int64), np.empty(capacity, np.int64), loop_counts[start:]
            )
            limits = LoopSearchLimits(self._max_size, capacity, max_steps, int(is_rooted))
            root_count, is_full = search_roots(self.adjacency, state, roots[start:], output, limits)
            sizes.append(output.loop_sizes[: loop_counts[start : start + root_count].sum()].copy())
            ports.append(output.ports[: sizes[-1].sum()].copy())
            start, total_size = start + root_count, total_size + len(ports[-1])
            is_at_limit = capacity >= self._max_total if is_full else max_steps == MAX_SEARCH_STEPS
            if (not root_count and is_at_limit) or total_size > self._max_total:
                scope = "" if self.is_complete else f" of up to {self._max_size:,} edges"
                limit = "" if self._max_total == MAX_TOTAL_EDGES else " within the memory limit"
                raise TooLargeError(
                    f"there are too many generalised loops{scope} to list{limit}; "
                    "use a smaller size"
                )
            if not root_count and is_full:
                capacity = min(4 * capacity, self._max_total)
            elif not root_count:
                call_steps *= 4 if jit.is_active() else 1
                jit.activate()
        offsets = compute_offsets(np.concatenate(sizes))
        return Loops(self.adjacency, offsets, np.concatenate(ports)), loop_counts
