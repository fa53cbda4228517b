"""Expansion of each node as a truncated power series in an auxiliary variable."""

import functools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from circuits.building import CircuitBuilder
from circuits.circuit import (
    PRODUCT,
    SUM,
    Array,
    Circuit,
    CircuitError,
    Ints,
    Weight,
    check_division_free,
)

MAX_EDGES = 10**8
MAX_DEGREE = 10**4
ZERO_NODE = -1
"""Denotes a coefficient that is identically 0, for which no node is added."""


class PowerSeriesBuilder:
    """Arithmetic on series up to `degree`. A series is an array with a node per coefficient."""

    def __init__(self, builder: CircuitBuilder, degree: int) -> None:
        if not hasattr(degree, "__index__") or not 0 <= degree <= MAX_DEGREE:
            raise CircuitError(
                f"degree must be an integer from 0 to {MAX_DEGREE:,}, got {degree!r}"
            )
        self.builder, self.degree = builder, degree

    def create_series(self, coefficients: Sequence[int]) -> Ints:
        """Return the nodes `coefficients`, truncated or padded with zeros."""
        return np.array([*coefficients, *[ZERO_NODE] * (self.degree + 1)][: self.degree + 1])

    def sum_coefficients(self, series: Ints) -> int:
        weights = (series != ZERO_NODE).astype(int).tolist()
        return self.builder.add_weighted_sum(series.tolist(), weights)

    def _collect_terms(self, powers: Ints, terms: Ints, weights: Array | None = None) -> Ints:
        """Sum the `terms` of each power. `powers` must be sorted."""
        term_counts = np.bincount(powers, minlength=self.degree + 1)
        series, is_nonzero = np.full(len(term_counts), ZERO_NODE), term_counts > 0
        series[is_nonzero] = self.builder.add_nodes(SUM, term_counts[is_nonzero], terms, weights)
        return series

    def add_series(self, operands: list[Ints], weights: Array) -> Ints:
        terms = np.array(operands, np.int64).reshape(-1, self.degree + 1).T
        powers, indices = np.nonzero(terms != ZERO_NODE)
        return self._collect_terms(powers, terms[powers, indices], weights[indices])

    def multiply_series(self, x: Ints, y: Ints) -> Ints:
        powers, x_powers = _get_triangle_indices(self.degree)
        pairs = np.column_stack([x[x_powers], y[powers - x_powers]])
        is_kept = (pairs != ZERO_NODE).all(1)
        pairs, one = pairs[is_kept], self.builder.one_node
        terms, is_new = pairs.sum(1) - one, (pairs != one).all(1)
        terms[is_new] = self.builder.add_nodes(PRODUCT, np.full(is_new.sum(), 2), pairs[is_new])
        return self._collect_terms(powers[is_kept], terms)

    def divide_series(self, numerator: Ints, denominator: Ints, constant: Weight) -> Ints:
        """Divide without a quotient node. `constant` is the constant term of `denominator`."""
        builder, inverse, quotient = self.builder, Fraction(1) / constant, self.create_series([])
        for power, coefficient in enumerate(numerator.tolist()):
            pairs = zip(denominator[1:].tolist(), quotient[:power][::-1].tolist(), strict=False)
            terms = [builder.add_node(PRODUCT, pair) for pair in pairs if ZERO_NODE not in pair]
            weights = [inverse * (coefficient != ZERO_NODE), *[-inverse] * len(terms)]
            if any(weights):
                coefficient = builder.add_weighted_sum([coefficient, *terms], weights)
            quotient[power] = coefficient
        return quotient

    def expand_circuit(
        self, circuit: Circuit, leaves: list[Ints], constants: Sequence[Weight] = ()
    ) -> Ints:
        """Return the series of the root. Quotients need `constants`, each node's constant term."""
        factor_count = np.count_nonzero(circuit.kinds[circuit.parents] != SUM)
        edge_count = (self.degree + 1) * (circuit.size + 0.75 * self.degree * factor_count)
        if edge_count > MAX_EDGES:
            raise CircuitError(
                f"the result could have {edge_count:.2g} edges, above the limit of {MAX_EDGES:.0e}"
            )
        series = list(leaves)
        for _, kind, children, edges in circuit.inner_nodes():
            operands = [series[child] for child in children]
            if kind == SUM:
                series.append(self.add_series(operands, circuit.weights[edges]))
            elif kind == PRODUCT:
                factors = operands or [self.create_series([self.builder.one_node])]
                series.append(functools.reduce(self.multiply_series, factors))
            else:
                series.append(self.divide_series(operands[0], operands[1], constants[children[1]]))
        return series[-1]


@functools.lru_cache(maxsize=1)
def _get_triangle_indices(degree: int) -> tuple[Ints, Ints]:
    return np.tril_indices(degree + 1)


def homogenise(circuit: Circuit, degree: int) -> list[Circuit]:
    """Split a polynomial into its homogeneous components.

    Args:
        circuit: A division-free circuit.
        degree: The highest degree to return, at most 10,000.

    Returns:
        A circuit for each degree from 0 to `degree`, of O(degree^2) times the size of `circuit`.

    Raises:
        CircuitError: `circuit` has a quotient, `degree` is out of range, or the result could
            exceed 10^8 edges.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> list(map(circuits.to_sympy, homogenise(((1 + x) * (2 + y)).circuit("generating"), 2)))
        [2, 2*x + y, x*y]
    """
    check_division_free(circuit)
    builder = CircuitBuilder.from_circuit(circuit)
    series = PowerSeriesBuilder(builder, degree)
    leaves = [series.create_series([ZERO_NODE, leaf]) for leaf in range(builder.leaf_count)]
    roots = [series.sum_coefficients(x) for x in series.expand_circuit(circuit, leaves)[:, None]]
    return [builder.build_circuit(x, circuit.semantics, states=circuit.states) for x in roots]
