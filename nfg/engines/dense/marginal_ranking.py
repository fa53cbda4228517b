"""Exact comparison for marginal MAP, in which some tables are sums over the inner variables."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from nfg.execution.contraction import Contraction
from nfg.execution.evaluate import evaluate_contraction
from nfg.execution.ranking.entries import ZERO_INDEX, SourceEntries
from nfg.execution.ranking.fingerprints import Fingerprints
from nfg.execution.ranking.weights import ExponentialSum
from nfg.numeric.aliases import Entry
from nfg.numeric.semirings import SUM_PRODUCT, Semiring
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Array, Floats, Ints, make_object_array

type ContractParts = Callable[[Tables, Callable[[Contraction, Tables], Entry]], Tables]

_EXPONENTIAL_SUMS = Semiring(
    "exponential sums", np.add, np.multiply, ExponentialSum({}), ExponentialSum({0: 1})
)


class SummedEntries:
    """The entries of the outer tables. A key is an index into their values, or one past the last
    for the constant 1. Residues and exact sums are computed only if a comparison needs them."""

    def __init__(
        self,
        source: SourceEntries,
        indices: Tables,
        contract_parts: ContractParts,
        log_weights: Floats,
        margin: float,
    ) -> None:
        self._source, self._indices, self._contract_parts = source, indices, contract_parts
        self._log_weights, self._margin = np.append(log_weights, 0.0), margin

    @functools.cached_property
    def fingerprints(self) -> Fingerprints:
        """The residue of each key."""
        prime, residues = Fingerprints.from_source(self._source)
        return Fingerprints(prime, self._contract_inner_parts(residues, Semiring.modulo(prime), 1))

    @functools.cached_property
    def _exact_values(self) -> Array:
        source, values = self._source, dict[int, Entry]()
        for index in np.unique(source.representatives).tolist():
            coefficient, exponent = source.get_weight(index)[:2] if index != ZERO_INDEX else (0, 0)
            is_rational = source.kind == "weights"
            values[index] = coefficient if is_rational else ExponentialSum({exponent: coefficient})
        entries = make_object_array(map(values.__getitem__, source.representatives.tolist()))
        semiring = SUM_PRODUCT if source.kind == "weights" else _EXPONENTIAL_SUMS
        return self._contract_inner_parts(entries, semiring, semiring.one)

    def _contract_inner_parts(self, entries: Array | Ints, semiring: Semiring, one: Entry) -> Array:
        tables = self._indices._replace(values=entries[self._indices.values])
        outer = self._contract_parts(
            tables, lambda contraction, inputs: evaluate_contraction(contraction, inputs, semiring)
        )
        return np.append(outer.values, one)

    def compare_product(self, powers: Mapping[int, int]) -> int:
        """Return the sign of the logarithm of a product of entries, given the power of each key."""
        estimate = math.fsum(self._log_weights[key] * power for key, power in powers.items())
        if abs(estimate) > 2 * self._margin:
            return 1 if estimate > 0 else -1
        sides = [
            [key for key, power in powers.items() for _ in range(sign * power)] for sign in (1, -1)
        ]
        prime, residues = self.fingerprints
        left, right = (math.prod(residues[keys].tolist()) % prime for keys in sides)
        if left == right:
            return 0
        values = self._exact_values
        first, second = (math.prod(values[keys], start=values[-1]) for keys in sides)
        if isinstance(first, ExponentialSum):
            return first.compute_difference_sign(second)
        return (first > second) - (first < second)
