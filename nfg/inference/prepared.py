"""A graph together with the engine that keeps its plans."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Literal

import numpy as np

from nfg.engines.base import Engine, MemoryLimit, Query
from nfg.engines.dense.engine import DenseEngine
from nfg.engines.selection import contract_graph, select_engine
from nfg.errors import InputError, create_graph_type_error
from nfg.execution.plan import REUSED_PLAN_OPTIONS, Plan, PlanOptions
from nfg.lowering.dense import LoweredNetwork
from nfg.lowering.evidence import Evidence, EvidenceLike, get_variable_indices
from nfg.model.graph import NFG
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.semirings import SUM_PRODUCT, Semiring
from nfg.runtime.deadline import enforce_time_limit
from nfg.runtime.memory import parse_bytes


class Prepared:
    """A graph that has been planned for evidence on fixed variables. `nfg.prepare` creates one.

    Every query accepts it instead of a graph. It can be pickled.

    Attributes:
        graph: The graph that was prepared.
        observed: The names of the variables that the evidence of each query must have.

    Examples:
        >>> prepared = nfg.prepare(NFG.from_factors([([[1, 2], [3, 4]], "ab")]), observed=["a"])
        >>> prepared.observed
        frozenset({'a'})
        >>> nfg.marginals(prepared, {"a": 0})["b"] * 3
        array([1., 2.])
    """

    def __init__(self, graph: NFG, observed: Iterable[Hashable], options: PlanOptions) -> None:
        self.graph, self._options = graph, options
        options.get_search_options(parse_bytes(options.memory))  # This validates the options.
        engine = select_engine(graph, Query("prepare", None, None, options.memory))
        self._indices = get_variable_indices(engine.graph, observed)
        self.observed = frozenset(engine.graph.variables[index] for index in self._indices)
        self._observes_all = len(self._indices) == len(engine.graph.sizes)
        self._engine = engine.prepare_evidence(self._indices, options)

    @cached_property
    def _dense(self) -> tuple[DenseEngine, list[int]]:
        """A dense engine for the same arguments, and its indices of the observed variables."""
        if isinstance(self._engine, DenseEngine):
            return self._engine, self._indices
        engine = DenseEngine(self.graph, contract_graph)
        indices = get_variable_indices(engine.graph, self.observed)
        return engine.prepare_evidence(indices, self._options), indices

    @property
    def plan(self) -> Plan:
        """The plan of `log_partition`. For a circuit, it is that of the circuit as tables."""
        engine, observed = self._dense
        return engine.get_partition_plan(observed).plan

    def _validate_query(self, query: Query) -> None:
        """Raise `InputError` if `query` has `memory`, or evidence on other variables."""
        if query.memory is not None:
            raise InputError("a prepared graph has its plan already; give memory= to prepare")
        if self._is_plain_evidence(query.evidence):
            return
        graph = self._engine.graph
        if query.likelihoods is None:
            evidence = query.validate_evidence(graph)
        else:  # Likelihoods may be arrays of another library, which only the engine can read.
            evidence = Evidence.from_arguments(graph, query.evidence, None)
        if differing := evidence.states.keys() ^ set(self._indices):
            name = graph.variables[min(differing)]
            problem = "is not in the evidence" if name in self.observed else "was not in observed="
            raise InputError(
                "evidence must be on the variables that the graph was prepared for, "
                f"but {name!r} {problem}"
            )

    def _is_plain_evidence(self, evidence: EvidenceLike) -> bool:
        """Return whether `evidence` is on the observed variables, if that needs no validation."""
        if type(evidence) is dict:
            types = set(map(type, states := evidence.values()))
            is_complete = min(states) >= 0 if types == {int} else types <= {list, np.ndarray}
            return is_complete and self.observed == evidence.keys()
        if type(evidence) is np.ndarray and self._observes_all and evidence.size:
            is_row = evidence.ndim == 1 and evidence.dtype.kind == "i"
            return evidence.item(evidence.argmin()) >= 0 if is_row else evidence.ndim == 2
        return evidence is None and not self.observed

    def __repr__(self) -> str:
        is_dense = isinstance(self._engine, DenseEngine)
        return f"<Prepared: {self.graph!r}, {self.plan if is_dense else self._engine!r}>"

    def __getstate__(self) -> dict[str, object]:
        """Omit an engine that has no plans, since a compiled program cannot be pickled."""
        has_plans = isinstance(self._engine, DenseEngine)
        return {name: x for name, x in vars(self).items() if has_plans or name != "_engine"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if "_engine" not in state:
            self._engine = Prepared(self.graph, self.observed, self._options)._engine


type Model = NFG | Prepared


@enforce_time_limit
def prepare(
    graph: NFG,
    observed: Iterable[Hashable] = (),
    *,
    seconds: float | None = None,
    minimize: Literal["time", "flops"] = "time",
    seed: int = 0,
    optimize: object = "auto",
    memory: MemoryLimit = None,
) -> Prepared:
    """Plan once for any states of the `observed` variables, as one row or a batch.

    A query that needs another network, such as a joint marginal or one with likelihoods, plans it
    on first use and caches it. A circuit is compiled, and needs no contraction order.

    Args:
        graph: The graph to plan.
        observed: The names of the variables that the evidence of each query will have.
        seconds: The search time. By default it is chosen for a plan that is reused.
        minimize: "time" for the predicted time, memory traffic included, or "flops".
        seed: The same seed gives the same plan on the same number of threads.
        optimize: "auto", or a path or an optimizer, as for `nfg.plan`. A path is over the operands
            of `bridges.to_einsum`.
        memory: The memory limit of all queries on the result: bytes, or text such as "2GB".

    Returns:
        An object that every query accepts instead of `graph`.

    Raises:
        InputError: If `graph` is not an `NFG`, `observed` has an unknown or repeated name, or an
            option is invalid.
        TooLargeError: If no plan fits the memory limit, or the time limit passes.

    Examples:
        >>> graph = NFG.from_factors([([[1.0, 2.0], [3.0, 4.0]], "ab")])
        >>> prepared = nfg.prepare(graph, observed=["a"])
        >>> [float(nfg.contract(prepared, evidence={"a": state})) for state in (0, 1)]
        [3.0, 7.0]
    """
    if not isinstance(graph, NFG):
        raise create_graph_type_error(graph)
    options = PlanOptions(optimize, seconds, minimize, seed, memory, *REUSED_PLAN_OPTIONS)
    prepared = Prepared(graph, observed, options)
    if isinstance(prepared._engine, DenseEngine):
        _ = prepared.plan
    return prepared


def get_graph(model: Model) -> NFG:
    """Return `model` if it is a graph, and otherwise the graph that was prepared."""
    if isinstance(model, NFG):
        return model
    if not isinstance(model, Prepared):
        raise create_graph_type_error(model)
    return model.graph


def replace_graph(model: Model, graph: NFG) -> Model:
    """Return `graph`, prepared with the arguments of `model` if that is prepared."""
    return graph if isinstance(model, NFG) else Prepared(graph, model.observed, model._options)


def get_lowered_network(prepared: Prepared) -> LoweredNetwork:
    """Return the pruned network of Z that the path of `prepared` is for, with open half-edges."""
    engine, observed = prepared._dense
    return engine.get_partition_plan(observed, engine.graph.external_variables.tolist()).lowered


def select_model_engine(model: Model, query: Query) -> Engine:
    """Return the engine for `query`. A prepared `model` validates it, and sets its memory limit."""
    if isinstance(model, NFG):
        return select_engine(model, query)
    model._validate_query(query)
    query.memory, engine = model._options.memory, model._engine
    return engine if engine.supports_query(query) else select_engine(model.graph, query)


def contract_model(
    model: Model,
    evidence: EvidenceLike = None,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
    semiring: Semiring = SUM_PRODUCT,
) -> ContractionResult:
    """Return the Z of `model`, with no check of cancellation and no division by bin widths."""
    query = Query("contract", evidence, likelihoods, memory, semiring)
    return select_model_engine(model, query).compute_partition(query)
