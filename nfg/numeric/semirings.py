"""The semirings in which a network can be contracted, each defined once for all backends."""

import difflib
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from nfg.errors import InputError
from nfg.numeric.aliases import Entry
from nfg.numeric.polynomial import Polynomial
from nfg.runtime.arrays import make_object_array
from nfg.runtime.jit import jitable

Entries = Literal["weights", "log-weights", "costs"]
"""What table entries represent: a weight w, its natural logarithm ln w, or the cost -ln w."""

type BinaryOperation = Any
"""A function of two entries as an argument of `Semiring`, and a NumPy ufunc as its attribute. A
dataclass field has one type for both."""

ZERO_AND_ONE: dict[Entries, tuple[float, float]] = {
    "weights": (0, 1),
    "log-weights": (-math.inf, 0),
    "costs": (math.inf, 0),
}


@dataclass(frozen=True, eq=False, repr=False)
class Semiring:
    """A commutative semiring: `add` and `multiply`, which distributes over it, with identities.

    A user-defined semiring receives the table entries unconverted, as Python objects.

    Args:
        name: The name that error messages show.
        add: A commutative, associative function of two entries.
        multiply: A commutative, associative function of two entries.
        zero: The identity of `add`.
        one: The identity of `multiply`.

    Attributes:
        entries: What a built-in semiring interprets table entries as; None for a user-defined one.
        modulus: The modulus of `Semiring.modulo`, and otherwise 0.
        degree: The truncation degree of `Semiring.polynomials`, and otherwise None.

    Raises:
        InputError: `add` or `multiply` is not callable.

    Examples:
        The widest path through two layers:

        >>> widest = Semiring("widest path", add=max, multiply=min, zero=0, one=float("inf"))
        >>> widest.check_laws([1, 2, 5])
        >>> nfg.einsum("i,i->", [9, 4, 2], [3, 5, 8], semiring=widest)
        4
    """

    name: str
    add: BinaryOperation
    multiply: BinaryOperation
    zero: Entry
    one: Entry
    entries: Entries | None = field(default=None, init=False)
    modulus: int = field(default=0, init=False)
    degree: int | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_functions", (self.add, self.multiply))
        for name, identity in ("add", self.zero), ("multiply", self.one):
            if not callable(function := getattr(self, name)):
                raise InputError(f"{name} must be a function of two arguments, got {function!r}")
            if not isinstance(function, np.ufunc):
                object.__setattr__(self, name, np.frompyfunc(function, 2, 1, identity=identity))

    @staticmethod
    def modulo(modulus: int) -> "Semiring":
        """Create the ring of integers modulo `modulus`.

        Args:
            modulus: An integer greater than 1. Moduli below 2^44 use the compiled kernels.

        Returns:
            The semiring.

        Raises:
            InputError: `modulus` is not an integer greater than 1.

        Examples:
            >>> print(nfg.einsum("i,i->", [3, 4], [5, 6], semiring=Semiring.modulo(7)))
            4
        """
        if not hasattr(modulus, "__index__") or (modulus := operator.index(modulus)) < 2:
            raise InputError(f"modulus must be an integer greater than 1, got {modulus!r}")
        operations = (lambda x, y: (x + y) % modulus), (lambda x, y: x * y % modulus)
        return _mark_built_in(Semiring("modular", *operations, 0, 1), "weights", modulus=modulus)

    @staticmethod
    def polynomials(degree: int | None = None) -> "Semiring":
        """Create the ring of `Polynomial` objects, optionally truncated.

        Args:
            degree: The highest power that a product keeps, or None to keep all.

        Returns:
            The semiring.

        Raises:
            InputError: `degree` is neither an integer nor None.

        Examples:
            >>> step = [1, Polynomial([0, 1])]
            >>> print(nfg.einsum("i,j,k->", step, step, step, semiring=Semiring.polynomials(2)))
            1 + 3x + 3x^2
        """
        if degree is not None and not hasattr(degree, "__index__"):
            raise InputError(f"degree must be an integer or None, got {degree!r}")

        def multiply_truncated(x: Entry, y: Entry) -> Polynomial:
            return Polynomial.of(x * y).truncated(degree)

        zero, one = Polynomial([]), Polynomial([1])
        semiring = Semiring("polynomial", np.add, multiply_truncated, zero, one)
        return _mark_built_in(semiring, "weights", degree=degree)

    @property
    def scales(self) -> bool:
        """Whether values grow exponentially during a contraction, and so need an exponent."""
        return self.multiply is np.multiply

    @property
    def literals(self) -> tuple[Entry, Entry]:
        """The table entries that represent zero and one."""
        return ZERO_AND_ONE[self.entries] if self.entries else (self.zero, self.one)

    def check_laws(
        self, samples: Iterable[Entry], equal: Callable[[Entry, Entry], object] = operator.eq
    ) -> None:
        """Check the semiring laws on every triple of `samples`, `zero` and `one`.

        Args:
            samples: Elements of the semiring.
            equal: The comparison of the two sides of a law, such as `math.isclose`.

        Raises:
            InputError: A law fails. The message names the first such law and its operands.
        """
        dtype = float if self.add is np.logaddexp else object
        elements = make_object_array([*samples, self.zero, self.one]).astype(dtype)
        zero, one, add, mul = elements[-2:-1], elements[-1:], self.add, self.multiply
        a, b, c = elements[np.array([*itertools.product(range(len(elements)), repeat=3)]).T]
        laws = {
            "a + b = b + a": (add(a, b), add(b, a)),
            "a b = b a": (mul(a, b), mul(b, a)),
            "(a + b) + c = a + (b + c)": (add(add(a, b), c), add(a, add(b, c))),
            "(a b) c = a (b c)": (mul(mul(a, b), c), mul(a, mul(b, c))),
            "a (b + c) = a b + a c": (mul(a, add(b, c)), add(mul(a, b), mul(a, c))),
            "a + 0 = a": (add(a, zero), a),
            "a 1 = a": (mul(a, one), a),
            "a 0 = 0": (mul(a, zero), zero.repeat(len(a))),
        }
        for law, sides in laws.items():
            for left, right, *operands in zip(*sides, a, b, c, strict=True):
                if not equal(left, right):
                    raise InputError(f"{self.name} violates the law {law} for a, b, c = {operands}")

    def __reduce__(self) -> tuple[object, ...]:
        """Preserve the identity of named semirings, and omit `frompyfunc` ufuncs from pickles."""
        if SEMIRINGS.get(self.name) is self:
            return find_semiring, (self.name,)
        if self.modulus:
            return Semiring.modulo, (self.modulus,)
        if self.entries and self.name == POLYNOMIAL.name:
            return Semiring.polynomials, (self.degree,)
        state = {"entries": self.entries}
        return Semiring, (self.name, *vars(self)["_functions"], self.zero, self.one), state

    def __repr__(self) -> str:
        return f"<Semiring: {f'modulo {self.modulus}' if self.modulus else self.name}>"


