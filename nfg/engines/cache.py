"""The one cache of engines, and of other values that are derived from a graph."""

from collections.abc import Callable

from nfg.model.graph import NFG


def get_or_create[T, *Args](graph: NFG, create: Callable[[NFG, *Args], T], *args: *Args) -> T:
    """Return `create(graph, *args)`, which is called once for each graph, whatever `args` are.

    The value is stored on the graph, as that of a cached property is, so it may refer to the graph
    and is still freed with it. Copies and pickles of the graph do not include it.
    """
    try:
        return graph.__dict__["_engine_cache"][create]
    except KeyError:
        pass
    return graph.__dict__.setdefault("_engine_cache", {}).setdefault(create, create(graph, *args))
