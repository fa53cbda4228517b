"""Sliced contraction, the cost of sliced plans, and PyTorch tensors, against cotengra."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cotengra
import numpy as np
from cotengra import ContractionTree

import bridges
import nfg
from benchmarks.harness import (
    Solver,
    SolverFactory,
    measure_peak_megabytes,
    run_isolated,
    time_solver,
    validate_timing,
)
from benchmarks.problems import (
    EinsumProblem,
    build_grid,
    condition_model,
    find_models,
    read_network,
    read_uai_evidence,
)
from benchmarks.records import Row, as_time_cells, create_row

SEARCH_SECONDS = 60.0
MAX_TENSOR_SIZE = 2**30


def find_greedy_tree(problem: EinsumProblem, max_size: int) -> ContractionTree:
    tree = cotengra.RandomGreedyOptimizer(128, parallel="threads").search(*problem)
    return tree.slice_and_reconfigure(target_size=max_size, minimize="combo")


def find_hyper_tree(problem: EinsumProblem, max_size: int, seconds: float) -> ContractionTree:
    """Slice only the best tree, which leaves time for far more trials than slicing each one."""
    options = {"max_time": 2 * seconds / 3, "max_repeats": 10**6, "parallel": 2}
    tree = cotengra.HyperOptimizer(["kahypar"], **options).search(*problem)
    return tree.subtree_reconfigure().slice_and_reconfigure(target_size=max_size)


def find_tempered_tree(problem: EinsumProblem, max_size: int, seconds: float) -> ContractionTree:
    """Run a greedy search for a tenth of `seconds`, and then parallel tempering."""
    start_time, optimizer = time.time(), cotengra.RandomGreedyOptimizer(parallel="threads")
    while time.time() < start_time + seconds / 10:
        tree = optimizer.search(*problem)
    options = {"tsteps": 1000, "num_trees": 2, "max_time": 0.9 * seconds, "parallel": 2}
    return tree.parallel_temper(target_size=max_size, **options).slice(target_size=max_size)


def to_cotengra_tree(problem: EinsumProblem, plan: nfg.Plan) -> ContractionTree:
    tree = ContractionTree.from_path(*problem, path=plan.path)
    for label in plan.sliced_labels:
        tree.remove_ind_(label)
    return tree


def create_nfg_solver(
    problem: EinsumProblem, arrays: list[np.ndarray], memory_limit: float | None
) -> Solver:
    """Return a solver that builds the graph and plans on each call."""
    factors = list(zip(arrays, problem.inputs, strict=True))
    return lambda: nfg.contract(nfg.NFG.from_factors(factors, problem.output), memory=memory_limit)


def compare_sliced_times(name: str, problem: EinsumProblem, arrays: list[np.ndarray]) -> Row:
    """Return the times under a sixteenth of the memory of the unsliced plan."""
    unsliced_plan = nfg.plan(*problem, seconds=1)
    memory_limit, max_size = unsliced_plan.peak_memory / 16, int(unsliced_plan.largest_tensor) // 16
    is_correct = partial(np.allclose, unsliced_plan.contract(arrays), rtol=1e-9, atol=0)

    def measure_seconds(factory: SolverFactory) -> float:
        return validate_timing(time_solver(factory), is_correct)

    def time_cotengra(find_tree: Callable[..., ContractionTree]) -> float:
        return measure_seconds(lambda: lambda: find_tree(problem, max_size).contract(arrays))

    sliced_factory = partial(create_nfg_solver, problem, arrays, memory_limit)
    tree = to_cotengra_tree(problem, nfg.plan(*problem, seconds=1, memory=memory_limit))
    peer_planners = find_greedy_tree, partial(find_tempered_tree, seconds=2)
    times = {
        "nfg_unsliced": measure_seconds(partial(create_nfg_solver, problem, arrays, None)),
        "nfg": measure_seconds(sliced_factory),
        "cotengra": min(map(time_cotengra, peer_planners)),
        "cotengra_same_plan": measure_seconds(lambda: partial(tree.contract, arrays)),
    }
    return create_row(
        "contraction",
        name,
        limit_mb=memory_limit / 1e6,
        peak_mb=measure_peak_megabytes(sliced_factory),
        **as_time_cells(**times),
        speedup=times["cotengra"] / times["nfg"],
        same_plan_speedup=times["cotengra_same_plan"] / times["nfg"],
    )


def simplify_network(problem: EinsumProblem) -> EinsumProblem:
    """Merge small tensors into their neighbors, as quimb does before it calls cotengra."""
    import quimb.tensor

    tensors = map(quimb.tensor.Tensor, map(np.ones, problem.shapes), map(tuple, problem.inputs))
    merged = quimb.tensor.TensorNetwork(tensors).rank_simplify(problem.output, equalize_norms=1.0)
    return EinsumProblem.from_labels(*merged.get_inputs_output_size_dict(problem.output))


def find_nfg_tree(problem: EinsumProblem) -> ContractionTree:
    """Plan within the bytes of under three maximal tensors, which excludes any twice as large."""
    memory_limit = 8 * 2.99 * MAX_TENSOR_SIZE
    plan = nfg.plan(*problem, seconds=SEARCH_SECONDS, minimize="flops", memory=memory_limit)
    return to_cotengra_tree(problem, plan)


def measure_log2_cost(find_tree: Callable[[], ContractionTree]) -> float:
    """Return log2 of the multiply-adds of all slices, as cotengra computes them."""

    def compute_log2_cost() -> float:
        tree = find_tree()
        is_valid = tree.max_size() <= MAX_TENSOR_SIZE
        return math.log2(tree.contraction_cost()) if is_valid else math.inf

    return run_isolated(compute_log2_cost, 2 * SEARCH_SECONDS) or math.inf


def compare_sliced_costs(name: str, problem: EinsumProblem) -> Row:
    """Return the cost of each planner's tree after `SEARCH_SECONDS`."""
    peer_arguments = simplify_network(problem), MAX_TENSOR_SIZE, SEARCH_SECONDS
    planners = {
        "nfg": partial(find_nfg_tree, problem),
        "cotengra_hyper": partial(find_hyper_tree, *peer_arguments),
        "cotengra_tempering": partial(find_tempered_tree, *peer_arguments),
    }
    costs = {f"{key}_log2_cost": measure_log2_cost(planner) for key, planner in planners.items()}
    nfg_cost, *peer_costs = costs.values()
    return create_row("costs", name, **costs, cost_ratio=2 ** (min(peer_costs) - nfg_cost))


