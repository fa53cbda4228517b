"""Checks of the theorems of message passing and loop calculus."""

import math
from collections.abc import Hashable
from functools import cached_property

import numpy as np

from nfg.errors import TooLargeError, UndefinedError
from nfg.inference.marginals import marginals
from nfg.inference.partition import contract, log_partition
from nfg.lowering.entries import EntryConverter
from nfg.model.graph import NFG
from nfg.numeric.scaled import Scaled
from nfg.propagation import (
    LoopSeries,
    Propagation,
    belief_propagation,
    generalised_loops,
    loop_series,
    loop_transform,
    reparameterise_tree,
    tree_messages,
    tree_reparameterisation,
)
from nfg.propagation.bipartite import BipartiteGraph
from nfg.propagation.gauge import refine_fixed_point, truncate_messages
from nfg.propagation.runs import SweepOptions
from nfg.propagation.schedules import find_spanning_forest
from nfg.propagation.solver import PropagationSolver
from nfg.runtime.arrays import Floats
from nfg.theorems.base import CheckContext, CheckOutcome
from nfg.transforms.normal import as_weights
from nfg.verification import verify

TOLERANCE = 1e-9
MAX_CYCLES = 10
"""The complete loop series is summed only on a graph with at most this many independent cycles."""
DAMPING = 0.3


def _check_error(error: float, note: str, tolerance: float = TOLERANCE) -> CheckOutcome:
    return bool(error <= tolerance), float(min(error, 1.0)), f"tolerance {tolerance:.0e}; {note}"


def _compute_log_error(log_z: float, other: float) -> float:
    """Return the relative error of Z, or of ln Z where the rounding of ln Z dominates."""
    return 0.0 if log_z == other else abs(log_z - other) / (1 + 1e-3 * min(abs(log_z), abs(other)))


