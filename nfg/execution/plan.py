"""Plans: a contraction order, its predicted cost, and its application to arrays."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from opt_einsum.paths import PathOptimizer

from nfg.backends.base import CostModel
from nfg.errors import InputError, TooLargeError
from nfg.execution.compilation import estimate_forward
from nfg.execution.contraction import Contraction
from nfg.execution.operands import contract_operands
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.labels import index_labels, index_output_labels, validate_size
from nfg.numeric.semirings import Semiring, find_semiring
from nfg.planning import paths
from nfg.planning.cost import FLOPS, TIME
from nfg.planning.network import Network, squeeze_network
from nfg.planning.search import SearchOptions, find_tree
from nfg.planning.tree import Tree
from nfg.runtime import jit, limits, settings
from nfg.runtime.arrays import DeviceArray, Ints
from nfg.runtime.deadline import enforce_time_limit
from nfg.runtime.display import NotebookDisplayMixin
from nfg.runtime.memory import format_bytes, parse_bytes
from nfg.runtime.threads import get_thread_count

REUSED_PLAN_OPTIONS = 16, True
"""The `run_count` and `is_reused` of a plan that the user keeps."""
MAX_INTERPRETED_PORTS = 160
"""A network with more ports and tensors than this is worth loading Numba for."""

type OptimizeArgument = Any
"""A value of `optimize=`: a name, a path, or an optimizer or tree of opt_einsum or cotengra. Those
libraries are untyped."""
type LabelSizes = Mapping[Any, int]
"""The size of each hashable label. `Mapping` is invariant in its key type."""

_NO_LABELS = np.empty(0, np.int64)


class PlanOptions(NamedTuple):
    """The options that `plan` documents, and the expected use of the plan."""

    optimize: OptimizeArgument = "auto"
    seconds: float | None = None
    minimize: str = "time"
    seed: int = 0
    memory: float | str | None = None
    run_count: float = 1
    is_reused: bool = False
    max_tensor_entries: float = math.inf
    """The limit on one tensor, for an order that cannot be sliced."""

    @property
    def has_path(self) -> bool:
        """Whether `optimize` is an order for specific operands, and not a search method."""
        is_search = isinstance(self.optimize, bool | str) or callable(self.optimize)
        return not is_search or hasattr(self.optimize, "get_path")

    def get_search_options(self, memory_limit: float | None) -> SearchOptions:
        """Validate the options, and return those of the search under `memory_limit` bytes."""
        objectives = {"time": TIME, "flops": FLOPS}
        if self.minimize not in objectives:
            raise InputError(f"minimize must be 'time' or 'flops', got {self.minimize!r}")
        if self.seconds is not None and not 0 <= self.seconds < math.inf:
            raise InputError(f"seconds must be finite and non-negative, got {self.seconds}")
        if self.seed < 0:
            raise InputError(f"seed must be non-negative, got {self.seed}")
        objective, (workers, _, time_limit, _) = objectives[self.minimize], settings.get_settings()
        if self.max_tensor_entries < math.inf:
            objective = objective._replace(entry=TIME.entry, limit=self.max_tensor_entries)
        max_entries = math.inf if memory_limit is None else memory_limit / 8
        worker_count = workers.worker_count if workers else 1
        max_run_seconds = limits.get_time_limit(is_sliced=not self.is_reused)
        max_run_seconds *= max(worker_count, get_thread_count())
        if time_limit is not None and not self.is_reused:
            max_run_seconds /= max(self.run_count, 1)  # The limit is for all rows of a batch.
        is_automatic = isinstance(self.optimize, bool | str) and self.optimize in (0, 1, "auto")
        effort = self.run_count, self.is_reused, self.seconds, self.seed
        return SearchOptions(
            objective, *effort, max_entries, max_run_seconds, worker_count, not is_automatic
        )


def plan_contraction(
    network: Network, options: PlanOptions, observed: Ints = _NO_LABELS
) -> Contraction:
    """Find an order for `network` without its `observed` labels, or follow that of `options`."""
    memory_limit = parse_bytes(options.memory)
    search_options = options.get_search_options(memory_limit)
    if len(network.labels) + network.tensor_count > MAX_INTERPRETED_PORTS:
        jit.activate()
    with jit.measure_interpreted_time():
        squeezed, strides = squeeze_network(network, observed)
        if search_options.is_order_fixed:
            tree = Tree.from_pairs(squeezed, paths.to_pairs(options.optimize, squeezed))
        else:
            tree = find_tree(squeezed, search_options)
    return Contraction(network, squeezed, strides, tree, memory_limit, search_options)


class Plan(NotebookDisplayMixin):
    """An order of pairwise contractions for tensors of fixed shapes.

    `nfg.plan` returns one, and so does `Prepared.plan`.

    Examples:
        >>> chain = nfg.plan(["ij", "jk", "k"], "i", dict.fromkeys("ijk", 10))
        >>> chain.path, chain.largest_tensor
        ([(1, 2), (0, 1)], 10.0)
    """

    def __init__(self, contraction: Contraction, get_name: Callable[[int], Hashable] = int) -> None:
        self._contraction, self._slice_contraction, self._get_name = (
            contraction,
            contraction,
            get_name,
        )
        self._slicing, limit = None, contraction.memory_limit
        is_user_plan = contraction.search_options.is_user_plan
        if is_user_plan and limit is not None and 8 * contraction.peak_entries > limit:
            from nfg.execution.slicing.search import find_slicing

            if not contraction.is_empty:
                estimate = estimate_forward(CostModel(8))
                self._slicing = find_slicing(contraction, estimate, limit, will_run=False)
            self._slice_contraction = self._slicing.contraction if self._slicing else contraction

    @property
    def slices(self) -> int:
        """The number of slices: one for each combination of states of `sliced_labels`."""
        return self._slicing.slice_count if self._slicing else 1

    @property
    def sliced_labels(self) -> tuple[Hashable, ...]:
        """The labels that are fixed to each of their states in turn, to keep within `memory`."""
        return tuple(map(self._get_name, self._slicing.labels.tolist())) if self._slicing else ()

    @property
    def _network(self) -> Network:
        """The operands that the order refers to."""
        return self._contraction.network

    @property
    def _pairs(self) -> Ints:
        return self._slice_contraction.tree.pairs

    @property
    def ssa_path(self) -> list[tuple[int, int]]:
        """The operands of each step. The inputs are numbered from 0, and then each result."""
        return [(left, right) for left, right in self._pairs.tolist()]

    @property
    def path(self) -> list[tuple[int, ...]]:
        """The order as NumPy, opt_einsum and cotengra take it for `optimize=`."""
        return [*paths.to_path(self._pairs)] or [(0,)]

    @property
    def operations(self) -> float:
        """The multiply-adds: for each step, the product of the sizes of all its labels.

        An input is first summed over the labels that only it has, at one operation per entry. Each
        step counts once per slice.
        """
        return self.slices * float(self._slice_contraction.tree.total_operations)

    @property
    def largest_tensor(self) -> float:
        """The number of entries of the largest result of a step."""
        return float(self._slice_contraction.tree.max_entries)

    @property
    def peak_memory(self) -> float:
        """The peak memory in bytes for float64, with the result and without the inputs."""
        result_entries = math.prod(self._contraction.shape) if self._slicing else 0
        return 8.0 * float(self._slice_contraction.peak_entries + result_entries)

    @property
    def predicted_seconds(self) -> float:
        """A rough estimate of the time of one run in float64, on all threads of this process."""
        if self._slicing:
            return self._slicing.predict_seconds(get_thread_count())
        return self._slice_contraction.tree.estimate_parallel_seconds(get_thread_count())

    @enforce_time_limit
    def contract(
        self, arrays: Iterable[ArrayLike | DeviceArray], semiring: str | Semiring = "sum-product"
    ) -> ContractionResult:
        """Contract arrays in this order.

        Args:
            arrays: An array for each input, with the planned shape.
            semiring: A `Semiring` or its name.

        Returns:
            The value, with an axis for each output label, of the types that `nfg.contract` returns.

        Raises:
            InputError: If an array has another shape, or an entry that is not in `semiring`.
            TooLargeError: If the run exceeds the memory limit even when sliced, or the time limit.
            RangeError: If a sum of log-weights or costs overflows.
        """
        return contract_operands(self._contraction, tuple(arrays), find_semiring(semiring))[0]

    def __repr__(self) -> str:
        return (
            f"<Plan: {self._contraction.network.tensor_count:,} tensors, "
            f"{self.operations:.3g} operations, {format_bytes(self.peak_memory)}>"
        )

    def __str__(self) -> str:
        tree, tensor_count = self._slice_contraction.tree, self._contraction.network.tensor_count
        lines = [
            f"tensors         {tensor_count:,}",
            f"operations      {_format_with_log(self.operations)}",
            f"largest tensor  {_format_with_log(self.largest_tensor)}",
            f"peak memory     {format_bytes(self.peak_memory)}",
            *[f"slices          {_format_with_log(self.slices)}"] * (self.slices > 1),
            f"predicted time  {self.predicted_seconds:.2g} s",
        ]
        if tensor_count > 1:
            lines += ["", f"{'costliest steps':<26}{'operations':>10}{'entries':>10}"]
        for step in np.argsort(-tree.operation_counts, kind="stable")[:5]:
            name = "{}, {} -> {}".format(*tree.pairs[step], tensor_count + step)
            lines.append(
                f"{name:<26}{tree.operation_counts[step]:>10.3g}{tree.entry_counts[step]:>10.3g}"
            )
        return "\n".join(lines)


def _format_with_log(amount: float) -> str:
    return f"{amount:.3g} (2^{math.log2(amount):.1f})"


class PlanStructure(NamedTuple):
    """What drawing or exporting a plan needs beyond its public attributes."""

    network: Network
    """The operands that `Plan.ssa_path` refers to."""
    tree: Tree
    """The steps of one slice, with their costs."""
    sliced_labels: Ints


def get_plan_structure(plan: Plan) -> PlanStructure:
    """Return the network, the tree and the sliced label indices of `plan`."""
    sliced_labels = plan._slicing.labels if plan._slicing else _NO_LABELS
    return PlanStructure(plan._network, plan._slice_contraction.tree, sliced_labels)


def build_network(
    inputs: Iterable[Iterable[Hashable]], output: Iterable[Hashable], sizes: LabelSizes
) -> Network:
    """Return the network of a contraction, with indices for labels. No `inputs` mean a scalar."""
    scopes = [tuple(labels) for labels in inputs] or [()]
    label_indices, offsets, labels = index_labels(scopes, (), "input {}".format)
    for label in label_indices:
        if label not in sizes:
            raise InputError(f"no size is given for the label {label!r}")
    label_sizes = np.array([validate_size(x, sizes[x]) for x in label_indices], np.int64)
    output_labels = index_output_labels(output, label_indices, "output label")
    return Network(offsets, labels, label_sizes, output_labels)


@enforce_time_limit
def plan(
    inputs: Iterable[Iterable[Hashable]],
    output: Iterable[Hashable],
    sizes: LabelSizes,
    seconds: float | None = None,
    minimize: Literal["time", "flops"] = "time",
    *,
    seed: int = 0,
    optimize: OptimizeArgument = "auto",
    memory: float | str | None = None,
) -> Plan:
    """Find an order in which to contract tensors, from their labels and sizes alone.

    Args:
        inputs: The labels of each tensor. Any number of tensors may have the same label.
        output: The labels of the result. All others are summed.
        sizes: The size of each label.
        seconds: The search time. By default it grows with the predicted time of a run.
        minimize: The predicted "time", including memory traffic, or the number of "flops".
        seed: The same seed gives the same plan on the same number of threads.
        optimize: "auto" for this search; or a path, an optimizer or an optimizer's name from
            opt_einsum; or a path, an optimizer or a tree from cotengra.
        memory: The limit for running the plan, in bytes or as text such as "2GB". The plan is
            sliced to fit. By default it is unsliced, and a run slices it if the system needs that.

    Returns:
        The order and its predicted costs.

    Raises:
        InputError: If a label has no valid size, or an option or the given path is invalid.
        TooLargeError: If no slices fit in `memory`, or the search exceeds the time limit.

    Examples:
        >>> chain = plan(["ij", "jk", "k"], "i", {"i": 100, "j": 100, "k": 100})
        >>> chain.ssa_path, chain.operations
        ([(2, 1), (3, 0)], 20000.0)
        >>> print(chain.contract([np.eye(100), np.eye(100), np.arange(100.0)])[:3])
        [0. 1. 2.]
    """
    options = PlanOptions(optimize, seconds, minimize, seed, memory, *REUSED_PLAN_OPTIONS)
    scopes = [tuple(labels) for labels in inputs]
    contraction = plan_contraction(build_network(scopes, output, sizes), options)
    if memory is None:
        return Plan(contraction)
    return Plan(contraction, list(dict.fromkeys(chain.from_iterable(scopes))).__getitem__)


class Optimizer(PathOptimizer):
    """The planner, as a value for `optimize=` in opt_einsum, cotengra and quimb.

    Args:
        seconds: The search time, as for `plan`.
        minimize: The predicted "time", or the number of "flops".
        seed: The seed of the search.

    Examples:
        >>> import opt_einsum
        >>> a = np.ones((4, 4))
        >>> print(opt_einsum.contract("ab,bc,ca->", a, a, a, optimize=Optimizer()))
        64.0
    """

    def __init__(
        self,
        seconds: float | None = None,
        minimize: Literal["time", "flops"] = "time",
        *,
        seed: int = 0,
    ) -> None:
        self._options = PlanOptions("auto", seconds, minimize, seed, None, *REUSED_PLAN_OPTIONS)

    @enforce_time_limit
    def __call__(
        self,
        inputs: Sequence[Iterable[Hashable]],
        output: Iterable[Hashable],
        size_dict: Mapping[Hashable, int],
        memory_limit: int | None = None,
    ) -> list[tuple[int, ...]]:
        """Return a path in which no intermediate tensor has more than `memory_limit` entries."""
        network = build_network([sorted(labels, key=repr) for labels in inputs], output, size_dict)
        max_entries = math.inf if memory_limit is None or memory_limit < 0 else float(memory_limit)
        contraction = plan_contraction(
            network, self._options._replace(max_tensor_entries=max_entries)
        )
        if (largest := contraction.tree.entry_counts[:-1].max(initial=0)) > max_entries:
            raise TooLargeError(
                f"the best order found has a tensor of {largest:.4g} entries, "
                f"and memory_limit is {memory_limit}"
            )
        return Plan(contraction).path
