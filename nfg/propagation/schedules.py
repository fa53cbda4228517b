"""The order in which factors send their messages, and spanning forests."""

from typing import NamedTuple

import numpy as np

from nfg.propagation.bipartite import MessageLayout
from nfg.runtime.arrays import Array, Ints, compute_offsets
from nfg.runtime.jit import inline_jitable
from nfg.runtime.jit.vectorization import activate_jit_if_faster, vector_jit

_ROOT, _VISITED = 1, 2


class MessageSchedule(NamedTuple):
    """An order of the factors, and the ports of each variable in that order."""

    factor_order: Ints
    variable_offsets: Ints
    ports: Ints
    """Variable v has `ports[variable_offsets[v] : variable_offsets[v + 1]]`."""
    port_positions: Ints
    """The index of each port in `ports`, or -1 if the schedule excludes it."""
    has_self_loops: bool


def _build_schedule(layout: MessageLayout, factor_order: Ints, ports: Ints) -> MessageSchedule:
    """Build the schedule of `ports`, which are sorted by the `factor_order` of their factors."""
    degrees = np.bincount(layout.port_variables[ports], minlength=layout.variable_count)
    offsets, positions = compute_offsets(degrees), np.full(layout.port_count, -1)
    schedule = MessageSchedule(factor_order, offsets, np.empty_like(ports), positions, False)
    activate_jit_if_faster(len(ports) / 4)
    self_loop_count = _sort_ports(
        schedule, ports, layout.port_variables, layout.port_factors, offsets.copy()
    )
    return schedule._replace(has_self_loops=bool(self_loop_count))


@vector_jit
def _sort_ports(
    schedule: MessageSchedule, ports: Ints, port_variables: Ints, port_factors: Ints, cursors: Ints
) -> int:
    """Counting-sort `ports` by variable into `schedule`, and return the number of self-loops."""
    self_loop_count = 0
    for port in ports:
        position = schedule.port_positions[port] = cursors[port_variables[port]]
        schedule.ports[position] = port
        cursors[port_variables[port]] += 1
        if position > schedule.variable_offsets[port_variables[port]]:
            self_loop_count += port_factors[schedule.ports[position - 1]] == port_factors[port]
    return self_loop_count


def build_index_order_schedule(layout: MessageLayout) -> MessageSchedule:
    """Build the schedule that visits the factors of `layout` in index order."""
    return _build_schedule(layout, np.arange(layout.factor_count), np.arange(layout.port_count))


def _order_breadth_first(layout: MessageLayout, ports: Ints) -> tuple[Ints, Ints]:
    """Return the factors in breadth-first order along `ports`, and the root of each component.

    `ports` is sorted in place into the same order.
    """
    schedule = _build_schedule(layout, np.arange(layout.factor_count), ports)
    marks = np.zeros(layout.factor_count, np.int8)
    is_visited = np.zeros(layout.variable_count, bool)
    incidence = layout.port_offsets, layout.port_variables, layout.port_factors
    _search_breadth_first(schedule, *incidence, marks, is_visited, ports)
    return schedule.factor_order, np.flatnonzero(marks == _ROOT)


def build_breadth_first_schedule(
    layout: MessageLayout, is_used: Array | None = None
) -> tuple[MessageSchedule, Ints]:
    """Return a schedule of the ports in the mask `is_used`, and the root of each component.

    On a forest, a backward sweep and a forward sweep make every message exact.
    """
    ports = np.arange(layout.port_count) if is_used is None else np.flatnonzero(is_used)
    factor_order, roots = _order_breadth_first(layout, ports)
    return _build_schedule(layout, factor_order, ports), roots


def order_by_level(layout: MessageLayout, is_selected: Array) -> tuple[Ints, Ints]:
    """Return the factors in the mask `is_selected` by dependency level, and variables by first use.

    The order yields the same messages as breadth-first order. Consecutive factors rarely have a
    common variable, which allows instruction-level parallelism.
    """
    order = _order_breadth_first(layout, np.arange(layout.port_count))[0]
    order = order[is_selected[order]]
    levels = np.zeros_like(order)
    first_levels, last_levels = np.zeros((2, layout.variable_count), np.int64)
    _assign_levels(
        order, layout.port_offsets, layout.port_variables, levels, first_levels, last_levels
    )
    return order[levels.argsort(kind="stable")], first_levels.argsort(kind="stable")


@vector_jit
def _assign_levels(
    order: Ints,
    port_offsets: Ints,
    port_variables: Ints,
    levels: Ints,
    first_levels: Ints,
    last_levels: Ints,
) -> None:
    """Assign each factor a level one above those of earlier factors with a common variable."""
    for index, factor in enumerate(order):
        for port in range(port_offsets[factor], port_offsets[factor + 1]):
            levels[index] = max(levels[index], last_levels[port_variables[port]] + 1)
        for port in range(port_offsets[factor], port_offsets[factor + 1]):
            variable = port_variables[port]
            last_levels[variable] = levels[index]
            first_levels[variable] = first_levels[variable] or levels[index]


@vector_jit
def _search_breadth_first(
    schedule: MessageSchedule,
    port_offsets: Ints,
    port_variables: Ints,
    port_factors: Ints,
    marks: Array,
    is_visited: Array,
    ports: Ints,
) -> None:
    """Write the breadth-first order to `schedule.factor_order`, and its ports to `ports`."""
    queue, queue_length, port_count, root = schedule.factor_order, 0, 0, 0
    for head in range(len(queue)):
        if head == queue_length:
            while marks[root]:
                root += 1
            queue[queue_length], marks[root] = root, _ROOT
            queue_length += 1
        for port in range(port_offsets[queue[head]], port_offsets[queue[head] + 1]):
            variable = port_variables[port]
            if schedule.port_positions[port] < 0:
                continue
            ports[port_count] = port
            port_count += 1
            if is_visited[variable]:
                continue
            is_visited[variable] = True
            offsets = schedule.variable_offsets
            for position in range(offsets[variable], offsets[variable + 1]):
                factor = port_factors[schedule.ports[position]]
                if not marks[factor]:
                    queue[queue_length], marks[factor] = factor, _VISITED
                    queue_length += 1


def find_spanning_forest(layout: MessageLayout, ports: Ints | None = None) -> Array:
    """Return the port mask of the forest that Kruskal's algorithm selects from `ports`, or all."""
    ports = np.arange(layout.port_count) if ports is None else ports
    is_selected = np.zeros(layout.port_count, bool)
    parents = np.arange(layout.variable_count + layout.factor_count)
    factor_nodes = layout.variable_count + layout.port_factors
    activate_jit_if_faster(len(ports))
    _merge_components(ports, layout.port_variables, factor_nodes, parents, is_selected)
    return is_selected


@vector_jit
def _merge_components(
    ports: Ints, variable_nodes: Ints, factor_nodes: Ints, parents: Ints, is_selected: Array
) -> None:
    for port in ports:
        left = _find_root(parents, variable_nodes[port])
        right = _find_root(parents, factor_nodes[port])
        parents[max(left, right)], is_selected[port] = min(left, right), left != right


@inline_jitable
def _find_root(parents: Ints, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def find_covering_forests(layout: MessageLayout) -> list[Array]:
    """Return the port masks of spanning forests whose union has every port of `layout`."""
    forests, use_counts = list[Array](), np.zeros(layout.port_count, np.int64)
    while not (forests and use_counts.all()):
        forests.append(find_spanning_forest(layout, use_counts.argsort(kind="stable")))
        use_counts += forests[-1]
    return forests
