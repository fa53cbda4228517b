"""Validation of a query's evidence and other arguments against a graph."""

import itertools
import operator
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np

from nfg.errors import InputError
from nfg.lowering.missing_values import check_pandas_column
from nfg.lowering.state_indices import RawValue, StateIndex, StateIndexArray
from nfg.lowering.states import UNOBSERVED, find_ambiguous_variables, get_resolver
from nfg.model.graph import NFG
from nfg.model.visible_graph import get_visible_graph
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.labels import create_unknown_name_error
from nfg.numeric.tables import Tables, as_arrays
from nfg.runtime.arrays import Array, Ints

type EvidenceLike = Mapping[RawValue, RawValue] | Array | None
"""The unvalidated `evidence` or `likelihoods` of a query. An array covers every variable."""
type EvidenceBlocks = list[tuple[RawValue, Array]]
"""Pairs of an index of variables and their states or weights, with a last axis of rows."""

_UNIFORM_TYPES = {int, list, np.ndarray, StateIndex, StateIndexArray}


class Evidence(NamedTuple):
    """Validated evidence, by variable index. An array for a batch has a first axis of rows.

    Attributes:
        states: The observed state, or the column of states with `UNOBSERVED` for a missing one.
        likelihoods: The weight of each state, for the variables that have soft evidence.
        row_count: The size of the batch, or None if there is no batch.
    """

    states: dict[int, int | Ints]
    likelihoods: list[tuple[int, Array]]
    row_count: int | None

    @classmethod
    def from_arguments(
        cls, graph: NFG, evidence: EvidenceLike, likelihoods: EvidenceLike
    ) -> "Evidence":
        """Validate `evidence` and `likelihoods`, and resolve their names to indices."""
        if evidence is None and likelihoods is None:
            return cls({}, [], None)
        states: dict[int, int | Ints] = {}
        vectors, names_by_row_count, sizes = [], {}, graph.sizes
        if type(evidence) is not dict:
            evidence = _to_mapping(graph, evidence)
        if likelihoods is not None:
            likelihoods = _split_by_variable(get_visible_graph(graph), likelihoods, -2)
        if ambiguous := find_ambiguous_variables(graph):
            sizes = sizes.copy()  # With a size of 0, no plain integer passes the range check.
            sizes[[graph.numbers[name] for name in ambiguous]] = 0
        for name, value in evidence.items():
            index, state = get_variable_index(graph, name), value
            if type(value) is not int or not 0 <= value < sizes.item(index):
                state = _resolve_states(graph, name, value, sizes.item(index))
                if isinstance(state, np.ndarray):
                    names_by_row_count[len(state)] = name
                    if name in graph.states and hasattr(value, "isna"):
                        check_pandas_column(graph, name, state, value.isna())
                elif state == UNOBSERVED:
                    continue
            states[index] = state
        for name, value in _get_items(likelihoods, "likelihoods must map variables to weights"):
            index = get_variable_index(graph, name)
            vectors.append((index, weights := _validate_likelihood(graph, name, value)))
            if weights.ndim == 2:
                names_by_row_count[len(weights)] = name
        if len(names_by_row_count) > 1:
            actual = " and ".join(f"{name!r} has {n:,}" for n, name in names_by_row_count.items())
            raise InputError(f"a batch needs as many rows for every variable, but {actual}")
        return cls(states, vectors, next(iter(names_by_row_count), None))


def _to_mapping(graph: NFG, evidence: RawValue) -> dict[Hashable, RawValue]:
    """Return the state or the column of each variable, from `evidence` in any container."""
    visible_graph, evidence = get_visible_graph(graph), _to_array(evidence)
    if isinstance(evidence, np.ndarray) and evidence.shape == visible_graph.sizes.shape:
        return _resolve_row(visible_graph, evidence)
    evidence, columns = _split_by_variable(visible_graph, evidence, -1), {}
    for name, column in _get_items(evidence, "evidence must map variables to states"):
        if name in columns:
            raise InputError(f"the evidence has two columns for variable {name!r}")
        columns[name] = column
    if hasattr(evidence, "isna") and evidence.ndim == 1:  # One row of a DataFrame
        for (name, value), is_missing in zip(columns.items(), evidence.isna(), strict=True):
            if is_missing or isinstance(value, str):
                get_variable_index(graph, name)
                state = _resolve_cell(graph, name, value)
                check_pandas_column(graph, name, np.array([state]), is_missing)
                columns[name] = None if state == UNOBSERVED else state
    return columns


def _resolve_row(graph: NFG, row: Array) -> dict[Hashable, RawValue]:
    """Return the observed states of `row`, which has a value for each variable."""
    ambiguous, states = find_ambiguous_variables(graph), {}
    values = row.tolist() if row.dtype.kind in "iu" else row
    for name, state in zip(graph.variables, values, strict=True):
        if type(state) is not int or name in ambiguous:
            state = _resolve_cell(graph, name, state)
        if state != UNOBSERVED:
            states[name] = state
    return states


