"""Contraction in two stages, for reductions that do not commute.

Marginal MAP sums over the inner variables and then maximizes over the outer ones. A projected count
tests whether the inner variables have a solution, and then counts over the outer ones. Each
connected component of the inner variables is contracted to one table on its boundary, the outer
variables that are adjacent to it.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from nfg.execution.contraction import Contraction
from nfg.execution.evaluate import evaluate_contraction
from nfg.execution.plan import PlanOptions, plan_contraction
from nfg.lowering.dense import LoweredNetwork
from nfg.numeric.aliases import Entry
from nfg.numeric.semirings import BOOLEAN, LOG, MAX_SUM, Semiring
from nfg.numeric.tables import Tables
from nfg.planning.network import Network, find_components
from nfg.runtime import memory
from nfg.runtime.arrays import Array, Ints, compute_offsets, concatenate_ranges


class TwoStageNetwork:
    """The planned inner components of a lowered network, and the outer `network` that remains."""

    def __init__(
        self, lowered: LoweredNetwork, outer_variables: frozenset[int], options: PlanOptions
    ) -> None:
        _, _, sizes, output = lowered.squeezed
        is_outer = _find_outer_labels(lowered, outer_variables)
        self._outer_tensors, components = _group_tensors(lowered.squeezed, ~is_outer)

        is_observed = np.isin(np.arange(len(sizes)), lowered.hard_labels)
        is_boundary = is_outer & (sizes > 1) & ~is_observed
        networks = [_select_tensors(lowered.network, tensors) for tensors in components]
        boundaries = [np.unique(x.labels[is_boundary[x.labels]]) for x in networks]
        entry_count = sum(2.0 ** min(np.log2(sizes[x]).sum(), 1000) for x in boundaries)
        memory.check_memory(16 * entry_count, memory.parse_bytes(options.memory))

        self._components: list[tuple[Ints, Contraction]] = []
        for tensors, network, boundary in zip(components, networks, boundaries, strict=True):
            labels, local_labels = np.unique(network.labels, return_inverse=True)
            local_output = labels.searchsorted(boundary)
            network = Network(network.label_offsets, local_labels, sizes[labels], local_output)
            contraction = plan_contraction(network, options, np.flatnonzero(is_observed[labels]))
            self._components.append((tensors, contraction))
        outer = _select_tensors(lowered.network, self._outer_tensors)
        ranks = [*np.diff(outer.label_offsets).tolist(), *map(len, boundaries)]
        labels = np.concatenate([outer.labels, *boundaries])
        self.network = Network(compute_offsets(ranks), labels, sizes, output)

    def build_tables(self, tables: Tables, semiring: Semiring) -> Tables:
        """Return the inputs of the outer network, for a contraction in `semiring`."""
        inner_semiring = LOG if semiring is MAX_SUM else BOOLEAN
        return self.contract_parts(
            tables,
            lambda contraction, inputs: evaluate_contraction(contraction, inputs, inner_semiring),
        )

    def contract_parts(
        self, tables: Tables, contract: Callable[[Contraction, Tables], Array | Entry]
    ) -> Tables:
        """Return the outer tables, followed by the result of `contract` for each component."""
        outer = tables.select_tensors(self._outer_tensors)
        results = [
            contract(contraction, tables.select_tensors(tensors))
            for tensors, contraction in self._components
        ]
        offsets = len(outer.values) + compute_offsets([np.size(result) for result in results])
        return Tables(
            np.concatenate([outer.values, *results], axis=None),
            np.append(outer.starts, offsets[:-1]),
            np.append(outer.stops, offsets[1:]),
        )


def _find_outer_labels(lowered: LoweredNetwork, outer_variables: frozenset[int]) -> Array:
    """Return whether each label belongs to the outer stage.

    A label inside a structured factor is a function of the factor's variables, so it is outer if
    each of those is outer or fixed.
    """
    graph, expansion, sizes = lowered.graph, lowered.expansion, lowered.squeezed.sizes
    is_outer = np.zeros(len(sizes), bool)
    is_outer[expansion.labels[list(outer_variables)]] = True
    is_inner = ~is_outer & (sizes != 1)
    is_inner[lowered.hard_labels] = False
    is_inner_port = is_inner[expansion.labels[graph.port_variables]]
    inner_port_counts = np.diff(compute_offsets(is_inner_port)[graph.starts])
    is_outer[len(expansion.labels) : -1] = inner_port_counts[expansion.chain_factors] == 0
    return is_outer


def _group_tensors(network: Network, is_inner: Array) -> tuple[Ints, list[Ints]]:
    """Return the tensors with no inner label, and the groups that inner labels connect."""
    is_inner_port = is_inner[network.labels]
    offsets = compute_offsets(is_inner_port)[network.label_offsets]
    labels, inner_ranks = network.labels[is_inner_port], np.diff(offsets)
    roots, components = find_components(offsets, labels, len(network.sizes)), defaultdict(list)
    for tensor in np.flatnonzero(inner_ranks).tolist():
        components[roots[labels[offsets[tensor]]]].append(tensor)
    return np.flatnonzero(inner_ranks == 0), [np.array(x) for x in components.values()]


def _select_tensors(network: Network, tensors: Ints) -> Network:
    ranks = network.label_offsets[tensors + 1] - network.label_offsets[tensors]
    labels = network.labels[concatenate_ranges(network.label_offsets[tensors], ranks)]
    return network._replace(label_offsets=compute_offsets(ranks), labels=labels)
