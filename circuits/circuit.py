"""The `Circuit` data structure, and the result and error types of the package."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
"""An array whose dtype is chosen at run time: bool, float, complex or object."""
type Ints = NDArray[np.int64]
type Weight = int | Fraction | float | complex

Semantics = Literal[
    "network", "likelihood", "generating", "fourier", "signed-likelihood", "fourier-network"
]
SEMANTICS: tuple[Semantics, ...] = get_args(Semantics)

LEAF, SUM, PRODUCT, QUOTIENT = range(4)
"""The values of `Circuit.kinds`."""


class CircuitError(ValueError):
    """A circuit is malformed, or lacks a property that an operation requires.

    Examples:
        >>> circuits.variables("x", states=1)
        Traceback (most recent call last):
        circuits.circuit.CircuitError: states must be an integer of at least 2, got 1
    """


class Verdict(NamedTuple):
    """The result of a property check. It is truthy only if the property holds.

    Attributes:
        holds: Whether the circuit has the property, or None if the check is undecided.
        reason: Why the property fails or is undecided.
        node: The index of the node that violates the property, if there is one.

    Examples:
        >>> [x] = circuits.variables("x")
        >>> verdict = circuits.check_decomposable((x * x).circuit("generating"))
        >>> bool(verdict), verdict.node
        (False, 2)
    """

    holds: bool | None
    reason: str = ""
    node: int | None = None

    def __bool__(self) -> bool:
        return bool(self.holds)

    def require(self) -> None:
        """Raise an error unless the property holds.

        Raises:
            CircuitError: `holds` is False or None. The message is `reason`.
        """
        if not self:
            raise CircuitError(self.reason)


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """Weighted sums, products and quotients of variables, and the semantics of their polynomial.

    Create one with `circuits.variables` and `Expression.circuit`, or load one with `bridges.read`.
    Nodes are in topological order, and the last is the root. The first nodes are the leaves, one
    per state of each variable: x is the leaf of state 1, and x-bar that of state 0. An empty
    product is 1, and a constant is a weighted sum over an empty product.

    Attributes:
        semantics: How the polynomial represents a table of weights; one of `SEMANTICS`.
        variables: The names of the variables.
        sizes: The number of states of each variable.
        kinds: The kind of each node: 0 (leaf), 1 (sum), 2 (product) or 3 (quotient).
        starts: CSR offsets: the edges of node v are `starts[v]` to `starts[v + 1]`.
        children: The child node of each edge.
        weights: The weight of each edge, which is 1 unless the parent is a sum. The entries are
            floats, complex numbers, or Python integers and fractions.
        states: The state names of the variables that have them.
        is_declared_deterministic: Whether the source file's format guarantees determinism. This
            is used when `check_deterministic` is undecided.
        lines: The line number of each node in the source file, or None.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> circuit = (x * y + 2 * ~x * y).circuit("network")
        >>> circuit.variables, circuit.size, circuit.is_exact
        (('x', 'y'), 7, True)
    """

    semantics: Semantics
    variables: tuple[Hashable, ...]
    sizes: Ints
    kinds: Ints
    starts: Ints
    children: Ints
    weights: Array
    states: Mapping[Hashable, tuple[str, ...]] = field(default_factory=dict)
    is_declared_deterministic: bool = False
    lines: Ints | None = None

    def __post_init__(self) -> None:
        validate_semantics(self.semantics)
        for array in (self.sizes, self.kinds, self.starts, self.children, self.weights):
            array.setflags(write=False)
        for edge in np.flatnonzero((self.children < 0) | (self.children >= self.parents))[:1]:
            node, child = self.describe(self.parents[edge]), self.children[edge]
            raise CircuitError(f"{node} has the child {child}, which is not an earlier node")

    @property
    def size(self) -> int:
        """The number of edges."""
        return len(self.children)

    @property
    def is_exact(self) -> bool:
        """Whether the weights are integers and fractions."""
        return self.weights.dtype == object

    @cached_property
    def leaf_variables(self) -> Ints:
        """The variable index of each leaf."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @cached_property
    def first_leaves(self) -> Ints:
        """The leaf index of state 0 of each variable."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def parents(self) -> Ints:
        """The parent node of each edge."""
        return np.arange(len(self.kinds)).repeat(np.diff(self.starts))

    def inner_nodes(self) -> Iterable[tuple[int, int, list[int], slice]]:
        """Iterate over the nodes that are not leaves, in topological order.

        Returns:
            For each node, its index, its kind, its children and the slice of its edges.
        """
        leaf_count, children = len(self.leaf_variables), self.children.tolist()
        starts = self.starts[leaf_count:].tolist()
        edges, child_slices = itertools.tee(map(slice, starts, starts[1:]))
        nodes, kinds = range(leaf_count, len(self.kinds)), self.kinds[leaf_count:].tolist()
        return zip(nodes, kinds, map(children.__getitem__, child_slices), edges, strict=True)

    def fold[T](
        self,
        leaves: Iterable[T],
        at_sum: Callable[[Iterator[T]], T],
        at_product: Callable[[Iterator[T]], T],
    ) -> list[T]:
        """Compute a value for every node, bottom-up. Weights are ignored.

        Args:
            leaves: The value of each leaf.
            at_sum: Computes the value of a sum from an iterator over its children's values.
            at_product: The same for a product or a quotient.

        Returns:
            The value of each node, by index.
        """
        values, children, starts = list(leaves), self.children.tolist(), self.starts.tolist()
        get_value = values.__getitem__
        for node, kind in enumerate(self.kinds[len(values) :].tolist(), len(values)):
            operands = map(get_value, children[starts[node] : starts[node + 1]])
            values.append(at_sum(operands) if kind == SUM else at_product(operands))
        return values

    def describe(self, node: int) -> str:
        """Return a description of a node for error messages.

        Args:
            node: The index of the node.

        Returns:
            Its kind with its index, or with its line number if the circuit was read from a file.
        """
        kind = ("leaf", "sum", "product", "quotient")[self.kinds[node]]
        return f"{kind} {node}" if self.lines is None else f"the {kind} on line {self.lines[node]}"

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        """Render the circuit for a notebook, through the `nfg.display` entry point."""
        from importlib.metadata import entry_points

        renderers = entry_points(group="nfg.display", name="bundle")
        return next((renderer.load()(self) for renderer in renderers), {})

    def __repr__(self) -> str:
        return f"<Circuit: {self.semantics}, {len(self.sizes):,} variables, {self.size:,} edges>"


def validate_semantics(name: object) -> Semantics:
    """Return `name`, or raise `CircuitError` if it is not in `SEMANTICS`."""
    if name not in SEMANTICS:
        raise CircuitError(f"unknown semantics {name!r}; choose from {', '.join(SEMANTICS)}")
    return SEMANTICS[SEMANTICS.index(name)]


def validate_circuit(circuit: object) -> Circuit:
    """Return `circuit`, or raise `CircuitError` if it is not a `Circuit`."""
    if not isinstance(circuit, Circuit):
        hint = "; call its circuit(semantics)" * hasattr(circuit, "circuit")
        raise CircuitError(f"circuit must be a Circuit, got {type(circuit).__name__}{hint}")
    return circuit


def check_division_free(circuit: Circuit) -> None:
    """Raise `CircuitError` if `circuit` has a quotient node."""
    if QUOTIENT in validate_circuit(circuit).kinds:
        node = circuit.describe(int((circuit.kinds == QUOTIENT).argmax()))
        raise CircuitError(f"{node} is a division; call circuits.eliminate_division first")
