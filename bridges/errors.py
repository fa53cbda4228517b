"""Conversion of `circuits` errors to `nfg` errors."""

import contextlib
from collections.abc import Iterator

import circuits
from nfg import InputError


class CircuitInputError(InputError, circuits.CircuitError):
    """An error that callers can catch as either `InputError` or `CircuitError`."""


@contextlib.contextmanager
def as_input_errors() -> Iterator[None]:
    """Re-raise each `CircuitError` in the block as a `CircuitInputError`."""
    try:
        yield
    except circuits.CircuitError as error:
        raise CircuitInputError(str(error)) from None
