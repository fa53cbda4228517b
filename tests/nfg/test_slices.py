"""A memory limit changes no answer, and holds."""

import itertools
import math
import subprocess
import sys
import time
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import (
    RandomProblem,
    compute_joint_table,
    contract_by_enumeration,
    generate_arrays,
    generate_shapes,
    list_grid_bonds,
)

import nfg
from nfg import NFG, Polynomial, Scaled, Semiring
from nfg.execution.slicing import jobs
from nfg.runtime import buffer_pool, memory

CLIQUE = list(itertools.combinations(range(7), 2))
SIZES = dict(enumerate([3, 2, 4, 3, 2, 3, 3]))


@pytest.fixture
def slice_counts(monkeypatch):
    """Record the slice count of each job that runs."""
    counts, run = [], jobs.SliceJob.run_chunks
    monkeypatch.setattr(
        jobs.SliceJob, "run_chunks", lambda job: (counts.append(job.item_count), run(job))[1]
    )
    yield counts
    assert max(counts) > 1


def create_clique_factors(create_table):
    return [(create_table([SIZES[x] for x in scope]), scope) for scope in CLIQUE]


def create_grid_factors(side, scale=1.0):
    rng = np.random.default_rng(side)
    return [(np.exp(scale * rng.normal(size=(2, 2))), bond) for bond in list_grid_bonds(side, side)]


@pytest.mark.parametrize("semiring", ["sum-product", "min-sum", "max-sum", "log"])
def test_random_networks_match_brute_force(semiring, slice_counts):
    rng = np.random.default_rng(0)
    for _ in range(60):
        inputs, output, sizes = generate_shapes(rng, 14, 9, size_choices=(1, 2, 3, 3, 4))
        arrays, output = generate_arrays(rng, inputs, sizes), output[:3]
        expected = contract_by_enumeration(
            list(zip(arrays, inputs, strict=True)), sizes, output, semiring
        )
        plan = nfg.plan(inputs, output, sizes, 0, memory=(limit := 8 * expected.size + 700))
        assert plan.peak_memory <= limit
        assert_allclose(plan.contract(arrays, semiring), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128])
@pytest.mark.parametrize("output", [(), (4, 0, 2)])
def test_slices_keep_the_dtype(dtype, output, slice_counts):
    arrays = generate_arrays(np.random.default_rng(1), CLIQUE, SIZES, dtype)
    result = nfg.plan(CLIQUE, output, SIZES, memory=800).contract(arrays)
    assert result.dtype == dtype
    assert_allclose(
        result, contract_by_enumeration([*zip(arrays, CLIQUE, strict=True)], SIZES, output), 1e-4
    )


@pytest.mark.parametrize("output", [(), (1, 3)])
def test_exact_semirings_match_brute_force(output, slice_counts):
    rng, x = np.random.default_rng(2), Polynomial([0, 1])
    small = create_clique_factors(lambda shape: rng.integers(3, size=shape))
    large = create_clique_factors(lambda shape: rng.integers(-(10**6), 10**6, shape).astype(object))
    widest = Semiring("widest", max, min, 0, math.inf)

    def contract_sliced(factors, semiring="sum-product", limit=600):
        job_count = len(slice_counts)
        result = nfg.contract(NFG.from_factors(factors, output), semiring, memory=limit)
        assert len(slice_counts) > job_count
        return np.asarray(result, object if semiring != "min-count" else None).tolist()

    def compute_expected(factors, *semiring):
        return np.asarray(contract_by_enumeration(factors, SIZES, output, *semiring), object)

    assert contract_sliced(large) == compute_expected(large).tolist()
    for modulus, limit in (101, 600), (2**61 - 1, 9000):
        result = contract_sliced(large, Semiring.modulo(modulus), limit)
        assert result == np.asarray(compute_expected(large) % modulus, object).tolist()
    for convert in (lambda t: t * Fraction(1, 3)), (lambda t: x**t):
        factors = [(convert(table.astype(object)), scope) for table, scope in small]
        assert contract_sliced(factors) == compute_expected(factors).tolist()
    assert (
        contract_sliced(small, "boolean", 300) == np.not_equal(compute_expected(small), 0).tolist()
    )

    summed_axes = tuple(axis for axis in SIZES if axis not in output)
    costs = compute_joint_table(small, SIZES, "min-sum")
    optima = nfg.contract(NFG.from_factors(small, output), "min-count", memory=900)
    counts = (costs == costs.min(summed_axes, keepdims=True)).sum(summed_axes)
    assert np.array_equal(
        optima.tolist() if output else optima, np.stack([costs.min(summed_axes), counts], -1)
    )
    capacities = [compute_joint_table([factor], SIZES) for factor in large]
    widths = np.minimum.reduce([abs(table) for table in capacities]).max(summed_axes)
    result = contract_sliced([(abs(table), scope) for table, scope in large], widest, 9000)
    assert result == np.asarray(widths, object).tolist()


