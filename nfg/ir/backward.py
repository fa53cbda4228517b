"""The backward pass, as a transformation of a step list.

The adjoint of a tensor is the derivative of Z by that tensor: the contraction of everything that
was not merged into it. An operand's adjoint is the result's adjoint times the other operand, and a
tensor times its adjoint is the total weight of each of its entries. The backward pass therefore
consists of ordinary steps.

It reads every tensor of the forward pass. To bound memory, the forward pass is cut into segments,
and each is recomputed from the few tensors that cross into it.
"""

from typing import NamedTuple

import numpy as np

from nfg.ir.steps import BACKWARD, NOT_OUTPUT, TENSOR, VISIT, StepList
from nfg.runtime.arrays import Ints, Records, make_record_dtype
from nfg.runtime.jit import jitable, lazy_jit

LABEL_WEIGHTS, ENTRY_WEIGHTS, DERIVATIVES, TRACEBACK = range(4)
"""The targets of a backward pass: the weight of each state of each label; the weight of each entry
of each input; the derivative of Z by each such entry; or a visit to each step that has a sum.
Checkpoint files depend on these values."""

_NODE = make_record_dtype(reader=int, is_required=int, adjoint=int, latest=int)
"""For a tensor of the forward pass: the step that reads it, whether its adjoint is required, the
tensor that holds that adjoint, and the tensor that holds its latest recomputation."""
_COUNTS = make_record_dtype(tensor_count=int, label_count=int)


class _BackwardPass(NamedTuple):
    """The state of the transformation."""

    steps: StepList
    target: int
    batch_label: int
    """-1 if the batch has one row."""
    output_offsets: Ints
    """For each label or input, depending on the target."""
    marginal_tensors: Ints
    """For each label, the tensor whose weights give its marginal: the smallest that has it."""
    nodes: Records
    counts: Records
    marks: Ints
    """For each label, the last step that had it in an operand and has not kept it."""


def append_backward_steps(
    forward: StepList, batch_label: int, target: int, max_segment_entries: int
) -> StepList:
    """Return `forward`, whose only output label is `batch_label`, followed by its backward pass.

    The output is Z and then the `target` of each label or input, with the batch as the last axis
    of each. The results of one segment have at most `max_segment_entries` in total.
    """
    tensor_count, label_count, sizes = len(forward.tensors), len(forward.labels), forward.sizes
    row_count = sizes.item(batch_label)
    lengths = _compute_output_lengths(forward, batch_label, target)
    stops = row_count + lengths.cumsum()
    tensors = np.empty(4 * tensor_count + len(lengths), TENSOR)
    labels = np.empty(3 * label_count + 2 * (tensor_count + len(lengths)), np.int64)
    tensors[:tensor_count].view(np.uint8)[:] = forward.tensors.view(np.uint8)
    labels[:label_count] = forward.labels
    state = _BackwardPass(
        forward._replace(tensors=tensors, labels=labels),
        target,
        batch_label if row_count > 1 else -1,
        stops - lengths,
        np.full(len(sizes), -1),
        np.zeros(tensor_count, _NODE),
        np.array([(tensor_count, label_count)], _COUNTS),
        np.zeros(len(sizes), np.int64),
    )
    _write_backward_steps(state, max_segment_entries)
    tensor_count, label_count = state.counts.item()
    is_recomputed = max_segment_entries < forward.steps["entry_count"].sum()
    return forward._replace(
        tensors=tensors[:tensor_count],
        labels=labels[:label_count],
        output_size=int(stops[-1]),
        estimated_seconds=forward.estimated_seconds * (get_pass_count(target) + int(is_recomputed)),
    )


def get_pass_count(target: int) -> int:
    """Return the approximate time of both passes for `target`, in forward passes."""
    return 2 if target == TRACEBACK else 4


def _compute_output_lengths(forward: StepList, batch_label: int, target: int) -> Ints:
    """Return the number of output entries for each label or input."""
    sizes, inputs = forward.sizes, forward.tensors[: forward.input_count]
    labels, row_count = forward.labels[: inputs["label_stop"][-1]], sizes.item(batch_label)
    if target == LABEL_WEIGHTS:
        lengths = np.zeros_like(sizes)
        lengths[labels] = sizes[labels] * row_count
        lengths[batch_label] = 0
        return lengths
    batch_counts = np.append(0, (labels == batch_label).cumsum())
    is_batched = batch_counts[inputs["label_stop"]] > batch_counts[inputs["label_start"]]
    return inputs["entry_count"] * np.where(is_batched, 1, row_count) * (target != TRACEBACK)


@lazy_jit
def _write_backward_steps(state: _BackwardPass, max_segment_entries: int) -> None:
    """Append the steps of each segment, from the last segment to the first."""
    tensors, one, forward_stop = state.steps.tensors, state.steps.input_count, len(state.nodes)
    _mark_required_adjoints(state)
    state.nodes[-1].adjoint, stop = one, forward_stop
    while stop > one + 1:
        start, entry_count = stop - 1, tensors[stop - 1].entry_count
        while start > one + 1:
            entry_count += tensors[start - 1].entry_count
            if entry_count > max_segment_entries:
                break
            start -= 1
        for index in range(start, stop if stop < forward_stop else start):
            if state.nodes[index].reader < stop:
                state.nodes[index].latest = _repeat_step(state, index)
        for index in range(stop - 1, start - 1, -1):
            if state.target != TRACEBACK:
                _differentiate_step(state, index)
            elif tensors[index].term_count > 1:
                visit = tensors[_repeat_step(state, index)]
                visit.kind, visit.output_offset = VISIT, NOT_OUTPUT
        stop = start