def _mark_built_in(semiring: Semiring, entries: Entries, **parameters: int | None) -> Semiring:
    """Set the fields that are not constructor arguments, and return `semiring`."""
    vars(semiring).update(entries=entries, **parameters)
    return semiring


class Optimum(NamedTuple):
    """An element of the "min-count" semiring.

    Attributes:
        cost: The minimum cost, in the number type of the tables.
        optima: The number of configurations that have that cost.

    Examples:
        >>> nfg.einsum("i->", [3, 1, 1], semiring="min-count")
        Optimum(cost=1, optima=2)
    """

    cost: Entry
    optima: int


@jitable
def add_optima(
    x: tuple[Entry, Entry], y: tuple[Entry, Entry], tolerances: tuple[float, float]
) -> tuple[Entry, Entry]:
    """Add the (cost, count) pairs `x` and `y`. Costs tie within (relative, absolute) tolerances."""
    relative, absolute = tolerances
    tolerance = relative * min(abs(x[0]), abs(y[0])) + absolute if relative else 0
    if x[0] + tolerance < y[0]:
        return x
    if y[0] + tolerance < x[0]:
        return y
    return min(x[0], y[0]), x[1] + y[1]


def make_min_count_semiring(tolerances: tuple[float, float]) -> Semiring:
    """Return the semiring of `Optimum` with `tolerances` for ties. A cost c represents (c, 1)."""
    semiring = Semiring(
        "min-count",
        add=lambda x, y: Optimum(*add_optima(x, y, tolerances)),
        multiply=lambda x, y: Optimum(x[0] + y[0], x[1] * y[1]),
        zero=Optimum(math.inf, 0),
        one=Optimum(0, 1),
    )
    return _mark_built_in(semiring, "costs")


SUM_PRODUCT = _mark_built_in(Semiring("sum-product", np.add, np.multiply, 0, 1), "weights")
MAX_PRODUCT = _mark_built_in(Semiring("max-product", np.maximum, np.multiply, 0, 1), "weights")
LOG = _mark_built_in(Semiring("log", np.logaddexp, np.add, -math.inf, 0), "log-weights")
MAX_SUM = _mark_built_in(Semiring("max-sum", np.maximum, np.add, -math.inf, 0), "log-weights")
MIN_SUM = _mark_built_in(Semiring("min-sum", np.minimum, np.add, math.inf, 0), "costs")
BOOLEAN = _mark_built_in(Semiring("boolean", np.logical_or, np.logical_and, False, True), "weights")
MIN_COUNT = make_min_count_semiring((0, 0))
POLYNOMIAL = Semiring.polynomials()

FLOAT_SEMIRINGS = SUM_PRODUCT, MAX_PRODUCT, LOG, MAX_SUM, MIN_SUM
"""The semirings in which PyTorch, JAX and CuPy arrays are contracted on their device."""

SEMIRINGS = {
    semiring.name: semiring for semiring in (*FLOAT_SEMIRINGS, BOOLEAN, MIN_COUNT, POLYNOMIAL)
}


def find_semiring(semiring: str | Semiring) -> Semiring:
    """Return the built-in semiring named `semiring`, or `semiring` itself if it is not a name."""
    if isinstance(semiring, Semiring):
        return semiring
    if not isinstance(semiring, str) or semiring not in SEMIRINGS:
        matches = difflib.get_close_matches(str(semiring).lower(), SEMIRINGS, 1, 0.8)
        hint = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(SEMIRINGS)}"
        raise InputError(f"unknown semiring {semiring!r}; {hint}")
    return SEMIRINGS[semiring]
