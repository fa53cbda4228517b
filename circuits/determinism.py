"""Determinism: no assignment makes two children of a sum nonzero."""

import itertools
from collections.abc import Generator

import numpy as np

from circuits.circuit import PRODUCT, QUOTIENT, SUM, Circuit, Verdict
from circuits.conversion import convert
from circuits.multilinearity import check_multilinear
from circuits.scopes import compute_complete_scopes, merge_masks
from circuits.smoothing import is_nearly_decomposable
from circuits.vtrees import binarize_along_vtree

MAX_NODE_PAIRS = 10**6
"""The check is undecided after this many comparisons of two nodes, plus 20 per edge."""

type OverlapSearch = Generator[tuple[int, int], bool | None, bool | None]


def check_deterministic(circuit: Circuit) -> Verdict:
    """Check that the children of each sum of the network form have disjoint supports.

    The problem is hard in general. It is decided if the children of a sum imply different states
    of a variable, as in a decision diagram, and for structured circuits of moderate width.
    Cancellation is ignored: only a weight of 0 removes a term.

    Args:
        circuit: The circuit to check.

    Returns:
        The verdict. Its `holds` is None if the check is undecided.

    Raises:
        CircuitError: `circuit` is not a `Circuit`.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> check_deterministic((x * y + x * (y + ~y)).circuit("network")).reason
        'sum 7 is not deterministic: two children are nonzero together'
    """
    if not is_nearly_decomposable(circuit):
        return Verdict(None, "determinism is decided only for decomposable circuits")
    if QUOTIENT in circuit.kinds or not check_multilinear(circuit):
        return Verdict(None, "determinism is decided only for multilinear polynomials")
    if _has_only_decision_nodes(circuit):
        return Verdict(True)
    network = convert(circuit, "network")
    if not compute_complete_scopes(network):
        return Verdict(None, "determinism is decided only for smooth circuits")
    supports = _SupportAnalyzer(binarize_along_vtree(network))
    verdict = Verdict(True)
    for node, children in enumerate(supports.children):
        has_overlap = supports.kinds[node] == SUM and supports.has_overlap(children)
        if has_overlap is not False:
            source = supports.find_source_sum(network, node) if network is circuit else None
            name = "a sum of the network form" if source is None else circuit.describe(source)
            if has_overlap:
                reason = f"{name} is not deterministic: two children are nonzero together"
                return Verdict(False, reason, source)
            verdict = Verdict(None, f"it is undecided whether {name} is deterministic", source)
    return verdict


