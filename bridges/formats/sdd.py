"""Sentential decision diagrams, plain and probabilistic, and their vtrees."""

import math
from pathlib import Path

from bridges.formats.nodes import NodeReader
from bridges.formats.text import PathLike, find_side_file
from circuits import Circuit
from circuits.circuit import PRODUCT, SUM


def _read_vtree_leaves(path: Path | None) -> dict[int, int]:
    """Return the variable of each leaf of the vtree at `path`."""
    if path is None:
        return {}
    with NodeReader(path).open_lines() as lines:
        return {int(words[1]): int(words[2]) for words in lines if words[0] == "L"}


def read_sdd(path: PathLike, variable_count: int | None = None) -> Circuit:
    """Read an SDD. Its variables are those of the `.vtree` file of the same name, if any."""
    reader, false_nodes = NodeReader(path), set[int]()
    with reader.open_lines() as lines:
        node_count = reader.read_header(lines, "sdd")[0]
        for words in lines:
            match words:
                case ["D", *_]:
                    nodes = reader.find_nodes(reader.get_child_words(words, 3, 2))
                    pairs = zip(nodes[::2], nodes[1::2], strict=True)
                    terms = [
                        reader.add_node(PRODUCT, pair)
                        for pair in pairs
                        if false_nodes.isdisjoint(pair)
                    ]
                    node = reader.add_node(SUM, terms)
                case ["L", _, _, literal]:
                    node = reader.add_literal(literal)
                case ["T", _]:
                    node = reader.add_node(PRODUCT, ())
                case ["F", _]:
                    false_nodes.add(node := reader.add_node(SUM, ()))
                case _:
                    raise ValueError
            reader.define_node(words[1], node)
    reader.check_node_count(node_count)
    vtree_variable_count = max(
        _read_vtree_leaves(find_side_file(path, ".vtree")).values(), default=0
    )
    sizes = reader.infer_sizes(variable_count, vtree_variable_count)
    return reader.build_circuit(sizes, "likelihood", is_declared_deterministic=True)


def read_psdd(path: PathLike, variable_count: int | None = None) -> Circuit:
    """Read a PSDD. The node count in the header is often wrong, so it is ignored."""
    reader, leaves = NodeReader(path), dict[int, int]()
    with reader.open_lines() as lines:
        reader.read_header(lines, "psdd")
        for words in lines:
            match words:
                case ["D", *_]:
                    child_words = reader.get_child_words(words, 3, 3)
                    pairs = zip(
                        reader.find_nodes(child_words[::3]),
                        reader.find_nodes(child_words[1::3]),
                        strict=True,
                    )
                    node = reader.add_mixture(
                        [reader.add_node(PRODUCT, x) for x in pairs], child_words[2::3]
                    )
                case ["L", _, _, literal]:
                    node = reader.add_literal(literal)
                case ["T", _, _, variable, negative, positive]:
                    node = reader.add_distribution(int(variable), [negative, positive])
                case ["T", _, _, variable, positive]:
                    node = _add_bernoulli(reader, int(variable), float(positive))
                case ["T", _, leaf, positive]:
                    leaves = leaves or _read_vtree_leaves(find_side_file(path, ".vtree"))
                    if int(leaf) not in leaves:
                        reader.raise_error(
                            f"this needs leaf {leaf} of a .vtree file of the same name"
                        )
                    node = _add_bernoulli(reader, leaves[int(leaf)], float(positive))
                case _:
                    raise ValueError
            reader.define_node(words[1], node)
    return reader.build_circuit(
        reader.infer_sizes(variable_count), "network", is_declared_deterministic=True
    )


def _add_bernoulli(reader: NodeReader, variable: int, log_p: float) -> int:
    if not log_p <= 0:
        reader.raise_error(f"{log_p} is not the logarithm of a probability")
    return reader.add_distribution(
        variable, [math.log(-math.expm1(log_p)) if log_p else -math.inf, log_p]
    )
