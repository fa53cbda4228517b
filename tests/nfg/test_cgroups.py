"""Memory limits of control groups, on directory trees in the layouts that containers use."""

import pytest

from nfg.runtime.cgroups import read_available_bytes

UNLIMITED = 9223372036854771712


def make_v1_group(directory, limit, usage, statistics=None):
    files = {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage}
    files |= {} if statistics is None else {"memory.stat": statistics}
    return {f"{directory}/{name}": content for name, content in files.items()}


LAYOUTS = {
    "memory.high only": (
        "0::/job",
        {"job/memory.max": "max", "job/memory.high": 900, "job/memory.current": 100},
        800,
    ),
    "the lower of two limits": (
        "0::/",
        {"./memory.max": 500, "./memory.high": 900, "./memory.current": 100},
        400,
    ),
    "usage above memory.high": ("0::/", {"./memory.high": 90, "./memory.current": 100}, 0),
    "no usage file": ("0::/", {"./memory.max": 500}, 500),
    "a tighter ancestor, with file cache": (
        "0::/a/b/c",
        {
            "a/memory.max": 1000,
            "a/memory.current": 900,
            "a/memory.stat": "anon 850\nactive_file 20\ninactive_file 30",
            "a/b/c/memory.max": 700,
            "a/b/c/memory.current": 10,
        },
        150,
    ),
    "a colon in the group name": ("0::/a:b", {"a:b/memory.max": 70}, 70),
    "hybrid hierarchy": ("1:cpu:/\n0::/job", {"unified/job/memory.max": 70}, 70),
    "co-mounted controllers": (
        "3:cpu,memory:/job",
        make_v1_group("cpu,memory/job", 900, 100, ""),
        800,
    ),
    "co-mounted in another order": ("3:cpu,memory:/", make_v1_group("memory,cpu", 90, 10), 80),
    "co-mounted as memory": ("3:cpu,memory:/", make_v1_group("memory", 90, 10), 80),
    "hierarchical limit": (
        "4:memory:/docker/id",
        make_v1_group(
            "memory", UNLIMITED, 300, "hierarchical_memory_limit 900\ntotal_inactive_file 200"
        ),
        800,
    ),
    "a nested group in a mounted subtree": (
        "4:memory:/docker/id/job",
        make_v1_group("memory", 900, 100) | make_v1_group("memory/job", 300, 50),
        250,
    ),
    "a group outside the namespace": ("0::/../other", {"./memory.max": 70}, 70),
    "no limit": ("0::/job", {"job/memory.max": "max", "job/memory.current": 5}, None),
    "a sibling's limit": ("0::/job", {"job/memory.max": "max", "other/memory.max": 5}, None),
    "no memory controller": ("2:cpu:/job", make_v1_group("memory/job", 9, 1), None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_available_bytes_finds_tightest_limit(layout, tmp_path):
    membership, files, expected = LAYOUTS[layout]
    (membership_file := tmp_path / "cgroup").write_text(f"{membership}\n")
    for name, content in files.items():
        (path := tmp_path / "mount" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    assert min(read_available_bytes(membership_file, tmp_path / "mount"), default=None) == expected


def test_read_available_bytes_yields_nothing_without_cgroups(tmp_path):
    assert not list(read_available_bytes(tmp_path / "absent", tmp_path))
