"""A partially contracted network: the data structure that every ordering heuristic updates.

A port is one occurrence of a label in a tensor, and is in two linked lists: the tensor's and the
label's. Merging two tensors relinks their ports, so it takes time proportional to their ranks,
regardless of how many tensors have each label.
"""

from typing import NamedTuple

import numpy as np

from nfg.planning.network import Network
from nfg.runtime.arrays import Ints, Records, make_record_dtype
from nfg.runtime.jit import jitable, lazy_jit

NONE = -1
"""The null value of a port, tensor or node index."""

_PORT_DTYPE = make_record_dtype(
    label=int, tensor=int, next_in_tensor=int, previous_in_label=int, next_in_label=int
)
_LABEL_DTYPE = make_record_dtype(
    dimension=float, degree=int, is_output=int, first_port=int, visit_mark=int, summing_node=int
)
_TENSOR_DTYPE = make_record_dtype(
    first_port=int, parent=int, left=int, right=int, entry_count=float, operation_count=float
)
_COUNTERS_DTYPE = make_record_dtype(tensor_count=int, last_mark=int)


class Forest(NamedTuple):
    """The input tensors, followed by the result of each merge so far."""

    ports: Records
    labels: Records
    """The `degree` of a label is the number of unmerged tensors that have it."""
    tensors: Records
    counters: Records

    @classmethod
    def from_network(cls, network: Network) -> "Forest":
        """Return the forest of the squeezed `network`, before any merge.

        A summed label that occurs in only one input is omitted, as if it were already summed.
        """
        forest = cls(
            np.empty(len(network.labels), _PORT_DTYPE),
            np.zeros(len(network.sizes), _LABEL_DTYPE),
            np.empty(2 * network.tensor_count - 1, _TENSOR_DTYPE),
            np.zeros(1, _COUNTERS_DTYPE),
        )
        _initialize_forest(forest, network)
        return forest

    def count_tensors(self) -> int:
        """Return the number of inputs plus the number of merges so far."""
        return self.counters["tensor_count"].item()

    def get_pairs(self) -> Ints:
        """Return the merges so far, as a path in static single assignment (SSA) form."""
        merged = self.tensors[(len(self.tensors) + 1) // 2 : self.count_tensors()]
        return np.column_stack([merged["left"], merged["right"]])

    def extract_core(self) -> tuple[Network, Ints]:
        """Return the network of unmerged tensors, and the index in this forest of each SSA node.

        The nodes are the unmerged tensors and then the results of the remaining merges. The labels
        are those of non-zero degree, renumbered in order.
        """
        tensor_count = self.count_tensors()
        roots = np.flatnonzero(self.tensors["parent"][:tensor_count] == NONE)
        is_live = self.labels["degree"] > 0
        offsets, labels = np.empty(len(roots) + 1, np.int64), np.empty(len(self.ports), np.int64)
        _list_labels(self, roots, offsets, labels)
        labels = (is_live.cumsum() - 1)[labels[: offsets[-1]]]
        sizes = self.labels["dimension"][is_live].astype(np.int64)
        output = np.flatnonzero(self.labels["is_output"][is_live])
        nodes = np.append(roots, np.arange(tensor_count, len(self.tensors)))
        return Network(offsets, labels, sizes, output), nodes


@lazy_jit
def _initialize_forest(forest: Forest, network: Network) -> None:
    for port in range(len(network.labels)):
        forest.labels[network.labels[port]].degree += 1
    for axis in range(len(network.output)):
        forest.labels[network.output[axis]].is_output = 1
    for label_index in range(len(network.sizes)):
        label = forest.labels[label_index]
        label.dimension = network.sizes[label_index]
        label.first_port = label.summing_node = NONE
        if label.degree + label.is_output == 1:
            label.degree = 0
    for tensor in range(len(network.label_offsets) - 1):
        _add_tensor(forest, NONE, NONE)
        for port in range(network.label_offsets[tensor], network.label_offsets[tensor + 1]):
            if forest.labels[network.labels[port]].degree:
                forest.ports[port].label = network.labels[port]
                _attach_port(forest, port, tensor)


@lazy_jit
def _list_labels(forest: Forest, tensors: Ints, offsets: Ints, labels: Ints) -> None:
    """Write the labels of `tensors` to `offsets` and `labels`, in the layout of a `Network`."""
    label_count = offsets[0] = 0
    for index in range(len(tensors)):
        port = forest.tensors[tensors[index]].first_port
        while port != NONE:
            labels[label_count] = forest.ports[port].label
            label_count += 1
            port = forest.ports[port].next_in_tensor
        offsets[index + 1] = label_count


@jitable
def _add_tensor(forest: Forest, left: int, right: int) -> int:
    tensor_index = forest.counters[0].tensor_count
    forest.counters[0].tensor_count += 1
    tensor = forest.tensors[tensor_index]
    tensor.first_port, tensor.parent, tensor.left, tensor.right = NONE, NONE, left, right
    tensor.entry_count = tensor.operation_count = 1.0
    return tensor_index


@jitable
def _attach_port(forest: Forest, port_index: int, tensor_index: int) -> None:
    """Insert a port at the head of the list of its label, and of the list of a tensor."""
    port, tensor = forest.ports[port_index], forest.tensors[tensor_index]
    label = forest.labels[port.label]
    port.tensor, port.next_in_tensor = tensor_index, tensor.first_port
    port.previous_in_label, port.next_in_label = NONE, label.first_port
    if label.first_port != NONE:
        forest.ports[label.first_port].previous_in_label = port_index
    tensor.first_port = label.first_port = port_index
    tensor.entry_count *= label.dimension


@jitable
def create_visit_mark(forest: Forest) -> int:
    """Return a value that is not the `visit_mark` of any label, for use in one traversal."""
    forest.counters[0].last_mark += 1
    return forest.counters[0].last_mark


@jitable
def merge_tensors(forest: Forest, left: int, right: int) -> int:
    """Contract `left` and `right`, sum the labels in no other tensor, and return the new index."""
    result, visit_mark = _add_tensor(forest, left, right), create_visit_mark(forest)
    distinct = NONE  # The head of a list that has one port for each label of the operands.
    for side in range(2):
        operand = forest.tensors[right if side else left]
        operand.parent, port_index = result, operand.first_port
        while port_index != NONE:
            port = forest.ports[port_index]
            label, next_port = forest.labels[port.label], port.next_in_tensor
            if port.next_in_label != NONE:
                forest.ports[port.next_in_label].previous_in_label = port.previous_in_label
            if port.previous_in_label != NONE:
                forest.ports[port.previous_in_label].next_in_label = port.next_in_label
            else:
                label.first_port = port.next_in_label
            if label.visit_mark == visit_mark:
                label.degree -= 1
            else:
                label.visit_mark, port.next_in_tensor, distinct = visit_mark, distinct, port_index
            port_index = next_port
    while distinct != NONE:
        port = forest.ports[distinct]
        label, next_port = forest.labels[port.label], port.next_in_tensor
        forest.tensors[result].operation_count *= label.dimension
        if label.degree + label.is_output > 1:
            _attach_port(forest, distinct, result)
        else:
            label.degree, label.summing_node = 0, result
        distinct = next_port
    return result


@lazy_jit
def apply_path(forest: Forest, pairs: Ints) -> None:
    """Merge the tensors of each row of `pairs`, which is in SSA form."""
    for step in range(len(pairs)):
        merge_tensors(forest, pairs[step, 0], pairs[step, 1])
