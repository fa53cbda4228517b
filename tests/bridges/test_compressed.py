"""Compressed contraction, against exact values."""

import json
import math

import networkx
import numpy as np
import pytest
import quimb.tensor as qtn
from oracles import RandomProblem

import bridges
import nfg
from bridges.cli import main
from nfg import NFG, InputError
from nfg.lattices import grid, ising, potts, torus

CRITICAL_COUPLING = math.log(1 + math.sqrt(2)) / 2


def compute_kac_ward_log_z(side_length, coupling):
    """Return ln Z of a square with free boundaries, by Kac and Ward's determinant (1952).

    Z = 2^sites cosh(K)^bonds sqrt det(I - tanh(K) T), where T takes a directed bond to each that
    continues it without turning back, with the phase of half the turn.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    sites = {complex(x, y) for x in range(side_length) for y in range(side_length)}
    bonds = [(site, step) for site in sites for step in (1, 1j, -1, -1j) if site + step in sites]
    bond_indices = {bond: bond_index for bond_index, bond in enumerate(bonds)}
    matrix = sparse.lil_array(sparse.eye_array(len(bonds), dtype=complex))
    for bond_index, (site, step) in enumerate(bonds):
        for rotation in (1, 1j, -1j):
            if (following := bond_indices.get((site + step, step * rotation))) is not None:
                matrix[bond_index, following] = -math.tanh(coupling) * rotation**0.5
    log_determinant = np.log(abs(splu(matrix.tocsc()).U.diagonal())).sum()
    constant = side_length**2 * math.log(2) + len(bonds) / 2 * math.log(math.cosh(coupling))
    return constant + log_determinant / 2


def shuffle_lattice(lattice):
    """Return the edges of `lattice` in random order, with random site names."""
    rng = np.random.default_rng(0)
    names = dict(zip(lattice.nodes, map(str, rng.permutation(len(lattice.nodes))), strict=True))
    bonds = [(names[source], names[target]) for source, target in lattice.edges]
    return [bonds[index] for index in rng.permutation(len(bonds))]


def test_kac_ward_reference_is_exact():
    assert compute_kac_ward_log_z(6, 0.4) == pytest.approx(
        nfg.log_partition(ising(grid(6, 6), 0.4)), rel=1e-13
    )


def test_critical_ising_model_matches_kac_ward():
    result = bridges.contract_compressed(
        ising(shuffle_lattice(grid(64, 64)), CRITICAL_COUPLING), 16
    )
    error = abs(result.log_z - compute_kac_ward_log_z(64, CRITICAL_COUPLING))
    assert error < 1e-8 * 64**2
    assert error < result.change < 1e-6 * 64**2


@pytest.mark.parametrize(
    "graph",
    [
        ising(shuffle_lattice(networkx.triangular_lattice_graph(12, 24)), 0.27),
        ising(shuffle_lattice(networkx.hexagonal_lattice_graph(9, 9)), 0.65),
        ising(grid(12, 14), np.random.default_rng(0).normal(0, 0.6, 310), 0.2),
        ising(torus(6, 6), 0.3),
        ising(networkx.random_regular_graph(3, 80, seed=0), 0.4),
        potts(grid(8, 8), 4, 1.0),
    ],
    ids=["triangular", "honeycomb", "glass", "torus", "regular", "potts"],
)
def test_higher_bond_limit_reduces_error(graph):
    result, exact = bridges.contract_compressed(graph, 24, coarse_bond=3), nfg.log_partition(graph)
    assert result.log_z == pytest.approx(exact, abs=2e-3)
    assert result.change == pytest.approx(abs(result.coarse_z.log_abs() - result.log_z), abs=1e-12)
    assert abs(result.log_z - exact) < result.change / 5


def test_large_bond_limit_is_exact():
    for seed in range(60):
        problem = RandomProblem(np.random.default_rng(seed), ["weights", "costs"][seed % 2])
        result = bridges.contract_compressed(problem.graph, 256, **problem.query_arguments)
        assert float(result.z) == pytest.approx(problem.joint.sum(), rel=1e-10), seed


def test_trees_are_exact_at_any_limit():
    graph = ising(networkx.balanced_tree(3, 5), 0.7, 0.1)
    assert bridges.contract_compressed(graph, 2).log_z == pytest.approx(nfg.log_partition(graph))


def test_complex_network_matches_quimb():
    network = qtn.TN2D_rand(6, 6, 3, seed=0, dist="uniform", dtype=complex)
    result = bridges.contract_compressed(bridges.from_quimb(network), 16)
    assert complex(result.z) == pytest.approx(network.contract(optimize="greedy"), rel=1e-5)
    with pytest.raises(nfg.UndefinedError, match="no real logarithm"):
        _ = result.log_z


@pytest.mark.parametrize(
    ("factors", "log_z"),
    [
        ([([[10, 1], [1, 10]], (i, (i + 1) % 400)) for i in range(400)], 959.1581091193),
        ([([1, 1e-3], "a")] * 120 + [([1e-3, 1], "a")] * 121, -828.9296339775),
        ([(np.eye(2), "ab"), ([1, 0], "a"), ([0, 1], "b")], -math.inf),
        ([(np.zeros((2, 2)), bond) for bond in grid(6, 6).edges], -math.inf),
        ([(np.ones(0), "a")], -math.inf),
        ([], 0),
    ],
)
def test_extreme_weights_give_exact_log_z(factors, log_z):
    result = bridges.contract_compressed(NFG.from_factors(factors), 2)
    assert result.log_z == pytest.approx(log_z, abs=1e-9)


def test_invalid_arguments_raise_errors():
    graph = ising(grid(8, 8))
    for arguments in [{"bond": 1}, {"bond": 2.5}, {"bond": 4, "coarse_bond": 4}]:
        with pytest.raises(InputError, match="bond must be an integer"):
            bridges.contract_compressed(graph, **arguments)
    with pytest.raises(InputError, match="not a batch"):
        bridges.contract_compressed(graph, 4, {(0, 0): [0, 1]})
    with pytest.raises(nfg.TooLargeError):
        bridges.contract_compressed(graph, 16, memory="2kB")


def test_contract_command_supports_compressed_method(capsys):
    def run_command(*options):
        status = main(["contract", "example:ising", "--observe", "5=1", "--json", *options])
        out, error = capsys.readouterr()
        return error if status else json.loads(out)

    exact, result = (
        run_command(),
        run_command("--method", "compressed", "--bond", "4", "--coarse-bond", "1"),
    )
    assert result["log10_z"] == pytest.approx(exact["log10_z"], abs=1e-9)
    assert (result["approximate"], result["bond"], result["coarse_bond"]) == (True, 4, 1)
    assert 1e-4 < result["log10_change"] < 0.1
    assert "--bond needs --method compressed" in run_command("--bond", "4")
    assert "needs --method bp" in run_command("--method", "compressed", "--damping", "0.5")


@pytest.mark.parametrize("leak", [0, 1e-9])
def test_evidence_may_select_a_state_of_tiny_weight(leak):
    bonds = [
        ((r, c), x)
        for r in range(8)
        for c in range(8)
        for x in ((r + 1, c), (r, c + 1))
        if max(x) < 8
    ]
    graph = nfg.NFG.from_factors(([[1, leak], [leak, 0.7]], bond) for bond in bonds)
    for evidence in {(0, 0): 1}, {(7, 7): 1}:
        result = bridges.contract_compressed(graph, 64, evidence)
        assert result.log_z == pytest.approx(nfg.log_partition(graph, evidence))


def build_opposing_fields(bonds, spin_count):
    """Return a graph of equal spins: half favour state 0 by 1e3 each, and half state 1."""
    fields = [
        ([1, 1e-3] if index < spin_count // 2 else [1e-3, 1], [index])
        for index in range(spin_count)
    ]
    return NFG.from_factors([*fields, *((np.eye(2), bond) for bond in bonds)])


def test_tree_is_exact_for_any_weight_range():
    chain = build_opposing_fields([(index, index + 1) for index in range(240)], 241)
    assert bridges.contract_compressed(chain, 2).log_z == pytest.approx(-828.9296339775, abs=1e-9)


def test_wide_weight_range_gives_z_or_range_error():
    outcomes = set()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        bonds = [*grid(2, 4).edges, *[[(0, 0)]] * 4]
        tables = [10 ** rng.uniform(-3 * seed, 3 * seed, [2] * len(bond)) for bond in bonds]
        graph = NFG.from_factors(zip(tables, bonds, strict=True))
        try:
            log_z = bridges.contract_compressed(graph, 256).log_z
            assert log_z == pytest.approx(nfg.log_partition(graph), abs=1e-6)
            outcomes.add(seed > 25)
        except nfg.RangeError:
            outcomes.add("error")
    assert outcomes == {False, True, "error"}
    ladder = build_opposing_fields(
        [(index, index + step) for step in (1, 2) for index in range(241 - step)], 241
    )
    with pytest.raises(nfg.RangeError, match="differ by over 1e"):
        bridges.contract_compressed(ladder, 16)


def test_negligible_weights_do_not_raise():
    cold = ising(grid(8, 8), 100.0, 0.01)
    assert bridges.contract_compressed(cold, 8).log_z == pytest.approx(nfg.log_partition(cold))


def test_zero_from_truncation_raises_undefined_error():
    """The sweep discards state 2, which is the only one that the last site allows."""
    bonds = [(np.diag([1, 0.9, 0.1]), bond) for bond in grid(5, 5).edges]
    graph = NFG.from_factors([*bonds, ([0, 0, 1], [(0, 0)])])
    with pytest.raises(nfg.UndefinedError, match="bond=2 gives Z = 0"):
        bridges.contract_compressed(graph, 2)
    assert bridges.contract_compressed(graph, 3).log_z == pytest.approx(40 * math.log(0.1))


def test_an_exact_zero_is_returned_after_truncation():
    rng = np.random.default_rng(0)
    graph = NFG.from_factors(
        (rng.random((3, 3)) * (rng.random((3, 3)) < 0.62), bond) for bond in grid(4, 4).edges
    )
    assert nfg.contract(graph) == 0
    assert bridges.contract_compressed(graph, 2).log_z == -math.inf
