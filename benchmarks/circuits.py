"""Probabilistic circuits, against KLay, PySDD and cirkit."""

import json
import math
import resource
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import bridges
import circuits
import nfg
from benchmarks.circuit_peers import DenseCircuitParameters, create_klay_solver, create_pysdd_solver
from benchmarks.harness import run_isolated, time_process, time_solver, validate_timing
from benchmarks.problems import Reference
from benchmarks.records import Row, as_time_cells, create_row

ROW_COUNT = 1024
MIN_EDGE_COUNT = 10_000


def generate_batch(
    directory: Path, reference: Reference
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return a batch as a keyword argument for nfg, and as leaf vectors for the peers.

    A learned circuit gets rows of its data with a fifth of the values missing, and a formula gets
    random probabilities.
    """
    rng = np.random.default_rng(0)
    if "data" not in reference:
        probabilities = rng.uniform(0.05, 0.95, (ROW_COUNT, reference["variables"]))
        vectors = np.stack([1 - probabilities, probabilities], 2)
        return {"likelihoods": vectors}, vectors
    data = np.loadtxt(directory / reference["data"], int, delimiter=",")
    states = data[np.arange(ROW_COUNT) % len(data)]
    states[rng.random(states.shape) < 0.2] = -1
    return {"evidence": states}, np.stack([states != 1, states != 0], 2).astype(float)


def compare_evaluators(table_name: str, path: Path, directory: Path, reference: Reference) -> Row:
    """Return the time of nfg on the circuit `path`, and the minimum time of a peer that agrees."""
    circuit, (arguments, vectors) = bridges.read(path), generate_batch(directory, reference)
    if table_name == "single_row":
        arguments, vectors = {key: rows[0] for key, rows in arguments.items()}, vectors[:1]
    is_backward = table_name == "batch_marginals"
    query = nfg.marginals if is_backward else nfg.log_partition
    solve = partial(query, bridges.to_nfg(circuit), **arguments)
    solve()
    nfg_seconds, answer = time_solver(lambda: solve)
    if is_backward:
        answer = np.array([marginal[:, 1] for marginal in answer.values()]).T
    is_correct, peer_times = partial(np.allclose, answer, rtol=1e-9, atol=1e-9), []
    for backend, chunk_size in ("jax", 16), ("torch", 128):
        for semiring in "real", "log":  # The log semiring is slower, but has a greater range.
            options = {"backend": backend, "semiring": semiring, "chunk_size": chunk_size}
            factory = partial(
                create_klay_solver, path, circuit, vectors, is_backward=is_backward, **options
            )
            peer_times.append(validate_timing(time_solver(factory, 120), is_correct))
            if peer_times[-1] < math.inf:
                break
    if path.suffix == ".sdd" and len(vectors) == 1:
        timing = time_solver(partial(create_pysdd_solver, path, vectors[0]))
        peer_times.append(validate_timing(timing, is_correct))
    return create_row(
        table_name,
        path.name,
        edge_count=reference["edges"],
        **as_time_cells(nfg=nfg_seconds, peer=min(peer_times)),
        speedup=min(peer_times) / nfg_seconds,
    )


def measure_public_circuits(directory: Path, match: str) -> Iterator[Row]:
    """Yield the rows of the large circuits on binary variables whose names contain `match`."""
    references = json.loads((directory / "reference.json").read_text())["circuits"]
    for table_name in "batch_log_z", "single_row", "batch_marginals":
        for name, reference in references.items():
            is_binary = "cardinalities" not in reference and reference["format"] != "juice-spn"
            if reference["edges"] > MIN_EDGE_COUNT and is_binary and match in name:
                yield compare_evaluators(table_name, directory / name, directory, reference)


def compare_dense_circuit(case: str, variable_count: int, unit_count: int, state_count: int) -> Row:
    parameters = DenseCircuitParameters(variable_count, unit_count, state_count)
    circuit = parameters.build_circuit()
    rows = np.random.default_rng(0).integers(state_count, size=(ROW_COUNT, variable_count))
    solve = partial(nfg.log_partition, bridges.to_nfg(circuit), rows)
    is_correct, nfg_seconds = partial(np.allclose, solve()), time_solver(lambda: solve).seconds
    factories = [
        partial(parameters.create_cirkit_solver, rows, semiring, chunk_size)
        for semiring, chunk_size in (("sum-product", 64), ("lse-sum", 64), ("lse-sum", ROW_COUNT))
    ]
    peer_seconds = min(validate_timing(time_solver(factory), is_correct) for factory in factories)
    cells = as_time_cells(nfg=nfg_seconds, cirkit=peer_seconds)
    speedup = peer_seconds / nfg_seconds
    return create_row("dense", case, edge_count=circuit.size, **cells, speedup=speedup)


def measure_command(case: str, command: str, path: Path) -> Row:
    """Return the minimum time of `command` on the circuit `path`, in a new process."""
    run_command = partial(time_process, "-m", "bridges", command, path, repeat_count=1)
    seconds = time_solver(lambda: run_command, 120).seconds
    return create_row("commands", case, **as_time_cells(nfg=seconds))


def measure_commands(directory: Path, match: str) -> Iterator[Row]:
    """Yield the rows that `match` selects, as part of "commands CASE"."""
    for command, name in ("contract", "psdd/plants.psdd"), ("count", "nnf/aim711_d4.nnf"):
        if match in f"commands {command} {name}":
            yield measure_command(f"{command} {name}", command, directory / name)
    with tempfile.TemporaryDirectory() as output_directory:
        for variable_count in (256, 2560) if match in "commands" else ():
            circuit = DenseCircuitParameters(variable_count, 44, 2).build_circuit()
            bridges.write(path := Path(output_directory, "dense.jpc"), circuit)
            yield measure_command(f"contract, {circuit.size:,} edges", "contract", path)


def measure_conversion() -> Row:
    """Convert a non-decomposable sum of products of linear forms, in which squares cancel."""
    rng, variables, polynomial = np.random.default_rng(0), circuits.variables(50), 0
    for _ in range(24):
        x, y, *others = rng.permutation(variables)
        product = math.prod(0.5 + rng.random() * variable for variable in others)
        polynomial += product * ((x + y) ** 2 - x * x - y * y)
    circuit, start_time = polynomial.circuit("generating"), time.perf_counter()
    result = circuits.convert(circuit, "network")
    return create_row(
        "conversion",
        "generating to network, 50 variables",
        edge_count=circuit.size,
        result_edge_count=result.size,
        seconds=time.perf_counter() - start_time,
        peak_gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    )


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield the rows that `match` selects: a circuit, "dense", "commands" or "conversion"."""
    yield from measure_public_circuits(data_directory / "circuits", match)
    for shape in (256, 32, 2), (64, 128, 4), (784, 8, 2), (128, 16, 256):
        case = "{} variables, {} units, {} states".format(*shape)
        if match in f"dense {case}":
            yield compare_dense_circuit(case, *shape)
    yield from measure_commands(data_directory / "circuits", match)
    if match in "conversion":
        yield run_isolated(measure_conversion, 120)
