"""Tree-based reparameterisation: a factorisation of the same function by its marginals.

Each function returns a graph on the same variables in which every configuration keeps its weight.
Existing factors keep their indices, and new factors are appended. The tables hold weights, unless
the input is logarithmic or float64 has too little range; then the graph declares its `entries`.
"""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nfg.engines.results import convert_to_scaled
from nfg.errors import ImpossibleEvidenceError, InputError, RangeError, UndefinedError
from nfg.inference.prepared import Model
from nfg.lowering.entries import EntryConverter, convert_to_real_weights
from nfg.model.editing import append_factors, split_into_tables
from nfg.model.factors import DENSE
from nfg.model.graph import NFG
from nfg.numeric.semirings import LOG, SUM_PRODUCT, Entries
from nfg.propagation.algebras import ComplexLogAlgebra, LogAlgebra
from nfg.propagation.beliefs import Propagation
from nfg.propagation.bipartite import BipartiteGraph
from nfg.propagation.factor_messages import MessageBuffers
from nfg.propagation.implicit_factors import tabulate_implicit_factors
from nfg.propagation.kernels import SweepTask
from nfg.propagation.messages import MessagesLike, to_port_messages, validate_indices
from nfg.propagation.runs import SweepOptions
from nfg.propagation.schedules import (
    build_breadth_first_schedule,
    find_covering_forests,
    find_spanning_forest,
)
from nfg.propagation.segments import list_segment_indices, reduce_segments, shift_log_values
from nfg.propagation.solver import PropagationSolver
from nfg.propagation.trees import check_forest, solve_forest
from nfg.runtime.arrays import Array, Ints
from nfg.runtime.deadline import enforce_time_limit

MIN_LOG_MESSAGE = -1e4
"""Hard constraints on cycles drive messages to 0; division by a smaller one would lose digits."""


class Reparameterised(NamedTuple):
    """The result of `tree_reparameterisation`.

    Attributes:
        graph: A graph of the same function, whether or not the iteration has converged.
        propagation: The messages, the beliefs and the convergence status.

    Examples:
        >>> graph, propagation = tree_reparameterisation(NFG.from_factors([([1, 3], "a")]))
        >>> propagation.converged, graph.factors[0][0].round(9)
        (True, array([0.25, 0.75]))
    """

    graph: NFG
    propagation: Propagation


@enforce_time_limit
def reparameterise(graph: Model, messages: MessagesLike) -> NFG:
    """Multiply each vertex by its incoming messages, and divide each edge by its two messages.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        messages: A pair of vectors without zeros for each edge, as in `Propagation.messages`.

    Returns:
        A graph of the same function. The divisors on the edges and the equality vertex of each
        variable form one new unary factor.

    Raises:
        InputError: `messages` has the wrong shape, or a zero or non-finite entry.
        RangeError: A signed or complex weight of the result is outside the range of float64.

    Examples:
        >>> edge = NFG.from_factors([([1, 2], "a"), ([3, 1], "a")])
        >>> [table.round(9) for table, _ in reparameterise(edge, [([2, 1], [1, 4])]).factors]
        [array([2., 2.]), array([3., 4.]), array([0.5 , 0.25])]
    """
    bipartite = BipartiteGraph(tabulate_implicit_factors(graph))
    inward, outward = to_port_messages(bipartite, messages)
    if (is_zero := (inward == 0) | (outward == 0)).any():
        raise InputError(f"a message between {_describe_entry(bipartite, is_zero)} has a zero")
    log_inward, log_tables = _compute_signed_logs(inward), _compute_log_tables(bipartite)
    builder = _LogGraphBuilder(bipartite, log_tables, log_inward, inward.dtype.kind == "c")
    variables = np.unique(bipartite.port_variables)
    builder.append_unary_factors(variables, -_sum_over_ports(bipartite, log_inward))
    return builder.build_graph()


