"""Incremental construction of circuits, by single nodes or in bulk."""

import array
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from circuits.circuit import (
    LEAF,
    PRODUCT,
    SUM,
    Array,
    Circuit,
    CircuitError,
    Ints,
    Semantics,
    Weight,
)


class CircuitBuilder:
    """Appends nodes in topological order. The `add_` methods return the indices of new nodes."""

    def __init__(
        self, variables: Iterable[Hashable], sizes: ArrayLike, *, is_exact: bool = True
    ) -> None:
        self.variables, self.sizes = tuple(variables), np.array(sizes, np.int64)
        self.is_exact = is_exact
        self.first_leaves: list[int] = [0, *self.sizes.cumsum().tolist()]
        self.leaf_count = self.first_leaves.pop()
        self.kinds = array.array("q", [LEAF]) * self.leaf_count
        self.child_counts, self.children = array.array("q", self.kinds), array.array("q")
        self.weights: list[Weight] = []

    @classmethod
    def from_circuit(cls, circuit: Circuit) -> Self:
        """Return an empty builder with the variables and the exactness of `circuit`."""
        return cls(circuit.variables, circuit.sizes, is_exact=circuit.is_exact)

    def add_node(
        self, kind: int, children: Sequence[int], weights: Iterable[Weight] | None = None
    ) -> int:
        self.kinds.append(kind)
        self.child_counts.append(len(children))
        self.children.fromlist([*children])
        self.weights += [1] * len(children) if weights is None else weights
        return len(self.kinds) - 1

    def add_nodes(
        self, kinds: ArrayLike, child_counts: Ints, children: Ints, weights: Array | None = None
    ) -> Ints:
        """Add one node per entry of `child_counts`. `children` and `weights` are concatenated."""
        self.kinds.frombytes(np.full(len(child_counts), kinds, np.int64).tobytes())
        self.child_counts.frombytes(child_counts.tobytes())
        self.children.frombytes(children.tobytes())
        self.weights += [1] * children.size if weights is None else weights.tolist()
        return np.arange(len(self.kinds) - len(child_counts), len(self.kinds))

    @cached_property
    def one_node(self) -> int:
        """The empty product, which is added on first use."""
        return self.add_node(PRODUCT, ())

    def add_product(self, children: Sequence[int]) -> int:
        """Add a product, or return the child if there is only one."""
        return children[0] if len(children) == 1 else self.add_node(PRODUCT, children)

    def add_weighted_sum(self, children: Iterable[int], weights: Iterable[Weight]) -> int:
        """Add a sum of the terms with nonzero weights, or return a single child of weight 1."""
        terms = [term for term in zip(children, weights, strict=True) if term[1] != 0]
        if len(terms) == 1 and terms[0][1] == 1:
            return terms[0][0]
        return self.add_node(SUM, [child for child, _ in terms], [weight for _, weight in terms])

    def add_circuit(self, circuit: Circuit, leaves: Sequence[int]) -> int:
        """Add a copy of `circuit` with the nodes `leaves` as its leaves, and return its root."""
        leaf_count = len(circuit.leaf_variables)
        new_indices = np.arange(len(circuit.kinds)) + len(self.kinds) - leaf_count
        new_indices[:leaf_count] = leaves
        child_counts, children = np.diff(circuit.starts[leaf_count:]), new_indices[circuit.children]
        nodes = self.add_nodes(circuit.kinds[leaf_count:], child_counts, children, circuit.weights)
        return int(nodes[-1])

    def build_circuit(
        self,
        root: int,
        semantics: Semantics,
        *,
        states: Mapping[Hashable, tuple[str, ...]] | None = None,
        is_declared_deterministic: bool = False,
        lines: Ints | None = None,
    ) -> Circuit:
        """Return the circuit of the leaves and the nodes that are reachable from `root`."""
        if root < self.leaf_count:
            root = self.add_node(SUM, [root])
        kinds, child_counts, children = map(
            np.array, (self.kinds, self.child_counts, self.children)
        )
        is_kept = self._find_reachable(root)
        is_edge_kept = is_kept.repeat(child_counts)
        return Circuit(
            semantics,
            self.variables,
            self.sizes,
            kinds[is_kept],
            np.append(0, child_counts[is_kept].cumsum()),
            (is_kept.cumsum() - 1)[children[is_edge_kept]],
            as_weight_array(self.weights, is_exact=self.is_exact)[is_edge_kept],
            states or {},
            is_declared_deterministic,
            None if lines is None else np.resize(lines, len(kinds))[is_kept],
        )

    def _find_reachable(self, root: int) -> Array:
        is_used = np.zeros(len(self.kinds), bool)
        is_used[: self.leaf_count] = is_used[root] = True
        is_used[np.array(self.children, np.int64)] = True
        if is_used.all() and root == len(is_used) - 1:
            return is_used
        is_reachable = bytearray(b"\1" * self.leaf_count).ljust(len(self.kinds), b"\0")
        is_reachable[root], starts = True, [0, *itertools.accumulate(self.child_counts)]
        for node in range(root, self.leaf_count - 1, -1):
            if is_reachable[node]:
                for child in self.children[starts[node] : starts[node + 1]]:
                    is_reachable[child] = True
        return np.frombuffer(is_reachable, bool)


def as_weight_array(values: Sequence[Weight], *, is_exact: bool = True) -> Array:
    """Return `values` as objects if `is_exact` and all are rational, or else as floats."""
    types = set(map(type, values))
    if is_exact and types <= {int, Fraction}:
        return np.fromiter(values, object, len(values))
    try:
        weights = np.array(values, complex if complex in types else float)
    except OverflowError:
        raise CircuitError("an exact weight is too large to convert to float64") from None
    if not np.isfinite(weights).all():
        raise CircuitError(f"weights must be finite, got {weights[np.isfinite(weights).argmin()]}")
    return weights


def binarize_products(circuit: Circuit, pairing: Ints | None = None) -> tuple[Circuit, Ints]:
    """Return `circuit` with at most two children per product, and the new index of each node.

    A product of k children becomes k - 1 products, whose operands `pairing` lists: 0 to k - 1
    denote the children, and higher values the new products. The default, 0 to 2k - 3 in order,
    gives a balanced tree.
    """
    child_counts = np.diff(circuit.starts)
    is_wide = (circuit.kinds == PRODUCT) & (child_counts > 2)
    if not is_wide.any():
        return circuit, np.arange(len(child_counts))
    node_counts = np.where(is_wide, child_counts - 1, 1)
    edge_counts = np.where(is_wide, 2 * child_counts - 2, child_counts)
    new_indices, sources = node_counts.cumsum() - 1, np.arange(len(is_wide)).repeat(edge_counts)
    operands = np.arange(len(sources)) - (edge_counts.cumsum() - edge_counts)[sources]
    if pairing is not None:
        operands[is_wide[sources]] = pairing
    edges = circuit.starts[sources] + np.minimum(operands, child_counts[sources] - 1)
    products = (new_indices - node_counts + 1 - child_counts)[sources] + operands
    return Circuit(
        circuit.semantics,
        circuit.variables,
        circuit.sizes,
        circuit.kinds.repeat(node_counts),
        np.append(0, np.where(is_wide, 2, child_counts).repeat(node_counts).cumsum()),
        np.where(operands < child_counts[sources], new_indices[circuit.children[edges]], products),
        circuit.weights[edges],
        lines=None if circuit.lines is None else circuit.lines.repeat(node_counts),
    ), new_indices
