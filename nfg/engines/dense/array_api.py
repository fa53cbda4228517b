"""Z of a graph whose tables or likelihoods are arrays of PyTorch, JAX or CuPy.

The graph is lowered as any other, but with the index of each entry instead of its value. One
gather, on the device, then builds all the inputs of a contraction.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from nfg.backends.array_api.conversion import (
    compute_exp,
    compute_log,
    convert_to_float,
    normalize_entries,
)
from nfg.backends.array_api.formats import EntryScaledFormat
from nfg.engines.base import Query
from nfg.engines.dense.query import BatchChunk, DenseModel, DenseQuery
from nfg.errors import InputError, RangeError
from nfg.execution.array_api import (
    check_entries,
    contract_flat_tables,
    contract_scaled_tables,
    split_tables,
)
from nfg.lowering.dense import PRUNE_NOTHING
from nfg.lowering.entries import LOG_SEMIRINGS, EntryConverter, convert_to_semiring
from nfg.lowering.evidence import Evidence, EvidenceLike
from nfg.lowering.indexing import FIRST_INDEX, IndexConverter
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.numeric.scaled import ScaledArray
from nfg.numeric.semirings import LOG, SUM_PRODUCT, Entries, Semiring
from nfg.numeric.tables import FLOAT_DTYPES, find_common_dtype, flatten_as_floats
from nfg.runtime.arrays import DeviceArray, DType, Ints


def compute_partition(namespace: ArrayNamespace, model: DenseModel, query: Query) -> DeviceArray:
    """Return Z in `query.semiring`, as an array of `namespace`."""
    semiring = query.semiring
    if model.graph.is_logarithmic:
        semiring = LOG_SEMIRINGS.get(semiring, semiring)
    with namespace.use_device():
        z, dtype, is_weight = _contract_on_device(
            namespace, model, query, semiring, is_closed=False
        )
        if query.semiring.scales:
            z = z if is_weight else compute_exp(namespace, z.mantissa)
            return convert_to_float(namespace, z, dtype)
        return compute_log(namespace, z, dtype) if is_weight else z.mantissa


def compute_log_partition(
    namespace: ArrayNamespace, model: DenseModel, query: Query
) -> DeviceArray:
    """Return ln Z, summed over the half-edges, as an array of `namespace`."""
    semiring = LOG if model.graph.is_logarithmic else SUM_PRODUCT
    with namespace.use_device():
        z, dtype, is_weight = _contract_on_device(namespace, model, query, semiring, is_closed=True)
        return compute_log(namespace, z, dtype) if is_weight else z.mantissa


def _contract_on_device(
    namespace: ArrayNamespace,
    model: DenseModel,
    query: Query,
    semiring: Semiring,
    *,
    is_closed: bool,
) -> tuple[ScaledArray, DType, bool]:
    """Return Z, the dtype of the tables, and whether Z is a weight and not a logarithm.

    If `is_closed`, the half-edges are summed.
    """
    graph = model.graph
    evidence = Evidence.from_arguments(
        graph, _copy_to_host(namespace, query.evidence), _copy_to_host(namespace, query.likelihoods)
    )
    arrays = [graph.tables.values if graph.foreign is None else graph.foreign]
    raw_vectors = _split_likelihoods(namespace, query.likelihoods)
    for raw, (_, validated) in zip(raw_vectors, evidence.likelihoods, strict=True):
        arrays.append(raw if namespace.is_own_array(raw) else validated)
    if (dtype := find_common_dtype(arrays, graph.describe, namespace)) == np.int64:
        dtype = np.dtype(np.float64)
    if dtype not in FLOAT_DTYPES:
        raise InputError(f"arrays of {namespace} do not mix with exact or symbolic entries")

    converter = EntryConverter.for_contraction(graph, semiring)
    if not namespace.is_traced(graph.foreign):
        convert_to_semiring(graph, converter)  # For its checks, which name the factor.
    values, *vectors = (flatten_as_floats(namespace, array, dtype) for array in arrays)
    parts = [flatten_as_floats(namespace, np.array(semiring.literals), dtype)]
    parts.append(_convert_entries(namespace, values, converter.entry_kind, semiring))
    indexed_likelihoods, offset = [], FIRST_INDEX + len(values)
    for vector, (variable, weights) in zip(vectors, evidence.likelihoods, strict=True):
        if namespace.is_traced(vector):
            namespace.raise_if((vector.real < 0).any(), InputError("a likelihood is negative"))
        parts.append(_convert_entries(namespace, vector, "weights", semiring))
        indices = offset + np.arange(weights.size).reshape(weights.shape)
        indexed_likelihoods.append((variable, indices))
        offset += weights.size
    entries = namespace.module.concatenate(parts)
    if namespace.is_traced(entries):
        check_entries(namespace, [entries], semiring, lambda _: "the tables and the likelihoods")

    # A logarithm has no derivatives at a weight of 0, but a mantissa has all of them.
    weight_arrays = [*vectors, values] if converter.entry_kind == "weights" else vectors
    scaled = check_range = None
    if semiring is LOG and any(map(namespace.needs_gradient_at_zero, weight_arrays)):
        scaled, check_range = _scale_entries(namespace, values, converter.entry_kind, vectors)

    def gather_tables(chunk: BatchChunk, source: DeviceArray) -> Sequence[DeviceArray]:
        return split_tables(namespace, chunk.tables, partial(_gather_entries, namespace, source))

    def contract_chunk(chunk: BatchChunk) -> ScaledArray:
        if scaled is None:
            tables = gather_tables(chunk, entries)
            return contract_flat_tables(chunk.contraction, namespace, tables, semiring)
        components = (gather_tables(chunk, x) for x in (scaled.mantissa, scaled.exponent))
        return contract_scaled_tables(
            chunk.contraction, namespace, [*map(ScaledArray, *components)]
        )

    output = [x for x in graph.external_variables.tolist() if x not in evidence.states]
    dense = DenseQuery(
        model,
        IndexConverter.for_semiring(semiring),
        evidence._replace(likelihoods=indexed_likelihoods),
        query.memory,
        output=() if is_closed else output,
        pruning_level=PRUNE_NOTHING,
        pass_count=4,
    )
    z = _concatenate_chunks(namespace, dense.map_chunks(contract_chunk, is_sequential=True))
    z = z[0 if evidence.row_count is None else slice(evidence.row_count)]
    if check_range:
        check_range(z)
    return z, namespace.get_dtype(entries), semiring.scales or scaled is not None


def _gather_entries(namespace: ArrayNamespace, values: DeviceArray, indices: Ints) -> DeviceArray:
    return values[namespace.convert_array(indices)]


def _scale_entries(
    namespace: ArrayNamespace,
    values: DeviceArray,
    entry_kind: Entries | None,
    vectors: Sequence[DeviceArray],
) -> tuple[ScaledArray, Callable[[ScaledArray], None]]:
    """Return 0, 1, `values` and `vectors` as weights with an exponent each; and a range check.

    The check raises `RangeError` if a result depends on a log-weight too low for such an exponent.
    """
    dtype = namespace.get_widest_float()
    values, *vectors = (namespace.cast_array(x.real, dtype) for x in (values, *vectors))
    number_format = EntryScaledFormat(namespace, SUM_PRODUCT, dtype)
    limit = 1e5 if dtype == np.float32 else 5e8
    literals = flatten_as_floats(namespace, np.arange(2), dtype)
    parts = [number_format.normalize_entries(x, 0) for x in (literals, *vectors)]
    if entry_kind == "weights":
        parts.insert(1, number_format.normalize_entries(values, 0))
        return number_format.concatenate_tensors(parts), lambda _: None
    logs = -values if entry_kind == "costs" else values
    is_clipped = (logs < -limit) & (logs > -math.inf)
    parts.insert(1, compute_exp(namespace, namespace.module.where(is_clipped, -limit, logs)))
    positive_sum = namespace.stop_gradient(logs).clip(0).sum()

    def check_range(z: ScaledArray) -> None:
        log_z = namespace.stop_gradient(compute_log(namespace, z, dtype))
        is_low = (log_z > -math.inf) & (log_z - positive_sum < -limit / 2)
        error = RangeError(
            f"a derivative at a likelihood of 0 needs log-weights of at most {limit:g} in "
            "magnitude; subtract a constant from each table"
        )
        namespace.raise_if(is_clipped.any() & is_low.any(), error)

    return number_format.concatenate_tensors(parts), check_range


def _copy_to_host(namespace: ArrayNamespace, argument: EvidenceLike) -> EvidenceLike:
    """Return `argument` in NumPy, for validation. Traced likelihoods are replaced by ones."""

    def copy_array(array: DeviceArray) -> DeviceArray:
        if not namespace.is_own_array(array):
            return array
        if namespace.is_concrete(array):
            return namespace.to_numpy(array)
        if namespace.get_dtype(array).kind not in "fc":
            raise InputError("evidence cannot be traced by JAX; give one-hot likelihoods= instead")
        return np.ones(array.shape)

    if hasattr(argument, "items") and argument is not None:
        return {name: copy_array(array) for name, array in argument.items()}
    return copy_array(argument)


def _split_likelihoods(
    namespace: ArrayNamespace, likelihoods: DeviceArray
) -> Iterable[DeviceArray]:
    """Return the weights of each variable, in the library that the user passed them in."""
    if hasattr(likelihoods, "shape"):
        module = namespace.module if namespace.is_own_array(likelihoods) else np
        return module.moveaxis(likelihoods, -2, 0)
    return () if likelihoods is None else (weights for _, weights in likelihoods.items())


def _convert_entries(
    namespace: ArrayNamespace, values: DeviceArray, entry_kind: Entries | None, semiring: Semiring
) -> DeviceArray:
    """Return `values`, which are of `entry_kind`, as elements of `semiring`."""
    if entry_kind == semiring.entries:
        return values
    logs = namespace.compute_log(values.real) if entry_kind == "weights" else values
    return -logs if "costs" in (entry_kind, semiring.entries) else logs


def _concatenate_chunks(namespace: ArrayNamespace, results: Sequence[ScaledArray]) -> ScaledArray:
    if len(results) == 1:
        return results[0]
    concatenate = namespace.module.concatenate
    if all(isinstance(x.exponent, int) and not x.exponent for x in results):
        return ScaledArray(concatenate([x.mantissa for x in results]), 0)
    results = [normalize_entries(namespace, result) for result in results]
    return ScaledArray(
        concatenate([x.mantissa for x in results]), concatenate([x.exponent for x in results])
    )
