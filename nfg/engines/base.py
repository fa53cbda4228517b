"""The interface between the public queries and the engines that answer them.

A public query creates a `Query`, has `selection.select_engine` choose an `Engine`, calls one of its
primitives, and converts the result. Primitives take and return variables as indices into
`Engine.graph`.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from nfg.errors import ImpossibleEvidenceError, TooLargeError
from nfg.lowering.entries import EntryConverter
from nfg.lowering.evidence import (
    Evidence,
    EvidenceBlocks,
    EvidenceLike,
    validate_uniform_evidence,
)
from nfg.model.graph import NFG
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import LOG, POLYNOMIAL, SUM_PRODUCT, Semiring
from nfg.runtime.arrays import Array, Floats, Ints
from nfg.runtime.memory import compute_memory_budget, format_bytes

if TYPE_CHECKING:
    from nfg.execution.plan import PlanOptions

type MemoryLimit = float | str | None
"""A number of bytes, text such as "2GB", or None for the memory that the system has available."""

type RowValue = Any
"""A value, or an array with one for each row of a batch. Only the contents of the evidence and the
library of the tables determine which, so a union would force every caller to narrow it."""

type RankedStates = list[tuple[float, Ints]]
"""The log-weight and the states of each of some configurations, from the best. Exact log-weights
above 2^53 are integers or fractions."""

_SUM_QUERIES = {"log_partition", "prepare", "factor_marginals", "gradient", "weight_enumerator"}


class Configuration(NamedTuple):
    """A state for each variable, and the weight of those states.

    For a batch, each state and the log-weight are arrays with an entry for each row.

    Attributes:
        assignment: The state index of each variable, by name. It can be passed as `evidence`.
        log_weight: The natural logarithm of the product of the factors at those states.

    Examples:
        >>> best = nfg.best_configuration(NFG.from_factors([([2, 0.5], "a")], entries="costs"))
        >>> best.assignment, best.log_weight, best.cost
        ({'a': 1}, -0.5, 0.5)
    """

    assignment: dict[Hashable, RowValue]
    log_weight: RowValue

    @property
    def weight(self) -> Floats | Scaled:
        """The product of the factors, not divided by Z; a `Scaled` if float64 cannot hold it."""
        return Scaled.exp(self.log_weight).narrow()

    @property
    def cost(self) -> float | Array:
        """The negated log-weight, which is the sum of the entries if they are costs."""
        return 0 - self.log_weight


class Query:
    """The arguments that all public queries share, as the user passed them.

    An engine validates the evidence on demand, since some have a faster path for plain rows.

    Attributes:
        name: The name of the public function.
        row_count: The batch size, or None for a single row. Validation sets it.
    """

    row_count: int | None = None
    _validated: tuple[NFG, Evidence] | None = None
    _has_evidence = False

    def __init__(
        self,
        name: str,
        evidence: EvidenceLike,
        likelihoods: EvidenceLike,
        memory: MemoryLimit,
        semiring: Semiring = SUM_PRODUCT,
    ) -> None:
        self.name, self.evidence, self.likelihoods = name, evidence, likelihoods
        self.memory, self.semiring = memory, semiring

    @property
    def is_plain_sum(self) -> bool:
        """Whether the result is the same whether or not auxiliary variables are summed first."""
        if self.name != "contract":
            return self.name in _SUM_QUERIES
        return self.semiring in (SUM_PRODUCT, LOG) or self.has_discrete_semiring

    @property
    def has_discrete_semiring(self) -> bool:
        """Whether the semiring is that of residues or of polynomials."""
        return self.semiring.name in ("modular", POLYNOMIAL.name)

    def validate_evidence(self, graph: NFG) -> Evidence:
        """Return the evidence and the likelihoods, indexed by the variables of `graph`."""
        if self._validated is None or self._validated[0] is not graph:
            evidence = Evidence.from_arguments(graph, self.evidence, self.likelihoods)
            self._validated, self.row_count = (graph, evidence), evidence.row_count
            self._has_evidence = bool(evidence.states or evidence.likelihoods)
        return self._validated[1]

    def validate_blocks(self, graph: NFG) -> tuple[EvidenceBlocks, EvidenceBlocks]:
        """Return the states and the likelihoods in blocks that each cover many variables."""
        if blocks := validate_uniform_evidence(graph, self.evidence, self.likelihoods):
            states, likelihoods, self.row_count = blocks
            self._has_evidence = bool(states or likelihoods)
            return states, likelihoods
        evidence = self.validate_evidence(graph)
        return (
            [([index], np.asarray(state)) for index, state in evidence.states.items()],
            [([index], np.atleast_2d(vector).T[None]) for index, vector in evidence.likelihoods],
        )

    def check_possible(self, is_possible: Array) -> None:
        """Raise `ImpossibleEvidenceError` for an impossible row, unless it is part of a batch."""
        if self.row_count is None and not is_possible.all():
            raise ImpossibleEvidenceError(
                "the evidence is impossible: what agrees with it has a total weight of 0"
                if self._has_evidence
                else "the model is contradictory: its total weight is 0"
            )

    def drop_row_axis(self, values: Array | Scaled | Sequence[object]) -> RowValue:
        """Return `values` for a batch, and its only row otherwise."""
        return values[0] if self.row_count is None else values


class StateLayout(NamedTuple):
    """The position of each variable's states along an axis that concatenates them."""

    slices: list[slice]
    common_size: int
    """The size of every variable if the slices are equally long and consecutive, or else 0."""

    @classmethod
    def from_offsets(cls, starts: list[int], stops: list[int]) -> Self:
        """Return the layout in which variable i has the states from `starts[i]` to `stops[i]`."""
        sizes = set(map(operator.sub, stops, starts))
        is_regular = len(sizes) == 1 and starts == [0, *stops[:-1]]
        return cls(list(map(slice, starts, stops)), sizes.pop() if is_regular else 0)


