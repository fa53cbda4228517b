"""The best configurations of a compiled graph, in exact order where log-weights nearly tie.

`ProgramRanker` and `EnumerationRanker` have the same methods.
"""

import itertools
from fractions import Fraction
from functools import cached_property

import numpy as np

from nfg.engines.base import RankedStates
from nfg.engines.circuit.compiled import CompiledGraph
from nfg.engines.circuit.evidence import Enumeration, EvidenceVectors
from nfg.engines.circuit.traceback import LogProgram, iterate_monomials, trace_terms
from nfg.execution.ranking.entries import FIRST_INDEX, Margin, SourceEntries
from nfg.execution.ranking.term_graphs import Ranking, TermGraph
from nfg.execution.sparse.formats import EXACT_FORMAT, ObjectFormat
from nfg.lowering.states import UNOBSERVED
from nfg.numeric.semirings import MAX_PRODUCT, MAX_SUM, SUM_PRODUCT
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Array, Floats, Ints, make_object_array

ENUMERATION_MARGIN = Margin(1e-12, 1e-8)
"""For the logarithm of a sum, which is accurate to ten digits even if its terms cancel."""


def _create_source(weights: Array, *others: Array) -> SourceEntries:
    tables = Tables(weights, np.zeros(1, np.int64), np.array([len(weights)]))
    return SourceEntries(tables, "weights", others)


class ProgramRanker:
    """Ranks the configurations of a selective program. `variables` is a permutation of all."""

    def __init__(self, evidence: EvidenceVectors, variables: list[int]) -> None:
        self.variables = variables
        self._compiled, self._vectors = evidence.compiled, evidence.vectors
        self._log_program = LogProgram(self._compiled)
        self._inputs, self._log_constant = self._compiled.compute_log_inputs(self._vectors)

    @cached_property
    def _positive_sum(self) -> float:
        return float(
            self._log_program.weights.clip(min=0).sum()
            + self._inputs.max(1, initial=0).sum()
            + max(self._log_constant, 0)
        )

    @cached_property
    def _margin(self) -> Margin:
        term_count = len(self._log_program.weights) + len(self._inputs)
        return Margin.from_term_count(term_count, self._positive_sum, has_weights=True)

    def find_best_states(self) -> tuple[Floats, Ints]:
        """Return the best log-weight of each row, and the states by variable and row."""
        log_weights, states, gaps = trace_terms(self._compiled, self._vectors, 1, None)
        for row in np.flatnonzero(self._find_ambiguous_rows(log_weights, gaps)).tolist():
            states[:, 0, row] = self._rank_exactly(row, log_weights[row : row + 1])[0]
        return log_weights, states[self.variables, 0]

    def find_top_states(self, row: int, max_count: int) -> RankedStates:
        """Return up to `max_count` best configurations of `row`."""
        monomials = iterate_monomials(self._compiled, self._vectors[:, row])
        ranked = [*itertools.islice(monomials, max_count + 1)]
        log_weights, states = np.array([x for x, _ in ranked]), [x for _, x in ranked[:max_count]]
        gap, log_weights = np.min(-np.diff(log_weights), initial=np.inf), log_weights[:max_count]
        if states and self._find_ambiguous_rows(log_weights[[0, -1]], gap).any():
            states = self._rank_exactly(row, log_weights)
        return list(zip(log_weights.tolist(), (x[self.variables] for x in states), strict=True))

    def count_models(self) -> Array:
        """Return the number of possible configurations of each row."""
        logs = self._log_program.weights, self._inputs + self._log_constant
        weights, inputs = (1 * (x > -np.inf).astype(object) for x in logs)
        return self._log_program.program.evaluate_outputs(weights, inputs, SUM_PRODUCT)[0]

    def count_optima(self) -> list[int]:
        """Return the number of best configurations of each row."""
        log_weights = trace_terms(self._compiled, self._vectors, 0, None).log_weights.tolist()
        return [
            0
            if best == MAX_SUM.zero
            else self._create_ranking(row, self._margin.compute_bound(best))[0].count_optima()
            for row, best in enumerate(log_weights)
        ]

    def _find_ambiguous_rows(self, log_weights: Floats, gaps: Floats | float) -> Array:
        """Return whether rounding may have misordered each result, given its gap to the next."""
        is_possible = log_weights > MAX_SUM.zero
        log_weights = np.where(is_possible, log_weights, 0)
        margins = self._margin.compute_bound(log_weights)
        is_ambiguous = is_possible & (gaps <= margins)
        if is_ambiguous.any():
            compiled = self._compiled
            source = _create_source(compiled.factor.weights, compiled.table_entries, self._vectors)
            logs = [self._log_program.weights, self._inputs]
            is_ambiguous &= source.needs_exact_comparison(
                log_weights, margins, self._positive_sum, logs
            )
        return is_ambiguous

    def _rank_exactly(self, row: int, estimates: Floats) -> list[Ints]:
        """Return the states of the best configurations, whose log-weights are near `estimates`."""
        spread = estimates.item(0) - estimates.item(-1)
        margin = spread + self._margin.compute_bound(abs(estimates.item(0)) + spread)
        ranking, input_nodes = self._create_ranking(row, margin)
        return [
            self._log_program.decode_states(np.flatnonzero(np.isin(input_nodes, leaves)))
            for leaves in itertools.islice(ranking.iterate_derivations(), len(estimates))
        ]

    def _create_ranking(self, row: int, margin: float) -> tuple[Ranking, Ints]:
        """Return the ranking of the terms within `margin` of their targets; and the input nodes."""
        program, column = self._log_program.program, slice(row, row + 1)
        gains = self._log_program.evaluate_terms(self._inputs[:, column], MAX_SUM)[1][:, 0]
        terms = program.terms.select_terms(gains >= -margin).remove_dead_nodes(program.outputs)
        inputs = self._compiled.apply_unary_tables(self._vectors[:, column], ObjectFormat(Fraction))
        source = _create_source(terms.weights, np.append(1, inputs))

        # The term graph is numbered from the root. Each sum node precedes one node for the product
        # of the two operands of each of its terms. Then come the constant 1, inputs and weights.
        targets, term_indices = terms.targets, np.arange(len(terms.targets))
        program_nodes = np.arange(program.node_count)
        later_term_counts = len(targets) - targets.searchsorted(program_nodes, "right")
        nodes = program.node_count - program_nodes + later_term_counts
        products = nodes[targets] + 1 + term_indices - targets.searchsorted(targets)
        weights = nodes[0] + 1 + term_indices
        leaves = np.append(weights, nodes[: program.input_count + 1])
        keys = np.full(nodes[0] + 1 + len(targets), -1)
        keys[leaves] = source.representatives[FIRST_INDEX:]
        graph = TermGraph(
            np.concatenate([[0], nodes[targets], products]),
            np.concatenate([nodes[program.outputs], products, nodes[terms.left]]),
            np.concatenate([nodes[:1], weights, nodes[terms.right]]),
            keys,
        )
        return Ranking(graph, source.compare_product), nodes[1 : program.input_count + 1]


