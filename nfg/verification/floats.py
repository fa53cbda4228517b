"""Comparing rounded results, relative to the magnitude of their terms."""

import contextlib
from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np

from nfg.model.graph import NFG
from nfg.model.subgraphs import list_subgraphs
from nfg.numeric.aliases import Entry
from nfg.numeric.scaled import Scaled
from nfg.runtime.arrays import Array, make_object_array
from nfg.verification.report import ComparisonResult, VerdictName, select_worst
from nfg.verification.sides import iterate_values

PERTURBATION_COUNT = 3
"""The number of times that the sides are computed again with randomly perturbed entries."""
CANCELLATION_TOLERANCE = 1e-6
"""A value that is certainly nonzero is confirmed only by agreement to this relative error."""
CHUNK_SIZE = 1 << 13
"""The number of entries that are compared at a time."""

type Pair = list[Entry]
"""The results of the left and the right side: numbers, arrays or `Scaled`."""


def compute_moduli(values: Array, entries: str) -> Array:
    """Return the absolute values of weights. Log-weights and costs are unchanged."""
    if entries != "weights":
        return values
    return abs(values.astype(float) if values.dtype == np.int64 else values)


def perturb_values(
    rng: np.random.Generator, deviation: float, values: Array, entries: str
) -> Array:
    """Change each weight at random, with a relative standard deviation of `deviation`."""
    changes = deviation * rng.normal(size=len(values))
    if values.dtype == object and entries == "weights":
        return values * make_object_array(1 + Fraction(x) for x in changes)
    perturbed = values * (1 + changes) if entries == "weights" else values + changes
    return perturbed if values.dtype == np.int64 else perturbed.astype(values.dtype)


def estimate_rounding(sides: list[NFG]) -> float:
    """Bound the relative error of one term: a few roundings for each factor and variable."""
    parts = [part for side in sides for part in list_subgraphs(side)]
    rounding_count = sum(len(part.kinds) + len(part.sizes) for part in parts)
    for part in parts:
        if part.is_logarithmic:  # Rounding a logarithm scales its weight.
            logs = abs(part.tables.values.astype(float))
            rounding_count += logs[logs < 1e4].max(initial=0) * len(part.kinds)
    if any(values.dtype in (np.float32, np.complex64) for values, _ in iterate_values(sides)):
        return float((16 + rounding_count) * 2.0**-23)
    return float((1024 + 4 * rounding_count) * 2.0**-52)


def compare_floats(
    results: Pair,
    terms: Pair,
    compute_perturbed: Callable[[], Pair],
    scale: Entry,
    tolerance: float,
    is_entrywise: bool,
) -> ComparisonResult:
    """Compare `results[0]` with `scale * results[1]`.

    `terms`, the results for the moduli of all entries, bound the effect of rounding. Where terms
    cancel that bound is too loose, so `compute_perturbed` measures the actual sensitivity.
    """
    unperturbed = [*map(_flatten_result, [*results, *terms])]
    size = unperturbed[0].shape[0]
    chunk_size = CHUNK_SIZE if is_entrywise else size

    @cache
    def get_trials() -> list[Entry]:
        return [_flatten_result(x) for _ in range(PERTURBATION_COUNT) for x in compute_perturbed()]

    def pool_sizes(sizes: Array) -> Array:
        return sizes if is_entrywise else np.broadcast_to(sizes.max(-1)[..., None], sizes.shape)

    def compare_chunk(chunk: slice) -> ComparisonResult:
        def create_result(verdict: VerdictName, index: np.intp, note: str = "") -> ComparisonResult:
            error, flat_index = float(errors[index]), chunk.start + int(index)
            return ComparisonResult(verdict, "numerical", error, flat_index, tolerance, note=note)

        sides, moduli = _rescale_pairs([x[chunk] for x in unperturbed], scale, is_entrywise)
        difference, magnitude = abs(sides[0] - sides[1]), abs(sides)
        term_sizes = pool_sizes(np.maximum(abs(moduli), magnitude).sum(0))
        errors = difference / np.where(term_sizes, term_sizes, 1)
        if not (errors <= tolerance).all():
            return create_result("fails", errors.argmax())
        if (difference > tolerance * pool_sizes(magnitude.sum(0))).any():
            arrays = [x[chunk] for x in unperturbed + get_trials()]
            sides, _, *trials = _rescale_pairs(arrays, scale, is_entrywise)
            difference, magnitude = abs(sides[0] - sides[1]), abs(sides)
            noise = pool_sizes(abs(trials - sides).max(0))
            is_different = difference > 10 * noise.sum(0) + tolerance * pool_sizes(magnitude.sum(0))
            if is_different.any():
                return create_result("fails", is_different.argmax())
            is_lost = (
                (CANCELLATION_TOLERANCE * magnitude > noise)
                & (difference > CANCELLATION_TOLERANCE * magnitude)
            ).any(0)
            if is_lost.any():
                note = "one side has lost its first six digits to cancellation"
                return create_result("undecided", is_lost.argmax(), note)
        return create_result("holds", errors.argmax())

    starts = range(0, size, chunk_size)
    return select_worst([compare_chunk(slice(start, start + chunk_size)) for start in starts])


def _flatten_result(result: Entry) -> Entry:
    if isinstance(result, Scaled):
        exponents = np.broadcast_to(result.exponent, result.shape)
        return Scaled(np.ravel(result.mantissa), np.ravel(exponents))
    return np.ravel(result)


def _rescale_pairs(arrays: list[Entry], scale: Entry, is_entrywise: bool) -> Array:
    """Stack alternating left and right arrays as floats of the shape (pairs, 2, entries).

    The right ones are multiplied by `scale`, and all by a power of two that keeps them in range.
    """
    if not any(isinstance(x, Scaled) or x.dtype == object for x in arrays):
        with contextlib.suppress(ArithmeticError), np.errstate(all="raise"):
            factor = Scaled.of(scale).__array__()
            floats = np.array(arrays, np.result_type(factor, *arrays))
            floats[1::2] *= factor
            floats *= 2.0**-8  # Headroom for the sums and products of the comparison.
            return floats.reshape(len(arrays) // 2, 2, -1)
    parts = [Scaled.of(x) for x in arrays]
    parts[1::2] = [x.times(Scaled.of(scale)) for x in parts[1::2]]
    floats = Scaled.stack(parts).relative(0 if is_entrywise else None)
    return floats.reshape(len(arrays) // 2, 2, -1)
