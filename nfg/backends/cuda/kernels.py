"""An operation of the array back end as one CUDA kernel, which Numba compiles.

The kernel reads both operands without copying and writes the result once. As in the CPU kernels,
tables of offsets replace strides, so it needs no transposes and has no limit on axes. An entry of
the result is indexed by a row and a column, which keeps each table near the root of its size.
"""

import functools
from collections.abc import Callable

import numpy as np
from numba import cuda

from nfg.backends.array_api.compiler import Operation
from nfg.backends.array_api.views import split_offsets
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.semirings import Semiring
from nfg.runtime.arrays import Array, DeviceArray, Ints

BLOCK_THREADS = 256
"""Each thread of a block computes one column."""
THREAD_ROWS = 16
"""The rows that one thread computes, unless the blocks of rows would leave `ROW_BLOCK_RANGE`."""
ROW_BLOCK_RANGE = 128, 65535

_OPERATIONS = {
    np.add: lambda x, y: x + y,
    np.multiply: lambda x, y: x * y,
    np.minimum: lambda x, y: x if x < y else y,  # Numba's own `min` does not compile for CUDA.
    np.maximum: lambda x, y: x if x > y else y,
}

_is_available = functools.cache(cuda.is_available)


def is_supported(semiring: Semiring) -> bool:
    """Return whether the kernel has `semiring`, and Numba finds a driver and NVIDIA's compiler."""
    return semiring.add in _OPERATIONS and _is_available()


def define_kernel(semiring: Semiring) -> Callable[..., None]:
    """Return the kernel's Python source. Each table of offsets has a row for each operand."""
    add, multiply = (
        cuda.jit(_OPERATIONS[operation], device=True)
        for operation in (semiring.add, semiring.multiply)
    )

    def contract_pair(
        x: Array, y: Array, result: Array, rows: Ints, columns: Ints, terms: Ints
    ) -> None:
        column, first_row = cuda.grid(2)
        if column >= columns.shape[1]:
            return
        left, right = columns[0, column], columns[1, column]
        for row in range(first_row, rows.shape[1], cuda.gridsize(2)[1]):
            i, j = left + rows[0, row], right + rows[1, row]
            total = multiply(x[i], y[j])
            for term in range(1, terms.shape[1]):
                total = add(total, multiply(x[i + terms[0, term]], y[j + terms[1, term]]))
            result[row * columns.shape[1] + column] = total

    return contract_pair


_compile_kernel = functools.cache(lambda semiring: cuda.jit(define_kernel(semiring)))


def launch_kernel(
    namespace: ArrayNamespace,
    semiring: Semiring,
    operation: Operation,
    x: DeviceArray,
    y: DeviceArray,
) -> DeviceArray:
    """Return the flat result of `operation` on the contiguous arrays `x` and `y`."""
    if namespace not in operation.offset_tables:
        kept, summed = (
            [split_offsets(*operation.get_axes(side, labels)) for side in range(2)]
            for labels in (operation.kept_labels, operation.summed_labels)
        )
        tables = *zip(*kept, strict=True), [np.add.outer(*pair).ravel() for pair in summed]
        operation.offset_tables[namespace] = [namespace.convert_array(np.stack(x)) for x in tables]
    if namespace.name == "torch":  # Its conjugates and negatives may be lazy.
        x, y = (operand.resolve_conj().resolve_neg() for operand in (x, y))
    rows, columns, terms = operation.offset_tables[namespace]
    result = namespace.module.empty(operation.entry_count, dtype=x.dtype, device=x.device)
    device, stream = namespace.get_cuda_stream() or (0, 0)
    row_blocks = int(np.clip(rows.shape[1] // THREAD_ROWS, *ROW_BLOCK_RANGE))
    blocks = -(-columns.shape[1] // BLOCK_THREADS), row_blocks
    with cuda.gpus[device]:
        configuration = blocks, (BLOCK_THREADS, 1), stream and cuda.external_stream(stream)
        _compile_kernel(semiring)[configuration](x, y, result, rows, columns, terms)
    return result
