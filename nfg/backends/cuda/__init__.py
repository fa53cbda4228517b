"""CUDA kernels for large steps."""
