"""Drawing and compressed contraction, against quimb."""

import io
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import matplotlib
import networkx
import quimb.tensor as qtn

import bridges
from benchmarks.harness import Answer, Solver, Timing, time_solver, validate_timing
from benchmarks.records import Cells, Row, as_time_cells, create_row
from bridges.drawing.picture import render_picture
from bridges.drawing.rendering import DOTS_PER_INCH
from nfg import NFG
from nfg.lattices import grid, ising

CRITICAL_COUPLING = math.log(1 + math.sqrt(2)) / 2


def create_nfg_renderer(graph: NFG) -> Solver:
    return lambda: render_picture(bridges.draw(graph), "png")


def create_quimb_renderer(graph: NFG) -> Solver:
    matplotlib.use("agg")
    network = bridges.to_quimb(graph)

    def render_png() -> bytes:
        network.draw(return_fig=True).savefig(file := io.BytesIO(), dpi=DOTS_PER_INCH)
        return file.getvalue()

    return render_png


def create_nfg_solver(side: int, max_bond: int) -> Solver:
    graph = ising(grid(side, side), CRITICAL_COUPLING)
    return lambda: bridges.contract_compressed(graph, max_bond).log_z


def create_quimb_solver(side: int, max_bond: int) -> Solver:
    """Return a solver that contracts at half of `max_bond` and at `max_bond`, as nfg does."""
    network = qtn.TN2D_classical_ising_partition_function(side, side, CRITICAL_COUPLING)

    def compute_log_z(bond: int) -> float:
        z, exponent = network.contract_boundary(max_bond=bond, cutoff=1e-14, strip_exponent=True)
        return math.log(z) + exponent * math.log(10)

    return lambda: [compute_log_z(bond) for bond in (max_bond // 2, max_bond)][-1]


def build_cells(timings: list[Timing], is_correct: Callable[[Answer], bool]) -> Cells:
    """Return the cells for the `timings` of nfg and quimb."""
    nfg_seconds, peer_seconds = (validate_timing(timing, is_correct) for timing in timings)
    cells = as_time_cells(nfg=nfg_seconds, quimb=peer_seconds)
    return cells | {"speedup": peer_seconds / nfg_seconds}


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each case whose name contains `match`."""
    lattices = {
        "4 x 4 grid": grid(4, 4),
        "41 x 41 grid": grid(41, 41),
        "honeycomb": networkx.hexagonal_lattice_graph(30, 30),
        "random cubic": networkx.random_regular_graph(3, 2000, seed=0),
    }
    for name, lattice in lattices.items():
        graph = ising(lattice)
        if match in (case := f"draw {name}, {graph.vertex_count:,} vertices"):
            factories = create_nfg_renderer, create_quimb_renderer
            timings = [time_solver(partial(factory, graph)) for factory in factories]
            cells = build_cells(timings, lambda image: image.startswith(b"\x89PNG"))
            yield create_row("drawing", case, **cells)
    for side, max_bond in (16, 8), (64, 16):
        if match in (case := f"compress {side} x {side} to bond {max_bond}"):
            factories = create_nfg_solver, create_quimb_solver
            timings = [time_solver(partial(factory, side, max_bond)) for factory in factories]
            cells = build_cells(timings, partial(math.isclose, timings[0].answer, rel_tol=1e-6))
            yield create_row("compression", case, **cells)
