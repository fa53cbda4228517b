"""Charts of the residuals of belief propagation, and of the terms of a loop series."""

from collections.abc import Hashable, Mapping

import numpy as np

from bridges.drawing.charts import SERIES_COLOURS, draw_chart
from bridges.drawing.picture import Picture
from bridges.drawing.text import format_name
from nfg import InputError
from nfg.propagation import LoopSeries, Propagation
from nfg.runtime.arrays import Floats


def draw_residuals(runs: Mapping[Hashable, object]) -> Picture:
    """Plot the residuals of each of `runs`. For a batch, plot the maximum over its rows."""
    if not 0 < len(runs) <= len(SERIES_COLOURS):
        raise InputError(f"a plot must have 1 to {len(SERIES_COLOURS)} curves, got {len(runs):,}")
    series = [(format_name(name), _get_residuals(name, run)) for name, run in runs.items()]
    return draw_chart(series, "sweep", "residual")


def _get_residuals(name: Hashable, run: object) -> Floats:
    if isinstance(run, Propagation):
        return np.fmax.reduce(np.atleast_2d(run.residuals), initial=0)
    residuals = np.asarray(run)
    if residuals.ndim != 1 or residuals.dtype.kind not in "iuf" or (residuals < 0).any():
        raise InputError(f"{name!r} must be a run of belief propagation, or a list of residuals")
    return residuals.astype(float)


def draw_loop_series(series: LoopSeries) -> Picture:
    """Plot the magnitude of the correction to ln Z against the edge count of the clusters."""
    totals = abs(series.cluster_totals[1:])
    return draw_chart([("", np.where(totals, totals, np.nan))], "edges", "|correction to ln Z|")
