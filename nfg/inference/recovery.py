"""Recovery of the entries of Z that floats have lost, from the sources of a transformed graph."""

import dataclasses
import math
from collections.abc import Hashable, Sequence

import numpy as np

from nfg.inference.recomputation import ExactEvaluator
from nfg.inference.rounding import (
    ErrorEstimate,
    ErrorEstimator,
    LinearQuery,
)
from nfg.lowering.evidence import Evidence, EvidenceLike
from nfg.lowering.factors.sparse import is_nonnegative
from nfg.lowering.state_indices import as_state_indices
from nfg.model.editing import get_port_factors
from nfg.model.factors import SUM
from nfg.model.graph import NFG
from nfg.model.subgraphs import get_sum_factors
from nfg.model.untransformed import has_variables, iterate_sources
from nfg.model.visibility import list_visible_variables
from nfg.numeric.scaled import Scaled
from nfg.runtime.arrays import Array

MAX_NORMWISE_RATIO = 1e-6
"""Along a Fourier-transformed half-edge, an entry may have this fraction of the error that the
largest entry may have."""


class SourceRecovery:
    """Runs queries on the sources of a transformed graph, and caches what it builds for them."""

    def __init__(self, graph: NFG) -> None:
        self._graph = graph
        self._source_estimators: dict[NFG, ErrorEstimator] = {}
        self._exact_evaluators: dict[NFG, ExactEvaluator | None] = {}

    def are_entries_unused(self, is_selected: Array, query: LinearQuery) -> bool:
        """Return whether a source shows that the table entries where `is_selected` are in no
        configuration of nonzero weight that `query` allows."""
        graph, query = self._graph, name_observed_variables(self._graph, query)
        source = self._find_source([*graph.variables, *_list_observed(query)])
        if source is None or (evaluator := self._get_exact_evaluator(source)) is None:
            return False
        masks = graph.with_values((~is_selected).astype(np.int64))
        return evaluator.is_support_within(masks, query)

    def _find_source(self, names: Sequence[Hashable]) -> NFG | None:
        """Return the first source in which the variables `names` have their meaning."""
        sources = iterate_sources(self._graph)
        return next((x for x in sources if has_variables(x, self._graph, names)), None)

    def _get_source_estimator(self, source: NFG) -> ErrorEstimator:
        if source not in self._source_estimators:
            self._source_estimators[source] = ErrorEstimator(source)
        return self._source_estimators[source]

    def _get_exact_evaluator(self, source: NFG) -> ExactEvaluator | None:
        if source not in self._exact_evaluators:
            graph = self._get_source_estimator(source).graph
            self._exact_evaluators[source] = ExactEvaluator.from_source(graph)
        return self._exact_evaluators[source]

    def recover_entries(
        self, query: LinearQuery, estimate: ErrorEstimate, is_lost: Array, axes: tuple[int, ...]
    ) -> Scaled | None:
        """Return the entries of `estimate` with correct values where `is_lost`, or None.

        The source is contracted in floats, then modulo a prime, then in rational arithmetic.
        """
        if (source := self._find_source(_list_observed(query))) is None:
            return None
        estimator = self._get_source_estimator(source)
        if source.entry_errors is None:  # Any signs are the user's own.
            return Scaled.of(query.list_entries(estimator.run_query(query)))
        retried = estimator.estimate_error(query)
        is_lost_again = exempt_small_entries(retried, axes, estimator.tolerance)
        z = _select_entries(is_lost_again, estimate.entries, retried.entries)
        if not (is_lost := is_lost & is_lost_again).any():
            return z
        if (evaluator := self._get_exact_evaluator(source)) is None:
            return None
        is_zero = evaluator.find_zeros(query)
        z = _select_entries(is_zero, Scaled.of(0.0), z)
        if not (is_lost := is_lost & ~is_zero).any():
            return z
        log_moduli = np.where(is_lost, estimator.compute_log_moduli(query), -np.inf)
        exact = evaluator.compute_entries(query, log_moduli)
        return None if exact is None else _select_entries(is_lost, exact, z)

    def find_fourier_axes(self, query: LinearQuery) -> tuple[int, ...]:
        """Return the axes of the result of `query` that are Fourier-transformed half-edges."""
        graph, observed = self._graph, set(_list_observed(query))
        if query.is_closed or not observed <= graph.numbers.keys() - graph.external:
            return ()
        source = next(iterate_sources(graph), graph)
        return tuple(
            axis
            for axis, variable in enumerate(
                source.external_variables.tolist(), -len(graph.external)
            )
            if _has_character_matrix(source, variable)
        )


def _has_character_matrix(graph: NFG, variable: int) -> bool:
    """Return whether the only port of `variable`, within any boxes, is on a signed matrix whose
    entries have one modulus."""
    while len(ports := np.flatnonzero(graph.port_variables == variable)) == 1:
        factor = get_port_factors(graph).item(ports[0])
        if (rule := get_sum_factors(graph).get(factor)) is None:
            table = graph.vertex(factor).factor
            if not isinstance(table, np.ndarray) or table.ndim != 2 or graph.is_logarithmic:
                return False
            moduli = abs(table)
            return not is_nonnegative(table) and bool(1000 * moduli.min() > 999 * moduli.max())
        if len(rule.terms) > 1:
            return False
        axis, graph = ports[0] - graph.starts[factor], rule.terms[0]
        variable = graph.external_variables.item(axis)
    return False


def exempt_small_entries(estimate: ErrorEstimate, axes: tuple[int, ...], tolerance: float) -> Array:
    """Return `estimate.is_lost`, less the entries that are accurate in norm along `axes`."""
    if not axes:
        return estimate.is_lost.copy()
    log_norms = np.max(estimate.entries.log_abs(), axes, keepdims=True)
    is_inaccurate = estimate.log_errors > math.log(MAX_NORMWISE_RATIO * tolerance) + log_norms
    return np.asarray(estimate.is_lost & is_inaccurate)


def _select_entries(condition: Array, first: Scaled, second: Scaled) -> Scaled:
    """Return the entries of `first` where `condition` holds, and those of `second` elsewhere."""
    mantissa = np.where(condition, first.mantissa, second.mantissa)
    exponent = np.asarray(np.where(condition, first.exponent, second.exponent), np.int64)
    return Scaled.of(mantissa, exponent)


def _is_named(argument: EvidenceLike) -> bool:
    return argument is None or hasattr(argument, "keys")


def name_observed_variables(graph: NFG, query: LinearQuery) -> LinearQuery:
    """Return `query` with mappings in place of arrays, which a source would index differently."""
    if not _is_named(query.evidence) and SUM not in graph.kinds:
        states = Evidence.from_arguments(graph, query.evidence, None).states
        evidence = {graph.variables[x]: as_state_indices(y) for x, y in states.items()}
        query = dataclasses.replace(query, evidence=evidence)
    if not _is_named(query.likelihoods) and SUM not in graph.kinds:
        vectors = np.moveaxis(np.asarray(query.likelihoods), -2, 0)
        likelihoods = dict(zip(list_visible_variables(graph), vectors, strict=True))
        query = dataclasses.replace(query, likelihoods=likelihoods)
    return query


def _list_observed(query: LinearQuery) -> list[Hashable]:
    """Return the variables that `query` names. An array names one that no source has."""
    names = [*query.marked_variables]
    for argument in query.evidence, query.likelihoods:
        if argument is not None:
            names += argument.keys() if hasattr(argument, "keys") else [object()]
    return names