@enforce_time_limit
def reparameterise_tree(
    graph: Model, *, factors: Iterable[int] | None = None, edges: Iterable[int] | None = None
) -> NFG:
    """Solve a subtree exactly, and rewrite it in terms of its marginals.

    The subtree may be a forest, and includes all unary factors. By default it is a spanning forest.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        factors: The indices of the factors of the subtree.
        edges: The indices of the edges of the subtree.

    Returns:
        A graph of the same function. The first unary factor of each variable, or a new one, is its
        marginal in the subtree. Each other factor of the subtree is its marginal divided by those
        of its variables, and a scalar factor holds the Z of the subtree. The rest is unchanged.

    Raises:
        InputError: An index is out of range, or the subtree has a cycle.
        ImpossibleEvidenceError: The Z of the subtree is 0.
        UndefinedError: The weights are signed or complex, and a message has a zero.
        RangeError: A signed or complex weight of the result is outside the range of float64.

    Examples:
        >>> chain = NFG.from_factors([([1, 2], "x"), ([[1, 2], [3, 4]], "xy"), ([3, 1], "y")])
        >>> x, xy, y, z = (table for table, _ in reparameterise_tree(chain).factors)
        >>> print((x * z).round(9), (y * z).round(9), z.round(9))
        [ 5. 26.] [21. 10.] 31.0
    """
    bipartite = BipartiteGraph(tabulate_implicit_factors(graph))
    is_used, log_tables = _select_ports(bipartite, factors, edges), _compute_log_tables(bipartite)
    is_signed, sizes = log_tables.dtype.kind == "c", bipartite.port_sizes
    algebra = ComplexLogAlgebra() if is_signed else LogAlgebra()
    priors = np.zeros(bipartite.state_offsets[-1], log_tables.dtype)
    schedule = build_breadth_first_schedule(bipartite, is_used)[0]
    buffers = solve_forest(bipartite, schedule, log_tables, priors, algebra)
    buffers.outward[~is_used.repeat(sizes)] = 0
    is_divisor = (bipartite.ranks[bipartite.port_factors] > 1).repeat(sizes)
    is_zero_divisor = is_divisor & (buffers.outward.real == -np.inf)
    if is_signed and is_zero_divisor.any():
        raise UndefinedError(
            f"the message between {_describe_entry(bipartite, is_zero_divisor)} has a zero, "
            "so dividing signed or complex weights by it would change the function"
        )
    return _build_marginal_form(bipartite, log_tables, buffers, is_used)


@enforce_time_limit
def tree_reparameterisation(
    graph: Model, *, damping: float = 0.0, tolerance: float = 1e-9, sweeps: int = 1000
) -> Reparameterised:
    """Solve spanning trees that cover every edge, cyclically, until the messages converge.

    A step fixes the messages on the edges outside its tree, solves the tree, and then updates
    them. The fixed points are those of `belief_propagation`.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        damping: The fraction of each old message that is retained.
        tolerance: The residual at which the messages have converged.
        sweeps: The maximum number of steps on each tree.

    Returns:
        The new graph and the messages. At a fixed point, the graph has the form of
        `reparameterise_tree`, with the beliefs as marginals and the Bethe estimate as Z.

    Raises:
        InputError: An option is invalid.
        SignedWeightsError: A weight is negative, complex or symbolic.
        ImpossibleEvidenceError: The messages prove that Z is 0.

    Examples:
        >>> triangle = NFG.from_factors(([[2, 1], [1, 2]], edge) for edge in ["ab", "bc", "ca"])
        >>> graph, result = tree_reparameterisation(triangle)
        >>> print(result.converged, graph.factors[-1][0].round(9), nfg.contract(graph).round(9))
        True 27.0 28.0
    """
    options = SweepOptions("parallel", damping, tolerance, sweeps)
    bipartite = BipartiteGraph(tabulate_implicit_factors(graph))
    solver = PropagationSolver(bipartite, SUM_PRODUCT, options)
    log_priors = bipartite.create_log_priors(1)
    run, residuals = solver.create_log_run(log_priors, None), list[float]()
    buffers, task = (
        run.buffers,
        SweepTask(0, bipartite.variable_count, 0, bipartite.factor_count, -1, 2),
    )
    trees = [
        (build_breadth_first_schedule(bipartite, is_used)[0], ~is_used.repeat(bipartite.port_sizes))
        for is_used in find_covering_forests(bipartite)
    ]
    while len(residuals) < sweeps and not (residuals and residuals[-1] <= tolerance):
        residuals.append(0.0)
        for schedule, is_fixed in trees:
            buffers.residuals[0] = 1
            run.update_variables()
            buffers.priors[:] = _sum_over_ports(bipartite, np.where(is_fixed, buffers.outward, 0))
            sweep_count = run.run_task(task, schedule=schedule)
            residuals[-1] = max(residuals[-1], *buffers.residuals[1 : sweep_count + 1])
            buffers.priors[:] = 0
    outward = buffers.outward
    np.maximum(outward, MIN_LOG_MESSAGE, out=outward, where=outward > -np.inf)
    result = run.compute_result(np.array(residuals))[0]
    buffers = buffers._replace(totals=buffers.totals + solver.table_shifts)
    is_used, log_tables = np.ones(bipartite.port_count, bool), _compute_log_tables(bipartite)
    new_graph = _build_marginal_form(bipartite, log_tables, buffers, is_used)
    return Reparameterised(new_graph, Propagation(solver, log_priors, result, is_batch=False))


