"""Bayesian networks in the BIF format, as bnlearn, JavaBayes, pgmpy and pyAgrum write it."""

import math
import re
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from bridges.formats import limits
from bridges.formats.numbers import InvalidNumberError, parse_floats
from bridges.formats.table_order import compute_normalisation_errors
from bridges.formats.text import PathLike, build_line_error, read_text
from nfg import NFG
from nfg.runtime import memory
from nfg.runtime.arrays import Floats

_STRING_OR_COMMENT = re.compile(r'"[^"\n]*"|/(?:(?<!:/)/[^\n]*|\*.*?(?:\*/|\Z))', re.DOTALL)
_BLOCK = re.compile(r"([a-z]++)([^{}]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}[\s;]*+", re.IGNORECASE)
_TYPE = re.compile(r"type\s+discrete\s*\[\s*(\d{1,9})\s*\]\s*\{(.*)\}", re.DOTALL | re.IGNORECASE)
_IGNORED = r'//.*|/\*(?s:.*?)(?:\*/|\Z)|(?i:\bproperty\s(?:"[^"\n]*"|[^;])*+|\bnetwork\s[^{};]*+)'
"""Comments, properties and the name of the network."""
_PLACEHOLDER = re.compile('"(\\d+)"')
_MAX_RANK = 64

type _StatementKey = str | int | tuple[int | None, ...]
"""A statement's target: "table", "default", a row index, or states with None for each wildcard."""


def read_bif(path: PathLike) -> NFG:
    """Read a network without normalising it. Each scope is the parents and then the child."""
    return _BifReader(path).read_graph()


