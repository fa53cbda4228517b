"""The graphs that a solver sweeps: the entire graph, or its non-unary factors in sweep order."""

from functools import cached_property

import numpy as np

from nfg.propagation.algebras import Algebra, MaxSumAlgebra, WeightAlgebra
from nfg.propagation.bipartite import BipartiteGraph, KernelGraph, MessageLayout
from nfg.propagation.schedules import (
    build_index_order_schedule,
    find_spanning_forest,
    order_by_level,
)
from nfg.propagation.segments import list_segment_indices, shift_log_values
from nfg.runtime.arrays import Floats, compute_offsets

MIN_UNROLLED_STEPS = 5000
"""Min-sum on a smaller graph does not repay the compilation of a kernel for binary variables."""


class SweepGraph:
    """A layout with its log-tables, which are each shifted to a maximum of 0.

    `log_scale` is the sum of the shifts. The factors are swept in index order.
    """

    def __init__(self, layout: MessageLayout, log_tables: Floats, log_scale: float) -> None:
        self.layout, self.log_tables, self.log_scale = layout, log_tables, log_scale
        self.schedule = build_index_order_schedule(layout)

    @cached_property
    def _weights(self) -> Floats:
        return np.exp(self.log_tables)

    @cached_property
    def support(self) -> "SweepGraph":
        """The same graph with every nonzero table entry replaced by 1."""
        return SweepGraph(self.layout, np.where(self.log_tables > -np.inf, 0, -np.inf), 0.0)

    @cached_property
    def is_forest(self) -> bool:
        """Whether the graph has no cycle."""
        return bool(find_spanning_forest(self.layout).all())

    def to_kernel_graph(self, algebra: Algebra) -> KernelGraph:
        """Return the kernel arguments, with the tables as elements of `algebra`."""
        if type(algebra) is WeightAlgebra:
            return self.layout.to_kernel_graph(self._weights, unroll=True)
        unroll = type(algebra) is MaxSumAlgebra and self.layout.step_count > MIN_UNROLLED_STEPS
        return self.layout.to_kernel_graph(self.log_tables, unroll=unroll)


class ReducedSweepGraph(SweepGraph):
    """A graph whose unary tables, which send constant messages, are merged into the priors.

    For a sequential schedule, all indices are permuted so that a sweep accesses memory in order.

    Attributes:
        message_indices: The index of each message entry in the messages of the entire graph.
    """

    def __init__(
        self,
        source: BipartiteGraph,
        log_tables: Floats,
        log_scale: float,
        addition: np.ufunc,
        is_sequential: bool,
    ) -> None:
        is_unary = source.is_table & (source.ranks == 1)
        if is_sequential:
            factors, variables = order_by_level(source, ~is_unary)
        else:
            factors, variables = np.flatnonzero(~is_unary), np.arange(source.variable_count)
        ports = list_segment_indices(source.port_offsets, factors)
        new_indices = np.empty_like(variables)
        new_indices[variables] = np.arange(len(variables))
        layout = MessageLayout(
            compute_offsets(source.ranks[factors]),
            new_indices[source.port_variables[ports]],
            source.graph.sizes[variables],
            np.diff(source.table_offsets)[factors],
            source.trellises.select_factors(factors, ports),
        )
        entry_indices = list_segment_indices(source.table_offsets, factors)
        super().__init__(layout, log_tables[entry_indices], log_scale)
        self.message_indices = list_segment_indices(source.message_offsets, ports)
        self._state_indices = list_segment_indices(source.state_offsets, variables)

        factors = np.flatnonzero(is_unary)
        ports = source.port_offsets[factors]
        unary_logs = log_tables[list_segment_indices(source.table_offsets, factors)]
        states = list_segment_indices(source.state_offsets, source.port_variables[ports])
        unary_priors = np.bincount(states, unary_logs, source.state_offsets[-1])
        self._unary_priors = unary_priors[self._state_indices, None]
        self._unary_indices = list_segment_indices(source.message_offsets, ports)
        unary_offsets = compute_offsets(source.port_sizes[ports])
        self._unary_messages = shift_log_values(unary_logs, unary_offsets, addition)[0][:, None]

    def reduce_priors(self, log_priors: Floats) -> Floats:
        """Convert the `log_priors` of the entire graph to those of this graph."""
        return log_priors[self._state_indices] + self._unary_priors

    def expand_messages(self, log_messages: Floats) -> Floats:
        """Convert the outward `log_messages` of this graph to those of the entire graph."""
        expanded = np.empty((len(log_messages) + len(self._unary_indices), log_messages.shape[1]))
        expanded[self.message_indices] = log_messages
        expanded[self._unary_indices] = self._unary_messages
        return expanded

    def expand_beliefs(self, log_beliefs: Floats) -> Floats:
        """Convert the `log_beliefs` of this graph to those of the entire graph."""
        expanded = np.empty_like(log_beliefs)
        expanded[self._state_indices] = log_beliefs
        return expanded
