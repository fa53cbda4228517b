"""`verify`: choosing the test by the type of the entries and the size of the result."""

import cmath
import math
import numbers
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nfg.engines.results import convert_to_scaled
from nfg.errors import InputError, TooLargeError
from nfg.model.graph import NFG
from nfg.numeric import symbolic
from nfg.numeric.aliases import Entry
from nfg.numeric.polynomial import Polynomial
from nfg.runtime import memory
from nfg.runtime.arrays import make_object_array
from nfg.runtime.deadline import enforce_time_limit
from nfg.verification import floats, projections
from nfg.verification.comparison import (
    Comparison,
    compare_exact_logarithms,
    compare_exactly,
    compare_numerically,
)
from nfg.verification.mixed import compare_mixed
from nfg.verification.projections import Shape
from nfg.verification.report import ComparisonResult, Report, select_worst
from nfg.verification.sides import (
    align_sides,
    has_expressions,
    has_logarithms,
    iterate_values,
    normalize_entry,
)

MAX_MACHINE_ENTRIES = 1 << 28
MAX_RATIONAL_ENTRIES = 1 << 22
MAX_SYMBOLIC_ENTRIES = 1 << 16
"""The default `most_entries` for floats and int64, for other exact numbers, and for expressions."""
BYTES_PER_ENTRY = 256
"""For a numerical comparison: complex results, terms and perturbed results, with exponents."""

type Compare = Callable[[Comparison], ComparisonResult]
type States = dict[Hashable, int]


@enforce_time_limit
def verify(
    left: NFG | ArrayLike | Entry,
    right: NFG | ArrayLike | Entry,
    scale: Entry = 1,
    *,
    tolerance: float | None = None,
    most_entries: int | None = None,
    seed: int = 0,
    is_entrywise: bool = True,
) -> Report:
    """Test whether the Z of `left` equals `scale` times the Z of `right`.

    Integer, rational and symbolic entries are compared exactly, for all values of the symbols that
    their assumptions allow. Floats may differ by `tolerance` times the magnitude of the terms,
    which is Z with the modulus of every entry. Thus two different tiny values fail, and sides that
    cancel to 0 pass. Where terms cancel, the difference must also be comparable to the change in
    each side when every entry is perturbed by `tolerance`.

    Args:
        left: A graph, a sum of graphs, an array or a number; 0 fits any shape. A graph of
            log-weights or costs is compared by its weights.
        right: The same for the other side. Half-edges are matched by name, or in order if the two
            sides have no name in common.
        scale: A number, a `Polynomial` or a SymPy expression.
        tolerance: The relative tolerance for floats. The default allows only for rounding.
        most_entries: If Z has more entries, the half-edges are closed with random vectors. With
            floats that can miss a difference, so it confirms an identity only if this is passed.
        seed: The seed for those vectors, and for the values of symbols.
        is_entrywise: Whether `tolerance` is relative to the terms of each entry, instead of those
            of the largest entry.

    Returns:
        The verdict, and whether it rests on a proof, a probabilistic test or a numerical check.

    Raises:
        InputError: The half-edges do not match, an entry is non-commutative or not finite, or an
            option is out of range.
        TooLargeError: A contraction exceeds the memory or time limit.

    Examples:
        >>> a, b = ([[1, 2], [3, 4]], "ij"), ([[0, 1], [1, 1]], "jk")
        >>> verify(NFG.from_factors([a, b], "ik"), [[2, 3], [4, 7]])
        <Report: holds, exactly>
        >>> verify(NFG.from_factors([a, b], "ki"), [[2, 3], [4, 7]])
        <Report: fails, the sides differ by 1, at {'k': 0, 'i': 1}>
    """
    sides = align_sides(left, right)
    scale = scale.item() if isinstance(scale, np.generic) else scale
    _check_options(scale, tolerance, most_entries)
    seed = seed if type(seed) is int else int(np.random.default_rng(seed).integers(1 << 62))
    comparison = Comparison(sides, normalize_entry(scale), tolerance, is_entrywise, seed)
    sizes = sides[0].sizes[sides[0].external_variables].tolist()
    shape, entry_count = dict(zip(sides[0].external, sizes, strict=True)), math.prod(sizes)
    if entry_count == 0:  # There is no entry in which the sides could differ.
        left, right = comparison.contract_sides()
        return Report("holds", left, right, scale, 0, None, 0.0, True, False)

    compare, where = _select_test(comparison), None
    if most_entries is None and entry_count <= MAX_SYMBOLIC_ENTRIES:
        outcome, where = _compare_entries(comparison, compare, shape)
    elif entry_count <= (
        _choose_entry_limit(comparison, compare, shape) if most_entries is None else most_entries
    ):
        try:
            outcome, where = _compare_entries(comparison, compare, shape)
        except TooLargeError:  # A graph can be much cheaper to contract once it is closed.
            outcome, where = _compare_closed(comparison, compare, shape, is_requested=False)
    else:
        outcome, where = _compare_closed(comparison, compare, shape, most_entries is not None)

    if outcome.verdict == "holds" and outcome.method == "numerical":
        # A transform's cancelling terms widen the tolerance, so that any small number would pass.
        graphs = [side for side in (left, right) if isinstance(side, NFG)]
        if len(graphs) == 1 and (source := next(iter(graphs[0].untransformed), None)):
            left, right = (source if side is graphs[0] else side for side in (left, right))
            report = verify(
                left,
                right,
                scale,
                tolerance=tolerance,
                most_entries=most_entries,
                seed=seed,
                is_entrywise=is_entrywise,
            )
            if report.verdict == "fails":
                return report

    is_exact = compare is compare_exactly and outcome.tolerance == 0
    is_exact |= compare is compare_exact_logarithms and outcome.method != "numerical"
    fields = outcome._asdict()
    del fields["flat_index"]
    is_exact &= outcome.verdict != "undecided"
    return Report(**fields, scale=scale, where=where, is_exact=is_exact, is_random=where is None)


