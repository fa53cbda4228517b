"""The search for an order: simplify, run several heuristics, and anneal within a time budget.

The budget is charged with the nominal time of each operation, not the measured time. A seed
therefore gives the same order on every run, unless a slow machine reaches the real deadline first.
"""

import math
import operator
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nfg.errors import TooLargeError
from nfg.planning import geometry
from nfg.planning.bitsets import BitsetLayout
from nfg.planning.cost import MAX_COST, TIME, Objective
from nfg.planning.elimination import eliminate_labels
from nfg.planning.forest import Forest, apply_path
from nfg.planning.network import Network
from nfg.planning.simplify import MAX_CHEAP_OPERATIONS, simplify_forest
from nfg.planning.tree import Tree
from nfg.runtime import clock, jit
from nfg.runtime.arrays import Ints
from nfg.runtime.deadline import get_remaining_seconds
from nfg.runtime.progress import ProgressBar
from nfg.runtime.settings import LONG_RUN_SECONDS
from nfg.runtime.threads import get_thread_count, run_in_parallel

if TYPE_CHECKING:
    from nfg.planning.annealing import Annealer

HEURISTICS = ("greedy", "min-fill", "breadth-first", "smoothed breadth-first", "dissection")

SEARCH_TIME_FRACTION = 0.4
"""The default budget, as a fraction of the predicted single-core time of all expected runs."""
MAX_SEARCH_SECONDS = 60.0
"""The upper limit of the default budget."""
MAX_INFEASIBLE_SEARCH_SECONDS = 2.0
"""The upper limit of the default budget while the best order is infeasible."""
INFEASIBLE_COST_RATIO = 1e4
"""A query whose cost exceeds `max_run_seconds` by this factor gets a quarter of that limit."""
UNSLICED_SEARCH_FRACTION = 0.25
"""The fraction of the budget that is spent before slicing, for an order that needs slicing."""
TIME_LIMIT_FRACTION = 0.4
"""The maximum fraction of a query's remaining time limit that the default budget may use."""
MAX_UNSLICED_ENTRIES = 2.0**36
"""A query that needs more entries than this is assumed to be sliced on any machine."""
MAX_BITSET_WORDS = 1 << 22
"""A core whose label sets need more words than this is not annealed."""


class SearchOptions(NamedTuple):
    """The objective of a search, and the parameters that determine its budget."""

    objective: Objective = TIME
    run_count: float = 1
    """The expected number of contractions that will use the order."""
    is_user_plan: bool = False
    """Whether the plan is returned to the user for reuse, which justifies a minimum budget."""
    seconds: float | None = None
    """The budget, or None to derive it from the predicted cost."""
    seed: int = 0
    max_entries: float = math.inf
    """The number of entries that fit in memory. An order that needs more will be sliced."""
    max_run_seconds: float = math.inf
    """The cost above which a sliced run would raise `TooLargeError`."""
    worker_count: int = 1
    """The number of workers available to a long run."""
    is_order_fixed: bool = False
    """Whether the user supplied the order, so that only the sliced labels may be chosen."""


def find_tree(network: Network, options: SearchOptions) -> Tree:
    """Search for a low-cost contraction tree of the squeezed `network`, as `options` specifies."""
    forest = Forest.from_network(network)
    if not options.is_user_plan or network.tensor_count > 32:
        simplify_forest(forest, MAX_CHEAP_OPERATIONS if options.objective.step else 260.0)
    if forest.count_tensors() < len(forest.tensors):
        core, nodes = forest.extract_core()
        apply_path(forest, nodes[OrderSearch(core, options).find_best_pairs()])
    return Tree.from_forest(network, forest)


class CandidateOrder(NamedTuple):
    """A path in static single assignment (SSA) form, with its cost and largest tensor."""

    cost: float
    max_entries: float
    pairs: Ints
    temperature: float = 0.0
    """The initial temperature of the annealing run that produced it."""
    sliced: Ints = np.empty(0, np.int64)


