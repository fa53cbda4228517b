"""Proving that a SymPy expression is 0, by rewritings that are valid under its assumptions."""

import math
from collections import defaultdict
from collections.abc import Iterator

import sympy
from sympy.functions.elementary.hyperbolic import HyperbolicFunction
from sympy.functions.elementary.trigonometric import TrigonometricFunction

from nfg.verification.aliases import SympyNode
from nfg.verification.cases import (
    MAX_CASES,
    assume_ordered_symbols_real,
    generate_residue_cases,
    generate_sign_cases,
)
from nfg.verification.expansion import Expander

_MAX_SIMPLIFY_OPERATIONS = 200
_MAX_MINIMAL_POLYNOMIAL_RADICALS = 4
_MAX_ROOT_ORDER = 5000


def normalize_numerator(expression: SympyNode) -> SympyNode:
    """Return an expanded expression that has the same zeros wherever `expression` is defined.

    Raises:
        ExpansionLimitError: The expansion is too large.
    """
    if expression.has(TrigonometricFunction, HyperbolicFunction):
        expression = expression.rewrite([TrigonometricFunction, HyperbolicFunction], sympy.exp)
    expander = Expander()
    numerator = expander.convert_to_expression(
        expander.expand_entry(expression.as_numer_denom()[0])
    )
    return _reduce_roots_of_unity(numerator.expand())


def _get_phase(factor: SympyNode) -> SympyNode:
    """Return the rational t for which `factor` is exp(2 pi i t), or None."""
    base, exponent = factor.as_base_exp()
    if base is sympy.E:
        phase = exponent / (2 * sympy.pi * sympy.I)
        return phase if phase.is_Rational else None
    return exponent / 2 if base == -1 and exponent.is_Rational else None


def _reduce_roots_of_unity(expression: SympyNode) -> SympyNode:
    """Remove each group of terms whose roots of unity add up to 0."""
    groups = defaultdict[SympyNode, list[tuple[SympyNode, SympyNode, SympyNode]]](list)
    for term in sympy.Add.make_args(expression):
        coefficient, factors = term.as_coeff_mul()
        phases = {factor: _get_phase(factor) for factor in factors}
        total = sympy.Add(*(x for x in phases.values() if x is not None)) % 1
        cofactor = sympy.Mul(*(factor for factor in factors if phases[factor] is None))
        groups[cofactor].append((total, coefficient, term))
    remaining = (
        x for terms in groups.values() if not _is_cyclotomic_zero(terms) for *_, x in terms
    )
    return sympy.Add(*remaining)


def _is_cyclotomic_zero(terms: list[tuple[SympyNode, SympyNode, SympyNode]]) -> bool:
    order = math.lcm(*(phase.q for phase, _, _ in terms))
    if len(terms) == 1 or order > _MAX_ROOT_ORDER:
        return False
    coefficients = [0] * order
    for phase, coefficient, _ in terms:
        coefficients[int(phase * order)] += coefficient
    cyclotomic = sympy.cyclotomic_poly(order, polys=True)
    return sympy.Poly(coefficients[::-1], cyclotomic.gen).rem(cyclotomic).is_zero


def _generate_rewritings(expression: SympyNode) -> Iterator[SympyNode]:
    yield expression
    if expression.has(sympy.Mod, sympy.frac, sympy.ceiling):
        yield expression.rewrite([sympy.Mod, sympy.frac, sympy.ceiling], sympy.floor).expand()
    if expression.has(sympy.gamma, sympy.factorial, sympy.binomial):
        yield sympy.expand_func(expression.rewrite(sympy.gamma))
    if expression.has(sympy.re, sympy.im, sympy.conjugate, sympy.Abs):
        symbols = (x for x in expression.atoms(sympy.Symbol) if x.is_real is None)
        parts = {x: sympy.Dummy(real=True) + sympy.I * sympy.Dummy(real=True) for x in symbols}
        yield expression.xreplace(parts)


def prove_by_cases(expression: SympyNode) -> bool:
    """Return whether `expression` normalizes to 0 in every case of its signs and residues."""
    radicals = (x for x in expression.atoms(sympy.Pow) if not x.exp.is_Integer and x.base.is_Add)
    expression = expression.xreplace({x: x.base.factor() ** x.exp for x in radicals})
    residue_cases = generate_residue_cases(assume_ordered_symbols_real(expression))
    cases = (case for residue in residue_cases for case, _ in generate_sign_cases(residue))
    return all(
        index < MAX_CASES and any(normalize_numerator(x) == 0 for x in _generate_rewritings(case))
        for index, case in enumerate(cases)
    )


def prove_by_simplification(expression: SympyNode) -> bool:
    """Return whether SymPy reduces a small `expression` to 0."""
    if sympy.count_ops(expression) > _MAX_SIMPLIFY_OPERATIONS:
        return False
    if expression.is_number and expression.is_algebraic and not expression.atoms(sympy.Function):
        is_small = len(expression.atoms(sympy.Pow)) <= _MAX_MINIMAL_POLYNOMIAL_RADICALS
        if is_small and sympy.minimal_polynomial(expression).is_Symbol:
            return True
    # SymPy simplifies these for generic arguments only, which proves nothing at the exceptions.
    if expression.has(sympy.Piecewise, sympy.KroneckerDelta, sympy.DiracDelta, sympy.sign):
        return False
    return expression.simplify() == 0
