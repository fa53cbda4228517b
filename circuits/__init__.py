"""Arithmetic circuits, their properties, and their six semantics.

To query a circuit, turn it into a graph with `bridges.to_nfg`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
