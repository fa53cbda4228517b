"""The context manager that sets the workers, checkpoint, time limit and device of queries."""

import contextlib
import os
from collections.abc import Iterator

from nfg.runtime.settings import get_settings, parse_seconds, use_settings


@contextlib.contextmanager
def resources(
    *,
    executor: object = None,
    workers: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    time_limit: float | str | None = None,
    device: object = None,
) -> Iterator[None]:
    """Set the resources of the queries, `einsum` and `Plan.contract` within a `with` block.

    The settings apply to the thread that enters the block. An omitted argument is inherited from
    the enclosing block.

    Args:
        executor: What computes the slices of a large job: a `concurrent.futures.Executor`, a Dask
            `Client`, or the address of a Dask scheduler.
        workers: Without `executor`, the size of a local Dask cluster to start for this block. With
            `executor`, its number of concurrent tasks, if it does not report that itself.
        checkpoint: The path of a file in which sliced jobs record their progress. Running the same
            program again resumes from it.
        time_limit: The limit for each query, in seconds or as text such as "10min", "2h" or "inf".
            A query raises `TooLargeError` before it starts if its predicted time is longer, and
            otherwise once it has run for that long. By default only a job that is sliced to fit in
            memory is limited, to a predicted hour, and no running job is stopped.
        device: A PyTorch device, such as "cuda", on which to contract NumPy floating-point tables.

    Returns:
        A context manager. On exit it writes the checkpoint and stops any cluster that it started.

    Raises:
        InputError: An argument is invalid, the device or the scheduler is unavailable, or
            `checkpoint` is not a checkpoint of the same program.
        MissingExtraError: Dask or PyTorch is required and not installed.

    Examples:
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> import numpy as np
        >>> tables = [np.ones((6, 6)) + np.eye(6)] * 6
        >>> with ThreadPoolExecutor(2) as pool, nfg.resources(executor=pool, time_limit="1min"):
        ...     print(nfg.einsum("ab,ac,ad,bc,bd,cd->", *tables, memory="1kB"))
        3504.0
    """
    settings = get_settings()
    if time_limit is not None:
        settings = settings._replace(time_limit=parse_seconds(time_limit))
    if device is not None:
        from nfg.numeric.array_namespace import ArrayNamespace

        settings = settings._replace(device=ArrayNamespace.from_device(device))
    with contextlib.ExitStack() as stack:
        if checkpoint is not None:
            from nfg.execution.slicing.checkpoints import Checkpoint

            settings = settings._replace(checkpoint=stack.enter_context(Checkpoint(checkpoint)))
        if executor is not None or workers is not None:
            from nfg.execution.slicing.workers import connect_workers

            settings = settings._replace(workers=connect_workers(executor, workers, stack))
        with use_settings(settings):
            yield
