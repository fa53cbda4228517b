"""Samples and best configurations of a monotone program, by traceback from its output."""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nfg.engines.circuit.compiled import CompiledGraph
from nfg.lowering.states import UNOBSERVED
from nfg.numeric.logarithms import compute_logarithms
from nfg.numeric.semirings import LOG, MAX_SUM, Semiring
from nfg.runtime.arrays import Array, Floats, Ints, compute_offsets, concatenate_ranges
from nfg.runtime.deadline import check_deadline


class LogProgram:
    """The program of a compiled graph in log space, with the port and state of each input."""

    def __init__(self, compiled: CompiledGraph) -> None:
        self._compiled, shape = compiled, compiled.factor.shape
        self.program, self.weights = compiled.program, compute_logarithms(compiled.factor.weights)
        self.ports = np.arange(len(shape)).repeat(shape)
        self.states = np.arange(self.program.input_count) - compute_offsets(shape)[self.ports]

    def decode_states(self, inputs: Ints) -> Ints:
        """Return the state of each variable, from the `inputs` that a monomial reads."""
        states = np.full(len(self._compiled.graph.sizes), UNOBSERVED)
        states[self.ports[inputs]] = self.states[inputs]
        return self._compiled.reorder_by_variable(states)

    def evaluate_terms(self, inputs: Floats, semiring: Semiring) -> tuple[Floats, Floats]:
        """Return the output for each column of `inputs`; and each term minus its target node."""
        targets, left, right, _ = self.program.terms
        nodes = self.program.evaluate_nodes(self.weights, inputs, semiring)
        terms = nodes[left] + nodes[right] + self.weights[:, None]
        return nodes[self.program.outputs[0]], terms - nodes[targets].clip(-1e308)


class TracedTerms(NamedTuple):
    """The result of `trace_terms`, with a last axis of columns."""

    log_weights: Floats
    """ln Z when sampling, and otherwise the logarithm of the largest monomial."""
    states: Ints
    """By variable, draw and column. An impossible column has the state -1."""
    gaps: Floats
    """The difference between the largest log-weight and the next, unless sampling."""


def trace_terms(
    compiled: CompiledGraph, vectors: Array, draw_count: int, rng: np.random.Generator | None
) -> TracedTerms:
    """Draw `draw_count` monomials for each column of `vectors`, or the largest if `rng` is None."""
    log_program, (inputs, log_constant) = LogProgram(compiled), compiled.compute_log_inputs(vectors)
    program, (_, left, right, _) = log_program.program, log_program.program.terms
    starts, semiring = program.starts, MAX_SUM if rng is None else LOG
    outputs, gaps = np.empty(inputs.shape[1]), np.full(inputs.shape[1], np.inf)
    states = np.full((len(compiled.graph.sizes), draw_count, len(outputs)), UNOBSERVED)
    for chunk in program.split_columns(len(outputs)):
        outputs[chunk], terms = log_program.evaluate_terms(inputs[:, chunk], semiring)
        probabilities = terms == 0 if rng is None else np.exp(terms)
        sums = np.append(0.0, probabilities.T.cumsum())  # Over all terms, column by column.
        columns = np.flatnonzero(outputs[chunk] > -np.inf).repeat(draw_count)
        draws = np.arange(len(columns)) % max(draw_count, 1)
        nodes, visited = program.outputs.repeat(len(columns)), [np.empty((2, 0), np.int64)]
        while len(nodes):
            check_deadline()
            is_inner = nodes > program.input_count
            is_input = (nodes > 0) & ~is_inner
            leaves, rows = nodes[is_input] - 1, chunk.start + columns[is_input]
            states[log_program.ports[leaves], draws[is_input], rows] = log_program.states[leaves]
            nodes, draws, columns = nodes[is_inner], draws[is_inner], columns[is_inner]
            low, high = (sums[starts[nodes + end] + columns * len(left)] for end in (0, 1))
            points = low if rng is None else low + rng.random(len(nodes)) * (high - low)
            selected = sums.searchsorted(np.minimum(points, np.nextafter(high, 0)), "right") - 1
            selected -= columns * len(left)
            if rng is None:
                visited.append(np.array([selected, columns]))
            nodes = np.concatenate([left[selected], right[selected]])
            draws, columns = np.concatenate([draws, draws]), np.concatenate([columns, columns])
        selected, columns = np.hstack(visited)
        terms[selected, columns], nodes = -np.inf, program.terms.targets[selected]
        term_counts = starts[nodes + 1] - starts[nodes]
        siblings = concatenate_ranges(starts[nodes], term_counts)
        columns = columns.repeat(term_counts)
        np.minimum.at(gaps[chunk], columns, -terms[siblings, columns])
    return TracedTerms(outputs + log_constant, compiled.reorder_by_variable(states), gaps)


def iterate_monomials(compiled: CompiledGraph, vector: Array) -> Iterator[tuple[float, Ints]]:
    """Yield the log-weight and the states of each monomial, from the largest, by Lawler's method.

    A monomial takes the best term of every node that it visits, except at some deviations. Each is
    derived from a larger one, by a worse term at its last deviation or by a new one below that.
    """
    log_program = LogProgram(compiled)
    inputs, log_constant = compiled.compute_log_inputs(vector[:, None])
    program, (best, terms) = log_program.program, log_program.evaluate_terms(inputs, MAX_SUM)
    order = np.lexsort([-terms[:, 0], program.terms.targets])
    left, right, gains = (x[order].tolist() for x in (*program.terms[1:3], terms[:, 0]))
    starts, counter = program.starts.tolist(), itertools.count(1)
    queue = [(-float(best.item() + log_constant), 0, dict[int, int](), program.node_count, 0)]
    while queue and queue[0][0] < math.inf:
        check_deadline()
        cost, _, deviations, last_node, term = heapq.heappop(queue)
        deviations = deviations | {last_node: term}
        pending, visited = program.outputs.tolist(), set[int]()
        while pending:
            if (node := pending.pop()) in visited:
                continue
            visited.add(node)
            if node > program.input_count:
                term = deviations.get(node, starts[node])
                pending += left[term], right[term]
                if node <= last_node and term + 1 < starts[node + 1]:
                    next_cost = cost + (gains[term] - gains[term + 1])
                    heapq.heappush(queue, (next_cost, next(counter), deviations, node, term + 1))
        leaves = np.array([x - 1 for x in visited if 0 < x <= program.input_count], np.int64)
        yield -cost, log_program.decode_states(leaves)
