"""Queries on a source graph without rounding: modulo a prime, or in rational arithmetic.

A float is a rational number. The other weights of a source are the exponentials of log-weights, and
the roots of unity in the matrices of characters. Modulo a prime both have images that keep every
identity between them, so a true 0 is recognised at any size. In rational arithmetic they are
approximated, with as many bits as the cancellation requires.
"""

import contextlib
import dataclasses
import decimal
import functools
import math
import secrets
from collections.abc import Mapping
from fractions import Fraction
from typing import Protocol

import numpy as np

from nfg.engines.selection import contract_graph
from nfg.errors import TooLargeError
from nfg.inference.prepared import prepare
from nfg.inference.rounding import LinearQuery, convert_to_numpy, list_entry_types
from nfg.lowering.flattening import flatten_implicit_factors
from nfg.model.editing import append_factors, split_into_tables
from nfg.model.factors import DENSE, select_implicit_factors
from nfg.model.graph import NFG, sum_over_half_edges
from nfg.model.subgraphs import list_subgraphs, map_subgraphs
from nfg.numeric.complex_fraction import ComplexFraction
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import SUM_PRODUCT, Semiring
from nfg.runtime.arrays import Array, Floats, Ints, make_object_array

MAX_REAL_COST, MAX_COMPLEX_COST = 2e8, 2e6
"""Limits on operations times factors in rational arithmetic, whose numbers grow by each factor."""
PRECISION_BITS = 192, 1024, 8192
"""The successive precisions of exponentials and roots of unity."""
MAX_LOG_WEIGHT = 1e5
MODULUS_BITS = 43
"""Contractions modulo a number of this size run on the compiled kernels."""
MAX_ROOT_ORDER = 1 << 20

type ExactNumber = int | Fraction | ComplexFraction


class NumberField(Protocol):
    """A representation of the weights of a source."""

    def convert_number(self, number: complex | Fraction) -> ExactNumber: ...
    def compute_exponential(self, logarithm: Fraction) -> ExactNumber: ...
    def compute_root(self, power: int, order: int) -> ExactNumber: ...


