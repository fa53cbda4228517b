"""Alphabets that are finite abelian groups, finite fields, or vector spaces over finite fields."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nfg.errors import InputError
from nfg.runtime.arrays import Array, Ints

MAX_FIELD_ORDER = 1 << 11
"""The maximum order of a field, whose multiplication table is stored."""

type StateIndices = int | Array
"""The index of one state, or an array of them."""


@dataclass(frozen=True, repr=False)
class Alphabet:
    """The group structure on the states of a variable, which parity and Fourier duality require.

    Create one with `group` or `field`; `field ** n` is a vector space. A variable with no declared
    alphabet has the cyclic group of its size. The index of a state is the mixed-radix number of its
    digits, most significant first. The operations broadcast over arrays of state indices.

    Attributes:
        moduli: The modulus of each digit.
        polynomial: For an extension field, the coefficients of its irreducible polynomial, from the
            highest power. Otherwise empty.

    Examples:
        >>> gf9 = Alphabet.field(9)
        >>> print(gf9, gf9**3, gf9.multiply(3, 3), Alphabet.group(4, 2).add(7, 3))
        GF(9) GF(9)^3 2 0
    """

    moduli: tuple[int, ...]
    polynomial: tuple[int, ...] = ()

    @classmethod
    def group(cls, *moduli: int) -> "Alphabet":
        """Create a direct product of cyclic groups.

        Args:
            *moduli: The order of each cyclic group.

        Returns:
            The group, without its trivial factors.

        Raises:
            InputError: A modulus is not a positive integer.
        """
        if not all(hasattr(modulus, "__index__") and modulus > 0 for modulus in moduli):
            raise InputError(f"moduli must be positive integers, got {moduli}")
        return cls(tuple(operator.index(modulus) for modulus in moduli if modulus > 1))

    @classmethod
    def field(cls, order: int, polynomial: Iterable[int] | None = None) -> "Alphabet":
        """Create GF(p^m), whose digits are the coefficients of a polynomial in t, highest first.

        Args:
            order: The number of elements, a prime power of at most 2048.
            polynomial: The coefficients of a monic irreducible polynomial of degree m, highest
                first. The default is the lexicographically first: t^2 + t + 1 for GF(4),
                t^3 + t + 1 for GF(8), t^2 + 1 for GF(9).

        Returns:
            The field.

        Raises:
            InputError: `order` or `polynomial` does not satisfy these conditions.
        """
        if not hasattr(order, "__index__") or not 2 <= order <= MAX_FIELD_ORDER:
            raise InputError(f"a field's order must be from 2 to {MAX_FIELD_ORDER}, got {order!r}")
        prime = next(factor for factor in range(2, order + 1) if order % factor == 0)
        if prime ** (degree := round(math.log(order, prime))) != order:
            raise InputError(f"no field has {order} elements: the order must be a prime power")
        if degree == 1 and polynomial is None:
            return cls((prime,))
        monic = [(1, *lower) for lower in itertools.product(range(prime), repeat=degree)]
        for candidate in monic if polynomial is None else {tuple(polynomial)} & set(monic):
            if _is_irreducible(prime, candidate):
                return cls((prime,) * degree, tuple(map(int, candidate)) if degree > 1 else ())
        raise InputError(
            f"polynomial {polynomial} is not monic and irreducible of degree {degree} mod {prime}"
        )

    @classmethod
    def of(cls, given: "Alphabet | int") -> "Alphabet":
        """Convert an alphabet or a size to an alphabet.

        Args:
            given: An alphabet, or the order of a cyclic group.

        Returns:
            The alphabet itself, or the cyclic group.

        Raises:
            InputError: The argument is neither an alphabet nor a positive integer.
        """
        return given if isinstance(given, Alphabet) else cls.group(given)

    def __pow__(self, dimension: int) -> "Alphabet":
        if dimension < 0:
            raise InputError(f"dimension must be non-negative, got {dimension}")
        return Alphabet(self.moduli * dimension, self.polynomial if dimension else ())

    @functools.cached_property
    def size(self) -> int:
        """The number of states."""
        return math.prod(self.moduli)

    @property
    def is_binary(self) -> bool:
        """Whether every element equals its negative, so that the characters are 1 and -1."""
        return set(self.moduli) <= {2}

    def digits(self, states: StateIndices) -> Ints:
        """Convert state indices to digits.

        Args:
            states: State indices.

        Returns:
            Their digits, along a new last axis.
        """
        moduli = np.array(self.moduli, np.int64)
        return np.asarray(states)[..., None] // self._digit_strides % moduli

    def states(self, digits: Ints) -> Ints:
        """Convert digits to state indices.

        Args:
            digits: Digits along the last axis. Each is reduced by its modulus.

        Returns:
            The state indices, without that axis.
        """
        return digits % np.array(self.moduli, np.int64) @ self._digit_strides

    @functools.cached_property
    def _digit_strides(self) -> Ints:
        strides = [math.prod(self.moduli[index + 1 :]) for index in range(len(self.moduli))]
        return np.array(strides, int)

    def add(self, a: StateIndices, b: StateIndices) -> Ints:
        """Add elements of the group.

        Args:
            a: State indices.
            b: State indices that broadcast with `a`.

        Returns:
            The state indices of a + b.
        """
        if self.is_binary:
            return np.bitwise_xor(a, b)
        return self.states(self.digits(a) + self.digits(b))

    def negate(self, a: StateIndices) -> Ints:
        """Negate elements of the group.

        Args:
            a: State indices.

        Returns:
            The state indices of -a.
        """
        return self.states(-self.digits(a))

    def multiply(self, a: StateIndices, b: StateIndices) -> Ints:
        """Multiply elements of a field.

        Args:
            a: State indices.
            b: State indices that broadcast with `a`.

        Returns:
            The state indices of the product of `a` and `b`.

        Raises:
            InputError: This alphabet is not a field.
        """
        return _build_product_table(self)[a, b]

    def invert(self, a: int) -> int:
        """Invert an element of a field.

        Args:
            a: A nonzero state index.

        Returns:
            The state index of 1 / a.

        Raises:
            InputError: This alphabet is not a field.
        """
        return int((_build_product_table(self)[a] == 1).argmax())

    def frequencies(self) -> Ints:
        """Express the character of each state as a digit-wise character.

        In a field the character of b is exp(2 pi i Tr(ab) / p), so that the Fourier dual of a code
        is its usual dual code.

        Returns:
            For each state b, the state c whose digit-wise character is that of b.
            In a group, c = b.
        """
        if not self.polynomial:
            return np.arange(self.size)
        degree = len(self.polynomial) - 1
        field = Alphabet(self.moduli[:degree], self.polynomial)
        basis = field._digit_strides
        products = field.multiply(field.multiply(basis[:, None], basis)[..., None], basis)
        traces = np.einsum("abii->ab", field.digits(products))
        digits = self.digits(np.arange(self.size))
        return self.states((digits.reshape(self.size, -1, degree) @ traces).reshape(digits.shape))

    def __repr__(self) -> str:
        if not self.polynomial:
            return " x ".join(f"Z_{modulus}" for modulus in self.moduli or [1])
        degree = len(self.polynomial) - 1
        dimension = len(self.moduli) // degree
        return f"GF({self.moduli[0] ** degree})" + f"^{dimension}" * (dimension > 1)


def as_field(field: Alphabet | int) -> Alphabet:
    """Return `field`, which may be an order, as an alphabet. Raise `InputError` for a non-field."""
    if not isinstance(field, Alphabet):
        return Alphabet.field(field)
    is_scalar = len(field.moduli) == max(len(field.polynomial) - 1, 1)
    if not is_scalar or Alphabet.field(field.size, field.polynomial or None) != field:
        raise InputError(f"{field} is not a field; create one with Alphabet.field")
    return field


def _is_irreducible(prime: int, polynomial: tuple[int, ...]) -> bool:
    """Return whether trial division finds no monic divisor of `polynomial` modulo `prime`."""
    for degree in range(1, (len(polynomial) + 1) // 2):
        for divisor_tail in itertools.product(range(prime), repeat=degree):
            remainder = list(polynomial)
            while len(remainder) > degree:
                quotient = remainder.pop(0)
                terms = zip(remainder, divisor_tail, strict=False)
                remainder[:degree] = [(x - quotient * y) % prime for x, y in terms]
            if not any(remainder):
                return False
    return True


@functools.lru_cache(maxsize=16)
def _build_product_table(field: Alphabet) -> Ints:
    """Return the multiplication table of `field`, computed by Horner's rule in t."""
    states = np.arange(as_field(field).size)
    if not field.polynomial:
        return np.outer(states, states) % field.size
    digits = field.digits(states)
    shifted_digits = np.column_stack([digits[:, 1:], 0 * states])
    times_t = field.states(shifted_digits - digits[:, :1] * np.array(field.polynomial[1:]))
    multiples = field.states(np.arange(field.moduli[0])[:, None, None] * digits)
    table = np.zeros((field.size, field.size), np.int64)
    for state in range(1, field.size):
        high_digits, low_digit = divmod(state, field.moduli[0])
        table[state] = field.add(times_t[table[high_digits]], multiples[low_digit])
    return table
