"""A stated time limit stops a running query, and circuits use workers and checkpoints."""

import contextlib
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from fractions import Fraction
from multiprocessing import get_context

import numpy as np
import pytest

import bridges
import nfg
from nfg import lattices, propagation
from nfg.backends.array_api import formats
from nfg.backends.cpu import blas
from nfg.backends.cpu import sparse_kernels as kernels
from nfg.execution.slicing.sums import SumJob
from nfg.execution.sparse import batches
from nfg.runtime import clock, deadline, limits
from nfg.sparse import Sparse

TIME_LIMIT = 0.3
MAX_DELAY = 5.0
"""It allows for a busy machine. Every job here takes far longer if it is not stopped."""


@pytest.fixture(autouse=True)
def disable_time_prediction(monkeypatch):
    """Act as if every prediction were too low."""
    monkeypatch.setattr(limits, "get_time_limit", lambda **_: float("inf"))


@contextlib.contextmanager
def expect_timeout(**resources):
    started, message = clock.get_time(), r"stopped .* the time limit is 0\.3 s"
    with (
        pytest.raises(nfg.TooLargeError, match=message),
        nfg.resources(time_limit=TIME_LIMIT, **resources),
    ):
        yield
    assert TIME_LIMIT <= clock.get_time() - started < TIME_LIMIT + MAX_DELAY


def make_ising(side):
    return lattices.ising(lattices.grid(side, side), 0.4, 0.1)


def make_clique(variable_count, table):
    return nfg.NFG.from_factors((table, (a, b)) for a in range(variable_count) for b in range(a))


def make_sparse_chain(length, size=400, band=20):
    """Return the graph, and the matrix on each of its links."""
    rows = np.arange(size).repeat(band)
    columns = (rows + np.tile(np.arange(band) ** 2, size)) % size
    matrix = np.zeros((size, size))
    matrix[rows, columns] = np.random.default_rng(0).random(len(rows))
    link = Sparse([rows, columns], matrix[rows, columns], matrix.shape)
    return nfg.NFG.from_factors((link, (index, index + 1)) for index in range(length)), matrix


def make_evidence(row_count):
    return {0: np.arange(row_count) % 400}


LONG_QUERIES = {
    "slices": lambda: nfg.log_partition(make_ising(30), memory="10MB"),
    "marginals": lambda: nfg.marginals(make_ising(28), memory="10MB"),
    "batch": lambda: nfg.log_partition(make_ising(18), {(0, 0): np.zeros(10**5, int)}),
    "integers": lambda: nfg.contract(make_clique(22, [[2**900, 1], [1, 3]])),
    "objects": lambda: nfg.contract(make_clique(21, [[Fraction(1, 3), 1], [1, 3]]), "max-product"),
    "circuit samples": lambda: nfg.sample(make_sparse_chain(9)[0], 1, make_evidence(20_000)),
    "einsum": lambda: nfg.einsum(
        *(x for a in range(36) for b in range(a) for x in (np.eye(2) + 1, [a, b])), [], memory="9MB"
    ),
    "planning": lambda: nfg.prepare(make_ising(30), seconds=60),
    "k-best": lambda: nfg.best_configurations(make_ising(8), 10**6),
    "circuit k-best": lambda: nfg.best_configurations(make_sparse_chain(9)[0], 10**6),
    "messages": lambda: propagation.belief_propagation(
        make_clique(5, [[1, 5], [5, 1.5]]), schedule="parallel", sweeps=10**9
    ),
    "loops": lambda: propagation.loop_series(make_ising(12), 26).marginals(),
}


@pytest.mark.parametrize("name", LONG_QUERIES)
def test_a_running_query_is_stopped(name):
    with expect_timeout():
        LONG_QUERIES[name]()


def test_compressed_contraction_is_stopped():
    pytest.importorskip("quimb")
    with expect_timeout():
        bridges.contract_compressed(make_ising(60), bond=64)


def test_tasks_on_an_executor_are_stopped():
    pool = ThreadPoolExecutor(2)
    with expect_timeout(executor=pool), pool:
        nfg.log_partition(make_ising(32), memory="10MB")


def test_the_limit_is_for_each_query_and_not_for_the_block():
    with nfg.resources(time_limit=TIME_LIMIT):
        time.sleep(1.2 * TIME_LIMIT)
        assert nfg.contract(make_clique(3, [[2.0, 1], [1, 2]])) == pytest.approx(28)


