"""The back end for NumPy, PyTorch, JAX and CuPy arrays."""
