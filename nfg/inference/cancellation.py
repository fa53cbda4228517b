"""Queries on a transformed graph, whose signs may cancel Z in floats.

Each entry of Z is correct to `ErrorEstimator.tolerance`, or is recovered from a source of the graph
(see `nfg.model.untransformed`), or the query raises `RangeError`.
"""

import dataclasses
import math
import weakref
from collections.abc import Hashable, Sequence

import numpy as np

from nfg.engines.base import MemoryLimit
from nfg.errors import RangeError, TooLargeError
from nfg.inference.prepared import Model, Prepared, get_graph, prepare
from nfg.inference.recovery import SourceRecovery, exempt_small_entries, name_observed_variables
from nfg.inference.rounding import (
    ErrorEstimator,
    LinearQuery,
    WeightEnumerator,
    tabulate_sums,
)
from nfg.lowering.evidence import EvidenceLike
from nfg.lowering.factors.sparse import is_nonnegative
from nfg.model.editing import get_entry_errors
from nfg.model.graph import NFG
from nfg.model.subgraphs import list_subgraphs
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.scaled import Scaled
from nfg.runtime.arrays import Array

MAX_CHECK_SECONDS = 1.0
"""The longest predicted contraction that a transform or an export runs in order to check Z."""
MAX_CHECKED_ENTRIES = 1 << 16
"""An export checks the sum of the entries of Z if there are more than this."""

_CHECKS = weakref.WeakKeyDictionary[Model, "CancellationCheck"]()


def contract_with_check(
    model: Model,
    evidence: EvidenceLike,
    likelihoods: EvidenceLike,
    memory: MemoryLimit,
    *,
    is_closed: bool,
    may_fall_back: bool,
) -> ContractionResult | None:
    """Return the Z of a transformed `model`, or None if it is exact or symbolic.

    Args:
        is_closed: Whether to sum over the half-edges.
        may_fall_back: Whether the caller returns this Z. Otherwise it goes on to use the tables of
            `model`, so the Z of those must be correct in every entry.

    Raises:
        RangeError: If rounding has changed an entry of Z, and no source can replace it.
    """
    check = _get_check(model)
    if not (check.estimator.is_numeric and (check.estimator.has_floats or likelihoods is not None)):
        return None
    query = LinearQuery(evidence, likelihoods, memory, is_closed)
    return check.run_query(query, may_fall_back=may_fall_back, is_normwise=may_fall_back)


def enumerate_with_check(
    model: Model,
    variables: Sequence[Hashable],
    evidence: EvidenceLike,
    memory: MemoryLimit,
    enumerate_weights: WeightEnumerator,
) -> ContractionResult | None:
    """Return `enumerate_weights(model, evidence)`, the enumerator of `variables`, with each
    coefficient checked as an entry of Z is. Return None if `model` is exact or symbolic."""
    check = _get_check(model)
    if not check.estimator.is_inexact:
        return None
    query = LinearQuery(evidence, None, memory, True, enumerate_weights, tuple(variables))
    return check.run_query(query, may_fall_back=True, is_normwise=False)


def get_tolerance(model: Model) -> float:
    """Return the relative error that the checked Z of a transformed `model` may have."""
    return _get_check(model).estimator.tolerance


def check_support(
    model: Model, evidence: EvidenceLike, memory: MemoryLimit, *, is_ranked: bool = False
) -> None:
    """Raise `RangeError` if rounding may have changed which configurations have the weight 0.

    With `is_ranked`, the other weights must also be correct to the tolerance.
    """
    check = _get_check(model)
    if check.estimator.is_inexact:
        query = LinearQuery(evidence, None, memory, is_closed=True)
        check.check_support(query, check.estimator.tolerance if is_ranked else 1)


def check_tables(graph: NFG) -> None:
    """Check the Z of `graph`, for a caller that reads its tables instead of running a query.

    Raises:
        RangeError: If a transform has lost Z; or if the check would take over `MAX_CHECK_SECONDS`,
            and a table has signs or a nonzero entry that is lost.
    """
    if graph.entry_errors is None or not (check := _get_check(graph)).estimator.is_inexact:
        return
    if prepare_if_quick(check.estimator.graph):
        entry_count = math.prod(graph.sizes[graph.external_variables].tolist())
        query = LinearQuery(is_closed=entry_count > MAX_CHECKED_ENTRIES)
        check.run_query(query, may_fall_back=False, is_normwise=True)
        return
    for subgraph in list_subgraphs(graph):
        values = subgraph.tables.values
        if not subgraph.is_logarithmic and (
            not is_nonnegative(values)
            or values[_find_lost_entries(subgraph, check.estimator.tolerance)].any()
        ):
            raise RangeError(
                "the signs of a transform may cancel Z in floats, and the contraction that checks "
                f"it would take over {MAX_CHECK_SECONDS} s. Use the graph before the transform, or "
                "graph.with_values(graph.tables.values) to accept the rounded tables unchecked"
            )


