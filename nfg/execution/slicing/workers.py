"""Running the chunks of a job on an executor or on Dask, which does all the scheduling.

A job is pickled once and unpickled once per worker. A task is then only a job ID and a range.
"""

import contextlib
import logging
import math
import operator
import pickle
import queue
import sys
import tempfile
import uuid
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from nfg.errors import InputError
from nfg.execution.slicing.jobs import Chunk, ChunkedJob, PartialResult
from nfg.runtime import memory, progress, threads
from nfg.runtime.deadline import Deadline, check_deadline, get_deadline, use_deadline
from nfg.runtime.optional import import_optional

PENDING_CHUNKS_PER_WORKER = 4
"""The chunks that may be running, or waiting for an earlier one to finish."""
DASK_MEMORY_FRACTION = 0.6
"""The default limit, as a fraction of a Dask worker's memory. At 0.8 Dask pauses the worker."""
CONNECT_TIMEOUT_SECONDS = 10
POLL_SECONDS = 0.05
"""The interval between deadline checks while waiting for workers."""

type DaskObject = Any
"""A client, a cluster or a future of `distributed`, which is optional and untyped here."""
type Payload = bytes | ChunkedJob | DaskObject

_LOADED_JOBS: dict[str, ChunkedJob] = {}
"""On a worker, the last job that it received."""


def _run_task(
    job_id: str, chunk: Chunk, payload: bytes | ChunkedJob | None, deadline: Deadline | None
) -> PartialResult | None:
    """Return the result of `chunk`, or None if this worker has not received the job."""
    global _LOADED_JOBS
    if (job := payload if isinstance(payload, ChunkedJob) else _LOADED_JOBS.get(job_id)) is None:
        if not isinstance(payload, bytes):
            return None
        job = pickle.loads(payload)
        _LOADED_JOBS = {job_id: job}
    with threads.disable_parallelism(), progress.hide_progress(), use_deadline(deadline):
        [result] = job.compute_chunks([chunk])
    return result


def _wait_for_chunk(completed: queue.SimpleQueue[Chunk]) -> Chunk:
    """Return the next chunk that finishes. Raises `TooLargeError` if the deadline passes first."""
    while True:
        with contextlib.suppress(queue.Empty):
            return completed.get(timeout=POLL_SECONDS)
        check_deadline()


class ProcessWorkers:
    """An executor that runs `worker_count` tasks at once, in other processes."""

    tasks_per_worker = 1
    """With one, a resubmitted task goes to the worker that lacked the job, as no other is idle."""

    def __init__(self, executor: Executor | DaskObject, worker_count: int) -> None:
        self.executor, self.worker_count = executor, worker_count
        self.max_pending_chunks = PENDING_CHUNKS_PER_WORKER * worker_count

    def compute_task_bytes(
        self, required_bytes: float, available_bytes: float, memory_limit: float | None
    ) -> float:
        """Return the memory for one task, if `available_bytes` of the `memory_limit` remain."""
        limit = None if memory_limit is None else available_bytes
        return memory.compute_memory_budget(required_bytes, limit, self.worker_count)

    def compute_chunks(
        self, job: ChunkedJob, chunks: Iterator[Chunk]
    ) -> Generator[PartialResult, None, None]:
        """Yield the result of each of `chunks`, in order."""
        job_id, payload, submitted_count = uuid.uuid4().hex, self._serialize_job(job), 0
        running: dict[Chunk, Future[PartialResult | None]] = {}
        results: dict[Chunk, PartialResult] = {}
        pending, completed = deque[Chunk](), queue.SimpleQueue[Chunk]()
        max_running = self.tasks_per_worker * self.worker_count

        def submit_chunk(chunk: Chunk, *, with_job: bool) -> None:
            running[chunk] = self._submit_task(job_id, chunk, payload, with_job)
            running[chunk].add_done_callback(lambda _: completed.put(chunk))

        try:
            while True:
                while len(running) < max_running and len(pending) < self.max_pending_chunks:
                    if (chunk := next(chunks, None)) is None:
                        break
                    submit_chunk(chunk, with_job=submitted_count < self.worker_count)
                    pending.append(chunk)
                    submitted_count += 1
                if not pending:
                    return
                chunk = _wait_for_chunk(completed)
                if (result := running.pop(chunk).result()) is None:
                    submit_chunk(chunk, with_job=True)
                else:
                    results[chunk] = result
                while pending and pending[0] in results:
                    yield results.pop(pending.popleft())
        finally:
            for future in running.values():
                future.cancel()

    def _serialize_job(self, job: ChunkedJob) -> Payload:
        if job.has_objects:  # Its semiring may be made of any functions.
            return import_optional("cloudpickle", "sending Python objects to workers").dumps(job)
        return pickle.dumps(job)

    def _submit_task(
        self, job_id: str, chunk: Chunk, payload: Payload, with_job: bool
    ) -> Future[PartialResult | None]:
        payload = payload if with_job else None
        return self.executor.submit(_run_task, job_id, chunk, payload, get_deadline())


