"""A graph as the arrays of weights that other libraries contract."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from bridges.internals import (
    EntryConverter,
    LoweredNetwork,
    convert_to_float64,
    expand_structured_factors,
    find_unused_labels,
)
from nfg import NFG, InputError, RangeError, Scaled
from nfg.inference.cancellation import check_tables
from nfg.model.factors import DENSE
from nfg.numeric.semirings import LOG, SUM_PRODUCT
from nfg.numeric.tables import extract_diagonal
from nfg.planning.network import Network
from nfg.runtime import memory
from nfg.runtime.arrays import Array, Floats

MIN_LOG_WEIGHT = math.log(np.finfo(float).tiny)


@dataclass
class Operands:
    """Float arrays with integer labels. Z is their contraction, times `exp(log_scale)`.

    Each label that affects Z is on at least one array, and on at most one axis of each.
    """

    sizes: list[int]
    labels: list[int]
    """The label of each variable. Variables that an equality joins have the same."""
    log_scale: float
    arrays: list[Array] = field(default_factory=list)
    inputs: list[list[int]] = field(default_factory=list)
    factors: list[int] = field(default_factory=list)
    """The factor indices of the graph's tables, which are the first arrays."""

    @classmethod
    def from_graph(cls, graph: NFG, lowered: LoweredNetwork | None = None) -> "Operands":
        """Return the operands of an inlined `graph`, with structured factors expanded.

        If `lowered` is not None, the tables are pruned like those of that network.
        """
        check_tables(graph)
        weights, log_scale = _convert_weights(graph)
        expansion = lowered.expansion if lowered else expand_structured_factors(graph)
        network, labels = expansion.network, expansion.labels.tolist()
        values = np.append(weights, expansion.pattern)
        starts, stops = expansion.starts, expansion.stops
        if lowered and lowered.source_indices is not None:
            values, table_count = values[lowered.source_indices], network.tensor_count
            starts, stops = lowered.starts[:table_count], lowered.stops[:table_count]
            label_offsets = lowered.network.label_offsets[: table_count + 1]
            network = Network(
                label_offsets,
                lowered.network.labels[: label_offsets[-1]],
                lowered.network.sizes[:-1],
                network.output,
            )
        self = cls(network.sizes.tolist(), labels, log_scale)
        self.factors = np.flatnonzero(graph.kinds == DENSE).tolist()
        table_ranges = zip(network.list_tensor_labels(), starts, stops, strict=True)
        for scope, start, stop in table_ranges:
            table = values[start:stop].reshape([self.sizes[label] for label in scope])
            if len(set(scope)) < len(scope):
                table, scope = extract_diagonal(table, scope)
            self.add_tensor(table if len(self.arrays) < len(self.factors) else table.copy(), scope)
        for label in find_unused_labels(expansion):
            self.add_ones(label)
        removed_labels = set(expansion.network.labels.tolist()) - self.count_uses().keys()
        output = {labels[variable] for variable in graph.external_variables.tolist()}
        for label in sorted(
            removed_labels & output
        ):  # Every table is constant along this half-edge.
            port = (expansion.network.labels == label).argmax()
            tensor_index = expansion.network.label_offsets.searchsorted(port, "right") - 1
            self.inputs[tensor_index].append(label)
            self.arrays[tensor_index] = self.arrays[tensor_index][..., None].repeat(
                self.sizes[label], -1
            )
        self.log_scale += math.fsum(
            math.log(self.sizes[label]) for label in removed_labels - output
        )
        if not self.arrays:
            self.add_tensor(np.ones((), values.dtype), [])
        return self

    def add_tensor(self, array: Array, labels: list[int]) -> None:
        self.arrays.append(array)
        self.inputs.append(labels)

    def count_uses(self) -> Counter[int]:
        """Return the number of arrays that have each label."""
        return Counter(label for labels in self.inputs for label in labels)

    def add_ones(self, label: int) -> None:
        memory.check_memory(8.0 * self.sizes[label], None)
        self.add_tensor(np.ones(self.sizes[label], self._dtype), [label])

    def add_copy(self, label: int) -> int:
        """Return a new label that an identity matrix constrains to equal `label`."""
        memory.check_memory(8.0 * self.sizes[label] ** 2, None)
        self.add_tensor(np.eye(self.sizes[label], dtype=self._dtype), [label, len(self.sizes)])
        self.sizes.append(self.sizes[label])
        return len(self.sizes) - 1

    @property
    def _dtype(self) -> np.dtype[np.generic]:
        return self.arrays[0].dtype if self.arrays else np.dtype(float)


def make_unique_strings(names: list[Hashable]) -> list[str]:
    """Convert `names` to strings. Primes are appended to a non-string that would collide."""
    used_strings, strings = {name for name in names if isinstance(name, str)}, []
    for name in names:
        text = str(name)
        while not isinstance(name, str) and text in used_strings:
            text += "'"
        used_strings.add(text)
        strings.append(text)
    return strings


def _convert_weights(graph: NFG) -> tuple[Array, float]:
    """Return the weights of `graph` as floats, and the log of the scale that was divided out."""
    values = graph.tables.values
    if graph.is_logarithmic:
        return _exponentiate_tables(
            graph, convert_to_float64(graph, EntryConverter(graph.entries, LOG, convert_to_float64))
        )
    graph.tables.check_semiring(SUM_PRODUCT, graph.describe)
    if values.dtype != object:
        return values.astype(np.result_type(values, np.float32)), 0.0
    try:
        scaled = Scaled.of(values)
    except TypeError:
        raise InputError(
            "the entries of graph must be numbers to be exported, got symbols"
        ) from None
    if not isinstance(plain := scaled.narrow(), Scaled):
        return plain, 0.0
    moduli, log_scale = _exponentiate_tables(graph, scaled.log_abs())
    return scaled.phase * moduli, log_scale


def _exponentiate_tables(graph: NFG, logs: Floats) -> tuple[Floats, float]:
    """Return `exp(logs)` with each table scaled to a maximum of 1, and the log of the scale."""
    _, starts, stops = graph.tables
    starts, lengths = starts[stops > starts], (stops - starts)[stops > starts]
    maxima = np.nan_to_num(np.maximum.reduceat(logs, starts), neginf=0.0)
    logs = logs - maxima.repeat(lengths)
    reason = "and its weight underflows float64 relative to the maximum of that table"
    is_underflow = np.isfinite(logs) & (logs < MIN_LOG_WEIGHT)
    graph.tables.raise_if_any(is_underflow, reason, graph.describe, RangeError)
    return np.exp(logs), math.fsum(maxima)
