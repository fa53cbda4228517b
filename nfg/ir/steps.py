"""The step list: a contraction as pairwise steps on sets of labels, with no memory layout.

A step multiplies two tensors, keeps the labels of its result, and sums over all other labels of
its operands. Tensors are numbered: first the inputs, then the scalar one of the semiring, and then
the result of each step. A step whose right operand is the one only sums.
"""

from typing import NamedTuple

import numpy as np

from nfg.planning.cost import READ_SECONDS, TIME, compute_step_cost
from nfg.planning.network import Network
from nfg.planning.tree import Tree
from nfg.runtime.arrays import Floats, Ints, Records, make_record_dtype
from nfg.runtime.jit import lazy_jit

FORWARD, BACKWARD, VISIT = range(3)
"""The kinds of step. A FORWARD step computes a tensor of the forward pass, possibly again. A VISIT
computes nothing: it marks where a traceback reads the operands of a forward step."""

NOT_OUTPUT = -1

TENSOR = make_record_dtype(
    label_start=int,
    label_stop=int,
    entry_count=int,
    kind=int,  # This field and the following ones describe the step that computes the tensor.
    left=int,
    right=int,
    term_count=int,  # in the sum for one entry
    origin=int,  # FORWARD and VISIT: the index of the step in the forward pass
    output_offset=int,  # in the flat output of the step list, or NOT_OUTPUT
)


class StepList(NamedTuple):
    """Steps in execution order. Every back end compiles this type.

    A BACKWARD step that is an output has exactly its listed labels as axes, from the last axis to
    the first, and is constant along those that its operands lack. A back end chooses the axis
    order of every other tensor.
    """

    tensors: Records
    labels: Ints
    """Tensor t has the labels `labels[tensors[t].label_start : tensors[t].label_stop]`."""
    sizes: Ints
    elimination_steps: Ints
    """For each label, the position in the contraction tree at which it is summed."""
    input_count: int
    output_size: int
    estimated_seconds: float
    """A rough estimate of the time of all steps on one core, in float64."""
    invariant_count: int = 0
    """The number of leading steps that are computed once for all slices."""

    @property
    def steps(self) -> Records:
        """The records of `tensors` that steps compute."""
        return self.tensors[self.input_count + 1 :]

    def get_labels(self, tensor_index: int) -> list[int]:
        """Return the labels of the tensor `tensor_index`."""
        start, stop = self.tensors[tensor_index].item()[:2]
        return self.labels[start:stop].tolist()

    def predict_step_seconds(self) -> Floats:
        """Return the predicted time of each step on one core, in float64."""
        steps = self.steps
        entry_counts = steps["entry_count"] * (steps["kind"] != VISIT)
        read_counts = self.tensors["entry_count"].copy()
        read_counts[self.input_count :] = 0
        read_seconds = READ_SECONDS * (read_counts[steps["left"]] + read_counts[steps["right"]])
        return (
            compute_step_cost(TIME, entry_counts * 1.0 * steps["term_count"], entry_counts)
            + read_seconds
        )


def build_forward_steps(network: Network, tree: Tree) -> StepList:
    """Return the steps that contract the squeezed `network` along `tree`. The last is the output.

    An input is first summed over the labels that no other tensor has.
    """
    input_count, label_count = network.tensor_count, len(network.labels)
    capacity = (
        2 * label_count + int(np.log2(tree.entry_counts).sum()) + 1
    )  # Each size is at least 2.
    tensors, labels = np.empty(3 * input_count, TENSOR), np.empty(capacity, np.int64)
    last_use, node_tensors = np.full(len(network.sizes), -1), np.arange(2 * input_count - 1)
    tensor_count = _write_forward_steps(
        network, tree.pairs, tree.summing_steps, tensors, labels, last_use, node_tensors
    )
    _, label_stop, output_size, *_ = tensors[tensor_count - 1].item()
    tensors, labels = tensors[:tensor_count], labels[:label_stop]
    return StepList(
        tensors, labels, network.sizes, tree.summing_steps, input_count, output_size, tree.seconds
    )


@lazy_jit
def _write_forward_steps(
    network: Network,
    pairs: Ints,
    elimination_steps: Ints,
    tensors: Records,
    labels: Ints,
    last_use: Ints,
    node_tensors: Ints,
) -> int:
    """Fill `tensors` and `labels`, and return the number of tensors.

    `node_tensors[node]` is the tensor that holds a node of the tree.
    """
    one = len(pairs) + 1
    for index in range(one + 1):
        tensor = tensors[index]
        tensor.label_start = network.label_offsets[index]
        tensor.label_stop, tensor.entry_count = network.label_offsets[min(index + 1, one)], 1
        for port in range(tensor.label_start, tensor.label_stop):
            labels[port] = network.labels[port]
            tensor.entry_count *= network.sizes[labels[port]]

    index = one + 1
    for node in range(2 * one - 1):
        step = tensors[index]
        step.left, step.right, position = node, one, max(node - one, -1)
        if node >= one:
            step.left = node_tensors[pairs[position, 0]]
            step.right = node_tensors[pairs[position, 1]]
        step.label_start = step.label_stop = tensors[index - 1].label_stop
        step.entry_count = step.term_count = 1
        for operand in (step.left, step.right):
            for port in range(tensors[operand].label_start, tensors[operand].label_stop):
                label = labels[port]
                if last_use[label] == node:
                    continue
                last_use[label] = node
                if elimination_steps[label] <= position:
                    step.term_count *= network.sizes[label]
                else:
                    labels[step.label_stop], step.label_stop = label, step.label_stop + 1
                    step.entry_count *= network.sizes[label]
        if node >= one or step.term_count > 1 or one == 1:
            step.kind, step.origin, step.output_offset = FORWARD, index - one - 1, NOT_OUTPUT
            node_tensors[node], index = index, index + 1
    tensors[index - 1].output_offset = 0
    return index