class Engine(ABC):
    """An algorithm that answers queries on one graph.

    A subclass overrides the primitives of the queries that `supports_query` accepts. Unless stated
    otherwise, a primitive's result has a leading axis of rows, of length 1 if there is no batch.
    Those that need a distribution call `Query.check_possible`. In a batch, they give an impossible
    row the probability 0 and the state -1.
    """

    @property
    @abstractmethod
    def graph(self) -> NFG:
        """The graph whose variables evidence refers to and results report."""

    @abstractmethod
    def supports_query(self, query: Query) -> bool:
        """Return whether this engine can answer `query`."""

    @abstractmethod
    def predict_seconds(self, query: Query) -> float:
        """Return a rough estimate of the run time of `query`."""

    def prepare_evidence(self, observed: Sequence[int], options: "PlanOptions") -> "Engine":
        """Return an engine that keeps its plans for evidence on the `observed` variables."""
        return self

    def compute_partition(self, query: Query) -> ContractionResult:
        """Return Z in `query.semiring`, as `nfg.contract` does."""
        raise NotImplementedError

    def compute_log_partition(self, query: Query) -> ContractionResult:
        """Return ln Z, as `nfg.log_partition` does."""
        raise NotImplementedError

    def compute_marginals(self, query: Query) -> tuple[Floats, StateLayout]:
        """Return the probability of each state, with a column for each row; and their layout."""
        raise NotImplementedError

    def compute_joint_weights(self, query: Query, variables: list[int]) -> Floats:
        """Return weights proportional to the joint probabilities of `variables`, in each row."""
        raise NotImplementedError

    def compute_gradient(self, query: Query, *, is_by_logarithm: bool) -> tuple[Floats, NFG]:
        """Return the derivative of ln |Z| by each table entry; and the graph that has the tables.

        If `is_by_logarithm`, it is by each entry's log-weight, which gives factor marginals.
        """
        raise NotImplementedError

    def compute_entropy(self, query: Query) -> Floats:
        """Return the joint entropy of all variables."""
        raise NotImplementedError

    def find_best_states(self, query: Query, variables: list[int] | None) -> tuple[Array, Ints]:
        """Return the best log-weights; and the states of `variables`, by variable and row.

        All other variables are summed. None stands for all variables.
        """
        raise NotImplementedError

    def find_top_states(
        self, query: Query, variables: list[int] | None, max_count: int
    ) -> list[RankedStates]:
        """Return up to `max_count` best configurations of `variables`, for each row."""
        raise NotImplementedError

    def sample_states(self, query: Query, sample_count: int, rng: np.random.Generator) -> Ints:
        """Return exact samples, by variable, sample and row."""
        raise NotImplementedError

    def count_models(
        self, query: Query, variables: list[int] | None, *, is_weighted: bool
    ) -> Array | Scaled:
        """Return the number of configurations of `variables` that have a possible completion."""
        raise NotImplementedError

    def count_optima(self, query: Query) -> Array:
        """Return the number of best configurations."""
        raise NotImplementedError

    def contract_polynomials(
        self, query: Query, converter: EntryConverter, vectors: list[tuple[int, Array]]
    ) -> Array:
        """Return Z of the tables that `converter` gives, times `vectors` on some variables."""
        raise NotImplementedError


def limit_result_count(
    max_count: int, item_bytes: int, count_configurations: Callable[[], int]
) -> int:
    """Return how many of the `max_count` best configurations to list, at `item_bytes` each.

    Raises:
        TooLargeError: If the model has more of them than fit in memory.
    """
    available_bytes = compute_memory_budget(float(min(max_count * item_bytes, 2**100)), None)
    if max_count * item_bytes > available_bytes:
        max_count = min(max_count, count_configurations())
    if max_count * item_bytes > available_bytes:
        raise TooLargeError(
            f"count is too large: at most {int(available_bytes // item_bytes):,} of the best "
            f"configurations fit in the {format_bytes(available_bytes)} of memory that is available"
        )
    return max_count
