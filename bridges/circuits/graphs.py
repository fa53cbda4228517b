"""Conversion of a circuit to a graph whose partition function is its distribution."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

import circuits
from bridges.circuits.terms import build_program, build_program_template
from bridges.circuits.trees import build_cores
from bridges.errors import as_input_errors
from bridges.internals import (
    CompiledGraph,
    SparseProgram,
    flatten_implicit_factors,
    reshape_result,
    validate_weights,
)
from circuits import Circuit, DeterminantalProcess
from circuits.circuit import QUOTIENT, SUM, validate_circuit
from circuits.conversion import eliminate_complements
from circuits.scopes import compute_complete_scopes
from circuits.semantics import HOMOGENEOUS, INVERSE_BASES
from circuits.smoothing import is_nearly_decomposable
from nfg import NFG, InputError, contract
from nfg.model.algebra import Factors
from nfg.model.factors import select_implicit_factors
from nfg.model.untransformed import attach_primal
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.tables import as_arrays
from nfg.runtime.arrays import Array, DeviceArray
from nfg.sparse import Determinantal, Layered


@as_input_errors()
def to_nfg(
    circuit: Circuit | DeterminantalProcess,
    *,
    flat: bool = False,
    weights: ArrayLike | DeviceArray | None = None,
) -> NFG:
    """Convert a circuit or a determinantal process to a graph.

    A structured-decomposable circuit becomes a tree of sparse cores, any other circuit one
    `Layered` factor, and a process one `Determinantal` factor.

    Args:
        circuit: A multilinear circuit in any semantics, or a process.
        flat: Whether to use only dense tables: small ones with a variable per wire of a circuit,
            or one table of all 2^n subsets of a process.
        weights: A replacement for `circuit.weights`, for a smooth, decomposable network circuit.
            The entries for the edges of products are ignored. If this is a PyTorch or JAX array,
            `nfg.log_partition` is differentiable with respect to it.

    Returns:
        A graph with a half-edge per variable, whose Z is the unnormalized table of Pr.

    Raises:
        InputError: `circuit` is not multilinear or that is undecided, or `weights` does not fit it.
        TooLargeError: `flat` is true and the graph would be too large.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> graph = to_nfg((9 + 25 * x + 21 * y + 45 * x * y).circuit("generating"))
        >>> nfg.contract(graph)
        array([[ 9, 21],
               [25, 45]])
        >>> nfg.marginals(graph)["x"].round(9)
        array([0.3, 0.7])
    """
    if isinstance(circuit, DeterminantalProcess):
        if weights is not None:
            raise InputError("weights= is for a circuit, not for a process")
        factor, names = Determinantal(circuit.absent, circuit.present), circuit.variables
        graph = NFG.from_factors([(factor, names)], names)
    else:
        validate_circuit(circuit)
        graph = NFG.from_factors(
            _build_factors(circuit, not flat)
            if weights is None
            else _build_weighted_factors(circuit, weights),
            circuit.variables,
            sizes=dict(zip(circuit.variables, circuit.sizes.tolist(), strict=True)),
            states=circuit.states,
        )
    if not flat:
        return graph
    result = flatten_implicit_factors(graph, allow_tables=False, contract_graph=contract)
    if not any(x.has_basis_change for x in select_implicit_factors(graph.rules).values()):
        return result
    # The change of basis on each half-edge introduces signs, like a transform.
    return attach_primal(result, graph)


@dataclasses.dataclass(eq=False)
class _DeterminismCheck:
    """A picklable callable that checks the determinism of `circuit` once, on first use."""

    circuit: Circuit | None
    result: bool
    """Until the first call, `circuit.is_declared_deterministic`."""

    def __call__(self) -> bool:
        if (circuit := self.circuit) is not None:
            holds = circuits.check_deterministic(circuit).holds
            self.result, self.circuit = self.result if holds is None else holds, None
        return self.result


def _build_factors(circuit: Circuit, allow_tree: bool) -> Factors:
    source = circuit = circuits.convert(circuit, circuit.semantics)
    has_indicators = circuit.semantics == "likelihood" and (circuit.sizes != 2).any()
    if circuit.semantics in HOMOGENEOUS or has_indicators or is_nearly_decomposable(circuit):
        circuit = circuits.convert(circuit, "network")
    shape = circuit.sizes.tolist()
    if circuit.semantics != "network":
        factor = Layered(
            _build_polynomial_program(circuit), shape, INVERSE_BASES[circuit.semantics]
        )
        return [(factor, circuit.variables)]

    is_deterministic = _DeterminismCheck(source, circuit.is_declared_deterministic)
    if allow_tree and (cores := build_cores(circuit, is_deterministic)):
        return cores
    program, is_complete = build_program(circuit), bool(compute_complete_scopes(circuit))
    factor = Layered(program, shape, is_decomposable=is_complete, is_deterministic=is_deterministic)
    return [(factor, circuit.variables)]


def _build_weighted_factors(circuit: Circuit, weights: DeviceArray) -> Factors:
    from bridges.internals import DifferentiableCircuit

    if (
        circuit.semantics != "network"
        or not compute_complete_scopes(circuit)
        or QUOTIENT in circuit.kinds
    ):
        raise InputError("weights= needs a smooth, decomposable circuit in the network semantics")
    namespace = ArrayNamespace.from_arrays([weights])
    [array] = as_arrays([weights], lambda _: "weights=", namespace)
    if tuple(array.shape) != (circuit.size,):
        raise InputError(
            f"weights= must have shape ({circuit.size},), one per edge, got {tuple(array.shape)}"
        )
    if namespace is NUMPY:
        is_sum_edge = circuit.kinds[circuit.parents] == SUM
        edge_weights = np.where(is_sum_edge, validate_weights(weights, "weights"), 1)
        return _build_factors(dataclasses.replace(circuit, weights=edge_weights), allow_tree=True)
    template, shape = build_program_template(circuit), circuit.sizes.tolist()
    return [(DifferentiableCircuit(template, 1 * weights, shape), circuit.variables)]


def _build_polynomial_program(circuit: Circuit) -> SparseProgram:
    """Return the program whose inputs are the indeterminates of the polynomial of `circuit`."""
    if circuit.semantics in HOMOGENEOUS:
        return build_program(circuit)
    source = eliminate_complements(circuit) if circuit.semantics == "likelihood" else circuit
    return build_program(source, circuit.first_leaves + 1)


@as_input_errors()
def polynomial_values(circuit: Circuit, points: ArrayLike) -> ContractionResult:
    """Evaluate the polynomial of a circuit, in the circuit's semantics.

    Args:
        circuit: The circuit.
        points: A point, or a matrix with a point per row. A point has a coordinate per variable.
            In the two network semantics it has one per state of each variable: x-bar, and then x.

    Returns:
        The value at each point, in the types that `nfg.contract` returns.

    Raises:
        InputError: `points` has the wrong shape or is not numeric, or `circuit` is a likelihood
            circuit with a variable that is not binary.

    Examples:
        >>> x, y = circuits.variables("x y")
        >>> polynomial_values((1 + x * y).circuit("generating"), [[2, 3], [-1, 0.5]])
        array([7. , 0.5])
    """
    if QUOTIENT in validate_circuit(circuit).kinds:
        circuit = circuits.convert(circuit, circuit.semantics)
    if circuit.semantics == "likelihood" and (circuit.sizes != 2).any():
        raise InputError("polynomial_values requires binary variables in the likelihood semantics")
    program, coordinates = _build_polynomial_program(circuit), validate_weights(points, "points")
    if coordinates.ndim not in (1, 2) or coordinates.shape[-1] != program.input_count:
        raise InputError(
            f"points must have {program.input_count} columns, got shape {coordinates.shape}"
        )
    inputs: Array = np.atleast_2d(coordinates).T
    graph = NFG.from_factors([(Layered(program, [program.input_count]), ["inputs"])])
    z = CompiledGraph(graph, contract).compute_partition(inputs)
    return reshape_result(z, [*coordinates.shape[:-1]])
