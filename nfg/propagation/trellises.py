"""Trellises of equalities, parities, clauses, codes and sparse factors.

Each port has a section: branches (hidden state, port state, next hidden state). The factor is 1 on
the paths from hidden state 0 to hidden state 0, so a forward and a backward pass give all its
messages in time linear in its degree. A sparse factor has one path for each entry, whose final
hidden state carries the weight of the entry.
"""

import itertools
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from nfg.errors import TooLargeError
from nfg.model.alphabets import Alphabet
from nfg.model.editing import get_port_factors, index_alphabets
from nfg.model.factors import CLAUSE, CODE, DENSE, EQUALITY, IMPLICIT, PARITY
from nfg.model.graph import NFG
from nfg.model.linear import LinearCode, compute_minimal_span_form
from nfg.propagation.implicit_factors import get_sparse_factors
from nfg.runtime.arrays import Array, Ints, compute_offsets
from nfg.runtime.memory import check_memory

if TYPE_CHECKING:
    from nfg.lowering.factors.sparse import Sparse

MAX_CODE_BRANCHES = 1 << 22
"""The maximum number of branches in the trellis of one code."""


class Trellises(NamedTuple):
    """The trellises of all structured factors of a graph."""

    port_sections: Ints
    """The section of each port of a structured factor."""
    section_offsets: Ints
    """The first branch of each section."""
    branches: Ints
    """Three integers for each branch: source hidden state, port state and target hidden state."""
    widths: Ints
    """The maximum hidden state count of each factor; 0 for a table."""
    is_parity: Array
    """Whether each factor is a binary parity, for which the kernel has a specialised rule."""

    def select_factors(self, factors: Ints, ports: Ints) -> Self:
        """Return the trellises of `factors`, whose ports are `ports`."""
        sections = self.port_sections
        return self._replace(
            port_sections=sections[ports] if len(sections) else sections,
            widths=self.widths[factors],
            is_parity=self.is_parity[factors],
        )


def build_trellises(graph: NFG) -> Trellises:
    """Build the sections of the structured factors of `graph`, storing equal ones once."""
    widths = np.zeros(len(graph.kinds), np.int64)
    if not graph.kinds.any():
        return Trellises(widths[:0], widths[:0], widths[:0], widths, widths.astype(np.int8))
    port_factors = get_port_factors(graph)
    port_sections = np.zeros(len(port_factors), np.int64)
    ports = np.flatnonzero(~np.isin(graph.kinds, [DENSE, CODE, IMPLICIT])[port_factors])
    alphabets, alphabet_indices = index_alphabets(graph)
    factors = port_factors[ports]
    features = (
        alphabet_indices[graph.port_variables[ports]],
        graph.kinds[factors],
        graph.port_parameters[ports],
        ports == graph.starts[factors],
        ports == graph.starts[factors + 1] - 1,
    )
    shape = len(alphabets) or 1, CODE, 2, 2, 2
    keys = np.ravel_multi_index(features, shape)
    keys, port_sections[ports] = np.unique(keys, return_inverse=True)
    sections = [
        _build_section(alphabets[alphabet_index], *arguments)
        for alphabet_index, *arguments in np.transpose(np.unravel_index(keys, shape)).tolist()
    ]
    first_sections: dict[object, int] = {}
    sparse_factors = get_sparse_factors(graph)
    for index, factor in graph.rules.items():
        if factor not in first_sections:
            first_sections[factor] = len(sections)
            if isinstance(factor, LinearCode):
                sections += _build_code_sections(factor)
            else:
                sections += _build_sparse_sections(sparse_factors[index])
        start, stop = graph.starts[index : index + 2]
        port_sections[start:stop] = first_sections[factor] + np.arange(stop - start)
    section_widths = np.array([1 + x[:, ::2].max(initial=0) for x in sections], np.int64)
    ports = np.flatnonzero(graph.kinds[port_factors] != DENSE)
    np.maximum.at(widths, port_factors[ports], section_widths[port_sections[ports]])
    branches = np.concatenate([widths[:0], *sections], axis=None)
    is_parity = ((graph.kinds == PARITY) & (widths == 2)).view(np.int8)
    section_offsets = compute_offsets([*map(len, sections)])
    return Trellises(port_sections, section_offsets, branches, widths, is_parity)


def _build_section(
    alphabet: Alphabet, kind: int, parameter: int, is_first: int, is_last: int
) -> Ints:
    """Build a section whose hidden state is the common value, partial sum or clause truth value."""
    if kind == EQUALITY:
        states = np.arange(alphabet.size)
        values = alphabet.negate(states) if parameter else states
        return np.column_stack([values * (1 - is_first), states, values * (1 - is_last)])
    check_memory(64.0 * alphabet.size**2 * (not is_first), None)
    sources, states = np.indices((1 if is_first else alphabet.size, alphabet.size)).reshape(2, -1)
    if kind == CLAUSE:
        targets = (sources | (states == parameter)) ^ is_last
    else:
        targets = alphabet.add(sources, alphabet.negate(states) if parameter else states)
    return np.column_stack([sources, states, targets])[(targets == 0) | (not is_last)]


def _build_sparse_sections(factor: "Sparse") -> list[Ints]:
    """Build sections whose hidden state is an entry index. An empty `factor` gets a zero entry."""
    indices = factor.indices if factor.indices.size else np.zeros((len(factor.shape), 1), np.int64)
    entries = np.arange(indices.shape[1])
    return [
        np.column_stack([entries * (axis > 0), states, entries])
        for axis, states in enumerate(indices)
    ]


def _build_code_sections(code: LinearCode) -> list[Ints]:
    """Build the minimal trellis; a hidden state holds the coefficients of the rows across a cut."""
    field = code.field
    rows, first_columns, last_columns = compute_minimal_span_form(code.generator, field)
    cuts = list(itertools.pairwise(compute_offsets(code.ports).tolist()))
    active_rows = [
        np.flatnonzero((first_columns < stop) & (start <= last_columns)) for start, stop in cuts
    ]
    if sum(field.size ** len(active) for active in active_rows) > MAX_CODE_BRANCHES:
        raise TooLargeError(f"the trellis of {code} has over {MAX_CODE_BRANCHES:,} branches")

    def encode_digits(digits: Ints) -> Ints:
        return field.size ** np.arange(len(digits))[::-1] @ digits

    sections = []
    for (start, stop), active in zip(cuts, active_rows, strict=True):
        branch_count = field.size ** len(active)
        coefficients = np.indices((field.size,) * len(active)).reshape(len(active), branch_count)
        symbols = np.zeros((stop - start, branch_count), np.int64)
        for row, multipliers in zip(rows[active, start:stop], coefficients, strict=True):
            symbols = field.add(symbols, field.multiply(row[:, None], multipliers))
        sources = coefficients[first_columns[active] < start]
        targets = coefficients[stop <= last_columns[active]]
        sections.append(np.column_stack([*map(encode_digits, (sources, symbols, targets))]))
    return sections
