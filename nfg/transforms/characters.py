"""Discrete Fourier transforms of stacks of flat tables, over products of alphabets."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from nfg.engines.results import convert_to_scaled
from nfg.errors import RangeError
from nfg.model.alphabets import Alphabet
from nfg.numeric import symbolic
from nfg.numeric.polynomial import Polynomial
from nfg.runtime import memory
from nfg.runtime.arrays import Array, Ints, make_object_array


def has_symbols(values: Array) -> bool:
    """Return whether any of `values`, or of their polynomial coefficients, is symbolic."""
    return values.dtype == object and any(
        symbolic.is_symbolic(coefficient)
        for value in values.flat
        for coefficient in Polynomial.of(value).coefficients.values()
    )


def transform_tables(
    tables: Array, alphabets: Sequence[Alphabet], is_inverted: Sequence[bool], is_symbolic: bool
) -> Array:
    """Return the transform of each row of `tables`.

    Args:
        tables: One flat table per row.
        alphabets: The alphabet of each axis of a table.
        is_inverted: Whether each axis absorbs a sign inverter.
        is_symbolic: Whether the roots of unity are SymPy's, or else floats.
    """
    is_binary = all(alphabet.is_binary for alphabet in alphabets)
    if not is_binary and tables.dtype == object and Polynomial in map(type, tables.flat):
        return _transform_polynomials(tables, alphabets, is_inverted, is_symbolic)
    if tables.dtype == np.int64 and abs(tables.astype(float)).sum(1).max() >= 2**62:
        tables = tables.astype(object)
    elif tables.dtype in (np.float32, np.complex64):
        tables = tables.astype(np.result_type(tables, float))
    with np.errstate(all="ignore"):
        result = _transform_axes(
            tables, alphabets, is_inverted, partial(_transform_cyclic_axis, is_symbolic)
        )
    if result.dtype.kind in "fc" and not np.isfinite(result).all():
        raise RangeError("the transform of a table is outside the range of float64")
    return result


def _transform_axes(
    tables: Array,
    alphabets: Sequence[Alphabet],
    is_inverted: Sequence[bool],
    transform_digit: Callable[[Array], Array],
) -> Array:
    """Apply `transform_digit` along each digit of each alphabet, as the middle of three axes."""
    shape, outer_count = tables.shape, len(tables)
    for alphabet, has_inverter in zip(alphabets, is_inverted, strict=True):
        leading_count = outer_count
        for modulus in alphabet.moduli:
            tables = transform_digit(tables.reshape(outer_count, modulus, -1))
            outer_count *= modulus
        if alphabet.polynomial or has_inverter:
            order = alphabet.frequencies()
            order = alphabet.negate(order) if has_inverter else order
            tables = tables.reshape(leading_count, alphabet.size, -1)[:, order]
    return tables.reshape(shape)


def _transform_cyclic_axis(is_symbolic: bool, tables: Array) -> Array:
    """Return the transform over a cyclic group, along the middle one of three axes."""
    if (size := tables.shape[1]) == 2:
        return np.stack([tables[:, 0] + tables[:, 1], tables[:, 0] - tables[:, 1]], 1)
    if not is_symbolic:
        floats = np.asarray(convert_to_scaled(tables)) if tables.dtype == object else tables
        return np.fft.ifft(floats.astype(complex), axis=1, norm="forward")
    import sympy

    roots = np.array([sympy.exp(2 * sympy.pi * sympy.I * k / size) for k in range(size)], object)
    return roots[np.outer(range(size), range(size)) % size] @ tables.astype(object)


def _transform_polynomials(
    tables: Array, alphabets: Sequence[Alphabet], is_inverted: Sequence[bool], is_symbolic: bool
) -> Array:
    """Transform the coefficients of each power, exactly if the results are rational."""
    terms = [Polynomial.of(value).coefficients for value in tables.flat]
    powers = sorted({0}.union(*terms))
    memory.check_memory(64.0 * len(powers) * tables.size, None)
    stack = make_object_array(term.get(power, 0) for power in powers for term in terms)
    stack = stack.reshape(-1, tables.shape[1])
    moduli = [modulus for alphabet in alphabets for modulus in alphabet.moduli]
    if set(map(type, stack.flat)) <= {int, Fraction} and _has_rational_transform(stack, moduli):
        stack = _transform_rationals(stack, alphabets, is_inverted, math.lcm(*moduli))
    else:
        stack = transform_tables(stack, alphabets, is_inverted, is_symbolic)
    columns = stack.reshape(len(powers), -1).T.tolist()
    polynomials = (Polynomial(dict(zip(powers, column, strict=True))) for column in columns)
    return make_object_array(polynomials).reshape(tables.shape)


def _list_units(order: int) -> Ints:
    return np.flatnonzero(np.gcd(np.arange(order), order) == 1)


def _has_rational_transform(tables: Array, moduli: list[int]) -> bool:
    """Return whether multiplying the argument by a unit, which conjugates the transform by an
    element of the Galois group, leaves each of `tables` unchanged."""
    digits = np.array(np.unravel_index(np.arange(tables.shape[1]), moduli))
    return all(
        (tables[:, np.ravel_multi_index(tuple(unit * digits), moduli, "wrap")] == tables).all()
        for unit in _list_units(math.lcm(*moduli))
    )


def _transform_rationals(
    tables: Array, alphabets: Sequence[Alphabet], is_inverted: Sequence[bool], order: int
) -> Array:
    """Return the exact transform of `tables`, which must be rational.

    Each entry is computed as its coefficients of the powers of an `order`-th root of unity. A
    rational number is the mean of its conjugates, and those of each power sum to an integer.
    """

    def transform_digit(array: Array) -> Array:
        size = array.shape[1]
        array = array.reshape(len(array), size, -1, order)
        shifts = np.outer(range(size), range(size)) * (order // size)
        rows = [sum(np.roll(array[:, x], row[x], -1) for x in range(size)) for row in shifts]
        return np.stack(rows, 1)

    memory.check_memory(64.0 * order * tables.size, None)
    cyclotomic = np.zeros((*tables.shape, order), object)
    cyclotomic[..., 0] = tables
    cyclotomic = _transform_axes(cyclotomic, alphabets, is_inverted, transform_digit)
    units = _list_units(order)
    traces = np.cos(2 * np.pi / order * np.outer(range(order), units)).sum(1).round().astype(int)
    means = (Fraction(total, len(units)) for total in (cyclotomic @ traces.astype(object)).flat)
    return make_object_array(int(x) if x.denominator == 1 else x for x in means).reshape(
        tables.shape
    )
