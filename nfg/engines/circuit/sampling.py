"""Samples of a compiled graph whose terms can cancel, so that a traceback cannot draw them."""

import numpy as np

from nfg.engines.circuit.compiled import CompiledGraph
from nfg.execution.sparse.formats import FloatFormat
from nfg.runtime.arrays import Array, Floats, Ints


def sample_sequentially(compiled: CompiledGraph, vectors: Array, uniform_samples: Floats) -> Ints:
    """Draw each variable given those before it, for the single column of `vectors`.

    `uniform_samples` and the result have a row for each variable and a column for each sample.
    Samples that agree so far share one evaluation.
    """
    if compiled.factor.has_direct_sampler:
        inputs = compiled.apply_unary_tables(vectors, FloatFormat())[:, 0]
        return compiled.reorder_by_variable(compiled.factor.draw(inputs, uniform_samples))
    states = np.empty(uniform_samples.shape, np.int64)
    columns = np.zeros(uniform_samples.shape[1], np.int64)
    for variable, size in enumerate(compiled.graph.sizes.tolist() if len(columns) else ()):
        sums = compiled.compute_state_weights(vectors, variable).cumsum(0)[:, columns]
        states[variable] = (sums[:-1] <= uniform_samples[variable] * sums[-1]).sum(0)
        distinct, columns = np.unique(columns * size + states[variable], return_inverse=True)
        vectors = compiled.enumerate_assignments(vectors, [variable])[0][:, distinct]
    return states
