"""Loop calculus: the exact corrections to a fixed point of belief propagation.

See Forney and Vontobel, "Partition functions of normal factor graphs", 2011.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from numbers import Integral

import numpy as np

from nfg.engines.base import MemoryLimit
from nfg.errors import InputError, RangeError, UndefinedError
from nfg.inference.marginals import marginals
from nfg.inference.prepared import Model
from nfg.lowering.evidence import get_variable_indices
from nfg.numeric.scaled import Scaled
from nfg.propagation.algebras import NEGLIGIBLE_WEIGHT
from nfg.propagation.beliefs import Propagation, belief_propagation
from nfg.propagation.clusters import ClusterExpansion, Support
from nfg.propagation.gauge import refine_fixed_point
from nfg.propagation.loops import Loop, LoopEnumerator, Loops
from nfg.propagation.messages import validate_indices
from nfg.propagation.segments import shift_log_values
from nfg.propagation.terms import LoopTermEvaluator
from nfg.runtime.arrays import Array, Floats, Ints, compute_offsets, concatenate_ranges
from nfg.runtime.deadline import enforce_time_limit
from nfg.runtime.memory import parse_bytes
from nfg.runtime.progress import ProgressBar
from nfg.verification import CANCELLATION_TOLERANCE

MAX_LOOP_SIZE = 10_000
RELATIVE_ROUNDING_ERROR = 1e-12
"""An upper estimate of the relative error of a message or a term."""
_VARIABLES_PER_GROUP = 64
"""The number of marginals that are corrected together."""


class LoopSeries:
    """The series Z = Z_B (1 + the sum of the terms of the generalised loops), up to a loop size.

    Attributes:
        propagation: The fixed point, whose `log_z` is ln Z_B.
        size: The maximum number of edges in a loop, or None for no limit.
        loops: The connected loops. The term of any other loop is the product over its components.
        terms: The term of each of `loops`.

    Examples:
        >>> series = loop_series(NFG.from_factors([([[2, 1], [1, 2]], "ab")] * 2))
        >>> print(len(series.loops), series.terms.round(6), series.z.round(9))
        1 [0.111111] 10.0
    """

    def __init__(
        self, propagation: Propagation, size: int | None, memory: MemoryLimit = None
    ) -> None:
        self.propagation, self.size, self._memory = propagation, size, memory
        self._bethe_log_z = float(propagation.log_z)
        max_size = 0 if self._bethe_log_z == -math.inf else size
        self._enumerator = LoopEnumerator(propagation.graph, max_size, parse_bytes(memory))
        self.loops: Loops = self._enumerator.list_loops()
        self.terms: Floats = np.zeros(0)
        if len(self.loops):
            self.terms = self._evaluator.compute_terms(self.loops)
        self._edge_count = len(propagation.graph.normal_form.edges)
        self._order = self._edge_count if size is None else size
        self._is_complete = self._enumerator.is_complete

    @cached_property
    def _evaluator(self) -> LoopTermEvaluator:
        self.propagation.require_nonzero_partition()
        return LoopTermEvaluator(self.propagation)

    def term(self, edges: Loop | Iterable[int]) -> float:
        """Compute the term of any set of edges.

        Args:
            edges: A loop, or indices of rows of the graph's `edges`.

        Returns:
            The term, which is 0 if a vertex has degree 1 in the set.

        Raises:
            InputError: An index is out of range.
        """
        edges = edges.edges if isinstance(edges, Loop) else edges
        indices = validate_indices(edges, self._edge_count, "edge")
        ports = self.propagation.graph.normal_form.edges[indices, 0]
        loop = Loops(self.loops.adjacency, compute_offsets([len(ports)]), ports)
        return self._evaluator.compute_terms(loop).item() if len(ports) else 1.0

    @property
    def z(self) -> Floats | Scaled:
        """Z_B times the series, which is Z if `size` excludes no loop.

        It is a `Scaled` outside the range of float64.
        """
        if self._is_complete:
            return Scaled.exp(self.log_z).narrow()
        return Scaled.exp(self._bethe_log_z).times(Scaled.of(self.series_totals.sum())).narrow()

    @property
    def log_z(self) -> float:
        """ln Z_B plus the cluster expansion, which is ln Z if `size` excludes no loop.

        On a large graph it is far more accurate than the logarithm of `z`.
        """
        correction = self._complete_log_sum if self._is_complete else self.cluster_totals.sum()
        return self._bethe_log_z + float(correction)

    @property
    def series_totals(self) -> Floats:
        """For each size from 0, the sum of the terms of the loops, connected or not."""
        return _validate_totals(self._totals[0], "series")

    @property
    def cluster_totals(self) -> Floats:
        """For each size from 0, the sum over the clusters whose loops have that total size."""
        return _validate_totals(self._totals[1], "cluster expansion")

    @enforce_time_limit
    def marginals(self, variables: Iterable[Hashable] | None = None) -> dict[Hashable, Floats]:
        """Correct each belief by the loops that contain its variable or reach it by a path.

        Args:
            variables: The names of the variables, or None for all.

        Returns:
            The marginal of each variable. It is exact if `size` excludes no loop.

        Raises:
            UndefinedError: A truncated series gives a possible state a probability of 0 or less,
                or the terms of the complete series cancel.
            ImpossibleEvidenceError: The messages prove that Z is 0.
        """
        graph, beliefs = self.propagation.graph, self.propagation.beliefs
        names = graph.variables
        indices = range(len(names)) if variables is None else get_variable_indices(graph, variables)
        corrected = {names[index]: beliefs[names[index]].copy() for index in indices}
        if not len(self.loops):
            return corrected
        if self._is_complete:
            _ = self._complete_log_sum  # Raises if the terms cancel.
        taps = np.full(len(names), -1)  # The last port of a variable is on its equality, if any.
        port_variables = graph.normal_form.port_variables
        np.maximum.at(taps, port_variables, np.arange(len(port_variables)))
        connected = np.array([index for index in indices if taps[index] >= 0], np.int64)
        with ProgressBar("marginals") as progress:
            for start in range(0, len(connected), _VARIABLES_PER_GROUP):
                group = connected[start : start + _VARIABLES_PER_GROUP]
                corrections = self._compute_corrections(group, taps[group])
                for index, correction in zip(group, corrections, strict=True):
                    name = names[index]
                    corrected[name] = self._correct_belief(name, corrected[name], correction)
                progress.report_progress(start / len(connected))
        return corrected

    def _correct_belief(self, variable: Hashable, belief: Floats, correction: Floats) -> Floats:
        """Return the marginal of `variable`, from its `belief` and each state's `correction`."""
        is_possible = belief > 0
        marginal = np.where(is_possible, belief + correction - belief * correction.sum(), 0)
        # A correction below this threshold may consist only of the floor of the messages.
        is_negligible = abs(marginal) < NEGLIGIBLE_WEIGHT
        if self._is_complete:
            has_cancelled = is_negligible | (marginal < CANCELLATION_TOLERANCE * belief)
            if (is_possible & has_cancelled).any():
                return self._exact_marginals[variable].copy()
        is_unresolved = is_negligible & (belief < NEGLIGIBLE_WEIGHT) & (marginal <= 0)
        marginal = np.where(is_unresolved, belief, marginal)
        for state in np.flatnonzero(is_possible & ~(marginal > 0))[:1]:
            raise UndefinedError(
                f"the loop series with size={self.size} gives state {state} of {variable!r} the "
                f"probability {marginal[state]:.3g}; use another size or the uncorrected "
                "beliefs, or omit this variable from marginals(variables)"
            )
        return marginal / marginal.sum()

    @cached_property
    def _exact_marginals(self) -> dict[Hashable, Floats]:
        """The marginals by contraction, which is cheap if all loops could be enumerated."""
        graph, offsets = self.propagation.graph, self.propagation.engine.bipartite.state_offsets
        priors = np.exp(shift_log_values(self.propagation.priors[:, 0], offsets)[0])
        likelihoods = dict(zip(graph.variables, np.split(priors, offsets[1:-1]), strict=True))
        return marginals(graph, likelihoods=likelihoods, memory=self._memory)

    def _compute_corrections(self, variables: Ints, taps: Ints) -> list[Floats]:
        """Sum the terms rooted at each state of `variables`, each times its removal ratio."""
        roots = self.loops.adjacency.port_vertices[taps]
        subgraphs, subgraph_counts = self._enumerator.list_rooted_subgraphs(roots)
        ratios, sizes = np.ones(len(subgraphs)), self.propagation.graph.sizes[variables]
        expansion = self._complete_expansion if self._is_complete else self._truncated_expansion
        orders = 0 * subgraphs.sizes if self._is_complete else self._order - subgraphs.sizes
        needs_ratio = self._is_complete | (orders >= self.loops.sizes.min())
        for index in np.flatnonzero(needs_ratio).tolist():
            support = self._get_support(subgraphs[index])
            ratios[index] = expansion.compute_removal_ratio(support, orders.item(index))
        lengths, offsets = sizes.repeat(subgraph_counts), compute_offsets(sizes)
        terms = self._evaluator.compute_terms(subgraphs, taps.repeat(subgraph_counts))
        states = concatenate_ranges(offsets[:-1].repeat(subgraph_counts), lengths)
        sums = np.bincount(states, terms * ratios.repeat(lengths), offsets[-1])
        return np.split(sums, offsets[1:-1])

    def _get_support(self, loop: Loop) -> Support:
        return tuple(x for x in loop.vertices if self._enumerator.is_junction[x]) or loop.vertices

    @cached_property
    def _is_combinable(self) -> Array:
        """Whether each loop is small enough to form a cluster with another within `size`."""
        return self.loops.sizes <= self._order - self.loops.sizes.min(initial=self._order)

    @cached_property
    def _truncated_expansion(self) -> ClusterExpansion:
        sizes = self.loops.sizes
        return ClusterExpansion(
            (self._get_support(self.loops[index]), sizes.item(index), self.terms.item(index))
            for index in np.flatnonzero(self._is_combinable).tolist()
        )

    @cached_property
    @enforce_time_limit
    def _totals(self) -> tuple[Floats, Floats]:
        is_large = ~self._is_combinable
        singletons = np.bincount(self.loops.sizes[is_large], self.terms[is_large], self._order + 1)
        series, clusters = self._truncated_expansion.compute_coefficients(self._order)
        return series + singletons, clusters + singletons

    @cached_property
    def _supports(self) -> list[Support]:
        return [*map(self._get_support, self.loops)]

    def _build_complete_expansion(self, terms: Floats) -> ClusterExpansion:
        pairs = zip(self._supports, terms.tolist(), strict=True)
        return ClusterExpansion((support, 0, term) for support, term in pairs)

    @cached_property
    def _complete_expansion(self) -> ClusterExpansion:
        return self._build_complete_expansion(self.terms)

    @cached_property
    @enforce_time_limit
    def _complete_log_sum(self) -> float:
        """The logarithm of the series, checked by recomputing it with perturbed inputs."""
        if not len(self.loops):
            return 0.0
        rng = np.random.default_rng(0)
        evaluator = LoopTermEvaluator(_perturb_messages(self.propagation, rng))
        terms = evaluator.compute_terms(self.loops)
        terms *= rng.normal(1, RELATIVE_ROUNDING_ERROR, len(terms))
        log_sum = self._complete_expansion.compute_log_sum()
        perturbed_log_sum = self._build_complete_expansion(terms).compute_log_sum()
        if not abs(log_sum - perturbed_log_sum) <= CANCELLATION_TOLERANCE:
            raise UndefinedError(
                "the terms of the loop series cancel: Z is 0, or within their rounding error of 0"
            )
        return log_sum

    def __repr__(self) -> str:
        limit = "" if self.size is None else f" of up to {self.size:,} edges"
        return f"<LoopSeries: {len(self.loops):,} connected loops{limit}>"


