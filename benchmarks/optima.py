"""The MAP assignment of UAI models of bounded width, planning included, against toulbar2."""

import lzma
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytoulbar2

import bridges
import nfg
from benchmarks.harness import Solver, Timing, run_isolated, time_solver, validate_timing
from benchmarks.problems import find_models, read_uai_evidence
from benchmarks.records import Row, as_time_cells, create_row

MAX_WIDTH = 24
PEER_TIMEOUT = 10.0

type Assignment = dict[int, int]


def create_nfg_solver(graph: nfg.NFG, evidence: Assignment) -> Solver:
    return lambda: nfg.best_configuration(graph, evidence).assignment


def run_toulbar2(path: Path, evidence: Assignment, vac: int) -> Timing:
    """Time a single solve, since a `CFN` is not reusable. `vac` enables virtual arc consistency."""
    problem = pytoulbar2.CFN(resolution=7, vac=vac)
    problem.Read(str(path))
    for variable, state in evidence.items():
        problem.Assign(variable, state)
    start_time = time.perf_counter()
    states = problem.Solve()[0]
    return Timing(time.perf_counter() - start_time, dict(enumerate(states)))


def time_toulbar2(
    source: Path, evidence: Assignment, is_correct: Callable[[Assignment], bool]
) -> float:
    """Return toulbar2's minimum time on `source`, at most `PEER_TIMEOUT`, or infinity on errors."""
    content, min_seconds = source.read_bytes(), math.inf
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.uai")
        path.write_bytes(lzma.decompress(content) if source.suffix == ".xz" else content)
        for vac in 0, 1:
            for _ in range(3):
                start_time, timeout = time.perf_counter(), min(min_seconds, PEER_TIMEOUT) + 2
                timing = run_isolated(partial(run_toulbar2, path, evidence, vac), timeout)
                if time.perf_counter() - start_time > PEER_TIMEOUT:
                    min_seconds = min(min_seconds, PEER_TIMEOUT)
                if not timing or not is_correct(timing.answer):
                    break
                min_seconds = min(min_seconds, timing.seconds)
    return min_seconds


def has_log10_weight(graph: nfg.NFG, expected: float, assignment: Assignment) -> bool:
    return math.isclose(nfg.log_partition(graph, assignment) / math.log(10), expected, abs_tol=1e-4)


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each satisfiable model whose name contains `match`."""
    for name, path, reference in find_models(data_directory, "uai", "log10_z", match):
        expected = reference["map_log10"]["value"]
        if reference["best_order_width"] > MAX_WIDTH or expected == "-inf":
            continue
        graph, evidence = bridges.read(path), read_uai_evidence(data_directory, reference)
        is_correct = partial(has_log10_weight, graph, expected)
        timing = time_solver(partial(create_nfg_solver, graph, evidence))
        nfg_seconds = validate_timing(timing, is_correct)
        peer_seconds = time_toulbar2(path, evidence, is_correct)
        yield create_row(
            "map",
            name,
            **as_time_cells(nfg=nfg_seconds, toulbar2=peer_seconds),
            speedup=peer_seconds / nfg_seconds,
            is_lower_bound=peer_seconds == PEER_TIMEOUT,
        )
