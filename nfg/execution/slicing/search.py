"""The search for slices that meet a resource estimate."""

import math
from collections.abc import Iterator

from nfg.errors import TooLargeError
from nfg.execution.compilation import ResourceEstimate
from nfg.execution.contraction import Contraction
from nfg.execution.slicing.checkpoints import compute_digest
from nfg.execution.slicing.slices import Slicing
from nfg.planning.search import SearchOptions
from nfg.planning.slice_search import SliceLimits, find_slices
from nfg.planning.tree import Tree
from nfg.runtime import limits, settings
from nfg.runtime.threads import get_thread_count

RESULT_COPIES = 12
"""Adding results that have exponents takes at most the memory of this many results."""
MIN_SLICES_PER_WORKER = 8
"""Slices that were found for another worker count are reused if each worker gets this many."""
MAX_TIME_LIMIT_RATIO = 1e6
"""A contraction that exceeds the time limit by this factor without slices is not searched."""


def find_slicing(
    contraction: Contraction,
    estimate: ResourceEstimate,
    memory_limit: float,
    *,
    will_run: bool = True,
    pass_count: float = 1,
) -> Slicing | None:
    """Return slices that meet `estimate` in `memory_limit` bytes, or None if none are needed.

    If the contraction `will_run` now, the slices suit the current workers, and `TooLargeError` is
    raised early if `pass_count` runs cannot meet the time limit.
    """
    workers, checkpoint, _, _ = settings.get_settings() if will_run else settings.DEFAULT_SETTINGS
    entry_bytes, required_bytes = (
        estimate.cost_model.entry_bytes,
        estimate.estimate_bytes(contraction),
    )
    if (result_bytes := entry_bytes * math.prod(contraction.shape)) >= memory_limit:
        if required_bytes <= memory_limit:
            return None
        raise limits.create_memory_limit_error(result_bytes, memory_limit, "the result alone")
    task_bytes = available_bytes = memory_limit - result_bytes
    if workers:
        stated_limit = contraction.memory_limit
        task_bytes = workers.compute_task_bytes(required_bytes, available_bytes, stated_limit)
        if estimate.cost_model.free_bytes is not None:  # All workers may be on one GPU.
            task_bytes = min(task_bytes, available_bytes / workers.worker_count)
    result_copies = RESULT_COPIES + (workers.max_pending_chunks if workers else 0)
    worker_count = contraction.get_worker_count() * will_run
    search_options = contraction.search_options
    fixed_pairs = contraction.tree.pairs if search_options.is_order_fixed else None
    key = compute_digest(
        estimate.name,
        *contraction.squeezed,
        contraction.memory_limit,
        search_options.seed,
        fixed_pairs,
    )

    def count_sum_entries(slicing: Slicing) -> int:
        return result_copies * (math.prod(slicing.contraction.shape) - 1)

    def estimate_task_bytes(slicing: Slicing) -> float:
        return estimate.estimate_bytes(slicing.contraction) + entry_bytes * count_sum_entries(
            slicing
        )

    def generate_candidates() -> Iterator[Slicing]:
        """Yield the recorded and the cached slices, and then new ones of decreasing size."""
        if checkpoint and (recorded := checkpoint.get_slice_plan(key)):
            yield Slicing(contraction, recorded.labels, recorded.pairs, task_bytes)
        for (cached_key, cached_workers), cached in list(contraction.slicings.items()):
            is_divisible = cached.slice_count >= MIN_SLICES_PER_WORKER * worker_count > 0
            if cached_key == key and (cached_workers == worker_count or is_divisible):
                yield cached
        memory = required_bytes, memory_limit
        options = _create_search_options(contraction, memory, will_run, max(pass_count, 1))
        tree, max_entries = contraction.tree, task_bytes * contraction.peak_entries / required_bytes
        while labels_and_pairs := find_slices(
            contraction.squeezed,
            tree,
            SliceLimits(max_entries, result_copies, worker_count),
            options,
        ):
            yield (slicing := Slicing(contraction, *labels_and_pairs, task_bytes))
            peak_entries = slicing.contraction.tree.peak_entries + count_sum_entries(slicing)
            excess_ratio = max(estimate_task_bytes(slicing) / task_bytes, 1.2)
            max_entries = min(max_entries, peak_entries) / excess_ratio
            seconds = options.seconds and options.seconds / 4
            options = options._replace(run_count=options.run_count / 2, seconds=seconds)
            tree = Tree.from_pairs(contraction.squeezed, labels_and_pairs[1])

    for slicing in generate_candidates():
        if (spare_bytes := task_bytes - estimate_task_bytes(slicing)) >= 0:
            slicing.search_key, slicing.spare_bytes = key, spare_bytes
            slicing.unsliced_bytes, slicing.memory_limit = required_bytes, memory_limit
            contraction.slicings[key, worker_count] = slicing
            return slicing
    if required_bytes <= memory_limit:
        return None
    error = limits.create_memory_limit_error(required_bytes, memory_limit, "this contraction")
    raise TooLargeError(f"{error}; no way to slice it was found. {limits.APPROXIMATION_HINT}")


def _create_search_options(
    contraction: Contraction, memory: tuple[float, float], will_run: bool, pass_count: float
) -> SearchOptions:
    """Return the options of the search. `memory` is the required bytes and the limit."""
    time_limit = limits.get_time_limit(is_sliced=memory[0] > memory[1])
    worker_count = contraction.get_worker_count() * will_run
    thread_count = 1 if worker_count else get_thread_count()  # With workers, costs are per worker.
    options = contraction.search_options._replace(
        max_run_seconds=time_limit * thread_count / pass_count, worker_count=1
    )
    if not will_run:
        return options
    seconds = pass_count * contraction.tree.seconds / (worker_count or thread_count)
    if seconds > MAX_TIME_LIMIT_RATIO * max(time_limit, 1):
        raise limits.create_time_limit_error(seconds, time_limit, memory, is_lower_bound=True)
    return options._replace(run_count=min(options.run_count, 4))
