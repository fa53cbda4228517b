"""A lower bound on the minimum cost, from moving cost between factors."""

import dataclasses
import math
from numbers import Integral
from typing import NamedTuple

import numpy as np

from nfg.backends.base import create_overflow_error
from nfg.bounds.diffusion import Diffusion
from nfg.errors import InputError, TooLargeError
from nfg.lowering.pruning import MAX_INTERPRETED_ENTRIES
from nfg.model.algebra import GraphBuilder
from nfg.model.editing import get_port_factors
from nfg.model.factors import DENSE
from nfg.model.graph import NFG
from nfg.numeric.semirings import MIN_SUM
from nfg.numeric.tables import extract_diagonal
from nfg.planning.network import Network, squeeze_network
from nfg.runtime import jit
from nfg.transforms.legendre import as_costs
from nfg.transforms.stacks import count_table_entries, tabulate_factors

MAX_TABULATED_ENTRIES = 1 << 24
"""The limit on the total table size of the structured factors."""


class Bound(NamedTuple):
    """The result of `reparameterisation_bound`.

    Attributes:
        graph: The reparameterised graph, in which every configuration has its original cost.
        history: The sum of the factors' minima before each sweep and after the last.

    Examples:
        >>> reparameterisation_bound(NFG.from_factors([([0, 1], "y"), ([1, 0], "y")])).bound
        1.0
    """

    graph: NFG
    history: list[float]

    @property
    def bound(self) -> float:
        """The final lower bound."""
        return self.history[-1]


def reparameterisation_bound(graph: NFG, sweeps: int = 100) -> Bound:
    """Maximise the sum of the factors' minima, a lower bound on the minimum cost of `graph`.

    For each variable, a sweep moves cost between its factors until their min-marginals agree. The
    bound never decreases. It converges to the minimum cost on a tree; with cycles a gap may remain.

    Args:
        graph: Its tables are costs unless it declares other entries.
        sweeps: The maximum number of sweeps. The iteration stops early if a sweep moves no cost.

    Returns:
        The reparameterised graph, and the bound after each sweep.

    Raises:
        InputError: If `sweeps` is not a non-negative integer.
        RangeError: If a sum of costs could overflow float64.
        TooLargeError: If the structured factors would have over 2^24 entries as tables.

    Examples:
        >>> graph = NFG.from_factors([([0, 1, 0], "y"), ([1, 0, 1], "y")])
        >>> reparameterisation_bound(graph).history
        [0.0, 1.0, 1.0]
    """
    if not isinstance(sweeps, Integral) or sweeps < 0:
        raise InputError(f"sweeps must be a non-negative integer, got {sweeps!r}")
    graph = _tabulate_all_factors(as_costs(graph))
    tables = graph.tables.select_tensors(slice(None))
    if not (tables.stops - tables.starts).all():
        return Bound(graph, [math.inf])
    if len(costs := tables.values.astype(np.float64)) > MAX_INTERPRETED_ENTRIES:
        jit.activate()
    if abs(costs).max(where=costs < math.inf, initial=0) > 1e307 / max(len(tables.starts), 1):
        raise create_overflow_error(MIN_SUM)
    no_labels = np.empty(0, np.int64)
    network = Network(graph.starts, graph.port_variables, graph.sizes, no_labels)
    network, _ = squeeze_network(network, no_labels)
    diffusion = Diffusion.from_network(network, costs, np.append(tables.starts, len(costs)))

    def sum_minima() -> float:
        return math.fsum(np.minimum.reduceat(costs, tables.starts).tolist())

    history = [sum_minima()]
    for _ in range(sweeps):
        previous_costs = costs.copy()
        with jit.measure_interpreted_time():
            diffusion.run_sweeps()
        history.append(sum_minima())
        tolerance = 1e-15 * abs(history[-1])
        if history[-1] == math.inf or np.allclose(costs, previous_costs, 0, tolerance):
            break
    result = dataclasses.replace(graph, tables=tables._replace(values=costs), foreign=None)
    return Bound(result, history)


def _tabulate_all_factors(graph: NFG) -> NFG:
    """Return `graph` with a table for each factor, and no variable on two axes of one table."""
    is_structured = graph.kinds != DENSE
    entry_counts = count_table_entries(graph, graph.sizes) * is_structured
    if entry_counts.sum() > MAX_TABULATED_ENTRIES:
        raise TooLargeError(
            f"as tables, the structured factors would have over {MAX_TABULATED_ENTRIES:,} entries; "
            f"the largest is {graph.describe(int(entry_counts.argmax()))}"
        )
    graph = tabulate_factors(graph, is_structured, MIN_SUM)
    pairs = np.sort(get_port_factors(graph) * len(graph.sizes) + graph.port_variables)
    if np.diff(pairs).all():
        return graph
    builder = GraphBuilder()
    builder.declare_variables(graph)
    builder.factors += [
        extract_diagonal(np.asarray(table), scope) for table, scope in graph.factors
    ]
    return builder.build_graph(graph.external, graph.projection)
