"""Compilation of a graph to a sparse program, by contracting its nonzero entries symbolically.

The program's inputs are a vector for each of some variables. It is smooth and decomposable.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nfg.errors import InputError, RangeError
from nfg.execution.plan import MAX_INTERPRETED_PORTS, PlanOptions
from nfg.execution.sparse.formats import get_number_types
from nfg.ir.sparse_patterns import (
    SparsityPattern,
    find_nonzero_pattern,
    join_patterns,
    merge_duplicates,
)
from nfg.ir.sparse_program import ONE, SparseProgram, SparseTerms
from nfg.lowering.expansion import Expansion, expand_structured_factors
from nfg.lowering.factors.sparse import Layered, Sparse
from nfg.model.graph import NFG
from nfg.numeric.scaled import Scaled
from nfg.planning.network import Network, find_components, squeeze_network
from nfg.planning.search import find_tree
from nfg.runtime import jit
from nfg.runtime.arrays import Array, Ints, compute_offsets, make_object_array
from nfg.runtime.deadline import check_deadline

type SsaPath = Sequence[tuple[int, int]]

MAX_CACHED_PATTERN_ENTRIES = 64
"""The size of the largest pattern whose joins and merges are memoized."""


class _SymbolicTensor(NamedTuple):
    """A sparse tensor whose entries are each a weight times at most two nodes.

    Entries are materialized as nodes as late as possible. `weights` is None if all are 1.
    """

    labels: list[int]
    pattern: SparsityPattern
    weights: Array | None
    nodes: list[Ints]


class _NodeBlock(NamedTuple):
    """The terms of consecutive new nodes. `targets` is relative to `first_node`."""

    first_node: int
    targets: Ints
    operands: list[Ints]
    weights: Array | None


_UNIT = _SymbolicTensor([], SparsityPattern.from_indices((), (), 1), None, [])


def compile_graph(
    graph: NFG, variables: Sequence[int], path: SsaPath | None = None
) -> SparseProgram:
    """Return the program that computes Z of `graph` from a vector on each of `variables`.

    `graph` holds weights, and its implicit factors are `Sparse`, except for at most the one that
    `find_outer_factor` returns. `path` is a contraction order of its tensors.
    """
    expansion = expand_structured_factors(graph)
    labels, sizes = expansion.labels, expansion.network.sizes.tolist()
    tensors, outer_program = list(_convert_tables(graph, expansion)), None
    outer_labels: list[int] = []
    port_labels, port_offsets = labels[graph.port_variables].tolist(), graph.starts.tolist()
    for index, factor in graph.rules.items():
        scope = port_labels[port_offsets[index] : port_offsets[index + 1]]
        if isinstance(factor, Sparse):
            tensors.append(_convert_sparse_factor(scope, factor))
        elif isinstance(factor, Layered):
            outer_program, outer_labels = factor.program, scope

    input_offsets = (compute_offsets(graph.sizes[list(variables)]) + 1).tolist()
    compiler, vectors = _SparseCompiler(sizes, input_offsets[-1] - 1), defaultdict(list)
    get_dense_pattern = functools.cache(lambda size: find_nonzero_pattern((size,), b"\1" * size))
    for label, first_input in zip(labels[list(variables)].tolist(), input_offsets, strict=False):
        pattern, states = get_dense_pattern(sizes[label])
        vectors[label].append(_SymbolicTensor([label], pattern, None, [first_input + states]))
        compiler.use_counts[label] += 1
    for label in itertools.chain(outer_labels, *(tensor.labels for tensor in tensors)):
        compiler.use_counts[label] += 1

    tensors, unabsorbed = compiler.absorb_vectors(tensors, vectors, eliminate_leaves=path is None)
    if path is None:
        tensors, unabsorbed = tensors + unabsorbed, []
    elif len(path) + 1 < len(tensors):
        raise InputError(f"the plan is for {len(path) + 1} tensors, not {len(tensors)}")
    if outer_program:
        roots, components = find_components(*_list_ports(tensors), len(sizes)), defaultdict(list)
        for tensor in tensors:
            components[roots[tensor.labels[0]] if tensor.labels else -1].append(tensor)
        inputs = [compiler.contract_tensors(components.pop(roots[x])) for x in outer_labels]
        output = compiler.inline_program(outer_program, inputs)
        tensors = [output, *itertools.chain(*components.values())]
    root = compiler.contract_tensors(tensors, path)
    return compiler.build_program(functools.reduce(compiler.join_tensors, unabsorbed, root))


def find_outer_factor(graph: NFG) -> int | None:
    """Return the index of the widest layered factor, if its program can be inlined.

    That requires that the factor has no basis, and that the rest of `graph` does not connect its
    ports to each other, and so contracts to a vector on each.
    """
    layered = [(index, x) for index, x in graph.rules.items() if isinstance(x, Layered)]
    if not layered:
        return None
    index, factor = max(layered, key=lambda item: len(item[1].shape))
    start, stop = graph.starts[index : index + 2]
    split_offsets = np.insert(graph.starts, index + 1, np.arange(start + 1, stop))
    roots = find_components(split_offsets, graph.port_variables, len(graph.sizes))
    is_disconnected = len(set(roots[graph.port_variables[start:stop]])) == stop - start
    return index if is_disconnected and not factor.has_basis_change else None


def _list_ports(tensors: list[_SymbolicTensor]) -> tuple[Ints, Ints]:
    """Return the label offsets and the concatenated labels of `tensors`."""
    labels = np.array([label for tensor in tensors for label in tensor.labels], np.int64)
    return compute_offsets([len(tensor.labels) for tensor in tensors]), labels


def _convert_tables(graph: NFG, expansion: Expansion) -> Iterator[_SymbolicTensor]:
    values = np.append(graph.tables.values, expansion.pattern.astype(np.int8))
    is_nonzero, get_pattern = (values != 0).tobytes(), functools.cache(find_nonzero_pattern)
    network, get_size = expansion.network, expansion.network.sizes.tolist().__getitem__
    starts, stops = expansion.starts.tolist(), expansion.stops.tolist()
    for scope, start, stop in zip(network.list_tensor_labels(), starts, stops, strict=True):
        pattern, indices = get_pattern(tuple(map(get_size, scope)), is_nonzero[start:stop])
        yield _create_tensor(scope, pattern, values[start:stop][indices])


def _convert_sparse_factor(scope: list[int], factor: Sparse) -> _SymbolicTensor:
    indices, weights = factor.indices, factor.weights
    if np.count_nonzero(is_nonzero := weights != 0) < len(weights):
        indices, weights = indices[:, is_nonzero], weights[is_nonzero]
    pattern = SparsityPattern(factor.shape, indices.tobytes(), len(weights), is_distinct=False)
    return _create_tensor(scope, pattern, weights)


def _create_tensor(scope: list[int], pattern: SparsityPattern, weights: Array) -> _SymbolicTensor:
    """Create a constant tensor, taking the diagonal for each label that `scope` repeats."""
    if len(set(scope)) < len(scope):
        first_axes, indices = [scope.index(label) for label in scope], pattern.indices
        is_diagonal, axes = (indices == indices[first_axes]).all(0), sorted(set(first_axes))
        scope, weights = [scope[axis] for axis in axes], weights[is_diagonal]
        shape, indices = (pattern.shape[axis] for axis in axes), indices[axes][:, is_diagonal]
        pattern = SparsityPattern.from_indices(shape, indices, len(weights), pattern.is_distinct)
    is_unit = weights.dtype.kind not in "fc" and (weights == 1).all()
    return _SymbolicTensor(scope, pattern, None if is_unit else weights, [])


def _find_contraction_path(tensors: list[_SymbolicTensor], sizes: list[int]) -> SsaPath:
    if len(tensors) < 3:
        return [(0, 1)] * (len(tensors) - 1)
    if len(tensors) > MAX_INTERPRETED_PORTS:
        jit.activate()
    no_labels = np.empty(0, np.int64)
    network = Network(*_list_ports(tensors), np.array(sizes, np.int64).clip(1), no_labels)
    options = PlanOptions(seconds=min(len(tensors) / 2000, 2), minimize="flops")
    tree = find_tree(squeeze_network(network, no_labels)[0], options.get_search_options(None))
    path: SsaPath = tree.pairs.tolist()
    return path


def _get_materialization_priority(tensor: _SymbolicTensor) -> tuple[int, bool, int]:
    """Return a key. Of two tensors that cannot be joined directly, the greater is materialized."""
    return len(tensor.nodes), tensor.weights is not None, -tensor.pattern.entry_count


class _SparseCompiler:
    """Accumulates the terms of a program, for labels of `sizes` and `input_count` inputs."""

    def __init__(self, sizes: list[int], input_count: int) -> None:
        self._sizes, self._input_count = sizes, input_count
        self._node_count, self._term_count = input_count + 1, 0
        self._blocks: list[_NodeBlock] = []
        self._join_cached = functools.cache(join_patterns)
        self._merge_cached = functools.cache(merge_duplicates)
        self.use_counts = [0] * len(sizes)
        """The number of remaining tensors on each label."""

    def absorb_vectors(
        self,
        tensors: list[_SymbolicTensor],
        vectors: dict[int, list[_SymbolicTensor]],
        eliminate_leaves: bool,
    ) -> tuple[list[_SymbolicTensor], list[_SymbolicTensor]]:
        """Multiply each vector into the first tensor on its label, and return what remains of both.

        If `eliminate_leaves`, a tensor that becomes a vector is absorbed too, so a tree that is
        listed leaves first is contracted completely.
        """
        remaining = []
        for tensor in tensors:
            for label in tensor.labels:
                for vector in vectors.pop(label, ()):
                    tensor = self.join_tensors(tensor, vector)
            if eliminate_leaves and len(tensor.labels) == 1:
                vectors[tensor.labels[0]].append(self._materialize_tensor(tensor))
            else:
                remaining.append(tensor)
        return remaining, [*itertools.chain.from_iterable(vectors.values())]

    def contract_tensors(
        self, tensors: list[_SymbolicTensor], path: SsaPath | None = None
    ) -> _SymbolicTensor:
        """Contract and consume `tensors`, in the order `path` or in one from the planner."""
        path = _find_contraction_path(tensors, self._sizes) if path is None else path
        tensors += [_UNIT] * (len(path) + 1 - len(tensors))
        for left, right in path:
            tensors.append(self.join_tensors(tensors[left], tensors[right]))
            tensors[left] = tensors[right] = _UNIT
        return tensors[-1]

    def inline_program(
        self, program: SparseProgram, vectors: list[_SymbolicTensor]
    ) -> _SymbolicTensor:
        """Return the output of `program` with the entries of `vectors` as its inputs."""
        input_nodes = [
            self._add_nodes(pattern.indices[0], pattern.shape[0], nodes, None)
            for _, pattern, _, nodes in map(self._materialize_tensor, vectors)
        ]
        first_sum = program.input_count + 1
        sum_nodes = np.arange(program.node_count - first_sum) + self._node_count
        new_nodes = np.concatenate([np.array([ONE]), *input_nodes, sum_nodes])
        targets, left, right, weights = program.terms
        operands = [new_nodes[left], new_nodes[right]]
        self._add_nodes(targets - first_sum, len(sum_nodes), operands, weights)
        return _UNIT._replace(nodes=[new_nodes[program.outputs]])

    def join_tensors(self, x: _SymbolicTensor, y: _SymbolicTensor) -> _SymbolicTensor:
        """Return the product of `x` and `y`, summed over the labels that no other tensor has."""
        check_deadline()
        if not (x.pattern.is_distinct or (y.pattern.is_distinct and {*y.labels} <= {*x.labels})):
            x = self._materialize_tensor(x)
        y = y if y.pattern.is_distinct else self._materialize_tensor(y)
        while len(x.nodes) + len(y.nodes) > 2 or not (x.weights is None or y.weights is None):
            if _get_materialization_priority(y) < _get_materialization_priority(x):
                x, y = y, x
            y = self._materialize_tensor(y)
        labels, use_counts = x.labels.copy(), self.use_counts
        for label in y.labels:
            if label in labels:
                use_counts[label] -= 1
            else:
                labels.append(label)
        y_axes = tuple(map(labels.index, y.labels))
        kept_axes = tuple([axis for axis, label in enumerate(labels) if use_counts[label] > 1])
        if x.pattern.entry_count <= MAX_CACHED_PATTERN_ENTRIES >= y.pattern.entry_count:
            product = self._join_cached(x.pattern, y.pattern, y_axes, kept_axes)
        else:
            product = join_patterns(x.pattern, y.pattern, y_axes, kept_axes, self._term_count)
        pattern, x_entries, y_entries = product
        weights = None if x.weights is None else x.weights[x_entries]
        weights = weights if y.weights is None else y.weights[y_entries]
        operands = [nodes[x_entries] for nodes in x.nodes] + [nodes[y_entries] for nodes in y.nodes]
        return _SymbolicTensor([labels[axis] for axis in kept_axes], pattern, weights, operands)

    def _add_nodes(
        self, targets: Ints, node_count: int, operands: list[Ints], weights: Array | None
    ) -> Ints:
        """Append `node_count` nodes, among which `targets` indexes the terms, and return them."""
        self._blocks.append(_NodeBlock(self._node_count, targets, operands, weights))
        self._node_count += node_count
        self._term_count += len(targets)
        return np.arange(self._node_count - node_count, self._node_count)

    def _materialize_tensor(self, tensor: _SymbolicTensor) -> _SymbolicTensor:
        """Return `tensor` with one node for each distinct index. Common products get a node too."""
        check_deadline()
        operands, entry_count = tensor.nodes, tensor.pattern.entry_count
        is_small = entry_count <= MAX_CACHED_PATTERN_ENTRIES
        pattern, targets = (self._merge_cached if is_small else merge_duplicates)(tensor.pattern)
        if len(operands) == 2 and entry_count > 2 * pattern.entry_count > 2:
            keys = operands[0] * self._node_count + operands[1]
            _, distinct, inverse = np.unique(keys, return_index=True, return_inverse=True)
            if 2 * len(distinct) < entry_count:
                factors = [nodes[distinct] for nodes in operands]
                products = self._add_nodes(np.arange(len(distinct)), len(distinct), factors, None)
                operands = [products[inverse]]
        nodes = self._add_nodes(targets, pattern.entry_count, operands, tensor.weights)
        return _SymbolicTensor(tensor.labels, pattern, None, [nodes])

    def build_program(self, root: _SymbolicTensor) -> SparseProgram:
        """Return the program whose output is the sum of the entries of `root`."""
        root_targets = np.zeros(root.pattern.entry_count, np.int64)
        output = self._add_nodes(root_targets, 1, root.nodes, root.weights)
        first_nodes, targets, operands, weights = zip(*self._blocks, strict=True)
        lengths = np.array([*map(len, targets)])
        left, right = (
            _concatenate_with_default(
                [nodes[side] if side < len(nodes) else None for nodes in operands], lengths, ONE
            )
            for side in range(2)
        )
        terms = SparseTerms.from_operands(
            np.repeat(first_nodes, lengths) + np.concatenate(targets),
            left,
            right,
            _unify_weight_types(_concatenate_with_default(weights, lengths, 1)),
        )
        return SparseProgram.from_terms(self._input_count, terms, output)


def _concatenate_with_default(arrays: Sequence[Array | None], lengths: Ints, default: int) -> Array:
    """Concatenate `arrays` of `lengths`, with None as an array that is filled with `default`."""
    values = np.concatenate([np.empty(0, np.int64), *(x for x in arrays if x is not None)])
    result = np.full(lengths.sum(), default, values.dtype)
    result[np.repeat([x is not None for x in arrays], lengths)] = values
    return result


def _unify_weight_types(weights: Array) -> Array:
    """Convert `weights` to floats if some are floats and none is symbolic, or else to objects.

    If an exact weight is outside the range of float64, the floats become fractions instead.
    """
    types = get_number_types(weights)
    if types & {float, complex} and types <= {int, Fraction, float, complex}:
        if weights.dtype != object or not isinstance(Scaled.of(weights).narrow(), Scaled):
            return weights.astype(complex if complex in types else float)
        if complex in types:
            raise RangeError("with complex weights, all must be within the range of float64")
        return make_object_array(map(Fraction, weights))
    return weights.astype(object)