def _check_options(scale: Entry, tolerance: object, most_entries: object) -> None:
    is_float = isinstance(scale, float | complex)
    if not (cmath.isfinite(scale) if is_float else symbolic.is_sum_product_entry(scale)):
        raise InputError(f"scale must be a finite number or a symbolic expression, got {scale!r}")
    if symbolic.is_noncommutative(scale):
        raise InputError(f"scale must be commutative, but {scale} is non-commutative")
    if tolerance is not None and not (
        isinstance(tolerance, numbers.Real) and 0 <= float(tolerance) < 1
    ):
        raise InputError(f"tolerance must be in [0, 1), got {tolerance!r}")
    if most_entries is not None and not (
        isinstance(most_entries, numbers.Real) and not most_entries < 0
    ):
        raise InputError(f"most_entries must be a non-negative number, got {most_entries!r}")


def _is_symbolic(comparison: Comparison) -> bool:
    scale = comparison.scale
    is_scale_symbolic = isinstance(scale, Polynomial) or symbolic.is_symbolic(scale)
    return is_scale_symbolic or has_expressions(comparison.sides)


def _select_test(comparison: Comparison) -> Compare:
    arrays = [make_object_array([comparison.scale])]
    for values, entries in iterate_values(comparison.sides):
        arrays.append(values if entries == "weights" else values[abs(values) != math.inf])
    is_rounded, is_logarithmic = symbolic.has_floats(arrays), has_logarithms(comparison.sides)
    if not is_rounded and not is_logarithmic:
        return compare_exactly
    if _is_symbolic(comparison):
        return compare_mixed
    return compare_numerically if is_rounded else compare_exact_logarithms


def _choose_entry_limit(comparison: Comparison, compare: Compare, shape: Shape) -> int:
    """Return the limit on entries to enumerate, which is at least the size of the inputs."""
    limit = MAX_MACHINE_ENTRIES
    arrays = [values for values, _ in iterate_values(comparison.sides)]
    if _is_symbolic(comparison):
        limit = MAX_SYMBOLIC_ENTRIES
    elif compare is compare_exactly:
        limit = MAX_RATIONAL_ENTRIES
        is_int64 = isinstance(comparison.scale, int) and all(x.dtype == np.int64 for x in arrays)
        if is_int64 and limit < math.prod(shape.values()) <= MAX_MACHINE_ENTRIES:
            ones = {name: np.ones(size) for name, size in shape.items()}
            totals = replace(comparison, closures=(ones,)).contract_sides(floats.compute_moduli)
            if all(convert_to_scaled(total).exponent < 53 for total in totals):
                limit = MAX_MACHINE_ENTRIES
    return max(limit, sum(map(len, arrays)))


def _compare_entries(
    comparison: Comparison, compare: Compare, shape: Shape
) -> tuple[ComparisonResult, States]:
    """Compare every entry, in blocks over the leading half-edges if memory requires."""
    names, sizes = list(shape), list(shape.values())
    block_size = (
        memory.compute_memory_budget(BYTES_PER_ENTRY * math.prod(sizes), None) / BYTES_PER_ENTRY
    )
    fixed_count = 0
    while (
        comparison.is_entrywise
        and math.prod(sizes[fixed_count:]) > block_size
        and fixed_count < len(sizes) - 1
    ):
        fixed_count += 1
    worst: ComparisonResult | None = None
    for block_index, prefix in enumerate(np.ndindex(*sizes[:fixed_count])):
        vectors = projections.create_indicators(shape, dict(zip(names, prefix, strict=False)))
        outcome = compare(replace(comparison, closures=(vectors,)))
        offset = block_index * math.prod(sizes[fixed_count:])
        outcome = outcome._replace(flat_index=offset + outcome.flat_index)
        worst = select_worst([worst, outcome]) if worst else outcome
    assert worst is not None
    if fixed_count:
        note = f"in {math.prod(sizes[:fixed_count]):,} blocks"
        worst = worst._replace(note=", ".join(filter(None, [worst.note, note])))
    states = map(int, np.unravel_index(worst.flat_index, sizes))
    return worst, dict(zip(names, states, strict=True))


def _compare_closed(
    comparison: Comparison, compare: Compare, shape: Shape, is_requested: bool
) -> tuple[ComparisonResult, States | None]:
    """Compare the sides with their half-edges closed by random vectors."""
    closures = projections.create_random_closures(shape, comparison.seed)
    comparison = replace(comparison, closures=closures)
    outcome = compare(comparison)
    if outcome.verdict != "holds":
        return outcome, None
    if outcome.method != "numerical":
        probability = outcome.error_probability + projections.bound_error_probability(shape)
        return outcome._replace(method="probabilistic", error_probability=probability), None
    if compare is compare_exactly:  # Hundreds of digits resolve a difference in any one entry.
        return outcome, None
    if result := projections.refine_projection(comparison, shape):
        refined, states = result
        if refined.verdict == "fails":
            return refined, states
        return refined._replace(left=outcome.left, right=outcome.right), None
    note = "which can miss a difference in a small fraction of the entries"
    if is_requested:
        return outcome._replace(note=note), None
    note += "; pass most_entries= to accept that, or to enumerate them"
    return outcome._replace(verdict="undecided", note=note), None
