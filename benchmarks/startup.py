"""Start-up time of new processes."""

import compileall
import tempfile
from collections.abc import Iterator
from pathlib import Path

import bridges
import nfg
from benchmarks.harness import time_process
from benchmarks.records import Row, create_row


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each command whose name contains `match`."""
    for package in nfg, bridges:  # An installation also compiles the bytecode.
        compileall.compile_dir(package.__path__[0], quiet=1)
    for code in "import numpy", "import nfg", "from nfg import *":
        if match in (case := f"`python -c '{code}'`"):
            yield create_row("commands", case, seconds=time_process("-c", code))
    model_path = data_directory / "models" / "uai" / "Grids_15.uai"
    with tempfile.TemporaryDirectory() as cache_directory:

        def time_command(model: object, repeat_count: int) -> float:
            arguments = "-m", "bridges", "contract", model
            return time_process(
                *arguments, repeat_count=repeat_count, NUMBA_CACHE_DIR=cache_directory
            )

        if match in (case := "`nfg contract example:ising`, empty kernel cache"):
            yield create_row("commands", case, seconds=time_command("example:ising", 9))
        if match in (command := "`nfg contract Grids_15.uai`"):
            for cache_state, repeat_count in ("empty", 1), ("warm", 9):
                seconds = time_command(model_path, repeat_count)
                case = f"{command}, {cache_state} kernel cache"
                yield create_row("commands", case, seconds=seconds)
