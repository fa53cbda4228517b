"""The syntax of CSV: delimiters, quotes, and the escape of spreadsheet formulas."""

import csv
import io
import re
from collections.abc import Container

from bridges.formats.text import PathLike, read_text
from nfg import InputError

_ENCODING_OPTION = "encoding= (--encoding)"
_FORMULA = re.compile(r"(?![+-]?\d+\.?\d*\Z)\s*[=+\-@']|[\t\r]")
_FIRST_RECORD = re.compile(r'\s*((?:"[^"]*"|[^\r\n])*+)')
_NEEDS_QUOTES = re.compile(r'[,;"\s]|\A(\ufeff|sep=|\Z)')


def read_records(path: PathLike, encoding: str, column_count: int) -> dict[int, list[str]]:
    """Return the cells of each record by its line number. Blank lines are not records.

    Spaces delimit cells only if the first record then has `column_count` cells.
    """
    text = read_text(path, encoding=encoding, encoding_option=_ENCODING_OPTION, newline="")
    if "\0" in text:
        raise InputError(
            f"{path}: decoded as {encoding}, the file contains NUL characters, as UTF-16 does; "
            f"specify the file's encoding with {_ENCODING_OPTION}"
        )
    text = re.sub(r"\Asep=.(?=[\r\n])", "", text)
    match = _FIRST_RECORD.match(text)
    assert match
    first_record = re.sub('"[^"]*"', "x", match[1])
    indentation = re.split(r"[\r\n]", text[: match.start(1)])[-1]
    delimiter = max(",;\t", key=(indentation + first_record).count)
    lines = io.StringIO(text, newline="").readlines()
    if (
        delimiter not in indentation + first_record
        and len(first_record.split()) == column_count > 1
    ):
        lines, delimiter = [line.strip(" \r\n") + "\n" for line in lines], " "
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return {
            reader.line_num: record  # noqa: B035
            for record in reader
            if len(record) > 1 or lines[reader.line_num - 1].strip()
        }
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def format_cell(value: object) -> str:
    """Return the CSV text of `value`, with an apostrophe before what could run as a formula."""
    text = f"'{value}" if _FORMULA.match(str(value)) else str(value)
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text


def unescape_cell(text: str, names: Container[str]) -> str:
    """Remove the leading apostrophe from `text` if it escapes one of `names`."""
    if not text.startswith("'"):
        return text
    unescaped = text[1:] if text[1:] in names else text[1:].rstrip()
    return (
        unescaped
        if unescaped in names and (_FORMULA.match(unescaped) or text not in names)
        else text
    )
