"""The outward messages of one factor, in any semiring, and the arrays that hold all messages."""

from typing import NamedTuple, Self

from numpy.typing import DTypeLike

from nfg.propagation.algebras import SemiringAlgebra, ValuePair
from nfg.propagation.bipartite import KernelGraph, MessageLayout, get_segment
from nfg.runtime.arrays import Array
from nfg.runtime.jit import inline_jitable
from nfg.runtime.jit.aliases import KernelValue
from nfg.runtime.jit.vectorization import allocate_vectors


class MessageBuffers(NamedTuple):
    """The evidence, and every array that a sweep writes."""

    priors: Array
    """The weight of each state of each variable in the evidence."""
    beliefs: Array
    """The priors times the outward messages."""
    inward: Array
    outward: Array
    totals: Array
    """The contraction of each factor with its inward messages."""
    residuals: Array
    """The residual before a kernel call and after each sweep. A converged row is not updated."""
    updates: Array
    """The new outward messages of the current factor, before normalisation."""
    scratch: Array

    @classmethod
    def from_layout(
        cls, layout: MessageLayout, max_sweeps: int, lane_count: int = 1, dtype: DTypeLike = float
    ) -> Self:
        """Allocate uninitialised buffers for kernel calls of up to `max_sweeps` sweeps."""
        state_count, entry_count = layout.state_offsets[-1], layout.message_offsets[-1]
        lengths = [state_count, state_count, entry_count, entry_count, layout.factor_count]
        lengths += [max_sweeps + 1, layout.max_factor_states, layout.scratch_size]
        return cls(*(allocate_vectors(length, lane_count, dtype) for length in lengths))


@inline_jitable
def compute_factor_messages(
    graph: KernelGraph, buffers: MessageBuffers, algebra: SemiringAlgebra, factor: int
) -> KernelValue:
    """Write the messages of `factor` to `buffers.updates`, and return its total."""
    start, stop = graph.port_offsets[factor], graph.port_offsets[factor + 1]
    if start == stop:
        buffers.scratch[0] = graph.values[graph.table_offsets[factor]]
    elif graph.is_parity[factor]:
        _compute_parity_messages(graph, buffers, algebra, start, stop)
    elif graph.widths[factor]:
        _compute_trellis_messages(graph, buffers, algebra, start, stop, factor)
    elif stop - start == 2:
        _compute_matrix_messages(graph, buffers, algebra, start, graph.table_offsets[factor])
    else:
        _compute_table_messages(graph, buffers, algebra, start, stop, graph.table_offsets[factor])
    return buffers.scratch[0]


@inline_jitable
def _compute_matrix_messages(
    graph: KernelGraph, buffers: MessageBuffers, algebra: SemiringAlgebra, port: int, table: int
) -> None:
    left, height = get_segment(graph.message_offsets, port)
    right, width = get_segment(graph.message_offsets, port + 1)
    values, inward, updates = graph.values, buffers.inward, buffers.updates
    for x in range(height):
        updates[x] = _compute_dot(algebra, values, table + x * width, 1, inward, right, width)
    for y in range(width):
        updates[height + y] = _compute_dot(algebra, values, table + y, width, inward, left, height)
    buffers.scratch[0] = _compute_dot(algebra, updates, 0, 1, inward, left, height)


@inline_jitable
def _compute_dot(
    algebra: SemiringAlgebra,
    left: Array,
    left_offset: int,
    left_stride: int,
    right: Array,
    right_offset: int,
    length: int,
) -> KernelValue:
    total = algebra.multiply(left[left_offset], right[right_offset])
    for x in range(1, length):
        term = algebra.multiply(left[left_offset + x * left_stride], right[right_offset + x])
        total = algebra.add(total, term)
    return total


@inline_jitable
def _compute_parity_messages(
    graph: KernelGraph, buffers: MessageBuffers, algebra: SemiringAlgebra, start: int, stop: int
) -> None:
    """Combine the weights of even and odd parity of each port's prefix and suffix."""
    base, updates = get_segment(graph.message_offsets, start)[0], buffers.updates
    parities = algebra.one, algebra.zero
    for offset in range(0, 2 * (stop - start), 2):
        updates[offset], updates[offset + 1] = parities
        parities = _convolve_parities(algebra, parities, buffers.inward, base + offset)
    buffers.scratch[0], parities = parities[0], (algebra.one, algebra.zero)
    for offset in range(2 * (stop - start) - 2, -2, -2):
        updates[offset], updates[offset + 1] = _convolve_parities(
            algebra, parities, updates, offset
        )
        parities = _convolve_parities(algebra, parities, buffers.inward, base + offset)


