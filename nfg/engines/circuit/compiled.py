"""A graph with implicit factors, compiled to one factor that takes a vector on each variable."""

import contextlib
import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial

import numpy as np

from nfg.engines.base import MemoryLimit
from nfg.errors import InputError, SignedWeightsError, TooLargeError
from nfg.execution.exact.integers import narrow_integers
from nfg.execution.sparse.cancellation import RELATIVE_TOLERANCE, evaluate_with_error_check
from nfg.execution.sparse.formats import (
    EXACT_FORMAT,
    FloatFormat,
    ScaledColumns,
    SparseFormat,
    has_type,
)
from nfg.ir.sparse_patterns import MEMORY_LIMIT
from nfg.ir.sparse_program import SparseProgram
from nfg.lowering.factors.base import ContractibleFactor
from nfg.lowering.factors.sparse import Layered, is_nonnegative
from nfg.lowering.flattening import flatten_implicit_factors
from nfg.lowering.sparse import compile_graph, find_outer_factor
from nfg.lowering.states import UNOBSERVED
from nfg.lowering.subgraphs import ContractGraph, as_factors
from nfg.model.algebra import GraphBuilder
from nfg.model.factors import DENSE, NEVER_DETERMINISTIC, select_implicit_factors
from nfg.model.graph import NFG
from nfg.model.visibility import has_free_auxiliaries
from nfg.model.visible_graph import get_visible_graph
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.logarithms import compute_logarithms
from nfg.numeric.scaled import Scaled
from nfg.runtime import memory
from nfg.runtime.arrays import Array, Floats, Ints, compute_offsets, concatenate_ranges
from nfg.runtime.context import use_value

MAX_CONFIGURATIONS = 1 << 24
MAX_OPERATIONS = 1e11
MAX_EXACT_OPERATIONS = 1e8
"""The limits on enumerating all configurations, for a query that has no other algorithm."""


