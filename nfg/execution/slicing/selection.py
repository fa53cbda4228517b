"""The decision whether to slice a contraction. The search for slices is imported on first use."""

from typing import TYPE_CHECKING

from nfg.backends.base import BackendInputs, CostModel
from nfg.execution.compilation import ResourceEstimate, estimate_backward, estimate_forward
from nfg.execution.contraction import Contraction
from nfg.runtime import limits, memory, settings
from nfg.runtime.threads import get_thread_count

if TYPE_CHECKING:
    from nfg.execution.slicing.slices import Slicing


def select_slicing(
    contraction: Contraction, estimate: ResourceEstimate, pass_count: float = 0
) -> "Slicing | None":
    """Return the slices for a run, or None if it needs none.

    Raises `TooLargeError` if the run is predicted to exceed the time limit. A sliced job checks
    its own time, so for slices only that of `pass_count` runs is checked here.
    """
    required_bytes, stated_limit = estimate.estimate_bytes(contraction), contraction.memory_limit
    is_small = required_bytes <= min(
        stated_limit or memory.NEGLIGIBLE_BYTES, memory.NEGLIGIBLE_BYTES
    )
    if is_small and settings.get_settings() is settings.DEFAULT_SETTINGS:
        return None
    cost_model, slicing = estimate.cost_model, None
    memory_limit = memory.compute_memory_budget(
        required_bytes, stated_limit, device_free_bytes=cost_model.free_bytes
    )
    if required_bytes > memory_limit or contraction.get_worker_count():
        from nfg.execution.slicing.search import find_slicing

        slicing = find_slicing(contraction, estimate, memory_limit, pass_count=pass_count)
    if slicing:
        slicing.check_time(pass_count * cost_model.slowdown * slicing.slice_count)
    elif settings.get_settings().time_limit is not None:
        seconds = contraction.tree.estimate_parallel_seconds(get_thread_count())
        limits.check_time_limit(max(pass_count, 1) * cost_model.slowdown * seconds)
    return slicing


def select_backward_slicing(
    contraction: Contraction, inputs: BackendInputs, target: int
) -> "Slicing | None":
    """Return the slices for a backward pass, or None. A batch is narrow enough to need none."""
    if contraction.shape[0] > 1:
        return None
    return select_slicing(contraction, estimate_backward(inputs, target))


def check_run_time(contraction: Contraction, pass_count: float, slowdown: float = 1) -> None:
    """Raise `TooLargeError` if `pass_count` forward passes would exceed the time limit."""
    select_slicing(contraction, estimate_forward(CostModel(8, slowdown=slowdown)), pass_count)
