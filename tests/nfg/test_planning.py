import itertools
import math
import tracemalloc
from types import SimpleNamespace

import numpy as np
import opt_einsum
import pytest
from numpy.testing import assert_allclose
from oracles import generate_arrays, generate_shapes, list_grid_bonds

import nfg
from nfg.execution.plan import build_network
from nfg.planning.annealing import Annealer
from nfg.planning.bitsets import BitsetLayout
from nfg.planning.cost import FLOPS, MAX_COST
from nfg.planning.min_fill import compute_min_fill_order
from nfg.planning.search import HEURISTICS, OrderSearch, SearchOptions
from nfg.runtime import buffer_pool
from nfg.runtime.threads import get_thread_count


def make_lattice(row_count, column_count):
    bonds = list_grid_bonds(row_count, column_count)
    return bonds, (), {site: 2 for bond in bonds for site in bond}


def count_operations(inputs, output, sizes, ssa_path):
    """Return the multiply-add count and the largest entry count of `ssa_path`, by definition."""
    tensors, operations, max_entries = dict(enumerate(map(set, inputs))), 0, 1
    for result, (left, right) in enumerate(ssa_path, len(inputs)):
        labels = tensors.pop(left) | tensors.pop(right)
        tensors[result] = labels & set(output).union(*tensors.values())
        operations += math.prod(sizes[label] for label in labels)
        max_entries = max(max_entries, math.prod(sizes[label] for label in tensors[result]))
    assert len(tensors) == 1
    return operations, max_entries


def make_random_equation(tensor_count, seed):
    from opt_einsum.testing import rand_equation

    equation, shapes, sizes = rand_equation(tensor_count, 3, 2, seed=seed, return_size_dict=True)
    terms, output = equation.split("->")
    return equation, shapes, (terms.split(","), output, sizes)


@pytest.mark.parametrize("seed", range(8))
def test_plan_is_optimal_for_few_tensors(seed):
    equation, shapes, problem = make_random_equation(8, seed)
    optimal = nfg.plan(*problem, optimize=opt_einsum.DynamicProgramming(search_outer=True))
    plan = nfg.plan(*problem, minimize="flops")
    assert (plan.operations, plan.largest_tensor) == count_operations(*problem, plan.ssa_path)
    assert plan.operations <= 1.02 * optimal.operations
    _, info = opt_einsum.contract_path(equation, *shapes, shapes=True, optimize=plan.path)
    assert info.largest_intermediate == plan.largest_tensor


def test_plan_of_a_lattice_reaches_the_treewidth():
    assert nfg.plan(*make_lattice(16, 16), seconds=0.2).largest_tensor <= 2**17


@pytest.mark.parametrize("heuristic", HEURISTICS)
def test_heuristic_and_annealer_report_the_exact_cost(heuristic):
    inputs, _, sizes = make_lattice(5, 6)
    inputs += [("x", "y"), ("x", "y"), ()]
    sizes = {label: 2 + index % 3 for index, label in enumerate([*sizes, "x", "y"])}
    problem = inputs, [(2, 2), "y"], sizes
    network = build_network(*problem)
    search = OrderSearch(network, SearchOptions(FLOPS))
    search.add_candidate(search.run_heuristic("greedy", MAX_COST))
    order = search.run_heuristic(heuristic, MAX_COST)
    initial_count = count_operations(*problem, order.pairs)[0]
    assert order.cost / FLOPS.operation == pytest.approx(initial_count)
    annealer = Annealer(network, BitsetLayout.from_network(network), FLOPS, order.pairs, seed=1)
    annealer.anneal_tree(np.geomspace(0.3, 0.01, 2000))
    final_count = count_operations(*problem, annealer.get_pairs())[0]
    assert annealer.cost / FLOPS.operation == pytest.approx(final_count, rel=0.01)
    assert final_count < initial_count


