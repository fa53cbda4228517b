"""The text of SPFlow: one nested expression, with histogram, categorical and Bernoulli leaves."""

import re
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from bridges.formats.nodes import NodeReader
from bridges.formats.numbers import parse_complement
from bridges.formats.text import PathLike
from bridges.internals import make_density_bins
from circuits import Circuit
from circuits.circuit import PRODUCT, SUM
from nfg.runtime.arrays import Floats

_TOKEN = re.compile(r"(\w+)\(([^|()]*)\|([^()]*)\)|\d[\d.]*(?:[eE][-+]?\d+)?|\S")
_NUMBERS = re.compile(r"[^\s,\[\]]+")


class _SpflowLeaf(NamedTuple):
    variable: str
    breaks: Floats | None
    weights: Floats


def read_spflow(path: PathLike) -> Circuit:
    """Read a circuit. A histogram becomes categorical, each bin weighted by density x width."""
    tokens, leaves, position = list[tuple[str, int]](), dict[int, _SpflowLeaf](), 0
    reader = NodeReader(path)
    reader.line = 1
    for token in _TOKEN.finditer(reader.text):
        reader.line += reader.text.count("\n", position, position := token.start())
        if token[1]:
            leaves[len(tokens)] = _parse_leaf(reader, *token.groups())
        tokens.append((token[0], reader.line))
    sizes, breaks = _collect_variables(reader, list(leaves.values()))

    stack: list[list[tuple[list[int], float]]] = [[([], 1.0)]]  # Terms at each nesting level.
    expects_operand = True
    for token_index, (text, reader.line) in enumerate(tokens):
        factors, weight = stack[-1][-1]
        if expects_operand != (text not in "+*)") or (text == ")" and len(stack) == 1):
            reader.raise_error(f"unexpected token {text[:40]!r}")
        if token_index in leaves:
            factors.append(_add_leaf_node(reader, leaves[token_index], breaks))
        elif text == "(":
            stack.append([([], 1.0)])
        elif text == "+":
            stack[-1].append(([], 1.0))
        elif text == ")":
            node = _add_sum(reader, stack.pop())
            stack[-1][-1][0].append(node)
        elif text != "*":
            stack[-1][-1] = factors, weight * _parse_numbers(reader, text).item()
        expects_operand = text in "(+*"
    if expects_operand or len(stack) > 1:
        reader.raise_error("the file ends in the middle of the expression")
    reader.nodes[0] = _add_sum(reader, stack[0])
    states: dict[Hashable, tuple[str, ...]] = {
        name: make_density_bins(bin_edges) for name, bin_edges in breaks.items()
    }
    return reader.build_circuit(sizes, None, states=states)


def _parse_numbers(reader: NodeReader, text: str) -> Floats:
    try:
        return np.array(list(map(reader.parse_weight, _NUMBERS.findall(text))) or [float(text)])
    except ValueError:
        reader.raise_error(f"cannot read {text.strip()[:40]!r} as numbers")


def _parse_leaf(reader: NodeReader, kind: str, variable: str, parameters: str) -> _SpflowLeaf:
    if kind not in ("Histogram", "Categorical", "Bernoulli"):
        reader.raise_error(
            f"a {kind} leaf is not discrete; Histogram, Categorical and Bernoulli are"
        )
    first_array, *other_arrays = (
        _parse_numbers(reader, part.rpartition("=")[2]) for part in parameters.split(";")
    )
    if kind == "Bernoulli":
        try:
            complement = parse_complement(parameters.split(";")[0].rpartition("=")[2].strip(" []"))
        except ValueError as error:
            reader.raise_error(f"a Bernoulli leaf needs one probability, from 0 to 1: {error}")
        first_array = np.append(complement, first_array)
    if kind != "Histogram":
        return _SpflowLeaf(variable.strip(), None, first_array)
    if (
        not other_arrays
        or len(first_array) != len(other_arrays[0]) + 1
        or (first_array[1:] <= first_array[:-1]).any()
    ):
        reader.raise_error("a histogram needs increasing breaks, and one density for each bin")
    return _SpflowLeaf(variable.strip(), first_array, other_arrays[0])


def _collect_variables(
    reader: NodeReader, leaves: list[_SpflowLeaf]
) -> tuple[dict[Hashable, int], dict[str, Floats]]:
    """Return each variable's size, and each histogram's breaks. V0, V1, ... are sorted."""
    by_name = defaultdict(list)
    for leaf in leaves:
        by_name[leaf.variable].append(leaf)
    is_numbered = all(re.fullmatch(r"V\d{1,9}", name) for name in by_name)
    sizes, breaks, reader.line = dict[Hashable, int](), {}, 0
    for name in sorted(by_name, key=lambda name: int(name[1:])) if is_numbered else by_name:
        leaf_breaks = [leaf.breaks for leaf in by_name[name] if leaf.breaks is not None]
        if 0 < len(leaf_breaks) < len(by_name[name]):
            reader.raise_error(f"{name!r} has both histograms and other leaves")
        if leaf_breaks:
            breaks[name] = np.unique(np.concatenate(leaf_breaks))
        sizes[name] = (
            len(breaks[name]) - 1 if leaf_breaks else max(len(x.weights) for x in by_name[name])
        )
    return sizes, breaks


def _add_leaf_node(reader: NodeReader, leaf: _SpflowLeaf, breaks: dict[str, Floats]) -> int:
    weights = leaf.weights
    if leaf.breaks is not None:
        bin_edges = breaks[leaf.variable]
        densities = np.pad(weights, 1)[leaf.breaks.searchsorted(bin_edges[:-1], "right")]
        with np.errstate(all="ignore"):
            weights = densities * np.diff(bin_edges)
        if not np.isfinite(weights).all() or ((weights == 0) != (densities == 0)).any():
            reader.raise_error(
                f"the mass of a bin of {leaf.variable!r} is outside the range of float64"
            )
    states = [reader.add_leaf(leaf.variable, state) for state in range(len(weights))]
    return reader.add_node(SUM, states, weights.tolist())


def _add_sum(reader: NodeReader, terms: list[tuple[list[int], float]]) -> int:
    nodes = [
        factors[0] if len(factors) == 1 else reader.add_node(PRODUCT, factors)
        for factors, _ in terms
    ]
    weights = [weight for _, weight in terms]
    return nodes[0] if weights == [1] else reader.add_node(SUM, nodes, weights)
