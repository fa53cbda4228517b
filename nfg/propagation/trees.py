"""The sum-product algorithm on a graph without cycles, in any semiring."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from nfg.errors import InputError
from nfg.execution.exact.integers import narrow_integers
from nfg.inference.prepared import Model
from nfg.lowering.entries import LOG_SEMIRINGS, EntryConverter
from nfg.lowering.evidence import Evidence, EvidenceLike, get_variable_index
from nfg.model.visibility import check_single_terms
from nfg.numeric.aliases import ContractionResult, Entry
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import (
    BOOLEAN,
    LOG,
    MAX_PRODUCT,
    MAX_SUM,
    MIN_COUNT,
    MIN_SUM,
    POLYNOMIAL,
    SUM_PRODUCT,
    Entries,
    Optimum,
    Semiring,
    find_semiring,
)
from nfg.propagation.algebras import (
    Algebra,
    ComplexLogAlgebra,
    LogAlgebra,
    MaxSumAlgebra,
    SemiringAlgebra,
    WeightAlgebra,
)
from nfg.propagation.bipartite import BipartiteGraph
from nfg.propagation.factor_messages import MessageBuffers
from nfg.propagation.implicit_factors import tabulate_implicit_factors
from nfg.propagation.kernels import SweepControl, SweepTask, run_sweeps
from nfg.propagation.messages import Messages, copy_states
from nfg.propagation.schedules import (
    MessageSchedule,
    build_breadth_first_schedule,
    find_spanning_forest,
)
from nfg.propagation.segments import list_segment_indices, reduce_segments
from nfg.runtime.arrays import Array, Ints, compute_offsets, make_filled_array, make_object_array
from nfg.runtime.deadline import enforce_time_limit
from nfg.runtime.jit.vectorization import activate_jit_if_faster

_FLOAT_SEMIRINGS = SUM_PRODUCT, MAX_PRODUCT, MAX_SUM, MIN_SUM

type _ForestArrays = list[Array]
"""The inward messages, the outward messages, the taps, and Z as an array of length 1."""


class TreeMessages:
    """The exact messages of a forest, with values of the types that `nfg.contract` returns.

    Attributes:
        graph: The graph that edge indices refer to: the input, with subgraphs inlined.
        messages: The pair of messages on each edge. Each is the partition function of the subtree
            that sends it.
        z: The partition function.

    Examples:
        >>> result = tree_messages(NFG.from_factors([([1, 2], "a"), ([3, 1], "a")]))
        >>> print(result.z, result.tap("a"))
        5 [3 2]
    """

    def __init__(self, bipartite: BipartiteGraph, arrays: _ForestArrays | list[Scaled]) -> None:
        inward, outward, _, totals = arrays
        self._taps: Array | Scaled = arrays[2]
        self.graph, self._state_offsets = bipartite.graph, bipartite.state_offsets
        self.messages = Messages(bipartite, inward, outward)
        z = totals[0]
        self.z: ContractionResult = z.narrow() if isinstance(z, Scaled) else z

    def tap(self, variable: Hashable) -> Array | Scaled:
        """Return Z for each state of `variable`.

        Args:
            variable: The name of a variable.

        Returns:
            The product of the two messages on any of its edges and of the Z of every other tree.

        Raises:
            InputError: The graph has no such variable.
        """
        index = get_variable_index(self.graph, variable)
        return copy_states(self._taps, slice(*self._state_offsets[index : index + 2]))

    def __repr__(self) -> str:
        return f"<TreeMessages: {len(self.messages):,} edges>"


@enforce_time_limit
def tree_messages(
    graph: Model,
    semiring: str | Semiring = "sum-product",
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
) -> TreeMessages:
    """Compute both unnormalised messages on every edge of a forest, in two sweeps.

    Args:
        graph: A graph without cycles, or the result of `nfg.prepare`. Half-edges are summed.
        semiring: Any semiring that `nfg.contract` accepts.
        evidence: The observed states, as for `nfg.contract`, but not a batch.
        likelihoods: Soft evidence, as for `nfg.contract`, but not a batch.

    Returns:
        The messages, the taps and Z.

    Raises:
        InputError: The graph has a cycle, or the evidence is invalid or a batch.
        UndefinedError: `semiring` optimises and the graph has a non-deterministic circuit.
        TooLargeError: An implicit factor is too large for a table, or the time limit expires.

    Examples:
        >>> chain = NFG.from_factors([([1, 2], "x"), ([[1, 2], [3, 4]], "xy"), ([3, 1], "y")])
        >>> result = tree_messages(chain)
        >>> print(*result.messages[0], result.tap("x"), result.z)
        [ 5 13] [1 2] [ 5 26] 31
    """
    graph = tabulate_implicit_factors(graph)
    bipartite, semiring = BipartiteGraph(graph), find_semiring(semiring)
    observations = Evidence.from_arguments(graph, evidence, likelihoods)
    if observations.row_count is not None:
        raise InputError("tree_messages takes one row of evidence, not a batch")
    check_forest(
        bipartite, np.arange(bipartite.port_count), "the graph", "; use belief_propagation"
    )
    if semiring in (MAX_PRODUCT, MAX_SUM, MIN_SUM, MIN_COUNT):
        check_single_terms(graph, f"tree_messages in {semiring.name}")
    is_logarithmic = semiring in LOG_SEMIRINGS and graph.is_logarithmic
    converter = EntryConverter.for_contraction(
        graph, LOG_SEMIRINGS[semiring] if is_logarithmic else semiring
    )
    values = converter.convert_values(graph, converter)
    raw_vectors = bipartite.list_evidence_vectors(observations)
    vectors = [(states, converter.convert_likelihoods(x, values)) for states, x in raw_vectors]
    problem = _ForestProblem(bipartite, *build_breadth_first_schedule(bipartite), values, vectors)
    kinds = {values.dtype.kind, *(vector.dtype.kind for _, vector in vectors)}
    is_integer, is_float = kinds <= {"i", "b"}, bool(kinds & {"f", "c"}) and "O" not in kinds
    arrays: _ForestArrays | list[Scaled]
    if is_logarithmic:
        arrays = [*map(Scaled.exp, _solve_logarithms(problem, converter.semiring))]
    elif semiring is MIN_COUNT and ("f" in kinds or (observations.likelihoods and "O" in kinds)):
        arrays = _count_rounded_optima(problem, converter.entry_kind or "costs", raw_vectors)
    elif semiring is LOG or (is_float and semiring in _FLOAT_SEMIRINGS):
        arrays = (_solve_weights if semiring.scales else _solve_logarithms)(problem, semiring)
    elif is_integer and semiring in (MIN_SUM, MAX_SUM) and _has_exact_float_sums(problem):
        arrays = [*map(_convert_to_integers, _solve_logarithms(problem, semiring))]
    else:
        arrays = _solve_objects(problem, semiring, is_integer)
    return TreeMessages(bipartite, arrays)


def check_forest(bipartite: BipartiteGraph, ports: Ints, subject: str, hint: str = "") -> None:
    """Raise `InputError` about `subject` if `ports` contain a cycle."""
    if not (is_in_forest := find_spanning_forest(bipartite, ports)[ports]).all():
        location = bipartite.describe_port(ports[is_in_forest.argmin()])
        raise InputError(f"{subject} has a cycle through {location}{hint}")


def solve_forest(
    bipartite: BipartiteGraph,
    schedule: MessageSchedule,
    entries: Array,
    priors: Array,
    algebra: SemiringAlgebra,
) -> MessageBuffers:
    """Sweep from the leaves to the roots and back. Ports outside `schedule` get all-one inputs."""
    buffers = MessageBuffers.from_layout(bipartite, 0, 1, entries.dtype)._replace(priors=priors)
    buffers.inward.fill(algebra.one)
    buffers.outward.fill(algebra.one)
    kernel, control = run_sweeps, SweepControl(0.0, 0.0, False) if entries.dtype == float else None
    if entries.dtype == object:
        kernel = run_sweeps.__wrapped__  # type: ignore[attr-defined]
    else:
        activate_jit_if_faster(2 * bipartite.step_count)
    graph, belief_task = (
        bipartite.to_kernel_graph(entries),
        SweepTask(0, bipartite.variable_count, 0, 0),
    )
    message_task = SweepTask(0, bipartite.variable_count, 0, bipartite.factor_count, -1, 2)
    for task in message_task, belief_task:
        # Without normalisation, the kernel calls only the semiring operations.
        kernel(graph, schedule, buffers, cast(Algebra, algebra), control, task)
    return buffers


class _ForestProblem(NamedTuple):
    bipartite: BipartiteGraph
    schedule: MessageSchedule
    roots: Ints
    values: Array
    evidence_vectors: list[tuple[slice, Array]]

    def compute_messages(
        self, algebra: SemiringAlgebra, semiring: Semiring, convert: Callable[[Array], Array]
    ) -> _ForestArrays:
        """Solve the forest. `convert` maps entries to elements of `algebra` and of `semiring`."""
        bipartite, graph = self.bipartite, self.bipartite.graph
        entries = bipartite.concatenate_tables(convert(self.values), algebra.zero, algebra.one)
        priors = make_filled_array([bipartite.state_offsets[-1]], algebra.one, entries.dtype)
        for states, vector in self.evidence_vectors:
            priors[states] = semiring.multiply(priors[states], convert(vector))
        buffers = solve_forest(bipartite, self.schedule, entries, priors, algebra)

        # Each connected component has a Z, including each isolated variable.
        order = self.schedule.factor_order
        factor_components, components = np.empty_like(order), np.full(len(graph.sizes), -1)
        factor_components[order] = np.isin(order, self.roots).cumsum() - 1
        components[graph.port_variables] = factor_components[bipartite.port_factors]
        isolated = np.flatnonzero(components < 0)
        components[isolated] = len(self.roots) + np.arange(len(isolated))
        weights = priors[list_segment_indices(bipartite.state_offsets, isolated)]
        if type(algebra) is ComplexLogAlgebra:  # Likelihoods are non-negative: they have no phase.
            weights = weights.real
        sums = reduce_segments(semiring.add, weights, compute_offsets(graph.sizes[isolated]))
        one = make_filled_array([1], algebra.one, entries.dtype)
        totals = np.concatenate([one, buffers.totals[self.roots], sums, one])
        prefixes = semiring.multiply.accumulate(totals)
        suffixes = semiring.multiply.accumulate(totals[::-1])[::-1]
        cofactors = semiring.multiply(prefixes[components], suffixes[components + 2])
        taps = semiring.multiply(buffers.beliefs, cofactors.repeat(graph.sizes))
        return [buffers.inward, buffers.outward, taps, prefixes[-1:]]


def _solve_logarithms(problem: _ForestProblem, semiring: Semiring) -> _ForestArrays:
    if semiring is LOG:
        return problem.compute_messages(LogAlgebra(), LOG, lambda x: x.astype(float))
    sign = -1.0 if semiring is MIN_SUM else 1.0
    arrays = problem.compute_messages(MaxSumAlgebra(), MAX_SUM, lambda x: sign * x.astype(float))
    return [sign * array + 0 for array in arrays]


def _has_exact_float_sums(problem: _ForestProblem) -> bool:
    """Return whether float64 represents every sum of the integer entries of `problem` exactly."""
    arrays = [problem.bipartite.concatenate_tables(problem.values, 0, 0)]
    arrays += [vector for _, vector in problem.evidence_vectors]
    return sum(abs(array.astype(float)).sum() for array in arrays) < 2**52


def _convert_to_integers(sums: Array) -> Array:
    if np.isfinite(sums).all():
        return sums.astype(np.int64)
    integers = (int(x) if math.isfinite(x) else x for x in sums.tolist())
    return narrow_integers(make_object_array(integers))


def _solve_weights(problem: _ForestProblem, semiring: Semiring) -> _ForestArrays | list[Scaled]:
    """Return plain floats if they agree with the solution in logarithms, and otherwise that."""
    dtype = np.result_type(problem.values, float)
    is_signed = dtype.kind == "c" or (problem.values < 0).any()
    algebra: SemiringAlgebra = ComplexLogAlgebra() if is_signed else LogAlgebra()
    algebra = MaxSumAlgebra() if semiring is MAX_PRODUCT else algebra
    log_dtype, log_semiring = complex if is_signed else float, LOG_SEMIRINGS[semiring]
    with np.errstate(all="ignore"):
        logs = problem.compute_messages(
            algebra, log_semiring, lambda x: np.log(x.astype(log_dtype))
        )
        if semiring is SUM_PRODUCT:
            weights = problem.compute_messages(WeightAlgebra(), semiring, lambda x: x.astype(dtype))
            pairs = zip(weights, logs, strict=True)
            if all(np.allclose(np.log(abs(x)), y.real, 0, 1e-9) for x, y in pairs):
                return weights
    phases = (np.exp(1j * x.imag) if dtype.kind == "c" else np.sign(np.cos(x.imag)) for x in logs)
    moduli = (Scaled.exp(x.real) for x in logs)
    return [*map(Scaled.times, moduli, map(Scaled.of, phases))]


class _ObjectAlgebra(NamedTuple):
    """A semiring on Python objects, which NumPy must not convert to its scalar types."""

    semiring: Semiring
    zero: Entry
    one: Entry

    def add(self, x: Entry, y: Entry) -> Entry:
        return self.semiring.add(make_object_array([x]), make_object_array([y]))[0]

    def multiply(self, x: Entry, y: Entry) -> Entry:
        return self.semiring.multiply(make_object_array([x]), make_object_array([y]))[0]


def _count_rounded_optima(
    problem: _ForestProblem, entry_kind: Entries, raw_vectors: list[tuple[slice, Array]]
) -> _ForestArrays:
    """Solve min-count on float costs, with the same ties as `nfg.count_optima`."""
    from nfg.execution.ranking.costs import track_costs

    values = track_costs(problem.values, problem.bipartite.graph.tables.values, entry_kind)
    vectors = [
        (states, track_costs(costs, weights, "weights"))
        for (states, costs), (_, weights) in zip(problem.evidence_vectors, raw_vectors, strict=True)
    ]
    problem = problem._replace(values=values, evidence_vectors=vectors)
    return [
        make_object_array(Optimum(float(x.cost), x.optima) for x in array)
        for array in _solve_objects(problem, MIN_COUNT, is_integer=False)
    ]


def _convert_entry(semiring: Semiring, entry: Entry) -> Entry:
    if semiring is MIN_COUNT:
        return Optimum(entry, int(entry != math.inf))
    if semiring.name == POLYNOMIAL.name:
        return Polynomial.of(entry)
    if semiring.modulus:
        return int(entry) % semiring.modulus
    return bool(entry != 0) if semiring is BOOLEAN else entry


def _solve_objects(problem: _ForestProblem, semiring: Semiring, is_integer: bool) -> _ForestArrays:
    def convert_array(entries: Array) -> Array:
        return make_object_array(map(partial(_convert_entry, semiring), entries.tolist()))

    algebra: SemiringAlgebra = _ObjectAlgebra(semiring, semiring.zero, semiring.one)
    algebra = WeightAlgebra(0, 1) if semiring is SUM_PRODUCT else algebra
    arrays = problem.compute_messages(algebra, semiring, convert_array)
    if semiring is BOOLEAN:
        return [array.astype(bool) for array in arrays]
    if semiring.modulus or (is_integer and semiring in _FLOAT_SEMIRINGS):
        return [*map(narrow_integers, arrays)]
    return arrays
