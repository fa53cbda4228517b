"""Conversion to and from other libraries, compared with each library's results."""

import math
import subprocess
import sys
from fractions import Fraction

import cotengra
import networkx
import numpy as np
import opt_einsum
import pytest
import quimb.tensor as qtn
from numpy.testing import assert_allclose
from oracles import RandomProblem, generate_arrays, generate_shapes

import bridges
import nfg
from nfg import NFG, Equality, InputError, Parity, diagrams

ENTRIES = ["weights", "log-weights", "costs"]
HAMMING = nfg.LinearCode(checks=np.arange(1, 8) >> np.arange(3)[:, None] & 1)
EPSILON, DELTA = diagrams.levi_civita(3), diagrams.delta(3)
EDGE_CASES = {
    "empty": NFG.from_factors([]),
    "wire": DELTA,
    "three joined half-edges": NFG.from_factors([(Equality(2), "abc"), ([2, 3], "b")], "cab"),
    "inner name first": NFG.from_factors([([2, 3], "a"), (Equality(2), "ab")], "b"),
    "unused": NFG.from_factors([], "a", sizes={"a": 2, "b": 3}),
    "names with equal strings": NFG.from_factors(
        [([[1, 2], [3, 4]], [1, "1"]), ([5, 1], [1])], ["1"]
    ),
    "signs": NFG.from_factors([(Parity(3, [1, -1, 1, 1]), "abcd"), ([1, 2, 4], "d")], "abc"),
    "trellis": nfg.codes.trellis(HAMMING),
    "sum": EPSILON(*"ijk") * EPSILON(*"klm") + 2 * DELTA(*"ij") * DELTA(*"lm"),
    "fractions": NFG.from_factors([([Fraction(1, 3), 2], "a"), (-2, ())], "a"),
    "beyond int64": NFG.from_factors([([2**40, 1], "a")] * 3),
}


def generate_problem(seed):
    problem = RandomProblem(np.random.default_rng(seed), ENTRIES[seed % 3])
    problem.set_evidence({}, {})
    return problem.graph, problem.compute_marginal(problem.joint, problem.graph.external)


def contract_with_quimb(graph):
    network = bridges.to_quimb(graph)
    names = [name if isinstance(name, str) else str(name) for name in graph.external]
    assert set(network.outer_inds()) == set(names)
    return network.contract(output_inds=names, optimize="greedy", preserve_tensor=True).data


def contract_with_opt_einsum(graph):
    equation, arrays = bridges.to_einsum(graph)
    return opt_einsum.contract(equation, *arrays, optimize="greedy")


def contract_with_cotengra(graph):
    return bridges.to_cotengra(graph).contract(bridges.to_einsum(graph).arrays)


def contract_via_networkx(graph):
    network = networkx.relabel_nodes(bridges.to_networkx(graph), str)
    return nfg.contract(bridges.from_networkx(network))


@pytest.mark.parametrize(
    "route",
    [contract_with_quimb, contract_with_opt_einsum, contract_with_cotengra, contract_via_networkx],
)
def test_export_keeps_z(route):
    for seed in range(30):
        graph, expected = generate_problem(seed)
        assert_allclose(route(graph), expected, rtol=1e-11, err_msg=f"seed {seed}")
    for name, graph in EDGE_CASES.items():
        result, expected = (np.asarray(z, float) for z in (route(graph), nfg.contract(graph)))
        assert_allclose(result, expected, rtol=1e-12, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("factor", "expected_z"),
    [(Equality(2), 2), (Parity(2), 2**299), (nfg.Clause([1] * 300), 2**300 - 1)],
    ids=["equality", "parity", "clause"],
)
def test_structured_factors_stay_small(factor, expected_z):
    network = bridges.to_quimb(NFG.from_factors([(factor, range(300))]))
    assert max(tensor.size for tensor in network) <= 256
    assert network.contract(output_inds=(), optimize=nfg.Optimizer()) == pytest.approx(expected_z)


