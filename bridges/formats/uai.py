"""The model, evidence and query formats of the UAI inference competitions."""

import logging
import math
from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np

from bridges.formats import limits
from bridges.formats.numbers import NumberReader
from bridges.formats.options import TableOrder
from bridges.formats.table_order import apply_table_order
from bridges.formats.text import PathLike, write_text
from bridges.internals import (
    EntryConverter,
    convert_to_float64,
    convert_to_semiring,
    expand_structured_factors,
    exponentiate_values,
    flatten_graph,
)
from nfg import NFG, InputError, contract
from nfg.model.factors import DENSE
from nfg.numeric.semirings import LOG, SUM_PRODUCT, ZERO_AND_ONE, Entries
from nfg.numeric.tables import Tables, extract_diagonal
from nfg.runtime import memory
from nfg.runtime.arrays import Array, Ints

MAX_COUNT = 2**31 - 1


def read_uai(path: PathLike, entries: Entries, table_order: TableOrder | None = None) -> NFG:
    """Read a model. Tables are not normalised, under either the BAYES or the MARKOV heading."""
    reader = NumberReader(path, has_heading=True)
    if reader.heading.upper() not in ("MARKOV", "BAYES"):
        detail = f"begins with {reader.heading[:40]!r}" if reader.heading else "is empty"
        raise InputError(f"{path}: a UAI model begins with MARKOV or BAYES, but this file {detail}")
    reader.parse_values()
    variable_count = reader.read_integer("the number of variables", 0, MAX_COUNT)
    size_limits, word_count = limits.SizeLimits(path), len(reader.values)
    size_limits.check_count(word_count, "numbers", limits.MAX_IMPLIED_ENTRIES, scale=16)
    size_limits.check_count(
        min(variable_count, word_count), "variables", limits.MAX_IMPLIED_VARIABLES
    )
    sizes = [
        reader.read_integer(f"the size of variable {x}", 1, MAX_COUNT)
        for x in range(variable_count)
    ]
    size_limits.check_count(sum(sizes), "states", limits.MAX_IMPLIED_STATES)

    starts, ports, lengths = [0], [], []
    factor_count = reader.read_integer("the number of factors", 0, MAX_COUNT)
    size_limits.check_count(min(factor_count, word_count), "factors", limits.MAX_IMPLIED_FACTORS)
    for factor in range(factor_count):
        rank = reader.read_integer(f"the number of variables of factor {factor}", 0, MAX_COUNT)
        description, length = f"a variable of factor {factor}", 1
        for _ in range(rank):
            ports.append(reader.read_integer(description, 0, variable_count - 1))
            length *= sizes[ports[-1]]
            if length > MAX_COUNT:
                message = f"factor {factor} has over {MAX_COUNT:,} entries"
                reader.raise_error(reader.position - 1, message)
        starts.append(len(ports))
        lengths.append(length)

    body_start, header_offsets = reader.position, []
    for factor, length in enumerate(lengths):
        header_offsets.append(reader.position - body_start)
        reader.read_integer(f"the number of entries of factor {factor}", length, length)
        reader.skip_values(length, f"the table of factor {factor}")
    reader.check_end("the last table")

    body = reader.values[body_start:]
    is_invalid = ~np.isfinite(body) & (body != (-math.inf if entries == "log-weights" else 0))
    if is_invalid.any():
        index = int(is_invalid.argmax())
        factor = int(np.searchsorted(header_offsets, index)) - 1
        reader.raise_error(body_start + index, f"an entry of factor {factor} is {body[index]}")
    stops = np.cumsum(lengths, dtype=np.int64)
    graph = NFG(
        numbers={variable: variable for variable in range(variable_count)},
        sizes=np.array(sizes, np.int64),
        starts=np.array(starts, np.int64),
        port_variables=np.array(ports, np.int64),
        external_variables=np.empty(0, np.int64),
        kinds=np.full(len(lengths), DENSE),
        tables=Tables(np.delete(body, header_offsets), stops - np.array(lengths, np.int64), stops),
        entries=entries,
    )
    return apply_table_order(graph, reader, table_order)


