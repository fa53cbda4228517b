"""The backward pass of a sliced contraction. Weights and derivatives are sums over the slices."""

import numpy as np

from nfg.backends.base import BackendInputs
from nfg.execution.compilation import compile_backward
from nfg.execution.contraction import Contraction
from nfg.execution.slicing.jobs import PartialResult
from nfg.execution.slicing.slices import Slicing
from nfg.execution.slicing.sums import SumJob
from nfg.ir.backward import LABEL_WEIGHTS
from nfg.numeric.aliases import Entry
from nfg.numeric.scaled import ScaledArray
from nfg.planning.network import Network
from nfg.runtime.arrays import Array, Ints, compute_offsets


class BackwardSumJob(SumJob):
    """Its total is the output of an unsliced backward pass: Z, and then a range of entries for
    each label or input. `_offsets` start the ranges, and the first slice fills `_first_indices`."""

    def __init__(
        self, unsliced: Contraction, slicing: Slicing, inputs: BackendInputs, target: int
    ) -> None:
        super().__init__(slicing, inputs, compile_backward(slicing.contraction, inputs, target))
        self._target = target
        self.slowdown *= self.executable.steps.estimated_seconds / slicing.contraction.tree.seconds
        network, sliced_network = unsliced.squeezed, slicing.contraction.squeezed
        if target == LABEL_WEIGHTS:
            lengths = network.sizes * _mark_used_labels(network)
            self._offsets = 1 + compute_offsets(lengths)
            is_in_slice = _mark_used_labels(sliced_network).repeat(lengths)
            self._first_indices = 1 + np.flatnonzero(is_in_slice)
            return
        port_strides, lengths = _compute_compact_layout(network)
        self._offsets = 1 + compute_offsets(lengths)
        self._strides = slicing.select_strides(port_strides)
        is_in_slice = np.arange(self._offsets[-1]) > 0
        for tensor, strides in zip(slicing.sliced_inputs, self._strides, strict=True):
            mask = is_in_slice[self._offsets[tensor] : self._offsets[tensor + 1]]
            for position in np.flatnonzero(strides):
                mask.reshape(-1, slicing.sizes[position], strides[position])[:, 1:] = False
        self._first_indices = np.flatnonzero(is_in_slice)
        self._slice_lengths = _compute_compact_layout(sliced_network)[1]

    def describe_job(self) -> tuple[str, list[object]]:
        return "SweepSum", [*super().describe_job()[1], self._target]

    def convert_slice(self, output: ScaledArray, slice_index: int) -> PartialResult:
        """Scatter `output`. The slice's Z is also the weight of the state of each sliced label."""
        slicing, states = self.slicing, self.slicing.compute_states(slice_index)
        if self._target == LABEL_WEIGHTS:
            indices = self._first_indices
            z_indices = np.append(0, self._offsets[slicing.labels] + states)
        else:
            offsets = np.zeros_like(self._slice_lengths)
            offsets[slicing.sliced_inputs] = self._strides @ states
            indices = self._first_indices + offsets.repeat(self._slice_lengths)
            z_indices = np.zeros(1, np.int64)

        def scatter_values(values: Array, zero: Entry) -> Array:
            result = np.full(self._offsets[-1], zero, values.dtype)
            result[indices], result[z_indices] = values[1:], values[0]
            return result

        exponent = np.asarray(output.exponent)
        mantissa = scatter_values(output.mantissa, self.inputs.number_format.zero)
        return [mantissa, scatter_values(exponent, 0) if exponent.ndim else exponent]


def _mark_used_labels(network: Network) -> Array:
    """Return, for each label, whether a tensor of `network` has it."""
    return np.isin(np.arange(len(network.sizes)), network.labels)


def _compute_compact_layout(network: Network) -> tuple[Ints, Ints]:
    """Return the stride of each port and the size of each tensor, in contiguous storage."""
    ranks, strides = np.diff(network.label_offsets), np.ones_like(network.labels)
    lengths = np.ones_like(ranks)
    for axis in range(ranks.max()):
        ports = network.label_offsets[:-1][ranks > axis] + axis
        strides[ports] = lengths[ranks > axis]
        lengths[ranks > axis] *= network.sizes[network.labels[ports]]
    return strides, lengths
