"""Samples and best configurations of a contraction, sliced if necessary, on any back end."""

import contextlib
import itertools

import numpy as np

from nfg.backends.base import BackendInputs
from nfg.execution import visits
from nfg.execution.backward import run_backward
from nfg.execution.contraction import Contraction
from nfg.execution.slicing.selection import select_backward_slicing
from nfg.ir.backward import TRACEBACK
from nfg.numeric.semirings import MAX_SUM, Semiring
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Array, Floats, Ints


def sample_states(
    contraction: Contraction, tables: Tables, semiring: Semiring, uniform_samples: Floats
) -> tuple[Array, Array, Ints]:
    """Return, for each row of the batch: the result, whether it is nonzero, and sampled states.

    `uniform_samples` and the states have a row for each label, and a column for each draw from
    each row of the batch. Labels that no tensor has stay undecided.
    """

    def sample_in_format(inputs: BackendInputs) -> tuple[Array, Array, Ints]:
        if slicing := select_backward_slicing(contraction, inputs, TRACEBACK):
            from nfg.execution.slicing.traceback import sample_sliced

            result, states = sample_sliced(slicing, inputs, uniform_samples)
        else:
            result, states = visits.sample_unsliced(contraction, inputs, uniform_samples)
        return result, result != inputs.number_format.zero, states

    return run_backward(sample_in_format, contraction, tables, semiring)


def find_best_states(contraction: Contraction, tables: Tables) -> tuple[Floats, Ints, Floats]:
    """Return, for each row of the batch: the largest log-weight, its states, and a lower bound on
    its lead over the next best configuration."""

    def find_in_format(inputs: BackendInputs) -> tuple[Floats, Ints, Floats]:
        if slicing := select_backward_slicing(contraction, inputs, TRACEBACK):
            from nfg.execution.slicing.traceback import sample_sliced

            fractions = np.ones((len(contraction.network.sizes), 1))
            return *sample_sliced(slicing, inputs, fractions), np.zeros(1)
        return visits.find_best_unsliced(contraction, inputs)

    return run_backward(find_in_format, contraction, tables, MAX_SUM)


def find_top_states(
    contraction: Contraction, tables: Tables, configuration_count: int, extra_count: int = 0
) -> list[tuple[float, Ints]]:
    """Return the log-weight and the states of the best possible configurations.

    After `configuration_count` of them come `extra_count` more, which reveal a tie with the last.
    """

    def find_in_format(inputs: BackendInputs) -> list[tuple[float, Ints]]:
        if slicing := select_backward_slicing(contraction, inputs, TRACEBACK):
            from nfg.execution.slicing.traceback import find_top_sliced

            return find_top_sliced(slicing, inputs, configuration_count, extra_count)
        with contextlib.closing(visits.iterate_ranked_states(contraction, inputs)) as ranked:
            return list(itertools.islice(ranked, configuration_count + extra_count))

    return run_backward(find_in_format, contraction, tables, MAX_SUM)
