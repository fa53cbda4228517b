"""The adjustments to a query that state names require, whichever engine answers it."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from nfg.engines.base import RowValue
from nfg.engines.cache import get_or_create
from nfg.lowering.evidence import Evidence, EvidenceLike
from nfg.lowering.histograms import has_density_bins, parse_bins
from nfg.lowering.state_indices import as_state_indices
from nfg.lowering.states import find_ambiguous_variables
from nfg.model.graph import NFG
from nfg.model.visible_graph import get_visible_graph
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import FLOAT_SEMIRINGS, MIN_SUM, Semiring
from nfg.runtime.arrays import DeviceArray, Floats


def build_assignment(
    graph: NFG, names: Sequence[Hashable], states: Iterable[RowValue]
) -> dict[Hashable, RowValue]:
    """Return `states` by variable name, marked as indices where they could be state names."""
    assignment = dict(zip(names, states, strict=True))
    if ambiguous := find_ambiguous_variables(graph):
        for name in ambiguous & assignment.keys():
            assignment[name] = as_state_indices(assignment[name])
    return assignment


def _compute_log_bin_widths(graph: NFG) -> dict[Hashable, Floats]:
    """Return ln(width) of each bin of each continuous variable, then a 0 for `UNOBSERVED`."""
    return {
        variable: np.log([*(high - low for low, high in parse_bins(names)), 1.0])
        for variable, names in graph.states.items()
        if has_density_bins(names)
    }


def compute_log_volume(graph: NFG, evidence: Evidence) -> RowValue:
    """Return the sum of ln(width) over the bins that `evidence` observes."""
    log_widths = get_or_create(graph, _compute_log_bin_widths)
    return sum(
        log_widths[variable][state]
        for index, state in evidence.states.items()
        if (variable := graph.variables[index]) in log_widths
    )


def index_binned_evidence(graph: NFG, evidence: EvidenceLike) -> tuple[EvidenceLike, RowValue]:
    """Return `evidence` with values resolved to bin indices, and the log-volume of those bins."""
    if not get_or_create(graph, _compute_log_bin_widths):
        return evidence, None
    visible = get_visible_graph(graph)
    validated = Evidence.from_arguments(visible, evidence, None)
    indexed = {visible.variables[x]: as_state_indices(y) for x, y in validated.states.items()}
    return indexed, compute_log_volume(visible, validated)


def divide_by_bin_widths(
    mass: DeviceArray, log_volume: RowValue, semiring: Semiring
) -> ContractionResult:
    """Return the density for `mass`, which is an element of `semiring`, in bins of `log_volume`."""
    if log_volume is None or not np.any(log_volume) or semiring not in FLOAT_SEMIRINGS:
        return mass
    if np.ndim(log_volume):  # The axes after that of the rows are half-edges.
        log_volume = log_volume.reshape(-1, *[1] * (len(mass.shape) - 1))
    namespace = ArrayNamespace.from_arrays([mass])
    if semiring.scales and namespace is NUMPY:
        return Scaled.of(mass).times(Scaled.exp(-log_volume)).narrow()
    if namespace is not NUMPY:
        log_volume = namespace.cast_array(np.asarray(log_volume), namespace.get_dtype(mass))
    if semiring.scales:
        return namespace.module.exp(-log_volume) * mass
    density = mass + log_volume if semiring is MIN_SUM else mass - log_volume
    return float(density) if type(mass) is float else density
