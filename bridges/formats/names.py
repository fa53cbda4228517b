"""Conversion between variables and their names or indices in files and on the command line."""

import functools
from collections.abc import Hashable

from bridges.formats.csv_records import unescape_cell
from bridges.internals import NameLookup, get_variable_index, normalize_text
from circuits import Circuit
from nfg import NFG, UnknownNameError
from nfg.model import visible_graph


class VariableNames:
    """A lookup of the variables of a graph by their text."""

    def __init__(self, graph: NFG) -> None:
        self.graph = graph
        self._lookup = NameLookup(map(str, graph.variables))
        self._texts = set(self._lookup.names)

    def has_variable(self, text: str) -> bool:
        return self._find_index(text) is not None

    def resolve_variable(self, text: str) -> Hashable:
        if (index := self._find_index(text)) is None:
            key = normalize_text(text)
            index = get_variable_index(self.graph, key if isinstance(key, int) else text.strip())
        return self.graph.variables[index]

    def _find_index(self, text: str) -> int | None:
        return self._lookup.find_text(unescape_cell(text, self._texts))


def get_visible_graph(model: NFG | Circuit) -> NFG:
    """Return a graph with only the variables that queries on `model` accept and return."""
    if isinstance(model, NFG):
        return visible_graph.get_visible_graph(model)
    sizes = dict(zip(model.variables, model.sizes.tolist(), strict=True))
    return NFG.from_factors([], sizes=sizes, states=model.states)


def get_state_label(graph: NFG, variable: Hashable, state: int) -> int | str:
    """Return the name of `state`, or its index if `variable` has no state names."""
    return graph.states[variable][state] if variable in graph.states else state


@functools.lru_cache(maxsize=1)
def _has_integer_names(graph: NFG) -> bool:
    return set(map(type, graph.variables)) == {int}


def resolve_uai_variable(graph: NFG, index: int) -> Hashable:
    """Return the variable named `index` if all names are integers, and else the one at `index`."""
    if _has_integer_names(graph):
        return graph.variables[get_variable_index(graph, index)]
    if index >= len(graph.sizes):
        raise UnknownNameError(f"the model has no variable {index} among its {len(graph.sizes):,}")
    return graph.variables[index]


def get_uai_index(graph: NFG, variable: Hashable) -> Hashable:
    """Return the integer that identifies `variable` in a UAI file."""
    return variable if _has_integer_names(graph) else graph.numbers[variable]
