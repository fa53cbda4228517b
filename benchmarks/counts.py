"""Exact model counts, graph construction and planning included."""

import math
import operator
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyganak
import sesum

import bridges
import nfg
from benchmarks.harness import Solver, time_interleaved, validate_timing
from benchmarks.problems import EinsumProblem, build_grid, find_models
from benchmarks.records import Cells, Row, as_time_cells, create_row

TIMEOUT = 10

type Clauses = list[list[int]]
"""The literals of each clause, in DIMACS convention."""


def create_nfg_solver(variable_count: int, clauses: Clauses) -> Solver:
    factors = [
        (nfg.Clause(literal > 0 for literal in clause), [*map(abs, clause)]) for clause in clauses
    ]
    sizes = dict.fromkeys(range(1, variable_count + 1), 2)
    return lambda: nfg.count_models(nfg.NFG.from_factors(factors, sizes=sizes))


def create_sesum_solver(variable_count: int, clauses: Clauses, **options: object) -> Solver:
    """Return a solver that contracts a dense table for each clause with big integers."""
    scopes, tables = [[*map(abs, clause)] for clause in clauses], []
    for clause in clauses:
        tables.append(np.ones((2,) * len(clause), np.int64))
        tables[-1][tuple(int(literal < 0) for literal in clause)] = 0
    used_sizes = {variable: 2 for scope in scopes for variable in scope}
    equation = EinsumProblem.from_labels(scopes, [], used_sizes).equation

    def count_models() -> int:
        path = sesum.compute_path(equation, *tables, **options)[0]
        model_count = sesum.sesum(equation, *tables, path=path, dtype=sesum.bigint)
        return int(model_count) << variable_count - len(used_sizes)

    return count_models


def create_ganak_solver(variable_count: int, clauses: Clauses) -> Solver:
    def count_models() -> int:
        counter = pyganak.Counter()
        counter.new_vars(variable_count)
        counter.add_clauses(clauses)
        return counter.count()

    return count_models


FACTORIES = [
    create_nfg_solver,
    create_sesum_solver,
    partial(create_sesum_solver, minimize="flops"),
    partial(create_sesum_solver, max_repeats=1),
    create_ganak_solver,
]


def list_clauses(graph: nfg.NFG) -> Clauses:
    vertices = map(graph.vertex, range(len(graph.kinds)))
    return [
        [name if state else -name for name, state in zip(names, factor.states, strict=True)]
        for factor, _, names in vertices
        if isinstance(factor, nfg.Clause)
    ]


def compare_counters(variable_count: int, clauses: Clauses, expected: int | None = None) -> Cells:
    """Time every solver. nfg's count must equal `expected`, or a peer's if that is `None`."""
    factories = [partial(factory, variable_count, clauses) for factory in FACTORIES]
    (nfg_seconds, model_count), *peer_timings = time_interleaved(factories, TIMEOUT)
    is_correct = partial(operator.eq, model_count)
    *sesum_times, ganak_seconds = (validate_timing(timing, is_correct) for timing in peer_timings)
    sesum_seconds = min(sesum_times)
    if expected is None:
        assert min(sesum_seconds, ganak_seconds) < math.inf, f"no peer confirms {model_count}"
    else:
        assert model_count == expected, f"expected {expected} models, got {model_count}"
    return as_time_cells(nfg=nfg_seconds, sesum=sesum_seconds, ganak=ganak_seconds) | {
        "sesum_speedup": sesum_seconds / nfg_seconds,
        "ganak_speedup": ganak_seconds / nfg_seconds,
    }


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each formula whose name contains `match`."""
    for name, path, reference in find_models(data_directory, "cnf", "model_count", match):
        clauses, expected = list_clauses(bridges.read(path)), int(reference["model_count"]["value"])
        cells = compare_counters(reference["variables"], clauses, expected)
        yield create_row("model_counts", name, **cells)
    for row_count, column_count in (18, 18), (300, 8):
        if match in (name := f"independent sets, {row_count} x {column_count}"):
            grid = build_grid(row_count, column_count)
            variables = {label: index for index, label in enumerate(grid.sizes, 1)}
            clauses = [[-variables[label] for label in bond] for bond in grid.inputs]
            yield create_row("model_counts", name, **compare_counters(len(variables), clauses))
