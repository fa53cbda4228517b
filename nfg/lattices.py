"""Ising and Potts models, and Kramers-Wannier duality."""

import math
import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError
from nfg.model.algebra import Factors
from nfg.model.building import Name
from nfg.model.editing import split_into_tables
from nfg.model.factors import DENSE
from nfg.model.graph import NFG
from nfg.numeric.labels import index_labels, validate_size
from nfg.runtime.arrays import Floats, compute_offsets
from nfg.verification import Report, verify

__all__ = ["grid", "ising", "kramers_wannier", "potts", "sectors", "torus"]

_SPIN_PRODUCTS = np.array([[1.0, -1.0], [-1.0, 1.0]])


type GraphView = Any
"""A list of sites or bonds, or a callable node or edge view of networkx, which is untyped."""


class SiteGraph(Protocol):
    """A `Lattice` or a networkx graph."""

    @property
    def nodes(self) -> GraphView: ...

    @property
    def edges(self) -> GraphView: ...


type LatticeLike = SiteGraph | Iterable[Sequence[Hashable]]
"""A `SiteGraph`, or the bonds as pairs of sites."""
type Strengths = ArrayLike | Mapping[Name, float] | str
"""One number, a number per site or bond, a mapping from some of them, or an attribute name."""


class Lattice(NamedTuple):
    """Sites and bonds, with the attribute names of a networkx graph.

    Attributes:
        nodes: The sites.
        edges: The bonds, as pairs of sites. A bond may repeat.
    """

    nodes: list[Hashable]
    edges: list[tuple[Hashable, Hashable]]


def _build_square_lattice(row_count: int, column_count: int, is_periodic: bool) -> Lattice:
    row_count, column_count = (
        validate_size("rows", row_count),
        validate_size("columns", column_count),
    )
    sites = [(row, column) for row in range(row_count) for column in range(column_count)]
    edges: list[tuple[Hashable, Hashable]] = [
        *zip(sites, sites[column_count:] + sites[:column_count] * is_periodic, strict=False)
    ]
    for row in range(row_count):
        row_sites = sites[row * column_count : (row + 1) * column_count]
        edges += zip(row_sites, row_sites[1:] + row_sites[:1] * is_periodic, strict=False)
    return Lattice([*sites], edges)


def grid(rows: int, columns: int) -> Lattice:
    """Return the square lattice with free boundary conditions.

    Args:
        rows: The number of rows.
        columns: The number of columns.

    Returns:
        A lattice whose `nodes` are the pairs (row, column) in row-major order. Its `edges` are the
        vertical bonds, followed by the horizontal bonds.

    Raises:
        InputError: `rows` or `columns` is not a non-negative integer.

    Examples:
        >>> nfg.lattices.grid(1, 3).edges
        [((0, 0), (0, 1)), ((0, 1), (0, 2))]
    """
    return _build_square_lattice(rows, columns, is_periodic=False)


def torus(rows: int, columns: int) -> Lattice:
    """Return the square lattice with periodic boundary conditions.

    There are always two bonds per site: a side of 2 gives parallel bonds, and a side of 1 gives
    self-loops.

    Args:
        rows: The number of rows.
        columns: The number of columns.

    Returns:
        A lattice whose `nodes` and `edges` are ordered as for `grid`.

    Raises:
        InputError: `rows` or `columns` is not a non-negative integer.

    Examples:
        >>> lattice = nfg.lattices.torus(3, 4)
        >>> len(lattice.nodes), len(lattice.edges)
        (12, 24)
    """
    return _build_square_lattice(rows, columns, is_periodic=True)


