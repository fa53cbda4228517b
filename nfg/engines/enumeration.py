"""The engine for a graph so small that enumerating its configurations is faster than planning.

It needs no compiler either, so the first query on a toy model has no start-up delay.
"""

import functools
import itertools
import math
from typing import Self

import numpy as np

from nfg.engines.base import Engine, Query, StateLayout
from nfg.engines.dense.engine import DenseEngine
from nfg.lowering.evidence import Evidence
from nfg.lowering.subgraphs import ContractGraph
from nfg.model.factors import CLAUSE
from nfg.model.graph import NFG
from nfg.numeric.scaled import Scaled
from nfg.runtime.arrays import Array, Floats, Ints

MAX_CONFIGURATIONS = 1 << 9
MAX_FACTORS = 16
"""The limits on a graph whose marginals are enumerated. `MAX_FACTORS` also limits its variables."""
MAX_FORMULA_VARIABLES = 14
MAX_CLAUSES = 4096
"""The limits on a formula whose truth table is stored as the bits of one integer."""


class EnumerationEngine(Engine):
    """Computes the marginals of a few small tables, and counts the models of a small formula.

    It delegates batches, likelihoods, projections and extreme weights to `DenseEngine`.
    """

    def __init__(self, graph: NFG, contract_graph: ContractGraph) -> None:
        self._graph, self._contract_graph = graph, contract_graph

    @classmethod
    def from_graph(cls, graph: NFG, query: Query, contract_graph: ContractGraph) -> Self | None:
        """Return an engine for `graph`, or None if it has nested or implicit factors."""
        is_enumerable = query.name in ("marginals", "count_models") and not graph.rules
        return cls(graph, contract_graph) if is_enumerable else None

    @property
    def graph(self) -> NFG:
        return self._graph

    def supports_query(self, query: Query) -> bool:
        if query.memory is not None:
            return False
        if query.name == "count_models":
            return query.evidence is None and _is_small_formula(self._graph)
        return query.name == "marginals" and _has_few_weights(self._graph)

    def predict_seconds(self, query: Query) -> float:
        return 1e-4

    def compute_marginals(self, query: Query) -> tuple[Floats, StateLayout]:
        evidence = query.validate_evidence(self._graph)
        is_plain = evidence.row_count is None and not evidence.likelihoods
        if is_plain and (result := self._enumerate_marginals(evidence)):
            return result
        return DenseEngine(self._graph, self._contract_graph).compute_marginals(query)

    def _enumerate_marginals(self, evidence: Evidence) -> tuple[Floats, StateLayout] | None:
        """Return the marginals, or None if a product or the total is zero or out of range."""
        graph, observed = self._graph, evidence.states
        sizes = graph.sizes.tolist()
        shape = [1 if index in observed else size for index, size in enumerate(sizes)]
        states = _list_configurations(tuple(shape)).copy()
        for index, state in observed.items():
            states[index] = state
        strides = np.zeros((len(graph.kinds), len(sizes)), np.int64)
        ports = graph.port_variables.tolist()
        for factor, (start, stop) in enumerate(itertools.pairwise(graph.starts.tolist())):
            stride = 1
            for variable in reversed(ports[start:stop]):
                strides[factor, variable] += stride
                stride *= sizes[variable]
        entries = graph.tables.values[graph.tables.starts[:, None] + strides @ states]
        try:
            with np.errstate(all="raise"):
                weights = entries.prod(0, np.float64)
                weights /= weights.sum()
        except FloatingPointError:
            return None
        *starts, state_count = offsets = [0, *itertools.accumulate(sizes)]
        states += np.array(starts)[:, None]
        marginals = np.bincount(
            states.ravel(), weights[None].repeat(len(sizes), 0).ravel(), state_count
        )
        return marginals[:, None], StateLayout.from_offsets(starts, offsets[1:])

    def count_models(
        self, query: Query, variables: list[int] | None, *, is_weighted: bool
    ) -> Array | Scaled:
        graph = self._graph
        if variables is not None or is_weighted:
            dense = DenseEngine(graph, self._contract_graph)
            return dense.count_models(query, variables, is_weighted=is_weighted)
        masks, violated = _build_literal_masks(len(graph.sizes)), 0
        literals = zip(graph.port_variables.tolist(), graph.port_parameters.tolist(), strict=True)
        for start, stop in itertools.pairwise(graph.starts.tolist()):
            mask = masks[0][0] | masks[0][1]
            for variable, state in itertools.islice(literals, stop - start):
                mask &= masks[variable][state]
            violated |= mask
        return np.array([2 ** len(graph.sizes) - violated.bit_count()], object)


def _has_few_weights(graph: NFG) -> bool:
    """Return whether `graph` is a few small tables of non-negative integers or floats."""
    if len(graph.kinds) > MAX_FACTORS or not 0 < len(graph.sizes) <= MAX_FACTORS:
        return False
    if not 0 < math.prod(graph.sizes.tolist()) <= MAX_CONFIGURATIONS or graph.kinds.any():
        return False
    values = graph.tables.values
    return not graph.is_logarithmic and values.dtype.kind in "if" and values.min(initial=0) >= 0


def _is_small_formula(graph: NFG) -> bool:
    if len(graph.sizes) > MAX_FORMULA_VARIABLES or len(graph.kinds) > MAX_CLAUSES:
        return False
    return set(graph.kinds.tolist()) == {CLAUSE} and set(graph.sizes.tolist()) == {2}


@functools.lru_cache(maxsize=64)
def _list_configurations(shape: tuple[int, ...]) -> Ints:
    return np.indices(shape).reshape(len(shape), -1)


@functools.cache
def _build_literal_masks(variable_count: int) -> list[tuple[int, int]]:
    """Return, by variable and state, a bit for each configuration that has the other state."""
    full_mask = (1 << 2**variable_count) - 1
    zero_masks = (full_mask // ((1 << 2**variable) + 1) for variable in range(variable_count))
    return [(full_mask ^ mask, mask) for mask in zero_masks]
