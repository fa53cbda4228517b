"""Progress bars for long jobs, shown only when standard error is a terminal."""

import contextlib
import math
import sys
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Never, Self

from nfg.runtime.context import use_value
from nfg.runtime.deadline import check_deadline

if TYPE_CHECKING:
    from tqdm import tqdm

DISPLAY_DELAY_SECONDS = 1.0
"""The time for which a job runs before its bar appears."""

_IS_HIDDEN = ContextVar("nfg.runtime.progress", default=False)


def hide_progress() -> contextlib.AbstractContextManager[None]:
    """Suppress the bars that are created within a block, for the subtasks of a longer job."""
    return use_value(_IS_HIDDEN, True)


class ProgressBar:
    """A bar labelled `activity`. It imports tqdm only after `DISPLAY_DELAY_SECONDS`."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        delay_seconds = math.inf if _IS_HIDDEN.get() else DISPLAY_DELAY_SECONDS
        self._display_time = time.monotonic() + delay_seconds
        self._bar: tqdm[Never] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def report_progress(self, fraction: float) -> None:
        """Show the completed `fraction` of the job. Raise `TooLargeError` after the deadline."""
        if fraction < 1:
            check_deadline()
        if self._bar is None:
            if time.monotonic() < self._display_time:
                return
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._activity,
                total=1.0,
                initial=min(fraction, 1.0),
                bar_format="{desc} {percentage:3.0f}% {bar} {elapsed}",
                leave=False,
                file=sys.stderr,
                disable=None,
            )
        self._bar.update(min(fraction, 1.0) - self._bar.n)
