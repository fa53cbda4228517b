"""Execution of one precomputed contraction path in each library."""

import math
from functools import partial

import cotengra
import numpy as np
import opt_einsum
import sesum

import nfg
from benchmarks.harness import Solver, time_interleaved, validate_timing
from benchmarks.problems import ContractionPath, EinsumProblem


def create_nfg_solver(problem: EinsumProblem, path: ContractionPath) -> Solver:
    return partial(nfg.plan(*problem, optimize=path).contract, problem.generate_arrays())


def create_sesum_solver(problem: EinsumProblem, path: ContractionPath) -> Solver:
    return partial(sesum.sesum, problem.equation, *problem.generate_arrays(), path=path)


def create_cotengra_solver(problem: EinsumProblem, path: ContractionPath) -> Solver:
    expression = cotengra.einsum_expression(problem.equation, *problem.shapes, optimize=path)
    return partial(expression, *problem.generate_arrays())


def create_opt_einsum_solver(problem: EinsumProblem, path: ContractionPath) -> Solver:
    expression = opt_einsum.contract_expression(problem.equation, *problem.shapes, optimize=path)
    return partial(expression, *problem.generate_arrays())


FACTORIES = {
    "nfg": create_nfg_solver,
    "sesum": create_sesum_solver,
    "cotengra": create_cotengra_solver,
    "opt_einsum": create_opt_einsum_solver,
}


def time_path(
    problem: EinsumProblem, path: ContractionPath, timeout: float = 60
) -> dict[str, float]:
    """Return the seconds of each library on `path`. At least one peer must confirm nfg's answer."""
    factories = [partial(factory, problem, path) for factory in FACTORIES.values()]
    timings = time_interleaved(factories, timeout)
    is_correct = partial(np.allclose, timings[0].answer, rtol=1e-9, atol=0)
    times = [validate_timing(timing, is_correct) for timing in timings]
    assert min(times[1:]) < math.inf, "no peer confirms nfg's answer"
    return dict(zip(FACTORIES, times, strict=True))


def compute_speedup(times: dict[str, float]) -> float:
    """Return the time of the fastest peer in `times`, divided by the time of nfg."""
    return min(seconds for name, seconds in times.items() if name != "nfg") / times["nfg"]