class MessagePassingChecks:
    """One method for each theorem. A method raises an `NFGError` to skip its theorem."""

    def __init__(self, context: CheckContext) -> None:
        self._graph, self._rng, self._memory = context.closed_graph, context.rng, context.memory
        self._check_time_budget = context.check_time_budget

    @cached_property
    def _cycle_count(self) -> int:
        """The number of independent cycles. Signed weights raise `SignedWeightsError` here."""
        converter = EntryConverter.for_probabilities(self._graph)
        converter.convert_values(self._graph, converter)
        return int(np.sum(~find_spanning_forest(BipartiteGraph(self._graph))))

    @cached_property
    def _fixed_point(self) -> Propagation:
        propagation = belief_propagation(self._graph, damping=DAMPING)
        propagation.require_nonzero_partition()
        return refine_fixed_point(propagation)

    @cached_property
    def _series(self) -> LoopSeries:
        if (cycle_count := self._cycle_count) > MAX_CYCLES:
            raise TooLargeError(f"{cycle_count:,} independent cycles make too many loops to sum")
        return loop_series(self._fixed_point)

    def _compute_log_z(
        self, graph: NFG, likelihoods: dict[Hashable, Floats] | None = None
    ) -> float:
        graph = self._check_time_budget(graph)
        return float(log_partition(graph, likelihoods=likelihoods, memory=self._memory))

    def _compute_marginals(self) -> dict[Hashable, Floats]:
        return marginals(self._check_time_budget(self._graph), memory=self._memory)

    def check_past_future_rule(self) -> CheckOutcome:
        if self._cycle_count:
            raise UndefinedError("the model has cycles")
        graph, expected = self._graph, self._compute_marginals()
        tree = tree_messages(graph.with_values(np.asarray(Scaled.of(graph.tables.values))))
        error = _compute_log_error(float(Scaled.of(tree.z).log_abs()), self._compute_log_z(graph))
        for edge in self._rng.permutation(len(tree.messages))[:100]:
            weights = Scaled.times(*map(Scaled.of, tree.messages[edge])).relative(0).real
            name = graph.variables[graph.port_variables[graph.normal_form.edges[edge, 0]]]
            error = max(error, abs(weights / weights.sum() - expected[name]).max())
        return _check_error(error, "the messages give Z and the marginals")

    def check_tree_reparameterisation(self) -> CheckOutcome:
        graph = self._check_time_budget(self._graph)
        tree = "a spanning tree" if self._cycle_count else "the model"
        weights = {x: 0.5 + self._rng.random(graph.alphabet(x).size) for x in graph.variables}
        graphs = graph, reparameterise_tree(graph)
        error = _compute_log_error(*(self._compute_log_z(x, weights) for x in graphs))
        return _check_error(error, f"a step on {tree}, with random weights on every variable")

    def check_fixed_points(self) -> CheckOutcome:
        graph, result = tree_reparameterisation(self._graph, damping=DAMPING, sweeps=200)
        result.require_convergence()
        options = SweepOptions("parallel", damping=0, tolerance=0, sweeps=1)
        solver = PropagationSolver(BipartiteGraph(self._graph), "sum-product", options)
        residual = solver.solve_rows(result.priors, result.solution.outward).residuals.item()
        error = _compute_log_error(self._compute_log_z(graph), self._compute_log_z(self._graph))
        note = "Z is preserved, and the messages are a fixed point of belief propagation"
        return _check_error(max(residual, error), note, 1e-6)

    def check_loop_transform(self) -> CheckOutcome:
        fixed_point = self._fixed_point
        graph = self._check_time_budget(as_weights(fixed_point.graph))
        transformed = loop_transform(graph, truncate_messages(fixed_point)).graph
        self._check_time_budget(transformed)
        if (report := verify(transformed, graph, tolerance=TOLERANCE)).verdict == "undecided":
            raise UndefinedError("the comparison is undecided: too many digits cancel in float64")
        first_coupling_port = transformed.starts[-1] - 2 * len(fixed_point.messages)
        indices = transformed.port_variables[first_coupling_port:]
        ground_state = {transformed.variables[index]: 0 for index in indices}
        bethe_z = Scaled.of(contract(transformed, evidence=ground_state, memory=self._memory))
        bethe_error = _compute_log_error(float(bethe_z.log_abs()), float(fixed_point.log_z))
        error = max(report.error if report else 1.0, bethe_error)
        return _check_error(error, "Z is preserved, and the ground state has the weight Z_B")

    def check_loop_series(self) -> CheckOutcome:
        series, expected = self._series, self._compute_marginals()
        errors = [_compute_log_error(self._compute_log_z(self._graph), series.log_z)]
        max_variables = 4 ** (MAX_CYCLES - self._cycle_count)  # Each marginal is a separate series.
        indices = self._rng.permutation(len(expected))[:max_variables]
        actual = series.marginals([self._graph.variables[index] for index in indices])
        errors += [float(abs(x - expected[name]).max()) for name, x in actual.items()]
        bethe_ratio = math.exp(series.propagation.log_z - series.log_z)
        condition_number = (1 + abs(series.terms).sum()) * bethe_ratio
        error = float(np.max(errors)) / max(condition_number, 1)
        return _check_error(error, f"Z and marginals (connected loops: {len(series.loops):,})")

    def check_cluster_expansion(self) -> CheckOutcome:
        """Check S' = K' S, where S is the series in t^size and K is its logarithm."""
        size = min(3 * int(self._series.loops.sizes.min(initial=400)), len(self._graph.edges))
        series, sums = loop_series(self._fixed_point, size), np.eye(1, size + 1)[0]
        for loop in generalised_loops(series.propagation.graph, size):
            sums[len(loop.edges)] += series.term(loop.edges)
        powers = np.arange(size + 1)
        derivative = powers * series.cluster_totals
        differences = abs(np.convolve(derivative, sums)[: size + 1] - powers * sums)
        error = (differences / (1 + np.convolve(abs(derivative), abs(sums))[: size + 1])).max()
        return _check_error(error, f"it is the logarithm of the series, up to {size} edges")
