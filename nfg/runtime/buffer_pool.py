"""A pool that retains one scratch buffer between contractions.

The operating system zeroes each new page on first access, which can take longer than the
contraction itself. The most recent buffer is therefore reused: indefinitely if its size is at most
`MAX_RETAINED_BYTES`, and otherwise for `RETENTION_SECONDS`.
"""

import threading

import numpy as np

from nfg.runtime.arrays import Array

MAX_RETAINED_BYTES = 1 << 27
RETENTION_SECONDS = 1.0

_idle_buffers: list[Array] = []
"""At most one buffer. `pop` is atomic, so no two threads can acquire it."""
_timers: list[threading.Timer] = []


def acquire_buffer(byte_count: int) -> Array:
    """Return a buffer of at least `byte_count` bytes, for exclusive use until it is released."""
    try:
        buffer = _idle_buffers.pop()
    except IndexError:
        return np.empty(byte_count, np.uint8)
    if byte_count <= len(buffer) <= max(2 * byte_count, MAX_RETAINED_BYTES):
        return buffer
    del buffer
    return np.empty(byte_count, np.uint8)


def release_buffer(buffer: Array) -> None:
    """Return `buffer` to the pool, replacing the idle buffer if there is one."""
    _idle_buffers[:] = [buffer]
    if len(buffer) > MAX_RETAINED_BYTES:
        timer = threading.Timer(RETENTION_SECONDS, clear_pool)
        timer.daemon, previous_timers, _timers[:] = True, _timers[:], [timer]
        for previous_timer in previous_timers:
            previous_timer.cancel()
        timer.start()


def clear_pool() -> None:
    """Free the idle buffer."""
    _idle_buffers.clear()
