"""The outcome of default queries on public models that are too wide for dense elimination."""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import bridges
import nfg
from benchmarks.harness import run_isolated
from benchmarks.problems import Reference, find_models, read_uai_evidence
from benchmarks.records import Row, create_row

TIMEOUT = 30
QUERIES = {"log10_z": "log Z", "count": "model count", "map_log10_value": "MAP assignment"}
"""The query for each key of a reference. A model runs the first that it has an answer for."""


def find_wide_models(data_directory: Path) -> Iterator[tuple[Path, Reference]]:
    """Yield the path and the reference of each model that the timed suites exclude as too wide."""
    for name in "wide", "protein":
        directory = data_directory / "models" / name
        for file_name, reference in json.loads((directory / "reference.json").read_text()).items():
            yield directory / file_name, reference
    for _, path, reference in find_models(data_directory, "uai", "map_log10", ""):
        if "log10_z" not in reference:
            yield path, reference | {"map_log10_value": reference["map_log10"]["value"]}


def classify_outcome(data_directory: Path, path: Path, reference: Reference, key: str) -> str:
    """Return whether the query `key` on the model `path` is solved, rejected or incorrect."""
    graph, evidence = bridges.read(path), read_uai_evidence(data_directory, reference)
    try:
        if key == "count":
            is_correct = nfg.count_models(graph, evidence) == int(reference[key])
        else:
            if key == "map_log10_value":
                evidence = nfg.best_configuration(graph, evidence).assignment
            log10_weight = nfg.log_partition(graph, evidence) / math.log(10)
            is_correct = math.isclose(log10_weight, reference[key], abs_tol=1e-4)
    except nfg.TooLargeError:
        return "rejected"
    return "solved" if is_correct else "incorrect"


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each model that has a reference answer and whose name contains `match`."""
    for path, reference in find_wide_models(data_directory):
        key = next((key for key in QUERIES if key in reference), None)
        if key and match in path.name:
            classify = partial(classify_outcome, data_directory, path, reference, key)
            outcome = run_isolated(classify, TIMEOUT) or "no answer"
            case = path.name.removesuffix(".xz")
            yield create_row("outcomes", case, query=QUERIES[key], outcome=outcome)
