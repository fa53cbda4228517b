"""Shared code for circuit formats with one node on each line, after its children."""

import dataclasses
import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from bridges.formats import limits
from bridges.formats.text import PathLike, read_text
from circuits import Circuit
from circuits.building import CircuitBuilder
from circuits.circuit import PRODUCT, SUM, Semantics
from circuits.scopes import compute_complete_scopes
from nfg import InputError

MAX_STATES = 10**7
"""The limit on the total number of states of a circuit's variables."""
MAX_LOG_WEIGHT = 1e6
_COMMENT = r"(?m:^[ \t]*c[ \t].*)"


class NodeReader:
    """A circuit under construction. Leaves have negative indices until `build_circuit`."""

    def __init__(self, path: PathLike, text: str | None = None) -> None:
        self.path = path
        self.text = read_text(path, comment_pattern=_COMMENT) if text is None else text
        self.line = 0
        self.nodes: dict[int, int] = {}
        """The index of each node, by its identifier in the file."""
        self._leaves: dict[tuple[Hashable, int], int] = {}
        self._builder, self._node_lines = CircuitBuilder((), ()), list[int]()
        self.size_limits = limits.SizeLimits(path)
        self.size_limits.check_length(self.text)
        self._implied_edge_count = 0

    def count_implied_edges(self, edge_count: int) -> None:
        """Add `edge_count` to the edges that the file does not list, and check their limit."""
        self._implied_edge_count += edge_count
        self.size_limits.check_count(
            self._implied_edge_count, "edges or more", limits.MAX_IMPLIED_STATES, 16
        )

    def raise_error(self, message: str) -> NoReturn:
        raise InputError(f"{self.path}{f', line {self.line}' if self.line else ''}: {message}")

    @contextmanager
    def open_lines(self) -> Iterator[Iterator[list[str]]]:
        """Iterate over the words of each line that is neither empty nor a comment.

        A parsing exception in the block becomes an `InputError` that names the current line.
        """
        texts = self.text.split("\n")
        self.size_limits.check_count(
            len(texts) - texts.count(""), "lines", limits.MAX_IMPLIED_FACTORS
        )

        def iterate_lines() -> Iterator[list[str]]:
            for self.line, words in enumerate(map(str.split, texts), 1):
                if words and words[0] != "c":
                    yield words
            self.line = 0

        try:
            yield iterate_lines()
        except InputError:
            raise
        except KeyError as error:
            self.raise_error(
                f"node {error} is not defined above; a child must come before its parent"
            )
        except (ValueError, IndexError, OverflowError):
            self.raise_error(f"cannot read {texts[self.line - 1].strip()[:60]!r}")

    def read_header(self, lines: Iterator[list[str]], keyword: str) -> list[int]:
        """Return the integers that follow `keyword` on the first of `lines`."""
        first, *numbers = next(lines, [""])
        if first.lower() != keyword or not numbers:
            self.raise_error(f"expected {keyword!r} and the number of nodes")
        return list(map(int, numbers))

    def get_child_words(
        self, words: list[str], count_index: int, words_per_child: int = 1
    ) -> list[str]:
        """Return the `words` after the child count, which is at `count_index`."""
        child_count, child_words = int(words[count_index]), words[count_index + 1 :]
        if len(child_words) != (expected := words_per_child * child_count):
            self.raise_error(
                f"{child_count} children need {expected} numbers, got {len(child_words)}"
            )
        return child_words

    def define_node(self, name: str, node: int) -> None:
        if (node_id := int(name)) in self.nodes:
            self.raise_error(f"node {name} is defined twice")
        self.nodes[node_id] = node

    def find_nodes(self, names: Iterable[str]) -> list[int]:
        return list(map(self.nodes.__getitem__, map(int, names)))

    def add_leaf(self, variable: Hashable, state: int) -> int:
        if (variable, state) not in self._leaves:
            if not 0 <= state < MAX_STATES:
                self.raise_error(f"a state must be from 0 to {MAX_STATES - 1:,}, got {state}")
            self._leaves[variable, state] = ~len(self._leaves)
        return self._leaves[variable, state]

    def add_literal(self, word: str) -> int:
        if not (literal := int(word)):
            self.raise_error("0 is not a literal: variables are numbered from 1")
        return self.add_leaf(abs(literal), int(literal > 0))

    def add_node(
        self, kind: int, children: Sequence[int], weights: Iterable[float] | None = None
    ) -> int:
        self._node_lines.append(self.line)
        return self._builder.add_node(kind, children, weights)

    def add_constant(self, weight: float) -> int:
        return self.add_node(SUM, [self.add_node(PRODUCT, ())], [weight])

    def parse_weight(self, word: str) -> float:
        """Parse `word` as a finite float64 that does not underflow to 0."""
        weight = float(word)
        if not math.isfinite(weight) or (not weight and re.match(r"[^eE]*[1-9]", word)):
            self.raise_error(f"the weight {word[:40]} is outside the range of float64")
        return weight

    def add_mixture(self, children: list[int], log_weights: Iterable[float | str]) -> int:
        """Add a sum with `log_weights`. A weight outside float64 becomes a product of constants."""
        logs = list(map(float, log_weights))
        for index, log in enumerate(() if math.hypot(*logs) < 700 else logs):
            if not abs(log) < 700 and log != -math.inf:
                if not abs(log) < MAX_LOG_WEIGHT:
                    self.raise_error(
                        f"the log-weight {log} exceeds the limit of {MAX_LOG_WEIGHT:,.0f}"
                    )
                step_count = int(abs(log) // 600)
                self.count_implied_edges(step_count)
                step = self.add_constant(math.exp(math.copysign(600, log)))
                children[index] = self.add_node(PRODUCT, [children[index], *[step] * step_count])
                logs[index] = math.fmod(log, 600)
        return self.add_node(SUM, children, map(math.exp, logs))

    def add_distribution(self, variable: Hashable, log_weights: Sequence[float | str]) -> int:
        return self.add_mixture(
            [self.add_leaf(variable, state) for state in range(len(log_weights))], log_weights
        )

    def infer_sizes(
        self, variable_count: int | None, min_variable_count: int = 0
    ) -> dict[Hashable, int]:
        """Return the sizes of variables 1 to `variable_count`, by default the highest one used."""
        highest = max((name for name, _ in self._leaves if isinstance(name, int)), default=0)
        if (
            variable_count := max(highest, min_variable_count)
            if variable_count is None
            else variable_count
        ) > MAX_STATES // 2:
            self.raise_error(
                f"{variable_count:,} variables exceed the limit of {MAX_STATES // 2:,}"
            )
        self._check_variable_count(variable_count)
        sizes: dict[Hashable, int] = dict.fromkeys(range(1, variable_count + 1), 2)
        for name, state in self._leaves:
            if name in sizes:
                sizes[name] = max(sizes[name], state + 1)
        return sizes

    def _check_variable_count(self, variable_count: int) -> None:
        self.size_limits.check_count(
            variable_count, "variables", limits.MAX_IMPLIED_CIRCUIT_VARIABLES, scale=0.25
        )

    def check_node_count(self, expected_count: int) -> None:
        """Detect a truncated file, whose last node would otherwise be taken for the root."""
        if len(self.nodes) != expected_count:
            self.raise_error(
                f"the header declares {expected_count:,} nodes, but there are {len(self.nodes):,}"
            )

    def build_circuit(
        self,
        sizes: Mapping[Hashable, int],
        semantics: Semantics | None,
        *,
        states: Mapping[Hashable, tuple[str, ...]] | None = None,
        is_declared_deterministic: bool = False,
    ) -> Circuit:
        """Build the circuit whose root is the last node.

        If `semantics` is None, it is "network" for a smooth circuit and otherwise "likelihood".
        """
        self.line, parsed = 0, self._builder
        if not self.nodes:
            self.raise_error("there are no nodes")
        if sum(sizes.values()) > MAX_STATES or min(sizes.values(), default=1) < 1:
            self.raise_error(f"each variable needs a state, and the total limit is {MAX_STATES:,}")
        self._check_variable_count(len(sizes))
        self.size_limits.check_count(
            sum(sizes.values()), "states", limits.MAX_IMPLIED_STATES // 2, scale=2
        )
        builder = CircuitBuilder(sizes, [*sizes.values()])
        leaf_offsets = dict(zip(sizes, builder.first_leaves, strict=True))
        for name, state in self._leaves:
            if state >= sizes.get(name, 0):
                reason = f"has no state {state}" if name in sizes else "is not one of them"
                self.raise_error(f"there are {len(sizes):,} variables, and {name!r} {reason}")
        leaves = [leaf_offsets[name] + state for name, state in reversed(self._leaves)]
        node_indices = np.append(np.arange(len(parsed.kinds)) + builder.leaf_count, leaves).astype(
            np.int64
        )
        children = node_indices[np.array(parsed.children, np.int64)]
        builder.add_nodes(parsed.kinds, np.array(parsed.child_counts), children)
        builder.weights, lines = (
            parsed.weights,
            np.append(np.zeros(builder.leaf_count, int), self._node_lines),
        )
        root = int(node_indices[next(reversed(self.nodes.values()))])
        circuit = builder.build_circuit(
            root,
            semantics or "network",
            lines=lines.astype(int),
            states=states or {},
            is_declared_deterministic=is_declared_deterministic,
        )
        if semantics is None and not compute_complete_scopes(circuit):
            return dataclasses.replace(circuit, semantics="likelihood")
        return circuit


def format_node_lines(
    circuit: Circuit,
    leaves: Iterable[int],
    format_node: Callable[[int, int, list[int], slice], str],
) -> list[str]:
    """Format `leaves` and then each inner node of `circuit` as one line.

    `format_node` takes a node's identifier in the file, its index, the identifiers of its
    children, and the slice of its edges.
    """
    node_ids = {leaf: node_id for node_id, leaf in enumerate(leaves)}
    lines = [format_node(node_id, leaf, [], slice(0)) for leaf, node_id in node_ids.items()]
    for node, _, children, edges in circuit.inner_nodes():
        node_ids[node] = len(lines)
        lines.append(format_node(len(lines), node, [node_ids[child] for child in children], edges))
    return lines
