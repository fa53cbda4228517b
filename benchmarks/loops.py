"""Loop corrections on an Ising model with a field, from converged messages, against quimb."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import quimb.tensor as qtn
from quimb.tensor.belief_propagation import D1BP
from quimb.tensor.networking import NetworkPatch

import nfg
from benchmarks.harness import Solver, time_solver, validate_timing
from benchmarks.records import Row, as_time_cells, create_row
from nfg import lattices
from nfg.propagation import LoopSeries, Propagation, belief_propagation, loop_series

SIDE, COUPLING, FIELD = 16, 0.3, 0.1
LATTICE = lattices.grid(SIDE, SIDE)


def build_site_network() -> qtn.TensorNetwork:
    """Return a tensor for each site, which absorbs the square root of each incident bond table."""
    spins = np.array([1.0, -1.0])
    eigenvalues, eigenvectors = np.linalg.eigh(np.exp(COUPLING * np.outer(spins, spins)))
    root, tensors = eigenvectors * eigenvalues**0.5, []
    for site in LATTICE.nodes:
        bonds = [str(index) for index, endpoints in enumerate(LATTICE.edges) if site in endpoints]
        axes = range(1, len(bonds) + 1)
        operands = [operand for axis in axes for operand in (root, [0, axis])]
        tensors.append(qtn.Tensor(np.einsum(np.exp(FIELD * spins), [0], *operands, axes), bonds))
    return qtn.TensorNetwork(tensors)


def create_quimb_solver(series: LoopSeries, method: str) -> Solver:
    """Return a solver that is given the loops of `series`."""
    engine, patches = D1BP(build_site_network()), []
    engine.run(tol=1e-13)
    site_indices = {site: index for index, site in enumerate(LATTICE.nodes)}
    for loop in series.loops:
        bonds = [vertex for vertex in loop.vertices if vertex < len(LATTICE.edges)]
        tensor_ids = {site_indices[site] for bond in bonds for site in LATTICE.edges[bond]}
        patches.append(NetworkPatch(sorted(tensor_ids), map(str, bonds)))
    if method == "series":
        options = {"multi_excitation_correct": False}
        contract = partial(engine.contract_loop_series_expansion, patches, **options)
    else:
        contract = partial(engine.contract_gloop_expand, {tuple(patch.tids) for patch in patches})

    def compute_log_z() -> float:
        mantissa, exponent = contract(strip_exponent=True)
        return math.log(mantissa) + exponent * math.log(10)

    return compute_log_z


def create_nfg_solver(fixed_point: Propagation, edge_count: int, method: str) -> Solver:
    """Return a solver that also enumerates the loops. Its series has only connected loops."""

    def compute_log_z() -> float:
        series = loop_series(fixed_point, edge_count)
        if method == "series":
            return fixed_point.log_z + math.log1p(series.terms.sum())
        return series.log_z

    return compute_log_z


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each method and loop size whose name contains `match`."""
    graph = lattices.ising(LATTICE, COUPLING, FIELD)
    exact_log_z, fixed_point = nfg.log_partition(graph), belief_propagation(graph, tolerance=1e-13)
    for method, bond_count in itertools.product(["series", "clusters"], [4, 6, 8]):
        if match not in (case := f"{method}, {bond_count} bonds"):
            continue
        series = loop_series(fixed_point, 2 * bond_count)
        nfg_timing = time_solver(partial(create_nfg_solver, fixed_point, 2 * bond_count, method))
        peer_timing = time_solver(partial(create_quimb_solver, series, method), 90)
        # Both series are the same sum, but the cluster expansions differ.
        tolerance = 1e-8 if method == "series" else 1
        is_correct = partial(math.isclose, nfg_timing.answer, abs_tol=tolerance)
        peer_seconds = validate_timing(peer_timing, is_correct)
        yield create_row(
            "corrections",
            case,
            loop_count=len(series.loops),
            **as_time_cells(nfg=nfg_timing.seconds, quimb=peer_seconds),
            speedup=peer_seconds / nfg_timing.seconds,
            nfg_error=abs((nfg_timing.answer or math.inf) - exact_log_z),
            quimb_error=abs((peer_timing.answer or math.inf) - exact_log_z),
        )
