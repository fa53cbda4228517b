"""Structured factors, which are defined by a formula instead of a dense table."""

import abc
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike

from nfg.errors import InputError
from nfg.model.alphabets import Alphabet
from nfg.model.linear import LinearCode
from nfg.numeric.aliases import ContractionResult
from nfg.runtime.arrays import Array, DeviceArray

DENSE, EQUALITY, CLAUSE, PARITY, CODE, SUM, IMPLICIT = range(7)
"""The kinds of factor. `.nfg` files store these values."""

type Subgraph = Any
"""An `NFG`. That class is defined in terms of this module, so it cannot be imported here."""
type ScopedTables = list[tuple[ArrayLike, Sequence[Hashable]]]
"""Dense tables, each with the variables of its axes."""
type DeterminismTest = Callable[[], bool]
"""Returns whether each entry has at most one nonzero term. It may be slow, so it is lazy."""

ALWAYS_DETERMINISTIC: DeterminismTest = partial(bool, True)
NEVER_DETERMINISTIC: DeterminismTest = partial(bool, False)


def _validate_signs(signs: Iterable[int] | None) -> tuple[int, ...] | None:
    """Return `signs` as a tuple, or None if none is negative."""
    if signs is not None and not set(signs := tuple(signs)) <= {1, -1}:
        raise InputError(f"each sign must be 1 or -1, got signs={signs}")
    return None if signs is None or -1 not in signs else tuple(map(int, signs))


@dataclass(frozen=True, init=False, repr=False)
class Equality:
    """The factor that is 1 where all its arguments are equal, and 0 elsewhere.

    It takes any number of arguments, and is never stored as a table. With no arguments its value
    is the number of states.

    Args:
        alphabet: The alphabet of every argument, or its number of states.
        signs: 1 or -1 for each argument. An argument with the sign -1 is negated first.

    Raises:
        InputError: `alphabet` is not an alphabet or a size, or a sign is not 1 or -1.

    Examples:
        >>> graph = NFG.from_factors([(Equality(2), range(1000)), ([3, 4], [0])])
        >>> print(nfg.contract(graph))
        7
    """

    alphabet: Alphabet | int
    signs: tuple[int, ...] | None

    def __init__(self, alphabet: Alphabet | int, signs: Iterable[int] | None = None) -> None:
        if (signs := _validate_signs(signs)) or isinstance(alphabet, Alphabet):
            alphabet = Alphabet.of(alphabet)
        elif not hasattr(alphabet, "__index__") or (alphabet := operator.index(alphabet)) < 0:
            raise InputError(f"an Equality needs a number of states, got alphabet={alphabet!r}")
        vars(self).update(alphabet=alphabet, signs=signs)

    def __repr__(self) -> str:
        return f"Equality({self.alphabet}{f', {self.signs}' if self.signs else ''})"


@dataclass(frozen=True, init=False, repr=False)
class Parity:
    """The factor that is 1 where the signed sum of its arguments is 0 in a group, and 0 elsewhere.

    It is never stored as a large table. With two arguments it is the sign inverter.

    Args:
        alphabet: The group of every argument, or the order of a cyclic group.
        signs: The coefficient of each argument, 1 or -1. By default all are 1.

    Raises:
        InputError: `alphabet` is not an alphabet or a size, or a sign is not 1 or -1.

    Examples:
        >>> nfg.contract(NFG.from_factors([(Parity(3), "ab")], "ab"))
        array([[1, 0, 0],
               [0, 0, 1],
               [0, 1, 0]])
    """

    alphabet: Alphabet
    signs: tuple[int, ...] | None

    def __init__(self, alphabet: Alphabet | int, signs: Iterable[int] | None = None) -> None:
        vars(self).update(alphabet=Alphabet.of(alphabet), signs=_validate_signs(signs))

    def __repr__(self) -> str:
        return f"Parity({self.alphabet}{f', {self.signs}' if self.signs else ''})"


@dataclass(frozen=True, init=False)
class Clause:
    """The factor that is 1 where at least one binary argument has its satisfying state.

    It is never stored as a large table. With no arguments its value is 0.

    Args:
        states: The satisfying state of each argument, 0 or 1.

    Raises:
        InputError: A state is not 0 or 1.

    Examples:
        The clause "a or not b":

        >>> nfg.contract(NFG.from_factors([(Clause([True, False]), "ab")], "ab"))
        array([[1, 0],
               [1, 1]])
    """

    states: tuple[int, ...]

    def __init__(self, states: Iterable[int]) -> None:
        states = tuple(states)
        if not all(state in (0, 1) for state in states):
            raise InputError(f"a Clause needs the state 0 or 1 for each argument, got {states}")
        object.__setattr__(self, "states", tuple(map(int, states)))


