"""Networks dominated by matrix products, and single calls of `einsum`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import opt_einsum

import nfg
from benchmarks.harness import time_interleaved, validate_timing
from benchmarks.problems import EinsumProblem, read_network
from benchmarks.records import Row, as_time_cells, create_row
from benchmarks.replay import time_path


def generate_einsum_calls() -> Iterator[tuple[str, str, *tuple[np.ndarray, ...]]]:
    """Yield the description, equation and operands of typical calls of `numpy.einsum`."""
    rng = np.random.default_rng(0)

    def generate_pair(*shape: int) -> np.ndarray:
        return rng.normal(size=(2, *shape))

    left, right = generate_pair(1500, 1500)
    yield "4 x 4", "ab,bc,cd->ad", *generate_pair(4, 4), np.eye(4)
    yield "200 x 200", "ab,bc->ac", *generate_pair(200, 200)
    yield "1500 x 1500, one transposed", "ab,bc->ac", left.T, right
    yield "500 x 500 integers", "ab,bc->ac", *rng.integers(9, size=(2, 500, 500))
    yield "64 x 128 x 128", "nab,nbc->nac", *generate_pair(64, 128, 128)
    yield "100,000 x 4 x 4", "nab,nbc->nac", *generate_pair(100_000, 4, 4)
    yield "8 x 256 x 8 x 64", "nqhd,nkhd->nhqk", *generate_pair(8, 256, 8, 64)
    yield "32 each", "abcd,dbef->acef", *generate_pair(32, 32, 32, 32)
    yield "1500", "a,b->ab", left[0], right[0]
    for equation in "ab,ab->", "ab,ba->", "ab,ab->a", "ab,ab->ab", "ab->a", "ab->":
        yield "1500 x 1500", equation, *(left, right)[: 1 + equation.count(",")]


def build_uniform_problem(equation: str, size: int) -> EinsumProblem:
    """Return the problem of `equation` in which every label has `size`."""
    inputs, output = equation.split("->")
    return EinsumProblem(inputs.split(","), output, dict.fromkeys(inputs.replace(",", ""), size))


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield a row for each network and call whose name contains `match`."""
    names = "mps_mpo_L100_chi64_D5", "peps_cluster_r2_D10_a"
    problems = {name: read_network(data_directory, name) for name in names} | {
        "three matrices, 1500 x 1500": build_uniform_problem("ab,bc,cd->ad", 1500),
        "four indices of 40 transformed": build_uniform_problem("abcd,ai,bj,ck,dl->ijkl", 40),
        "matrix 4000 x 4000 by vector": build_uniform_problem("ab,b->a", 4000),
        "tiny, planned": build_uniform_problem("ab,bc,cd->ad", 4),
    }
    for name, problem in problems.items():
        if match in name:
            times = time_path(problem, nfg.plan(*problem, seconds=1, minimize="flops").path, 120)
            speedup = times["opt_einsum"] / times["nfg"]
            yield create_row("networks", name, **as_time_cells(**times), speedup=speedup)
    for description, equation, *arrays in generate_einsum_calls():
        if match in (case := f"`{equation}`, {description}"):
            functions = nfg.einsum, opt_einsum.contract
            timings = time_interleaved(
                [partial(partial, function, equation, *arrays) for function in functions]
            )
            is_correct = partial(np.allclose, timings[1].answer)
            nfg_seconds, peer_seconds = (validate_timing(timing, is_correct) for timing in timings)
            cells = as_time_cells(nfg=nfg_seconds, opt_einsum=peer_seconds)
            yield create_row("einsum", case, **cells, speedup=peer_seconds / nfg_seconds)
