"""Simulated annealing of a contraction tree by rotations, ((a b) c) -> ((a c) b).

A rotation changes one intermediate tensor and the cost of two steps, so its cost follows from four
label sets. The method is that of Kalachev, Panteleev and Yung (arXiv:2108.05665).
"""

import math
from typing import NamedTuple

import numpy as np

from nfg.planning.bitsets import LOG_SIZE_SCALE, BitsetLayout
from nfg.planning.cost import Objective, compute_step_cost
from nfg.planning.network import Network
from nfg.planning.tree import compute_post_order
from nfg.runtime.arrays import Floats, Ints, Records, make_record_dtype
from nfg.runtime.jit import jitable, lazy_jit
from nfg.runtime.jit.intrinsics import compute_power_of_two, count_set_bits

_NODE_DTYPE = make_record_dtype(cost=float, entry_count=float)
_FRACTIONAL_POWERS = np.exp2(np.arange(LOG_SIZE_SCALE) / LOG_SIZE_SCALE)
_FIELD_BITS = 21
"""Three weights are summed at once, in bit fields of this width within one word."""
_THRESHOLD_COUNT = 64
"""The number of precomputed acceptance thresholds, from which each rotation draws one."""


class AnnealingState(NamedTuple):
    """A tree, with the label set and the cost of each node."""

    children: Ints
    label_sets: Ints
    weights: Ints
    unsliced: Ints
    """The set of labels that are not sliced. A sliced label counts as having size 1."""
    nodes: Records
    thresholds: Floats


class Annealer:
    """A mutable tree over a network in which every summed label is in at least two tensors."""

    def __init__(
        self, network: Network, bitsets: BitsetLayout, objective: Objective, pairs: Ints, seed: int
    ) -> None:
        self._rng_state, self._objective, self._bitsets = seed, objective, bitsets
        node_count = 2 * network.tensor_count - 1
        leaves = np.arange(network.tensor_count).repeat(np.diff(network.label_offsets))
        set_indices = np.append(leaves, np.full(len(network.output), node_count - 1))
        labels = np.append(network.labels, network.output)
        self._state = AnnealingState(
            children=pairs.copy(),
            label_sets=bitsets.build_sets(set_indices, labels, node_count),
            weights=bitsets.weights,
            unsliced=np.full(len(bitsets.weights), -1),
            nodes=np.zeros(node_count, _NODE_DTYPE),
            thresholds=np.empty(_THRESHOLD_COUNT),
        )
        _compute_label_sets(self._state, objective)

    @property
    def cost(self) -> float:
        """The total cost of the steps."""
        return float(self._state.nodes["cost"].sum())

    @property
    def max_entries(self) -> float:
        """The entry count of the largest intermediate tensor."""
        return float(self._state.nodes["entry_count"].max())

    def get_pairs(self) -> Ints:
        """Return the tree as a path in static single assignment (SSA) form."""
        return compute_post_order(self._state.children)[0]

    def anneal_tree(self, temperatures: Floats) -> None:
        """Propose a rotation at every node, once for each of `temperatures`.

        A rotation that multiplies the cost of its two steps by r is accepted with probability
        r ** (-1 / temperature).
        """
        self._rng_state = _anneal_tree(self._state, self._objective, temperatures, self._rng_state)


