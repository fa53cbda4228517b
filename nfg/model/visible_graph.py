"""The variables that queries report, as a graph with no factors."""

import weakref

from nfg.model.algebra import GraphBuilder
from nfg.model.graph import NFG
from nfg.model.visibility import list_visible_variables

_VISIBLE_GRAPHS = weakref.WeakKeyDictionary[NFG, NFG]()


def get_visible_graph(graph: NFG) -> NFG:
    """Return a graph with only the visible variables of `graph`, or `graph` if all are visible."""
    if not (graph.rules or graph.auxiliaries):
        return graph
    if graph not in _VISIBLE_GRAPHS:
        if len(visible_variables := list_visible_variables(graph)) == len(graph.sizes):
            return graph
        builder = GraphBuilder(graph.entries)
        for name in visible_variables:
            builder.declare_variable(graph, name, name)
        _VISIBLE_GRAPHS[graph] = builder.build_graph(graph.external, graph.projection)
    return _VISIBLE_GRAPHS[graph]
