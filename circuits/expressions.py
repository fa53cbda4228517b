"""Construction of circuits with Python's arithmetic operators."""

import itertools
import numbers
from collections.abc import Hashable, Iterable
from fractions import Fraction
from typing import NamedTuple

from circuits.building import CircuitBuilder
from circuits.circuit import (
    LEAF,
    PRODUCT,
    QUOTIENT,
    SUM,
    Circuit,
    CircuitError,
    Semantics,
    Weight,
)

_CREATION_COUNTER = itertools.count()

type Operand = Expression | Weight


class _CircuitVariable(NamedTuple):
    creation_index: int
    name: Hashable
    size: int


class Expression:
    """A node of a circuit under construction. A reused expression is one node with two parents.

    `circuits.variables` creates the leaves; do not call the constructor. Expressions and numbers
    combine by `+`, `-`, `*`, `/` and `**`, and `~x` is the complement of a binary variable.

    Args:
        kind: The kind of the node, as in `Circuit.kinds`.
        children: Its operands.
        weights: For a sum, the weight of each child.
        leaf: For a leaf, its variable and state.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> x * (y + ~y)
        <Expression: 4 edges>
    """

    __slots__ = ("_children", "_kind", "_leaf", "_weights")
    __array_ufunc__ = None  # Makes NumPy scalars defer to the reflected operators.

    def __init__(
        self,
        kind: int,
        children: "tuple[Expression, ...]" = (),
        weights: tuple[Weight, ...] | None = None,
        leaf: tuple[_CircuitVariable, int] | None = None,
    ) -> None:
        self._kind, self._children, self._weights, self._leaf = kind, children, weights, leaf

    def indicator(self, state: int) -> "Expression":
        """Return the leaf for one state of this variable.

        Args:
            state: The index of the state.

        Returns:
            The indicator of `state`.

        Raises:
            CircuitError: This expression is not a leaf, or `state` is out of range.
        """
        if self._leaf is None:
            raise CircuitError(f"indicator requires a variable, got {self!r}")
        if state not in range((variable := self._leaf[0]).size):
            raise CircuitError(
                f"{variable.name!r} has states 0 to {variable.size - 1}, got state={state!r}"
            )
        return Expression(LEAF, leaf=(variable, int(state)))

    def __invert__(self) -> "Expression":
        if self._leaf is None or self._leaf[0].size != 2:
            raise CircuitError(f"~ requires a binary variable, got {self!r}; use indicator(state)")
        return self.indicator(1 - self._leaf[1])

    def _split_weight(self) -> "tuple[Expression, Weight]":
        if self._weights is not None and len(self._weights) == 1:
            return self._children[0], self._weights[0]
        return self, 1

    def __add__(self, other: Operand) -> "Expression":
        if not isinstance(other, Expression) and _validate_number(other) == 0:
            return self
        (x, x_weight), (y, y_weight) = self._split_weight(), _as_expression(other)._split_weight()
        return Expression(SUM, (x, y), (x_weight, y_weight))

    def __mul__(self, other: Operand) -> "Expression":
        if isinstance(other, Expression):
            return Expression(PRODUCT, (self, other))
        return Expression(SUM, (self,), (_validate_number(other),))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Expression":
        child, weight = self._split_weight()
        return child * -weight

    def __sub__(self, other: Operand) -> "Expression":
        return self + -other

    def __rsub__(self, other: Operand) -> "Expression":
        return -self + other

    def __truediv__(self, other: Operand) -> "Expression":
        if isinstance(other, Expression):
            return Expression(QUOTIENT, (self, other))
        if (divisor := _validate_number(other)) == 0:
            raise CircuitError("an expression cannot be divided by 0")
        return self * (Fraction(1) / divisor)

    def __rtruediv__(self, other: Operand) -> "Expression":
        return _as_expression(other) / self

    def __pow__(self, power: int) -> "Expression":
        if not isinstance(power, numbers.Integral) or power < 0:
            raise CircuitError(f"power must be a non-negative integer, got {power!r}")
        return Expression(PRODUCT, (self,) * int(power))

    def circuit(self, semantics: Semantics, over: "Iterable[Expression] | None" = None) -> Circuit:
        """Build the circuit whose root is this expression.

        Args:
            semantics: How the polynomial represents a table of weights.
            over: The variables of the circuit. The default is those that the expression uses, in
                order of creation.

        Returns:
            The circuit.

        Raises:
            CircuitError: `over` omits a variable, a weight is not finite, or `semantics` is
                unknown or does not support a leaf.

        Examples:
            >>> x, y = variables("x y")
            >>> (0.7 * x * y + 0.3 * ~x * ~y).circuit("network")
            <Circuit: network, 2 variables, 8 edges>
        """
        nodes = self._sort_nodes()
        used = sorted({node._leaf[0] for node in nodes if node._leaf})
        declared = used if over is None else [_get_variable(x) for x in over]
        sizes = {variable.name: variable.size for variable in declared}
        for _, name, size in used:
            if sizes.get(name) != size:
                raise CircuitError(f"{name!r}, of {size} states, is not among the variables")
        builder, indices = CircuitBuilder(sizes, [*sizes.values()]), dict[Expression, int]()
        first_leaves = dict(zip(sizes, builder.first_leaves, strict=True))
        for node in nodes:
            if node._leaf:
                indices[node] = first_leaves[node._leaf[0].name] + node._leaf[1]
            else:
                children = [indices[child] for child in node._children]
                indices[node] = builder.add_node(node._kind, children, node._weights)
        circuit = builder.build_circuit(indices[self], semantics)
        check_leaves(circuit)
        return circuit

    def _sort_nodes(self) -> "list[Expression]":
        """Return the descendants of this node in topological order, including itself."""
        visited: dict[Expression, None] = {}
        stack = [self]
        while stack:
            if unvisited := [child for child in stack[-1]._children if child not in visited]:
                stack += unvisited
            else:
                visited[stack.pop()] = None
        return list(visited)

    def __repr__(self) -> str:
        if self._leaf:
            return f"<Expression: {self._leaf[0].name} = {self._leaf[1]}>"
        return f"<Expression: {sum(len(node._children) for node in self._sort_nodes()):,} edges>"


