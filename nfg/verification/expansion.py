"""SymPy expressions as Laurent polynomials in their non-polynomial subexpressions.

A contraction returns expressions that share subexpressions, and that can be exponentially larger
as trees. Everything here visits each distinct node once, without recursion.
"""

import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from nfg.numeric.aliases import Entry
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.symbolic import is_symbolic
from nfg.verification.aliases import SympyNode

MAX_PRODUCT_TERMS = 200_000
"""The limit on the pairs of terms in one multiplication."""
MAX_EXPONENT = 1 << 32
"""A larger power is not expanded, and is a separate generator."""
MAX_RANDOM_TEST_DEGREE = 10_000
_EXPONENT_BITS = 96
_SAMPLE_SIZE = 1 << 62
_SAMPLE_COUNT = 3


class ExpansionLimitError(Exception):
    """An expansion has too many terms, or too high a degree."""


def fold_expression[T](
    root: SympyNode,
    get_children: Callable[[SympyNode], Sequence[SympyNode]],
    combine: Callable[[SympyNode, list[T]], T],
    cache: dict[int, tuple[SympyNode, T]] | None = None,
) -> T:
    """Compute `combine(node, results of its children)` bottom-up, once for each node."""
    cache, stack = {} if cache is None else cache, [root]
    while stack:
        if id(node := stack[-1]) in cache:
            stack.pop()
            continue
        children = get_children(node)
        if pending := [child for child in children if id(child) not in cache]:
            stack += pending
        else:
            cache[id(node)] = node, combine(node, [cache[id(child)][1] for child in children])
    return cache[id(root)][1]


def convert_to_fraction(number: SympyNode) -> int | Fraction:
    """Return the exact value of a SymPy Rational or Float."""
    rational = sys.modules["sympy"].Rational(number)
    return int(rational.p) if rational.q == 1 else Fraction(int(rational.p), int(rational.q))


def is_indeterminate(generator: SympyNode) -> bool:
    """Return whether `generator` is a symbol that can take infinitely many finite values."""
    if generator is Polynomial:
        return True
    if not generator.is_Symbol or generator.is_finite is False:
        return False
    is_zero = generator.is_extended_nonnegative and generator.is_extended_nonpositive
    return not (generator.is_zero or is_zero or (generator.is_prime and generator.is_even))


def _get_operands(node: SympyNode) -> Sequence[SympyNode]:
    if node.is_Add or node.is_Mul:
        return node.args
    is_integer_power = node.is_Pow and node.exp.is_Integer and abs(node.exp.p) < MAX_EXPONENT
    return node.args[:1] if is_integer_power else ()


class Expander:
    """Expands entries to `Polynomial`s, in which generator k is x ** (2 ** (96 * k)).

    Attributes:
        generators: The index of each generator. The class `Polynomial` denotes its indeterminate x.
    """

    def __init__(self) -> None:
        self.generators: dict[SympyNode, int] = {Polynomial: 0}
        self._cache: dict[int, tuple[SympyNode, Polynomial]] = {}

    def expand_entry(
        self, entry: Entry, convert_number: Callable[[Entry], Entry] | None = None
    ) -> Polynomial:
        """Expand a number, a polynomial or an expression.

        With `convert_number`, each number and each constant subexpression is passed through it.

        Raises:
            ExpansionLimitError: The expansion is too large.
        """
        if isinstance(entry, Polynomial):
            _check_degree(max(map(abs, entry.coefficients), default=0), MAX_EXPONENT)
            terms = entry.coefficients.items()
            return _add_polynomials(
                [self.expand_entry(x, convert_number) * Polynomial({k: 1}) for k, x in terms]
            )
        if not is_symbolic(entry):
            return Polynomial([convert_number(entry) if convert_number else entry])

        def expand_node(node: SympyNode, operands: list[Polynomial]) -> Polynomial:
            if node.is_Add:
                return _add_polynomials(operands)
            if node.is_Mul:
                return _multiply_polynomials(operands)
            if operands and (node.exp.p > 0 or _is_unit_monomial(operands[0])):
                return _raise_to_power(operands[0], node.exp.p)
            if convert_number and node.is_number:
                return Polynomial([convert_number(node)])
            if node.is_Rational:
                return Polynomial([convert_to_fraction(node)])
            index = self.generators.setdefault(node, len(self.generators))
            return Polynomial({1 << _EXPONENT_BITS * index: 1})

        return fold_expression(
            entry, _get_operands, expand_node, None if convert_number else self._cache
        )

    def decode_monomial(self, power: int) -> dict[SympyNode, int]:
        """Return the nonzero exponent of each generator in the monomial x ** `power`."""
        exponents, half = {}, 1 << _EXPONENT_BITS - 1
        for generator in self.generators:
            power, digit = divmod(power + half, 2 * half)
            if digit != half:
                exponents[generator] = digit - half
            if not power:
                break
        return exponents

    def has_only_indeterminates(self, polynomial: Polynomial) -> bool:
        """Return whether the monomials of `polynomial` are linearly independent functions."""
        monomials = map(self.decode_monomial, polynomial.coefficients)
        return all(map(is_indeterminate, {x for monomial in monomials for x in monomial}))

    def convert_to_expression(self, polynomial: Polynomial) -> SympyNode:
        """Return the SymPy expression for an expansion of SymPy expressions."""
        sympy = sys.modules["sympy"]
        terms = [
            sympy.Mul(coefficient, *(x**k for x, k in self.decode_monomial(power).items()))
            for power, coefficient in polynomial.coefficients.items()
        ]
        return sympy.Add(*terms)


