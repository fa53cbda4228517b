"""Checkpoints in version 1 of the format resume.

Release 0.2.0 wrote the files in release_checkpoints. For interrupted.ckpt it ran `run_queries`, and
was interrupted in the last query. Each other file is from a completed query of `QUERIES`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from checkpoint_queries import QUERIES

import nfg
from nfg.execution.slicing.checkpoints import Checkpoint
from nfg.execution.slicing.sums import ForwardSumJob, SumJob
from nfg.sparse import Sparse

DIRECTORY = Path(__file__).with_name("release_checkpoints")


def run_queries(memory):
    """Run the queries on dyadic rationals, whose digest is the same on every platform."""
    diagonal = Sparse([range(1000)] * 2, np.arange(1000) + 1.0, (1000, 1000))
    sparse_log_z = nfg.log_partition(nfg.NFG.from_factors([(diagonal, "ab")]), {"a": [1, 2]})
    pairs = [(a, b) for a in range(16) for b in range(a)]
    graph = nfg.NFG.from_factors(([[2.0, 1.0], [0.5, 1 + a / 8]], (a, b)) for a, b in pairs)
    marginals = nfg.marginals(graph, memory=memory)
    return [*sparse_log_z, *marginals[0], nfg.log_partition(graph, memory=memory)]


def test_interrupted_job_resumes_after_its_recorded_chunks(tmp_path, monkeypatch):
    expected = run_queries(None)
    path = shutil.copy(DIRECTORY / "interrupted.ckpt", tmp_path)
    compute, computed = SumJob.compute_chunks, []

    def record_chunks(job, chunks):
        chunks = list(chunks)
        computed.extend((type(job), chunk.start) for chunk in chunks)
        return compute(job, chunks)

    monkeypatch.setattr(SumJob, "compute_chunks", record_chunks)
    with nfg.resources(checkpoint=path):
        assert run_queries("1kB") == pytest.approx(expected, rel=1e-12)
    assert {job_type for job_type, _ in computed} == {ForwardSumJob}
    assert min(start for _, start in computed) > 0


@pytest.mark.parametrize("name", QUERIES)
def test_completed_job_is_read_from_the_file(name, tmp_path, monkeypatch):
    if name == "device":
        pytest.importorskip("torch")
    memory = 2500 if name == "device" else 1000
    # Samples depend on the slices, so those are compared with the release's own.
    expected = [1] * 5 if name == "sample" else QUERIES[name](None)
    begin_job, completed_counts = Checkpoint.begin_job, []

    def record_start(checkpoint, digest, unit):
        completed_count, total = begin_job(checkpoint, digest, unit)
        completed_counts.append(completed_count)
        return completed_count, total

    monkeypatch.setattr(Checkpoint, "begin_job", record_start)
    with nfg.resources(checkpoint=shutil.copy(DIRECTORY / f"{name}.ckpt", tmp_path)):
        np.testing.assert_allclose(QUERIES[name](memory), expected, rtol=1e-12)
    assert completed_counts[0] > 1
