"""Concurrent queries on every engine, from threads and forked processes, with cold caches."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from oracles import list_grid_bonds
from polynomials import create_random_circuit
import bridges, nfg

rng = np.random.default_rng(0)
bonds = list_grid_bonds(14, 14)
lattice = nfg.NFG.from_factors((rng.uniform(1, 2, (2, 2)), bond) for bond in bonds)
circuit = create_random_circuit(rng, 9, "generating", "decomposable", "float")[0]
graph, prepared = bridges.to_nfg(circuit), nfg.prepare(lattice, observed=[(0, 0)])
rows, matrix = rng.integers(-1, 2, (3000, 9)), rng.random((200, 200))
JOBS = [
    lambda: nfg.log_partition(lattice),
    lambda: nfg.log_partition(lattice, memory="100kB"),
    lambda: nfg.log_partition(prepared, {(0, 0): 0}),
    lambda: nfg.log_partition(prepared, {(0, 0): 1}),
    lambda: nfg.marginals(prepared, {(0, 0): 1})[1, 1],
    lambda: nfg.best_configuration(lattice).log_weight,
    lambda: nfg.einsum("ij,jk,kl->li", matrix, matrix, matrix),
    lambda: nfg.log_partition(graph, rows),
    lambda: nfg.log_partition(graph, rows[0]),
    lambda: nfg.marginals(bridges.to_nfg(circuit), rows)[3],
    lambda: nfg.propagation.belief_propagation(lattice).log_z,
]

def run_job(index):
    return JOBS[index % len(JOBS)]()

sys.setswitchinterval(1e-5)
job_indices = range(4 * len(JOBS))
with ThreadPoolExecutor(6) as threads:
    results = list(threads.map(run_job, job_indices))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results += pool.map_async(run_job, range(len(JOBS))).get(90)
expected = [job() for job in JOBS]
for index, actual in enumerate(results):
    np.testing.assert_allclose(actual, expected[index % len(JOBS)], rtol=1e-10)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
def test_threads_and_forked_processes_agree_with_one_thread():
    test_directory = Path(__file__).parent
    paths = {"PYTHONPATH": os.pathsep.join(map(str, [test_directory, test_directory.parent]))}
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | paths, check=True, timeout=200)
