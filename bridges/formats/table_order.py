"""The order of the entries in UAI tables, in which pgmpy and pyAgrum violate the specification."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bridges.formats.numbers import NumberReader
from bridges.formats.options import TableOrder
from nfg import NFG, InputError
from nfg.runtime.arrays import Array, Floats

_PYAGRUM_HEADER = r"BAYES\n\d+\n[\d ]+ \n\d+\n\d[\d ]*   # |MARKOV\n\d+ # nbr Nodes\n"
_PYAGRUM_SCOPE = r"(?m)^\d+ # \{([\d, ]*)\}$"
_ROUNDING_ERROR = 0.005
"""The largest error of a probability that is written with two decimals."""
_HINT = (
    "Pass table_order={!r} (--table-order on the command line), "
    "or 'last-fastest' for the order of the UAI specification"
)


def apply_table_order(graph: NFG, reader: NumberReader, table_order: TableOrder | None) -> NFG:
    """Correct the tables of `graph`, which were read from `reader` in the specified order.

    Raises:
        InputError: `table_order` is None, and the file shows that it has another order.
    """
    if table_order is None:
        _check_default_order(graph, reader)
    if table_order in (None, "last-fastest"):
        return graph
    return graph.with_values(_reorder_values(graph, reader, table_order))


def _check_default_order(graph: NFG, reader: NumberReader) -> None:
    if re.match(_PYAGRUM_HEADER, reader.source):
        if (_reorder_values(graph, reader, "pyagrum") != graph.tables.values).any():
            raise InputError(
                f"{reader.path}: the comments show that pyAgrum wrote this file, and its table "
                f"order is not that of the scopes. {_HINT.format('pyagrum')}"
            )
    elif (
        reader.heading.upper() == "BAYES" and (factor := _find_transposed_factor(graph)) is not None
    ):
        raise InputError(
            f"{reader.path}: the table order is ambiguous. Factor {factor} is a conditional "
            "distribution only if the first variable of its scope changes fastest and the child "
            f"slowest, as pgmpy writes. {_HINT.format('first-fastest')}"
        )


def _iterate_tables(graph: NFG) -> Iterator[tuple[list[int], Array]]:
    """Yield the scope and the flat table of each factor."""
    tables = graph.tables
    for factor, (start, stop) in enumerate(pairwise(graph.starts)):
        scope = graph.port_variables[start:stop].tolist()
        yield scope, tables.values[tables.starts[factor] : tables.stops[factor]]


def compute_normalisation_errors(table: Array, child_size: int) -> tuple[float, float, float]:
    """Measure how far a flat conditional `table` is from normalised.

    Returns:
        The largest error of a sum if the child changes fastest, the same if it changes slowest,
        and the error that rounded probabilities can explain.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        fastest_error = abs(table.reshape(-1, child_size).sum(1) - 1).max()
        slowest_error = abs(table.reshape(child_size, -1).sum(0) - 1).max()
    return fastest_error, slowest_error, min(_ROUNDING_ERROR * (child_size + 1), 0.1)


def _find_transposed_factor(graph: NFG) -> int | None:
    """Find a factor that is normalised only if its child changes slowest.

    Return None if there is none, or if another is normalised only if its child changes fastest.
    """
    transposed = None
    for factor, (scope, table) in enumerate(_iterate_tables(graph)):
        if len(scope) < 2:
            continue
        with np.errstate(over="ignore"):
            weights = np.exp(table) if graph.entries == "log-weights" else table
        child_size = int(graph.sizes[scope[-1]])
        fastest_error, slowest_error, tolerance = compute_normalisation_errors(weights, child_size)
        if fastest_error <= tolerance < slowest_error:
            if 2 * fastest_error < slowest_error:
                return None
        elif slowest_error <= tolerance and fastest_error > 4 * slowest_error + 1e-5:
            transposed = factor if transposed is None else transposed
    return transposed


def _reorder_values(graph: NFG, reader: NumberReader, table_order: TableOrder) -> Floats:
    """Return the values of `graph` with the last variable of each scope changing fastest."""
    # In a Markov network of pyAgrum, a comment lists each table's variables from the fastest.
    has_comments = table_order == "pyagrum" and reader.heading.upper() == "MARKOV"
    comments = re.finditer(_PYAGRUM_SCOPE, reader.source)
    reordered = [np.empty(0)]
    for factor, (scope, table) in enumerate(_iterate_tables(graph)):
        axes = list(range(len(scope)))  # From the fastest in the file to the slowest.
        if has_comments:
            comment = next(comments, None)
            listed = re.findall(r"\d+", comment[1]) if comment else []
            if sorted(listed) != sorted(map(str, set(scope))) or len(listed) != len(scope):
                raise InputError(
                    f"{reader.path}: table_order='pyagrum' needs the comment that lists the "
                    f"variables {scope} before the table of factor {factor}"
                )
            axes = [scope.index(int(variable)) for variable in listed]
        elif table_order == "pyagrum":
            axes = axes[-1:] + axes[:-1]
        axes = [axis for axis in axes if graph.sizes[scope[axis]] > 1]  # NumPy allows 64 axes.
        shape = [graph.sizes[scope[axis]] for axis in axes]
        reordered.append(table.reshape(shape, order="F").transpose(np.argsort(axes)).ravel())
    return np.concatenate(reordered)
