"""log Z of UAI models from tables in memory, planning included."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cotengra
import numpy as np
import opt_einsum
import pyagrum
import sesum

import bridges
import nfg
from benchmarks.harness import Solver, time_solver, validate_timing
from benchmarks.problems import (
    EinsumProblem,
    condition_model,
    find_models,
    list_factors,
    read_uai_evidence,
)
from benchmarks.records import Row, as_time_cells, create_row

PEER_TIMEOUT = 10


def compute_log(z: float) -> float:
    """Return the natural logarithm of `z`, or -inf if it is zero."""
    return math.log(z) if z else -math.inf


def create_nfg_solver(graph: nfg.NFG, evidence: dict[int, int]) -> Solver:
    """Return a solver that builds the graph from the raw tables on each call."""
    factors, sizes = list_factors(graph), dict(enumerate(graph.sizes.tolist()))
    isolated_sizes = {name: sizes[name] for name in sizes.keys() - graph.port_variables.tolist()}
    return lambda: nfg.log_partition(nfg.NFG.from_factors(factors, sizes=isolated_sizes), evidence)


def create_sesum_solver(
    problem: EinsumProblem, arrays: list[np.ndarray], **options: object
) -> Solver:
    """Return a solver that searches for a path with `options` on each call."""
    equation = problem.equation

    def compute_log_z() -> float:
        path, _, _ = sesum.compute_path(equation, *arrays, **options)
        return compute_log(sesum.sesum(equation, *arrays, path=path))

    return compute_log_z


def create_cotengra_solver(
    problem: EinsumProblem, arrays: list[np.ndarray], optimize: str
) -> Solver:
    """Return a solver with cotengra's caches disabled, since they would exclude planning."""

    def compute_log_z() -> float:
        mantissa, exponent = cotengra.array_contract(
            arrays,
            problem.inputs,
            (),
            optimize=cotengra.AutoOptimizer(cache=False) if optimize == "auto" else optimize,
            strip_exponent=True,
            cache_expression=False,
        )
        return compute_log(mantissa) + exponent * math.log(10)

    return compute_log_z


def create_opt_einsum_solver(problem: EinsumProblem, arrays: list[np.ndarray]) -> Solver:
    """Return a solver with opt_einsum's default settings."""
    equation = problem.equation
    return lambda: compute_log(opt_einsum.contract(equation, *arrays))


def create_pyagrum_solver(problem: EinsumProblem, arrays: list[np.ndarray]) -> Solver:
    """Return a solver for the probability of evidence, with an observed child for each factor."""
    network = pyagrum.BayesNet()
    nodes = {label: network.add(f"x{ord(label)}", size) for label, size in problem.sizes.items()}
    for node in nodes.values():
        network.cpt(node).fillWith(1).normalize()
    children = [network.add(f"f{index}", 2) for index in range(len(arrays))]
    for child, term, table in zip(children, problem.inputs, arrays, strict=True):
        for label in reversed(term):
            network.addArc(nodes[label], child)
        network.cpt(child).fillWith(np.stack([table, 1 - table], -1).ravel().tolist())

    def compute_log_z() -> float:
        inference = pyagrum.LazyPropagation(network)
        inference.setEvidence(dict.fromkeys(children, 0))
        log_state_count = sum(map(math.log, problem.sizes.values()))
        return compute_log(inference.evidenceProbability()) + log_state_count

    return compute_log_z


PEERS: dict[str, list[Callable[..., Solver]]] = {
    "sesum": [
        partial(create_sesum_solver, **options)
        for options in ({}, {"minimize": "flops"}, {"max_repeats": 1})
    ],
    "cotengra": [
        partial(create_cotengra_solver, optimize=name)
        for name in ("auto", "greedy", "random-greedy")
    ],
    "opt_einsum": [create_opt_einsum_solver],
    "pyagrum": [create_pyagrum_solver],
}
"""The configurations of each peer, starting with its default."""


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each model whose name contains `match`."""
    is_close = partial(math.isclose, rel_tol=0, abs_tol=2e-8)
    for name, path, reference in find_models(data_directory, "uai", "log10_z", match):
        graph, evidence = bridges.read(path), read_uai_evidence(data_directory, reference)
        problem, arrays, log_scale = condition_model(graph, evidence)
        expected = float(reference["log10_z"]["value"]) * math.log(10)
        timing = time_solver(partial(create_nfg_solver, graph, evidence))
        nfg_seconds = validate_timing(timing, partial(is_close, expected))
        is_correct = partial(is_close, expected - log_scale)
        peer_times = {
            peer: [
                validate_timing(
                    time_solver(partial(factory, problem, arrays), PEER_TIMEOUT), is_correct
                )
                for factory in factories
            ]
            for peer, factories in PEERS.items()
        }
        min_times = {peer: min(times) for peer, times in peer_times.items()}
        yield create_row(
            "log_z",
            name,
            **as_time_cells(nfg=nfg_seconds, **min_times),
            speedup=min(min_times.values()) / nfg_seconds,
            default_cotengra_speedup=peer_times["cotengra"][0] / nfg_seconds,
        )
