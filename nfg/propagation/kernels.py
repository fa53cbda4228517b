"""The sweep kernel of the sum-product algorithm, in any algebra, with or without cycles.

The product of all messages but one is a prefix product times a suffix product. There is no
division, so zeros need no special case and any semiring works.
"""

from typing import NamedTuple

from nfg.propagation.algebras import Algebra
from nfg.propagation.bipartite import KernelGraph, get_segment
from nfg.propagation.factor_messages import MessageBuffers, compute_factor_messages
from nfg.propagation.schedules import MessageSchedule
from nfg.runtime.arrays import Array
from nfg.runtime.jit import inline_jitable
from nfg.runtime.jit.aliases import KernelValue
from nfg.runtime.jit.vectorization import (
    as_pointers,
    reduce_max,
    select_if_less,
    select_max,
    vector_jit,
)


class SweepControl(NamedTuple):
    """The update rule. Unless `is_normalised`, messages are neither scaled nor compared.

    An algebra without normalisation passes None, so that Numba does not compile those calls.
    """

    damping: float
    tolerance: float
    is_normalised: bool = True


class SweepTask(NamedTuple):
    """Up to `sweep_count` sweeps, each over a range of variables and then a range of factors."""

    variable_start: int
    variable_stop: int
    factor_start: int
    factor_stop: int
    direction: int = 0
    """0 for parallel sweeps. Sequential sweeps alternate between forward (1) and backward (-1)."""
    sweep_count: int = 1


@vector_jit
def run_sweeps(
    graph_arrays: KernelGraph,
    schedule_arrays: MessageSchedule,
    buffer_arrays: MessageBuffers,
    algebra: Algebra,
    control: SweepControl | None,
    task: SweepTask,
) -> int:
    """Run `task`, stopping early if every row converges, and return the number of sweeps."""
    graph, schedule = as_pointers(graph_arrays), as_pointers(schedule_arrays)
    buffers, direction = as_pointers(buffer_arrays), task.direction
    for sweep in range(task.sweep_count):
        for variable in range(task.variable_start, task.variable_stop):
            if get_segment(graph.state_offsets, variable)[1] == 2:
                _update_binary_variable(
                    graph, schedule, buffers, algebra, control, variable, direction
                )
            else:
                _update_variable(graph, schedule, buffers, algebra, control, variable, direction)
        residual: KernelValue = 0.0
        for step in range(task.factor_start, task.factor_stop):
            factor = schedule.factor_order[step if direction >= 0 else task.factor_stop - 1 - step]
            if direction:
                _update_factor_inputs(graph, schedule, buffers, algebra, control, factor, direction)
            buffers.totals[factor] = compute_factor_messages(graph, buffers, algebra, factor)
            residual = _commit_updates(graph, buffers, algebra, control, factor, sweep, residual)
            start = graph.port_offsets[factor]
            for port in range(start, graph.port_offsets[factor + 1] if direction else start):
                if schedule.port_positions[port] >= 0:
                    belief = get_segment(graph.state_offsets, graph.port_variables[port])[0]
                    _multiply_belief(graph, buffers, algebra, belief, port)
        if control is not None and control.is_normalised:
            last = buffers.residuals[sweep]
            buffers.residuals[sweep + 1] = select_if_less(control.tolerance, last, residual, last)
            if reduce_max(buffers.residuals[sweep + 1]) <= control.tolerance:
                return sweep + 1
        direction = -direction
    return task.sweep_count


@inline_jitable
def _update_variable(
    graph: KernelGraph,
    schedule: MessageSchedule,
    buffers: MessageBuffers,
    algebra: Algebra,
    control: SweepControl | None,
    variable: int,
    direction: int,
) -> None:
    """Compute the inward messages and the belief of `variable`.

    In a sequential sweep, only store each port's suffix product, and the prior as the prefix.
    """
    belief, size = get_segment(graph.state_offsets, variable)
    start, stop = schedule.variable_offsets[variable], schedule.variable_offsets[variable + 1]
    for x in range(size):
        product = algebra.one
        for step in range(stop - start):
            position = start + step if direction < 0 else stop - 1 - step
            offset = get_segment(graph.message_offsets, schedule.ports[position])[0]
            buffers.inward[offset + x] = product
            product = algebra.multiply(product, buffers.outward[offset + x])
        buffers.beliefs[belief + x] = buffers.priors[belief + x]
    if not direction:
        for position in range(start, stop):
            _complete_message(graph, buffers, algebra, control, belief, schedule.ports[position])
            _multiply_belief(graph, buffers, algebra, belief, schedule.ports[position])


