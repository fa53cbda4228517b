"""The choice of a back end. Each is imported on first use, since two of them load Numba."""

import functools
from typing import TYPE_CHECKING

from nfg.backends.array_api.backend import ArrayBackend
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.tables import Tables
from nfg.runtime import settings

if TYPE_CHECKING:
    from nfg.backends.cpu.backend import CpuBackend


def select_backend(tables: Tables) -> "CpuBackend | ArrayBackend":
    """Return the back end of the current device, unless `tables` hold Python objects."""
    device = settings.get_settings().device
    if device and tables.values.dtype != object:
        return get_array_backend(device)
    return get_cpu_backend()


@functools.cache
def get_cpu_backend() -> "CpuBackend":
    """Return the back end of the Numba kernels."""
    from nfg.backends.cpu.backend import CPU

    return CPU


def get_array_backend(namespace: ArrayNamespace) -> ArrayBackend:
    """Return the back end that computes on the device of `namespace`."""
    if not namespace.get_cuda_stream():
        return ArrayBackend(namespace)
    from nfg.backends.cuda.backend import CudaBackend

    return CudaBackend(namespace)
