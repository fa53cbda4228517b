"""Conversion of a sparse program to a graph of small tables.

Each binary variable of the graph, called a wire, indicates whether a term is part of the monomial
that a configuration selects. That encoding requires that no monomial uses a node twice, so constant
nodes, and all nodes of a program that is not decomposable, are unfolded to a tree.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from nfg.errors import TooLargeError
from nfg.ir.sparse_program import ONE, SparseProgram
from nfg.lowering.flattening import format_count
from nfg.model.factors import ScopedTables
from nfg.runtime.arrays import Array

MAX_WIRES = 10**6

_BINARY_ADDER = np.array([[[1, 0], [0, 1]], [[0, 1], [0, 0]]])


class WireGraphBuilder:
    """Builds the tables of `program`, on variables that `create_wire` returns."""

    def __init__(
        self, program: SparseProgram, is_decomposable: bool, create_wire: Callable[[], Hashable]
    ) -> None:
        self._program, self._create_wire = program, create_wire
        self._tables: ScopedTables = []
        self._terms = list(zip(*(column.tolist() for column in program.terms), strict=True))
        self._is_shared = [False, *[True] * program.input_count] + [False] * program.node_count
        for target, left, right, _ in self._terms if is_decomposable else ():
            self._is_shared[target] |= self._is_shared[left] or self._is_shared[right]
        if (wire_count := self._count_wires()) > MAX_WIRES:
            raise TooLargeError(
                f"as a flat graph this circuit has {format_count(wire_count)} wires, "
                f"and the limit is {MAX_WIRES:,}"
            )

    def _count_wires(self) -> int:
        use_counts, wire_count = [0] * self._program.node_count, 0
        use_counts[self._program.outputs.item()] = 1
        for target, left, right, _ in reversed(self._terms):
            copy_count = 1 if self._is_shared[target] else use_counts[target]
            use_counts[left] += copy_count
            use_counts[right] += copy_count
            wire_count += copy_count
        return wire_count

    def _add_sum(self, wires: Sequence[Hashable], size: int = 2) -> Hashable:
        """Return a variable with `size` states that is constrained to equal the sum of `wires`."""
        if wires and size == 2:
            total, *wires = wires
        else:
            self._tables.append((np.arange(size) == 0, [total := self._create_wire()]))
        states = np.arange(size)
        adder = np.add.outer(states, [0, 1])[..., None] == states
        for wire in wires:
            self._tables.append((adder, [total, wire, total := self._create_wire()]))
        return total

    def _add_nodes(self) -> defaultdict[int, list[Hashable]]:
        """Add the tables of all internal nodes, and return the wires that read each node."""
        program, readers = self._program, defaultdict[int, list[Hashable]](list)
        starts = program.starts.tolist()
        readers[program.outputs.item()].append(root := self._create_wire())
        self._tables.append(([0, 1], [root]))
        for node in range(program.node_count - 1, program.input_count, -1):
            terms = self._terms[starts[node] : starts[node + 1]]
            copies = [self._add_sum(readers[node])] if self._is_shared[node] else readers[node]
            for node_wire in copies:
                term_wires = [node_wire]
                if len(terms) > 1:
                    term_wires = [self._create_wire() for _ in terms]
                    scope = [self._add_sum(term_wires[:-1]), term_wires[-1], node_wire]
                    self._tables.append((_BINARY_ADDER, scope))
                for wire, (_, left, right, weight) in zip(term_wires, terms, strict=True):
                    self._tables += [([1, weight], [wire])] * (weight != 1)
                    readers[left].append(wire)
                    readers[right].append(wire)
        return readers

    def build_tables(
        self, scope: Sequence[Hashable], shape: Sequence[int], basis: Array | None
    ) -> ScopedTables:
        """Return the tables of a `Layered` factor with this `shape` and `basis` on `scope`."""
        readers = self._add_nodes()
        input_readers = (readers[node] for node in range(ONE + 1, self._program.input_count + 1))
        for variable, size in zip(scope, shape, strict=True):
            if basis is None:
                for indicator in np.eye(size, dtype=bool):
                    wire = self._add_sum(next(input_readers))
                    self._tables.append(([~indicator, indicator], [wire, variable]))
            else:
                matrix = basis if size == 2 else np.eye(size, dtype=int)
                self._tables.append((matrix, [self._add_sum(next(input_readers), size), variable]))
        return self._tables