@inline_jitable
def _update_binary_variable(
    graph: KernelGraph,
    schedule: MessageSchedule,
    buffers: MessageBuffers,
    algebra: Algebra,
    control: SweepControl | None,
    variable: int,
    direction: int,
) -> None:
    """Run `_update_variable` for two states, with the running products in registers."""
    belief = get_segment(graph.state_offsets, variable)[0]
    inward, outward = buffers.inward, buffers.outward
    start, stop = schedule.variable_offsets[variable], schedule.variable_offsets[variable + 1]
    x = y = algebra.one
    for step in range(stop - start):
        port = schedule.ports[start + step if direction < 0 else stop - 1 - step]
        offset = get_segment(graph.message_offsets, port)[0]
        inward[offset], inward[offset + 1] = x, y
        x, y = algebra.multiply(x, outward[offset]), algebra.multiply(y, outward[offset + 1])
    x, y = buffers.priors[belief], buffers.priors[belief + 1]
    for position in range(start, start if direction else stop):
        offset = get_segment(graph.message_offsets, schedule.ports[position])[0]
        low, high = algebra.multiply(inward[offset], x), algebra.multiply(inward[offset + 1], y)
        if control is not None and control.is_normalised:
            scale = algebra.compute_scale(algebra.add(low, high))
            low, high = algebra.normalise(low, scale), algebra.normalise(high, scale)
        inward[offset], inward[offset + 1] = low, high
        x, y = algebra.multiply(x, outward[offset]), algebra.multiply(y, outward[offset + 1])
    buffers.beliefs[belief], buffers.beliefs[belief + 1] = x, y


@inline_jitable
def _update_factor_inputs(
    graph: KernelGraph,
    schedule: MessageSchedule,
    buffers: MessageBuffers,
    algebra: Algebra,
    control: SweepControl | None,
    factor: int,
    direction: int,
) -> None:
    """Compute the inward messages of `factor` in a sequential sweep."""
    start, stop = graph.port_offsets[factor], graph.port_offsets[factor + 1]
    inward, outward, offsets = buffers.inward, buffers.outward, schedule.variable_offsets
    for port in range(start, stop):
        if schedule.port_positions[port] < 0:
            continue
        variable, previous = graph.port_variables[port], schedule.port_positions[port] - direction
        while schedule.has_self_loops and offsets[variable] <= previous < offsets[variable + 1]:
            if not start <= schedule.ports[previous] < stop:
                break
            # The prefix product does not yet include the earlier ports of this factor.
            offset, size = get_segment(graph.message_offsets, port)
            source = get_segment(graph.message_offsets, schedule.ports[previous])[0]
            for x in range(size):
                inward[offset + x] = algebra.multiply(inward[offset + x], outward[source + x])
            previous -= direction
        belief = get_segment(graph.state_offsets, variable)[0]
        _complete_message(graph, buffers, algebra, control, belief, port)


@inline_jitable
def _multiply_belief(
    graph: KernelGraph, buffers: MessageBuffers, algebra: Algebra, belief: int, port: int
) -> None:
    """Multiply the prefix product at the offset `belief` by the outward message of `port`."""
    (offset, size), beliefs = get_segment(graph.message_offsets, port), buffers.beliefs
    for x in range(size):
        beliefs[belief + x] = algebra.multiply(beliefs[belief + x], buffers.outward[offset + x])


@inline_jitable
def _complete_message(
    graph: KernelGraph,
    buffers: MessageBuffers,
    algebra: Algebra,
    control: SweepControl | None,
    belief: int,
    port: int,
) -> None:
    """Multiply the suffix product of `port` by the prefix product at the offset `belief`."""
    (offset, size), inward = get_segment(graph.message_offsets, port), buffers.inward
    for x in range(size):
        inward[offset + x] = algebra.multiply(inward[offset + x], buffers.beliefs[belief + x])
    if control is not None and control.is_normalised:
        scale = _compute_message_scale(inward, algebra, offset, size)
        for x in range(size):
            inward[offset + x] = algebra.normalise(inward[offset + x], scale)


@inline_jitable
def _compute_message_scale(values: Array, algebra: Algebra, offset: int, size: int) -> KernelValue:
    total = values[offset]
    for x in range(1, size):
        total = algebra.add(total, values[offset + x])
    return algebra.compute_scale(total)


@inline_jitable
def _commit_updates(
    graph: KernelGraph,
    buffers: MessageBuffers,
    algebra: Algebra,
    control: SweepControl | None,
    factor: int,
    sweep: int,
    residual: KernelValue,
) -> KernelValue:
    """Store `buffers.updates` as the messages of `factor`; return the new maximum `residual`."""
    updates, outward, source = buffers.updates, buffers.outward, 0
    for port in range(graph.port_offsets[factor], graph.port_offsets[factor + 1]):
        offset, size = get_segment(graph.message_offsets, port)
        if control is None or not control.is_normalised:
            for x in range(size):
                outward[offset + x] = updates[source + x]
        else:
            scale = _compute_message_scale(updates, algebra, source, size)
            sums = algebra.zero, algebra.zero
            for x in range(size):
                new, old = algebra.normalise(updates[source + x], scale), outward[offset + x]
                sums = algebra.accumulate_change(sums, new, old, buffers.inward[offset + x])
                if control.damping:
                    new = algebra.apply_damping(new, old, control.damping)
                last_residual = buffers.residuals[sweep]
                outward[offset + x] = select_if_less(control.tolerance, last_residual, new, old)
            residual = select_max(residual, algebra.compute_residual(sums))
        source += size
    return residual
