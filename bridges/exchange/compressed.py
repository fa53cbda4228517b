"""Approximate contraction, for graphs whose treewidth is too large for exact contraction."""

import cmath
import contextlib
import math
from dataclasses import dataclass

import numpy as np

from bridges.exchange.boundary import MIN_RELATIVE_ENTRY, BoundaryState, partition_into_layers
from bridges.exchange.core import CoreNetwork
from bridges.exchange.operands import Operands
from bridges.internals import Evidence, EvidenceLike
from nfg import (
    NFG,
    InputError,
    RangeError,
    Scaled,
    TooLargeError,
    UndefinedError,
    contract,
    resources,
)
from nfg.inference.dispatch import get_inlined_graph
from nfg.inference.prepared import Model
from nfg.model.graph import sum_over_half_edges
from nfg.runtime.arrays import Array
from nfg.runtime.deadline import enforce_time_limit
from nfg.runtime.memory import parse_bytes
from nfg.runtime.progress import ProgressBar

TOLERANCE = 1e-6
"""The maximum change in ln Z from clamping tiny entries."""
CONFIRMATION_SECONDS = 10.0
"""The time limit of the exact contraction that checks a Z of 0."""


@dataclass(frozen=True, repr=False)
class Approximation:
    """The result of `contract_compressed`: approximations of Z at two bond limits.

    Attributes:
        z: The approximation at `bond`.
        bond: The higher bond limit.
        coarse_z: The approximation at `coarse_bond`.
        coarse_bond: The lower bond limit.

    Examples:
        >>> result = bridges.contract_compressed(NFG.from_factors([([1, 3], "a")]), bond=4)
        >>> float(result.z), result.coarse_bond, result.change
        (4.0, 2, 0.0)
    """

    z: Scaled
    bond: int
    coarse_z: Scaled
    coarse_bond: int

    @property
    def log_z(self) -> float:
        """The natural logarithm. If Z is negative or complex, this raises `UndefinedError`."""
        if self.z and abs(self.z.phase - 1) > 1e-9:
            raise UndefinedError(f"the approximate Z = {self.z} has no real logarithm; use its z")
        return float(self.z.log_abs())

    @property
    def change(self) -> float:
        """The distance between the complex logarithms of `z` and `coarse_z`. It is no error bound.

        It is infinite if either is 0, since truncation may have caused that.
        """
        return _compute_log_distance(self.z, self.coarse_z)

    def __repr__(self) -> str:
        return (
            f"<Approximation: Z is about {self.z} at bond {self.bond}; "
            f"ln Z changed by {self.change:.2g} from bond {self.coarse_bond}>"
        )


