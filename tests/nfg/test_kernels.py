"""Steps large enough for tiles, packing, threads and BLAS, and values near the range limits."""

import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import contract_by_enumeration, generate_arrays, generate_shapes, list_grid_bonds

import nfg

CASES = [
    ("sum-product", np.float64),
    ("sum-product", np.float32),
    ("sum-product", np.complex128),
    ("sum-product", np.complex64),
    ("min-sum", np.float64),
    ("min-sum", np.float32),
]


@pytest.mark.parametrize(("semiring", "dtype"), CASES)
@pytest.mark.parametrize("choices", [(2,), (2, 3, 5), (2, 7, 17, 64, 131, 300)])
def test_random_steps_agree_with_brute_force(semiring, dtype, choices):
    rng = np.random.default_rng(len(choices))
    for _ in range(40):
        rank = 4 + 20 // len(choices)
        inputs, output, sizes = generate_shapes(rng, 4, 18, rank, choices, max_entry_count=2**18)
        arrays = generate_arrays(rng, inputs, sizes, dtype)
        result = nfg.plan(inputs, output, sizes, seconds=0).contract(arrays, semiring)
        promoted = [x.astype(np.result_type(x, float)) for x in arrays]
        expected = contract_by_enumeration(
            zip(promoted, inputs, strict=True), sizes, output, semiring
        )
        assert result.dtype == dtype
        assert_allclose(result, expected, rtol=3000 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("equation", "sizes"),
    [
        ("ij,jk->ik", {"i": 301, "j": 267, "k": 290}),
        ("ji,kj->ki", {"i": 130, "j": 140, "k": 150}),
        ("bij,bjk->bik", {"b": 3, "i": 70, "j": 90, "k": 80}),
        ("ijb,jkb->ikb", {"b": 19, "i": 40, "j": 50, "k": 60}),
        ("ij,j->i", {"i": 1100, "j": 1300}),
        ("i,i->", {"i": 2_000_003}),
        ("ijk,kji->", {"i": 120, "j": 130, "k": 140}),
        ("ij,ij->ij", {"i": 1100, "j": 1300}),
        ("i,j->ji", {"i": 1100, "j": 1300}),
        ("ijk->j", {"i": 120, "j": 130, "k": 140}),
        ("iji,jk->ki", {"i": 50, "j": 300, "k": 200}),
        ("iakb,bjak->ji", {"i": 9, "j": 10, "a": 40, "b": 41, "k": 42}),
    ],
)
def test_large_steps_match_numpy(equation, sizes):
    terms, output = equation.split("->")
    inputs = terms.split(",")
    arrays = generate_arrays(np.random.default_rng(3), inputs, sizes)
    assert_allclose(nfg.einsum(equation, *arrays), np.einsum(equation, *arrays), rtol=1e-11)
    expected = contract_by_enumeration(zip(arrays, inputs, strict=True), sizes, output, "min-sum")
    assert_allclose(nfg.einsum(equation, *arrays, semiring="min-sum"), expected, rtol=1e-13)


def test_a_matrix_product_goes_to_blas(monkeypatch):
    calls, matmul = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *x, **out: calls.append(matmul(*x, **out)))
    a = np.random.default_rng(4).random((300, 300))
    assert_allclose(nfg.einsum("ij,jk", a, a), a @ a)
    assert len(calls) == 1


def build_ising(side, coupling):
    table = np.exp(coupling * np.array([[1.0, -1.0], [-1.0, 1.0]]))
    return nfg.NFG.from_factors((table, bond) for bond in list_grid_bonds(side, side))


def compute_transfer_log_z(side, coupling):
    """Return ln Z of `build_ising`, adding one spin at a time in the log domain."""
    spins = 1 - 2 * (np.arange(2**side)[:, None] >> np.arange(side) & 1)
    row_energies = coupling * (spins[:, 1:] * spins[:, :-1]).sum(1).reshape((2,) * side)
    log_weights = row_energies
    for _ in range(side - 1):
        for axis in range(side):
            log_weights = np.logaddexp(
                log_weights + coupling, np.flip(log_weights, axis) - coupling
            )
        log_weights = log_weights + row_energies
    return np.logaddexp.reduce(log_weights, axis=None)


@pytest.mark.parametrize(("side", "coupling"), [(17, 0.4), (13, 12.0), (12, 150.0)])
def test_lattices_match_transfer_matrix_at_any_coupling(side, coupling):
    expected = compute_transfer_log_z(side, coupling)
    assert nfg.log_partition(build_ising(side, coupling)) == pytest.approx(expected, rel=1e-13)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(
    ("dtype", "max_exponent"), [(np.float64, 250), (np.float64, 1020), (np.float32, 120)]
)
def test_extreme_values_agree_with_exact_arithmetic(dtype, max_exponent):
    rng = np.random.default_rng(max_exponent)
    for _ in range(60):
        inputs, output, sizes = generate_shapes(rng, 9, 6, 3, (2, 3, 4), 400)
        arrays = [
            np.asarray(
                x * 2.0 ** rng.integers(-max_exponent, max_exponent, x.shape) * (x > 0.4), dtype
            )
            for x in generate_arrays(rng, inputs, sizes)
        ]
        exact = [np.vectorize(Fraction, otypes=[object])(x.astype(float)) for x in arrays]
        expected = contract_by_enumeration(zip(exact, inputs, strict=True), sizes, output)
        result = nfg.Scaled.of(nfg.plan(inputs, output, sizes, seconds=0).contract(arrays))
        logs = [
            math.log(x.numerator) - math.log(x.denominator) if x else -math.inf
            for x in np.ravel(expected)
        ]
        assert_allclose(
            np.ravel(result.log_abs()), logs, atol=1e-5 if dtype == np.float32 else 1e-10
        )


def test_single_precision_widens_when_it_must():
    big = np.full(2, 1e30, np.float32)
    assert nfg.einsum("i,i", big, big) == pytest.approx(2e60)
    assert nfg.einsum("i,i,i", big, big, 1 / big).dtype == np.float32


@pytest.mark.usefixtures("each_backend")
def test_costs_near_the_largest_float_are_right_or_raise():
    huge = np.array([1e308, 1.0])
    assert nfg.einsum("i,i", huge, [0.0, 1.0], semiring="min-sum") == 2
    with pytest.raises(nfg.RangeError, match="write inf"):
        nfg.einsum("i,i", huge[:1], huge[:1], semiring="min-sum")


def test_one_plan_serves_many_threads():
    prepared = nfg.prepare(build_ising(16, 0.3), seconds=0.01)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(nfg.log_partition, [prepared] * 8))
    assert_allclose(results, compute_transfer_log_z(16, 0.3), rtol=1e-13)


def sum_outer_product():
    return float(nfg.einsum("i,j", np.ones(2000), np.ones(2000)).sum())


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_work_again_in_a_forked_child():
    assert sum_outer_product() == 4e6
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=lambda: queue.put(sum_outer_product()), daemon=True).start()
    assert queue.get(timeout=60) == 4e6
