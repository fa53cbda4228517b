"""The source graphs of a transform's result; see `nfg.model.untransformed`."""

import dataclasses
from collections.abc import Hashable, Mapping

import numpy as np

from nfg.lowering.factors.sparse import is_nonnegative
from nfg.model.algebra import GraphBuilder
from nfg.model.editing import append_factors, detach_ports
from nfg.model.factors import IMPLICIT
from nfg.model.graph import NFG
from nfg.model.names import AUXILIARY, NameGenerator
from nfg.model.subgraphs import get_sum_factors, list_subgraphs
from nfg.model.untransformed import align_source, attach_sources, enclose_tables, get_source
from nfg.runtime.arrays import Array, Ints
from nfg.transforms.stacks import PackedMatrices


def attach_half_edge_matrices(graph: NFG, matrices: Mapping[Hashable, Array]) -> NFG:
    """Return `graph` with each of `matrices` as a vertex beyond its half-edge."""
    builder, generate_name = GraphBuilder(), NameGenerator(graph.variables)
    inner_names = {name: generate_name(name, AUXILIARY) for name in matrices}
    builder.include_graph(graph, inner_names)
    builder.factors += [(matrix, (inner_names[name], name)) for name, matrix in matrices.items()]
    return builder.build_graph(graph.external)


def derive_source(
    operand: NFG,
    result: NFG,
    matrices: Mapping[Hashable, Array],
    changed_variables: Ints,
    *,
    is_last: bool = False,
) -> NFG | None:
    """Return the source of `result` that has only the transform of the half-edges.

    Args:
        operand: The graph before the transform.
        result: The transformed graph.
        matrices: The matrix of each transformed half-edge.
        changed_variables: The indices in `result` of the transformed edges.
        is_last: Whether to start from the last source of `operand` instead of the first.
    """
    if (source := get_source(operand, is_last=is_last)) is None:
        return None
    if matrices:
        source = attach_half_edge_matrices(source, matrices)
    if not all(map(is_nonnegative, matrices.values())):
        source = attach_sources(source)
    changed = {result.variables[index] for index in changed_variables.tolist()}
    return align_source(source, result, (x for x in operand.variables if x not in changed))


def is_inlined_exactly(graph: NFG) -> bool:
    """Return whether `graph` is not transformed, and inlining its boxes rounds no entry."""
    subgraphs = list_subgraphs(graph)
    sums = (rule for subgraph in subgraphs for rule in get_sum_factors(subgraph).values())
    formats = {
        (x.entries or "weights", x.tables.values.dtype) for x in subgraphs if len(x.tables.values)
    }
    return (
        graph.entry_errors is None
        and len(formats) <= 1
        and all(len(rule.terms) == 1 and not graph.is_logarithmic for rule in sums)
        and not any(subgraph.is_logarithmic for subgraph in subgraphs[:-1])
        and not any(IMPLICIT in subgraph.kinds for subgraph in subgraphs)
    )


def build_unabsorbed_graph(graph: NFG, ports: Ints, matrices: PackedMatrices) -> NFG:
    """Return a source with a vertex for each of `matrices`, between its port and its variable.

    No variable of `ports` may be on any other port than those.
    """
    variables, sizes = graph.port_variables[ports], graph.sizes.copy()
    sizes[variables] = matrices.column_counts
    graph = detach_ports(dataclasses.replace(graph, states={}), ports)
    ends = np.column_stack([graph.port_variables[ports], variables])
    changed = {graph.variables[index] for index in variables.tolist()}
    graph = dataclasses.replace(
        graph,
        sizes=np.append(sizes, graph.sizes[len(sizes) :]),
        alphabets={x: y for x, y in graph.alphabets.items() if x not in changed},
    )
    source = attach_sources(enclose_tables(graph))
    return append_factors(source, np.full(len(ends), 2), ends.ravel(), matrices.to_tables())
