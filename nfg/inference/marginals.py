"""Probabilities and derivatives.

These queries sum over the half-edges. Tables are weights unless the graph declares otherwise.
"""

from collections.abc import Hashable, Iterable

from nfg.engines.base import MemoryLimit, Query
from nfg.engines.results import normalize_rows
from nfg.inference.dispatch import select_checked_engine
from nfg.inference.prepared import Model, get_graph
from nfg.lowering.evidence import EvidenceLike, get_variable_indices
from nfg.model.factors import DENSE
from nfg.model.graph import NFG
from nfg.runtime.arrays import Floats
from nfg.runtime.deadline import enforce_time_limit


@enforce_time_limit
def marginals(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> dict[Hashable, Floats]:
    """Return the probability of each state of every variable, given the evidence.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        A vector of probabilities for each variable, by name. A batch adds a leading axis of rows,
        in which an impossible row is 0.

    Raises:
        InputError: If an argument is invalid.
        ImpossibleEvidenceError: If the evidence has a total weight of 0, and is not a batch.
        SignedWeightsError: If a weight is negative, complex or symbolic.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> graph = NFG.from_factors([([1, 3], "a"), ([[9, 1], [2, 8]], "ab")])
        >>> nfg.marginals(graph, {"b": 0})
        {'a': array([0.6, 0.4]), 'b': array([1., 0.])}
    """
    query = Query("marginals", evidence, likelihoods, memory)
    engine = select_checked_engine(graph, query)
    (probabilities, layout), names = engine.compute_marginals(query), engine.graph.variables
    if query.row_count is not None:
        return {name: probabilities[x].T for name, x in zip(names, layout.slices, strict=True)}
    if layout.common_size:  # Iterating over the rows of a matrix is faster than slicing.
        return dict(zip(names, probabilities.reshape(-1, layout.common_size), strict=False))
    return dict(zip(names, map(probabilities[:, 0].__getitem__, layout.slices), strict=True))


@enforce_time_limit
def joint_marginal(
    graph: Model,
    variables: Iterable[Hashable],
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> Floats:
    """Return the joint probabilities of a few `variables`, given the evidence.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        variables: The names of distinct variables. They need not share a factor.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        An array with an axis for each of `variables`. A batch adds a leading axis of rows, in which
        an impossible row is 0.

    Raises:
        InputError: If an argument is invalid.
        ImpossibleEvidenceError: If the evidence has a total weight of 0, and is not a batch.
        SignedWeightsError: If a weight is negative, complex or symbolic.
        RangeError: If an unavoidable log-weight or cost is too large for float64 to resolve others.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> chain = NFG.from_factors([([[3, 1], [1, 3]], "ab"), ([[3, 1], [1, 3]], "bc")])
        >>> nfg.joint_marginal(chain, ["a", "c"]) * 32
        array([[10.,  6.],
               [ 6., 10.]])
    """
    query = Query("joint_marginal", evidence, likelihoods, memory)
    engine = select_checked_engine(graph, query)
    weights = engine.compute_joint_weights(query, get_variable_indices(engine.graph, variables))
    query.check_possible(weights.any(keepdims=True))
    return query.drop_row_axis(normalize_rows(weights))


@enforce_time_limit
def factor_marginals(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> list[Floats | None]:
    """Return the joint probabilities of the variables of each factor, given the evidence.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        For each factor, an array in the shape of its table, or None if it is structured and has no
        table. A batch adds a leading axis of rows, in which an impossible row is 0.

    Raises:
        InputError: If an argument is invalid.
        ImpossibleEvidenceError: If the evidence has a total weight of 0, and is not a batch.
        SignedWeightsError: If a weight is negative, complex or symbolic.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> nfg.factor_marginals(NFG.from_factors([([1, 3], "a"), ([[9, 1], [2, 8]], "ab")]))[1]
        array([[0.225, 0.025],
               [0.15 , 0.6  ]])
    """
    query = Query("factor_marginals", evidence, likelihoods, memory)
    values, tables = select_checked_engine(graph, query).compute_gradient(
        query, is_by_logarithm=True
    )
    return _split_by_factor(tables, query.drop_row_axis(values))


@enforce_time_limit
def gradient(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> list[Floats | None]:
    """Return the derivative of ln |Z| by each entry of each table, as that entry is stored.

    It is correct at entries that are zero, and real weights may be negative.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        For each factor, an array in the shape of its table, or None if it is structured and has no
        table. A batch adds a leading axis of rows, in which an impossible row is 0.

    Raises:
        InputError: If an argument is invalid.
        ImpossibleEvidenceError: If the evidence has a total weight of 0, and is not a batch.
        SignedWeightsError: If a weight is complex or symbolic.
        RangeError: If a derivative is outside the range of float64.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> nfg.gradient(NFG.from_factors([([2, 0], "a"), ([1, 5], "a")]))
        [array([0.5, 2.5]), array([1., 0.])]
    """
    query = Query("gradient", evidence, likelihoods, memory)
    engine, source = select_checked_engine(graph, query), get_graph(graph)
    values, tables = engine.compute_gradient(query, is_by_logarithm=source.is_logarithmic)
    return _split_by_factor(
        tables, query.drop_row_axis(-values if source.entries == "costs" else values)
    )


@enforce_time_limit
def entropy(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> float | Floats:
    """Return the joint entropy of all variables, given the evidence, in nats.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        A float, or an array of them for a batch, in which an impossible row is 0.

    Raises:
        InputError: If an argument is invalid.
        ImpossibleEvidenceError: If the evidence has a total weight of 0, and is not a batch.
        SignedWeightsError: If a weight is negative, complex or symbolic.
        RangeError: If an unavoidable log-weight or cost is too large for float64 to resolve others.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> round(nfg.entropy(NFG.from_factors([([[1, 1], [0, 1]], "ab")])), 4)  # ln 3
        1.0986
    """
    query = Query("entropy", evidence, likelihoods, memory)
    entropies = select_checked_engine(graph, query).compute_entropy(query)
    return entropies.item() if query.row_count is None else entropies


def _split_by_factor(graph: NFG, values: Floats) -> list[Floats | None]:
    """Split the last axis of `values`, which is parallel to the tables of `graph`, into tables."""
    (_, starts, stops), batch_shape = graph.tables, list(values.shape[:-1])
    sizes, offsets = graph.sizes[graph.port_variables].tolist(), graph.starts.tolist()
    factors = zip(
        graph.kinds.tolist(), starts.tolist(), stops.tolist(), offsets, offsets[1:], strict=False
    )
    return [
        values[..., start:stop].reshape(batch_shape + sizes[first:last]) if kind == DENSE else None
        for kind, start, stop, first, last in factors
    ]
