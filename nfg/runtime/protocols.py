"""The interfaces of the objects in `ResourceSettings`, which higher layers implement."""

from collections.abc import Generator, Iterator
from typing import Any, Protocol

from nfg.runtime.arrays import Array

type OpaqueJob = Any
"""A `ChunkedJob`. Its class is in the execution layer, which this one cannot import."""
type OpaqueSlicePlan = Any
"""A `SlicePlan`, from the execution layer."""
type DeviceNamespace = Any
"""An `ArrayNamespace`, from the numeric layer. The runtime only stores it."""


class WorkerPool(Protocol):
    """An executor that computes the chunks of a job concurrently."""

    worker_count: int
    max_pending_chunks: int
    """The maximum number of chunks that are running or waiting for an earlier chunk."""

    def compute_task_bytes(
        self, required_bytes: float, free_bytes: float, limit: float | None, /
    ) -> float:
        """Return the memory budget of one task, if `free_bytes` of the memory `limit` remain."""

    def compute_chunks(
        self, job: OpaqueJob, chunks: Iterator[range], /
    ) -> Generator[list[Array], None, None]:
        """Yield the partial result of each of `chunks` of `job`, in order."""


class CheckpointStore(Protocol):
    """A persistent record of the progress of a sequence of jobs."""

    def get_slice_plan(self, key: str, /) -> OpaqueSlicePlan | None:
        """Return the recorded plan of the next job, if its search had the digest `key`."""

    def begin_job(self, digest: str, unit: str, /) -> tuple[int, list[Array]]:
        """Start the next job. Return its number of completed items and their partial result."""

    def record_progress(
        self,
        plan: OpaqueSlicePlan | None,
        completed_count: int,
        total: list[Array],
        /,
        *,
        is_last: bool,
    ) -> bool:
        """Record the current job if a write is due or `is_last`. Return whether it was recorded."""
