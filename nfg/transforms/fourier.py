"""Fourier duality (Forney and Vontobel, "Partition functions of normal factor graphs").

The transform is not normalised: FT f(b) = sum over a of f(a) chi(b, a), where the character chi is
exp(2 pi i sum_j a_j b_j / n_j) for cyclic groups, and exp(2 pi i Tr(ab) / p) in GF(p^m).
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Hashable
from functools import partial

import numpy as np

from nfg.errors import InputError
from nfg.inference.prepared import get_graph
from nfg.lowering.expansion import build_link_table, split_clauses
from nfg.model.algebra import GraphBuilder
from nfg.model.alphabets import Alphabet
from nfg.model.editing import append_factors, get_port_factors, index_alphabets, split_into_tables
from nfg.model.factors import CLAUSE, DENSE, EQUALITY, PARITY, Clause
from nfg.model.graph import NFG
from nfg.model.linear import LinearCode
from nfg.model.names import NameGenerator
from nfg.model.subgraphs import list_subgraphs
from nfg.model.untransformed import align_source, attach_sources
from nfg.runtime import memory
from nfg.runtime.arrays import Array, Ints, compute_offsets
from nfg.transforms.accuracy import EPSILON, find_float_entries, is_float, remove_residue
from nfg.transforms.characters import has_symbols, transform_tables
from nfg.transforms.holographic import transform_half_edges
from nfg.transforms.normal import Transformed, as_weights, inline_operand, normalise_with_origins
from nfg.transforms.sources import build_unabsorbed_graph, derive_source, is_inlined_exactly
from nfg.transforms.stacks import PackedMatrices, TableStack, iterate_stacks, replace_tables


def dual(graph: NFG) -> Transformed:
    """Return the dual graph, whose Z is `scale` times the Fourier transform of the Z of `graph`.

    Every factor is transformed, and every edge gets a sign inverter, which the factor at its second
    port absorbs. Equalities and parities swap, a code becomes its dual, and the resulting constants
    are additional scalar factors.

    Tables stay exact if all their variables are binary, or products of binary groups. So do
    polynomials whose transforms have rational coefficients. In floats, a real or imaginary part
    that is within its rounding error of 0 is stored as 0, and every query checks Z.

    Args:
        graph: The graph to transform.

    Returns:
        The dual graph, and the scale: the product of the sizes of the edges.

    Raises:
        InputError: If a variable has no states, or an equality joins different alphabets.
        RangeError: If a weight or a transformed entry is outside the range of float64.

    Examples:
        >>> edge = NFG.from_factors([([1, 2, 3], "a"), ([1, 0, 2], "a")])
        >>> transformed, scale = dual(edge)
        >>> print(nfg.contract(edge), scale, nfg.contract(transformed).real.round(9))
        7 3 21.0
    """
    operand = get_graph(graph)
    graph, _ = normalise_with_origins(_tabulate_clauses(as_weights(inline_operand(operand))))
    if not graph.sizes.all():
        raise InputError(f"variable {graph.variables[graph.sizes.argmin()]!r} has no states")
    alphabets, port_alphabets, is_inverted = _index_port_alphabets(graph)
    result, constants = _dualise_constraints(graph, port_alphabets, is_inverted)
    tables = _transform_dense_factors(graph, alphabets, port_alphabets, is_inverted)
    result = dataclasses.replace(
        result, tables=tables.tables, entry_errors=tables.entry_errors, foreign=None
    )
    result = _multiply_by_powers(result, constants)

    edge_sizes = Counter(np.delete(graph.sizes, graph.external_variables).tolist())
    is_symbolic = has_symbols(graph.tables.values)
    result = attach_sources(
        result,
        partial(_build_primal_source, operand, result, edge_sizes, is_symbolic),
        partial(_build_unabsorbed_source, operand, result, is_symbolic),
    )
    return Transformed(result, math.prod(size**power for size, power in edge_sizes.items()))


def fourier_transform(graph: NFG) -> NFG:
    """Return a graph whose Z is the Fourier transform of the Z of `graph`.

    Args:
        graph: The graph to transform.

    Returns:
        The normal form of `graph`, with the matrix of characters as a vertex on each half-edge.

    Raises:
        RangeError: If a weight is outside the range of float64.
        TooLargeError: If a matrix of characters does not fit in memory.

    Examples:
        >>> nfg.contract(fourier_transform(NFG.from_factors([([5, 3], "a")], "a")))
        array([8, 2])
    """
    graph = get_graph(graph)
    is_symbolic = any(has_symbols(subgraph.tables.values) for subgraph in list_subgraphs(graph))
    matrices = _build_half_edge_characters(graph, is_symbolic)
    return transform_half_edges(graph, matrices)


def _build_characters(alphabet: Alphabet, is_inverted: bool, is_symbolic: bool) -> Array:
    memory.check_memory(32.0 * alphabet.size**2, None)
    identity = np.eye(alphabet.size, dtype=np.int64)
    return transform_tables(identity, [alphabet], [is_inverted], is_symbolic)


def _build_half_edge_characters(graph: NFG, is_symbolic: bool) -> dict[Hashable, Array]:
    return {x: _build_characters(graph.alphabet(x), False, is_symbolic) for x in graph.external}


def _index_port_alphabets(graph: NFG) -> tuple[list[Alphabet], Ints, Ints]:
    """Return the distinct alphabets of a normal `graph`, the index of each port's alphabet, and 1
    for each port that absorbs a sign inverter."""
    alphabets, alphabet_indices = index_alphabets(graph)
    port_alphabets = alphabet_indices[graph.port_variables]
    is_inverted = np.zeros(len(port_alphabets), np.int64)
    is_inverted[graph.normal_form.edges[:, 1]] = 1
    is_inverted &= np.array([not x.is_binary for x in alphabets], bool)[port_alphabets]
    return alphabets, port_alphabets, is_inverted


def _dualise_constraints(
    graph: NFG, port_alphabets: Ints, is_inverted: Ints
) -> tuple[NFG, Counter[int]]:
    """Return `graph` with the duals of its equalities, parities and codes, and the exponent of each
    base in the product of their constants."""
    ranks, port_sizes = np.diff(graph.starts), graph.sizes[graph.port_variables]
    is_equality, is_parity = graph.kinds == EQUALITY, (graph.kinds == PARITY) & (ranks > 0)
    first_alphabets = port_alphabets[graph.starts[:-1].repeat(ranks)]
    if (is_mixed := is_equality.repeat(ranks) & (port_alphabets != first_alphabets)).any():
        factor = get_port_factors(graph).item(is_mixed.argmax())
        raise InputError(f"{graph.describe(factor)} is an equality between different alphabets")
    constants = Counter(port_sizes[graph.starts[:-1][is_equality]].tolist())
    is_free_port = is_parity.repeat(ranks)
    is_free_port[graph.starts[:-1][is_parity]] = False
    constants.update(port_sizes[is_free_port].tolist())
    rules = {}
    for factor, code in graph.rules.items():
        assert isinstance(code, LinearCode)
        constants[code.field.size] += code.dimension
        rules[factor] = code.dual().negated(is_inverted[slice(*graph.starts[factor : factor + 2])])
    is_signed = (is_equality | is_parity).repeat(ranks)
    return dataclasses.replace(
        graph,
        kinds=np.where(is_equality, PARITY, np.where(is_parity, EQUALITY, graph.kinds)),
        port_parameters=(graph.port_parameters ^ is_inverted) * is_signed,
        rules=rules,
        states={},
        projection=None,
    ), constants


def _transform_dense_factors(
    graph: NFG, alphabets: list[Alphabet], port_alphabets: Ints, is_inverted: Ints
) -> NFG:
    """Return `graph` with the transform of each table, and its `entry_errors`."""
    is_symbolic, stacks = has_symbols(graph.tables.values), []
    bounds = np.zeros(len(graph.kinds))  # Every entry of a transform has the errors of all entries.
    for stack in iterate_stacks(graph, graph.kinds == DENSE, port_alphabets, is_inverted):
        factors, ports, tables = stack
        axes, size = [alphabets[index] for index in port_alphabets[ports[0]]], tables.shape[1]
        result = transform_tables(tables, axes, is_inverted[ports[0]].tolist(), is_symbolic)
        if graph.entry_errors is not None:
            indices = graph.tables.starts[factors, None] + np.arange(size)
            bounds[factors] = graph.entry_errors[indices].sum(1)
        if (rows := find_float_entries(result).all(1)).any():
            moduli = abs(tables[rows]).astype(np.float64, copy=False)
            rounding = np.einsum("fx,x", moduli, np.full(size, math.log2(size) * EPSILON))
            # One addition is correctly rounded, though its operands may be inexact.
            if size > 2 and is_float(result):
                result = remove_residue(result, rounding[:, None])
            bounds[factors[rows]] += rounding
        stacks.append(TableStack(factors, ports, result))
    graph = replace_tables(dataclasses.replace(graph, entry_errors=None), stacks)
    errors = bounds.repeat(graph.tables.stops - graph.tables.starts)
    return dataclasses.replace(graph, entry_errors=errors)


def _build_primal_source(
    operand: NFG, result: NFG, edge_sizes: Counter[int], is_symbolic: bool
) -> NFG | None:
    """Return the source of the dual `result` that is the scale times the transform of `operand`."""
    edges = np.delete(np.arange(len(result.sizes)), result.external_variables)
    source = derive_source(
        operand, result, _build_half_edge_characters(operand, is_symbolic), edges
    )
    return source and _multiply_by_powers(source, edge_sizes)


def _build_unabsorbed_source(operand: NFG, result: NFG, is_symbolic: bool) -> NFG | None:
    """Return the source of the dual `result` that has a matrix of characters at each port."""
    if not is_inlined_exactly(operand) or (operand.is_logarithmic and CLAUSE in operand.kinds):
        return None
    graph, _ = normalise_with_origins(_tabulate_clauses(inline_operand(operand)))
    alphabets, port_alphabets, is_inverted = _index_port_alphabets(graph)
    characters = [_build_characters(x, y, is_symbolic) for x in alphabets for y in (False, True)]
    matrices = PackedMatrices.from_arrays(characters)
    matrices = matrices.select_matrices(2 * port_alphabets + is_inverted)
    source = build_unabsorbed_graph(graph, np.arange(len(port_alphabets)), matrices)
    return align_source(source, result, result.variables)


def _multiply_by_powers(graph: NFG, powers: Counter[int]) -> NFG:
    """Return `graph` with scalar factors for each base in `powers`, raised to its exponent."""
    scalars = np.array(
        [x for base, power in powers.items() for x in _split_power(base, power)], int
    )
    tables = split_into_tables(scalars, np.ones_like(scalars))
    return append_factors(graph, np.zeros_like(scalars), scalars[:0], tables)


def _split_power(base: int, power: int) -> list[int]:
    """Return integers that float64 holds exactly, whose product is `base ** power`."""
    if base == 1 or power == 0:
        return []
    step = max(1, 52 // (base - 1).bit_length())
    return [base**step] * (power // step) + [base ** (power % step)] * bool(power % step)


def _tabulate_clauses(graph: NFG) -> NFG:
    """Return `graph` with a table for each short clause, and a chain of them for each long one."""
    if CLAUSE not in graph.kinds:
        return graph
    builder, links = GraphBuilder(), split_clauses(graph)
    builder.include_graph(graph)
    builder.factors = [pair for pair in builder.factors if not isinstance(pair[0], Clause)]
    generate_name, offsets = NameGenerator(graph.variables), compute_offsets(links.ranks)
    names = [*graph.variables, *(generate_name("link") for _ in links.chain_factors)]
    for kind, start, stop in zip(links.kinds.tolist(), offsets, offsets[1:], strict=False):
        scope = [names[label] for label in links.labels[start:stop]]
        builder.factors.append((build_link_table(kind).reshape([2] * len(scope)), scope))
    return builder.build_graph(graph.external)
