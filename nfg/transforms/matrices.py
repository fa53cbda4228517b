"""Validation of the matrices that a caller passes to `holographic`."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError
from nfg.inference.partition import contract
from nfg.lowering.evidence import get_variable_index
from nfg.model.graph import NFG
from nfg.numeric.labels import create_unknown_name_error
from nfg.numeric.tables import as_arrays
from nfg.runtime.arrays import Array, Ints
from nfg.transforms.accuracy import SINGLE_PRECISION_DTYPES
from nfg.verification import verify

DOUBLE_IDENTITY_TOLERANCE, SINGLE_IDENTITY_TOLERANCE = 2e-13, 1e-5
"""The error of an entry of U S V, relative to 1 plus the moduli of its terms."""

type Triple = Sequence[Array]
"""The matrices U, S and V of an edge, or stacks of them."""
type MatrixLike = ArrayLike | Sequence[Sequence[object]]
type EdgeMatrices[Name: Hashable] = Mapping[Name, Sequence[MatrixLike]] | Sequence[MatrixLike]
type HalfEdgeMatrices[Name: Hashable] = Mapping[Name, MatrixLike] | MatrixLike


def parse_edge_triples[Name: Hashable](
    graph: NFG, edges: EdgeMatrices[Name] | None
) -> tuple[list[Triple], Ints]:
    """Return the distinct triples in `edges`, and the index of each variable's triple or -1."""
    port_counts = np.bincount(graph.port_variables, minlength=len(graph.sizes))
    has_edges, triple_indices = np.ones(len(port_counts), bool), np.full(len(port_counts), -1)
    has_edges[graph.external_variables] = port_counts[graph.external_variables] > 1
    items: list[tuple[Hashable, Sequence[MatrixLike]]] = []
    if isinstance(edges, Mapping):
        items += edges.items()
    elif edges is not None:
        items += [(graph.variables[x], edges) for x in np.flatnonzero(has_edges).tolist()]
    triples, indices_by_key = list[Triple](), dict[tuple[int, int], int]()
    for name, matrices in items:
        variable = get_variable_index(graph, name)
        if not has_edges[variable]:
            raise InputError(f"{name!r} is a half-edge; pass its matrix in half_edges=")
        if (key := (id(matrices), size := graph.sizes.item(variable))) not in indices_by_key:
            location, indices_by_key[key] = f"the edge {name!r}", len(triples)
            if not hasattr(matrices, "__len__") or len(matrices) != 3:
                raise InputError(f"edges= needs three matrices for {location}: U, S and V")
            triples.append(_parse_matrices(matrices, "USV", location))
            _check_identity(triples[-1], size, location)
        triple_indices[variable] = indices_by_key[key]
    return triples, triple_indices


def parse_half_edge_matrices[Name: Hashable](
    graph: NFG, half_edges: HalfEdgeMatrices[Name] | None
) -> dict[Hashable, Array]:
    """Return the matrix W of each half-edge that has one in `half_edges`."""
    items: list[tuple[Hashable, MatrixLike]] = []
    if isinstance(half_edges, Mapping):
        items += half_edges.items()
    elif half_edges is not None:
        items += [(name, half_edges) for name in graph.external]
    matrices, external = {}, set(graph.external)
    for name, matrix in items:
        if name not in external:
            raise create_unknown_name_error("the graph has no half-edge", name, graph.external)
        [matrices[name]] = _parse_matrices([matrix], "W", repr(name))
        if len(matrices[name]) != (size := graph.sizes[graph.numbers[name]]):
            raise InputError(f"W on {name!r} needs {size} rows, but has {len(matrices[name])}")
    return matrices


def _parse_matrices(arguments: Sequence[MatrixLike], names: str, location: str) -> list[Array]:
    """Return a copy of each of `arguments`, whose one-letter `names` are for messages."""
    matrices = as_arrays(arguments, lambda index: f"{names[index]} on {location}")
    for name, matrix in zip(names, matrices, strict=True):
        if matrix.ndim != 2:
            raise InputError(
                f"{name} on {location} must be a matrix, but has the shape {matrix.shape}"
            )
        if matrix.dtype.kind in "fc" and not np.isfinite(matrix).all():
            raise InputError(f"{name} on {location} has an entry that is not finite")
    return [x.astype(np.int64 if x.dtype == bool else x.dtype) for x in matrices]


def _check_identity(triple: Triple, size: int, location: str) -> None:
    """Raise `InputError` unless the product of `triple` is the identity matrix of `size`."""
    u, s, v = triple
    if (u.shape, v.shape) != ((size, len(s)), (s.shape[1], size)):
        shapes = ", ".join(str(matrix.shape) for matrix in triple)
        raise InputError(
            f"{location} has {size} states, so U, S and V cannot have the shapes {shapes}"
        )
    if u.dtype == s.dtype == v.dtype == float:
        with np.errstate(all="ignore"):
            if abs(u @ s @ v - np.eye(size)).max(initial=0) <= DOUBLE_IDENTITY_TOLERANCE:
                return
    graph = NFG.from_factors([(u, "ab"), (s, "bc"), (v, "cd")], "ad")
    product, identity = np.asarray(contract(graph)), np.eye(size, dtype=np.int64)
    if product.dtype.kind in "fc":
        moduli = 1 + np.asarray(contract(graph.with_values(abs(graph.tables.values))))
        is_single = not SINGLE_PRECISION_DTYPES.isdisjoint(matrix.dtype for matrix in triple)
        tolerance = SINGLE_IDENTITY_TOLERANCE if is_single else DOUBLE_IDENTITY_TOLERANCE
        mismatches = np.argwhere(abs(product - identity) > tolerance * moduli).tolist()
    else:
        report = verify(product, identity, most_entries=size**2)
        mismatches = [] if report else [[*(report.where or {}).values()]]
    if mismatches:
        row, column = mismatches[0]
        raise InputError(
            f"U S V on {location} is not the identity: "
            f"entry ({row}, {column}) is {product[row, column]}"
        )
