"""Any unusable file in Numba's cache is a cache miss, and is repaired where that is possible."""

import inspect
import os
import shutil

import numba
import pytest
from numba.core import caching

from nfg.runtime import clock
from nfg.runtime.jit import cache, compilation


def double_value(value):
    return 2 * value


@pytest.fixture
def is_cache_hit(tmp_path, monkeypatch):
    """Return a function that calls a kernel through a new dispatcher, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def call_kernel(value=21):
        dispatcher = compilation.create_dispatcher(double_value)
        assert dispatcher(value) == 2 * value
        return bool(dispatcher.stats.cache_hits)

    return call_kernel


def flip_middle_bytes(content):
    middle = len(content) // 2
    flipped = bytes(byte ^ 0xFF for byte in content[middle : middle + 40])
    return content[:middle] + flipped + content[middle + 40 :]


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "flipped": flip_middle_bytes,
    "another pickle": lambda content: b"\x80\x04K\x01.",
}


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_file_is_replaced(is_cache_hit, tmp_path, suffix, corruption):
    assert not is_cache_hit()
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [is_cache_hit(), is_cache_hit()] == [False, True]


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
def test_unreadable_and_unwritable_file_is_a_cache_miss(is_cache_hit, tmp_path, suffix):
    is_cache_hit()
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.unlink()
    path.mkdir()
    assert [is_cache_hit(), is_cache_hit()] == [False, False]


def test_code_of_another_signature_is_not_loaded(is_cache_hit, tmp_path):
    assert [is_cache_hit(21), is_cache_hit(0.25)] == [False, False]
    shutil.copy(*sorted(tmp_path.rglob("*.nbc")))
    assert not is_cache_hit(0.25)


def test_stale_code_is_not_loaded_after_a_failed_write(is_cache_hit, monkeypatch):
    replace_file = os.replace

    def replace_index_only(source, target):
        if target.endswith(".nbc"):
            raise OSError(28, "No space left on device")
        replace_file(source, target)

    is_cache_hit()
    monkeypatch.setattr(cache, "_compute_source_stamp", lambda: "edited")
    monkeypatch.setattr(os, "replace", replace_index_only)
    assert [is_cache_hit(), is_cache_hit()] == [False, False]


def test_source_stamp_covers_every_source_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    compute_stamp = cache._compute_source_stamp.__wrapped__
    (source := tmp_path / "new" / "nested" / "callee.py").parent.mkdir(parents=True)
    stamps = [compute_stamp()]
    source.write_text("x = 1")
    stamps.append(compute_stamp())
    os.utime(source, (1, 1))  # A downgrade can install an older file.
    stamps.append(compute_stamp())
    source.with_suffix(".nbi").touch()
    assert len(set(stamps)) == 3
    assert compute_stamp() == stamps[-1]


def test_private_numba_attributes_keep_their_names(is_cache_hit):
    dispatcher = numba.njit(double_value, cache=True)
    assert type(dispatcher._cache) is caching.FunctionCache
    assert dispatcher._cache._impl.filename_base
    files = dispatcher._cache._cache_file
    assert type(files) is caching.IndexDataCacheFile
    assert {"_version", "_source_stamp"} <= vars(files).keys()
    for cls, name, expected in [
        (caching.IndexDataCacheFile, "__init__", "self cache_path filename_base source_stamp"),
        (caching.IndexDataCacheFile, "_load_index", "self"),
        (caching.IndexDataCacheFile, "load", "self key"),
        (caching.IndexDataCacheFile, "save", "self key data"),
        (caching.FunctionCache, "save_overload", "self sig data"),
    ]:
        assert [*inspect.signature(getattr(cls, name)).parameters] == expected.split()


def test_clock_is_paused_while_numba_compiles():
    times = []
    with numba.core.compiler_lock.global_compiler_lock:
        times += [clock.get_time(), sum(range(10_000)), clock.get_time()]
    assert times[0] == times[2]
    assert clock.get_time() > times[0]
