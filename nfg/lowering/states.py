"""Resolution of a value to a state of a variable, as docs/evidence.md specifies it."""

import bisect
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from numbers import Real
from types import NoneType
from typing import Literal, get_args

import numpy as np

from nfg.errors import InputError, UnknownNameError
from nfg.lowering.histograms import parse_bins
from nfg.lowering.name_lookup import NameLookup, normalize_text
from nfg.lowering.state_indices import RawValue, StateIndex
from nfg.model.graph import NFG
from nfg.numeric.labels import create_unknown_name_error
from nfg.runtime.arrays import Ints

type NumberMeaning = Literal["indices", "booleans", "spins"]
"""The meaning of numeric text, if the user specifies it."""

NUMBER_MEANINGS: tuple[str, ...] = get_args(NumberMeaning.__value__)
UNOBSERVED = -1
MISSING_MARKERS = ("?", "NA", "*", "", "N/A", "#N/A", "<NA>", "NaN", "NULL", "-1")
"""Text for an unobserved cell, unless a state has that name."""
NUMBERS_OPTION = "numbers= (--numbers)"

_PYTHON_TYPES = {str, int, float, bool, NoneType, StateIndex}
_MISSING_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}
_BOOLEAN_NAMES = (("false", "true"), ("no", "yes"), ("off", "on"))
_BINARY_BOOLEAN_NAMES = (("f", "t"), ("n", "y"), (0, 1))
_MISSING_KEYS = frozenset(map(normalize_text, MISSING_MARKERS))


