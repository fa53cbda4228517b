"""Conversion of a graph's table entries to the elements of a query's semiring."""

import numbers
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nfg.errors import InputError, RangeError, SignedWeightsError
from nfg.execution.exact.integers import are_sums_exact
from nfg.model.graph import NFG
from nfg.numeric.logarithms import compute_logarithms
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import (
    BOOLEAN,
    LOG,
    MAX_PRODUCT,
    MAX_SUM,
    POLYNOMIAL,
    SUM_PRODUCT,
    ZERO_AND_ONE,
    Entries,
    Semiring,
)
from nfg.runtime.arrays import Array, make_object_array

LOG_SEMIRINGS = {SUM_PRODUCT: LOG, MAX_PRODUCT: MAX_SUM}
"""The equivalent of each semiring of weights, for a graph that stores logarithms."""
MAX_FLOAT64_LOG = 708
"""The largest magnitude of a logarithm whose exponential is a normal float64."""


class EntryConverter(NamedTuple):
    """The conversion of a graph's values for one query.

    Attributes:
        entry_kind: What the stored values are interpreted as, or None to use them unchanged.
        semiring: The semiring of the converted values.
        convert_values: Returns the converted values. It must map zeros to zeros, and equal entries
            of a table to equal values, because pruning inspects the stored values.
    """

    entry_kind: Entries | None
    semiring: Semiring
    convert_values: Callable[[NFG, "EntryConverter"], Array]

    @classmethod
    def for_contraction(cls, graph: NFG, semiring: Semiring) -> "EntryConverter":
        """Create a converter to `semiring`. It changes the values only if `graph` has `entries`."""
        entry_kind = semiring.entries and (graph.entries or semiring.entries)
        return cls(entry_kind, semiring, convert_to_semiring)

    @classmethod
    def for_probabilities(cls, graph: NFG, semiring: Semiring | None = None) -> "EntryConverter":
        """Create a converter to float64, for a logarithmic `semiring` or by default for sums."""
        is_linear = not graph.is_logarithmic and graph.tables.values.dtype != object
        semiring = semiring or (SUM_PRODUCT if is_linear else LOG)
        return cls(graph.entries or "weights", semiring, convert_to_real_weights)

    def convert_indicators(self, is_one: Array, values: Array) -> Array:
        """Return the semiring's 1 where `is_one` and its 0 elsewhere.

        The dtype is narrow, so that concatenation with `values` neither widens nor rounds them.
        """
        zero, one = self.semiring.literals
        if values.dtype == object or self.entry_kind is None:
            return make_object_array([zero, one])[is_one.view(np.uint8)]
        if zero == 0:
            return is_one.view(np.int8)
        return np.where(is_one, np.int8(0), np.int8(0) if is_one.all() else np.float32(zero))

    def convert_likelihoods(self, weights: Array, values: Array) -> Array:
        """Convert `weights`, which may be boolean indicators, for concatenation with `values`."""
        if weights.dtype == bool:
            return self.convert_indicators(weights, values)
        is_logarithmic = self.semiring.entries not in (None, "weights")
        needs_float64 = self.convert_values is convert_to_real_weights
        if weights.dtype == object and (needs_float64 or is_logarithmic):
            if not all(isinstance(weight, numbers.Real) for weight in weights.flat):
                raise SignedWeightsError("this query needs likelihoods that are real numbers")
            weights = np.asarray(Scaled.of(weights)) if self.semiring.scales else weights
        if is_logarithmic:
            logs = compute_logarithms(weights)
            return -logs if self.semiring.entries == "costs" else logs
        if self.semiring.modulus and (weights % 1).any():
            raise InputError("likelihoods must be integers in the modular semiring")
        return weights.astype(np.float64) if needs_float64 else weights


def convert_to_semiring(graph: NFG, converter: EntryConverter) -> Array:
    """Return the values of `graph` as elements of `converter.semiring`.

    Logarithms are converted to weights only for the Boolean and the polynomial semirings.
    """
    values, entry_kind, semiring = graph.tables.values, converter.entry_kind, converter.semiring
    if entry_kind == "weights" != semiring.entries:
        _check_nonnegative(graph, f"and {semiring.name} needs the logarithm of every weight")
        graph.tables.check_semiring(SUM_PRODUCT, graph.describe)
        values = compute_logarithms(values)
    elif entry_kind != semiring.entries == "weights":
        if semiring.name == POLYNOMIAL.name:
            return exponentiate_values(graph, RangeError)
        if semiring is not BOOLEAN:
            raise InputError(f"the {semiring.name} semiring needs weights, not {entry_kind}")
        return compute_support(graph, converter)
    elif semiring is MAX_PRODUCT and entry_kind == "weights":
        _check_nonnegative(graph, "which the max-product semiring does not have")
    if entry_kind != semiring.entries and "costs" in (entry_kind, semiring.entries):
        can_negate = values.dtype != np.int64 or values.min(initial=0) > -(2**63)
        values = -values if can_negate else -values.astype(object)
    graph.tables._replace(values=values).check_semiring(semiring, graph.describe)
    has_integer_logs = values.dtype == np.int64 and semiring.entries != "weights"
    if has_integer_logs and not are_sums_exact(values, len(graph.kinds)):
        return values.astype(object)  # The semiring's infinite zero would promote them to float64.
    return values


def convert_to_real_weights(graph: NFG, converter: EntryConverter) -> Array:
    """Return the values of `graph` as float64. They must represent non-negative weights."""
    reason = "but probabilities need real weights that are not negative"
    if converter.entry_kind == "weights":
        _check_nonnegative(graph, reason)
    elif graph.tables.values.dtype.kind == "c":
        is_complex = graph.tables.values.imag != 0
        graph.tables.raise_if_any(is_complex, reason, graph.describe, SignedWeightsError)
    return convert_to_float64(graph, converter)


def convert_to_float64(graph: NFG, converter: EntryConverter) -> Array:
    """Return the real parts of the values of `graph` as float64 elements of the semiring."""
    values = graph.tables.values
    if values.dtype.kind == "c" or values.dtype == np.float32:
        graph = graph.with_values(values.real.astype(np.float64))
    return convert_to_semiring(graph, converter).astype(np.float64, copy=False)


def exponentiate_values(graph: NFG, error_type: type[Exception], hint: str = "") -> Array:
    """Return the weights of a logarithmic `graph`. Raise `error_type` if one is outside float64."""
    logs = convert_to_float64(graph, EntryConverter(graph.entries, LOG, convert_to_float64))
    is_out_of_range = np.isfinite(logs) & (abs(logs) > MAX_FLOAT64_LOG)
    reason = f"whose weight is outside the range of float64{hint}"
    graph.tables.raise_if_any(is_out_of_range, reason, graph.describe, error_type)
    return np.exp(logs)


def compute_support(graph: NFG, converter: EntryConverter) -> Array:
    """Return 1 for each entry of `graph` with a nonzero weight, and 0 for the others."""
    zero, _ = ZERO_AND_ONE[converter.entry_kind or "weights"]
    return np.asarray(graph.tables.values != zero, np.int64)


def _check_nonnegative(graph: NFG, reason: str) -> None:
    values = graph.tables.values
    if values.dtype == object:
        is_invalid = np.array([not isinstance(x, numbers.Real) or x < 0 for x in values], bool)
    elif values.dtype.kind == "c":
        is_invalid = (values.real < 0) | (values.imag != 0)
    else:
        is_invalid = values < 0
    graph.tables.raise_if_any(is_invalid, reason, graph.describe, SignedWeightsError)
