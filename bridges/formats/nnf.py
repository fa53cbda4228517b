"""Negation normal forms: those of the compilers c2d and d4, and Ace's arithmetic circuits."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

import circuits
from bridges.formats.nodes import NodeReader, format_node_lines
from bridges.formats.text import PathLike, find_side_file, write_text
from circuits import Circuit
from circuits.circuit import LEAF, PRODUCT, SUM, Verdict
from nfg import InputError

type Arcs = dict[int, list[tuple[int, list[int], int]]]
"""For each node of a d4 file: the child, the leaves and the line number of each arc."""

type _Literals = dict[int, tuple[float, tuple[str, int] | None]]
"""For each literal of an Ace circuit: its weight, and the variable and state that it indicates."""


def read_nnf(path: PathLike, variable_count: int | None = None) -> Circuit:
    """Read a c2d or d4 file. For d4, `variable_count` defaults to the highest variable used."""
    reader = NodeReader(path)
    with reader.open_lines() as lines:
        first_words = next(lines, [""])
        lines = itertools.chain([first_words], lines)
        if first_words[0].lower() == "nnf":
            declared_count = _read_c2d_nodes(reader, lines, reader.add_literal)
            variable_count = declared_count if variable_count is None else variable_count
        elif first_words[0]:
            _read_d4_nodes(reader, lines)
    return reader.build_circuit(
        reader.infer_sizes(variable_count), "likelihood", is_declared_deterministic=True
    )


def _read_c2d_nodes(
    reader: NodeReader, lines: Iterator[list[str]], add_literal: Callable[[str], int]
) -> int:
    node_count, _, variable_count = reader.read_header(lines, "nnf")
    for words in lines:
        match words:
            case ["A", *_]:
                node = reader.add_node(PRODUCT, reader.find_nodes(reader.get_child_words(words, 1)))
            case ["O", *_]:
                node = reader.add_node(SUM, reader.find_nodes(reader.get_child_words(words, 2)))
            case ["L", word]:
                node = add_literal(word)
            case _:
                raise ValueError
        reader.nodes[len(reader.nodes)] = node
    reader.check_node_count(node_count)
    return variable_count


def _read_d4_nodes(reader: NodeReader, lines: Iterator[list[str]]) -> None:
    kinds: dict[int, tuple[str, int]] = {}
    arcs: Arcs = defaultdict(list)
    add_literal = functools.cache(reader.add_literal)
    for first, second, *literals in lines:
        if literals.pop() != "0":
            reader.raise_error("the line does not end with 0")
        if first not in ("o", "a", "t", "f"):
            arcs[int(first)].append((int(second), [*map(add_literal, literals)], reader.line))
        elif kinds.setdefault(int(second), (first, reader.line))[1] != reader.line:
            reader.raise_error(f"node {second} is defined twice")
    for parent, parent_arcs in arcs.items():
        for child, _, reader.line in parent_arcs:
            if parent not in kinds or child not in kinds:
                reader.raise_error(f"node {child if parent in kinds else parent} is not defined")
            if kinds[parent][0] in "tf":
                reader.raise_error(f"node {parent} is a constant, and cannot have children")
    for name in _iterate_postorder(reader, kinds, arcs):
        kind, terms = kinds[name][0], []
        if kind in "oa" and not arcs[name]:
            reader.line = kinds[name][1]
            reader.raise_error(f"node {name} has no arcs; the file may be truncated")
        for child, leaves, reader.line in arcs[name]:
            factors = leaves + [reader.nodes[child]] * (kinds[child][0] != "t" or not leaves)
            if kind == "a" or len(factors) == 1:
                terms += factors
            elif kinds[child][0] != "f":
                terms.append(reader.add_node(PRODUCT, factors))
        reader.line = kinds[name][1]
        reader.nodes[name] = reader.add_node(SUM if kind in "of" else PRODUCT, terms)
    reader.line = 0
    if 1 not in reader.nodes:
        reader.raise_error("there is no node 1, which is the root")
    reader.nodes[1] = reader.nodes.pop(1)


def _iterate_postorder(reader: NodeReader, nodes: Iterable[int], arcs: Arcs) -> Iterator[int]:
    """Yield `nodes`, children first. The caller adds each to `reader` before the next."""
    stack, visited = list(nodes), set[int]()
    while stack:
        if (name := stack[-1]) in reader.nodes:
            stack.pop()
        elif name in visited:
            yield stack.pop()
        else:
            visited.add(name)
            for child, _, reader.line in arcs[name]:
                if child not in reader.nodes:
                    if child in visited:
                        reader.raise_error(f"node {child} is on a cycle")
                    stack.append(child)


def read_ace(reader: NodeReader) -> Circuit:
    """Read an Ace circuit, whose literals are defined in the `.lmap` file of the same name."""
    if not (path := find_side_file(reader.path, ".lmap")):
        reader.raise_error("an Ace circuit needs the .lmap file of the same name in its directory")
    sizes, literals, has_log_weights = _read_literal_map(NodeReader(path))

    def add_literal(word: str) -> int:
        if int(word) not in literals:
            reader.raise_error(f"the literal {word} is not in {path}")
        weight, indicator = literals[int(word)]
        node = reader.add_leaf(*indicator) if indicator else reader.add_node(PRODUCT, ())
        if has_log_weights:
            return node if weight == 0 else reader.add_mixture([node], [weight])
        return node if weight == 1 else reader.add_node(SUM, [node], [weight])

    with reader.open_lines() as lines:
        _read_c2d_nodes(reader, lines, add_literal)
    return reader.build_circuit(sizes, None)


def _read_literal_map(
    reader: NodeReader,
) -> tuple[dict[Hashable, int], _Literals, bool]:
    """Return the variable sizes, the literals, and whether the weights are logarithms."""
    sizes: dict[Hashable, int] = {}
    literals: _Literals = {}
    parse_weight: Callable[[str], float] = reader.parse_weight
    with reader.open_lines() as lines:
        for words in lines:
            match " ".join(words).split("$"):
                case ["cc", "S", "LOG_E"]:
                    parse_weight = float
                case ["cc", "S", space] if space != "NORMAL":
                    reader.raise_error(f"weights in the space {space} are not supported")
                case ["cc", "V", name, size]:
                    sizes[name] = int(size)
                case ["cc", "I", literal, weight, _, name, state]:
                    literals[int(literal)] = parse_weight(weight), (name, int(state))
                case ["cc", "C" | "P", literal, weight, *_]:
                    literals[int(literal)] = parse_weight(weight), None
                case ["cc", "V" | "I" | "C" | "P", *_]:
                    raise ValueError
    return sizes, literals, parse_weight is float


def write_nnf(path: PathLike, circuit: Circuit, is_deterministic: bool = False) -> None:
    """Write the smooth d-DNNF of c2d. The variables are numbered from 1, in order.

    `is_deterministic` skips a check whose cost is quadratic in the number of variables.
    """
    network = circuits.convert(circuit, "network")
    if (network.sizes != 2).any() or (network.weights != 1).any():
        raise InputError(f"{path}: a .nnf file holds only binary variables, and no weights")
    verdict = Verdict(True) if is_deterministic else circuits.check_deterministic(network)
    if not verdict and not (verdict.holds is None and network.is_declared_deterministic):
        raise InputError(f"{path}: a .nnf file holds a deterministic circuit; {verdict.reason}")
    kinds = network.kinds.tolist()

    def format_node(_: int, node: int, children: list[int], __: slice) -> str:
        if kinds[node] == LEAF:
            return f"L {(node // 2 + 1) * (1 if node % 2 else -1)}\n"
        words = "A" if kinds[node] == PRODUCT else "O 0", len(children), *children
        return " ".join(map(str, words)) + "\n"

    leaves = np.unique(network.children[network.children < len(network.leaf_variables)])
    lines = format_node_lines(network, leaves.tolist(), format_node)
    write_text(path, [f"nnf {len(lines)} {network.size} {len(network.sizes)}\n", *lines])
