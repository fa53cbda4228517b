"""The entropy of a compiled graph, by complex-step differentiation or by enumeration."""

import contextlib
import math

import numpy as np

from nfg.engines.circuit.evidence import Enumeration, EvidenceVectors
from nfg.engines.results import compute_relative_weights, normalize_rows
from nfg.execution.sparse.formats import FloatFormat
from nfg.numeric.logarithms import compute_logarithms
from nfg.runtime.arrays import Array, Floats

COMPLEX_STEP = 2.0**-70
"""A weight w (1 + i `COMPLEX_STEP` ln w) carries its logarithm through a contraction."""


def encode_logarithms(weights: Array) -> Array:
    """Return 1 + i `COMPLEX_STEP` ln w for each w in `weights`, and 0 where w is 0."""
    is_nonzero = weights != 0
    return is_nonzero * (
        1 + 1j * COMPLEX_STEP * compute_logarithms(np.where(is_nonzero, weights, 1))
    )


def compute_entropy(evidence: EvidenceVectors) -> Floats:
    """Return the entropy of each row of `evidence`."""
    compiled = evidence.compiled
    if compiled.is_selective:
        evidence.query.check_possible(evidence.compute_log_partition() > -np.inf)
        with contextlib.suppress(FloatingPointError):
            return _compute_selective_entropy(evidence)
    log_weights = Enumeration(evidence, [*range(len(compiled.graph.sizes))]).log_weights
    evidence.query.check_possible((log_weights > -np.inf).any(1))
    probabilities = normalize_rows(compute_relative_weights(log_weights))
    return -(probabilities * np.log(np.where(probabilities, probabilities, 1))).sum(1)


def _compute_selective_entropy(evidence: EvidenceVectors) -> Floats:
    """Return the entropy of each row, by one run of the program.

    Raises:
        FloatingPointError: If a weight, or its product with the step, is outside float64's range.
    """
    compiled, number_format = evidence.compiled, FloatFormat()
    with np.errstate(under="raise", over="raise"):
        weights = number_format.convert_array(compiled.factor.weights)
        vectors = compiled.apply_unary_tables(evidence.vectors, number_format)
        program = compiled.program.replace_weights(weights * encode_logarithms(weights))
        vectors = vectors * encode_logarithms(vectors * 1.0)
    outputs = number_format.run_program(program, vectors)
    z = np.where(outputs.mantissa[0].real > 0, outputs.mantissa[0], 1)
    log_z = np.log(z.real) + outputs.exponent * math.log(2)
    return (log_z - z.imag / z.real / COMPLEX_STEP).clip(0)
