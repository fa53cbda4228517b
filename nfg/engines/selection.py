"""The choice of an engine for a query, by predicted run time.

To add an engine, subclass `Engine` and add its factory to `ENGINE_FACTORIES`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from nfg.engines.base import Engine, MemoryLimit, Query
from nfg.engines.cache import get_or_create
from nfg.engines.dense.engine import DenseEngine
from nfg.engines.enumeration import EnumerationEngine
from nfg.lowering.evidence import EvidenceLike
from nfg.lowering.subgraphs import MAX_INLINED_FACTORS, ContractGraph, SubgraphInliner
from nfg.model.conversion import convert_entries
from nfg.model.factors import IMPLICIT
from nfg.model.graph import NFG
from nfg.model.subgraphs import get_sum_factors, list_subgraphs
from nfg.numeric.aliases import ContractionResult

if TYPE_CHECKING:
    from nfg.engines.circuit.compiled import CompiledGraph
    from nfg.engines.circuit.engine import CircuitEngine

type EngineFactory = Callable[[NFG, Query, ContractGraph], Engine | None]
"""Returns an engine for a graph, or None, quickly, if its kind of engine does not apply."""

PLANNING_SECONDS = 1e-3
"""An engine that needs no more time than this is chosen without planning a dense contraction."""


def _get_circuit_engine(graph: NFG, query: Query, _: ContractGraph) -> "CircuitEngine | None":
    if not (graph.rules or graph.auxiliaries):
        return None
    if not get_or_create(graph, _has_implicit_factors) and query.is_plain_sum:
        return None
    return get_or_create(graph, _create_circuit_engine, query.memory)


ENGINE_FACTORIES: list[EngineFactory] = [
    _get_circuit_engine,
    EnumerationEngine.from_graph,
]
"""The alternatives to `DenseEngine`, which answers every query that they do not."""


def select_engine(graph: NFG, query: Query) -> Engine:
    """Return the engine with the least predicted time for `query` on `graph`."""
    candidates: list[tuple[float, Engine]] = []
    for create_engine in ENGINE_FACTORIES:
        engine = create_engine(graph, query, contract_graph)
        if engine is not None and engine.supports_query(query):
            if (seconds := engine.predict_seconds(query)) <= PLANNING_SECONDS:
                return engine
            candidates.append((seconds, engine))
    dense = DenseEngine(graph, contract_graph)
    if not candidates:
        return dense
    return min([*candidates, (dense.predict_seconds(query), dense)], key=lambda pair: pair[0])[1]


def contract_graph(
    graph: NFG,
    evidence: EvidenceLike = None,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> ContractionResult:
    """Return the sum-product Z of `graph`, with no check of cancellation and no bin widths."""
    query = Query("contract", evidence, likelihoods, memory)
    return select_engine(graph, query).compute_partition(query)


def get_compiled_graph(graph: NFG) -> "CompiledGraph | None":
    """Return `graph` as one implicit factor, or None if its queries run on dense tables."""
    if not (graph.rules or graph.auxiliaries):
        return None
    engine = get_or_create(graph, _create_circuit_engine, None)
    return engine.compiled if engine else None


def _has_implicit_factors(graph: NFG) -> bool:
    return any(IMPLICIT in subgraph.kinds for subgraph in list_subgraphs(graph))


def _create_circuit_engine(graph: NFG, memory_limit: MemoryLimit) -> "CircuitEngine | None":
    if not any(IMPLICIT in x.kinds or x.auxiliaries for x in list_subgraphs(graph)):
        return None
    from nfg.engines.circuit.compiled import compile_if_needed
    from nfg.engines.circuit.engine import CircuitEngine

    inliner = SubgraphInliner(graph, tabulate_repeated=False, contract_graph=contract_graph)
    if inliner.count_factors(graph) > MAX_INLINED_FACTORS:
        # Only `contract` can answer, by making a table of each repeated subgraph.
        inliner = SubgraphInliner(graph, contract_graph=contract_graph)
    inlined = inliner.inline_graph(graph, keep_large_sums=True)
    if get_sum_factors(inlined) or not (IMPLICIT in inlined.kinds or inlined.auxiliaries):
        return None
    compiled = compile_if_needed(convert_entries(inlined, "weights"), memory_limit, contract_graph)
    return CircuitEngine(graph, compiled, contract_graph) if compiled else None
