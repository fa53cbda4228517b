"""Extraction of the terms of a contraction that occur in near-optimal configurations."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nfg.backends.base import BackendInputs
from nfg.backends.cpu.traceback import TracebackState, compute_offset, list_terms
from nfg.execution.backward import run_backward
from nfg.execution.contraction import Contraction
from nfg.execution.ranking.term_graphs import TermGraph
from nfg.execution.slicing.selection import select_backward_slicing
from nfg.execution.slicing.traceback import TopSlicesJob
from nfg.execution.visits import start_traceback
from nfg.ir.backward import TRACEBACK
from nfg.ir.steps import VISIT
from nfg.numeric.semirings import MAX_SUM
from nfg.numeric.tables import Tables
from nfg.runtime import memory
from nfg.runtime.arrays import Ints, Records, make_record_dtype
from nfg.runtime.jit import jitable, lazy_jit
from nfg.runtime.jit.aliases import Record
from nfg.runtime.jit.intrinsics import as_pointer

TERM_BYTES = 400
"""The memory of one term and its nodes, here and in a `Ranking`."""

_NODE_DTYPE = make_record_dtype(slot=int, offset=int, loss=float)
"""An entry of a tensor, and the minimum loss in log-weight of a configuration that uses it."""
_TERM_DTYPE = make_record_dtype(parent=int, left=int, right=int, loss=float)


class TermLimitError(Exception):
    """The number of terms within the margin exceeds `term_limit`."""


class Extraction(NamedTuple):
    """A `TermGraph` whose keys index the table values; key `len(values)` is the constant 1."""

    graph: TermGraph
    tensors: Ints
    """For each leaf, its input tensor. It is the number of tensors for the constant 1."""


class _ExtractionBuffers(NamedTuple):
    nodes: Records
    terms: Records
    counts: Ints
    """The numbers of nodes and of terms in use."""
    ranges: Ints
    """For each slot, the start and the stop of its nodes."""
    lookup: Ints
    """A sparse set: maps an operand offset to its node; valid if that node stores the offset."""
    states: Ints


def compute_term_limit(contraction: Contraction) -> float:
    """Estimate the term count that takes as long to rank as a few runs of `contraction`."""
    return 1e4 + 16 * contraction.network.tensor_count + contraction.tree.total_operations / 200


def extract_terms(
    contraction: Contraction,
    log_weights: Tables,
    best: float,
    margin: float,
    term_limit: float = np.inf,
) -> Extraction:
    """Extract the terms within `margin` of `best`, the finite scalar result of `contraction`.

    Raises `TermLimitError` if the term count exceeds approximately `term_limit`.
    """
    extract = functools.partial(_extract_in_format, contraction, best, margin, term_limit)
    return run_backward(extract, contraction, log_weights, MAX_SUM)


def _extract_in_format(
    contraction: Contraction, best: float, margin: float, term_limit: float, inputs: BackendInputs
) -> Extraction:
    log_weights = inputs.tables
    slice_problems: Iterator[tuple[Contraction, BackendInputs, float]] = iter(
        [(contraction, inputs, 0.0)]
    )
    if slicing := select_backward_slicing(contraction, inputs, TRACEBACK):
        values, slices = TopSlicesJob(slicing, inputs, slicing.slice_count).run_chunks()
        is_near = (values >= best - margin) & (values > -np.inf)
        pairs = zip(slices[is_near].tolist(), (best - values[is_near]).tolist(), strict=True)
        slice_problems = (
            (slicing.contraction, slicing.slice_inputs(inputs, x), loss) for x, loss in pairs
        )

    # Node 0 selects a slice, and the last node is the constant 1.
    tensor_count, one_key = len(log_weights.starts), len(log_weights.values)
    terms, keys, tensors, node_count = [], [np.array([-1])], [np.array([-1])], 1
    for slice_contraction, slice_inputs, loss in slice_problems:
        nodes, slice_terms = _extract_unsliced(
            slice_contraction, slice_inputs, margin - loss, term_limit
        )
        term_limit -= len(slice_terms)
        memory.check_memory(TERM_BYTES * float(node_count + len(slice_terms)), None)
        terms.append(np.array([[0], [node_count], [-1]]))
        terms.append(
            np.array([slice_terms[name] for name in ("parent", "left", "right")]) + node_count
        )
        starts = np.append(slice_inputs.tables.starts, one_key).take(nodes["slot"], mode="clip")
        keys.append(np.where(nodes["slot"] <= tensor_count, starts + nodes["offset"], -1))
        tensors.append(nodes["slot"])
        node_count += len(nodes)
    parents, left, right = np.hstack(terms)
    right[right < 0] = node_count
    graph = TermGraph(parents, left, right, np.concatenate([*keys, [one_key]]))
    return Extraction(graph, np.concatenate([*tensors, [tensor_count]]))


def _extract_unsliced(
    contraction: Contraction, inputs: BackendInputs, margin: float, term_limit: float
) -> tuple[Records, Records]:
    """Return the nodes and the terms of `contraction`, which must fit in memory unsliced."""
    with start_traceback(contraction, inputs) as traceback:
        state, tables = traceback.state, inputs.tables
        step_count = int(state.steps["output_offset"].argmax()) + 1
        forward = state.steps[:step_count]
        visits = np.arange(step_count)
        visits[forward["term_count"] > 1] = np.flatnonzero(state.steps["kind"] == VISIT)[::-1]
        max_entry_count = max(forward["entry_count"].max(), (tables.stops - tables.starts).max())
        buffers = _ExtractionBuffers(
            np.zeros(8 * step_count + 1, _NODE_DTYPE),
            np.empty(4 * step_count, _TERM_DTYPE),
            np.array([1, 0]),
            np.zeros((len(state.tensors), 2), np.int64),
            np.zeros(max_entry_count, np.int64),
            np.zeros_like(state.sizes),
        )
        root = len(tables.starts) + step_count
        buffers.nodes["slot"][0], buffers.ranges[root, 1], step = root, 1, step_count - 1
        # A step with one term has no visit, and reads no values. The last stop covers those.
        for _, stop in itertools.chain(traceback.iterate_visits(), [(0, len(state.steps))]):
            while (step := _expand_steps(state, buffers, visits, step, stop, margin)) >= 0:
                if visits[step] >= stop:
                    break
                if (capacity := 2 * len(buffers.terms)) > 2 * term_limit:
                    raise TermLimitError
                memory.check_memory(TERM_BYTES / 2 * capacity, None)
                buffers = buffers._replace(
                    nodes=np.resize(buffers.nodes, 2 * capacity + 1),
                    terms=np.resize(buffers.terms, capacity),
                )
    return buffers.nodes[: buffers.counts[0]], buffers.terms[: buffers.counts[1]]


@lazy_jit
def _expand_steps(
    state: TracebackState,
    buffers: _ExtractionBuffers,
    visits: Ints,
    step: int,
    visit_stop: int,
    margin: float,
) -> int:
    """Add the terms of the steps from `step` down to 0, and return the next step to expand.

    Stops early if a step's visit is at or after `visit_stop`, or if `buffers` is full. Returns -1
    when all steps are expanded.
    """
    while step >= 0 and visits[step] < visit_stop:
        list_terms(state, step)
        first_term = buffers.counts[1]
        stop_term = _add_terms(state, buffers, step, state.steps[visits[step]], margin)
        if stop_term < 0:
            break
        buffers.counts[1] = stop_term
        for side in range(2):
            slot = state.steps[step].right if side else state.steps[step].left
            _add_nodes(buffers, slot, side, first_term)
        step -= 1
    return step


@jitable
def _add_terms(
    state: TracebackState,
    buffers: _ExtractionBuffers,
    step_index: int,
    visit: Record,
    margin: float,
) -> int:
    """Append the terms of step `step_index`. Return the new term count, or -1 if out of space."""
    step, stop = state.steps[step_index], buffers.counts[1]
    slot = len(state.tensors) - len(state.steps) + step_index
    offsets, term_count = state.offsets, step.term_count
    left_values = as_pointer(state.addresses[visit.left], 0.0)
    right_values = as_pointer(state.addresses[visit.right], 0.0)
    for parent in range(buffers.ranges[slot, 0], buffers.ranges[slot, 1]):
        node = buffers.nodes[parent]
        for port in range(step.label_start, step.label_stop):
            label = state.labels[port]
            buffers.states[label] = node.offset // state.strides[port] % state.sizes[label]
        left = compute_offset(state, step.left, buffers.states)
        right = compute_offset(state, step.right, buffers.states)
        best = -np.inf
        for index in range(term_count if term_count > 1 else 0):
            best = max(
                best,
                left_values[left + offsets[index]]
                + right_values[right + offsets[term_count + index]],
            )
        for index in range(term_count):
            left_offset, right_offset = left + offsets[index], right + offsets[term_count + index]
            loss = (
                best - (left_values[left_offset] + right_values[right_offset])
                if term_count > 1
                else 0.0
            )
            if loss == 0 or (node.loss + loss <= margin and loss < np.inf):
                if stop == len(buffers.terms):
                    return -1
                term, stop = buffers.terms[stop], stop + 1
                term.parent, term.left, term.right = parent, left_offset, right_offset
                term.loss = node.loss + loss
    return stop


@jitable
def _add_nodes(buffers: _ExtractionBuffers, slot: int, side: int, first_term: int) -> None:
    """Replace the offsets of operand `side` by node indices, one node per distinct offset."""
    start = stop = buffers.counts[0]
    for index in range(first_term, buffers.counts[1]):
        term = buffers.terms[index]
        offset = term.right if side else term.left
        node_index = buffers.lookup[offset]
        if not start <= node_index < stop or buffers.nodes[node_index].offset != offset:
            node_index, stop = stop, stop + 1
            buffers.lookup[offset], node = node_index, buffers.nodes[node_index]
            node.slot, node.offset, node.loss = slot, offset, np.inf
        buffers.nodes[node_index].loss = min(buffers.nodes[node_index].loss, term.loss)
        if side:
            term.right = node_index
        else:
            term.left = node_index
    buffers.ranges[slot, 0], buffers.ranges[slot, 1], buffers.counts[0] = start, stop, stop