def _resolve_cell(graph: NFG, name: Hashable, value: RawValue) -> StateIndex:
    """Resolve one `value` of a row, which may be a missing marker as in a column."""
    [state] = get_resolver(graph, name).resolve_column([value], None, lambda _: "evidence")
    return StateIndex(state)


def _to_array(evidence: RawValue) -> RawValue:
    """Convert a list of rows, or an array of PyTorch, JAX or CuPy, to a NumPy array."""
    if not isinstance(evidence, list | tuple):
        return _copy_to_host(evidence)
    rows = [*map(_copy_to_host, evidence)]
    if not rows or not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return evidence
    rows = [np.atleast_1d(row).tolist() if isinstance(row, np.ndarray) else row for row in rows]
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise InputError(
                f"evidence row {index} has {len(row)} states, but row 0 has {len(rows[0])}"
            )
    cells = itertools.chain.from_iterable(rows)
    return np.fromiter(cells, object).reshape(len(rows), len(rows[0]))


def _copy_to_host(value: RawValue) -> RawValue:
    if isinstance(value, np.ndarray | np.generic) or not hasattr(value, "dtype"):
        return value
    if (namespace := ArrayNamespace.from_arrays([value])) is NUMPY:
        return value
    if not namespace.is_concrete(value):
        raise InputError("evidence cannot be traced by JAX; give one-hot likelihoods= instead")
    return namespace.to_numpy(value)


def _split_by_variable(graph: NFG, argument: EvidenceLike, axis: int) -> EvidenceLike:
    """Convert an array whose `axis` indexes the variables to a mapping."""
    if not isinstance(argument, np.ndarray):
        return argument
    if argument.ndim + axis not in (0, 1) or argument.shape[axis] != len(graph.sizes):
        expected = "a state" if axis == -1 else "weights"
        raise InputError(
            f"an array needs {expected} for each of {len(graph.sizes):,} variables, "
            f"or rows of them, but has shape {argument.shape}"
        )
    return dict(zip(graph.variables, np.moveaxis(argument, axis, 0), strict=True))


def validate_uniform_evidence(
    graph: NFG, evidence: EvidenceLike, likelihoods: EvidenceLike
) -> tuple[EvidenceBlocks, EvidenceBlocks, int | None] | None:
    """Return the states, the weights and the batch size, without a call for each variable.

    Return None unless each argument is valid and stacks to one numeric array. In that case
    `Evidence.from_arguments` handles the arguments, or raises the error.
    """
    blocks: list[EvidenceBlocks] = [[], []]
    row_counts = set()
    argument: RawValue
    for row_ndim, argument in enumerate((evidence, likelihoods), 1):
        variables: list[int] | slice
        try:
            if type(argument) is np.ndarray:
                variables = slice(None)
                block = argument if argument.ndim == row_ndim else argument.swapaxes(0, 1)
            elif argument is None or (type(argument) is dict and not argument):
                continue
            elif not isinstance(argument, Mapping):
                return None
            else:
                variables = [*map(graph.numbers.__getitem__, argument)]
                if not _UNIFORM_TYPES.issuperset(map(type, values := [*argument.values()])):
                    return None
                block = np.array(values)
        except (KeyError, TypeError, ValueError, AttributeError, RuntimeError):
            return None
        sizes = graph.sizes[variables]
        if block.ndim - row_ndim not in (0, 1) or len(block) != len(sizes) or not block.size:
            return None
        if is_batch := block.ndim > row_ndim:
            row_counts.add(block.shape[1])
        block = block.swapaxes(1, -1) if is_batch else block[..., None]
        if row_ndim == 1:
            min_state = UNOBSERVED if is_batch or isinstance(variables, slice) else 0
            is_valid = block.dtype.kind in "biu" and block.min() >= min_state
            is_valid = is_valid and (block.max(1) < sizes).all()
            is_valid = is_valid and (not graph.states or _has_only_indices(graph, argument))
        else:
            is_valid = block.dtype.kind == "f" and (sizes == block.shape[1]).all()
            is_valid = is_valid and block.min() >= 0 and block.max() < np.inf
        if not is_valid:
            return None
        blocks[row_ndim - 1].append((variables, block))
    return (blocks[0], blocks[1], next(iter(row_counts), None)) if len(row_counts) < 2 else None


def _has_only_indices(graph: NFG, evidence: RawValue) -> bool:
    """Return whether no integer or boolean in `evidence` can be the name of a state."""
    ambiguous = find_ambiguous_variables(graph)
    if type(evidence) is np.ndarray:
        return not ambiguous and evidence.dtype != bool
    for name, states in evidence.items():
        if type(states) is np.ndarray and states.dtype.kind == "b" and name in graph.states:
            return False
        if type(states) is list and name in graph.states and set(map(type, states)) != {int}:
            return False
    return all(type(evidence[x]) in (StateIndex, StateIndexArray) for x in ambiguous & {*evidence})


