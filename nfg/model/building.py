"""Validation of a user's factors, and their layout in the flat arrays of a graph."""

import math
import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from nfg.errors import InputError
from nfg.model.alphabets import Alphabet
from nfg.model.factors import (
    CLAUSE,
    CODE,
    DENSE,
    Equality,
    StructuredFactor,
    Sum,
    get_kind_and_ports,
)
from nfg.model.names import NameGenerator
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.labels import index_labels, index_output_labels, validate_size
from nfg.numeric.semirings import Entries
from nfg.numeric.tables import (
    FLOAT_DTYPES,
    Tables,
    TensorDescriber,
    as_arrays,
    copy_to_host,
    find_common_dtype,
    flatten_as_floats,
)
from nfg.runtime.arrays import DeviceArray, Ints, compute_offsets

type FactorLike = Any
"""A structured factor, a graph, or a table: a scalar, nested sequences of arbitrary entries, or an
array of NumPy or of an optional library. No static type covers those tables."""
type Name = Any
"""A hashable name, as the key type of an argument. `Mapping` is invariant in its keys, so
`Mapping[Hashable, int]` would reject a `dict[str, int]`."""
type GraphFields = dict[str, Any]
"""Keyword arguments of `NFG`, each with the type of that field."""

_NO_TABLE = np.empty(0, bool)


def describe_factor(factor: int, scope: tuple[Hashable, ...]) -> str:
    """Describe the factor with the index `factor` and `scope`, for an error message."""
    return f"factor {factor} on {reprlib.repr(scope)}"


def concatenate_tables(
    arrays: list[DeviceArray], namespace: ArrayNamespace, describe: TensorDescriber
) -> tuple[Tables, DeviceArray]:
    """Return `arrays` as host tables, and as one flat array of `namespace` or None.

    The flat array exists only for floats outside NumPy. The host values of a JAX tracer are NaN.
    """
    if namespace is not NUMPY:
        if (dtype := find_common_dtype(arrays, describe, namespace)) in FLOAT_DTYPES:
            flat_arrays = [flatten_as_floats(namespace, array, dtype) for array in arrays]
            device_values = namespace.module.concatenate(flat_arrays)
            if namespace.is_traced(device_values):
                values = np.full(device_values.shape, np.nan, namespace.get_dtype(device_values))
            else:
                values = namespace.to_numpy(device_values)
            offsets = compute_offsets([math.prod(array.shape) for array in arrays])
            return Tables(values, offsets[:-1], offsets[1:]), device_values
        arrays = copy_to_host(arrays, namespace, "a graph of exact entries")
    return Tables.from_arrays(arrays, describe), None


