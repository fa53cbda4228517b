"""The depth-first search that enumerates connected generalised loops.

A subgraph is extended from a root, one edge at a time. A leaf (a vertex of degree 1) is always
extended first, and an edge that has been tried is excluded from later branches, so each loop is
generated once.
"""

from typing import NamedTuple, Self

import numpy as np

from nfg.model.graph import NFG
from nfg.runtime.arrays import Ints
from nfg.runtime.jit import inline_jitable
from nfg.runtime.jit.vectorization import as_pointers, vector_jit


class PortAdjacency(NamedTuple):
    """The incidence structure of the normal form. A half-edge has the edge and opposite port -1."""

    port_offsets: Ints
    port_vertices: Ints
    port_edges: Ints
    opposite_ports: Ints

    @classmethod
    def from_graph(cls, graph: NFG) -> Self:
        offsets, edge_ports = graph.normal_form.starts, graph.normal_form.edges
        edges, opposites = np.full((2, offsets[-1]), -1)
        edges[edge_ports] = np.arange(len(edge_ports))[:, None]
        opposites[edge_ports] = edge_ports[:, ::-1]
        return cls(offsets, np.arange(len(offsets) - 1).repeat(np.diff(offsets)), edges, opposites)


class LoopSearchState(NamedTuple):
    """The mutable state of the search. The last three arrays are indexed by depth."""

    block_counts: Ints
    """For each port, the number of constraints that forbid leaving through it."""
    core_degrees: Ints
    """For each vertex, the number of its ports that still lead to a cycle."""
    degrees: Ints
    """The degree of each vertex in the current subgraph."""
    path: Ints
    """The port through which each edge of the current subgraph was added."""
    visited_ports: Ints
    """The stack of the ports that have been tried."""
    stack_sizes: Ints
    """The size of `visited_ports` on entering each depth."""
    vertex_cursors: Ints
    """The step of `path` whose end vertex is being scanned."""
    port_cursors: Ints
    """The next port to try at that vertex."""


class LoopSearchOutput(NamedTuple):
    ports: Ints
    loop_sizes: Ints
    root_loop_counts: Ints


class LoopSearchLimits(NamedTuple):
    max_size: int
    capacity: int
    """The length of `LoopSearchOutput.ports`."""
    max_steps: int
    is_rooted: int
    """1 if the root may be a leaf, and otherwise 0."""


@vector_jit
def prune_all_leaves(graph: PortAdjacency, state: LoopSearchState) -> None:
    """Block every port that leads away from the 2-core of `graph`."""
    for vertex in range(len(state.core_degrees)):
        _prune_leaf(graph, state, vertex)


@inline_jitable
def _prune_leaf(graph: PortAdjacency, state: LoopSearchState, vertex: int) -> None:
    """Block the edge into `vertex` if it is a leaf, and repeat at its neighbour."""
    while state.core_degrees[vertex] == 1:
        state.core_degrees[vertex] = 0
        vertex = _block_opposite_port(graph, state, _find_open_port(graph, state, vertex))


@inline_jitable
def _block_opposite_port(graph: PortAdjacency, state: LoopSearchState, port: int) -> int:
    """Block the port opposite to `port`, and return its vertex."""
    opposite = graph.opposite_ports[port]
    state.block_counts[opposite] += 1
    state.core_degrees[graph.port_vertices[opposite]] -= 1
    return graph.port_vertices[opposite]


@inline_jitable
def _find_open_port(graph: PortAdjacency, state: LoopSearchState, vertex: int) -> int:
    for port in range(graph.port_offsets[vertex], graph.port_offsets[vertex + 1]):
        if not state.block_counts[port]:
            return port
    return -1


@inline_jitable
def get_neighbour(graph: PortAdjacency, port: int) -> int:
    """Return the vertex at the other end of the edge of `port`."""
    return graph.port_vertices[graph.opposite_ports[port]]


@vector_jit
def search_roots(
    graph_arrays: PortAdjacency,
    state_arrays: LoopSearchState,
    roots: Ints,
    output_arrays: LoopSearchOutput,
    limits: LoopSearchLimits,
) -> tuple[int, bool]:
    """Return the number of `roots` completed within `limits`, and whether the output is full."""
    graph, state = as_pointers(graph_arrays), as_pointers(state_arrays)
    output = as_pointers(output_arrays)
    loop_count = port_count = step_count = 0
    for index, root in enumerate(roots):
        if not limits.is_rooted and state.core_degrees[root] <= 0:
            continue
        previous_count = loop_count
        loop_count, port_count, step_count = _search_root(
            graph, state, root, output, limits, loop_count, port_count, step_count
        )
        if port_count > limits.capacity or step_count > limits.max_steps:
            return index, port_count > limits.capacity
        output.root_loop_counts[index] = loop_count - previous_count
        if not limits.is_rooted:  # All loops through the root are listed, so remove it.
            state.core_degrees[root] = 0
            for port in range(graph.port_offsets[root], graph.port_offsets[root + 1]):
                if not state.block_counts[port]:
                    _prune_leaf(graph, state, _block_opposite_port(graph, state, port))
    return len(roots), False


