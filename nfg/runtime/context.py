"""Scoped assignment of context variables."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar


@contextlib.contextmanager
def use_value[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set `variable` to `value` within a block, and restore its previous value on exit."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
