"""Lazy JIT compilation: functions are interpreted until loading Numba would save time.

Loading Numba takes longer than a small contraction, so nothing imports it before `activate` is
called. A compiled function releases the GIL and cannot allocate: its caller passes every array.
It therefore needs no reference counting, which would slow both the compiler and the loops.
"""

import contextlib
import functools
import importlib
import time
from collections.abc import Callable, Iterator
from types import ModuleType

from nfg.runtime import clock
from nfg.runtime.arrays import Ints
from nfg.runtime.deadline import get_deadline

LOAD_SECONDS = 0.5
"""The approximate time to load Numba and the cached machine code."""

_is_active = False
_interpreted_seconds = 0.0
_pending_callees: list[tuple[Callable[..., object], bool]] = []
"""The functions and classes not yet registered with Numba, and whether each is inlined."""


def activate() -> None:
    """Run every `lazy_jit` function as machine code from now on."""
    global _is_active
    if not _is_active and get_deadline():  # A later import would count against the time limit.
        load_backend()
    _is_active = True


def load_backend() -> ModuleType:
    """Import Numba with the clock paused. Every later compilation also pauses the clock."""
    with clock.exclude_time():
        return importlib.import_module("nfg.runtime.jit.compilation")


def is_active() -> bool:
    """Return whether `activate` has been called."""
    return _is_active


@contextlib.contextmanager
def measure_interpreted_time() -> Iterator[None]:
    """Time the block, and call `activate` once all such blocks total more than `LOAD_SECONDS`."""
    global _interpreted_seconds
    start_time = time.perf_counter()
    yield
    _interpreted_seconds += time.perf_counter() - start_time
    if _interpreted_seconds > LOAD_SECONDS:
        activate()


def jitable[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` callable from compiled code."""
    _pending_callees.append((function, False))
    return function


def inline_jitable[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` callable from compiled code, and force LLVM to inline it."""
    _pending_callees.append((function, True))
    return function


def jitable_methods[T: tuple[object, ...]](cls: type[T]) -> type[T]:
    """Make the public methods of the named tuple `cls` callable, inlined, from compiled code."""
    _pending_callees.append((cls, True))
    return cls


def lazy_jit[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Wrap the entry point `function`, which is interpreted before `activate` and compiled after.

    Each call first checks the deadline, since compiled code cannot be interrupted.
    """
    dispatcher: Callable[P, R] | None = None

    @functools.wraps(function)
    def call_kernel(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal dispatcher
        if deadline := get_deadline():
            deadline.raise_if_expired()
        if not _is_active:
            return function(*args, **kwargs)
        if dispatcher is None or _pending_callees:
            with clock.exclude_time():
                backend = load_backend()
                backend.register_callees(_pending_callees)
                if dispatcher is None:
                    dispatcher = backend.create_dispatcher(function)
        return dispatcher(*args, **kwargs)

    return call_kernel


@jitable
def sort_by_key(items: Ints, item_count: int, keys: Ints) -> None:
    """Sort `items[:item_count]` in place by `keys[item]`. Shell sort does not allocate."""
    gap = 1
    while 3 * gap + 1 < item_count:
        gap = 3 * gap + 1
    while gap:
        for end in range(gap, item_count):
            item, index = items[end], end
            while index >= gap and keys[items[index - gap]] > keys[item]:
                items[index] = items[index - gap]
                index -= gap
            items[index] = item
        gap //= 3