def test_min_fill_adds_no_edge_to_a_chordal_graph():
    rng, cliques = np.random.default_rng(0), [(0, 1, 2, 3)]
    for label in range(4, 150):
        cliques.append((*rng.permutation(cliques[rng.integers(len(cliques))])[:3], label))
    network = build_network(cliques, (), dict.fromkeys(range(150), 2))
    positions = compute_min_fill_order(network, BitsetLayout.from_network(network), np.ones(150))
    edges = {
        pair
        for labels in network.list_tensor_labels()
        for pair in itertools.permutations(labels, 2)
    }
    for label in range(150):
        neighbors = [
            x for x in range(150) if (label, x) in edges and positions[x] > positions[label]
        ]
        assert set(itertools.permutations(neighbors, 2)) <= edges


def test_plan_is_deterministic_for_a_seed():
    first, second, other = (
        nfg.plan(*make_lattice(14, 14), seed=seed).ssa_path for seed in (5, 5, 6)
    )
    assert first == second != other


def test_interpreted_and_compiled_plans_are_equal(monkeypatch):
    rng = np.random.default_rng(2)
    problems = [generate_shapes(rng, 20, 12) for _ in range(20)]
    compiled = [str(nfg.plan(*problem, seconds=0)) for problem in problems]
    monkeypatch.setattr("nfg.runtime.jit._is_active", False)
    monkeypatch.setattr("nfg.runtime.jit.LOAD_SECONDS", math.inf)
    assert [str(nfg.plan(*problem, seconds=0)) for problem in problems] == compiled
    assert not nfg.runtime.jit.is_active()


def test_search_budget_grows_with_the_predicted_time(monkeypatch):
    work_seconds, find_best_pairs = [], OrderSearch.find_best_pairs

    def record_work_seconds(search):
        pairs = find_best_pairs(search)
        work_seconds.append(search.work_seconds)
        return pairs

    monkeypatch.setattr(OrderSearch, "find_best_pairs", record_work_seconds)
    for side in 6, 20:
        nfg.plan(*make_lattice(side, side))
    assert work_seconds[0] < 0.003 < 5 * work_seconds[0] < work_seconds[1] < 1


def test_optimize_accepts_paths_and_optimizers_of_other_libraries():
    import cotengra

    equation, shapes, problem = make_random_equation(7, 0)
    arrays = generate_arrays(np.random.default_rng(0), problem[0], problem[2])
    path, info = opt_einsum.contract_path(equation, *arrays, optimize="greedy")
    tree = cotengra.einsum_tree(equation, *shapes, optimize=path)
    for equivalent in path, info, tree, tree.get_ssa_path(), ["einsum_path", *path]:
        assert nfg.plan(*problem, optimize=equivalent).operations == tree.contraction_cost()
    hyper = cotengra.HyperOptimizer(["greedy"], max_repeats=2, optlib="random", parallel=False)
    others = (
        "dp",
        True,
        [tuple(range(7))],
        opt_einsum.RandomGreedy(max_repeats=4),
        hyper,
        nfg.plan(*problem),
    )
    for optimize in path, tree, cotengra.GreedyOptimizer(), nfg.Optimizer(), *others:
        result = nfg.einsum(equation, *arrays, optimize=optimize)
        assert_allclose(result, opt_einsum.contract(equation, *arrays))


def test_optimizer_works_in_opt_einsum_and_quimb():
    import quimb.tensor

    equation, shapes, problem = make_random_equation(12, 1)
    _, info = opt_einsum.contract_path(equation, *shapes, shapes=True, optimize=nfg.Optimizer())
    assert info.opt_cost <= opt_einsum.contract_path(equation, *shapes, shapes=True)[1].opt_cost * 2
    with pytest.raises(nfg.TooLargeError, match="memory_limit is 2"):
        nfg.Optimizer()(*problem, memory_limit=2)
    network = quimb.tensor.TN2D_rand(5, 5, 2, seed=0)
    assert network.contract(all, optimize=nfg.Optimizer()) == pytest.approx(network.contract(all))


def test_plan_is_reused_on_new_values_without_planning(monkeypatch):
    rng = np.random.default_rng(1)
    inputs, output, sizes = generate_shapes(rng)
    plan = nfg.plan(inputs, output, sizes)
    monkeypatch.setattr("nfg.execution.plan.find_tree", None)
    for dtype in float, complex, float:
        arrays = generate_arrays(rng, inputs, sizes, dtype)
        expected = np.einsum(*itertools.chain(*zip(arrays, inputs, strict=True)), output)
        assert_allclose(plan.contract(arrays), expected)


