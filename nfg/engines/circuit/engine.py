"""The engine that evaluates a graph as one sparse program or determinantal process."""

import contextlib
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from nfg.engines.base import Engine, Query, RankedStates, StateLayout, limit_result_count
from nfg.engines.circuit import array_api
from nfg.engines.circuit.compiled import CompiledGraph, reshape_result
from nfg.engines.circuit.entropy import compute_entropy
from nfg.engines.circuit.evidence import EvidenceVectors
from nfg.engines.circuit.ranking import EnumerationRanker, ProgramRanker, compute_best_weights
from nfg.engines.circuit.sampling import sample_sequentially
from nfg.engines.circuit.single_row import SingleRowEvaluator
from nfg.engines.circuit.traceback import trace_terms
from nfg.engines.dense.engine import DenseEngine
from nfg.engines.results import compute_relative_weights
from nfg.errors import TooLargeError
from nfg.execution.sparse.formats import has_type
from nfg.lowering.entries import EntryConverter
from nfg.lowering.states import UNOBSERVED
from nfg.lowering.subgraphs import ContractGraph
from nfg.model.factors import DENSE, select_implicit_factors
from nfg.model.graph import NFG
from nfg.model.subgraphs import list_subgraphs
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import BOOLEAN, LOG, MAX_PRODUCT, MAX_SUM, MIN_SUM, SUM_PRODUCT
from nfg.runtime import jit, settings
from nfg.runtime.arrays import Array, Floats, Ints, make_object_array

MAX_FLATTENED_TERMS = 10**4
"""The largest circuit that is expanded into wires for the gradient of the tables beside it."""

_SIZE_LIMIT_HINTS = {
    "factor_marginals": "joint_marginal takes any few variables",
    "gradient": "see weights= of bridges.to_nfg, for PyTorch or JAX",
    "count_optima": "best_configurations lists ties too",
    "density_of_states": "best_configurations lists the least costs",
    "weight_enumerator": "likelihoods of [1, x] give its value at x",
}


