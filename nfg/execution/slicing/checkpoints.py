"""A file that records the progress of each chunked job of a program.

It is a zip archive of NumPy arrays, and holds no pickles. The jobs are numbered as they start. Each
has a digest of all that its result depends on, the order that it follows, and its total so far.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nfg.errors import InputError
from nfg.runtime.arrays import Array, Ints
from nfg.runtime.files import write_atomically

FORMAT_MARKER = b"nfg checkpoint 1"
MIN_WRITE_INTERVAL_SECONDS = 1.0
"""Writing is also limited to a twentieth of the running time."""
_CORRUPTION_ERRORS = (zipfile.BadZipFile, EOFError, LookupError, ValueError, NotImplementedError)


class SlicePlan(NamedTuple):
    """The sliced labels and the contraction order of a job."""

    key: str
    """A digest of the arguments of the search that found it."""
    labels: Ints
    pairs: Ints


def compute_digest(*parts: object) -> str:
    """Return a SHA-256 digest of numeric arrays and of the `repr` of other `parts`."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype} {part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(f"{part!r};".encode())
    return hasher.hexdigest()


class Checkpoint:
    """The file of one `with` block. Its exit raises `InputError` if no job matched the file.

    Records are buffered in a temporary archive until the next write is due, so that many short
    jobs, such as the rows of a batch, do not each copy all earlier records.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the path of a file, got {path!r}")
        self._path, self._job, self._next_write_time = Path(path).resolve(), "", 0.0
        self._job_counts = Counter[str]()
        self._open_files = contextlib.ExitStack()
        self._saved: zipfile.ZipFile | None = None
        self._pending: zipfile.ZipFile | None = None
        self._pending_jobs: set[str] = set()
        """The jobs that have a complete record in the temporary archive."""
        self._has_matched = True
        """False while the file has records of an earlier run, and no job has resumed from one."""
        if self._path.exists() and not self._is_empty_file():
            self._saved, self._has_matched = self._open_archive(), False
        elif not (self._path.parent.is_dir() and os.access(self._path.parent, os.W_OK)):
            raise InputError(f"the checkpoint {path} is not in a writable directory")

    def _is_empty_file(self) -> bool:
        return self._path.is_file() and not self._path.stat().st_size

    def _open_archive(self) -> zipfile.ZipFile:
        if self._path.is_file():
            with contextlib.suppress(*_CORRUPTION_ERRORS):
                archive = self._open_files.enter_context(zipfile.ZipFile(self._path))
                if archive.comment == FORMAT_MARKER:
                    return archive
        self._open_files.close()
        raise InputError(f"{self._path} is not a checkpoint, and is left as it is")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._open_files:
            if self._pending_jobs:
                self._write_file()
        if error is None and not self._has_matched:
            raise self._create_mismatch_error()

    def get_slice_plan(self, key: str) -> SlicePlan | None:
        """Return the recorded plan of the next job, if its search had the digest `key`."""
        arrays = self._read_arrays(self._get_next_job("slices"), "order")
        return SlicePlan(key, *arrays[1:]) if arrays and arrays[0] == key else None

    def _get_next_job(self, unit: str) -> str:
        """Return the directory in the archive for the next job of `unit`."""
        index = self._job_counts[unit]
        return str(index) if unit == "slices" else f"{unit}-{index}"

    def begin_job(self, digest: str, unit: str) -> tuple[int, list[Array]]:
        """Start the next job. Return its number of completed items, and their total."""
        self._job, self._digest = self._get_next_job(unit), digest
        self._job_counts[unit] += 1
        if not (header := self._read_arrays(self._job, "job")):
            if not self._has_matched and unit == "slices":
                raise self._create_mismatch_error()
            return 0, []
        if header[0] != digest:
            raise self._create_mismatch_error()
        self._has_matched = True
        return int(header[1]), self._read_arrays(self._job, "total")

    def record_progress(
        self,
        slice_plan: SlicePlan | None,
        completed_count: int,
        total: list[Array],
        *,
        is_last: bool,
    ) -> bool:
        """Record the current job if a write is due or `is_last`. Return whether it was recorded."""
        is_due, started = self._is_write_due(), time.monotonic()
        if not (self._has_matched and (is_due or is_last)):
            return False
        if self._pending is None:
            spool = self._open_files.enter_context(tempfile.TemporaryFile(dir=self._path.parent))  # noqa: SIM115
            self._pending = self._open_files.enter_context(zipfile.ZipFile(spool, "w"))
        header = self._digest, completed_count
        for group, arrays in ("job", header), ("order", slice_plan or ()), ("total", total):
            for index, array in enumerate(arrays):
                name = _format_member_name(self._job, group, index)
                with self._pending.open(name, "w", force_zip64=True) as file:
                    np.save(file, np.asarray(array), allow_pickle=False)
        self._pending_jobs.add(self._job)
        if is_due:
            self._write_file()
            now = time.monotonic()
            self._next_write_time = now + max(MIN_WRITE_INTERVAL_SECONDS, 20 * (now - started))
        return True

    def _is_write_due(self) -> bool:
        return time.monotonic() >= self._next_write_time

    def _write_file(self) -> None:
        """Replace the file atomically, with the pending records in place of older ones."""
        with write_atomically(self._path) as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.comment = FORMAT_MARKER
                self._copy_members(self._saved, archive, are_pending=False)
                self._copy_members(self._pending, archive, are_pending=True)
            self._pending_jobs, self._pending = set(), None
            self._open_files.close()
        self._saved = self._open_archive()

    def _copy_members(
        self, source: zipfile.ZipFile | None, target: zipfile.ZipFile, *, are_pending: bool
    ) -> None:
        """Copy the arrays of the jobs that have a pending record, or of those that have none."""
        if source is None:
            return
        for name in source.namelist():
            if (name.partition("/")[0] in self._pending_jobs) == are_pending:
                with source.open(name) as old, target.open(name, "w", force_zip64=True) as new:
                    shutil.copyfileobj(old, new)

    def _read_arrays(self, job: str, group: str) -> list[Array]:
        arrays: list[Array] = []
        try:
            while (
                self._saved
                and (name := _format_member_name(job, group, len(arrays))) in self._saved.NameToInfo
            ):
                with self._saved.open(name) as file:
                    arrays.append(np.lib.format.read_array(file))
        except (*_CORRUPTION_ERRORS, OSError) as error:
            raise InputError(f"the checkpoint {self._path} is damaged: {error}") from None
        return arrays

    def _create_mismatch_error(self) -> InputError:
        return InputError(
            f"the checkpoint {self._path} is from another model, question or plan; "
            "repeat that run as it was, or give another file"
        )


def _format_member_name(job: str, group: str, index: int) -> str:
    return f"{job}/{group}/{index}.npy"
