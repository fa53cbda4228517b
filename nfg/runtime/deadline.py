"""The deadline that stops a running query once an explicit time limit has passed.

The outermost function decorated with `enforce_time_limit` starts the deadline, which applies to all
its callees, including those on other threads and on workers. It is checked before each call of a
compiled kernel, before each item of `threads.run_in_parallel`, and at each progress report. A long
Python loop that does none of these must call `check_deadline`.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from nfg.errors import TooLargeError
from nfg.runtime import clock, settings
from nfg.runtime.context import use_value

MIN_TIMEOUT_SECONDS = 0.25
"""The minimum run time of a query, so that its error can report the predicted time."""
TIME_LIMIT_HINT = "To allow more, use --time-limit or nfg.resources(time_limit=...)"


class Deadline:
    """The end of a query's `time_limit`. A pickled copy keeps the remaining seconds."""

    def __init__(self, time_limit: float, remaining_seconds: float) -> None:
        self.time_limit, self.end_time = time_limit, clock.get_time() + remaining_seconds
        self.has_raised = False

    def raise_if_expired(self) -> None:
        """Raise `TooLargeError` if the deadline has passed."""
        if clock.get_time() > self.end_time:
            self.has_raised = True
            limit = settings.format_seconds(self.time_limit)
            raise TooLargeError(
                f"this job was stopped before it finished: the time limit is {limit}. "
                f"{TIME_LIMIT_HINT}"
            )

    def __reduce__(self) -> tuple[type["Deadline"], tuple[float, float]]:
        return Deadline, (self.time_limit, self.end_time - clock.get_time())


_CURRENT = ContextVar[Deadline | None]("nfg.runtime.deadline", default=None)
get_deadline = _CURRENT.get


def check_deadline() -> None:
    """Raise `TooLargeError` if the current query has a deadline, and it has passed."""
    if deadline := get_deadline():
        deadline.raise_if_expired()


def get_remaining_seconds() -> float:
    """Return the time until the current deadline, or infinity if there is none."""
    return deadline.end_time - clock.get_time() if (deadline := get_deadline()) else math.inf


def use_deadline(deadline: Deadline | None) -> contextlib.AbstractContextManager[None]:
    """Apply the `deadline` of another thread or process within a block."""
    return use_value(_CURRENT, deadline)


@contextlib.contextmanager
def _start_deadline(time_limit: float) -> Iterator[None]:
    deadline = Deadline(time_limit, max(time_limit, MIN_TIMEOUT_SECONDS))
    with use_deadline(deadline):
        yield
    if deadline.has_raised:  # A handler of `TooLargeError` skipped work: the result is incomplete.
        deadline.raise_if_expired()


def enforce_time_limit[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Apply the configured time limit to each call of `function` that has no deadline yet."""
    get_settings = settings.get_settings

    @functools.wraps(function)
    def call_with_deadline(*args: P.args, **kwargs: P.kwargs) -> R:
        time_limit = get_settings().time_limit
        if time_limit is None or time_limit == math.inf or get_deadline():
            return function(*args, **kwargs)
        with _start_deadline(time_limit):
            return function(*args, **kwargs)

    return call_with_deadline
