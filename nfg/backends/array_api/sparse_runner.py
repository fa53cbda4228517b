"""Evaluation of a sparse program in PyTorch, JAX or CuPy, with support for autodiff.

No array is modified in place. The nodes of one layer whose term counts are within a factor of two
form a block, which takes a few operations on a dense array of shape (terms, nodes, batch rows).
"""

import itertools
import math
import weakref
from typing import NamedTuple

import numpy as np

from nfg.backends.array_api.formats import ArrayFormat, EntryScaledFormat, Tensor
from nfg.ir.sparse_program import SparseProgram
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.logarithms import compute_logarithms
from nfg.numeric.scaled import Scaled, ScaledArray
from nfg.numeric.semirings import LOG, SUM_PRODUCT
from nfg.runtime.arrays import Array, DeviceArray, DType, Ints, compute_offsets
from nfg.runtime.deadline import check_deadline

MAX_CHUNK_TERMS = 1 << 26
"""The approximate number of terms times batch rows in one chunk."""
CONSTANT_ZERO_EXPONENT = -(1 << 28)
"""Less than the exponent of any other value, and safe to add in the int32 of JAX."""


class _Gather(NamedTuple):
    """The location of some nodes in the results of earlier layers."""

    sources: list[tuple[int, DeviceArray]]
    """The depth of each layer, and the indices to read from it."""
    permutation: DeviceArray
    """Restores the order of the nodes after the concatenation."""


class _PaddedBlock(NamedTuple):
    """Indices of shape (terms, nodes) into the weights and into the gathered operands."""

    terms: DeviceArray
    left: DeviceArray
    right: DeviceArray | None
    """None if every term is linear."""


class _LayerSchedule:
    """The blocks of a program, with their indices on a device."""

    def __init__(self, program: SparseProgram, namespace: ArrayNamespace) -> None:
        self._namespace = namespace
        self._depths = np.zeros(program.node_count, np.int64)
        self._indices_in_layer = np.arange(program.node_count)
        self._layers: list[tuple[_Gather, list[_PaddedBlock]]] = []
        term_counts, (_, left, right, _) = np.diff(program.starts), program.terms
        for depth, (nodes, terms, _) in enumerate(program.layers, 1):
            operands = np.union1d(left[terms], right[terms])
            size_classes = np.frexp(term_counts[nodes] - 1)[1]
            order = size_classes.argsort(kind="stable")
            groups = np.split(nodes[order], np.flatnonzero(np.diff(size_classes[order])) + 1)
            blocks = [self._plan_block(program, group, operands) for group in groups]
            self._layers.append((self._plan_gather(operands), blocks))
            self._depths[nodes], self._indices_in_layer[nodes[order]] = depth, np.arange(len(nodes))
        self._outputs = self._plan_gather(program.outputs)

    def _convert_indices(self, indices: Ints) -> DeviceArray:
        return indices if self._namespace.name == "jax" else self._namespace.convert_array(indices)

    def _plan_block(self, program: SparseProgram, nodes: Ints, operands: Ints) -> _PaddedBlock:
        """Pad the terms of `nodes` to one length, with the weight index -1."""
        starts, stops = program.starts[nodes], program.starts[nodes + 1]
        padded = starts + np.arange((stops - starts).max())[:, None]
        terms = np.minimum(padded, stops - 1)
        left, right = program.terms.left[terms], program.terms.right[terms]
        return _PaddedBlock(
            self._convert_indices(np.where(padded < stops, padded, -1)),
            self._convert_indices(operands.searchsorted(left)),
            self._convert_indices(operands.searchsorted(right)) if right.any() else None,
        )

    def _plan_gather(self, nodes: Ints) -> _Gather:
        order = self._depths[nodes].argsort(kind="stable")
        depths, node_counts = np.unique(self._depths[nodes], return_counts=True)
        indices = self._indices_in_layer[nodes[order]]
        ranges = itertools.pairwise(compute_offsets(node_counts))
        sources = [
            (int(depth), self._convert_indices(indices[start:stop]))
            for depth, (start, stop) in zip(depths, ranges, strict=True)
        ]
        return _Gather(sources, self._convert_indices(order.argsort()))

    def run_layers(self, weights: Tensor, inputs: Tensor, number_format: ArrayFormat) -> Tensor:
        """Return the outputs. `weights` ends with a zero for padding, and `inputs[0]` is one."""
        layer_values = [inputs]

        def gather_nodes(gather: _Gather) -> Tensor:
            values = [layer_values[depth][indices] for depth, indices in gather.sources]
            return number_format.concatenate_tensors(values)[gather.permutation]

        for gather, blocks in self._layers:
            check_deadline()
            operands, sums = gather_nodes(gather), []
            for terms, left, right in blocks:
                products = number_format.multiply_tensors(operands[left], weights[terms][..., None])
                if right is not None:
                    products = number_format.multiply_tensors(products, operands[right])
                sums.append(number_format.reduce_terms(products))
            layer_values.append(number_format.concatenate_tensors(sums))
        return gather_nodes(self._outputs)


