"""Conversion of a decomposable circuit to a smooth, decomposable network circuit.

Each univariate subcircuit becomes a weighted sum of indicators. Where a variable is missing from a
scope, its *padding*, the network form of the polynomial 1, is multiplied in. This covers Lemmas 2
and 3 and Theorem 5 of Broadrick, Zhang and Van den Broeck, "Polynomial semantics of tractable
probabilistic circuits" (2024).
"""

import functools
import operator
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from circuits.building import CircuitBuilder
from circuits.circuit import PRODUCT, SUM, Array, Circuit, Weight
from circuits.rounding import compute_modulus
from circuits.scopes import (
    compute_complete_scopes,
    compute_scopes,
    find_lowest_bit,
    find_overlapping_nodes,
)
from circuits.semantics import INVERSE_BASES
from circuits.vtrees import Vtree, find_vtree_bounded

_MIN_WEIGHT, _MAX_WEIGHT = Fraction(1, 2**1000), Fraction(2**1000)


def is_nearly_decomposable(circuit: Circuit) -> bool:
    """Return whether every product of `circuit` is decomposable or has only one variable."""
    if not len(nodes := find_overlapping_nodes(circuit)):
        return True
    scopes = compute_scopes(circuit)
    return bool((scopes.sizes[scopes.scope_ids[nodes]] == 1).all())


def smooth_circuit(circuit: Circuit) -> Circuit:
    """Return the network form of `circuit`, with O(n) times the edges and the same vtree."""
    builder = CircuitBuilder.from_circuit(circuit)
    univariate = _UnivariateEvaluator(circuit, builder)
    if scopes := compute_complete_scopes(circuit):
        padding: _Padding | None = None
        scope_masks = [0] * len(scopes.keys)
    else:
        scopes, vtree = compute_scopes(circuit), find_vtree_bounded(circuit)
        if isinstance(vtree, Vtree):
            padding = _VtreePadding(univariate, vtree)
        else:
            padding = _Padding(univariate)
        scope_masks = [*map(padding.widen_scope, scopes.keys)]
    scope_ids, weights = scopes.scope_ids.tolist(), circuit.weights.tolist()
    masks = [scope_masks[x] for x in scope_ids]
    is_univariate = (scopes.sizes[scopes.scope_ids] < 2).tolist()
    new_nodes: dict[int, int] = {}

    def get_new_node(node: int) -> int:
        if node not in new_nodes:
            new_nodes[node] = univariate.add_network_node(node, scope_ids[node])
        return new_nodes[node]

    @functools.cache
    def pad_node(node: int, mask: int) -> int:
        factors = padding.list_factors(mask & ~masks[node]) if padding else []
        return builder.add_product([get_new_node(node), *factors])

    for node, kind, children, edges in circuit.inner_nodes():
        if is_univariate[node]:
            univariate.evaluate_node(kind, node, children, weights[edges], scope_ids[node])
        elif kind == SUM:
            terms = [pad_node(child, masks[node]) for child in children]
            new_nodes[node] = builder.add_node(SUM, terms, weights[edges])
        else:
            factors = list(map(get_new_node, children))
            if isinstance(padding, _VtreePadding):
                factors += padding.list_factors(masks[node] - sum(masks[x] for x in children))
            new_nodes[node] = builder.add_product(factors)
    root = pad_node(len(scope_ids) - 1, (1 << len(circuit.sizes)) - 1)
    return builder.build_circuit(root, "network", states=circuit.states)


