"""Duals, weight enumerators and verification, which no peer offers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import bridges
import nfg
from benchmarks.harness import Solver, SolverFactory, time_solver, validate_timing
from benchmarks.problems import find_models
from benchmarks.records import Row, as_time_cells, create_row
from nfg import codes, diagrams, lattices, transforms


def create_dual_solver(graph: nfg.NFG) -> Solver:
    """Return a solver that dualizes `graph` and checks the scale against the edge sizes."""
    log2_scale = np.log2(graph.sizes[graph.normal_form.port_variables[graph.edges[:, 0]]]).sum()
    return lambda: abs(transforms.dual(graph).scale.bit_length() - log2_scale) <= 1


def create_enumerator_solver(path: Path, expected: list[int]) -> Solver:
    """Return a solver that checks the weight enumerator of the code in `path`."""
    return lambda: codes.weight_enumerator(bridges.read_code(path)) == nfg.Polynomial(expected)


def create_determinant_solver(size: int) -> Solver:
    """Return a solver that checks a determinant diagram against NumPy."""
    matrix = np.random.default_rng(0).normal(size=(size, size))
    return lambda: np.isclose(nfg.contract(diagrams.determinant(matrix)), np.linalg.det(matrix))


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each operation whose name contains `match`."""
    cases: dict[str, SolverFactory] = {}
    for side, state_count in (58, 2), (183, 2), (183, 3):
        graph = lattices.potts(lattices.torus(side, side), state_count)
        name = f"Dual, {graph.vertex_count:,} vertices over Z_{state_count}"
        cases[name] = partial(create_dual_solver, graph)
    tanner_graph = bridges.read(data_directory / "models" / "alist" / "WIMAX_288_576.alist")
    cases["Dual of the Tanner graph of WIMAX_288_576"] = partial(create_dual_solver, tanner_graph)
    for name, path, reference in find_models(data_directory, "alist", "weight_enumerator", ""):
        if reference["variables"] > 23:
            expected = reference["weight_enumerator"]["value"]
            factory = partial(create_enumerator_solver, path, expected)
            cases[f"Weight enumerator of {name}"] = factory
    cases["Kramers-Wannier, 10 x 10"] = lambda: lambda: lattices.kramers_wannier(10, 10, 0.4).passed
    cases["Determinant, 14 x 14"] = partial(create_determinant_solver, 14)
    for name, factory in cases.items():
        if match in name:
            seconds = validate_timing(time_solver(factory), bool)
            yield create_row("operations", name, **as_time_cells(nfg=seconds))
