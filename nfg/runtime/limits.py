"""Checks of a job's predicted time and memory, made before it starts."""

import math

from nfg.errors import InputError, TooLargeError
from nfg.runtime import settings
from nfg.runtime.deadline import TIME_LIMIT_HINT
from nfg.runtime.memory import format_bytes
from nfg.runtime.settings import LONG_RUN_SECONDS, format_seconds

APPROXIMATION_HINT = "For an approximation, see nfg.propagation.belief_propagation"


def get_time_limit(*, is_sliced: bool) -> float:
    """Return the configured time limit in seconds, or else the default for `is_sliced`."""
    if (time_limit := settings.get_settings().time_limit) is not None:
        return time_limit
    return settings.DEFAULT_SLICED_TIME_LIMIT if is_sliced else math.inf


def check_time_limit(seconds: float, memory: tuple[float, float] | None = None) -> None:
    """Raise `TooLargeError` if the predicted `seconds` exceed the time limit.

    For a job that is sliced to fit in memory, `memory` is its unsliced size and its limit in bytes.
    """
    if seconds > (time_limit := get_time_limit(is_sliced=memory is not None)):
        raise create_time_limit_error(seconds, time_limit, memory)


def reject_job_resources(task: str, seconds: float) -> None:
    """Raise `InputError` if workers or a checkpoint are set for a `task` that cannot use them.

    A task whose predicted `seconds` are below `LONG_RUN_SECONDS` is accepted: it would run in the
    calling process, with no checkpoint, in any case.
    """
    resources = settings.get_settings()
    if seconds >= LONG_RUN_SECONDS and (resources.checkpoint or resources.workers):
        option = "checkpoint=" if resources.checkpoint else "workers= or executor="
        raise InputError(
            f"{task} cannot use {option} (predicted time: {format_seconds(seconds)}); "
            "run it without that option"
        )


def create_time_limit_error(
    seconds: float,
    time_limit: float,
    memory: tuple[float, float] | None,
    *,
    is_lower_bound: bool = False,
) -> TooLargeError:
    """Return the error for predicted `seconds`. `memory` is as in `check_time_limit`."""
    subject = "this job"
    if memory and memory[0] > memory[1]:
        subject = f"{create_memory_limit_error(*memory, 'this contraction')}; sliced to fit, it"
    return TooLargeError(
        f"{subject} is predicted to take {'over ' * is_lower_bound}{format_seconds(seconds)}, and "
        f"the time limit is {format_seconds(time_limit)}. {TIME_LIMIT_HINT}. {APPROXIMATION_HINT}"
    )


def create_memory_limit_error(
    required_bytes: float, memory_limit: float, subject: str
) -> TooLargeError:
    """Return the error for a `subject` whose `required_bytes` exceed `memory_limit`."""
    return TooLargeError(
        f"{subject} needs {format_bytes(required_bytes)} of memory, "
        f"and the limit is {format_bytes(memory_limit)}"
    )
