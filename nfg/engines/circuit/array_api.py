"""ln Z of a circuit whose weights or likelihoods are arrays of PyTorch, JAX or CuPy."""

import math
from collections.abc import Mapping

import numpy as np

from nfg.backends.array_api.conversion import compute_log
from nfg.backends.array_api.formats import EntryScaledFormat
from nfg.backends.array_api.sparse_runner import (
    compute_log_outputs,
    compute_scaled_outputs,
    convert_constants,
)
from nfg.engines.base import Query
from nfg.engines.circuit.compiled import CompiledGraph
from nfg.engines.circuit.evidence import EvidenceVectors
from nfg.errors import InputError, SignedWeightsError
from nfg.ir.sparse_program import SparseProgram
from nfg.lowering.evidence import EvidenceLike, get_variable_index
from nfg.lowering.factors.sparse import Layered
from nfg.model.factors import NEVER_DETERMINISTIC
from nfg.model.graph import NFG
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.logarithms import compute_logarithms
from nfg.numeric.scaled import ScaledArray
from nfg.numeric.semirings import SUM_PRODUCT
from nfg.numeric.tables import as_arrays
from nfg.runtime.arrays import DeviceArray
from nfg.runtime.limits import reject_job_resources


class DifferentiableCircuit(Layered):
    """A layered factor whose weights are an array of another library.

    The weights of `outline` are indices into `array`, or -1 for a weight of 1.
    """

    def __init__(self, outline: SparseProgram, array: DeviceArray, shape: list[int]) -> None:
        self.outline, self.shape = outline, tuple(shape)
        self.device_weights = _validate_weights(
            ArrayNamespace.from_arrays([array]), array, "weights"
        )
        self.basis, self.radii, self.entry_count = None, (1.0,), len(outline.terms.weights)
        self.is_decomposable, self.is_deterministic = False, NEVER_DETERMINISTIC

    def __getattr__(self, name: str) -> object:
        """Copy the weights to the host on first use, by a query that cannot run on the device."""
        if name not in ("program", "weights"):
            raise AttributeError(name)
        values = np.append(self._namespace.to_numpy(self.device_weights), 1.0)
        self.weights = values[self.outline.terms.weights]
        self.program = self.outline.replace_weights(self.weights)
        return vars(self)[name]

    @property
    def _namespace(self) -> ArrayNamespace:
        return ArrayNamespace.from_arrays([self.device_weights])

    def __repr__(self) -> str:
        return f"<Layered: {len(self.shape):,} ports, weights in {self._namespace}>"


def find_namespace(compiled: CompiledGraph, likelihoods: EvidenceLike) -> ArrayNamespace:
    """Return the array library of the weights of `compiled` and of `likelihoods`."""
    weights = compiled.factor.device_weights
    if weights is None and (likelihoods is None or type(likelihoods) is np.ndarray):
        return NUMPY
    arrays = [*likelihoods.values()] if isinstance(likelihoods, Mapping) else [likelihoods]
    return ArrayNamespace.from_arrays([weights, *arrays])


def compute_log_partition(
    namespace: ArrayNamespace, compiled: CompiledGraph, query: Query
) -> DeviceArray:
    """Return ln Z as an array of `namespace`, through which gradients flow."""
    factor = compiled.factor
    if not compiled.is_single_program:
        raise InputError(
            f"arrays in {namespace} need a circuit in the network semantics, by itself"
        )
    if factor.device_weights is None and not compiled.is_monotone:
        raise SignedWeightsError(f"arrays in {namespace} need a circuit with no negative weight")
    evidence = EvidenceVectors(compiled, Query(query.name, query.evidence, None, None))
    vectors = _convert_likelihoods(namespace, compiled.graph, query.likelihoods)
    row_counts = {len(vector) for vector in vectors if vector.ndim == 2}
    if evidence.query.row_count is not None:
        row_counts.add(evidence.query.row_count)
    if len(row_counts) > 1:
        raise InputError(
            f"a batch needs as many rows for every variable, but has {sorted(row_counts)}"
        )

    module, row_count = namespace.module, max(row_counts, default=1)
    seconds = 3e-8 * factor.entry_count * row_count
    reject_job_resources(f"a circuit with arrays in {namespace}", seconds)
    likelihoods = None
    if vectors:
        blocks = [module.broadcast_to(x, (row_count, x.shape[-1])) for x in vectors]
        likelihoods = _validate_weights(namespace, module.concatenate(blocks, 1), "likelihoods").T
    arrays = [x for x in (likelihoods, factor.device_weights) if x is not None]
    if any(map(namespace.needs_gradient_at_zero, arrays)):
        z = _evaluate_scaled(namespace, evidence, likelihoods)
        log_z = compute_log(namespace, z, np.result_type(*map(namespace.get_dtype, arrays)))
    else:
        log_z = _evaluate_logarithms(namespace, evidence, likelihoods)
    return log_z if row_counts else log_z[0]