def test_contract_raises_input_error_when_arrays_do_not_match_the_plan():
    plan = nfg.plan(["ij", "j"], "i", {"i": 2, "j": 3})
    with pytest.raises(
        nfg.InputError, match=r"operand 0 has shape \(3, 2\), but the plan has \(2, 3\)"
    ):
        plan.contract([np.ones((3, 2)), np.ones(3)])
    for arrays in [], [np.ones((2, 3))]:
        with pytest.raises(nfg.InputError, match=f"for 2 arrays, not {len(arrays)}"):
            plan.contract(arrays)


def test_peak_memory_matches_the_measured_allocation():
    inputs, output, sizes = make_lattice(21, 21)
    plan, arrays = nfg.plan(inputs, output, sizes, seconds=0.1), [np.ones((2, 2))] * len(inputs)
    plan.contract(arrays)
    buffer_pool.clear_pool()
    tracemalloc.start()
    assert plan.contract(arrays) == 2.0**441
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.95 * plan.peak_memory < peak < plan.peak_memory + 2**19 * (2 + get_thread_count())


@pytest.mark.parametrize("side", [45, 1100])
def test_log_partition_raises_too_large_error_before_allocating(side, monkeypatch):
    monkeypatch.setattr("nfg.planning.search.MAX_INFEASIBLE_SEARCH_SECONDS", 0.05)
    scopes = (
        list_grid_bonds(side, side)
        if side < 100
        else [(i, j) for i in range(side) for j in range(i)]
    )
    graph = nfg.NFG.from_factors((np.ones((2, 2)), scope) for scope in scopes)
    with pytest.raises(nfg.TooLargeError, match=r"needs .*(B of memory|entries)"):
        nfg.log_partition(graph)


def test_search_stops_when_the_clock_passes_the_deadline(monkeypatch):
    times = itertools.count(step=100)
    monkeypatch.setattr("nfg.planning.search.clock", SimpleNamespace(get_time=times.__next__))
    nfg.plan(*make_lattice(8, 8), seconds=1000)
    read_count = next(times) // 100
    assert 11 <= read_count <= 14  # The 11th read returns the deadline.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimize": [(0, 1)]}, "leaves 2 of 3 tensors"),
        ({"optimize": [(0, 0), (0, 1)]}, r"step 0 of the path, \(0, 0\)"),
        ({"optimize": [(0, 1), (1, 2)]}, r"step 1 of the path, \(1, 2\)"),
        ({"optimize": [(0, 1), (0, 3)]}, r"step 1 of the path, \(0, 3\)"),
        ({"optimize": "fastest"}, "unknown optimizer 'fastest'"),
        ({"optimize": 3}, "must be a name, a path or an optimizer"),
        ({"minimize": "size"}, "'time' or 'flops'"),
        ({"seconds": -1}, "seconds must be finite and non-negative"),
        ({"sizes": {"a": 2}}, "no size is given for the label 'b'"),
    ],
)
def test_plan_raises_input_error_when_an_option_is_invalid(options, message):
    with pytest.raises(nfg.InputError, match=message):
        nfg.plan(["ab", "bc", "ca"], "", **{"sizes": dict.fromkeys("abc", 2), **options})


def test_large_buffer_is_reused_until_its_retention_expires(monkeypatch):
    monkeypatch.setattr(buffer_pool, "MAX_RETAINED_BYTES", 100)
    monkeypatch.setattr(buffer_pool, "RETENTION_SECONDS", 60)
    buffer_pool.release_buffer(buffer := np.empty(1000, np.uint8))
    assert buffer_pool.acquire_buffer(900) is buffer
    monkeypatch.setattr(buffer_pool, "RETENTION_SECONDS", 0)
    buffer_pool.release_buffer(buffer)
    buffer_pool._timers[0].join()
    assert buffer_pool.acquire_buffer(900) is not buffer
