"""Structured decomposability: every product follows one binary tree over the variables."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable

import numpy as np

from circuits.building import binarize_products
from circuits.circuit import PRODUCT, Circuit, Verdict
from circuits.scopes import (
    Scopes,
    cache_per_circuit,
    check_decomposable,
    compute_complete_scopes,
    compute_scopes,
    find_lowest_bit,
    list_child_scopes,
    merge_masks,
)

type Splits = dict[frozenset[int], int]
"""Maps each set of scope masks that a vtree must separate to a product that requires it."""
type NestedPairs = tuple[NestedPairs, NestedPairs] | Hashable
type VtreeSearchResult = Vtree | int | None
"""A vtree; the index of a product that fits none; or None if the budget is exhausted."""


class Vtree:
    """A vtree under construction. Its leaves are the variables, and each pair is the next node."""

    def __init__(self, variable_count: int) -> None:
        self.variable_count, self.pairs = variable_count, list[tuple[int, int]]()
        self.parents: dict[int, int] = {}
        self.scope_nodes = {variable: variable for variable in range(variable_count)}
        """For a complete circuit, the vtree node of the id of each nonempty scope."""

    def join_nodes(self, nodes: Iterable[int]) -> int:
        """Add a balanced tree over `nodes`, and return its root."""
        queue = deque(nodes)
        while len(queue) > 1:
            left, right = queue.popleft(), queue.popleft()
            self.parents[left] = self.parents[right] = node = self.variable_count + len(self.pairs)
            self.pairs.append((left, right))
            queue.append(node)
        return queue[0]


def check_structured(circuit: Circuit) -> Verdict:
    """Check that one vtree fits every product, for some binarization of the wider products.

    Args:
        circuit: The circuit to check.

    Returns:
        The verdict, with a product that is not decomposable or that conflicts with the others.

    Raises:
        CircuitError: `circuit` is not a `Circuit`.

    Examples:
        >>> x, y, z = circuits.variables("x y z")
        >>> check_structured((x * z * y + ~x * ~y * ~z).circuit("network")).holds
        False
    """
    if not (verdict := check_decomposable(circuit)):
        return verdict
    if isinstance(node := _find_vtree_unbounded(circuit), int):
        reason = f"{circuit.describe(node)} splits its variables across the splits of others"
        return Verdict(False, reason, node)
    return Verdict(True)


def find_vtree(circuit: Circuit) -> NestedPairs:
    """Find a vtree that fits every product of a circuit.

    Args:
        circuit: A structured-decomposable circuit.

    Returns:
        The vtree as nested pairs of variable names, or `()` if there are no variables.

    Raises:
        CircuitError: `circuit` is not structured-decomposable.

    Examples:
        >>> x, y, z = circuits.variables("x y z")
        >>> find_vtree((x * z * y + ~x * ~z * ~y).circuit("network"))
        (('x', 'z'), 'y')
    """
    check_structured(circuit).require()
    nodes: list[NestedPairs] = list(circuit.variables)
    for left, right in getattr(_find_vtree_unbounded(circuit), "pairs", ()):
        nodes.append((nodes[left], nodes[right]))
    return nodes[-1] if nodes else ()


@cache_per_circuit
def _find_vtree_unbounded(circuit: Circuit) -> VtreeSearchResult:
    result = find_vtree_bounded(circuit)
    return _search_vtree(circuit, math.inf) if result is None else result


@cache_per_circuit
def find_vtree_bounded(circuit: Circuit) -> VtreeSearchResult:
    """Search for a vtree of a nearly decomposable `circuit`, in linear time.

    The budget can be exhausted only if `circuit` is not complete.
    """
    complete_scopes = compute_complete_scopes(circuit)
    result = _build_bottom_up(circuit, complete_scopes or compute_scopes(circuit))
    if complete_scopes or isinstance(result, Vtree):
        return result
    return _search_vtree(circuit, 3e5 + 4 * circuit.size)


def _search_vtree(circuit: Circuit, budget: float) -> VtreeSearchResult:
    scopes, sample_size = compute_scopes(circuit), 256
    masks = [scopes.keys[scope_id] for scope_id in scopes.scope_ids.tolist()]
    products = np.flatnonzero(circuit.kinds == PRODUCT)
    while True:  # A small sample of the products usually shows that no vtree exists.
        splits: Splits = {}
        for node in products[:: 1 + len(products) // sample_size].tolist():
            children = circuit.children[circuit.starts[node] : circuit.starts[node + 1]].tolist()
            if len(split := frozenset(map(masks.__getitem__, children)) - {0}) > 1:
                splits.setdefault(split, node)
        result = _build_top_down(len(circuit.sizes), splits, budget)
        if not isinstance(result, Vtree) or sample_size > len(products):
            return result
        sample_size *= 16


def _build_bottom_up(circuit: Circuit, scopes: Scopes) -> Vtree | int:
    """Build the vtree of `scopes` if they are laminar, which a complete circuit requires."""
    vtree = Vtree(len(circuit.sizes))
    ancestors, keys = dict[int, int](), dict(enumerate(scopes.keys[: vtree.variable_count]))
    representatives = np.unique(scopes.scope_ids, return_index=True)[1].tolist()

    def find_root(node: int) -> int:
        path = []
        while node in ancestors:
            path.append(node)
            node = ancestors[node]
        ancestors.update(dict.fromkeys(path, node))
        return node

    scope_nodes, order = vtree.scope_nodes, scopes.sizes.argsort(kind="stable")
    for scope_id in order[np.count_nonzero(scopes.sizes < 2) :].tolist():
        child_scopes = list_child_scopes(circuit, scopes, representatives[scope_id])
        roots = dict.fromkeys(find_root(scope_nodes[x]) for x in child_scopes if x in scope_nodes)
        if sum(keys[root] for root in roots) != scopes.keys[scope_id]:
            return representatives[scope_id]
        scope_nodes[scope_id] = node = vtree.join_nodes(roots)
        ancestors.update(dict.fromkeys(roots, node))
        keys[node] = scopes.keys[scope_id]
    if vtree.variable_count:
        vtree.join_nodes(dict.fromkeys(map(find_root, range(vtree.variable_count))))
    return vtree


def _build_top_down(variable_count: int, splits: Splits, budget: float) -> VtreeSearchResult:
    """Partition the variables recursively, by the BUILD algorithm of Aho et al.

    No scope in a split may be divided before the scopes of that split are separated.
    """
    stack, partitions = [((1 << variable_count) - 1, splits)], []
    while stack:
        mask, splits = stack.pop()
        if (budget := budget - len(splits) - mask.bit_count()) < 0:
            return None
        if mask.bit_count() > 1:
            groups = _partition_variables(mask, splits)
            if len(groups) == 1:
                return max(splits.values())
            partitions.append((mask, list(groups)))
            stack += groups.items()
    vtree = Vtree(variable_count)
    nodes = {1 << variable: variable for variable in range(variable_count)}
    for mask, group_masks in reversed(partitions):
        nodes[mask] = vtree.join_nodes(nodes[group] for group in group_masks)
    return vtree


def _partition_variables(mask: int, splits: Splits) -> dict[int, Splits]:
    """Return the finest partition of `mask` that divides no scope, with each group's splits."""
    parents: dict[int, int] = {}
    members: dict[int, int] = {}

    def find_root(scope: int) -> int:
        start = variable = find_lowest_bit(scope)
        while variable in parents:
            variable = parents[variable]
        if start != variable:
            parents[start] = variable
        return variable

    scopes = sorted(frozenset[int]().union(*splits), key=int.bit_count, reverse=True)
    for scope in scopes:
        root = find_root(scope)
        while unmerged := scope & ~members.setdefault(root, 1 << root):
            parents[other := find_root(unmerged)] = root
            members[root] |= members.pop(other, 1 << other)
    groups: dict[int, Splits] = {group: {} for group in members.values()}
    scope_groups = {scope: members[find_root(scope)] for scope in scopes}
    for split, node in splits.items():
        subsplits = defaultdict(list)
        for scope in split:
            subsplits[scope_groups[scope]].append(scope)
        for group, subsplit in subsplits.items():
            if len(subsplit) > 1:
                groups[group][split if len(subsplits) == 1 else frozenset(subsplit)] = node
    isolated = mask & ~merge_masks(groups)
    while isolated:
        groups[isolated & -isolated], isolated = {}, isolated & isolated - 1
    return groups


