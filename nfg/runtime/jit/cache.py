"""Numba's disk cache, in which a damaged, stale or unwritable file is only a cache miss.

These classes extend private classes of Numba. A test checks the names that they depend on.
"""

import contextlib
import functools
import hashlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path

from numba.core import caching, serialize

from nfg.runtime.jit.aliases import NumbaObject, NumbaType

_PACKAGE = Path(__file__).parents[2]


@functools.cache
def _compute_source_stamp() -> str:
    """Return a digest of the path, size and modification time of every source file."""
    files = ((path, path.stat()) for path in sorted(_PACKAGE.rglob("*.py")) if path.is_file())
    records = [(str(path), status.st_size, status.st_mtime_ns) for path, status in files]
    return hashlib.sha256(repr(records).encode()).hexdigest()


class _VerifiedFiles(caching.IndexDataCacheFile):
    """The index and the data files of one function.

    A data file has a checksum, since damaged machine code would crash the process. It also repeats
    its key and source stamp, since a failed write or a concurrent one can leave the index pointing
    to the code of another signature or version.
    """

    def save(self, key: object, data: object) -> None:
        payload = serialize.dumps((self._version, self._source_stamp, key, data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: object) -> NumbaObject:
        with contextlib.suppress(Exception):  # Unpickling damaged data can raise any exception.
            checksum, payload = super().load(key)
            if checksum == zlib.crc32(payload):
                *header, data = pickle.loads(payload)
                if header == [self._version, self._source_stamp, key]:
                    return data
        return None

    def _load_index(self) -> dict[object, str]:
        with contextlib.suppress(Exception):
            return dict(super()._load_index())
        return {}


class KernelCache(caching.FunctionCache):
    """The cache of one function. Raises `RuntimeError` if no cache directory is writable."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        # Numba's own stamp covers only the function's file, and not those of its callees.
        stamp = _compute_source_stamp()
        self._cache_file = _VerifiedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: NumbaType, data: NumbaObject) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)
