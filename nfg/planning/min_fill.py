"""The min-fill order: eliminate next the label that adds the fewest edges between its neighbors.

Edges are weighted by the logarithms of the sizes of their labels (Kjaerulff, 1990).
"""

import numpy as np

from nfg.planning.bitsets import LOG_SIZE_SCALE, BitsetLayout
from nfg.planning.elimination import TournamentQueue, set_score
from nfg.planning.network import Network
from nfg.runtime.arrays import Floats, Ints
from nfg.runtime.jit import jitable, lazy_jit
from nfg.runtime.jit.intrinsics import count_set_bits, count_trailing_zeros

MAX_CLIQUE_WEIGHT = 128 * LOG_SIZE_SCALE
"""The order is abandoned when the neighbors of an eliminated label exceed this total weight."""


def compute_min_fill_order(network: Network, bitsets: BitsetLayout, noise: Floats) -> Floats:
    """Return the position of each label. Its fill is multiplied by the positive `noise[label]`."""
    bit_count = 64 * len(bitsets.weights)
    multipliers, positions = np.zeros(bit_count), np.full(bit_count, float(bit_count))
    multipliers[bitsets.bits] = noise
    multipliers[bitsets.bits[network.output]] = 0.0
    neighbors = np.zeros((bit_count + 1, len(bitsets.weights)), np.int64)
    queue, scratch = TournamentQueue.create_empty(bit_count), np.empty((3, bit_count), np.int64)
    _compute_min_fill_order(network, bitsets, multipliers, neighbors, queue, scratch, positions)
    return positions[bitsets.bits]


@lazy_jit
def _compute_min_fill_order(
    network: Network,
    bitsets: BitsetLayout,
    multipliers: Floats,
    neighbors: Ints,
    queue: TournamentQueue,
    scratch: Ints,
    positions: Floats,
) -> None:
    """Fill `positions`, by bit index. A label whose multiplier is 0 is not eliminated.

    Each row of the adjacency matrix `neighbors` includes its own label. The last row is scratch.
    """
    (bits, weights), offsets = bitsets, network.label_offsets
    clique, members, fills, scratch_row = scratch[0], scratch[1], scratch[2], len(multipliers)
    for tensor in range(len(offsets) - 1):
        for port in range(offsets[tensor], offsets[tensor + 1]):
            for other_port in range(offsets[tensor], offsets[tensor + 1]):
                bit = bits[network.labels[other_port]]
                neighbors[bits[network.labels[port]], bit >> 6] |= 1 << (bit & 63)
    clique_size = len(bits)
    for index in range(clique_size):
        clique[index] = bits[index]
    for position in range(len(bits)):
        for index in range(clique_size):
            bit = clique[index]
            if multipliers[bit]:
                fills[bit] = _compute_fill(neighbors, weights, bit, members)
                set_score(queue, bit, multipliers[bit] * fills[bit])
        pivot = queue.winners[1]
        if queue.scores[pivot] == np.inf:
            return
        positions[pivot], multipliers[pivot] = position, 0.0
        set_score(queue, pivot, np.inf)
        clique_size, clique_weight = _list_members(neighbors, pivot, clique), 0
        for index in range(clique_size):
            neighbors[clique[index], pivot >> 6] &= ~(1 << (pivot & 63))
            clique_weight += weights[clique[index] >> 6]
        if clique_weight > MAX_CLIQUE_WEIGHT:
            return
        for index in range(clique_size):
            source = clique[index]
            for target_index in range(index):
                target = clique[target_index]
                if pivot in (source, target) or neighbors[source, target >> 6] >> (target & 63) & 1:
                    continue
                # A new edge reduces the fill of every common neighbor of its endpoints.
                for word in range(len(weights)):
                    common = neighbors[source, word] & neighbors[target, word]
                    neighbors[scratch_row, word] = common & ~neighbors[pivot, word]
                for member_index in range(_list_members(neighbors, scratch_row, members)):
                    bit = members[member_index]
                    fills[bit] -= 2 * weights[source >> 6] * weights[target >> 6]
                    if multipliers[bit]:
                        set_score(queue, bit, multipliers[bit] * fills[bit])
            for word in range(len(weights)):
                neighbors[source, word] |= neighbors[pivot, word]


@jitable
def _list_members(sets: Ints, row: int, members: Ints) -> int:
    """Write the indices of the set bits of `sets[row]` to `members`, and return their number."""
    member_count = 0
    for index in range(sets.shape[1]):
        word = sets[row, index]
        while word:
            members[member_count] = 64 * index + count_trailing_zeros(word)
            member_count, word = member_count + 1, word & (word - 1)
    return member_count


@jitable
def _compute_fill(neighbors: Ints, weights: Ints, bit: int, members: Ints) -> int:
    """Return the weight of ordered non-adjacent pairs of neighbors of `bit`. Degree breaks ties."""
    fill = 0
    for index in range(_list_members(neighbors, bit, members)):
        other, missing_weight = members[index], LOG_SIZE_SCALE // 16
        for word in range(len(weights)):
            non_adjacent = neighbors[bit, word] & ~neighbors[other, word]
            missing_weight += weights[word] * count_set_bits(non_adjacent)
        fill += weights[other >> 6] * missing_weight
    return fill
