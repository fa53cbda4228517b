"""The cost model of a pairwise step. The constants were fitted on one core of an AMD Zen 5."""

import math
from typing import NamedTuple

from nfg.runtime.arrays import Floats
from nfg.runtime.jit import jitable


class Objective(NamedTuple):
    """The coefficients of the cost of a step, in seconds."""

    step: float
    """The fixed overhead of a step."""
    operation: float
    """The cost of one multiply-add."""
    entry: float
    """The cost of writing one entry of the result and reading it later."""
    limit: float
    """The entry count above which a result does not fit in memory and is penalized."""


TIME = Objective(step=4e-8, operation=2.5e-11, entry=6e-10, limit=math.inf)
FLOPS = Objective(step=0.0, operation=TIME.operation, entry=0.0, limit=math.inf)

READ_SECONDS = 3e-10
"""The time to read one entry of an input, which is the same in every order."""

MIN_PARALLEL_SECONDS = 2e-4
"""The predicted time above which a step runs on several threads."""

SLICE_SECONDS = 2e-5
"""The overhead of starting a slice and accumulating its result."""

MAX_COST = 1e280
"""The cost above which an order is abandoned, so that costs cannot overflow."""


@jitable
def compute_step_cost[T: (float, Floats)](objective: Objective, operations: T, entries: T) -> T:
    """Return the cost of a step with `operations` multiply-adds and `entries` result entries.

    The arguments may be arrays with one element per step.
    """
    memory_cost = objective.entry * entries * (1 + 64.0 * (entries > objective.limit))
    return objective.step + objective.operation * operations + memory_cost