def _convert_likelihoods(
    namespace: ArrayNamespace, graph: NFG, likelihoods: EvidenceLike
) -> list[DeviceArray]:
    """Return arrays whose last axes together have all states. Each may have an axis of rows."""
    if likelihoods is None:
        return []
    sizes = graph.sizes.tolist()
    if not isinstance(likelihoods, Mapping):
        if len(set(sizes)) != 1:
            raise InputError("an array of likelihoods needs variables that are all of one size")
        _check_shape(array := namespace.convert_array(likelihoods), (len(sizes), sizes[0]))
        return [array.reshape(*array.shape[:-2], sum(sizes))]
    by_index, vectors = {get_variable_index(graph, x): y for x, y in likelihoods.items()}, []
    for index, size in enumerate(sizes):
        weights = by_index.get(index, np.ones(size, np.float32))
        [vector] = as_arrays([weights], lambda _: "a likelihood", namespace)
        vectors.append(namespace.convert_array(vector))
        _check_shape(vectors[-1], (size,))
    return vectors


def _evaluate_logarithms(
    namespace: ArrayNamespace, evidence: EvidenceVectors, likelihoods: DeviceArray | None
) -> DeviceArray:
    """Return ln Z of each row, computed in log space."""
    factor, module = evidence.compiled.factor, namespace.module
    log_likelihoods = 0 if likelihoods is None else namespace.compute_log(likelihoods)
    if isinstance(factor, DifferentiableCircuit):
        program, logs = factor.outline, namespace.compute_log(factor.device_weights)
        logs = module.concatenate([logs, module.zeros_like(logs[:1])])[program.terms.weights]
    else:
        program, dtype = evidence.compiled.program, namespace.get_dtype(log_likelihoods)
        logs = namespace.cast_array(compute_logarithms(factor.weights), dtype)
    indicators = namespace.cast_array(evidence.vectors, namespace.get_dtype(logs))
    inputs = namespace.compute_log(indicators) + log_likelihoods
    return compute_log_outputs(program, logs, inputs, namespace)[0]


def _evaluate_scaled(
    namespace: ArrayNamespace, evidence: EvidenceVectors, likelihoods: DeviceArray | None
) -> ScaledArray:
    """Return Z of each row as a mantissa, which has derivatives at 0 where a logarithm has none."""
    factor, dtype = evidence.compiled.factor, namespace.get_widest_float()
    number_format = EntryScaledFormat(namespace, SUM_PRODUCT, dtype)
    inputs = convert_constants(namespace, evidence.vectors, dtype)
    if likelihoods is not None:
        scaled = number_format.normalize_entries(namespace.cast_array(likelihoods, dtype), 0)
        inputs = number_format.multiply_tensors(inputs, scaled)
    if isinstance(factor, DifferentiableCircuit):
        program, one = factor.outline, convert_constants(namespace, np.ones(1), dtype)
        scaled = number_format.normalize_entries(
            namespace.cast_array(factor.device_weights, dtype), 0
        )
        weights = number_format.concatenate_tensors([scaled, one])[program.terms.weights]
    else:
        program = evidence.compiled.program
        weights = convert_constants(namespace, factor.weights, dtype)
    return compute_scaled_outputs(program, weights, inputs, namespace)[0]


def _check_shape(array: DeviceArray, shape: tuple[int, ...]) -> None:
    if shape not in (actual := tuple(array.shape), actual[1:]):
        raise InputError(f"likelihoods need the shape {shape}, or rows of that, not {actual}")


def _validate_weights(namespace: ArrayNamespace, weights: DeviceArray, name: str) -> DeviceArray:
    if (dtype := namespace.get_dtype(weights)).kind != "f":
        raise InputError(f"{name} in {namespace} must be real floats, not {dtype}")
    error = SignedWeightsError(f"{name} in {namespace} must be finite and not negative")
    namespace.raise_if(~((weights >= 0) & (weights < math.inf)).all(), error)
    return weights
