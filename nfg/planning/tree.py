"""A complete contraction order: a binary tree of steps, listed so as to reduce peak memory."""

from typing import NamedTuple

import numpy as np

from nfg.planning.cost import MIN_PARALLEL_SECONDS, READ_SECONDS, TIME, Objective, compute_step_cost
from nfg.planning.forest import Forest, apply_path
from nfg.planning.network import Network, compute_table_size
from nfg.runtime.arrays import Floats, Ints, Records
from nfg.runtime.jit import lazy_jit


class Tree(NamedTuple):
    """Steps in depth-first order, with their costs. Memory is counted in entries."""

    pairs: Ints
    """Step i contracts `pairs[i]` into the tensor whose index is i plus the number of inputs."""
    summing_steps: Ints
    """The step that sums each label: -1 for a label that occurs in only one input, and the number
    of steps for an output label."""
    operation_counts: Floats
    """The number of multiply-adds of each step."""
    entry_counts: Floats
    """The entry count of each step's result."""
    total_operations: float
    max_entries: float
    """The entry count of the largest intermediate tensor."""
    peak_entries: float
    """The maximum number of entries in memory at any time."""
    seconds: float
    """The predicted time on one core."""

    def estimate_parallel_seconds(self, thread_count: int) -> float:
        """Return the predicted time when the large steps run on `thread_count` threads."""
        costs = compute_step_cost(TIME, self.operation_counts, self.entry_counts)
        parallel_seconds = float(costs[costs > MIN_PARALLEL_SECONDS].sum())
        return max(self.seconds - parallel_seconds, 0.0) + parallel_seconds / thread_count**0.8

    @classmethod
    def from_pairs(cls, network: Network, pairs: Ints) -> "Tree":
        """Return the tree of `network` for the path `pairs`, in static single assignment form."""
        forest = Forest.from_network(network)
        apply_path(forest, pairs)
        return cls.from_forest(network, forest)

    @classmethod
    def from_forest(cls, network: Network, forest: Forest) -> "Tree":
        """Return the tree of `network` from its `forest`, which must be fully merged."""
        leaf_count = network.tensor_count
        children, peaks = np.empty((leaf_count - 1, 2), np.int64), np.empty((2 * leaf_count - 1, 2))
        totals = _compute_tree_costs(network, forest.tensors, TIME, children, peaks)
        pairs, new_indices = compute_post_order(children)
        steps = forest.tensors[leaf_count:][new_indices[leaf_count:].argsort()]
        nodes = forest.labels["summing_node"]
        summing_steps = np.where(nodes < 0, -1, new_indices[nodes] - leaf_count)
        summing_steps[network.output] = leaf_count - 1
        operations, entries = steps["operation_count"].copy(), steps["entry_count"].copy()
        return cls(pairs, summing_steps, operations, entries, *totals)


@lazy_jit
def _compute_tree_costs(
    network: Network, tensors: Records, objective: Objective, children: Ints, peaks: Floats
) -> tuple[float, float, float, float]:
    """Return the total operations, the largest entry count, the peak memory and the time.

    Each row of `children` lists first the operand whose subtree needs more temporary memory (Liu,
    1986). `peaks[node]` is the peak memory while the node is computed, and the memory it retains.
    """
    leaf_count = len(children) + 1
    total_operations, max_entries, seconds = 0.0, 1.0, 0.0
    for node in range(len(tensors)):
        tensor = tensors[node]
        peak = retained = tensor.entry_count
        operation_count = tensor.operation_count
        if node >= leaf_count:
            first, second = tensor.left, tensor.right
            if peaks[first, 0] - peaks[first, 1] < peaks[second, 0] - peaks[second, 1]:
                first, second = second, first
            children[node - leaf_count, 0], children[node - leaf_count, 1] = first, second
            peak = peaks[first, 1] + max(peaks[second, 0], peaks[second, 1] + retained)
            peak = max(peak, peaks[first, 0])
        else:
            operation_count = compute_table_size(network, node)
            seconds += READ_SECONDS * operation_count
            if operation_count == retained and leaf_count > 1:
                # The input has no label to sum by itself, so it is read in place.
                peak = retained = operation_count = 0.0
        peaks[node, 0], peaks[node, 1] = peak, retained
        if operation_count:
            total_operations += operation_count
            max_entries = max(max_entries, retained)
            seconds += compute_step_cost(objective, operation_count, retained)
    return total_operations, max_entries, peak, seconds


def compute_post_order(children: Ints) -> tuple[Ints, Ints]:
    """Return the path that visits a tree in post-order, and the new index of each node.

    Row i of `children` has the operands of node i plus the leaf count. The last row is the root.
    """
    pairs, new_indices = np.empty_like(children), np.arange(2 * len(children) + 1)
    _compute_post_order(children, pairs, new_indices, np.empty_like(new_indices))
    return pairs, new_indices


@lazy_jit
def _compute_post_order(children: Ints, pairs: Ints, new_indices: Ints, stack: Ints) -> None:
    leaf_count = len(children) + 1
    stack[0] = next_index = len(new_indices) - 1
    depth = 1
    while depth:
        depth -= 1
        node = stack[depth]
        if node >= leaf_count:
            new_indices[node], step = next_index, node - leaf_count
            stack[depth], stack[depth + 1] = children[step, 0], children[step, 1]
            next_index, depth = next_index - 1, depth + 2
    for step in range(len(children)):
        new_step = new_indices[leaf_count + step] - leaf_count
        for side in range(2):
            pairs[new_step, side] = new_indices[children[step, side]]
