"""Bayesian and Markov networks of pgmpy and pyAgrum. Neither library has to be imported."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from bridges.exchange.operands import make_unique_strings
from nfg import NFG, InputError
from nfg.model.algebra import Factors
from nfg.runtime import memory
from nfg.runtime.arrays import Floats

type PgmpyObject = Any
"""A model or a factor of pgmpy, which is optional and is never imported."""
type PyagrumObject = Any
"""A model or a tensor of pyAgrum, which is optional and is never imported."""


def from_pgmpy(model: PgmpyObject) -> NFG:
    """Convert a pgmpy model to a graph.

    Args:
        model: A discrete Bayesian network, Markov network, factor graph or junction tree. Factors
            that list a variable's states in different orders are aligned by name.

    Returns:
        A graph with the model's state names as strings, unless they are 0, 1, 2 and so on.

    Raises:
        InputError: `model` is not a discrete model, lacks a table, or has inconsistent states.

    Examples:
        >>> from pgmpy.models import DiscreteBayesianNetwork  # doctest: +SKIP
        >>> graph = from_pgmpy(DiscreteBayesianNetwork.load("asia.bif"))  # doctest: +SKIP
    """
    states: dict[Hashable, list[Hashable]] = {}
    factors: Factors = []
    for factor in _list_pgmpy_factors(model):
        table = np.asarray(factor.values)
        for axis, name in enumerate(factor.variables):
            state_names = list(factor.state_names[name])
            if state_names != (first_names := states.setdefault(name, state_names)):
                if set(state_names) != set(first_names):
                    raise InputError(
                        f"{name!r} has the states {first_names}, and also {state_names}"
                    )
                table = table.take([state_names.index(state) for state in first_names], axis)
        factors.append((table, factor.variables))
    named_states = {x: make_unique_strings(state_names) for x, state_names in states.items()}
    named_states = {
        x: state_names
        for x, state_names in named_states.items()
        if state_names != [*map(str, range(len(state_names)))]
    }
    sizes = {name: len(state_names) for name, state_names in states.items()}
    return NFG.from_factors(factors, sizes=sizes, states=named_states, entries="weights")


def _list_pgmpy_factors(model: PgmpyObject) -> list[PgmpyObject]:
    if hasattr(model, "cpds"):
        factors, covered = model.cpds, {cpd.variable for cpd in model.cpds}
    elif hasattr(model, "get_factors"):
        factors = model.get_factors()
        covered = {*factors, *(name for factor in factors for name in factor.variables)}
    else:
        raise InputError(f"model must be a pgmpy model, got {type(model).__name__}")
    if not all(hasattr(factor, "state_names") and hasattr(factor, "values") for factor in factors):
        raise InputError(f"model must be discrete, got {type(model).__name__}")
    for node in () if hasattr(model, "clique_beliefs") else model.nodes:
        if node not in covered:
            raise InputError(f"the model has no table for {node!r}")
    return factors


def from_pyagrum(model: PyagrumObject) -> NFG:
    """Convert a pyAgrum model to a graph.

    Args:
        model: A `BayesNet` or a `MarkovRandomField`.

    Returns:
        A graph whose state names are the labels of the model's variables.

    Raises:
        InputError: `model` has another type.
        TooLargeError: The table of an aggregator or a noisy gate exceeds the memory limit.

    Examples:
        >>> import pyagrum
        >>> from_pyagrum(pyagrum.fastBN("rain{no|yes}->lawn")).states["rain"]
        ('no', 'yes')
    """
    if hasattr(model, "cpt") and not hasattr(model, "utility"):
        tensors = [model.cpt(node) for node in sorted(model.nodes())]
    elif hasattr(model, "smallestFactorFromNode"):
        tensors = [model.factor(scope) for scope in model.factors()]
    else:
        kind = type(model).__name__
        raise InputError(f"model must be a pyAgrum BayesNet or MarkovRandomField, got {kind}")
    variables = map(model.variable, sorted(model.nodes()))
    return NFG.from_factors(
        [(_tabulate_tensor(tensor), tensor.names[::-1]) for tensor in tensors],
        states={variable.name(): variable.labels() for variable in variables},
        entries="weights",
    )


def _tabulate_tensor(tensor: PyagrumObject) -> Floats:
    """Return the entries of a pyAgrum tensor, with its last variable on the first axis.

    Aggregators and noisy gates compute their entries on demand, and their `toarray` reads memory
    that does not hold them. A copy into a new tensor evaluates each entry.
    """
    variables = tensor.variablesSequence()
    memory.check_memory(24.0 * math.prod(variable.domainSize() for variable in variables), None)
    dense = type(tensor)()
    for variable in variables:
        dense.add(variable)
    dense.fillWith(tensor)
    return np.array(dense.toarray(), np.float64)
