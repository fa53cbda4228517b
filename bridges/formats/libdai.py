"""The factor graph format of libDAI."""

import math

import numpy as np

from bridges.formats import limits
from bridges.formats.numbers import NumberReader
from bridges.formats.text import PathLike
from bridges.formats.uai import MAX_COUNT
from nfg import NFG
from nfg.runtime import memory
from nfg.runtime.arrays import Floats


def read_libdai(path: PathLike) -> NFG:
    """Read a graph whose variables are named by their labels, in increasing order."""
    reader = NumberReader(path)
    reader.parse_values()
    factors, sizes, entry_count = [], dict[int, int](), 0
    size_limits = limits.SizeLimits(path)
    for factor in range(reader.read_integer("the number of factors", 0, MAX_COUNT)):
        size_limits.check_count(factor + 1, "factors or more", limits.MAX_IMPLIED_FACTORS)
        rank = reader.read_integer(f"the number of variables of factor {factor}", 0, 64)
        scope = [
            reader.read_integer(f"a variable of factor {factor}", 0, 2**53) for _ in range(rank)
        ]
        for label in scope:
            min_size, max_size = sizes.get(label, 1), sizes.get(label, MAX_COUNT)
            sizes[label] = reader.read_integer(f"the size of variable {label}", min_size, max_size)
        shape = [sizes[label] for label in scope]
        if (length := math.prod(shape)) > MAX_COUNT:
            reader.raise_error(
                reader.position - 1, f"factor {factor} has over {MAX_COUNT:,} entries"
            )
        entry_count += length
        size_limits.check_count(
            entry_count, "table entries or more", limits.MAX_IMPLIED_ZEROS, scale=256
        )
        memory.check_memory(16.0 * entry_count, None)
        table = _read_table(reader, factor, length)
        factors.append((table.reshape(shape, order="F"), scope))
    reader.check_end("the last factor")
    size_limits.check_count(sum(sizes.values()), "states", limits.MAX_IMPLIED_STATES)
    return NFG.from_factors(factors, sizes=dict(sorted(sizes.items())), entries="weights")


def _read_table(reader: NumberReader, factor: int, length: int) -> Floats:
    """Read pairs of an index and a value. Entries that are not listed are 0."""
    pair_count = reader.read_integer(f"the number of entries of factor {factor}", 0, length)
    start = reader.position
    reader.skip_values(2 * pair_count, f"the table of factor {factor}")
    indices, values = reader.values[start : reader.position].reshape(-1, 2).T
    is_new = np.zeros(pair_count, bool)
    is_new[np.unique(indices, return_index=True)[1]] = True
    for is_valid, offset, message in (
        ((indices >= 0) & (indices < length) & (indices == indices.round()), 0, "has no entry"),
        (is_new, 0, "repeats the entry"),
        (np.isfinite(values), 1, "has an entry that is"),
    ):
        if not is_valid.all():
            position = start + 2 * int(is_valid.argmin()) + offset
            reader.raise_error(
                position, f"factor {factor} {message} {reader.values[position]:.15g}"
            )
    table = np.zeros(length)
    table[indices.astype(np.int64)] = values
    return table
