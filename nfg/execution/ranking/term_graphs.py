"""The near-optimal terms of a contraction or a circuit, ranked and counted exactly.

No sum is accumulated. Two derivations are compared by the leaves in which they differ, so a
comparison is independent of all the terms that they share.
"""

import functools
import heapq
import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nfg.runtime.arrays import Ints, compute_offsets
from nfg.runtime.deadline import check_deadline

type Powers = dict[int, int]
"""A product of leaf values: the power of each, by its key."""
type ProductComparator = Callable[[Mapping[int, int]], int]
"""Returns the sign of the logarithm of a product."""


class TermGraph(NamedTuple):
    """A directed acyclic graph of sums of products, whose root is node 0.

    Term t of node `parents[t]` is the product of the nodes `left[t]` and `right[t]`, which have
    higher indices. A node without terms is a leaf. A derivation selects one term at each node
    that it reaches.
    """

    parents: Ints
    left: Ints
    right: Ints
    keys: Ints
    """For each leaf, a key that only leaves of equal value share. It is -1 for other nodes."""

    def map_keys(self, keys: Ints) -> "TermGraph":
        """Return the graph with each key k replaced by `keys[k]`."""
        return self._replace(keys=np.where(self.keys < 0, -1, keys[self.keys]))


class Ranking:
    """The best term of each node of a `TermGraph`, and the number of optimal derivations."""

    def __init__(self, graph: TermGraph, compare_product: ProductComparator) -> None:
        order = graph.parents.argsort(kind="stable")
        self._left: list[int] = graph.left[order].tolist()
        self._right: list[int] = graph.right[order].tolist()
        self._keys: list[int] = graph.keys.tolist()
        term_counts = np.bincount(graph.parents, minlength=len(graph.keys))
        self._starts: list[int] = compute_offsets(term_counts).tolist()
        self._best_terms = self._starts[:-1]
        self._compare_product = compare_product
        self._signs: dict[int, int] = {}
        self._sorted_terms: dict[int, list[tuple[int, Powers]]] = {}
        # The hash of a node is the sum of those of the leaves of its best derivation.
        key_hashes = defaultdict[int, int](functools.partial(random.Random(0).getrandbits, 128))
        self._hashes = [key_hashes[key] for key in self._keys]
        self._inner_nodes: list[int] = np.flatnonzero(term_counts)[::-1].tolist()
        self._ties: dict[int, list[int]] = {}
        self._select_terms()

    def _select_terms(self) -> None:
        left, right, starts, hashes = self._left, self._right, self._starts, self._hashes
        for node in self._inner_nodes:
            best = starts[node]
            if starts[node + 1] > best + 1:
                tied = [best]
                for term in range(best + 1, starts[node + 1]):
                    if (sign := self._compare_terms(term, best)) > 0:
                        best, tied = term, [term]
                    elif sign == 0:
                        tied.append(term)
                self._best_terms[node], self._ties[node] = best, tied
            hashes[node] = hashes[left[best]] + hashes[right[best]]

    def _compare_terms(self, term: int, other: int) -> int:
        left, right, hashes = self._left, self._right, self._hashes
        key = hashes[left[term]] + hashes[right[term]] - hashes[left[other]] - hashes[right[other]]
        if key and key not in self._signs:
            self._signs[key] = self._compare_product(self._divide_terms(term, other))
        return key and self._signs[key]

    def _divide_terms(self, term: int, other: int) -> Powers:
        """Divide the best derivation of `term` by that of `other`, skipping common nodes."""
        pending: dict[int, int] = {}
        queue: list[int] = []
        powers = defaultdict[int, int](int)

        def add_term(term: int, power: int) -> None:
            for node in self._left[term], self._right[term]:
                if (key := self._keys[node]) >= 0:
                    powers[key] += power
                    continue
                if node not in pending:
                    heapq.heappush(queue, node)
                pending[node] = pending.get(node, 0) + power

        check_deadline()
        add_term(term, 1)
        add_term(other, -1)
        while queue:
            if power := pending.pop(node := heapq.heappop(queue)):
                add_term(self._best_terms[node], power)
        return {key: power for key, power in powers.items() if power}

    def count_optima(self) -> int:
        """Return the number of derivations that tie with the best."""
        counts, left, right = [1] * len(self._keys), self._left, self._right
        for node in self._inner_nodes:
            total = 0
            for term in self._ties.get(node) or (self._best_terms[node],):
                total += counts[left[term]] * counts[right[term]]
            counts[node] = total
        return counts[0]

    def iterate_derivations(self) -> Iterator[list[int]]:
        """Yield the leaves of each derivation, best first, by Lawler's method.

        A derivation is the best term at every node except some substitutions. Each one derives
        from a better one, by the next term at its last substitution or by a new one after it.
        """
        sort_key = functools.cmp_to_key(self._compare_losses)
        counter = itertools.count(-1, -1)  # Of equal derivations, the latest needs no comparison.
        queue = [(sort_key({}), 0, dict[int, int](), dict[int, int](), 0, 0)]
        while queue:
            check_deadline()
            _, _, loss, ranks, last_node, last_rank = heapq.heappop(queue)
            ranks = ranks | {last_node: last_rank}
            leaves, branches = self._traverse_derivation(ranks)
            yield leaves
            for node in branches:
                terms, rank = self._sort_terms(node), ranks.get(node, 0)
                if node >= last_node and rank + 1 < len(terms):
                    step = _divide_powers(terms[rank][1], terms[rank + 1][1])
                    next_loss = _divide_powers(loss, step)
                    entry = sort_key(next_loss), next(counter), next_loss, ranks, node, rank + 1
                    heapq.heappush(queue, entry)

    def _traverse_derivation(self, ranks: Mapping[int, int]) -> tuple[list[int], list[int]]:
        """Return the leaves and the multi-term nodes of the derivation that `ranks` selects."""
        leaves, branches, pending, visited = [], [], [0], set[int]()
        while pending:
            if (node := pending.pop()) in visited:
                continue
            visited.add(node)
            if self._keys[node] >= 0:
                leaves.append(node)
                continue
            if node in self._ties:
                branches.append(node)
            rank = ranks.get(node)
            term = self._sort_terms(node)[rank][0] if rank else self._best_terms[node]
            pending += self._left[term], self._right[term]
        return leaves, branches

    def _sort_terms(self, node: int) -> list[tuple[int, Powers]]:
        """Return the terms of `node`, best first, each with the ratio of the best term to it."""
        if node not in self._sorted_terms:
            best, sort_key = self._best_terms[node], functools.cmp_to_key(self._compare_losses)
            terms = [
                (term, self._divide_terms(best, term) if self._compare_terms(term, best) else {})
                for term in range(self._starts[node], self._starts[node + 1])
            ]
            self._sorted_terms[node] = sorted(terms, key=lambda pair: sort_key(pair[1]))
        return self._sorted_terms[node]

    def _compare_losses(self, loss: Powers, other: Powers) -> int:
        return 0 if loss == other else self._compare_product(_divide_powers(loss, other))


def _divide_powers(powers: Powers, divisor: Powers) -> Powers:
    keys = powers.keys() | divisor.keys()
    return {key: power for key in keys if (power := powers.get(key, 0) - divisor.get(key, 0))}