def read_evidence(path: PathLike) -> dict[int, int] | dict[int, Ints]:
    """Read a UAI evidence file.

    A sample is the number of observations, and then a variable and a state for each. The file has
    one sample, or the number of samples and then each of them.

    Args:
        path: The file to read.

    Returns:
        For one sample, the state of each observed variable. For several, a batch: an integer column
        for each variable that any sample observes, with -1 where it is unobserved. If no sample
        observes any variable, the batch has such a column for variable 0.

    Raises:
        InputError: The file is malformed, or is valid both with and without a number of samples.
        OSError: `path` cannot be read.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "model.evid")
        ...     _ = path.write_text("2 0 1 4 0")
        ...     bridges.read_evidence(path)
        {0: 1, 4: 0}
    """
    reader = NumberReader(path)
    reader.parse_values()
    if not len(reader.values) or reader.values[0] == 0:
        if len(reader.values) > 1:
            logging.getLogger("nfg").warning(f"{path} declares no evidence; the rest is ignored")
        return {}
    limits.SizeLimits(path).check_count(len(reader.values), "numbers", limits.MAX_IMPLIED_ENTRIES)
    has_sample_count = _has_sample_count(reader)
    sample_count = (
        reader.read_integer("the number of samples", 1, MAX_COUNT) if has_sample_count else 1
    )
    samples = [
        _read_sample(reader, f" of sample {row + 1} of {sample_count}" * (sample_count > 1))
        for row in range(sample_count)
    ]
    reader.check_end(f"sample {sample_count}" if has_sample_count else "the last observation")
    if sample_count == 1:
        return samples[0]
    variables = sorted(set(chain.from_iterable(samples))) or [0]
    memory.check_memory(8.0 * sample_count * len(variables), None)
    columns = {variable: np.full(sample_count, -1, np.int64) for variable in variables}
    for row, sample in enumerate(samples):
        for variable, state in sample.items():
            columns[variable][row] = state
    return columns


def _has_sample_count(reader: NumberReader) -> bool:
    """Return whether the first number counts samples and not observations.

    The same numbers can be valid both ways, and then the line breaks decide.
    """
    values, line_lengths = reader.values, reader.count_words_by_line()
    line_starts = list(accumulate(line_lengths[:-1]))
    sample_starts = [1]
    while sample_starts[-1] < len(values) and 0 <= values[sample_starts[-1]] < len(values):
        sample_starts.append(sample_starts[-1] + 1 + 2 * int(values[sample_starts[-1]]))
    is_valid_batch = len(sample_starts) == values[0] + 1 and sample_starts[-1] == len(values)
    is_valid_single = 2 * values[0] + 1 == len(values)
    # In a single sample, each pair of a variable and a state begins at an odd index.
    if all(start % 2 for start in line_starts) and not (is_valid_batch and values[0] == 1):
        return is_valid_batch and not line_starts and not is_valid_single
    if line_starts[:2] == sample_starts[:2] and max(line_lengths) > 1:
        return True
    if is_valid_batch and is_valid_single:
        if set(sample_starts[:-1]) <= set(line_starts) and max(line_lengths) > 1:
            return True
        reader.raise_error(
            0,
            f"{values[0]:.0f} may be the number of samples or of observations; "
            "write each sample on one line",
        )
    return bool(is_valid_batch)


def _read_sample(reader: NumberReader, label: str) -> dict[int, int]:
    evidence: dict[int, int] = {}
    observation_count = reader.read_integer(f"the number of observations{label}", 0, MAX_COUNT)
    for index in range(1, observation_count + 1):
        variable = reader.read_integer(
            f"the variable of observation {index} of {observation_count}", 0, MAX_COUNT
        )
        state = reader.read_integer(f"the state of variable {variable}", 0, MAX_COUNT)
        if evidence.setdefault(variable, state) != state:
            message = f"variable {variable} is observed as both {evidence[variable]} and {state}"
            reader.raise_error(reader.position - 1, message)
    return evidence