@pytest.mark.parametrize("scale", [30, 250])
@pytest.mark.parametrize("output", [(), (0, 2, 5)])
def test_slices_with_different_exponents_add_correctly(scale, output, slice_counts):
    rng = np.random.default_rng(3)
    logs = create_clique_factors(lambda shape: 40 + scale * rng.uniform(-1, 1, shape))
    graph = NFG.from_factors([(np.exp(table), scope) for table, scope in logs], output)
    for semiring, logarithmic in ("sum-product", "log"), ("max-product", "max-sum"):
        result = nfg.contract(graph, semiring, memory=1200)
        assert isinstance(result, Scaled)
        assert_allclose(
            result.log_abs(), contract_by_enumeration(logs, SIZES, output, logarithmic), 1e-13
        )
    joint = compute_joint_table(logs, SIZES, "log")
    joint = np.exp(joint - np.logaddexp.reduce(joint, None))
    for name, result in nfg.marginals(graph, memory=800).items():
        assert_allclose(result, joint.sum(tuple(SIZES.keys() - {name})), 1e-9, 1e-300)
    samples = nfg.sample(graph, 20, seed=0, memory=800)
    assert joint[tuple(samples[name] for name in SIZES)].min() > 1e-4


def test_result_may_take_nearly_all_of_the_limit(slice_counts):
    a = np.random.default_rng(4).random((6, 40, 40))
    result = nfg.einsum("ab,ac,ad,bc,bd,cd->abd", *a, memory=1.2 * 8 * 40**3)
    assert_allclose(result, np.einsum("ab,ac,ad,bc,bd,cd->abd", *a))
    with pytest.raises(nfg.TooLargeError, match="the result alone needs 512 kB"):
        nfg.einsum("ab,ac,ad,bc,bd,cd->abd", *a, memory="500kB")


def test_half_edges_joined_by_an_equality_give_a_diagonal(slice_counts):
    factors = create_clique_factors(lambda shape: np.random.default_rng(5).random(shape))
    graph = NFG.from_factors([*factors, (nfg.Equality(4), (2, "copy"))], [2, 0, "copy"])
    expected = contract_by_enumeration(factors, SIZES, (2, 0))[:, :, None] * np.eye(4)[:, None]
    assert_allclose(nfg.contract(graph, memory=600), expected)


@pytest.mark.parametrize("entries", ["weights", "costs"])
def test_every_query_matches_joint_table(entries, slice_counts):
    rng = np.random.default_rng(6)
    for _ in range(12):
        problem = RandomProblem(rng, entries, has_likelihoods=True)
        pairs = [*itertools.combinations(problem.sizes, 2)]
        couplings = [(rng.uniform(0.5, 2, [*map(problem.sizes.get, x)]), x) for x in pairs]
        problem.tables += couplings
        problem.set_evidence(problem.evidence, problem.query_arguments["likelihoods"])
        stored = [(-np.log(t) if entries == "costs" else t, scope) for t, scope in couplings]
        graph = NFG.from_factors(problem.graph.factors + stored, entries=entries)
        arguments, z = problem.query_arguments | {"memory": 400}, problem.joint.sum()
        if not z:
            for query in nfg.marginals, nfg.sample, nfg.best_configuration:
                with pytest.raises(nfg.ImpossibleEvidenceError):
                    query(graph, **arguments)
            continue
        joint = problem.joint / z
        assert nfg.log_partition(graph, **arguments) == pytest.approx(math.log(z))
        assert nfg.entropy(graph, **arguments) == pytest.approx(-np.log(joint**joint).sum())
        for name, result in nfg.marginals(graph, **arguments).items():
            assert_allclose(result, problem.compute_marginal(joint, [name]), atol=1e-14)
        result = zip(
            nfg.factor_marginals(graph, **arguments), nfg.gradient(graph, **arguments), strict=True
        )
        for index, ((_, scope), (marginal, gradient)) in enumerate(
            zip(problem.tables, result, strict=True)
        ):
            if marginal is not None:
                assert_allclose(marginal, problem.compute_marginal(joint, scope), atol=1e-14)
            if gradient is not None and entries == "weights":
                assert_allclose(
                    gradient,
                    problem.compute_marginal(problem.compute_joint_without(index) / z, scope),
                )
        largest_weights = np.sort(problem.joint[problem.joint > 0])[::-1][:9]
        best = nfg.best_configurations(graph, 9, **arguments)
        assert len({tuple(x.assignment.values()) for x in best}) == len(largest_weights)
        best.insert(0, nfg.best_configuration(graph, **arguments))
        assert_allclose(
            [problem.get_weight(x.assignment) for x in best], [largest_weights[0], *largest_weights]
        )
        assert_allclose([x.weight for x in best], [largest_weights[0], *largest_weights])


