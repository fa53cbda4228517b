"""Holographic transforms (Forney and Vontobel, "Partition functions of normal factor graphs")."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nfg.errors import RangeError
from nfg.inference.cancellation import prepare_if_quick
from nfg.inference.partition import contract
from nfg.inference.prepared import get_graph, prepare
from nfg.inference.rounding import ErrorEstimator, estimate_log_error, take_moduli
from nfg.lowering.factors.sparse import is_nonnegative
from nfg.model.editing import append_factors, detach_ports, get_port_factors
from nfg.model.factors import DENSE, IMPLICIT
from nfg.model.graph import NFG, sum_over_half_edges
from nfg.model.untransformed import align_source, attach_sources
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import SUM_PRODUCT
from nfg.runtime.arrays import Array, Floats, Ints, compute_offsets
from nfg.transforms.accuracy import (
    EPSILON,
    SINGLE_PRECISION_DTYPES,
    find_float_entries,
    is_float,
    remove_residue,
)
from nfg.transforms.characters import has_symbols
from nfg.transforms.matrices import (
    EdgeMatrices,
    HalfEdgeMatrices,
    Triple,
    parse_edge_triples,
    parse_half_edge_matrices,
)
from nfg.transforms.normal import Transformed, as_weights, inline_operand, normalise_with_origins
from nfg.transforms.sources import (
    attach_half_edge_matrices,
    build_unabsorbed_graph,
    derive_source,
    is_inlined_exactly,
)
from nfg.transforms.stacks import (
    PackedMatrices,
    count_table_entries,
    multiply_tables,
    tabulate_factors,
)

MAX_ABSORBING_ENTRIES = 1 << 20
"""A structured factor absorbs its matrices only if its table would have at most this size."""

_NO_INDICES = np.empty(0, np.int64)


def holographic[Name: Hashable](
    graph: NFG,
    edges: EdgeMatrices[Name] | None = None,
    half_edges: HalfEdgeMatrices[Name] | None = None,
    *,
    absorb: bool = True,
) -> Transformed:
    """Insert matrices U S V = I on edges, which preserves Z, and any matrix W on half-edges.

    U is at an edge's first port and V at its second, and the alphabet of S may have another size.
    Z(x) becomes the sum over x of Z(x) W[x, w] for each half-edge: the generalised Holant theorem.

    Integers and fractions stay exact. In floats the new terms may cancel, so every query on the
    result checks Z.

    Args:
        graph: The graph to transform.
        edges: (U, S, V) for all edges, or a mapping from variables to such triples. A variable that
            represents an equality vertex has them on each of its edges, with V at the equality.
        half_edges: W for all half-edges, or a mapping from half-edges to matrices.
        absorb: Whether to multiply U, V and W into the factors. Otherwise they are vertices. S is
            always a vertex.

    Returns:
        The transformed graph, and the scale 1.

    Raises:
        InputError: If a name or the shape of a matrix is invalid, or U S V is not the identity.
        RangeError: If a weight is outside the range of float64, or if a contraction of under a
            second shows that the new terms cancel Z.

    Examples:
        >>> edge = NFG.from_factors([([1, 2], "a"), ([3, 1], "a")])
        >>> u, v = [[1, 0, 1], [0, 1, 1]], [[2, -1], [-1, 2], [1, 1]]
        >>> transformed, _ = holographic(edge, (u, np.eye(3) / 3, v))
        >>> [table.tolist() for table, _ in transformed.factors[:2]]
        [[1.0, 2.0, 3.0], [5.0, -1.0, 4.0]]
    """
    graph = get_graph(graph)
    if edges is None and IMPLICIT in graph.kinds:  # A circuit may be too large for tables.
        matrices = parse_half_edge_matrices(graph, half_edges)
        result = attach_half_edge_matrices(graph, matrices)
        if graph.entry_errors is not None:
            result = attach_sources(
                result, partial(derive_source, graph, result, matrices, _NO_INDICES)
            )
        return Transformed(result, 1)
    inlined = as_weights(inline_operand(graph))
    normal, origins = normalise_with_origins(inlined)
    triples, triple_indices = parse_edge_triples(inlined, edges)
    matrices = parse_half_edge_matrices(inlined, half_edges)
    first_ports = normal.normal_form.edges[:, 0]
    triple_indices = triple_indices[origins[normal.port_variables[first_ports]]]
    is_transformed = triple_indices >= 0
    gauge = _pack_gauge(
        normal, first_ports[is_transformed], triples, triple_indices[is_transformed]
    )
    result = _insert_matrices(normal, gauge, matrices, absorb)
    return Transformed(_attach_transform_sources(graph, result, gauge, matrices, absorb), 1)


def transform_edges(
    graph: NFG, first_ports: Ints, triples: Sequence[Triple], triple_indices: Ints
) -> NFG:
    """Return the normal form of `graph` with U S V on the edges that have `first_ports`.

    Each of `triples` may hold stacks of matrices. `triple_indices` has the index of each edge's
    matrices in the concatenation of those stacks.
    """
    normal, _ = normalise_with_origins(as_weights(inline_operand(graph)))
    gauge = _pack_gauge(normal, first_ports, triples, triple_indices)
    result = _insert_matrices(normal, gauge, {}, absorb=True)
    return _attach_transform_sources(graph, result, gauge, {}, absorb=True)


def transform_half_edges(graph: NFG, matrices: Mapping[Hashable, Array]) -> NFG:
    """Return the normal form of `graph`, with a vertex for each of `matrices` on its half-edge.

    The matrices are square, and the half-edges keep their alphabets.
    """
    normal, _ = normalise_with_origins(as_weights(inline_operand(graph)))
    result = _insert_matrices(normal, None, matrices, absorb=False)
    alphabets = {name: graph.alphabets[name] for name in matrices if name in graph.alphabets}
    result = dataclasses.replace(result, alphabets={**result.alphabets, **alphabets})
    return _attach_transform_sources(graph, result, None, matrices, absorb=False)


class _EdgeGauge(NamedTuple):
    """The matrices on the edges of a normal graph."""

    ports: Ints
    """Two rows: the first port and the second port of each edge."""
    variables: Ints
    """The variable of each edge."""
    port_matrices: PackedMatrices
    """U for each first port, and then the transpose of V for each second port."""
    couplings: PackedMatrices
    """S for each edge."""


def _pack_gauge(
    graph: NFG, first_ports: Ints, triples: Sequence[Triple], triple_indices: Ints
) -> _EdgeGauge | None:
    if not triples:
        return None
    us, couplings, vs = zip(*triples, strict=True)
    opposite_ports = np.empty_like(graph.port_variables)
    opposite_ports[graph.normal_form.edges[:, 0]] = graph.normal_form.edges[:, 1]
    matrices = PackedMatrices.from_arrays([*us, *(v.mT for v in vs)])
    matrix_indices = np.append(triple_indices, len(matrices.starts) // 2 + triple_indices)
    return _EdgeGauge(
        np.stack([first_ports, opposite_ports[first_ports]]),
        graph.port_variables[first_ports],
        matrices.select_matrices(matrix_indices),
        PackedMatrices.from_arrays(couplings).select_matrices(triple_indices),
    )


def _insert_matrices(
    normal: NFG,
    gauge: _EdgeGauge | None,
    matrices: Mapping[Hashable, Array],
    absorb: bool,
) -> NFG:
    """Return the graph `normal` with `gauge` on its edges and `matrices` on its half-edges."""
    result = normal
    if gauge:
        result = attach_sources(detach_ports(normal, gauge.ports[1]))
        ends = result.port_variables[gauge.ports.T]
        result = _transform_ports(result, gauge.ports.ravel(), gauge.port_matrices, absorb)
        result = _append_matrices(result, ends, gauge.couplings)
        _check_small_transform(normal, result)
    if not all(map(is_nonnegative, matrices.values())):
        result = attach_sources(result)
    if matrices:
        result = _transform_ports(result, *_pack_half_edges(normal, matrices), absorb)
    return result


def _attach_transform_sources(
    operand: NFG,
    result: NFG,
    gauge: _EdgeGauge | None,
    matrices: Mapping[Hashable, Array],
    absorb: bool,
) -> NFG:
    """Return `result`, the transform of `operand`, with its sources if any matrix has signs."""
    if result.entry_errors is None:
        return result
    changed_variables = gauge.variables if gauge else _NO_INDICES
    build_first = partial(derive_source, operand, result, matrices, changed_variables)
    if not is_inlined_exactly(operand):
        is_last_distinct = operand.entry_errors is not None and not gauge
        builders = [build_first, partial(build_first, is_last=True)][: 1 + is_last_distinct]
        return attach_sources(result, *builders)
    build_last = partial(_build_unabsorbed_source, operand, result, gauge, matrices, absorb)
    return attach_sources(result, build_first, build_last)


def _pack_half_edges(graph: NFG, matrices: Mapping[Hashable, Array]) -> tuple[Ints, PackedMatrices]:
    """Return the port and the matrix of each half-edge of `graph` that is in `matrices`."""
    is_transformed = np.array([name in matrices for name in graph.external], bool)
    arrays = [matrices[name] for name in graph.external if name in matrices]
    return graph.normal_form.half_edges[is_transformed], PackedMatrices.from_arrays(arrays)


def _build_unabsorbed_source(
    operand: NFG,
    result: NFG,
    gauge: _EdgeGauge | None,
    matrices: Mapping[Hashable, Array],
    absorb: bool,
) -> NFG:
    """Return the source of `result` in which every matrix is a vertex."""
    graph, _ = normalise_with_origins(inline_operand(operand))
    ports, packed = _pack_half_edges(graph, matrices)
    if gauge:
        graph = detach_ports(graph, gauge.ports[1])
        ports = np.append(gauge.ports, ports)
        packed = gauge.port_matrices.append_matrices(packed)
    source = build_unabsorbed_graph(graph, ports, packed)
    if gauge:
        source = _append_matrices(source, graph.port_variables[gauge.ports.T], gauge.couplings)
    return align_source(source, result, graph.variables if absorb else result.variables)


def _transform_ports(graph: NFG, ports: Ints, matrices: PackedMatrices, absorb: bool) -> NFG:
    """Insert a matrix between each of `ports` and its variable, which is on no other port."""
    variables, factors = graph.port_variables[ports], get_port_factors(graph)[ports]
    sizes = graph.sizes.copy()
    sizes[variables] = matrices.column_counts
    is_small = count_table_entries(graph, np.maximum(sizes, graph.sizes)) <= MAX_ABSORBING_ENTRIES
    is_absorbed = absorb & ((graph.kinds == DENSE) | is_small)[factors]
    is_absorbing = np.isin(np.arange(len(is_small)), factors[is_absorbed])
    graph = detach_ports(tabulate_factors(graph, is_absorbing, SUM_PRODUCT), ports[~is_absorbed])
    graph = _absorb_matrices(graph, ports[is_absorbed], matrices.select_matrices(is_absorbed))
    changed = set(variables.tolist()) if graph.states or graph.alphabets else set()
    graph = dataclasses.replace(
        graph,
        sizes=np.append(sizes, graph.sizes[len(sizes) :]),
        states={x: y for x, y in graph.states.items() if graph.numbers[x] not in changed},
        alphabets={x: y for x, y in graph.alphabets.items() if graph.numbers[x] not in changed},
        projection=None,
    )
    ends = np.column_stack([graph.port_variables[ports], variables])
    return _append_matrices(graph, ends[~is_absorbed], matrices.select_matrices(~is_absorbed))


def _append_matrices(graph: NFG, ends: Ints, matrices: PackedMatrices) -> NFG:
    """Append each of `matrices` as a factor on the two variables in its row of `ends`."""
    tables = matrices.to_tables()
    result = append_factors(graph, np.full(len(ends), 2), ends.ravel(), tables)
    if graph.entry_errors is None or tables.values.dtype not in SINGLE_PRECISION_DTYPES:
        return result  # The cancellation check perturbs every entry by one rounding anyway.
    errors = np.finfo(tables.values.dtype).eps * abs(tables.values)
    return dataclasses.replace(result, entry_errors=np.append(graph.entry_errors, errors))


def _absorb_matrices(graph: NFG, ports: Ints, matrices: PackedMatrices) -> NFG:
    """Multiply tables by `matrices` at `ports`, and propagate any `entry_errors`."""
    result = multiply_tables(graph, ports, matrices, SUM_PRODUCT)
    values = result.tables.values
    if graph.entry_errors is None or not len(ports):
        return result
    is_rounded = find_float_entries(values)
    if not (is_rounded.any() or graph.entry_errors.any()) or has_symbols(matrices.values):
        return result
    moduli = matrices._replace(values=abs(matrices.values).astype(np.float64))

    def propagate_bounds(bounds: Floats) -> Floats:
        return multiply_tables(graph.with_values(bounds), ports, moduli, SUM_PRODUCT).tables.values

    errors = np.zeros(len(values))
    if is_rounded.any():
        arrays = (x for x in (values, matrices.values) if is_float(x))
        epsilon = max((float(np.finfo(array.dtype).eps) for array in arrays), default=EPSILON)
        factors = get_port_factors(graph)[ports]
        term_counts = np.bincount(factors, matrices.row_counts - 1, len(graph.kinds))
        exact_offsets = compute_offsets(~is_rounded)
        term_counts[exact_offsets[result.tables.stops] > exact_offsets[result.tables.starts]] = 0
        bounds = np.log2(1 + term_counts).repeat(graph.tables.stops - graph.tables.starts)
        is_summed = bounds > 0
        bounds[is_summed] *= epsilon * abs(graph.tables.values[is_summed]).astype(np.float64)
        errors = propagate_bounds(bounds)
        if is_float(values):
            result = result.with_values(remove_residue(values, errors))
    if graph.entry_errors.any():
        errors = errors + propagate_bounds(graph.entry_errors)
    return dataclasses.replace(result, entry_errors=errors)


def _check_small_transform(graph: NFG, transformed: NFG) -> None:
    """Raise `RangeError` if `transformed` has lost the Z of `graph`, and is quick to contract.

    This reports the error early; every query checks Z again. A Z that the signs of `graph` itself
    cancel is no error.
    """
    estimator = ErrorEstimator(sum_over_half_edges(transformed))
    if not estimator.is_inexact or not (perturbed := prepare_if_quick(estimator.perturbed)):
        return
    graph = sum_over_half_edges(graph.with_values(graph.tables.values))
    z = Scaled.of(contract(prepare(graph, seconds=0)))
    log_error = estimate_log_error(z, Scaled.of(contract(perturbed)))
    log_limit = log_error - math.log(estimator.tolerance)
    if log_limit > z.log_abs():
        moduli = Scaled.of(contract(prepare(take_moduli(graph), seconds=0)))
        if moduli and log_limit > moduli.log_abs():
            raise RangeError(
                f"floats cannot hold this transform: its terms cancel, and Z = {z} would have a "
                f"rounding error of about {Scaled.exp(log_error)}. With Fractions for tables and "
                "matrices, holographic is exact"
            )
