"""The minimum cost and the number of configurations that attain it."""

import math

import numpy as np

from nfg.execution.contraction import Contraction
from nfg.execution.exact import integers
from nfg.execution.forward import contract_modular, contract_objects
from nfg.numeric.aliases import Entry
from nfg.numeric.semirings import Optimum, make_min_count_semiring
from nfg.numeric.tables import FLOAT_DTYPES, Tables
from nfg.runtime.arrays import Array, make_object_array


def has_exact_values(values: Array) -> bool:
    """Return whether every float in `values` is infinite or an exactly representable integer.

    A list of integers becomes floats if it holds an infinity.
    """
    if values.dtype == object:
        values = np.array([x for x in values.flat if isinstance(x, float)])
    if values.dtype.kind != "f":
        return True
    limit = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    return all(
        ((np.floor(subset) == subset) & ((abs(subset) <= limit) | np.isinf(subset))).all()
        for subset in (values.flat[:: 1 + values.size // 64], values)  # A sample fails sooner.
    )


def count_minima(
    contraction: Contraction,
    costs: Tables,
    tolerances: tuple[float, float] = (0.0, 0.0),
    *,
    count_limit: float = math.inf,
) -> tuple[Array, Array]:
    """Return the minimum cost and its multiplicity for each entry of the result.

    Costs tie within the relative and absolute `tolerances`. Counts saturate at `count_limit`.
    """
    values, is_finite = costs.values, costs.values != np.inf
    fits_float64 = values.dtype in FLOAT_DTYPES or (
        values.dtype != object and integers.are_sums_exact(values, len(costs.starts))
    )
    if not contraction.needs_jit or not fits_float64:
        if values.dtype == object:  # Python cannot add infinity to an integer above 1e308.
            bound = 2 * len(costs.starts) * integers.get_max_magnitude(values[is_finite]) + 1
            values = np.where(is_finite, values, make_object_array([bound]))
        pairs = make_object_array(map(Optimum, values.tolist(), is_finite.astype(int).tolist()))
        optima: Entry = contract_objects(
            contraction, costs._replace(values=pairs), make_min_count_semiring(tolerances)
        )
        optima = (
            optima if isinstance(optima, np.ndarray) else make_object_array([optima]).reshape(())
        )
        parts = np.frompyfunc(lambda x: (x.cost, min(x.optima, count_limit)), 1, 2)(optima)
        return np.asarray(parts[0], object), np.asarray(parts[1], object)

    def count_modulo(modulus: int) -> Array:
        return sum_over_minima(contraction, costs, is_finite, modulus, tolerances).imag.astype(
            np.int64
        )

    minima = sum_over_minima(contraction, costs, is_finite, 0, tolerances)
    counts = np.where(minima.real < np.inf, np.fmin(minima.imag, count_limit), 0)
    if not counts.max() < integers.MAX_EXACT_INTEGER:
        bit_count = integers.bound_term_count_bits(contraction)
        if np.isfinite(counts).all():
            bit_count = math.frexp(counts.max())[1] + 1
        counts = integers.reconstruct_integers(contraction, bit_count, count_modulo)
    return minima.real, np.asarray(counts, object)


def sum_over_minima(
    contraction: Contraction,
    costs: Tables,
    factors: Array,
    modulus: int,
    tolerances: tuple[float, float],
) -> Array:
    """Return the minimum costs as the real parts of a complex array.

    Each imaginary part is the sum of the products of `factors` over the optimal configurations,
    reduced modulo `modulus` unless that is 0.
    """
    pairs = costs._replace(values=costs.values + 1j * factors)
    return np.asarray(contract_modular(contraction, pairs, modulus, tolerances))