class OrderSearch:
    """The state of a search on a core, which is a network that has been simplified."""

    def __init__(self, core: Network, options: SearchOptions) -> None:
        self.core, self.options = core, options
        self.rng = np.random.Generator(np.random.SFC64(options.seed))
        timeout = TIME_LIMIT_FRACTION * get_remaining_seconds()
        self.deadline = clock.get_time() + (timeout if options.seconds is None else options.seconds)
        self.work_seconds = 0.0
        self.orders: list[CandidateOrder] = []
        """The four best candidates, in order of increasing cost."""

    @cached_property
    def bitsets(self) -> BitsetLayout:
        """The bit layout of the labels of the core."""
        return BitsetLayout.from_network(self.core)

    @property
    def can_anneal(self) -> bool:
        """Whether the label sets of the core are small enough for annealing."""
        return self.core.tensor_count * len(self.bitsets.weights) <= MAX_BITSET_WORDS

    @property
    def remaining_seconds(self) -> float:
        """The unspent budget. The default budget decreases as the best order improves."""
        options, best = self.options, self.orders[0]
        max_entries = min(
            options.max_entries, math.inf if options.is_user_plan else MAX_UNSLICED_ENTRIES
        )
        fraction = UNSLICED_SEARCH_FRACTION if 1.5 * best.max_entries > max_entries else 1
        timeout = self.deadline - clock.get_time()
        if options.seconds is not None:
            return min(0.88 * fraction * options.seconds - self.work_seconds, 2 * timeout)
        cost = max(best.cost / options.worker_count, min(best.cost, LONG_RUN_SECONDS))
        budget = max(SEARCH_TIME_FRACTION * options.run_count * cost, 2e-3 * options.is_user_plan)
        if self.is_feasible(best):
            max_budget = fraction * MAX_SEARCH_SECONDS
        elif options.is_user_plan or best.cost <= INFEASIBLE_COST_RATIO * options.max_run_seconds:
            max_budget = fraction * MAX_INFEASIBLE_SEARCH_SECONDS
        else:
            max_budget = 0.25 * MAX_INFEASIBLE_SEARCH_SECONDS
        return min(min(fraction * budget, max_budget) - self.work_seconds, timeout)

    def is_feasible(self, order: CandidateOrder) -> bool:
        """Return whether `order` is within the limits on memory and time."""
        fits_in_memory = order.max_entries <= min(self.options.objective.limit, 2.0**32)
        return fits_in_memory and order.cost <= self.options.max_run_seconds

    def find_best_pairs(self) -> Ints:
        """Run the search, and return the best path in SSA form.

        Raises:
            TooLargeError: If the cost of every initial order exceeds `MAX_COST`.
        """
        for heuristic in ("greedy", "breadth-first", "dissection"):
            if order := self.run_heuristic(heuristic, MAX_COST):
                self.add_candidate(order)
                break
        else:
            raise TooLargeError("every order found needs a tensor of more than 2^900 entries")
        is_single_use = not self.options.is_user_plan and self.options.seconds is None
        if self.core.tensor_count == 2 or self.remaining_seconds <= 0:
            return order.pairs
        if is_single_use and not jit.is_active() and self.options.run_count * order.cost < 2e-3:
            return order.pairs
        jit.activate()
        for heuristic in HEURISTICS[1 if self.can_anneal else 2 :]:
            budget = self.remaining_seconds / (8 if heuristic in HEURISTICS[3:] else 1)
            if self.estimate_heuristic_seconds(heuristic) < budget:
                self.add_candidate(self.run_heuristic(heuristic, self.orders[0].cost))
        if self.can_anneal:
            self.anneal_candidates()
        return self.orders[0].pairs

    def add_candidate(self, order: CandidateOrder | None) -> None:
        """Insert `order` in `orders`, unless it is None or has the cost of another candidate."""
        if order and all(order.cost != other.cost for other in self.orders):
            self.orders = sorted([*self.orders, order], key=lambda order: order.cost)[:4]

    def estimate_heuristic_seconds(self, heuristic: str) -> float:
        """Return the nominal time of `run_heuristic` for `heuristic`."""
        seconds = 4e-5 + 5e-7 * len(self.core.labels)
        if heuristic == "min-fill":
            width = min(math.log2(self.orders[0].max_entries), 100)
            return seconds + 3e-9 * len(self.core.sizes) * width**2
        if heuristic == "smoothed breadth-first":
            return 200 * (1e-5 + 8e-9 * len(self.core.labels))
        return seconds * {"greedy": 1, "breadth-first": 0.5, "dissection": 4}[heuristic]

    def run_heuristic(self, heuristic: str, max_cost: float) -> CandidateOrder | None:
        """Return a randomized order from `heuristic`, or None if its cost exceeds `max_cost`."""
        core, rng, forest = self.core, self.rng, Forest.from_network(self.core)
        if not len(core.sizes):
            heuristic = "greedy"
        self.work_seconds += self.estimate_heuristic_seconds(heuristic)
        is_restart = max_cost == MAX_COST and bool(self.orders)
        scores = 1 + rng.random(len(core.sizes)) * (rng.random() if is_restart else 0.02)
        size_exponent = -1.0
        if heuristic == "greedy":
            size_exponent = 1.2 * rng.random() if is_restart else 0.9
        elif heuristic == "min-fill":
            from nfg.planning.min_fill import compute_min_fill_order  # This loads Numba.

            scores = compute_min_fill_order(core, self.bitsets, scores)
        elif heuristic == "dissection":
            imbalance, seed = rng.integers([20, 0], [500, 1 << 30]).tolist()
            scores = geometry.compute_dissection_order(core, imbalance, seed)
        else:
            scores = geometry.compute_breadth_first_order(forest, int(rng.integers(len(scores))))
            if heuristic == "smoothed breadth-first":
                scores = geometry.smooth_order(core, scores, int(rng.integers(20, 380)))
        cost = eliminate_labels(forest, self.options.objective, max_cost, scores, size_exponent)
        if cost == math.inf:
            return None
        return CandidateOrder(cost, forest.tensors["entry_count"].max(), forest.get_pairs())

    def anneal_candidates(self) -> None:
        """Run annealing rounds until the budget is spent."""
        with ProgressBar("planning") as progress:
            while self.run_annealing_round(progress):
                pass

    def run_annealing_round(self, progress: ProgressBar) -> bool:
        """Anneal one order on each thread, or return False if the budget is too small for that.

        Each round is longer than the last. Half of the trials continue from one of the best orders,
        and half restart from a heuristic.
        """
        sweep_seconds = self.core.tensor_count * (1.7e-8 + 6e-10 * len(self.bitsets.weights))
        seconds = max(self.work_seconds / 8, 40 * sweep_seconds)
        seconds = min(seconds, self.remaining_seconds - 1e-4)
        if (sweep_count := int(seconds / sweep_seconds)) < 8:
            return False
        trials = []
        for trial_index in range(min(get_thread_count(), 16) if seconds > 3e-4 else 1):
            trials.append(self._create_trial(trial_index, seconds))
            self.work_seconds += 1e-4 + 4 * sweep_seconds
        fractions = np.linspace(0.0, 1.0, sweep_count)
        schedule = 8.0**-fractions * np.minimum(1.0, 10 - 9.9 * fractions)
        for segment in np.array_split(schedule, 1 + int(seconds / 0.03)):
            jobs = [partial(annealer.anneal_tree, scale * segment) for annealer, scale in trials]
            run_in_parallel(operator.call, jobs)
            self.work_seconds += len(segment) * sweep_seconds
            total_seconds = self.work_seconds + max(self.remaining_seconds, 0)
            progress.report_progress(self.work_seconds / total_seconds)
            if clock.get_time() > self.deadline:
                break
        for annealer, temperature in trials:
            self.add_candidate(self.extract_candidate(annealer, temperature))
        return True

    def _create_trial(self, trial_index: int, seconds: float) -> "tuple[Annealer, float]":
        """Return the annealer and the initial temperature of a trial that will last `seconds`."""
        rng = self.rng
        order = self.orders[int(len(self.orders) * rng.random() ** 2) if trial_index else 0]
        heuristic = HEURISTICS[rng.integers(len(HEURISTICS))]
        temperature = min(max(self.orders[0].temperature, 0.15), 0.8) * 2 ** rng.uniform(-1.5, 1.5)
        if rng.random() < 0.5 and self.estimate_heuristic_seconds(heuristic) < seconds / 2:
            order = self.run_heuristic(heuristic, MAX_COST) or order
            temperature = 1.2 * 16 ** -(rng.random() ** 2)
        return self.create_annealer(order, temperature, int(rng.integers(1 << 62))), temperature

    def create_annealer(self, order: CandidateOrder, temperature: float, seed: int) -> "Annealer":
        """Return an annealer that starts from `order`, for a run that begins at `temperature`."""
        from nfg.planning.annealing import Annealer  # This loads Numba.

        return Annealer(self.core, self.bitsets, self.options.objective, order.pairs, seed)

    def extract_candidate(self, annealer: "Annealer", temperature: float) -> CandidateOrder | None:
        """Return the order that `annealer` reached from `temperature`, or None if it is invalid."""
        return CandidateOrder(
            annealer.cost, annealer.max_entries, annealer.get_pairs(), temperature
        )
