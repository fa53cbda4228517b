"""The options of readers for formats whose writers disagree about the layout."""

from typing import Literal, get_args

from bridges.formats.text import PathLike, get_format_suffix
from nfg import InputError

type Orientation = Literal["columns-first", "rows-first"]
type TableOrder = Literal["last-fastest", "first-fastest", "pyagrum"]

ORIENTATIONS: tuple[str, ...] = get_args(Orientation.__value__)
TABLE_ORDERS: tuple[str, ...] = get_args(TableOrder.__value__)

_CHOICES_AND_SUFFIXES = {
    "orientation": (ORIENTATIONS, [".alist"]),
    "table_order": (TABLE_ORDERS, [".uai", ".LG"]),
}


def check_options(path: PathLike, **options: str | None) -> None:
    """Raise `InputError` unless each option is None, or is valid for the format of `path`."""
    for name, value in options.items():
        if value is None:
            continue
        choices, suffixes = _CHOICES_AND_SUFFIXES[name]
        if value not in choices:
            expected = ", ".join(map(repr, choices))
            raise InputError(f"{name} must be one of {expected}, not {value!r}")
        if get_format_suffix(path) not in map(str.lower, suffixes):
            raise InputError(f"{path}: {name} applies only to {' and '.join(suffixes)} files")
