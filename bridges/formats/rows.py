"""Rows of evidence or of samples, as CSV."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from bridges.formats.csv_records import format_cell, read_records, unescape_cell
from bridges.formats.names import VariableNames, get_state_label, get_visible_graph
from bridges.formats.text import PathLike, write_text
from bridges.internals import (
    MISSING_MARKERS,
    NUMBER_MEANINGS,
    NUMBERS_OPTION,
    UNOBSERVED,
    Evidence,
    EvidenceLike,
    NumberMeaning,
    find_ambiguous_variables,
    get_resolver,
    get_variable_indices,
    normalize_text,
)
from circuits import Circuit
from nfg import NFG, InputError, UnknownNameError, as_state_indices
from nfg.runtime.arrays import Ints

_COLUMNS_HINT = "to skip columns that are not variables, list the others with columns= (--columns)"


def read_rows(
    path: PathLike,
    graph: NFG | Circuit,
    *,
    header: bool | None = None,
    columns: Iterable[Hashable] | None = None,
    encoding: str = "utf-8",
    numbers: NumberMeaning | None = None,
) -> dict[Hashable, Ints]:
    """Read a batch of evidence from a CSV file.

    Args:
        path: The file to read.
        graph: The model whose variables and states the file names.
        header: Whether the first row names the variables. It is needed only if that row could also
            be states. Without a header, the file has a column for each variable, in order.
        columns: The variables to read. Other columns are skipped. A file without a header has
            exactly these columns, in this order.
        encoding: The file's text encoding, such as "cp1252" or "utf-16".
        numbers: What numeric cells mean, where that is ambiguous: "indices" (from 0, with -1 for
            unobserved), "booleans" (1 is true and 0 is false) or "spins" (1 is state 0 and -1 is
            state 1).

    Returns:
        A column of state indices for each variable that is read, with -1 for unobserved.

    Raises:
        InputError: The file is malformed or ambiguous, or names an unknown variable or state.
        OSError: `path` cannot be read.

    Examples:
        >>> import pathlib, tempfile
        >>> graph = NFG.from_factors([], states={"rain": ["no", "yes"]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "rows.csv")
        ...     _ = path.write_text("rain\\nyes\\n?\\n")
        ...     bridges.read_rows(path, graph)["rain"].tolist()
        [1, -1]
    """
    if numbers is not None and numbers not in NUMBER_MEANINGS:
        raise InputError(f"numbers must be one of {NUMBER_MEANINGS}, got {numbers!r}")
    names = VariableNames(graph := get_visible_graph(graph))
    selected = None
    if columns is not None:
        selected = [graph.variables[index] for index in get_variable_indices(graph, columns)]
    positional = graph.variables if selected is None else selected
    records = read_records(path, encoding, len(positional))
    first_line = next((line for line, cells in records.items() if "".join(cells).strip()), None)
    if not records or (header and first_line is None):
        raise InputError(f"{path}: there are no rows")

    variables, width, has_header = dict(enumerate(positional)), len(positional), False
    if first_line is not None and header is not False:
        with _locate_errors(path, first_line):
            cells = _strip_header_mark(names, records[first_line])
            if has_header := header or _is_header(names, records, first_line, selected, numbers):
                variables, width = _parse_header(names, cells, selected), len(cells)
                records = {line: cells for line, cells in records.items() if line > first_line}
    for line, cells in records.items():
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            message = f"expected {width} cells, got {len(cells)}"
            hint = (
                "" if has_header else "; for some variables, add a header or columns= (--columns)"
            )
            raise InputError(f"{path}, line {line}: {message}{hint}")

    lines, cell_columns = [*records], [*zip(*records.values(), strict=False)] or [()] * width
    texts = {variable: cell_columns[index] for index, variable in variables.items()}
    distinct_texts = {variable: [*dict.fromkeys(column)] for variable, column in texts.items()}
    if numbers is None:
        _check_not_spins(path, graph, distinct_texts)

    def resolve_cells(variable: Hashable) -> Ints:
        column, distinct = texts[variable], distinct_texts[variable]
        unescaped = [unescape_cell(text, graph.states.get(variable, ())) for text in distinct]
        resolved = get_resolver(graph, variable).resolve_column(
            unescaped, numbers, lambda index: f"{path}, line {lines[column.index(distinct[index])]}"
        )
        lookup = dict(zip(distinct, resolved.tolist(), strict=True))
        states = np.fromiter(map(lookup.__getitem__, column), np.int64, len(column))
        return as_state_indices(states) if variable in find_ambiguous_variables(graph) else states

    return {variable: resolve_cells(variable) for variable in texts}


@contextlib.contextmanager
def _locate_errors(path: PathLike, line: int) -> Iterator[None]:
    """Prefix an `InputError` with the path and the line number."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}, line {line}: {error}") from None


def _strip_header_mark(names: VariableNames, cells: list[str]) -> list[str]:
    """Remove the "#" that NumPy and `write_rows` may put before a header."""
    if cells[0].startswith("#") and not names.has_variable(cells[0]):
        return [cells[0][1:], *cells[1:]]
    return cells


def _parse_header(
    names: VariableNames, cells: list[str], selected: list[Hashable] | None
) -> dict[int, Hashable]:
    """Return the variable at each column index. A column without a name is skipped."""
    if selected is None:
        try:
            variables = {
                i: names.resolve_variable(cell) for i, cell in enumerate(cells) if cell.strip()
            }
        except UnknownNameError as error:
            raise UnknownNameError(f"{error} ({_COLUMNS_HINT})") from None
    else:
        recognized = {
            i: names.resolve_variable(x) for i, x in enumerate(cells) if names.has_variable(x)
        }
        if missing := [*set(selected).difference(recognized.values())]:
            raise InputError(f"columns= lists {missing[0]!r}, but the header has no such column")
        required = set(selected)
        variables = {
            index: variable for index, variable in recognized.items() if variable in required
        }
    for variable, column_count in Counter(variables.values()).items():
        if column_count > 1:
            raise InputError(f"the variable {variable!r} has two columns")
    return variables


