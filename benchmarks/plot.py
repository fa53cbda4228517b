"""The plot of all comparisons in docs/benchmarks.md."""

import hashlib
import json
import statistics
from pathlib import Path

from benchmarks.records import Record
from benchmarks.summaries import COMPARISONS


def collect_series(records: dict[str, Record]) -> dict[str, list[float]]:
    """Return the positive ratios of each task, against the first peer that is listed for it."""
    series: dict[str, list[float]] = {}
    for metric in COMPARISONS:
        if ratios := [ratio for ratio in metric.select_values(records).values() if ratio > 0]:
            series.setdefault(metric.title, ratios)
    return series


def compute_plot_digest(records: dict[str, Record]) -> str:
    """Return a digest of the plotted data. The SVG stores it, since its bytes vary by version."""
    return hashlib.sha256(json.dumps(collect_series(records)).encode()).hexdigest()


def write_plot(records: dict[str, Record], path: Path) -> None:
    """Write the plot of `records` to the SVG file `path`."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    series, figure = collect_series(records), Figure((8, 7), layout="constrained")
    axes = figure.subplots()
    for index, ratios in enumerate(series.values()):
        axes.plot(ratios, [index] * len(ratios), "o", color="C0", alpha=0.35, markeredgewidth=0)
        axes.plot(statistics.geometric_mean(ratios), index, "k|", markersize=12, markeredgewidth=2)
    axes.axvline(1, color="C3", linewidth=1)
    axes.set(xscale="log", xlabel="Peer / nfg (dot: one case; bar: geometric mean)")
    axes.set_yticks(range(len(series)), list(series))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.invert_yaxis()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "nfg"}):
        figure.savefig(path, metadata={"Date": None, "Identifier": compute_plot_digest(records)})
