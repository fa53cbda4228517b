"""The detection of near ties among the best configurations, and their exact comparison."""

import functools
import itertools
import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from nfg.backends.base import create_overflow_error
from nfg.engines.base import RankedStates
from nfg.engines.dense.query import BatchChunk, DenseQuery
from nfg.execution.exact.integers import are_sums_exact, get_max_magnitude
from nfg.execution.ranking.optima import has_exact_values
from nfg.lowering.entries import EntryConverter, compute_support, convert_to_semiring
from nfg.model.graph import NFG
from nfg.numeric.aliases import Entry
from nfg.numeric.semirings import MAX_SUM, ZERO_AND_ONE
from nfg.numeric.tables import Tables
from nfg.planning.network import Network
from nfg.runtime.arrays import Array, Floats, Ints

if TYPE_CHECKING:
    from nfg.execution.ranking.entries import Margin

MAX_LOG_WEIGHT = 1e280
"""Larger exact log-weights and costs are not converted to floats."""
INNER_TERM_COUNT = 1 << 20
"""The number of roundings that is allowed for the inner sums of marginal MAP."""


def select_log_converter(graph: NFG) -> EntryConverter:
    """Return the conversion of the entries of `graph` to log-weights in float64."""
    converter, values = EntryConverter.for_probabilities(graph, MAX_SUM), graph.tables.values
    if converter.entry_kind == "weights" or values.dtype != object:
        return converter
    is_huge = any(abs(x) > MAX_LOG_WEIGHT for x in values if hasattr(x, "denominator"))
    return converter._replace(convert_values=_convert_to_support) if is_huge else converter


def _convert_to_support(graph: NFG, converter: EntryConverter) -> Array:
    """Return 0 for each possible entry, so that the exact comparison decides everything."""
    convert_to_semiring(graph, converter)  # For its checks.
    return np.where(compute_support(graph, converter), 0.0, MAX_SUM.zero)


