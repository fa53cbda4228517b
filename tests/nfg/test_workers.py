"""Slices on executors and on a real Dask cluster, and runs that resume from a checkpoint."""

import json
import multiprocessing
import os
import pickle
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import distributed
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose
from oracles import list_grid_bonds

import bridges
import nfg
from bridges.cli import main
from nfg import NFG
from nfg.execution.slicing import checkpoints, jobs, sums, workers
from nfg.runtime import settings

MEMORY_LIMIT = "6kB"


def build_grid(side=12, seed=0):
    rng = np.random.default_rng(seed)
    return NFG.from_factors(
        (np.exp(rng.normal(size=(2, 2))), x) for x in list_grid_bonds(side, side)
    )


def run_all_queries(graph, memory):
    """Return the results of each kind of job, as one array."""
    best = nfg.best_configuration(graph, memory=memory).assignment
    marginals = nfg.marginals(graph, memory=memory)
    return np.hstack([nfg.log_partition(graph, memory=memory), *best.values(), *marginals.values()])


@pytest.fixture(autouse=True)
def shorten_chunks(monkeypatch):
    monkeypatch.setattr(jobs, "TASK_SECONDS", 5e-5)


@pytest.fixture
def combined_chunks(monkeypatch):
    """Record the combined chunks of sums, after a callback that a test may replace."""
    chunks, combine = [len], sums.SumJob.combine_results

    def record_chunk(job, total, part, chunk):
        chunks[0](chunks[1:])
        chunks.append(chunk)
        return combine(job, total, part, chunk)

    monkeypatch.setattr(sums.SumJob, "combine_results", record_chunk)
    return chunks


@pytest.fixture(scope="module")
def cluster():
    """Yield the client that `workers=2` starts."""
    with nfg.resources(workers=2):
        client = settings.get_settings().workers.executor
        with settings.use_settings(settings.DEFAULT_SETTINGS):
            yield client


class ShuffledExecutor(ThreadPoolExecutor):
    """Its tasks finish in a random order."""

    def submit(self, function, *arguments):
        delay = np.random.default_rng().random() / 200
        return super().submit(lambda: time.sleep(delay) or function(*arguments))


def test_completion_order_does_not_change_the_result(combined_chunks):
    graph, result = build_grid(), []
    for _ in range(2):
        with ShuffledExecutor(4) as pool, nfg.resources(executor=pool):
            samples = nfg.sample(graph, 5, seed=0, memory="30kB")
            result.append(np.hstack([run_all_queries(graph, "30kB"), *samples.values()]))
    assert len(combined_chunks) > 20
    assert np.array_equal(*result)
    assert_allclose(result[0][: -5 * 144], run_all_queries(graph, None), 1e-11)


def test_each_process_is_sent_the_job_about_once(combined_chunks):
    has_payload = []

    class CountingExecutor(ProcessPoolExecutor):
        def submit(self, function, *arguments):
            has_payload.append(len(pickle.dumps(arguments)) > 1000)
            return super().submit(function, *arguments)

    graph = build_grid()
    with (
        CountingExecutor(1, multiprocessing.get_context("spawn")) as pool,
        nfg.resources(executor=pool),
    ):
        result = nfg.log_partition(graph, memory=MEMORY_LIMIT)
    assert result == pytest.approx(nfg.log_partition(graph), 1e-13)
    assert sum(has_payload) == 1 < 5 < len(has_payload)