@enforce_time_limit
def contract_compressed(
    graph: Model,
    bond: int,
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    coarse_bond: int | None = None,
    memory: float | str | None = None,
) -> Approximation:
    """Approximate Z, summed over the half-edges, with a boundary matrix product state.

    The time is proportional to the number of sites of a lattice, and to the cube of `bond`.

    Args:
        graph: A graph or a prepared graph.
        bond: The maximum number of singular values to keep across any cut of the boundary.
        evidence: One row of observed states, as for `nfg.contract`.
        likelihoods: One row of soft evidence, as for `nfg.contract`.
        coarse_bond: A lower limit to compare with. The default is half of `bond`.
        memory: The memory limit, in bytes or as a string such as "2GB".

    Returns:
        The approximations at both bond limits.

    Raises:
        InputError: A bond limit or the evidence is invalid, or the evidence is a batch.
        RangeError: Z depends on states whose weights differ by a factor of over 1e140.
        UndefinedError: The result is 0 after truncation, and exact contraction does not confirm it.
        TooLargeError: The memory limit or the time limit is exceeded.

    Examples:
        >>> result = contract_compressed(nfg.lattices.ising(nfg.lattices.grid(12, 12), 0.4), bond=8)
        >>> round(result.log_z, 4), result.change < 1e-3
        (123.8387, True)
    """
    _check_bonds(bond, coarse_bond)
    coarse_bond = coarse_bond or bond // 2
    graph, memory_limit = get_inlined_graph(graph), parse_bytes(memory)
    operands = Operands.from_graph(graph)
    _apply_evidence(operands, Evidence.from_arguments(graph, evidence, likelihoods))
    if not all(operands.sizes):
        return Approximation(Scaled.of(0.0), bond, Scaled.of(0.0), coarse_bond)
    core = CoreNetwork(operands)
    layers = partition_into_layers(core.tensors, len(operands.sizes))

    def run_sweep(max_bond: int, *, round_up: bool) -> BoundaryState:
        boundary = BoundaryState(layers, max_bond, memory_limit, round_up=round_up)
        with ProgressBar(f"compressing to bond {max_bond}") as progress:
            for layer_index, layer in enumerate(layers):
                boundary.absorb_layer(layer)
                progress.report_progress(layer_index / len(layers))
        return boundary

    coarse, fine = run_sweep(coarse_bond, round_up=False), run_sweep(bond, round_up=False)
    if fine.has_clamped:
        upper_z = run_sweep(bond, round_up=True).value
        if (upper_z or fine.value) and _compute_log_distance(upper_z, fine.value) > TOLERANCE:
            raise RangeError(
                f"Z depends on states whose weights differ by over {1 / MIN_RELATIVE_ENTRY:.0e}, "
                "which compressed contraction cannot represent; "
                "use exact contraction or belief propagation"
            )
    if fine.has_truncated and core.scale and not fine.value:
        _confirm_zero(graph, bond, evidence=evidence, likelihoods=likelihoods, memory=memory)
    z, coarse_z = (boundary.value.times(core.scale) for boundary in (fine, coarse))
    return Approximation(z, bond, coarse_z, coarse_bond)


def _confirm_zero(
    graph: NFG,
    bond: int,
    evidence: EvidenceLike,
    likelihoods: EvidenceLike,
    memory: float | str | None,
) -> None:
    """Raise `UndefinedError` unless a time-limited exact contraction gives Z = 0."""
    with contextlib.suppress(TooLargeError), resources(time_limit=CONFIRMATION_SECONDS):
        graph = sum_over_half_edges(graph)
        if not Scaled.of(
            contract(graph, evidence=evidence, likelihoods=likelihoods, memory=memory)
        ):
            return
    raise UndefinedError(
        f"compressed contraction with bond={bond} gives Z = 0, which truncation may have caused; "
        "use a larger bond, or exact contraction"
    )


def _compute_log_distance(first: Scaled, second: Scaled) -> float:
    """Return the distance between the complex logarithms of `first` and `second`."""
    if not (first and second):
        return math.inf
    shift = (first.exponent - second.exponent) * math.log(2)
    return float(abs(cmath.log(first.mantissa / second.mantissa) + shift))


def _check_bonds(bond: int, coarse: int | None) -> None:
    if not isinstance(bond, int | np.integer) or bond < 2:
        raise InputError(f"bond must be an integer of at least 2, got {bond!r}")
    if coarse is not None and not (isinstance(coarse, int | np.integer) and 0 < coarse < bond):
        raise InputError(f"coarse_bond must be an integer from 1 to {bond - 1}, got {coarse!r}")


def _apply_evidence(operands: Operands, evidence: Evidence) -> None:
    if evidence.row_count is not None:
        raise InputError(f"evidence must be one row, not a batch; got {evidence.row_count:,} rows")
    masks: dict[int, Array] = {}
    for variable, state in evidence.states.items():
        label = operands.labels[variable]
        masks[label] = masks.get(label, True) & (np.arange(operands.sizes[label]) == state)
    for index, labels in enumerate(operands.inputs):  # Excluded states must not set the scale.
        for axis, label in enumerate(labels):
            if label in masks:
                shape = [-1] + [1] * (len(labels) - axis - 1)
                operands.arrays[index] = operands.arrays[index] * masks[label].reshape(shape)
    for label, mask in masks.items():
        operands.add_tensor(mask, [label])
    for variable, weights in evidence.likelihoods:
        operands.add_tensor(weights, [operands.labels[variable]])