def prepare_if_quick(graph: NFG) -> Prepared | None:
    """Return `graph` prepared, or None if it is predicted to take over `MAX_CHECK_SECONDS`."""
    try:
        prepared = prepare(graph, seconds=0)
        return prepared if prepared.plan.predicted_seconds <= MAX_CHECK_SECONDS else None
    except TooLargeError:
        return None


def _get_check(model: Model) -> "CancellationCheck":
    if model not in _CHECKS:
        _CHECKS[model] = CancellationCheck(model)
    return _CHECKS[model]


def _find_lost_entries(graph: NFG, tolerance: float) -> Array:
    """Return whether the error bound of each table entry exceeds `tolerance` times its modulus."""
    errors = get_entry_errors(graph)
    if not errors.any():
        return np.zeros(len(errors), bool)
    return np.asarray(errors / tolerance > abs(graph.tables.values), bool)


class CancellationCheck:
    """Runs linear queries on a transformed model, and recovers lost entries from its sources."""

    def __init__(self, model: Model) -> None:
        self.estimator = ErrorEstimator(model)
        graph = get_graph(model)
        self._graph = dataclasses.replace(graph)  # A copy does not keep the cache's key alive.
        object.__setattr__(self._graph, "untransformed", graph.untransformed)
        self._recovery = SourceRecovery(self._graph)

    def run_query(
        self, query: LinearQuery, *, may_fall_back: bool, is_normwise: bool
    ) -> ContractionResult:
        """Return the result of `query`, or raise `RangeError`.

        Args:
            may_fall_back: Whether a lost entry may be replaced. Otherwise it must be a true 0.
            is_normwise: Whether entries along a Fourier-transformed half-edge need only the
                accuracy of an FFT. Without `may_fall_back`, a true 0 may then be inexact too.
        """
        estimate = self.estimator.estimate_error(query)
        if not estimate.is_lost.any():
            return estimate.result
        query = name_observed_variables(self._graph, query)
        axes = self._recovery.find_fourier_axes(query) if is_normwise else ()
        if not (is_lost := exempt_small_entries(estimate, axes, self.estimator.tolerance)).any():
            return estimate.result
        if (z := self._recovery.recover_entries(query, estimate, is_lost, axes)) is not None:
            if may_fall_back and ArrayNamespace.from_arrays([estimate.result]) is NUMPY:
                return query.build_result(z)
            is_export = is_normwise and not may_fall_back
            is_lost &= (z.mantissa != 0) | ((estimate.entries.mantissa != 0) & (not is_export))
        if not is_lost.any():
            return estimate.result
        index = np.unravel_index(is_lost.argmax(), is_lost.shape)
        location = f" at index {tuple(map(int, index))}" if index else ""
        raise RangeError(
            f"the signs of a transform cancel Z in floats: it is {estimate.entries[index]}"
            f"{location}, with a rounding error of about {Scaled.exp(estimate.log_errors[index])}. "
            "Query the graph before the transform, or use integers or Fractions for its tables and "
            "matrices"
        )

    def check_support(self, query: LinearQuery, tolerance: float) -> None:
        """Raise `RangeError` unless each table entry whose relative error may exceed `tolerance`
        is 0, and is in no configuration of nonzero weight that `query` allows."""
        subgraphs = list_subgraphs(tabulate_sums(self._graph))
        *inner_masks, is_lost = (_find_lost_entries(x, tolerance) for x in subgraphs)
        if not (any(map(np.any, inner_masks)) or self._graph.tables.values[is_lost].any()) and (
            not is_lost.any() or self._recovery.are_entries_unused(is_lost, query)
        ):
            return
        raise RangeError(
            "the signs of a transform cancel an entry of a table in floats, and this query depends "
            "on its value. Use integers or Fractions for the tables and matrices"
        )