def test_samples_follow_the_distribution(slice_counts):
    factors = create_clique_factors(
        lambda shape: np.random.default_rng(sum(shape)).uniform(0.6, 1.6, shape)
    )
    joint, graph = compute_joint_table(factors, SIZES), NFG.from_factors(factors)
    samples = nfg.sample(graph, 200_000, seed=1, memory=200)
    counts = np.zeros(joint.shape)
    np.add.at(counts, tuple(samples[name] for name in SIZES), 1)
    expected = 200_000 * joint / joint.sum()
    assert (
        abs(((counts - expected) ** 2 / expected).sum() - joint.size) < 5 * (2 * joint.size) ** 0.5
    )
    repeated = nfg.sample(graph, 200_000, seed=1, memory=200)
    assert all(np.array_equal(samples[name], repeated[name]) for name in SIZES)


def test_batches_counts_and_marginal_map_match_joint_table(slice_counts):
    factors = create_clique_factors(
        lambda shape: np.random.default_rng(shape).integers(4, size=shape) + 1
    )
    joint, graph = compute_joint_table(factors, SIZES), NFG.from_factors(factors)
    rows = nfg.log_partition(graph, {1: [0, 1, -1, 1, 0]}, memory=300)
    weights = joint.sum((0, 2, 3, 4, 5, 6), float)
    assert_allclose(np.exp(rows), [*weights, weights.sum(), *weights[::-1]])
    assert nfg.count_models(graph, memory=300) == joint.size
    best = nfg.best_configuration(graph, over=[0, 1], memory=400)
    assert best.weight == pytest.approx(joint.sum((2, 3, 4, 5, 6), float).max())


def test_a_plan_reports_its_slices_and_keeps_a_given_order():
    cotengra = pytest.importorskip("cotengra")
    inputs = [tuple(f"{r},{c}" for r, c in bond) for bond in list_grid_bonds(12, 12)]
    problem = inputs, (), {site: 2 for bond in inputs for site in bond}
    unsliced = nfg.plan(*problem, minimize="flops")
    assert (unsliced.slices, unsliced.sliced_labels) == (1, ())
    for optimize in "auto", unsliced:
        plan = nfg.plan(
            *problem, minimize="flops", optimize=optimize, memory=unsliced.peak_memory / 8
        )
        assert plan.slices == 2 ** len(plan.sliced_labels) > 1
        assert plan.peak_memory <= unsliced.peak_memory / 8
        tree = cotengra.ContractionTree.from_path(*problem, path=plan.path)
        for label in plan.sliced_labels:
            tree.remove_ind_(label)
        assert (tree.contraction_cost(), tree.max_size()) == (plan.operations, plan.largest_tensor)
    assert tree.unslice_all().contraction_cost() == unsliced.operations


def test_reannealing_is_cheaper_than_slicing_a_fixed_order():
    problem = list_grid_bonds(30, 30), (), dict.fromkeys(itertools.product(range(30), repeat=2), 2)
    unsliced = nfg.plan(*problem, seconds=0.1)
    fixed_order = nfg.plan(*problem, optimize=unsliced, memory=2**24)
    assert nfg.plan(*problem, seconds=0.5, memory=2**24).operations < fixed_order.operations / 2


def test_invariant_steps_are_computed_once(monkeypatch):
    from nfg.backends.cpu.runner import CpuRun

    steps, compute = [], CpuRun.compute_steps
    chain = [([[0.9, 0.1], [0.2, 0.8]], (-link, -link - 1)) for link in range(1, 3000)]
    factors = create_clique_factors(np.ones)

    def count_steps(run, start=0, stop=None):
        steps.append((stop or len(run._executable.program.steps)) - start)
        return compute(run, start, stop)

    monkeypatch.setattr(CpuRun, "compute_steps", count_steps)
    z = nfg.contract(NFG.from_factors(factors + chain), memory=2000)
    assert z == pytest.approx(2 * math.prod(SIZES.values()))
    assert len(steps) > 3
    assert sum(steps) < 4000


