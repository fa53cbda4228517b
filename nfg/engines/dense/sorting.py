"""The best configurations of a small network, by sorting all of its configurations."""

import math

import numpy as np

from nfg.backends.base import create_overflow_error
from nfg.execution.contraction import Contraction
from nfg.numeric.semirings import MAX_SUM
from nfg.numeric.tables import Tables
from nfg.runtime import memory
from nfg.runtime.arrays import Ints

MIN_SORTED_COUNT = 1000
"""Fewer configurations than this always come from tracebacks."""
LOOKUPS_PER_TRACEBACK = 10**4
"""About this many table lookups in NumPy take the time of one traceback."""


def sort_configurations(
    contraction: Contraction, log_weights: Tables, max_count: int
) -> list[tuple[float, Ints]] | None:
    """Return the `max_count` best configurations, or None if tracebacks are cheaper."""
    network = contraction.squeezed
    if max_count < MIN_SORTED_COUNT or len(labels := np.unique(network.labels)) > 32:
        return None
    shape = network.sizes[labels].tolist()
    size = math.prod(shape)
    if not shape or size * network.tensor_count > LOOKUPS_PER_TRACEBACK * max_count:
        return None
    if memory.compute_memory_budget(32.0 * size, contraction.memory_limit) < 32.0 * size:
        return None
    grid = dict(zip(labels.tolist(), np.indices(shape, sparse=True), strict=True))
    totals, strides = np.zeros(shape), iter(contraction.strides.tolist())
    tables = zip(log_weights.starts.tolist(), network.list_tensor_labels(), strict=True)
    try:
        with np.errstate(over="raise"):
            for start, scope in tables:
                totals += log_weights.values[sum((grid[x] * next(strides) for x in scope), start)]
    except FloatingPointError:
        raise create_overflow_error(MAX_SUM) from None
    possible_count = np.count_nonzero(totals > MAX_SUM.zero)
    order = (-totals).argsort(None, kind="stable")[: min(max_count, possible_count)]
    states = np.zeros((len(order), len(network.sizes)), np.int64)
    states[:, labels] = np.transpose(np.unravel_index(order, shape))
    return list(zip(totals.take(order).tolist(), states, strict=True))