def _resolve_strengths(
    strengths: Strengths, keys: list[Name], view: GraphView, parameter: str
) -> Floats:
    """Return one float per element of `keys`, from the argument named `parameter`."""
    noun = "bonds" if parameter == "coupling" else "sites"
    try:
        if isinstance(strengths, str):
            strengths = [entry[-1][strengths] for entry in view(data=True)]
        elif isinstance(strengths, Mapping):
            valid_keys = set(keys)
            if parameter == "coupling":  # A bond matches in either orientation.
                strengths = {
                    key if key in valid_keys else tuple(key)[::-1]: x
                    for key, x in strengths.items()
                }
            if unknown_keys := strengths.keys() - valid_keys:
                raise KeyError(unknown_keys.pop())
            strengths = [strengths.get(key, 0) for key in keys]
        values = np.broadcast_to(np.asarray(strengths, float), len(keys))
    except KeyError as error:
        raise InputError(f"{parameter} refers to {error}, which the lattice lacks") from None
    except (TypeError, ValueError, RuntimeError):  # RuntimeError: a tensor that requires grad.
        raise InputError(
            f"{parameter} must be a real number, or one for each of {len(keys):,} {noun}, "
            f"got {reprlib.repr(strengths)}"
        ) from None
    if not np.isfinite(values).all():
        index = np.isfinite(values).argmin()
        raise InputError(f"{parameter} must be finite, got {values[index]} for {keys[index]!r}")
    return values


def _build_spin_model(
    lattice: LatticeLike,
    coupling: Strengths,
    field: Strengths,
    bond_table: Floats,
    site_table: Floats,
) -> NFG:
    """Return the graph of log-weights `coupling * bond_table` and `field * site_table`."""
    if not hasattr(lattice, "edges"):
        pairs: list[Name] = list(lattice)
        for pair in pairs:
            if not isinstance(pair, Sized) or len(pair) != 2:
                raise InputError(
                    f"lattice contains {pair!r}, but a bond is two sites; use coupling= for J"
                )
        lattice = Lattice(list(dict.fromkeys(x for pair in pairs for x in pair)), pairs)
    graph = cast(SiteGraph, lattice)
    sites, bonds = list(graph.nodes), [tuple(edge[:2]) for edge in graph.edges]
    couplings = _resolve_strengths(coupling, bonds, graph.edges, "coupling")
    fields = _resolve_strengths(field, sites, graph.nodes, "field")
    site_indices, _, bond_variables = index_labels(bonds, sites, "bond {}".format)
    field_sites = np.fromiter(map(site_indices.__getitem__, sites), np.int64, len(sites))[
        fields != 0
    ]
    ranks = np.repeat([2, 1], [len(bonds), len(field_sites)])
    values = np.append(np.outer(couplings, bond_table), np.outer(fields[fields != 0], site_table))
    return NFG(
        numbers=site_indices,
        sizes=np.full(len(site_indices), len(site_table)),
        starts=compute_offsets(ranks),
        port_variables=np.append(bond_variables, field_sites),
        external_variables=np.empty(0, np.int64),
        kinds=np.full(len(ranks), DENSE),
        tables=split_into_tables(values, len(site_table) ** ranks),
        entries="log-weights",
    )


def ising(lattice: LatticeLike, coupling: Strengths = 1.0, field: Strengths = 0.0) -> NFG:
    """Build the Ising model, of weight exp(sum of J s s' over bonds + sum of h s over sites).

    Args:
        lattice: A networkx graph, a `grid`, a `torus`, or a list of bonds.
        coupling: J, multiplied by the inverse temperature. A number, a sequence in the order of
            the bonds, a mapping from bonds (0 for the others), or a networkx edge attribute name.
        field: h, multiplied by the inverse temperature. It has the same forms, for the sites.

    Returns:
        A graph of log-weights with one binary variable per site. State 0 is the spin +1.

    Raises:
        InputError: A bond is not a pair of sites, or `coupling` or `field` has the wrong
            length, is not finite, or refers to a missing bond, site or attribute.

    Examples:
        >>> triangle = nfg.lattices.ising(["ab", "bc", "ca"], coupling=0.5)
        >>> round(nfg.log_partition(triangle), 6)
        2.5339
    """
    return _build_spin_model(lattice, coupling, field, _SPIN_PRODUCTS, _SPIN_PRODUCTS[0])


