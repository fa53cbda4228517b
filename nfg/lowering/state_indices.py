"""Integers that are marked as state indices, so that they are never read as state names."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError
from nfg.runtime.arrays import Array

type RawValue = Any
"""An unvalidated scalar or container of any library, including pandas. It is duck-typed."""


class StateIndex(int):
    """One state index. Arithmetic on it returns a plain `int`."""

    __slots__ = ()


class StateIndexArray(np.ndarray[tuple[int, ...], np.dtype[np.int64]]):
    """An array of state indices. Indexing keeps the mark, and arithmetic drops it."""

    def __array_wrap__(
        self, array: Array, context: object = None, return_scalar: bool = False
    ) -> RawValue:
        array = np.asarray(array)
        return array[()] if return_scalar else array

    def __getitem__(self, key: RawValue) -> RawValue:
        return _mark_integers(super().__getitem__(key))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def item(self, *index: RawValue) -> RawValue:
        return _mark_integers(super().item(*index))

    def tolist(self) -> RawValue:
        return _mark_integers(super().tolist())


def _mark_integers(value: object) -> object:
    if isinstance(value, list):
        return [*map(_mark_integers, value)]
    return StateIndex(value) if type(value) is int or isinstance(value, np.integer) else value


@overload
def as_state_indices(indices: int | np.integer) -> StateIndex: ...
@overload
def as_state_indices(indices: Array | Sequence[ArrayLike]) -> StateIndexArray: ...
def as_state_indices(indices: ArrayLike | Sequence[ArrayLike]) -> StateIndex | StateIndexArray:
    """Mark integers as state indices, for evidence on variables whose states are named by numbers.

    `sample` and `best_configuration` return marked indices for such variables.

    Args:
        indices: An integer, or an array of integers with -1 for unobserved.

    Returns:
        The same values, as a subclass of `int` or of `numpy.ndarray`.

    Raises:
        InputError: The values are not integers.

    Examples:
        >>> die = NFG.from_factors([([1, 2, 3], "x")], states={"x": ["1", "2", "3"]})
        >>> print(nfg.contract(die, evidence={"x": as_state_indices(1)}))
        2
    """
    if isinstance(indices, int):
        return StateIndex(indices)
    array = np.asarray(indices)
    if array.size and not np.can_cast(array.dtype, np.int64):
        raise InputError(f"state indices must be integers that fit int64, got dtype {array.dtype}")
    if array.ndim == 0:
        return StateIndex(array)
    return array.astype(np.int64, copy=False).view(StateIndexArray)
