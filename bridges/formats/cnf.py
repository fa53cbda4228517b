"""Formulas in the DIMACS format, with the weights and projections of model counters."""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from itertools import chain, takewhile
from typing import NoReturn

import numpy as np

from bridges.formats import limits
from bridges.formats.cnf_weights import (
    CACHET,
    COMPETITION,
    MINIC2D,
    DecimalWeight,
    LiteralWeights,
    parse_multiplier,
    split_into_floats,
)
from bridges.formats.text import PathLike, read_text
from nfg import NFG, InputError
from nfg.model.factors import CLAUSE, DENSE, PARITY
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import compute_offsets

MAX_VARIABLES = 10**7

_KINDS = "cnf", "wcnf", "pcnf", "wpcnf", "pwcnf"
_COMMENT = r"(?m:^[ \t]*(?:[cC].*|%(?s:.*)))"
_BLOCK = r"[-+0-9].*(?:\n[-+0-9].*){0,1000}|\S.*"
"""Consecutive lines of clauses, or any other line."""
_PROSE = r"(?!(?:nan|inf|infinity)\b)[^\W\d_]{2}"
_MAX_MULTIPLIER_CLAUSE_BITS = 256
_MAX_XOR_TABLE_RANK = 6

type _Table = tuple[list[int], Sequence[complex]]
"""A scope and its entries."""


def read_cnf(path: PathLike) -> NFG:
    """Read a formula. Its variables are named from 1, and their state 1 is true.

    Each clause is a factor, and so is the pair of weights of each variable that has any.
    """
    return _CnfReader(path).read_graph()


def _build_odd_parity_table(rank: int) -> list[complex]:
    return [index.bit_count() % 2 for index in range(2**rank)]


def _count_leading_values(words: list[str]) -> int:
    """Return the number of `words` before the first word of prose."""
    return len([*takewhile(lambda word: not re.match(_PROSE, word), words)])


def _strip_terminator(words: list[str]) -> str:
    """Join the `words` of a number, without the 0 that terminates its line."""
    return " ".join(words[:-1] if len(words) > 1 and words[-1] == "0" else words)


