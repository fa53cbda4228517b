"""Kernels that choose one term of the sum of each visited step.

The states that later steps have chosen select an entry of the step's result, and that entry is a
sum over the states of the labels that the step eliminated. The largest term gives the best
configuration, and a term drawn by its weight gives an exact sample. The kernels read only a step
list, its strides and host addresses, so they serve every back end.
"""

from typing import NamedTuple

import numpy as np

from nfg.backends.base import Executable
from nfg.backends.cpu.arithmetic import exceeds_fraction, multiply_add
from nfg.backends.cpu.loops import MAX_LEGS
from nfg.backends.cpu.program import LEFT, RESULT, RIGHT, SIZE, list_offsets
from nfg.ir.steps import VISIT
from nfg.numeric.aliases import Entry
from nfg.runtime.arrays import Array, Floats, Ints, Records
from nfg.runtime.jit import jitable, lazy_jit
from nfg.runtime.jit.aliases import Pointer
from nfg.runtime.jit.intrinsics import as_pointer, offset_pointer

UNDECIDED = -1
_LABEL = RESULT
"""The column of `TracebackState.axes` that holds the label, since a visit has no result."""
_SUMMED, _KEPT = -1, -2


class TracebackState(NamedTuple):
    """The tensors of a run, and scratch arrays for the terms of one step."""

    steps: Records
    tensors: Records
    labels: Ints
    strides: Ints
    sizes: Ints
    addresses: Ints
    label_axes: Ints
    """For each label of the current step: its row in `axes`, or a negative number if it is kept."""
    axes: Ints
    offsets: Ints

    @classmethod
    def from_executable(cls, executable: Executable, addresses: Ints) -> "TracebackState":
        """Allocate the state for a run whose tensors are at `addresses`."""
        steps, sizes = executable.steps.steps, executable.steps.sizes
        term_count = steps["term_count"].max(where=steps["kind"] == VISIT, initial=1)
        scratch = np.empty((MAX_LEGS, 4), np.int64), np.empty(2 * term_count, np.int64)
        layouts = executable.steps.tensors, executable.steps.labels, executable.strides
        return cls(steps, *layouts, sizes, addresses, np.zeros_like(sizes), *scratch)


class SecondBestTerms(NamedTuple):
    """A configuration, and at each visit the term that ranks next after the one that it uses."""

    states: Ints
    losses: Floats
    """For each visit, the difference in log-weight between the two terms."""
    second_states: Ints
    """The state of each label in the next term of the visit that decides it."""
    label_visits: Ints


@jitable
def list_terms(state: TracebackState, step_index: int) -> int:
    """List the labels that a step sums, and the offsets of its terms in each operand in turn.

    Returns the number of labels.
    """
    step, axis_count = state.steps[step_index], 0
    for side in range(3):
        tensor = step if side == 2 else state.tensors[step.right if side else step.left]
        for port in range(tensor.label_start, tensor.label_stop):
            state.label_axes[state.labels[port]] = _KEPT if side == 2 else _SUMMED
    for side in range(2):
        tensor = state.tensors[step.right if side else step.left]
        for port in range(tensor.label_start, tensor.label_stop):
            label = state.labels[port]
            if state.label_axes[label] == _SUMMED:
                state.axes[axis_count, LEFT] = state.axes[axis_count, RIGHT] = 0
                state.axes[axis_count, _LABEL] = label
                state.axes[axis_count, SIZE] = state.sizes[label]
                state.label_axes[label], axis_count = axis_count, axis_count + 1
            if state.label_axes[label] >= 0:
                state.axes[state.label_axes[label], side] = state.strides[port]
    for side in range(2):
        list_offsets(state.axes, 0, axis_count, side, state.offsets, side * step.term_count)
    return axis_count


@jitable
def compute_offset(state: TracebackState, operand: int, states: Ints) -> int:
    """Return the offset in the tensor `operand` that the `states` of the kept labels select."""
    offset = 0
    for port in range(state.tensors[operand].label_start, state.tensors[operand].label_stop):
        if state.label_axes[state.labels[port]] < 0:
            offset += states[state.labels[port]] * state.strides[port]
    return offset


