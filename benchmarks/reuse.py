"""A reused plan on many small tensors, passed as a list of arrays."""

from collections.abc import Iterator
from pathlib import Path

import bridges
import nfg
from benchmarks.problems import EinsumProblem, build_grid, condition_model
from benchmarks.records import Row, as_time_cells, create_row
from benchmarks.replay import compute_speedup, time_path


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each network whose name contains `match`."""
    bonds = [(index, index + 1) for index in range(2000)]
    problems = {
        "grid 60 x 8": build_grid(60, 8),
        "grid 500 x 5": build_grid(500, 5),
        "chain, 4 states": EinsumProblem.from_labels(bonds, [0], dict.fromkeys(range(2001), 4)),
    }
    for name in "Promedus_13", "relational_3":
        graph = bridges.read(data_directory / "models" / "uai" / f"{name}.uai")
        problems[name] = condition_model(graph, {})[0]
    for name, problem in problems.items():
        if match in name:
            times = time_path(problem, nfg.plan(*problem, seconds=0.3).path)
            yield create_row(
                "contraction",
                name,
                tensor_count=len(problem.inputs),
                **as_time_cells(**times),
                speedup=compute_speedup(times),
            )