class CompiledGraph:
    """One contractible factor, and the unary and scalar tables that multiply it.

    Its methods take `vectors`: a weight for each of the concatenated states of all variables, with
    a column for each evaluation.

    Attributes:
        graph: A graph with the visible variables of the source.
        state_offsets: The offset of each variable's states in `vectors`, and their total.
        scalars: A column with the entry of each table that has no variables.
    """

    def __init__(self, source: NFG, contract_graph: ContractGraph) -> None:
        self.graph = get_visible_graph(source)
        sizes = self.graph.sizes
        self.state_offsets = compute_offsets(sizes)
        self.state_dtype = np.min_scalar_type(-sizes.max(initial=1))
        self._state_variables = np.arange(len(sizes)).repeat(sizes)
        states = np.arange(self.state_offsets[-1]) - self.state_offsets[self._state_variables]
        self._states = states.astype(self.state_dtype)
        self._port_order: Ints | slice = slice(None)
        self._unary_tables: list[tuple[Ints, Array]] = []
        self.scalars = np.empty((0, 1), object)
        if factor := _find_single_factor(source):
            self.factor = factor
            self._extract_tables(source)
        else:
            self.factor = _compile_factor(source, self.graph, contract_graph)

    def _extract_tables(self, source: NFG) -> None:
        """Store the port order of the single factor of `source`, and its other tables."""
        [factor], (values, starts, _) = source.rules, source.tables
        ports = source.port_variables[slice(*source.starts[factor : factor + 2])]
        if (np.diff(ports) < 0).any():
            self._port_order = concatenate_ranges(self.state_offsets[ports], source.sizes[ports])
        ranks = np.where(source.kinds == DENSE, np.diff(source.starts), -1)
        if 0 in ranks:
            self.scalars = values[starts[ranks == 0], None]
        pending = np.flatnonzero(ranks == 1)
        while len(pending):  # Each iteration takes at most one table of each variable.
            variables, selected = np.unique(source.port_variables[source.starts[pending]], True)
            sizes = source.sizes[variables]
            indices = concatenate_ranges(self.state_offsets[variables], sizes)
            entries = values[concatenate_ranges(starts[pending[selected]], sizes), None]
            self._unary_tables.append((indices, entries))
            pending = np.delete(pending, selected)

    @cached_property
    def table_entries(self) -> Array:
        """A column with the entries of all scalar and unary tables."""
        return np.concatenate([self.scalars, *(entries for _, entries in self._unary_tables)])

    @property
    def program(self) -> SparseProgram:
        """The program of a factor that is a circuit, which every selective one is."""
        assert isinstance(self.factor, Layered)
        return self.factor.program

    @property
    def is_single_program(self) -> bool:
        """Whether the factor is a program whose inputs are `vectors` unchanged."""
        is_direct = isinstance(self.factor, Layered) and not self.factor.has_basis_change
        return is_direct and isinstance(self._port_order, slice) and not len(self.table_entries)

    @cached_property
    def monotone_program(self) -> SparseProgram | None:
        """The program, if the graph `is_single_program` and no terms can cancel."""
        return self.program if self.is_single_program and self.is_monotone else None

    @cached_property
    def is_monotone(self) -> bool:
        """Whether no terms can cancel."""
        return self.factor.is_monotone and is_nonnegative(self.table_entries)

    @cached_property
    def is_selective(self) -> bool:
        """Whether the weight of each configuration is a single, non-negative term."""
        return self.is_monotone and self.factor.is_deterministic()

    @cached_property
    def is_exact(self) -> bool:
        """Whether no weight is a float."""
        has_floats = has_type(self.table_entries, float, complex)
        return self.factor.weights.dtype == object and not has_floats

    @cached_property
    def _is_complex(self) -> bool:
        return has_type(self.factor.weights, complex) or has_type(self.table_entries, complex)

    def apply_unary_tables(self, vectors: Array, number_format: SparseFormat) -> Array:
        """Return `vectors` times the unary tables, in `number_format` and in port order."""
        vectors = number_format.convert_array(vectors)
        for indices, entries in self._unary_tables:
            entries = number_format.convert_array(entries)
            vectors = vectors.astype(np.result_type(vectors, entries, float))
            vectors[indices] *= entries
        return vectors[self._port_order]

    def compute_log_inputs(self, vectors: Array) -> tuple[Floats, float]:
        """Return the logarithms of `apply_unary_tables`, and that of the product of the scalars."""
        logs = compute_logarithms(vectors * 1 if vectors.dtype == bool else vectors)
        for indices, entries in self._unary_tables:
            logs[indices] += compute_logarithms(entries)
        log_constant = compute_logarithms(self.scalars).sum() if len(self.scalars) else 0.0
        return logs[self._port_order], log_constant

    def reorder_by_variable(self, states: Ints) -> Ints:
        """Return `states`, whose first axis is in port order, in the order of the variables."""
        if isinstance(self._port_order, slice):
            return states
        return states[self._port_order[compute_offsets(self.factor.shape)[:-1]].argsort()]

    def _contract_in_format(
        self, vectors: Array, number_format: SparseFormat, with_marginals: bool = False
    ) -> ScaledColumns:
        inputs = self.apply_unary_tables(vectors, number_format)
        outputs = self.factor.close(inputs, number_format, with_marginals)
        if with_marginals and not isinstance(self._port_order, slice):
            outputs.mantissa[1 + self._port_order] = outputs.mantissa[1:].copy()
        if len(self.scalars):
            scalars = number_format.convert_array(self.scalars)
            return outputs.multiply_columns(number_format.multiply_rows(scalars))
        return outputs

    def contract_vectors(
        self,
        vectors: Array,
        *,
        with_marginals: bool = False,
        is_distribution: bool = False,
        has_signed_vectors: bool = False,
    ) -> ScaledColumns:
        """Return Z for each column of `vectors`, then, `with_marginals`, each state's part of it.

        If `is_distribution`, a Z that is negative only by the rounding of the weights is 0.
        """
        if self.is_monotone and not has_signed_vectors:
            with contextlib.suppress(FloatingPointError), np.errstate(all="raise"):
                number_format = FloatFormat(is_monotone=True)
                return self._contract_in_format(vectors, number_format, with_marginals)
        contract = partial(self._contract_in_format, with_marginals=with_marginals)
        part_count, pass_count = (len(vectors), 3) if with_marginals else (0, 1)
        return self._contract_signed(contract, vectors, part_count, pass_count, is_distribution)

    def compute_state_weights(self, vectors: Array, variable: int) -> Floats:
        """Return the relative weight of each state of `variable`, for each column of `vectors`.

        The error of each is relative to their sum, which needs far less precision.
        """
        size = self.graph.sizes.item(variable)

        def contract_states(vectors: Array, number_format: SparseFormat) -> ScaledColumns:
            assignments = self.enumerate_assignments(vectors, [variable])[0]
            return self._contract_in_format(assignments, number_format).sum_groups(size)

        weights = self._contract_signed(contract_states, vectors, size, size, True).mantissa
        return np.where(weights[1:] > RELATIVE_TOLERANCE * weights[0], weights[1:], 0)

    def _contract_signed(
        self,
        contract: Callable[[Array, SparseFormat], ScaledColumns],
        vectors: Array,
        part_count: int,
        pass_count: int,
        is_distribution: bool,
    ) -> ScaledColumns:
        """Return Z and `part_count` parts of it, with enough digits for terms that cancel."""

        def is_rounding_error(columns: Ints) -> Array:
            if not (isinstance(self.factor, Layered) or vectors.dtype == object):
                with contextlib.suppress(FloatingPointError), np.errstate(over="raise"):
                    inputs = self.apply_unary_tables(vectors[:, columns], FloatFormat())
                    return self.factor.is_rounding(inputs)
            return np.zeros(len(columns), bool)

        outputs, is_noise = evaluate_with_error_check(
            lambda columns, number_format: contract(vectors[:, columns], number_format),
            (1 + part_count, vectors.shape[1]),
            complex if self._is_complex or has_type(vectors, complex) else float,
            self.factor.radii,
            self.factor.operations * pass_count,
            is_rounding_error,
        )
        values = outputs.mantissa
        negative = np.flatnonzero(values[0].real < 0)
        values[:, negative[is_rounding_error(negative)]] = 0
        if not is_distribution:
            return outputs
        if not self.is_exact:
            values[:, is_noise & (values[0].real < 0)] = 0
        tolerance = 1e-9 * abs(values[0])
        is_invalid = (values.real < -tolerance) | (abs(values.imag) > tolerance)
        for row in np.flatnonzero(is_invalid.any(0) & (tolerance > 0))[:1]:
            location = f" in row {row}" if len(tolerance) > 1 else ""
            raise SignedWeightsError(
                f"a total weight{location} is negative or complex, so it is not a probability"
            )
        return ScaledColumns(values.real.clip(0), outputs.exponent)

    def compute_partition(self, vectors: Array) -> Array | Scaled:
        """Return Z for each column of `vectors`. It is exact if they and the weights are."""
        if self.is_exact and not has_type(vectors, float, complex):
            return self._contract_in_format(vectors, EXACT_FORMAT).mantissa[0]
        is_signed = not is_nonnegative(vectors)
        return self.contract_vectors(vectors, has_signed_vectors=is_signed).to_scaled()[0]

    def compute_log_partition(self, vectors: Array) -> Floats:
        """Return ln Z for each column of `vectors`."""
        return compute_output_logarithms(self.contract_vectors(vectors, is_distribution=True))

    def build_indicators(self, states: Ints) -> Array:
        """Return the `vectors` of the matrix `states`, which has a row for each variable."""
        states = states.take(self._state_variables, 0)
        return (states == self._states[:, None]) | (states == UNOBSERVED)

    def enumerate_assignments(
        self, vectors: Array, variables: Iterable[int]
    ) -> tuple[Array, list[int]]:
        """Return each column of `vectors` at each assignment of `variables`; and their sizes."""
        sizes, variables = self.graph.sizes, list(variables)
        if not (shape := sizes[variables].tolist()):
            return vectors, shape
        total = math.prod(shape)
        if total > MAX_CONFIGURATIONS or total * self.factor.operations > MAX_OPERATIONS:
            raise TooLargeError(
                f"this query would list 2^{math.log2(total):.1f} configurations of "
                f"{self.factor.description}"
            )
        memory.check_memory(total * (vectors.nbytes + 16.0 * len(sizes)), None)
        states = np.full((len(sizes), total), UNOBSERVED, self.state_dtype)
        states[variables] = np.indices(shape).reshape(len(shape), total)
        products = vectors[..., None] * self.build_indicators(states)[:, None]
        return products.reshape(len(vectors), vectors.shape[1] * total), shape

    def build_table_graph(self, *, may_round: bool = False) -> NFG:
        """Return an equal graph of one table. Exact weights stay exact, unless `may_round`."""
        ones = np.ones((self.state_offsets[-1], 1), bool)
        vectors, shape = self.enumerate_assignments(ones, range(len(self.graph.sizes)))
        if self.is_exact and not may_round:
            table = self._build_exact_table(vectors, shape)
        else:
            try:
                outputs = self.contract_vectors(vectors, is_distribution=True)
            except SignedWeightsError:
                outputs = self.contract_vectors(vectors)
            table = reshape_result(outputs.to_scaled()[0], shape)
        builder = GraphBuilder()
        builder.declare_variables(self.graph)
        builder.factors = as_factors(table, self.graph.variables)
        return builder.build_graph(self.graph.external, self.graph.projection)

    def _build_exact_table(self, vectors: Array, shape: list[int]) -> ContractionResult:
        types = {*map(type, self.factor.weights), *map(type, self.table_entries.ravel().tolist())}
        if self.is_monotone and types <= {int}:
            z = self.contract_vectors(vectors).to_scaled()[0]
            if z.exponent.max(initial=0) <= 53:  # No sum or product of integers has rounded.
                return np.asarray(z).astype(np.int64).reshape(shape)
        if (operation_count := vectors.shape[1] * self.factor.operations) > MAX_EXACT_OPERATIONS:
            raise TooLargeError(
                f"listing every configuration takes {operation_count:.2g} exact operations, and "
                f"the limit is {MAX_EXACT_OPERATIONS:.0g}; give the weights as floats"
            )
        return reshape_result(self.compute_partition(vectors), shape)


