"""The result files of the UAI inference competitions."""

import math
from collections.abc import Hashable, Mapping
from itertools import chain
from typing import Literal

import numpy as np

from bridges.formats.names import get_uai_index, get_visible_graph
from bridges.formats.text import PathLike, write_text
from nfg import NFG, Configuration, InputError
from nfg.runtime.arrays import Floats

type QueryResult = float | Mapping[Hashable, Floats] | Configuration


def write_result(
    path: PathLike, graph: NFG, task: Literal["PR", "MAR", "MPE", "MMAP"], result: QueryResult
) -> None:
    """Write the result of a query for one row of evidence as a UAI result file.

    Args:
        path: The file to write.
        graph: The graph that was queried.
        task: "PR", "MAR", "MPE" or "MMAP".
        result: The return value of `log_partition` ("PR"), `marginals` ("MAR") or
            `best_configuration` ("MPE", or "MMAP" with `over=`).

    Returns:
        None.

    Raises:
        InputError: `task` is unknown, `result` is a batch or does not match `task`, or `path` is
            read-only.
        OSError: `path` cannot be written.

    Examples:
        >>> import pathlib, tempfile
        >>> graph = NFG.from_factors([([1.0, 3.0], "x")])
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "result.MAR")
        ...     bridges.write_result(path, graph, "MAR", nfg.marginals(graph))
        ...     path.read_text().splitlines()
        ['MAR', '1 2 0.25 0.75']
    """
    write_solutions(path, task, [format_solution(graph, task, result)])


def write_solutions(path: PathLike, task: str, solutions: list[str]) -> None:
    """Write a line for each evidence sample. If there are several, their number comes first."""
    count_line = [str(len(solutions))] if len(solutions) > 1 else []
    write_text(path, [f"{line}\n" for line in (task, *count_line, *solutions)])


def format_solution(graph: NFG, task: str, result: QueryResult) -> str:
    """Return the line of a result file for one evidence sample."""
    if task not in ("PR", "MAR", "MPE", "MMAP"):
        raise InputError(f"task must be PR, MAR, MPE or MMAP, got {task!r}")
    visible_graph = get_visible_graph(graph)
    try:
        values = _list_result_values(visible_graph, task, result)
    except (TypeError, ValueError, LookupError, AttributeError):
        raise InputError(
            f"result is not a {task} result of graph, got {type(result).__name__}"
        ) from None
    if not all(isinstance(value, int | float) for value in values):
        raise InputError("result must be for one row of evidence, got a batch")
    return " ".join(map(str, values))


def _list_result_values(graph: NFG, task: str, result: QueryResult) -> list[object]:
    if isinstance(result, Configuration):
        if task == "MPE":
            return [len(graph.sizes), *(result.assignment[name] for name in graph.variables)]
        if task == "MMAP":
            pairs = [
                (get_uai_index(graph, name), state) for name, state in result.assignment.items()
            ]
            return [len(pairs), *chain.from_iterable(pairs)]
    elif isinstance(result, Mapping):
        if task == "MAR":
            marginals = [result[name].tolist() for name in graph.variables]
            return [len(marginals), *(x for row in marginals for x in (len(row), *row))]
    elif task == "PR":
        return [result if np.ndim(result) else float(result) / math.log(10)]
    raise TypeError
