from .factors import Determinantal, Layered, Sparse
from .measures import expectation, kl_divergence, product

__all__ = ["Determinantal", "Layered", "Sparse", "expectation", "kl_divergence", "product"]
