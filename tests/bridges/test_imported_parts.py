"""Each attribute of an imported object is either used or raises `InputError`."""

import cotengra
import networkx
import numpy as np
import pytest
import quimb.tensor as qtn
from numpy.testing import assert_allclose

import bridges
import nfg


def test_projected_tree_raises_input_error():
    tree = cotengra.ContractionTree.from_path(
        ["ab", "bc"], "ac", dict.fromkeys("abc", 2), path=[(0, 1)]
    )
    arrays = [np.arange(4.0).reshape(2, 2)] * 2
    sliced = tree.remove_ind("b")
    assert_allclose(bridges.from_cotengra(sliced).contract(arrays), sliced.contract(arrays))
    for label, value in ("b", 1), ("a", 0):
        with pytest.raises(nfg.InputError, match=f"projects the index '{label}' onto the value"):
            bridges.from_cotengra(tree.remove_ind(label, project=value))


@pytest.mark.parametrize(("symmetry", "options"), [("U1", {}), ("Z2", {}), ("Z2", {"flat": True})])
def test_abelian_arrays_become_dense(symmetry, options):
    symmray = pytest.importorskip("symmray")
    edges = [(0, 1), (1, 2), (2, 0), (2, 3)]
    state = symmray.TN_abelian_from_edges_rand(symmetry, edges, 4, phys_dim=2, seed=1, **options)
    norm = state.H & state
    assert nfg.contract(bridges.from_quimb(norm)) == pytest.approx(norm.contract(optimize="greedy"))


def test_charges_are_aligned_between_tensors():
    symmray = pytest.importorskip("symmray")
    vectors = [
        symmray.U1Array([symmray.BlockIndex(sizes, dual)], charge, {(1,): np.array([value])})
        for sizes, dual, charge, value in [
            ({0: 1, 1: 1}, False, 1, 2.0),
            ({1: 1, 2: 1}, True, -1, 3.0),
        ]
    ]
    network = qtn.TensorNetwork([qtn.Tensor(vector, "a") for vector in vectors])
    assert nfg.contract(bridges.from_quimb(network)) == 6


def test_fermionic_array_raises_input_error():
    symmray = pytest.importorskip("symmray")
    state = symmray.TN_fermionic_from_edges_rand("Z2", [(0, 1)], 2, phys_dim=2, seed=1)
    with pytest.raises(nfg.InputError, match="tensor 0 is a fermionic"):
        bridges.from_quimb(state)


def test_a_complex_exponent_keeps_its_phase():
    network = qtn.TensorNetwork([qtn.Tensor(np.array([1.0, 2.0]), "a")])
    network.exponent = np.complex128(1 + 0.5j)
    assert_allclose(nfg.contract(bridges.from_quimb(network)), 10 ** (1 + 0.5j) * np.array([1, 2]))


def test_gradients_pass_through_quimb():
    torch = pytest.importorskip("torch")
    vector = torch.tensor([1.0, 2.0], requires_grad=True)
    network = qtn.Tensor(vector, "a") & qtn.Tensor(vector, "a")
    network.exponent = torch.tensor(1.0, requires_grad=True)
    nfg.contract(bridges.from_quimb(network)).backward()
    assert_allclose(vector.grad, [20, 40])
    assert network.exponent.grad.item() == pytest.approx(50 * np.log(10))


def test_inconsistent_networkx_attributes_raise_input_error():
    graph = nfg.NFG.from_factors([([1, 2], "x")], "x")
    network = bridges.to_networkx(graph)
    network.nodes["half-edge", 0]["factor"] = [3, 4]
    with pytest.raises(nfg.InputError, match="cannot have a 'factor'"):
        bridges.from_networkx(network)
    network = bridges.to_networkx(graph)
    networkx.set_edge_attributes(network, 3, "size")
    with pytest.raises(nfg.InputError, match="'size' 3, but its factors have 2"):
        bridges.from_networkx(network)
    network = networkx.Graph([(0, 1, {"factor": np.eye(2)})])
    network.nodes[0]["half_edge"] = 0
    with pytest.raises(nfg.InputError, match="itself a variable"):
        bridges.from_networkx(network)
