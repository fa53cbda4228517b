"""Belief propagation: the time of a sweep, decoding, and growth to a million edges.

PGMax is included if the environment variable `PGMAX_PYTHON` names an interpreter that has it.
"""

import json
import math
import os
import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import quimb.tensor as qtn
from quimb.tensor.belief_propagation import HD1BP, HV1BP
from quimb.tensor.belief_propagation.bp_common import compute_all_index_marginals_from_messages

import bridges
import nfg
from benchmarks.decoding import measure_decoding
from benchmarks.harness import PeerObject, run_isolated
from benchmarks.problems import condition_model, find_models, read_uai_evidence
from benchmarks.records import Row, as_time_cells, create_row
from benchmarks.sweep_time import SHORT_SWEEP_COUNT, measure_sweep_seconds
from nfg import codes, lattices
from nfg.propagation import belief_propagation
from nfg.transforms.normal import as_weights

type Schedule = Literal["sequential", "parallel"]


def build_spin_glass(side: int) -> nfg.NFG:
    """Return an Ising model on a `side` x `side` grid, with random couplings and fields."""
    rng = np.random.default_rng(0)
    couplings, fields = rng.normal(0, 0.5, 2 * side * (side - 1)), rng.normal(0, 0.3, side**2)
    return lattices.ising(lattices.grid(side, side), couplings, fields)


def simplify_model(graph: nfg.NFG, evidence: dict[int, int]) -> nfg.NFG:
    """Return `graph` on the variables 0, 1, ..., so that all libraries send the same messages.

    `evidence` is sliced away, and each unary table is multiplied into an adjacent factor.
    """
    problem, arrays, _ = condition_model(graph, evidence)
    indices, unary_tables, factors = {}, {}, []
    for table, term in zip(arrays, problem.inputs, strict=True):
        if len(term) == 1:
            unary_tables[term] = unary_tables.get(term, 1) * table
    for table, term in zip(arrays, problem.inputs, strict=True):
        if len(term) > 1:
            for axis, label in enumerate(term):
                np.moveaxis(table, axis, -1)[...] *= unary_tables.pop(label, 1)
            factors.append((table, [indices.setdefault(label, len(indices)) for label in term]))
    return nfg.NFG.from_factors(factors)


def load_models(data_directory: Path, match: str) -> Iterator[tuple[str, nfg.NFG]]:
    if match in (name := "Ising 300 x 300"):
        yield name, simplify_model(as_weights(build_spin_glass(300)), {})
    for name, path, reference in find_models(data_directory, "uai", "marginals", match):
        yield name, simplify_model(bridges.read(path), read_uai_evidence(data_directory, reference))


def time_nfg_sweep(graph: nfg.NFG, schedule: Schedule) -> float:
    """Return the seconds of a damped sweep. Damping costs time, but prevents early termination."""
    propagate = partial(belief_propagation, graph, schedule=schedule, damping=0.8, tolerance=0)
    measure = partial(measure_sweep_seconds, lambda limit: len(propagate(sweeps=limit).residuals))
    return run_isolated(measure, 120) or math.inf


def time_quimb_sweep(graph: nfg.NFG, expected: np.ndarray) -> float:
    """Return the minimum seconds of a sweep of `HV1BP`, with and without threads, and `HD1BP`.

    `HV1BP` requires equal state counts, so its tables are padded with zeros.
    """
    max_size, sizes = graph.sizes.max(), dict(zip(graph.variables, graph.sizes, strict=True))

    def pad_table(table: np.ndarray) -> np.ndarray:
        return np.pad(table, [(0, max_size - size) for size in table.shape])

    def time_engine(create_engine: Callable[..., PeerObject], is_padded: bool) -> float:
        network = qtn.TensorNetwork(
            qtn.Tensor(pad_table(table) if is_padded else np.array(table), map(str, scope))
            for table, scope in graph.factors
        )
        engine, times = create_engine(network), []
        for _ in range(SHORT_SWEEP_COUNT):
            engine.iterate(tol=0)
        messages = engine.get_messages_dense() if is_padded else engine.messages
        marginals = compute_all_index_marginals_from_messages(network, messages)
        beliefs = [marginals[str(index)][: sizes[index]] for index in range(len(sizes))]
        while len(times) < 3 or sum(times) < 0.2:
            start_time = time.perf_counter()
            engine.iterate(tol=0)
            times.append(time.perf_counter() - start_time)
        return min(times) if np.allclose(np.concatenate(beliefs), expected, atol=1e-6) else math.inf

    options, engines = {"smudge_factor": 1e-200, "normalize": "L1"}, []
    padded_entry_count = (float(max_size) ** np.diff(graph.starts)).sum()
    if padded_entry_count < 1e7:
        engines += [(partial(HV1BP, thread_pool=pool, **options), True) for pool in (False, 2)]
    if graph.sizes.min() < max_size:
        engines.append((partial(HD1BP, update="parallel", messages=np.ones, **options), False))
    return min(run_isolated(partial(time_engine, *engine), 60) or math.inf for engine in engines)


