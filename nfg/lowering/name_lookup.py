"""Matching of text to names, ignoring case, spacing, Unicode form and number formatting."""

import re
from collections.abc import Iterable
from functools import cached_property

from nfg.errors import InputError
from nfg.lowering.histograms import NUMBER_PATTERN


def normalize_text(text: str) -> str | float:
    """Return the number that `text` spells, or else its stripped, case-folded, decomposed form."""
    text = text.strip()
    if not text.isascii():
        import unicodedata

        return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold())
    if text[:1].isalpha() or not re.fullmatch(NUMBER_PATTERN, text):
        return text.lower()
    if match := re.fullmatch(r"([+-]?\d{1,100})(\.0*)?", text):
        return int(match[1])
    return int(number) if (number := float(text)).is_integer() else number


class NameLookup:
    """Finds a name by its exact text, or else by its normalized text."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = [*names]
        self._exact = _group_indices(self.names)

    @cached_property
    def normalized(self) -> dict[str | float, list[int]]:
        """The indices of the names with each normalized text."""
        return _group_indices(map(normalize_text, self.names))

    def find_text(self, text: str) -> int | None:
        """Return the index of the name that `text` matches, or None."""
        indices = self._exact.get(text) or self._exact.get(text.strip())
        return self._select_unique(text, indices or self.normalized.get(normalize_text(text), []))

    def find_number(self, number: float) -> int | None:
        """Return the index of the name that spells `number`, or None."""
        return self._select_unique(number, self.normalized.get(number, []))

    def _select_unique(self, value: str | float, indices: list[int]) -> int | None:
        if len(indices) > 1:
            raise InputError(f"{value!r} could mean any of {[self.names[i] for i in indices]}")
        return indices[0] if indices else None


def _group_indices[T](keys: Iterable[T]) -> dict[T, list[int]]:
    groups: dict[T, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return groups
