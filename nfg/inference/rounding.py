"""Estimates of the rounding error in the Z of a transformed graph.

No table shows a cancellation by itself, since it depends on how the tables meet around cycles. So Z
is computed a second time, with each entry perturbed at random in proportion to its error bound.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable
from fractions import Fraction
from functools import cached_property
from numbers import Number, Rational
from typing import NamedTuple

import numpy as np

from nfg.engines.base import MemoryLimit
from nfg.inference.prepared import Model, contract_model, get_graph, replace_graph
from nfg.lowering.evidence import EvidenceLike
from nfg.model.editing import get_entry_errors
from nfg.model.factors import ImplicitFactor, Sum
from nfg.model.graph import NFG, sum_over_half_edges
from nfg.model.subgraphs import get_sum_factors, list_subgraphs, map_subgraphs
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import SUM_PRODUCT, Semiring
from nfg.numeric.tables import copy_to_host
from nfg.runtime.arrays import Array, DeviceArray, Floats, make_object_array

MAX_RELATIVE_ERROR = 1e-6
AMPLIFICATION = 256
"""Perturbations are this many times the error bounds, so that rounding cannot remove them."""

type WeightEnumerator = Callable[[Model, EvidenceLike], ContractionResult]


@dataclasses.dataclass(frozen=True)
class LinearQuery:
    """A query whose result is linear in each table: Z, or the coefficients of an enumerator."""

    evidence: EvidenceLike = None
    likelihoods: EvidenceLike = None
    memory: MemoryLimit = None
    is_closed: bool = False
    """Whether the half-edges are summed."""
    enumerate_weights: WeightEnumerator | None = None
    marked_variables: tuple[Hashable, ...] = ()
    """The variables that `enumerate_weights` counts."""

    def run_query(self, model: Model, semiring: Semiring = SUM_PRODUCT) -> ContractionResult:
        """Return the result on `model`, which has no `entry_errors`. An enumerator ignores
        `semiring`."""
        if self.enumerate_weights:
            return self.enumerate_weights(model, self.evidence)
        return contract_model(model, self.evidence, self.likelihoods, self.memory, semiring)

    def list_entries(self, result: ContractionResult) -> Array | Scaled:
        """Return `result` on the host. An enumerator has a last axis of coefficients."""
        if not self.enumerate_weights:
            return result if isinstance(result, Scaled) else convert_to_numpy(result)
        polynomials, powers = np.asarray(result, object), range(len(self.marked_variables) + 1)
        terms = (Polynomial.of(polynomial).coefficients for polynomial in polynomials.flat)
        coefficients = make_object_array(x.get(power, 0) for x in terms for power in powers)
        return coefficients.reshape(*polynomials.shape, len(powers))

    def build_result(self, entries: Scaled) -> ContractionResult:
        """Return the result that has `entries`, as the query would."""
        if not self.enumerate_weights:
            return entries.narrow()
        results = np.empty(entries.shape[:-1], object)
        for index in np.ndindex(results.shape):
            row = entries[index]
            results[index] = Polynomial(_narrow_number(row[x]) for x in range(row.shape[0]))
        return results[()]


def _narrow_number(number: Scaled) -> ContractionResult:
    """Return `number` as a float, or as a `Fraction` if it is real and out of range."""
    if isinstance(number.narrow(), Scaled) and not number.mantissa.imag:
        return Fraction(number.mantissa.real) * Fraction(2) ** int(number.exponent)
    return np.asarray(number)[()]


def convert_to_numpy(array: DeviceArray) -> Array:
    """Return an `array` of any library as a NumPy array."""
    if (namespace := ArrayNamespace.from_arrays([array])) is not NUMPY:
        [array] = copy_to_host([array], namespace, "the check of a transformed graph")
    return np.asarray(array)


class ErrorEstimate(NamedTuple):
    """The result of a query in floats, and its rounding error."""

    result: ContractionResult
    entries: Scaled
    log_errors: Floats
    is_lost: Array
    """Whether the relative error of each entry exceeds the tolerance."""


class ErrorEstimator:
    """A transformed model without its `entry_errors`, and its perturbed copy.

    Attributes:
        graph: The graph without `entry_errors`.
        is_numeric: Whether no entry is symbolic.
        has_floats: Whether any entry is a float or a logarithm.
        is_inexact: Whether `is_numeric` and `has_floats` hold, so that rounding can occur.
        perturbed: The perturbed copy of `graph`.
        tolerance: The relative error above which an entry of Z is lost.
    """

    def __init__(self, model: Model) -> None:
        graph = get_graph(model)
        subgraphs = list_subgraphs(graph)
        self.graph = remove_errors(graph)
        arrays = [subgraph.tables.values for subgraph in subgraphs]
        rules = (rule for subgraph in subgraphs for rule in subgraph.rules.values())
        arrays += [rule.weights for rule in rules if isinstance(rule, ImplicitFactor)]
        types = set[type]().union(*map(list_entry_types, arrays))
        self.is_numeric = all(issubclass(entry_type, Number) for entry_type in types)
        self.has_floats = any(issubclass(x, float | complex | np.inexact) for x in types)
        self.has_floats |= any(subgraph.is_logarithmic for subgraph in subgraphs)
        self.is_inexact = self.is_numeric and self.has_floats
        self.perturbed = map_subgraphs(graph, _perturb_values) if self.is_numeric else self.graph
        rounding = sum(map(_sum_roundings, subgraphs)) if self.is_numeric else 0
        self.tolerance = max(MAX_RELATIVE_ERROR, 64 * rounding)
        self._template = replace_graph(model, self.graph)  # `model` is a weak key of a cache.
        self._models = {(self.graph, False): self._template}

    @cached_property
    def _moduli(self) -> NFG:
        return map_subgraphs(self.graph, take_moduli)

    def _run_on_graph(self, graph: NFG, query: LinearQuery) -> ContractionResult:
        """Run `query` on `graph`, which is prepared if the model is."""
        if (key := (graph, query.is_closed and bool(graph.external))) not in self._models:
            graph = sum_over_half_edges(graph) if key[1] else graph
            self._models[key] = replace_graph(self._template, graph)
        return query.run_query(self._models[key])

    def run_query(self, query: LinearQuery) -> ContractionResult:
        """Return the result of `query`, with no estimate of its error."""
        return self._run_on_graph(self.graph, query)

    def compute_log_moduli(self, query: LinearQuery) -> Floats:
        """Return the logarithm of the sum of the moduli of the terms of each entry."""
        return Scaled.of(query.list_entries(self._run_on_graph(self._moduli, query))).log_abs()

    def estimate_error(self, query: LinearQuery) -> ErrorEstimate:
        """Run `query`, and estimate the rounding error of each entry of its result."""
        result = self.run_query(query)
        z = Scaled.of(entries := query.list_entries(result))
        if not self.has_floats and _is_exact(entries):  # The likelihoods are exact too.
            return ErrorEstimate(result, z, np.full(z.shape, -np.inf), np.zeros(z.shape, bool))
        perturbed = Scaled.of(query.list_entries(self._run_on_graph(self.perturbed, query)))
        log_errors = estimate_log_error(z, perturbed)
        if np.any(is_unchanged := log_errors == -np.inf):
            # Either no term is nonzero, or both runs have rounded a cancellation to the same value.
            log_bounds = self.compute_log_moduli(query) + math.log(np.finfo(float).eps)
            log_errors = np.where(is_unchanged, log_bounds, log_errors)
        is_lost = np.asarray(log_errors > math.log(self.tolerance) + z.log_abs())
        return ErrorEstimate(result, z, log_errors, is_lost)


def estimate_log_error(z: Scaled, perturbed: Scaled) -> Floats:
    """Return the logarithm of the rounding error of each entry of `z`, given `perturbed`."""
    return np.asarray(perturbed.plus(z.times(Scaled.of(-1))).log_abs() - math.log(AMPLIFICATION))


def tabulate_sums(graph: NFG) -> NFG:
    """Return `graph` with a table and its `entry_errors` for each sum of transformed graphs.

    Inlining would tabulate such a sum with no error bounds.
    """
    if graph.entry_errors is None:
        return graph
    results: dict[NFG, NFG] = {}
    for subgraph in list_subgraphs(graph):
        sums = get_sum_factors(subgraph)
        rules = {x: _tabulate_sum([results[term] for term in sums[x].terms]) for x in sums}
        is_changed = any(rules[x].terms != sums[x].terms for x in sums)
        changed = dataclasses.replace(subgraph, rules={**subgraph.rules, **rules})
        results[subgraph] = changed if is_changed else subgraph
    return results[graph]


def _tabulate_sum(terms: list[NFG]) -> Sum:
    rule, axes = Sum(tuple(terms)), range(len(terms[0].external))
    if len(terms) == 1 or all(term.entry_errors is None for term in terms):
        return rule
    estimator = ErrorEstimator(NFG.from_factors([(rule, axes)], axes))
    if not estimator.is_inexact:
        return rule
    estimate = estimator.estimate_error(LinearQuery())
    # One perturbation can understate an error, and the bounds are sampled again.
    errors = 4 * np.asarray(Scaled.exp(estimate.log_errors)).ravel()
    table = NFG.from_factors([(np.asarray(estimate.result), axes)], axes)
    return Sum((dataclasses.replace(table, entry_errors=errors),))


def list_entry_types(values: Array) -> set[type]:
    """Return the types of the entries of `values`."""
    return set(map(type, values.flat if values.dtype == object else values.flat[:1]))


def remove_errors(graph: NFG) -> NFG:
    """Return `graph` with no `entry_errors` at any depth, so that queries do not check it."""
    return map_subgraphs(graph, lambda subgraph: dataclasses.replace(subgraph, entry_errors=None))


def take_moduli(graph: NFG) -> NFG:
    """Return `graph` with the modulus of each weight of its top-level tables."""
    return graph if graph.is_logarithmic else graph.with_values(abs(graph.tables.values))


def _is_exact(entries: Array | Scaled) -> bool:
    return not isinstance(entries, Scaled) and all(
        issubclass(entry_type, Rational) for entry_type in list_entry_types(entries)
    )


def _get_epsilon(values: Array) -> float:
    return float(np.finfo(values.dtype if values.dtype.kind in "fc" else float).eps)


def _sum_roundings(graph: NFG) -> float:
    """Return the relative error of Z that the tables would cause if nothing cancelled."""
    values, starts, stops = graph.tables
    total = _get_epsilon(values) * len(graph.kinds)
    if graph.entry_errors is None or not len(values) or values.dtype == object:
        return total
    starts = starts[starts < stops]
    errors, moduli = (np.maximum.reduceat(x, starts) for x in (graph.entry_errors, abs(values)))
    return total + float((errors / np.where(moduli, moduli, np.inf)).clip(0, 2.0**-22).sum())


def _perturb_values(graph: NFG) -> NFG:
    """Return `graph` with each weight changed by about `AMPLIFICATION` times the sum of its error
    bound and the rounding error of one product."""
    if graph.is_logarithmic:
        return dataclasses.replace(graph, entry_errors=None)
    values = graph.tables.values
    noise: Floats = AMPLIFICATION * np.random.default_rng(len(values)).normal(size=(2, len(values)))
    relative, absolute = noise[0] * _get_epsilon(values), noise[1] * get_entry_errors(graph)
    if values.dtype == object:
        relative, absolute = (make_object_array(map(Fraction, x)) for x in (relative, absolute))
    return graph.with_values(values + values * relative + absolute)
