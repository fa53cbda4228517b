"""The joint search for sliced labels and a contraction order that fit a memory limit."""

import math
from typing import NamedTuple

import numpy as np

from nfg.planning.annealing import Annealer
from nfg.planning.cost import MAX_COST, SLICE_SECONDS
from nfg.planning.forest import Forest, apply_path
from nfg.planning.network import Network, slice_network
from nfg.planning.search import (
    UNSLICED_SEARCH_FRACTION,
    CandidateOrder,
    OrderSearch,
    SearchOptions,
)
from nfg.planning.simplify import MAX_CHEAP_OPERATIONS
from nfg.planning.slicing import MAX_SLICES, SliceOverhead, SlicingAnnealer
from nfg.planning.tree import Tree
from nfg.runtime import jit
from nfg.runtime.arrays import Array, Ints
from nfg.runtime.jit import lazy_jit


class SliceLimits(NamedTuple):
    """The memory limit of one slice, and the number of slices that run concurrently."""

    max_entries: float
    result_copies: float = 0
    """The number of extra copies of a slice's result that exist while the slices are summed."""
    worker_count: int = 0
    """If not 0, more labels are sliced while that reduces the predicted time on these workers."""


def find_slices(
    network: Network, tree: Tree, limits: SliceLimits, options: SearchOptions
) -> tuple[Ints, Ints] | None:
    """Return the labels to slice and a path for the squeezed `network`, starting from `tree`.

    Returns None if the search finds no slicing that satisfies `limits`.
    """
    jit.activate()
    if network.tensor_count == 1 or limits.max_entries < 1:
        return None
    seconds = options.seconds and (1 - UNSLICED_SEARCH_FRACTION) * options.seconds
    options = options._replace(max_entries=math.inf, seconds=seconds)
    search = _SlicedSearch(network, tree, limits, options)
    if not search.can_anneal:
        return None
    annealer = search.create_annealer(search.initial_order, 0.0, options.seed)
    search.add_candidate(search.extract_candidate(annealer, 0.0) or search.initial_order)
    if not options.is_order_fixed and search.core.tensor_count > 2:
        search.anneal_candidates()
    best = search.orders[0]
    return None if best is search.initial_order else search.map_to_network(best.sliced, best.pairs)


class _SlicedSearch(OrderSearch):
    """A search on the core that remains after the cheap subtrees of a tree are contracted."""

    def __init__(
        self, network: Network, tree: Tree, limits: SliceLimits, options: SearchOptions
    ) -> None:
        leaf_count, forest = network.tensor_count, Forest.from_network(network)
        entry_counts = np.append(forest.tensors["entry_count"][:leaf_count], tree.entry_counts)
        is_cheap = tree.operation_counts < MAX_CHEAP_OPERATIONS
        is_cheap &= tree.entry_counts <= entry_counts[tree.pairs].max(1).clip(
            max=limits.max_entries / 32
        )
        is_cheap = np.append(np.ones(leaf_count, bool), is_cheap)
        is_cheap[-1] = False
        _restrict_marks_to_subtrees(tree.pairs, is_cheap)
        new_indices = np.argsort(~is_cheap, kind="stable").argsort()  # The cheap nodes come first.
        self._cheap_pairs = new_indices[tree.pairs[is_cheap[leaf_count:]]]
        apply_path(forest, self._cheap_pairs)
        core, self._nodes = forest.extract_core()
        super().__init__(core, options)
        self._network, self._limits = network, limits
        self._labels = np.flatnonzero(forest.labels["degree"])
        pairs = self._nodes.searchsorted(new_indices[tree.pairs[~is_cheap[leaf_count:]]])
        self.initial_order = CandidateOrder(MAX_COST, limits.max_entries / 2, pairs)
        roots = self._nodes[: core.tensor_count]
        input_ranks = np.diff(network.label_offsets).take(roots, mode="clip")
        self._overhead = SliceOverhead(
            seconds=SLICE_SECONDS * bool(options.objective.step),
            is_allocated=(np.diff(core.label_offsets) < input_ranks) | (roots >= leaf_count),
            result_copies=1 + limits.result_copies / 2,
        )

    def map_to_network(self, sliced: Ints, pairs: Ints) -> tuple[Ints, Ints]:
        """Convert the labels `sliced` and the path `pairs` from the core to the full network."""
        return self._labels[sliced], np.concatenate([self._cheap_pairs, self._nodes[pairs]])

    def is_feasible(self, order: CandidateOrder) -> bool:
        return order.cost <= min(self.options.max_run_seconds, MAX_COST / 2)

    def create_annealer(self, order: CandidateOrder, temperature: float, seed: int) -> Annealer:
        annealer = SlicingAnnealer(
            self.core, self.bitsets, self.options.objective, order.pairs, seed
        )
        # The peak memory is between 1.5 and 3 times the size of the largest tensor.
        cap = self._limits.max_entries / (self.rng.uniform(1.5, 3) if self.orders else 1.5)
        if self.orders and self.rng.random() < 0.6:
            cap = self.orders[0].max_entries
        slack = 8 ** self.rng.random()
        annealer.initialize_slicing(self._overhead, order.sliced, cap, temperature, slack)
        return annealer

    def extract_candidate(self, annealer: Annealer, temperature: float) -> CandidateOrder | None:
        """Lower the cap until the exact peak fits, and then while the parallel time decreases."""
        assert isinstance(annealer, SlicingAnnealer)
        limits, best, sliced_count = self._limits, None, -1
        pairs = annealer.get_pairs()
        annealer.slice_to_cap()
        while len(sliced := annealer.get_sliced_labels()) > sliced_count:
            sliced_count, slice_count = len(sliced), self.core.sizes[sliced].prod(dtype=float)
            if slice_count > MAX_SLICES or annealer.cost > MAX_COST / MAX_SLICES:
                break
            if best or self._compute_peak_entries(sliced, pairs) <= limits.max_entries:
                worker_count = limits.worker_count
                slices_per_worker = slice_count / worker_count + 1 if worker_count else slice_count
                cost = slices_per_worker * (annealer.cost + self._overhead.seconds)
                if best and cost > 0.98 * best.cost:
                    break
                best = CandidateOrder(cost, annealer.max_entries, pairs, temperature, sliced)
                if not worker_count:
                    break
            annealer.slice_to_cap(0.98 * annealer.max_entries)
        return best

    def _compute_peak_entries(self, sliced: Ints, pairs: Ints) -> float:
        self.work_seconds += 8e-5 + 5e-8 * len(self._network.labels)
        labels, pairs = self.map_to_network(sliced, pairs)
        tree = Tree.from_pairs(slice_network(self._network, labels)[0], pairs)
        return tree.peak_entries + self._limits.result_copies * (tree.entry_counts[-1] - 1)


@lazy_jit
def _restrict_marks_to_subtrees(pairs: Ints, is_marked: Array) -> None:
    """Clear `is_marked` for each node that has an unmarked descendant."""
    for step in range(len(pairs)):
        is_marked[len(pairs) + 1 + step] &= is_marked[pairs[step, 0]] & is_marked[pairs[step, 1]]
