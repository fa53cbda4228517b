"""The subgraphs that are nested in a graph, as boxes or as the terms of sums."""

import dataclasses
from collections.abc import Callable

from nfg.model.factors import Sum
from nfg.model.graph import NFG


def get_sum_factors(graph: NFG) -> dict[int, Sum]:
    """Return the boxes and sums among the factors of `graph`, by factor index."""
    return {index: factor for index, factor in graph.rules.items() if isinstance(factor, Sum)}


def list_subgraphs(graph: NFG) -> list[NFG]:
    """Return the distinct graphs nested in `graph` in post-order, ending with `graph` itself."""
    visited: dict[NFG, None] = {}
    stack = [graph]
    while stack:
        terms = (term for factor in get_sum_factors(stack[-1]).values() for term in factor.terms)
        if unvisited_terms := [term for term in terms if term not in visited]:
            stack += unvisited_terms
        else:
            visited[stack.pop()] = None
    return list(visited)


def map_subgraphs(graph: NFG, function: Callable[[NFG], NFG]) -> NFG:
    """Apply `function`, which must preserve factor indices, to `graph` and to each subgraph."""
    results: dict[NFG, NFG] = {}
    for subgraph in list_subgraphs(graph):
        results[subgraph] = result = function(subgraph)
        if sums := get_sum_factors(subgraph):
            new_sums = {index: Sum(tuple(results[x] for x in sums[index].terms)) for index in sums}
            results[subgraph] = dataclasses.replace(result, rules={**result.rules, **new_sums})
    return results[graph]
