"""Marginals and min-sum on a reused plan, relative to Z alone."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import sesum

import bridges
import nfg
from benchmarks.harness import Solver, SolverFactory, time_interleaved, validate_timing
from benchmarks.problems import Reference, condition_model, find_models, read_uai_evidence
from benchmarks.records import Cells, Row, as_time_cells, create_row
from nfg.execution.plan import get_plan_structure

MIN_BOUNDED_BYTES = 8e6
"""A model whose intermediate tensors exceed this size also runs under a memory limit."""


def create_max_plus_solver(graph: nfg.NFG, evidence: dict[int, int], library: str) -> Solver:
    """Return a solver of `library`. Both libraries get the same logarithms and the same path."""
    problem, arrays, log_scale = condition_model(graph, evidence)
    with np.errstate(divide="ignore"):
        log_arrays = [np.array(np.log(array)) for array in arrays]
    plan = nfg.plan(*problem)
    contract = partial(plan.contract, log_arrays, "max-sum")
    if library == "sesum":
        options = {"path": plan.path, "semiring": sesum.max_plus}
        contract = partial(sesum.sesum, problem.equation, *log_arrays, **options)
    return lambda: float(contract()) + log_scale


def measure_queries(graph: nfg.NFG, evidence: dict[int, int], reference: Reference) -> Cells:
    """Return the time of Z, and the time ratios of the other queries."""
    prepared = nfg.prepare(graph, evidence)
    log_z, log_max = (reference[key]["value"] * math.log(10) for key in ("log10_z", "map_log10"))
    expected_marginals = np.concatenate([*nfg.marginals(graph, evidence).values()])

    def bind_query(
        query: Callable[..., object], model: nfg.Prepared, **options: object
    ) -> SolverFactory:
        return lambda: partial(query, model, evidence=evidence, **options)

    def has_expected_marginals(marginals: dict[int, np.ndarray]) -> bool:
        return np.allclose(np.concatenate([*marginals.values()]), expected_marginals)

    is_log_z, is_log_max = partial(np.isclose, log_z), partial(np.isclose, log_max)
    cases = [
        (bind_query(nfg.log_partition, prepared), is_log_z),
        (bind_query(nfg.marginals, prepared), has_expected_marginals),
        (bind_query(nfg.contract, prepared, semiring="min-sum"), partial(np.isclose, -log_max)),
        (partial(create_max_plus_solver, graph, evidence, "nfg"), is_log_max),
        (partial(create_max_plus_solver, graph, evidence, "sesum"), is_log_max),
    ]
    intermediate_bytes = 8 * get_plan_structure(prepared.plan).tree.entry_counts.sum()
    if intermediate_bytes > MIN_BOUNDED_BYTES:
        memory_limit = max(intermediate_bytes / 2, 3 * prepared.plan.peak_memory)
        bounded = nfg.prepare(graph, evidence, memory=memory_limit)  # Its plan may differ.
        cases.append((bind_query(nfg.log_partition, bounded), is_log_z))
        cases.append((bind_query(nfg.marginals, bounded), has_expected_marginals))
    factories, validators = zip(*cases, strict=True)
    times = map(validate_timing, time_interleaved(factories), validators)
    z_seconds, marginal_seconds, min_sum_seconds, nfg_seconds, sesum_seconds, *bounded_times = times
    return as_time_cells(z=z_seconds) | {
        "marginals_ratio": marginal_seconds / z_seconds,
        "bounded_ratio": bounded_times[1] / bounded_times[0] if bounded_times else None,
        "min_sum_ratio": min_sum_seconds / z_seconds,
        "max_plus_speedup": sesum_seconds / nfg_seconds,
    }


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each model whose name contains `match`."""
    for name, path, reference in find_models(data_directory, "uai", "marginals", match):
        graph, evidence = bridges.read(path), read_uai_evidence(data_directory, reference)
        yield create_row("queries", name, **measure_queries(graph, evidence, reference))
