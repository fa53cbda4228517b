"""Tables of PyTorch and JAX, and the path that a GPU takes, on the CPU."""

import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from oracles import (
    RandomProblem,
    contract_by_enumeration,
    generate_arrays,
    generate_shapes,
    list_grid_bonds,
)

import nfg
from bridges.cli import main
from nfg import NFG, Scaled
from nfg.backends.array_api import compiler, views
from nfg.backends.array_api.backend import ArrayBackend
from nfg.backends.array_api.formats import EntryScaledFormat
from nfg.execution.slicing.slices import Slicing
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.semirings import LOG, SEMIRINGS

jax.config.update("jax_enable_x64", True)
TORCH_NAMESPACE = type(ArrayNamespace.from_device("cpu"))
CONVERT = {"torch": torch.tensor, "jax": jax.numpy.asarray}


@pytest.fixture(params=CONVERT)
def convert(request):
    return CONVERT[request.param]


@pytest.mark.parametrize("name", ["sum-product", "max-product", "log", "min-sum", "max-sum"])
def test_namespace_operations_match_numpy(name, convert):
    semiring, (x, y) = SEMIRINGS[name], np.random.default_rng(0).random((2, 3, 4))
    x[1] = semiring.zero
    namespace = ArrayNamespace.from_arrays([1.0, x, original := convert(x)])
    converted = namespace.convert_array(y)
    for result, expected in [
        (namespace.add_arrays(semiring, original, converted), semiring.add(x, y)),
        (namespace.multiply_arrays(semiring, original, converted), semiring.multiply(x, y)),
        (namespace.reduce_axis(semiring, original, 1), semiring.add.reduce(x, 1)),
    ]:
        assert namespace.is_own_array(result)
        assert_allclose(namespace.to_numpy(result), expected)


def test_sum_of_impossible_terms_has_no_nan_gradient():
    logs = torch.tensor([[-np.inf, -np.inf], [0.0, -np.inf]], requires_grad=True)
    namespace = ArrayNamespace.from_arrays([logs])
    namespace.reduce_axis(LOG, namespace.reduce_axis(LOG, logs, 1), 0).backward()
    assert logs.grad.tolist() == [[0, 0], [1, 0]]


def test_mixed_libraries_or_unknown_device_raise_input_error():
    assert ArrayNamespace.from_arrays([[1], np.ones(2), 3]) is NUMPY
    with pytest.raises(nfg.InputError, match="in jax and in torch on cpu"):
        ArrayNamespace.from_arrays([torch.ones(2), jax.numpy.ones(2)])
    with pytest.raises(nfg.InputError, match="cannot use the device 'abacus'"):
        ArrayNamespace.from_device("abacus")


CLIQUE = list(itertools.combinations(range(6), 2))
SIZES = dict(enumerate([3, 2, 4, 3, 2, 3]))
RING = [(i, (i + 1) % 400) for i in range(400)]
SKEWED_VECTORS = [[1, 1e-3]] * 120 + [[1e-3, 1]] * 121


@pytest.fixture
def computed_slices(monkeypatch):
    """Record the indices of the slices that are computed."""
    slice_indices, compute_offsets = [], Slicing.compute_offsets
    monkeypatch.setattr(
        Slicing, "compute_offsets", lambda *x: slice_indices.append(x[-1]) or compute_offsets(*x)
    )
    yield slice_indices
    assert max(slice_indices) > 0


def create_parameters(tables, dtype=torch.float64):
    return [torch.tensor(table, dtype=dtype, requires_grad=True) for table in tables]


def convert_to_torch(graph):
    """Return `graph` with PyTorch tables that require gradients, and those tables."""
    factors = [
        (create_parameters([x])[0] if isinstance(x, np.ndarray) else x, y) for x, y in graph.factors
    ]
    sizes = dict(zip(graph.variables, graph.sizes.tolist(), strict=True))
    torch_graph = NFG.from_factors(factors, graph.external, sizes=sizes, entries=graph.entries)
    return torch_graph, [table for table, _ in factors]


