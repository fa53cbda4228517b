"""The thread pool for planning and contraction. Compiled code runs on it without the GIL."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar

from nfg.errors import InputError
from nfg.runtime.context import use_value
from nfg.runtime.deadline import get_deadline, use_deadline

_IS_SERIAL = ContextVar("nfg.runtime.threads", default=False)


@functools.cache
def get_thread_count() -> int:
    """Return the value of NFG_THREADS, or else the number of cores that this process may use."""
    if setting := os.environ.get("NFG_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"NFG_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(get_thread_count() - 1, 1), "nfg")


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool, but not its threads.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def disable_parallelism() -> contextlib.AbstractContextManager[None]:
    """Make `run_in_parallel` serial within a block, when other workers occupy the other cores."""
    return use_value(_IS_SERIAL, True)


def run_in_parallel[T](function: Callable[[T], object], items: Sequence[T]) -> None:
    """Call `function` on each of `items`, on the pool and on the calling thread.

    The calling thread receives `KeyboardInterrupt` between two items. No call is still running when
    this returns or raises, so the caller may free the buffers. All threads use its deadline.
    """
    pending_items = list(reversed(items))
    deadline = get_deadline()

    def process_items() -> None:
        while True:
            try:
                item = pending_items.pop()
            except IndexError:
                return
            if deadline is None:
                function(item)
            else:
                deadline.raise_if_expired()
                with use_deadline(deadline):
                    function(item)

    thread_count = 1 if _IS_SERIAL.get() else min(get_thread_count(), len(items))
    futures = [_get_pool().submit(process_items) for _ in range(thread_count - 1)]
    try:
        process_items()
    finally:
        pending_items.clear()
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()
