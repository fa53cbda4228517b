"""A long sliced job on a local Dask cluster, the overhead of a chunk, and the modeled speedup."""

import math
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import nfg
from benchmarks.harness import run_isolated
from benchmarks.problems import build_grid
from benchmarks.records import Row, as_time_cells, create_row
from nfg.execution.slicing.jobs import PartialResult, SliceJob, choose_chunk_seconds

SIDE, MEMORY_LIMIT = 30, "500MB"
MODELED_JOB_SECONDS = {"30 s": 30, "1 hour": 3600, "1 day": 86_400, "100 days": 8_640_000}
MODELED_WORKER_COUNTS = 10, 100, 1000


class ClusterRun(NamedTuple):
    """The result and the measurements of one job."""

    log_z: float
    total_seconds: float
    execution_seconds: float
    slice_count: int
    chunk_count: int


def build_grid_graph(side: int) -> nfg.NFG:
    problem = build_grid(side, side)
    return nfg.NFG.from_factors(zip(problem.generate_arrays(), problem.inputs, strict=True))


def run_cluster_job(worker_count: int) -> ClusterRun:
    """Compute log Z of the grid on `worker_count` workers, which start before the timer."""
    graph, measurements, run_chunks = build_grid_graph(SIDE), [], SliceJob.run_chunks

    def time_chunks(job: SliceJob) -> PartialResult:
        start_time, total = time.perf_counter(), run_chunks(job)
        measurements[:] = (
            time.perf_counter() - start_time,
            job.item_count,
            len([*job.iterate_chunks(0)]),
        )
        return total

    with nfg.resources(workers=worker_count):
        nfg.log_partition(build_grid_graph(16), memory="50kB")  # Each worker loads the kernels.
        with mock.patch.object(SliceJob, "run_chunks", time_chunks):
            start_time, log_z = time.perf_counter(), nfg.log_partition(graph, memory=MEMORY_LIMIT)
            return ClusterRun(log_z, time.perf_counter() - start_time, *measurements)


def measure_chunk_overhead() -> float:
    """Return the CPU seconds of the client and the scheduler for each chunk of one tiny slice."""
    graph, chunks = build_grid_graph(13), []

    def generate_unit_chunks(job: SliceJob, start: int) -> Iterator[range]:
        chunks[:] = [range(index, index + 1) for index in range(start, job.item_count)]
        return iter(chunks)

    with (
        mock.patch.object(SliceJob, "iterate_chunks", generate_unit_chunks),
        nfg.resources(workers=2),
    ):
        prepared = nfg.prepare(graph, memory="5kB")
        nfg.log_partition(prepared)
        start_time = time.process_time()
        nfg.log_partition(prepared)
        return (time.process_time() - start_time) / len(chunks)


def predict_speedup(
    job_seconds: float, worker_count: int, slice_seconds: float, overhead_seconds: float
) -> float:
    """Return the speedup on `worker_count` workers, by the model in docs/scale.md."""
    chunk_seconds = max(choose_chunk_seconds(job_seconds), slice_seconds)
    scheduler_seconds = overhead_seconds * job_seconds / chunk_seconds
    return job_seconds / (max(job_seconds / worker_count, scheduler_seconds) + chunk_seconds)


def run_suite(data_directory: Path, match: str) -> Iterator[Row]:
    """Yield every row if `match` is part of the name of the suite's one job."""
    if match not in (job_name := f"grid {SIDE} x {SIDE}"):
        return
    serial, parallel = (run_isolated(partial(run_cluster_job, size), 300) for size in (1, 2))
    assert math.isclose(serial.log_z, parallel.log_z, abs_tol=1e-9)
    for case, run in ("1 worker", serial), ("2 workers", parallel):
        yield create_row(
            "workers",
            case,
            slice_count=run.slice_count,
            chunk_count=run.chunk_count,
            planning_seconds=run.total_seconds - run.execution_seconds,
            execution_seconds=run.execution_seconds,
            total_seconds=run.total_seconds,
            speedup=serial.total_seconds / run.total_seconds,
        )
    overhead_seconds = run_isolated(measure_chunk_overhead, 300)
    slice_seconds = serial.execution_seconds / serial.slice_count
    cells = as_time_cells(chunk_overhead=overhead_seconds)
    yield create_row("costs", job_name, **cells, slice_seconds=slice_seconds)
    for case, job_seconds in MODELED_JOB_SECONDS.items():
        speedups = {
            f"speedup_{size}": predict_speedup(job_seconds, size, slice_seconds, overhead_seconds)
            for size in MODELED_WORKER_COUNTS
        }
        yield create_row("model", case, **speedups)
