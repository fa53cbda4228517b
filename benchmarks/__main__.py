"""Run benchmark suites and print their rows as Markdown tables."""

import argparse
import importlib
from collections.abc import Iterable
from pathlib import Path

import nfg
from benchmarks.problems import build_grid
from benchmarks.records import SUITES, Row, Tables, format_header, format_row, save_record


def parse_arguments() -> argparse.Namespace:
    """Return the validated command-line arguments."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="directory with models/, networks/ and circuits/")
    parser.add_argument(
        "suites", nargs="*", choices=SUITES, metavar="suite", help="%(choices)s (default: all)"
    )
    # A record is replaced as a unit, so a filtered run must not be saved.
    options = parser.add_mutually_exclusive_group()
    options.add_argument("--match", default="", help="run only cases whose names contain MATCH")
    options.add_argument(
        "--save", action="store_true", help="replace the suites' records in benchmarks/results.json"
    )
    return parser.parse_args()


def load_kernels() -> None:
    """Load the compiled kernels once, so that every forked process inherits them."""
    graph = nfg.NFG.from_factors(([[1, 1], [1, 0]], bond) for bond in build_grid(14, 14).inputs)
    for query in nfg.count_models, nfg.marginals, nfg.best_configuration:
        query(nfg.prepare(graph, seconds=0.05))
    nfg.contract(graph, "min-sum")
    nfg.log_partition(graph, memory="50kB")
    nfg.einsum("i->", [1.0])
    nfg.log_partition(nfg.NFG.from_factors([([1, 1e-300], "a"), ([1e-300, 1], "a")] * 9))


def collect_tables(rows: Iterable[Row]) -> Tables:
    """Print each of `rows` as it is measured, and return them grouped by table."""
    tables: Tables = {}
    for table_name, cells in rows:
        if table_name not in tables:
            print(f"\n### {table_name}\n\n{format_header(cells)}")
        print(format_row(cells.values()), flush=True)
        tables.setdefault(table_name, []).append(cells)
    return tables


def main() -> None:
    """Run the suites that the command line selects."""
    arguments = parse_arguments()
    load_kernels()
    for suite_name in arguments.suites or SUITES:
        suite = importlib.import_module(f"benchmarks.{suite_name}")
        print(f"\n## {suite_name}")
        tables = collect_tables(suite.run_suite(arguments.data.resolve(), arguments.match))
        if arguments.save:
            save_record(suite_name, tables)
    if arguments.save:
        print("\nTo update the manual, run: python -m benchmarks.report")


if __name__ == "__main__":
    main()
