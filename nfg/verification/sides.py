"""The two sides of an identity: alignment, replacement of their values, and contraction."""

import dataclasses
import math
import numbers
import sys
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from types import ModuleType
from typing import Literal

import numpy as np

from nfg.errors import InputError, TooLargeError
from nfg.inference.partition import contract
from nfg.inference.prepared import prepare
from nfg.model.factors import ImplicitFactor, Sum, select_implicit_factors
from nfg.model.graph import NFG
from nfg.model.subgraphs import get_sum_factors, list_subgraphs, map_subgraphs
from nfg.numeric import symbolic
from nfg.numeric.aliases import Entry
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.tables import as_arrays
from nfg.runtime.arrays import Array, make_object_array
from nfg.verification.aliases import SympyNode

type ValueMap = Callable[[Array, str], Array]
"""Computes new flat values from those of a graph and from its `entries`, such as "weights"."""
type Vectors = Mapping[Hashable, Array]
"""A vector of weights for each of some half-edges."""

_PLAIN_TYPES = {int, bool, float, complex, Fraction}


def align_sides(left: Entry, right: Entry) -> list[NFG]:
    """Convert both sides to graphs that have the same half-edges in the same order."""
    template = next((side for side in (left, right) if isinstance(side, NFG)), None)
    sides = []
    for side in left, right:
        if not isinstance(side, NFG):
            [table] = as_arrays([side], lambda _: "a side of the identity")
            if table.dtype == object and not all(map(symbolic.is_sum_product_entry, table.flat)):
                raise InputError(f"left and right must be graphs, arrays or numbers, got {side!r}")
            if template and table.ndim == 0 and table == 0:
                sizes = {
                    name: template.sizes.item(template.numbers[name]) for name in template.external
                }
                side = NFG.from_factors([(0, ())], template.external, sizes=sizes)
            else:
                has_same_rank = template and len(template.external) == table.ndim
                axes = template.external if template and has_same_rank else range(table.ndim)
                side = NFG.from_factors([(table, axes)], axes)
        sides.append(_normalize_entries(side))
    left, right = sides
    left_names, right_names = set(left.external), set(right.external)
    if len(left_names) != len(right_names) or (
        left_names != right_names and left_names & right_names
    ):
        raise InputError(f"the half-edges {left.external} and {right.external} do not match")
    right = right if left_names == right_names else right(*left.external)
    order = np.array([right.numbers[name] for name in left.external], np.int64)
    shapes = left.sizes[left.external_variables], right.sizes[order]
    for name, size, other in zip(left.external, *shapes, strict=True):
        if size != other:
            raise InputError(f"the half-edge {name!r} has {size} and {other} states")
    return [left, dataclasses.replace(right, external_variables=order)]


def _normalize_entries(graph: NFG) -> NFG:
    """Check the entries, and move them to NumPy and to the types that `normalize_entry` returns.

    The result has no `entry_errors`. With them, `contract` could answer from the graph before a
    transform, and the transformed tables would go untested.
    """
    parts = list_subgraphs(graph)
    for part in parts:
        part.tables.check_commutative(part.describe)
    is_plain = all(part.foreign is None and part.entry_errors is None for part in parts)
    if is_plain and get_entry_types([graph]) <= _PLAIN_TYPES:
        return graph
    return map_objects(graph, normalize_entry)


def normalize_entry(entry: Entry) -> Entry:
    """Convert a number of any library to int, Fraction, float or complex; keep expressions."""
    if isinstance(entry, Polynomial):
        return Polynomial({power: normalize_entry(x) for power, x in entry.coefficients.items()})
    if type(entry) in _PLAIN_TYPES:
        return entry
    if isinstance(entry, numbers.Rational):
        numerator, denominator = int(entry.numerator), int(entry.denominator)
        return numerator if denominator == 1 else Fraction(numerator, denominator)
    if isinstance(entry, Decimal):
        return Fraction(entry) if entry.is_finite() else float(entry)
    if symbolic.is_symbolic(entry):
        sympy = sys.modules["sympy"]
        if not isinstance(entry, sympy.Expr) or _has_infinite_term(entry, sympy):
            raise InputError(f"entries must be finite numbers or expressions, got {entry}")
        return entry
    if isinstance(entry, numbers.Complex):
        return float(entry) if isinstance(entry, numbers.Real) else complex(entry)
    raise InputError(f"entries must be numbers, polynomials or SymPy expressions, got {entry!r}")


