"""A monotonic clock that is paused while Numba loads or compiles code.

Compilation is a one-time cost, so it counts against neither a search budget nor a time limit.
"""

import contextlib
import threading
import time
from collections.abc import Iterator

_lock = threading.RLock()
_pause_depth = 0
_paused_seconds = _pause_start_time = 0.0


def get_time() -> float:
    """Return the seconds since an arbitrary origin, excluding the pauses."""
    return _pause_start_time if _pause_depth else time.perf_counter() - _paused_seconds


def begin_pause() -> None:
    """Pause the clock until the matching `end_pause`. Pauses may nest, or overlap in threads."""
    global _pause_depth, _pause_start_time
    with _lock:
        _pause_start_time = get_time()
        _pause_depth += 1


def end_pause() -> None:
    """Undo one call of `begin_pause`. It does nothing if the clock is running."""
    global _pause_depth, _paused_seconds
    with _lock:
        if _pause_depth:
            _paused_seconds = time.perf_counter() - _pause_start_time
            _pause_depth -= 1


@contextlib.contextmanager
def exclude_time() -> Iterator[None]:
    """Pause the clock within a block."""
    begin_pause()
    try:
        yield
    finally:
        end_pause()
