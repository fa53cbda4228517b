"""Names for the variables that nfg adds to a graph."""

import itertools
from collections.abc import Hashable, Iterable
from typing import NamedTuple

COPY, BOXED, AUXILIARY, DETERMINED = "\0copy", "\0boxed", "\0auxiliary", "\0determined"
"""The roles of a `GeneratedName`. Queries sum and omit an auxiliary variable. A determined one is
auxiliary, and has one possible state for each configuration of the visible variables. A boxed one
was an inner edge of a box: it is visible to queries, and private in a product."""


class GeneratedName(NamedTuple):
    """The name of a variable that nfg added, or renamed to avoid a collision."""

    name: Hashable
    suffix: int
    role: str = COPY
    """As a third field, it also makes this unequal to a user's (name, integer) pair."""

    def __repr__(self) -> str:
        return f"{self.name}#{self.suffix}"


class NameGenerator:
    """Generates names that differ from each other and from `used_names`.

    `copy_role` is the role of the names that would otherwise have the role `COPY`.
    """

    def __init__(self, used_names: Iterable[Hashable], copy_role: str = COPY) -> None:
        self._copy_role = copy_role
        suffixes = (name.suffix for name in used_names if type(name) is GeneratedName)
        self._suffixes = itertools.count(1 + max(suffixes, default=0))

    def __call__(self, name: Hashable, role: str | None = None) -> GeneratedName:
        """Return a new name based on `name`, with `role` or else the role of `name`."""
        original = name if type(name) is GeneratedName else GeneratedName(name, 0)
        role = role or (self._copy_role if original.role == COPY else original.role)
        return GeneratedName(original.name, next(self._suffixes), role)
