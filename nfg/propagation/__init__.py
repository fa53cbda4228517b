"""Message passing: exact on trees, approximate on graphs with cycles, and its corrections."""

from nfg.propagation.beliefs import NotConvergedError, Propagation, belief_propagation
from nfg.propagation.gauge import loop_transform
from nfg.propagation.loops import Loop, generalised_loops
from nfg.propagation.reparameterisation import (
    Reparameterised,
    reparameterise,
    reparameterise_tree,
    tree_reparameterisation,
)
from nfg.propagation.series import LoopSeries, loop_series
from nfg.propagation.trees import TreeMessages, tree_messages

__all__ = [
    "Loop",
    "LoopSeries",
    "NotConvergedError",
    "Propagation",
    "Reparameterised",
    "TreeMessages",
    "belief_propagation",
    "generalised_loops",
    "loop_series",
    "loop_transform",
    "reparameterise",
    "reparameterise_tree",
    "tree_messages",
    "tree_reparameterisation",
]
