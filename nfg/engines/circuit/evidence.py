"""Evidence on a compiled graph as vectors, and the configurations that agree with it."""

import math
from functools import cached_property

import numpy as np

from nfg.engines.base import Query
from nfg.engines.circuit.compiled import CompiledGraph, compute_output_logarithms
from nfg.execution.sparse.formats import FloatFormat, has_type
from nfg.execution.sparse.lookups import LookupInputs, get_lookup_program
from nfg.lowering.states import UNOBSERVED
from nfg.runtime import memory
from nfg.runtime.arrays import Array, DeviceArray, Floats, Ints

BYTES_PER_TERM = 64.0
"""The approximate memory that a program needs for each of its terms."""


class EvidenceVectors:
    """The validated evidence of `query`, with a column for each row of its batch."""

    def __init__(self, compiled: CompiledGraph, query: Query) -> None:
        self.compiled, self.query = compiled, query
        state_blocks, self._likelihood_blocks = query.validate_blocks(compiled.graph)
        self.column_count = 1 if query.row_count is None else query.row_count
        self._memory_limit = memory.parse_bytes(query.memory)
        shape = len(compiled.graph.sizes), self.column_count
        self.check_memory(2.0 * math.prod(shape))
        self._states = np.full(shape, UNOBSERVED, compiled.state_dtype)
        self.is_observed = np.zeros(len(self._states), bool)
        for variables, block in state_blocks:
            self._states[variables], self.is_observed[variables] = block, True
        if query.row_count is None:
            self.is_observed = self._states[:, 0] != UNOBSERVED

    @cached_property
    def vectors(self) -> Array:
        """The indicators of the observed states, times the likelihoods."""
        offsets, blocks = self.compiled.state_offsets, self._likelihood_blocks
        self.check_memory(offsets.item(-1) * (2.0 + 16 * bool(blocks)) * self.column_count)
        vectors = self.compiled.build_indicators(self._states)
        if blocks:
            dtype = np.result_type(*(block for _, block in blocks))
            vectors = vectors.astype(float) if dtype.kind == "f" else 1 * vectors.astype(object)
        for variables, block in blocks:
            vectors[offsets[:-1][variables][:, None] + np.arange(block.shape[1])] *= block
        return vectors

    @cached_property
    def is_exact(self) -> bool:
        """Whether the graph and the likelihoods hold only integers and fractions."""
        return self.compiled.is_exact and not has_type(self.vectors, float, complex)

    def check_memory(self, byte_count: float) -> None:
        """Raise `TooLargeError` if `byte_count` plus the program's size exceeds the limit."""
        program_bytes = BYTES_PER_TERM * self.compiled.factor.entry_count
        memory.check_memory(byte_count + program_bytes, self._memory_limit)

    def compute_log_partition(self) -> Floats:
        """Return ln Z for each column. States with no likelihoods may be looked up in tables."""
        program = None if self._likelihood_blocks else self.compiled.monotone_program
        if program and (lookup := get_lookup_program(program, self.compiled.graph.sizes)):
            inputs: DeviceArray = LookupInputs(lookup, self._states)  # A lazy array.
            outputs = FloatFormat(is_monotone=True).run_program(lookup.program, inputs)
            return compute_output_logarithms(outputs)
        return self.compiled.compute_log_partition(self.vectors)


class Enumeration:
    """All configurations of `variables` that agree with `evidence`.

    Attributes:
        log_weights: A row for each row of the evidence, and a column for each configuration.
    """

    def __init__(self, evidence: EvidenceVectors, variables: list[int]) -> None:
        compiled, self._variables = evidence.compiled, variables
        self._vectors, self._offsets = evidence.vectors, compiled.state_offsets
        state_counts = np.add.reduceat(self._vectors != 0, self._offsets[:-1], dtype=int)
        self._free = [x for x in variables if state_counts[x].max(initial=0) > 1]
        vectors, self._shape = compiled.enumerate_assignments(self._vectors, self._free)
        log_weights = compiled.compute_log_partition(vectors)
        self.log_weights = log_weights.reshape(evidence.column_count, math.prod(self._shape))

    def decode_states(self, rows: Ints, columns: Ints) -> Ints:
        """Return the states at `rows` and `columns` of `log_weights`, with a row per variable."""
        unraveled = np.unravel_index(columns, self._shape) if self._shape else ()
        free_states = dict(zip(self._free, unraveled, strict=True))
        states = np.empty((len(self._variables), len(columns)), np.int64)
        for index, variable in enumerate(self._variables):
            if variable in free_states:
                states[index] = free_states[variable]
            else:
                vector = self._vectors[self._offsets[variable] : self._offsets[variable + 1]]
                states[index] = (vector[:, rows] != 0).argmax(0)
        return states
