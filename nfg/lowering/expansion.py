"""Expansion of structured factors to labels and small tables.

An equality merges its variables into one label, so it has no cost whatever its degree. A long
clause becomes a chain of tables, called links, joined by a label that says whether the clause is
satisfied so far. Parities and codes become chains of partial sums.
"""

import functools
from typing import NamedTuple

import numpy as np

from nfg.lowering.zero_sums import ZeroSumTables
from nfg.model.factors import CLAUSE, DENSE
from nfg.model.graph import NFG
from nfg.planning.network import Network, find_components
from nfg.runtime.arrays import Array, Ints, compute_offsets, concatenate_ranges

MAX_LINK_ARGUMENTS = 6
"""The maximum number of a clause's arguments in one link."""

_EMPTY = np.empty(0, np.int64)


class Expansion(NamedTuple):
    """The dense factors of a graph, in order, followed by the tables of its structured factors.

    Attributes:
        network: Its labels are the graph's variables, and then the labels between links.
        labels: The label of each variable.
        starts: The start of each table in the concatenation of the graph's values and `pattern`.
        stops: The end of each table in that concatenation.
        pattern: The new tables, with True for the semiring's one and False for its zero.
        chain_factors: For each label that is no variable, the factor whose variables determine it.
    """

    network: Network
    labels: Ints
    starts: Ints
    stops: Ints
    pattern: Array
    chain_factors: Ints


def expand_structured_factors(graph: NFG, required_variables: set[int] | None = None) -> Expansion:
    """Return the network of `graph`, which has no boxes, with every variable summed.

    A variable that is not in `required_variables` may be reduced to one state, if other labels
    represent it. By default all variables are required.
    """
    variable_count, (values, starts, stops) = len(graph.sizes), graph.tables
    if not graph.kinds.any():
        network = Network(graph.starts.copy(), graph.port_variables.copy(), graph.sizes, _EMPTY)
        labels = np.arange(variable_count)
        return Expansion(network, labels, starts, stops, np.empty(0, bool), _EMPTY)

    links = split_clauses(graph)
    link_sizes = np.full(len(links.chain_factors), 2)
    sums = ZeroSumTables(graph, variable_count + len(link_sizes), required_variables)
    sizes = np.concatenate([sums.variable_sizes, link_sizes, sums.sizes]).astype(np.int64)
    labels = np.arange(len(sizes))
    if groups := sums.equal_labels:
        members = np.array([label for group in groups for label in group], np.int64)
        labels = find_components(compute_offsets([*map(len, groups)]), members, len(sizes))
        is_merged = labels[variable_count:] != np.arange(variable_count, len(sizes))
        sizes[variable_count:][is_merged] = 1

    kinds = sorted(set(links.kinds.tolist()))
    tables = [*map(build_link_table, kinds), *sums.tables]
    table_indices = np.append(
        np.searchsorted(kinds, links.kinds), len(kinds) + np.array(sums.table_indices, np.int64)
    )
    table_offsets = len(values) + compute_offsets([table.size for table in tables])
    ranks, is_dense = np.diff(graph.starts), graph.kinds == DENSE
    dense_ports = graph.port_variables[is_dense.repeat(ranks)]
    ports = np.concatenate([dense_ports, links.labels, np.array(sums.ports, np.int64)])
    ranks = np.concatenate([ranks[is_dense], links.ranks, np.array(sums.ranks, np.int64)])
    return Expansion(
        Network(compute_offsets(ranks), labels[ports], sizes, _EMPTY),
        labels[:variable_count],
        np.append(starts[is_dense], table_offsets[table_indices]),
        np.append(stops[is_dense], table_offsets[table_indices + 1]),
        np.concatenate([np.empty(0, bool), *tables], axis=None),
        np.append(links.chain_factors, np.array(sums.label_factors, np.int64)),
    )


class _ClauseLinks(NamedTuple):
    """The labels of a link are those from the previous link, of arguments, and to the next link.

    Attributes:
        ranks: The number of labels of each link.
        labels: The labels of all links, concatenated.
        kinds: The argument of `build_link_table` for each link.
        chain_factors: The clause of each label between two links.
    """

    ranks: Ints
    labels: Ints
    kinds: Ints
    chain_factors: Ints


def split_clauses(graph: NFG) -> _ClauseLinks:
    """Return the links of the clauses of `graph`. New labels are numbered after the variables."""
    clauses = (graph.kinds == CLAUSE).nonzero()[0]
    argument_counts = graph.starts[clauses + 1] - graph.starts[clauses]
    link_counts = np.maximum(1, -(-argument_counts // MAX_LINK_ARGUMENTS))
    link_indices = concatenate_ranges(0 * link_counts, link_counts)
    clauses = clauses.repeat(link_counts)
    first_ports = graph.starts[clauses] + MAX_LINK_ARGUMENTS * link_indices
    remaining = graph.starts[clauses + 1] - first_ports
    lengths = np.minimum(remaining, MAX_LINK_ARGUMENTS)
    has_previous, has_next = link_indices > 0, remaining > MAX_LINK_ARGUMENTS
    ranks, ports = lengths + has_previous + has_next, concatenate_ranges(first_ports, lengths)

    offsets, chain_labels = compute_offsets(ranks), len(graph.sizes) + np.arange(has_next.sum())
    labels = np.empty(offsets[-1], np.int64)
    labels[offsets[:-1][has_previous]] = labels[offsets[1:][has_next] - 1] = chain_labels
    labels[concatenate_ranges(offsets[:-1] + has_previous, lengths)] = graph.port_variables[ports]

    bit_positions = (first_ports + lengths - 1).repeat(lengths) - ports
    bits = (1 - graph.port_parameters[ports]) << bit_positions
    unsatisfied_indices = np.diff(compute_offsets(bits)[compute_offsets(lengths)])
    kinds = 16 * unsatisfied_indices + 2 * (lengths + has_previous) + has_next
    return _ClauseLinks(ranks, labels, kinds, clauses[has_next])


@functools.cache
def build_link_table(kind: int) -> Array:
    """Return the flat table of a clause, or of a last argument that equals the clause's value.

    `kind` packs the index of the unsatisfied entry, the clause's rank, and the choice of the two.
    """
    unsatisfied_index, rank, has_next = kind // 16, kind // 2 % 8, kind % 2
    table = np.arange(2**rank) != unsatisfied_index
    return np.stack([~table, table], -1).ravel() if has_next else table
