"""The `.jpc` and `.spn` files of Juice, and the similar `.ac` files of Libra."""

import math
from collections.abc import Hashable

import numpy as np

import circuits
from bridges.circuits.compiling import fold_constants
from bridges.formats.nnf import read_ace
from bridges.formats.nodes import NodeReader, format_node_lines
from bridges.formats.numbers import parse_complement
from bridges.formats.text import PathLike, write_text
from bridges.internals import is_nonnegative
from circuits import Circuit
from circuits.circuit import LEAF, PRODUCT, SUM
from nfg import InputError
from nfg.numeric.logarithms import compute_logarithms

MAX_BINOMIAL_TRIALS = 10**4


def read_jpc(path: PathLike, variable_count: int | None = None) -> Circuit:
    """Read a circuit with literal, indicator, categorical and binomial leaves."""
    reader = NodeReader(path)
    with reader.open_lines() as lines:
        node_count = reader.read_header(lines, "jpc")[0]
        for words in lines:
            match words:
                case ["P", *_]:
                    node = reader.add_node(
                        PRODUCT, reader.find_nodes(reader.get_child_words(words, 3))
                    )
                case ["S", *_]:
                    child_words = reader.get_child_words(words, 3, 2)
                    node = reader.add_mixture(
                        reader.find_nodes(child_words[::2]), child_words[1::2]
                    )
                case ["L", _, _, literal]:
                    node = reader.add_literal(literal)
                case ["I", _, _, variable, state]:
                    node = reader.add_leaf(int(variable), int(state))
                case ["C", _, _, variable, *log_weights] if log_weights:
                    node = reader.add_distribution(int(variable), log_weights)
                case ["B", _, _, variable, trial_count, probability]:
                    log_pmf = _compute_binomial_log_pmf(int(trial_count), probability)
                    reader.count_implied_edges(len(log_pmf))
                    node = reader.add_distribution(int(variable), log_pmf)
                case _:
                    raise ValueError
            reader.define_node(words[1], node)
    reader.check_node_count(node_count)
    return reader.build_circuit(reader.infer_sizes(variable_count), None)


def _compute_binomial_log_pmf(trial_count: int, probability: str) -> list[float]:
    if not 0 <= trial_count <= MAX_BINOMIAL_TRIALS:
        raise ValueError
    log_p, log_q = compute_logarithms(
        np.array([float(probability), parse_complement(probability)])
    ).tolist()
    log_factorials = [math.lgamma(n + 1) for n in range(trial_count + 1)]
    return [
        log_factorials[-1]
        - log_factorials[successes]
        - log_factorials[failures]
        + (successes and successes * log_p)
        + (failures and failures * log_q)
        for successes, failures in enumerate(range(trial_count, -1, -1))
    ]


def read_spn(path: PathLike) -> Circuit:
    """Read a Juice circuit, whose sums have log-weights."""
    return _read_positional_nodes(NodeReader(path), has_weights=True)


def read_ac(path: PathLike) -> Circuit:
    """Read a Libra circuit, which begins with sizes in parentheses, or an Ace circuit."""
    reader = NodeReader(path)
    with reader.open_lines() as lines:
        is_libra = next(lines, [""])[0].startswith("(")
    return _read_positional_nodes(reader, has_weights=False) if is_libra else read_ace(reader)


def _read_positional_nodes(reader: NodeReader, has_weights: bool) -> Circuit:
    """Read a file in which the identifier of a node is its index."""
    with reader.open_lines() as lines:
        heading = " ".join(next(lines, []))
        if heading[:1] + heading[-1:] != "()":
            reader.raise_error("expected the sizes of the variables, in parentheses")
        sizes = dict[Hashable, int](enumerate(map(int, heading[1:-1].replace(",", " ").split())))
        for words in lines:
            match words:
                case ["*", *children]:
                    node = reader.add_node(PRODUCT, reader.find_nodes(children))
                case ["+", *children] if not has_weights:
                    node = reader.add_node(SUM, reader.find_nodes(children))
                case ["+", *child_words] if len(child_words) % 2 == 0:
                    node = reader.add_mixture(
                        reader.find_nodes(child_words[::2]), child_words[1::2]
                    )
                case ["v", variable, state]:
                    node = reader.add_leaf(int(variable), int(state))
                case ["n", weight] if not has_weights:
                    node = reader.add_constant(reader.parse_weight(weight))
                case ["EOF"]:
                    break
                case _:
                    raise ValueError
            reader.nodes[len(reader.nodes)] = node
        else:
            reader.raise_error("the file ends before EOF")
    return reader.build_circuit(sizes, None)


def write_jpc(path: PathLike, circuit: Circuit) -> None:
    """Write the network form. The variables are numbered from 1, in order."""
    network = fold_constants(circuits.convert(circuit, "network"))
    if not is_nonnegative(network.weights):
        origin = "" if circuit.semantics == "network" else "the network form of "
        raise InputError(
            f"{path}: {origin}this circuit has negative or complex weights, and a .jpc file holds "
            "their logarithms; nothing was written, and a .nfg file can hold them"
        )
    kinds, log_weights = network.kinds.tolist(), compute_logarithms(network.weights).tolist()
    leaf_variables, leaf_offsets = network.leaf_variables, network.first_leaves

    def format_node(node_id: int, node: int, children: list[int], edges: slice) -> str:
        if kinds[node] == LEAF:
            variable, state = leaf_variables[node] + 1, node - leaf_offsets[leaf_variables[node]]
            if network.sizes[leaf_variables[node]] == 2:
                return f"L {node_id} 0 {variable if state else -variable}\n"
            return f"I {node_id} 0 {variable} {state}\n"
        terms = (
            children
            if kinds[node] == PRODUCT
            else map("{} {}".format, children, log_weights[edges])
        )
        words = "P" if kinds[node] == PRODUCT else "S", node_id, 0, len(children), *terms
        return " ".join(map(str, words)) + "\n"

    is_written = network.sizes[leaf_variables] != 2  # Keeps an unused last state.
    is_written[-1:] = is_written[network.children[network.children < len(leaf_variables)]] = True
    lines = format_node_lines(network, np.flatnonzero(is_written).tolist(), format_node)
    write_text(path, [f"jpc {len(lines)}\n", *lines])
