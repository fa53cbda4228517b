"""The best configurations, and exact samples.

Tables are weights unless the graph declares otherwise.
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from nfg.engines.base import Configuration, MemoryLimit, Query, RowValue
from nfg.inference.adapters import build_assignment
from nfg.inference.dispatch import select_checked_engine
from nfg.inference.prepared import Model
from nfg.lowering.evidence import EvidenceLike, create_rng, get_variable_indices, validate_count
from nfg.model.graph import NFG
from nfg.runtime.arrays import Ints
from nfg.runtime.deadline import enforce_time_limit


@enforce_time_limit
def best_configuration(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    over: Iterable[Hashable] | None = None,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> Configuration:
    """Return a configuration of the greatest weight, or the least cost (the MAP assignment).

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        over: The names of the variables to maximize over. The others are then summed, which gives
            the marginal MAP. By default, all variables.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        The state indices and their log-weight. For a batch each is an array, in which an impossible
        row has the state -1 and the log-weight -inf.

    Raises:
        InputError: If an argument is invalid.
        ImpossibleEvidenceError: If the evidence has a total weight of 0, and is not a batch.
        SignedWeightsError: If a weight is negative, complex or symbolic.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> graph = NFG.from_factors([([[5, 0, 0], [3, 3, 3]], "ab")])
        >>> best = nfg.best_configuration(graph)
        >>> print(best.assignment, best.weight.round(9))
        {'a': 0, 'b': 0} 5.0
        >>> best = nfg.best_configuration(graph, over=["a"])
        >>> print(best.assignment, best.weight.round(9))
        {'a': 1} 9.0
    """
    query = Query("best_configuration", evidence, likelihoods, memory)
    engine = select_checked_engine(graph, query)
    variables, names = _select_variables(engine.graph, over)
    log_weights, states = engine.find_best_states(query, variables)
    if query.row_count is None:
        assignment = build_assignment(engine.graph, names, states[:, 0].tolist())
        return Configuration(assignment, log_weights.item())
    return Configuration(build_assignment(engine.graph, names, states), log_weights)


@enforce_time_limit
def best_configurations(
    graph: Model,
    count: int,
    evidence: EvidenceLike = None,
    *,
    over: Iterable[Hashable] | None = None,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> list[RowValue]:
    """Return the `count` best configurations, or all that have any weight if those are fewer.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        count: The largest number of configurations to return.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        over: The names of the variables to maximize over. The others are then summed, which gives
            the marginal MAP. By default, all variables.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        A list of `Configuration`s, from the best. A batch gives such a list for each row, which is
        empty for an impossible row.

    Raises:
        InputError: If an argument is invalid.
        ImpossibleEvidenceError: If the evidence has a total weight of 0, and is not a batch.
        SignedWeightsError: If a weight is negative, complex or symbolic.
        TooLargeError: If the job or its result exceeds the memory limit, or the time limit passes.

    Examples:
        >>> graph = NFG.from_factors([([[4, 0], [1, 2]], "ab")], entries="costs")
        >>> [(*best.assignment.values(), best.cost) for best in nfg.best_configurations(graph, 3)]
        [(0, 1, 0.0), (1, 0, 1.0), (1, 1, 2.0)]
    """
    count = validate_count(count)
    query = Query("best_configurations", evidence, likelihoods, memory)
    engine = select_checked_engine(graph, query)
    variables, names = _select_variables(engine.graph, over)
    rows = [
        [
            Configuration(build_assignment(engine.graph, names, states.tolist()), log_weight)
            for log_weight, states in ranked
        ]
        for ranked in engine.find_top_states(query, variables, count)
    ]
    return query.drop_row_axis(rows)


@enforce_time_limit
def sample(
    graph: Model,
    count: int = 1,
    evidence: EvidenceLike = None,
    *,
    seed: int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None = None,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> dict[Hashable, Ints]:
    """Draw `count` independent, exact samples, given the evidence.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        count: The number of samples.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        seed: As for `numpy.random.default_rng`. The same seed gives the same samples on the same
            number of threads.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        For each variable, by name, its state index in each sample. A batch adds a leading axis of
        rows, in which an impossible row is -1.

    Raises:
        InputError: If an argument is invalid.
        ImpossibleEvidenceError: If the evidence has a total weight of 0, and is not a batch.
        SignedWeightsError: If a weight is negative, complex or symbolic.
        TooLargeError: If the job or its result exceeds the memory limit, or the time limit passes.

    Examples:
        >>> samples = nfg.sample(NFG.from_factors([([[0, 1], [3, 0]], "ab")]), 1000, seed=0)
        >>> print(all(samples["a"] != samples["b"]), 700 < samples["a"].sum() < 800)
        True True
    """
    count, rng = validate_count(count), create_rng(seed)
    query = Query("sample", evidence, likelihoods, memory)
    engine = select_checked_engine(graph, query)
    states = engine.sample_states(query, count, rng)
    states = states[..., 0] if query.row_count is None else states.transpose(0, 2, 1)
    return build_assignment(engine.graph, engine.graph.variables, states)


def _select_variables(
    graph: NFG, over: Iterable[Hashable] | None
) -> tuple[list[int] | None, Sequence[Hashable]]:
    """Return the indices and the names of the variables `over`. None stands for all of them."""
    if over is None:
        return None, graph.variables
    indices = get_variable_indices(graph, over)
    return indices, [graph.variables[index] for index in indices]
