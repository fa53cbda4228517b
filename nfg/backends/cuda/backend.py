"""The CUDA back end. Importing this module loads Numba."""

from nfg.backends.array_api.backend import ArrayBackend
from nfg.backends.array_api.formats import Kernel
from nfg.backends.cuda import kernels
from nfg.numeric.semirings import Semiring


class CudaBackend(ArrayBackend):
    """The array back end on a CUDA device, with its own kernel for large steps."""

    def get_kernel(self, semiring: Semiring) -> Kernel | None:
        return kernels.launch_kernel if kernels.is_supported(semiring) else None
