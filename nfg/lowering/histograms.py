"""Variables whose states are the bins of a histogram, with names such as "[0, 1)"."""

import re
from collections.abc import Iterable, Sequence

NUMBER_PATTERN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_BIN_PATTERN = rf"\[({NUMBER_PATTERN}), ({NUMBER_PATTERN})\)"


class DensityBin(str):
    """The name of a bin of a continuous variable.

    The model stores the bin's mass. Evidence observes a point in the bin, so Z given that evidence
    is a density: the mass divided by the bin's width.
    """

    __slots__ = ()


def make_density_bins(breaks: Iterable[float]) -> tuple[DensityBin, ...]:
    """Return the state names of a continuous variable with these increasing `breaks`."""
    bounds = [repr(float(value)).removesuffix(".0") for value in breaks]
    return tuple(map(DensityBin, map("[{}, {})".format, bounds, bounds[1:])))


def has_density_bins(state_names: Sequence[str]) -> bool:
    """Return whether `state_names` belong to a continuous variable."""
    return bool(state_names) and type(state_names[0]) is DensityBin


def parse_bins(state_names: Sequence[str]) -> list[tuple[float, float]]:
    """Return the bounds of each bin, or an empty list unless every name is a bin."""
    bounds = []
    for name in state_names:
        if not (name.startswith("[") and (match := re.fullmatch(_BIN_PATTERN, name))):
            return []
        bounds.append((float(match[1]), float(match[2])))
    return bounds
