"""Compilation of a graph to a circuit."""

import numpy as np

from bridges.circuits.terms import build_program
from bridges.internals import (
    ONE,
    SparseProgram,
    SubgraphInliner,
    compile_graph,
    flatten_implicit_factors,
    get_compiled_graph,
)
from circuits import Circuit
from circuits.building import CircuitBuilder
from circuits.circuit import PRODUCT, SUM
from nfg import NFG, InputError, Plan, contract
from nfg.inference.cancellation import check_tables
from nfg.model.visible_graph import get_visible_graph
from nfg.runtime.arrays import compute_offsets
from nfg.sparse import Layered
from nfg.transforms.normal import as_weights


def to_circuit(graph: NFG, plan: Plan | None = None) -> Circuit:
    """Compile a graph to the circuit of its network polynomial, over all its variables.

    Args:
        graph: A graph whose entries are numbers.
        plan: A contraction plan for the tables of `graph`, such as `nfg.prepare(graph).plan`.

    Returns:
        A smooth, structured-decomposable circuit, with a term for each nonzero multiply-add of
        the plan.

    Raises:
        InputError: `graph` or `plan` has the wrong type, or an entry is not a number.
        TooLargeError: The circuit would exceed the memory limit.

    Examples:
        >>> circuits.to_sympy(to_circuit(NFG.from_factors([([[1, 0], [3, 4]], "ab")])))
        4*a*b + 3*a*b_bar + a_bar*b_bar
    """
    if not isinstance(graph, NFG):
        raise InputError(f"graph must be an NFG, got {type(graph).__name__}")
    if not isinstance(plan, Plan | None):
        raise InputError(f"plan must be a Plan, got {type(plan).__name__}")
    check_tables(graph)
    inliner = SubgraphInliner(graph, tabulate_repeated=False, contract_graph=contract)
    graph = as_weights(inliner.inline_graph(graph))
    visible, compiled = get_visible_graph(graph), None if plan else get_compiled_graph(graph)
    if compiled and compiled.is_single_program and isinstance(compiled.factor, Layered):
        program = compiled.factor.program
    else:
        indices = [graph.numbers[name] for name in visible.variables]
        path = plan.ssa_path if plan else None
        flat = flatten_implicit_factors(graph, keep_sparse=True, contract_graph=contract)
        program = compile_graph(flat, indices, path)
    builder = CircuitBuilder(visible.variables, visible.sizes)
    return builder.build_circuit(_add_program(builder, program), "network", states=visible.states)


def fold_constants(circuit: Circuit) -> Circuit:
    """Return a network `circuit` with its constants folded into the weights of sums."""
    builder = CircuitBuilder.from_circuit(circuit)
    return builder.build_circuit(_add_program(builder, build_program(circuit)), circuit.semantics)


def _add_program(builder: CircuitBuilder, program: SparseProgram) -> int:
    """Add the products and then the sum of each node of `program`, and return the root."""
    (targets, left, right, weights), input_count = program.terms, program.input_count
    if weights.dtype == object and not all(hasattr(x, "as_integer_ratio") for x in set(weights)):
        raise InputError("the entries of graph must be numbers to be circuit weights")
    is_product, term_counts = right != ONE, np.diff(program.starts)[input_count + 1 :]
    nodes = np.append(builder.one_node, np.arange(program.node_count - 1))
    product_offsets = compute_offsets(is_product)
    nodes[input_count + 1 :] += 1 + product_offsets[program.starts[input_count + 2 :]]
    products = (targets + product_offsets[:-1])[is_product]
    terms = nodes[left]
    terms[is_product] = products
    parents = np.append(products.repeat(2), nodes[targets]) - input_count - 1
    pairs = np.column_stack([nodes[left], nodes[right]])[is_product]
    order, kinds = parents.argsort(kind="stable"), np.full(len(products) + len(term_counts), SUM)
    kinds[products - input_count - 1] = PRODUCT
    children = np.append(pairs, terms)
    weights = np.append(np.ones(pairs.size, weights.dtype), weights)
    builder.add_nodes(kinds, np.bincount(parents), children[order], weights[order])
    return int(nodes[program.outputs[0]])
