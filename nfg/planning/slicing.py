"""Joint annealing of a tree and its sliced labels, under a cap on the entries of every tensor.

A sliced label is fixed to each of its values in a separate contraction. The tensors that have the
label shrink, and the steps that lack it are repeated. The cap decreases gradually, so that the tree
adapts to each sliced label before the next is chosen, and labels are exchanged for better ones.
"""

import math
from typing import NamedTuple

import numpy as np

from nfg.planning.annealing import (
    Annealer,
    AnnealingState,
    advance_rng,
    compute_node_costs,
    decode_size,
    rotate_nodes,
    set_temperature,
)
from nfg.planning.bitsets import LOG_SIZE_SCALE
from nfg.planning.cost import Objective
from nfg.runtime.arrays import Array, Floats, Ints
from nfg.runtime.jit import jitable, lazy_jit
from nfg.runtime.jit.intrinsics import count_set_bits, count_trailing_zeros

SWEEPS_PER_EXCHANGE = 8
"""The number of rotation sweeps between two exchanges of sliced labels."""
EXCHANGE_TEMPERATURE_RATIO = 0.1
"""The temperature of an exchange divided by that of a rotation."""
MAX_SLICES = 2.0**200
"""The slice count above which slicing is abandoned."""


class SliceOverhead(NamedTuple):
    """The time and memory that a slice needs in addition to the steps of its tree."""

    seconds: float
    is_allocated: Array
    """Whether each leaf needs its own memory. An input that is read in place does not."""
    result_copies: float
    """The multiplier of the result's entry count when it is compared with the cap."""


class _SlicingState(NamedTuple):
    overhead: SliceOverhead
    costs: Floats
    """For each label, the total cost of the steps that have it."""
    excesses: Floats
    """For each label, the total weight above the cap that slicing it would remove."""
    saved_unsliced: Ints
    """The unsliced labels before an exchange, which are restored if it is rejected."""


class SlicingAnnealer(Annealer):
    """An annealer whose `cost` is that of one slice. Call `initialize_slicing` first."""

    def initialize_slicing(
        self, overhead: SliceOverhead, sliced: Ints, cap: float, temperature: float, slack: float
    ) -> None:
        """Start from the labels `sliced`, with a cap of at least `slack * cap` at `temperature`."""
        unsliced = self._state.unsliced
        unsliced[:] = ~self._bitsets.build_sets(np.zeros_like(sliced), sliced, 1)[0]
        costs, excesses = np.empty((2, 64 * len(unsliced)))
        self._slicing = _SlicingState(overhead, costs, excesses, unsliced.copy())
        self.slice_to_cap(math.inf)
        self._cap, self._initial_temperature = cap, temperature
        self._slack = max(slack, self.max_entries / cap)

    @property
    def max_entries(self) -> float:
        """The entry count of the largest tensor, or of all copies of the result if it is larger."""
        result_entries = self._state.nodes["entry_count"][-1]
        return max(super().max_entries, result_entries * self._slicing.overhead.result_copies)

    def get_sliced_labels(self) -> Ints:
        """Return the sliced labels in ascending order."""
        bits = self._bitsets.bits
        return np.flatnonzero(~self._state.unsliced[bits >> 6] >> (bits & 63) & 1)

    def slice_to_cap(self, cap: float | None = None) -> None:
        """Slice labels until no tensor exceeds `cap` entries, or `MAX_SLICES` is exceeded."""
        self._run_schedule(np.empty(0), np.array([self._cap if cap is None else cap]))

    def anneal_tree(self, temperatures: Floats) -> None:
        """Anneal at `temperatures`. The cap is final from 1 / e of the initial temperature on."""
        temperatures = temperatures[::SWEEPS_PER_EXCHANGE].copy()
        exponents = (1 + np.log(temperatures / self._initial_temperature)).clip(0)
        self._run_schedule(temperatures, self._cap * self._slack**exponents)

    def _run_schedule(self, temperatures: Floats, caps: Floats) -> None:
        self._rng_state = _anneal_sliced_tree(
            self._state, self._objective, self._slicing, temperatures, caps, self._rng_state
        )


@lazy_jit
def _anneal_sliced_tree(
    state: AnnealingState,
    objective: Objective,
    slicing: _SlicingState,
    temperatures: Floats,
    caps: Floats,
    rng_state: int,
) -> int:
    """Propose one exchange and run `SWEEPS_PER_EXCHANGE` sweeps at each cap and temperature."""
    unsliced, saved_unsliced = state.unsliced, slicing.saved_unsliced
    for iteration in range(len(caps)):
        cap = max(caps[iteration], 1.0) * 1.005  # The margin covers the rounding of weights.
        rng_state, old_cost = _slice_to_cap(state, objective, slicing, cap, rng_state)
        if iteration == len(temperatures) or old_cost == math.inf:
            break
        set_temperature(state, temperatures[iteration])
        for word in range(len(unsliced)):
            saved_unsliced[word] = unsliced[word]
        rng_state = advance_rng(rng_state)
        if _unslice_label(unsliced, rng_state >> 33 & (1 << 30) - 1):
            rng_state, new_cost = _slice_to_cap(state, objective, slicing, cap, rng_state)
            threshold = state.thresholds[rng_state >> 48 & 63] ** EXCHANGE_TEMPERATURE_RATIO
            if new_cost > old_cost * threshold:
                for word in range(len(unsliced)):
                    unsliced[word] = saved_unsliced[word]
                compute_node_costs(state, objective)
        for _ in range(SWEEPS_PER_EXCHANGE):
            rng_state = rotate_nodes(state, objective, cap, rng_state)
    return rng_state


