"""Translation of a circuit to a sparse program."""

import dataclasses

import numpy as np

from bridges.internals import ONE, SparseProgram, SparseTerms
from circuits import Circuit, CircuitError
from circuits.building import binarize_products
from circuits.circuit import PRODUCT, SUM
from circuits.scopes import cache_per_circuit
from nfg.runtime.arrays import Ints


def build_terms(circuit: Circuit, node_ids: Ints) -> SparseTerms:
    """Return the terms of `circuit`, whose products are binary, with nodes labeled `node_ids`."""
    edges = np.flatnonzero(circuit.kinds[circuit.parents] == SUM)
    operands = node_ids[circuit.children[edges]]
    sums = SparseTerms(
        node_ids[circuit.parents[edges]], operands, 0 * operands, circuit.weights[edges]
    )
    products = np.flatnonzero(circuit.kinds == PRODUCT)
    starts, stops = circuit.starts[products], circuit.starts[products + 1]
    children = np.append(node_ids[circuit.children], [ONE, ONE])
    left, right = (np.where(starts + k < stops, children[starts + k], ONE) for k in range(2))
    ones = np.ones(len(products), circuit.weights.dtype)
    return SparseTerms.from_parts(
        [sums, SparseTerms.from_operands(node_ids[products], left, right, ones)]
    )


def build_program(circuit: Circuit, inputs: Ints | None = None) -> SparseProgram:
    """Return the program of `circuit`. `inputs` lists the leaves that it uses, by default all."""
    circuit, leaf_count = binarize_products(circuit)[0], len(circuit.leaf_variables)
    inputs = np.arange(leaf_count) if inputs is None else inputs
    node_ids = np.arange(len(circuit.kinds)) + 1
    node_ids[inputs] = np.arange(len(inputs)) + 1
    return SparseProgram.from_terms(len(inputs), build_terms(circuit, node_ids), node_ids[-1:])


@cache_per_circuit
def build_program_template(circuit: Circuit) -> SparseProgram:
    """Return an unsimplified program whose weights are edge indices, or -1 for a product."""
    edge_ids = np.arange(circuit.size) + 2  # The terms of products have weight 1.
    binary = binarize_products(dataclasses.replace(circuit, weights=edge_ids))[0]
    if ((binary.kinds == SUM) & (np.diff(binary.starts) == 0)).any():
        raise CircuitError("weights= needs a circuit in which every sum has a child")
    terms = build_terms(binary, np.arange(len(binary.kinds)) + 1).sort_by_target()
    terms = terms._replace(weights=terms.weights - 2)
    return SparseProgram(len(circuit.leaf_variables), terms, np.array([len(binary.kinds)]))
