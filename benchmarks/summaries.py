"""The statistics that the manual shows, as queries on the recorded rows."""

from typing import NamedTuple

from benchmarks.records import Cells, Record


class Metric(NamedTuple):
    """A column of a recorded table, for the cases whose names contain `match`."""

    title: str
    source: str
    """The suite, the table and the column, separated by slashes."""
    peer: str = ""
    match: str = ""

    @property
    def suite_name(self) -> str:
        return self.source.split("/")[0]

    def select_rows(self, records: dict[str, Record]) -> list[Cells]:
        """Return the rows of this metric in `records`, including failures."""
        suite_name, table_name, _ = self.source.split("/")
        rows = records[suite_name]["tables"][table_name]
        return [row for row in rows if self.match in str(row["case"])]

    def select_values(self, records: dict[str, Record]) -> dict[str, float]:
        """Return the value of each case in `records` that has one."""
        column = self.source.split("/")[2]
        cells = {str(row["case"]): row[column] for row in self.select_rows(records)}
        return {case: float(value) for case, value in cells.items() if value is not None}


COMPARISONS = [
    Metric(
        "log Z of UAI models",
        "models/log_z/speedup",
        "the fastest of sesum, cotengra, opt_einsum and pyAgrum",
    ),
    Metric("log Z of UAI models", "models/log_z/default_cotengra_speedup", "cotengra's default"),
    Metric("Reused plan, small tensors", "reuse/contraction/speedup", "the fastest peer"),
    Metric("Large tensors", "large/contraction/speedup", "the fastest peer"),
    Metric("Matrix products", "matrices/networks/speedup", "opt_einsum"),
    Metric("Single einsum calls", "matrices/einsum/speedup", "opt_einsum"),
    Metric("Multiply-adds of a path", "orders/costs/cost_ratio", "the best peer"),
    Metric("Max-plus contraction", "sweeps/queries/max_plus_speedup", "sesum"),
    Metric("All marginals of Bayesian networks", "networks/posterior_marginals/speedup", "pyAgrum"),
    Metric("All marginals, no evidence", "networks/prior_marginals/speedup", "pyAgrum"),
    Metric("log Z of 10,000 rows", "networks/batch_log_z/speedup", "pyAgrum"),
    Metric("Marginals of 10,000 rows", "networks/batch_marginals/speedup", "pyAgrum"),
    Metric("Parsing BIF files", "networks/parsing/speedup", "pyAgrum"),
    Metric("MAP assignment of UAI models", "optima/map/speedup", "toulbar2"),
    Metric("Exact model counts", "counts/model_counts/sesum_speedup", "sesum's big integers"),
    Metric("Exact model counts", "counts/model_counts/ganak_speedup", "Ganak"),
    Metric("One sweep of belief propagation", "propagation/sweep/pgmax_speedup", "PGMax"),
    Metric("One sweep of belief propagation", "propagation/sweep/quimb_speedup", "quimb"),
    Metric("Decoding 1,000 words", "propagation/decoding/speedup", "ldpc"),
    Metric("Loop corrections", "loops/corrections/speedup", "quimb"),
    Metric("Sliced contraction", "slices/contraction/speedup", "cotengra"),
    Metric("Sliced contraction", "slices/contraction/same_plan_speedup", "cotengra on nfg's plan"),
    Metric("Multiply-adds of a sliced plan", "slices/costs/cost_ratio", "cotengra"),
    Metric("PyTorch tensors", "slices/torch/speedup", "cotengra"),
    Metric("Circuits, log Z of 1,024 rows", "circuits/batch_log_z/speedup", "KLay"),
    Metric("Circuits, log Z of one row", "circuits/single_row/speedup", "KLay and PySDD"),
    Metric("Circuits, marginals of 1,024 rows", "circuits/batch_marginals/speedup", "KLay"),
    Metric("Dense circuits", "circuits/dense/speedup", "cirkit"),
    Metric("Drawing", "pictures/drawing/speedup", "quimb"),
    Metric("Compressed contraction", "pictures/compression/speedup", "quimb"),
]
"""Ratios of a peer's cost to nfg's."""

MEASUREMENTS = [
    Metric("Time of all marginals / time of Z", "sweeps/queries/marginals_ratio"),
    Metric("The same under a memory limit", "sweeps/queries/bounded_ratio"),
    Metric("Time of min-sum / time of Z", "sweeps/queries/min_sum_ratio"),
    Metric("Tree of 100,000 factors (ms)", "scaling/growth/large_ms"),
    Metric("Time growth from 10,000 factors", "scaling/growth/time_ratio"),
    Metric("Memory growth from 10,000 factors", "scaling/growth/memory_ratio"),
    Metric("Command at N = 30, new process (s)", "commands/commands/small_cold_seconds"),
    Metric("Command at N = 30,000 (s)", "commands/commands/large_seconds"),
    Metric("Time growth from N = 3,000", "commands/commands/time_ratio"),
    Metric("Dual of 100,467 vertices (ms)", "dualities/operations/nfg_ms", match="100,467"),
    Metric("Weight enumerator (ms)", "dualities/operations/nfg_ms", match="enumerator"),
    Metric("100 sweeps on a million edges (ms)", "propagation/growth/nfg_ms", match="448"),
    Metric("Peak memory of that process (MB)", "propagation/growth/peak_mb", match="448"),
    Metric("Time growth from 100,000 edges", "propagation/growth/time_ratio", match="448"),
    Metric("Circuit query from a file, new process (ms)", "circuits/commands/nfg_ms"),
    Metric("Circuit conversion (s)", "circuits/conversion/seconds"),
]
"""Measurements that involve no peer."""

HEADLINE_SOURCES = {
    "models/log_z/speedup",
    "networks/posterior_marginals/speedup",
    "optima/map/speedup",
    "counts/model_counts/sesum_speedup",
    "propagation/sweep/pgmax_speedup",
    "circuits/batch_log_z/speedup",
}
"""The comparisons in the README."""
