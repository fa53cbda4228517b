"""Solvers of KLay, PySDD and cirkit for the suite `circuits`, all in float64."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import PeerObject, Solver
from bridges.circuits.terms import build_program
from circuits import Circuit
from circuits.building import CircuitBuilder
from circuits.circuit import PRODUCT, SUM

type BatchFunction = Callable[[np.ndarray], np.ndarray]


def to_klay(path: Path, circuit: Circuit) -> tuple[PeerObject, np.ndarray]:
    """Return a KLay circuit, and the weights of the literals that were added to it.

    KLay parses SDD and d4 files itself. For other formats it gets `circuit` as nfg simplifies it,
    with a literal for each distinct weight.
    """
    import klay

    result = klay.Circuit()
    if path.suffix == ".sdd" or "d4" in path.name:
        (result.add_sdd_from_file if path.suffix == ".sdd" else result.add_d4_from_file)(str(path))
        return result, np.empty(0)
    program, variable_count = build_program(circuit), len(circuit.sizes)
    weights, weight_indices = np.unique(program.terms.weights.astype(float), return_inverse=True)
    literals = [sign * variable for variable in range(1, variable_count + 1) for sign in (-1, 1)]
    nodes = [result.true_node(), *map(result.literal_node, literals)]
    terms = zip(*(array.tolist() for array in (*program.terms[:3], weight_indices)), strict=True)
    for _, node_terms in itertools.groupby(terms, lambda term: term[0]):
        products = []
        for _, left, right, weight_index in node_terms:
            factors = [nodes[index] for index in (left, right) if index]
            if weights[weight_index] != 1:
                variable = variable_count + 1 + weight_index // 2
                factors.append(result.literal_node(variable * (-1) ** weight_index))
            products.append(factors[0] if len(factors) == 1 else result.and_node(factors))
        nodes.append(products[0] if len(products) == 1 else result.or_node(products))
    result.set_root(nodes[program.outputs[0]])
    return result, np.resize(weights, len(weights) + len(weights) % 2)


def create_klay_solver(
    path: Path,
    circuit: Circuit,
    vectors: np.ndarray,
    *,
    backend: str,
    semiring: str,
    chunk_size: int,
    is_backward: bool,
) -> Solver:
    """Return a solver for log Z of each row of `vectors`, or if `is_backward` for P(state 1)."""
    klay_circuit, weights = to_klay(path, circuit)
    klay_circuit.remove_unused_nodes()
    with np.errstate(divide="ignore"):
        inputs, weights = map(np.log if semiring == "log" else np.asarray, (vectors, weights))
    compile_circuit = {"jax": compile_for_jax, "torch": compile_for_torch}[backend]
    evaluate = compile_circuit(klay_circuit, weights, semiring, is_backward)
    chunks = np.array_split(inputs, -(-len(inputs) // chunk_size))

    def evaluate_batch() -> np.ndarray:
        outputs = np.concatenate([evaluate(chunk) for chunk in chunks])
        if not is_backward:
            return outputs
        marginals = outputs if semiring == "log" else outputs * vectors
        missing_mass = 1 - marginals.sum(2)  # Nonzero where the circuit is not smooth.
        return marginals[..., 1] + missing_mass * vectors[..., 1] / vectors.sum(2)

    return evaluate_batch


def compile_for_jax(
    circuit: PeerObject, weights: np.ndarray, semiring: str, is_backward: bool
) -> BatchFunction:
    import jax

    jax.config.update("jax_enable_x64", True)
    function, concatenate = circuit.to_jax_function(semiring), jax.numpy.concatenate

    def compute_log_z(row: jax.Array) -> jax.Array:
        positive_weights = concatenate([row[:, 1], weights[::2]])
        [z] = function(positive_weights, concatenate([row[:, 0], weights[1::2]]))
        return z if semiring == "log" else jax.numpy.log(z)

    return jax.jit(jax.vmap(jax.grad(compute_log_z) if is_backward else compute_log_z))


def compile_for_torch(
    circuit: PeerObject, weights: np.ndarray, semiring: str, is_backward: bool
) -> BatchFunction:
    import torch

    module = circuit.to_torch_module(semiring, compile=False)
    weight_pairs = torch.tensor(weights).view(-1, 2)

    def evaluate_chunk(rows: np.ndarray) -> np.ndarray:
        inputs = torch.from_numpy(rows).requires_grad_(is_backward)
        constants = weight_pairs.flip(1).expand(len(rows), -1, -1)
        literal_weights = torch.cat([inputs, constants], 1).squeeze(0)
        z = module(literal_weights[..., 1], literal_weights[..., 0]).reshape(-1)
        log_z = z if semiring == "log" else z.log()
        return (torch.autograd.grad(log_z.sum(), inputs)[0] if is_backward else log_z).numpy()

    return evaluate_chunk


def create_pysdd_solver(path: Path, vector: np.ndarray) -> Solver:
    """Return a solver for log Z of the SDD in `path`, with the literal weights `vector`."""
    from pysdd.sdd import SddManager, Vtree

    manager = SddManager.from_vtree(Vtree.from_file(bytes(path.with_suffix(".vtree"))))
    counter = manager.read_sdd_file(bytes(path)).wmc(log_mode=False)

    def compute_log_z(_: object = manager) -> np.ndarray:  # The default keeps `manager` alive.
        counter.set_literal_weights_from_array(np.append(vector[::-1, 0], vector[:, 1]))
        return np.log([counter.propagate()])

    return compute_log_z


class DenseCircuitParameters:
    """Random parameters of a circuit in cirkit's architecture.

    That is a binary tree of regions with `unit_count` units each, categorical leaves, and a
    Hadamard product below each dense sum layer.
    """

    def __init__(self, variable_count: int, unit_count: int, state_count: int) -> None:
        rng = np.random.default_rng(0)
        self.leaves = rng.dirichlet(np.ones(state_count), (variable_count, unit_count))
        self.layers = [*rng.dirichlet(np.ones(unit_count), (variable_count - 1, unit_count))]
        self.layers[-1] = self.layers[-1][:1]

    def build_circuit(self) -> Circuit:
        variable_count, unit_count, state_count = self.leaves.shape
        builder = CircuitBuilder(range(variable_count), [state_count] * variable_count)

        def add_sum_layer(children: np.ndarray, weights: np.ndarray) -> np.ndarray:
            child_counts = np.full(len(weights), len(children))
            all_children = np.tile(children, len(weights))
            return builder.add_nodes(SUM, child_counts, all_children, weights.ravel())

        indicators = np.arange(builder.leaf_count).reshape(-1, state_count)
        regions = [*map(add_sum_layer, indicators, self.leaves)]
        for index, weights in enumerate(self.layers):
            pairs = np.column_stack(regions[2 * index : 2 * index + 2])
            products = builder.add_nodes(PRODUCT, np.full(unit_count, 2), pairs)
            regions.append(add_sum_layer(products, weights))
        return builder.build_circuit(int(regions[-1][0]), "network")

    def create_cirkit_solver(self, rows: np.ndarray, semiring: str, chunk_size: int) -> Solver:
        import torch
        from cirkit import pipeline
        from cirkit.symbolic import circuit, layers, parameters
        from cirkit.utils.scope import Scope

        def as_constant(values: np.ndarray) -> PeerObject:
            constant = parameters.ConstantParameter(*values.shape, value=values)
            return parameters.Parameter.from_input(constant)

        torch.set_default_dtype(torch.float64)
        (_, unit_count, state_count), layer_inputs = self.leaves.shape, {}
        regions = [
            layers.CategoricalLayer(
                Scope([variable]), unit_count, num_categories=state_count, probs=as_constant(table)
            )
            for variable, table in enumerate(self.leaves)
        ]
        for index, weights in enumerate(self.layers):
            product = layers.HadamardLayer(unit_count)
            layer_inputs[product] = regions[2 * index : 2 * index + 2]
            regions.append(layers.SumLayer(unit_count, len(weights), weight=as_constant(weights)))
            layer_inputs[regions[-1]] = [product]
        all_layers = [*dict.fromkeys([*regions, *layer_inputs])]
        context = pipeline.PipelineContext("torch", semiring=semiring, fold=True, optimize=True)
        module = context.compile(circuit.Circuit(all_layers, layer_inputs, regions[-1:]))
        chunks = torch.from_numpy(rows).split(chunk_size)

        @torch.inference_mode()
        def compute_log_z() -> np.ndarray:
            z = torch.cat([module(chunk) for chunk in chunks]).reshape(-1)
            return (z if semiring == "lse-sum" else z.log()).numpy()

        return compute_log_z
