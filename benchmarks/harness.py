"""Timing of solvers in isolated processes."""

import ctypes
import math
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nfg.runtime.buffer_pool import clear_pool

MEMORY_LIMIT_BYTES = 16 * 10**9
PR_SET_THP_DISABLE = 41
ROUND_COUNT = 3

type Answer = Any
"""The result of a solver. Its type depends on the suite, and most peers are untyped."""
type PeerObject = Any
"""An object of a peer library that has no type annotations."""
type Solver = Callable[[], Answer]
"""The function that is timed."""
type SolverFactory = Callable[[], Solver]
"""The setup of a solver, which is not timed."""


class Timing(NamedTuple):
    """The time of a solver and its answer."""

    seconds: float
    answer: Answer


FAILED = Timing(math.inf, None)


def run_isolated(function: Solver, timeout: float) -> Answer:
    """Return the result of `function` in a forked process, or `None` on failure or `timeout`.

    Isolation keeps the spinning threads of one library from slowing down another.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run_child() -> None:
        os.setpgid(0, 0)
        # Importing sesum disables transparent huge pages.
        ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0)
        os.dup2(2, 1)  # Keep the output of solvers out of the tables.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
        try:
            sender.send(function())
        except Exception as error:
            print(f"solver failed: {error!r:.200}", file=sys.stderr)
            sender.send(None)

    process = multiprocessing.get_context("fork").Process(target=run_child)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else None
    except EOFError:
        return None
    finally:
        os.killpg(process.pid, signal.SIGKILL)  # The group includes the solver's workers.
        process.join()


def time_solver(create_solver: SolverFactory, timeout: float = 30) -> Timing:
    """Return the minimum time of the solver from `create_solver`, after one warm-up call.

    A first call that takes over three seconds is reported without repetition.
    """

    def measure_calls() -> Timing:
        solve, times = create_solver(), []
        start_time, answer = time.perf_counter(), solve()
        if (first_seconds := time.perf_counter() - start_time) > 3:
            return Timing(first_seconds, answer)
        while sum(times) < 0.3 or (len(times) < 5 and sum(times) < 2):
            start_time = time.perf_counter()
            solve()
            times.append(time.perf_counter() - start_time)
        return Timing(min(times), answer)

    return run_isolated(measure_calls, timeout) or FAILED


def time_interleaved(factories: Sequence[SolverFactory], timeout: float = 30) -> list[Timing]:
    """Return the timing of each of `factories`.

    Solvers that take under a second are timed in `ROUND_COUNT` interleaved rounds, so that a
    transient slowdown of the machine does not affect only one of them.
    """
    timings = [time_solver(factory, timeout) for factory in factories]
    for _ in range(ROUND_COUNT - 1):
        for index, factory in enumerate(factories):
            if timings[index].seconds < 1:
                candidates = timings[index], time_solver(factory, timeout)
                timings[index] = min(candidates, key=lambda timing: timing.seconds)
    return timings


def validate_timing(timing: Timing, is_correct: Callable[[Answer], object]) -> float:
    """Return the seconds of `timing`, or infinity if its answer is missing or incorrect."""
    return timing.seconds if timing.answer is not None and is_correct(timing.answer) else math.inf


def measure_peak_megabytes(create_solver: SolverFactory, timeout: float = 90) -> float:
    """Return the `tracemalloc` peak of a warm call of the solver, starting from an empty pool."""

    def trace_call() -> float:
        solve = create_solver()
        solve()
        clear_pool()
        tracemalloc.start()
        solve()
        return tracemalloc.get_traced_memory()[1] / 1e6

    return run_isolated(trace_call, timeout) or math.inf


def time_process(*arguments: object, repeat_count: int = 9, **environment: str) -> float:
    """Return the median seconds of `repeat_count` new Python processes with `arguments`."""
    command, times = [sys.executable, *map(str, arguments)], []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        times.append(time.perf_counter() - start_time)
    return sorted(times)[repeat_count // 2]
