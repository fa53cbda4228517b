"""The result of a command, and functions that format it."""

import decimal
import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple


class CommandResult(NamedTuple):
    """The result of a command. Text is formatted on demand, since a large model makes it slow."""

    format_text: Callable[[], str]
    fields: dict[str, object]
    """The object that `--json` prints."""
    write_output: Callable[[str], None] | None = None
    """Writes the file of `--output`."""
    failure: str = ""
    """If not empty, the result is printed and then this error sets the exit status to 1."""
    format_solution: Callable[[], str] | None = None
    """Returns the line of a UAI result file."""


def format_table(heading: Sequence[str], columns: Iterable[Iterable[object]]) -> str:
    """Align `columns` under `heading`, escaping cells that could move the terminal's cursor."""
    padded = []
    for name, column in zip(heading, columns, strict=True):
        cells = [name, *map(str, column)]
        escaped = {cell: cell if cell.isprintable() else repr(cell) for cell in set(cells)}
        width = max(map(len, escaped.values()))
        escaped = {cell: text.ljust(width) for cell, text in escaped.items()}
        padded.append(map(escaped.__getitem__, cells))
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def format_exact_number(number: object) -> str:
    """Format `number` with every digit; `str` raises above 4,300 digits."""
    if not isinstance(number, int | Fraction):
        return str(number)
    parts = (f"{decimal.Decimal(part):f}" for part in number.as_integer_ratio())
    return "/".join(parts).removesuffix("/1")


def to_json_float(value: float) -> float | None:
    """Return `value`, or None if it is not finite, since JSON has no infinity."""
    return value if math.isfinite(value) else None