@pytest.mark.parametrize("semiring", ["sum-product", "min-sum", "max-sum", "log"])
def test_random_networks_match_brute_force(semiring, convert, monkeypatch):
    monkeypatch.setattr(compiler, "CHUNK_ENTRIES", 4)
    rng = np.random.default_rng(0)
    for _ in range(60 if convert is torch.tensor else 2):  # JAX compiles for each new shape.
        inputs, output, sizes = generate_shapes(rng, 7)
        arrays = generate_arrays(rng, inputs, sizes)
        mixed = [convert(x) if index % 3 != 1 else x for index, x in enumerate(arrays)]
        result = nfg.plan(inputs, output, sizes, 0).contract(mixed, semiring)
        assert type(result) is type(mixed[0])
        assert_allclose(
            result,
            contract_by_enumeration([*zip(arrays, inputs, strict=True)], sizes, output, semiring),
        )


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128])
def test_einsum_keeps_the_precision(dtype):
    a, b = generate_arrays(
        np.random.default_rng(1), ["ijk", "kl"], dict.fromkeys("ijkl", 40), dtype
    )
    result = nfg.einsum("...k,lk", torch.tensor(a), torch.tensor(b).T)
    assert result.numpy().dtype == dtype
    assert_allclose(result, a @ b, 1e-4)


def test_result_is_right_with_more_axes_than_a_gpu_allows(monkeypatch):
    monkeypatch.setattr(views, "MAX_DEVICE_AXES", 4)
    a, b = np.random.default_rng(2).random((2, *[2] * 9))
    for semiring in "sum-product", "min-sum":
        operands = "abcdefghi,ixgyeczwa->wbdxfhycz", a, b
        expected = nfg.einsum(*operands, semiring=semiring)
        result = nfg.einsum(operands[0], *map(torch.tensor, (a, b)), semiring=semiring)
        assert_allclose(result, expected)


@pytest.mark.parametrize("entries", ["weights", "log-weights", "costs"])
def test_autograd_matches_nfg_gradient(entries):
    rng, checked_count = np.random.default_rng(3), 0
    for _ in range(40):
        problem = RandomProblem(rng, entries)
        graph, tables = convert_to_torch(problem.graph)
        if graph.foreign is None:
            continue
        for semiring in "sum-product", "max-product", "min-sum", "log":
            if entries != "weights" or semiring != "log" or problem.joint.any():
                result = nfg.contract(graph, semiring, **problem.query_arguments).detach()
                assert_allclose(
                    result,
                    nfg.contract(problem.graph, semiring, **problem.query_arguments),
                    1e-12,
                    1e-14,
                )
        log_z = nfg.log_partition(graph, **problem.query_arguments)
        if not problem.joint.any():
            assert log_z == -np.inf
            continue
        assert log_z.item() == pytest.approx(np.log(problem.joint.sum()))
        log_z.backward()
        for table, gradient in zip(
            tables, nfg.gradient(graph, **problem.query_arguments), strict=True
        ):
            if gradient is not None:
                assert_allclose(table.grad, gradient, atol=1e-12)
                checked_count += 1
    assert checked_count > 30


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_jax_differentiates_and_compiles(wrap):
    tables = np.array([[[1e200, 0], [2e200, 3e200]], [[1, -2], [4, 8]], [[0, 1e150], [5e150, 0]]])

    def build_graph(tables):
        return NFG.from_factors(zip(tables, ["ab", "bc", "ca"], strict=True))

    log_z, gradient = wrap(jax.value_and_grad(lambda x: nfg.log_partition(build_graph(x))))(tables)
    assert log_z == pytest.approx(nfg.log_partition(build_graph(tables)))
    assert_allclose(gradient, nfg.gradient(build_graph(tables)))


