"""Every command, on generated files of 30, 3,000 and 30,000 factors, rows or samples."""

import contextlib
import gc
import io
import math
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import run_isolated, time_process
from benchmarks.records import Row, create_row
from bridges.cli import main
from nfg.lattices import grid

SMALL, MEDIUM, LARGE = SIZES = 30, 3000, 30_000
COMMANDS = """
contract N.uai
contract N.uai --evidence N.evid -o result
contract N.uai --method bp
contract N.uai --method loops
contract N.uai --method compressed
marginals N.uai -o result
marginals N.uai --method bp
marginals N.uai --method loops
map N.uai -o result
map N.uai --best 5
map N.uai --over 0 --over 5
count N.uai
sample N.uai
sample 30.uai -n N
sample 30.uai -n N -o samples.csv
likelihood N.uai N-wide.csv --header
likelihood 30.uai N-long.csv --header -o logs.csv
plan N.uai
verify N.uai
convert N.uai out.nfg
convert N.uai out.LG
convert N.uai out.jpc
draw N.uai out.png
draw N.uai out.svg --show dual
draw N.uai out.pdf --show plan
draw N.uai out.tikz --show convergence
contract N.jpc
marginals N.jpc
map N.jpc
count N.jpc
sample N.jpc
likelihood 30.jpc N-circuit.csv --header
plan N.jpc
verify N.jpc
convert N.jpc out.nfg --semantics fourier
draw N.jpc out.png
""".strip().splitlines()


def write_strip(path: str, factor_count: int) -> int:
    """Write a lattice three sites wide with random weights to `path`, and return its site count."""
    length = max(factor_count // 5, 2)
    bonds = [f"2 {3 * a + b} {3 * c + d}" for (a, b), (c, d) in grid(length, 3).edges]
    weights = np.random.default_rng(0).uniform(0.5, 1.5, (len(bonds), 4)).round(3)
    tables = (f"4 {' '.join(map(str, table))}" for table in weights.tolist())
    header = f"MARKOV {3 * length} {'2 ' * 3 * length}{len(bonds)}"
    Path(path).write_text("\n".join([header, *bonds, *tables]))
    return 3 * length


def write_input_files(size: int) -> None:
    """Write the inputs for N = `size`. The circuit has a few edges for each of N."""
    observed_sites = range(0, write_strip(f"{size}.uai", size), 3)
    observations = " ".join(f"{site} 1" for site in observed_sites)
    Path(f"{size}.evid").write_text(f"{len(observed_sites)} {observations}")
    write_strip("short.uai", size // 10)
    time_command("convert short.uai N.jpc", size)
    time_command("sample N.uai --seed 0 -o N-wide.csv", size)
    time_command("sample 30.uai -n N --seed 0 -o N-long.csv", size)
    time_command("sample 30.jpc -n N --seed 0 -o N-circuit.csv", size)


def build_arguments(command: str, size: int) -> list[str]:
    """Return the arguments of `command`, with N replaced by `size`."""
    return command.replace(" N", f" {size}").split()


def time_command(command: str, size: int) -> float:
    """Run `command` in this process, and return its seconds, or infinity if it fails."""
    gc.collect()
    start_time = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        exit_status = main(build_arguments(command, size))
    return math.inf if exit_status else time.perf_counter() - start_time


def measure_warm_times(command: str) -> list[float]:
    """Return the seconds of `command` at `MEDIUM`, at `LARGE`, and at `MEDIUM` with `--json`."""
    time_command(command, MEDIUM)
    calls = (command, MEDIUM), (command, LARGE), (f"{command} --json", MEDIUM)
    return [time_command(*call) for call in calls]


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each command that contains `match`."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for size in SIZES:
            write_input_files(size)
        for command in (command for command in COMMANDS if match in command):
            times = run_isolated(partial(measure_warm_times, command), 100) or [math.inf] * 3
            medium_seconds, large_seconds, json_seconds = times
            arguments = "-m", "bridges", *build_arguments(command, SMALL)
            yield create_row(
                "commands",
                f"`{command}`",
                small_cold_seconds=time_process(*arguments, repeat_count=1),
                medium_seconds=medium_seconds,
                large_seconds=large_seconds,
                time_ratio=large_seconds / medium_seconds,
                medium_json_seconds=json_seconds,
            )