def time_torch_contraction(problem: EinsumProblem, device: str) -> tuple[int, float, float]:
    """Return log2 of the largest tensor, and the seconds of nfg and cotengra on the same path."""
    import torch

    plan = nfg.plan(*problem, seconds=2)
    tensors = [torch.tensor(array, device=device) for array in problem.generate_arrays()]
    expression = cotengra.einsum_expression(problem.equation, *problem.shapes, optimize=plan.path)
    answers, times = [], []
    for contract in partial(plan.contract, tensors), partial(expression, *tensors):
        min_seconds = math.inf
        for _ in range(4):
            start_time, answer = time.perf_counter(), contract().item()  # `item` synchronizes.
            min_seconds = min(min_seconds, time.perf_counter() - start_time)
        answers.append(answer)
        times.append(min_seconds)
    assert math.isclose(*answers, rel_tol=1e-9), f"nfg and cotengra disagree: {answers}"
    return round(math.log2(plan.largest_tensor)), times[0], times[1]


def compare_torch_times(case: str, problem: EinsumProblem, device: str) -> Row:
    result = run_isolated(partial(time_torch_contraction, problem, device), 600)
    log2_largest_tensor, nfg_seconds, peer_seconds = result or [math.inf] * 3
    return create_row(
        "torch",
        case,
        log2_largest_tensor=log2_largest_tensor,
        **as_time_cells(nfg=nfg_seconds, cotengra=peer_seconds),
        speedup=peer_seconds / nfg_seconds,
    )


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield the rows that `match` selects, as part of "sixteenth CASE", "torch CASE" or a case."""
    sys.setrecursionlimit(100_000)  # cotengra traverses deep trees recursively.
    networks = {name: read_network(data_directory, name) for name in ("rg3", "surfacecode_d13")}
    inputs = {name: (problem, problem.generate_arrays()) for name, problem in networks.items()}
    for name, path, reference in find_models(data_directory, "uai", "log10_z", "Grids_15"):
        evidence = read_uai_evidence(data_directory, reference)
        inputs[name] = condition_model(bridges.read(path), evidence)[:2]
    for name, (problem, arrays) in inputs.items():
        if match in f"sixteenth {name}":
            yield compare_sliced_times(name, problem, arrays)
    if match in (name := "sycamore_53_20_0"):
        yield compare_sliced_costs(name, read_network(data_directory, name))
    grid_sides = {"cpu": (21, 23)} | ({"cuda": (28, 29, 30)} if run_isolated(has_gpu, 60) else {})
    for device, sides in grid_sides.items():
        grids = {f"grid {side} x {side}": build_grid(side, side) for side in sides}
        for name, problem in (networks | grids).items():
            if match in f"torch {name}, {device}":
                yield compare_torch_times(f"{name}, {device}", problem, device)
