"""Large tensors, with the same contraction path in every library."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import sesum

import nfg
from benchmarks.harness import measure_peak_megabytes, run_isolated
from benchmarks.problems import ContractionPath, EinsumProblem, build_grid, read_network
from benchmarks.records import Row, as_time_cells, create_row
from benchmarks.replay import FACTORIES, compute_speedup, time_path

MAX_TENSOR_SIZE = 2**26


def find_nfg_path(problem: EinsumProblem) -> ContractionPath:
    return nfg.plan(*problem, seconds=1, minimize="flops").path


def find_sesum_path(problem: EinsumProblem) -> ContractionPath:
    options = {"max_repeats": 256, "minimize": "flops"}
    search = partial(sesum.compute_path, problem.equation, *problem.shapes, **options)
    return run_isolated(lambda: search()[0], 60)


def measure_path(case: str, problem: EinsumProblem, path: ContractionPath) -> Iterator[Row]:
    """Yield the row of `problem` on `path`, unless a tensor exceeds `MAX_TENSOR_SIZE`."""
    largest_tensor = nfg.plan(*problem, optimize=path).largest_tensor
    if largest_tensor <= MAX_TENSOR_SIZE:
        times = time_path(problem, path)
        yield create_row(
            "contraction",
            case,
            log2_largest_tensor=round(math.log2(largest_tensor)),
            **as_time_cells(**times),
            speedup=compute_speedup(times),
            nfg_mb=measure_peak_megabytes(partial(FACTORIES["nfg"], problem, path)),
            cotengra_mb=measure_peak_megabytes(partial(FACTORIES["cotengra"], problem, path)),
        )


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each network and path whose name contains `match`."""
    problems = {name: read_network(data_directory, name) for name in ("rg3", "surfacecode_d13")}
    problems |= {f"grid {side} x {side}": build_grid(side, side) for side in (21, 23, 25)}
    for name, problem in problems.items():
        for planner, find_path in ("nfg", find_nfg_path), ("sesum", find_sesum_path):
            if match in (case := f"{name}, {planner} path"):
                yield from measure_path(case, problem, find_path(problem))
