"""Trace diagrams: graphs as tensors, written in index notation.

Each constructor returns a graph whose half-edges are named 0, 1 and so on. Call the graph to rename
them. Nothing is contracted until a query runs.

>>> eps, d = levi_civita(3), delta(3)
>>> nfg.verify(eps(*"ijk") * eps(*"klm"), d(*"il") * d(*"jm") - d(*"im") * d(*"jl"))
<Report: holds, exactly>
"""

import itertools
import math
from collections.abc import Hashable, Sequence

import numpy as np

from nfg.errors import InputError, TooLargeError
from nfg.model.algebra import Factors, add, box, close, cut, join, rename, tap, tensor
from nfg.model.building import FactorLike
from nfg.model.factors import Equality
from nfg.model.graph import NFG
from nfg.numeric.labels import validate_size
from nfg.numeric.tables import as_arrays

__all__ = [
    "add",
    "antisymmetriser",
    "box",
    "close",
    "cross",
    "cut",
    "delta",
    "determinant",
    "dot",
    "join",
    "levi_civita",
    "rename",
    "symmetriser",
    "tap",
    "tensor",
    "trace",
    "vertex",
]

MAX_PERMUTED_PORTS = 7
"""The maximum number of ports whose permutations are enumerated."""


def vertex(table: FactorLike) -> NFG:
    """Create a graph with one vertex, and a half-edge for each axis of `table`.

    Args:
        table: An array or nested sequences. An `NFG` is returned unchanged.

    Returns:
        A graph whose Z is `table`.

    Raises:
        InputError: `table` is not a rectangular array of numbers.

    Examples:
        >>> vertex([[1, 2], [3, 4]])("row", "column").external
        ('row', 'column')
    """
    if isinstance(table, NFG):
        return table
    [array] = as_arrays([table], lambda _: "the table")
    return NFG.from_factors([(array, range(array.ndim))], range(array.ndim))


def delta(dimension: int) -> NFG:
    """Create the Kronecker delta.

    Args:
        dimension: The size of each of its two half-edges.

    Returns:
        A graph whose Z is the identity matrix.

    Raises:
        InputError: `dimension` is not a non-negative integer.

    Examples:
        >>> print(nfg.contract(delta(3)("i", "i")))
        3
    """
    return NFG.from_factors([(Equality(dimension), (0, 1))], (0, 1))


def trace(*matrices: FactorLike) -> NFG:
    """Create the trace of the product of `matrices`.

    Args:
        *matrices: 2-D arrays, or graphs with two half-edges.

    Returns:
        A cycle of the matrices, with no half-edges.

    Raises:
        InputError: There is no matrix, an argument is not a matrix, or sizes do not match.

    Examples:
        >>> print(nfg.contract(trace([[1, 2], [3, 4]], [[0, 1], [1, 1]], [[2, 1], [0, 3]])))
        29
    """
    if not matrices:
        raise InputError("trace requires at least one matrix")
    length = len(matrices)
    factors = [(matrix, (index, (index + 1) % length)) for index, matrix in enumerate(matrices)]
    if any(isinstance(matrix, NFG) for matrix in matrices):
        return join(*(vertex(matrix)(*scope) for matrix, scope in factors))
    return NFG.from_factors(factors)


def dot(u: FactorLike, v: FactorLike) -> NFG:
    """Join the last half-edge of `u` to the first of `v`, with no complex conjugation.

    Args:
        u: An array or a graph, with at least one axis.
        v: An array or a graph, with at least one axis.

    Returns:
        A graph with the other half-edges of `u`, followed by those of `v`.

    Raises:
        InputError: An operand is a scalar, or the joined half-edges have different sizes.

    Examples:
        >>> nfg.contract(dot([[1, 2], [3, 4]], [1, 10]))
        array([21, 43])
    """
    u, v = vertex(u), vertex(v)
    left_rank, right_rank = len(u.external) - 1, len(v.external) - 1
    return u(*range(left_rank), "sum") * v("sum", *range(left_rank, left_rank + right_rank))


def cross(*vectors: FactorLike) -> NFG:
    """Create the cross product of n - 1 `vectors` in n dimensions.

    Args:
        *vectors: Arrays of length n, or graphs with one half-edge of that size.

    Returns:
        A graph with one half-edge i, whose Z is the sum of eps(i, j, k, ...) u(j) v(k) ...

    Raises:
        InputError: An argument is not a vector of length n.

    Examples:
        >>> nfg.contract(cross([1, 2, 3], [4, 5, 6]))
        array([-3,  6, -3])
    """
    operands = (vertex(vector)(index) for index, vector in enumerate(vectors, 1))
    return join(levi_civita(len(vectors) + 1), *operands)