class _BifReader:
    def __init__(self, path: PathLike) -> None:
        self.path, self.quoted_strings = path, list[str]()
        self.text = _STRING_OR_COMMENT.sub(
            self._mask_match, read_text(path, comment_pattern=_IGNORED)
        )
        """The source without comments, and with each quoted string replaced by its index."""
        self.states: dict[str, dict[str, int]] = {}
        self.size_limits, self.entry_count = limits.SizeLimits(path), 0
        self.size_limits.check_length(self.text)

    def _mask_match(self, match: re.Match[str]) -> str:
        if match[0].startswith("/"):
            return " " + "\n" * match[0].count("\n")
        self.quoted_strings.append(match[0][1:-1])
        return f' "{len(self.quoted_strings) - 1}" '

    def raise_error(self, position: int, message: str) -> NoReturn:
        raise build_line_error(self.path, self.text, position, message)

    def _parse_names(self, text: str, expected_count: int = 0) -> list[str]:
        """Split `text` at commas if it has any, and otherwise at spaces."""
        is_spaced = '"' in text or not ("," in text or expected_count == 1)
        names = text.replace(",", " ").split() if is_spaced else map(str.strip, text.split(","))
        return [self._restore_strings(name) if '"' in name else name for name in names if name]

    def _restore_strings(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self.quoted_strings[int(match[1])], text)

    def read_graph(self) -> NFG:
        distributions, end = [], len(self.text.rstrip())
        position = len(self.text) - len(self.text.lstrip())
        while position < end:
            block = _BLOCK.match(self.text, position)
            if not block or block[1].lower() not in ("network", "variable", "probability"):
                self.raise_error(
                    position, "expected a complete network, variable or probability block"
                )
            if block[1].lower() == "variable":
                self._declare_variable(block)
            elif block[1].lower() == "probability":
                distributions.append(block)
            position = block.end()
        factors: dict[str, tuple[Floats, list[str]]] = {}
        for block in distributions:
            scope = self._parse_scope(block)
            if scope[-1] in factors:
                self.raise_error(block.start(1), f"{scope[-1]!r} has a second probability block")
            factors[scope[-1]] = self._parse_table(block, scope), scope
        if not self.states:
            self.raise_error(end, "the file declares no variables")
        if missing := next((name for name in self.states if name not in factors), None):
            self.raise_error(end, f"the file ends with no probability block for {missing!r}")
        ordered = [factors[name] for name in self.states]
        return NFG.from_factors(ordered, states=self.states, entries="weights")

    def _iterate_statements(self, block: re.Match[str]) -> Iterator[tuple[int, str]]:
        """Yield the offset and text of each statement of `block`, except its properties."""
        position = block.start(3)
        for statement in block[3].split(";"):
            position += len(statement) + 1
            if (text := statement.lstrip()) and text[:8].lower() != "property":
                yield position - 1 - len(text), text

    def _declare_variable(self, block: re.Match[str]) -> None:
        names, statements = self._parse_names(block[2], 1), list(self._iterate_statements(block))
        if len(names) != 1 or names[0] in self.states:
            self.raise_error(block.start(1), f"a variable needs one unique name, got {names}")
        if len(statements) != 1 or not (kind := _TYPE.fullmatch(statements[0][1].rstrip())):
            self.raise_error(
                block.start(1), f"{names[0]!r} needs one 'type discrete [ n ] {{ ... }};'"
            )
        states = self._parse_names(kind[2], int(kind[1]))
        if not 0 < len(states) == len(set(states)) == int(kind[1]):
            message = f"{names[0]!r} should have {kind[1]} distinct states, but has {states}"
            self.raise_error(statements[0][0], message)
        self.states[names[0]] = {state: index for index, state in enumerate(states)}

    def _parse_scope(self, block: re.Match[str]) -> list[str]:
        child, bar, parents = block[2].strip().removeprefix("(").removesuffix(")").partition("|")
        names = [child.strip()] if child.strip() in self.states else self._parse_names(child)
        names += [parents.strip()] if parents.strip() in self.states else self._parse_names(parents)
        for name in names:
            if name not in self.states:
                self.raise_error(block.start(1), f"{name!r} is not a declared variable")
        if not names or len(set(names)) < len(names) or (bar and not child.strip()):
            self.raise_error(block.start(1), "a probability needs a child and distinct parents")
        return [*names[1:], names[0]]

    def _parse_table(self, block: re.Match[str], scope: list[str]) -> Floats:
        *parents, child = scope
        states, shape = [self.states[x] for x in parents], [len(self.states[x]) for x in scope]
        size, row_count = shape[-1], math.prod(shape[:-1])
        if len(scope) > _MAX_RANK:
            self.raise_error(block.start(1), f"{child!r} has over {_MAX_RANK - 1} parents")
        self._count_entries(size * row_count)
        memory.check_memory(16.0 * size * row_count, None)
        words: list[str] = []
        offsets: dict[_StatementKey, int] = {}  # The offset in `words` of each statement.
        for position, text in self._iterate_statements(block):
            key: _StatementKey
            if text[0] == "(":
                label, _, text = text[1:].rpartition(")")
                key = self._parse_row_label(
                    position, parents, states, self._parse_names(label, len(parents))
                )
                numbers = text.replace(",", " ").split()
            else:
                key, *numbers = text.replace(",", " ").split() or [","]
                if (key := str(key).lower()) not in ("table", "default"):
                    self.raise_error(
                        position, f"expected a row, 'table' or 'default', not {key[:40]!r}"
                    )
            if len(numbers) != (expected_count := size * row_count if key == "table" else size):
                self.raise_error(
                    position, f"{child!r} needs {expected_count} numbers here, not {len(numbers)}"
                )
            if offsets.setdefault(key, len(words)) != len(words):
                self.raise_error(position, f"these probabilities of {child!r} were given before")
            words += numbers
        values = self._parse_probabilities(block, child, words, list(offsets.values()))

        table = np.full((row_count, size), np.nan)
        statement_keys = list(offsets)
        if (start := offsets.pop("default", None)) is not None:
            table[:] = values[start : start + size]
        if (start := offsets.pop("table", None)) is not None:
            table[:] = (flat := values[start : start + table.size]).reshape(size, row_count).T
            if parents:
                self._check_table_order(block, child, flat)
        if tuple in map(type, offsets):
            values_by_key = {key: values[start : start + size] for key, start in offsets.items()}
            self._fill_patterns(block, statement_keys, values_by_key, table.reshape(shape))
        elif offsets:
            table[np.array([*offsets])] = values[np.add.outer([*offsets.values()], np.arange(size))]
        if (is_missing := np.isnan(table[:, 0])).any():
            indices = np.unravel_index(is_missing.argmax(), shape[:-1])
            label = ", ".join(list(names)[x] for names, x in zip(states, indices, strict=True))
            self.raise_error(block.start(1), f"{child!r} has no probabilities for ({label})")
        return table.reshape(shape)

    def _check_table_order(self, block: re.Match[str], child: str, table: Floats) -> None:
        size = len(self.states[child])
        fastest_error, slowest_error, tolerance = compute_normalisation_errors(table, size)
        if 4 * fastest_error <= tolerance < slowest_error:
            self.raise_error(
                block.start(1),
                f"the table of {child!r} is normalised only if the child changes fastest, but in "
                "BIF it changes slowest; write a labelled row for each state of the parents",
            )

    def _count_entries(self, entry_count: int) -> None:
        self.entry_count += entry_count
        base_limit = limits.MAX_IMPLIED_ENTRIES
        self.size_limits.check_count(
            self.entry_count, "table entries or more", base_limit, scale=16
        )

    def _fill_patterns(
        self,
        block: re.Match[str],
        statement_keys: list[_StatementKey],
        values_by_key: dict[_StatementKey, Floats],
        table: Floats,
    ) -> None:
        """Fill the rows that have wildcards. A row may override an earlier one that contains it."""
        writers = np.full(table.shape[:-1], -1)
        patterns: dict[int, tuple[int | np.integer | None, ...]] = {}
        for statement_index, key in enumerate(statement_keys):
            if isinstance(key, str):
                continue
            pattern = key if isinstance(key, tuple) else np.unravel_index(key, writers.shape)
            index = (*(slice(None) if state is None else state for state in pattern), ...)
            if overridden := writers[index][writers[index] >= 0].tolist():
                self._count_entries(len(overridden))
            for earlier in set(overridden):
                pairs = zip(patterns[earlier], pattern, strict=True)
                is_subset = all(outer is None or outer == inner for outer, inner in pairs)
                is_equal = (values_by_key[statement_keys[earlier]] == values_by_key[key]).all()
                if not (is_subset or is_equal):
                    self.raise_error(
                        list(self._iterate_statements(block))[statement_index][0],
                        "this row overlaps an earlier one with other probabilities; a row may "
                        "override only an earlier row whose wildcards contain it",
                    )
            patterns[statement_index], writers[index] = pattern, statement_index
            table[index] = values_by_key[key]

    def _parse_row_label(
        self, position: int, parents: list[str], states: list[dict[str, int]], label: list[str]
    ) -> _StatementKey:
        if len(label) != len(parents):
            self.raise_error(
                position, f"a row needs a state for each of {parents}, but has {label}"
            )
        row_index, has_wildcard = 0, False
        for parent, state_indices, state in zip(parents, states, label, strict=True):
            if state in state_indices:
                row_index = row_index * len(state_indices) + state_indices[state]
            elif not (has_wildcard := state == "*"):
                self.raise_error(position, f"{parent!r} has no state {state!r}")
        return tuple(map(dict.get, states, label)) if has_wildcard else row_index

    def _parse_probabilities(
        self, block: re.Match[str], child: str, words: list[str], starts: list[int]
    ) -> Floats:
        try:
            values = parse_floats(words)
            if (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
                index = int(is_invalid.argmax())
                raise InvalidNumberError(index, f"a probability of {child!r} is {words[index]}")
        except InvalidNumberError as error:
            statement_index = int(np.searchsorted(starts, error.index, "right")) - 1
            self.raise_error(
                list(self._iterate_statements(block))[statement_index][0], error.message
            )
        return values
