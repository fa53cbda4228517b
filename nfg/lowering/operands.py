"""The operands of a graph's plan, as `bridges.to_einsum` lists them.

They are the graph's tables, the tables of its structured factors, a vector of ones for each label
that is on no table, and an identity matrix for each half-edge that an equality joins to an earlier
one. The network of a query has the same first tables, pruned, but other vectors after them.
"""

from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nfg.execution.contraction import Contraction
from nfg.execution.plan import Plan, PlanOptions, plan_contraction
from nfg.lowering.dense import LoweredNetwork
from nfg.lowering.expansion import Expansion
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.semirings import Semiring
from nfg.planning import paths
from nfg.planning.network import Network
from nfg.runtime.arrays import DeviceArray, Ints, compute_offsets


def find_unused_labels(expansion: Expansion) -> list[int]:
    """Return the labels that are on no table, and so need a vector of ones."""
    is_unused = expansion.network.sizes != 1
    is_unused[: len(expansion.labels)] = False
    is_unused[expansion.labels] = True
    is_unused[expansion.network.labels] = False
    return np.flatnonzero(is_unused).tolist()


class OperandMap:
    """The correspondence between the operands and the tensors of one lowered network."""

    def __init__(self, lowering: LoweredNetwork) -> None:
        self.lowering, expansion, network = lowering, lowering.expansion, lowering.network
        self._unused = find_unused_labels(expansion)
        output = expansion.labels[lowering.graph.external_variables].tolist()
        first_axes = {label: axis for axis, label in reversed([*enumerate(output)])}
        self._copied = [label for axis, label in enumerate(output) if first_axes[label] < axis]
        self._table_count = table_count = expansion.network.tensor_count
        self.operand_count = max(table_count + len(self._unused), 1) + len(self._copied)

        # Each tensor after the tables is a vector on one label, or else the only scalar.
        self._operands = np.arange(network.tensor_count)
        operands = {label: table_count + index for index, label in enumerate(self._unused)}
        for tensor in range(table_count, network.tensor_count):
            labels = network.labels[slice(*network.label_offsets[tensor : tensor + 2])].tolist()
            self._operands[tensor] = operands.pop(labels[0], -1) if labels else -bool(self._unused)

    @property
    def has_other_tensors(self) -> bool:
        """Whether the network has a tensor that is not an operand."""
        return bool((self._operands < 0).any())

    @cached_property
    def network(self) -> Network:
        """The operands, with the axes and the states that remain after pruning, and no output."""
        starts, labels, sizes, _ = self.lowering.network
        starts, sizes, copied = starts[: self._table_count + 1], sizes[:-1], self._copied
        ranks = [*np.diff(starts).tolist(), *[1] * len(self._unused)] or [0]
        pairs = [x for index, label in enumerate(copied) for x in (label, len(sizes) + index)]
        return Network(
            compute_offsets(ranks + [2] * len(copied)),
            np.append(labels[: starts[-1]], np.array(self._unused + pairs, np.int64)),
            np.append(sizes, sizes[copied]),
            np.empty(0, np.int64),
        )

    def to_operand_pairs(self, pairs: Ints) -> Ints:
        """Convert an order of the tensors, in SSA form, to an order of the operands."""
        return _renumber_pairs(pairs, self._operands.tolist(), self.operand_count, {})

    def to_tensor_pairs(self, pairs: Ints) -> Ints:
        """Convert an order of the operands, in SSA form, to an order of the tensors.

        A vector that is not an operand is first multiplied into an operand that has its label.
        """
        network, is_operand = self.lowering.network, self._operands >= 0
        tensors = np.full(self.operand_count, -1)
        tensors[self._operands[is_operand]] = np.flatnonzero(is_operand)
        hosts = {}
        if self.has_other_tensors:
            inputs, first_tensors = network.list_tensor_labels(), dict[int, int]()
            for tensor in np.argsort(~is_operand, kind="stable").tolist():
                for label in inputs[tensor]:
                    if first_tensors.setdefault(label, tensor) != tensor and not is_operand[tensor]:
                        hosts[tensor] = first_tensors[label]
        return _renumber_pairs(pairs, tensors.tolist(), network.tensor_count, hosts)

    def parse_order(self, order: object) -> Ints:
        """Return the pairs of tensors for a path, a plan or a tree of the operands."""
        return self.to_tensor_pairs(paths.to_pairs(order, self.network))


def _renumber_pairs(
    pairs: Ints, targets: list[int], tensor_count: int, hosts: dict[int, int]
) -> Ints:
    """Convert `pairs` to an order of `tensor_count` tensors.

    Input i becomes `targets[i]`, or is omitted if that is -1. Each other tensor is contracted first
    with its entry in `hosts`, or else at the end.
    """
    if targets == [*range(tensor_count)]:
        return pairs
    result: list[tuple[int, int]] = []

    def merge_nodes(left: int, right: int) -> int:
        if left < 0 or right < 0:
            return max(left, right)
        result.append((left, right))
        return tensor_count + len(result) - 1

    current = [*range(tensor_count), -1]
    for tensor, host in hosts.items():
        current[host] = merge_nodes(current[host], tensor)
    nodes, remainder = [current[target] for target in targets], -1
    for left, right in pairs.tolist():
        nodes.append(merge_nodes(nodes[left], nodes[right]))
    for tensor in sorted(set(range(tensor_count)) - set(targets) - hosts.keys()):
        remainder = merge_nodes(remainder, current[tensor])
    merge_nodes(nodes[-1], remainder)
    return np.array(result, np.int64).reshape(-1, 2)


class GraphPlan(Plan):
    """The plan of a prepared graph, with the lowered network's costs and the operands' indices."""

    def __init__(self, contraction: Contraction, operands: OperandMap) -> None:
        super().__init__(contraction, self._get_variable)
        self._operands = operands

    def _get_variable(self, label: int) -> Hashable:
        """Return the name of `label`, or None if it is internal to a structured factor."""
        variables = self._operands.lowering.graph.variables
        return variables[label] if label < len(variables) else None

    @property
    def _network(self) -> Network:
        return self._operands.network

    @property
    def _pairs(self) -> Ints:
        return self._operands.to_operand_pairs(self._slice_contraction.tree.pairs)

    @cached_property
    def _operand_plan(self) -> Plan:
        options = PlanOptions(self.path, memory=self._contraction.memory_limit)
        return Plan(plan_contraction(self._network, options))

    def contract(
        self, arrays: Iterable[ArrayLike | DeviceArray], semiring: str | Semiring = "sum-product"
    ) -> ContractionResult:
        """Contract `arrays` that have the shapes of the operands, and sum over all their labels."""
        return self._operand_plan.contract(arrays, semiring)
