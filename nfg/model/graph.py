"""The `NFG` class."""

import reprlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError
from nfg.model.alphabets import Alphabet
from nfg.model.building import FactorLike, FieldBuilder, Name, concatenate_tables, describe_factor
from nfg.model.factors import (
    CLAUSE,
    DENSE,
    EQUALITY,
    PARITY,
    Clause,
    Equality,
    Factor,
    ImplicitFactor,
    Parity,
    Sum,
)
from nfg.model.linear import LinearCode
from nfg.model.names import AUXILIARY, DETERMINED, GeneratedName
from nfg.model.normal_form import NormalForm, build_normal_form
from nfg.numeric.aliases import Entry
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.labels import create_unknown_name_error, index_output_labels
from nfg.numeric.semirings import Entries
from nfg.numeric.tables import Tables, as_arrays
from nfg.runtime.arrays import DeviceArray, Floats, Ints
from nfg.runtime.display import NotebookDisplayMixin


class Vertex(NamedTuple):
    """A view of one vertex: its factor, and the index and the variable of each port."""

    factor: Factor
    ports: range
    variables: tuple[Hashable, ...]


@dataclass(frozen=True, eq=False, repr=False)
class NFG(NotebookDisplayMixin):
    """An immutable normal factor graph: factors on vertices, variables on edges and half-edges.

    Its partition function Z is the product of the factors, summed over the edges: a tensor with an
    axis for each half-edge. Create one with `from_factors`.

    A variable whose degree is not 2 represents an equality vertex. Those vertices are implicit and
    cost nothing; `vertex`, `edges` and `half_edges` include them.

    Calling a graph names its half-edges, as in index notation. `*` joins the half-edges of equal
    name, or multiplies by a scalar; `+` and `-` add graphs that have the same half-edges.

    Attributes:
        numbers: The index of each variable by name, in index order.
        sizes: The number of states of each variable.
        starts: The port offsets: factor f has the ports from `starts[f]` to `starts[f + 1]`.
        port_variables: The variable index of each port.
        external_variables: The variable index of each half-edge.
        kinds: The kind of each factor, as an integer: a table or a type of structured factor.
        tables: The entries of all tables: factor f has `values[starts[f]:stops[f]]`, row-major.
        entries: What the table entries represent, or None if that is undeclared.
        port_parameters: For a port of a clause, the state that satisfies it; for a port of an
            equality or a parity, 1 if its sign is negative. May be empty if all factors are tables.
        states: The state names of the variables that have them.
        projection: The variables that `count_models` counts over, or None for all.
        alphabets: The alphabets of the variables that are not cyclic groups.
        rules: The factors that are codes, boxes, sums or implicit, by factor index.
        foreign: `tables.values` as a PyTorch, JAX or CuPy array, if the tables are floats of that
            library. Otherwise None.
        entry_errors: A bound on the rounding error of each of `tables.values`, if a transform
            computed any table here or in a box. Queries then check Z for cancellation.

    Examples:
        >>> a = NFG.from_factors([([[1, 2], [3, 4]], (0, 1))], external=(0, 1))
        >>> nfg.contract(a("i", "j") * a("j", "k") - a("l", "l") * a("i", "k"))
        array([[2, 0],
               [0, 2]])
    """

    numbers: Mapping[Hashable, int]
    sizes: Ints
    starts: Ints
    port_variables: Ints
    external_variables: Ints
    kinds: Ints
    tables: Tables
    entries: Entries | None = None
    port_parameters: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    states: Mapping[Hashable, tuple[str, ...]] = field(default_factory=dict)
    projection: tuple[Hashable, ...] | None = None
    alphabets: Mapping[Hashable, Alphabet] = field(default_factory=dict)
    rules: Mapping[int, LinearCode | Sum | ImplicitFactor] = field(default_factory=dict)
    foreign: DeviceArray = None
    entry_errors: Floats | None = None
    untransformed: "Iterable[NFG]" = field(default=(), init=False)
    """After a transform: graphs with the same Z, built from the tables before the transform."""

    __array_ufunc__ = None  # Makes `np.float64(2) * graph` call `__rmul__`.

    def __post_init__(self) -> None:
        if self.entries is not None and self.entries not in get_args(Entries):
            raise InputError(f"entries must be one of {get_args(Entries)}, got {self.entries!r}")
        arrays = self.sizes, self.starts, self.port_variables, self.external_variables, self.kinds
        for array in (*arrays, self.port_parameters, *self.tables):
            array.setflags(write=False)

    def __getstate__(self) -> dict[str, object]:
        return {member.name: getattr(self, member.name) for member in fields(self)}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def from_factors(
        cls,
        factors: Iterable[tuple[FactorLike, Iterable[Hashable]]],
        external: Iterable[Hashable] = (),
        *,
        sizes: Mapping[Name, int] | None = None,
        states: Mapping[Name, Iterable[str]] | None = None,
        alphabets: Mapping[Name, Alphabet] | None = None,
        entries: Entries | None = None,
        projection: Iterable[Hashable] | None = None,
    ) -> "NFG":
        """Create the graph of a sum of products.

        Args:
            factors: Pairs of a table and its scope, the variable of each axis. Any hashable value
                names a variable, which may be on any number of axes, even of one table. A table may
                also be an `Equality`, a `Parity`, a `Clause`, a `LinearCode`, a factor of
                `nfg.sparse` or another graph. Floats of PyTorch, JAX or CuPy stay in that library
                for `contract` and `log_partition`.
            external: The variables that are not summed, in the order of the axes of Z.
            sizes: The number of states by variable; required for a variable that is in no factor.
                Variables in `sizes`, `states` or `alphabets` are indexed first, in that order.
            states: The names of the states by variable, in state order.
            alphabets: The `Alphabet` by variable. The default is the cyclic group of its size.
            entries: What the tables contain: "weights", "log-weights" or "costs". Queries then
                convert them for their semiring. If None, `contract` uses them unconverted. A graph
                among the factors keeps its `entries`, and the tables may be converted to match it.
            projection: The variables that `count_models` counts over, or None for all.

        Returns:
            The graph, which has a copy of the tables.

        Raises:
            InputError: A factor is malformed or has a NaN entry, two sizes or alphabets of one
                variable conflict, `external` or `projection` has an unknown or repeated name, or
                `entries` or `states` is invalid.
            RangeError: A table must be converted, and an entry is outside the range of the result.

        Examples:
            >>> factors = [([[1, 2], [3, 4]], "xy"), ([1, 2], "y"), ([5, 6], "y")]
            >>> graph = NFG.from_factors(factors, external="x")
            >>> graph
            <NFG: 4 vertices, 3 edges, half-edges ('x',)>
            >>> nfg.contract(graph)
            array([29, 63])
        """
        builder = FieldBuilder(factors, cls)
        state_names = builder.declare_variables(sizes or {}, states or {}, alphabets or {})
        graph_fields = builder.build_fields(external, entries)
        if projection is not None:
            projection = tuple(projection)
            index_output_labels(projection, graph_fields["numbers"], "projected variable")
        state_names = builder.find_box_states() | state_names
        graph = cls(**graph_fields, states=state_names, projection=projection)
        if not graph.rules:
            return graph
        from nfg.model import algebra

        return algebra.unify_with_subgraphs(graph)

    def with_values(self, values: ArrayLike | DeviceArray) -> "NFG":
        """Create a graph with the same structure and new table entries.

        Args:
            values: A flat array with the shape of `tables.values`. It is copied.

        Returns:
            The new graph.

        Raises:
            InputError: `values` has another shape, or is not an array of numbers.

        Examples:
            >>> print(nfg.contract(NFG.from_factors([([1, 2], "x")]).with_values([10, 20])))
            30
        """
        describe, namespace = lambda _: "values", ArrayNamespace.from_arrays([values])
        arrays = as_arrays([values], describe, namespace)
        if (shape := tuple(arrays[0].shape)) != self.tables.values.shape:
            raise InputError(f"values must have shape {self.tables.values.shape}, got {shape}")
        host_tables, device_values = concatenate_tables(arrays, namespace, describe)
        tables = self.tables._replace(values=host_tables.values)
        return replace(self, tables=tables, foreign=device_values, entry_errors=None)

    @property
    def is_logarithmic(self) -> bool:
        """Whether `entries` is "log-weights" or "costs"."""
        return self.entries not in (None, "weights")

    @cached_property
    def variables(self) -> tuple[Hashable, ...]:
        """The names of all variables, in index order."""
        return tuple(self.numbers)

    @cached_property
    def external(self) -> tuple[Hashable, ...]:
        """The names of the half-edges, in the order of the axes of Z."""
        return tuple(map(self.variables.__getitem__, self.external_variables.tolist()))

    @cached_property
    def auxiliaries(self) -> frozenset[GeneratedName]:
        """The inner variables that queries sum and omit, such as the wires of a flat circuit."""
        if GeneratedName not in map(type, self.numbers):
            return frozenset()
        roles = AUXILIARY, DETERMINED
        names = (x for x in self.numbers if type(x) is GeneratedName and x.role in roles)
        return frozenset(names).difference(self.external)

    @property
    def factors(self) -> list[tuple[Factor, tuple[Hashable, ...]]]:
        """Each factor with its scope, in the format of `from_factors`."""
        return [self._get_factor(index) for index in range(len(self.kinds))]

    def alphabet(self, name: Hashable) -> Alphabet:
        """Return the group structure on the states of a variable.

        Args:
            name: The name of the variable.

        Returns:
            Its declared alphabet, or else the cyclic group of its size.

        Raises:
            UnknownNameError: The graph has no variable `name`.
        """
        index = get_variable_index(self, name)
        return self.alphabets.get(name) or Alphabet.group(self.sizes.item(index))

    @cached_property
    def normal_form(self) -> NormalForm:
        """The ports of all vertices, including implicit equalities, and their connections."""
        return build_normal_form(
            self.starts, self.port_variables, self.external_variables, len(self.sizes)
        )

    @property
    def vertex_count(self) -> int:
        """The number of factors plus the number of implicit equality vertices."""
        return len(self.normal_form.starts) - 1

    @property
    def edges(self) -> Ints:
        """The two port indices of each edge."""
        return self.normal_form.edges.copy()

    @property
    def half_edges(self) -> Ints:
        """The port index of each half-edge."""
        return self.normal_form.half_edges.copy()

    def vertex(self, number: int) -> Vertex:
        """Return one vertex of the normal form.

        Args:
            number: The index of the vertex. The factors are first, then the implicit equalities.

        Returns:
            A named tuple of its `factor`, its `ports` and their `variables`.

        Raises:
            IndexError: `number` is out of range.

        Examples:
            >>> NFG.from_factors([([1, 2], "x"), ([3, 4], "x"), ([5, 6], "x")]).vertex(3)
            Vertex(factor=Equality(2), ports=range(3, 6), variables=('x', 'x', 'x'))
        """
        normal_form, index = self.normal_form, range(self.vertex_count)[number]
        ports = range(normal_form.starts[index], normal_form.starts[index + 1])
        if index < len(self.kinds):
            factor, scope = self._get_factor(index)
            return Vertex(factor, ports, scope)
        variable = normal_form.equalities[index - len(self.kinds)]
        scope = (self.variables[variable],) * len(ports)
        return Vertex(Equality(self.sizes[variable]), ports, scope)

    def _get_factor(self, index: int) -> tuple[Factor, tuple[Hashable, ...]]:
        ports, kind = slice(*self.starts[index : index + 2].tolist()), self.kinds.item(index)
        variables = self.port_variables[ports].tolist()
        scope = tuple(map(self.variables.__getitem__, variables))
        if kind == DENSE:
            values, starts, stops = self.tables
            shape = [*map(self.sizes.item, variables)]
            return values[starts.item(index) : stops.item(index)].reshape(shape), scope
        parameters = self.port_parameters[ports].tolist()
        signs = [1 - 2 * is_negative for is_negative in parameters]
        if kind == EQUALITY:
            alphabet = self.alphabet(scope[0]) if any(parameters) else self.sizes.item(variables[0])
            return Equality(alphabet, signs), scope
        if kind == PARITY:
            return Parity(self.alphabet(scope[0]) if scope else 1, signs), scope
        return Clause(parameters) if kind == CLAUSE else self.rules[index], scope

    def describe(self, factor: int) -> str:
        """Describe a factor for an error message.

        Args:
            factor: The index of the factor.

        Returns:
            Text such as "factor 0 on ('x', 'y')".
        """
        return describe_factor(factor, self._get_factor(factor)[1])

    def __call__(self, *names: Hashable) -> "NFG":
        from nfg.model import algebra

        return algebra.label_half_edges(self, names)

    def __mul__(self, other: "NFG | Entry") -> "NFG":
        from nfg.model import algebra

        return algebra.join(self, other) if isinstance(other, NFG) else self.__rmul__(other)

    def __rmul__(self, scalar: Entry) -> "NFG":
        from nfg.model import algebra

        return algebra.scale_graph(self, scalar)

    def __truediv__(self, scalar: Entry) -> "NFG":
        from nfg.model import algebra

        return algebra.scale_graph(self, scalar, is_divisor=True)

    def __neg__(self) -> "NFG":
        return -1 * self

    def __add__(self, other: "NFG | Entry") -> "NFG":
        from nfg.model import algebra

        return self if isinstance(other, int) and other == 0 else algebra.add(self, other)

    __radd__ = __add__

    def __sub__(self, other: "NFG | Entry") -> "NFG":
        return self + -other

    def __rsub__(self, other: "NFG | Entry") -> "NFG":
        return -self + other

    def __repr__(self) -> str:
        half_edges = f", half-edges {reprlib.repr(self.external)}" if self.external else ""
        return f"<NFG: {self.vertex_count:,} vertices, {len(self.edges):,} edges{half_edges}>"


def get_variable_index(graph: NFG, name: Hashable) -> int:
    """Return the index of the variable `name` in `graph`, or raise `UnknownNameError`."""
    if name not in graph.numbers:
        raise create_unknown_name_error("the graph has no variable", name, graph.variables)
    return graph.numbers[name]


def sum_over_half_edges(graph: NFG) -> NFG:
    """Return `graph` with its external variables as inner ones, so that Z sums over them."""
    return replace(graph, external_variables=np.empty(0, np.int64))
