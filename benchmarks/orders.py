"""The cost of the contraction path after a fixed search time, as cotengra computes it."""

import math
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cotengra
import sesum

import nfg
from benchmarks.harness import run_isolated
from benchmarks.problems import ContractionPath, EinsumProblem, read_network
from benchmarks.records import Row, create_row

SEARCH_SECONDS = 3.0


def find_nfg_path(problem: EinsumProblem) -> ContractionPath:
    return nfg.plan(*problem, seconds=SEARCH_SECONDS, minimize="flops").path


def find_sesum_path(algorithm: str, problem: EinsumProblem) -> ContractionPath:
    options = {"minimize": "flops", "max_repeats": 0, "max_time": SEARCH_SECONDS}
    return sesum.compute_path(problem.equation, *problem.shapes, algorithm=algorithm, **options)[0]


def find_hyper_path(problem: EinsumProblem) -> ContractionPath:
    return cotengra.HyperOptimizer(max_time=SEARCH_SECONDS, max_repeats=10**6, parallel=2)(*problem)


def find_random_greedy_path(problem: EinsumProblem) -> ContractionPath:
    deadline = time.time() + SEARCH_SECONDS
    optimizer = cotengra.RandomGreedyOptimizer(parallel="threads")
    while time.time() < deadline:
        path = optimizer(*problem)
    return path


PLANNERS = {
    "nfg": find_nfg_path,
    "sesum_greedy": partial(find_sesum_path, "greedy"),
    "sesum_kahypar": partial(find_sesum_path, "kahypar"),
    "cotengra_hyper": find_hyper_path,
    "cotengra_random_greedy": find_random_greedy_path,
}


def compute_log2_cost(problem: EinsumProblem, path: ContractionPath | None) -> float:
    """Return log2 of the multiply-adds of `path`, or infinity if the search failed."""
    if path is None:
        return math.inf
    return math.log2(cotengra.ContractionTree.from_path(*problem, path=path).contraction_cost())


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each network whose name contains `match`."""
    names = sorted(path.stem for path in (data_directory / "networks").glob("*.json"))
    for name in (name for name in names if match in name):
        problem, costs = read_network(data_directory, name), {}
        for planner, find_path in PLANNERS.items():
            path = run_isolated(partial(find_path, problem), 60)
            costs[f"{planner}_log2_cost"] = compute_log2_cost(problem, path)
        nfg_cost, *peer_costs = costs.values()
        yield create_row("costs", name, **costs, cost_ratio=2 ** (min(peer_costs) - nfg_cost))
