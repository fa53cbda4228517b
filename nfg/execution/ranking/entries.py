"""The original entries of a model, before their conversion to logarithms."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nfg.execution.ranking.optima import has_exact_values
from nfg.execution.ranking.weights import (
    FLOAT64_ERROR,
    ROUNDING_ERRORS,
    Weight,
    compare_product,
    compute_log,
)
from nfg.numeric.semirings import ZERO_AND_ONE, Entries
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Array, Floats, Ints, compute_offsets

ZERO_INDEX, ONE_INDEX, FIRST_INDEX = range(3)
"""Entries are indexed in this order: the weights 0 and 1, the tables, and the likelihoods."""
MAX_DISTINCT_ENTRIES = 64
MAX_INTEGER_COST = 1 << 12


class Margin(NamedTuple):
    """A bound on the rounding error of the difference between two log-weights."""

    relative: float
    absolute: float

    @classmethod
    def from_term_count(
        cls, term_count: int, positive_sum: float, has_weights: bool, error: float = FLOAT64_ERROR
    ) -> "Margin":
        """Return the margin for sums of `term_count` log-weights that have a relative `error`.

        `positive_sum` bounds the sum of the positive terms, so the magnitudes of all terms add up
        to at most `abs(log_weight) + 2 * positive_sum`. If the model `has_weights`, each logarithm
        has an absolute error too.
        """
        relative = (term_count + 16) * FLOAT64_ERROR + 4 * error
        absolute = 2 * relative * positive_sum + 4 * error * term_count * has_weights
        return cls(relative, absolute + 1e-300)

    def compute_bound[T: (float, Array)](self, log_weight: T) -> T:
        """Return the bound for two configurations whose log-weights are near `log_weight`."""
        return self.relative * abs(log_weight) + self.absolute


class IntegerCosts(NamedTuple):
    """Integer costs that order configurations as the entries do."""

    costs: Floats
    """The cost of each entry, or infinity for a weight of 0."""
    unit: float
    """The difference in log-weight that a cost of 1 represents."""


class SourceEntries:
    """The tables and the likelihoods of one query, indexed consecutively."""

    def __init__(self, tables: Tables, kind: Entries, likelihoods: Sequence[Array] = ()) -> None:
        self.tables, self.kind = tables, kind
        self.arrays = [np.array([0, 1]), tables.values.real, *map(np.ravel, likelihoods)]
        self.kinds: list[Entries] = ["weights"] * len(self.arrays)
        self.kinds[1] = kind
        self.offsets = compute_offsets([len(array) for array in self.arrays])
        self._weights: dict[int, Weight] = {}

    @cached_property
    def is_exact(self) -> bool:
        """Whether every entry is an integer, a fraction or an infinity."""
        return all(map(has_exact_values, self.arrays[1:]))

    @cached_property
    def has_integer_weights(self) -> bool:
        """Whether every entry is a weight and an integer."""
        if self.kind != "weights" or not self.is_exact:
            return False
        return not any((array % 1).any() for array in self.arrays if array.dtype == object)

    @cached_property
    def has_high_precision_entries(self) -> bool:
        """Whether some exact entries can differ by less than the resolution of float64."""
        return any(
            array.dtype == object
            or (array[(abs(array) > 1e6) & (abs(array) <= 2**53)] % 1 == 0).any()
            for array in self.arrays[1:]
        )

    def needs_exact_comparison(
        self, log_weights: Floats, margins: Floats, positive_sum: float, logs: Sequence[Floats]
    ) -> Array:
        """Return whether a tie within the margin of each log-weight needs an exact comparison.

        `logs` holds the log-weights of the entries, and `positive_sum` is as for `Margin`.
        """
        if not (self.is_exact or self.has_high_precision_entries):
            limit = _find_safe_magnitude(np.concatenate(logs, axis=None), self.has_weights)
            return abs(log_weights) + 2 * positive_sum > limit
        if self.has_integer_weights:  # Unequal integers differ by at least 1.
            return log_weights > -np.log(4 * margins)
        return np.ones(len(log_weights), bool)

    def get_weight(self, index: int) -> Weight:
        """Return the exact value of the entry at `index`, whose weight must be nonzero."""
        if index not in self._weights:
            array_index = self.offsets.searchsorted(index, "right") - 1
            entry = self.arrays[array_index][index - self.offsets[array_index]]
            self._weights[index] = Weight.from_entry(entry, self.kinds[array_index])
        return self._weights[index]

    @cached_property
    def representatives(self) -> Ints:
        """For each entry, the index of the first equal entry of its array, or of 0 or 1."""
        parts = []
        for array, kind, offset in zip(self.arrays, self.kinds, self.offsets, strict=False):
            if array.dtype == object:
                first_indices: dict[object, int] = {}
                first_equal = np.array(
                    [first_indices.setdefault(x, i) for i, x in enumerate(array)], np.int64
                )
            else:
                _, first_equal, inverse = np.unique(array, return_index=True, return_inverse=True)
                first_equal = first_equal[inverse]
            zero, one = ZERO_AND_ONE[kind]
            first_equal = np.where(array == one, ONE_INDEX, first_equal + offset)
            parts.append(np.where(array == zero, ZERO_INDEX, first_equal))
        return np.concatenate(parts)

    def compare_product(self, powers: Mapping[int, int], *, allow_rounding: bool = False) -> int:
        """Return the sign of the log of a product; `powers` maps entry indices to exponents."""
        weights: dict[Weight, int] = {}
        for index, power in powers.items():
            weight = self.get_weight(index)
            weights[weight] = weights.get(weight, 0) + power
        return compare_product(weights, allow_rounding=allow_rounding)

    def compute_log_weight(self, indices: Sequence[int]) -> int | Fraction | float:
        """Return the logarithm of the product of the entries at `indices`.

        The result is a float, unless that would round an exact value above 2^53.
        """
        weights = [self.get_weight(index) for index in indices]
        total = sum((weight.exponent for weight in weights), Fraction(0))
        logarithm = math.fsum(compute_log(weight.coefficient) for weight in weights)
        if abs(total) < 2**53 or (logarithm and abs(total) < 1e308):
            return float(total) + logarithm
        return int(total) if total.denominator == 1 else total

    @property
    def has_weights(self) -> bool:
        """Whether some entries are weights, whose logarithms are rounded."""
        return "weights" in self.kinds[1:]

    @property
    def rounding_error(self) -> float:
        """The largest relative error of an entry."""
        return max(ROUNDING_ERRORS.get(array.dtype, FLOAT64_ERROR) for array in self.arrays)

    @cached_property
    def integer_costs(self) -> IntegerCosts | None:
        """Integer costs, if the log-weights within each table differ by multiples of one unit."""
        sample = self.arrays[1][:: 1 + len(self.arrays[1]) // 1000]
        if len(set(sample.tolist())) > MAX_DISTINCT_ENTRIES:
            return None
        distinct = np.unique(self.representatives)
        distinct = distinct[distinct != ZERO_INDEX]
        if len(distinct) > MAX_DISTINCT_ENTRIES:
            return None
        # The reference of a table is its entry of minimum error; that of a likelihood is 1.
        ordered = sorted(distinct.tolist(), key=lambda index: self.get_weight(index).error)
        ranks = np.full(len(self.representatives), len(ordered))
        ranks[ordered] = np.arange(len(ordered))
        ranks = ranks[self.representatives]
        _, starts, stops = self.tables
        starts, lengths = starts[stops > starts], (stops - starts)[stops > starts]
        references, table_range = np.full_like(ranks, ranks[ONE_INDEX]), slice(*self.offsets[1:3])
        references[table_range] = np.minimum.reduceat(ranks[table_range], starts).repeat(lengths)
        is_nonzero = ranks < len(ordered)
        codes = (ranks * len(ordered) + references)[is_nonzero]
        codes, inverse = np.unique(codes, return_inverse=True)
        pairs = [(ordered[x // len(ordered)], ordered[x % len(ordered)]) for x in codes.tolist()]
        if (solution := self._find_multiples(pairs)) is None:
            return None
        costs = np.full(len(ranks), math.inf)
        costs[is_nonzero] = -np.array(solution[0])[inverse]
        return IntegerCosts(costs, solution[1])

    def _find_multiples(self, pairs: list[tuple[int, int]]) -> tuple[list[int], float] | None:
        """Return the log-ratios of `pairs` as multiples of a unit, and the unit, or None."""
        weights = [(self.get_weight(x), self.get_weight(y)) for x, y in pairs]
        logs = [
            Fraction(compute_log(x.coefficient / y.coefficient)) + x.exponent - y.exponent
            for x, y in weights
        ]
        if not any(logs):
            return ([0] * len(pairs), math.inf) if all(x == y for x, y in weights) else None
        base_index = min(range(len(pairs)), key=lambda index: abs(logs[index]) or math.inf)
        ratios = [(log / abs(logs[base_index])).limit_denominator(64) for log in logs]
        denominator = math.lcm(*(ratio.denominator for ratio in ratios))
        multiples = [int(ratio * denominator) for ratio in ratios]
        unit = abs(logs[base_index]) / denominator
        error = max(x.error + y.error for x, y in weights if x != y)
        max_multiple = max(map(abs, multiples))
        if (
            max_multiple > MAX_INTEGER_COST
            or 4 * error * max_multiple * len(self.tables.starts) > unit
        ):
            return None
        for pair, multiple in zip(pairs, multiples, strict=True):
            powers = dict.fromkeys(pair + pairs[base_index], 0)
            for (index, reference), power in (
                (pair, multiples[base_index]),
                (pairs[base_index], -multiple),
            ):
                powers[index] += power
                powers[reference] -= power
            if self.compare_product(powers, allow_rounding=True):
                return None
        return multiples, float(min(unit, Fraction(1e300)))


def index_tables(tables: Tables, kind: Entries) -> tuple[SourceEntries, Ints]:
    """Return the `SourceEntries` of contiguous `tables`, and the entry index of each value."""
    return SourceEntries(tables, kind), FIRST_INDEX + np.arange(len(tables.values))


def _find_safe_magnitude(log_weights: Floats, has_weights: bool) -> float:
    """Return the magnitude up to which floating-point sums of `log_weights` resolve them.

    Below it, the rounding error of a sum is less than the difference between any two entries that
    do not tie, and less than 2^-38 of the median entry.
    """
    distinct = np.unique(log_weights)
    distinct = distinct[np.isfinite(distinct)]
    gaps, magnitudes = np.diff(distinct), np.sort(abs(distinct[distinct != 0]))
    if not len(gaps):
        return math.inf
    smallest_gap = gaps.min(
        where=gaps > FLOAT64_ERROR * (abs(distinct[1:]) + has_weights), initial=1e280
    )
    return min(
        smallest_gap.item() / (16 * FLOAT64_ERROR),
        2**15 * magnitudes.item((len(magnitudes) - 1) // 2),
    )


def sum_positive_maxima(log_weights: Tables) -> float:
    """Return the sum of max(0, largest entry) over the tables of `log_weights`."""
    values, starts, stops = log_weights
    if values.max(initial=0) <= 0:
        return 0.0
    if (starts[1:] < stops[:-1]).any():
        values, starts, stops = log_weights.select_tensors(slice(None))
    with np.errstate(over="ignore"):
        return float(np.maximum.reduceat(values, starts).clip(min=0).sum())
