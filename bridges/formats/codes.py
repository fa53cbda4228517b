"""Parity-check matrices of binary codes, as alist files and as rows of 0 and 1."""

import re

import numpy as np

import nfg
from bridges.formats import limits
from bridges.formats.numbers import NumberReader
from bridges.formats.options import Orientation, check_options
from bridges.formats.text import PathLike, get_format_suffix, read_text
from nfg import NFG, InputError, LinearCode
from nfg.runtime import memory
from nfg.runtime.arrays import Array

CODE_SUFFIXES = (".alist", ".txt")
_SEPARATORS = str.maketrans(',;[]"', " " * 5)
_LDPC_LAYOUT = re.compile(r"(?:\d+ \d+\n){2}(?:(?:\d+ )*+\n){2}(?:(?:[1-9]\d* )*+\n)*+")
"""The text of `ldpc.alist.save_alist`: no padding, and a space after each item of a list."""
_MAX_REDUNDANT_FRACTION = 0.2
"""Above that of regular LDPC codes, such as 59 of the 384 checks of IEEE 802.3an."""


def read_code(path: PathLike, *, orientation: Orientation | None = None) -> LinearCode:
    """Read the parity-check matrix of a binary code.

    Args:
        path: An `.alist` file, or else a text file with one check on each line.
        orientation: Which side an alist file lists first: "columns-first" (MacKay's format) or
            "rows-first" (`ldpc.alist.save_alist`). It may be omitted if both give the same code,
            or if the file is columns-first, with more bits than checks and few redundant checks.

    Returns:
        The code whose `checks` are the rows of the matrix.

    Raises:
        InputError: The file is malformed, or its orientation is ambiguous and is not given.
        TooLargeError: The matrix exceeds the memory limit, or the limits for the file's size.
        OSError: `path` cannot be read.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "checks.txt")
        ...     _ = path.write_text("1 1 0\\n0 1 1\\n")
        ...     bridges.read_code(path).size
        2
    """
    check_options(path, orientation=orientation)
    if get_format_suffix(path) == ".alist":
        return _read_alist(path, orientation)
    return _read_dense_matrix(path)


def read_tanner_graph(path: PathLike, orientation: Orientation | None = None) -> NFG:
    return nfg.codes.tanner_graph(read_code(path, orientation=orientation))


def _parse_cells(line: str) -> str:
    """Return the digits of `line`, without separators or a zero fraction such as that of 1.0."""
    line = re.sub(r"\.(?<=[01]\.)0*(e\+00)?(?!\d)", "", line.partition("#")[0])
    return "".join(line.translate(_SEPARATORS).split())


def _read_dense_matrix(path: PathLike) -> LinearCode:
    rows: list[bytes] = []
    for line_number, line in enumerate(read_text(path, comment_pattern="#.*").split("\n"), 1):
        cells = _parse_cells(line)
        location = f"{path}, line {line_number}"
        if invalid := cells.strip("01"):
            raise InputError(f"{location}: a check holds only 0 and 1, not {invalid[:20]!r}")
        if cells and rows and len(cells) != len(rows[0]):
            raise InputError(f"{location}: expected {len(rows[0])} entries, not {len(cells)}")
        rows += [cells.encode()] * bool(cells)
    if not rows:
        raise InputError(f"{path}: there are no rows")
    digits = np.frombuffer(b"".join(rows), np.uint8) - ord("0")
    size_limits = limits.SizeLimits(path)
    size_limits.check_count(
        len(rows) + len(rows[0]), "rows and columns", limits.MAX_IMPLIED_VARIABLES
    )
    size_limits.check_count(int(np.count_nonzero(digits)), "ones", limits.MAX_IMPLIED_STATES)
    return LinearCode(checks=digits.reshape(len(rows), -1))


