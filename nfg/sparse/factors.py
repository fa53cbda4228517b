"""The public implicit factors."""

from nfg.lowering.factors.determinantal import Determinantal
from nfg.lowering.factors.sparse import Layered, Sparse

__all__ = ["Determinantal", "Layered", "Sparse"]