def get_variable_index(graph: NFG, name: Hashable) -> int:
    """Return the index of the variable `name`, or raise an error that suggests a similar name."""
    try:
        return graph.numbers[name]
    except (KeyError, TypeError):
        hint = f" among its {len(graph.sizes):,}"
        error = create_unknown_name_error("the model has no variable", name, graph.variables, hint)
        raise error from None


def get_variable_indices(graph: NFG, names: Iterable[Hashable]) -> list[int]:
    """Return the indices of the distinct variables `names`, which may also be a single name."""
    if not isinstance(names, Iterable) or (isinstance(names, str) and names in graph.numbers):
        names = [names]
    elif isinstance(names, str) and not graph.numbers.keys() >= set(names):
        get_variable_index(graph, names)
    indices: dict[int, None] = {}
    for name in names:
        if (index := get_variable_index(graph, name)) in indices:
            raise InputError(f"the variable {name!r} is listed twice")
        indices[index] = None
    return list(indices)


def validate_count(count: int) -> int:
    """Return the `count` argument of a query as an `int`, if it is a non-negative integer."""
    if not hasattr(count, "__index__") or count < 0:
        raise InputError(f"count must be a non-negative integer, got {count!r}")
    return operator.index(count)


def create_rng(seed: RawValue) -> np.random.Generator:
    """Return the random number generator for the `seed` argument of a query."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed must be a non-negative integer, got {seed!r}") from None


def _get_items(argument: RawValue, requirement: str) -> Iterable[tuple[Hashable, RawValue]]:
    if argument is None:
        return ()
    if not hasattr(argument, "items"):
        raise InputError(f"{requirement}, but is {argument!r}")
    items: Iterable[tuple[Hashable, RawValue]] = argument.items()
    return items


def _resolve_states(graph: NFG, name: Hashable, value: RawValue, index_limit: int) -> int | Ints:
    """Resolve one state or a column. Plain integers below `index_limit` need no resolver."""
    if type(value) is str and value in (state_names := graph.states.get(name, ())):
        return state_names.index(value)
    if type(value) is not np.ndarray:
        if isinstance(value, StateIndex | StateIndexArray):
            index_limit = graph.sizes.item(graph.numbers[name])
        if isinstance(value, StateIndex | np.integer) and 0 <= value < index_limit:
            return int(value)
        if type(value) is list and value and type(value[0]) in (int, str):
            return get_resolver(graph, name).resolve_column(value)
        value = _copy_to_host(value)
        if isinstance(value, str) or not isinstance(value, Iterable):
            return get_resolver(graph, name).resolve_value(value)
        if hasattr(value, "recordmask"):
            value = np.ma.asarray(value).tolist()  # A masked state becomes None.
    column = np.asanyarray(value) if hasattr(value, "dtype") else np.array(value, object)
    if column.ndim == 0:
        return get_resolver(graph, name).resolve_value(column[()])
    if column.ndim > 1:
        raise InputError(
            f"the states of {name!r} must be one column, but have shape {column.shape}"
        )
    if index_limit and column.dtype.kind in ("iu" if name in graph.states else "biu"):
        indices = np.asarray(column)
        if indices.min(initial=0) >= UNOBSERVED and indices.max(initial=0) < index_limit:
            return indices.astype(np.int64, copy=False)
    resolver = get_resolver(graph, name)
    if column.dtype.kind not in "biuf":
        return resolver.resolve_column(column.tolist())
    _, first_rows, inverse = np.unique(np.asarray(column), return_index=True, return_inverse=True)
    distinct_values = [*column[first_rows]]
    return resolver.resolve_column(distinct_values, None, lambda x: f"row {first_rows[x]}")[inverse]


def _validate_likelihood(graph: NFG, name: Hashable, value: RawValue) -> Array:
    def describe_likelihood(_: int) -> str:
        return f"the likelihood of {name!r}"

    [weights], size = as_arrays([value], describe_likelihood), graph.sizes[graph.numbers[name]]
    if weights.ndim not in (1, 2) or weights.shape[-1] != size:
        raise InputError(
            f"{describe_likelihood(0)} needs a weight for each of {size} states, or rows of them, "
            f"but has shape {weights.shape}"
        )
    table = Tables.from_arrays([weights], describe_likelihood)
    table.check_commutative(describe_likelihood)
    values = table.values
    if values.dtype != object:
        is_invalid = ~(np.isfinite(values) & (values.real >= 0) & (values.imag == 0))
    else:
        reals = (x if isinstance(x, Real) else 0 for x in values)
        is_invalid = np.array([x < 0 or not x < np.inf for x in reals], bool)
    table.raise_if_any(is_invalid, "but must be finite and not negative", describe_likelihood)
    return values.real.reshape(weights.shape)
