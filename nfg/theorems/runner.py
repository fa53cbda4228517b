"""The list of theorems, and the function that checks them all."""

from typing import NamedTuple

from nfg.engines.base import MemoryLimit
from nfg.errors import NFGError
from nfg.inference.dispatch import get_inlined_graph
from nfg.model.graph import NFG
from nfg.model.visibility import reveal_auxiliaries
from nfg.theorems.base import CheckContext
from nfg.theorems.dualities import DualityChecks
from nfg.theorems.message_passing import MessagePassingChecks


class Check(NamedTuple):
    """The outcome for one theorem.

    Attributes:
        name: The name of the theorem.
        passed: Whether it holds, or None if it was skipped.
        error: The relative error, or None if it was skipped.
        note: The method of the check, or the reason for skipping it.

    Examples:
        >>> check_theorems(NFG.from_factors([([1, 2], "a")]))[0]
        Check(name='normal form', passed=True, error=0.0, note='exact, modulo a 44-bit prime')
    """

    name: str
    passed: bool | None
    error: float | None
    note: str


def check_theorems(graph: NFG, *, seed: int = 0, memory: MemoryLimit = None) -> list[Check]:
    """Check each theorem that applies to `graph`, on random edges and matrices.

    Args:
        graph: The graph to check.
        seed: The seed of the random choices.
        memory: The memory limit of each contraction, in bytes or as text such as "2GB".

    Returns:
        One outcome for each theorem. A theorem that does not apply, or whose check would be too
        slow, is marked as skipped.

    Raises:
        InputError: `graph` is not a graph.

    Examples:
        >>> ring = NFG.from_factors(([[2.0, 1], [1, 3]], (i, (i + 1) % 4)) for i in range(4))
        >>> [check.name for check in check_theorems(ring) if not check.passed]
        ['MacWilliams identity', 'past-future rule']
    """
    context = CheckContext(reveal_auxiliaries(get_inlined_graph(graph)), seed, memory)
    dualities, messages = DualityChecks(context), MessagePassingChecks(context)
    theorems = {
        "normal form": dualities.check_normal_form,
        "holographic transform": dualities.check_holographic_transform,
        "generalised Holant theorem": dualities.check_holant_theorem,
        "Fourier duality": dualities.check_fourier_duality,
        "MacWilliams identity": dualities.check_macwilliams_identity,
        "Legendre weak duality": dualities.check_legendre_duality,
        "reparameterisation bound": dualities.check_reparameterisation_bound,
        "past-future rule": messages.check_past_future_rule,
        "tree reparameterisation": messages.check_tree_reparameterisation,
        "fixed points of tree reparameterisation": messages.check_fixed_points,
        "loop transform": messages.check_loop_transform,
        "loop series": messages.check_loop_series,
        "cluster expansion": messages.check_cluster_expansion,
    }
    checks = []
    for name, check_theorem in theorems.items():
        try:
            checks.append(Check(name, *check_theorem()))
        except NFGError as error:
            checks.append(Check(name, None, None, str(error)))
    return checks