def test_jax_raises_when_a_compiled_program_runs():
    def compile_query(query):
        return jax.jit(lambda x: query(NFG.from_factors([(x, "a"), (x, "a"), (x, "a")])))

    assert compile_query(nfg.contract)(np.array([1.0, 2.0])) == pytest.approx(9)
    for query, table, message in [
        (nfg.contract, [1e200, 1], "outside the range"),
        (nfg.log_partition, [-2.0, 1], "no real logarithm"),
        (nfg.log_partition, [np.nan, 1], "not in the sum-product"),
    ]:
        with pytest.raises(Exception, match=message):
            compile_query(query)(np.array(table)).block_until_ready()
    with pytest.raises(nfg.InputError, match="JAX can trace only"):
        compile_query(nfg.marginals)(np.ones(2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_log_partition_and_gradient_survive_overflow(dtype):
    [table] = create_parameters([[[10.0, 1], [1, 10]]], dtype)
    log_z = nfg.log_partition(ring := NFG.from_factors((table, bond) for bond in RING))
    assert (log_z.dtype, log_z.item()) == (dtype, pytest.approx(959.1581091193))
    assert_allclose(torch.autograd.grad(log_z, table)[0], np.full((2, 2), 200 / 11), 1e-4)
    with pytest.raises(nfg.RangeError, match="use log_partition"):
        nfg.contract(ring)
    with torch.no_grad():
        assert nfg.contract(ring).log_abs() == pytest.approx(959.1581091193)
        z = nfg.contract(NFG.from_factors((table, bond) for bond in RING[:50]))
    assert (z.dtype, z.item()) == (torch.float64, pytest.approx(2 * 11.0**50, 1e-5))


def test_log_partition_survives_underflow_inside_one_tensor():
    tables = create_parameters([*SKEWED_VECTORS, [1.0, 1.0]])
    graph = NFG.from_factors((x, "a") for x in tables)
    order = [(0, 1), *((0, index) for index in range(240, 0, -1))]
    log_z = nfg.log_partition(nfg.prepare(graph, optimize=order))
    assert log_z.item() == pytest.approx(-828.9296339775, 1e-12)
    assert_allclose(torch.autograd.grad(log_z, tables[-1])[0], [1 / 1001, 1000 / 1001])
    logs = torch.tensor([[0, -2000], [-np.inf, -np.inf]], dtype=torch.float64)
    result = nfg.einsum("ij,j->i", logs, [-2000, 0], semiring="log")
    assert_allclose(result, [-1999.3068528194, -np.inf])


def test_gradient_by_batched_likelihoods_gives_marginals(monkeypatch):
    monkeypatch.setattr("nfg.lowering.batch.BATCH_WIDTHS", (16,))
    rng = np.random.default_rng(4)
    graph = NFG.from_factors(zip(generate_arrays(rng, CLIQUE, SIZES), CLIQUE, strict=True))
    evidence, weights = (
        {0: rng.integers(-1, 3, 40), 1: rng.integers(2, size=40)},
        rng.random((40, 4)),
    )
    [parameters] = create_parameters([weights])
    result = nfg.log_partition(
        graph, evidence | {0: torch.tensor(evidence[0])}, likelihoods={2: parameters}
    )
    assert_allclose(result.detach(), nfg.log_partition(graph, evidence, likelihoods={2: weights}))
    result.sum().backward()
    marginal = nfg.marginals(graph, evidence, likelihoods={2: weights})[2]
    assert_allclose(parameters.grad * torch.tensor(weights), marginal)


def test_one_array_of_likelihoods_is_differentiable():
    graph = NFG.from_factors([([[1, 2], [3, 4]], "ab")])
    [weights] = create_parameters([[[[1, 0], [1, 1]], [[1, 1], [0, 2]]]])
    z = nfg.contract(graph, likelihoods=weights)
    z.sum().backward()
    assert (z.tolist(), weights.grad[0].tolist()) == ([3, 12], [[3, 7], [1, 2]])


def test_gradients_flow_through_joins_boxes_and_sums():
    [table] = create_parameters([[[1.0, 2], [3, 4]]])
    a = NFG.from_factors([(table, "ij")], "ij")
    square = nfg.diagrams.box(a("i", "k") * a("k", "j"))
    z = nfg.contract((2 * square("i", "j") - a("j", "i")) * square("j", "i"))
    expected = torch.trace((2 * table @ table - table.T) @ table @ table)
    assert z.item() == expected.item()
    assert_allclose(*(torch.autograd.grad(x, table)[0] for x in (z, expected)))
    copied = nfg.contract(NFG.from_factors([(table, "ij"), (nfg.Equality(2), "jk")], "jik"))
    assert_allclose(copied.detach(), np.einsum("ij,jk->jik", table.detach(), np.eye(2)))


@pytest.mark.parametrize("output", [(), (4, 0, 2)])
@pytest.mark.parametrize("scale", [1, 200])
def test_sliced_gradient_matches_unsliced(output, scale, computed_slices):
    logs = [scale * (x - 0.7) for x in generate_arrays(np.random.default_rng(5), CLIQUE, SIZES)]
    for entries, tables in ("weights", map(np.exp, logs)), ("costs", logs):
        original = NFG.from_factors(zip(tables, CLIQUE, strict=True), output, entries=entries)
        graph, tables = convert_to_torch(original)
        nfg.log_partition(graph, memory="20kB").backward()
        for table, gradient in zip(tables, nfg.gradient(original), strict=True):
            assert_allclose(table.grad, gradient, 1e-9, 1e-150)
        with torch.no_grad():
            for semiring in "sum-product", "min-sum":
                result = nfg.contract(graph, semiring, memory="2kB")
                expected = nfg.contract(original, semiring)
                assert_allclose(Scaled.of(result).log_abs(), Scaled.of(expected).log_abs())


def test_jax_differentiates_slices(computed_slices, monkeypatch):
    monkeypatch.setattr(EntryScaledFormat, "memory_factor", 1)  # So that a few slices are enough.

    def build_graph(table):
        return NFG.from_factors([(table, "abc"), (table, "abd"), (table, "acd")])

    table = np.random.default_rng(5).random((2, 2, 2))
    gradient = jax.grad(lambda x: nfg.log_partition(build_graph(x), memory=300))(table)
    assert_allclose(gradient, sum(nfg.gradient(build_graph(table))))


def test_a_sliced_gradient_keeps_one_slice_at_a_time(computed_slices):
    graph, _ = convert_to_torch(
        NFG.from_factors((np.eye(2) + 1, bond) for bond in list_grid_bonds(7, 7))
    )
    saved_bytes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved_bytes.append(x.nbytes) or x, lambda x: x
    ):
        nfg.log_partition(graph)
        unsliced_bytes, saved_bytes[:] = sum(saved_bytes), []
        nfg.log_partition(graph, memory="25kB")
    assert len(computed_slices) > 1
    assert 0 < sum(saved_bytes) < unsliced_bytes / 2


def test_errors_name_the_invalid_entry(convert):
    with pytest.raises(nfg.InputError, match="entry 1 of operand 1 is inf"):
        nfg.einsum("i,i", convert([1.0, 2]), convert([1, np.inf]))
    with pytest.raises(nfg.InputError, match=r"entry 0 of factor 1 on \('a',\) is nan"):
        NFG.from_factors([(convert([1.0]), "a"), (convert([np.nan]), "a")])
    with pytest.raises(nfg.UndefinedError, match="no real logarithm"):
        nfg.log_partition(NFG.from_factors([(convert([1.0, -2]), "a")]))
    with pytest.raises(nfg.RangeError, match="overflows"):
        nfg.einsum("i,i", *[convert(np.array([1e308]))] * 2, semiring="min-sum")


@pytest.mark.parametrize(
    "query",
    [
        lambda x: nfg.einsum("i,i", x, [1.0, 2.0]),
        lambda x: nfg.log_partition(NFG.from_factors([(x, "a")])),
        lambda x: nfg.log_partition(NFG.from_factors([([1.0, 2.0], "a")]), likelihoods={"a": x}),
    ],
    ids=["operand", "table", "likelihood"],
)
def test_unreadable_tensors_raise_input_error(query):
    [vector] = create_parameters([[1.0, 3.0]])
    for call, advice in [
        (lambda: torch.func.grad(query)(vector), "use torch.autograd"),
        (lambda: torch.func.vmap(query)(torch.ones(3, 2)), "instead of vmap"),
        (lambda: query(vector.to_sparse()), "to_dense"),
        (lambda: query(vector.to("meta")), "has no values"),
        (lambda: query([vector[0], 1.0]), "torch.stack"),
    ]:
        with pytest.raises(nfg.InputError, match=advice):
            call()


def test_missing_library_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(nfg.MissingExtraError, match="pip install torch"):
        ArrayNamespace.from_device("cpu")


def test_integers_and_other_queries_are_answered_on_the_host(convert):
    assert nfg.einsum("i,i,i", *[convert([2**40, 1])] * 3) == 2**120 + 1
    assert nfg.einsum("i,i", convert([True, False]), [True, True]) is np.True_
    graph = NFG.from_factors([(convert([1.0, 3.0]), "a")])
    assert nfg.marginals(graph)["a"].tolist() == [0.25, 0.75]
    assert nfg.best_configuration(graph).assignment == {"a": 1}


@pytest.mark.parametrize("semiring", ["sum-product", "min-sum", "log"])
@pytest.mark.parametrize("scale", [1, 300])
def test_device_contracts_numpy_tables(semiring, scale, computed_slices, tmp_path):
    tables = [
        np.exp(scale * (x - 0.7)) for x in generate_arrays(np.random.default_rng(6), CLIQUE, SIZES)
    ]
    graph = NFG.from_factors(zip(tables, CLIQUE, strict=True), (3, 1))
    expected = nfg.contract(graph, semiring)
    with ThreadPoolExecutor(2) as pool:
        for memory, options in (
            (None, {}),
            (1500, {}),
            (3000, {"executor": pool, "checkpoint": tmp_path / "c"}),
        ):
            with nfg.resources(device="cpu", **options):
                result = nfg.contract(graph, semiring, memory=memory)
            assert type(result) is type(expected)
            assert_allclose(Scaled.of(result).log_abs(), Scaled.of(expected).log_abs())


def test_a_gpu_sets_the_default_limit_and_counts_stay_exact(computed_slices, monkeypatch):
    monkeypatch.setattr(TORCH_NAMESPACE, "get_free_bytes", lambda _: 4000)
    graph = NFG.from_factors(([[1, 1], [1, 0]], bond) for bond in list_grid_bonds(7, 7))
    with nfg.resources(device="cpu"):
        assert nfg.contract(graph) == 1280128950  # OEIS A006506


def test_the_command_line_takes_a_device(capsys, monkeypatch):
    runs, run = [], ArrayBackend.start_run
    monkeypatch.setattr(
        ArrayBackend, "start_run", lambda *x: runs.append(str(x[0].namespace)) or run(*x)
    )
    result = []
    for options in [], ["--device", "cpu"]:
        assert main(["contract", "example:ising", "--json", *options]) == 0
        result.append(json.loads(capsys.readouterr().out)["log10_z"])
    assert (runs, result[0]) == (["torch on cpu"], pytest.approx(result[1]))
    assert main(["contract", "example:ising", "--device", "cuda:99"]) == 1
    assert "cannot use the device 'cuda:99'" in capsys.readouterr().err


def test_commands_use_the_device_or_raise(tmp_path, capsys, monkeypatch):
    uses, array = [], TORCH_NAMESPACE.convert_array
    monkeypatch.setattr(
        TORCH_NAMESPACE, "convert_array", lambda *x: uses.append(x[0].name) or array(*x)
    )
    graph, circuit, rows = "example:garden", str(tmp_path / "c.jpc"), str(tmp_path / "rows.csv")
    assert not main(["convert", "example:ising", circuit])
    (tmp_path / "rows.csv").write_text("1,2\n0,1\n")
    for arguments in [
        ["likelihood", "example:ising", rows, "--header"],
        ["likelihood", circuit, rows, "--header"],
        ["contract", circuit],
        ["marginals", circuit],
    ]:
        uses.clear()
        assert (main([*arguments, "--device=cpu"]), "torch" in uses) == (0, True)
    for arguments in [
        *(
            [name, model]
            for name in ("map", "sample", "count", "plan")
            for model in (graph, circuit)
        ),
        ["marginals", graph],
        ["contract", graph, "--method=bp"],
        ["contract", graph, "--method=compressed"],
    ]:
        assert main([*arguments, "--device=cpu"]) == 1
        assert "error: --device " in capsys.readouterr().err


KERNEL = """
import sys, numpy as np, torch, nfg
from nfg.backends.array_api import formats, views
from nfg.backends.cuda import kernels
from nfg.numeric.array_namespace import ArrayNamespace
from oracles import contract_by_enumeration, generate_arrays, generate_shapes

device, launches, launch = sys.argv[1], [], kernels.launch_kernel
kernels.launch_kernel = lambda *x: launches.append(x[2].is_grouped) or launch(*x)
formats.MIN_KERNEL_ENTRIES, views.MAX_DEVICE_AXES = 2, 3
kernels.BLOCK_THREADS, kernels.THREAD_ROWS = 3, 2
if device == "cpu":
    kernels.ROW_BLOCK_RANGE = 1, 2
    type(ArrayNamespace.from_device("cpu")).get_cuda_stream = lambda self: (0, 0)
rng = np.random.default_rng(0)
for semiring in ["sum-product", "min-sum", "max-sum"] * 4:
    inputs, output, sizes = generate_shapes(rng, 6, max_entry_count=100)
    dtype = rng.choice(["f", "d", "D"][: 3 if semiring == "sum-product" else 2])
    arrays = generate_arrays(rng, inputs, sizes, dtype)
    expected = contract_by_enumeration([*zip(arrays, inputs)], sizes, output, semiring)
    plan = nfg.plan(inputs, output, sizes, 0, optimize="greedy")
    result = plan.contract([torch.tensor(x, device=device) for x in arrays], semiring)
    np.testing.assert_allclose(result.cpu(), expected, 1e-5)
assert len(launches) > 12 and any(launches), launches
"""


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_cuda_kernel_matches_brute_force(device):
    """On the CPU, Numba's simulator runs it."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    variables = {
        "NUMBA_ENABLE_CUDASIM": str(int(device == "cpu")),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", KERNEL, device], env=os.environ | variables, check=True)