def determinant(*rows: FactorLike) -> NFG:
    """Create the determinant of a matrix. Contracting it takes about n^3 2^n operations.

    Args:
        *rows: One n by n matrix, or its n rows. Each may be an array or a graph.

    Returns:
        A graph with no half-edges, whose Z is the determinant.

    Raises:
        InputError: The matrix is not square.

    Examples:
        >>> print(nfg.contract(determinant([[1, 2, 3], [4, 5, 6], [7, 8, 10]])))
        -3
    """
    graphs = [vertex(row) for row in rows]
    if len(graphs) == 1 and len(graphs[0].external) == 2:
        matrix, row_count = box(graphs[0])(0, 1), graphs[0].sizes[graphs[0].external_variables[0]]
        row_graphs = (close(matrix, {0: unit}) for unit in np.eye(row_count, dtype=np.int64))
        graphs = [*map(vertex, row_graphs if isinstance(rows[0], NFG) else np.asarray(rows[0]))]
    return join(levi_civita(len(graphs)), *(row(index) for index, row in enumerate(graphs)))


def levi_civita(dimension: int) -> NFG:
    """Create the Levi-Civita symbol: the sign of a permutation, and 0 for repeated indices.

    Args:
        dimension: The number n of half-edges, and the size of each.

    Returns:
        A graph with one vertex. For n > 4 that is a box of n^2 small factors, and not a table of
        n^n entries.

    Raises:
        InputError: `dimension` is not a non-negative integer.

    Examples:
        >>> nfg.contract(levi_civita(2)).tolist()
        [[0, 1], [-1, 0]]
    """
    ports = range(validate_size("the dimension", dimension))
    if dimension > 4:
        factors = _build_antisymmetric_factors(dimension, ports, "taken", None)
        return box(NFG.from_factors(factors, ports))
    table = np.zeros([dimension] * dimension, np.int64)
    for permutation in itertools.permutations(ports):
        table[permutation] = _compute_permutation_sign(permutation)
    return vertex(table)


def symmetriser(dimension: int, count: int) -> NFG:
    """Create the sum over all permutations of `count` indices, not divided by `count`!.

    Args:
        dimension: The size of each half-edge.
        count: The number of permuted indices, at most 7.

    Returns:
        A graph with `count` input half-edges, followed by `count` output half-edges.

    Raises:
        InputError: `dimension` or `count` is not a non-negative integer.
        TooLargeError: `count` is greater than 7.

    Examples:
        >>> print(nfg.contract(symmetriser(3, 2)(*"ijij")))
        12
    """
    return _sum_permutations(dimension, count, is_signed=False)


def antisymmetriser(dimension: int, count: int) -> NFG:
    """Create the signed sum over all permutations of `count` indices, not divided by `count`!.

    Args:
        dimension: The size of each half-edge.
        count: The number of permuted indices. Z is 0 if it exceeds `dimension`.

    Returns:
        A graph with `count` input half-edges, followed by `count` output half-edges.

    Raises:
        InputError: `count` is negative.

    Examples:
        >>> print(nfg.contract(antisymmetriser(3, 2)(*"ijij")))
        6
    """
    if count <= 3 or (count <= MAX_PERMUTED_PORTS and math.factorial(count) < 2**dimension / 64):
        return _sum_permutations(dimension, count, is_signed=True)
    ports, final_flags = range(2 * count), [("end", value) for value in range(dimension)]
    factors = _build_antisymmetric_factors(dimension, ports[:count], "in", final_flags)
    factors += _build_antisymmetric_factors(dimension, ports[count:], "out", final_flags)
    return box(NFG.from_factors(factors, ports))


def _compute_permutation_sign(permutation: Sequence[int]) -> int:
    return (-1) ** sum(a > b for a, b in itertools.combinations(permutation, 2))


def _sum_permutations(dimension: int, count: int, is_signed: bool) -> NFG:
    if validate_size("the count", count) > MAX_PERMUTED_PORTS:
        raise TooLargeError(
            f"count must be at most {MAX_PERMUTED_PORTS} to enumerate its permutations, got {count}"
        )
    terms = []
    for permutation in itertools.permutations(range(count)):
        factors: Factors = [
            (Equality(dimension), (source, count + target))
            for target, source in enumerate(permutation)
        ]
        factors.append((_compute_permutation_sign(permutation) ** is_signed, ()))
        terms.append(NFG.from_factors(factors, range(2 * count)))
    return add(*terms)


def _build_antisymmetric_factors(
    dimension: int, ports: range, prefix: str, final_flags: Sequence[Hashable] | None
) -> Factors:
    """Return factors that give distinct values to `ports`, with a sign for each inversion.

    For each value, a chain of binary flags records whether an earlier port has used it. The chain
    ends at that value's variable in `final_flags`, or at the constant 1 if that is None.
    """
    port_values, factors = np.arange(dimension)[:, None, None], Factors()
    for value in range(dimension):
        flags: list[Hashable] = [(prefix, value, step) for step in range(len(ports) + 1)]
        flags[-1] = final_flags[value] if final_flags else flags[-1]
        copy_flag = np.where(port_values < value, [[1, 0], [0, -1]], [[1, 0], [0, 1]])
        table = np.where(port_values == value, [[0, 1], [0, 0]], copy_flag)
        factors += [([1, 0], flags[:1]), *([] if final_flags else [([0, 1], flags[-1:])])]
        factors += [(table, (port, *flags[step : step + 2])) for step, port in enumerate(ports)]
    return factors
