"""Contractions on a CUDA device agree with those on the CPU. Skipped without one."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import contract_by_enumeration, generate_arrays, generate_shapes, list_grid_bonds

import bridges
import circuits
import nfg
from bridges.cli import main
from nfg.diagrams import close

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["torch", "cupy", "jax"])
def to_device(request):
    library = pytest.importorskip(request.param)
    if request.param == "jax":
        with library.enable_x64():
            yield library.numpy.asarray
    else:
        yield library.asarray if request.param == "cupy" else lambda x: torch.tensor(x).cuda()


def to_host(array):
    return np.array(array.tolist())


def build_grid(side, convert=np.asarray, dtype=np.float64, scale=1.0):
    rng = np.random.default_rng(side)
    tables = (np.exp(scale * rng.normal(size=(2, 2))).astype(dtype) for _ in itertools.count())
    return nfg.NFG.from_factors(
        (convert(next(tables)), bond) for bond in list_grid_bonds(side, side)
    )


@pytest.mark.parametrize("semiring", ["sum-product", "log", "min-sum", "max-sum"])
def test_random_networks_match_brute_force(semiring, to_device):
    rng = np.random.default_rng(0)
    for _ in range(8):
        inputs, output, sizes = generate_shapes(rng)
        arrays = generate_arrays(rng, inputs, sizes)
        graph = nfg.NFG.from_factors(zip(map(to_device, arrays), inputs, strict=True), output)
        expected = contract_by_enumeration(
            [*zip(arrays, inputs, strict=True)], sizes, output, semiring
        )
        assert_allclose(to_host(nfg.contract(graph, semiring)), expected, rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_large_steps_match_the_cpu(library, dtype):
    convert = pytest.importorskip(library).asarray
    convert = convert if library == "cupy" else lambda x: torch.tensor(x).cuda()
    result = nfg.log_partition(build_grid(19, convert, dtype))
    tolerance = 1e-5 if dtype is np.float32 else 1e-11
    assert result.item() == pytest.approx(nfg.log_partition(build_grid(19)), rel=tolerance)


@pytest.mark.parametrize("memory", [None, "1MB"])
@pytest.mark.parametrize("scale", [1, 200])
def test_device_contracts_numpy_tables(memory, scale):
    graph = build_grid(16, scale=scale)
    expected = nfg.log_partition(graph), nfg.contract(graph, "min-sum")
    with nfg.resources(device="cuda"):
        result = nfg.log_partition(graph, memory=memory), nfg.contract(graph, "min-sum")
    assert result == pytest.approx(expected, rel=1e-11)


def test_a_side_stream_gives_the_same_result():
    with torch.cuda.stream(torch.cuda.Stream()):
        result = nfg.log_partition(build_grid(19, lambda x: torch.tensor(x).cuda())).item()
    assert result == pytest.approx(nfg.log_partition(build_grid(19)), rel=1e-11)


def test_autograd_matches_gradient():
    host = build_grid(8)
    tables = [torch.tensor(table, device="cuda", requires_grad=True) for table, _ in host.factors]
    nfg.log_partition(
        nfg.NFG.from_factors(zip(tables, list_grid_bonds(8, 8), strict=True))
    ).backward()
    assert_allclose([to_host(table.grad) for table in tables], nfg.gradient(host), rtol=1e-9)


def test_entries_convert_on_the_device(to_device):
    graph = nfg.NFG.from_factors([(to_device(np.log([2.0, 3])), "a")], "a", entries="log-weights")
    assert nfg.contract(close(graph, {"a": [1, -1]})).item() == pytest.approx(-1)


def test_a_circuit_runs_on_the_device():
    x, y = circuits.variables("x y")
    graph = bridges.to_nfg((0.25 * x * (0.5 * y + 0.5 * ~y) + 0.75 * ~x * y).circuit("network"))
    with nfg.resources(device="cuda"):
        result = nfg.log_partition(graph, np.array([[1, 0], [-1, 1], [0, 0]]))
    assert_allclose(np.exp(result), [0.125, 0.875, 0])


def test_the_command_line_uses_the_device(capsys):
    assert main(["contract", "example:ising", "--device", "cuda"]) == 0
    assert "log10 Z = 9.098458879" in capsys.readouterr().out
