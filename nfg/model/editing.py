"""Vectorized edits of the flat arrays of a graph, with no Python loop over its factors."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from nfg.model.alphabets import Alphabet
from nfg.model.building import concatenate_tables
from nfg.model.factors import DENSE
from nfg.model.graph import NFG
from nfg.model.names import NameGenerator
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Array, Floats, Ints, compute_offsets


def get_port_factors(graph: NFG) -> Ints:
    """Return the factor index of each port of `graph`."""
    return np.arange(len(graph.kinds)).repeat(np.diff(graph.starts))


def get_port_parameters(graph: NFG) -> Ints:
    """Return `graph.port_parameters`, or a zero for each port if all factors are tables."""
    return graph.port_parameters if len(graph.port_parameters) else 0 * graph.port_variables


def index_alphabets(graph: NFG) -> tuple[list[Alphabet], Ints]:
    """Return the distinct alphabets of `graph`, and each variable's index in that list."""
    sizes, variable_alphabets = np.unique(graph.sizes, return_inverse=True)
    indices = {Alphabet((size,) * (size != 1)): index for index, size in enumerate(sizes.tolist())}
    for name, alphabet in graph.alphabets.items():
        variable_alphabets[graph.numbers[name]] = indices.setdefault(alphabet, len(indices))
    return list(indices), variable_alphabets


def concatenate_values(arrays: list[Array]) -> Array:
    """Flatten and concatenate `arrays`. Empty arrays do not affect the dtype of the result."""
    return np.concatenate([array for array in arrays if array.size] or arrays[:1], axis=None)


def split_into_tables(values: Array, lengths: Sequence[int] | Array) -> Tables:
    """Return `values`, without a copy, as consecutive tables of `lengths`."""
    offsets = compute_offsets(lengths)
    return Tables(values, offsets[:-1], offsets[1:])


def get_entry_errors(graph: NFG) -> Floats:
    """Return `graph.entry_errors`, or zeros if no transform computed its tables."""
    return np.zeros(len(graph.tables.values)) if graph.entry_errors is None else graph.entry_errors


def append_factors(
    graph: NFG, ranks: Ints, variables: Ints, tables: Tables, kind: int = DENSE
) -> NFG:
    """Return `graph` with additional factors of `kind`, whose ports have `variables`."""
    (values, starts, stops), errors = graph.tables, graph.entry_errors
    return dataclasses.replace(
        graph,
        starts=compute_offsets(np.append(np.diff(graph.starts), ranks)),
        port_variables=np.append(graph.port_variables, variables),
        port_parameters=np.append(get_port_parameters(graph), 0 * variables),
        kinds=np.append(graph.kinds, np.full(len(ranks), kind)),
        tables=Tables(
            concatenate_values([values, tables.values]),
            np.append(starts, len(values) + tables.starts),
            np.append(stops, len(values) + tables.stops),
        ),
        foreign=None if len(tables.values) else graph.foreign,
        entry_errors=None if errors is None else np.append(errors, np.zeros(len(tables.values))),
    )


def _concatenate_indices(index_arrays: list[Ints], lengths: list[int]) -> Ints:
    """Concatenate `index_arrays`, as indices into the concatenation of arrays of `lengths`."""
    offsets = compute_offsets(lengths)[:-1].repeat([*map(len, index_arrays)])
    return np.concatenate(index_arrays) + offsets


def merge_factors(template: NFG, graphs: Sequence[NFG], variable_indices: Ints) -> NFG:
    """Return a graph with the variables of `template` and the factors of `graphs`.

    `variable_indices` has the index in `template` of each variable of each of `graphs`, in order.
    """
    arrays = [graph.tables.values if graph.foreign is None else graph.foreign for graph in graphs]
    nonempty_arrays = [array for array in arrays if len(array)]
    namespace = ArrayNamespace.from_arrays(nonempty_arrays)
    tables, device_values = concatenate_tables(nonempty_arrays, namespace, "graph {}".format)
    lengths, port_counts = [*map(len, arrays)], [len(graph.port_variables) for graph in graphs]
    port_stops = _concatenate_indices([graph.starts[1:] for graph in graphs], port_counts)
    port_variables = _concatenate_indices(
        [graph.port_variables for graph in graphs], [len(graph.sizes) for graph in graphs]
    )
    factor_offsets = compute_offsets([len(graph.kinds) for graph in graphs]).tolist()
    has_errors = any(graph.entry_errors is not None for graph in graphs)
    return dataclasses.replace(
        template,
        starts=np.append(0, port_stops),
        port_variables=variable_indices[port_variables],
        port_parameters=np.concatenate([*map(get_port_parameters, graphs)]),
        kinds=np.concatenate([graph.kinds for graph in graphs]),
        tables=Tables(
            tables.values,
            _concatenate_indices([graph.tables.starts for graph in graphs], lengths),
            _concatenate_indices([graph.tables.stops for graph in graphs], lengths),
        ),
        rules={
            offset + index: factor
            for offset, graph in zip(factor_offsets, graphs, strict=False)
            for index, factor in graph.rules.items()
        },
        foreign=device_values,
        entry_errors=np.concatenate([*map(get_entry_errors, graphs)]) if has_errors else None,
    )


def append_variable_copies(graph: NFG, variables: Ints) -> NFG:
    """Return `graph` with an additional, unconnected copy of each of `variables`."""
    originals = [graph.variables[index] for index in variables.tolist()]
    copies = list(map(NameGenerator(graph.variables), originals))

    def extend_to_copies[T](mapping: Mapping[Hashable, T]) -> dict[Hashable, T]:
        pairs = zip(copies, originals, strict=True) if mapping else ()
        return {**mapping, **{copy: mapping[name] for copy, name in pairs if name in mapping}}

    indices = range(len(graph.sizes), len(graph.sizes) + len(copies))
    return dataclasses.replace(
        graph,
        numbers={**graph.numbers, **dict(zip(copies, indices, strict=True))},
        sizes=np.append(graph.sizes, graph.sizes[variables]),
        states=extend_to_copies(graph.states),
        alphabets=extend_to_copies(graph.alphabets),
    )


def detach_ports(graph: NFG, ports: Ints) -> NFG:
    """Return `graph` with a separate copy of its variable on each of `ports`."""
    port_variables = graph.port_variables.copy()
    port_variables[ports] = len(graph.sizes) + np.arange(len(ports))
    extended_graph = append_variable_copies(graph, graph.port_variables[ports])
    return dataclasses.replace(extended_graph, port_variables=port_variables)
