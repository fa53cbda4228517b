"""Costs that record their terms, for counting optima on Python objects outside a contraction."""

import heapq
import itertools
import math
from collections import defaultdict

from nfg.execution.ranking.weights import FLOAT64_ERROR, Weight, compare_product
from nfg.numeric.aliases import Entry
from nfg.numeric.semirings import Entries
from nfg.runtime.arrays import Array, make_object_array

_SERIAL_NUMBERS = itertools.count()


class TrackedCost:
    """A finite sum of costs that records its terms.

    The other operand of `+`, `<` and `>` is a `TrackedCost`, 0 or infinity. Two sums tie if their
    difference is within the rounding errors of the terms that they do not have in common.
    """

    def __init__(
        self, value: float, error: float, terms: "Weight | tuple[TrackedCost, TrackedCost]"
    ) -> None:
        self.value, self._error, self._terms = value, error, terms
        self._serial_number = next(_SERIAL_NUMBERS)

    def __float__(self) -> float:
        return self.value

    def __add__(self, other: "TrackedCost | float") -> "TrackedCost | float":
        if not isinstance(other, TrackedCost):
            return other or self
        value = self.value + other.value
        error = self._error + other._error + FLOAT64_ERROR * abs(value)
        return TrackedCost(value, error, (self, other))

    __radd__ = __add__

    def __lt__(self, other: "TrackedCost | float") -> bool:
        return self._compare_cost(other) < 0

    def __gt__(self, other: "TrackedCost | float") -> bool:
        return self._compare_cost(other) > 0

    def _compare_cost(self, other: "TrackedCost | float") -> float:
        """Return a value with the sign of `self - other`, or 0 for a tie."""
        if not isinstance(other, TrackedCost):
            return -1 if other else self._compare_cost(TrackedCost(0.0, 0.0, Weight()))
        if abs(self.value - other.value) > self._error + other._error:
            return self.value - other.value
        powers, pending = defaultdict[Weight, int](int), dict[TrackedCost, int]()
        queue: list[tuple[int, TrackedCost]] = []

        def add_cost(cost: TrackedCost, power: int) -> None:
            if cost not in pending:
                heapq.heappush(queue, (-cost._serial_number, cost))
            pending[cost] = pending.get(cost, 0) + power

        add_cost(self, -1)
        add_cost(other, 1)
        while queue:  # Later sums come first, so a shared sum cancels before it is expanded.
            power = pending.pop(cost := heapq.heappop(queue)[1])
            if isinstance(cost._terms, Weight):
                powers[cost._terms] += power
            elif power:
                for term in cost._terms:
                    add_cost(term, power)
        return compare_product(powers, allow_rounding=True)


def track_costs(costs: Array, entries: Array, kind: Entries) -> Array:
    """Return a `TrackedCost`, or infinity, for each of `costs`, converted from `entries`."""

    def track_cost(cost: float, entry: Entry) -> TrackedCost | float:
        if cost == math.inf:
            return math.inf
        weight = Weight.from_entry(entry, kind)
        rounding = 2.0**-22 * (abs(cost) + (kind == "weights"))  # Also bounds float32 error.
        return TrackedCost(float(cost), weight.error + rounding, weight)

    return make_object_array(map(track_cost, costs.tolist(), entries.real * 1))
