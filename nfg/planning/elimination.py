"""Variable elimination: converts a label order, or a greedy heuristic, to pairwise merges."""

from typing import NamedTuple

import numpy as np

from nfg.planning.cost import Objective, compute_step_cost
from nfg.planning.forest import NONE, Forest, create_visit_mark, merge_tensors
from nfg.runtime.arrays import Floats, Ints
from nfg.runtime.jit import jitable, lazy_jit, sort_by_key

MAX_SCORED_DEGREE = 32
"""A label in more tensors than this has `MAX_SCORE` until its degree falls."""
MAX_RESCORED_ENTRIES = 2.0**64
"""The labels of a result with more entries than this keep their scores."""
MAX_SCORE = 1e300


class TournamentQueue(NamedTuple):
    """A priority queue. `winners[1]` is the item with the lowest score; inf removes an item."""

    scores: Floats
    winners: Ints

    @classmethod
    def create_empty(cls, item_count: int) -> "TournamentQueue":
        """Return an empty queue for the items in `range(item_count)`."""
        return cls(np.full(item_count + 1, np.inf), np.full(2 * item_count + 2, item_count))


@jitable
def set_score(queue: TournamentQueue, item: int, score: float) -> None:
    """Insert `item` in `queue` with `score`, or update its score."""
    scores, winners = queue
    node = len(scores) + item
    scores[item], winners[node] = score, item
    while node > 1:
        current, sibling = winners[node], winners[node ^ 1]
        node >>= 1
        winners[node] = current if scores[current] <= scores[sibling] else sibling


def eliminate_labels(
    forest: Forest,
    objective: Objective,
    max_cost: float,
    scores: Floats,
    size_exponent: float = -1.0,
) -> float:
    """Merge the tensors of each label, in order of increasing `scores`, until one tensor remains.

    If `size_exponent` is non-negative, the order is greedy: each score is multiplied by the size
    of the tensor that eliminating the label creates, and divided by the total size of the label's
    tensors to the power `size_exponent`. Returns the total cost, or inf once it exceeds `max_cost`.
    """
    bucket, keys = np.empty(len(forest.tensors), np.int64), np.empty(len(forest.tensors), np.int64)
    degrees, queue = np.empty(len(scores), np.int64), TournamentQueue.create_empty(len(scores))
    return _eliminate_labels(
        forest, objective, max_cost, scores, size_exponent, queue, bucket, keys, degrees
    )


@lazy_jit
def _eliminate_labels(
    forest: Forest,
    objective: Objective,
    max_cost: float,
    scores: Floats,
    size_exponent: float,
    queue: TournamentQueue,
    bucket: Ints,
    keys: Ints,
    degrees: Ints,
) -> float:
    for label in range(len(scores)):
        if not forest.labels[label].is_output:
            growth = _compute_growth_factor(forest, label, size_exponent, degrees)
            set_score(queue, label, scores[label] * growth)
    cost = 0.0
    while forest.counters[0].tensor_count < len(forest.tensors):
        label, bucket_size = queue.winners[1], 0
        if queue.scores[label] < np.inf:
            set_score(queue, label, np.inf)
            port = forest.labels[label].first_port
            while port != NONE:
                bucket[bucket_size] = forest.ports[port].tensor
                bucket_size, port = bucket_size + 1, forest.ports[port].next_in_label
        else:
            for tensor in range(forest.counters[0].tensor_count):
                if forest.tensors[tensor].parent == NONE:
                    bucket[bucket_size] = tensor
                    bucket_size += 1
        if bucket_size == 0:
            continue
        for index in range(bucket_size):
            keys[bucket[index]] = min(forest.tensors[bucket[index]].entry_count, 2.0**62)
        sort_by_key(bucket, bucket_size, keys)
        # As in Huffman coding, merge the two smallest of the sorted bucket and the results.
        result, index, next_result = bucket[0], 0, forest.counters[0].tensor_count
        for _ in range(1, bucket_size):
            left = right = NONE
            for _ in range(2):
                has_result = next_result < forest.counters[0].tensor_count
                if index == bucket_size or (has_result and keys[next_result] < keys[bucket[index]]):
                    left, right, next_result = right, next_result, next_result + 1
                else:
                    left, right, index = right, bucket[index], index + 1
            result = merge_tensors(forest, left, right)
            merged = forest.tensors[result]
            keys[result] = min(merged.entry_count, 2.0**62)
            cost += compute_step_cost(objective, merged.operation_count, merged.entry_count)
            if not cost <= max_cost:
                return np.inf
        if size_exponent < 0 or forest.tensors[result].entry_count >= MAX_RESCORED_ENTRIES:
            continue
        port = forest.tensors[result].first_port
        while port != NONE:
            label, port = forest.ports[port].label, forest.ports[port].next_in_tensor
            if not forest.labels[label].is_output:
                growth = _compute_growth_factor(forest, label, size_exponent, degrees)
                set_score(queue, label, scores[label] * growth)
    return cost


@jitable
def _compute_growth_factor(
    forest: Forest, eliminated: int, size_exponent: float, degrees: Ints
) -> float:
    """Return the greedy multiplier of the score of the label `eliminated`. `degrees` is scratch."""
    if size_exponent < 0:
        return 1.0
    if forest.labels[eliminated].degree > MAX_SCORED_DEGREE:
        return MAX_SCORE
    visit_mark, result_entries, operand_entries = create_visit_mark(forest), 1.0, 0.0
    label_port = forest.labels[eliminated].first_port
    while label_port != NONE:
        tensor = forest.tensors[forest.ports[label_port].tensor]
        operand_entries += tensor.entry_count
        port = tensor.first_port
        while port != NONE:
            label_index = forest.ports[port].label
            label = forest.labels[label_index]
            if label.visit_mark != visit_mark:
                label.visit_mark, degrees[label_index] = visit_mark, label.degree + label.is_output
                result_entries *= label.dimension
            degrees[label_index] -= 1
            if degrees[label_index] == 0:
                result_entries /= label.dimension
            port = forest.ports[port].next_in_tensor
        label_port = forest.ports[label_port].next_in_label
    return min(result_entries, MAX_SCORE) / max(operand_entries, 1.0) ** size_exponent