@pytest.mark.parametrize(("entries", "sign"), [("log-weights", 1), ("costs", -1)])
def test_log_scale_is_stored_in_exponent(entries, sign):
    table = sign * (5000 + np.log([[10, 1], [1, 10]]))
    ring = NFG.from_factors([(table, (i, (i + 1) % 40)) for i in range(40)], entries=entries)
    network, expected = bridges.to_quimb(ring), 200_000 + math.log(11**40 + 9**40)
    mantissa, exponent = network.contract(strip_exponent=True, optimize="greedy")
    assert math.log(mantissa) + exponent * math.log(10) == pytest.approx(expected, rel=1e-14)
    round_trip = bridges.from_quimb(network)
    assert nfg.log_partition(round_trip) == pytest.approx(expected, rel=1e-14)
    assert bridges.to_quimb(round_trip).exponent == pytest.approx(network.exponent, rel=1e-13)
    with pytest.raises(nfg.RangeError, match="to_quimb keeps it"):
        bridges.to_einsum(ring)


def test_scale_of_huge_integers_is_stored_in_exponent():
    network = bridges.to_quimb(NFG.from_factors([([10**400, -3 * 10**400], "a")]))
    mantissa, exponent = network.contract(strip_exponent=True)
    assert mantissa * 10 ** (exponent - 400) == pytest.approx(-2)


def test_weight_underflow_raises_range_error():
    graph = NFG.from_factors([([0, -2000], "a"), ([-2000, 0], "a")], entries="log-weights")
    with pytest.raises(nfg.RangeError, match="entry 1 of factor 0"):
        bridges.to_quimb(graph)


def test_from_quimb_keeps_hyper_indices_exponent_and_tags():
    network = qtn.HTN2D_classical_ising_partition_function(3, 4, 0.4)
    network.equalize_norms_(1.0)
    assert network.exponent > 1
    graph = bridges.from_quimb(network)
    assert nfg.contract(graph) == pytest.approx(network.contract(output_inds=()))
    round_trip = bridges.to_quimb(graph)
    assert [(x.inds, [*x.tags]) for x in round_trip] == [(x.inds, [*x.tags]) for x in network]
    shared = next(iter(network.ind_map))
    assert_allclose(
        nfg.contract(bridges.from_quimb(network, [shared])),
        network.contract(output_inds=[shared]).data,
    )


def test_tags_are_assigned_per_factor():
    graph = NFG.from_factors([(Parity(2), "abc"), ([1, 2], "a"), ([3, 4], "b")], "c")
    assert bridges.to_quimb(graph)["F2"].data.tolist() == [3, 4]
    assert bridges.to_quimb(graph, tags=["P", ["A", "X"], "B"])["X"].data.tolist() == [1, 2]
    with pytest.raises(InputError, match="each of 3 factors"):
        bridges.to_quimb(graph, tags=["P"])


def test_qubits_keep_their_order():
    circuit = qtn.Circuit(4)
    circuit.x(2)
    circuit.cnot(2, 0)
    state = nfg.contract(bridges.from_quimb(circuit.psi))
    assert state[1, 0, 1, 0] == pytest.approx(1)
    for qubit in range(4):
        circuit.u3(0.3 + qubit, 0.2, 0.1 * qubit, qubit)
        circuit.cz(qubit, (qubit + 1) % 4)
    graph = bridges.from_quimb(circuit.psi)
    assert_allclose(nfg.contract(graph).ravel(), np.ravel(circuit.to_dense(simplify_sequence="")))
    amplitude = nfg.contract(graph, evidence={"k0": 1, "k1": 1, "k2": 0, "k3": 1})
    assert amplitude == pytest.approx(circuit.amplitude("1101", simplify_sequence=""))


def test_an_operator_has_its_rows_first():
    operator = qtn.MPO_rand(3, 2, seed=0)
    assert_allclose(nfg.contract(bridges.from_quimb(operator)).reshape(8, 8), operator.to_dense())


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("iji,j->i", [(2, 3, 2), (3,)]),
        ("...ij,...j->...i", [(5, 1, 2, 3), (4, 3)]),
        ("i,i->", [(1,), (3,)]),
        (",ba", [(), (2, 3)]),
    ],
)
def test_from_einsum_matches_numpy(equation, shapes):
    arrays = list(map(np.random.default_rng(0).random, shapes))
    result = nfg.contract(bridges.from_einsum(equation, *arrays))
    assert_allclose(result, np.einsum(equation, *arrays), strict=True)


