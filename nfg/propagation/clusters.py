"""Sums over sets of vertex-disjoint connected loops, as power series in their total size.

Let I(G) be that sum, with t^size on each term. Adding a vertex v multiplies it by 1 plus, for each
loop C through v, r(C) t^|C| I(G - C) / I(G - v). That ratio is a product of the same factors, and
is needed to |C| fewer orders, so the recursion stays near v and the work is linear in the graph.
The coefficients of ln I are the totals of the cluster expansion; no Ursell function is computed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from nfg.errors import TooLargeError
from nfg.runtime.arrays import Floats
from nfg.runtime.deadline import check_deadline

type PowerSeries = list[float]
type Support = tuple[int, ...]
"""Vertices in ascending order. Two loops are incompatible if their supports intersect."""

MAX_RECURSION_STEPS = 10**7
"""The maximum number of steps for one vertex."""


class ClusterExpansion:
    """The series I of `loops`, each (support, size, term). If all sizes are 0, it is exact."""

    def __init__(self, loops: Iterable[tuple[Support, int, float]]) -> None:
        merged_terms = defaultdict[tuple[int, Support], float](float)
        for support, size, term in loops:
            merged_terms[size, support] += term
        self._vertex_loops = defaultdict[int, list[tuple[int, Support, float]]](list)
        for (size, support), term in sorted(merged_terms.items()):
            for vertex in support:
                self._vertex_loops[vertex].append((size, support, term))
        self._min_size = min(merged_terms, default=(np.inf,))[0]
        self._cache: dict[tuple[int, frozenset[int], int], PowerSeries] = {}
        self._min_vertex = self._step_count = 0

    def compute_coefficients(self, order: int) -> tuple[Floats, Floats]:
        """Return the coefficients of I and of ln I up to `order`, with 0 as ln I's constant."""
        series, log_derivative = np.eye(1, order + 1)[0], np.zeros(order + 1)
        with np.errstate(all="ignore"):
            for factor in self._generate_factors(order):
                series = np.convolve(series, factor)[: order + 1]
                derivative = [power * x for power, x in enumerate(factor)]
                log_derivative += _divide_series(derivative, factor)
        return series, log_derivative / np.maximum(np.arange(order + 1), 1)

    def compute_log_sum(self) -> float:
        """Return ln I for loops that all have size 0, or NaN if I is not positive."""
        factors = np.array([factor[0] for factor in self._generate_factors(0)])
        return math.fsum(np.log(abs(factors))) if np.sign(factors).prod() > 0 else math.nan

    def compute_removal_ratio(self, support: Support, order: int) -> float:
        """Return I(G - `support`) / I(G), truncated at `order` and evaluated at t = 1."""
        check_deadline()
        self._step_count = 0
        if len(self._cache) > 1 << 18:
            self._cache.clear()
        return sum(self._compute_ratio(support, frozenset(), order))

    def _generate_factors(self, order: int) -> Iterator[PowerSeries]:
        """Yield the factors of I as the vertices are added in descending order."""
        for vertex in sorted(self._vertex_loops, reverse=True):
            self._restrict_vertices(vertex)
            yield self._compute_vertex_factor(vertex, frozenset(), order)
        self._restrict_vertices(0)

    def _restrict_vertices(self, min_vertex: int) -> None:
        """Exclude the vertices below `min_vertex` from subsequent computations."""
        self._min_vertex, self._step_count, self._cache = min_vertex, 0, {}

    def _compute_vertex_factor(
        self, vertex: int, removed: frozenset[int], order: int
    ) -> PowerSeries:
        """Return I(H) / I(H - `vertex`), where H is G - `removed`."""
        if (key := (vertex, removed, order)) in self._cache:
            return self._cache[key]
        check_deadline()
        factor = [1.0] + [0.0] * order
        for size, support, term in self._vertex_loops.get(vertex, ()):
            if size > order:
                break
            self._step_count += 1
            if support[0] >= self._min_vertex and removed.isdisjoint(support):
                ratio = self._compute_ratio(support, removed | {vertex}, order - size)
                for power, x in enumerate(ratio, size):
                    factor[power] += term * x
        if self._step_count > MAX_RECURSION_STEPS:
            raise TooLargeError("the loops form too many clusters to sum; use a smaller size")
        self._cache[key] = factor
        return factor

    def _compute_ratio(self, support: Support, removed: frozenset[int], order: int) -> PowerSeries:
        """Return I(H - `support`) / I(H), where H is G - `removed`."""
        if order < self._min_size:
            return [1.0]
        ratio = [1.0] + [0.0] * order
        self._step_count += len(support) * (4 + order)
        for vertex in support:
            if vertex not in removed:
                ratio = _divide_series(ratio, self._compute_vertex_factor(vertex, removed, order))
                removed |= {vertex}
        return ratio


def _divide_series(numerator: PowerSeries, denominator: PowerSeries) -> PowerSeries:
    """Divide two series. A zero constant in `denominator` counts as 1, since I is then 0."""
    quotient = [x / (denominator[0] or 1.0) for x in numerator]
    terms = [(shift, x) for shift, x in enumerate(denominator) if shift and x]
    for power, x in enumerate(quotient):
        for shift, coefficient in terms if x else ():
            if power + shift < len(quotient):
                quotient[power + shift] -= x * coefficient
    return quotient