def test_a_worker_that_lacks_the_job_is_sent_it(monkeypatch):
    class CacheClearingExecutor(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            return super().submit(lambda: workers._LOADED_JOBS.clear() or function(*arguments))

    monkeypatch.setattr(workers, "_ThreadWorkers", workers.ProcessWorkers)
    with CacheClearingExecutor(1) as pool, nfg.resources(executor=pool):
        result = nfg.log_partition(build_grid(), memory=MEMORY_LIMIT)
    assert result == pytest.approx(nfg.log_partition(build_grid()), 1e-13)


def test_a_long_job_that_fits_is_sliced_for_the_workers(monkeypatch, combined_chunks):
    monkeypatch.setattr(settings, "LONG_RUN_SECONDS", 1e-3)
    graph = build_grid(20)
    with ThreadPoolExecutor(2) as pool, nfg.resources(executor=pool):
        result = nfg.log_partition(graph)
    assert len(combined_chunks) > 2
    assert result == pytest.approx(nfg.log_partition(graph), 1e-13)


def test_every_kind_of_job_runs_on_dask(cluster):
    graph = build_grid()
    widest = nfg.Semiring("widest", lambda x, y: max(x, y), min, 0, np.inf)
    with nfg.resources(executor=cluster):
        result = run_all_queries(graph, "30kB")
        width = nfg.contract(build_grid(5), widest, memory="4kB")
    assert_allclose(result, run_all_queries(graph, None), 1e-11)
    assert width == nfg.contract(build_grid(5), widest)


def test_the_local_cluster_listens_on_loopback_alone(cluster):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    open_ports = [
        x for process in processes for x in process.net_connections() if x.status == "LISTEN"
    ]
    assert len(open_ports) > 2
    assert {port.laddr.ip for port in open_ports} == {"127.0.0.1"}


def test_the_command_line_takes_a_scheduler(cluster, tmp_path, capsys, combined_chunks):
    bridges.write(path := tmp_path / "model.uai", build_grid())
    address = cluster.scheduler.address
    with distributed.get_task_stream(cluster) as tasks:
        assert not main(["contract", str(path), "--json", "--memory=6kB", "--scheduler", address])
    assert len(tasks.data) >= len(combined_chunks) - 1 > 2
    result = json.loads(capsys.readouterr().out)["log10_z"]
    assert result * np.log(10) == pytest.approx(nfg.log_partition(build_grid()), 1e-13)


def test_killed_worker_does_not_change_the_result(cluster, combined_chunks):
    graph, worker = build_grid(13), psutil.Process(min(cluster.run(os.getpid).values()))
    with nfg.resources(executor=cluster):
        expected = nfg.log_partition(graph, memory=MEMORY_LIMIT)
        combined_chunks[:] = [lambda chunks: len(chunks) == 3 and worker.kill()]
        assert nfg.log_partition(graph, memory=MEMORY_LIMIT) == expected
    assert len(combined_chunks) > 12  # More than were pending when it died.
    assert worker.pid not in cluster.run(os.getpid, on_error="ignore").values()
    assert expected == pytest.approx(nfg.log_partition(graph), 1e-13)


def create_interrupt(chunk_count):
    def check_chunks(chunks):
        if len(chunks) == chunk_count:
            raise KeyboardInterrupt

    return check_chunks


@pytest.fixture
def interrupted_checkpoint(tmp_path, monkeypatch, combined_chunks):
    """Return the checkpoint of a run that was stopped after three chunks."""
    monkeypatch.setattr(checkpoints.Checkpoint, "_is_write_due", lambda _: len(combined_chunks) < 6)
    combined_chunks[0], path = create_interrupt(3), tmp_path / "progress"
    with pytest.raises(KeyboardInterrupt), nfg.resources(checkpoint=path):
        nfg.log_partition(build_grid(), memory=MEMORY_LIMIT)
    combined_chunks[0] = len
    return path


def test_an_interrupted_run_resumes(interrupted_checkpoint, combined_chunks):
    for _ in range(2):
        with nfg.resources(checkpoint=interrupted_checkpoint):
            result = nfg.log_partition(build_grid(), memory=MEMORY_LIMIT)
    resumed, combined_chunks[1:] = combined_chunks[1:], []
    assert result == nfg.log_partition(build_grid(), memory=MEMORY_LIMIT)
    assert resumed == combined_chunks[1:]  # No chunk was computed twice.
    assert [path.name for path in interrupted_checkpoint.parent.iterdir()] == ["progress"]


def test_a_program_of_several_jobs_resumes(tmp_path, combined_chunks):
    graph, combined_chunks[0] = (
        build_grid(),
        lambda chunks: len({x.start for x in chunks}) < len(chunks) and 1 / 0,
    )
    with pytest.raises(ZeroDivisionError), nfg.resources(checkpoint=tmp_path / "progress"):
        run_all_queries(graph, "10kB")
    combined_chunks[0] = len
    with nfg.resources(checkpoint=tmp_path / "progress"):
        result = run_all_queries(graph, "10kB")
    assert_allclose(result, run_all_queries(graph, None), 1e-11)


def test_the_rows_of_a_batch_are_recorded_together(tmp_path, monkeypatch, combined_chunks):
    writes, write = [], checkpoints.Checkpoint._write_file
    monkeypatch.setattr(checkpoints.Checkpoint, "_write_file", lambda x: writes.append(write(x)))
    monkeypatch.setattr(checkpoints, "MIN_WRITE_INTERVAL_SECONDS", 1e6)
    graph, rows, result = build_grid(8), {(0, 0): np.arange(40) % 2}, []
    for _ in range(2):
        combined_chunks[1:] = []
        with nfg.resources(checkpoint=tmp_path / "progress"):
            result.append(
                (nfg.log_partition(graph, rows, memory="1.5kB"), len(combined_chunks) - 1)
            )
    assert (result[0][1] >= 40, result[1][1], len(writes)) == (True, 0, 2)
    assert_allclose([x for x, _ in result], [nfg.log_partition(graph, rows)] * 2)


@pytest.mark.parametrize(
    "run_other_job",
    [
        lambda: nfg.log_partition(build_grid(seed=1), memory=MEMORY_LIMIT),
        lambda: nfg.log_partition(build_grid(13), memory=MEMORY_LIMIT),
        lambda: nfg.log_partition(build_grid(), {(0, 0): 1}, memory=MEMORY_LIMIT),
        lambda: nfg.log_partition(build_grid(), memory="3kB"),
        lambda: nfg.log_partition(build_grid()),
        lambda: nfg.contract(build_grid(), "min-sum", memory=MEMORY_LIMIT),
    ],
)
def test_checkpoint_of_another_job_raises_input_error(run_other_job, interrupted_checkpoint):
    before = interrupted_checkpoint.read_bytes()
    expect_error = pytest.raises(nfg.InputError, match="from another model, question or plan")
    with expect_error, nfg.resources(checkpoint=interrupted_checkpoint):
        run_other_job()
    assert interrupted_checkpoint.read_bytes() == before


def test_foreign_or_corrupt_file_raises_input_error(interrupted_checkpoint):
    original = interrupted_checkpoint.read_bytes()
    index = original.rindex(b"NUMPY") + 125
    damaged = original[:index] + bytes([original[index] ^ 1]) + original[index + 1 :]
    for content, message in [
        (b"my notes", "not a"),
        (original[:-40], "not a"),
        (damaged, "damaged"),
    ]:
        interrupted_checkpoint.write_bytes(content)
        with (
            pytest.raises(nfg.InputError, match=message),
            nfg.resources(checkpoint=interrupted_checkpoint),
        ):
            nfg.log_partition(build_grid(), memory=MEMORY_LIMIT)
        assert interrupted_checkpoint.read_bytes() == content
