"""The executables of a contraction on any back end, and the resources that their runs need."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, cast

from nfg.backends.base import Backend, BackendInputs, CostModel, Executable, NumberFormat, Run
from nfg.execution.contraction import Contraction
from nfg.ir.backward import TRACEBACK, append_backward_steps, get_pass_count
from nfg.ir.steps import VISIT, build_forward_steps
from nfg.runtime import jit
from nfg.runtime.memory import PADDING_ALLOWANCE_BYTES

MAX_COMPILED_BYTES = 2.0**50
"""A backward pass is not compiled for a forward pass that needs more than this."""


class ResourceEstimate(NamedTuple):
    """The memory and time of one kind of run."""

    cost_model: CostModel
    estimate_bytes: Callable[[Contraction], float]
    """Returns the memory of an unsliced run of a contraction."""
    name: str
    """Identifies the slices that meet this estimate. Checkpoint files depend on it."""


def compile_forward[F: NumberFormat, E: Executable](
    contraction: Contraction, backend: Backend[F, E], number_format: F
) -> E:
    """Return the cached forward pass of `contraction` on `backend`."""
    if (executable := contraction.executables.get(number_format.program_key)) is None:
        steps = build_forward_steps(contraction.squeezed, contraction.tree)
        executable = backend.compile_steps(steps, contraction.strides, number_format)
        contraction.executables[number_format.program_key] = executable
    return cast(E, executable)  # The program key identifies the back end.


def compile_backward(contraction: Contraction, inputs: BackendInputs, target: int) -> Executable:
    """Return the cached forward and backward passes of a contraction whose output is its batch.

    It recomputes as little as the memory limit and the back end's preferred workspace allow. If
    nothing fits in those, it takes the least memory.
    """
    backend, number_format, _ = inputs
    key = number_format.program_key, target, number_format.host_dtype.itemsize
    if key in contraction.executables:
        return contraction.executables[key]
    jit.activate()
    forward, tree = compile_forward(contraction, backend, number_format), contraction.tree
    entry_bytes = inputs.cost_model.entry_bytes * inputs.cost_model.memory_factor
    budget = (contraction.memory_limit or math.inf) / entry_bytes
    budget = min(budget, backend.get_max_workspace_bytes() / 8)
    stored_entries = int(forward.steps.steps["entry_count"].sum())
    if stored_entries > 2 * budget:  # Most is recomputed anyway, so store what fits in the cache.
        budget /= 16
    segment_entries = stored_entries
    if stored_entries >= budget:
        balanced_entries = math.sqrt(stored_entries * tree.peak_entries)
        segment_entries = min(stored_entries // 2, int(max(budget, balanced_entries)))
    batch_label, best = contraction.squeezed.output.item(), None
    while True:
        steps = append_backward_steps(forward.steps, batch_label, target, segment_entries)
        candidate = forward.compile_variant(steps)
        if best and candidate.workspace_entries >= best.workspace_entries:
            break
        best, segment_entries = candidate, segment_entries * 2 // 3
        if best.workspace_entries <= budget or segment_entries < tree.max_entries:
            break
    contraction.executables[key] = best
    return best


def start_run(executable: Executable, inputs: BackendInputs) -> Run:
    """Return a run of `executable` in which `inputs` are loaded."""
    run = inputs.backend.start_run(executable, inputs.number_format)
    run.load_inputs(inputs.tables)
    return run


@functools.lru_cache(maxsize=64)
def estimate_forward(cost_model: CostModel) -> ResourceEstimate:
    """Return the estimate for a forward pass with `cost_model`."""
    entry_bytes, library = (
        cost_model.entry_bytes * cost_model.memory_factor,
        cost_model.library_name,
    )
    name = f"{library} {entry_bytes} False" if library else f"forward {entry_bytes}"
    return ResourceEstimate(cost_model, lambda x: entry_bytes * x.peak_entries, name)


def estimate_backward(inputs: BackendInputs, target: int) -> ResourceEstimate:
    """Return the estimate for both passes. The output, at most the model's size, is omitted."""
    cost_model = inputs.cost_model
    entry_bytes = cost_model.entry_bytes * cost_model.memory_factor

    def estimate_bytes(contraction: Contraction) -> float:
        forward_bytes = entry_bytes * contraction.peak_entries
        if forward_bytes > min(contraction.memory_limit or math.inf, MAX_COMPILED_BYTES):
            return forward_bytes + max(3 * forward_bytes - PADDING_ALLOWANCE_BYTES, 0)
        executable = compile_backward(contraction, inputs, target)
        entry_count, steps = executable.workspace_entries, executable.steps.steps
        if target == TRACEBACK:  # It lists the offsets of the terms of one step.
            entry_count += 2 * steps["term_count"].max(where=steps["kind"] == VISIT, initial=0)
        return max(forward_bytes, entry_bytes * entry_count - PADDING_ALLOWANCE_BYTES)

    slowdown = cost_model.slowdown * get_pass_count(target)
    name = f"{cost_model.library_name}sweep {target} {entry_bytes}"
    return ResourceEstimate(cost_model._replace(slowdown=slowdown), estimate_bytes, name)
