"""Entries modulo a prime, for probabilistic equality tests of their sums and products."""

import math
import random
from typing import NamedTuple

import numpy as np

from nfg.execution.contraction import Contraction
from nfg.execution.exact.integers import MODULUS_BITS
from nfg.execution.ranking.entries import ZERO_INDEX, Margin, SourceEntries
from nfg.execution.ranking.optima import sum_over_minima
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Ints


class Fingerprints(NamedTuple):
    """A residue for each entry, under a map that preserves sums and products of weights.

    Unequal values collide with a probability of about 2^-43. The prime is seeded by the entries,
    so that a job can resume from a checkpoint.
    """

    prime: int
    residues: Ints

    @classmethod
    def from_source(cls, source: SourceEntries) -> "Fingerprints":
        """Select a prime that divides no coefficient of `source`, and reduce each entry."""
        indices = np.setdiff1d(source.representatives, [ZERO_INDEX])
        weights = [source.get_weight(index) for index in indices.tolist()]
        rng = random.Random(hash(tuple(weights)))
        factors = {part for x in weights for part in x.coefficient.as_integer_ratio()}
        while True:
            prime = rng.randrange(2 ** (MODULUS_BITS - 1), 2**MODULUS_BITS) | 1
            is_prime = all(pow(base, prime - 1, prime) == 1 for base in (2, 3, 5, 7))
            if is_prime and all(factor % prime for factor in factors):
                break
        base = rng.randrange(2, prime - 1)
        scale = math.lcm(*(weight.exponent.denominator for weight in weights))
        residues = np.zeros(len(source.representatives), np.int64)
        residues[indices] = [
            coefficient.numerator
            * pow(coefficient.denominator, -1, prime)
            * pow(base, int(exponent * scale) % (prime - 1), prime)
            % prime
            for coefficient, exponent, _ in weights
        ]
        return cls(prime, residues[source.representatives])


def are_ties_equal(
    contraction: Contraction, costs: Tables, margin: Margin, prime: int, residues: Ints
) -> bool:
    """Return whether all configurations within `margin` of the minimum have equal exact weight.

    They do if the variance of their weights is 0, which takes three contractions to test.
    """
    squares = (residues.astype(object) ** 2 % prime).astype(np.int64)
    tie_count, total, square_total = (
        int(sum_over_minima(contraction, costs, factors, prime, margin).imag.item())
        for factors in (residues != 0, residues, squares)
    )
    return tie_count % prime != 0 and (tie_count * square_total - total**2) % prime == 0