def _read_alist(path: PathLike, orientation: Orientation | None) -> LinearCode:
    reader = NumberReader(path)
    if orientation == "rows-first":
        return LinearCode(checks=_parse_alist(reader, ("row", "column")))
    code = LinearCode(checks=_parse_alist(reader, ("column", "row")).T)
    if orientation is None and _is_orientation_ambiguous(code, reader.source):
        second, first = code.checks.shape
        raise InputError(
            f"{path}: the orientation of this alist file is ambiguous. The header "
            f"'{first} {second}' is {first} checks on {second} bits if the rows are first, as "
            f"ldpc.alist.save_alist writes, or {second} checks on {first} bits if the columns are "
            "first, as in MacKay's format. Pass orientation='rows-first' or 'columns-first' "
            "(--orientation on the command line)"
        )
    return code


def _is_orientation_ambiguous(code: LinearCode, text: str) -> bool:
    """Return whether the alist `text`, which is `code` if columns-first, could be rows-first."""
    checks = code.checks
    check_count, bit_count = checks.shape
    if bit_count < check_count:
        return True
    if bit_count == check_count:
        return LinearCode(checks=np.vstack([checks, checks.T])).dimension != code.dimension
    # The number of redundant checks is the dimension of the code of the transposed matrix.
    redundant_count = check_count - (bit_count - code.dimension)
    if redundant_count == 0:
        return False
    is_ldpc_code = (
        redundant_count < _MAX_REDUNDANT_FRACTION * check_count and checks.sum(0).max() >= 3
    )
    return not is_ldpc_code or _LDPC_LAYOUT.fullmatch(text) is not None


def _parse_alist(reader: NumberReader, sides: tuple[str, str]) -> Array:
    """Return the matrix whose axes are `sides`. Both sides must list the same entries."""
    reader.parse_values()
    value_count = len(reader.values)
    shape = [reader.read_integer(f"the number of {side}s", 0, value_count) for side in sides]
    size_limits = limits.SizeLimits(reader.path)
    size_limits.check_count(sum(shape), "rows and columns", limits.MAX_IMPLIED_VARIABLES)
    size_limits.check_count(value_count, "numbers", limits.MAX_IMPLIED_ENTRIES)
    max_degrees = [reader.read_integer(f"the largest degree of a {x}", 0, 2**31) for x in sides]
    degrees = [
        [reader.read_integer(f"the degree of {side} {i + 1}", 0, max_degree) for i in range(size)]
        for side, size, max_degree in zip(sides, shape, max_degrees, strict=True)
    ]
    if (entry_count := shape[0] * shape[1]) > sum(degrees[0]) ** 2:
        size_limits.check_count(entry_count, "matrix entries", 4 * limits.MAX_IMPLIED_ZEROS)
    memory.check_memory(16.0 * entry_count, None)
    matrix = np.zeros(shape, np.int8)  # How many sides have listed each entry.
    for axis, (side, view) in enumerate(zip(sides, (matrix, matrix.T), strict=True)):
        for index, degree in enumerate(degrees[axis]):
            for _ in range(degree):
                _skip_padding(reader)
                other = reader.read_integer(f"an entry of {side} {index + 1}", 1, shape[1 - axis])
                if (occurrence_count := view[index, other - 1]) != axis:
                    reason = (
                        "twice" if occurrence_count else f"but that {sides[0]} does not list it"
                    )
                    message = f"{side} {index + 1} lists {other} {reason}"
                    reader.raise_error(reader.position - 1, message)
                view[index, other - 1] += 1
    _skip_padding(reader)
    reader.check_end(f"the last {sides[1]}")
    if (matrix == 1).any():
        first, second = np.argwhere(matrix == 1)[0] + 1
        raise InputError(
            f"{reader.path}: {sides[0]} {first} lists {second}, "
            f"but that {sides[1]} does not list it"
        )
    matrix //= 2
    return matrix


def _skip_padding(reader: NumberReader) -> None:
    while reader.position < len(reader.values) and reader.values[reader.position] == 0:
        reader.position += 1
