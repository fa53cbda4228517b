"""A contraction cut into slices that fit in memory.

A sliced label is like an observed one: it has size 1, and its state offsets the start of each
table that has it. One slice is therefore an ordinary contraction, for any semiring and any query.
"""

import math

import numpy as np

from nfg.backends.base import BackendInputs, CostModel
from nfg.execution.contraction import Contraction
from nfg.numeric.tables import Tables
from nfg.planning.cost import SLICE_SECONDS
from nfg.planning.network import slice_network
from nfg.planning.tree import Tree
from nfg.runtime import limits, settings
from nfg.runtime.arrays import Array, Ints
from nfg.runtime.threads import get_thread_count


class Slicing:
    """The slices of `unsliced` along `labels`. The labels of the output vary slowest.

    `contraction` contracts any one slice, in the order `pairs`. Each block of `block_size`
    consecutive slices adds up to one part of the result.
    """

    def __init__(
        self, unsliced: Contraction, labels: Ints, pairs: Ints, memory_limit: float
    ) -> None:
        network, is_output = unsliced.squeezed, np.isin(labels, unsliced.network.output)
        self.labels = labels = labels[np.argsort(~is_output, kind="stable")]
        self.sizes: list[int] = network.sizes[labels].tolist()
        self.slice_count = math.prod(self.sizes)
        self.block_size = math.prod(self.sizes[is_output.sum() :])
        self.shape, self.memory_limit = unsliced.shape, memory_limit
        self.unsliced_bytes, self.spare_bytes = math.inf, 0.0
        """The memory of an unsliced run, and what a slice leaves unused. The search sets them."""
        self.search_key = ""
        """A digest of the arguments of the search that found these slices."""
        squeezed, is_kept = slice_network(network, labels)
        tree, strides = Tree.from_pairs(squeezed, pairs), unsliced.strides[is_kept]
        unsqueezed = unsliced.network._replace(sizes=squeezed.sizes)
        self.contraction = Contraction(unsqueezed, squeezed, strides, tree, memory_limit)

        label_positions = np.full(len(network.sizes), -1)
        label_positions[labels] = np.arange(len(labels))
        self._output_positions: list[int] = label_positions[network.output].tolist()
        port_tensors = np.arange(network.tensor_count).repeat(np.diff(network.label_offsets))
        self.sliced_inputs, rows = np.unique(port_tensors[~is_kept], return_inverse=True)
        """The inputs that have a sliced label."""
        self._sliced_ports = rows, label_positions[network.labels[~is_kept]], ~is_kept
        self._sliced_strides = self.select_strides(unsliced.strides)

    def select_strides(self, port_strides: Ints) -> Ints:
        """Return the stride of each sliced label in each of `sliced_inputs`."""
        rows, columns, is_sliced = self._sliced_ports
        strides = np.zeros((len(self.sliced_inputs), len(self.labels)), np.int64)
        strides[rows, columns] = port_strides[is_sliced]
        return strides

    def compute_states(self, slice_index: int) -> Ints:
        """Return the state of each sliced label. `slice_index` may exceed 64 bits."""
        states = []
        for size in reversed(self.sizes):
            slice_index, state = divmod(slice_index, size)
            states.append(state)
        return np.array(states[::-1], np.int64)

    def compute_offsets(self, slice_index: int) -> Ints:
        """Return the offset of the slice `slice_index` in each input."""
        offsets = np.zeros(self.contraction.network.tensor_count, np.int64)
        offsets[self.sliced_inputs] = self._sliced_strides @ self.compute_states(slice_index)
        return offsets

    def slice_tables(self, tables: Tables, slice_index: int) -> Tables:
        """Return the `tables` of the slice `slice_index`."""
        return tables._replace(starts=tables.starts + self.compute_offsets(slice_index))

    def slice_inputs(self, inputs: BackendInputs, slice_index: int) -> BackendInputs:
        """Return the `inputs` of the slice `slice_index`."""
        return inputs._replace(tables=self.slice_tables(inputs.tables, slice_index))

    def compute_output_index(self, slice_index: int) -> tuple[slice, ...]:
        """Return the index of the part of the result that the slice `slice_index` adds to."""
        states = self.compute_states(slice_index).tolist()
        positions = self._output_positions
        return tuple(slice(None) if x < 0 else slice(states[x], states[x] + 1) for x in positions)

    def get_slowdown(self, cost_model: CostModel) -> float:
        """Return the slowdown of one slice under `cost_model`, with its overhead for each step."""
        tree = self.contraction.tree
        return cost_model.slowdown + cost_model.step_seconds * len(tree.pairs) / tree.seconds

    def predict_seconds(self, thread_count: int) -> float:
        """Return the time of all slices in float64, one after another on `thread_count` threads."""
        seconds = self.contraction.tree.estimate_parallel_seconds(thread_count)
        return self.slice_count * (seconds + SLICE_SECONDS)

    def check_time(self, slice_count: float) -> None:
        """Raise `TooLargeError` if `slice_count` float64 slices would exceed the time limit."""
        if workers := settings.get_settings().workers:
            seconds = self.predict_seconds(1) / workers.worker_count
        else:
            seconds = self.predict_seconds(get_thread_count())
        is_too_large = self.unsliced_bytes > self.memory_limit
        memory = (self.unsliced_bytes, self.memory_limit) if is_too_large else None
        limits.check_time_limit(seconds * slice_count / self.slice_count, memory)

    def list_identity(self) -> list[Array]:
        """Return the arrays that determine the steps of each slice."""
        contraction = self.contraction
        order = contraction.strides, contraction.tree.pairs
        return [*contraction.squeezed, *order, self.labels, self._sliced_strides]
