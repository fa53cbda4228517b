"""Expansion of a float circuit into monomials, to compare each coefficient with its rounding error.

A test at a point compares a sum of monomials with the sum of their rounding errors, so the error of
one monomial can hide another. Here every coefficient is computed exactly, for the weights and for
perturbed copies of them, and is *significant* if it exceeds each of the changes.
"""

import decimal
import functools
import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np

from circuits.circuit import SUM, Array, Circuit, Ints
from circuits.rounding import PERTURBATION_COUNT, convert_to_decimals, perturb_weights

MAX_OPERATIONS = 500_000
"""The number of operations on terms after which no more nodes are expanded."""
TERM_LIMITS = 64, 50_000
"""The most terms per operation, by pass. The first pass cannot exhaust its budget on one node."""
MAX_DEGREE = 1000
MAX_DIGITS = 3000

type Monomial = tuple[int, ...]
"""The sorted indices of the leaves in a product, with repetitions."""
type Coefficients = dict[Monomial, Array]
"""The coefficient of each monomial: for the weights, and then for each perturbation."""
type DegreeBounds = tuple[Ints, Ints]
"""A lower and an upper bound on the degree of the significant monomials in each variable."""

_MAX_DEGREE_BOUND = 1 << 30


class _TermLimitError(Exception):
    """A node is too large to expand."""


class CoefficientExpansion:
    """The coefficients of the nodes of a division-free circuit that are small enough to expand."""

    def __init__(self, circuit: Circuit, term_limit: int) -> None:
        self._circuit, self._term_limit, self._budget = circuit, term_limit, MAX_OPERATIONS
        self._one = np.ones(1 + PERTURBATION_COUNT, object)
        self._nodes: list[Coefficients | None] = [*self._expand_leaves()]
        rng = np.random.default_rng(0)
        perturbed = (perturb_weights(circuit.weights, rng) for _ in range(PERTURBATION_COUNT))
        weights = np.column_stack([circuit.weights, *perturbed])
        with _create_context() as context:
            context.traps[decimal.Inexact] = True
            for _, kind, children, edges in circuit.inner_nodes():
                try:
                    self._nodes.append(self._expand_node(kind, children, weights[edges]))
                except (_TermLimitError, decimal.Inexact):
                    self._nodes.append(None)

    @property
    def is_complete(self) -> bool:
        """Whether the root is expanded, so that `bound_degrees` is tight."""
        return self._nodes[-1] is not None

    def _expand_leaves(self) -> list[Coefficients]:
        circuit = self._circuit
        leaves: list[Coefficients] = [{(x,): self._one} for x in range(len(circuit.leaf_variables))]
        if circuit.semantics == "likelihood":  # The indicators of a variable sum to 1.
            for start, size in zip(circuit.first_leaves.tolist(), circuit.sizes, strict=True):
                leaves[start] = {(x,): -self._one for x in range(start + 1, start + size)}
                leaves[start][()] = self._one
        return leaves

    def _expand_node(self, kind: int, children: list[int], weights: Array) -> Coefficients:
        operands = [x for x in map(self._nodes.__getitem__, children) if x is not None]
        if len(operands) < len(children):
            raise _TermLimitError
        if kind != SUM:
            return functools.reduce(self._multiply_terms, operands or [{(): self._one}])
        self._consume_budget(sum(map(len, operands)))
        factors = convert_to_decimals(weights.ravel()).reshape(weights.shape)
        return _collect_terms(
            (monomial, coefficient * factor)
            for operand, factor in zip(operands, factors, strict=True)
            for monomial, coefficient in operand.items()
        )

    def _multiply_terms(self, left: Coefficients, right: Coefficients) -> Coefficients:
        self._consume_budget(len(left) * len(right))
        if sum(max(map(len, x), default=0) for x in (left, right)) > MAX_DEGREE:
            raise _TermLimitError
        pairs = itertools.product(left.items(), right.items())
        return _collect_terms((tuple(sorted(x + y)), a * b) for (x, a), (y, b) in pairs)

    def _consume_budget(self, term_count: int) -> None:
        if term_count > min(self._term_limit, self._budget):
            raise _TermLimitError
        self._budget -= term_count

    def bound_degrees(self, variables: list[int]) -> DegreeBounds | None:
        """Bound the root's degree in each of `variables`, or return None if it is negligible.

        The bounds of an expanded node are tight. Those of any other follow from its children's.
        """
        circuit, unexpanded = self._circuit, dict[int, DegreeBounds | None]()

        @functools.cache
        def get_bounds(node: int) -> DegreeBounds | None:
            terms = self._nodes[node]
            return unexpanded[node] if terms is None else self._measure_degrees(terms, variables)

        for node, kind, children, edges in circuit.inner_nodes():
            if self._nodes[node] is None:
                weighted = itertools.compress(children, circuit.weights[edges] != 0)
                operands = [x for x in map(get_bounds, weighted) if x is not None]
                if len(operands) < (1 if kind == SUM else len(children)):
                    unexpanded[node] = None
                    continue
                lower, upper = np.array(operands, np.int64).swapaxes(0, 1)
                if kind == SUM:
                    unexpanded[node] = lower.min(0), upper.max(0)
                else:
                    lower, upper = np.minimum([lower.sum(0), upper.sum(0)], _MAX_DEGREE_BOUND)
                    unexpanded[node] = lower, upper
        return get_bounds(len(self._nodes) - 1)

    def _measure_degrees(self, terms: Coefficients, variables: list[int]) -> DegreeBounds | None:
        leaf_variables = self._circuit.leaf_variables
        with _create_context():
            degrees = [
                (leaf_variables[list(monomial), None] == variables).sum(0)
                for monomial, values in terms.items()
                if abs(values[0]) > max(abs(x - values[0]) for x in values[1:])
            ]
        return (np.min(degrees, 0), np.max(degrees, 0)) if degrees else None


def _create_context() -> AbstractContextManager[decimal.Context]:
    context = decimal.Context(MAX_DIGITS, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
    return decimal.localcontext(context)


def _collect_terms(terms: Iterator[tuple[Monomial, Array]]) -> Coefficients:
    sums: Coefficients = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums[monomial] + coefficient if monomial in sums else coefficient
    return {monomial: values for monomial, values in sums.items() if any(map(abs, values))}


def generate_expansions(circuit: Circuit) -> Iterator[CoefficientExpansion]:
    """Yield an expansion of `circuit` for each of `TERM_LIMITS`."""
    return (CoefficientExpansion(circuit, term_limit) for term_limit in TERM_LIMITS)