@jitable
def decode_size(fields: int) -> float:
    """Return the entry count of the label set whose weight is the lowest bit field of `fields`."""
    weight = fields & ((1 << _FIELD_BITS) - 1)
    power = compute_power_of_two(min(weight // LOG_SIZE_SCALE, 1000))
    return power * _FRACTIONAL_POWERS[weight % LOG_SIZE_SCALE]


@jitable
def advance_rng(rng_state: int) -> int:
    """Return the next state of a linear congruential generator. Use only its high bits."""
    return rng_state * 6364136223846793005 + 1442695040888963407


@lazy_jit
def _compute_label_sets(state: AnnealingState, objective: Objective) -> None:
    """Compute all costs, and the label sets of the inner nodes from those of leaves and root."""
    children, sets, leaf_count = state.children, state.label_sets, len(state.children) + 1
    for step in range(len(children) - 1):
        node, left, right = leaf_count + step, children[step, 0], children[step, 1]
        for word in range(sets.shape[1]):
            sets[node, word] = sets[left, word] | sets[right, word]
    for step in range(len(children) - 1, -1, -1):
        node, left, right = leaf_count + step, children[step, 0], children[step, 1]
        for word in range(sets.shape[1]):
            required = sets[node, word] | sets[left, word] & sets[right, word]
            sets[left, word] &= required
            sets[right, word] &= required
    compute_node_costs(state, objective)


@jitable
def compute_node_costs(state: AnnealingState, objective: Objective) -> float:
    """Store the entry count and the cost of each step in `state`, and return the total cost."""
    children, sets, weights, unsliced, nodes, _ = state
    total_cost = 0.0
    for step in range(len(children)):
        node, left, right = len(children) + 1 + step, children[step, 0], children[step, 1]
        step_weight = result_weight = 0
        for word in range(len(weights)):
            union = sets[left, word] | sets[right, word]
            step_weight += weights[word] * count_set_bits(union & unsliced[word])
            result_weight += weights[word] * count_set_bits(sets[node, word] & unsliced[word])
        entry_count = nodes[node].entry_count = decode_size(result_weight)
        nodes[node].cost = compute_step_cost(objective, decode_size(step_weight), entry_count)
        total_cost += nodes[node].cost
    return total_cost


@lazy_jit
def _anneal_tree(
    state: AnnealingState, objective: Objective, temperatures: Floats, rng_state: int
) -> int:
    leaf_count = len(state.children) + 1
    for sweep in range(len(temperatures)):
        if sweep % (1 + min(4096 // leaf_count, len(temperatures) // 8)) == 0:
            set_temperature(state, temperatures[sweep])
        rng_state = rotate_nodes(state, objective, math.inf, rng_state)
    return rng_state


@jitable
def set_temperature(state: AnnealingState, temperature: float) -> None:
    """Compute the acceptance thresholds of `state` for `temperature`."""
    for index in range(_THRESHOLD_COUNT):
        state.thresholds[index] = math.pow((index + 0.5) / _THRESHOLD_COUNT, -temperature)


@jitable
def rotate_nodes(
    state: AnnealingState, objective: Objective, max_entries: float, rng_state: int
) -> int:
    """Propose a rotation at every node, and return the next `rng_state`.

    A rotation is rejected if its new tensor would have more than `max_entries` entries.
    """
    children, sets, weights, unsliced, nodes, thresholds = state
    leaf_count = len(children) + 1
    for step in range(len(children)):
        rng_state = advance_rng(rng_state)
        side = rng_state >> 62 & 1
        side ^= children[step, side] < leaf_count
        inner, uncle = children[step, side], children[step, 1 - side]
        if inner < leaf_count:
            continue
        outer, inner_step, moved_side = leaf_count + step, inner - leaf_count, rng_state >> 61 & 1
        moved, fixed = children[inner_step, moved_side], children[inner_step, 1 - moved_side]
        fields = 0  # The weights of the new tensor, of the inner step and of the outer step.
        for word in range(len(weights)):
            union = (sets[fixed, word] | sets[uncle, word]) & unsliced[word]
            kept = union & (sets[moved, word] | sets[outer, word])
            inner_counts = count_set_bits(kept) | count_set_bits(union) << _FIELD_BITS
            outer_count = count_set_bits(kept | sets[moved, word] & unsliced[word])
            fields += weights[word] * (inner_counts | outer_count << 2 * _FIELD_BITS)
        entry_count = decode_size(fields)
        inner_cost = compute_step_cost(objective, decode_size(fields >> _FIELD_BITS), entry_count)
        outer_cost = compute_step_cost(
            objective, decode_size(fields >> 2 * _FIELD_BITS), nodes[outer].entry_count
        )
        old_cost = nodes[inner].cost + nodes[outer].cost
        threshold = thresholds[rng_state >> 48 & _THRESHOLD_COUNT - 1]
        if inner_cost + outer_cost <= old_cost * threshold and entry_count <= max_entries:
            children[step, 1 - side], children[inner_step, moved_side] = moved, uncle
            nodes[inner].cost, nodes[outer].cost = inner_cost, outer_cost
            nodes[inner].entry_count = entry_count
            for word in range(len(weights)):
                union = sets[fixed, word] | sets[uncle, word]
                sets[inner, word] = union & (sets[moved, word] | sets[outer, word])
    return rng_state
