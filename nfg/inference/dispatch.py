"""The steps between a public query and its engine.

Every public query is decorated with `enforce_time_limit`, and reaches its engine through one of the
functions here. They run the check of cancellation if a transform made the graph. That module is
imported only then.
"""

import functools
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from nfg.engines.base import Engine, MemoryLimit, Query, RowValue
from nfg.engines.results import compute_real_logarithm
from nfg.engines.selection import contract_graph, select_engine
from nfg.inference.adapters import divide_by_bin_widths, index_binned_evidence
from nfg.inference.prepared import Model, get_graph, select_model_engine
from nfg.lowering.evidence import EvidenceLike, get_variable_indices
from nfg.lowering.flattening import flatten_graph
from nfg.model.graph import NFG
from nfg.model.visibility import list_visible_variables
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import BOOLEAN, LOG, SUM_PRODUCT


def select_checked_engine(model: Model, query: Query, *, uses_weights: bool = True) -> Engine:
    """Return the engine for `query`. Unless it `uses_weights`, it reads only which are zero.

    Raises:
        RangeError: If the signs of a transform have cancelled in floating point.
    """
    if get_graph(model).entry_errors is not None:
        from nfg.inference.cancellation import check_support, contract_with_check

        if uses_weights:
            arguments = query.evidence, query.likelihoods, query.memory
            is_closed = query.name != "contract"
            contract_with_check(model, *arguments, is_closed=is_closed, may_fall_back=False)
        if not uses_weights or query.name == "best_configurations":
            check_support(model, query.evidence, query.memory, is_ranked=uses_weights)
    return select_model_engine(model, query)


def evaluate_partition(model: Model, query: Query) -> ContractionResult:
    """Answer `contract` or `log_partition`. Z is a density in the observed continuous variables."""
    graph = model if isinstance(model, NFG) else get_graph(model)
    if not graph.states or query.evidence is None:
        return _evaluate_mass(model, graph, query)
    query.evidence, log_volume = index_binned_evidence(graph, query.evidence)
    semiring = query.semiring if query.name == "contract" else LOG
    return divide_by_bin_widths(_evaluate_mass(model, graph, query), log_volume, semiring)


def _evaluate_mass(model: Model, graph: NFG, query: Query) -> ContractionResult:
    if graph.entry_errors is None or query.semiring.modulus:
        engine = select_model_engine(model, query)
    elif query.semiring is not SUM_PRODUCT:
        engine = select_checked_engine(model, query, uses_weights=query.semiring is not BOOLEAN)
    elif (result := _evaluate_with_check(model, query)) is not None:
        return result
    else:
        engine = select_model_engine(model, query)
    if query.name == "contract":
        return engine.compute_partition(query)
    return engine.compute_log_partition(query)


def _evaluate_with_check(model: Model, query: Query) -> ContractionResult | None:
    """Return Z or ln Z from the check of cancellation, or None if the engine must compute it."""
    from nfg.inference.cancellation import contract_with_check, get_tolerance

    arguments, is_logarithm = (
        (query.evidence, query.likelihoods, query.memory),
        query.name != "contract",
    )
    z = contract_with_check(model, *arguments, is_closed=is_logarithm, may_fall_back=True)
    if z is None or not is_logarithm:
        return z
    if ArrayNamespace.from_arrays([z]) is not NUMPY:
        return None
    log_z = compute_real_logarithm(Scaled.of(z), get_tolerance(model))
    return log_z if np.ndim(log_z) else float(log_z)


def evaluate_weight_enumerator(
    model: Model,
    variables: Iterable[Hashable] | None,
    query: Query,
    enumerate_weights: Callable[[list[Hashable], Model, EvidenceLike], RowValue],
) -> RowValue:
    """Return `enumerate_weights` of the names of `variables`, `model` and the evidence."""
    graph = select_engine(get_graph(model), query).graph
    variables = list_visible_variables(graph) if variables is None else variables
    names = [graph.variables[index] for index in get_variable_indices(graph, variables)]
    run = functools.partial(enumerate_weights, names)
    if get_graph(model).entry_errors is not None:
        from nfg.inference.cancellation import enumerate_with_check

        result = enumerate_with_check(model, names, query.evidence, query.memory, run)
        if result is not None:
            return result
    return run(model, query.evidence)


def get_inlined_graph(model: Model) -> NFG:
    """Return the graph of `model`, with tables for its nested graphs and implicit factors."""
    graph = get_graph(model)
    return flatten_graph(graph, contract_graph if graph.entry_errors is None else _contract_checked)


def _contract_checked(
    graph: NFG,
    evidence: EvidenceLike = None,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> ContractionResult:
    return _evaluate_mass(graph, graph, Query("contract", evidence, likelihoods, memory))