def _perturb_messages(propagation: Propagation, rng: np.random.Generator) -> Propagation:
    """Add noise after four more sweeps, which move states too unlikely to affect the residual."""
    run = propagation.engine.create_log_run(propagation.priors, propagation.solution.outward)
    for _ in range(4):
        run.force_sweep()
    outward = rng.normal(run.buffers.outward[:, None], RELATIVE_ROUNDING_ERROR)
    return replace(propagation, solution=propagation.solution._replace(outward=outward))


def _validate_totals(totals: Floats, name: str) -> Floats:
    """Return a copy of `totals`, or raise `RangeError` if one is not finite."""
    if not np.isfinite(totals).all():
        size = np.isfinite(totals).argmin()
        raise RangeError(f"the {name} exceeds the range of float64 at size {size:,}")
    return totals.copy()


@enforce_time_limit
def loop_series(
    source: Model | Propagation, size: int | None = None, *, memory: MemoryLimit = None
) -> LoopSeries:
    """Correct belief propagation by the generalised loops of up to `size` edges.

    A truncated series is not a bound, and the cluster expansion can diverge. If cancellation
    leaves under six digits of the complete series, its estimates raise `UndefinedError`.

    Args:
        source: A graph; or, for evidence or damping, a result of `belief_propagation`.
        size: The maximum number of rows of the graph's `edges` in a loop, or None for no limit.
            A bond between two spins has two edges.
        memory: The memory limit for the messages and for the list of loops.

    Returns:
        The loops, their terms, and the corrected Z and marginals.

    Raises:
        InputError: `size` is invalid, or `source` is a batch or a min-sum result.
        NotConvergedError: The messages have not converged.
        SignedWeightsError: A weight is negative, complex or symbolic.
        RangeError: A term is outside the range of float64.
        TooLargeError: The loops are too many or too wide, or the time limit expires.

    Examples:
        >>> triangle = NFG.from_factors(([[2, 1], [1, 2]], edge) for edge in ["ab", "bc", "ca"])
        >>> series = loop_series(triangle)
        >>> bethe_z = math.exp(series.propagation.log_z)
        >>> print(round(bethe_z, 9), 27 * series.terms, series.z.round(9))
        27.0 [1.] 28.0
    """
    if isinstance(size, Integral) and int(size) > MAX_LOOP_SIZE:
        raise InputError(f"size must be at most {MAX_LOOP_SIZE:,} or None, got {size:,}")
    if not isinstance(source, Propagation):
        source = belief_propagation(source, memory=memory)
    if source.is_batch or source.engine.is_min_sum:
        raise InputError("source must have sum-product messages, for one row of evidence")
    return LoopSeries(refine_fixed_point(source), size, memory)