def _select_ports(
    bipartite: BipartiteGraph, factors: Iterable[int] | None, edges: Iterable[int] | None
) -> Array:
    """Return the port mask of the subtree of `factors` and `edges`."""
    if factors is None and edges is None:
        return find_spanning_forest(bipartite)
    is_used = bipartite.ranks[bipartite.port_factors] == 1
    if factors is not None:
        indices = validate_indices(factors, bipartite.factor_count, "factor")
        is_used |= np.isin(bipartite.port_factors, indices)
    if edges is not None:
        edge_ports = bipartite.graph.normal_form.edges
        ports = edge_ports[validate_indices(edges, len(edge_ports), "edge")]
        is_used[ports[ports < bipartite.port_count]] = True
    check_forest(bipartite, np.flatnonzero(is_used), "the subtree")
    return is_used


def _build_marginal_form(
    bipartite: BipartiteGraph, log_tables: Array, buffers: MessageBuffers, is_used: Array
) -> NFG:
    """Divide the factors by their outward messages, and multiply the variables by them."""
    graph, port_factors, sizes = bipartite.graph, bipartite.port_factors, bipartite.port_sizes
    is_in_tree = np.bincount(port_factors, is_used, bipartite.factor_count) > 0
    shifts = shift_log_values(buffers.outward.real, bipartite.message_offsets)[1]
    outward = buffers.outward - shifts.repeat(sizes)
    beliefs = _sum_over_ports(bipartite, outward)
    totals = _compute_log_sums(beliefs, bipartite.state_offsets)
    overlaps = _compute_log_sums(buffers.inward + outward, bipartite.message_offsets)[is_used]
    if any((x.real == -np.inf).any() for x in (totals, overlaps, buffers.totals[is_in_tree])):
        raise ImpossibleEvidenceError("the total weight is 0, so the marginals are undefined")
    scales = np.where(is_in_tree, -buffers.totals, 0)
    np.add.at(scales, port_factors[is_used], overlaps)
    vectors, is_dense = np.where(outward.real == -np.inf, outward, -outward), graph.kinds == DENSE
    # A structured factor has no table, so its scale is divided between its ports.
    port_scales = np.where(is_dense, 0, scales / np.maximum(bipartite.ranks, 1))
    vectors += port_scales[port_factors].repeat(sizes)
    scales[~is_dense & (bipartite.ranks == 0)] = 0
    entry_scales = np.where(is_dense, scales, 0).repeat(np.diff(bipartite.table_offsets))
    builder = _LogGraphBuilder(bipartite, log_tables + entry_scales, vectors, is_complex=False)
    builder.multiply_unary_factors(beliefs - totals.repeat(graph.sizes))
    builder.multiply_constant(totals.sum() - scales.sum())
    return builder.build_graph()


def _compute_signed_logs(weights: Array) -> Array:
    """Return the logarithms of `weights`, which are complex if a weight is complex or negative."""
    if weights.dtype == object:
        scaled = convert_to_scaled(weights)
        return scaled.log_abs() + _compute_signed_logs(np.where(scaled.phase, scaled.phase, 1))
    is_signed = weights.dtype.kind == "c" or (weights < 0).any()
    with np.errstate(divide="ignore"):
        return np.log(weights.astype(complex if is_signed else float))


def _compute_log_tables(bipartite: BipartiteGraph) -> Array:
    graph = bipartite.graph
    if graph.is_logarithmic:
        converter = EntryConverter(graph.entries, LOG, convert_to_real_weights)
        logs = convert_to_real_weights(graph, converter)
    else:
        graph.tables.check_semiring(SUM_PRODUCT, graph.describe)
        logs = _compute_signed_logs(graph.tables.values)
    return bipartite.concatenate_tables(logs, -np.inf, 0)


def _sum_over_ports(bipartite: BipartiteGraph, log_messages: Array) -> Array:
    """Return, for each state of each variable, the sum of `log_messages` over its ports."""
    sums = np.zeros(bipartite.state_offsets[-1], log_messages.dtype)
    np.add.at(sums, bipartite.message_states, log_messages)
    return sums