_SCHEDULES = weakref.WeakKeyDictionary[SparseProgram, dict[ArrayNamespace, _LayerSchedule]]()


def _run_in_chunks(
    program: SparseProgram, weights: Tensor, inputs: Tensor, number_format: ArrayFormat
) -> list[Tensor]:
    """Return the outputs for consecutive ranges of the columns of `inputs`."""
    schedules, namespace = _SCHEDULES.setdefault(program, {}), number_format.namespace
    if namespace not in schedules:
        schedules[namespace] = _LayerSchedule(program, namespace)
    width = 1 + int(MAX_CHUNK_TERMS / number_format.memory_factor) // len(program.terms.targets)
    return [
        schedules[namespace].run_layers(weights, inputs[:, start : start + width], number_format)
        for start in range(0, max(inputs.shape[1], 1), width)
    ]


def compute_log_outputs(
    program: SparseProgram,
    log_weights: DeviceArray,
    log_inputs: DeviceArray,
    namespace: ArrayNamespace,
) -> DeviceArray:
    """Return the logarithm of each output of `program`, for each column of `log_inputs`."""
    module = namespace.module
    number_format = ArrayFormat(namespace, LOG, namespace.get_dtype(log_inputs))
    weights = module.concat([log_weights, module.full_like(log_weights[:1], -math.inf)])
    inputs = module.concat([module.zeros_like(log_inputs[:1]), log_inputs])
    return module.concat(_run_in_chunks(program, weights, inputs, number_format), axis=1)


class _ClampedExponentFormat(EntryScaledFormat):
    """A format whose products have exponents of at least `CONSTANT_ZERO_EXPONENT`."""

    def multiply_tensors(self, left: ScaledArray, right: ScaledArray) -> ScaledArray:
        exponent = (left.exponent + right.exponent).clip(CONSTANT_ZERO_EXPONENT)
        return ScaledArray(left.mantissa * right.mantissa, exponent)


def convert_constants(namespace: ArrayNamespace, values: Array, dtype: DType) -> ScaledArray:
    """Convert NumPy `values` of any magnitude to mantissas and exponents in `namespace`."""
    scaled = Scaled.of(values)
    exponent = np.where(scaled.mantissa == 0, CONSTANT_ZERO_EXPONENT, scaled.exponent)
    return ScaledArray(
        namespace.cast_array(scaled.mantissa, dtype), namespace.cast_array(exponent, np.int64)
    )


def compute_scaled_outputs(
    program: SparseProgram, weights: ScaledArray, inputs: ScaledArray, namespace: ArrayNamespace
) -> ScaledArray:
    """Return the outputs of `program` as mantissas and exponents.

    This is slower than `compute_log_outputs`, but is differentiable at a weight or an input of 0.
    """
    dtype = namespace.get_dtype(inputs.mantissa)
    number_format = _ClampedExponentFormat(namespace, SUM_PRODUCT, dtype)
    zero = convert_constants(namespace, np.zeros(1), dtype)
    ones = convert_constants(namespace, np.ones((1, inputs.shape[1])), dtype)
    weights = number_format.concatenate_tensors([weights, zero])
    inputs = number_format.concatenate_tensors([ones, inputs])
    chunks = _run_in_chunks(program, weights, inputs, number_format)
    return number_format.concatenate_tensors(chunks, 1)


def run_on_device(
    device: ArrayNamespace, program: SparseProgram, inputs: Array
) -> tuple[Array, Array]:
    """Return the outputs for NumPy `inputs`, and a binary exponent for each column."""
    log_weights = device.convert_array(compute_logarithms(program.terms.weights))
    log_inputs = device.compute_log(device.cast_array(inputs, float))
    logs = compute_log_outputs(program, log_weights, log_inputs, device)
    maxima = device.module.max(logs, axis=0).nan_to_num(neginf=0)
    return device.to_numpy((logs - maxima).exp()), device.to_numpy(maxima) / math.log(2)
