"""The exact elimination that precedes a compressed contraction."""

import functools
from collections import defaultdict

import numpy as np

from bridges.exchange.boundary import Tensor
from bridges.exchange.operands import Operands
from nfg import Scaled
from nfg.runtime.arrays import Array

Scope = tuple[int, ...]

MIN_RELATIVE_EXPONENT = -1000
"""Exponents relative to a tensor's maximum are clamped to this, so that no entry becomes 0."""


class CoreNetwork:
    """The network that remains after its pendant trees are eliminated.

    Z is `scale` times the contraction of `tensors`, which have distinct scopes. During elimination
    each entry has a separate exponent, so products of tables with opposing scales cannot underflow.
    """

    def __init__(self, operands: Operands) -> None:
        self._tables: dict[Scope, list[Array | Scaled]] = defaultdict(list)
        self._incident_scopes: dict[int, set[Scope]] = defaultdict(set)
        """For each label, the non-unary scopes that contain it."""
        self._exponent = 0
        for array, labels in zip(operands.arrays, operands.inputs, strict=True):
            kept_labels = [label for label in labels if operands.sizes[label] > 1]
            axes = sorted(range(len(kept_labels)), key=kept_labels.__getitem__)
            self._add_table(array.squeeze().transpose(axes), tuple(sorted(kept_labels)))
        pending = sorted(self._incident_scopes)
        while pending:
            if len(self._incident_scopes[label := pending.pop()]) == 1:
                pending += self._eliminate_label(label)
        self.tensors: list[Tensor] = [(self._pop_floats(x), list(x)) for x in list(self._tables)]
        self.scale = Scaled.of(Scaled.exp(operands.log_scale), self._exponent)

    def _add_table(self, array: Array | Scaled, scope: Scope) -> None:
        self._tables[scope].append(array)
        for label in scope if len(scope) > 1 else ():
            self._incident_scopes[label].add(scope)

    def _eliminate_label(self, label: int) -> Scope:
        """Sum over `label`, which is in one non-unary table, and return the remaining scope."""
        [scope] = self._incident_scopes[label]
        for other in scope:
            self._incident_scopes[other].remove(scope)
        terms, axis = self._pop_product(scope), scope.index(label)
        if (label,) in self._tables:
            broadcast_index = tuple(slice(None) if other == label else None for other in scope)
            terms = terms.times(self._pop_product((label,))[broadcast_index])
        remaining_scope = tuple(other for other in scope if other != label)
        self._add_table(
            Scaled.of(terms.relative(axis).sum(axis), _get_max_exponent(terms, axis)),
            remaining_scope,
        )
        return remaining_scope

    def _pop_product(self, scope: Scope) -> Scaled:
        """Remove the tables on `scope`, and return their product."""
        tables = (x if isinstance(x, Scaled) else Scaled.of(x) for x in self._tables.pop(scope))
        return functools.reduce(Scaled.times, tables)

    def _pop_floats(self, scope: Scope) -> Array:
        """Return `_pop_product(scope)` as floats, and add its exponent to the global scale."""
        first, *others = self._tables[scope]
        if not others and isinstance(first, np.ndarray) and first.dtype.char in "dD":
            return first
        product = self._pop_product(scope)
        self._exponent += (max_exponent := int(_get_max_exponent(product, None)))
        shifts = np.maximum(product.exponent - max_exponent, MIN_RELATIVE_EXPONENT)
        return np.asarray(Scaled(product.mantissa, shifts).relative(None))


def _get_max_exponent(values: Scaled, axis: int | None) -> Array:
    """Return the exponent that `Scaled.relative` divides by."""
    min_exponent = np.min(values.exponent, initial=0)
    return np.where(values.mantissa, values.exponent, min_exponent).max(axis)
