"""Jobs that run in chunks: in this process or on workers, and from a checkpoint.

The bounds of the chunks depend only on the plan, and their results are combined in order. The
answer is therefore bitwise the same, whichever worker computes a chunk and whenever it arrives.
"""

import abc
import contextlib
import math
from collections.abc import Generator, Iterable, Iterator

from nfg.backends.base import BackendInputs
from nfg.errors import InputError, TooLargeError
from nfg.execution.compilation import compile_forward
from nfg.execution.slicing.checkpoints import SlicePlan, compute_digest
from nfg.execution.slicing.slices import Slicing
from nfg.planning.cost import SLICE_SECONDS
from nfg.runtime import progress, settings
from nfg.runtime.arrays import Array
from nfg.runtime.deadline import use_deadline

type PartialResult = list[Array]
"""The result of some chunks, in the form that workers send and checkpoints store."""
type Chunk = range

TASK_SECONDS = 4e-3
"""The approximate overhead of sending a chunk to a worker and combining its result."""
MAX_CHUNK_SECONDS = 60.0


def choose_chunk_seconds(total_seconds: float) -> float:
    """Return a chunk time that balances the overhead of tasks against uneven load on workers."""
    return min(math.sqrt(total_seconds * TASK_SECONDS), MAX_CHUNK_SECONDS)


class ChunkedJob(abc.ABC):
    """`item_count` independent items, which are computed in chunks and combined in order."""

    item_count: int
    block_size: int
    """No chunk crosses a multiple of this."""
    has_objects: bool
    """Whether it computes with Python objects, which need cloudpickle and have no checkpoint."""
    unit = "slices"
    """The name of the items. A checkpoint numbers the jobs of each unit separately."""

    @abc.abstractmethod
    def compute_chunks(self, chunks: Iterable[Chunk]) -> Generator[PartialResult, None, None]:
        """Yield the result of each of `chunks`."""

    @abc.abstractmethod
    def combine_results(
        self, total: PartialResult, part: PartialResult, chunk: Chunk
    ) -> PartialResult:
        """Add `part`, the result of `chunk`, to `total`, which starts empty and may be mutated."""

    @abc.abstractmethod
    def predict_item_seconds(self) -> float:
        """Return the predicted time of one item on one thread."""

    @abc.abstractmethod
    def compute_digest(self) -> str:
        """Return a digest of everything that the result depends on."""

    def check_predicted_time(self, item_count: int) -> None:  # noqa: B027
        """Raise `TooLargeError` if `item_count` items are predicted to exceed the time limit."""

    def get_slice_plan(self) -> SlicePlan | None:
        """Return the plan that a checkpoint must record to resume the job, if there is one."""
        return None

    def iterate_chunks(self, start: int) -> Iterator[Chunk]:
        """Yield the chunks from the item `start` on."""
        seconds = self.predict_item_seconds()
        length = max(int(choose_chunk_seconds(self.item_count * seconds) / seconds), 1)
        while start < self.item_count:
            block_stop = (start // self.block_size + 1) * self.block_size
            stop = min(start + length, block_stop, self.item_count)
            yield range(start, stop)
            start = stop

    def run_chunks(self) -> PartialResult:
        """Return the total of all items. A job that times out records its progress first."""
        workers, checkpoint, _, _ = settings.get_settings()
        if checkpoint and self.has_objects:
            raise InputError("a checkpoint holds only numbers, and this job runs on Python objects")
        start, total = (
            checkpoint.begin_job(self.compute_digest(), self.unit) if checkpoint else (0, [])
        )
        self.check_predicted_time(self.item_count - start)
        plan, chunks, stop, is_recorded = (
            self.get_slice_plan(),
            self.iterate_chunks(start),
            start,
            True,
        )
        parts = workers.compute_chunks(self, chunks) if workers else self.compute_chunks(chunks)
        with (
            progress.ProgressBar(self.unit) as bar,
            progress.hide_progress(),
            contextlib.closing(parts),
        ):
            try:
                for chunk, part in zip(self.iterate_chunks(start), parts, strict=False):
                    with use_deadline(None):  # The total must not be left partly updated.
                        total, stop = self.combine_results(total, part, chunk), chunk.stop
                    if checkpoint:
                        is_last = stop == self.item_count
                        is_recorded = checkpoint.record_progress(plan, stop, total, is_last=is_last)
                    bar.report_progress(stop / self.item_count)
            except TooLargeError:
                if checkpoint and not is_recorded:
                    checkpoint.record_progress(plan, stop, total, is_last=True)
                raise
        return total


class SliceJob(ChunkedJob):
    """A job whose items are the slices of `slicing`, on `inputs`."""

    def __init__(self, slicing: Slicing, inputs: BackendInputs) -> None:
        self.slicing, self.inputs = slicing, inputs
        self.item_count, self.block_size = slicing.slice_count, slicing.block_size
        self.has_objects = inputs.tables.values.dtype == object
        self.slowdown = slicing.get_slowdown(inputs.cost_model)
        """The time of one item, in forward passes of a slice in float64."""
        self.varying_fraction = 1.0
        """The fraction of the work that is repeated for each slice."""

    def describe_job(self) -> tuple[str, list[object]]:
        """Return the job's name in checkpoint files, and the parameters of its result."""
        backend, number_format, _ = self.inputs
        forward = compile_forward(self.slicing.contraction, backend, number_format)
        return backend.describe_job(forward, number_format)

    def predict_item_seconds(self) -> float:
        return self.slowdown * self.slicing.contraction.tree.seconds + SLICE_SECONDS

    def compute_digest(self) -> str:
        name, parameters = self.describe_job()
        return compute_digest(name, *parameters, *self.slicing.list_identity(), *self.inputs.tables)

    def check_predicted_time(self, item_count: int) -> None:
        self.slicing.check_time(self.slowdown * self.varying_fraction * item_count)

    def get_slice_plan(self) -> SlicePlan:
        slicing = self.slicing
        return SlicePlan(slicing.search_key, slicing.labels, slicing.contraction.tree.pairs)