def binarize_along_vtree(circuit: Circuit) -> Circuit:
    """Return `circuit` with binary products, which follow its vtree if it is complete with one."""
    scopes = compute_complete_scopes(circuit)
    if not scopes or not isinstance(vtree := find_vtree_bounded(circuit), Vtree):
        return binarize_products(circuit)[0]
    pairing: list[int] = []
    for node in np.flatnonzero((circuit.kinds == PRODUCT) & (np.diff(circuit.starts) > 2)).tolist():
        child_scopes = list_child_scopes(circuit, scopes, node)
        pairing += _pair_children(vtree, [vtree.scope_nodes.get(x) for x in child_scopes])
    return binarize_products(circuit, np.array(pairing, np.int64))[0]


def _pair_children(vtree: Vtree, vtree_nodes: list[int | None]) -> list[int]:
    """Pair the children whose `vtree_nodes` are siblings, and then the constants (None)."""
    pairing: list[int] = []
    unpaired: dict[int, int] = {}

    def add_pair(left: int, right: int) -> int:
        pairing.extend((left, right))
        return len(vtree_nodes) + len(pairing) // 2 - 1

    for operand, vtree_node in enumerate(vtree_nodes):
        if vtree_node is not None:
            while (vtree_node := vtree.parents.get(vtree_node, -1)) in unpaired:
                operand = add_pair(unpaired.pop(vtree_node), operand)
            unpaired[vtree_node] = operand
    constants = (index for index, x in enumerate(vtree_nodes) if x is None)
    product, *operands = *unpaired.values(), *constants
    for operand in operands:
        product = add_pair(product, operand)
    return pairing