def read_query(path: PathLike) -> list[int]:
    """Read the variables of a marginal MAP query from a UAI query file.

    Args:
        path: A file with the number of variables, and then the index of each.

    Returns:
        The variable indices, in the order of the file.

    Raises:
        InputError: The file is malformed.
        OSError: `path` cannot be read.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "model.query")
        ...     _ = path.write_text("2 4 0")
        ...     bridges.read_query(path)
        [4, 0]
    """
    reader = NumberReader(path)
    limits.SizeLimits(path).check_length(reader.source)
    reader.parse_values()
    variable_count = reader.read_integer("the number of variables", 0, MAX_COUNT)
    query = [
        reader.read_integer(f"variable {x + 1} of {variable_count}", 0, MAX_COUNT)
        for x in range(variable_count)
    ]
    reader.check_end(f"{variable_count} variables")
    return query


def write_uai(path: PathLike, graph: NFG, entries: Entries) -> None:
    """Write a graph as a Markov network, its variables numbered in order.

    Equalities become tables on two variables, and other structured factors may add variables.
    """
    from nfg.inference.cancellation import check_tables  # Reading should not import it.

    check_tables(graph)
    graph = flatten_graph(graph, contract)
    expansion, values = expand_structured_factors(graph), _convert_entries(graph, entries)
    zero, one = ZERO_AND_ONE[entries]
    values = np.append(values, np.where(expansion.pattern, one, zero))
    sizes, factors = expansion.network.sizes.tolist(), []
    if not all(sizes):
        raise InputError("the UAI format cannot hold a variable with no states")
    table_ranges = zip(
        expansion.network.list_tensor_labels(), expansion.starts, expansion.stops, strict=True
    )
    for scope, start, stop in table_ranges:
        table, distinct = values[start:stop], scope
        if len(set(scope)) < len(scope):
            table, distinct = extract_diagonal(
                table.reshape([sizes[label] for label in scope]), scope
            )
        factors.append((distinct, table))
    for variable, label in enumerate(expansion.labels.tolist()):
        if variable != label:
            factors.append(([label, variable], np.where(np.eye(sizes[label]), one, zero)))

    def format_list(items: Sequence[object], separator: str = " ") -> str:
        return f"{len(items)}{separator}{' '.join(map(str, items))}".rstrip() + "\n"

    scopes = (format_list(scope) for scope, _ in factors)
    tables = ("\n" + format_list(table.ravel().tolist(), "\n") for _, table in factors)
    write_text(
        path, chain(["MARKOV\n", format_list(sizes, "\n"), f"{len(factors)}\n"], scopes, tables)
    )
    features = {
        "names": graph.states or graph.variables != tuple(range(len(graph.sizes))),
        "alphabets": graph.alphabets,
        "half-edges": graph.external,
        "projection": graph.projection is not None,
    }
    if omitted := [feature for feature, is_present in features.items() if is_present]:
        logging.getLogger("nfg").warning(
            f"{path}: the UAI format cannot store the {' or '.join(omitted)}; .nfg can"
        )


def _convert_entries(graph: NFG, entries: Entries) -> Array:
    """Return the values of `graph` converted to `entries`, if float64 can hold them."""
    values, source = graph.tables.values, graph.entries or "weights"
    if values.dtype.kind in "cO":
        raise InputError("the UAI format holds only real floats; write this graph as .nfg")
    if values.dtype.kind == "i":
        reason = "which the UAI format would round; write this graph as .nfg"
        graph.tables.raise_if_any(abs(values.astype(float)) > 2**53 - 1, reason, graph.describe)
    if entries == "log-weights":
        return convert_to_float64(graph, EntryConverter(source, LOG, convert_to_float64))
    if source == "weights":
        return convert_to_semiring(graph, EntryConverter(source, SUM_PRODUCT, convert_to_semiring))
    return exponentiate_values(graph, InputError, "; write this graph as .LG")