def test_inner_queries_share_a_deadline_that_a_handler_cannot_hide():
    @deadline.enforce_time_limit
    def repeat_query():
        with contextlib.suppress(nfg.TooLargeError):
            for _ in range(10**6):
                nfg.log_partition(make_ising(4))

    with expect_timeout():
        repeat_query()


def test_steps_that_are_split_for_deadline_checks_give_the_same_result(monkeypatch):
    monkeypatch.setattr(blas, "MAX_CALL_SECONDS", 0.004)
    monkeypatch.setattr(formats, "OBJECT_BLOCK_ENTRIES", 5)
    rng = np.random.default_rng(0)
    floats = rng.random((2, 3, 301, 301))
    fractions = rng.integers(1, 9, (2, 3, 5, 5)) * Fraction(1, 7)
    graphs = [nfg.NFG.from_factors([(x, "bij"), (y, "bjk")], "bik") for x, y in (floats, fractions)]
    with nfg.resources(time_limit=1000):
        product, maxima = nfg.contract(graphs[0]), nfg.contract(graphs[1], "max-product")
    assert np.allclose(product, floats[0] @ floats[1])
    assert (maxima == (fractions[0][..., None] * fractions[1][:, None]).max(2)).all()


def expire_deadline():
    deadline.get_deadline().end_time = -np.inf


def test_a_stopped_job_resumes_after_its_last_chunk(tmp_path, monkeypatch):
    graph, compute, starts = make_ising(16), SumJob.compute_chunks, []

    def expire_in_third_chunk(chunks):
        for chunk in chunks:
            starts.append(chunk.start)
            if len(starts) == 3:
                expire_deadline()
            yield chunk

    monkeypatch.setattr(
        SumJob, "compute_chunks", lambda job, x: compute(job, expire_in_third_chunk(x))
    )
    resources = {"checkpoint": tmp_path / "run.ckpt", "time_limit": 1000}
    with pytest.raises(nfg.TooLargeError, match="stopped"), nfg.resources(**resources):
        nfg.log_partition(graph, memory="20kB")
    with nfg.resources(**resources):
        log_z = nfg.log_partition(graph, memory="20kB")
    assert starts[3] == starts[2] > 0
    assert log_z == pytest.approx(nfg.log_partition(graph), rel=1e-13)


def test_a_stopped_batch_on_a_circuit_resumes(tmp_path, monkeypatch):
    (graph, matrix), evidence = make_sparse_chain(2), make_evidence(300)
    run, row_counts = kernels.SparseRunner.evaluate_columns, []

    def expire_in_third_chunk(runner, inputs):
        row_counts.append(inputs.shape[1])
        if len(row_counts) == 3:
            expire_deadline()
        return run(runner, inputs)

    monkeypatch.setattr(kernels.SparseRunner, "evaluate_columns", expire_in_third_chunk)
    monkeypatch.setattr(batches, "MAX_CHUNK_ENTRIES", 1)
    resources = {"checkpoint": tmp_path / "run.ckpt", "time_limit": 1000}
    with pytest.raises(nfg.TooLargeError, match="stopped"), nfg.resources(**resources):
        nfg.log_partition(graph, evidence)
    with nfg.resources(**resources):
        log_z = nfg.log_partition(graph, evidence)
    assert sum(row_counts[3:]) == 300 - sum(row_counts[:2])
    assert log_z == pytest.approx(np.log((matrix @ matrix).sum(1)[:300]))
    with pytest.raises(nfg.InputError, match="another model"), nfg.resources(**resources):
        nfg.log_partition(graph, {0: evidence[0][::-1]})


@pytest.mark.parametrize("uses_processes", [False, True])
def test_a_batch_on_a_circuit_runs_on_the_executor(uses_processes, monkeypatch):
    (graph, matrix), tasks = make_sparse_chain(2), []
    pool = ProcessPoolExecutor(1, get_context("spawn")) if uses_processes else ThreadPoolExecutor(2)
    submit = pool.submit
    monkeypatch.setattr(pool, "submit", lambda *task: tasks.append(task) or submit(*task))
    with pool, nfg.resources(executor=pool, time_limit=1000):
        marginals = nfg.marginals(graph, make_evidence(400))
    expected = matrix @ matrix
    assert tasks
    assert np.allclose(marginals[2], expected / expected.sum(1, keepdims=True))


def test_long_circuit_query_without_checkpoint_support_raises_input_error(tmp_path):
    expect_error = pytest.raises(nfg.InputError, match="cannot use checkpoint=")
    with expect_error, nfg.resources(checkpoint=tmp_path / "run.ckpt"):
        nfg.best_configuration(make_sparse_chain(2)[0], make_evidence(5000))
