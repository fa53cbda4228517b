"""Stacks of tables of one shape, which a transform processes with a few array operations."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nfg.execution.einsum import contract_without_underflow
from nfg.model.editing import (
    concatenate_values,
    get_port_factors,
    get_port_parameters,
    index_alphabets,
    split_into_tables,
)
from nfg.model.factors import DENSE
from nfg.model.graph import NFG
from nfg.numeric.semirings import Semiring
from nfg.numeric.tables import Tables
from nfg.runtime import memory
from nfg.runtime.arrays import Array, Floats, Ints, concatenate_ranges
from nfg.transforms.normal import tabulate_factor


class TableStack(NamedTuple):
    """The indices of factors of one shape, with a row of ports and a flat table for each."""

    factors: Ints
    ports: Ints
    tables: Array


class PackedMatrices(NamedTuple):
    """Matrices in a flat array. Equal matrices may have the same offset in `starts`."""

    values: Array
    starts: Ints
    row_counts: Ints
    column_counts: Ints

    @classmethod
    def from_arrays(cls, stacks: Sequence[Array]) -> "PackedMatrices":
        """Pack `stacks`, each of which is a matrix or a stack of matrices."""
        shapes = np.array([x.shape[-2:] for x in stacks], np.int64).reshape(-1, 2)
        shapes = shapes.repeat([math.prod(x.shape[:-2]) for x in stacks], 0)
        values = Tables.from_arrays(stacks, "matrix {}".format).values
        return cls(values, split_into_tables(values, shapes.prod(1)).starts, *shapes.T)

    def select_matrices(self, indices: Array) -> "PackedMatrices":
        """Return the matrices that `indices`, or a Boolean mask, selects."""
        return PackedMatrices(
            self.values, self.starts[indices], self.row_counts[indices], self.column_counts[indices]
        )

    def append_matrices(self, other: "PackedMatrices") -> "PackedMatrices":
        """Return these matrices, followed by those of `other`."""
        return PackedMatrices(
            concatenate_values([self.values, other.values]),
            np.append(self.starts, len(self.values) + other.starts),
            np.append(self.row_counts, other.row_counts),
            np.append(self.column_counts, other.column_counts),
        )

    def to_tables(self) -> Tables:
        lengths = self.row_counts * self.column_counts
        return split_into_tables(self.values[concatenate_ranges(self.starts, lengths)], lengths)


def iterate_stacks(graph: NFG, is_selected: Array, *keys: Ints) -> Iterator[TableStack]:
    """Yield the factors where `is_selected`, grouped by kind, shape and `keys`.

    Each of `keys` has an integer for each port.
    """
    (values, starts, stops), ranks = graph.tables, np.diff(graph.starts)
    for rank in np.unique(ranks[is_selected]).tolist():
        factors = np.flatnonzero(is_selected & (ranks == rank))
        ports = graph.starts[factors, None] + np.arange(rank)
        sizes = graph.sizes[graph.port_variables[ports]]
        signatures = np.column_stack([graph.kinds[factors], sizes, *(key[ports] for key in keys)])
        order = np.lexsort(signatures.T)
        boundaries = np.flatnonzero(np.diff(signatures[order], axis=0).any(1)) + 1
        for group in np.split(order, boundaries):
            members = factors[group]
            indices = starts[members, None] + np.arange(stops[members[0]] - starts[members[0]])
            yield TableStack(members, ports[group], values[indices])


def replace_tables(graph: NFG, stacks: Sequence[TableStack]) -> NFG:
    """Return `graph` with the tables of `stacks`, whose `entry_errors` are 0."""
    values, starts, stops = graph.tables
    starts, stops, offset = starts.copy(), stops.copy(), len(values)
    for factors, _, tables in stacks:
        starts[factors] = offset + tables.shape[1] * np.arange(len(factors))
        stops[factors], offset = starts[factors] + tables.shape[1], offset + tables.size
    values = concatenate_values([values, *(stack.tables for stack in stacks)])
    compacted = Tables(values, starts, stops).select_tensors(slice(None))
    if (errors := graph.entry_errors) is not None:
        errors = np.append(errors, np.zeros(len(values) - len(errors)))
        errors = Tables(errors, starts, stops).select_tensors(slice(None)).values
    return dataclasses.replace(graph, tables=compacted, foreign=None, entry_errors=errors)


def count_table_entries(graph: NFG, sizes: Ints) -> Floats:
    """Return the table size of each factor if the variables had `sizes`, capped at 2^100."""
    bits = np.log2(np.maximum(sizes, 1))[graph.port_variables]
    factor_bits = np.bincount(get_port_factors(graph), bits, len(graph.kinds))
    return np.exp2(factor_bits.clip(0, 100)).round()


def tabulate_factors(graph: NFG, is_selected: Array, semiring: Semiring) -> NFG:
    """Return `graph` with a table in `semiring` for each factor where `is_selected`."""
    is_selected = is_selected & (graph.kinds != DENSE)
    memory.check_memory(32.0 * count_table_entries(graph, graph.sizes)[is_selected].sum(), None)
    port_factors, rule_ids = get_port_factors(graph), np.zeros(len(graph.kinds), np.int64)
    rule_ids[[*graph.rules]] = [*map(id, graph.rules.values())]
    parameters = get_port_parameters(graph)
    keys = parameters, index_alphabets(graph)[1][graph.port_variables], rule_ids[port_factors]
    stacks = []
    for factors, ports, _ in iterate_stacks(graph, is_selected, *keys):
        sizes = graph.sizes[graph.port_variables[ports[0]]].tolist()
        table = tabulate_factor(graph.vertex(factors.item(0)).factor, sizes, semiring).ravel()
        table = table if semiring.scales else table.astype(float)
        stacks.append(
            TableStack(factors, ports, np.broadcast_to(table, (len(factors), table.size)))
        )
    return dataclasses.replace(
        replace_tables(graph, stacks),
        kinds=np.where(is_selected, DENSE, graph.kinds),
        port_parameters=parameters * ~is_selected[port_factors],
        rules={index: rule for index, rule in graph.rules.items() if not is_selected[index]},
    )


def multiply_tables(graph: NFG, ports: Ints, matrices: PackedMatrices, semiring: Semiring) -> NFG:
    """Return `graph` with its tables multiplied by one of `matrices` at each of `ports`.

    The variable of such a port gets a state for each column, so `ports` must have all its ports.
    """
    starts, column_counts = np.full((2, len(graph.port_variables)), -1)
    starts[ports], column_counts[ports] = matrices.starts, matrices.column_counts
    is_changed = np.bincount(get_port_factors(graph)[ports], minlength=len(graph.kinds)) > 0
    stacks = []
    for factors, stack_ports, tables in iterate_stacks(graph, is_changed, column_counts):
        shape: list[int] = graph.sizes[graph.port_variables[stack_ports[0]]].tolist()
        for axis_ports in stack_ports.T:  # Each iteration moves the first axis to the end.
            row_count, column_count = shape.pop(0), column_counts.item(axis_ports[0])
            tables = tables.reshape(len(factors), row_count, math.prod(shape))
            if column_count < 0:
                tables = tables.swapaxes(1, 2)
            else:
                offsets = np.arange(row_count * column_count).reshape(row_count, column_count)
                operands = tables, matrices.values[starts[axis_ports, None, None] + offsets]
                product = contract_without_underflow("fxr,fxy->fry", *operands, semiring=semiring)
                tables = np.asarray(product)
            shape.append(tables.shape[2])
        flat_tables = tables.reshape(len(factors), math.prod(shape))
        stacks.append(TableStack(factors, stack_ports, flat_tables))
    sizes = graph.sizes.copy()
    sizes[graph.port_variables[ports]] = matrices.column_counts
    return dataclasses.replace(replace_tables(graph, stacks), sizes=sizes)
