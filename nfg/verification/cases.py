"""Splitting a piecewise expression into cases that cover the domain of its symbols."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import sympy

from nfg.verification.aliases import SympyNode
from nfg.verification.evaluation import list_nodes
from nfg.verification.expansion import convert_to_fraction

MAX_CASES = 300
_MAX_INEQUALITIES = 200
_ORDERED = sympy.Max, sympy.Min, sympy.Heaviside, sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge

type Constraint = tuple[SympyNode, int]
"""A real expression, and its sign: -1, 0 or 1."""


class _Inequality(NamedTuple):
    """The sum of each coefficient times its monomial is positive, or 0 unless `is_strict`."""

    coefficients: dict[SympyNode, Fraction]
    is_strict: bool


def generate_sign_cases(expression: SympyNode) -> Iterator[tuple[SympyNode, list[Constraint]]]:
    """Yield the form that `expression` takes for each feasible choice of the signs on which its
    Abs, sign, Heaviside, Max, Min, Piecewise and KroneckerDelta nodes depend."""
    stack: list[tuple[SympyNode, list[Constraint]]] = [(expression, [])]
    while stack:
        expression, constraints = stack.pop()
        splits = (
            (node, split) for node in list_nodes([expression]) if (split := _split_node(node))
        )
        if (first := next(splits, None)) is None:
            yield _substitute_equalities(expression, constraints), constraints
            continue
        node, (boundary, branches) = first
        for sign, branch in zip((-1, 0, 1), branches, strict=True):
            if _may_be_feasible(extended := [*constraints, (boundary, sign)]):
                stack.append((expression.xreplace({node: branch}), extended))


def _split_node(node: SympyNode) -> tuple[SympyNode, list[SympyNode]] | None:
    """Return the real expression whose sign selects a branch of `node`, and the three branches."""
    one, zero = sympy.S.One, sympy.S.Zero
    if isinstance(node, sympy.Abs | sympy.sign):
        boundary = node.args[0]
        magnitude = boundary if isinstance(node, sympy.Abs) else one
        branches = [-magnitude, zero, magnitude]
    elif isinstance(node, sympy.Heaviside):
        boundary, branches = node.args[0], [zero, node.args[1], one]
    elif isinstance(node, sympy.Max | sympy.Min):
        first, second, *others = node.args
        if_negative, if_positive = (
            (second, first) if isinstance(node, sympy.Max) else (first, second)
        )
        boundary, branches = (
            first - second,
            [node.func(x, *others) for x in (if_negative, first, if_positive)],
        )
    elif isinstance(node, sympy.KroneckerDelta):
        boundary, branches = node.args[0] - node.args[1], [zero, one, zero]
    elif node.is_Relational and isinstance(node.lhs, sympy.Expr):
        boundary, branches = node.lhs - node.rhs, [node.func(sign, 0) for sign in (-1, 0, 1)]
    else:
        return None
    return (boundary, branches) if boundary.is_real else None


def _substitute_equalities(expression: SympyNode, constraints: list[Constraint]) -> SympyNode:
    equalities = [boundary for boundary, sign in constraints if sign == 0]
    while equalities:
        boundary = equalities.pop().expand()
        for symbol in sorted(boundary.free_symbols, key=str):
            slope = boundary.coeff(symbol)
            if (
                slope
                and slope.is_Rational
                and not (offset := boundary - slope * symbol).has(symbol)
            ):
                solution = {symbol: -offset / slope}
                expression, *equalities = (x.xreplace(solution) for x in (expression, *equalities))
                break
    return expression


def _may_be_feasible(constraints: list[Constraint]) -> bool:
    """Run Fourier-Motzkin elimination with each monomial as a variable. Only False is certain."""
    rows = []
    for boundary, sign in constraints:
        gap = int(bool(sign and boundary.is_integer))
        for direction in [sign] if sign else [-1, 1]:
            terms = (direction * boundary - gap).expand().as_coefficients_dict().items()
            row = {monomial: Fraction(convert_to_fraction(x)) for monomial, x in terms}
            rows.append(_Inequality(row, bool(sign) and not gap))
    monomials = dict.fromkeys(x for row in rows for x in row.coefficients if x != 1)
    for monomial, direction in itertools.product(monomials, (-1, 1)):
        if (signed := direction * monomial).is_nonnegative:
            rows.append(_Inequality({monomial: Fraction(direction)}, bool(signed.is_positive)))
    for monomial in monomials:
        lower = [row for row in rows if row.coefficients.get(monomial, 0) > 0]
        upper = [row for row in rows if row.coefficients.get(monomial, 0) < 0]
        rows = [row for row in rows if not row.coefficients.get(monomial)]
        if len(lower) * len(upper) <= _MAX_INEQUALITIES:
            rows += [
                _eliminate_monomial(monomial, *pair) for pair in itertools.product(lower, upper)
            ]
    constants = ((row.coefficients.get(sympy.S.One, 0), row.is_strict) for row in rows)
    return all(value > 0 if is_strict else value >= 0 for value, is_strict in constants)


def _eliminate_monomial(monomial: SympyNode, lower: _Inequality, upper: _Inequality) -> _Inequality:
    first, second = lower.coefficients, upper.coefficients
    ratio = -first[monomial] / second[monomial]
    combined = {x: first.get(x, 0) + ratio * second.get(x, 0) for x in first | second}
    return _Inequality(combined, lower.is_strict or upper.is_strict)


def list_boundaries(expressions: Sequence[SympyNode]) -> list[SympyNode]:
    """Return the expressions at whose roots a branch of `expressions` may change."""
    boundaries: dict[SympyNode, None] = {}
    nodes = list_nodes(expressions)
    reals = {x: sympy.Dummy(real=True) for x in nodes if x.is_Symbol and x.is_real is None}
    originals = {dummy: symbol for symbol, dummy in reals.items()}
    for node in dict.fromkeys(nodes):
        if isinstance(node, sympy.log) or (node.is_Pow and not node.exp.is_Integer):
            boundaries[node.args[0]] = None
        elif isinstance(node, sympy.floor | sympy.ceiling | sympy.frac | sympy.Mod):
            period = node.args[1] if isinstance(node, sympy.Mod) else 1
            boundaries |= {node.args[0] - multiple * period: None for multiple in (-1, 0, 1)}
        elif _split_node(node := _replace_floats(node, reals)):
            for _, constraints in itertools.islice(generate_sign_cases(node), MAX_CASES):
                boundaries |= {x.xreplace(originals): None for x, _ in constraints}
    return [x for x in boundaries if x.free_symbols]


def _replace_floats(node: SympyNode, replacements: dict[SympyNode, SympyNode]) -> SympyNode:
    if node.is_Add or node.is_Mul or node.is_Pow:
        return node
    return node.xreplace(replacements | {x: sympy.Rational(x) for x in node.atoms(sympy.Float)})


def assume_ordered_symbols_real(expression: SympyNode) -> SympyNode:
    """Make real the symbols without which a Max, a Min or an inequality would be undefined."""
    if expression.has(sympy.Piecewise):  # A branch that is not selected need not be defined.
        nodes = [x.args[0].cond for x in sympy.Add.make_args(expression) if x.is_Piecewise]
    else:
        nodes = list_nodes([expression])
    arguments = {x for node in nodes if isinstance(node, _ORDERED) for x in node.args}
    symbols = (x for x in arguments if x.is_Symbol and x.is_real is None)
    return expression.xreplace(
        {x: sympy.Dummy(**{**x.assumptions0, "real": True}) for x in symbols}
    )


def generate_residue_cases(expression: SympyNode) -> Iterator[SympyNode]:
    """Yield `expression` for each residue of the integer symbols in its periodic functions."""
    modulus, symbols = 1, set()
    for node in list_nodes([expression]):
        if isinstance(node, sympy.Mod):
            argument = node.args[0] / node.args[1]
        elif isinstance(node, sympy.floor | sympy.ceiling | sympy.frac):
            argument = node.args[0]
        elif isinstance(node, sympy.sin | sympy.cos):
            argument = node.args[0] / (2 * sympy.pi)
        elif node.is_Pow and node.base in (-1, sympy.I):
            argument = node.exp / (2 if node.base == -1 else 4)
        else:
            continue
        for monomial, coefficient in argument.expand().as_coefficients_dict().items():
            if monomial.is_integer and monomial.free_symbols and coefficient.is_Rational:
                modulus = math.lcm(modulus, coefficient.q)
                symbols |= {x for x in monomial.free_symbols if x.is_integer}
    if modulus == 1 or modulus ** len(symbols) > MAX_CASES:
        yield expression
        return
    quotients = {x: sympy.Dummy(integer=True, nonnegative=x.is_nonnegative) for x in symbols}
    for residues in itertools.product(range(modulus), repeat=len(quotients)):
        pairs = zip(quotients.items(), residues, strict=True)
        yield expression.xreplace({x: modulus * k + residue for (x, k), residue in pairs})
