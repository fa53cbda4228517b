"""Z and ln Z of dense tables."""

import math

import numpy as np

from nfg.engines.base import Query
from nfg.engines.dense.query import DenseModel, DenseQuery
from nfg.engines.results import compute_real_logarithm, convert_to_scaled
from nfg.lowering.entries import LOG_SEMIRINGS, EntryConverter, convert_to_semiring
from nfg.lowering.evidence import EvidenceLike
from nfg.model.graph import NFG
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import FLOAT_SEMIRINGS, LOG, SUM_PRODUCT
from nfg.numeric.tables import FLOAT_DTYPES
from nfg.runtime.arrays import Array


def compute_partition(model: DenseModel, query: Query) -> ContractionResult:
    """Return Z in `query.semiring`, with an axis for each half-edge that is not observed."""
    graph, semiring = model.graph, query.semiring
    if semiring in FLOAT_SEMIRINGS and (namespace := _find_namespace(graph, query.likelihoods)):
        from nfg.engines.dense import array_api

        return array_api.compute_partition(namespace, model, query)
    is_logarithmic = semiring in LOG_SEMIRINGS and graph.is_logarithmic
    converter = EntryConverter.for_contraction(
        graph, LOG_SEMIRINGS[semiring] if is_logarithmic else semiring
    )
    evidence = query.validate_evidence(graph)
    output = [x for x in graph.external_variables.tolist() if x not in evidence.states]
    pass_count = 1 if graph.tables.values.dtype in FLOAT_DTYPES else 4
    dense = DenseQuery(
        model, converter, evidence, query.memory, output=output, pass_count=pass_count
    )
    z = query.drop_row_axis(dense.contract_rows())
    if is_logarithmic:
        return Scaled.exp(z).narrow(z.dtype if getattr(z, "dtype", None) in FLOAT_DTYPES else float)
    return z


def compute_log_partition(model: DenseModel, query: Query) -> ContractionResult:
    """Return ln Z, summed over the half-edges that are not observed."""
    graph = model.graph
    if namespace := _find_namespace(graph, query.likelihoods):
        from nfg.engines.dense import array_api

        return array_api.compute_log_partition(namespace, model, query)
    evidence = query.validate_evidence(graph)
    if graph.is_logarithmic:
        converter = EntryConverter.for_contraction(graph, LOG)
    else:
        converter = EntryConverter("weights", SUM_PRODUCT, _convert_unsigned_to_floats)
    result = query.drop_row_axis(
        DenseQuery(model, converter, evidence, query.memory).contract_rows()
    )
    if not graph.is_logarithmic:
        if isinstance(result, float) and result > 0:
            return math.log(result)
        dtype = graph.tables.values.dtype
        tolerance = 1000 * np.finfo(dtype if dtype in FLOAT_DTYPES else float).eps
        result = compute_real_logarithm(convert_to_scaled(result), tolerance)
    return float(result) if query.row_count is None else result


def _find_namespace(graph: NFG, likelihoods: EvidenceLike) -> ArrayNamespace | None:
    """Return the array library of the tables and `likelihoods`, or None if it is NumPy."""
    if graph.foreign is None and likelihoods is None:
        return None
    vectors = [weights for _, weights in getattr(likelihoods, "items", tuple)()]
    namespace = ArrayNamespace.from_arrays([graph.foreign, likelihoods, *vectors])
    return None if namespace is NUMPY else namespace


def _convert_unsigned_to_floats(graph: NFG, converter: EntryConverter) -> Array:
    """Return the entries, with integers as floats, which are faster, if nothing can cancel."""
    values = convert_to_semiring(graph, converter)
    is_unsigned = values.dtype == np.int64 and values.min(initial=0) >= 0
    return values.astype(np.float64) if is_unsigned else values
