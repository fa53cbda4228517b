"""The indices of the entries of a sparse tensor, separate from its labels and its weights.

A pattern is hashable. The small tensors of a graph usually share a few patterns, so operations on
them can be memoized.
"""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from nfg.errors import TooLargeError
from nfg.runtime import memory
from nfg.runtime.arrays import Ints, concatenate_ranges
from nfg.runtime.deadline import check_deadline

MAX_TERMS = 5 * 10**7
TERM_BYTES = 64
UNCHECKED_BYTES = 1 << 24
"""A join that needs less memory than this is not checked against the limit."""
MEMORY_LIMIT = ContextVar[float | None]("nfg.sparse.memory_limit", default=None)
"""The memory limit of the query for which a graph is being compiled."""


class SparsityPattern(NamedTuple):
    """A coordinate list.

    Attributes:
        shape: The size of each axis.
        data: The bytes of `indices`.
        entry_count: The number of entries.
        is_distinct: True only if no two entries have the same indices.
    """

    shape: tuple[int, ...]
    data: bytes
    entry_count: int
    is_distinct: bool

    @classmethod
    def from_indices(
        cls,
        shape: Iterable[int],
        indices: Iterable[Ints],
        entry_count: int,
        is_distinct: bool = True,
    ) -> "SparsityPattern":
        """Create a pattern from an array of `indices` for each axis."""
        buffers = []
        for row in indices:  # A generator may gather millions of entries for each row.
            check_deadline()
            buffers.append(np.ascontiguousarray(row, np.int64).data)
        return cls(tuple(shape), b"".join(buffers), entry_count, is_distinct)

    @property
    def indices(self) -> Ints:
        """The indices, with a row for each axis and a column for each entry."""
        return np.frombuffer(self.data, np.int64).reshape(len(self.shape), self.entry_count)


def find_nonzero_pattern(shape: tuple[int, ...], is_nonzero: bytes) -> tuple[SparsityPattern, Ints]:
    """Return the pattern and the flat indices of the entries whose byte in `is_nonzero` is 1."""
    flat_indices = np.frombuffer(is_nonzero, bool).nonzero()[0]
    indices = np.array(np.unravel_index(flat_indices, shape) if shape else (), np.int64)
    return SparsityPattern.from_indices(shape, indices, len(flat_indices)), flat_indices


def merge_duplicates(pattern: SparsityPattern) -> tuple[SparsityPattern, Ints]:
    """Return `pattern` without duplicates, and the new position of each of its entries."""
    keys = _compute_keys(pattern.shape, pattern.indices, pattern.entry_count)
    _, distinct, inverse = np.unique(keys, return_index=True, return_inverse=True)
    indices = (row[distinct] for row in pattern.indices)
    return SparsityPattern.from_indices(pattern.shape, indices, len(distinct)), inverse


def join_patterns(
    x: SparsityPattern,
    y: SparsityPattern,
    y_axes: tuple[int, ...],
    kept_axes: tuple[int, ...],
    existing_terms: int = 0,
) -> tuple[SparsityPattern, Ints, Ints]:
    """Return the pattern of a product, and for each of its entries those of `x` and of `y`.

    The product has the axes of `x` and then the other axes of `y`.

    Args:
        x: The pattern of the first factor.
        y: The pattern of the second factor.
        y_axes: The axis of the product for each axis of `y`.
        kept_axes: The axes of the product that the result has.
        existing_terms: The number of terms that already count towards the limits.
    """
    rank, x_indices, y_indices = len(x.shape), x.indices, y.indices
    shared_axes = [(axis, y_axis) for y_axis, axis in enumerate(y_axes) if axis < rank]
    keys = _compute_keys(
        [y.shape[y_axis] for _, y_axis in shared_axes],
        (np.concatenate([x_indices[axis], y_indices[y_axis]]) for axis, y_axis in shared_axes),
        x.entry_count + y.entry_count,
    )
    x_keys, y_keys = keys[: x.entry_count], keys[x.entry_count :]
    y_order = y_keys.argsort(kind="stable")
    y_keys = y_keys[y_order]
    match_starts = y_keys.searchsorted(x_keys)
    match_counts = y_keys.searchsorted(x_keys, "right") - match_starts
    entry_count = int(match_counts.sum())
    _check_term_count(entry_count + existing_terms, 16 * len(kept_axes) * entry_count)

    x_entries = np.arange(x.entry_count).repeat(match_counts)
    y_entries = y_order[concatenate_ranges(match_starts, match_counts)]
    axes = [(size, row, x_entries) for size, row in zip(x.shape, x_indices, strict=True)]
    axes += [(y.shape[i], y_indices[i], y_entries) for i, axis in enumerate(y_axes) if axis >= rank]
    is_distinct = len(kept_axes) == len(axes) and x.is_distinct and y.is_distinct
    axes = [axes[axis] for axis in kept_axes]
    shape, indices = (size for size, _, _ in axes), (row[entries] for _, row, entries in axes)
    pattern = SparsityPattern.from_indices(shape, indices, entry_count, is_distinct)
    return pattern, x_entries, y_entries


def _check_term_count(term_count: int, index_bytes: int) -> None:
    """Raise `TooLargeError` if `term_count` terms and `index_bytes` more exceed a limit."""
    if term_count > MAX_TERMS:
        raise TooLargeError(
            f"as a sparse program this has over {term_count:,} terms, "
            f"and the limit is {MAX_TERMS:,}"
        )
    if (required_bytes := TERM_BYTES * term_count + index_bytes) > UNCHECKED_BYTES:
        memory.check_memory(required_bytes, MEMORY_LIMIT.get())


def _compute_keys(shape: Iterable[int], indices: Iterable[Ints], entry_count: int) -> Ints:
    """Return an integer for each entry. Two are equal exactly if all their `indices` are."""
    keys, bound = np.zeros(entry_count, np.int64), 1
    for size, row in zip(shape, indices, strict=True):
        check_deadline()
        if bound * size >= 2**63:
            (_, keys), (_, row) = (np.unique(x, return_inverse=True) for x in (keys, row))
            bound = size = entry_count
        keys, bound = keys * size + row, bound * size
    return keys
