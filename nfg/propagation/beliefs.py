"""Loopy belief propagation."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from nfg.engines.base import MemoryLimit
from nfg.errors import ImpossibleEvidenceError, InputError, NFGError
from nfg.inference.prepared import Model
from nfg.lowering.evidence import Evidence, EvidenceLike
from nfg.model.factors import DENSE
from nfg.model.graph import NFG
from nfg.numeric.semirings import Semiring
from nfg.propagation.algebras import NEGLIGIBLE_WEIGHT
from nfg.propagation.bipartite import BipartiteGraph
from nfg.propagation.implicit_factors import get_sparse_factors, tabulate_implicit_factors
from nfg.propagation.messages import Messages, MessagesLike, to_port_messages
from nfg.propagation.runs import SweepOptions, SweepResult
from nfg.propagation.segments import shift_log_values
from nfg.propagation.solver import PropagationSolver
from nfg.propagation.tanner import expand_large_codes
from nfg.runtime.arrays import Array, Floats, Ints
from nfg.runtime.deadline import enforce_time_limit
from nfg.runtime.display import NotebookDisplayMixin
from nfg.runtime.jit.vectorization import BATCH_LANE_COUNT
from nfg.runtime.memory import check_memory, parse_bytes
from nfg.runtime.threads import get_thread_count

MAX_SPARSE_BELIEFS = 1 << 27
"""The maximum total size of the dense belief tables of all sparse factors."""
MIN_BELIEF = math.ulp(0.0)
"""A nonzero belief that would underflow is rounded up to this value, so that 0 means impossible."""


class NotConvergedError(NFGError):
    """An estimate was requested from messages that have not converged.

    Examples:
        >>> chain = NFG.from_factors([([1, 2], "x"), ([[1, 2], [3, 4]], "xy")])
        >>> try:
        ...     belief_propagation(chain, sweeps=1).log_z
        ... except NotConvergedError:
        ...     print("not converged")
        not converged
    """


@dataclass(frozen=True, eq=False, repr=False)
class Propagation(NotebookDisplayMixin):
    """The result of `belief_propagation`. With a batch, each array has a leading axis of rows.

    The estimates raise `NotConvergedError` unless every row has converged; those of `last` do not.

    Attributes:
        engine: The solver, which holds the converted tables and the options.
        priors: The logarithms of the evidence, with a column for each row.
        solution: The messages, beliefs and residuals after the last sweep.
        is_batch: Whether the evidence was a batch.
        insists: Whether the estimates require convergence.

    Examples:
        >>> result = belief_propagation(NFG.from_factors([([1, 3], "a"), (np.eye(2), "ab")]))
        >>> result.converged, result.beliefs["b"].round(9)
        (True, array([0.25, 0.75]))
    """

    engine: PropagationSolver
    priors: Floats
    solution: SweepResult
    is_batch: bool
    insists: bool = field(default=True, kw_only=True)

    @property
    def graph(self) -> NFG:
        """The graph that edge and factor indices refer to: the input, with subgraphs inlined."""
        return self.engine.bipartite.graph

    @property
    def converged(self) -> bool | Array:
        """Whether the last residual is within the tolerance, or Z is proved to be 0."""
        return self.solution.converged.copy() if self.is_batch else bool(self.solution.converged[0])

    @property
    def residuals(self) -> Floats:
        """For each sweep, the largest relative change in a message, before damping."""
        return self._to_rows(self.solution.residuals).copy()

    @cached_property
    def last(self) -> "Propagation":
        """A view whose estimates are those of the last sweep, converged or not."""
        return replace(self, insists=False)

    @property
    def log_z(self) -> float | Floats:
        """The Bethe estimate of ln Z; for min-sum, the negated estimate of the minimum cost."""
        self.require_convergence()
        return self.solution.log_z.copy() if self.is_batch else float(self.solution.log_z[0])

    @cached_property
    def beliefs(self) -> dict[Hashable, Floats]:
        """The estimated marginal of each variable. Only an impossible state has the belief 0.

        For min-sum, it is the minimum cost with each state minus the overall minimum.
        """
        self.require_nonzero_partition()
        offsets, names = self.engine.bipartite.state_offsets, self.graph.numbers
        beliefs = self._normalise_logs(self.solution.beliefs, offsets)
        if len(sizes := self.graph.sizes) and (sizes == sizes[0]).all():
            beliefs = beliefs.reshape(*beliefs.shape[:-1], len(sizes), sizes[0])
            return dict(zip(names, np.moveaxis(beliefs, -2, 0), strict=True))
        segments = map(slice, offsets[:-1].tolist(), offsets[1:].tolist())
        return {name: beliefs[..., states] for name, states in zip(names, segments, strict=True)}

    @cached_property
    def factor_beliefs(self) -> list[Floats | None]:
        """The beliefs of the entries of each table, on the scale of `beliefs`.

        A structured factor has None. So do the sparse factors if their tables would have over
        `MAX_SPARSE_BELIEFS` entries in total.
        """
        self.require_nonzero_partition()
        bipartite, port_offsets = self.engine.bipartite, self.graph.starts
        table_offsets = bipartite.table_offsets
        is_impossible = (self.solution.beliefs == -np.inf)[bipartite.message_states]
        inward = np.where(is_impossible, -np.inf, self.inward)
        logs = np.empty((table_offsets[-1], self.priors.shape[1]))
        for column, messages in zip(logs.T, inward.T, strict=True):
            column[:] = bipartite.absorb_messages(self.engine.log_tables, messages)
        sparse_factors = get_sparse_factors(self.graph)
        for index, factor in sparse_factors.items():
            ports = slice(port_offsets[index], port_offsets[index + 1])
            indices = bipartite.message_offsets[ports, None] + factor.indices
            logs[table_offsets[index] :][: indices.shape[1]] += inward[indices].sum(0)
        logs[:, self.solution.log_z == -np.inf] = -np.inf
        entries = self._normalise_logs(logs, table_offsets)
        batch_shape, flat_tables = entries.shape[:-1], np.split(entries, table_offsets[1:-1], -1)
        shapes = np.split(bipartite.port_sizes, port_offsets[1:-1])
        beliefs = [
            table.reshape(batch_shape + tuple(shape)) if kind == DENSE else None
            for kind, table, shape in zip(self.graph.kinds, flat_tables, shapes, strict=False)
        ]
        entry_count = sum(math.prod(factor.shape) for factor in sparse_factors.values())
        if entry_count <= MAX_SPARSE_BELIEFS:
            check_memory(8.0 * entry_count * logs.shape[1], None)
            zero = np.inf if self.engine.is_min_sum else 0.0
            for index, factor in sparse_factors.items():
                beliefs[index] = table = np.full(batch_shape + factor.shape, zero)
                table[..., *factor.indices] = flat_tables[index][..., : len(factor.weights)]
        return beliefs

    @cached_property
    def messages(self) -> Messages:
        """The pair of messages on each edge after the last sweep, on the scale of `beliefs`."""
        bipartite = self.engine.bipartite
        inward = self._normalise_logs(self.inward, bipartite.message_offsets)
        outward = self._normalise_logs(self.solution.outward, bipartite.message_offsets)
        return Messages(bipartite, inward, outward)

    @cached_property
    def inward(self) -> Floats:
        """The logarithms of the messages into each port, computed from `solution.outward`."""
        outward, inward = self.solution.outward, np.empty_like(self.solution.outward)
        for row in range(inward.shape[1]):
            run = self.engine.create_log_run(self.priors[:, [row]], outward[:, [row]])
            run.update_variables()
            inward[:, row] = run.buffers.inward
        return inward

    def require_convergence(self) -> None:
        """Check that every row has converged, unless this is the view `last`.

        Raises:
            NotConvergedError: A row has not converged.
        """
        if self.insists and not (converged := self.solution.converged).all():
            row, sweep_count = converged.argmin(), len(self.solution.residuals)
            location = f" in {np.sum(~converged):,} of {len(converged):,} rows" * self.is_batch
            raise NotConvergedError(
                f"belief propagation has not converged{location} after {sweep_count:,} sweeps (the "
                f"residual is {self.solution.residuals[-1, row]:.2g}); try damping, or more sweeps"
            )

    def require_nonzero_partition(self) -> None:
        """Check that beliefs are defined.

        Raises:
            NotConvergedError: A row has not converged.
            ImpossibleEvidenceError: There is no batch, and Z is proved to be 0.
        """
        self.require_convergence()
        if not self.is_batch and self.solution.log_z[0] == -np.inf:
            raise ImpossibleEvidenceError(
                "the evidence is impossible: the consistent configurations have total weight 0"
                if self.priors.any()
                else "the model is contradictory: its total weight is 0"
            )

    def _normalise_logs(self, logs: Floats, offsets: Ints) -> Floats:
        """Convert each segment of `logs` to probabilities or relative costs, with rows first."""
        logs = shift_log_values(logs, offsets)[0]
        if self.engine.is_min_sum:
            return self._to_rows(0 - logs)
        probabilities = np.exp(shift_log_values(logs, offsets, np.logaddexp)[0])
        if not probabilities.all():
            probabilities[(probabilities == 0) & (logs > -np.inf)] = MIN_BELIEF
        return self._to_rows(probabilities)

    def _to_rows(self, columns: Floats) -> Floats:
        return columns.T if self.is_batch else columns[:, 0]

    def __repr__(self) -> str:
        converged, sweep_count = self.solution.converged, len(self.solution.residuals)
        if self.is_batch:
            return f"<Propagation: {converged.sum():,} of {len(converged):,} rows converged>"
        status = "converged" if converged[0] else "not converged"
        return f"<Propagation: {status} after {sweep_count:,} sweeps>"


@enforce_time_limit
def belief_propagation(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    semiring: str | Semiring = "sum-product",
    schedule: Literal["sequential", "parallel"] = "sequential",
    damping: float = 0.0,
    tolerance: float = 1e-9,
    sweeps: int = 1000,
    start: Propagation | MessagesLike | None = None,
    memory: MemoryLimit = None,
) -> Propagation:
    """Approximate the marginals and ln Z by passing messages until they converge.

    The result is exact on a forest. Half-edges are summed.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The observed states, or a batch of them, as for `nfg.marginals`.
        likelihoods: Soft evidence, or a batch of it, as for `nfg.marginals`.
        semiring: "sum-product", or "min-sum", whose tables are costs unless declared otherwise.
        schedule: "sequential" uses each new message immediately and needs fewer sweeps: two solve
            a forest. "parallel" uses the messages of the previous sweep, on all threads.
        damping: The fraction of each old message that is retained. It can stop an oscillation.
        tolerance: The residual at which the messages have converged.
        sweeps: The maximum number of times that each factor sends its messages.
        start: An earlier result on a graph of the same shape, or a pair of messages for each edge.
        memory: The memory limit, in bytes or as text such as "2GB".

    Returns:
        The beliefs, the Bethe estimate, the messages and the convergence status.

    Raises:
        InputError: An option, the evidence or `start` is invalid.
        SignedWeightsError: A weight is negative, complex or symbolic.
        ImpossibleEvidenceError: A variable has no states.
        UndefinedError: `semiring` is min-sum and the graph has a non-deterministic circuit.
        TooLargeError: The tables or the messages exceed `memory`, or the time limit expires.

    Examples:
        >>> triangle = NFG.from_factors(([[2, 1], [1, 2]], edge) for edge in ["ab", "bc", "ca"])
        >>> result = belief_propagation(triangle, likelihoods={"a": [3, 1]})
        >>> result.converged, round(math.exp(result.log_z), 3), result.beliefs["b"].round(3)
        (True, 54.514, array([0.613, 0.387]))
    """
    options, memory_limit = SweepOptions(schedule, damping, tolerance, sweeps), parse_bytes(memory)
    graph = expand_large_codes(tabulate_implicit_factors(graph, memory_limit, keep_sparse=True))
    bipartite = BipartiteGraph(graph)
    observations = Evidence.from_arguments(graph, evidence, likelihoods)
    row_count = 1 if observations.row_count is None else observations.row_count
    check_memory(_estimate_bytes(bipartite, row_count), memory_limit)
    solver = PropagationSolver(bipartite, semiring, options)
    log_priors = bipartite.create_log_priors(max(row_count, 1))
    for states, weights in bipartite.list_evidence_vectors(observations) if row_count else ():
        logs = solver.converter.convert_likelihoods(weights, solver.log_tables)
        log_priors[states] += np.atleast_2d(logs).T
    messages = None if start is None or not row_count else _convert_start(solver, start, row_count)
    result = solver.solve_batch(log_priors, messages).select_rows(slice(row_count))
    is_batch = observations.row_count is not None
    return Propagation(solver, log_priors[:, :row_count], result, is_batch)


def _estimate_bytes(bipartite: BipartiteGraph, row_count: int) -> float:
    """Estimate the peak memory of the messages, tables, trellises and scratch arrays."""
    entry_count = float(bipartite.message_offsets[-1] + bipartite.state_offsets[-1])
    lane_count = get_thread_count() * (BATCH_LANE_COUNT if row_count > 2 else 1)
    scratch_bytes = 8 * bipartite.scratch_size * max(lane_count, 2 * get_thread_count() + 1)
    factor_bytes = 32 * bipartite.table_offsets[-1] + bipartite.trellises.branches.nbytes
    return (200 + 24 * row_count) * entry_count + factor_bytes + scratch_bytes


def _convert_start(
    solver: PropagationSolver, start: Propagation | MessagesLike, row_count: int
) -> Floats:
    """Convert `start` to normalised outward log-messages.

    Zero entries are reset, because on a cycle they could persist under different evidence.
    """
    offsets, is_min_sum = solver.bipartite.message_offsets, solver.is_min_sum
    if isinstance(start, Propagation):
        logs = start.solution.outward
        if not np.array_equal(start.engine.bipartite.message_offsets, offsets):
            raise InputError("start is the result for a graph of a different shape")
        if logs.shape[1] not in (1, row_count):
            raise InputError(f"start has {logs.shape[1]:,} rows, but evidence has {row_count:,}")
    else:
        outward = to_port_messages(solver.bipartite, start)[1][:, None]
        if outward.dtype.kind == "c" or (not is_min_sum and (outward < 0).any()):
            raise InputError("the messages in start must be real, and non-negative for sum-product")
        with np.errstate(divide="ignore"):
            logs = -outward if is_min_sum else np.log(outward)
    logs = shift_log_values(logs, offsets)[0]
    logs[logs < (-1e99 if is_min_sum else math.log(NEGLIGIBLE_WEIGHT))] = 0
    logs = logs if is_min_sum else shift_log_values(logs, offsets, np.logaddexp)[0]
    return np.broadcast_to(logs, (len(logs), row_count))