@inline_jitable
def _convolve_parities(
    algebra: SemiringAlgebra, parities: ValuePair, values: Array, offset: int
) -> ValuePair:
    (even, odd), zero, one = parities, values[offset], values[offset + 1]
    return (
        algebra.add(algebra.multiply(even, zero), algebra.multiply(odd, one)),
        algebra.add(algebra.multiply(even, one), algebra.multiply(odd, zero)),
    )


@inline_jitable
def _compute_table_messages(
    graph: KernelGraph,
    buffers: MessageBuffers,
    algebra: SemiringAlgebra,
    start: int,
    stop: int,
    table: int,
) -> None:
    """Store the outer product of each prefix of the inward messages, then contract the table's
    axes from the last; each partial contraction overwrites the outer product of the same size."""
    scratch, prefix, length = buffers.scratch, 0, 1
    scratch[0] = algebra.one
    for port in range(start, stop - 1):
        offset, size = get_segment(graph.message_offsets, port)
        for row in range(length):
            weight, target = scratch[prefix + row], prefix + length + row * size
            for x in range(size):
                scratch[target + x] = algebra.multiply(weight, buffers.inward[offset + x])
        prefix, length = prefix + length, length * size
    _contract_axis(graph, buffers, algebra, start, stop - 1, graph.values, table, prefix, length)
    for port in range(stop - 2, start - 1, -1):
        length //= get_segment(graph.message_offsets, port)[1]
        _contract_axis(
            graph, buffers, algebra, start, port, scratch, prefix, prefix - length, length
        )
        prefix -= length


@inline_jitable
def _contract_axis(
    graph: KernelGraph,
    buffers: MessageBuffers,
    algebra: SemiringAlgebra,
    first_port: int,
    port: int,
    matrix: Array,
    matrix_offset: int,
    prefix: int,
    row_count: int,
) -> None:
    """Compute the message of `port` as `scratch[prefix:] @ matrix`, and overwrite that prefix
    product with `matrix @ inward`."""
    offset, size = get_segment(graph.message_offsets, port)
    updates, target = buffers.updates, offset - get_segment(graph.message_offsets, first_port)[0]
    for x in range(size):
        updates[target + x] = algebra.zero
    for row in range(row_count):
        weight, total = buffers.scratch[prefix + row], algebra.zero
        for x in range(size):
            entry = matrix[matrix_offset + row * size + x]
            total = algebra.add(total, algebra.multiply(entry, buffers.inward[offset + x]))
            updates[target + x] = algebra.add(updates[target + x], algebra.multiply(entry, weight))
        buffers.scratch[prefix + row] = total


@inline_jitable
def _compute_trellis_messages(
    graph: KernelGraph,
    buffers: MessageBuffers,
    algebra: SemiringAlgebra,
    start: int,
    stop: int,
    factor: int,
) -> None:
    """Run the forward-backward algorithm. `scratch` holds the backward sums, then the forward."""
    width, table = graph.widths[factor], graph.table_offsets[factor]
    scratch, updates, inward = buffers.scratch, buffers.updates, buffers.inward
    base, forward = get_segment(graph.message_offsets, start)[0], (stop - start + 1) * width
    for index in range(2 * forward):
        scratch[index] = algebra.zero
    for final_state in range(graph.table_offsets[factor + 1] - table):
        scratch[forward - width + final_state] = graph.values[table + final_state]
    scratch[forward] = algebra.one
    for port in range(stop - 1, start - 1, -1):
        offset = get_segment(graph.message_offsets, port)[0]
        cut, section = (port - start) * width, graph.port_sections[port]
        for branch in range(graph.section_offsets[section], graph.section_offsets[section + 1]):
            source, x, target = _get_branch(graph, branch, cut, width)
            term = algebra.multiply(inward[offset + x], scratch[target])
            scratch[source] = algebra.add(scratch[source], term)
    for port in range(start, stop):
        offset, size = get_segment(graph.message_offsets, port)
        cut, section = (port - start) * width, graph.port_sections[port]
        for x in range(size):
            updates[offset - base + x] = algebra.zero
        for branch in range(graph.section_offsets[section], graph.section_offsets[section + 1]):
            source, x, target = _get_branch(graph, branch, cut, width)
            weight, index = scratch[forward + source], offset - base + x
            updates[index] = algebra.add(updates[index], algebra.multiply(weight, scratch[target]))
            term = algebra.multiply(weight, inward[offset + x])
            scratch[forward + target] = algebra.add(scratch[forward + target], term)


@inline_jitable
def _get_branch(graph: KernelGraph, branch: int, cut: int, width: int) -> tuple[int, int, int]:
    """Return the scratch index of the source, the port state, and the index of the target."""
    branches, offset = graph.branches, 3 * branch
    return cut + branches[offset], branches[offset + 1], cut + width + branches[offset + 2]