@jitable
def _mark_required_adjoints(state: _BackwardPass) -> None:
    """Initialize `state.nodes` and `state.marginal_tensors`."""
    tensors, one, chosen = state.steps.tensors, state.steps.input_count, state.marginal_tensors
    for index in range(len(state.nodes)):
        tensor, node = tensors[index], state.nodes[index]
        node.latest, node.is_required = index, index < one and state.target != LABEL_WEIGHTS
        if state.target != LABEL_WEIGHTS:
            continue
        for port in range(tensor.label_start, tensor.label_stop):
            label = state.steps.labels[port]
            best = index if chosen[label] < 0 else chosen[label]
            is_smallest = _count_row_entries(state, index) <= _count_row_entries(state, best)
            if label != state.batch_label and is_smallest:
                chosen[label] = index
    for label in range(len(chosen)):
        if chosen[label] >= 0:
            state.nodes[chosen[label]].is_required = True
    for index in range(one + 1, len(state.nodes)):
        for operand in (tensors[index].left, tensors[index].right):
            state.nodes[operand].reader = index
            state.nodes[index].is_required |= state.nodes[operand].is_required


@jitable
def _count_row_entries(state: _BackwardPass, index: int) -> int:
    """Return the entries of the tensor `index` for one row of the batch.

    All tiny tensors count as equal. A marginal then comes from the last of them, and the backward
    pass need not descend to the others.
    """
    tensor = state.steps.tensors[index]
    if state.batch_label >= 0:
        for port in range(tensor.label_start, tensor.label_stop):
            if state.steps.labels[port] == state.batch_label:
                return max(tensor.entry_count // state.steps.sizes[state.batch_label], 4)
    return max(tensor.entry_count, 32)


@jitable
def _repeat_step(state: _BackwardPass, index: int) -> int:
    """Append the forward step of the tensor `index` on its latest operands; return the copy."""
    counts, tensors = state.counts[0], state.steps.tensors
    tensors[counts.tensor_count] = tensors[index]
    step, counts.tensor_count = tensors[counts.tensor_count], counts.tensor_count + 1
    step.left, step.right = state.nodes[step.left].latest, state.nodes[step.right].latest
    return counts.tensor_count - 1


@jitable
def _differentiate_step(state: _BackwardPass, index: int) -> None:
    """Append the adjoints of the operands of the tensor `index`, and the outputs that they give."""
    tensors, labels, one = state.steps.tensors, state.steps.labels, state.steps.input_count
    adjoint, first, second = state.nodes[index].adjoint, tensors[index].right, tensors[index].left
    if tensors[first].entry_count > tensors[second].entry_count:
        first, second = second, first  # With the smaller first, the larger is freed earlier.
    for operand, other in ((first, second), (second, first)):
        node, other = state.nodes[operand], state.nodes[other].latest
        if not node.is_required:
            continue
        start, stop = tensors[operand].label_start, tensors[operand].label_stop
        node.adjoint = other if adjoint == one else adjoint
        if adjoint != one and other != one:
            node.adjoint = _append_step(state, adjoint, other, start, stop, NOT_OUTPUT)
        if state.target == LABEL_WEIGHTS:
            for port in range(start, stop):
                if state.marginal_tensors[labels[port]] == operand:
                    offset = state.output_offsets[labels[port]]
                    _append_step(state, node.adjoint, node.latest, port, port + 1, offset)
        elif operand < one:
            factor = operand if state.target == ENTRY_WEIGHTS else one
            _append_step(state, node.adjoint, factor, start, stop, state.output_offsets[operand])


@jitable
def _append_step(
    state: _BackwardPass, left: int, right: int, start: int, stop: int, output_offset: int
) -> int:
    """Append a step that keeps the batch and `labels[start:stop]`, and return its tensor."""
    tensors, labels, sizes = state.steps.tensors, state.steps.labels, state.steps.sizes
    counts, marks, index = state.counts[0], state.marks, state.counts[0].tensor_count
    step = tensors[index]
    step.kind, step.left, step.right, step.origin = BACKWARD, left, right, -1
    step.output_offset, step.entry_count, step.term_count = output_offset, 1, 1
    for operand in (left, right):
        for port in range(tensors[operand].label_start, tensors[operand].label_stop):
            if marks[labels[port]] != index:
                marks[labels[port]] = index
                step.term_count *= sizes[labels[port]]
    step.label_start = step.label_stop = counts.label_count
    for port in range(start - (state.batch_label >= 0), stop):
        label = labels[port] if port >= start else state.batch_label
        if marks[label] == index:
            step.term_count //= sizes[label]
        elif marks[label] == -index or output_offset == NOT_OUTPUT:
            continue
        marks[label], labels[step.label_stop], step.label_stop = -index, label, step.label_stop + 1
        step.entry_count *= sizes[label]
    counts.tensor_count, counts.label_count = index + 1, step.label_stop
    return index
