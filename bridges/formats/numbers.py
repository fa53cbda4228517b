"""A text file as a stream of numbers, in which line breaks matter only to error messages."""

import decimal
import re
from itertools import islice
from typing import NoReturn

import numpy as np

from bridges.formats.text import PathLike, build_line_error, read_text
from nfg.runtime.arrays import Floats

_CHUNK = re.compile(r".{1,1000000}\S*", re.DOTALL)
_WORD = re.compile(r"\S+")
_MAX_DECIMAL_EXPONENT = 10**15

DECIMAL_CONTEXT = decimal.Context(prec=40, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
"""For arithmetic on numbers as they are written, before they are rounded to float64."""


class InvalidNumberError(Exception):
    """The word at `index` is not a valid number. The caller adds the file and line."""

    def __init__(self, index: int, message: str) -> None:
        self.index, self.message = index, message


def parse_floats(words: list[str]) -> Floats:
    """Parse `words` as float64. Raise `InvalidNumberError` on underflow or overflow too."""
    try:
        values = np.fromiter(map(float, words), np.float64, len(words))
    except ValueError:
        index = next(index for index, word in enumerate(words) if not _is_number(word))
        raise InvalidNumberError(index, f"{words[index][:40]!r} is not a number") from None
    extremes = np.flatnonzero((values == 0) | np.isinf(values))
    for word in set(map(words.__getitem__, extremes.tolist())):
        if re.match(r"[^eE]*[1-9]", word):
            raise InvalidNumberError(
                words.index(word), f"{word[:40]} is outside the range of float64"
            )
    return values


def parse_decimal(word: str) -> decimal.Decimal:
    """Return the exact value of `word`. Raise `ValueError` unless it is a finite number."""
    number = decimal.Decimal(word, DECIMAL_CONTEXT)
    if not number.is_finite() or abs(number.adjusted()) > _MAX_DECIMAL_EXPONENT:
        raise ValueError(f"{word[:40]!r} is not a finite number")
    return number


def parse_complement(word: str) -> float:
    """Return 1 minus the probability `word`, subtracting before rounding to avoid cancellation.

    Raises:
        ValueError: `word` is not from 0 to 1, or it or its complement would round to 0.
    """
    probability = parse_decimal(word)
    complement = DECIMAL_CONTEXT.subtract(1, probability)
    if min(probability, complement) < 0:
        raise ValueError(f"{word[:40]} is not a probability")
    if any(number and not float(number) for number in (probability, complement)):
        raise ValueError(f"{word[:40]} or its complement is outside the range of float64")
    return float(complement)


class NumberReader:
    """A cursor over the numbers of a text file. `#` starts a comment."""

    def __init__(self, path: PathLike, *, has_heading: bool = False) -> None:
        self.path = path
        self.source = read_text(path, comment_pattern="#.*")
        """The text with its comments."""
        self._text = re.sub(r"#.*", "", self.source)
        first = _WORD.search(self._text) if has_heading else None
        self.heading, self._start = (first[0], first.end()) if first else ("", 0)
        self.position = 0
        self.values: Floats = np.empty(0)

    def parse_values(self) -> None:
        """Fill `values` with the numbers after the heading, in chunks to limit memory use."""
        chunks, value_count = [self.values], 0
        for chunk in _CHUNK.finditer(self._text, self._start):
            words = chunk[0].split()
            try:
                chunks.append(parse_floats(words))
            except InvalidNumberError as error:
                self.raise_error(value_count + error.index, error.message)
            value_count += len(words)
        self.values = np.concatenate(chunks)

    def count_words_by_line(self) -> list[int]:
        """Return the number of words on each non-empty line."""
        return [len(line[0].split()) for line in re.finditer(r"\S.*", self._text)]

    def raise_error(self, position: int, message: str) -> NoReturn:
        """Raise `InputError` for the line of the value at `position`, or for the last line."""
        word = next(islice(_WORD.finditer(self._text, self._start), position, None), None)
        offset = word.start() if word else len(self._text.rstrip())
        raise build_line_error(self.path, self._text, offset, message)

    def read_integer(self, description: str, minimum: int, maximum: float) -> int:
        """Read an integer from `minimum` to `maximum`. Errors name it by `description`."""
        self.skip_values(1, description)
        value = self.values.item(self.position - 1)
        if not (minimum <= value <= maximum and value.is_integer()):
            allowed = f"an integer from {minimum} to {maximum}" if minimum < maximum else minimum
            self.raise_error(
                self.position - 1, f"{description} is {value:.15g}, but must be {allowed}"
            )
        return int(value)

    def skip_values(self, value_count: int, description: str) -> None:
        """Advance by `value_count` values. Raise `InputError` if the file has fewer."""
        self.position += value_count
        if self.position > len(self.values):
            relation = (
                "in the middle of" if self.position - value_count < len(self.values) else "before"
            )
            self.raise_error(len(self.values), f"the file ends {relation} {description}")

    def check_end(self, last_item: str) -> None:
        """Raise `InputError` if any value follows `last_item`."""
        if remaining_count := len(self.values) - self.position:
            self.raise_error(
                self.position,
                f"the file should end after {last_item}, but has {remaining_count:,} more",
            )


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
