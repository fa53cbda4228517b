"""Expansion of a circuit into a SymPy expression."""

import math
import operator
from fractions import Fraction
from typing import TYPE_CHECKING

from circuits.circuit import PRODUCT, SUM, Circuit, CircuitError, Weight, validate_circuit
from circuits.conversion import eliminate_complements

if TYPE_CHECKING:
    import sympy

MAX_TERMS = 10**7
"""The limit on the number of terms of one product, before like terms are collected."""


def to_sympy(circuit: Circuit) -> "sympy.Expr":
    """Expand the polynomial of a circuit with SymPy.

    A variable a has the symbols a and a_bar, or the indicators a_0, a_1, ... if it is not binary.
    A name that is not a string gets the prefix x, so 3 becomes x3.

    Args:
        circuit: The circuit to expand.

    Returns:
        The expanded polynomial, or a ratio of two if `circuit` has quotients.

    Raises:
        CircuitError: Two leaves have the same symbol, or a product has more than 10^7 terms.
        ModuleNotFoundError: SymPy is not installed.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> to_sympy(((x + 2 * ~x) * y).circuit("network"))
        x*y + 2*x_bar*y
    """
    try:
        import sympy
    except ModuleNotFoundError:
        raise ModuleNotFoundError("to_sympy needs sympy; run: pip install sympy") from None
    if validate_circuit(circuit).semantics == "likelihood":
        circuit = eliminate_complements(circuit)
    symbols = [sympy.Symbol(name) for name in _list_leaf_names(circuit)]
    if len(set(symbols)) < len(symbols):
        raise CircuitError("two leaves would have the same symbol; rename the variables")
    field = sympy.QQ_I if circuit.weights.dtype.kind == "c" else sympy.QQ

    def convert_weight(weight: Weight) -> object:
        real, imaginary = (sympy.Rational(Fraction(x)) for x in (weight.real, weight.imag))
        return field.from_sympy(real + sympy.I * imaginary)

    ring, *values = sympy.ring(symbols, field)
    weights = list(map(convert_weight, circuit.weights.tolist()))
    for node, kind, children, edges in circuit.inner_nodes():
        operands = [values[child] for child in children]
        if kind == SUM:
            values.append(sum(map(operator.mul, operands, weights[edges]), ring.zero))
        elif kind != PRODUCT:
            values.append(ring.to_field()(operands[0]) / operands[1])
        elif (term_count := math.prod(len(x) for x in operands if isinstance(x, dict))) > MAX_TERMS:
            raise CircuitError(f"{circuit.describe(node)} would expand to {term_count:,} terms")
        else:
            values.append(math.prod(operands, start=ring.one))
    expanded = values[-1].as_expr()
    return expanded if circuit.is_exact else sympy.nfloat(expanded)


def _list_leaf_names(circuit: Circuit) -> list[str]:
    names, is_generating = [], circuit.semantics == "generating"
    for variable, size in zip(circuit.variables, circuit.sizes.tolist(), strict=True):
        name = variable if isinstance(variable, str) else f"x{variable}"
        if size == 2:
            names += [f"{name}_bar", name]
        else:
            names += [name if is_generating and x == 1 else f"{name}_{x}" for x in range(size)]
    return names