class StateResolver:
    """Resolves names, indices, booleans and missing values to the state indices of one variable."""

    def __init__(self, variable: Hashable, size: int, names: Sequence[str]) -> None:
        self._variable, self._size, self._names = variable, size, names
        self._lookup = NameLookup(names)
        self._bins = sorted((*bounds, state) for state, bounds in enumerate(parse_bins(names)))

    def resolve_value(self, value: object, numbers: NumberMeaning | None = None) -> int:
        """Return the state of a single observation, or `UNOBSERVED` for None, NaN or `pd.NA`."""
        return self._resolve_distinct([value], numbers, None)[0]

    def resolve_column(
        self,
        values: Sequence[object],
        numbers: NumberMeaning | None = None,
        describe_row: Callable[[int], str] = "row {}".format,
    ) -> Ints:
        """Return the state in each row, or `UNOBSERVED`. Errors begin with `describe_row(row)`."""
        if not (types := set(map(type, values))) <= _PYTHON_TYPES:
            types = set(map(type, values := [*map(_to_python, values)]))
        keys: Sequence[RawValue] = values
        if is_mixed := len(types - {str, NoneType}) > 1:
            keys = [*zip(map(type, values), values, strict=True)]  # True == 1 == StateIndex(1)
        try:
            distinct_keys = [*dict.fromkeys(keys)]
        except TypeError as error:
            raise InputError(
                f"the states of {self._variable!r} must be integers or names: {error}"
            ) from None

        def describe_value(index: int) -> str:
            key = distinct_keys[index]
            return describe_row(next(row for row, other in enumerate(keys) if other is key))

        distinct = [value for _, value in distinct_keys] if is_mixed else distinct_keys
        resolved = self._resolve_distinct(distinct, numbers, describe_value)
        states = dict(zip(distinct_keys, resolved, strict=True))
        return np.fromiter(map(states.__getitem__, keys), np.int64, len(keys))

    @cached_property
    def has_numeric_names(self) -> bool:
        """Whether a number can match the name of a state or a bin."""
        return bool(self._bins) or not all(isinstance(x, str) for x in self._lookup.normalized)

    @cached_property
    def has_ambiguous_integers(self) -> bool:
        """Whether some index, or `UNOBSERVED`, also names a different state."""
        if self._bins:
            return any(self._find_bin(x) not in (None, x) for x in range(UNOBSERVED, self._size))
        return any(
            type(key) is int and UNOBSERVED <= key < self._size and states != [key]
            for key, states in self._lookup.normalized.items()
        )

    def _resolve_distinct(
        self,
        values: list[object],
        numbers: NumberMeaning | None,
        describe_value: Callable[[int], str] | None,
    ) -> list[int]:
        """Resolve `values`. Without `describe_value` it is one observation, and not a marker."""
        is_column, states = describe_value is not None, [UNOBSERVED] * len(values)
        plain_numbers: dict[int, float] = {}
        index = 0
        try:
            for index, raw_value in enumerate(values):
                value = _to_python(raw_value)
                if type(value) in (int, float):
                    plain_numbers[index] = value
                elif value is not None:
                    states[index] = self._resolve_typed(value, numbers, is_column)
            # The plain numbers of a column are all names or all indices. pandas stores integers as
            # floats if a cell is missing; other floats are not indices if the names are fractions.
            is_complete = len(plain_numbers) == len(values)
            allows_floats = not (is_complete and self._has_fractional_names)
            by_name, by_index = {}, {}
            for index, number in plain_numbers.items():
                by_name[index] = self._find_name(number, is_column)
                may_be_index = allows_floats or type(number) is int
                by_index[index] = self._find_index(number, is_column) if may_be_index else None
                if by_name[index] is None and by_index[index] is None:
                    raise self._make_unknown_error(number)
            candidates = [x for x in (by_name, by_index) if None not in x.values()]
            if not candidates or candidates[0] != candidates[-1]:
                differing = [x for x in plain_numbers if by_name[x] != by_index[x]]
                index = min(differing, key=lambda x: None in (by_name[x], by_index[x]))
                raise self._make_ambiguity_error(
                    plain_numbers[index],
                    by_name[index],
                    by_index[index],
                    "pass names as strings, or wrap indices in nfg.as_state_indices",
                )
        except InputError as error:
            if describe_value is None:
                raise
            raise type(error)(f"{describe_value(index)}: {error}") from None
        for index, state in candidates[0].items():
            assert state is not None
            states[index] = state
        return states

    def _resolve_typed(self, value: object, numbers: NumberMeaning | None, is_column: bool) -> int:
        """Resolve anything but a plain number or a missing value."""
        if isinstance(value, str):
            return self._resolve_text(value, numbers, is_column)
        if isinstance(value, bool):
            state = self._boolean_states[value] if self._boolean_states else None
            state = state if self._names else self._find_index(value, is_column)
        elif isinstance(value, StateIndex):
            state = self._find_index(value, is_column)
        else:  # Such as an interval of pandas.cut, which `from_pgmpy` names by its text.
            state = self._lookup.find_text(str(value))
        if state is None:
            raise self._make_unknown_error(value)
        return state

    def _resolve_text(self, text: str, numbers: NumberMeaning | None, is_column: bool) -> int:
        key = normalize_text(text)
        is_index = numbers == "indices" and not isinstance(key, str)
        state = None if is_index else self._lookup.find_text(text)
        if state is None and not isinstance(key, str):
            state = self._resolve_numeric_text(text, key, numbers, is_column)
        elif state is None and key in ("false", "true") and self._boolean_states:
            state = self._boolean_states[key == "true"]
        elif state is None and is_column and key in _MISSING_KEYS:
            state = UNOBSERVED
        if state is None:
            raise self._make_unknown_error(text if self._names or isinstance(key, str) else key)
        return state

    def _resolve_numeric_text(
        self, text: str, number: float, numbers: NumberMeaning | None, is_column: bool
    ) -> int | None:
        """Resolve the text of a number that is not a state name."""
        by_index = self._find_index(number, is_column)
        if numbers == "indices":
            return by_index
        remedy = f"write the state's name, or state what numbers mean with {NUMBERS_OPTION}"
        if self.has_numeric_names:
            if (by_name := self._find_name(number, is_column)) is None and by_index is not None:
                raise self._make_ambiguity_error(text, None, by_index, remedy)
            return by_name
        if numbers == "spins" and self._size == 2:
            if self._names or number not in (1, -1):
                raise InputError(
                    f"{text!r} is not a spin of variable {self._variable!r}: a spin is 1 or -1, "
                    "for a binary variable without state names"
                )
            return int(number == -1)
        if number in (0, 1) and self._boolean_states:
            by_name = self._boolean_states[number == 1]
            if by_name != by_index and numbers != "booleans":
                raise self._make_ambiguity_error(text, by_name, by_index, remedy)
            return by_name
        return by_index

    @cached_property
    def _boolean_states(self) -> tuple[int, int] | None:
        """The states that mean false and true, or None."""
        if not self._names:
            return (0, 1) if self._size == 2 else None
        normalized = self._lookup.normalized
        for false, true in _BOOLEAN_NAMES + _BINARY_BOOLEAN_NAMES * (self._size == 2):
            if len(normalized.get(false, ())) == len(normalized.get(true, ())) == 1:
                return normalized[false][0], normalized[true][0]
        return None

    @cached_property
    def _has_fractional_names(self) -> bool:
        return bool(self._bins) or float in map(type, self._lookup.normalized)

    def _find_name(self, number: float, is_column: bool) -> int | None:
        state = self._find_bin(number) if self._bins else self._lookup.find_number(number)
        return UNOBSERVED if state is None and is_column and number == UNOBSERVED else state

    def _find_bin(self, number: float) -> int | None:
        index = bisect.bisect_right(self._bins, number, key=operator.itemgetter(0)) - 1
        return self._bins[index][2] if index >= 0 and number < self._bins[index][1] else None

    def _find_index(self, number: float, is_column: bool) -> int | None:
        lowest = UNOBSERVED if is_column else 0
        return int(number) if lowest <= number < self._size and number == int(number) else None

    def _make_ambiguity_error(
        self, value: object, by_name: int | None, by_index: int | None, remedy: str
    ) -> InputError:
        def describe_state(state: int | None) -> str:
            if state is None or state == UNOBSERVED:
                return "no state" if state is None else "unobserved"
            return f"the state {self._names[state]!r}"

        if by_name is None:
            return UnknownNameError(
                f"variable {self._variable!r} has no state {value!r} by name "
                f"({self._format_states()}), and as an index it is {describe_state(by_index)}; "
                f"{remedy}"
            )
        return InputError(
            f"{value!r} is ambiguous for variable {self._variable!r} ({self._format_states()}): as "
            f"a name it is {describe_state(by_name)}, and as an index it is "
            f"{describe_state(by_index)}; {remedy}"
        )

    def _make_unknown_error(self, value: object) -> InputError:
        subject = f"variable {self._variable!r}"
        number = normalize_text(value) if isinstance(value, str) else value
        if self._bins and type(number) in (int, float):
            bounds = f"{self._bins[0][0]:g} up to {self._bins[-1][1]:g}"
            return UnknownNameError(f"{number} is in no bin of {self._variable!r}, from {bounds}")
        if not isinstance(value, str | int) and not (self.has_numeric_names or _is_integral(value)):
            return InputError(f"a state of {subject} must be an integer or a name, not {value!r}")
        suggestions = self._names if isinstance(number, str) else ()
        return create_unknown_name_error(
            f"{subject} has no state", value, suggestions, f": {self._format_states()}"
        )

    def _format_states(self) -> str:
        names_text = ", ".join(map(repr, self._names[:20])) + ", ..." * (self._size > 20)
        return f"its states are {names_text or f'0 to {self._size - 1}'}"


