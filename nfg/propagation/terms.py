"""The term of a set of edges in the loop series.

The term is the contraction of that subgraph after the loop transform, without state 0 of its
edges. Each edge has one state fewer, so on binary edges the term is a product of scalars.
"""

from typing import NamedTuple

import numpy as np

from nfg.errors import RangeError, TooLargeError
from nfg.propagation.algebras import WeightAlgebra
from nfg.propagation.beliefs import Propagation
from nfg.propagation.bipartite import KernelGraph
from nfg.propagation.factor_messages import MessageBuffers, compute_factor_messages
from nfg.propagation.gauge import LoopGauge, compute_excited_entry
from nfg.propagation.loop_search import PortAdjacency
from nfg.propagation.loops import Loops
from nfg.propagation.segments import reduce_segments
from nfg.runtime.arrays import Floats, Ints, compute_offsets
from nfg.runtime.jit import inline_jitable
from nfg.runtime.jit.vectorization import activate_jit_if_faster, as_pointers, vector_jit
from nfg.runtime.threads import run_in_parallel

MAX_TENSOR_ENTRIES = 1 << 22
"""The maximum size of a tensor in the contraction of one loop."""
_MAX_GROUP_SIZE = 1024
"""The maximum number of loops in one task of a thread."""
_ABSENT, _PENDING, _OPEN = range(3)
"""The status of an edge: outside the loop or contracted; not yet reached; on the frontier."""


class _GroundState(NamedTuple):
    """The inputs of the vertices when every edge is in state 0."""

    factor_count: int
    log_totals: Floats
    """The logarithm of the total of each vertex."""
    state_offsets: Ints
    port_sizes: Ints
    """The offset and the state count of the variable of each port of the normal form."""
    log_priors: Floats
    log_outward: Floats
    edge_priors: Floats
    """At the first port of an edge between factors: its evidence, scaled for the second port."""


class _TermScratch(NamedTuple):
    dimensions: Ints
    """The number of excited states of each edge."""
    edge_statuses: Ints
    excitations: Ints
    """The current excited state of each edge."""
    is_listed: Ints
    vertices: Ints
    frontier: Ints
    """The edges that are the axes of the partial contraction."""
    legs: Ints
    """The loop edges of the next vertex."""
    entries: Floats
    block: Floats
    tensors: Floats
    """A double buffer for the partial contraction."""


class _TermJob(NamedTuple):
    loop_offsets: Ints
    ports: Ints
    taps: Ints
    output_offsets: Ints
    output: Floats


type _TermInputs = tuple[KernelGraph, MessageBuffers, PortAdjacency, LoopGauge, _GroundState]


