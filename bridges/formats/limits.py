"""Limits on the sizes that a file declares without listing the items, such as unused variables.

Each limit grows with the size of the file, so it restricts only files that are small for their
model. At these values every command finishes on such a file within seconds.
"""

from pathlib import Path

from bridges.formats.text import PathLike, is_compressed
from nfg import TooLargeError

MAX_IMPLIED_VARIABLES = 100_000
MAX_IMPLIED_CIRCUIT_VARIABLES = 20_000
MAX_IMPLIED_STATES = 2 * MAX_IMPLIED_VARIABLES
MAX_IMPLIED_FACTORS = 50_000
MAX_IMPLIED_ENTRIES = 1 << 20
MAX_IMPLIED_ZEROS = 1 << 24
MAX_IMPLIED_NATIVE_STATES = 1 << 25
"""For commands on a `.nfg` graph that process its states as arrays."""
MAX_IMPLIED_LISTED_STATES = 1 << 20
"""For commands on a `.nfg` graph that print, write or transform each state."""

_MAX_IMPLIED_CHARACTERS = 1 << 20
_ITEMS_PER_COMPRESSED_BYTE = 16


class SizeLimits:
    """The limits for one file. `hint` ends each error message."""

    def __init__(self, path: PathLike, hint: str = "") -> None:
        self._path, self._hint = path, hint
        self._byte_count = Path(path).stat().st_size
        items_per_byte = _ITEMS_PER_COMPRESSED_BYTE if is_compressed(path) else 1
        # The size of a pipe is unknown.
        self._allowance = items_per_byte * self._byte_count if Path(path).is_file() else 2**62

    def check_length(self, text: str) -> None:
        """Check the length of a decompressed `text` that is parsed word by word."""
        self.check_count(len(text), "characters", _MAX_IMPLIED_CHARACTERS, scale=8)

    def check_count(self, item_count: int, noun: str, base_limit: int, scale: float = 1) -> None:
        """Raise `TooLargeError` if `item_count` exceeds `base_limit` plus `scale` per byte."""
        if item_count > (limit := base_limit + int(scale * self._allowance)):
            amount = f"{item_count:,}" if item_count < 10**18 else "over 10^18"
            raise TooLargeError(
                f"{self._path}: the model has {amount} {noun}, and the limit for a file of "
                f"{self._byte_count:,} bytes is {limit:,}{self._hint}"
            )
