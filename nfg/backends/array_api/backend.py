"""The back end for NumPy, PyTorch, JAX and CuPy: each step is a few calls of the library.

With NumPy it contracts Python objects, and small networks of floats while Numba is not loaded.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nfg.backends.array_api.compiler import ArrayExecutable
from nfg.backends.array_api.formats import (
    ArrayFormat,
    EntryScaledFormat,
    Extremes,
    Kernel,
    TensorScaledFormat,
    find_extremes,
)
from nfg.backends.array_api.runner import ArrayRun
from nfg.backends.base import BackendInputs, CostModel, create_overflow_error
from nfg.ir.steps import StepList
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.semirings import Semiring
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import DType, Ints

MEMORY_FACTOR = 2.5
"""With the products of a step, a library holds this multiple of the peak of the tensors."""
OBJECT_BYTES = 64
"""The memory of an entry that is a small Python object."""
NUMPY_SLOWDOWN, OBJECT_SLOWDOWN = 10, 300
HOST_SLOWDOWN, GPU_SLOWDOWN = 4.0, 0.05
"""The time of PyTorch or JAX relative to the CPU kernels. The second is a bandwidth ratio."""
STEP_SECONDS = 3e-5
"""The overhead of the library calls of one step."""


@dataclass(frozen=True)
class ArrayBackend:
    """The `Backend` that computes with the arrays of `namespace`."""

    namespace: ArrayNamespace

    def iterate_formats(self, tables: Tables, semiring: Semiring) -> Iterator[BackendInputs]:
        values = tables.values
        if values.dtype.names:
            number_format = EntryScaledFormat(self.namespace, semiring, values.dtype[0])
            yield BackendInputs(self, number_format, tables)
            return
        extremes = find_extremes(NUMPY, values, semiring.zero)
        formats = self.iterate_array_formats(values.dtype, semiring, extremes, len(tables.starts))
        yield from (BackendInputs(self, number_format, tables) for number_format in formats)

    def iterate_array_formats(
        self,
        dtype: DType,
        semiring: Semiring,
        extremes: Extremes | None,
        input_count: int,
        requires_gradient: bool = False,
    ) -> Iterator[ArrayFormat]:
        """Yield formats of increasing range for inputs whose `extremes` are None if traced."""
        namespace, kernel = self.namespace, self.get_kernel(semiring)
        precisions = namespace.list_precisions(dtype)
        largest_sum = extremes[1] * input_count if extremes else 0
        for dtype in precisions:
            if semiring.scales and extremes:
                yield TensorScaledFormat(
                    namespace, semiring, dtype, kernel, extremes, requires_gradient
                )
            elif not semiring.scales and largest_sum < float(np.finfo(dtype).max):
                yield ArrayFormat(namespace, semiring, dtype, kernel)
        if semiring.scales:
            yield EntryScaledFormat(namespace, semiring, precisions[-1 if extremes else 0])
        raise create_overflow_error(semiring)

    def get_kernel(self, semiring: Semiring) -> Kernel | None:
        """Return the kernel that computes a large step of `semiring` in one launch, if any."""
        return None

    def get_cost_model(self, number_format: ArrayFormat) -> CostModel:
        dtype, memory_factor = number_format.dtype, MEMORY_FACTOR * number_format.memory_factor
        if dtype.kind == "O":
            entry_bytes = OBJECT_BYTES + number_format.object_bytes
            return CostModel(entry_bytes, memory_factor, OBJECT_SLOWDOWN)
        if self.namespace is NUMPY:
            return CostModel(dtype.itemsize, memory_factor, NUMPY_SLOWDOWN)
        name, free_bytes = self.namespace.name, self.namespace.get_free_bytes()
        slowdown = number_format.slowdown * (GPU_SLOWDOWN if free_bytes else HOST_SLOWDOWN)
        return CostModel(dtype.itemsize, memory_factor, slowdown, STEP_SECONDS, name, free_bytes)

    def get_max_workspace_bytes(self) -> float:
        return math.inf

    def compile_steps(
        self, steps: StepList, input_strides: Ints, number_format: ArrayFormat
    ) -> ArrayExecutable:
        return ArrayExecutable(steps, input_strides, number_format.min_matrix_terms)

    def start_run(self, executable: ArrayExecutable, number_format: ArrayFormat) -> ArrayRun:
        return ArrayRun(executable, number_format)

    def describe_job(
        self, executable: ArrayExecutable, number_format: ArrayFormat
    ) -> tuple[str, list[object]]:
        if self.namespace.name == "numpy":
            return "PortableSum", [number_format.semiring_name]
        names = number_format.checkpoint_name, number_format.semiring_name
        return "_DeviceSum", [*names, number_format.dtype, executable.output_labels]


def create_numpy_inputs(
    tables: Tables, semiring: Semiring, object_bytes: float = 0
) -> BackendInputs:
    """Return `tables` as inputs of unscaled NumPy. Python objects have about `object_bytes`."""
    number_format = ArrayFormat(NUMPY, semiring, tables.values.dtype)
    number_format.object_bytes = object_bytes
    return BackendInputs(ArrayBackend(NUMPY), number_format, tables)
