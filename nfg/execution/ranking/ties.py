"""Counting optima whose costs are rounded: floats, or the logarithms of any weights."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from nfg.backends.base import create_overflow_error
from nfg.execution.contraction import Contraction
from nfg.execution.exact import integers
from nfg.execution.forward import contract_floats
from nfg.execution.ranking.entries import (
    ONE_INDEX,
    Margin,
    SourceEntries,
    index_tables,
    sum_positive_maxima,
)
from nfg.execution.ranking.optima import count_minima, has_exact_values
from nfg.execution.ranking.term_graphs import Ranking
from nfg.numeric.aliases import ContractionResult, Entry
from nfg.numeric.semirings import MIN_COUNT, MIN_SUM, Optimum
from nfg.numeric.tables import FLOAT_DTYPES, Tables
from nfg.planning.tree import Tree
from nfg.runtime.arrays import Array, Ints, make_object_array

INTEGER_COSTS_MIN_SECONDS = 1e-4
"""Above this estimated run time, integer costs are computed before testing for ties."""


type CostSource = tuple[SourceEntries, Callable[[], Ints]]
"""The entries that some costs were converted from, and a function that gives each cost's index."""


def contract_optima(
    contraction: Contraction, tables: Tables, source: CostSource | None = None
) -> ContractionResult:
    """Contract `tables` in the min-count semiring, and return an `Optimum` per result entry.

    Integers and fractions are compared exactly. Configurations of floats tie if they differ by no
    more than the rounding errors of the entries that they do not share.
    """
    values, term_count = tables.values, len(tables.starts)
    has_weights = source is not None and source[0].has_weights
    if values.dtype == object and not has_weights and has_exact_values(values):
        values = make_object_array(
            int(x) if isinstance(x, float) and x < math.inf else x for x in values
        )
        tables, is_exact = tables._replace(values=values), True
    elif not (is_exact := values.dtype == np.int64):
        finite = values[values != np.inf]
        if integers.get_max_magnitude(finite) > 1e308 / term_count:
            raise create_overflow_error(MIN_COUNT)
        is_small = not has_weights and integers.are_sums_exact(finite, term_count)
        is_exact = is_small and values.dtype in FLOAT_DTYPES and has_exact_values(finite)
    if is_exact:
        minima, counts = count_minima(contraction, tables)
    else:
        minima, counts = count_ties(contraction, tables, source)

    def create_optimum(cost: Entry, optimum_count: Entry) -> Optimum:
        if not optimum_count:
            return MIN_COUNT.zero
        return Optimum(int(cost) if values.dtype == np.int64 else cost, int(optimum_count))

    return np.frompyfunc(create_optimum, 2, 1)(minima, counts)


def count_ties(
    contraction: Contraction, tables: Tables, source: CostSource | None
) -> tuple[Array, Array]:
    """Return the minimum costs, and the number of configurations that tie with each."""
    if source is None:
        entries, value_indices = index_tables(tables, "costs")
        source = entries, lambda: value_indices
    entries, get_indices = source
    costs = tables._replace(values=tables.values.astype(np.float64))
    positive_sum = sum_positive_maxima(costs._replace(values=-costs.values))
    margin = Margin.from_term_count(
        len(costs.starts), positive_sum, entries.has_weights, entries.rounding_error
    )
    if contraction.tree.seconds > INTEGER_COSTS_MIN_SECONDS and entries.integer_costs:
        minima = np.asarray(contract_floats(contraction, costs, MIN_SUM))
    else:
        minima, counts = count_minima(contraction, costs, margin, count_limit=2)
        if counts.max() < 2:
            return minima, counts
    indices = get_indices()
    if entries.integer_costs:
        integers = costs._replace(values=entries.integer_costs.costs[indices])
        return minima, count_minima(contraction, integers)[1]
    for index, entry_contraction, entry_costs in _split_result(contraction, costs, counts > 1):
        counts[index] = _count_ties_exactly(
            entry_contraction, entry_costs, minima[index], margin, entries, indices
        )
    return minima, counts


def _split_result(
    contraction: Contraction, tables: Tables, is_selected: Array
) -> Iterator[tuple[tuple[int, ...], Contraction, Tables]]:
    """Yield the index, contraction and tables of each result entry where `is_selected` is true."""
    from nfg.execution.slicing.slices import Slicing

    if contraction.shape == [1]:
        yield (0,), contraction, tables
        return
    labels, axes = np.unique(contraction.network.output, return_index=True)
    slicing = Slicing(contraction, labels, contraction.tree.pairs, math.inf)
    # A traceback needs a label for the batch.
    sizes = np.append(slicing.contraction.squeezed.sizes, 1)
    network, squeezed = (
        x._replace(sizes=sizes, output=np.array([len(sizes) - 1]))
        for x in (slicing.contraction.network, slicing.contraction.squeezed)
    )
    tree = Tree.from_pairs(squeezed, contraction.tree.pairs)
    entry_contraction = Contraction(
        network,
        squeezed,
        slicing.contraction.strides,
        tree,
        contraction.memory_limit,
        contraction.search_options,
    )
    for index in np.argwhere(is_selected):
        slice_index = (
            int(np.ravel_multi_index(tuple(index[axes]), slicing.sizes)) if len(axes) else 0
        )
        yield tuple(index.tolist()), entry_contraction, slicing.slice_tables(tables, slice_index)


def _count_ties_exactly(
    contraction: Contraction,
    costs: Tables,
    minimum: float,
    margin: Margin,
    entries: SourceEntries,
    indices: Ints,
) -> int:
    """Return the number of configurations that tie with the best, whose cost is `minimum`."""
    from nfg.execution.ranking.extraction import TermLimitError, compute_term_limit, extract_terms
    from nfg.execution.ranking.fingerprints import Fingerprints, are_ties_equal

    log_weights = costs._replace(values=-costs.values)
    extract = functools.partial(
        extract_terms, contraction, log_weights, -minimum, margin.compute_bound(minimum)
    )
    try:
        graph = extract(compute_term_limit(contraction)).graph
    except TermLimitError:
        prime, residues = Fingerprints.from_source(entries)
        if are_ties_equal(contraction, costs, margin, prime, residues[indices]):
            return int(count_minima(contraction, costs, margin)[1].item())
        graph = extract().graph
    graph = graph.map_keys(np.append(entries.representatives[indices], ONE_INDEX))
    return Ranking(
        graph, functools.partial(entries.compare_product, allow_rounding=True)
    ).count_optima()