@dataclass(frozen=True, eq=False)
class Sum:
    """The sum of the partition functions of `terms`, whose half-edges are matched by position.

    A graph that is passed as a factor becomes a sum with one term, called a box.
    """

    terms: tuple[Subgraph, ...]


class ImplicitFactor(abc.ABC):
    """The protocol of factors that store weights in a form smaller than their table.

    Queries, message passing and transforms use a factor through these members, so a new kind of
    factor is one subclass. The defaults describe a factor whose only other form is its table.

    Attributes:
        shape: The number of states of each port.
        weights: The stored weights.
        entry_count: The number of stored weights.
        bonds: The number of leading ports that only connect the cores of a circuit. Queries sum
            over them and omit them from results.
        is_deterministic: Returns whether each entry of the table has at most one nonzero term.
        is_sparse_table: Whether the factor lists its nonzero entries.
        has_term_weights: Whether each entry of the table is a sum of products of `weights`.
        device_weights: The weights as an array of PyTorch, JAX or CuPy, if they are one.
    """

    shape: tuple[int, ...]
    weights: Array
    entry_count: int
    bonds = 0
    is_deterministic: DeterminismTest = staticmethod(NEVER_DETERMINISTIC)
    is_sparse_table = False
    has_term_weights = False
    device_weights: DeviceArray | None = None

    @property
    @abc.abstractmethod
    def operations(self) -> float:
        """An estimate of the operations to contract the factor with one vector on each port."""

    @abc.abstractmethod
    def replace_weights(self, weights: Array) -> "ImplicitFactor":
        """Return a factor with the same structure and `weights` as its stored weights."""

    @property
    def is_monotone(self) -> bool:
        """Whether all terms are non-negative, so that none can cancel."""
        return False

    @property
    def is_contractible(self) -> bool:
        """Whether the factor can contract itself with a vector on each port in polynomial time."""
        return False

    @property
    def has_basis_change(self) -> bool:
        """Whether a matrix, which may have negative entries, is applied to each port."""
        return False

    @property
    def is_tabulated(self) -> bool:
        """Whether flattening replaces the factor by one table, and adds no variable."""
        return True

    @property
    def prefers_table(self) -> bool:
        """Whether contracting the table is as fast as compiling the factor."""
        return self.is_tabulated

    def check_table_size(self) -> None:  # noqa: B027
        """Raise `TooLargeError` if computing the table would take too long."""

    def build_table(
        self, contract_factor: Callable[[Self], ContractionResult]
    ) -> ContractionResult:
        """Return the table. `contract_factor` computes it by a query on this factor alone."""
        return contract_factor(self)

    def build_wire_tables(
        self, scope: Sequence[Hashable], create_wire: Callable[[], Hashable]
    ) -> ScopedTables | None:
        """Return small tables that contract to this factor, or None if there is no such form.

        Their variables are `scope` and new ones from `create_wire`.
        """
        return None


StructuredFactor = Equality | Parity | Clause | LinearCode | Sum | ImplicitFactor
type Factor = Array | StructuredFactor


def select_implicit_factors(factors: Mapping[int, StructuredFactor]) -> dict[int, ImplicitFactor]:
    """Return the items of `factors` whose value is an implicit factor."""
    return {
        index: factor for index, factor in factors.items() if isinstance(factor, ImplicitFactor)
    }


def get_kind_and_ports(
    factor: StructuredFactor, rank: int
) -> tuple[int, list[Alphabet | int], Iterable[int]]:
    """Return the kind of `factor`, the alphabet or size of each port, and each port's parameter.

    `rank` is the number of ports of an equality or a parity that has no signs.
    """
    match factor:
        case Clause():
            return CLAUSE, [2] * len(factor.states), factor.states
        case Equality() | Parity():
            signs = factor.signs or (1,) * rank
            kind = EQUALITY if isinstance(factor, Equality) else PARITY
            return kind, [factor.alphabet] * len(signs), [sign < 0 for sign in signs]
        case LinearCode():
            return CODE, [factor.field**width for width in factor.ports], [0] * len(factor.ports)
        case ImplicitFactor():
            return IMPLICIT, [*factor.shape], [0] * len(factor.shape)
    term = factor.terms[0]
    ports = [term.alphabets.get(x, term.sizes.item(term.numbers[x])) for x in term.external]
    return SUM, ports, [0] * len(ports)
