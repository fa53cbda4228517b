"""Replacement of boxes and sums of graphs by ordinary factors.

A sum is replaced by the table of its value. A box is inlined, so that its variables join those of
the outer graph. If only Z is required, a box that is used more than once is tabulated too.
"""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction

import numpy as np

from nfg.errors import RangeError, TooLargeError
from nfg.model.algebra import Factors, GraphBuilder
from nfg.model.factors import Sum
from nfg.model.graph import NFG
from nfg.model.names import NameGenerator
from nfg.model.subgraphs import get_sum_factors, list_subgraphs
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.scaled import Scaled
from nfg.numeric.tables import as_arrays, find_common_dtype, flatten_as_floats
from nfg.runtime import memory
from nfg.runtime.arrays import DeviceArray

type ContractGraph = Callable[..., ContractionResult]
"""Returns the sum-product Z of a graph. Its keywords are `evidence`, `likelihoods` and `memory`."""

MAX_SUBGRAPH_TABLE_ENTRIES = 1 << 20
"""The size of the largest box or sum that is tabulated when there is an alternative."""
MAX_INLINED_FACTORS = 10**7
MAX_EXPONENT = 10**8
"""The largest binary exponent that is split between tables of float64."""
MAX_TABLE_EXPONENT = 900
"""The largest binary exponent in one of those tables."""


class SubgraphInliner:
    """Inlines the boxes and tabulates the sums that are nested in `root`.

    Args:
        root: The outermost graph.
        memory_limit: The memory limit of each contraction.
        contract_graph: Computes the table of a subgraph.
        tabulate_repeated: Whether a box that is used more than once is tabulated. It never is in a
            graph of log-weights or costs, which a table of weights would round.
    """

    def __init__(
        self,
        root: NFG,
        memory_limit: float | str | None = None,
        *,
        contract_graph: ContractGraph,
        tabulate_repeated: bool = True,
    ) -> None:
        self._memory_limit, self._contract_graph = memory_limit, contract_graph
        self._sum_values: dict[tuple[NFG, ...], ContractionResult] = {}
        self._factor_counts: dict[NFG, int] = {}
        subgraphs = list_subgraphs(root)
        sums = [factor for graph in subgraphs for factor in get_sum_factors(graph).values()]
        self._use_counts = Counter[NFG]()
        if tabulate_repeated and not root.is_logarithmic:
            self._use_counts.update(term for factor in sums for term in factor.terms)
        for graph in subgraphs:  # Innermost first, so that deep nesting causes no deep recursion.
            self.count_factors(graph)
        for factor in sums:
            if self._is_tabulated(factor) and _has_small_table(factor):
                self._evaluate_sum(factor.terms)

    def _is_tabulated(self, factor: Sum) -> bool:
        is_repeated = self._use_counts[factor.terms[0]] > 1
        return len(factor.terms) > 1 or (is_repeated and _has_small_table(factor))

    def count_factors(self, graph: NFG) -> int:
        """Return the number of factors that `graph` has after inlining."""
        if graph not in self._factor_counts:
            sums = get_sum_factors(graph).values()
            boxes = [factor.terms[0] for factor in sums if not self._is_tabulated(factor)]
            self._factor_counts[graph] = len(graph.kinds) + sum(map(self.count_factors, boxes))
        return self._factor_counts[graph]

    def inline_graph(self, graph: NFG, *, keep_large_sums: bool = False) -> NFG:
        """Return `graph` without boxes or sums, except for large sums if `keep_large_sums`."""
        if not get_sum_factors(graph):
            return graph
        if (factor_count := self.count_factors(graph)) > MAX_INLINED_FACTORS:
            raise TooLargeError(
                f"with its boxes inlined, this graph has {factor_count:,} factors, "
                f"and the limit is {MAX_INLINED_FACTORS:,}"
            )
        builder, generate_name = GraphBuilder(), NameGenerator(graph.variables)
        builder.include_graph(graph)
        for index, (factor, scope) in enumerate(builder.factors):  # Inlining appends to the list.
            if not isinstance(factor, Sum):
                continue
            if keep_large_sums and len(factor.terms) > 1 and not _has_small_table(factor):
                continue
            if self._is_tabulated(factor):
                tables = _convert_weights(self._evaluate_sum(factor.terms), scope, graph)
                builder.factors[index] = tables[0]
                builder.factors += tables[1:]
            else:
                builder.inline_box(index, generate_name)
        return builder.build_graph(graph.external, graph.projection)

    def _evaluate_sum(self, terms: tuple[NFG, ...]) -> ContractionResult:
        if terms not in self._sum_values and len(terms) == 1:
            self._sum_values[terms] = self.compute_partition(terms[0])
        elif terms not in self._sum_values:
            memory.check_memory(32.0 * len(terms) * _count_entries(terms[0]), None)
            values = [self._evaluate_sum((term,)) for term in terms]
            self._sum_values[terms] = sum_results(values, self._contract_graph)
        return self._sum_values[terms]

    def compute_partition(self, graph: NFG, **arguments: object) -> ContractionResult:
        """Return the sum-product Z of `graph`. `arguments` are passed to `contract_graph`.

        A sum that is too large to tabulate is distributed over the rest of the graph.
        """
        graph = self.inline_graph(graph, keep_large_sums=True)
        for index, factor in get_sum_factors(graph).items():
            variants = (
                dataclasses.replace(graph, rules={**graph.rules, index: Sum((term,))})
                for term in factor.terms
            )
            values = [self.compute_partition(variant, **arguments) for variant in variants]
            return sum_results(values, self._contract_graph)
        return self._contract_graph(graph, memory=self._memory_limit, **arguments)