def _compute_log_sums(logs: Array, offsets: Ints) -> Array:
    """Return the log-sum-exp of each segment of `logs`, or -inf where the weights cancel."""
    shifts = shift_log_values(logs.real, offsets)[1]
    sums = reduce_segments(np.add, np.exp(logs - shifts.repeat(np.diff(offsets))), offsets)
    return shifts + _compute_signed_logs(np.where(abs(sums) > 1e-14, sums, 0))


def _describe_entry(bipartite: BipartiteGraph, is_invalid: Array) -> str:
    """Name the port of the first message entry in the mask `is_invalid`."""
    port = bipartite.message_offsets.searchsorted(is_invalid.argmax(), "right") - 1
    return bipartite.describe_port(port)


class _LogGraphBuilder:
    """Builds a graph from `log_tables`, a vector of `log_vectors` on each port, and new factors.

    A structured factor cannot absorb its vectors, so they become unary factors.
    """

    def __init__(
        self, bipartite: BipartiteGraph, log_tables: Array, log_vectors: Array, is_complex: bool
    ) -> None:
        self._bipartite, self._graph = bipartite, bipartite.graph
        self._log_tables = bipartite.absorb_messages(log_tables, log_vectors)
        values = self._graph.tables.values
        samples = values if values.dtype == object else values[:1]
        self._is_complex = is_complex or any(map(np.iscomplexobj, samples))
        is_structured = ~bipartite.is_table[bipartite.port_factors]
        self._new_variables = [bipartite.port_variables[is_structured]]
        self._new_tables = [log_vectors[is_structured.repeat(bipartite.port_sizes)]]
        self._new_constant_count = 0

    def append_unary_factors(self, variables: Ints, logs: Array) -> None:
        """Append a factor on each of `variables`. `logs` has the states of all variables."""
        self._new_variables.append(variables)
        states = list_segment_indices(self._bipartite.state_offsets, variables)
        self._new_tables.append(logs[states])

    def multiply_unary_factors(self, logs: Array) -> None:
        """Add `logs` to the first unary table of each variable, creating one if there is none."""
        bipartite, graph = self._bipartite, self._graph
        factors = np.flatnonzero((graph.kinds == DENSE) & (bipartite.ranks == 1))
        variables, first_indices = np.unique(graph.port_variables[graph.starts[factors]], True)
        entries = list_segment_indices(bipartite.table_offsets, factors[first_indices])
        self._log_tables[entries] += logs[list_segment_indices(bipartite.state_offsets, variables)]
        self.append_unary_factors(np.setdiff1d(np.arange(len(graph.sizes)), variables), logs)

    def multiply_constant(self, logarithm: complex) -> None:
        """Add `logarithm` to the first scalar factor, or append one. Call this method last."""
        is_scalar = (self._graph.kinds == DENSE) & (self._bipartite.ranks == 0)
        if is_scalar.any():
            self._log_tables[self._bipartite.table_offsets[is_scalar.argmax()]] += logarithm
        else:
            self._new_tables.append(np.array([logarithm]))
            self._new_constant_count = 1

    def build_graph(self) -> NFG:
        graph, table_sizes = self._graph, np.diff(self._bipartite.table_offsets)
        is_dense, variables = graph.kinds == DENSE, np.concatenate(self._new_variables)
        dense_logs = self._log_tables[is_dense.repeat(table_sizes)]
        values, entries = self._convert_logs(np.concatenate([dense_logs, *self._new_tables]))
        tables = split_into_tables(values[: len(dense_logs)], table_sizes * is_dense)
        graph = dataclasses.replace(graph, tables=tables, entries=entries, foreign=None)
        ranks = np.repeat([1, 0], [len(variables), self._new_constant_count])
        new_sizes = np.append(graph.sizes[variables], np.ones(self._new_constant_count, np.int64))
        new_tables = split_into_tables(values[len(dense_logs) :], new_sizes)
        return append_factors(graph, ranks, variables, new_tables)

    def _convert_logs(self, logs: Array) -> tuple[Array, Entries | None]:
        """Return `logs` in the entry kind of the input, if that has the range, and the kind."""
        entries = self._graph.entries
        is_in_range = abs(logs.real[logs.real > -np.inf]).max(initial=0) < 700
        if is_in_range and not self._graph.is_logarithmic:
            return np.exp(logs) if self._is_complex else np.exp(logs).real.copy(), entries
        if logs.dtype.kind == "c":
            raise RangeError("a signed or complex weight would be outside the range of float64")
        return (-logs, entries) if entries == "costs" else (logs, "log-weights")
