"""Reading and writing text files, which may be compressed."""

import gzip
import io
import itertools
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from nfg import InputError
from nfg.runtime.files import write_atomically

type PathLike = str | os.PathLike[str]

MAX_CHARACTERS = 1 << 29
CHUNK_SIZE = 1 << 20

_MAX_EXPANSION_RATIO = 100
_MAX_EXPANDED_LENGTH, _MAX_EXPANDED_LINES = 1 << 25, 1 << 20
"""The limits for a compressed file that expands by more than that ratio."""

type _Opener = Callable[..., Any]
"""A function like `open`, whose return type depends on its mode argument."""

_OPENERS: dict[str, _Opener] = {".gz": gzip.open, ".xz": lzma.open}
_UNDECODABLE = r"[\udc80-\udcff]"
"""What the error handler "surrogateescape" substitutes for an undecodable byte."""
_DESCRIPTOR_PATH = r"(?:/dev|/proc/(?P<pid>\d+)(?:/task/\d+)?)/fd/(?P<descriptor>\d+)"


def get_format_suffix(path: PathLike) -> str:
    """Return the lowercase suffix of `path`, ignoring a compression suffix."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a string or a path object, got {type(path).__name__}")
    name = Path(Path(path).name.lower())
    return (name.with_suffix("") if name.suffix in _OPENERS else name).suffix


def is_compressed(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _OPENERS


def find_side_file(path: PathLike, suffix: str) -> Path | None:
    """Return the file named like `path` but with `suffix`, plain or equally compressed, if any."""
    name, compression_suffix = Path(path), Path(path).suffix.lower()
    plain = (name.with_suffix("") if compression_suffix in _OPENERS else name).with_suffix(suffix)
    return next(filter(Path.is_file, (plain, Path(f"{plain}{compression_suffix}"))), None)


def read_text(
    path: PathLike,
    *,
    encoding: str = "utf-8",
    encoding_option: str = "",
    newline: str | None = None,
    comment_pattern: str = "",
) -> str:
    """Read a text file, decompressed if its suffix says so, without its byte order mark.

    Args:
        path: The file to read.
        encoding: The name of a text codec.
        encoding_option: How the user sets `encoding`, such as "encoding=". Decoding errors name it.
        newline: As for `open`. By default, every line ending becomes a line feed.
        comment_pattern: A regular expression for text that may contain undecodable bytes.

    Returns:
        The decoded text.

    Raises:
        InputError: The file is too long, or cannot be decompressed or decoded.
    """
    opener = _OPENERS.get(Path(path).suffix.lower(), open)
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{path}: {encoding!r} is not the name of a text encoding") from None
    expansion_limit = MAX_CHARACTERS
    if is_compressed(path) and Path(path).is_file():
        expansion_limit = _MAX_EXPANSION_RATIO * Path(path).stat().st_size
    ordinary_length, expansion_limit = expansion_limit, max(expansion_limit, _MAX_EXPANDED_LENGTH)
    message = f"not {encoding.upper()} text"
    hint = f"; specify the file's encoding with {encoding_option}" if encoding_option else ""
    try:
        with opener(
            path, "rt", encoding=encoding, errors="surrogateescape", newline=newline
        ) as file:
            # A single read would allocate a buffer as large as the limit.
            chunks = iter(lambda: file.read(CHUNK_SIZE), "")
            text = "".join(
                itertools.islice(chunks, min(MAX_CHARACTERS, expansion_limit) // CHUNK_SIZE + 1)
            )
    except UnicodeError as error:
        raise InputError(f"{path}: {message} ({getattr(error, 'reason', error)}){hint}") from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: cannot be decompressed: {error}") from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: longer than the limit of {MAX_CHARACTERS:,} characters")
    if len(text) > ordinary_length and (
        len(text) > expansion_limit or text.count("\n") > _MAX_EXPANDED_LINES
    ):
        raise InputError(
            f"{path}: a file that expands over {_MAX_EXPANSION_RATIO} times may have at most "
            f"{_MAX_EXPANDED_LENGTH:,} characters and {_MAX_EXPANDED_LINES:,} lines; "
            "decompress it first"
        )
    text = text.removeprefix("\ufeff")
    if not text.isascii() and re.search(_UNDECODABLE, text):
        for match in re.finditer(f"{comment_pattern or '(?!)'}|(?P<byte>{_UNDECODABLE})", text):
            if match["byte"]:
                byte = ord(match["byte"]) & 0xFF
                raise build_line_error(
                    path, text, match.start(), f"{message} (byte {byte:#x}){hint}"
                )
    return text


def write_text(path: PathLike, chunks: Iterable[str]) -> None:
    """Write `chunks` as UTF-8, compressed if the suffix of `path` requires it."""
    opener = _OPENERS.get(Path(path).suffix.lower())
    with open_output(path) as file, opener(file, "wb") if opener else nullcontext(file) as stream:
        stream.writelines(chunk.encode() for chunk in chunks)


def check_writable(path: PathLike) -> None:
    """Raise `InputError` if `path` is a read-only file, which a rename would replace regardless."""
    if Path(path).is_file():
        has_write_bit = Path(path).stat().st_mode & 0o222  # os.access is always true for root.
        if not (has_write_bit and os.access(path, os.W_OK)):
            raise InputError(f"{path}: the output file is read-only; nothing was written")


def _open_stream(path: PathLike) -> BinaryIO | None:
    """Open `path` if it names a file descriptor, a pipe or a device, which cannot be replaced."""
    link = Path(path).absolute()
    while link.exists():
        if match := re.fullmatch(_DESCRIPTOR_PATH, (link.parent.resolve() / link.name).as_posix()):
            if match["pid"] not in (None, str(os.getpid())):
                return open(path, "ab")
            sys.stdout.flush()
            # Reopening the path would lose the descriptor's offset and append mode.
            return open(int(match["descriptor"]), "wb", closefd=False)
        if not link.is_symlink():
            return None if link.is_file() else open(path, "wb")
        link = link.parent / link.readlink()
    return None


@contextmanager
def open_output(path: PathLike) -> Iterator[BinaryIO]:
    """Open `path` for writing. A regular file is replaced atomically when the block succeeds."""
    if stream := _open_stream(path):
        with stream:
            # Archive writers seek, which has no effect on a descriptor in append mode.
            yield (buffer := io.BytesIO())
            stream.write(buffer.getbuffer())
        return
    check_writable(path)
    with write_atomically(path) as file:
        yield file


def build_line_error(path: PathLike, text: str, position: int, message: str) -> InputError:
    """Return an `InputError` that names the line of `position` in `text`."""
    line = text.count("\n", 0, position) + 1
    return InputError(f"{path}, line {line}: {message}")