class LoopTermEvaluator:
    """Computes loop terms from the messages of one row."""

    def __init__(self, propagation: Propagation) -> None:
        solver = propagation.engine
        self._bipartite = bipartite = solver.bipartite
        run = solver.create_log_run(propagation.priors, propagation.solution.outward)
        run.compute_result(propagation.solution.residuals)
        buffers, form, offsets = run.buffers, bipartite.graph.normal_form, bipartite.message_offsets
        self._graph = bipartite.to_kernel_graph(np.exp(solver.log_tables))
        inward, outward = np.exp(buffers.inward), np.exp(buffers.outward)
        self._gauge = LoopGauge.from_messages(offsets, inward, outward)
        variable_totals = reduce_segments(np.logaddexp, buffers.beliefs, bipartite.state_offsets)
        priors = buffers.priors[bipartite.message_states]
        scales = reduce_segments(np.logaddexp, priors + buffers.outward, offsets)
        self._ground = _GroundState(
            bipartite.factor_count,
            np.append(buffers.totals, variable_totals[form.equalities]),
            bipartite.state_offsets[form.port_variables],
            bipartite.graph.sizes[form.port_variables],
            buffers.priors,
            buffers.outward,
            np.exp(np.minimum(priors - scales.repeat(bipartite.port_sizes), 700)),
        )
        self._dimensions = bipartite.port_sizes[form.edges[:, 0]] - 1

    def _allocate_scratch(self) -> _TermScratch:
        lists = np.zeros((6, len(self._dimensions) + len(self._ground.log_totals)), np.int64)
        lengths = int(self._ground.port_sizes.max()), MAX_TENSOR_ENTRIES, 2 * MAX_TENSOR_ENTRIES
        return _TermScratch._make([self._dimensions, *lists, *map(np.empty, lengths)])

    def compute_terms(self, loops: Loops, taps: Ints | None = None) -> Floats:
        """Return the term of each of `loops`.

        `taps` gives a port of the first vertex of each loop. Then each term is split by the state
        of that port, and the vectors are concatenated.
        """
        taps = np.full(len(loops), -1) if taps is None else taps
        offsets = compute_offsets(np.where(taps < 0, 1, self._ground.port_sizes[taps]))
        terms, pool = np.zeros(offsets[-1]), list[tuple[MessageBuffers, _TermScratch]]()
        group_size = min(_MAX_GROUP_SIZE, 64 + len(loops) // 16)
        activate_jit_if_faster(12 * len(loops.ports) * int(self._dimensions.max(initial=0)) ** 2)

        def evaluate_group(start: int) -> None:
            try:
                buffers, scratch = pool.pop()
            except IndexError:
                buffers = MessageBuffers.from_layout(self._bipartite, 0)
                scratch = self._allocate_scratch()
            loop_offsets = loops.offsets[start : start + group_size + 1]
            job = _TermJob(loop_offsets, loops.ports, taps[start:], offsets[start:], terms)
            inputs = self._graph, buffers, loops.adjacency, self._gauge, self._ground
            if not _contract_loops(*inputs, scratch, job):
                raise TooLargeError(
                    f"the term of a loop needs a tensor of over {MAX_TENSOR_ENTRIES:,} entries; "
                    "use a smaller size"
                )
            pool.append((buffers, scratch))

        run_in_parallel(evaluate_group, range(0, len(loops), group_size))
        if not np.isfinite(terms).all():
            raise RangeError("the weights on a loop span too wide a range to compute its term")
        return terms


@vector_jit
def _contract_loops(
    kernel_graph: KernelGraph,
    buffers: MessageBuffers,
    adjacency: PortAdjacency,
    gauge: LoopGauge,
    ground: _GroundState,
    scratch_arrays: _TermScratch,
    job: _TermJob,
) -> bool:
    """Contract the vertices of each loop in reverse; return False if a tensor is too large."""
    scratch, graph = as_pointers(scratch_arrays), as_pointers(adjacency)
    inputs = (
        as_pointers(kernel_graph),
        as_pointers(buffers),
        graph,
        as_pointers(gauge),
        as_pointers(ground),
    )
    for loop in range(len(job.loop_offsets) - 1):
        start, stop = job.loop_offsets[loop], job.loop_offsets[loop + 1]
        vertex_count = _list_vertices(graph, scratch, job.ports, start, stop)
        scratch.tensors[0], source, length, rank = 1.0, 0, 1, 0
        for index in range(vertex_count - 1, -1, -1):
            vertex, tap = scratch.vertices[index], -1 if index else job.taps[loop]
            scratch.is_listed[vertex] = 0
            closed_stop, opened_stop, leg_count = _list_legs(graph, scratch, vertex, rank)
            height = _count_entries(scratch, 0, closed_stop)
            width = _count_entries(scratch, closed_stop, opened_stop)
            trace_size = _count_entries(scratch, opened_stop, leg_count)
            tap_size = 1 if tap < 0 else ground.port_sizes[tap]
            max_height = max(height * trace_size, length // max(height, 1))
            if max_height * float(width * tap_size) > MAX_TENSOR_ENTRIES:
                return False
            _build_block(
                inputs, scratch, vertex, tap, leg_count, height * width, trace_size, tap_size
            )
            length = _multiply_block(
                scratch, source, length, rank, closed_stop, height, width * tap_size
            )
            source = MAX_TENSOR_ENTRIES - source
            rank = _advance_frontier(scratch, rank, closed_stop, opened_stop, leg_count)
        for x in range(length):
            job.output[job.output_offsets[loop] + x] = scratch.tensors[source + x]
    return True


@inline_jitable
def _list_vertices(
    graph: PortAdjacency, scratch: _TermScratch, ports: Ints, start: int, stop: int
) -> int:
    """List the vertices of the edges of `ports[start:stop]`, and return their number."""
    vertex_count = 0
    for index in range(start, stop):
        scratch.edge_statuses[graph.port_edges[ports[index]]] = _PENDING
        for port in ports[index], graph.opposite_ports[ports[index]]:
            vertex = graph.port_vertices[port]
            if not scratch.is_listed[vertex]:
                scratch.is_listed[vertex], scratch.vertices[vertex_count] = 1, vertex
                vertex_count += 1
    return vertex_count


@inline_jitable
def _list_legs(
    graph: PortAdjacency, scratch: _TermScratch, vertex: int, rank: int
) -> tuple[int, int, int]:
    """List the edges that `vertex` closes in frontier order, those it opens, and its self-loops.

    Returns the stop index of each of the three groups.
    """
    start, stop, leg_count = graph.port_offsets[vertex], graph.port_offsets[vertex + 1], 0
    for port in range(start, stop):
        if graph.port_edges[port] >= 0:
            scratch.excitations[graph.port_edges[port]] = -1
    for axis in range(rank):
        if scratch.excitations[scratch.frontier[axis]] < 0:
            scratch.legs[leg_count] = scratch.frontier[axis]
            leg_count += 1
    closed_stop = opened_stop = leg_count
    for is_self_loop in False, True:
        opened_stop = leg_count
        for port in range(start, stop):
            edge, opposite = graph.port_edges[port], graph.opposite_ports[port]
            is_pending = edge >= 0 and scratch.edge_statuses[edge] == _PENDING
            if is_pending and (start <= opposite < stop) == is_self_loop:
                scratch.legs[leg_count], scratch.edge_statuses[edge] = edge, _OPEN
                leg_count += 1
    return closed_stop, opened_stop, leg_count


@inline_jitable
def _count_entries(scratch: _TermScratch, start: int, stop: int) -> int:
    """Return the product of the dimensions of `legs[start:stop]`, saturated above the limit."""
    entry_count = 1
    for leg in range(start, stop):
        dimension = scratch.dimensions[scratch.legs[leg]]
        entry_count = min(entry_count * dimension, 2 * MAX_TENSOR_ENTRIES)
    return entry_count


@inline_jitable
def _build_block(
    inputs: _TermInputs,
    scratch: _TermScratch,
    vertex: int,
    tap: int,
    leg_count: int,
    entry_count: int,
    trace_size: int,
    tap_size: int,
) -> None:
    """Write the transformed `vertex` over its total, with an axis for each leg and for `tap`."""
    ground = inputs[4]
    inner_edge = scratch.legs[leg_count - 1] if leg_count and tap < 0 and trace_size == 1 else -1
    inner_edge = inner_edge if inner_edge >= 0 and scratch.dimensions[inner_edge] > 1 else -1
    for index in range(entry_count * tap_size):
        scratch.block[index] = 0.0
    for index in range(entry_count * trace_size):
        quotient = index
        for leg in range(leg_count - 1, -1, -1):
            edge = scratch.legs[leg]
            quotient, scratch.excitations[edge] = divmod(quotient, scratch.dimensions[edge])
        if vertex < ground.factor_count:
            size = _compute_factor_entries(inputs, scratch, vertex, tap, inner_edge)
        else:
            size = _compute_equality_entries(inputs, scratch, vertex)
        target = index // trace_size * tap_size
        for x in range(size):
            scratch.block[target + (x if tap >= 0 else 0)] += scratch.entries[x]


@inline_jitable
def _compute_factor_entries(
    inputs: _TermInputs, scratch: _TermScratch, factor: int, tap: int, inner_edge: int
) -> int:
    """Contract `factor` with a basis vector on each port, leaving one port's states unsummed.

    If only the vector on `inner_edge` has changed since the last call, the message on that edge
    is reused. Returns the state count of the unsummed port.
    """
    kernel_graph, buffers, graph, gauge, ground = inputs
    start, offsets = graph.port_offsets[factor], gauge.message_offsets
    output_port = max(tap, start)
    for port in range(start, graph.port_offsets[factor + 1]):
        edge, first_port = graph.port_edges[port], min(port, graph.opposite_ports[port])
        if edge == inner_edge >= 0:
            output_port = port
        elif inner_edge >= 0 and scratch.excitations[inner_edge]:
            continue
        for x in range(ground.port_sizes[port]):
            if edge < 0 or scratch.edge_statuses[edge] == _ABSENT:
                entry = gauge.first[offsets[port] + x]
            else:
                is_second, excitation = first_port != port, scratch.excitations[edge]
                entry = compute_excited_entry(gauge, first_port, is_second, excitation, x)
                entry *= ground.edge_priors[offsets[first_port] + x] if is_second else 1.0
            buffers.inward[offsets[port] + x] = entry
    if inner_edge < 0 or not scratch.excitations[inner_edge]:
        compute_factor_messages(kernel_graph, buffers, WeightAlgebra(0.0, 1.0), factor)
    scale = _exponentiate_scale(-ground.log_totals[factor])
    for x in range(ground.port_sizes[output_port]):
        index = offsets[output_port] + x
        scratch.entries[x] = buffers.updates[index - offsets[start]] * scale * buffers.inward[index]
    return ground.port_sizes[output_port]


@inline_jitable
def _compute_equality_entries(inputs: _TermInputs, scratch: _TermScratch, vertex: int) -> int:
    """Contract the equality `vertex` likewise, in logarithms because its degree may be large."""
    _, _, graph, gauge, ground = inputs
    start = graph.port_offsets[vertex]
    for x in range(ground.port_sizes[start]):
        logarithm, product = ground.log_priors[ground.state_offsets[start] + x], 1.0
        for port in range(start, graph.port_offsets[vertex + 1]):
            edge, opposite = graph.port_edges[port], graph.opposite_ports[port]
            if edge >= 0 and scratch.edge_statuses[edge] == _ABSENT:
                logarithm += ground.log_outward[gauge.message_offsets[opposite] + x]
            elif edge >= 0:
                excitation = scratch.excitations[edge]
                product *= compute_excited_entry(gauge, opposite, True, excitation, x)
        scratch.entries[x] = product * _exponentiate_scale(logarithm - ground.log_totals[vertex])
    return ground.port_sizes[start]


@inline_jitable
def _exponentiate_scale(logarithm: float) -> float:
    """Return exp(`logarithm`), or infinity if the value that it scales may have underflowed."""
    return np.exp(logarithm) if logarithm < 600.0 else np.inf


@inline_jitable
def _multiply_block(
    scratch: _TermScratch,
    source: int,
    length: int,
    rank: int,
    closed_count: int,
    height: int,
    width: int,
) -> int:
    """Contract the tensor at offset `source` with the block, into the other half of `tensors`.

    Returns the length of the result.
    """
    tensors, target = scratch.tensors, MAX_TENSOR_ENTRIES - source
    result_length = length // max(height, 1) * width
    for index in range(result_length):
        tensors[target + index] = 0.0
    for index in range(length):
        quotient, leg = index, closed_count - 1
        row, row_stride, offset, stride = 0, width, 0, width
        for axis in range(rank - 1, -1, -1):
            dimension = scratch.dimensions[scratch.frontier[axis]]
            quotient, digit = divmod(quotient, dimension)
            if leg >= 0 and scratch.legs[leg] == scratch.frontier[axis]:
                row, row_stride, leg = row + digit * row_stride, row_stride * dimension, leg - 1
            else:
                offset, stride = offset + digit * stride, stride * dimension
        for x in range(width):
            tensors[target + offset + x] += tensors[source + index] * scratch.block[row + x]
    return result_length


@inline_jitable
def _advance_frontier(
    scratch: _TermScratch, rank: int, closed_stop: int, opened_stop: int, leg_count: int
) -> int:
    """Replace the closed edges of the frontier by the opened edges, and return its new length."""
    for leg in range(leg_count):
        edge, is_open = scratch.legs[leg], closed_stop <= leg < opened_stop
        scratch.excitations[edge], scratch.edge_statuses[edge] = 0, _OPEN if is_open else _ABSENT
    new_rank = 0
    for axis in range(rank):
        if scratch.edge_statuses[scratch.frontier[axis]] == _OPEN:
            scratch.frontier[new_rank] = scratch.frontier[axis]
            new_rank += 1
    for leg in range(closed_stop, opened_stop):
        scratch.frontier[new_rank] = scratch.legs[leg]
        new_rank += 1
    return new_rank