def _check_degree(degree: int, limit: int) -> None:
    if degree > limit:
        raise ExpansionLimitError


def _is_unit_monomial(polynomial: Polynomial) -> bool:
    return list(polynomial.coefficients.values()) == [1]


def _add_polynomials(operands: list[Polynomial]) -> Polynomial:
    terms: dict[int, Entry] = {}
    for operand in operands:
        for power, coefficient in operand.coefficients.items():
            terms[power] = terms.get(power, 0) + coefficient
    return Polynomial(terms)


def _multiply_polynomials(operands: list[Polynomial]) -> Polynomial:
    product = operands[0]
    for operand in operands[1:]:
        if len(product.coefficients) * len(operand.coefficients) > MAX_PRODUCT_TERMS:
            raise ExpansionLimitError
        product = product * operand
    return product


def _raise_to_power(base: Polynomial, exponent: int) -> Polynomial:
    if _is_unit_monomial(base):
        return Polynomial({power * exponent: 1 for power in base.coefficients})
    _check_degree(exponent, MAX_RANDOM_TEST_DEGREE)
    if exponent == 1:
        return base
    root = _raise_to_power(base, exponent // 2)
    return _multiply_polynomials([root, root, base][: 2 + exponent % 2])


def run_random_zero_test(
    expression: SympyNode, rng: np.random.Generator
) -> tuple[bool, float] | None:
    """Evaluate `expression` exactly, with random integers for its generators (Schwartz-Zippel).

    Returns:
        Whether every value was 0, and a bound on the probability of that for a nonzero rational
        function. None if the degree is too high, or if a nonzero value refutes nothing because
        the generators may be dependent.
    """
    generators: dict[SympyNode, None] = {}

    def bound_degrees(node: SympyNode, operands: list[tuple[int, int]]) -> tuple[int, int]:
        """Bound the degrees of the numerator and the denominator."""
        denominator = sum(degree for _, degree in operands)
        if node.is_Add:
            return denominator + max(x - y for x, y in operands), denominator
        if node.is_Mul:
            return sum(degree for degree, _ in operands), denominator
        if operands:
            x, y = (abs(node.exp.p) * degree for degree in operands[0])
            return (x, y) if node.exp.p > 0 else (y, x)
        if not node.is_Rational:
            generators[node] = None
        return int(not node.is_Rational), 0

    def evaluate_node(node: SympyNode, operands: list[int | Fraction]) -> int | Fraction:
        if node.is_Add or node.is_Mul:
            return sum(operands) if node.is_Add else math.prod(operands)
        if operands:
            return Fraction(operands[0]) ** node.exp.p
        return convert_to_fraction(node) if node.is_Rational else point[node]

    degree = sum(fold_expression(expression, _get_operands, bound_degrees))
    if degree > MAX_RANDOM_TEST_DEGREE:
        return None
    for _ in range(_SAMPLE_COUNT):
        point = {x: 1 + int(rng.integers(_SAMPLE_SIZE)) for x in generators}
        try:
            if fold_expression(expression, _get_operands, evaluate_node):
                return (False, 0.0) if all(map(is_indeterminate, generators)) else None
        except ZeroDivisionError:
            return None
    return True, (degree / _SAMPLE_SIZE) ** _SAMPLE_COUNT
