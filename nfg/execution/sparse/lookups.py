"""Lookup tables for hard evidence on variables with many states.

A node that is a weighted sum of one variable's indicators is read from a table, at the index of the
observed state, instead of being summed over all states.
"""

import contextlib
import weakref

import numpy as np

from nfg.execution.sparse.formats import FloatFormat
from nfg.ir.sparse_program import ONE, SparseProgram, SparseTerms
from nfg.runtime.arrays import Array, Ints, compute_offsets

TERMS_PER_LOOKUP = 12
"""The number of terms that take about as long to evaluate as one lookup."""


class LookupProgram:
    """A program split into lookup tables and a smaller program that reads their entries.

    Attributes:
        variables: The variable of each lookup.
        table: All tables, concatenated. Each starts with its total, for an unobserved variable.
        table_offsets: A column with the index in `table` of state 0 of each lookup.
        program: The remaining program, with an input for each lookup.
    """

    def __init__(self, program: SparseProgram, sizes: Ints, node_variables: Ints) -> None:
        """`node_variables` has the variable of each node that is looked up, and -1 elsewhere."""
        terms, nodes = program.terms, np.flatnonzero(node_variables >= 0)
        self.variables, input_nodes = node_variables[nodes], nodes[nodes <= program.input_count]
        offsets = np.zeros(program.node_count, np.int64)
        offsets[nodes] = compute_offsets(sizes[self.variables] + 1)[:-1]
        self.table_offsets = offsets[nodes, None] + 1

        is_tabulated = node_variables[terms.targets] >= 0
        tabulated = terms.select_terms(is_tabulated)
        targets = np.append(input_nodes, tabulated.targets)
        inputs = np.append(input_nodes, tabulated.left)
        weights = FloatFormat().convert_array(tabulated.weights)
        weights = np.append(np.ones(len(input_nodes)), weights)
        self.table = np.zeros((sizes[self.variables] + 1).sum())
        for index in 0, inputs - compute_offsets(sizes)[node_variables[targets]]:
            np.add.at(self.table, offsets[targets] + index, weights)

        new_nodes = np.arange(program.node_count) + len(nodes)
        new_nodes[ONE], new_nodes[nodes] = ONE, np.arange(len(nodes)) + 1
        targets, left, right, weights = terms.select_terms(~is_tabulated)
        terms = SparseTerms.from_operands(
            new_nodes[targets], new_nodes[left], new_nodes[right], weights
        )
        self.program = SparseProgram.from_terms(len(nodes), terms, new_nodes[program.outputs])


class LookupInputs:
    """The input matrix of a `LookupProgram` for `states`, computed lazily by column slices."""

    dtype = np.dtype(float)

    def __init__(self, lookup: LookupProgram, states: Ints) -> None:
        self._lookup, self._states = lookup, states
        self.shape = len(lookup.variables), states.shape[1]

    def __getitem__(self, index: tuple[slice, slice]) -> Array:
        lookup = self._lookup
        states = self._states[index].take(lookup.variables, 0)
        return lookup.table.take(lookup.table_offsets + states)


_LOOKUP_PROGRAMS = weakref.WeakKeyDictionary[SparseProgram, LookupProgram | None]()


def get_lookup_program(program: SparseProgram, sizes: Ints) -> LookupProgram | None:
    """Return the cached lookup form of `program`, whose variables have `sizes` states.

    Return None if it would save little time, or if a table entry is outside float64.
    """
    if 2 * program.input_count <= TERMS_PER_LOOKUP * len(sizes):
        return None
    if program not in _LOOKUP_PROGRAMS:
        _LOOKUP_PROGRAMS[program] = _build_lookup_program(program, sizes)
    return _LOOKUP_PROGRAMS[program]


def _build_lookup_program(program: SparseProgram, sizes: Ints) -> LookupProgram | None:
    (targets, left, right, _), first_sum = program.terms, program.input_count + 1
    node_variables = np.full(program.node_count, -1)
    node_variables[1:first_sum] = np.arange(len(sizes)).repeat(sizes)
    term_variables = np.where(right == ONE, node_variables[left], -1)
    lowest, highest = (
        reduction.reduceat(term_variables, program.starts[first_sum:-1])
        for reduction in (np.minimum, np.maximum)
    )
    node_variables[first_sum:] = np.where(lowest == highest, lowest, -1)
    is_tabulated = node_variables[targets] >= 0
    is_used = np.zeros(program.node_count, bool)
    is_used[first_sum:] = is_used[left[~is_tabulated]] = True
    is_used[right] = is_used[program.outputs] = True
    node_variables[~is_used] = -1
    table_sizes = sizes[node_variables[node_variables >= 0]]
    saved_terms = is_tabulated.sum() + program.input_count
    if TERMS_PER_LOOKUP * len(table_sizes) < saved_terms and table_sizes.sum() < 4 * saved_terms:
        with contextlib.suppress(FloatingPointError), np.errstate(all="raise"):
            return LookupProgram(program, sizes, node_variables)
    return None
