"""Memory sizes, available memory and per-job memory budgets."""

import math
import numbers
import re
from pathlib import Path

from nfg.errors import InputError, TooLargeError
from nfg.runtime import buffer_pool

NEGLIGIBLE_BYTES = 1 << 26
"""Up to this size, an allocation is allowed without querying the operating system."""
PADDING_ALLOWANCE_BYTES = 1 << 15
"""Bytes of stored tensors that do not count against a limit. Tiny tensors are mostly padding."""
DEFAULT_MEMORY_FRACTION = 0.8
"""The fraction of the available memory that a job with no memory limit may use."""

_PREFIXES = " kMGTPE"
_BYTES_PATTERN = re.compile(
    r"\s*((?:\d+\.?\d*|\.\d+)(?:e\d+)?)\s*(?:([kmgtpe])(i?))?b?\s*", re.IGNORECASE
)
_CGROUP_MEMBERSHIP_FILE, _CGROUP_MOUNT_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def parse_bytes(amount: float | str | None) -> float | None:
    """Return `amount` in bytes, or None if it is None.

    >>> parse_bytes("2GB"), parse_bytes("1.5 KiB")
    (2000000000.0, 1536.0)
    """
    if amount is None:
        return None
    if (isinstance(amount, numbers.Real) and amount >= 0) or amount == "inf":
        return float(amount)
    if not (match := _BYTES_PATTERN.fullmatch(str(amount))):
        raise InputError(f"cannot read {amount!r} as an amount of memory, such as 500MB or 2GiB")
    value, prefix, binary_marker = match.groups()
    power = _PREFIXES.lower().index((prefix or " ").lower())
    return float(value) * (1024 if binary_marker else 1000) ** power


def format_bytes(amount: float) -> str:
    """Format `amount` bytes with an SI prefix and three significant digits.

    >>> format_bytes(1728), format_bytes(3e30)
    ('1.73 kB', '3e+30 B')
    """
    power = int(math.log10(min(max(amount, 1), 1e30) * 1.0005)) // 3
    if power >= len(_PREFIXES):
        power = 0
    return f"{amount / 1000**power:.3g} {_PREFIXES[power].strip()}B"


def get_available_bytes() -> float:
    """Return the available system memory, capped by the limits of this process's cgroups."""
    import psutil

    from nfg.runtime.cgroups import read_available_bytes

    cgroup_bytes = read_available_bytes(_CGROUP_MEMBERSHIP_FILE, _CGROUP_MOUNT_ROOT)
    return min([psutil.virtual_memory().available, *cgroup_bytes])


def compute_memory_budget(
    required_bytes: float,
    memory_limit: float | None,
    job_count: int = 1,
    device_free_bytes: float | None = None,
) -> float:
    """Return the bytes that each of `job_count` concurrent jobs on this machine may use.

    Args:
        required_bytes: The unsliced size of one job. If it is negligible, the operating system is
            not queried.
        memory_limit: The limit of one job, or None.
        job_count: The number of jobs that divide the available memory.
        device_free_bytes: For a job on a GPU, the free memory of the device.
    """
    if device_free_bytes is not None:
        if memory_limit is None:
            return DEFAULT_MEMORY_FRACTION * device_free_bytes
        return min(memory_limit, device_free_bytes)
    memory_limit = math.inf if memory_limit is None else memory_limit
    requested_bytes = min(required_bytes, memory_limit)
    if requested_bytes * job_count <= NEGLIGIBLE_BYTES:
        return min(memory_limit, NEGLIGIBLE_BYTES / job_count)
    fraction = DEFAULT_MEMORY_FRACTION if memory_limit == math.inf else 1.0
    if (bytes_per_job := fraction * get_available_bytes() / job_count) < requested_bytes:
        buffer_pool.clear_pool()
        bytes_per_job = fraction * get_available_bytes() / job_count
    return min(memory_limit, bytes_per_job)


def check_memory(required_bytes: float, memory_limit: float | None) -> None:
    """Raise `TooLargeError` if `required_bytes` exceeds `memory_limit` or the available memory."""
    if memory_limit is not None and required_bytes > memory_limit:
        reason = f"the limit is {format_bytes(memory_limit)}"
    elif required_bytes <= NEGLIGIBLE_BYTES or required_bytes <= get_available_bytes():
        return
    else:
        buffer_pool.clear_pool()
        if required_bytes <= (available_bytes := get_available_bytes()):
            return
        reason = f"{format_bytes(available_bytes)} is available"
    raise TooLargeError(
        f"this contraction needs {format_bytes(required_bytes)} of memory, and {reason}"
    )
