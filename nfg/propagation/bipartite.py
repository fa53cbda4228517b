"""The bipartite graph that the kernels sweep: factors and variables, connected by ports.

A variable node stands for its equality vertex or its edge, and holds the evidence. Each port has
an inward message, to its factor, and an outward message, to its variable.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nfg.errors import ImpossibleEvidenceError
from nfg.lowering.evidence import Evidence
from nfg.lowering.states import UNOBSERVED
from nfg.model.factors import CLAUSE, DENSE, IMPLICIT
from nfg.model.graph import NFG
from nfg.numeric.aliases import Entry
from nfg.propagation.trellises import Trellises, build_trellises
from nfg.runtime.arrays import Array, Floats, Ints, compute_offsets, concatenate_ranges
from nfg.runtime.jit import inline_jitable
from nfg.runtime.memory import check_memory


class KernelGraph(NamedTuple):
    """The arrays of a `MessageLayout` that kernels read, with the table entries in one algebra."""

    port_offsets: Ints
    port_variables: Ints
    message_offsets: Ints | None
    state_offsets: Ints | None
    """Both are None if every variable is binary, so that the compiler unrolls loops over states."""
    table_offsets: Ints
    values: Array
    port_sections: Ints
    section_offsets: Ints
    branches: Ints
    widths: Ints
    is_parity: Array


@inline_jitable
def get_segment(offsets: Ints | None, index: int) -> tuple[int, int]:
    """Return the offset and the state count of the port or variable `index`."""
    if offsets is None:
        return 2 * index, 2
    return offsets[index], offsets[index + 1] - offsets[index]


class MessageLayout:
    """The offsets of messages, beliefs and tables in flat arrays.

    Attributes:
        port_offsets: The first port of each factor.
        ranks: The port count of each factor.
        port_variables: The variable of each port.
        port_sizes: The state count of each port.
        message_offsets: The offset of each port's message.
        state_offsets: The offset of each variable's belief.
        table_offsets: The offset of each factor's table. A sparse factor stores its weights there,
            and any other structured factor one entry.
        scratch_size: The maximum number of temporary values that one factor needs.
        max_factor_states: The maximum total length of the messages of one factor.
        step_count: The approximate operation count of a sweep.
    """

    def __init__(
        self,
        port_offsets: Ints,
        port_variables: Ints,
        variable_sizes: Ints,
        table_sizes: Ints,
        trellises: Trellises,
    ) -> None:
        self.port_offsets, self.ranks = port_offsets, np.diff(port_offsets)
        self.port_variables, self.port_sizes = port_variables, variable_sizes[port_variables]
        self.variable_count, self.factor_count = len(variable_sizes), len(table_sizes)
        self.port_count = len(port_variables)
        self.message_offsets = compute_offsets(self.port_sizes)
        self.state_offsets = compute_offsets(variable_sizes)
        self.table_offsets, self.trellises = compute_offsets(table_sizes), trellises
        self.is_table = trellises.widths == 0
        self._is_binary = bool((variable_sizes == 2).all())
        unit_axis_counts = np.bincount(
            self.port_factors[self.port_sizes == 1], minlength=self.factor_count
        )
        scratch_sizes = np.maximum(
            table_sizes * (2 + unit_axis_counts), 2 * (self.ranks + 1) * trellises.widths
        )
        self.scratch_size = int(scratch_sizes.max(initial=1))
        self.max_factor_states = int(np.diff(self.message_offsets[port_offsets]).max(initial=1))
        self.step_count = int(
            self.message_offsets[-1] + self.state_offsets[-1] + self.table_offsets[-1]
        )
        if len(trellises.port_sections):
            sections = trellises.port_sections[~self.is_table[self.port_factors]]
            self.step_count += int(np.diff(trellises.section_offsets)[sections].sum())

    @cached_property
    def port_factors(self) -> Ints:
        """The factor of each port."""
        return np.arange(self.factor_count).repeat(self.ranks)

    @cached_property
    def message_states(self) -> Ints:
        """For each message entry, the index of the same state in the array of beliefs."""
        return concatenate_ranges(self.state_offsets[self.port_variables], self.port_sizes)

    def to_kernel_graph(self, entries: Array, *, unroll: bool = False) -> KernelGraph:
        """Return the kernel arguments for the tables `entries`, unrolled if possible and asked."""
        is_unrolled = unroll and self._is_binary
        return KernelGraph(
            self.port_offsets,
            self.port_variables,
            None if is_unrolled else self.message_offsets,
            None if is_unrolled else self.state_offsets,
            self.table_offsets,
            entries,
            *self.trellises,
        )


class BipartiteGraph(MessageLayout):
    """The layout of an entire `NFG`, with the same indices of factors, variables and ports."""

    def __init__(self, graph: NFG) -> None:
        if not graph.sizes.all():
            name = graph.variables[graph.sizes.argmin()]
            raise ImpossibleEvidenceError(f"variable {name!r} has no states")
        self.graph, sizes, variables = graph, graph.sizes, graph.port_variables
        check_memory(64 * (sizes.sum(dtype=float) + sizes[variables].sum(dtype=float)), None)
        trellises = build_trellises(graph)
        table_sizes = np.where(graph.kinds == DENSE, graph.tables.stops - graph.tables.starts, 1)
        table_sizes = np.where(
            graph.kinds == IMPLICIT, np.maximum(trellises.widths, 1), table_sizes
        )
        # The copies are writable: Numba would recompile every kernel for read-only arrays.
        super().__init__(graph.starts.copy(), variables.copy(), sizes, table_sizes, trellises)

    def concatenate_tables(self, values: Array, zero: Entry, one: Entry) -> Array:
        """Return the flat tables, with `zero` or `one` as the entry of a structured factor.

        `values` holds the converted values of the graph, then the weights of its sparse factors.
        """
        graph, table_sizes = self.graph, np.diff(self.table_offsets)
        is_dense = graph.kinds == DENSE
        if is_dense.all() and np.array_equal(graph.tables.starts, self.table_offsets[:-1]):
            return values[: self.table_offsets[-1]].copy()
        indicators = np.empty(2, values.dtype)
        indicators[0], indicators[1] = zero, one
        is_one = (graph.kinds != CLAUSE) | (self.ranks > 0)
        starts = np.where(is_dense, graph.tables.starts, len(values) + is_one)
        is_sparse = graph.kinds == IMPLICIT
        starts[is_sparse] = len(graph.tables.values) + compute_offsets(table_sizes[is_sparse])[:-1]
        return np.append(values, indicators)[concatenate_ranges(starts, table_sizes)]

    def list_evidence_vectors(self, evidence: Evidence) -> list[tuple[slice, Array]]:
        """Return the slice of states and the weights of each variable in `evidence`."""
        sizes, vectors = self.graph.sizes, list(evidence.likelihoods)
        for variable, state in evidence.states.items():
            column = np.asarray(state)[..., None]
            is_allowed = (column == np.arange(sizes[variable])) | (column == UNOBSERVED)
            vectors.append((variable, is_allowed))
        return [
            (slice(*self.state_offsets[variable : variable + 2]), weights)
            for variable, weights in vectors
        ]

    def absorb_messages(self, log_tables: Array, log_messages: Array) -> Array:
        """Return `log_tables` with each port's vector in `log_messages` added along its axis."""
        log_tables = log_tables.astype(np.result_type(log_tables, log_messages))
        table_sizes, strides = np.diff(self.table_offsets), np.ones(self.factor_count, np.int64)
        for axis in range(self.ranks[self.is_table].max(initial=0)):
            factors = np.flatnonzero(self.is_table & (self.ranks > axis))
            ports, lengths = self.port_offsets[factors + 1] - 1 - axis, table_sizes[factors]
            entries, sizes = concatenate_ranges(0 * lengths, lengths), self.port_sizes[ports]
            states = entries // strides[factors].repeat(lengths) % sizes.repeat(lengths)
            sources = self.message_offsets[ports].repeat(lengths) + states
            targets = self.table_offsets[factors].repeat(lengths) + entries
            log_tables[targets] += log_messages[sources]
            strides[factors] *= sizes
        return log_tables

    def create_log_priors(self, row_count: int) -> Floats:
        """Return the log-priors of `row_count` rows without evidence."""
        return np.zeros((self.state_offsets[-1], row_count))

    def describe_port(self, port: int | np.integer) -> str:
        """Name the variable and the factor of `port`, for an error message."""
        name = self.graph.variables[self.port_variables[port]]
        return f"{name!r} and {self.graph.describe(int(self.port_factors[port]))}"
