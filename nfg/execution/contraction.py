"""A planned contraction: a network, its tree, and the caches of what is compiled from them."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from nfg.backends.array_api.backend import MEMORY_FACTOR
from nfg.backends.base import Executable
from nfg.errors import RangeError
from nfg.numeric.aliases import Entry
from nfg.planning.network import Network, squeeze_network
from nfg.planning.search import SearchOptions
from nfg.planning.tree import Tree
from nfg.runtime import jit, memory, settings
from nfg.runtime.arrays import Array, Floats, Ints, make_filled_array

MAX_NUMPY_OPERATIONS = 1 << 22
"""A contraction with more operations than this is worth loading Numba for."""
MAX_LOG_MAGNITUDE = 1e7
"""A sum with a larger log-weight keeps fewer than nine digits of the other weights."""

_DEFAULT_SEARCH_OPTIONS = SearchOptions()


class Contraction:
    """A network with its tree, for any values in any semiring. Threads may share it.

    `network` has a label for every axis of every table, and its output may repeat a label.
    `squeezed` and `strides` are the results of `squeeze_network`, and `tree` is for `squeezed`. A
    run that exceeds `memory_limit` bytes is sliced, by a search with `search_options`.
    """

    def __init__(
        self,
        network: Network,
        squeezed: Network,
        strides: Ints,
        tree: Tree,
        memory_limit: float | None,
        search_options: SearchOptions = _DEFAULT_SEARCH_OPTIONS,
    ) -> None:
        self.network, self.squeezed, self.strides, self.tree = network, squeezed, strides, tree
        self.memory_limit, self.search_options = memory_limit, search_options
        self.shape: list[int] = network.sizes[network.output].tolist()
        self.is_empty = not network.sizes.all()
        self.executables: dict[Hashable, Executable] = {}
        self.slicings: dict[tuple[str, int], Any] = {}
        """Each `Slicing` that was found. That class holds a contraction, and is defined later."""
        self._output_labels: list[int] = network.output.tolist()

    def with_network(self, network: Network) -> "Contraction":
        """Return the same order on another `network` with as many tensors."""
        squeezed, strides = squeeze_network(network, np.empty(0, np.int64))
        tree = Tree.from_pairs(squeezed, self.tree.pairs)
        return Contraction(network, squeezed, strides, tree, self.memory_limit, self.search_options)

    @cached_property
    def input_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each input."""
        sizes = self.network.sizes.tolist()
        return [tuple(sizes[x] for x in labels) for labels in self.network.list_tensor_labels()]

    @cached_property
    def peak_entries(self) -> float:
        """The peak number of entries of an unsliced run, with the result and without the inputs."""
        return self.tree.peak_entries + (math.prod(self.shape) if self._is_diagonal else 0)

    @cached_property
    def _is_diagonal(self) -> bool:
        return len(set(self._output_labels)) < len(self._output_labels)

    @property
    def needs_jit(self) -> bool:
        """Whether the CPU kernels are loaded, or would save more time than loading them takes."""
        is_large = self.tree.total_operations > MAX_NUMPY_OPERATIONS
        return jit.is_active() or is_large or not self.can_run_in_numpy(8)

    def can_run_in_numpy(self, entry_bytes: float) -> bool:
        """Return whether NumPy can contract entries of `entry_bytes` without slicing."""
        required_bytes = MEMORY_FACTOR * entry_bytes * self.peak_entries
        budget = memory.compute_memory_budget(required_bytes, self.memory_limit)
        return required_bytes <= budget and not self.get_worker_count()

    def allows_threads(self) -> bool:
        """Return whether several runs may overlap, on threads that lack the current settings."""
        has_device = settings.get_settings().device is not None
        return self.memory_limit is None and not self.get_worker_count() and not has_device

    def get_worker_count(self) -> int:
        """Return the number of workers to slice for, even if it fits. A checkpoint counts as 1."""
        if self.tree.seconds < settings.LONG_RUN_SECONDS:
            return 0
        workers, checkpoint, _, _ = settings.get_settings()
        return workers.worker_count if workers else int(checkpoint is not None)

    def arrange_output(self, flat: Array, zero: Entry, labels: list[int]) -> Array:
        """Return `flat`, whose `labels` are listed from the outermost, with the output's axes."""
        if labels == self._output_labels or flat.size == 1:
            return flat.reshape(self.shape)[()]
        sizes = dict(zip(self._output_labels, self.shape, strict=True))
        labels = labels + [label for label in sizes if sizes[label] == 1]
        result = flat.reshape([sizes[label] for label in labels])
        axes = [labels.index(label) for label in self._output_labels]
        if not self._is_diagonal:
            return result.transpose(axes)
        full = make_filled_array(self.shape, zero, result.dtype)
        grid = np.indices(result.shape, sparse=True)
        full[tuple(grid[axis] for axis in axes)] = result
        return full


def check_log_precision(log_weights: Floats) -> None:
    """Raise `RangeError` if a sum with one of `log_weights` would round away the other weights."""
    largest = np.max(abs(log_weights), where=log_weights > -math.inf, initial=0)
    if largest > MAX_LOG_MAGNITUDE:
        raise RangeError(
            f"a log-weight or cost of magnitude {largest:.3g} exceeds the float64 precision limit "
            f"{MAX_LOG_MAGNITUDE:g}; subtract a constant from its table"
        )
