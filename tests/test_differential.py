"""Random graphs, semirings, plans, slices and back ends, against brute force.

NFG_CASES sets the number of cases, and NFG_FIRST_CASE the first seed.
"""

import math
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import RandomProblem, compute_joint_table, generate_arrays, generate_shapes

import nfg
from nfg.execution.slicing import jobs
from nfg.lowering.factors import sparse as sparse_factors
from nfg.runtime import jit
from nfg.sparse import Sparse

FIRST_SEED, CASE_COUNT = (
    int(os.environ.get("NFG_FIRST_CASE", 0)),
    int(os.environ.get("NFG_CASES", 600)),
)
SEMIRINGS = {
    "sum-product": (np.add, "sum-product"),
    "max-product": (np.maximum, "sum-product"),
    "log": (np.logaddexp, "log"),
    "min-sum": (np.minimum, "min-sum"),
    "max-sum": (np.maximum, "max-sum"),
}
"""For each semiring, its addition and the oracle semiring that has the same multiplication."""


def generate_path(rng, tensor_count):
    remaining, path = list(range(tensor_count)), []
    while len(remaining) > 1:
        path.append(tuple(rng.choice(len(remaining), 2, replace=False).tolist()))
        remaining.pop()
    return path or [(0,)]


def check_network_case(rng, memory):
    inputs, output, sizes = generate_shapes(rng, 10, 9, max_entry_count=2**11)
    semiring, output = rng.choice(list(SEMIRINGS)), output[:3]
    kind = rng.choice(["plain", "integer", "complex", "wide"]) if semiring == "sum-product" else ""
    arrays = generate_arrays(rng, inputs, sizes, complex if kind == "complex" else float)
    zero = {"min-sum": math.inf, "max-sum": -math.inf, "log": -math.inf}.get(semiring, 0)
    arrays = [np.where(rng.random(x.shape) < 0.05, zero, x) for x in arrays]
    if kind == "integer":
        arrays = [
            rng.integers(-(bound := 10 ** rng.integers(1, 9)), bound, x.shape) for x in arrays
        ]
    if kind == "wide":
        arrays = [np.asarray(x * 10.0 ** rng.integers(-300, 300, x.shape)) for x in arrays]
    with np.errstate(divide="ignore"):
        convert_array = {"integer": lambda x: x.astype(object), "wide": np.log}.get(
            kind, np.asarray
        )
        add, product = SEMIRINGS["log" if kind == "wide" else semiring]
        joint = compute_joint_table(
            [*zip(map(convert_array, arrays), inputs, strict=True)], sizes, product
        )
    joint = np.moveaxis(joint, [list(sizes).index(x) for x in output], range(len(output)))
    expected = add.reduce(joint.reshape(*joint.shape[: len(output)], -1), -1)
    options = {
        "optimize": generate_path(rng, len(inputs)) if rng.random() < 0.5 else "auto",
        "memory": memory and memory + 8 * np.size(expected),
    }
    if kind == "wide":  # einsum lets entries far below the largest underflow.
        actual = nfg.plan(inputs, output, sizes, seconds=0, **options).contract(arrays, semiring)
    else:
        operands = (x for pair in zip(arrays, inputs, strict=True) for x in pair)
        actual = nfg.einsum(*operands, output, semiring=semiring, **options)
    if kind == "integer":
        assert_array_equal(actual, expected)
    else:
        actual = nfg.Scaled.of(actual).log_abs() if kind == "wide" else actual
        assert_allclose(actual, expected, rtol=1e-9, atol=1e-9 if kind else 0)


def check_graph_case(rng, memory):
    entries, has_integer_weights = rng.choice(["weights", "weights", "costs"]), rng.random() < 0.3
    problem = RandomProblem(rng, entries, has_integer_weights and entries == "weights")
    graph, joint, options = (
        problem.graph,
        problem.joint,
        problem.query_arguments | {"memory": memory},
    )
    if entries == "weights" and rng.random() < 0.3:
        factors = [
            (Sparse(np.nonzero(x), x[x != 0], x.shape) if np.ndim(x) else x, scope)
            for x, scope in problem.factors
        ]
        graph, options = nfg.NFG.from_factors(factors, sizes=problem.sizes), problem.query_arguments
    z = float(joint.sum())
    assert nfg.log_partition(graph, **options) == pytest.approx(math.log(z) if z else -math.inf)
    if not z:
        return
    query = rng.integers(4)
    if query == 0:
        for name, actual in nfg.marginals(graph, **options).items():
            assert_allclose(actual, problem.compute_marginal(joint, [name]) / z, atol=1e-12)
    elif query == 1:
        best = nfg.best_configuration(graph, **options)
        assert problem.get_weight(best.assignment) == pytest.approx(joint.max())
        assert best.log_weight == pytest.approx(math.log(joint.max()))
    elif query == 2:
        assert problem.get_weight(nfg.sample(graph, 20, seed=0, **options)).all()
    else:
        problem.set_evidence(problem.evidence, {})
        actual = nfg.count_models(graph, problem.evidence, memory=options.get("memory"))
        assert actual == np.count_nonzero(problem.joint)


def test_random_cases_match_brute_force_on_every_backend(monkeypatch):
    pytest.importorskip("torch")
    outcome_counts, run_chunks = Counter(), jobs.SliceJob.run_chunks
    monkeypatch.setattr(
        jobs.SliceJob,
        "run_chunks",
        lambda job: outcome_counts.update(sliced=job.item_count > 1) or run_chunks(job),
    )
    monkeypatch.setattr(jit, "LOAD_SECONDS", math.inf)
    monkeypatch.setattr(sparse_factors, "MAX_EXTRA_ZERO_ENTRIES", -math.inf)
    with ThreadPoolExecutor(2) as pool:
        settings = {
            "numpy": {},
            "numba": {},
            "pool": {"executor": pool},
            "torch": {"device": "cpu"},
        }
        for seed in range(FIRST_SEED, FIRST_SEED + CASE_COUNT):
            rng = np.random.default_rng(seed)
            backend, memory = rng.choice(list(settings)), rng.choice([None, 300, 700])
            monkeypatch.setattr(jit, "_is_active", backend != "numpy")
            try:
                with nfg.resources(**settings[backend]):
                    (check_graph_case if seed % 2 else check_network_case)(rng, memory)
            except nfg.TooLargeError:
                assert memory, seed
                outcome_counts["too_large"] += 1
            except Exception as error:
                error.add_note(f"in case {seed}, with the {backend} back end and memory={memory}")
                raise
    print(dict(outcome_counts))
    assert outcome_counts["sliced"] > CASE_COUNT / 20
    assert outcome_counts["too_large"] < CASE_COUNT / 5
