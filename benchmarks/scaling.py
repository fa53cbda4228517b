"""Time and memory from 10,000 factors to 100,000, graph construction and planning included."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import nfg
from benchmarks.harness import Solver, measure_peak_megabytes, time_solver, validate_timing
from benchmarks.records import Row, as_time_cells, create_row

FACTOR_COUNTS = 10**4, 10**5
TOPOLOGIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "chain": lambda children: children - 1,
    "random tree": lambda children: np.random.default_rng(0).integers(children),
    "star": np.zeros_like,
}
"""For each kind of tree, the function from child indices to parent indices."""


def create_solver(topology: str, factor_count: int) -> Solver:
    """Return a solver on conditional distributions, so that Z is the root's state count, 3."""
    children = np.arange(1, factor_count + 1)
    tables = np.random.default_rng(1).dirichlet(np.ones(3), (factor_count, 3))
    scopes = zip(TOPOLOGIES[topology](children).tolist(), children.tolist(), strict=True)
    factors = list(zip(tables, scopes, strict=True))
    return lambda: nfg.log_partition(nfg.NFG.from_factors(factors))


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each topology whose name contains `match`."""
    is_correct = partial(np.isclose, np.log(3))
    for topology in (name for name in TOPOLOGIES if match in name):
        factories = [partial(create_solver, topology, size) for size in FACTOR_COUNTS]
        small_seconds, large_seconds = (
            validate_timing(time_solver(factory), is_correct) for factory in factories
        )
        small_mb, large_mb = map(measure_peak_megabytes, factories)
        yield create_row(
            "growth",
            topology,
            **as_time_cells(small=small_seconds, large=large_seconds),
            time_ratio=large_seconds / small_seconds,
            small_mb=small_mb,
            large_mb=large_mb,
            memory_ratio=large_mb / small_mb,
        )
