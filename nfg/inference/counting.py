"""Exact counts: of models, of optima, and of configurations by their energy or weight.

These queries sum over the half-edges.
"""

import functools
import math
from collections.abc import Hashable, Iterable

import numpy as np

from nfg.engines.base import MemoryLimit, Query, RowValue
from nfg.errors import InputError
from nfg.inference.dispatch import evaluate_weight_enumerator, select_checked_engine
from nfg.inference.prepared import Model, select_model_engine
from nfg.lowering.entries import EntryConverter, convert_to_semiring
from nfg.lowering.evidence import EvidenceLike, get_variable_indices
from nfg.model.graph import NFG
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.semirings import MIN_SUM, Semiring
from nfg.runtime.arrays import Array, make_object_array
from nfg.runtime.deadline import enforce_time_limit


@enforce_time_limit
def count_models(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    onto: Iterable[Hashable] | None = None,
    weighted: bool = False,
    memory: MemoryLimit = None,
) -> int | ContractionResult:
    """Return the number of configurations whose weight is not zero.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        onto: Count the configurations of these variables that the others can complete. By default
            they are the graph's `projection`, or else all its variables.
        weighted: Weigh each configuration by the product of the factors that have only variables
            of `onto`. Those factors must hold weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        A Python integer, or an array of them for a batch. With `weighted`, a number as from
        `nfg.contract`.

    Raises:
        InputError: If an argument is invalid.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> clauses = [(nfg.Clause([1, 1]), "ab"), (nfg.Clause([0, 1]), "bc")]
        >>> graph = NFG.from_factors([*clauses, ([2, 3], "a")])
        >>> nfg.count_models(graph), nfg.count_models(graph, onto="a")
        (4, 2)
        >>> nfg.count_models(graph, onto="a", weighted=True)
        5
    """
    query = Query("count_models", evidence, None, memory)
    engine = select_checked_engine(graph, query, uses_weights=weighted)
    onto = engine.graph.projection if onto is None else onto
    variables = None if onto is None else get_variable_indices(engine.graph, onto)
    if variables is not None and len(variables) == len(engine.graph.sizes):
        variables = None
    counts = engine.count_models(query, variables, is_weighted=weighted)
    if isinstance(counts, np.ndarray) and counts.dtype == np.int64:
        counts = counts.astype(
            object
        )  # Python integers cannot overflow in the caller's arithmetic.
    return query.drop_row_axis(counts)


@enforce_time_limit
def count_optima(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> int | Array:
    """Return the number of configurations of the greatest weight, or the least cost.

    Integers and fractions are compared exactly. With floats, two configurations tie if they differ
    by no more than the rounding errors of the entries that they do not share.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        A Python integer, which is 0 if no configuration has any weight, or an array of them for a
        batch.

    Raises:
        InputError: If an argument is invalid.
        SignedWeightsError: If a weight is negative, complex or symbolic.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> frustrated = [([[1, 0], [0, 1]], pair) for pair in ("ab", "bc", "ca")]
        >>> nfg.count_optima(NFG.from_factors(frustrated, entries="costs"))
        6
    """
    query = Query("count_optima", evidence, likelihoods, memory)
    return query.drop_row_axis(select_checked_engine(graph, query).count_optima(query))


@enforce_time_limit
def density_of_states(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    step: float = 1,
    degree: int | None = None,
    memory: MemoryLimit = None,
) -> Polynomial | Array:
    """Return the number of configurations of each cost.

    Tables are costs unless the graph declares otherwise.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        step: The unit of cost. Every cost must be an integer multiple of it.
        degree: The highest power to compute. Omitting the higher ones can be much faster.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        The `Polynomial` in which the coefficient of x^k counts the configurations whose cost is k
        times `step`, or an array of them for a batch.

    Raises:
        InputError: If an argument is invalid, or a cost is not an integer multiple of `step`.
        SignedWeightsError: If a weight is negative, complex or symbolic.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> bond = [[-1, 1], [1, -1]]
        >>> ring = NFG.from_factors((bond, (i, (i + 1) % 4)) for i in range(4))
        >>> print(nfg.density_of_states(ring))
        2x^-4 + 12 + 2x^4
    """
    if not 0 < step < math.inf:
        raise InputError(f"step must be positive and finite, not {step}")
    query = Query("density_of_states", evidence, None, memory)
    engine = select_checked_engine(graph, query)
    converter = EntryConverter(
        engine.graph.entries or "costs",
        Semiring.polynomials(degree),
        functools.partial(_convert_to_monomials, step),
    )
    return query.drop_row_axis(engine.contract_polynomials(query, converter, []))


def _convert_to_monomials(step: float, graph: NFG, converter: EntryConverter) -> Array:
    """Return x to the power of each cost divided by `step`."""
    costs = convert_to_semiring(graph, converter._replace(semiring=MIN_SUM))
    distinct_costs, indices = np.unique(costs, return_inverse=True)
    monomials, is_fractional = [], []
    for cost in distinct_costs.tolist():
        power = cost if step == 1 else cost / step
        monomials.append(Polynomial({} if cost == math.inf else {round(power): 1}))
        is_fractional.append(
            cost < math.inf and abs(power - round(power)) > 1e-13 * abs(power) + 1e-12
        )
    reason = f"and its cost is not an integer multiple of step={step}"
    graph.tables.raise_if_any(np.array(is_fractional, bool)[indices], reason, graph.describe)
    return make_object_array(monomials)[indices]


@enforce_time_limit
def weight_enumerator(
    graph: Model,
    variables: Iterable[Hashable] | None = None,
    evidence: EvidenceLike = None,
    *,
    degree: int | None = None,
    memory: MemoryLimit = None,
) -> Polynomial | Array:
    """Return the total weight of the configurations of each Hamming weight.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        variables: The names of the variables whose nonzero states are counted. By default, all.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        degree: The highest power to compute. Omitting the higher ones can be much faster.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        The `Polynomial` in which the coefficient of x^k is the total weight of the configurations
        in which k of `variables` are not in their first state, or an array of them for a batch.

    Raises:
        InputError: If an argument is invalid.
        RangeError: If a log-weight or cost stands for a weight outside the range of float64.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        The independent sets of a 5-cycle:

        >>> cycle = NFG.from_factors(([[1, 1], [1, 0]], (i, (i + 1) % 5)) for i in range(5))
        >>> print(nfg.weight_enumerator(cycle))
        1 + 5x + 5x^2
    """
    semiring = Semiring.polynomials(degree)

    def enumerate_weights(names: list[Hashable], model: Model, evidence: EvidenceLike) -> RowValue:
        query = Query("weight_enumerator", evidence, None, memory)
        engine, x = select_model_engine(model, query), Polynomial([0, 1])
        sizes, indices = engine.graph.sizes, get_variable_indices(engine.graph, names)
        vectors = [(i, make_object_array(x if y else 1 for y in range(sizes[i]))) for i in indices]
        converter = EntryConverter.for_contraction(engine.graph, semiring)
        return query.drop_row_axis(engine.contract_polynomials(query, converter, vectors))

    query = Query("weight_enumerator", evidence, None, memory)
    return evaluate_weight_enumerator(graph, variables, query, enumerate_weights)
