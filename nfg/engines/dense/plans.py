"""The lowered networks of a graph and their contraction orders, cached by kind of query."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from nfg.engines.base import StateLayout
from nfg.execution.contraction import Contraction
from nfg.execution.plan import Plan, PlanOptions, plan_contraction
from nfg.lowering.batch import BatchedNetwork
from nfg.lowering.dense import PRUNE_AXES, PRUNE_NOTHING, LoweredNetwork, PlanKey
from nfg.lowering.expansion import expand_structured_factors
from nfg.lowering.operands import GraphPlan, OperandMap
from nfg.lowering.stages import TwoStageNetwork
from nfg.model.graph import NFG
from nfg.numeric.semirings import ZERO_AND_ONE, Entries
from nfg.planning.tree import Tree
from nfg.runtime.arrays import Array
from nfg.runtime.memory import parse_bytes

MAX_PLANS = 16
"""A cache with more plans than this evicts the oldest, other than the first."""
MAX_UNPRUNED_CONFIGURATIONS = 1 << 16
"""A graph with no more configurations than this is not pruned."""
MAX_PRUNED_STATES = 1 << 28
"""A graph whose variables have more states in total than this is not pruned."""


class MarginalIndices:
    """The source of each probability in the concatenated states of all labels.

    Attributes:
        computed: The states whose probabilities the backward pass gives.
        deterministic: The states that are the only ones of their labels after pruning.
        observed: A column with the first state of each observed label.
    """

    def __init__(self, lowered: LoweredNetwork) -> None:
        offsets, labels = lowered.state_offsets, lowered.expansion.labels
        roles = (lowered.network.sizes[:-1] == 1).view(np.int8)
        roles[lowered.hard_labels], roles[lowered.squeezed.labels] = 0, 2
        roles = roles.repeat(lowered.expansion.network.sizes) * lowered.is_possible
        self.state_count = len(roles)
        self.computed, self.deterministic = (roles == 2).nonzero()[0], (roles == 1).nonzero()[0]
        self.observed = offsets[lowered.hard_labels][:, None]
        self.layout = StateLayout.from_offsets(
            offsets[labels].tolist(), offsets[labels + 1].tolist()
        )


class QueryPlan:
    """The lowered network for one kind of query, and its contraction order."""

    def __init__(self, lowered: LoweredNetwork, options: PlanOptions) -> None:
        self.lowered, outer = lowered, lowered.key.outer_variables
        if outer is not None and options.has_path:  # A path cannot express two stages.
            options = options._replace(optimize="auto")
        self.stages = None if outer is None else TwoStageNetwork(lowered, outer, options)
        self._options = options
        self._batches: dict[int, BatchedNetwork] = {}

    @cached_property
    def contraction(self) -> Contraction:
        """The order. Reading `plan` may replace it with one that a path can express."""
        options = self._options
        if options.has_path and not self.stages:
            options = options._replace(optimize=self._operands.parse_order(options.optimize))
        network = (self.stages or self.lowered).network
        return plan_contraction(network, options, self.lowered.hard_labels)

    @cached_property
    def _operands(self) -> OperandMap:
        return OperandMap(self.lowered)

    @cached_property
    def plan(self) -> Plan:
        """The public plan, whose path is over the graph's operands."""
        contraction, operands = self.contraction, self._operands
        if operands.has_other_tensors:
            pairs = operands.to_tensor_pairs(operands.to_operand_pairs(contraction.tree.pairs))
            self.contraction = Contraction(
                contraction.network,
                contraction.squeezed,
                contraction.strides,
                Tree.from_pairs(contraction.squeezed, pairs),
                contraction.memory_limit,
                contraction.search_options,
            )
        return GraphPlan(self.contraction, operands)

    @cached_property
    def marginal_indices(self) -> MarginalIndices:
        return MarginalIndices(self.lowered)

    def get_batch(self, width: int) -> BatchedNetwork:
        """Return the network that contracts `width` rows at a time in the same order."""
        if width not in self._batches:
            self._batches[width] = BatchedNetwork(self.lowered, self.contraction, width)
        return self._batches[width]


class PlanCache:
    """The plans of a graph that has no nested or implicit factors.

    If `required_variables` is not None, other variables may be left out of the networks.
    """

    def __init__(
        self, graph: NFG, options: PlanOptions, required_variables: set[int] | None = None
    ) -> None:
        self.graph, self._options = graph, options
        self.expansion = expand_structured_factors(graph, required_variables)
        self.labels: list[int] = self.expansion.labels.tolist()
        """The label of each variable."""
        self._plans: dict[PlanKey, QueryPlan] = {}
        self._has_zeros: dict[Entries | None, bool] = {None: False}

    def get_partition_plan(self, observed: Iterable[int], output: Iterable[int] = ()) -> QueryPlan:
        """Return the plan of Z for evidence on the variables `observed`, with `output` open."""
        output_labels = tuple(self.labels[index] for index in output)
        observed_labels = sorted(self.labels[index] for index in observed)
        hard, soft = split_observed_labels(observed_labels, set(output_labels))
        entry_kind = self.graph.entries or "weights"
        return self.get_plan(PlanKey(hard, soft, output_labels, PRUNE_AXES, entry_kind))

    def get_plan(
        self, key: PlanKey, find_possible_states: Callable[[], Array] | None = None
    ) -> QueryPlan:
        """Return the plan for `key`. With `find_possible_states`, it is for one row only."""
        if (kind := key.entry_kind) not in self._has_zeros and kind:
            self._has_zeros[kind] = bool((self.graph.tables.values == ZERO_AND_ONE[kind][0]).any())
        has_zeros = self._has_zeros[kind]
        has_constraints = len(self.expansion.pattern) or (
            find_possible_states and self.graph.kinds.any()
        )
        if not (key.pruning_level and (has_zeros or has_constraints) and self._should_prune):
            key = key._replace(pruning_level=PRUNE_NOTHING, entry_kind=None)
        elif not has_zeros:
            key = key._replace(entry_kind=None)
        if (plan := self._plans.get(key)) is None:
            is_possible = None
            if find_possible_states and key.pruning_level:
                is_possible = find_possible_states()
            memory_limit = parse_bytes(self._options.memory)
            lowered = LoweredNetwork(self.graph, self.expansion, key, is_possible, memory_limit)
            plan = self._plans[key] = QueryPlan(lowered, self._options)
            if len(self._plans) > MAX_PLANS:
                self._plans.pop(list(self._plans)[1], None)
        return plan

    @cached_property
    def _should_prune(self) -> bool:
        sizes = self.graph.sizes.tolist()
        is_large = len(sizes) > 40 or math.prod(sizes) > MAX_UNPRUNED_CONFIGURATIONS
        return is_large and all(sizes) and sum(sizes) < MAX_PRUNED_STATES


def split_observed_labels(
    labels: list[int], unsliced: set[int]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Split the sorted `labels` into those that are sliced and those that get an evidence vector.

    The second are the labels in `unsliced`, and duplicates, which occur when an equality joins two
    observed variables.
    """
    if len(set(labels)) < len(labels):
        unsliced = unsliced | {x for x, y in itertools.pairwise(labels) if x == y}
    if not unsliced:
        return tuple(labels), ()
    return tuple(x for x in labels if x not in unsliced), tuple(x for x in labels if x in unsliced)
