"""The rule for which variables of a graph are visible to queries and to other graphs.

A variable is auxiliary if the library added it to represent a factor: a bond between the cores of a
circuit, or a wire of a flat one. Queries sum and omit it, unless it is a half-edge.

Another graph sees only the half-edges, so inner edges are private. A graph with no half-edges is a
weight function of all its visible variables, and it shares those that are outside its boxes.
"""

import dataclasses
from collections.abc import Hashable

import numpy as np

from nfg.errors import UndefinedError
from nfg.model.factors import select_implicit_factors
from nfg.model.graph import NFG
from nfg.model.names import AUXILIARY, BOXED, COPY, GeneratedName, NameGenerator


def list_bonds(graph: NFG) -> list[Hashable]:
    """Return the names of the variables on the bond axes of sparse cores."""
    is_bond = np.zeros(len(graph.sizes), bool)
    for index, factor in select_implicit_factors(graph.rules).items():
        is_bond[graph.port_variables[graph.starts[index] :][: factor.bonds]] = True
    return [graph.variables[index] for index in np.flatnonzero(is_bond).tolist()]


def list_visible_variables(graph: NFG) -> tuple[Hashable, ...]:
    """Return the names of the variables that are not auxiliary, in order."""
    if not (graph.rules or graph.auxiliaries):
        return graph.variables
    hidden_names = {*graph.auxiliaries, *list_bonds(graph)}.difference(graph.external)
    return tuple(name for name in graph.numbers if name not in hidden_names)


def has_free_auxiliaries(graph: NFG) -> bool:
    """Return whether a weight may be a sum over the states of `graph.auxiliaries`."""
    return any(name.role == AUXILIARY for name in graph.auxiliaries)


def check_single_terms(graph: NFG, purpose: str) -> None:
    """Raise `UndefinedError` if `purpose` would optimise over variables that must be summed."""
    if has_free_auxiliaries(graph):
        raise UndefinedError(
            f"{purpose} would optimise over the auxiliary variables of a circuit that is not known "
            "to be deterministic, which must be summed; use nfg.best_configuration"
        )


def reveal_auxiliaries(graph: NFG) -> NFG:
    """Return `graph` with its auxiliary variables as ordinary ones."""
    if not graph.auxiliaries:
        return graph
    generate_name = NameGenerator(graph.variables)
    names = {
        name: generate_name(name, COPY) if name in graph.auxiliaries else name
        for name in graph.numbers
    }
    return dataclasses.replace(
        graph, numbers=dict(zip(names.values(), graph.numbers.values(), strict=True))
    )


def find_shared_variables(first: NFG, second: NFG, *, include_boxed: bool = False) -> set[Hashable]:
    """Return the names that denote the same variable in both graphs.

    With `include_boxed`, an inner edge of an inlined box is matched as any other inner edge is.
    """
    if first.external and second.external:
        return set(first.external).intersection(second.external)
    names = set(list_visible_variables(first)).intersection(list_visible_variables(second))
    return {x for x in names if include_boxed or type(x) is not GeneratedName or x.role != BOXED}
