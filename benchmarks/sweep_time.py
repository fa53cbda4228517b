"""The marginal time of one iteration of belief propagation, measured alike for nfg and PGMax."""

import math
import time
from collections.abc import Callable

SHORT_SWEEP_COUNT, LONG_SWEEP_COUNT = 3, 103
"""The lengths of the two timed runs. Beliefs are compared after the short one."""


def measure_sweep_seconds(run_sweeps: Callable[[int], int]) -> float:
    """Return the time of one sweep. `run_sweeps` takes a sweep limit and returns the count it ran.

    Short and long runs alternate, so that a transient slowdown does not affect only one length.
    """
    short, long = limits = SHORT_SWEEP_COUNT, LONG_SWEEP_COUNT
    sweep_counts = {limit: run_sweeps(limit) for limit in limits}  # This is also the warm-up.
    min_seconds, round_count, deadline = dict.fromkeys(limits, math.inf), 0, time.perf_counter() + 1
    while round_count < 3 or time.perf_counter() < deadline:
        for limit in limits:
            start_time = time.perf_counter()
            run_sweeps(limit)
            min_seconds[limit] = min(min_seconds[limit], time.perf_counter() - start_time)
        round_count += 1
    return (min_seconds[long] - min_seconds[short]) / (sweep_counts[long] - sweep_counts[short])
