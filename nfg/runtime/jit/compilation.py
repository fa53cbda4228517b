"""Numba's configuration: compiler options, callee registration, caching and event listeners."""

import contextlib
import inspect
import logging
import threading
from collections.abc import Callable

import numba
from numba.core import event
from numba.extending import overload_method, register_jitable

import nfg.runtime.jit.simd  # noqa: F401  Registers the vector type and its operations.
from nfg.runtime import clock
from nfg.runtime.jit.aliases import NumbaObject, NumbaType
from nfg.runtime.jit.cache import KernelCache

JIT_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS = {**JIT_OPTIONS, "forceinline": True}

_registration_lock = threading.Lock()
_methods_by_name: dict[str, dict[type, Callable[..., object]]] = {}


def create_dispatcher(function: Callable[..., object]) -> NumbaObject:
    """Return a Numba dispatcher that compiles `function`, or loads it from the disk cache."""
    dispatcher = numba.njit(function, nogil=True, **JIT_OPTIONS)
    with contextlib.suppress(RuntimeError):  # No cache directory is writable.
        dispatcher._cache = KernelCache(function)
    return dispatcher


def register_callees(pending: list[tuple[Callable[..., object], bool]]) -> None:
    """Register and remove each (function or class, whether to inline it) pair in `pending`."""
    with _registration_lock:
        while pending:
            callee, is_inlined = pending[0]
            if isinstance(callee, type):
                for name, method in inspect.getmembers(callee, inspect.isfunction):
                    if not name.startswith("_"):
                        _register_method(callee, name, method)
            else:
                register_jitable(**(_INLINE_OPTIONS if is_inlined else JIT_OPTIONS))(callee)
            del pending[0]  # Only now, since other threads read `pending` without the lock.


def _register_method(cls: type, name: str, method: Callable[..., object]) -> None:
    """Register `method` of the named tuple `cls`. Numba allows one overload for each `name`."""
    is_new_name = name not in _methods_by_name
    methods = _methods_by_name.setdefault(name, {})
    methods[cls] = register_jitable(**_INLINE_OPTIONS)(method)
    if not is_new_name:
        return

    @overload_method(numba.types.BaseNamedTuple, name, jit_options=_INLINE_OPTIONS, strict=False)
    def select_method(self: NumbaType, *args: NumbaType) -> Callable[..., object] | None:
        callee = methods.get(self.instance_class)
        return callee and (lambda self, *args: callee(self, *args))


class _ClockPauseListener(event.Listener):
    """Pauses the clock while Numba holds its compiler lock, to compile or to load cached code."""

    def on_start(self, lock_event: NumbaObject) -> None:
        clock.begin_pause()

    def on_end(self, lock_event: NumbaObject) -> None:
        clock.end_pause()


class _CompilationNotice(event.Listener):
    """Logs the first compilation of a kernel. Numba sends this event only on a cache miss."""

    has_logged = False

    def on_start(self, compile_event: NumbaObject) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if not self.has_logged and dispatcher.py_func.__module__.startswith("nfg."):
            self.has_logged = True
            hint = "to cache it, set NUMBA_CACHE_DIR to a writable directory"
            logging.getLogger("nfg").warning(
                "nfg: compiling for this machine; this takes some seconds%s",
                ", and is cached" if dispatcher.stats.cache_path else f"; {hint}",
            )

    def on_end(self, compile_event: NumbaObject) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
event.register("numba:compiler_lock", _ClockPauseListener())