class _CnfReader:
    def __init__(self, path: PathLike) -> None:
        self.path, self.line = path, 1
        self.kind, self.variable_count, self.clause_count, self.header_line = "", 0, 0, 0
        self.literals: list[int] = []
        """The literals of all clauses, each clause terminated by 0."""
        self.xors: list[tuple[list[int], bool]] = []
        """The variables of each XOR constraint, and whether their sum is odd."""
        self.projection: dict[int, int] | None = None
        """The line number that declares each projected variable."""
        self.determined: set[int] = set()
        """The variables of `c p optshow`, which are functions of the projected ones."""
        self.weights = LiteralWeights(self.raise_error)
        self.multiplier: tuple[DecimalWeight, int] | None = None
        """The value of `c MUST MULTIPLY BY`, and its line."""

    def raise_error(self, message: str, line: int = 0) -> NoReturn:
        raise InputError(f"{self.path}, line {line or self.line}: {message}")

    def read_graph(self) -> NFG:
        text, position = read_text(self.path, comment_pattern=_COMMENT).lower(), 0
        size_limits = limits.SizeLimits(self.path)
        size_limits.check_length(text)
        for block in re.finditer(_BLOCK, text):
            self.line += text.count("\n", position, position := block.start())
            if block[0][0] in "-+0123456789" and self.kind:
                self._add_clauses(block[0])
            elif (words := block[0].split("\n", 1)[0].split())[0] == "%":
                break
            else:
                self._read_directive(words)
        else:
            self.line += text[position:].rstrip().count("\n")
        if not self.kind:
            self.raise_error("there is no header, such as 'p cnf 3 2'")
        if self.literals and self.literals[-1]:
            if not text.rstrip(" \t").endswith("\n"):
                self.raise_error("the file ends in the middle of a clause, which should end with 0")
            self.literals.append(0)
        constraint_count = self.literals.count(0) + len(self.xors)
        if self.clause_count not in (constraint_count, constraint_count - len(self.xors)):
            self.raise_error(
                f"the header declares {self.clause_count:,} clauses, "
                f"but there are {constraint_count:,}"
            )
        for projected, line_number in (self.projection or {}).items():
            if not 0 < projected <= self.variable_count:
                self.raise_error(f"there is no variable {projected} to project onto", line_number)
        if self.kind == "wcnf" and not self.weights.by_literal:
            message = "'p wcnf' with no 'w' lines is a MaxSAT file, which cannot be read"
            self.raise_error(message, self.header_line)
        size_limits.check_count(self.variable_count, "variables", limits.MAX_IMPLIED_VARIABLES)
        size_limits.check_count(constraint_count, "clauses", limits.MAX_IMPLIED_FACTORS)
        size_limits.check_count(len(self.literals), "literals", limits.MAX_IMPLIED_STATES, scale=4)
        weights = self.weights.build_tables(self.kind, self.variable_count)
        size_limits.check_count(len(weights), "weighted variables", limits.MAX_IMPLIED_FACTORS)
        if self.projection is not None:
            self.projection |= dict.fromkeys(sorted(self.determined.intersection(weights)), 0)
        tables: list[_Table] = [([variable], table) for variable, table in weights.items()]
        tables += [([], [constant]) for constant in self._apply_multiplier(size_limits)]
        return self._build_graph(tables)

    def _lower_xors(self) -> tuple[list[list[int]], list[_Table]]:
        """Express the XOR constraints as the scopes of `Parity` factors, and as tables.

        A `Parity` is even, so a long odd constraint includes an additional variable that is true.
        """
        true_variable, parities, tables = self.variable_count + 1, [], list[_Table]()
        for variables, is_odd in self.xors:
            if is_odd and len(variables) <= _MAX_XOR_TABLE_RANK:
                tables.append((variables, _build_odd_parity_table(len(variables))))
            else:
                parities.append(variables + [true_variable] * is_odd)
        if any(true_variable in scope for scope in parities):
            self.variable_count += 1
            self.literals += [true_variable, 0]
        return parities, tables

    def _build_graph(self, weight_tables: list[_Table]) -> NFG:
        """Build a graph of the clauses, the XOR constraints and then `weight_tables`."""
        parities, tables = self._lower_xors()
        tables += weight_tables
        literals = np.array(self.literals, np.int64)
        clause_ranks = np.diff(np.flatnonzero(literals == 0), prepend=-1) - 1
        literals, scopes = literals[literals != 0], parities + [scope for scope, _ in tables]
        ports = np.fromiter(chain.from_iterable(scopes), np.int64)
        factor_counts = [len(clause_ranks), len(parities), len(tables)]
        offsets = compute_offsets(
            [0] * sum(factor_counts[:2]) + [len(table) for _, table in tables]
        )
        values = [entry for _, table in tables for entry in table]
        return NFG(
            numbers={index + 1: index for index in range(self.variable_count)},
            sizes=np.full(self.variable_count, 2),
            starts=compute_offsets(
                np.append(clause_ranks, np.fromiter(map(len, scopes), np.int64))
            ),
            port_variables=np.append(abs(literals), ports) - 1,
            external_variables=np.empty(0, np.int64),
            kinds=np.repeat([CLAUSE, PARITY, DENSE], factor_counts),
            tables=Tables(
                np.array(values, None if values else np.int64), offsets[:-1], offsets[1:]
            ),
            entries="weights",
            port_parameters=np.append(literals > 0, np.zeros_like(ports)),
            projection=None if self.projection is None else tuple(self.projection),
        )

    def _add_clauses(self, block: str) -> None:
        try:
            self.literals += self._parse_integers(block.split(), self.variable_count)
        except InputError:
            for line in block.split("\n"):  # Raise again, with the exact line number.
                self._parse_integers(line.split(), self.variable_count)
                self.line += 1

    def _read_directive(self, words: list[str]) -> None:
        match words:
            case ["c", "p", "weight", *pair] | ["w", *pair]:
                if len(pair) < 2:
                    self.raise_error("a weight needs a literal and a number")
                dialect = CACHET if words[0] == "w" else COMPETITION
                [literal] = self._parse_integers(pair[:1], 2**31)
                self.weights.add_weight(dialect, literal, _strip_terminator(pair[1:]), self.line)
            case ["p", kind, *counts] if kind in _KINDS and not self.kind:
                self._read_header(kind, counts)
            case ["c", "p", "show", *variables] | ["vp", *variables]:
                self._extend_projection(variables)
            case ["c", "p", "optshow", *variables]:
                self.determined.update(self._parse_integers(variables, 2**31))
            case ["c", "ind", *operands] if value_count := _count_leading_values(operands):
                if value_count == len(operands) or "0" in operands[:value_count]:
                    self._extend_projection(
                        operands[:value_count]
                        if value_count == len(operands)
                        else operands[: operands.index("0")]
                    )
            case ["c", "weights", *operands] if operands and operands[0][0] in "-+.0123456789":
                value_count = _count_leading_values(operands)
                if value_count == len(operands) or (
                    self.kind and value_count == 2 * self.variable_count
                ):
                    for index, word in enumerate(
                        operands[:value_count], len(self.weights.by_literal)
                    ):
                        literal = (index // 2 + 1) * (-1) ** index
                        self.weights.add_weight(MINIC2D, literal, word, self.line)
            case ["c", "must", "multiply", "by", *operands] if _count_leading_values(operands):
                self._read_multiplier(operands)
            case [keyword, *operands] if self.kind and re.fullmatch(r"x([-+]?\d+)?", keyword):
                self._add_xor(
                    self._parse_integers(keyword[1:].split() + operands, self.variable_count)
                )
            case [keyword, *_] if keyword[0] != "c":
                expected = "a clause, a weight or a comment" if self.kind else "the header 'p cnf'"
                self.raise_error(f"expected {expected}, not {' '.join(words)[:40]!r}")

    def _read_header(self, kind: str, counts: list[str]) -> None:
        """Read the `counts` of a header. A third is the projection's size, except in MaxSAT."""
        if len(counts) not in ((2,) if kind == "wcnf" else (2, 3)):
            self.raise_error("a header has two numbers (MaxSAT files cannot be read)")
        self.variable_count, self.clause_count, *_ = self._parse_integers(counts, 2**31)
        if not 0 <= self.variable_count <= MAX_VARIABLES or self.clause_count < 0:
            self.raise_error(f"a formula may have from 0 to {MAX_VARIABLES:,} variables")
        self.kind, self.header_line = kind, self.line

    def _parse_integers(self, words: list[str], max_magnitude: int) -> list[int]:
        try:
            numbers = list(map(int, words))
        except ValueError:
            self.raise_error(f"expected integers, got {' '.join(words)[:60]!r}")
        if (largest := max(map(abs, numbers), default=0)) > max_magnitude:
            self.raise_error(f"{largest} is too large: the maximum is {max_magnitude:,}")
        return numbers

    def _extend_projection(self, words: list[str]) -> None:
        self.projection = self.projection or {}
        self.projection.update((x, self.line) for x in self._parse_integers(words, 2**31) if x)

    def _add_xor(self, literals: list[int]) -> None:
        """Add the constraint that an odd number of `literals` are true."""
        if self.literals and self.literals[-1]:
            self.raise_error("the clause before this XOR constraint does not end with 0")
        if len(literals) < 2 or literals.pop() or 0 in literals:
            self.raise_error("an XOR constraint needs one or more literals and then 0, on one line")
        variables = [
            x for x, occurrence_count in Counter(map(abs, literals)).items() if occurrence_count % 2
        ]
        self.xors.append((variables, sum(literal < 0 for literal in literals) % 2 == 0))

    def _read_multiplier(self, words: list[str]) -> None:
        if self.multiplier:
            self.raise_error(f"'MUST MULTIPLY BY' was already given on line {self.multiplier[1]}")
        try:
            self.multiplier = parse_multiplier(_strip_terminator(words)), self.line
        except ValueError as error:
            self.raise_error(f"cannot read the multiplier: {error}")

    def _apply_multiplier(self, size_limits: limits.SizeLimits) -> list[complex]:
        """Return the constant factors that multiply the weighted count by the multiplier.

        An unweighted count ignores constants, so in a formula without weights an integer multiplier
        becomes additional variables with that number of models.
        """
        if self.multiplier is None:
            return []
        multiplier, self.line = self.multiplier
        if not (self.weights.by_literal or multiplier.imaginary):
            digit_count = max(
                abs(multiplier.numerator.adjusted()), multiplier.denominator.adjusted()
            )
            size_limits.check_count(
                3 * digit_count, "bits in its multiplier", limits.MAX_IMPLIED_VARIABLES
            )
            ratio = Fraction(multiplier.numerator) / Fraction(multiplier.denominator)
            if ratio > 0 and ratio.denominator == 1:
                self._add_counter(ratio.numerator)
                size_limits.check_count(
                    self.variable_count, "variables", limits.MAX_IMPLIED_VARIABLES
                )
                return []
        try:
            return split_into_floats(multiplier)
        except ValueError as error:
            self.raise_error(str(error))

    def _add_counter(self, model_count: int) -> None:
        """Add the bits of an integer, with clauses that keep it below `model_count`."""
        maximum, first_variable = model_count - 1, self.variable_count + 1
        if (model_count // (model_count & -model_count)).bit_length() > _MAX_MULTIPLIER_CLAUSE_BITS:
            self.raise_error(
                f"the odd part of the multiplier has over {_MAX_MULTIPLIER_CLAUSE_BITS} bits"
            )
        self.variable_count += maximum.bit_length()
        higher_ones = []
        for variable, bit in zip(
            range(first_variable, self.variable_count + 1), f"{maximum:b}", strict=False
        ):
            if bit == "1":
                higher_ones.append(-variable)
            else:
                self.literals += [*higher_ones, -variable, 0]
        if self.projection is not None:
            self.projection |= dict.fromkeys(
                range(first_variable, self.variable_count + 1), self.line
            )