class _ThreadWorkers(ProcessWorkers):
    """Threads of this process, which use its jobs and its memory limit."""

    def compute_task_bytes(
        self, required_bytes: float, available_bytes: float, memory_limit: float | None
    ) -> float:
        return available_bytes / self.worker_count

    def _serialize_job(self, job: ChunkedJob) -> Payload:
        return job

    def _submit_task(
        self, job_id: str, chunk: Chunk, payload: Payload, with_job: bool
    ) -> Future[PartialResult | None]:
        return super()._submit_task(job_id, chunk, payload, True)


class _DaskWorkers(ProcessWorkers):
    """A Dask cluster. Each task depends on one that holds the job, so Dask copies the job to each
    worker once, and recreates it if all of them die."""

    tasks_per_worker = 2
    executor: DaskObject

    def __init__(self, client: DaskObject, worker_count: int | None) -> None:
        self._workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
        if not (worker_count := worker_count or sum(x["nthreads"] for x in self._workers)):
            raise InputError(
                "the Dask cluster has no workers; pass the expected number as workers="
            )
        super().__init__(client, worker_count)

    def compute_task_bytes(
        self, required_bytes: float, available_bytes: float, memory_limit: float | None
    ) -> float:
        limit = math.inf if memory_limit is None else memory_limit
        budgets = (
            min(limit, DASK_MEMORY_FRACTION * (x["memory_limit"] or math.inf)) / x["nthreads"]
            for x in self._workers
        )
        return budget if (budget := min(budgets, default=limit)) < math.inf else available_bytes

    def _serialize_job(self, job: ChunkedJob) -> Payload:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            key = f"nfg-job-{uuid.uuid4().hex}"
            return self.executor.submit(bytes, super()._serialize_job(job), key=key)

    def _submit_task(
        self, job_id: str, chunk: Chunk, payload: Payload, with_job: bool
    ) -> Future[PartialResult | None]:
        key = f"nfg-{job_id}", chunk.start
        return self.executor.submit(_run_task, job_id, chunk, payload, get_deadline(), key=key)


def connect_workers(
    executor: object, worker_count: int | None, stack: contextlib.ExitStack
) -> ProcessWorkers:
    """Return the workers for the arguments of `nfg.resources`. `stack` closes what this opens."""
    is_integer = hasattr(worker_count, "__index__")
    if worker_count is not None and not (is_integer and operator.index(worker_count) > 0):
        raise InputError(f"workers must be a positive integer, got {worker_count!r}")
    if isinstance(executor, Executor):
        default_count = getattr(executor, "_max_workers", None) or threads.get_thread_count()
        workers_type = (
            _ThreadWorkers if isinstance(executor, ThreadPoolExecutor) else ProcessWorkers
        )
        return workers_type(executor, worker_count or default_count)
    if isinstance(executor, getattr(sys.modules.get("distributed"), "Client", ())):
        return _DaskWorkers(executor, worker_count)
    if not isinstance(executor, str | None):
        raise InputError(
            "executor must be a concurrent.futures.Executor, a Dask Client or the address of a "
            f"Dask scheduler, got {executor!r}"
        )
    distributed = import_optional("distributed", "a Dask cluster")
    target = _start_cluster(distributed, worker_count or 1, stack) if executor is None else executor
    try:
        client = distributed.Client(target, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the Dask scheduler {executor!r}: {error}") from None
    stack.callback(client.close)
    return _DaskWorkers(client, worker_count)


def _start_cluster(
    distributed: DaskObject, worker_count: int, stack: contextlib.ExitStack
) -> DaskObject:
    """Start `worker_count` single-threaded processes, which listen on loopback only."""
    cluster = distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=int(memory.get_available_bytes() / worker_count),
        local_directory=stack.enter_context(tempfile.TemporaryDirectory(prefix="nfg-")),
        silence_logs=logging.CRITICAL,
    )
    return stack.enter_context(cluster)