_ONE = Expression(PRODUCT)


def variables(names: int | str | Iterable[Hashable], states: int = 2) -> list[Expression]:
    """Create variables from which to build a circuit.

    Args:
        names: The names, as an iterable or a string such as "a b c"; or an integer n, for the
            names 0 to n - 1.
        states: The number of states of each variable.

    Returns:
        The leaf x of state 1 of each variable. `~x` is x-bar, and `x.indicator(state)` is the
        leaf of any state.

    Raises:
        CircuitError: `states` is less than 2, or `names` has another type or is negative.

    Examples:
        >>> variables("x y")
        [<Expression: x = 1>, <Expression: y = 1>]
    """
    if not isinstance(states, numbers.Integral) or states < 2:
        raise CircuitError(f"states must be an integer of at least 2, got {states!r}")
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    elif not isinstance(names, Iterable):
        if not isinstance(names, numbers.Integral) or names < 0:
            raise CircuitError(f"names must be iterable or a non-negative integer, got {names!r}")
        names = range(names)
    created = (_CircuitVariable(next(_CREATION_COUNTER), name, int(states)) for name in names)
    return [Expression(LEAF, leaf=(variable, 1)) for variable in created]


def check_sizes(circuit: Circuit, semantics: Semantics) -> None:
    """Raise `CircuitError` if `semantics` requires binary variables and `circuit` has another."""
    if semantics not in ("network", "likelihood", "generating") and (circuit.sizes != 2).any():
        name = circuit.variables[(circuit.sizes != 2).argmax()]
        raise CircuitError(f"the {semantics} semantics needs binary variables, and {name!r} is not")


def check_leaves(circuit: Circuit) -> None:
    """Raise `CircuitError` if `circuit` has a variable or a leaf that its semantics lacks."""
    semantics, leaf_variables = circuit.semantics, circuit.leaf_variables
    check_sizes(circuit, semantics)
    if semantics not in ("network", "likelihood", "fourier-network"):
        leaves = circuit.children[circuit.children < len(leaf_variables)]
        for leaf in leaves[leaves != circuit.first_leaves[leaf_variables[leaves]] + 1][:1]:
            name = circuit.variables[leaf_variables[leaf]]
            raise CircuitError(f"a {semantics} polynomial has {name!r} itself, not its indicators")


def _get_variable(leaf: object) -> _CircuitVariable:
    if not isinstance(leaf, Expression) or leaf._leaf is None:
        raise CircuitError(f"over= must contain results of circuits.variables, got {leaf!r}")
    return leaf._leaf[0]


def _validate_number(value: object) -> Weight:
    """Convert a number of any library to a built-in type or a `Fraction`."""
    if isinstance(value, numbers.Rational):
        numerator, denominator = int(value.numerator), int(value.denominator)
        return numerator if denominator == 1 else Fraction(numerator, denominator)
    if not isinstance(value, numbers.Complex):
        raise CircuitError(f"operands must be expressions or numbers, got {value!r}")
    return float(value) if isinstance(value, numbers.Real) else complex(value)


def _as_expression(operand: Operand) -> Expression:
    return operand if isinstance(operand, Expression) else _ONE * operand
