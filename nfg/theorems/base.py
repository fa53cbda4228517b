"""The graph, random generator and time budget that all theorem checks use."""

import numpy as np

from nfg.engines.base import MemoryLimit
from nfg.errors import TooLargeError
from nfg.inference.prepared import prepare
from nfg.model.graph import NFG, sum_over_half_edges

type CheckOutcome = tuple[bool, float, str]
"""Whether a theorem holds, the error, and a description of the method."""

MAX_CONTRACTION_SECONDS = 5.0
"""A check is skipped if one of its contractions is predicted to take longer."""


class CheckContext:
    """The inputs of the checks. `closed_graph` is `graph` with its half-edges summed."""

    def __init__(self, graph: NFG, seed: int, memory: MemoryLimit) -> None:
        self.graph, self.rng, self.memory = graph, np.random.default_rng(seed), memory
        self.closed_graph = sum_over_half_edges(graph)
        self._errors: dict[NFG, TooLargeError] = {}

    def check_time_budget(self, graph: NFG) -> NFG:
        """Return `graph`, or raise `TooLargeError` if it exceeds `MAX_CONTRACTION_SECONDS`."""
        if graph not in self._errors:
            for seconds in 0, 0.2:
                plan = prepare(graph, seconds=seconds, memory=self.memory).plan
                if plan.predicted_seconds < MAX_CONTRACTION_SECONDS:
                    return graph
            self._errors[graph] = TooLargeError(f"too wide: {plan.operations:.2g} operations")
        raise self._errors[graph]
