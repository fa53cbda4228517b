"""The engine that contracts dense tables in a planned order. It can answer every query."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nfg.engines.base import Engine, Query, RankedStates, StateLayout
from nfg.engines.dense import counting, marginals, partition
from nfg.engines.dense.plans import PlanCache, QueryPlan
from nfg.engines.dense.query import DenseModel
from nfg.errors import TooLargeError
from nfg.execution.plan import PlanOptions
from nfg.lowering.entries import EntryConverter
from nfg.lowering.flattening import flatten_graph
from nfg.lowering.subgraphs import ContractGraph, SubgraphInliner
from nfg.model.graph import NFG
from nfg.model.subgraphs import get_sum_factors
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import SUM_PRODUCT
from nfg.runtime.arrays import Array, Floats, Ints


class DenseEngine(Engine):
    """Contracts the tables of a graph, after flattening its nested and implicit factors.

    Without `plans`, each query plans a new network, which is pruned for its evidence.
    """

    def __init__(
        self, graph: NFG, contract_graph: ContractGraph, plans: PlanCache | None = None
    ) -> None:
        self._source, self._contract_graph, self._plans = graph, contract_graph, plans

    @cached_property
    def _model(self) -> DenseModel:
        if self._plans:
            return DenseModel(self._plans.graph, self._plans)
        return DenseModel(flatten_graph(self._source, self._contract_graph), None)

    @property
    def graph(self) -> NFG:
        return self._model.graph

    def supports_query(self, query: Query) -> bool:
        """Return False if the result would depend on auxiliary variables, which must be summed."""
        return not self.graph.auxiliaries or query.is_plain_sum

    def predict_seconds(self, query: Query) -> float:
        """Return the time of one contraction for each row, in an order from the fastest search."""
        evidence = query.validate_evidence(self.graph)
        plans = self._plans or PlanCache(self.graph, PlanOptions(seconds=0))
        try:
            contraction = plans.get_partition_plan(evidence.states).contraction
        except TooLargeError:
            return math.inf
        return contraction.tree.seconds * (evidence.row_count or 1)

    def prepare_evidence(self, observed: Sequence[int], options: PlanOptions) -> "DenseEngine":
        return DenseEngine(self._source, self._contract_graph, PlanCache(self.graph, options))

    def get_partition_plan(self, observed: Sequence[int], output: Sequence[int] = ()) -> QueryPlan:
        """Return the cached plan of Z for evidence on `observed`, with `output` left open."""
        assert self._plans
        return self._plans.get_partition_plan(observed, output)

    def compute_partition(self, query: Query) -> ContractionResult:
        if query.semiring is SUM_PRODUCT and (inliner := self._create_inliner(query)):
            return inliner.compute_partition(
                self._source, evidence=query.evidence, likelihoods=query.likelihoods
            )
        return partition.compute_partition(self._model, query)

    def compute_log_partition(self, query: Query) -> ContractionResult:
        if inliner := self._create_inliner(query):
            graph = flatten_graph(inliner.inline_graph(self._source), self._contract_graph)
            return partition.compute_log_partition(DenseModel(graph, None), query)
        return partition.compute_log_partition(self._model, query)

    def _create_inliner(self, query: Query) -> SubgraphInliner | None:
        """Return an inliner that contracts each repeated subgraph once, if there are subgraphs.

        Evidence on an inner variable of a subgraph needs all of them to be inlined instead.
        """
        graph = self._source
        if self._plans or not (graph.rules and get_sum_factors(graph)):
            return None
        is_outside_subgraphs = all(
            hasattr(argument, "keys") and all(map(graph.numbers.__contains__, argument.keys()))
            for argument in (query.evidence, query.likelihoods)
            if argument is not None
        )
        return SubgraphInliner(
            graph,
            query.memory,
            tabulate_repeated=is_outside_subgraphs,
            contract_graph=self._contract_graph,
        )

    def compute_marginals(self, query: Query) -> tuple[Floats, StateLayout]:
        return marginals.compute_marginals(self._model, query)

    def compute_joint_weights(self, query: Query, variables: list[int]) -> Floats:
        return marginals.compute_joint_weights(self._model, query, variables)

    def compute_gradient(self, query: Query, *, is_by_logarithm: bool) -> tuple[Floats, NFG]:
        gradient = marginals.compute_gradient(self._model, query, is_by_logarithm=is_by_logarithm)
        return gradient, self.graph

    def compute_entropy(self, query: Query) -> Floats:
        return marginals.compute_entropy(self._model, query)

    def find_best_states(self, query: Query, variables: list[int] | None) -> tuple[Array, Ints]:
        from nfg.engines.dense.configurations import find_best_states

        return find_best_states(self._model, query, variables)

    def find_top_states(
        self, query: Query, variables: list[int] | None, max_count: int
    ) -> list[RankedStates]:
        from nfg.engines.dense.configurations import find_top_states

        return find_top_states(self._model, query, variables, max_count)

    def sample_states(self, query: Query, sample_count: int, rng: np.random.Generator) -> Ints:
        from nfg.engines.dense.configurations import sample_states

        return sample_states(self._model, query, sample_count, rng)

    def count_models(
        self, query: Query, variables: list[int] | None, *, is_weighted: bool
    ) -> Array | Scaled:
        return counting.count_models(self._model, query, variables, is_weighted=is_weighted)

    def count_optima(self, query: Query) -> Array:
        return counting.count_optima(self._model, query)

    def contract_polynomials(
        self, query: Query, converter: EntryConverter, vectors: list[tuple[int, Array]]
    ) -> Array:
        return counting.contract_polynomials(self._model, query, converter, vectors)
