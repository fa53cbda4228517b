"""Elimination orders from the global structure of a network, which greedy heuristics ignore.

Each order is an array of positions, one for each label. Labels are eliminated in ascending order.
"""

import numpy as np

from nfg.planning.forest import NONE, Forest
from nfg.planning.network import Network
from nfg.runtime.arrays import Floats, Ints, concatenate_ranges
from nfg.runtime.jit import lazy_jit


def compute_breadth_first_order(forest: Forest, start: int) -> Floats:
    """Return the positions in a breadth-first search from a label that is farthest from `start`.

    On a lattice this is the transfer-matrix order. Compare Cuthill and McKee (1969).
    """
    positions, queue = np.empty(len(forest.labels)), np.empty(len(forest.labels), np.int64)
    for _ in range(2):
        positions.fill(np.inf)
        _search_breadth_first(forest, start, positions, queue)
        start = queue[-1]
    return positions


@lazy_jit
def _search_breadth_first(forest: Forest, start: int, positions: Floats, queue: Ints) -> None:
    tail = 0
    for head in range(len(queue)):
        if head == tail:  # Start the next connected component.
            while positions[start] < np.inf:
                start = (start + 1) % len(queue)
            queue[tail], positions[start] = start, tail
            tail += 1
        label_port = forest.labels[queue[head]].first_port
        while label_port != NONE:
            port = forest.tensors[forest.ports[label_port].tensor].first_port
            while port != NONE:
                label, port = forest.ports[port].label, forest.ports[port].next_in_tensor
                if positions[label] == np.inf:
                    queue[tail], positions[label] = label, tail
                    tail += 1
            label_port = forest.ports[label_port].next_in_label


def smooth_order(network: Network, positions: Floats, iteration_count: int) -> Floats:
    """Average `positions` over the neighbors of each label, `iteration_count` times.

    The positions approach the Fiedler vector, so an order that starts from a corner turns into one
    that follows the longest axis of the network, with a flat frontier.
    """
    ranks, degrees = np.diff(network.label_offsets), np.bincount(network.labels)
    port_tensors = np.arange(network.tensor_count).repeat(ranks)
    for _ in range(iteration_count):
        sums = np.bincount(port_tensors, positions[network.labels], network.tensor_count)
        positions = np.bincount(network.labels, (sums / ranks.clip(1))[port_tensors]) / degrees
        positions -= positions.mean()
    return positions


def compute_dissection_order(network: Network, imbalance: int, seed: int) -> Floats:
    """Return the positions under nested dissection by METIS (Karypis and Kumar, 1998).

    A small vertex separator is eliminated last, and each part is ordered recursively. The parts
    may differ from equal halves by `imbalance` thousandths.
    """
    import pymetis

    label_count, ranks = len(network.sizes), np.diff(network.label_offsets)
    port_ranks = ranks.repeat(ranks)
    neighbor_ports = concatenate_ranges(network.label_offsets[:-1].repeat(ranks), port_ranks)
    edges = network.labels.repeat(port_ranks) * label_count + network.labels[neighbor_ports]
    sources, targets = np.divmod(np.unique(edges), label_count)
    sources, targets = sources[sources != targets], targets[sources != targets]
    if not len(sources):
        return np.zeros(label_count)
    _, positions = pymetis.nested_dissection(
        pymetis.CSRAdjacency(np.searchsorted(sources, np.arange(label_count + 1)), targets),
        vweights=np.rint(4 * np.log2(network.sizes)).astype(np.int64),
        options=pymetis.Options(seed=seed, ufactor=imbalance),
    )
    return np.array(positions, np.float64)
