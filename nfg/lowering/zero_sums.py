"""Expansion of equalities, parities and linear codes, as sums that are constrained to zero.

A long sum becomes a chain of small tables, joined by partial sums. A sum that makes two labels
equal merges them.
"""

from collections.abc import Sequence

import numpy as np

from nfg.model.alphabets import Alphabet
from nfg.model.factors import EQUALITY, PARITY
from nfg.model.graph import NFG
from nfg.model.linear import LinearCode, compute_minimal_span_form
from nfg.runtime import memory
from nfg.runtime.arrays import Array

type SumTerm = tuple[int, int]
"""A label and its multiplier: 1, -1, or any element of a field."""


class ZeroSumTables:
    """The tensors of the equalities, parities and codes of `graph`.

    New labels are numbered from `first_label`. `required_variables` is as for
    `expand_structured_factors`.

    Attributes:
        equal_labels: The groups of labels to merge.
        tables: The distinct boolean tables.
        table_indices: The index in `tables` of each tensor.
        ranks: The number of labels of each tensor.
        ports: The labels of all tensors, concatenated.
        sizes: The size of each new label.
        label_factors: The factor that each new label belongs to.
        variable_sizes: The size of each variable, or 1 if its coordinates replace it.
    """

    def __init__(self, graph: NFG, first_label: int, required_variables: set[int] | None) -> None:
        self.equal_labels: list[Sequence[int]] = []
        self.tables: list[Array] = []
        self.table_indices: list[int] = []
        self.ranks: list[int] = []
        self.ports: list[int] = []
        self.sizes: list[int] = []
        self.label_factors: list[int] = []
        self.variable_sizes = graph.sizes.copy()
        self._first_label, self._indices_by_key = first_label, dict[tuple[object, ...], int]()
        self._coordinates: dict[int, list[int]] = {}
        self._factor = 0

        factors = np.flatnonzero((graph.kinds == EQUALITY) | (graph.kinds == PARITY)).tolist()
        if not factors and not graph.rules:
            return
        variables, is_negated = graph.port_variables.tolist(), graph.port_parameters.tolist()
        offsets = graph.starts.tolist()
        for self._factor in factors:
            ports = range(*offsets[self._factor : self._factor + 2])
            terms = [(variables[port], 1 - 2 * is_negated[port]) for port in ports]
            if graph.kinds[self._factor] == EQUALITY:
                sides = [[x for x, sign in terms if sign == side] for side in (1, -1)]
                self.equal_labels += filter(None, sides)
                terms = [(side[0], 1) for side in sides] if all(sides) else []
            if terms:
                self._add_sum(graph.alphabet(graph.variables[terms[0][0]]), terms)
        for self._factor, code in graph.rules.items():
            if isinstance(code, LinearCode):
                self._add_code(code, variables[offsets[self._factor] : offsets[self._factor + 1]])
        self._link_coordinates(graph, required_variables)

    def _create_label(self, size: int) -> int:
        self.sizes.append(size)
        self.label_factors.append(self._factor)
        return self._first_label + len(self.sizes) - 1

    def _add_sum(self, alphabet: Alphabet, terms: list[SumTerm]) -> None:
        if len(terms) == 2 and _is_negation(alphabet, terms[0][1], terms[1][1]):
            self.equal_labels.append([label for label, _ in terms])
            return
        head = terms[:1]
        for term in terms[1:-2]:
            partial_sum = self._create_label(alphabet.size)
            self._add_link(alphabet, [*head, term, (partial_sum, -1)])
            head = [(partial_sum, 1)]
        self._add_link(alphabet, head + terms[1:][-2:])

    def _add_link(self, alphabet: Alphabet, terms: list[SumTerm]) -> None:
        labels, multipliers = zip(*terms, strict=True)
        if self._add_tensor((alphabet, multipliers), labels):
            memory.check_memory(24.0 * alphabet.size ** len(terms), None)
            *others, last = (_multiply_states(alphabet, multiplier) for multiplier in multipliers)
            total = np.zeros((), np.int64)
            for multiples in others:
                total = alphabet.add(total[..., None], multiples)
            self.tables.append(total[..., None] == alphabet.negate(last))

    def _add_tensor(self, key: tuple[object, ...], labels: Sequence[int]) -> bool:
        """Add a tensor on `labels`. Return whether the caller must append the table of `key`."""
        self.table_indices.append(self._indices_by_key.setdefault(key, len(self.tables)))
        self.ranks.append(len(labels))
        self.ports += labels
        return self.table_indices[-1] == len(self.tables)

    def _add_code(self, code: LinearCode, variables: list[int]) -> None:
        """Add the checks of `code` in minimal-span form, which gives the minimal trellis width."""
        labels = []
        for variable, width in zip(variables, code.ports, strict=True):
            if width > 1 and variable not in self._coordinates:
                self._coordinates[variable] = [
                    self._create_label(code.field.size) for _ in range(width)
                ]
            labels += self._coordinates[variable] if width > 1 else [variable] * width
        for row in compute_minimal_span_form(code.checks, code.field)[0]:
            terms = [(labels[column], row.item(column)) for column in np.flatnonzero(row)]
            self._add_sum(code.field, terms)

    def _link_coordinates(self, graph: NFG, required_variables: set[int] | None) -> None:
        """Join each vector-valued variable to its coordinates, unless only those are used."""
        is_code = np.isin(np.arange(len(graph.kinds)), list(graph.rules))
        used = set(graph.port_variables[~is_code.repeat(np.diff(graph.starts))].tolist())
        for variable, coordinates in self._coordinates.items():
            size, base = graph.sizes.item(variable), self.sizes[coordinates[0] - self._first_label]
            is_required = required_variables is None or variable in required_variables
            if not is_required and variable not in used:
                self.variable_sizes[variable] = 1
                continue
            memory.check_memory(24.0 * size * base * len(coordinates), None)
            for power, label in enumerate(reversed(coordinates)):
                if self._add_tensor((size, base, power), (variable, label)):
                    digits = np.arange(size) // base**power % base
                    self.tables.append(digits[:, None] == np.arange(base))


def _is_negation(alphabet: Alphabet, first: int, second: int) -> bool:
    """Return whether the multipliers `first` and `second` sum to 0 in `alphabet`."""
    negated = alphabet.negate(_multiply_states(alphabet, second))
    return np.array_equal(_multiply_states(alphabet, first), negated)


def _multiply_states(alphabet: Alphabet, multiplier: int) -> Array:
    """Return every state of `alphabet` times `multiplier`."""
    memory.check_memory(8.0 * alphabet.size * (2 + len(alphabet.moduli)), None)
    states = np.arange(alphabet.size)
    if multiplier in (1, -1):
        return states if multiplier == 1 else alphabet.negate(states)
    return alphabet.multiply(multiplier, states)