def _count_entries(graph: NFG) -> int:
    return math.prod(map(int, graph.sizes[graph.external_variables]))


def _has_small_table(factor: Sum) -> bool:
    return _count_entries(factor.terms[0]) <= MAX_SUBGRAPH_TABLE_ENTRIES


def _convert_weights(weights: ContractionResult, scope: Sequence[Hashable], graph: NFG) -> Factors:
    """Return factors on `scope` that represent `weights` in the entry kind of `graph`."""
    if not graph.is_logarithmic:
        return as_factors(weights, scope)
    namespace = ArrayNamespace.from_arrays([weights])
    logs = Scaled.of(weights).log_abs() if namespace is NUMPY else namespace.compute_log(weights)
    return [(0 - logs if graph.entries == "costs" else logs, scope)]


def as_factors(value: ContractionResult, scope: Sequence[Hashable]) -> Factors:
    """Return tables on `scope` whose product is `value`: several if it is a `Scaled`."""
    if not isinstance(value, Scaled):
        return [(value, scope)]
    factors: Factors = [(value.mantissa, scope)]
    exponent = np.asarray(value.exponent)
    if (largest := abs(exponent).max(initial=0)) > MAX_EXPONENT:
        raise RangeError(f"a weight with the binary exponent {largest:,} is too large for tables")
    while exponent.any():
        table_exponent = exponent.clip(-MAX_TABLE_EXPONENT, MAX_TABLE_EXPONENT)
        factors.append((np.ldexp(1.0, table_exponent.astype(np.int32)), scope))
        exponent = exponent - table_exponent
    return factors


def sum_results(
    values: Sequence[ContractionResult], contract_graph: ContractGraph
) -> ContractionResult:
    """Return the sum of `values`, as a contraction so that it cannot overflow."""
    stack: DeviceArray
    if (namespace := ArrayNamespace.from_arrays(values)) is not NUMPY:
        arrays = as_arrays(values, str, namespace)
        dtype = find_common_dtype(arrays, str, namespace)
        rows = [flatten_as_floats(namespace, array, dtype) for array in arrays]
        stack = namespace.module.stack(rows).reshape(len(rows), *arrays[0].shape)
    elif _has_float_results(values):
        is_single = all(getattr(x, "dtype", None) in (np.float32, np.complex64) for x in values)
        stack = Scaled.stack(values).narrow(np.float32 if is_single else np.float64)
        if isinstance(stack, Scaled):
            return functools.reduce(Scaled.plus, map(Scaled.of, values)).narrow()
    else:
        is_int64 = all(getattr(value, "dtype", None) == np.int64 for value in values)
        stack = np.array([x if is_int64 else np.asarray(x).astype(object) for x in values])
    axes = range(len(stack.shape))
    return contract_graph(NFG.from_factors(as_factors(stack, axes), axes[1:]))


def _has_float_results(values: Sequence[ContractionResult]) -> bool:
    """Return whether some of `values` are floats, and none is symbolic."""
    arrays = [np.asarray(x.mantissa if isinstance(x, Scaled) else x) for x in values]
    objects = (entry for array in arrays if array.dtype == object for entry in array.flat)
    has_floats = any(array.dtype.kind in "fc" for array in arrays)
    return has_floats and all(isinstance(entry, int | Fraction) for entry in objects)