class CircuitEngine(Engine):
    """Answers queries on the visible variables of `source`, from its `compiled` form.

    A query that the program cannot answer runs on one dense table of all configurations.
    """

    def __init__(self, source: NFG, compiled: CompiledGraph, contract_graph: ContractGraph) -> None:
        self._source, self.compiled, self._contract_graph = source, compiled, contract_graph

    @property
    def graph(self) -> NFG:
        return self.compiled.graph

    def supports_query(self, query: Query) -> bool:
        """Return False for a Z that only dense tables can keep on a device or in its semiring."""
        if query.name == "contract":
            return self._source.foreign is None and not query.has_discrete_semiring
        return self._source.foreign is None or query.name != "log_partition"

    def predict_seconds(self, query: Query) -> float:
        """Return 0, since a graph is compiled only if dense tables are no alternative."""
        return 0.0

    def _tabulate_graph(self) -> DenseEngine:
        return DenseEngine(self.compiled.build_table_graph(), self._contract_graph)

    def compute_partition(self, query: Query) -> ContractionResult:
        compiled, semiring = self.compiled, query.semiring
        evidence = EvidenceVectors(compiled, query)
        is_maximum = semiring in (MAX_PRODUCT, MAX_SUM, MIN_SUM) and compiled.is_selective
        is_sum = semiring in (SUM_PRODUCT, LOG) or (semiring is BOOLEAN and compiled.is_monotone)
        if not (is_maximum or is_sum):
            return self._tabulate_graph().compute_partition(query)
        output = [x for x in self.graph.external_variables.tolist() if not evidence.is_observed[x]]
        vectors, shape = compiled.enumerate_assignments(evidence.vectors, output)
        shape = shape if query.row_count is None else [query.row_count, *shape]
        if semiring is SUM_PRODUCT:
            return reshape_result(compiled.compute_partition(vectors), shape)
        if semiring is MAX_PRODUCT and compiled.is_exact and not has_type(vectors, float):
            return reshape_result(compute_best_weights(compiled, vectors), shape)
        if is_maximum:
            log_z = trace_terms(compiled, vectors, 0, None).log_weights
        else:
            log_z = compiled.compute_log_partition(vectors)
        if semiring is MAX_PRODUCT:
            return reshape_result(Scaled.exp(log_z), shape)
        z = log_z > -np.inf if semiring is BOOLEAN else -log_z if semiring is MIN_SUM else log_z
        return z.reshape(shape)[()]

    @cached_property
    def _row_evaluator(self) -> SingleRowEvaluator | None:
        return SingleRowEvaluator.from_compiled(self.compiled)

    def compute_log_partition(self, query: Query) -> ContractionResult:
        if jit.is_active() and not settings.get_settings().device and self._row_evaluator:
            row_log_z = self._row_evaluator.compute_log_partition(query)
            if row_log_z is not None:
                return row_log_z
        if (namespace := array_api.find_namespace(self.compiled, query.likelihoods)) is not NUMPY:
            return array_api.compute_log_partition(namespace, self.compiled, query)
        log_z = EvidenceVectors(self.compiled, query).compute_log_partition()
        return log_z.item() if query.row_count is None else log_z

    @cached_property
    def _state_layout(self) -> StateLayout:
        offsets = self.compiled.state_offsets.tolist()
        return StateLayout.from_offsets(offsets[:-1], offsets[1:])

    def compute_marginals(self, query: Query) -> tuple[Floats, StateLayout]:
        vectors = EvidenceVectors(self.compiled, query).vectors
        outputs = self.compiled.contract_vectors(vectors, with_marginals=True, is_distribution=True)
        z, marginals = outputs.mantissa[0], outputs.mantissa[1:]
        query.check_possible(z > 0)
        marginals /= np.where(z > 0, z, np.inf)
        return np.minimum(marginals, 1, out=marginals), self._state_layout

    def compute_joint_weights(self, query: Query, variables: list[int]) -> Floats:
        evidence = EvidenceVectors(self.compiled, query)
        vectors, shape = self.compiled.enumerate_assignments(evidence.vectors, variables)
        log_weights = self.compiled.compute_log_partition(vectors)
        return compute_relative_weights(log_weights.reshape(evidence.column_count, *shape))

    def compute_gradient(self, query: Query, *, is_by_logarithm: bool) -> tuple[Floats, NFG]:
        """Flatten the implicit factors, unless they are large or the graph has no tables."""
        subgraphs = list_subgraphs(self._source)
        factors = (x for part in subgraphs for x in select_implicit_factors(part.rules).values())
        term_count = sum(factor.entry_count for factor in factors if not factor.is_tabulated)
        with _add_size_limit_hint(query):
            if term_count > MAX_FLATTENED_TERMS * any(DENSE in x.kinds for x in subgraphs):
                raise TooLargeError(
                    f"this graph holds {term_count:,} terms of a circuit, which have no table"
                )
            dense = DenseEngine(self._source, self._contract_graph)
            return dense.compute_gradient(query, is_by_logarithm=is_by_logarithm)

    def compute_entropy(self, query: Query) -> Floats:
        return compute_entropy(EvidenceVectors(self.compiled, query))

    def _create_ranker(
        self, evidence: EvidenceVectors, variables: list[int] | None
    ) -> ProgramRanker | EnumerationRanker:
        variables = [*range(len(self.graph.sizes))] if variables is None else variables
        has_single_terms = len(variables) == len(self.graph.sizes) and self.compiled.is_selective
        return (ProgramRanker if has_single_terms else EnumerationRanker)(evidence, variables)

    def find_best_states(self, query: Query, variables: list[int] | None) -> tuple[Array, Ints]:
        evidence = EvidenceVectors(self.compiled, query)
        log_weights, states = self._create_ranker(evidence, variables).find_best_states()
        query.check_possible(log_weights > -np.inf)
        return log_weights, np.where(log_weights > -np.inf, states, UNOBSERVED)

    def find_top_states(
        self, query: Query, variables: list[int] | None, max_count: int
    ) -> list[RankedStates]:
        evidence = EvidenceVectors(self.compiled, query)
        query.check_possible(evidence.compute_log_partition() > -np.inf)
        ranker = self._create_ranker(evidence, variables)
        max_count = limit_result_count(
            max_count,
            (1000 + 120 * len(ranker.variables)) * evidence.column_count,
            lambda: int(np.max(ranker.count_models(), initial=0)),
        )
        return [ranker.find_top_states(row, max_count) for row in range(evidence.column_count)]

    def sample_states(self, query: Query, sample_count: int, rng: np.random.Generator) -> Ints:
        compiled, evidence = self.compiled, EvidenceVectors(self.compiled, query)
        shape = len(self.graph.sizes), sample_count, evidence.column_count
        evidence.check_memory(32.0 * min(math.prod(shape), 2**100))
        query.check_possible(is_possible := evidence.compute_log_partition() > -np.inf)
        states, vectors = np.full(shape, UNOBSERVED), evidence.vectors[:, is_possible]
        if compiled.is_monotone:
            states[..., is_possible] = trace_terms(compiled, vectors, sample_count, rng).states
            return states
        for row, vector in zip(np.flatnonzero(is_possible), vectors.T, strict=True):
            states[..., row] = sample_sequentially(compiled, vector[:, None], rng.random(shape[:2]))
        return states

    def count_models(
        self, query: Query, variables: list[int] | None, *, is_weighted: bool
    ) -> Array | Scaled:
        evidence = EvidenceVectors(self.compiled, query)
        if is_weighted and variables is None:
            z = self.compiled.compute_partition(evidence.vectors)
            return z.narrow() if isinstance(z, Scaled) else z
        if is_weighted or not self.compiled.is_monotone:
            return self._tabulate_graph().count_models(query, variables, is_weighted=is_weighted)
        return self._create_ranker(evidence, variables).count_models()

    def count_optima(self, query: Query) -> Array:
        """Compare exact weights in the program, and floats in a table of all configurations."""
        with _add_size_limit_hint(query):
            evidence = EvidenceVectors(self.compiled, query)
            if not evidence.is_exact:
                return self._tabulate_graph().count_optima(query)
            return make_object_array(self._create_ranker(evidence, None).count_optima())

    def contract_polynomials(
        self, query: Query, converter: EntryConverter, vectors: list[tuple[int, Array]]
    ) -> Array:
        with _add_size_limit_hint(query):
            return self._tabulate_graph().contract_polynomials(query, converter, vectors)

    def __repr__(self) -> str:
        return repr(self.compiled.factor)


@contextlib.contextmanager
def _add_size_limit_hint(query: Query) -> Iterator[None]:
    """Add the name of `query`, and a query that scales better, to any `TooLargeError`."""
    try:
        yield
    except TooLargeError as error:
        raise TooLargeError(f"{query.name}: {error}; {_SIZE_LIMIT_HINTS[query.name]}") from None