def compute_output_logarithms(outputs: ScaledColumns) -> Floats:
    """Return the natural logarithm of the first value in each column of `outputs`."""
    return compute_logarithms(outputs.mantissa[0]) + outputs.exponent * math.log(2)


def reshape_result(z: Array | Scaled, shape: list[int]) -> ContractionResult:
    """Return `z` in `shape`, with a dtype of NumPy if one can hold its values."""
    if isinstance(z, Scaled):
        return Scaled(z.mantissa.reshape(shape)[()], z.exponent.reshape(shape)[()]).narrow()
    result = z.reshape(shape)[()]
    return narrow_integers(result) if set(map(type, z)) == {int} else result


def _find_single_factor(graph: NFG) -> ContractibleFactor | None:
    """Return the factor that has each variable once, if all others are unary or scalar tables."""
    ranks, is_structured = np.diff(graph.starts), graph.kinds != DENSE
    factor = next(iter(graph.rules.values()), None)
    if not (isinstance(factor, ContractibleFactor) and factor.is_contractible):
        return None
    if is_structured.sum() > 1 or graph.auxiliaries or (ranks[~is_structured] > 1).any():
        return None
    ports = graph.port_variables[is_structured.repeat(ranks)]
    return factor if len(set(ports.tolist())) == len(ports) == len(graph.sizes) else None


