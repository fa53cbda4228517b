"""Bayesian networks, against pyAgrum's `LazyPropagation`."""

import gzip
import math
import tempfile
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyagrum

import bridges
import nfg
from benchmarks.harness import PeerObject, Solver, SolverFactory, time_solver, validate_timing
from benchmarks.problems import find_models, list_factors
from benchmarks.records import Cells, Row, as_time_cells, create_row

ROW_COUNT = 10_000
PEER_ROW_COUNT = 100
"""pyAgrum evaluates this prefix of a batch on one inference object, and its time is scaled up."""

type Batch = dict[Hashable, np.ndarray]


def to_pyagrum(graph: nfg.NFG) -> PeerObject:
    """Return `graph` as a `BayesNet`. pyAgrum cannot read every public file itself."""
    network = pyagrum.BayesNet()
    for name, states in graph.states.items():
        network.add(pyagrum.LabelizedVariable(name, name, list(states)))
    for table, (*parents, child) in list_factors(graph):
        for parent in reversed(parents):
            network.addArc(parent, child)
        network.cpt(child).fillWith(table.ravel().tolist())
    return network


def compute_posteriors(inference: PeerObject, graph: nfg.NFG) -> list[np.ndarray]:
    inference.makeInference()
    return [inference.posterior(name).toarray() for name in graph.variables]


def create_nfg_solver(path: Path, evidence: dict[str, str]) -> Solver:
    graph = bridges.read(path)
    return lambda: [*nfg.marginals(graph, evidence).values()]


def create_pyagrum_solver(path: Path, evidence: dict[str, str], thread_count: int) -> Solver:
    network = to_pyagrum(graph := bridges.read(path))
    pyagrum.setNumberOfThreads(thread_count)

    def compute_marginals() -> list[np.ndarray]:
        inference = pyagrum.LazyPropagation(network)
        inference.setEvidence(evidence)
        return compute_posteriors(inference, graph)

    return compute_marginals


def create_nfg_batch_solver(path: Path, batch: Batch, query: str) -> Solver:
    graph = bridges.read(path)
    if query == "marginals":
        return lambda: [array[:PEER_ROW_COUNT] for array in nfg.marginals(graph, batch).values()]
    return lambda: [nfg.log_partition(graph, batch)[:PEER_ROW_COUNT]]


def create_pyagrum_batch_solver(path: Path, batch: Batch, query: str, thread_count: int) -> Solver:
    network = to_pyagrum(graph := bridges.read(path))
    pyagrum.setNumberOfThreads(thread_count)
    rows = [
        {name: int(states[index]) for name, states in batch.items() if states[index] >= 0}
        for index in range(PEER_ROW_COUNT)
    ]

    def evaluate_rows() -> list[np.ndarray]:
        inference, results = pyagrum.LazyPropagation(network), []
        for evidence in rows:
            inference.setEvidence(evidence)
            if query == "marginals":
                results.append(compute_posteriors(inference, graph))
            else:
                results.append([math.log(inference.evidenceProbability())])
        return [np.array(column) for column in zip(*results, strict=True)]

    return evaluate_rows


def build_cells(nfg_seconds: float, peer_seconds: float) -> Cells:
    cells = as_time_cells(nfg=nfg_seconds, pyagrum=peer_seconds)
    return cells | {"speedup": peer_seconds / nfg_seconds}


def compare_solvers(
    nfg_factory: SolverFactory, peer_factory: Callable[[int], Solver], peer_scale: float = 1
) -> Cells:
    """Time nfg, and pyAgrum on one thread and on two. pyAgrum's answer must equal nfg's."""
    timing = time_solver(nfg_factory)

    def is_correct(answer: list[np.ndarray]) -> bool:
        return all(map(partial(np.allclose, atol=1e-5), answer, timing.answer))

    peer_seconds = min(
        validate_timing(time_solver(partial(peer_factory, thread_count), 45), is_correct)
        for thread_count in (1, 2)
    )
    return build_cells(timing.seconds, peer_scale * peer_seconds)


def measure_batches(name: str, path: Path, query: str) -> Iterator[Row]:
    """Yield the rows of `query` on samples of the leaves, without and with missing values."""
    graph, rng = bridges.read(path), np.random.default_rng(0)
    parents = {parent for _, scope in list_factors(graph) for parent in scope[:-1]}
    samples = nfg.sample(graph, ROW_COUNT, seed=0)
    complete = {leaf: states for leaf, states in samples.items() if leaf not in parents}
    incomplete = {
        leaf: np.where(rng.random(ROW_COUNT) < 0.1, -1, states) for leaf, states in complete.items()
    }
    for case, batch in (name, complete), (f"{name}, cells missing", incomplete):
        cells = compare_solvers(
            partial(create_nfg_batch_solver, path, batch, query),
            partial(create_pyagrum_batch_solver, path, batch, query),
            ROW_COUNT / PEER_ROW_COUNT,
        )
        yield create_row(f"batch_{query}", case, **cells)


def measure_parsing(path: Path) -> Cells:
    nfg_timing = time_solver(lambda: lambda: len(bridges.read(path).sizes))
    peer_timing = time_solver(lambda: lambda: pyagrum.loadBN(str(path)).size())
    return build_cells(nfg_timing.seconds, peer_timing.seconds)


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield the rows of each network whose name contains `match`."""
    with tempfile.TemporaryDirectory() as directory:
        paths, reference_evidence = {}, {}
        for name, source, reference in find_models(data_directory, "bif", "evidence", match):
            content, paths[name] = source.read_bytes(), Path(directory, f"{name}.bif")
            paths[name].write_bytes(gzip.decompress(content) if source.suffix == ".gz" else content)
            reference_evidence[name] = reference["evidence"]
        for table_name in "posterior_marginals", "prior_marginals":
            for name, path in paths.items():
                evidence = reference_evidence[name] if table_name == "posterior_marginals" else {}
                cells = compare_solvers(
                    partial(create_nfg_solver, path, evidence),
                    partial(create_pyagrum_solver, path, evidence),
                )
                yield create_row(table_name, name, **cells)
        for query in "log_z", "marginals":
            for name in sorted(paths.keys() & {"alarm", "hailfinder", "pathfinder"}):
                yield from measure_batches(name, paths[name], query)
        for name in sorted(paths.keys() & {"munin", "pathfinder"}):
            yield create_row("parsing", name, **measure_parsing(paths[name]))