def _find_state_error(
    graph: NFG, cells: Sequence[str], variables: Sequence[Hashable], numbers: NumberMeaning | None
) -> InputError | None:
    """Return why `cells` are not states of the leading `variables`, or None if they are."""
    try:
        for variable, cell in zip(variables, cells, strict=False):
            text = unescape_cell(cell, graph.states.get(variable, ()))
            get_resolver(graph, variable).resolve_column([text], numbers, lambda _: "as states")
    except InputError as error:
        return error
    return None


def _is_header(
    names: VariableNames,
    records: dict[int, list[str]],
    first_line: int,
    selected: list[Hashable] | None,
    numbers: NumberMeaning | None,
) -> bool:
    """Return whether the first row is a header. Raise `InputError` if that cannot be decided."""
    graph, cells = names.graph, records[first_line]
    positional = graph.variables if selected is None else selected
    if "".join(cells[len(positional) :]).strip():
        return True
    labels = [cell for cell in _strip_header_mark(names, cells) if cell.strip()]
    variable_labels = [label for label in labels if names.has_variable(label)]
    variables = set(map(names.resolve_variable, variable_labels))
    is_named = len(variables) == len(labels) and variables.issuperset(selected or ())
    if (error := _find_state_error(graph, cells, positional, numbers)) is None:
        if not is_named:
            return False
        # A file with too few columns has a header, unless its other rows look headerless too.
        leading_rows = itertools.islice(records.values(), 100 * (len(cells) < len(positional)))
        if any(_find_state_error(graph, row, positional, numbers) for row in leading_rows):
            return True
        raise InputError(
            f"this row could be a header or states, and a file without a header needs "
            f"{len(positional):,} columns; specify which with header= (--header or --no-header)"
        )
    has_text_label = any(isinstance(normalize_text(label), str) for label in variable_labels)
    if is_named or has_text_label or len(cells) < len(positional):
        return True
    raise type(error)(
        f"this row is neither a header nor states; {error} (if it is a header, pass header=True "
        f"(--header); {_COLUMNS_HINT})"
    )


def _check_not_spins(path: PathLike, graph: NFG, texts: dict[Hashable, list[str]]) -> None:
    """Raise `InputError` if the only indices in the file are 1 and -1, as in a file of spins."""
    numbers: set[float] = set()
    spin_variables = []
    for variable, cells in texts.items():
        if not get_resolver(graph, variable).has_numeric_names:
            keys = {key for key in map(normalize_text, cells) if not isinstance(key, str)}
            if not (numbers := numbers | keys) <= {1, -1}:
                return
            if -1 in keys and graph.sizes[graph.numbers[variable]] == 2:
                spin_variables.append(variable)
    if spin_variables and 1 in numbers:
        raise InputError(
            f"{path}: the cells hold 1 and -1 but no 0, which is ambiguous for variable "
            f"{spin_variables[0]!r}: as 'spins' they are its states 0 and 1, and as 'indices' they "
            f"are its state 1 and unobserved; specify which with {NUMBERS_OPTION}"
        )


def write_rows(path: PathLike, graph: NFG | Circuit, rows: EvidenceLike) -> None:
    """Write a batch of evidence as CSV, with a header and with states by name.

    Text that a spreadsheet would take for a formula gets an apostrophe, which `read_rows` removes.

    Args:
        path: The file to write.
        graph: The model that names the variables and states.
        rows: Evidence in any form that queries take, such as the result of `nfg.sample`.

    Returns:
        None.

    Raises:
        InputError: `rows` is not valid evidence for `graph`, or `path` is read-only.
        OSError: `path` cannot be written.

    Examples:
        >>> import pathlib, tempfile
        >>> graph = NFG.from_factors([], states={"rain": ["no", "yes"]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "rows.csv")
        ...     bridges.write_rows(path, graph, {"rain": [1, 0]})
        ...     path.read_text().split()
        ['rain', 'yes', 'no']
    """
    evidence = Evidence.from_arguments(graph := get_visible_graph(graph), rows, None)
    variables, columns = [graph.variables[index] for index in evidence.states], []
    for variable, states in zip(variables, evidence.states.values(), strict=True):
        column = np.broadcast_to(
            states, 1 if evidence.row_count is None else evidence.row_count
        ).tolist()
        cells = {state: _format_state(graph, variable, state) for state in set(column)}
        columns.append(map(cells.__getitem__, column))
    labels = [*map(str, variables)]
    if labels and _find_state_error(graph, labels, graph.variables, None) is None:
        labels[0] = f"#{labels[0]}"  # Otherwise the header could be read as a row of states.
    records = [map(format_cell, labels), *zip(*columns, strict=True)]
    write_text(path, ["".join(",".join(record) + "\r\n" for record in records)])


def _format_state(graph: NFG, variable: Hashable, state: int) -> str:
    if state != UNOBSERVED:
        return format_cell(get_state_label(graph, variable, state))
    state_keys = set(map(normalize_text, graph.states.get(variable, ())))
    for marker in MISSING_MARKERS:
        if normalize_text(marker) not in state_keys:
            return format_cell(marker)
    raise InputError(f"variable {variable!r} has a state for every marker in {MISSING_MARKERS}")
