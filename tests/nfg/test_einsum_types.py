"""The result of einsum has the operands' type whenever its largest entry fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nfg

CASES = [
    ("i,j->ij", "float32", [1, 1e-25]),
    ("i,i->i", "float64", [1, 1e-200]),
    ("i,i->i", "complex64", [1j, 1e-25]),
    ("i,i->i", "complex128", [1j, 1e-200]),
    ("i,i->i", "float32", [1.8e19, 1e-19, 0]),
    ("i,i->i", "float64", [1.3e154, 1e-154, 1e-300]),
    ("i,j->ij", "float32", [1e-25, 1] * 3000),
    ("i,i->i", "float32", [0, 0]),
]


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(("equation", "dtype", "values"), CASES)
def test_einsum_preserves_numpy_dtype(equation, dtype, values):
    left, right = np.array(values, dtype), np.array(values[:3], dtype)
    actual = nfg.einsum(equation, left, right)
    assert actual.dtype == dtype
    assert_allclose(actual, np.einsum(equation, left, right), rtol=1e-6, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize(("equation", "dtype", "values"), CASES)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_einsum_preserves_pytorch_dtype_and_requires_grad(equation, dtype, values, requires_grad):
    torch = pytest.importorskip("torch")
    left = torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=requires_grad)
    actual, expected = (x(equation, left, left[:3]) for x in (nfg.einsum, torch.einsum))
    assert (actual.dtype, actual.requires_grad) == (left.dtype, requires_grad)
    assert_allclose(actual.detach(), expected.detach(), rtol=1e-6, atol=np.finfo(dtype).tiny)


def test_einsum_preserves_jax_dtype():
    jax = pytest.importorskip("jax")
    vector = jax.numpy.array([1, 1e-25], "float32")
    for transform in jax.jit, lambda function: function:
        actual = transform(lambda x: nfg.einsum("i,i->i", x, x))(vector)
        assert (actual.dtype, actual.tolist()) == ("float32", [1, 0])


def test_min_sum_widens_on_overflow_and_plan_avoids_underflow():
    costs = np.array([3e38, 1], np.float32)
    assert nfg.einsum("i,i->", costs, costs, semiring="min-sum").dtype == np.float32
    assert nfg.einsum("i,i->i", costs, costs, semiring="min-sum").dtype == np.float64
    plan, vector = nfg.plan(["i", "i"], "i", {"i": 2}), np.array([1, 1e-200])
    assert plan.contract([vector, vector]).log10_abs() == pytest.approx([0, -400])


def test_einsum_widens_result_when_largest_entry_is_out_of_range():
    float32_values, float64_values = np.array([1e-25, 1e-30], np.float32), np.array([1e200, 1])
    assert nfg.einsum("i,i->i", float32_values, float32_values).dtype == np.float64
    assert isinstance(nfg.einsum("i,i->i", float64_values, float64_values), nfg.Scaled)
    assert isinstance(nfg.einsum("i,i->", [1e-200], [1e-200]), nfg.Scaled)