@inline_jitable
def _search_root(
    graph: PortAdjacency,
    state: LoopSearchState,
    root: int,
    output: LoopSearchOutput,
    limits: LoopSearchLimits,
    loop_count: int,
    port_count: int,
    step_count: int,
) -> tuple[int, int, int]:
    """Append the loops of `root` to `output`, and return the three updated counts."""
    depth = stack_size = state.vertex_cursors[0] = state.port_cursors[0] = 0
    while True:
        step_count, port = step_count + 1, -1
        if (
            depth < limits.max_size
            and port_count <= limits.capacity
            and step_count <= limits.max_steps
        ):
            port = _find_next_port(graph, state, root, depth, limits)
        if port >= 0:
            state.path[depth] = state.visited_ports[stack_size] = port
            depth, stack_size = depth + 1, stack_size + 1
            state.stack_sizes[depth] = stack_size
            state.vertex_cursors[depth] = state.port_cursors[depth] = 0
            _update_block_counts(graph, state, port, 1)
            _update_degrees(graph, state, port, 1)
            if _find_leaf(graph, state, root, depth, limits) < 0:
                if port_count + depth <= limits.capacity:
                    output.loop_sizes[loop_count] = depth
                    for index in range(depth):
                        output.ports[port_count + index] = state.path[index]
                loop_count, port_count = loop_count + 1, port_count + depth
            continue
        while stack_size > state.stack_sizes[depth]:
            stack_size -= 1
            _update_block_counts(graph, state, state.visited_ports[stack_size], -1)
        if not depth:
            return loop_count, port_count, step_count
        depth -= 1
        _update_degrees(graph, state, state.path[depth], -1)


@inline_jitable
def _update_block_counts(
    graph: PortAdjacency, state: LoopSearchState, port: int, increment: int
) -> None:
    state.block_counts[port] += increment
    state.block_counts[graph.opposite_ports[port]] += increment


@inline_jitable
def _update_degrees(
    graph: PortAdjacency, state: LoopSearchState, port: int, increment: int
) -> None:
    state.degrees[graph.port_vertices[port]] += increment
    state.degrees[get_neighbour(graph, port)] += increment


@inline_jitable
def _find_leaf(
    graph: PortAdjacency, state: LoopSearchState, root: int, depth: int, limits: LoopSearchLimits
) -> int:
    """Return a vertex that needs another edge, or -1. Only the last vertex and `root` can."""
    if depth:
        last_vertex = get_neighbour(graph, state.path[depth - 1])
        if state.degrees[last_vertex] == 1:
            return last_vertex
    return root if state.degrees[root] + limits.is_rooted < 2 else -1


@inline_jitable
def _find_next_port(
    graph: PortAdjacency, state: LoopSearchState, root: int, depth: int, limits: LoopSearchLimits
) -> int:
    """Return the next port to try at the leaf, or at any vertex if there is no leaf; or -1."""
    leaf, is_last = _find_leaf(graph, state, root, depth, limits), depth + 1 == limits.max_size
    source, target = root if leaf < 0 else leaf, -1
    if is_last and source != root and state.degrees[root] + limits.is_rooted < 2:
        source, target = root, leaf  # The last edge must connect the two leaves.
    for step in range(state.vertex_cursors[depth], depth + 1 if leaf < 0 else 1):
        vertex = get_neighbour(graph, state.path[step - 1]) if step else source
        start = max(graph.port_offsets[vertex], state.port_cursors[depth])
        for port in range(start, graph.port_offsets[vertex + 1]):
            if not state.block_counts[port]:
                neighbour = get_neighbour(graph, port)
                if target >= 0:
                    closes_loop = neighbour == target
                else:
                    closes_loop = neighbour == vertex or state.degrees[neighbour] > 0
                if closes_loop or not is_last:
                    state.vertex_cursors[depth], state.port_cursors[depth] = step, port + 1
                    return port
        state.port_cursors[depth] = 0
    return -1