def _has_only_decision_nodes(circuit: Circuit) -> bool:
    """Return whether every sum of several children has two, with the factors x and x-bar.

    This is a vectorized fast path for the output of most knowledge compilers.
    """
    child_counts, leaf_count = np.diff(circuit.starts), len(circuit.leaf_variables)
    is_sum, is_binary = circuit.kinds == SUM, (circuit.sizes == 2).all()
    if circuit.semantics not in ("network", "likelihood") or not is_binary:
        return False
    edge_offsets, keys = circuit.starts[:-1][is_sum & (child_counts > 1)], []
    for side in range(2):
        nodes = circuit.children[edge_offsets + side]
        lengths = child_counts[nodes] * (circuit.kinds[nodes] == PRODUCT)
        sums = np.arange(len(nodes)).repeat(lengths)
        edges = np.arange(len(sums)) + (circuit.starts[nodes + 1] - lengths.cumsum())[sums]
        sums = np.append(sums, np.arange(len(nodes)))
        nodes = np.append(circuit.children[edges], nodes)
        keys.append((sums * leaf_count + (nodes ^ side))[nodes < leaf_count])
    decision_nodes = np.unique(keys[0][np.isin(*keys)] // leaf_count)
    return len(decision_nodes) == len(edge_offsets) and not (child_counts[is_sum] > 2).any()


class _SupportAnalyzer:
    """Intersects the supports of nodes, in a complete circuit with binary products."""

    def __init__(self, circuit: Circuit) -> None:
        scopes, sizes = compute_complete_scopes(circuit), circuit.sizes.tolist()
        assert scopes
        self.kinds, self._scope_ids = circuit.kinds.tolist(), scopes.scope_ids.tolist()
        self._scope_sizes = scopes.sizes[scopes.scope_ids].tolist()
        self._last_states = merge_masks(1 << end - 1 for end in itertools.accumulate(sizes))
        self._other_states = (1 << sum(sizes)) - 1 - self._last_states
        self._state_masks = [1 << leaf for leaf in range(sum(sizes))]
        """For each node, a bit per state that occurs in its support, or -1 if that is empty."""
        self.children: list[list[int]] = [[] for _ in self._state_masks]
        has_weight = (circuit.weights != 0).tolist()
        for _, kind, children, edges in circuit.inner_nodes():
            weighted = itertools.compress(children, has_weight[edges])
            self.children.append([child for child in weighted if self._state_masks[child] >= 0])
            is_zero = len(self.children[-1]) < (len(children) if kind == PRODUCT else 1)
            mask = merge_masks(map(self._state_masks.__getitem__, self.children[-1]))
            self._state_masks.append(-1 if is_zero else mask)
        self._cache: dict[tuple[int, int], bool | None] = {}
        self._budget = MAX_NODE_PAIRS + 20 * circuit.size

    def find_source_sum(self, source: Circuit, node: int) -> int:
        """Return the index of the sum `node` in `source`, the circuit before binarization."""
        return int((source.kinds == SUM).nonzero()[0][self.kinds[:node].count(SUM)])

    def _has_conflict(self, x: int, y: int) -> bool:
        """Return whether `x` and `y`, of equal scope, share no state of some variable."""
        self._budget -= 1
        common = self._state_masks[x] & self._state_masks[y]
        # The addition carries into the last bit of each variable that has a common state.
        carries = ((common & self._other_states) + self._other_states | common) & self._last_states
        return carries.bit_count() < self._scope_sizes[x]

    def has_overlap(self, nodes: list[int]) -> bool | None:
        """Return whether the supports of any two of `nodes` intersect, or None if undecided."""
        result: bool | None = False
        for x, y in itertools.combinations(nodes, 2):
            if self._budget < 0:
                return None
            if not self._has_conflict(x, y) and (overlap := self._run_search(x, y)) is not False:
                if overlap:
                    return True
                result = None
        return result

    def _run_search(self, x: int, y: int) -> bool | None:
        """Run `_search_overlap` with an explicit stack and memoization."""
        stack, result = [((x, y), self._search_overlap(x, y))], None
        while stack and self._budget >= 0:
            try:
                pair = stack[-1][1].send(result)
            except StopIteration as stop:
                result = self._cache[stack.pop()[0]] = stop.value
                continue
            if (result := self._cache.get(pair)) is None and pair not in self._cache:
                if self._has_conflict(*pair):
                    result = False
                else:
                    stack.append((pair, self._search_overlap(*pair)))
        return None if stack else result

    def _search_overlap(self, x: int, y: int) -> OverlapSearch:
        """Decide whether `x` and `y`, which have no conflict, overlap. Yield the subproblems."""
        if x == y or self._scope_sizes[x] < 2:
            return True
        x, y = (y, x) if self.kinds[y] == SUM else (x, y)
        results = []
        if self.kinds[x] == SUM:
            for child in self.children[x]:
                results.append((yield child, y))
                if results[-1]:
                    return True
            return None if None in results else False
        x_factors, y_factors = (
            {self._scope_ids[child]: child for child in children if self._scope_sizes[child]}
            for children in (self.children[x], self.children[y])
        )
        for factors, other in (x_factors, y), (y_factors, x):
            if len(factors) == 1:  # The other factor is a constant.
                return (yield next(iter(factors.values())), other)
        if x_factors.keys() != y_factors.keys():
            return None
        for scope, child in x_factors.items():
            results.append((yield child, y_factors[scope]))
            if results[-1] is False:
                return False
        return None if None in results else True