def _is_integral(value: object) -> bool:
    return isinstance(value, float) and value.is_integer()


def _to_python(value: RawValue) -> RawValue:
    """Convert a scalar of any library to a built-in type, and a missing value to None."""
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if isinstance(value, np.float32 | np.float16):
        value = float(str(value))  # So that float32(0.1) matches the name "0.1".
    elif getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, str | bool | StateIndex) or hasattr(value, "__len__"):
        return value
    if hasattr(value, "__index__"):
        return int(value)
    if isinstance(value, Real):
        return None if value != value else float(value)
    return value


_RESOLVERS = weakref.WeakKeyDictionary[NFG, dict[Hashable, StateResolver]]()
_AMBIGUOUS_VARIABLES = weakref.WeakKeyDictionary[NFG, frozenset[Hashable]]()


def get_resolver(graph: NFG, variable: Hashable) -> StateResolver:
    """Return the cached resolver of a variable of `graph`."""
    resolvers = _RESOLVERS.setdefault(graph, {})
    if variable not in resolvers:
        size = graph.sizes.item(graph.numbers[variable])
        resolvers[variable] = StateResolver(variable, size, graph.states.get(variable, ()))
    return resolvers[variable]


def find_ambiguous_variables(graph: NFG) -> frozenset[Hashable]:
    """Return the variables for which a plain integer in range need not be a state index."""
    if not graph.states:
        return frozenset()
    if (variables := _AMBIGUOUS_VARIABLES.get(graph)) is None:
        ambiguous_names = {
            names
            for names in set(map(tuple, graph.states.values()))
            if not all(name[:1].isalpha() for name in names)
            and StateResolver(None, len(names), names).has_ambiguous_integers
        }
        variables = _AMBIGUOUS_VARIABLES[graph] = frozenset(
            name for name, names in graph.states.items() if tuple(names) in ambiguous_names
        )
    return variables
