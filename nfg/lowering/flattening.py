"""Replacement of implicit factors by dense tables, for algorithms that need tables."""

import math
import weakref
from collections.abc import Collection, Container
from functools import partial

from nfg.errors import TooLargeError
from nfg.lowering.subgraphs import ContractGraph, SubgraphInliner, as_factors
from nfg.model.algebra import Factors, GraphBuilder
from nfg.model.factors import SUM, ImplicitFactor, Parity, select_implicit_factors
from nfg.model.graph import NFG
from nfg.model.names import AUXILIARY, DETERMINED, NameGenerator
from nfg.model.visibility import list_bonds
from nfg.numeric.aliases import ContractionResult
from nfg.runtime import memory
from nfg.runtime.arrays import MAX_AXES

MAX_FLAT_ENTRIES = 1 << 27
"""The limit on the total size of the tables of a graph's implicit factors."""

_FLAT_GRAPHS = weakref.WeakKeyDictionary[NFG, dict[ContractGraph, NFG]]()


def flatten_graph(graph: NFG, contract_graph: ContractGraph) -> NFG:
    """Return `graph` without boxes, sums or implicit factors. Its factors keep their indices.

    The result is cached for each `contract_graph`, which must hold no reference to `graph`.
    """
    if not graph.rules or graph.kinds.max() < SUM:
        return graph
    cache = _FLAT_GRAPHS.setdefault(graph, {})
    if contract_graph not in cache:
        inliner = SubgraphInliner(graph, contract_graph=contract_graph, tabulate_repeated=False)
        inlined = inliner.inline_graph(graph)
        cache[contract_graph] = flatten_implicit_factors(inlined, contract_graph=contract_graph)
    return cache[contract_graph]


def flatten_implicit_factors(
    graph: NFG,
    *,
    contract_graph: ContractGraph,
    keep_sparse: bool = False,
    allow_tables: bool = True,
    excluded: Container[int] = (),
) -> NFG:
    """Return `graph` with tables for its implicit factors. Other factors keep their indices.

    The variables between the new tables are marked as auxiliary.

    Args:
        graph: A graph without boxes or sums.
        contract_graph: Computes the table of a factor.
        keep_sparse: Whether to keep the factors that list their nonzero entries.
        allow_tables: Whether a small factor that has a form with wires becomes one table instead.
        excluded: The indices of factors to keep.
    """
    factors = {
        index: factor
        for index, factor in select_implicit_factors(graph.rules).items()
        if index not in excluded and not (keep_sparse and factor.is_sparse_table)
    }
    if not factors:
        return graph
    _check_table_sizes([factor for factor in factors.values() if factor.is_tabulated])
    builder, generate_name = GraphBuilder(), NameGenerator(graph.variables)
    bonds = () if keep_sparse else set(list_bonds(graph)).difference(graph.external)
    bond_role = _choose_role([factor for factor in factors.values() if bonds and factor.bonds])
    new_names = {name: generate_name(name, bond_role) for name in graph.variables if name in bonds}
    builder.include_graph(graph, new_names)

    def contract_factor(factor: ImplicitFactor) -> ContractionResult:
        ports = range(len(factor.shape))
        return contract_graph(NFG.from_factors([(factor, ports)], ports))

    for index, factor in factors.items():
        scope, wire_tables = builder.factors[index][1], None
        if not (allow_tables and factor.is_tabulated):
            role = AUXILIARY if keep_sparse else _choose_role([factor])
            wire_tables = factor.build_wire_tables(scope, partial(generate_name, "wire", role))
        tables: Factors
        if wire_tables is None:
            tables = as_factors(factor.build_table(contract_factor), scope)
        else:
            tables = [(Parity(1), ()), *wire_tables]
        builder.factors[index] = tables[0]
        builder.factors += tables[1:]
    return builder.build_graph(graph.external, graph.projection)


def _choose_role(factors: Collection[ImplicitFactor]) -> str:
    """Return the role of the internal variables of `factors`."""
    is_monotone = all(factor.is_monotone for factor in factors)
    tests = dict.fromkeys(factor.is_deterministic for factor in factors)
    return DETERMINED if is_monotone and all(test() for test in tests) else AUXILIARY


def _check_table_sizes(factors: Collection[ImplicitFactor]) -> None:
    """Raise `TooLargeError` if the tables of `factors` need too much memory or time."""
    for factor in factors:
        factor.check_table_size()
    entry_count = sum(math.prod(factor.shape) for factor in factors)
    if entry_count > MAX_FLAT_ENTRIES or any(len(factor.shape) > MAX_AXES for factor in factors):
        has_bonds = any(factor.bonds for factor in factors)
        hint = "; to_nfg(circuit, flat=True) has only small ones" * has_bonds
        raise TooLargeError(
            f"as tables, the factors of this graph have {format_count(entry_count)} entries, "
            f"and the limit is {MAX_FLAT_ENTRIES:,}{hint}"
        )
    memory.check_memory(32.0 * entry_count, None)


def format_count(value: float) -> str:
    """Format `value` with thousands separators, or as a power of ten if it is very large."""
    return f"{value:,.0f}" if value < 1e15 else f"10^{math.log10(value):.0f}"
