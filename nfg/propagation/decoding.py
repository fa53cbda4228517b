"""Iterative decoding of a batch of words, each until its hard decision satisfies every check.

Each SIMD lane decodes one word and loads the next when it finishes, so a slow word does not
delay the others.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from nfg.model.linear import LinearCode
from nfg.numeric.logarithms import compute_logarithms
from nfg.propagation.algebras import WeightAlgebra
from nfg.propagation.factor_messages import MessageBuffers
from nfg.propagation.kernels import SweepControl, SweepTask, run_sweeps
from nfg.propagation.runs import MAX_CALL_STEPS, MIN_THREADED_STEPS
from nfg.propagation.solver import PropagationSolver, run_in_chunks
from nfg.runtime import jit
from nfg.runtime.arrays import Array, Floats, Ints
from nfg.runtime.deadline import enforce_time_limit
from nfg.runtime.jit import inline_jitable
from nfg.runtime.jit.vectorization import BATCH_LANE_COUNT, vector_jit
from nfg.runtime.memory import check_memory
from nfg.runtime.threads import get_thread_count


class _ParityChecks(NamedTuple):
    port_offsets: Ints
    port_symbols: Ints
    port_coefficients: Ints
    addition_table: Ints
    multiplication_table: Ints


class _WordBatch(NamedTuple):
    priors: Floats
    decisions: Ints
    succeeded: Array


class _DecoderLanes(NamedTuple):
    """Views of `MessageBuffers` with a column for each lane, and the progress of each lane."""

    priors: Floats
    beliefs: Floats
    outward: Floats
    residuals: Floats
    word_indices: Ints
    """The word in each lane, or -1 if the lane is idle."""
    sweep_counts: Ints
    max_sweeps: int
    tolerance: float
    uniform_message: float


@enforce_time_limit
def decode_words(
    code: LinearCode, solver: PropagationSolver, likelihoods: Floats
) -> tuple[Ints, Array]:
    """Return the symbols of each row of `likelihoods`, and whether they are a tie-free codeword."""
    bipartite, options, graph = solver.bipartite, solver.options, solver.full_graph
    field, size, word_count = code.field, code.field.size, len(likelihoods)
    solver.activate_jit_for_rows(word_count)
    check_memory(48.0 * size**2, None)
    elements, symbols = np.arange(size), np.array(bipartite.graph.variables, np.int64)
    tables = (operation(elements[:, None], elements) for operation in (field.add, field.multiply))
    coefficients = code.checks[bipartite.port_factors, symbols[bipartite.port_variables]]
    checks = _ParityChecks(
        bipartite.port_offsets, bipartite.port_variables, coefficients.astype(np.int64), *tables
    )

    # The product of the messages into a symbol of very high degree could underflow.
    may_underflow = np.diff(graph.schedule.variable_offsets).max(initial=0) * math.log(size) > 200
    algebra = solver.log_algebra if may_underflow else solver.fast_algebra
    is_vectorised = word_count > 2 and jit.is_active() and algebra is solver.fast_algebra
    lane_count = BATCH_LANE_COUNT if is_vectorised else 1
    uniform = 0.0 if solver.is_min_sum else -math.log(size)
    uniform = math.exp(uniform) if type(algebra) is WeightAlgebra else uniform
    kernel_graph = graph.to_kernel_graph(algebra)
    control = SweepControl(float(options.damping), options.tolerance)
    direction = int(options.is_sequential)
    task = SweepTask(0, bipartite.variable_count, 0, bipartite.factor_count, direction)
    max_sweeps = int(options.sweeps) + (not direction)  # Parallel beliefs lag by one sweep.
    decisions, succeeded = np.empty((word_count, code.length), np.int64), np.empty(word_count, bool)

    is_large = bipartite.step_count * lane_count > MIN_THREADED_STEPS // 2
    thread_count = get_thread_count() if is_large else 1
    max_group_size = max(4 * lane_count, MAX_CALL_STEPS // 4 // (bipartite.step_count + 1))
    group_count = min(word_count, thread_count * -(-word_count // max_group_size // thread_count))
    boundaries = np.linspace(0, word_count, 1 + group_count, dtype=int).tolist()

    def decode_group(group: int) -> None:
        rows = slice(boundaries[group], boundaries[group + 1])
        priors = likelihoods[rows].reshape(-1, code.length, size).take(symbols, 1)
        priors /= np.maximum(functools.reduce(np.maximum, priors.T), 5e-324).T[..., None]
        priors = priors if type(algebra) is WeightAlgebra else compute_logarithms(priors)
        priors = priors.reshape(len(priors), -1)
        words = _WordBatch(priors, np.empty_like(decisions[rows]), succeeded[rows])
        buffers = MessageBuffers.from_layout(bipartite, 1, lane_count)
        arrays = buffers.priors, buffers.beliefs, buffers.outward, buffers.residuals
        views = [*(x.reshape(-1, lane_count) for x in arrays), *np.full((2, lane_count), -1)]
        lanes = _DecoderLanes._make([*views, max_sweeps, control.tolerance, uniform])
        lanes.priors[:] = lanes.outward[:] = uniform
        lanes.residuals[0] = next_word = 0
        while (next_word := _refill_lanes(checks, words, lanes, next_word)) >= 0:
            run_sweeps(kernel_graph, graph.schedule, buffers, algebra, control, task)
        decisions[rows, symbols] = words.decisions

    run_in_chunks("words", decode_group, range(group_count), thread_count)
    return decisions, succeeded


@vector_jit
def _refill_lanes(
    checks: _ParityChecks, words: _WordBatch, lanes: _DecoderLanes, next_word: int
) -> int:
    """Load words from `next_word` on into the idle and the finished lanes.

    Returns the new `next_word`, or -1 if all words are finished.
    """
    size, is_busy = len(checks.addition_table), False
    for lane, word in enumerate(lanes.word_indices):
        lanes.sweep_counts[lane] += 1
        if word >= 0:
            is_codeword = _is_codeword(checks, lanes.beliefs, lane)
            is_exhausted = lanes.sweep_counts[lane] >= lanes.max_sweeps
            if is_codeword or is_exhausted or lanes.residuals[1, lane] <= lanes.tolerance:
                has_tie = False
                for symbol in range(words.decisions.shape[1]):
                    value, is_tied = _decide_symbol(lanes.beliefs, symbol, size, lane)
                    words.decisions[word, symbol], has_tie = value, has_tie or is_tied
                words.succeeded[word] = is_codeword and not has_tie
                if not (is_codeword and has_tie) or is_exhausted:
                    lanes.word_indices[lane] = -1
        if lanes.word_indices[lane] < 0 and next_word < len(words.decisions):
            for state in range(len(lanes.priors)):
                lanes.priors[state, lane] = words.priors[next_word, state]
            for entry in range(len(lanes.outward)):
                lanes.outward[entry, lane] = lanes.uniform_message
            lanes.word_indices[lane], lanes.sweep_counts[lane] = next_word, 0
            next_word += 1
        lanes.residuals[0, lane] = lanes.word_indices[lane] >= 0
        is_busy |= lanes.word_indices[lane] >= 0
    return next_word if is_busy else -1


@inline_jitable
def _is_codeword(checks: _ParityChecks, beliefs: Floats, lane: int) -> bool:
    size = len(checks.addition_table)
    for check in range(len(checks.port_offsets) - 1):
        syndrome = 0
        for port in range(checks.port_offsets[check], checks.port_offsets[check + 1]):
            value = _decide_symbol(beliefs, checks.port_symbols[port], size, lane)[0]
            term = checks.multiplication_table[checks.port_coefficients[port], value]
            syndrome = checks.addition_table[syndrome, term]
        if syndrome:
            return False
    return True


@inline_jitable
def _decide_symbol(beliefs: Floats, symbol: int, size: int, lane: int) -> tuple[int, bool]:
    """Return the value of `symbol` with the maximum belief, and whether that maximum is tied."""
    value, maximum, is_tied = 0, beliefs[symbol * size, lane], False
    for x in range(1, size):
        belief = beliefs[symbol * size + x, lane]
        is_tied = (belief == maximum) | (is_tied & (belief < maximum))
        value, maximum = x if belief > maximum else value, max(belief, maximum)
    return value, is_tied