def test_paths_and_trees_round_trip():
    inputs, output, shapes, sizes = cotengra.utils.rand_equation(12, 3, 2, seed=1)
    equation = cotengra.utils.inputs_output_to_eq(inputs, output)
    arrays = list(map(np.random.default_rng(0).random, shapes))
    tree = cotengra.array_contract_tree(inputs, output, sizes, optimize="greedy")
    expected, plan = tree.contract(arrays), bridges.from_cotengra(tree)
    assert plan.operations == tree.total_flops() == bridges.to_cotengra(plan).total_flops()
    assert_allclose(plan.contract(arrays), expected)
    assert_allclose(opt_einsum.contract(equation, *arrays, optimize=plan.path), expected)
    path, _ = opt_einsum.contract_path(equation, *arrays)
    prepared = nfg.prepare(bridges.from_einsum(equation, *arrays), optimize=path)
    assert_allclose(nfg.contract(prepared), expected)
    sliced = tree.slice(target_slices=4)
    assert_allclose(bridges.from_cotengra(sliced).contract(arrays), expected)


def test_cotengra_runs_any_plan():
    for rng in map(np.random.default_rng, range(30)):
        inputs, output, sizes = generate_shapes(rng)
        plan, arrays = nfg.plan(inputs, output, sizes), generate_arrays(rng, inputs, sizes)
        assert_allclose(bridges.to_cotengra(plan).contract(arrays), plan.contract(arrays))


def test_tree_has_sliced_labels_of_plan():
    inputs, sizes = ["ab", "ac", "ad", "bc", "bd", "cd"], dict.fromkeys("abcd", 30)
    plan = nfg.plan(inputs, "", sizes, memory="100kB")
    tree, arrays = (
        bridges.to_cotengra(plan),
        generate_arrays(np.random.default_rng(0), inputs, sizes),
    )
    assert tree.nslices == plan.slices > 1
    assert tree.max_size() == plan.largest_tensor
    assert tree.contract(arrays) == pytest.approx(np.einsum(",".join(inputs), *arrays))


def test_to_networkx_exports_normal_form():
    factors = [(np.ones((2, 2, 3, 2)), "aabc"), (np.ones((3, 2)), "bc"), ([1, 2], "c")]
    graph = NFG.from_factors(factors, "c", states={"c": ["no", "yes"]})
    network = bridges.to_networkx(graph)
    assert [degree for _, degree in network.degree] == [4, 2, 1, 4, 1]
    assert networkx.number_of_selfloops(network) == 1
    assert nfg.contract(bridges.from_networkx(network), evidence={"c": "yes"}) == 12
    network.remove_edge(0, 1)
    with pytest.raises(InputError, match="node 0 lists"):
        bridges.from_networkx(network)


def test_networkx_counts_spanning_structures():
    """Perfect matchings have factors on the nodes, and colourings have them on the edges."""
    board = networkx.grid_2d_graph(4, 4)
    for node, degree in board.degree:
        board.nodes[node]["factor"] = np.indices([2] * degree).sum(0) == 1
    assert nfg.contract(bridges.from_networkx(board)) == 36
    petersen = networkx.petersen_graph()
    networkx.set_edge_attributes(petersen, 1 - np.eye(3, dtype=int), "factor")
    assert nfg.contract(bridges.from_networkx(petersen)) == 120


