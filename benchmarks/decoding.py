"""The decoding tables of the suite `propagation`: times against ldpc, and bit error rates."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import ldpc
import numpy as np

import bridges
import nfg
from benchmarks.harness import Solver, time_solver
from benchmarks.records import Row, as_time_cells, create_row
from nfg import codes

TIMED_WORD_COUNT, ERROR_RATE_WORD_COUNT = 1000, 20_000
MAX_SWEEPS = 50
CASES = {"WIMAX_288_576": (1, 2, 3), "CCSDS_N128_K64": (3,), "MACKAY_N96_K48": (3,)}
"""The values of Eb/N0 for each code, in decibels."""


def simulate_channel(
    code: nfg.LinearCode, decibels: float, word_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return random codewords, and their log-likelihood ratios under Gaussian noise at Eb/N0."""
    rng = np.random.default_rng(0)
    codewords = (rng.integers(2, size=(word_count, code.dimension)) * 1.0 @ code.generator) % 2
    variance = code.length / (2 * code.dimension * 10 ** (decibels / 10))
    received = 1 - 2 * codewords + rng.normal(0, math.sqrt(variance), codewords.shape)
    return codewords, 2 * received / variance


def to_likelihoods(log_ratios: np.ndarray) -> np.ndarray:
    return np.exp(np.stack([log_ratios, -log_ratios], -1) / 2)


def create_nfg_decoder(
    code: nfg.LinearCode, log_ratios: np.ndarray, schedule: Literal["sequential", "parallel"]
) -> Solver:
    likelihoods = to_likelihoods(log_ratios)
    return lambda: (
        codes.decode_iteratively(code, likelihoods, schedule=schedule, sweeps=MAX_SWEEPS).words
    )


def create_ldpc_decoder(code: nfg.LinearCode, log_ratios: np.ndarray, schedule: str) -> Solver:
    """Return a decoder of the precomputed syndromes of the hard decisions."""
    decoder = ldpc.BpDecoder(
        code.checks.astype(np.uint8),
        error_rate=0.1,
        max_iter=MAX_SWEEPS,
        bp_method="product_sum",
        schedule=schedule,
        input_vector_type="syndrome",
    )
    hard_decisions = (log_ratios < 0).astype(np.uint8)
    error_probabilities = (1 / (1 + np.exp(abs(log_ratios)))).tolist()
    syndromes = (hard_decisions @ code.checks.T % 2).astype(np.uint8)

    def decode_word(index: int) -> np.ndarray:
        decoder.update_channel_probs(error_probabilities[index])
        return hard_decisions[index] ^ decoder.decode(syndromes[index])

    return lambda: np.array([decode_word(index) for index in range(len(hard_decisions))])


def compare_decoders(case: str, code: nfg.LinearCode, decibels: float) -> Row:
    """Return the time and the number of word errors of each decoder."""
    codewords, log_ratios = simulate_channel(code, decibels, TIMED_WORD_COUNT)
    timings = {
        name: time_solver(partial(create_nfg_decoder, code, log_ratios, schedule), 60)
        for name, schedule in (("nfg", "sequential"), ("nfg_parallel", "parallel"))
    }
    peer_timings = [
        time_solver(partial(create_ldpc_decoder, code, log_ratios, schedule), 60)
        for schedule in ("parallel", "serial")
    ]
    timings["ldpc"] = min(peer_timings, key=lambda timing: timing.seconds)
    return create_row(
        "decoding",
        case,
        **as_time_cells(**{name: timing.seconds for name, timing in timings.items()}),
        **{
            f"{name}_word_errors": int((timing.answer != codewords).any(1).sum())
            for name, timing in timings.items()
        },
        speedup=timings["ldpc"].seconds / 2 / timings["nfg"].seconds,  # ldpc uses one core of two.
    )


def measure_error_rates(code: nfg.LinearCode, decibels: float) -> Row:
    """Return a row of the table of bit error rates in docs/approximations.md."""
    codewords, log_ratios = simulate_channel(code, decibels, ERROR_RATE_WORD_COUNT)
    likelihoods = to_likelihoods(log_ratios)
    sum_product_errors, min_sum_errors = (
        codes.decode_iteratively(code, likelihoods, semiring=semiring).words != codewords
        for semiring in ("sum-product", "min-sum")
    )
    return create_row(
        "error_rates",
        f"{decibels} dB",
        channel=((log_ratios < 0) != codewords).mean(),
        sum_product=sum_product_errors.mean(),
        min_sum=min_sum_errors.mean(),
        sum_product_word_errors=int(sum_product_errors.any(1).sum()),
    )


def measure_decoding(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield the rows that `match` selects, as part of "decoding CASE" or "error rates CASE"."""
    directory = data_directory / "models" / "alist"
    for name, noise_levels in CASES.items():
        for decibels in noise_levels:
            case = f"{name}, {decibels} dB"
            if match in f"decoding {case}":
                code = bridges.read_code(directory / f"{name}.alist")
                yield compare_decoders(case, code, decibels)
    code = bridges.read_code(directory / "WIMAX_288_576.alist")
    for decibels in 0, 0.5, 1, 1.5, 2, 2.5, 3:
        if match in f"error rates {decibels} dB":
            yield measure_error_rates(code, decibels)
