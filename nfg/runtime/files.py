"""Atomic file writes."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary binary file, which replaces `path` if the block raises no exception.

    Symbolic links are followed, an existing file keeps its permissions, and the data is flushed to
    disk before the rename. An `OSError` reports `path` and not the name of the temporary file.
    """
    target_path = Path(path).resolve()
    temporary_path = target_path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with open(temporary_path, "xb") as file:
            if target_path.exists():
                shutil.copymode(target_path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