class FieldBuilder:
    """Computes the fields of an `NFG` from the arguments of `NFG.from_factors`."""

    def __init__(
        self, factors: Iterable[tuple[FactorLike, Iterable[Hashable]]], graph_type: type
    ) -> None:
        self._tables: list[FactorLike] = []
        self._scopes: list[tuple[Hashable, ...]] = []
        for factor in factors:
            try:
                table, scope = factor
                self._scopes.append(tuple(scope))
            except (TypeError, ValueError):
                problem = "must be a pair of a table and a sequence of variables"
                raise InputError(f"factor {len(self._tables)} {problem}") from None
            self._tables.append(table)
        self._structured_factors: dict[int, StructuredFactor] = {}
        table_types, bases = set(map(type, self._tables)), (StructuredFactor, graph_type)
        if structured_types := {cls for cls in table_types if issubclass(cls, bases)}:
            for index, table in enumerate(self._tables):
                if type(table) in structured_types:
                    is_graph = issubclass(type(table), graph_type)
                    self._structured_factors[index] = Sum((table,)) if is_graph else table
                    self._tables[index] = _NO_TABLE
        self._declared_sizes: dict[Hashable, int] = {}
        self._alphabets: dict[Hashable, Alphabet] = {}

    def _describe_factor(self, index: int) -> str:
        return describe_factor(index, self._scopes[index])

    def declare_variables(
        self,
        sizes: Mapping[Name, int],
        states: Mapping[Name, Iterable[str]],
        alphabets: Mapping[Name, Alphabet],
    ) -> dict[Hashable, tuple[str, ...]]:
        """Validate and record `sizes`, `states` and `alphabets`. Return `states` as tuples."""
        self._declared_sizes = {name: validate_size(name, size) for name, size in sizes.items()}
        self._alphabets = {name: Alphabet.of(alphabet) for name, alphabet in alphabets.items()}
        state_names = {name: tuple(labels) for name, labels in states.items()}
        for name, labels in state_names.items():
            if not all(isinstance(label, str) for label in labels) or len({*labels}) < len(labels):
                raise InputError(f"the states of {name!r} must be distinct strings, got {labels}")
        implied_sizes = [(name, len(labels)) for name, labels in state_names.items()]
        implied_sizes += [(name, alphabet.size) for name, alphabet in self._alphabets.items()]
        for name, size in implied_sizes:
            declared_size = self._declared_sizes.setdefault(name, validate_size(name, size))
            if declared_size != size:
                raise InputError(f"{name!r} is declared with {declared_size} and {size} states")
        return state_names

    def build_fields(self, external: Iterable[Hashable], entries: Entries | None) -> GraphFields:
        """Return all fields of the graph except `states` and `projection`."""
        describe, namespace = self._describe_factor, ArrayNamespace.from_arrays(self._tables)
        arrays = as_arrays(self._tables, describe, namespace)
        shapes, kinds = [array.shape for array in arrays], np.full(len(arrays), DENSE)
        parameters, stored_factors = self._read_structured_factors(shapes, kinds)
        indices, starts, port_variables = index_labels(self._scopes, self._declared_sizes, describe)
        sizes = self._find_sizes(shapes, port_variables, len(indices))
        tables, device_values = concatenate_tables(arrays, namespace, describe)
        if not namespace.is_traced(device_values):
            tables.raise_if_any(tables.values != tables.values, "which is not a number", describe)
        fields: GraphFields = {
            "numbers": indices,
            "sizes": sizes,
            "starts": starts,
            "port_variables": port_variables,
            "external_variables": index_output_labels(external, indices, "external variable"),
            "kinds": kinds,
            "tables": tables,
            "entries": entries,
            "alphabets": {
                name: alphabet
                for name, alphabet in self._alphabets.items()
                if len(alphabet.moduli) > 1
            },
            "rules": stored_factors,
            "foreign": device_values,
        }
        if self._structured_factors:
            fields["port_parameters"] = port_parameters = np.zeros(len(port_variables), np.int64)
            port_parameters[(kinds != DENSE).repeat(starts[1:] - starts[:-1])] = parameters
        return fields

    def find_box_states(self) -> dict[Hashable, tuple[str, ...]]:
        """Return the state names that variables inherit from the half-edges of boxes.

        They apply whether or not a query inlines the boxes.
        """
        return {
            name: term.states[half_edge]
            for index, factor in self._structured_factors.items()
            if isinstance(factor, Sum)
            for term in factor.terms
            if term.states
            for name, half_edge in zip(self._scopes[index], term.external, strict=True)
            if half_edge in term.states
        }

    def _read_structured_factors(
        self, shapes: list[Sequence[Alphabet | int]], kinds: Ints
    ) -> tuple[list[int], dict[int, StructuredFactor]]:
        """Write the `shapes` and `kinds` of the structured factors.

        Returns:
            Their port parameters, and the factors that a kind and parameters do not determine.
        """
        parameters: list[int] = []
        stored_factors = {}
        self._add_ports_to_empty_equalities()
        for index, factor in self._structured_factors.items():
            kind, axes, factor_parameters = get_kind_and_ports(factor, len(self._scopes[index]))
            kinds[index], shapes[index] = kind, axes
            parameters += factor_parameters
            if kind != CLAUSE:
                shapes[index] = [getattr(axis, "size", axis) for axis in axes]
                self._adopt_alphabets(self._scopes[index], axes)
            if kind >= CODE:
                stored_factors[index] = factor
        return parameters, stored_factors

    def _add_ports_to_empty_equalities(self) -> None:
        """Add one summed variable to each `Equality` of degree 0, which preserves its value."""
        empty_equalities = [
            index
            for index, factor in self._structured_factors.items()
            if isinstance(factor, Equality) and not self._scopes[index]
        ]
        if empty_equalities:
            name_generator = NameGenerator(chain(self._declared_sizes, *self._scopes))
            for index in empty_equalities:
                self._scopes[index] = (name_generator("wire"),)

    def _adopt_alphabets(self, scope: tuple[Hashable, ...], axes: list[Alphabet | int]) -> None:
        """Assign the alphabets in `axes` to the variables of `scope`. Sizes are compared later."""
        for name, alphabet in zip(scope, axes, strict=False):
            if isinstance(alphabet, Alphabet) and isinstance(name, Hashable):
                previous = self._alphabets.setdefault(name, alphabet)
                is_different = previous is not alphabet and previous != alphabet
                if is_different and previous.size == alphabet.size:
                    raise InputError(
                        f"variable {name!r} has the alphabet {previous}, and also {alphabet}"
                    )
                validate_size(name, alphabet.size)

    def _find_sizes(
        self, shapes: Sequence[tuple[int, ...]], port_variables: Ints, variable_count: int
    ) -> Ints:
        """Return the size of each variable. Raise `InputError` if `shapes` are inconsistent."""
        if list(map(len, shapes)) == list(map(len, self._scopes)):
            sizes = np.empty(variable_count, np.int64)
            port_sizes = np.fromiter(chain.from_iterable(shapes), np.int64, len(port_variables))
            sizes[port_variables] = port_sizes
            sizes[: len(self._declared_sizes)] = list(self._declared_sizes.values())
            if (sizes[port_variables] == port_sizes).all():
                return sizes
        first_uses = {x: (size, "its declaration") for x, size in self._declared_sizes.items()}
        for index, (shape, scope) in enumerate(zip(shapes, self._scopes, strict=True)):
            location = self._describe_factor(index)
            if len(shape) != len(scope):
                raise InputError(
                    f"{location} needs an axis for each variable, but has the shape {tuple(shape)}"
                )
            for name, size in zip(scope, shape, strict=True):
                first_size, first_location = first_uses.setdefault(name, (size, location))
                if size != first_size:
                    raise InputError(
                        f"variable {name!r} has size {first_size} in {first_location}, "
                        f"but {size} in {location}"
                    )
        raise AssertionError("the sizes are inconsistent, but no conflicting pair exists")