def _compile_factor(source: NFG, visible: NFG, contract_graph: ContractGraph) -> Layered:
    """Return the product of all factors of `source`, as a circuit on the variables of `visible`."""
    factors, outer_index = select_implicit_factors(source.rules), find_outer_factor(source)
    outer = None if outer_index is None else factors[outer_index]
    kept = (x for x in factors.values() if x.is_sparse_table or x is outer or not x.is_tabulated)
    tests = list(dict.fromkeys(factor.is_deterministic for factor in kept))
    tests = [NEVER_DETERMINISTIC] if has_free_auxiliaries(source) else tests
    flat = flatten_implicit_factors(
        source,
        keep_sparse=True,
        excluded=() if outer_index is None else [outer_index],
        contract_graph=contract_graph,
    )
    return Layered(
        compile_graph(flat, [source.numbers[name] for name in visible.variables]),
        visible.sizes.tolist(),
        is_decomposable=not isinstance(outer, Layered) or outer.is_decomposable,
        is_deterministic=lambda: all(test() for test in tests),
    )


def compile_if_needed(
    graph: NFG, memory_limit: MemoryLimit, contract_graph: ContractGraph
) -> CompiledGraph | None:
    """Compile `graph`, or return None if dense tables serve as well for its implicit factors.

    Raises:
        TooLargeError: Before the program exceeds `memory_limit`.
    """
    factors = select_implicit_factors(graph.rules)
    has_single_factor = _find_single_factor(graph) is not None
    is_only_factor = has_single_factor and len(graph.kinds) == 1
    if not is_only_factor and any(factor.device_weights is not None for factor in factors.values()):
        raise InputError("a circuit with weights in another library cannot join other factors")
    prefers_tables = all(factor.prefers_table for factor in factors.values())
    if prefers_tables and not (has_single_factor or graph.auxiliaries):
        return None
    with use_value(MEMORY_LIMIT, memory.parse_bytes(memory_limit)):
        return CompiledGraph(graph, contract_graph)
