"""Loop-invariant hoisting: steps that do not depend on the slice move to the front of a list."""

import numpy as np

from nfg.ir.steps import NOT_OUTPUT, StepList
from nfg.runtime.arrays import Ints, Records
from nfg.runtime.jit import lazy_jit

PADDING_ENTRIES = 16
"""An upper bound on the entries that a back end adds to align one tensor."""

_VARYING, _INVARIANT, _HOISTED, _PERSISTENT = range(4)
"""A tensor depends on the slice; or else it is computed for each slice anyway, or once, or once
and stored for all slices."""


def hoist_invariant_steps(forward: StepList, sliced_inputs: Ints, max_entries: float) -> StepList:
    """Reorder `forward` so that its first `invariant_count` steps read no `sliced_inputs`.

    Their results that later steps read have at most `max_entries` in total.
    """
    first_result, max_tensor_entries = forward.input_count + 1, max_entries
    while True:
        roles = np.full(len(forward.tensors), _INVARIANT)
        roles[sliced_inputs] = _VARYING
        _assign_roles(forward.tensors, first_result, roles, max_tensor_entries)
        entry_counts = forward.steps["entry_count"][roles[first_result:] == _PERSISTENT]
        if (entry_counts + PADDING_ENTRIES).sum() <= max_entries:
            break
        max_tensor_entries = min(max_tensor_entries, entry_counts.max()) / 2
    is_hoisted = roles[first_result:] >= _HOISTED
    order = np.append(np.arange(first_result), first_result + (~is_hoisted).argsort(kind="stable"))
    tensors, new_indices = forward.tensors[order], order.argsort()
    for side in "left", "right":
        tensors[side][first_result:] = new_indices[tensors[side][first_result:]]
    return forward._replace(tensors=tensors, invariant_count=int(is_hoisted.sum()))


def find_persistent_steps(steps: StepList) -> Ints:
    """Return the indices of the invariant steps whose results are read for every slice."""
    varying = steps.steps[steps.invariant_count :]
    indices = np.union1d(varying["left"], varying["right"]) - steps.input_count - 1
    return indices[(indices >= 0) & (indices < steps.invariant_count)]


@lazy_jit
def _assign_roles(
    tensors: Records, first_result: int, roles: Ints, max_tensor_entries: float
) -> None:
    for index in range(first_result, len(tensors)):
        roles[index] = min(roles[tensors[index].left], roles[tensors[index].right])
    for index in range(len(tensors) - 1, first_result - 1, -1):
        step = tensors[index]
        is_storable = step.entry_count <= max_tensor_entries and step.output_offset == NOT_OUTPUT
        if roles[index] == _INVARIANT and is_storable:
            roles[index] = _PERSISTENT
        if roles[index] >= _HOISTED:
            roles[step.left] = roles[step.right] = _HOISTED