def time_pgmax_sweep(graph: nfg.NFG, expected: np.ndarray) -> float:
    """Return the seconds of a sweep, or infinity if `PGMAX_PYTHON` is not set."""
    if not (python := os.environ.get("PGMAX_PYTHON")):
        return math.inf
    tables, scopes = zip(*((table.tolist(), scope) for table, scope in graph.factors), strict=True)
    model = json.dumps({"sizes": graph.sizes.tolist(), "scopes": scopes, "tables": tables})
    command = [python, "-m", "benchmarks.pgmax_sweeps"]
    output = subprocess.check_output(command, input=model, text=True, cwd=Path(__file__).parents[1])
    seconds, beliefs = json.loads(output)
    return seconds if np.allclose(beliefs, expected, atol=1e-3) else math.inf


def compare_sweeps(name: str, graph: nfg.NFG) -> Row:
    """Return the sweep times on `graph`. The peers' beliefs must equal nfg's."""
    result = belief_propagation(graph, schedule="parallel", sweeps=SHORT_SWEEP_COUNT, tolerance=0)
    expected = np.concatenate([*result.last.beliefs.values()])
    times = {
        "nfg": time_nfg_sweep(graph, "parallel"),
        "nfg_sequential": time_nfg_sweep(graph, "sequential"),
        "quimb": time_quimb_sweep(graph, expected),
        "pgmax": time_pgmax_sweep(graph, expected),
    }
    speedups = {f"{peer}_speedup": times[peer] / times["nfg"] for peer in ("quimb", "pgmax")}
    return create_row("sweep", name, **as_time_cells(**times), **speedups)


def time_spin_glass(side: int, schedule: Schedule) -> tuple[int, float, float]:
    """Return the edge count, the seconds of construction and 100 sweeps, and the peak RSS in MB."""
    times = []
    for _ in range(3):
        start_time, graph = time.perf_counter(), build_spin_glass(side)
        result = belief_propagation(graph, schedule=schedule, tolerance=0, sweeps=100)
        times.append(time.perf_counter() - start_time)
        assert len(result.residuals) == 100
        edge_count = len(graph.edges)
        del graph, result
    return edge_count, min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def measure_growth(schedule: Schedule) -> Iterator[Row]:
    """Yield the rows of `schedule` on about 100,000 and 1,000,000 edges."""
    results = {
        side: run_isolated(partial(time_spin_glass, side, schedule), 120) for side in (142, 448)
    }
    for side, (edge_count, seconds, peak_mb) in results.items():
        yield create_row(
            "growth",
            f"{schedule}, {side} x {side}",
            edge_count=edge_count,
            **as_time_cells(nfg=seconds),
            peak_mb=peak_mb,
            time_ratio=seconds / results[142][1],
        )


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield the rows that `match` selects."""
    for sizes in [2, 2], [2, 3]:  # Load the kernels before any fork.
        belief_propagation(nfg.NFG.from_factors([(np.ones(sizes), "ab")] * 10**4))
    codes.decode_iteratively(nfg.LinearCode(checks=[[1, 1]]), np.ones((16, 2, 2)))
    for schedule in "sequential", "parallel":
        if match in f"a million edges, {schedule}":
            yield from measure_growth(schedule)
    yield from measure_decoding(data_directory, match)
    for name, graph in load_models(data_directory, match):
        yield compare_sweeps(name, graph)
