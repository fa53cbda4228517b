"""Straight-line programs in which each node is a sum of terms `weight * left * right`.

Node 0 is the constant 1, and the inputs follow it. A term reads only nodes before its target.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nfg.numeric.semirings import Semiring
from nfg.runtime import jit, limits
from nfg.runtime.arrays import Array, Ints, compute_offsets, concatenate_ranges
from nfg.runtime.deadline import check_deadline
from nfg.runtime.jit import lazy_jit

ONE = 0
"""The index of the node that is the constant 1."""
MAX_INTERPRETED_TERMS = 10**6
"""The number of terms above which loading Numba is faster than interpreting."""
MAX_EVALUATION_ENTRIES = 1 << 21
"""The approximate number of nodes and terms, times columns, in one chunk of an evaluation."""


class SparseTerms(NamedTuple):
    """The terms of a program. Until it is built, they may be unsorted and skip node indices.

    Attributes:
        targets: The node that each term is added to.
        left: The first operand of each term.
        right: The second operand. It is at most `left`, so it is `ONE` in a linear term.
        weights: The coefficient of each term.
    """

    targets: Ints
    left: Ints
    right: Ints
    weights: Array

    @classmethod
    def from_operands(
        cls, targets: Ints, first: Ints, second: Ints, weights: Array
    ) -> "SparseTerms":
        """Create terms from operands `first` and `second` in either order."""
        return cls(targets, np.maximum(first, second), np.minimum(first, second), weights)

    @classmethod
    def from_parts(cls, parts: Iterable["SparseTerms"]) -> "SparseTerms":
        """Concatenate `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_terms(self, selection: Array) -> "SparseTerms":
        """Return the terms at `selection`, an index array or a mask."""
        return SparseTerms(*(column[selection] for column in self))

    def repeat_terms(self, counts: Ints) -> "SparseTerms":
        """Repeat each term by its entry in `counts`."""
        return SparseTerms(*(column.repeat(counts) for column in self))

    def sort_by_target(self) -> "SparseTerms":
        """Return the terms in stable order of their targets."""
        is_sorted = (self.targets[1:] >= self.targets[:-1]).all()
        return self if is_sorted else self.select_terms(self.targets.argsort(kind="stable"))

    def count_uses(self, outputs: Ints) -> Ints:
        """Count the reads of each node. Each of `outputs` counts twice, so it is never inlined."""
        check_deadline()
        operands = np.concatenate([self.left, self.right, outputs, outputs])
        return np.bincount(operands, minlength=self.targets.max(initial=0) + 1)

    def remove_dead_nodes(self, outputs: Ints) -> "SparseTerms":
        """Return the sorted terms of the nodes that `outputs` depend on."""
        terms, use_counts = self.sort_by_target(), self.count_uses(outputs)
        if use_counts[terms.targets].all():
            return terms
        is_live = np.zeros(len(use_counts), bool)
        is_live[outputs] = True
        _run_kernel(_mark_live_nodes, terms, is_live)
        return terms.select_terms(is_live[terms.targets])

    def _is_foldable(self, may_round: bool) -> Array:
        """Return which terms are linear, and unless `may_round`, have the weight 1 or -1."""
        has_safe_weight = may_round or (self.weights == 1) | (self.weights == -1)
        return np.asarray((self.right == ONE) & has_safe_weight)

    def remove_aliases(self, outputs: Ints, may_round: bool = True) -> "SparseTerms":
        """Bypass each node, other than `outputs`, that is a multiple of another node."""
        is_only_term = np.bincount(self.targets)[self.targets] == 1
        is_alias = is_only_term & self._is_foldable(may_round) & ~np.isin(self.targets, outputs)
        if not is_alias.any():
            return self
        aliases, terms = self.select_terms(is_alias), self.select_terms(~is_alias)
        node_count = len(self.count_uses(outputs))
        roots, scales = _resolve_chains(node_count, aliases.targets, aliases.left, aliases.weights)
        targets, left, right, weights = terms
        weights = weights * scales[left] * scales[right]
        return SparseTerms.from_operands(targets, roots[left], roots[right], weights)

    def inline_single_uses(self, outputs: Ints, may_round: bool = True) -> "SparseTerms":
        """Replace each linear term by the terms of its operand, if nothing else reads that."""
        use_counts = self.count_uses(outputs)
        has_terms = np.bincount(self.targets, minlength=len(use_counts)) > 0
        is_link = self._is_foldable(may_round) & (use_counts[self.left] == 1) & has_terms[self.left]
        links, terms = self.select_terms(is_link), self.select_terms(~is_link)
        roots, scales = _resolve_chains(len(use_counts), links.left, links.targets, links.weights)
        weights = terms.weights * scales[terms.targets]
        return terms._replace(targets=roots[terms.targets], weights=weights)

    def merge_common_products(self, outputs: Ints) -> "SparseTerms":
        """Merge the nodes that are the same unweighted product, while a pass finds many."""
        terms, new_nodes = self.sort_by_target(), np.arange(len(self.count_uses(outputs)))
        is_product = (np.bincount(terms.targets)[terms.targets] == 1) & (terms.weights == 1)
        is_product &= ~np.isin(terms.targets, outputs)
        while len(products := np.flatnonzero(is_product)) > 100:
            targets, left, right, weights = terms
            keys, nodes = left[products] * len(new_nodes) + right[products], targets[products]
            _, distinct, inverse = np.unique(keys, return_index=True, return_inverse=True)
            if 30 * (len(products) - len(distinct)) < len(is_product):
                break
            new_nodes[nodes] = nodes[distinct][inverse]
            terms = SparseTerms.from_operands(targets, new_nodes[left], new_nodes[right], weights)
            is_kept = new_nodes[targets] == targets
            terms, is_product = terms.select_terms(is_kept), is_product[is_kept]
        return terms

    def expand_terms(self, is_selected: Array) -> "SparseTerms":
        """Replace each linear term that `is_selected` by the terms of its operand."""
        terms, selected = self.sort_by_target(), self.select_terms(is_selected)
        starts = terms.targets.searchsorted(selected.left)
        lengths = terms.targets.searchsorted(selected.left, "right") - starts
        inner = terms.select_terms(concatenate_ranges(starts, lengths))
        outer = selected.repeat_terms(lengths)
        expanded = inner._replace(targets=outer.targets, weights=outer.weights * inner.weights)
        return SparseTerms.from_parts([self.select_terms(~is_selected), expanded])

    def collect_like_terms(self) -> "SparseTerms":
        """Sum the weights of terms that have the same target and operands."""
        terms = self.select_terms(np.lexsort(self[2::-1]))
        starts = np.flatnonzero(np.diff(terms[:3], prepend=-1).any(0))
        return terms.select_terms(starts)._replace(weights=np.add.reduceat(terms.weights, starts))


def _resolve_chains(
    node_count: int, nodes: Ints, successors: Ints, weights: Array
) -> tuple[Ints, Array]:
    """Return the last node and the product of `weights` of the chain that starts at each node.

    Each of `nodes` links to the corresponding entry of `successors`.
    """
    roots, scales = np.arange(node_count), np.ones(node_count, weights.dtype)
    roots[nodes], scales[nodes] = successors, weights
    while len(nodes := nodes[roots[roots[nodes]] != roots[nodes]]):
        scales[nodes], roots[nodes] = scales[nodes] * scales[roots[nodes]], roots[roots[nodes]]
    return roots, scales


def _run_kernel(kernel: Callable[..., None], terms: SparseTerms, node_values: Array) -> None:
    """Call `kernel`, compiled for many `terms`, and otherwise interpreted on memoryviews."""
    if len(terms.targets) > MAX_INTERPRETED_TERMS:
        jit.activate()
    arrays = *terms[:3], node_values
    kernel(*(arrays if jit.is_active() else (array.data for array in arrays)))


@lazy_jit
def _mark_live_nodes(targets: Ints, left: Ints, right: Ints, is_live: Array) -> None:
    for term in range(len(targets) - 1, -1, -1):
        if is_live[targets[term]]:
            is_live[left[term]] = is_live[right[term]] = True


@lazy_jit
def _compute_depths(targets: Ints, left: Ints, right: Ints, depths: Ints) -> None:
    for term in range(len(targets)):
        x, y = depths[left[term]], depths[right[term]]
        if (operand_depth := x if x > y else y) >= depths[targets[term]]:
            depths[targets[term]] = operand_depth + 1


class ProgramLayer(NamedTuple):
    """The nodes of one depth, their concatenated terms, and the offset of each node's terms."""

    nodes: Ints
    terms: Ints
    term_offsets: Ints


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SparseProgram:
    """Terms that are sorted by target, with at least one for each node after the inputs."""

    input_count: int
    terms: SparseTerms
    outputs: Ints

    @classmethod
    def from_terms(cls, input_count: int, terms: SparseTerms, outputs: Ints) -> "SparseProgram":
        """Simplify `terms`, as far as their weights stay in range. A node with no terms is 0.

        If terms can cancel, no weight is rounded, because higher precision could not undo that.
        """
        with np.errstate(all="raise"), contextlib.suppress(FloatingPointError):
            kind = terms.weights.dtype.kind
            may_round = kind == "O" or (kind == "f" and not (terms.weights < 0).any())
            for _ in range(2):  # A product with a constant becomes an alias in the first pass.
                terms = terms.remove_aliases(outputs, may_round)
            terms = terms.inline_single_uses(outputs, may_round)
        terms = terms.merge_common_products(outputs)
        use_counts = terms.count_uses(outputs)
        use_counts[: input_count + 1] = use_counts[terms.targets] = 0
        if len(empty_nodes := np.flatnonzero(use_counts)):
            ones = np.full_like(empty_nodes, ONE)
            zeros = np.zeros(len(empty_nodes), terms.weights.dtype)
            terms = SparseTerms.from_parts([terms, SparseTerms(empty_nodes, ones, ones, zeros)])
        terms = terms.remove_dead_nodes(outputs)
        is_kept = np.zeros(max(len(use_counts), input_count + 1), bool)
        is_kept[: input_count + 1] = is_kept[terms.targets] = True
        new_nodes = is_kept.cumsum() - 1
        targets, left, right = (new_nodes[nodes] for nodes in terms[:3])
        terms = SparseTerms(targets, left, right, terms.weights)
        return cls(input_count, terms, new_nodes[outputs])

    def replace_weights(self, weights: Array) -> "SparseProgram":
        """Return the program with `weights` as the coefficients of its terms."""
        return dataclasses.replace(self, terms=self.terms._replace(weights=weights))

    @cached_property
    def starts(self) -> Ints:
        """The offsets of the terms: node n has those from `starts[n]` to `starts[n + 1]`."""
        return compute_offsets(np.bincount(self.terms.targets, minlength=self.input_count + 1))

    @property
    def node_count(self) -> int:
        """The number of nodes, including the constant and the inputs."""
        return len(self.starts) - 1

    @cached_property
    def gradient_program(self) -> "SparseProgram":
        """The program of the output, followed by its derivative with respect to each input."""
        return self._append_backward_pass(multiply_by_inputs=False)

    @cached_property
    def marginal_program(self) -> "SparseProgram":
        """The program of the output, followed by each input times the derivative for it."""
        return self._append_backward_pass(multiply_by_inputs=True)

    def _append_backward_pass(self, multiply_by_inputs: bool) -> "SparseProgram":
        """Append the adjoint of each node n as node `last - n` (Baur and Strassen, 1983)."""
        (targets, left, right, weights), last = self.terms, 2 * self.node_count - 1
        parts = [self.terms]
        for operand, other in (left, right), (right, left):
            adjoint_terms = SparseTerms(last - operand, last - targets, other, weights)
            parts.append(adjoint_terms.select_terms(operand != ONE))
        ones, constant = np.ones(self.input_count + 1, weights.dtype), np.full(1, ONE)
        parts.append(SparseTerms(last - self.outputs, constant, constant, ones[:1]))
        inputs = np.arange(1, self.input_count + 1)
        if multiply_by_inputs:
            parts.append(SparseTerms(last + inputs, last - inputs, inputs, ones[1:]))
        outputs = np.append(self.outputs, last + inputs if multiply_by_inputs else last - inputs)
        return SparseProgram.from_terms(self.input_count, SparseTerms.from_parts(parts), outputs)

    @cached_property
    def complex_program(self) -> "SparseProgram":
        """The real program for complex inputs. Real parts precede imaginary ones, in and out."""
        nodes = np.arange(self.node_count)
        is_input = nodes <= self.input_count
        real = np.where(is_input, nodes, 2 * nodes - 1)
        imaginary = np.where(is_input, nodes + self.input_count, 2 * nodes)
        imaginary[ONE] = 2 * self.node_count  # This node has no terms, so it is 0.
        create_terms = SparseTerms.from_operands
        targets, left, right, weights = self.terms
        parts = [create_terms(real[targets], real[left], real[right], weights)]
        targets, left, right, weights = self.terms.select_terms(left != ONE)
        parts.append(create_terms(imaginary[targets], imaginary[left], real[right], weights))
        targets, left, right, weights = self.terms.select_terms(self.terms.right != ONE)
        parts.append(create_terms(real[targets], imaginary[left], imaginary[right], -weights))
        parts.append(create_terms(imaginary[targets], real[left], imaginary[right], weights))
        outputs = np.append(real[self.outputs], imaginary[self.outputs])
        terms = SparseTerms.from_parts(parts)
        return SparseProgram.from_terms(2 * self.input_count, terms, outputs)

    @cached_property
    def layers(self) -> list[ProgramLayer]:
        """The nodes after the inputs, grouped by depth."""
        depths = np.zeros(self.node_count, np.int64)
        _run_kernel(_compute_depths, self.terms, depths)
        nodes = depths.argsort(kind="stable")
        term_counts = np.diff(self.starts)[nodes]
        terms = concatenate_ranges(self.starts[nodes], term_counts)
        offsets = compute_offsets(term_counts)
        return [
            ProgramLayer(
                nodes[start:stop],
                terms[offsets[start] : offsets[stop]],
                offsets[start:stop] - offsets[start],
            )
            for start, stop in itertools.pairwise(np.bincount(depths).cumsum().tolist())
        ]

    def evaluate_nodes(self, weights: Array, inputs: Array, semiring: Semiring) -> Array:
        """Return every node for each column of `inputs`, with a few NumPy calls for each layer."""
        _, left, right, _ = self.terms
        values = np.empty((self.node_count, inputs.shape[1]), np.result_type(weights, inputs))
        values[ONE], values[1 : self.input_count + 1] = semiring.one, inputs
        for nodes, terms, term_offsets in self.layers:
            check_deadline()
            products = semiring.multiply(values[left[terms]], values[right[terms]])
            products = semiring.multiply(products, weights[terms, None])
            values[nodes] = semiring.add.reduceat(products, term_offsets)
        return values

    def split_columns(self, column_count: int) -> Iterable[slice]:
        """Split `column_count` columns into chunks of a suitable size for `evaluate_nodes`."""
        term_seconds = 2e-7 if self.terms.weights.dtype == object else 3e-8
        limits.reject_job_resources(
            "sampling, maximisation or exact arithmetic on a circuit",
            term_seconds * len(self.terms.targets) * column_count,
        )
        width = 1 + MAX_EVALUATION_ENTRIES // (self.node_count + len(self.terms.targets))
        return (slice(start, start + width) for start in range(0, max(column_count, 1), width))

    def evaluate_outputs(self, weights: Array, inputs: Array, semiring: Semiring) -> Array:
        """Return the outputs for each column of `inputs`, in any `semiring` and any dtype."""
        chunks = (inputs[:, columns] for columns in self.split_columns(inputs.shape[1]))
        return np.hstack([self.evaluate_nodes(weights, x, semiring)[self.outputs] for x in chunks])
