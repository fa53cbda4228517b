"""Conversion to and from networkx graphs."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from nfg import NFG, InputError
from nfg.inference.cancellation import check_tables
from nfg.inference.dispatch import get_inlined_graph
from nfg.inference.prepared import Model
from nfg.model.algebra import Factors
from nfg.model.factors import StructuredFactor
from nfg.transforms import normalise
from nfg.transforms.normal import tabulate_factor

if TYPE_CHECKING:
    from networkx import Graph, MultiGraph

_GRAPH_ATTRIBUTES = "entries", "states", "alphabets", "projection"


def to_networkx(graph: Model) -> "MultiGraph":
    """Convert the normal form of a graph to a networkx multigraph.

    Args:
        graph: A graph or a prepared graph.

    Returns:
        A multigraph in which node k is vertex k, with its `factor` and its `variables` in port
        order. Each edge has a `variable` and a `size`. Half-edge k ends at the node
        ("half-edge", k), whose `half_edge` attribute is k.

    Raises:
        InputError: `graph` is not a graph.

    Examples:
        >>> network = to_networkx(NFG.from_factors([([[1, 2], [3, 4]], "xy"), ([1, 10], "y")], "x"))
        >>> list(network.edges(data="variable"))
        [(0, ('half-edge', 0), 'x'), (0, 1, 'y')]
    """
    import networkx

    check_tables(graph := get_inlined_graph(graph))
    graph = normalise(graph)
    network = networkx.MultiGraph(entries=graph.entries, projection=graph.projection)
    network.graph.update(states=dict(graph.states), alphabets=dict(graph.alphabets))
    ends: dict[Hashable, list[Hashable]] = {name: [] for name in graph.variables}
    for index, (factor, scope) in enumerate(graph.factors):
        network.add_node(index, factor=factor, variables=scope)
        for name in scope:
            ends[name].append(index)
    for index, name in enumerate(graph.external):
        network.add_node(("half-edge", index), half_edge=index)
        ends[name].append(("half-edge", index))
    for (name, pair), size in zip(ends.items(), graph.sizes.tolist(), strict=True):
        network.add_edge(*pair, variable=name, size=size)
    return network


def from_networkx(network: "Graph") -> NFG:
    """Convert a networkx graph with a `factor` on each node, or on each edge, to a graph.

    If only nodes have factors, the edges are the variables, as in `to_networkx`. An edge with no
    `variable` is named by its ends, and a node with no `variables` uses the order of
    `network.edges`.

    If edges have factors, the nodes are the variables, and each may have a `factor` or a `size`.
    An undirected edge whose table is not symmetric needs `variables` to order its axes.

    Args:
        network: A networkx graph of any class.

    Returns:
        The graph with those factors.

    Raises:
        InputError: `network` has another type, or an attribute is missing or inconsistent.

    Examples:
        >>> import networkx
        >>> triangle = networkx.cycle_graph(3)
        >>> networkx.set_edge_attributes(triangle, [[2, 1], [1, 2]], "factor")
        >>> print(nfg.contract(from_networkx(triangle)))
        28
    """
    import networkx

    if not isinstance(network, networkx.Graph):
        raise InputError(f"network must be a networkx graph, got {type(network).__name__}")
    if any("factor" in data for *_, data in network.edges(data=True)):
        return _convert_pairwise_model(network)
    return _convert_normal_form(network)


def _convert_pairwise_model(network: "Graph") -> NFG:
    attributes = {name: network.graph.get(name) for name in _GRAPH_ATTRIBUTES}
    factors: Factors = []
    for *ends, data in network.edges(data=True):
        if "factor" not in data:
            raise InputError(f"the edge {tuple(ends)} has no 'factor', but other edges have")
        table, scope = data["factor"], data.get("variables", ends)
        if not isinstance(scope, Iterable) or Counter(scope) != Counter(ends):
            raise InputError(f"the edge {tuple(ends)} cannot have the variables {scope}")
        factors.append((table, list(scope)))
    nodes = network.nodes(data=True)
    for node, data in nodes:
        if "half_edge" in data or list(data.get("variables", [node])) != [node]:
            raise InputError(
                f"the node {node!r} has a 'half_edge' or 'variables', but it is itself a variable, "
                "because the edges have factors"
            )
    factors += [(data["factor"], [node]) for node, data in nodes if "factor" in data]
    sizes = {node: data["size"] for node, data in nodes if "size" in data}
    graph = NFG.from_factors(factors, sizes=sizes, **attributes)
    for node in network:
        if node not in graph.numbers:
            raise InputError(f"the node {node!r} has no edge, so it needs a 'factor' or a 'size'")
    for source, target, data in () if network.is_directed() else network.edges(data=True):
        is_ordered, table = "variables" in data or source == target, data["factor"]
        if not is_ordered and isinstance(table, StructuredFactor | NFG):
            table = tabulate_factor(
                table, [graph.sizes.item(graph.numbers[x]) for x in (source, target)]
            )
        if not is_ordered and not np.array_equal(table, np.transpose(table)):
            raise InputError(
                f"the table on the undirected edge {(source, target)} is not symmetric; "
                "give the edge 'variables' in the order of its axes, or use a DiGraph"
            )
    return graph


def _convert_normal_form(network: "Graph") -> NFG:
    incident: dict[Hashable, list[Hashable]] = {node: [] for node in network}
    keys = {"keys": True} if network.is_multigraph() else {}
    sizes = []
    for *edge, data in network.edges(data=True, **keys):
        name = data.get("variable", tuple(edge))
        sizes += [(name, data["size"])] if "size" in data else []
        for node in edge[:2]:
            incident[node].append(name)
    attributes = {name: network.graph.get(name) for name in _GRAPH_ATTRIBUTES}
    factors: Factors = []
    half_edges = []
    for node, data in network.nodes(data=True):
        names = incident[node]
        if "half_edge" in data and "factor" in data:
            raise InputError(f"the node {node!r} has a 'half_edge', so it cannot have a 'factor'")
        if "half_edge" in data and len(names) == 1:
            half_edges.append((data["half_edge"], names[0]))
            continue
        if "factor" not in data:
            raise InputError(f"the node {node!r} needs a 'factor', or a 'half_edge' and one edge")
        if Counter(scope := data.get("variables", names)) != Counter(names):
            raise InputError(f"the node {node!r} lists the variables {scope}, but has {names}")
        factors.append((data["factor"], scope))
    external = [name for _, name in sorted(half_edges, key=lambda pair: pair[0])]
    graph = NFG.from_factors(factors, external, **attributes)
    for name, size in sizes:
        if size != (actual := graph.sizes.item(graph.numbers[name])):
            raise InputError(
                f"the edge {name!r} has the 'size' {size}, but its factors have {actual}"
            )
    return graph
