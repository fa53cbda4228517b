"""The loop transform: a basis for each edge whose first vector is given by its messages."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from nfg.errors import RangeError, UndefinedError
from nfg.inference.prepared import Model
from nfg.propagation.beliefs import Propagation, belief_propagation
from nfg.propagation.bipartite import BipartiteGraph
from nfg.propagation.implicit_factors import tabulate_implicit_factors
from nfg.propagation.messages import Messages, MessagesLike, to_port_messages
from nfg.propagation.segments import reduce_segments, shift_log_values
from nfg.runtime.arrays import Array, Ints, concatenate_ranges
from nfg.runtime.deadline import enforce_time_limit
from nfg.runtime.jit import inline_jitable
from nfg.runtime.jit.aliases import KernelValue
from nfg.transforms import Transformed, normalise
from nfg.transforms.holographic import transform_edges
from nfg.transforms.normal import as_weights

FIXED_POINT_TOLERANCE = 1e-14
"""The residual to which messages are refined: terms with a leaf vanish only at a fixed point."""


class LoopGauge(NamedTuple):
    """The loop transform of each edge, indexed by its first port."""

    message_offsets: Ints
    first: Array
    """The message L, into the first port."""
    second: Array
    """The message R, into the second port."""
    overlaps: Array
    """The dot product D of L and R."""
    pivots: Ints
    """The state with the largest contribution to D."""

    @classmethod
    def from_messages(cls, offsets: Ints, first: Array, second: Array) -> Self:
        products, sizes = first * second, np.diff(offsets)
        is_maximum = shift_log_values(abs(products), offsets)[0] == 0
        states = concatenate_ranges(0 * sizes, sizes)
        pivots = reduce_segments(np.maximum, is_maximum * states, offsets)
        return cls(offsets, first, second, reduce_segments(np.add, products, offsets), pivots)


@inline_jitable
def compute_excited_entry(
    gauge: LoopGauge, port: int | Ints, is_second: bool, excitation: int | Ints, x: int | Ints
) -> KernelValue:
    """Return entry `x` of column `1 + excitation` of U, or of that row of V if `is_second`.

    Column 0 of U is L and row 0 of V is R. The other columns are orthogonal to R, the other rows
    to L, and U V is D times the identity.
    """
    offset, pivot = gauge.message_offsets[port], gauge.pivots[port]
    state, scale = excitation + (excitation >= pivot), gauge.second[offset + pivot]
    if is_second:
        ratio = gauge.second[offset + x] / scale  # A product of two messages could underflow.
        return gauge.overlaps[port] / scale * (x == state) - gauge.first[offset + state] * ratio
    return scale * (x == state) - gauge.second[offset + state] * (x == pivot)


def refine_fixed_point(propagation: Propagation) -> Propagation:
    """Continue the converged `propagation` towards a residual of `FIXED_POINT_TOLERANCE`."""
    propagation = replace(propagation, insists=True)
    propagation.require_convergence()
    result, options = propagation.solution, propagation.engine.options
    if result.log_z[0] == -math.inf or result.residuals[-1, 0] <= FIXED_POINT_TOLERANCE:
        return propagation
    solver = propagation.engine.replace_limits(FIXED_POINT_TOLERANCE, max(options.sweeps, 1000))
    refined = solver.solve_rows(propagation.priors, result.outward)
    refined = refined._replace(
        residuals=np.concatenate([result.residuals, refined.residuals]),
        converged=refined.converged | (refined.residuals[-1] <= options.tolerance),
    )
    return replace(propagation, solution=refined)


def truncate_messages(propagation: Propagation) -> Messages:
    """Return the messages of `propagation`, with 0 for tiny entries whose products underflow."""
    bipartite = propagation.engine.bipartite
    inward, outward = to_port_messages(bipartite, propagation.messages)
    overlaps = reduce_segments(np.add, inward * outward, bipartite.message_offsets)
    thresholds = 1e-30 * overlaps.repeat(bipartite.port_sizes)
    return Messages(bipartite, inward * (inward > thresholds), outward * (outward > thresholds))


@enforce_time_limit
def loop_transform(graph: Model, messages: MessagesLike | None = None) -> Transformed:
    """Apply the holographic transform in which state 0 of each edge is its pair of messages.

    The coupling S is I / D, where D is the dot product of the pair. The all-zero configuration has
    the weight Z_B, and the configurations that are nonzero on exactly one edge set sum to Z_B
    times the term of that set.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        messages: A pair of vectors for each edge. The default is a fixed point of
            `belief_propagation`, at which every edge set with a leaf has the weight 0.

    Returns:
        The transformed graph, and the scale 1.

    Raises:
        InputError: `messages` has the wrong shape or a non-finite entry.
        NotConvergedError: `messages` is None and belief propagation does not converge.
        UndefinedError: The messages of an edge have a dot product of 0.
        RangeError: The matrices overflow, or the terms, which can be far larger than Z, cancel.

    Examples:
        >>> edge = NFG.from_factors([([1, 2], "a"), ([3, 1], "a")])
        >>> [table.tolist() for table, _ in loop_transform(edge, [([3, 1], [1, 2])]).graph.factors]
        [[5.0, 0.0], [5.0, 0.0], [[0.2, 0.0], [0.0, 0.2]]]
    """
    if messages is None:
        propagation = refine_fixed_point(belief_propagation(graph))
        graph, messages = propagation.graph, truncate_messages(propagation)
    graph = tabulate_implicit_factors(graph)
    bipartite = BipartiteGraph(graph)
    inward, outward = to_port_messages(bipartite, messages)
    gauge = LoopGauge.from_messages(bipartite.message_offsets, inward, outward)
    ports = graph.normal_form.edges[:, 0]
    if not len(ports):
        return Transformed(normalise(as_weights(graph)), 1)
    if not (overlaps := gauge.overlaps[ports]).all():
        raise UndefinedError(
            f"the two messages on edge {abs(overlaps).argmin()} have a dot product of 0"
        )
    sizes = bipartite.port_sizes[ports]
    triples = [_build_matrices(gauge, ports[sizes == x], x) for x in np.unique(sizes).tolist()]
    indices = sizes.argsort(kind="stable").argsort()
    return Transformed(transform_edges(graph, ports, triples, indices), 1)


def _build_matrices(gauge: LoopGauge, first_ports: Ints, size: int) -> list[Array]:
    """Return stacks of U, S and V for the edges of `first_ports`, which have `size` states."""
    ports, states = first_ports[:, None, None], np.arange(size)
    indices, excitations = gauge.message_offsets[ports] + states, states[:-1, None]
    with np.errstate(all="ignore"):
        u, v = (
            np.hstack([x[indices], compute_excited_entry(gauge, ports, is_v, excitations, states)])
            for x, is_v in [(gauge.first, False), (gauge.second, True)]
        )
        stacks = [u.mT, np.eye(size) / gauge.overlaps[ports], v]
    if not all(np.isfinite(stack).all() for stack in stacks):
        raise RangeError("the matrices of these messages are outside the range of float64")
    return stacks
