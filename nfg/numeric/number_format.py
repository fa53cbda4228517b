"""The one loop that retries a computation in number formats of increasing range."""

from collections.abc import Callable, Iterable

from nfg.errors import RangeError


def run_with_fallback[F, R](run: Callable[[F], R], number_formats: Iterable[F]) -> R:
    """Return `run(number_format)` for the first of `number_formats` that has enough range.

    `run` raises `FloatingPointError` when a value overflows or underflows. A generator of formats
    may end by raising a more specific error than the `RangeError` raised here.
    """
    for number_format in number_formats:
        try:
            return run(number_format)
        except FloatingPointError:
            continue
    raise RangeError("an intermediate value is outside the range of every number format")
