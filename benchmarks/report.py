"""Update the manual from results.json: python -m benchmarks.report

A page marks each generated block with `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.plot import write_plot
from benchmarks.records import (
    Cell,
    Record,
    format_header,
    format_row,
    load_records,
    round_significant,
)
from benchmarks.summaries import COMPARISONS, HEADLINE_SOURCES, MEASUREMENTS, Metric

ROOT = Path(__file__).parents[1]
PAGE_PATHS = ROOT / "README.md", ROOT / "docs" / "benchmarks.md"
PLOT_PATH = ROOT / "docs" / "pictures" / "speed.svg"

type Records = dict[str, Record]


def format_table(
    columns: list[str], rows: Iterable[Iterable[Cell]], text_column_count: int = 1
) -> str:
    return "\n".join([format_header(columns, text_column_count), *map(format_row, rows)])


def summarize_metric(metric: Metric, records: Records) -> list[Cell]:
    """Return the number of cases that have a value, their geometric mean and their range."""
    values = sorted(metric.select_values(records).values())
    if not values:
        return [0, None, None]
    extremes = f"{round_significant(values[0])} to {round_significant(values[-1])}"
    mean = round_significant(statistics.geometric_mean(values))
    return [len(values), mean, extremes if len(values) > 1 else None]


def render_headlines(records: Records) -> str:
    rows = []
    for metric in COMPARISONS:
        if metric.source in HEADLINE_SOURCES and (ratios := metric.select_values(records)):
            mean = round_significant(statistics.geometric_mean(ratios.values()), 2)
            rows.append([metric.title, metric.peer, len(ratios), f"{mean}\N{MULTIPLICATION SIGN}"])
    return format_table(["Task", "Against", "Cases", "Speedup"], rows, 2)


def render_comparisons(records: Records) -> str:
    rows = []
    for metric in COMPARISONS:
        case_count, *summary = summarize_metric(metric, records)
        total_count = len(metric.select_rows(records))
        cases = case_count if case_count == total_count else f"{case_count} of {total_count}"
        rows.append([f"`{metric.suite_name}`", metric.title, metric.peer, cases, *summary])
    return format_table(["Suite", "Task", "Against", "Cases", "Mean", "Range"], rows, 3)


def render_losses(records: Records) -> str:
    rows = []
    for metric in COMPARISONS:
        ratios = metric.select_values(records)
        losses = sorted((ratio, case) for case, ratio in ratios.items() if ratio < 1)
        if cases := "; ".join(f"{case} ({round_significant(ratio)})" for ratio, case in losses):
            rows.append([metric.title, metric.peer, cases])
    return format_table(["Task", "Against", "Cases with a ratio below 1"], rows, 3)


def render_rejections(records: Records) -> str:
    tables = [("models", "log_z"), ("networks", "posterior_marginals"), ("counts", "model_counts")]
    rows = [row for suite_name, name in tables for row in records[suite_name]["tables"][name]]
    failure_count = sum(row["nfg_ms"] is None for row in rows)
    suite_names = ", ".join(f"`{suite_name}`" for suite_name, _ in tables)
    text = f"nfg fails on {failure_count} of the {len(rows)} models in the suites {suite_names}."
    if "coverage" not in records:
        return f"{text}\nThe suite `coverage` has no recorded run."
    outcomes = defaultdict(Counter)
    for row in records["coverage"]["tables"]["outcomes"]:
        outcomes[row["query"]][row["outcome"]] += 1
    names = "solved", "rejected", "no answer", "incorrect"
    table = format_table(
        ["Query", "Models", *map(str.capitalize, names)],
        (
            [query, tally.total(), *(tally[name] for name in names)]
            for query, tally in outcomes.items()
        ),
    )
    return f"{text} In `coverage`:\n\n{table}"


def render_measurements(records: Records) -> str:
    rows = [
        [f"`{metric.suite_name}`", metric.title, *summarize_metric(metric, records)]
        for metric in MEASUREMENTS
    ]
    return format_table(["Suite", "Measurement", "Cases", "Mean", "Range"], rows, 2)


def render_startup(records: Records) -> str:
    times = Metric("Start-up", "startup/commands/seconds").select_values(records)
    rows = zip(times, map(round_significant, times.values()), strict=True)
    return format_table(["Start-up", "Seconds"], rows)


def render_cluster(records: Records) -> str:
    def format_value(source: str, match: str = "") -> str:
        [value] = Metric("", f"clusters/{source}", match=match).select_values(records).values()
        return round_significant(value)

    columns = ["Modeled speedup: time on one worker", "10 workers", "100 workers", "1,000 workers"]
    table = format_table(columns, (row.values() for row in records["clusters"]["tables"]["model"]))
    return (
        f"One worker takes {format_value('workers/total_seconds', '1 worker')} s, and two are "
        f"{format_value('workers/speedup', '2 workers')} times faster.\nThe client and the "
        f"scheduler spend {format_value('costs/chunk_overhead_ms')} ms on a chunk, and a slice "
        f"takes {format_value('costs/slice_seconds')} s.\n\n{table}"
    )


def render_environments(records: Records) -> str:
    suites, packages = defaultdict(list), defaultdict(set)
    for name, record in records.items():
        environment = record["date"], record["nfg"], record["python"], record["machine"]
        suites[environment].append(f"`{name}`")
        packages[environment].update(map(" ".join, record["packages"].items()))
    return "\n".join(
        f"- {', '.join(names) if len(suites) > 1 else 'All recorded suites'}: "
        + "{}, nfg {}, Python {}, {}.".format(*environment)
        + f"\n  Packages: {', '.join(sorted(packages[environment]))}."
        for environment, names in suites.items()
    )


BLOCKS: dict[str, Callable[[Records], str]] = {
    "headlines": render_headlines,
    "comparisons": render_comparisons,
    "losses": render_losses,
    "rejections": render_rejections,
    "measurements": render_measurements,
    "startup": render_startup,
    "cluster": render_cluster,
    "environments": render_environments,
}


def render_page(text: str, records: Records) -> str:
    """Return the page `text` with each generated block recomputed from `records`."""
    return re.sub(
        r"(?s)(<!-- generated: (\w+) -->).*?(<!-- end -->)",
        lambda block: f"{block[1]}\n\n{BLOCKS[block[2]](records)}\n\n{block[3]}",
        text,
    )


def main() -> None:
    records = load_records()
    for path in PAGE_PATHS:
        path.write_text(render_page(path.read_text(encoding="utf-8"), records), encoding="utf-8")
    write_plot(records, PLOT_PATH)


if __name__ == "__main__":
    main()
