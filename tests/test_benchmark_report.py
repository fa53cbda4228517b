"""The benchmark figures in the manual are computed from benchmarks/results.json."""

import math
import platform
import shutil
import sys

import pytest

from benchmarks import report
from benchmarks.plot import compute_plot_digest
from benchmarks.records import RESULTS_PATH, create_row, load_records, save_record

STALE_MESSAGE = "{} is stale; run: python -m benchmarks.report"


@pytest.mark.parametrize("path", report.PAGE_PATHS, ids=lambda path: path.name)
def test_page_matches_the_records(path):
    text = path.read_text(encoding="utf-8")
    assert "<!-- generated: " in text
    assert text == report.render_page(text, load_records()), STALE_MESSAGE.format(path.name)


def test_plot_matches_the_records():
    is_current = compute_plot_digest(load_records()) in report.PLOT_PATH.read_text(encoding="utf-8")
    assert is_current, STALE_MESSAGE.format(report.PLOT_PATH.name)


def test_summaries_exclude_peer_failures_and_list_losses():
    records, speedups = load_records(), {"loss": 0.5, "win": 32.0, "timeout": math.inf}
    rows = [create_row("map", case, speedup=speedup).cells for case, speedup in speedups.items()]
    records["optima"]["tables"]["map"] = rows
    assert "| toulbar2 | 2 of 3 | 4 | 0.5 to 32 |" in report.render_comparisons(records)
    assert "| toulbar2 | loss (0.5) |" in report.render_losses(records)
    assert "| toulbar2 | 2 | 4\N{MULTIPLICATION SIGN} |" in report.render_headlines(records)


@pytest.mark.skipif(sys.platform != "linux", reason="the suites run only on Linux")
def test_save_record_replaces_only_one_suite(tmp_path):
    path = shutil.copyfile(RESULTS_PATH, tmp_path / "results.json")
    rows = [
        create_row("outcomes", str(index), query="log Z", outcome=outcome).cells
        for index, outcome in enumerate(["solved", "rejected", "rejected"])
    ]
    save_record("coverage", {"outcomes": rows}, path)
    records = load_records(path)
    assert records == load_records() | {"coverage": records["coverage"]}
    assert records["coverage"]["python"] == platform.python_version()
    assert "| log Z | 3 | 1 | 2 | 0 | 0 |" in report.render_rejections(records)
