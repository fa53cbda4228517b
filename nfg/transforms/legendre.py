"""Legendre duality: the dual of a min-sum graph, whose variables are real numbers.

Each factor f becomes its conjugate f*(s) = sup over y of s y - f(y). An edge has s at its first
port and -s at its second. For a closed graph, minus the dual's value is a lower bound on its cost.
"""

import dataclasses
import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError, UndefinedError
from nfg.inference.dispatch import get_inlined_graph
from nfg.inference.partition import contract
from nfg.lowering.entries import EntryConverter, convert_to_float64
from nfg.lowering.evidence import get_variable_index
from nfg.model.factors import DENSE
from nfg.model.graph import NFG, sum_over_half_edges
from nfg.model.visibility import check_single_terms, reveal_auxiliaries
from nfg.numeric.semirings import MAX_SUM, MIN_SUM
from nfg.runtime import memory
from nfg.runtime.arrays import Floats, Ints
from nfg.transforms.normal import normalise_with_origins
from nfg.transforms.quadratic import QuadraticGraph
from nfg.transforms.stacks import (
    PackedMatrices,
    count_table_entries,
    multiply_tables,
    tabulate_factors,
)

type Grids[Name: Hashable] = Mapping[Name, ArrayLike] | ArrayLike
"""One list of real numbers for all variables, or a mapping with a list for each."""


class Gap(NamedTuple):
    """The result of `duality_gap`.

    Attributes:
        cost: The minimum cost of the graph.
        bound: The lower bound on `cost` from the dual.
        gap: `cost` minus `bound`, or 0 if both are the same infinity.

    Examples:
        >>> duality_gap(NFG.from_factors([([0, 1, 4], "y"), ([4, 1, 0], "y")]), slopes=[-2, 0, 2])
        Gap(cost=2.0, bound=2.0, gap=0.0)
    """

    cost: float
    bound: float
    gap: float


def as_costs(graph: NFG) -> NFG:
    """Return `graph` with float64 costs. Its tables are costs unless it declares other entries."""
    check_single_terms(graph := get_inlined_graph(graph), "a graph of costs")
    graph = reveal_auxiliaries(graph)
    converter = EntryConverter(graph.entries or "costs", MIN_SUM, convert_to_float64)
    costs = convert_to_float64(graph, converter)
    return dataclasses.replace(graph.with_values(costs), entries="costs")


@overload
def legendre_dual[Name: Hashable](
    graph: NFG, values: Grids[Name] | None = None, slopes: Grids[Name] | None = None
) -> NFG: ...
@overload
def legendre_dual(graph: QuadraticGraph) -> QuadraticGraph: ...
def legendre_dual[Name: Hashable](
    graph: NFG | QuadraticGraph,
    values: Grids[Name] | None = None,
    slopes: Grids[Name] | None = None,
) -> NFG | QuadraticGraph:
    """Return the Legendre dual of a min-sum graph, in which each factor is its conjugate.

    Args:
        graph: A `QuadraticGraph`, whose dual has a closed form; or an NFG of costs on grids.
        values: The real number that each state represents, by default its index. Pass one list for
            all variables, or a mapping with a list for each.
        slopes: The values of the dual variable, in the same form. On an edge they must be
            symmetric about 0.

    Returns:
        A graph of the same class, whose Z is at least the conjugate of the Z of `graph`.

    Raises:
        InputError: If `values` or `slopes` is invalid.
        UndefinedError: If a factor is infinite everywhere.
        TooLargeError: If the tables of the dual do not fit in memory.

    Examples:
        >>> edge = NFG.from_factors([([0, 1, 4], "y"), ([4, 1, 0], "y")])
        >>> legendre_dual(edge, slopes=range(-3, 4)).factors[0][0]
        array([0., 0., 0., 0., 0., 1., 2.])
    """
    if isinstance(graph, QuadraticGraph):
        return graph.dual()
    primal = as_costs(graph)
    graph, origins = normalise_with_origins(primal)
    value_grids, value_indices = _parse_grids(primal, values, "values")
    slope_grids, slope_indices = _parse_grids(primal, slopes, "slopes")
    port_origins = origins[graph.port_variables]
    ports = np.arange(len(port_origins))
    is_second = np.isin(ports, graph.normal_form.edges[:, 1])
    is_asymmetric = np.array([not _is_symmetric(grid) for grid in slope_grids], bool)
    if (is_invalid := is_second & is_asymmetric[slope_indices[port_origins]]).any():
        name = primal.variables[port_origins[is_invalid.argmax()]]
        raise InputError(f"the slopes of {name!r} must be symmetric about 0")

    dual_sizes = np.array([*map(len, slope_grids)], np.int64)[slope_indices[origins]]
    entry_count = count_table_entries(graph, np.maximum(graph.sizes, dual_sizes)).sum()
    memory.check_memory(48.0 * entry_count, None)
    graph = tabulate_factors(graph, graph.kinds != DENSE, MIN_SUM)
    minima = np.minimum.reduceat(graph.tables.values, graph.tables.starts)
    if (is_infinite := minima == math.inf).any():
        factor = graph.describe(int(is_infinite.argmax()))
        raise UndefinedError(f"{factor} is infinite everywhere, so has no conjugate")

    keys = 2 * (value_indices * len(slope_grids) + slope_indices)[port_origins] + is_second
    _, unique_ports, matrix_indices = np.unique(keys, return_index=True, return_inverse=True)
    signs = 1 - 2 * is_second[unique_ports]
    products = [
        np.outer(value_grids[value_indices[variable]], slope_grids[slope_indices[variable]]) * sign
        for variable, sign in zip(port_origins[unique_ports], signs, strict=True)
    ]
    matrices = PackedMatrices.from_arrays(products).select_matrices(matrix_indices)
    graph = multiply_tables(graph.with_values(-graph.tables.values), ports, matrices, MAX_SUM)
    graph = graph.with_values(graph.tables.values + 0.0)  # This replaces -0.0 by 0.0.
    return dataclasses.replace(graph, states={}, alphabets={}, projection=None)


