"""Derivatives of log Z at weights of 0, against the same polynomial written in the library."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nfg
from bridges import to_nfg
from circuits import variables
from nfg import NFG

TABLE = np.array([[0.0, 3.0], [2.0, 0.5]])
POINTS = [[0.5, 0.0], [0.0, 0.0], [1.0, 0.0], [0.3, 0.6]]


def create_model(kind):
    x, y = variables("x y")
    if kind == "circuit":
        return to_nfg((3.0 * ~x * y + x * (2.0 * ~y + 0.5 * y)).circuit("network"))
    with np.errstate(divide="ignore"):
        table = {"weights": TABLE, "log-weights": np.log(TABLE), "costs": -np.log(TABLE)}[kind]
    return NFG.from_factors([(table, "xy")], entries=kind)


def create_functions(module, kind):
    """Return log Z by nfg and by its formula, as functions of two probabilities."""
    model = create_model(kind)

    def compute_log_z(point):
        x, y = module.stack([1 - point[0], point[0] + 0.25]), module.stack([1 - point[1], point[1]])
        return nfg.log_partition(model, likelihoods={"x": x, "y": y})

    def evaluate_formula(point):
        x, y = point[0], point[1]
        return module.log(3 * (1 - x) * y + (x + 0.25) * (2 * (1 - y) + 0.5 * y))

    return compute_log_z, evaluate_formula


@pytest.mark.parametrize("kind", ["circuit", "weights", "log-weights", "costs"])
def test_pytorch_hessian_matches_the_formula(kind):
    torch = pytest.importorskip("torch")
    for point in torch.tensor(POINTS, dtype=torch.float64):
        for differentiate in torch.autograd.functional.jacobian, torch.autograd.functional.hessian:
            actual, expected = (differentiate(x, point) for x in create_functions(torch, kind))
            assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["circuit", "costs"])
def test_jax_hessian_matches_the_formula(kind):
    jax = pytest.importorskip("jax")
    actual, expected = (jax.jit(jax.hessian(x)) for x in create_functions(jax.numpy, kind))
    for point in jax.numpy.array(POINTS):
        assert_allclose(actual(point), expected(point), rtol=1e-4, atol=1e-4)


def test_circuit_weight_hessian_matches_the_formula():
    torch, (x, y) = pytest.importorskip("torch"), variables("x y")
    circuit = ((2.0 * x + 3.0 * ~x) * (5.0 * y + 7.0 * ~y) + 11.0 * x * y).circuit("network")
    indices = [circuit.weights.tolist().index(weight) for weight in (2, 3, 5, 7, 11)]

    def compute_log_z(point):
        weights = torch.tensor(circuit.weights).index_put((torch.tensor(indices),), point)
        return nfg.log_partition(to_nfg(circuit, weights=weights), {"x": 1})

    point = torch.tensor([0.0, 3, 0, 7, 11], dtype=torch.float64)
    expected = torch.autograd.functional.hessian(
        lambda w: (w[0] * (w[2] + w[3]) + w[4]).log(), point
    )
    assert_allclose(torch.autograd.functional.hessian(compute_log_z, point), expected, atol=1e-12)


@pytest.mark.parametrize(("dtype", "ratio"), [("float64", 1e250), ("float32", 1e30)])
def test_large_gradient_at_a_zero_likelihood_does_not_overflow(dtype, ratio):
    torch, [x] = pytest.importorskip("torch"), variables("x")
    circuit = to_nfg((1.0 * ~x + ratio * x).circuit("network"))
    for model in circuit, NFG.from_factors([([0, np.log(ratio)], "x")], entries="log-weights"):
        vector = torch.tensor([1, 0], dtype=getattr(torch, dtype), requires_grad=True)
        nfg.log_partition(model, likelihoods={"x": vector}).backward()
        assert_allclose(vector.grad, [1, ratio], rtol=1e-6)


def test_gradient_of_z_is_correct_where_z_is_zero():
    torch = pytest.importorskip("torch")
    vector = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    nfg.contract(create_model("costs"), likelihoods={"x": vector}).backward()
    assert_allclose(vector.grad, TABLE.sum(1))


def test_huge_cost_raises_only_if_it_determines_z():
    torch = pytest.importorskip("torch")
    graph = NFG.from_factors([([1e12, 2.0, 3.0], "x")], entries="costs")
    vector = torch.tensor([1.0, 1, 0], dtype=torch.float64, requires_grad=True)
    nfg.log_partition(graph, likelihoods={"x": vector}).backward()
    assert_allclose(vector.grad, [0, 1, np.exp(-1)])
    with pytest.raises(nfg.RangeError, match="subtract a constant"):
        nfg.log_partition(graph, {"x": 0}, likelihoods={"x": vector})


def test_sliced_contraction_hessian_matches_the_formula():
    torch = pytest.importorskip("torch")
    bonds = [([[0.0, 1], [2, 0.5]], (i, j)) for i in range(6) for j in range(i)]
    graph, point = NFG.from_factors(bonds, entries="costs"), torch.tensor([1.0, 0]).double()
    sums = [float(nfg.contract(graph, evidence={0: state})) for state in (0, 1)]
    actual = torch.autograd.functional.hessian(
        lambda x: nfg.log_partition(graph, likelihoods={0: x}, memory="25kB"), point
    )
    assert_allclose(actual, -np.outer(sums, sums) / sums[0] ** 2)