class DenseRanker:
    """The exact order of the best configurations of a query in the max-sum semiring."""

    def __init__(self, query: DenseQuery) -> None:
        self._query, self._source = query, query.source
        self.has_large_integers = self.is_exact_in_float64 = False
        """Whether the log-weights are exact numbers whose sums can exceed 2^53; and whether they
        are integers whose sums cannot."""
        source, term_count = self._source, len(query.graph.kinds)
        if source.kind != "weights":
            values = source.arrays[1]
            finite = values[values != ZERO_AND_ONE[source.kind][0]]
            if not are_sums_exact(finite, term_count):
                self.has_large_integers = values.dtype.kind != "f" and has_exact_values(values)
            elif not (source.has_weights or query.stages) and source.is_exact:
                self.is_exact_in_float64 = values.dtype != object or not (finite % 1).any()

    @cached_property
    def _positive_sum(self) -> float:
        from nfg.execution.ranking.entries import sum_positive_maxima

        query, lowered = self._query, self._query.lowered
        starts, stops = (x[: lowered.table_count] for x in (lowered.starts, lowered.stops))
        total = sum_positive_maxima(Tables(lowered.get_values(query.converter), starts, stops))
        if query.weights.dtype != bool:
            total += len(lowered.key.soft_labels) * float(query.weights.max(initial=0))
        return total

    @cached_property
    def _margin(self) -> "Margin":
        from nfg.execution.ranking.entries import Margin

        if self._query.converter.convert_values is _convert_to_support:
            return Margin(0.0, 1e300)
        has_sums = self._query.stages is not None
        term_count = self._query.lowered.network.tensor_count + INNER_TERM_COUNT * has_sums
        return Margin.from_term_count(
            term_count, self._positive_sum, self._source.has_weights or has_sums
        )

    def has_distinct_logarithms(self) -> bool:
        """Return whether the conversion to log-weights keeps the order of exact entries."""
        source = self._source
        if self.has_large_integers:
            return False
        for array in () if self.is_exact_in_float64 else source.arrays[1:]:
            if array.dtype == object or (
                get_max_magnitude(array) > 10**12
                and (source.is_exact or source.has_high_precision_entries)
            ):
                ordered = sorted(set(array.tolist()) - {math.inf, -math.inf})
                if any((y - x) * 10**12 < abs(y) for x, y in itertools.pairwise(ordered)):
                    return False
        return True

    def find_ambiguous_rows(self, log_weights: Floats, gaps: Floats | float) -> Array:
        """Return whether each result needs `rank_exactly`, given its gap to the next best."""
        is_possible, source = log_weights > MAX_SUM.zero, self._source
        if self.has_large_integers or self.is_exact_in_float64:
            return is_possible & self.has_large_integers
        log_weights = np.where(is_possible, log_weights, 0)
        margins = self._margin.compute_bound(log_weights)
        is_ambiguous = is_possible & (gaps <= margins)
        if is_ambiguous.any():
            query = self._query
            entries = [query.lowered.get_values(query.converter)]
            entries += [query.weights] if query.weights.dtype != bool else []
            is_ambiguous &= source.needs_exact_comparison(
                log_weights, margins, self._positive_sum, entries
            )
        if is_ambiguous.any() and self._query.stages is None and source.integer_costs:
            is_ambiguous &= source.integer_costs.unit < 4 * margins
        return is_ambiguous

    def rank_exactly(self, row: BatchChunk, estimates: Floats, max_count: int) -> RankedStates:
        """Return the log-weight and label states of the `max_count` best configurations of `row`.

        `estimates` are their log-weights in floating point. The list is empty if the order in
        floating point is proved correct.
        """
        from nfg.engines.dense.marginal_ranking import SummedEntries
        from nfg.execution.ranking.entries import ONE_INDEX, Margin, index_tables
        from nfg.execution.ranking.extraction import (
            TermLimitError,
            compute_term_limit,
            extract_terms,
        )
        from nfg.execution.ranking.fingerprints import Fingerprints, are_ties_equal
        from nfg.execution.ranking.term_graphs import Ranking

        query, source, tables, stages = self._query, self._source, row.tables, self._query.stages
        best, spread = estimates.item(0), estimates.item(0) - estimates.item(-1)
        margin = self._margin.compute_bound(abs(best) + spread)
        sums, index_table = None, query.build_index_tables(row)
        indices = index_table.values
        if stages and source.is_exact:
            sums = SummedEntries(source, index_table, stages.contract_parts, tables.values, margin)
        elif stages:
            source, indices = index_tables(tables, "log-weights")

        extract = functools.partial(extract_terms, row.contraction, tables, best, spread + margin)
        can_certify = spread <= margin and not self.has_large_integers
        try:
            graph, tensors = extract(compute_term_limit(row.contraction) if can_certify else np.inf)
        except TermLimitError:
            prime, residues = sums.fingerprints if sums else Fingerprints.from_source(source)
            residues = residues[:-1] if sums else residues[indices]
            costs = tables._replace(values=-tables.values)
            if are_ties_equal(row.contraction, costs, Margin(0.5**60, 2 * margin), prime, residues):
                return []
            graph, tensors = extract()

        keys = None if sums else np.append(source.representatives[indices], ONE_INDEX)
        ranking = Ranking(
            graph if keys is None else graph.map_keys(keys), (sums or source).compare_product
        )
        results: RankedStates = []
        for derivation in itertools.islice(ranking.iterate_derivations(), max_count):
            leaves = np.array(derivation)
            leaves = leaves[tensors[leaves] < len(tables.starts)]
            entry_indices = graph.keys[leaves][tensors[leaves].argsort()]
            log_weight: Entry = math.fsum(tables.values[entry_indices].tolist())
            if self.has_large_integers and keys is not None:
                log_weight = source.compute_log_weight(keys[entry_indices].tolist())
            elif query.converter.convert_values is _convert_to_support:
                raise create_overflow_error(MAX_SUM)
            log_weight = min(log_weight, results[-1][0]) if results else log_weight
            states = _decode_states(row.contraction.network, entry_indices - tables.starts)
            results.append((log_weight, states))
        return results


def _decode_states(network: Network, offsets: Ints) -> Ints:
    """Return the state of each label, from the row-major offset of one entry of each tensor."""
    states, ranks = np.zeros_like(network.sizes), np.diff(network.label_offsets)
    for axis in range(1, ranks.max() + 1):
        labels = network.labels[network.label_offsets[1:][ranks >= axis] - axis]
        offsets[ranks >= axis], states[labels] = divmod(
            offsets[ranks >= axis], network.sizes[labels]
        )
    return states