@jitable
def _unslice_label(unsliced: Ints, index: int) -> bool:
    """Unslice the sliced label `index`, modulo their number. Returns False if there is none."""
    sliced_count = 0
    for word in range(len(unsliced)):
        sliced_count += count_set_bits(~unsliced[word])
    index %= max(sliced_count, 1)
    for word in range(len(unsliced)):
        sliced = ~unsliced[word]
        while sliced and index:
            sliced, index = sliced & (sliced - 1), index - 1
        if sliced:
            unsliced[word] |= sliced & -sliced
            return True
    return False


@jitable
def _slice_to_cap(
    state: AnnealingState, objective: Objective, slicing: _SlicingState, cap: float, rng_state: int
) -> tuple[int, float]:
    """Slice until no tensor exceeds `cap`. Returns the next `rng_state` and the total cost."""
    weights, unsliced = state.weights, state.unsliced
    while True:
        slice_cost = compute_node_costs(state, objective) + slicing.overhead.seconds
        slice_count = 1.0
        for word in range(len(unsliced)):
            slice_count *= decode_size(weights[word] * count_set_bits(~unsliced[word]))
        if slice_count > MAX_SLICES:
            return rng_state, math.inf
        if not _score_labels(state, slicing, cap, 1e-3 * slice_cost / len(state.children)):
            return rng_state, slice_cost * slice_count
        rng_state, bit = _select_label(weights, slicing, slice_cost, rng_state)
        unsliced[bit >> 6] &= ~(1 << (bit & 63))


@jitable
def _select_label(
    weights: Ints, slicing: _SlicingState, slice_cost: float, rng_state: int
) -> tuple[int, int]:
    """Return the next `rng_state`, and the bit with the least added work per excess removed."""
    best_bit, min_score = 0, math.inf
    for bit in range(len(slicing.costs)):
        if slicing.excesses[bit]:
            size, rng_state = decode_size(weights[bit >> 6]), advance_rng(rng_state)
            log_overhead = math.log(size - (size - 1) * min(slicing.costs[bit] / slice_cost, 1.0))
            noise = 1 + (rng_state >> 48 & 1023) / 2048
            score = (log_overhead + 0.01) * noise / slicing.excesses[bit]
            if score < min_score:
                best_bit, min_score = bit, score
    return rng_state, best_bit


@jitable
def _score_labels(
    state: AnnealingState, slicing: _SlicingState, cap: float, negligible_cost: float
) -> bool:
    """Return whether a tensor exceeds `cap`, and if so set the costs and excesses of `slicing`."""
    children, sets, weights, unsliced, nodes, _ = state
    leaf_count, max_entries = len(children) + 1, 0.0
    for node in range(len(nodes)):
        if node < leaf_count and slicing.overhead.is_allocated[node]:
            weight = 0
            for word in range(len(unsliced)):
                weight += weights[word] * count_set_bits(sets[node, word] & unsliced[word])
            nodes[node].entry_count = decode_size(weight)
        max_entries = max(max_entries, nodes[node].entry_count)
    root_entries = nodes[-1].entry_count * slicing.overhead.result_copies
    if max_entries <= cap and (root_entries <= cap or nodes[-1].entry_count < 2):
        return False
    for bit in range(len(slicing.costs)):
        slicing.costs[bit] = slicing.excesses[bit] = 0.0
    for node in range(len(nodes)):
        entry_count = nodes[node].entry_count if node < len(nodes) - 1 else root_entries
        excess = LOG_SIZE_SCALE * math.log2(entry_count / cap) if entry_count > cap else 0.0
        for word in range(len(unsliced) if excess else 0):
            labels = sets[node, word] & unsliced[word]
            _add_to_labels(slicing.excesses, word, labels, min(excess, weights[word]))
        for word in range(len(unsliced) if nodes[node].cost > negligible_cost else 0):
            left, right = children[node - leaf_count, 0], children[node - leaf_count, 1]
            labels = (sets[left, word] | sets[right, word]) & unsliced[word]
            _add_to_labels(slicing.costs, word, labels, nodes[node].cost)
    return True


@jitable
def _add_to_labels(totals: Floats, word: int, bits: int, amount: float) -> None:
    """Add `amount` to the total of each set bit of `bits`, which is word `word` of a bitset."""
    while bits:
        totals[64 * word + count_trailing_zeros(bits)] += amount
        bits &= bits - 1
