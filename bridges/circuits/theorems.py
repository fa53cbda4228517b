"""The checks that `nfg verify` runs on a circuit."""

import functools

import numpy as np

import circuits
from bridges.circuits.graphs import polynomial_values, to_nfg
from bridges.errors import as_input_errors
from bridges.internals import convert_to_scaled
from circuits import Circuit, Verdict
from circuits.circuit import QUOTIENT, Semantics
from circuits.semantics import BASES, HOMOGENEOUS
from nfg import NFGError, contract
from nfg.model.graph import sum_over_half_edges
from nfg.theorems import Check

SEMANTICS_CYCLE: tuple[Semantics, ...] = (
    "generating",
    "network",
    "likelihood",
    "signed-likelihood",
    "fourier-network",
    "fourier",
)
"""A cycle in which one elementary transformation relates each pair of neighbors."""
TOLERANCE = 1e-8


def check_properties(circuit: Circuit) -> dict[str, Verdict]:
    """Check the optional structural properties, which a valid `circuit` may lack."""
    return {
        "smooth": circuits.check_smooth(circuit),
        "decomposable": circuits.check_decomposable(circuit),
        "structured-decomposable": circuits.check_structured(circuit),
        "deterministic": circuits.check_deterministic(circuit),
    }


@as_input_errors()
def check_theorems(circuit: Circuit, seed: int) -> list[Check]:
    """Check multilinearity, and the twelve conversions between neighbors in `SEMANTICS_CYCLE`.

    Each converted polynomial is compared at a random point with its definition: the distribution
    contracted with the basis polynomials of its semantics.
    """
    if (circuit.kinds == QUOTIENT).any():
        circuit = circuits.convert(circuit, circuit.semantics)
    verdict = circuits.check_multilinear(circuit)
    error = None if verdict.holds is None else float(not verdict)
    checks = [Check("multilinearity", verdict.holds, error, verdict.reason)]
    if not verdict:
        return checks
    closed = sum_over_half_edges(to_nfg(circuit))
    coordinates = np.random.default_rng(seed).uniform(0.05, 0.45, len(circuit.sizes))
    convert_cached = functools.cache(functools.partial(circuits.convert, circuit))

    @as_input_errors()
    def compute_error(source: Semantics, target: Semantics) -> float:
        result = circuits.convert(convert_cached(source), target)
        powers = [x ** np.arange(size) for x, size in zip(coordinates, circuit.sizes, strict=True)]
        point = np.concatenate([[], *powers]) if target in HOMOGENEOUS else coordinates
        actual = convert_to_scaled(polynomial_values(result, point))
        vectors = (BASES[target].astype(float) @ x if len(x) == 2 else x for x in powers)
        likelihoods = dict(zip(circuit.variables, vectors, strict=True))
        expected = convert_to_scaled(contract(closed, likelihoods=likelihoods))
        shift = np.clip(actual.exponent - expected.exponent, -100, 100)
        return abs(actual.mantissa * 2.0**shift - expected.mantissa) / (abs(expected.mantissa) or 1)

    for pair in zip(SEMANTICS_CYCLE, SEMANTICS_CYCLE[1:] + SEMANTICS_CYCLE[:1], strict=True):
        for source, target in pair, pair[::-1]:
            try:
                error = float(compute_error(source, target))
                checks.append(Check(f"{source} to {target}", error < TOLERANCE, error, ""))
            except NFGError as reason:
                checks.append(Check(f"{source} to {target}", None, None, str(reason)))
    return checks
