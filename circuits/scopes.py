"""The scope of each node, and the properties that depend only on scopes.

A circuit is *complete* if it is smooth and decomposable, and its root's scope is every variable.
"""

import functools
import operator
import random
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from circuits.circuit import SUM, Circuit, Ints, Verdict, validate_circuit


class Scopes(NamedTuple):
    """The distinct scopes of a circuit. Scope i is variable i alone, for each variable i."""

    scope_ids: Ints
    """For each node, the index of its scope in `keys` and `sizes`."""
    keys: list[int]
    sizes: Ints


def cache_per_circuit[T](function: Callable[[Circuit], T]) -> Callable[[Circuit], T]:
    """Cache the result of `function` for the lifetime of its argument."""
    cache = weakref.WeakKeyDictionary[Circuit, T]()

    @functools.wraps(function)
    def get_result(circuit: Circuit) -> T:
        if validate_circuit(circuit) not in cache:
            cache[circuit] = function(circuit)
        return cache[circuit]

    return get_result


def merge_masks(masks: Iterable[int]) -> int:
    """Return the bitwise OR of `masks`."""
    return functools.reduce(operator.or_, masks, 0)


def find_lowest_bit(mask: int) -> int:
    """Return the index of the lowest set bit of `mask`."""
    return (mask & -mask).bit_length() - 1


def _index_scopes(node_keys: list[int], get_size: Callable[[int], int]) -> Scopes:
    ids = {key: index for index, key in enumerate(dict.fromkeys(node_keys))}
    scope_ids = np.fromiter(map(ids.__getitem__, node_keys), np.int64, len(node_keys))
    return Scopes(scope_ids, list(ids), np.fromiter(map(get_size, ids), np.int64, len(ids)))


@cache_per_circuit
def compute_scopes(circuit: Circuit) -> Scopes:
    """Return the scopes of `circuit`, whose keys are bit masks of variables."""
    leaves = (1 << variable for variable in circuit.leaf_variables.tolist())
    return _index_scopes(circuit.fold(leaves, merge_masks, merge_masks), int.bit_count)


@cache_per_circuit
def compute_complete_scopes(circuit: Circuit) -> Scopes | None:
    """Return the scopes of `circuit` if it is complete, or else None.

    A key is a sum of random tags, one per variable, so the time is linear for any number of
    variables. The circuit is complete exactly if every term of the root has the sum of all tags.
    """
    rng = random.Random()
    tags = [rng.getrandbits(96) << 32 | 1 for _ in circuit.variables]  # The low bits are a count.
    leaves, root_key = map(tags.__getitem__, circuit.leaf_variables.tolist()), sum(tags)

    def add_keys(child_keys: Iterable[int]) -> int:
        """Saturate, because repeated squaring would otherwise give unbounded keys."""
        return key if (key := sum(child_keys)) <= root_key else root_key + 1

    keys = circuit.fold(leaves, lambda child_keys: next(child_keys, 0), add_keys)
    scopes = _index_scopes(keys, lambda key: key & 0xFFFFFFFF)
    is_complete = keys[-1] == root_key and not len(_find_nonsmooth_edges(circuit, scopes))
    return scopes if is_complete else None


def _find_nonsmooth_edges(circuit: Circuit, scopes: Scopes) -> Ints:
    is_different = scopes.scope_ids[circuit.children] != scopes.scope_ids[circuit.parents]
    return np.flatnonzero(is_different & (circuit.kinds[circuit.parents] == SUM))


def list_child_scopes(circuit: Circuit, scopes: Scopes, node: int) -> list[int]:
    """Return the scope id of each child of `node`."""
    children = circuit.children[circuit.starts[node] : circuit.starts[node + 1]]
    return scopes.scope_ids[children].tolist()


def check_smooth(circuit: Circuit) -> Verdict:
    """Check that the children of each sum have the same scope.

    Args:
        circuit: The circuit to check.

    Returns:
        The verdict, with the first sum that is not smooth.

    Raises:
        CircuitError: `circuit` is not a `Circuit`.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> check_smooth((x * y + ~x).circuit("likelihood"))
        Verdict(holds=False, reason="sum 5 is not smooth: a child lacks 'y'", node=5)
    """
    if not compute_complete_scopes(circuit):
        scope_ids, masks, _ = scopes = compute_scopes(circuit)
        for edge in _find_nonsmooth_edges(circuit, scopes)[:1]:
            node, child = int(circuit.parents[edge]), circuit.children[edge]
            missing = find_lowest_bit(masks[scope_ids[node]] & ~masks[scope_ids[child]])
            name = circuit.variables[missing]
            reason = f"{circuit.describe(node)} is not smooth: a child lacks {name!r}"
            return Verdict(False, reason, node)
    return Verdict(True)


def find_overlapping_nodes(circuit: Circuit) -> Ints:
    """Return the products and quotients whose children share a variable."""
    if compute_complete_scopes(circuit):
        return np.empty(0, np.int64)
    scopes = compute_scopes(circuit)
    sizes = scopes.sizes[scopes.scope_ids]
    totals = np.bincount(circuit.parents, sizes[circuit.children], len(sizes))
    return np.flatnonzero((circuit.kinds != SUM) & (totals > sizes))


def find_shared_variables(circuit: Circuit, node: int) -> int:
    """Return the bit mask of the variables in the scopes of two children of `node`."""
    scopes, seen, shared = compute_scopes(circuit), 0, 0
    for scope_id in list_child_scopes(circuit, scopes, node):
        seen, shared = seen | scopes.keys[scope_id], shared | seen & scopes.keys[scope_id]
    return shared


def check_decomposable(circuit: Circuit) -> Verdict:
    """Check that the children of each product have disjoint scopes.

    Args:
        circuit: The circuit to check.

    Returns:
        The verdict, with the first product or quotient that is not decomposable.

    Raises:
        CircuitError: `circuit` is not a `Circuit`.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> check_decomposable((x * (x + y)).circuit("generating")).reason
        "product 5 is not decomposable: two children have 'x'"
    """
    for node in find_overlapping_nodes(circuit)[:1].tolist():
        name = circuit.variables[find_lowest_bit(find_shared_variables(circuit, node))]
        reason = f"{circuit.describe(node)} is not decomposable: two children have {name!r}"
        return Verdict(False, reason, node)
    return Verdict(True)