@pytest.mark.parametrize(
    "query",
    [
        nfg.log_partition,
        nfg.marginals,
        nfg.best_configuration,
        lambda graph, memory: nfg.sample(graph, 3, memory=memory),
        lambda graph, memory: nfg.contract(
            graph.with_values(graph.tables.values * 1j), memory=memory
        ),
    ],
)
def test_peak_allocation_is_within_the_limit(query, slice_counts):
    graph = NFG.from_factors(create_grid_factors(21))
    for limit in 5000, None:  # Compiling is not counted.
        query(NFG.from_factors(create_grid_factors(10)), memory=limit)
    buffer_pool.clear_pool()
    tracemalloc.start()
    query(graph, memory="12MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 3e6 < peak < 1.2 * 12e6


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_peak_resident_memory_is_within_the_limit():
    program = """
import re, numpy as np, nfg
def read_status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
def build_ising(n):
    bonds = [((r, c), x) for r in range(n) for c in range(n) for x in ((r + 1, c), (r, c + 1))]
    return nfg.NFG.from_factors(([[2.0, 1], [1, 2]], x) for x in bonds if n not in x[1])
nfg.log_partition(build_ising(19), memory="2MB")
before = read_status("VmRSS")
nfg.log_partition(build_ising(24), memory="50MB")
print(read_status("VmHWM") - before)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert int(result.stdout) < 1.2 * 50e6


def test_default_limit_is_a_fraction_of_free_container_memory(tmp_path, monkeypatch, slice_counts):
    files = {
        "membership": "4:cpu:/other\n0::/pod/job",
        "pod/memory.max": "100000000",
        "pod/memory.current": "95000000",
        "pod/memory.stat": "anon 90000000\ninactive_file 5000000\n",
        "pod/job/memory.max": "max",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    graph = NFG.from_factors(create_grid_factors(21))
    expected = nfg.log_partition(graph)
    assert not slice_counts
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_MOUNT_ROOT", tmp_path)
    monkeypatch.setattr(memory, "NEGLIGIBLE_BYTES", 1000)
    assert memory.compute_memory_budget(1e9, None) == 8e6
    assert nfg.log_partition(graph) == pytest.approx(expected, 1e-13)


def test_long_job_raises_too_large_error_with_the_prediction():
    graph = NFG.from_factors(create_grid_factors(14))
    message = r"predicted to take [\d.e-]+ s, and the time limit is 1e-06 s.*belief_propagation$"
    for query, limit in itertools.product(
        [nfg.contract, nfg.marginals, nfg.sample], [None, "20kB"]
    ):
        with nfg.resources(time_limit=1e-6), pytest.raises(nfg.TooLargeError, match=message):
            query(graph, memory=limit)
    with nfg.resources(time_limit="0.05s"):
        nfg.log_partition(graph, {(0, 0): 1})
        with pytest.raises(nfg.TooLargeError, match="predicted"):
            nfg.log_partition(graph, {(0, 0): np.zeros(10**5, int)})


def test_search_is_brief_for_a_batch_over_the_time_limit(monkeypatch):
    budgets = []
    monkeypatch.setattr(
        "nfg.planning.search.OrderSearch.run_annealing_round",
        lambda x, _: budgets.append(x.remaining_seconds),
    )
    with nfg.resources(time_limit=5), pytest.raises(nfg.TooLargeError, match="predicted"):
        nfg.log_partition(NFG.from_factors(create_grid_factors(18)), {(0, 0): np.zeros(10**6, int)})
    assert 0 < max(budgets) <= 2


def test_the_time_limit_can_be_raised(monkeypatch):
    monkeypatch.setattr("nfg.runtime.settings.DEFAULT_SLICED_TIME_LIMIT", 1e-6)
    graph = NFG.from_factors(create_grid_factors(12))
    with pytest.raises(nfg.TooLargeError, match="the limit is 10 kB; sliced to fit, it is"):
        nfg.log_partition(graph, memory="10kB")
    with nfg.resources(time_limit="inf"):
        assert nfg.log_partition(graph, memory="10kB") == pytest.approx(nfg.log_partition(graph))


def test_billions_of_slices_take_no_memory(monkeypatch):
    problem = list_grid_bonds(30, 30), (), dict.fromkeys(itertools.product(range(30), repeat=2), 2)
    plan, deadline = nfg.plan(*problem, seconds=0.2, memory="1MB"), time.monotonic() + 0.3
    assert plan.slices > 1e9

    def raise_after_deadline(*_):
        if time.monotonic() > deadline:
            raise KeyboardInterrupt

    monkeypatch.setattr(
        "nfg.execution.slicing.slices.Slicing.slice_tables",
        lambda _, x, index: raise_after_deadline() or x,
    )
    with nfg.resources(time_limit="inf"), pytest.raises(KeyboardInterrupt):
        plan.contract([np.ones((2, 2))] * len(problem[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_limit": "soon"}, "cannot read 'soon' as a time"),
        ({"time_limit": -1}, "as a time"),
        ({"time_limit": math.nan}, "as a time"),
        ({"workers": 0}, "positive integer"),
        ({"executor": 3}, "executor must be"),
        ({"checkpoint": 3}, "path of a file"),
    ],
)
def test_resources_raises_input_error_for_invalid_options(options, message):
    with pytest.raises(nfg.InputError, match=message), nfg.resources(**options):
        pass
