"""Merges of negligible cost, which are made in linear time before any search.

They contract chains, trees and most factors of a graphical model, and leave a smaller core.
"""

from nfg.planning.forest import NONE, Forest, create_visit_mark, merge_tensors
from nfg.runtime.jit import jitable, lazy_jit

MAX_CANDIDATES = 8
"""The number of tensors examined for each label, which bounds the work at high-degree labels."""
MAX_CHEAP_OPERATIONS = 4100.0
"""A step with fewer multiply-adds than this has a time comparable to its fixed overhead."""


@lazy_jit
def simplify_forest(forest: Forest, max_operations: float) -> None:
    """Merge scalars, and merge neighbors whose result is no larger than the larger operand.

    A merge of neighbors must take fewer than `max_operations` multiply-adds.
    """
    scalar, tensor = NONE, 0
    while tensor < forest.counters[0].tensor_count:
        if forest.tensors[tensor].parent == NONE:
            if forest.tensors[tensor].first_port != NONE:
                partner = _find_best_partner(forest, tensor, max_operations)
            elif scalar != NONE and forest.tensors[scalar].parent == NONE:
                partner = scalar
            else:
                partner, scalar = NONE, tensor
            if partner != NONE:
                merge_tensors(forest, tensor, partner)
        tensor += 1


@jitable
def _find_best_partner(forest: Forest, tensor: int, max_operations: float) -> int:
    """Return the eligible neighbor of `tensor` whose merge is cheapest, or `NONE`."""
    visit_mark, port = create_visit_mark(forest), forest.tensors[tensor].first_port
    while port != NONE:
        forest.labels[forest.ports[port].label].visit_mark = visit_mark
        port = forest.ports[port].next_in_tensor
    entry_count = forest.tensors[tensor].entry_count
    best_partner, min_operations = NONE, max_operations
    port = forest.tensors[tensor].first_port
    while port != NONE:
        label_port = forest.labels[forest.ports[port].label].first_port
        for _ in range(MAX_CANDIDATES):
            if label_port == NONE:
                break
            neighbor = forest.ports[label_port].tensor
            label_port = forest.ports[label_port].next_in_label
            if neighbor == tensor or forest.tensors[neighbor].entry_count >= min_operations:
                continue
            operation_count, summed_size = entry_count, 1.0
            neighbor_port = forest.tensors[neighbor].first_port
            while neighbor_port != NONE:
                label = forest.labels[forest.ports[neighbor_port].label]
                if label.visit_mark != visit_mark:
                    operation_count *= label.dimension
                elif label.degree + label.is_output == 2:
                    summed_size *= label.dimension
                neighbor_port = forest.ports[neighbor_port].next_in_tensor
            max_entries = max(entry_count, forest.tensors[neighbor].entry_count)
            if operation_count < min_operations and operation_count <= max_entries * summed_size:
                best_partner, min_operations = neighbor, operation_count
        port = forest.ports[port].next_in_tensor
    return best_partner
