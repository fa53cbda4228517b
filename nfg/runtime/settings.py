"""The resource settings of the current thread, which `nfg.resources` sets, and durations."""

import contextlib
import math
import numbers
import re
from contextvars import ContextVar
from typing import NamedTuple

from nfg.errors import InputError
from nfg.runtime.context import use_value
from nfg.runtime.protocols import CheckpointStore, DeviceNamespace, WorkerPool

DEFAULT_SLICED_TIME_LIMIT = 3600.0
"""The time limit in seconds of a job that is sliced to fit in memory, if none is set."""
LONG_RUN_SECONDS = 0.5
"""A contraction with a longer predicted time is sliced for workers or for a checkpoint."""

_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "days": 86400, "years": 31_557_600}
_UNIT_NAMES = ("seconds", "minutes", "hours", "days", "years")
_DURATION_PATTERN = re.compile(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?|inf)\s*([a-z]*)\s*")


class ResourceSettings(NamedTuple):
    """The validated arguments of `nfg.resources`. None means that an option is not set."""

    workers: WorkerPool | None = None
    checkpoint: CheckpointStore | None = None
    time_limit: float | None = None
    device: DeviceNamespace | None = None


DEFAULT_SETTINGS = ResourceSettings()
_CURRENT = ContextVar("nfg.resources", default=DEFAULT_SETTINGS)
get_settings = _CURRENT.get


def use_settings(settings: ResourceSettings) -> contextlib.AbstractContextManager[None]:
    """Apply `settings` to the current thread within a block."""
    return use_value(_CURRENT, settings)


def parse_seconds(duration: float | str) -> float:
    """Return `duration` in seconds.

    >>> parse_seconds("90"), parse_seconds("1.5 h"), parse_seconds("2min")
    (90.0, 5400.0, 120.0)
    """
    if isinstance(duration, numbers.Real) and duration >= 0:
        return float(duration)
    if match := _DURATION_PATTERN.fullmatch(str(duration).lower()):
        for unit_name, seconds in zip(_UNIT_NAMES, _SECONDS_PER_UNIT.values(), strict=True):
            if unit_name.startswith(match[2]):
                return float(match[1]) * seconds
    raise InputError(f"cannot read {duration!r} as a time, such as 90s, 10min, 2h, 3days or inf")


def format_seconds(seconds: float) -> str:
    """Format `seconds` in the largest unit that gives a value of at least 2.

    >>> format_seconds(0.25), format_seconds(3600), format_seconds(1e12)
    ('0.25 s', '60 min', '3.17e+04 years')
    """
    units = (unit for unit, length in _SECONDS_PER_UNIT.items() if seconds >= 2 * length)
    unit = max(units, key=_SECONDS_PER_UNIT.__getitem__, default="s")
    return f"{seconds / _SECONDS_PER_UNIT[unit]:.3g} {unit}" if seconds < math.inf else "forever"
