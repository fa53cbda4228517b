"""The CPU back end: Numba kernels on strided buffers, and BLAS."""