class _UnivariateEvaluator:
    """Evaluates the nodes that have at most one variable. A scope id is then a variable index.

    A constant is stored as a number. Any other node is a vector: its value at each state in the
    likelihood semantics, and its lowest coefficients in the others.
    """

    def __init__(self, circuit: Circuit, builder: CircuitBuilder) -> None:
        self.builder, self._sizes = builder, circuit.sizes.tolist()
        self._is_pointwise = circuit.semantics == "likelihood"
        is_table = circuit.semantics in ("likelihood", "generating")
        self._inverse_basis = None if is_table else INVERSE_BASES[circuit.semantics]
        self._is_float = circuit.weights.dtype == float
        self._leaf_variables = circuit.leaf_variables.tolist()
        self._values: dict[int, Array | Weight] = {}

    def _get_value(self, node: int) -> Array | Weight:
        if node not in self._values:  # Leaves are evaluated on first use.
            variable = self._leaf_variables[node]
            self._values[node] = vector = np.zeros(self._sizes[variable], object)
            vector[node - self.builder.first_leaves[variable]] = 1
        return self._values[node]

    def _create_unit(self, variable: int) -> Array:
        """Return the vector of the polynomial 1."""
        unit = np.full(self._sizes[variable], int(self._is_pointwise), object)
        unit[0] = 1
        return unit

    def evaluate_node(
        self, kind: int, node: int, children: list[int], weights: list[Weight], scope_id: int
    ) -> None:
        """Compute and store the value of `node`. Real floats are converted to exact fractions."""
        operands = list(map(self._get_value, children))
        if kind != SUM:
            self._values[node] = functools.reduce(self._multiply_values, operands or [1])
            return
        if self._is_float:
            weights = [Fraction(weight.real) for weight in weights]
        terms = zip(operands, weights, strict=True)
        if scope_id >= len(self._sizes):
            self._values[node] = sum(operand * weight for operand, weight in terms)
            return
        unit = self._create_unit(scope_id)
        self._values[node] = total = 0 * unit
        for operand, weight in terms:
            vector = operand if isinstance(operand, np.ndarray) else operator.mul(unit, operand)
            indices = vector.nonzero()
            total[indices] += vector[indices] * weight

    def _multiply_values(self, x: Array | Weight, y: Array | Weight) -> Array | Weight:
        if self._is_pointwise or not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
            return operator.mul(x, y)
        product, x_powers = np.zeros_like(x), x.nonzero()[0]
        for y_power in y.nonzero()[0]:
            kept_powers = x_powers[x_powers + y_power < len(x)]
            product[kept_powers + y_power] += x[kept_powers] * y[y_power]
        return product

    def add_network_node(self, node: int, scope_id: int) -> int:
        """Add the network form of `node` to the builder."""
        if isinstance(value := self._get_value(node), np.ndarray):
            return self._add_indicator_sum(scope_id, value)
        return self._add_scaled_sum([self.builder.one_node], [value])

    def add_padding(self, variable: int) -> int:
        return self._add_indicator_sum(variable, self._create_unit(variable))

    def _add_indicator_sum(self, variable: int, vector: Array) -> int:
        table = vector if self._inverse_basis is None else vector @ self._inverse_basis
        first_leaf = self.builder.first_leaves[variable]
        return self._add_scaled_sum([*range(first_leaf, first_leaf + len(table))], [*table])

    def _add_scaled_sum(self, nodes: list[int], weights: list[Weight]) -> int:
        """Add a weighted sum. A weight outside the float64 range is split over several edges."""
        for index in range(len(nodes) if self._is_float else 0):
            while (
                weights[index] and not _MIN_WEIGHT < compute_modulus(weights[index]) < _MAX_WEIGHT
            ):
                factor = _MIN_WEIGHT if compute_modulus(weights[index]) < 1 else _MAX_WEIGHT
                nodes[index] = self.builder.add_weighted_sum([nodes[index]], [factor])
                weights[index] /= factor
        return self.builder.add_weighted_sum(nodes, weights)


class _Padding:
    """Products of paddings, split at aligned variable indices so that they share subproducts."""

    def __init__(self, univariate: _UnivariateEvaluator) -> None:
        self._univariate, self._nodes = univariate, dict[int, int]()

    def widen_scope(self, mask: int) -> int:
        """Return the scope after smoothing of a node whose scope is `mask`."""
        return mask

    def list_factors(self, mask: int) -> list[int]:
        """Return nodes whose product is the padding of the variables in `mask`."""
        if not mask:
            return []
        if mask not in self._nodes:
            lowest, highest = find_lowest_bit(mask), mask.bit_length() - 1
            if lowest == highest:
                self._nodes[mask] = self._univariate.add_padding(lowest)
            else:
                shift = (lowest ^ highest).bit_length() - 1
                low_mask = mask & (1 << (highest >> shift << shift)) - 1
                halves = self.list_factors(low_mask) + self.list_factors(mask - low_mask)
                self._nodes[mask] = self._univariate.builder.add_node(PRODUCT, halves)
        return [self._nodes[mask]]


class _VtreePadding(_Padding):
    """Padding that widens every scope to that of a vtree node."""

    def __init__(self, univariate: _UnivariateEvaluator, vtree: Vtree) -> None:
        self._parents, self._masks = vtree.parents, [1 << x for x in range(vtree.variable_count)]
        self._paddings = list(map(univariate.add_padding, range(vtree.variable_count)))
        for left, right in vtree.pairs:
            self._masks.append(self._masks[left] | self._masks[right])
            factors = [self._paddings[left], self._paddings[right]]
            self._paddings.append(univariate.builder.add_node(PRODUCT, factors))
        depths, self._jumps = [0] * len(self._masks), list(range(len(self._masks)))
        for node in reversed(range(len(self._masks) - 1)):  # Myers's skew-binary jump pointers
            jump = self._jumps[parent := self._parents[node]]
            is_even = depths[parent] - depths[jump] == depths[jump] - depths[self._jumps[jump]]
            depths[node] = depths[parent] + 1
            self._jumps[node] = self._jumps[jump] if is_even else parent

    def _find_ancestor(self, mask: int, predicate: Callable[[int, int], object]) -> int:
        """Return the highest ancestor of `mask`'s first variable with `predicate(mask, scope)`."""
        node = find_lowest_bit(mask)
        while node in self._parents and predicate(mask, self._masks[self._parents[node]]):
            jump = self._jumps[node]
            node = jump if predicate(mask, self._masks[jump]) else self._parents[node]
        return node

    def widen_scope(self, mask: int) -> int:
        if not mask & mask - 1:
            return mask
        return self._masks[self._parents[self._find_ancestor(mask, lambda x, scope: x & ~scope)]]

    def list_factors(self, mask: int) -> list[int]:
        factors = []
        while mask:
            node = self._find_ancestor(mask, lambda x, scope: not scope & ~x)
            factors.append(self._paddings[node])
            mask -= self._masks[node]
        return factors