def _has_infinite_term(expression: SympyNode, sympy: ModuleType) -> bool:
    factors = (x for term in sympy.Add.make_args(expression) for x in sympy.Mul.make_args(term))
    return not {sympy.nan, sympy.oo, -sympy.oo, sympy.zoo}.isdisjoint(factors)


def iterate_values(graphs: list[NFG]) -> Iterator[tuple[Array, str]]:
    """Yield the flat values of all subgraphs and implicit factors, each with its `entries`."""
    for graph in graphs:
        for part in list_subgraphs(graph):
            yield part.tables.values, part.entries or "weights"
            for factor in part.rules.values():
                if isinstance(factor, ImplicitFactor):
                    yield factor.weights.ravel(), "weights"


def get_entry_types(graphs: list[NFG]) -> set[type]:
    """Return the types of the entries that are stored as Python objects."""
    arrays = (values for values, _ in iterate_values(graphs) if values.dtype == object)
    return {kind for values in arrays for kind in set(map(type, values))}


def has_expressions(graphs: list[NFG]) -> bool:
    """Return whether any entry is a `Polynomial` or a SymPy expression."""
    return not get_entry_types(graphs) <= _PLAIN_TYPES


def has_logarithms(graphs: list[NFG]) -> bool:
    """Return whether any table holds log-weights or costs."""
    return any(entries != "weights" for _, entries in iterate_values(graphs))


def has_implicit_factors(graphs: list[NFG]) -> bool:
    """Return whether any factor is one of `nfg.sparse`."""
    factors = (
        factor
        for graph in graphs
        for part in list_subgraphs(graph)
        for factor in part.rules.values()
    )
    return any(isinstance(factor, ImplicitFactor) for factor in factors)


def map_values(graph: NFG, function: ValueMap, *, entries: Literal["weights"] | None = None) -> NFG:
    """Apply `function` to the values of `graph`, of its subgraphs and of its implicit factors.

    The result declares `entries`, unless that is None.
    """

    def map_subgraph(part: NFG) -> NFG:
        factors = dict(part.rules)
        for index, factor in select_implicit_factors(factors).items():
            if factor.has_term_weights:
                factors[index] = factor.replace_weights(function(factor.weights, "weights"))
        result = part.with_values(function(part.tables.values, part.entries or "weights"))
        return dataclasses.replace(result, rules=factors, entries=entries or part.entries)

    return map_subgraphs(graph, map_subgraph)


def map_objects(graph: NFG, function: Callable[[Entry], Entry]) -> NFG:
    """Apply `function` to each entry that is stored as a Python object."""
    return map_values(
        graph, lambda x, _: make_object_array(map(function, x)) if x.dtype == object else x
    )


def map_entries(graph: NFG, function: Callable[[Entry], Entry]) -> NFG:
    """Apply `function` to each entry, converted to a Python object."""
    return map_values(graph, lambda values, _: make_object_array(map(function, values.tolist())))


def remove_half_edges(graph: NFG, names: Container[Hashable]) -> NFG:
    """Return the graph whose Z is summed over the half-edges in `names`."""
    is_open = np.array([name not in names for name in graph.external], bool)
    return dataclasses.replace(graph, external_variables=graph.external_variables[is_open])


def contract_closed(graph: NFG, vectors: Vectors) -> Entry:
    """Contract `graph` with some half-edges closed by vectors of weights."""
    if not vectors:
        return contract(graph)
    return contract(remove_half_edges(graph, vectors), likelihoods=vectors)


def estimate_operations(graphs: list[NFG], closed: Container[Hashable] = ()) -> float:
    """Estimate the operations that contract `graphs`, with the half-edges in `closed` summed.

    Planning a sum would contract it, so each sum is represented by its term with the most factors.
    """
    total = 0.0
    for graph in graphs:
        representatives: dict[NFG, NFG] = {}
        term_count = 1
        for part in list_subgraphs(remove_half_edges(graph, closed)):
            factors = dict(part.rules)
            for index, factor in get_sum_factors(part).items():
                largest = max(factor.terms, key=lambda term: len(term.kinds))
                factors[index] = Sum((representatives[largest],))
                term_count += len(factor.terms) - 1
            filled = part.with_values(np.ones(len(part.tables.values)))
            representatives[part] = root = dataclasses.replace(filled, rules=factors)
        try:
            total += term_count * prepare(root, seconds=0).plan.operations
        except TooLargeError:
            return math.inf
    return total