def test_networkx_edges_are_never_transposed_silently():
    edge = "b", "a", {"factor": [[1, 2], [3, 4]]}
    network = networkx.DiGraph([edge])
    network.nodes["a"]["factor"] = [1, 0]
    assert nfg.contract(bridges.from_networkx(network)) == 4
    with pytest.raises(InputError, match="not symmetric"):
        bridges.from_networkx(network.to_undirected())


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_from_pgmpy_matches_pgmpy_inference():
    from pgmpy import models
    from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
    from pgmpy.inference import VariableElimination

    states = {"sky": ["sun", "rain", "snow"], "day": [7, 1], "wet": [False, True]}
    bayesian = models.DiscreteBayesianNetwork([("sky", "wet"), ("day", "wet")])
    wet = np.array([0.1, 0.2, 0.9, 0.7, 0.5, 0.4])
    bayesian.add_cpds(
        TabularCPD("sky", 3, [[0.5], [0.3], [0.2]], state_names=states),
        TabularCPD("wet", 2, [1 - wet, wet], ["sky", "day"], [3, 2], state_names=states),
    )
    with pytest.raises(InputError, match="no table for 'day'"):
        bridges.from_pgmpy(bayesian)
    bayesian.add_cpds(TabularCPD("day", 2, [[0.3], [0.7]], state_names=states))
    expected = VariableElimination(bayesian).query(["sky"], {"wet": True, "day": 1})
    graph = bridges.from_pgmpy(bayesian)
    assert graph.states["sky"] == ("sun", "rain", "snow")
    assert_allclose(nfg.marginals(graph, {"wet": "True", "day": "1"})["sky"], expected.values)
    assert_allclose(nfg.marginals(graph, {"wet": True, "day": 1})["sky"], expected.values)

    markov_type = getattr(models, "DiscreteMarkovNetwork", None) or models.MarkovNetwork  # 1.0
    markov = markov_type(["ab", "bc", "ca"])
    markov.add_factors(
        DiscreteFactor(["a", "b"], [2, 3], range(1, 7)),
        DiscreteFactor(["b", "c"], [3, 2], range(2, 8)),
        DiscreteFactor(["c", "a"], [2, 2], range(3, 7)),
    )
    z = markov.get_partition_function()
    factor_graph = models.FactorGraph()
    factor_graph.add_edges_from((x, f) for f in markov.factors for x in f.variables)
    factor_graph.add_factors(*markov.factors)
    for model in markov, factor_graph, markov.to_junction_tree():
        assert nfg.contract(bridges.from_pgmpy(model)) == pytest.approx(z)
    order = {"b": [2, 0, 1], "c": [0, 1]}
    markov.factors[1] = DiscreteFactor(["b", "c"], [3, 2], [6, 7, 2, 3, 4, 5], order)
    assert nfg.contract(bridges.from_pgmpy(markov)) == pytest.approx(z)
    with pytest.raises(InputError):
        bridges.from_pgmpy(models.LinearGaussianBayesianNetwork([("a", "b")]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_from_pyagrum_matches_pyagrum_inference():
    import pyagrum

    pyagrum.initRandom(1)
    network = pyagrum.fastBN("a{x|y|z}->c{no|yes}<-b[4];c->d[3]<-a")
    inference = pyagrum.LazyPropagation(network)
    inference.setEvidence(evidence := {"c": "yes", "d": 2})
    graph = bridges.from_pyagrum(network)
    assert graph.states["a"] == ("x", "y", "z")
    assert nfg.contract(graph, evidence=evidence) == pytest.approx(inference.evidenceProbability())
    assert_allclose(nfg.marginals(graph, evidence)["a"], inference.posterior("a").toarray())

    field = pyagrum.fastMRF("a{x|y|z}--b--c[4];c--d;d--a")
    joint = math.prod(map(field.factor, field.factors()), start=pyagrum.Tensor())
    graph = bridges.from_pyagrum(field)
    assert nfg.contract(graph) == pytest.approx(joint.sum())
    assert nfg.contract(graph, evidence={"a": "z"}) == pytest.approx(joint.extract({"a": 2}).sum())


@pytest.mark.parametrize("name", [x for x in bridges.__all__ if x.startswith("from_")])
def test_input_error_names_wrong_type(name):
    if name != "from_detector_model":
        with pytest.raises(InputError, match="list"):
            getattr(bridges, name)([])


def test_importing_loads_no_optional_library():
    code = "import sys, bridges.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    lazy_modules = {
        "matplotlib",
        "networkx",
        "quimb",
        "scipy",
        "bridges.drawing",
        "bridges.exchange",
    }
    assert "bridges.cli" in loaded
    assert not lazy_modules & set(loaded.split())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("gate", ["addOR", "addAND", "addNoisyOR", "addNoisyAND", "addLogit"])
def test_pyagrum_gates_are_evaluated(gate):
    pyagrum = pytest.importorskip("pyagrum")
    network, is_weighted = pyagrum.fastBN("a;b"), gate not in ("addOR", "addAND")
    network.cpt("a")[:], network.cpt("b")[:] = [0.5, 0.5], [0.2, 0.8]
    getattr(network, gate)(pyagrum.LabelizedVariable("c", "", 2), *[0.1] * is_weighted)
    for parent, weight in ("a", 0.3), ("b", 0.6):
        network.addWeightedArc(parent, "c", weight) if is_weighted else network.addArc(parent, "c")
    expected = np.empty((2, 2, 2))
    for a, b, c in np.ndindex(2, 2, 2):
        expected[a, b, c] = 0.5 * [0.2, 0.8][b] * network.cpt("c")[{"a": a, "b": b, "c": c}]
    graph = bridges.from_pyagrum(network)
    assert nfg.contract(graph) == pytest.approx(expected.sum())
    assert_allclose(nfg.joint_marginal(graph, "abc"), expected)