class PrimeField:
    """The integers modulo a random prime p = `order` * q + 1, where q is prime too.

    exp(x) is g^x for an element g of order q. `order` must be a multiple of 4.
    """

    def __init__(self, order: int) -> None:
        self._order, limit = order, (1 << MODULUS_BITS - 1) // order
        while True:
            self._exponent_modulus = (limit + secrets.randbelow(limit)) | 1
            self.modulus = order * self._exponent_modulus + 1
            element = 2 + secrets.randbelow(self.modulus - 3)
            self._base = pow(element, order, self.modulus)
            self._root = pow(element, self._exponent_modulus, self.modulus)
            if _is_probable_prime(self._exponent_modulus) and _is_probable_prime(self.modulus):
                divisors = np.flatnonzero(order % np.arange(1, order) == 0) + 1
                if all(pow(self._root, x, self.modulus) != 1 for x in divisors.tolist()):
                    return

    def convert_number(self, number: complex | Fraction) -> int:
        real, imaginary = (_reduce_rational(x, self.modulus) for x in _split_number(number))
        return (real + (imaginary and imaginary * self.compute_root(1, 4))) % self.modulus

    def compute_exponential(self, logarithm: Fraction) -> int:
        return pow(self._base, _reduce_rational(logarithm, self._exponent_modulus), self.modulus)

    def compute_root(self, power: int, order: int) -> int:
        return pow(self._root, power * self._order // order, self.modulus)


def _is_probable_prime(number: int) -> bool:
    return all(pow(base, number // 2, number) in (1, number - 1) for base in (2, 3, 5, 7, 11, 13))


def _reduce_rational(number: Fraction, modulus: int) -> int:
    return number.numerator * pow(number.denominator, -1, modulus) % modulus


def _split_number(number: complex | Fraction) -> tuple[Fraction, Fraction]:
    return Fraction(number.real), Fraction(number.imag)


class RationalField:
    """Rational numbers. An irrational weight has a relative error of about 2^-`bit_count`."""

    def __init__(self, bit_count: int) -> None:
        self._bit_count = bit_count
        self.is_exact = True
        """Whether no weight has been approximated."""

    def convert_number(self, number: complex | Fraction) -> ExactNumber:
        real, imaginary = _split_number(number)
        return ComplexFraction(real, imaginary) if imaginary else real

    def compute_exponential(self, logarithm: Fraction) -> ExactNumber:
        if abs(logarithm) > MAX_LOG_WEIGHT:
            raise TooLargeError(f"the log-weight {float(logarithm)} exceeds {MAX_LOG_WEIGHT}")
        self.is_exact &= not logarithm
        context = decimal.Context(prec=self._bit_count // 3 + 8)
        return Fraction(context.exp(context.divide(logarithm.numerator, logarithm.denominator)))

    def compute_root(self, power: int, order: int) -> ExactNumber:
        if not 4 * power % order:
            return self.convert_number(1j ** (4 * power // order))
        self.is_exact = False
        return _list_roots(order, self._bit_count + 32)[power]


@functools.lru_cache(maxsize=8)
def _list_roots(order: int, bit_count: int) -> list[ComplexFraction]:
    """Return the powers of exp(2 pi i / `order`), by Newton's method in fixed point."""

    def round_number(number: ComplexFraction) -> ComplexFraction:
        scale = 1 << bit_count
        return ComplexFraction(*(Fraction(round(x * scale), scale) for x in _split_parts(number)))

    root = ComplexFraction.from_number(complex(np.exp(2j * np.pi / order)))
    for _ in range(bit_count.bit_length() - 3):
        powers = [ComplexFraction.from_number(1)]
        for _ in range(order):
            powers.append(round_number(powers[-1] * root))
        root = round_number(
            root * (powers.pop() * Fraction(-1, order) + Fraction(order + 1, order))
        )
    return powers


def _split_parts(number: ExactNumber) -> tuple[Fraction | int, Fraction | int]:
    return number.real, number.imag


def _find_roots(graph: NFG) -> tuple[Ints, Ints]:
    """Return k and n for each entry exp(2 pi i k / n) of a matrix of characters; n is 0 for others.

    Such a matrix is n by n, and all its entries are n-th roots of unity to within rounding.
    """
    values, starts, stops = graph.tables
    powers, orders = np.zeros((2, len(values)), np.int64)
    if not any(issubclass(x, complex) for x in list_entry_types(values)):
        return powers, orders
    for factor in np.flatnonzero((graph.kinds == DENSE) & (np.diff(graph.starts) == 2)).tolist():
        table = values[span := slice(starts[factor], stops[factor])]
        order = graph.sizes.item(graph.port_variables[graph.starts[factor]])
        if order > 2 and len(table) == order**2 and table[0] and 0.5 < abs(table).max() < 2:
            table = table.astype(complex)
            nearest = np.round(np.angle(table) * order / (2 * np.pi)).astype(np.int64) % order
            if abs(table - np.exp(2j * np.pi * nearest / order)).max() < 1e-14:
                powers[span], orders[span] = nearest, order
    return powers, orders


def _convert_array(values: Array, field: NumberField) -> Array:
    convert_number = functools.cache(field.convert_number)
    return make_object_array(map(convert_number, values.ravel().tolist())).reshape(values.shape)


def _convert_tables(graph: NFG, field: NumberField) -> NFG:
    """Return `graph` with its top-level tables as weights in `field`."""
    values = graph.tables.values
    if graph.is_logarithmic:
        sign = -1 if graph.entries == "costs" else 1
        exponentiate = functools.cache(lambda x: field.compute_exponential(Fraction(x)))
        logarithms = (sign * value.real for value in values.tolist())
        weights = make_object_array(0 if x == -math.inf else exponentiate(x) for x in logarithms)
    else:
        weights, (powers, orders) = _convert_array(values, field), _find_roots(graph)
        indices, compute_root = np.flatnonzero(orders), functools.cache(field.compute_root)
        roots = map(compute_root, powers[indices].tolist(), orders[indices].tolist())
        weights[indices] = make_object_array(roots)
    return dataclasses.replace(graph.with_values(weights), entries="weights")


def _flatten_exactly(graph: NFG) -> NFG:
    """Return `graph` with tables for its implicit factors, computed without rounding."""
    rules = dict(graph.rules)
    for index, factor in select_implicit_factors(graph.rules).items():
        if not factor.has_term_weights:
            if np.iscomplexobj(factor.weights):
                raise TooLargeError("a complex kernel has no exact table")
            rules[index] = factor.replace_weights(_convert_array(factor.weights, RationalField(0)))
    return flatten_implicit_factors(
        dataclasses.replace(graph, rules=rules), contract_graph=contract_graph, allow_tables=False
    )


class ExactEvaluator:
    """Runs queries on a source without rounding."""

    def __init__(self, graph: NFG) -> None:
        self._graph = graph
        orders = (np.unique(_find_roots(x)[1]).tolist() for x in list_subgraphs(graph))
        self._root_order = math.lcm(4, *filter(None, set[int]().union(*orders)))

    @classmethod
    def from_source(cls, source: NFG) -> "ExactEvaluator | None":
        """Return the evaluator of `source`, which has no `entry_errors`, or None if some factor
        cannot be tabulated without rounding."""
        with contextlib.suppress(TooLargeError):
            evaluator = cls(map_subgraphs(source, _flatten_exactly))
            return evaluator if evaluator._root_order <= MAX_ROOT_ORDER else None
        return None

    def _convert_graph(self, field: NumberField) -> NFG:
        return map_subgraphs(self._graph, functools.partial(_convert_tables, field=field))

    def find_zeros(self, query: LinearQuery) -> Array:
        """Return whether each entry of the result of `query` is exactly 0."""
        field = PrimeField(self._root_order)
        return np.asarray(_run_in_field(self._convert_graph(field), query, field) == 0)

    def is_support_within(self, masked: NFG, query: LinearQuery) -> bool:
        """Return whether each configuration of nonzero weight is allowed by the tables of `masked`.

        Those are 0 or 1, on the same variables. A random weight for each state keeps the
        configurations from cancelling.
        """
        field, sizes = PrimeField(self._root_order), self._graph.sizes
        vectors = np.random.default_rng().integers(field.modulus, size=sizes.sum())
        ranks, tables = np.ones_like(sizes), split_into_tables(vectors, sizes)
        graph = append_factors(self._convert_graph(field), ranks, np.arange(len(sizes)), tables)
        is_dense, ranks = masked.kinds == DENSE, np.diff(masked.starts)
        variables = masked.port_variables[is_dense.repeat(ranks)]
        masks = masked.tables.select_tensors(np.flatnonzero(is_dense))
        restricted = append_factors(graph, ranks[is_dense], variables, masks)
        return np.array_equal(
            _run_in_field(graph, query, field), _run_in_field(restricted, query, field)
        )

    def compute_entries(self, query: LinearQuery, log_moduli: Floats) -> Scaled | None:
        """Return the entries of the result of `query`, or None if the graph is too large.

        `log_moduli` has the logarithm of the sum of the moduli of the terms of each entry, or -inf
        for one whose value is not needed.
        """
        subgraphs = list_subgraphs(self._graph)
        types = set[type]().union(*(list_entry_types(x.tables.values) for x in subgraphs))
        is_complex = any(issubclass(x, complex | np.complexfloating) for x in types)
        with contextlib.suppress(TooLargeError):
            operation_count = prepare(self._graph, seconds=0).plan.operations
            if not query.is_closed:
                operation_count *= log_moduli.size
            cost = operation_count * sum(len(subgraph.kinds) for subgraph in subgraphs)
            for bit_count in PRECISION_BITS:
                limit = MAX_COMPLEX_COST if is_complex else MAX_REAL_COST
                if cost * bit_count / PRECISION_BITS[0] > limit:
                    break
                field = RationalField(bit_count)
                entries = _round_entries(_run_in_field(self._convert_graph(field), query, field))
                log_errors = log_moduli - (bit_count - 80) * math.log(2)
                if field.is_exact or np.all(log_errors <= entries.log_abs()):
                    return entries
        return None


def _run_in_field(graph: NFG, query: LinearQuery, field: NumberField) -> Array:
    """Return the entries of the result of `query` on `graph`, whose tables are in `field`."""
    if isinstance(vectors := query.likelihoods, Mapping):
        vectors = {x: _convert_array(convert_to_numpy(y), field) for x, y in vectors.items()}
        query = dataclasses.replace(query, likelihoods=vectors)
    graph = sum_over_half_edges(graph) if query.is_closed else graph
    if not isinstance(field, PrimeField):
        return np.asarray(query.list_entries(query.run_query(graph, SUM_PRODUCT)), object)
    result = query.run_query(graph, Semiring.modulo(field.modulus))
    return np.asarray(np.asarray(query.list_entries(result)) % field.modulus)


def _round_entries(entries: Array) -> Scaled:
    parts = np.array([*map(_split_parts, entries.flat)], object).reshape(*entries.shape, 2)
    real, imaginary = Scaled.of(parts[..., 0]), Scaled.of(parts[..., 1])
    return real.plus(imaginary.times(Scaled.of(1j))) if np.any(imaginary.mantissa) else real