def potts(
    lattice: LatticeLike, states: int, coupling: Strengths = 1.0, field: Strengths = 0.0
) -> NFG:
    """Build the Potts model.

    The weight is exp(sum of J over bonds with equal states + sum of h over sites in state 0).

    Args:
        lattice: A networkx graph, a `grid`, a `torus`, or a list of bonds.
        states: The number of states of each site.
        coupling: J, in any of the forms that `ising` accepts.
        field: h, in any of the forms that `ising` accepts.

    Returns:
        A graph of log-weights with one variable per site.

    Raises:
        InputError: `states` is not a positive integer, or another argument is invalid as for
            `ising`.

    Examples:
        >>> model = nfg.lattices.potts(["ab", "bc", "ca"], states=3, coupling=-1.0)
        >>> nfg.count_optima(model)  # The proper 3-colorings of a triangle.
        6
    """
    if not validate_size("states", states):
        raise InputError(f"states must be at least 1, got {states}")
    return _build_spin_model(lattice, coupling, field, np.eye(states), np.eye(states)[0])


def sectors(rows: int, columns: int, coupling: float) -> NFG:
    """Build the Ising torus with a binary half-edge for each boundary condition.

    Args:
        rows: The number of rows.
        columns: The number of columns.
        coupling: The coupling of every bond, multiplied by the inverse temperature.

    Returns:
        A graph of weights with the half-edges "a" and "b". In state 1, "a" negates the bonds
        between the last and first rows, and "b" those between the last and first columns.

    Raises:
        InputError: `rows` or `columns` is not a positive integer, or `abs(coupling)` is not below
            700.

    Examples:
        >>> z = nfg.contract(nfg.lattices.sectors(3, 3, 0.3))
        >>> print(z.shape, z[0, 0].round(3))
        (2, 2) 1551.404
    """
    if not (rows and columns):
        raise InputError(f"rows and columns must be at least 1, got {rows!r} and {columns!r}")
    if not abs(coupling) < 700:
        raise InputError(f"coupling must be above -700 and below 700, got {coupling}")
    lattice, table = torus(rows, columns), np.exp(coupling * _SPIN_PRODUCTS)
    factors: Factors = []
    for bond_index, bond in enumerate(lattice.edges):
        axis, (start, end) = bond_index // len(lattice.nodes), np.array(bond)
        is_wrapping = end[axis] <= start[axis]
        factors.append(
            ([table, table[::-1]], ("ab"[axis], *bond)) if is_wrapping else (table, bond)
        )
    return NFG.from_factors(factors, "ab", entries="weights")


def kramers_wannier(rows: int, columns: int, coupling: float) -> Report:
    """Verify the duality of the Ising torus between K and K*, where exp(-2 K*) = tanh K:

        Z_ab(K) = 1/2 sinh(2K)^N times the sum over c and d of (-1)^(a d + b c) Z_cd(K*)

    N is the number of sites, and Z_ab is the Z of `sectors`. The tolerance is relative to the
    largest sector, because at low temperature the others result from cancellation.

    Args:
        rows: The number of rows.
        columns: The number of columns.
        coupling: K.

    Returns:
        The report of `nfg.verify`. Its `left` and `right` are the two sides, indexed by a and b.

    Raises:
        InputError: `rows` or `columns` is not a positive integer, or `coupling` is not above 0
            and below 350.
        TooLargeError: The contraction exceeds the memory or time limit.

    Examples:
        >>> report = nfg.lattices.kramers_wannier(3, 3, 0.3)
        >>> print(report.verdict, report.left[0, 0].round(6))
        holds 1551.40446
    """
    if not 0 < coupling < 350:
        raise InputError(f"coupling must be above 0 and below 350, got {coupling}")
    dual = sectors(rows, columns, -math.log(math.tanh(coupling)) / 2)
    signs, constants = [[1, 1], [1, -1]], [(math.sinh(2 * coupling), ())] * (rows * columns)
    factors: Factors = [(dual, "cd"), (signs, "ad"), (signs, "bc"), (0.5, ()), *constants]
    mixed = NFG.from_factors(factors, "ab")
    return verify(sectors(rows, columns, coupling), mixed, is_entrywise=False)
