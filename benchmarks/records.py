"""Benchmark rows, their Markdown format, and the data file that records them."""

import datetime
import json
import math
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypedDict

RESULTS_PATH = Path(__file__).with_name("results.json")

EINSUM_PEERS = "sesum", "cotengra", "opt_einsum"
SUITES = {
    "models": (*EINSUM_PEERS, "pyagrum"),
    "reuse": EINSUM_PEERS,
    "large": EINSUM_PEERS,
    "matrices": EINSUM_PEERS,
    "orders": ("sesum", "cotengra"),
    "scaling": (),
    "startup": (),
    "commands": (),
    "sweeps": ("sesum",),
    "networks": ("pyagrum",),
    "optima": ("pytoulbar2",),
    "counts": ("sesum", "pyganak"),
    "coverage": (),
    "dualities": (),
    "propagation": ("quimb", "pgmax", "ldpc"),
    "loops": ("quimb",),
    "slices": ("cotengra",),
    "clusters": (),
    "circuits": ("klaycircuits", "pysdd", "libcirkit"),
    "pictures": ("quimb",),
}
"""The module of each suite, with the distribution names of its peers."""

type Cell = str | bool | int | float | None
"""A value in a row. `None` means a failure, or a measurement that does not apply."""
type Cells = dict[str, Cell]
type Tables = dict[str, list[Cells]]


class Row(NamedTuple):
    """The measurements of one case. A suite yields the rows of each table consecutively."""

    table_name: str
    cells: Cells


class Record(TypedDict):
    """One complete run of a suite, with its provenance."""

    date: str
    machine: str
    python: str
    nfg: str
    packages: dict[str, str]
    tables: Tables


def create_row(table_name: str, case: str, **cells: Cell) -> Row:
    """Return a row with floats rounded to four digits, and `None` for those that are not finite."""
    for column, value in cells.items():
        if isinstance(value, float):
            cells[column] = float(f"{value:.4g}") if math.isfinite(value) else None
    return Row(table_name, {"case": case, **cells})


def as_time_cells(**seconds: float) -> Cells:
    """Return a `<name>_ms` cell for each named time in `seconds`."""
    return {f"{name}_ms": 1000.0 * value for name, value in seconds.items()}


def round_significant(value: float, digit_count: int = 3) -> str:
    """Return `value` as text, with `digit_count` significant digits and thousands separators."""
    return f"{float(f'{value:.{digit_count}g}'):,.12g}"


def format_cell(value: Cell) -> str:
    """Return `value` as text, with a dash for `None`."""
    match value:
        case None:
            return "-"
        case bool() | str():
            return str(value)
        case int():
            return f"{value:,}"
    return round_significant(value, 4)


def format_row(values: Iterable[Cell]) -> str:
    """Return `values` as a row of a Markdown table."""
    return f"| {' | '.join(map(format_cell, values))} |"


def format_header(columns: Iterable[str], text_column_count: int = 1) -> str:
    """Return a Markdown table header. Columns after `text_column_count` are right-aligned."""
    names = list(columns)
    alignments = ["---" if index < text_column_count else "---:" for index in range(len(names))]
    return f"{format_row(names)}\n{format_row(alignments)}"


def describe_machine() -> str:
    """Return the number of usable cores, the processor and the operating system."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, {platform.system()}"


def find_version(distribution: str) -> str:
    """Return the version of `distribution`, or an empty string if it is not installed."""
    python = os.environ.get("PGMAX_PYTHON") if distribution == "pgmax" else None
    code = f"from importlib.metadata import version; print(version({distribution!r}))"
    result = subprocess.run([python or sys.executable, "-c", code], capture_output=True, text=True)
    return result.stdout.strip()


def load_records(path: Path = RESULTS_PATH) -> dict[str, Record]:
    """Return the record of each suite in the file `path`."""
    return json.loads(path.read_text(encoding="utf-8"))


def write_records(records: dict[str, Record], path: Path = RESULTS_PATH) -> None:
    """Write `records` to `path` as JSON, with one row on each line."""
    text = json.dumps({name: records[name] for name in SUITES if name in records}, indent=1)
    text = re.sub(r"\{\n[^{}]*\}", lambda match: json.dumps(json.loads(match[0])), text)
    path.write_text(f"{text}\n", encoding="utf-8")


def save_record(suite_name: str, tables: Tables, path: Path = RESULTS_PATH) -> None:
    """Replace the record of `suite_name` in `path` by `tables` and the current environment."""
    versions = {name: find_version(name) for name in ("numpy", "numba", *SUITES[suite_name])}
    record = Record(
        date=datetime.date.today().isoformat(),
        machine=describe_machine(),
        python=platform.python_version(),
        nfg=find_version("nfg"),
        packages={name: version for name, version in versions.items() if version},
        tables=tables,
    )
    write_records(load_records(path) | {suite_name: record}, path)
