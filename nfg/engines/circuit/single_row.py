"""The fast path to ln Z for one row on a small program, where Python's overhead dominates."""

from typing import Self

import numpy as np

from nfg.engines.base import Query
from nfg.engines.circuit.compiled import CompiledGraph
from nfg.engines.circuit.evidence import BYTES_PER_TERM
from nfg.execution.sparse.formats import FloatFormat
from nfg.lowering.states import UNOBSERVED, find_ambiguous_variables
from nfg.runtime.memory import parse_bytes

MAX_OPERATIONS = 200_000

_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)


class SingleRowEvaluator:
    """The kernel of a monotone program, and the arguments that are the same for every row."""

    def __init__(self, compiled: CompiledGraph) -> None:
        graph, program, sizes = compiled.graph, compiled.program, set(compiled.factor.shape)
        self._evaluate_row = FloatFormat().get_runner(program).evaluate_row_log
        self._offsets, self._indices = compiled.state_offsets, graph.numbers
        if ambiguous := find_ambiguous_variables(graph):
            self._indices = {x: index for x, index in graph.numbers.items() if x not in ambiguous}
        self._state_shape = None if ambiguous else graph.sizes.shape
        """The shape of an evidence array, or None if its integers need not be indices."""
        self._likelihood_shape = (len(graph.sizes), *sizes) if len(sizes) == 1 else None
        self._all_indices = [*range(len(graph.sizes))]
        self._unobserved = np.full(len(graph.sizes), UNOBSERVED)
        self._ones = np.ones(program.input_count)
        self._byte_count = BYTES_PER_TERM * (compiled.factor.entry_count + program.input_count)

    @classmethod
    def from_compiled(cls, compiled: CompiledGraph) -> Self | None:
        """Return an evaluator, or None if `compiled` is not a small monotone program."""
        if compiled.factor.device_weights is not None:
            return None
        is_small = compiled.factor.operations <= MAX_OPERATIONS
        return cls(compiled) if is_small and compiled.monotone_program else None

    def compute_log_partition(self, query: Query) -> float | None:
        """Return ln Z, or None unless `query` is one valid row of state indices and floats."""
        evidence, likelihoods = query.evidence, query.likelihoods
        if query.memory is not None and (parse_bytes(query.memory) or 0) < self._byte_count:
            return None
        if likelihoods is None:
            weights = self._ones
        elif type(likelihoods) is np.ndarray and likelihoods.shape == self._likelihood_shape:
            if likelihoods.dtype != _FLOAT64:
                return None
            weights = likelihoods.ravel()
        else:
            return None
        if type(evidence) is dict:
            values = [*evidence.values()]
            if set(map(type, values)) != {int} or not 0 <= min(values) <= max(values) < 2**31:
                return None
            if (indices := [*map(self._indices.get, evidence)]) == self._all_indices:
                states = np.array(values)
            elif None in indices:
                return None
            else:
                (states := self._unobserved.copy()).put(np.array(indices), values)
        elif evidence is None:
            states = self._unobserved
        elif type(evidence) is np.ndarray and evidence.shape == self._state_shape:
            if evidence.dtype != _INT64:
                return None
            states = evidence.ravel()
        else:
            return None
        return self._evaluate_row(self._offsets, states, weights)
