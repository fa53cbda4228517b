"""Mapping user-defined labels to indices. Any hashable value is a label."""

import difflib
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain, islice

import numpy as np

from nfg.errors import InputError, UnknownNameError
from nfg.numeric.tables import TensorDescriber
from nfg.runtime.arrays import Ints


def index_labels(
    scopes: Sequence[Sequence[Hashable]],
    leading_labels: Iterable[Hashable],
    describe: TensorDescriber,
) -> tuple[dict[Hashable, int], Ints, Ints]:
    """Assign indices to `leading_labels`, and then to the labels of `scopes` in order of first use.

    Returns:
        The index of each label, the offset of each scope, and the concatenated scopes as indices.
    """
    labels = list(chain.from_iterable(scopes))
    try:
        distinct_labels = dict.fromkeys(chain(leading_labels, labels))
    except TypeError as error:
        for index, scope in enumerate(scopes):
            if not all(isinstance(label, Hashable) for label in scope):
                raise InputError(f"{describe(index)} has a name that is not hashable") from None
        raise InputError(f"names must be hashable: {error}") from None
    indices = {label: index for index, label in enumerate(distinct_labels)}
    offsets = np.array([0, *map(len, scopes)], np.int64).cumsum()
    return indices, offsets, np.fromiter(map(indices.__getitem__, labels), np.int64, len(labels))


def index_output_labels(
    output: Iterable[Hashable], label_indices: Mapping[Hashable, int], noun: str
) -> Ints:
    """Return the indices of the labels in `output`, which must be distinct and in `label_indices`.

    `noun` is the term for such a label in error messages.
    """
    output_indices: dict[Hashable, int] = {}
    for label in output:
        if not isinstance(label, Hashable) or label not in label_indices:
            raise InputError(f"the {noun} {label!r} appears nowhere else, so its size is unknown")
        if label in output_indices:
            raise InputError(f"the {noun} {label!r} is listed twice")
        output_indices[label] = label_indices[label]
    return np.array(list(output_indices.values()), np.int64)


def validate_size(label: Hashable, size: int) -> int:
    """Return `size` as an `int`, or raise `InputError` if it is not a valid size for `label`."""
    if isinstance(size, bool) or not hasattr(size, "__index__") or not 0 <= size < 2**63:
        raise InputError(
            f"the size of {label!r} must be a non-negative integer below 2^63, got {size!r}"
        )
    return operator.index(size)


def create_unknown_name_error(
    problem: str, name: object, candidates: Iterable[Hashable], fallback_hint: str = ""
) -> UnknownNameError:
    """Return an error that suggests the closest of `candidates` to `name`, or `fallback_hint`."""
    by_spelling = {str(candidate).lower(): candidate for candidate in islice(candidates, 10_000)}
    min_similarity = 0.6 if isinstance(name, str) else 1
    matches = difflib.get_close_matches(str(name).lower(), by_spelling, 1, min_similarity)
    hint = f"; did you mean {by_spelling[matches[0]]!r}?" if matches else fallback_hint
    return UnknownNameError(f"{problem} {name!r}{hint}")
