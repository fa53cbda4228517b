"""Min-sum diffusion: a reparameterization that equalizes the min-marginals of adjacent tables.

Every configuration keeps its total cost, so the sum of the tables' minima is a lower bound, which
never decreases. If one configuration minimizes every table, it is optimal, whatever the treewidth.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nfg.errors import TooLargeError
from nfg.lowering.pruning import RestrictedTables
from nfg.numeric.tables import Tables
from nfg.planning.network import Network
from nfg.planning.search import SearchOptions, find_tree
from nfg.runtime import memory
from nfg.runtime.arrays import Floats, Ints, Records, compute_offsets, make_record_dtype
from nfg.runtime.jit import jitable, lazy_jit

MAX_DOUBLINGS = 10
"""Optimality is tested after 2, 4, 8 and so on sweeps, at most this many times."""
GAP_REDUCTION_RATIO = 0.9
"""The search stops unless the k-th doubling multiplies the duality gap by this to the power k."""
ENTRIES_PER_CALL = 1 << 22
"""A kernel call sweeps about twice this many entries, so that interrupts are handled promptly."""

_AXIS_DTYPE = make_record_dtype(start=int, stop=int, stride=int)


class Diffusion(NamedTuple):
    """The concatenated tables of a squeezed network, each with its first label innermost."""

    network: Network
    costs: Floats
    starts: Ints
    axes: Records
    """The table axes of each label, from the offset `axis_offsets[label]`."""
    axis_offsets: Ints
    states: Ints
    """The cheapest state of each label when it was last visited."""
    minima: Floats
    """Scratch space for the min-marginal of each table of one label."""

    @classmethod
    def from_network(cls, network: Network, costs: Floats, starts: Ints) -> "Diffusion":
        """Return a diffusion that updates `costs` in place. Table i begins at `starts[i]`."""
        degrees = np.bincount(network.labels, minlength=len(network.sizes))
        axes, axis_offsets = np.empty(len(network.labels), _AXIS_DTYPE), compute_offsets(degrees)
        _fill_axes(network, starts, axis_offsets[:-1].copy(), axes)
        minima = np.empty(degrees.max(initial=0))
        return cls(network, costs, starts, axes, axis_offsets, np.zeros_like(degrees), minima)

    def run_sweeps(self, sweep_count: int = 1) -> float:
        """Update every label `sweep_count` times. Return the largest magnitude of any minimum."""
        step = 2 * max(1, ENTRIES_PER_CALL // (len(self.costs) + 1))  # Even: directions alternate.
        lengths = (min(step, sweep_count - start) for start in range(0, sweep_count, step))
        return max((_run_sweeps(self, length) for length in lengths), default=0.0)


def prove_best_states(
    network: Network,
    strides: Ints,
    log_weights: Tables,
    memory_limit: float | None,
    error: float = 0.0,
) -> tuple[float, Ints] | None:
    """Return the log-weight and the states of the best configuration of a squeezed `network`.

    Return None unless diffusion proves it optimal within `memory_limit` bytes, and sooner than a
    contraction would find it. `error` is the absolute error of each of `log_weights`.
    """
    lengths, ranks = log_weights.stops - log_weights.starts, np.diff(network.label_offsets)
    degrees, byte_count = np.bincount(network.labels), 24.0 * lengths.sum() + 32.0 * ranks.sum()
    is_nearly_acyclic = ranks.sum() <= np.count_nonzero(ranks) + np.count_nonzero(degrees)
    if is_nearly_acyclic or byte_count > memory.compute_memory_budget(byte_count, memory_limit):
        return None
    sweep_counts = _iterate_sweep_counts(network, int(ranks @ lengths))
    if (first := next(sweep_counts, None)) is None:
        return None
    tables = RestrictedTables.from_network(network, strides, log_weights.starts)
    indices, starts = tables.list_entries(lengths.sum())
    diffusion = Diffusion.from_network(network, -log_weights.values[indices], starts)
    update_count = float(max(degrees.max(), ranks.max()))
    selected, gap, completed = np.empty_like(ranks), math.inf, 0
    largest = 1e-290  # Below this, rounding errors no longer shrink with the costs.
    for doubling, sweep_count in enumerate(itertools.chain([first], sweep_counts)):
        largest = max(largest, diffusion.run_sweeps(sweep_count - completed))
        completed = sweep_count
        if largest > 1e100:  # A sum may have overflowed.
            break
        rounding = 2.0**-49 * largest * (sweep_count * update_count) ** 2 + 2 * error
        max_gap = gap * GAP_REDUCTION_RATIO**doubling
        is_proven, gap = _check_optimality(diffusion, rounding, selected)
        if is_proven:
            log_weight = sum(log_weights.values[indices[selected]].tolist())
            return (log_weight, diffusion.states) if math.isfinite(log_weight) else None
        if not 0 < gap < max_gap:
            break
    return None


def _iterate_sweep_counts(network: Network, visit_count: int) -> Iterator[int]:
    """Yield 2, 4, 8 and so on, while that many sweeps are faster than planning or contracting.

    `visit_count` is the work of one sweep, which visits each entry once for each of its axes.
    """
    port_count = len(network.labels)
    sweep_seconds, planning_seconds = 1e-8 * port_count + 1.5e-9 * visit_count, 1e-7 * port_count
    get_contraction_seconds = functools.cache(lambda: _estimate_contraction_seconds(network))
    for sweep_count in (2 << doubling for doubling in range(MAX_DOUBLINGS)):
        seconds = sweep_count * sweep_seconds
        if seconds > planning_seconds and seconds > get_contraction_seconds():
            return
        yield sweep_count


def _estimate_contraction_seconds(network: Network) -> float:
    """Return the predicted time of a contraction order from the fastest search."""
    try:
        return find_tree(network, SearchOptions(seconds=0)).seconds
    except TooLargeError:
        return math.inf


@lazy_jit
def _fill_axes(network: Network, starts: Ints, next_offsets: Ints, axes: Records) -> None:
    for tensor in range(len(starts) - 1):
        stride = 1
        for port in range(network.label_offsets[tensor], network.label_offsets[tensor + 1]):
            label = network.labels[port]
            axis = axes[next_offsets[label]]
            axis.start, axis.stop, axis.stride = starts[tensor], starts[tensor + 1], stride
            next_offsets[label], stride = next_offsets[label] + 1, stride * network.sizes[label]


@lazy_jit
def _run_sweeps(diffusion: Diffusion, sweep_count: int) -> float:
    largest, label_count = 0.0, len(diffusion.states)
    for sweep in range(sweep_count):
        for index in range(label_count):
            label = label_count - 1 - index if sweep % 2 else index
            largest = max(largest, _update_label(diffusion, label))
    return largest


@jitable
def _update_label(diffusion: Diffusion, label: int) -> float:
    """Replace the min-marginals of the tables of `label` by their mean."""
    network, costs, _, axes, axis_offsets, states, minima = diffusion
    first, size = axis_offsets[label], network.sizes[label]
    degree = axis_offsets[label + 1] - first
    largest, cheapest = 0.0, math.inf
    for state in range(size if degree else 0):
        mean = 0.0
        for neighbor in range(degree):
            axis, minimum = axes[first + neighbor], math.inf
            offset = axis.start + state * axis.stride
            while offset < axis.stop:
                for entry in range(offset, offset + axis.stride):
                    minimum = min(minimum, costs[np.uint64(entry)])
                offset += size * axis.stride
            minima[neighbor], mean = minimum, mean + minimum
            largest = max(largest, abs(minimum)) if minimum < math.inf else largest
        mean /= degree
        for neighbor in range(degree):
            axis = axes[first + neighbor]
            shift = mean - minima[neighbor] if mean < math.inf else math.inf
            offset = axis.start + state * axis.stride
            while offset < axis.stop:
                for entry in range(offset, offset + axis.stride):
                    costs[np.uint64(entry)] += shift
                offset += size * axis.stride
        if mean < cheapest:
            cheapest, states[label] = mean, state
    return largest


@lazy_jit
def _check_optimality(diffusion: Diffusion, margin: float, selected: Ints) -> tuple[bool, float]:
    """Return whether the states minimize every table by `margin`, and the duality gap.

    The index of the entry that the states select in each table is written to `selected`.
    """
    network, costs, starts, _, axis_offsets, states, _ = diffusion
    is_proven, gap = True, 0.0
    for tensor in range(len(selected)):
        index, stride, degree_sum, second_best = starts[tensor], 1, 0, math.inf
        for port in range(network.label_offsets[tensor], network.label_offsets[tensor + 1]):
            label = network.labels[port]
            index, stride = index + stride * states[label], stride * network.sizes[label]
            degree_sum += axis_offsets[label + 1] - axis_offsets[label]
        if costs[index] == math.inf:
            return False, math.inf
        for entry in range(starts[tensor], starts[tensor + 1]):
            second_best = second_best if entry == index else min(second_best, costs[entry])
        may_tie = degree_sum == 1  # The table is an isolated vector.
        is_proven &= costs[index] + margin < second_best or may_tie
        selected[tensor], gap = index, gap + max(costs[index] - second_best, 0.0)
    return is_proven, gap