@jitable
def _locate_first_term(state: TracebackState, operand: int, states: Ints, zero: Entry) -> Pointer:
    """Return a pointer to the entry at `compute_offset`."""
    values = as_pointer(state.addresses[operand], zero)
    return offset_pointer(values, compute_offset(state, operand, states))


@jitable
def _unravel_term_index(state: TracebackState, axis_count: int, term: int, states: Ints) -> None:
    """Write the states of the summed labels in `term` to `states`."""
    for axis in range(axis_count):
        term, states[state.axes[axis, _LABEL]] = divmod(term, state.axes[axis, SIZE])


@lazy_jit
def sample_terms(
    algebra: Array,
    zero: Entry,
    state: TracebackState,
    start: int,
    stop: int,
    states: Ints,
    uniform_samples: Floats,
) -> None:
    """Decide `states`, which has a column for each draw, at the visits from `start` to `stop`.

    The chosen term is the first at which the partial sum passes the fraction `uniform_samples` of
    the total, or equals the total.
    """
    for index in range(start, stop):
        step, axis_count = state.steps[index], list_terms(state, index)
        label, offsets, term_count = state.axes[0, _LABEL], state.offsets, step.term_count
        for column in range(states.shape[1] if states[label, 0] == UNDECIDED else 0):
            x = _locate_first_term(state, step.left, states[:, column], zero)
            y = _locate_first_term(state, step.right, states[:, column], zero)
            total = partial = zero
            for term in range(term_count):
                left, right = x[offsets[term]], y[offsets[term_count + term]]
                total = multiply_add(algebra, total, left, right)
            fraction = uniform_samples[label, column]
            for term in range(term_count):
                left, right = x[offsets[term]], y[offsets[term_count + term]]
                partial = multiply_add(algebra, partial, left, right)
                if partial == total or exceeds_fraction(algebra, partial, total, fraction):
                    break
            _unravel_term_index(state, axis_count, term, states[:, column])


@lazy_jit
def choose_best_terms(
    state: TracebackState, start: int, stop: int, states: Ints, gaps: Floats
) -> None:
    """Choose the first largest term of each visit, and lower `gaps` to its lead over the next."""
    for index in range(start, stop):
        step, axis_count = state.steps[index], list_terms(state, index)
        label, offsets, term_count = state.axes[0, _LABEL], state.offsets, step.term_count
        for column in range(states.shape[1] if states[label, 0] == UNDECIDED else 0):
            x = _locate_first_term(state, step.left, states[:, column], 0.0)
            y = _locate_first_term(state, step.right, states[:, column], 0.0)
            largest, second, chosen = -np.inf, -np.inf, 0
            for term in range(term_count):
                value = x[offsets[term]] + y[offsets[term_count + term]]
                if value > largest:
                    largest, second, chosen = value, largest, term
                elif value > second:
                    second = value
            if second > -np.inf:
                gaps[column] = min(gaps[column], largest - second)
            _unravel_term_index(state, axis_count, chosen, states[:, column])


@lazy_jit
def find_second_best_terms(
    state: TracebackState, result: SecondBestTerms, start: int, stop: int
) -> None:
    """Fill `result` for a range of visits. Terms rank by log-weight, and ties by their index."""
    for index in range(start, stop):
        step, axis_count, chosen = state.steps[index], list_terms(state, index), 0
        for axis in range(axis_count - 1, -1, -1):
            chosen = chosen * state.axes[axis, SIZE] + result.states[state.axes[axis, _LABEL]]
            result.label_visits[state.axes[axis, _LABEL]] = index
        x = _locate_first_term(state, step.left, result.states, 0.0)
        y = _locate_first_term(state, step.right, result.states, 0.0)
        offsets, term_count, second_value, second = state.offsets, step.term_count, -np.inf, 0
        chosen_value = x[offsets[chosen]] + y[offsets[term_count + chosen]]
        for term in range(term_count):
            value = x[offsets[term]] + y[offsets[term_count + term]]
            ranks_later = value < chosen_value or (value == chosen_value and term > chosen)
            if value > second_value and ranks_later:
                second_value, second = value, term
        result.losses[index] = chosen_value - second_value
        _unravel_term_index(state, axis_count, second, result.second_states)