class EnumerationRanker:
    """Ranks the configurations of `variables` by evaluating each one."""

    def __init__(self, evidence: EvidenceVectors, variables: list[int]) -> None:
        self._evidence, self.variables = evidence, variables
        self._enumeration = Enumeration(evidence, variables)
        self._log_weights = self._enumeration.log_weights

    def find_best_states(self) -> tuple[Floats, Ints]:
        """Return the best log-weight of each row, and the states by variable and row."""
        indices = self._log_weights.argmax(1)
        if self._evidence.is_exact:
            for row in np.flatnonzero(self._find_near_optima().sum(1) > 1).tolist():
                indices[row] = self._sort_row(row, 1)[0]
        states = self._enumeration.decode_states(np.arange(len(indices)), indices)
        return self._log_weights.max(1), states

    def find_top_states(self, row: int, max_count: int) -> RankedStates:
        """Return up to `max_count` best configurations of `row`."""
        indices = self._sort_row(row, max_count)
        log_weights = np.minimum.accumulate(self._log_weights[row, indices])
        states = self._enumeration.decode_states(np.full(len(indices), row), indices)
        return list(zip(log_weights.tolist(), states.T, strict=True))

    def count_models(self) -> Array:
        """Return the number of possible configurations of each row."""
        return make_object_array((self._log_weights > -np.inf).sum(1).tolist())

    def count_optima(self) -> list[int]:
        """Return the number of best configurations of each row."""
        counts = []
        for row, is_near in enumerate(self._find_near_optima()):
            if len(indices := np.flatnonzero(is_near)) > 1:
                weights = self._compute_exact_weights(row, indices)
                indices = indices[weights == weights.max()]
            counts.append(len(indices))
        return counts

    def _find_near_optima(self) -> Array:
        """Return whether each configuration is within rounding error of the best in its row."""
        best = self._log_weights.max(1, keepdims=True).clip(min=-1e300)
        return self._log_weights >= best - ENUMERATION_MARGIN.compute_bound(best)

    def _sort_row(self, row: int, max_count: int) -> Ints:
        """Return the indices of the `max_count` best possible configurations of `row`."""
        logs = self._log_weights[row]
        order = (-logs).argsort(kind="stable")[: np.count_nonzero(logs > -np.inf)]
        if self._evidence.is_exact and len(order[:max_count]):
            last = logs[order[:max_count][-1]]
            order = order[logs[order] >= last - ENUMERATION_MARGIN.compute_bound(last)]
            is_near = -np.diff(logs[order]) <= ENUMERATION_MARGIN.compute_bound(logs[order[1:]])
            tied = np.flatnonzero(np.append(is_near, False) | np.append(False, is_near))
            if len(tied):
                weights = self._compute_exact_weights(row, order[tied])
                order[tied] = order[tied][(-weights).argsort(kind="stable")]
        return order[:max_count]

    def _compute_exact_weights(self, row: int, indices: Ints) -> Array:
        compiled, rows = self._evidence.compiled, np.full(len(indices), row)
        states = np.full((len(compiled.graph.sizes), len(indices)), UNOBSERVED)
        states[self.variables] = self._enumeration.decode_states(rows, indices)
        vectors = self._evidence.vectors[:, row : row + 1] * compiled.build_indicators(states)
        return np.asarray(compiled.compute_partition(vectors))


def compute_best_weights(compiled: CompiledGraph, vectors: Array) -> Array:
    """Return the exact greatest weight for each column of `vectors`, for a selective program."""
    inputs = compiled.apply_unary_tables(vectors, EXACT_FORMAT)
    [best] = compiled.program.evaluate_outputs(compiled.factor.weights, inputs, MAX_PRODUCT)
    return best * EXACT_FORMAT.convert_array(compiled.scalars).prod()