def _is_symmetric(grid: Floats) -> bool:
    ordered = np.sort(grid)
    return bool(abs(ordered + ordered[::-1]).max() <= 1e-12 * abs(ordered).max())


def _parse_grids[Name: Hashable](
    graph: NFG, argument: Grids[Name] | None, parameter: str
) -> tuple[list[Floats], Ints]:
    """Return the distinct grids in the `argument` of `parameter`, and each variable's index."""
    raw_grids: list[object] = [argument] * len(graph.sizes)
    if isinstance(argument, Mapping):
        raw_grids = [None] * len(graph.sizes)
        for key, raw_grid in argument.items():
            raw_grids[get_variable_index(graph, key)] = raw_grid
    grids, grid_indices, indices_by_key = list[Floats](), [], dict[tuple[int, int], int]()
    for name, size, points in zip(graph.variables, graph.sizes.tolist(), raw_grids, strict=True):
        grid_indices.append(indices_by_key.setdefault((id(points), size), len(grids)))
        if grid_indices[-1] < len(grids):
            continue
        is_default = points is None and parameter == "values"
        try:
            grid = np.array(range(size) if is_default else points, float)
        except (TypeError, ValueError):
            grid = np.empty(0)
        if grid.ndim != 1 or not len(grid) or not np.isfinite(grid).all():
            raise InputError(f"{parameter}= needs a list of finite numbers for {name!r}")
        if parameter == "values" and len(grid) != size:
            raise InputError(f"{name!r} has {size} states, but {len(grid)} values")
        grids.append(grid)
    return grids, np.array(grid_indices, np.int64)


def duality_gap[Name: Hashable](
    graph: NFG | QuadraticGraph,
    values: Grids[Name] | None = None,
    slopes: Grids[Name] | None = None,
) -> Gap:
    """Compare the minimum cost of `graph`, over its half-edges too, with the bound from its dual.

    The gap is non-negative up to rounding. It is 0 for convex quadratics whose minimum is finite.
    On grids it is 0 only if the factors' convex envelopes have the same optimum, and `slopes`
    includes the optimal ones.

    Args:
        graph: A `QuadraticGraph`, or an NFG of costs on grids.
        values: As for `legendre_dual`.
        slopes: As for `legendre_dual`.

    Returns:
        The minimum cost, its lower bound, and their difference.

    Raises:
        InputError: If `values` or `slopes` is invalid.
        UndefinedError: If a factor is infinite everywhere.
        TooLargeError: If a contraction exceeds the limit of memory or time.

    Examples:
        >>> nonconvex = NFG.from_factors([([0, 1, 0], "y"), ([1, 0, 1], "y")])
        >>> duality_gap(nonconvex, values=[-1, 0, 1], slopes=range(-3, 4))
        Gap(cost=1.0, bound=0.0, gap=1.0)
    """
    if isinstance(graph, QuadraticGraph):
        closed = QuadraticGraph(graph.factors)
        cost, bound = closed.contract().constant, 0.0 - closed.dual().contract().constant
    else:
        graph = sum_over_half_edges(as_costs(graph))
        cost = _compute_minimum_cost(graph)
        bound = 0.0 - _compute_minimum_cost(legendre_dual(graph, values, slopes))
    return Gap(cost, bound, 0.0 if cost == bound else cost - bound)


def _compute_minimum_cost(graph: NFG) -> float:
    return float(np.asarray(contract(graph, MIN_SUM)))
