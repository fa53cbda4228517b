"""Integers and fractions of any size, on the floating-point kernels.

A result that may exceed 2^53 is computed modulo several coprime numbers, and reconstructed by the
Chinese remainder theorem. Python's integers are used instead where they are predicted to be faster.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from nfg.backends.array_api.backend import OBJECT_BYTES
from nfg.execution.contraction import Contraction
from nfg.execution.forward import contract_floats, contract_modular, contract_objects
from nfg.execution.slicing.selection import check_run_time
from nfg.numeric.aliases import ContractionResult, Entry
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import SUM_PRODUCT, Semiring
from nfg.numeric.tables import Tables
from nfg.runtime import jit
from nfg.runtime.arrays import Array, make_object_array
from nfg.runtime.progress import ProgressBar
from nfg.runtime.threads import get_thread_count, run_in_parallel

MAX_EXACT_INTEGER = 2.0**53
"""float64 represents every integer below this."""
MODULUS_BITS = 44
"""The kernels add up to 129 residues before they reduce them, and that sum must be exact."""


def get_max_magnitude(values: Array) -> Entry:
    """Return the largest magnitude of the real `values` as a Python number, which cannot wrap."""
    smallest, largest = (f(initial=0, keepdims=True).item() for f in (values.min, values.max))
    return max(-smallest, largest)


def are_sums_exact(values: Array, term_count: int) -> bool:
    """Return whether float64 represents every sum of `term_count` of the integers `values`."""
    return get_max_magnitude(values) * term_count < MAX_EXACT_INTEGER


def contract_integers(
    contraction: Contraction, tables: Tables, semiring: Semiring
) -> ContractionResult:
    """Contract integers exactly: in float64 if no relevant value can reach 2^53."""
    values = tables.values
    fits_float = get_max_magnitude(values) < 2**1000
    floats = tables._replace(values=values.astype(np.float64)) if fits_float else None
    if floats and semiring.scales:
        bound = contract_floats(contraction, floats._replace(values=abs(floats.values)), semiring)
        if not isinstance(bound, Scaled) and np.asarray(bound).max() < MAX_EXACT_INTEGER:
            result = contract_floats(contraction, floats, semiring) if values.min() < 0 else bound
            return np.asarray(result, np.int64)[()]
    elif floats and are_sums_exact(values, len(tables.starts)):
        result = contract_floats(contraction, floats, semiring)
        return np.asarray(result, np.int64)[()] if np.isfinite(np.asarray(result)).all() else result
    if semiring is SUM_PRODUCT:
        bit_count = _count_bits(bound) if floats else bound_result_bits(contraction, tables)
        return narrow_integers(compute_integer_value(contraction, tables, bit_count))
    return narrow_integers(contract_objects(contraction, tables, semiring))


def contract_fractions(contraction: Contraction, tables: Tables) -> ContractionResult:
    """Compute a sum of products of fractions as one of integers."""
    integers, denominator = clear_denominators(tables.select_tensors(slice(None)))
    numerators = np.asarray(contract_integers(contraction, integers, SUM_PRODUCT)).astype(object)
    return np.frompyfunc(Fraction, 2, 1)(numerators, denominator)


def contract_modulo(
    contraction: Contraction, tables: Tables, semiring: Semiring
) -> ContractionResult:
    """Return the non-negative residues of a sum of products of integers."""
    values, modulus = tables.values, semiring.modulus
    if values.dtype != np.int64 or modulus >= 2**63:
        values = make_object_array(map(int, values))
    tables = tables._replace(values=values % modulus)
    if modulus < 2**MODULUS_BITS and contraction.needs_jit:
        return compute_residues(contraction, tables, modulus)[()]
    return narrow_integers(contract_objects(contraction, tables, semiring))


def narrow_integers(integers: ContractionResult) -> Array | Entry:
    """Return `integers` as int64 if all of them fit."""
    fits_int64 = np.all(abs(np.asarray(integers, object)) < 2**63)
    return np.asarray(integers, np.int64)[()] if fits_int64 else integers


def clear_denominators(tables: Tables) -> tuple[Tables, int]:
    """Scale each of the contiguous `tables` to integers; also return the product of the scales."""
    ratios = [value.as_integer_ratio() for value in tables.values.tolist()]
    integers, scales = [], []
    for start, stop in zip(tables.starts.tolist(), tables.stops.tolist(), strict=True):
        scales.append(scale := math.lcm(*(denominator for _, denominator in ratios[start:stop])))
        integers += [
            numerator * (scale // denominator) for numerator, denominator in ratios[start:stop]
        ]
    return tables._replace(values=make_object_array(integers)), math.prod(scales)


def bound_result_bits(contraction: Contraction, tables: Tables) -> int:
    """Return an upper bound on the bit length of a sum of products of the integer `tables`."""
    values: Array = abs(tables.values.astype(object))
    if values.max() < 2**1000:
        floats = tables._replace(values=values.astype(np.float64))
        return _count_bits(contract_floats(contraction, floats, SUM_PRODUCT))
    ranges = zip(tables.starts, tables.stops, strict=True)
    product_bits = sum(values[start:stop].max().bit_length() for start, stop in ranges)
    return bound_term_count_bits(contraction) + product_bits


def bound_term_count_bits(contraction: Contraction) -> int:
    """Return an upper bound on the bit length of the number of terms of `contraction`."""
    network = contraction.squeezed
    return 1 + int(np.log2(network.sizes[np.unique(network.labels)]).sum() * (1 + 1e-12))


def _count_bits(bound: ContractionResult) -> int:
    return int(Scaled.of(bound).exponent.max()) + 1


def compute_integer_value(
    contraction: Contraction, tables: Tables, bit_count: int, low_bit_count: int | None = None
) -> ContractionResult:
    """Return a sum of products of integers, which has at most `bit_count` bits.

    With `low_bit_count`, only that many low bits of the result need be right.
    """
    tree, values, modulus_count = contraction.tree, tables.values, bit_count // MODULUS_BITS + 1
    kept_bits = bit_count if low_bit_count is None else min(bit_count, low_bit_count)
    modulus_seconds = 3 * tree.seconds + 4e-5 + 5e-9 * len(values) + 1e-8 * modulus_count
    modular_seconds = modulus_count * modulus_seconds + (not jit.is_active()) * jit.LOAD_SECONDS
    is_faster = _predict_object_seconds(contraction, kept_bits) < modular_seconds
    if is_faster and contraction.can_run_in_numpy(OBJECT_BYTES + kept_bits / 15):
        mask, semiring = (1 << kept_bits) - 1, SUM_PRODUCT
        if kept_bits < bit_count:
            semiring = Semiring("low bits", np.add, lambda x, y: x * y & mask, 0, 1)
        return contract_objects(contraction, tables, semiring, kept_bits / 15)

    if get_max_magnitude(values) < 2 ** (MODULUS_BITS - 1):
        floats = tables._replace(values=values.astype(np.float64))
        compute = functools.partial(compute_residues, contraction, floats)
        return reconstruct_integers(contraction, bit_count, compute)
    distinct: dict[int, int] = {}
    indices = np.array([distinct.setdefault(value, len(distinct)) for value in values.tolist()])

    def reduce_and_contract(modulus: int) -> Array:
        residues = np.array([value % modulus for value in distinct], np.float64)[indices]
        return compute_residues(contraction, tables._replace(values=residues), modulus)

    return reconstruct_integers(contraction, bit_count, reduce_and_contract)


def _predict_object_seconds(contraction: Contraction, bit_count: int) -> float:
    operations = contraction.tree.total_operations
    return 2e-5 * contraction.network.tensor_count + operations * (6e-8 + 3e-11 * bit_count)


def compute_residues(contraction: Contraction, tables: Tables, modulus: int) -> Array:
    """Return the result modulo `modulus`, for entries that are below 2^44 in magnitude."""
    floats = tables._replace(values=tables.values.astype(np.float64, copy=False))
    return np.asarray(
        np.asarray(contract_modular(contraction, floats, modulus), np.int64) % modulus
    )


def reconstruct_integers(
    contraction: Contraction, bit_count: int, compute: Callable[[int], Array]
) -> Array | Entry:
    """Return the signed integers of at most `bit_count` bits whose residues `compute` returns."""
    moduli = _list_coprime_moduli(int((bit_count + 1) / (MODULUS_BITS - 0.01)) + 1)
    check_run_time(contraction, len(moduli), slowdown=3)
    is_small = contraction.peak_entries < 1 << 20 and contraction.allows_threads()
    group_size = 4 * get_thread_count() if is_small and contraction.tree.seconds > 5e-5 else 1
    total: Entry = 0
    product, residues = 1, dict[int, Array]()
    with ProgressBar("contracting") as progress:
        for start in range(0, len(moduli), group_size):
            group = moduli[start : start + group_size]
            run_in_parallel(lambda modulus: residues.update({modulus: compute(modulus)}), group)
            while residues:
                modulus, residue = residues.popitem()
                digit = (residue.astype(object) - total % modulus) * pow(product, -1, modulus)
                total, product = total + product * (digit % modulus), product * modulus
            progress.report_progress(start / len(moduli))
    return (total + product // 2) % product - product // 2


def _list_coprime_moduli(modulus_count: int) -> Sequence[int]:
    width = 64
    while len(moduli := _sieve_moduli(width)) < modulus_count:
        width *= 2
    return moduli[:modulus_count]


@functools.cache
def _sieve_moduli(width: int) -> list[int]:
    """Return those of the `width` integers below 2^44 that have no factor below `width`.

    A common factor of two would divide their difference, so they are coprime.
    """
    start, is_candidate = 2**MODULUS_BITS - width, np.ones(width, bool)
    for factor in range(2, width):
        is_candidate[-start % factor :: factor] = False
    return (start + np.flatnonzero(is_candidate)).tolist()
