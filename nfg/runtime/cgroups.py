"""The memory limits of Linux control groups, versions 1 and 2."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class _CgroupInterface(NamedTuple):
    """The file names of one version, and its keys in `memory.stat` for the reclaimable cache."""

    limit_files: tuple[str, ...]
    usage_file: str
    cache_keys: tuple[str, ...]


_VERSION_1 = _CgroupInterface(
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)
_VERSION_2 = _CgroupInterface(
    ("memory.max", "memory.high"), "memory.current", ("inactive_file", "active_file")
)


def read_available_bytes(membership_file: Path, mount_root: Path) -> Iterator[int]:
    """Yield the bytes available under the limit of each group that contains this process.

    Args:
        membership_file: A file in the format of /proc/self/cgroup.
        mount_root: The directory under which the hierarchies are mounted.
    """
    for line in _read_text(membership_file).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            interface, mount_names = _VERSION_2, {"", "unified"}
        elif "memory" in controllers.split(","):
            interface, mount_names = _VERSION_1, {"memory", controllers}
            mount_names.update(path.name for path in mount_root.glob("*memory*"))
        else:
            continue
        for name in mount_names:
            for directory in _find_group_directories(mount_root / name, group):
                available_bytes = _read_group_available_bytes(directory, interface)
                if available_bytes is not None:
                    yield available_bytes


def _find_group_directories(mount: Path, group: str) -> set[Path]:
    """Return the directories under `mount` of `group` and its ancestors.

    A container may mount only a subtree, in which case the group's path is a suffix of `group`.
    """
    parts = [part for part in group.split("/") if part not in ("", "..")]
    suffixes = (parts[start:] for start in range(len(parts)))
    mounted = next((suffix for suffix in suffixes if os.path.isdir(mount.joinpath(*suffix))), parts)
    return {mount.joinpath(*mounted[:depth]) for depth in range(len(mounted) + 1)}


def _read_group_available_bytes(directory: Path, interface: _CgroupInterface) -> int | None:
    """Return the available bytes of the group in `directory`, or None if it has no limit."""
    words = _read_text(directory / "memory.stat").split()
    statistics = dict(zip(words[::2], words[1::2], strict=False))
    limits = [_read_text(directory / name) for name in interface.limit_files]
    limits.append(statistics.get("hierarchical_memory_limit", ""))  # Covers unmounted ancestors.
    limit = min((int(text) for text in limits if text.isdecimal()), default=None)
    if limit is None:
        return None
    usage = int(_read_text(directory / interface.usage_file) or 0)
    cached = sum(int(statistics.get(key, 0)) for key in interface.cache_keys)
    return max(limit - max(usage - cached, 0), 0)


def _read_text(path: Path) -> str:
    """Return the stripped content of `path`, or an empty string if it is unreadable."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
