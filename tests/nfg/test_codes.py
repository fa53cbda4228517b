"""Codes and lattices, compared with the enumeration of all codewords or spin configurations."""

import functools
import itertools
import math

import networkx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nfg
from nfg import Alphabet, LinearCode, Polynomial, codes, contract, lattices, verify
from nfg.transforms import dual


def generate_random_codes(seed):
    rng = np.random.default_rng(seed)
    for order, length in [(2, 7), (2, 1), (3, 5), (4, 5), (9, 3)] * 5:
        field, row_count = Alphabet.field(order), rng.integers(length + 1)
        matrix = rng.integers(order, size=(row_count, length)) * (
            rng.random((row_count, length)) < 0.7
        )
        words = np.array(list(itertools.product(range(order), repeat=length)))
        sums = functools.reduce(field.add, field.multiply(words[:, None], matrix).T)
        yield LinearCode(checks=matrix, field=field), words[~sums.any(0)]


def build_indicator_table(code, words):
    values = np.zeros([code.field.size] * code.length, int)
    values[tuple(words.T)] = 1
    return values


def test_realisations_and_enumerators_match_the_codeword_list():
    for code, words in generate_random_codes(0):
        assert code.size == len(words)
        for equivalent in code, LinearCode(generator=code.generator, field=code.field):
            for graph in codes.tanner_graph(equivalent), codes.trellis(equivalent):
                assert_array_equal(contract(graph), build_indicator_table(code, words))
        counts = Polynomial(np.bincount(np.count_nonzero(words, axis=1)))
        assert codes.weight_enumerator(code) == counts
        other = nfg.weight_enumerator(codes.trellis(code.dual()), range(code.length))
        assert codes.macwilliams(counts, code.length, code.field) == other


def test_trellis_is_minimal():
    for code, words in generate_random_codes(1):
        graph = codes.trellis(code)
        for time in range(code.length + 1):
            past, future = (np.count_nonzero(~x.any(1)) for x in (words[:, time:], words[:, :time]))
            assert graph.alphabet(("state", time)).size == len(words) // past // future
        for probabilities in nfg.marginals(graph).values():
            assert_allclose(probabilities[probabilities > 0], probabilities.max())


def test_dual_realisations_realise_the_dual_code():
    for code, _ in generate_random_codes(2):
        for graph in codes.tanner_graph(code), codes.trellis(code):
            transformed, scale = dual(graph)
            report = verify(transformed, codes.tanner_graph(code.dual()), scale * code.size)
            assert (report.passed, report.is_exact) == (True, True)


def test_decoding_matches_brute_force():
    rng = np.random.default_rng(3)
    for code, words in generate_random_codes(3):
        likelihoods = rng.random((5, code.length, code.field.size))
        weights = likelihoods[:, range(code.length), words].prod(-1)
        assert_array_equal(codes.decode(code, likelihoods), words[weights.argmax(1)])
        assert_array_equal(codes.decode(code, likelihoods[2]), words[weights[2].argmax()])
        expected = (
            np.einsum("bw,wta->bta", weights, np.eye(code.field.size)[words])
            / weights.sum(1)[:, None, None]
        )
        assert_allclose(codes.posteriors(code, likelihoods), expected, atol=1e-13)
        assert_array_equal(codes.decode(code, likelihoods, bitwise=True), expected.argmax(-1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: LinearCode(checks=[[1, 2]]), "row 0, column 1 of the matrix is 2"),
        (lambda: LinearCode(checks=[1, 1]), "needs a matrix"),
        (lambda: LinearCode(checks=[[1]], field=6), "no field has 6 elements"),
        (lambda: LinearCode(checks=[[1]], field=Alphabet.group(2, 2)), "is not a field"),
        (lambda: Alphabet.field(4, [1, 0, 1]), "not monic and irreducible"),
        (lambda: codes.macwilliams([1, 2], 3), "not that of a linear code"),
        (lambda: codes.macwilliams(np.eye(3, dtype=int), 3), "one-dimensional"),
        (lambda: codes.macwilliams([[1, 0], [0, 1]], 2), "one-dimensional"),
        (lambda: codes.macwilliams(LinearCode(checks=[[1, 1]]), 2), "one-dimensional"),
        (lambda: codes.macwilliams([1, 0.5], 2), "count 0.5 for weight 1"),
        (lambda: codes.macwilliams([1, 1], 1.5), "length must be"),
        (lambda: codes.decode(LinearCode(checks=[[1, 1]]), [0.1, 0.9]), "need the shape"),
        (lambda: lattices.ising(["ab"], {("a", "c"): 1}), "which the lattice lacks"),
        (lambda: lattices.ising([(0, 1, 2.0)]), "a bond is two sites"),
        (lambda: codes.trellis([[1, 1]]), "code must be a LinearCode"),
        (lambda: lattices.ising(["ab"], [1, 2]), "one for each of 1"),
    ],
)
def test_invalid_input_raises_input_error(build, message):
    with pytest.raises(nfg.InputError, match=message):
        build()


def test_spin_models_accept_a_networkx_multigraph():
    graph = networkx.MultiGraph(
        [
            ("a", "b", {"J": 0.3}),
            ("a", "b", {"J": -1}),
            ("b", "c", {"J": 2}),
            ("c", "c", {"J": 0.5}),
        ]
    )
    graph.add_node("isolated")
    spins = itertools.product([1, -1], repeat=3)
    z = 2 * sum(math.exp(-0.7 * a * b + 2 * b * c + 0.5 + 0.2 * a) for a, b, c in spins)
    assert contract(lattices.ising(graph, "J", {"a": 0.2})) == pytest.approx(z)
    assert contract(lattices.ising(graph, [0.3, -1, 2, 0.5], [0.2, 0, 0, 0])) == pytest.approx(z)
    ring = (math.e + 2) ** 5 + 2 * (math.e - 1) ** 5
    assert contract(lattices.potts(networkx.cycle_graph(5), 3)) == pytest.approx(ring)


@pytest.mark.parametrize("row_count", [1, 2, 3])
@pytest.mark.parametrize("column_count", [1, 2, 4])
def test_tori_and_their_duality_match_brute_force(row_count, column_count):
    spins = np.array(list(itertools.product([1, -1], repeat=row_count * column_count))).reshape(
        -1, row_count, column_count
    )
    down, across = spins * np.roll(spins, -1, 1), spins * np.roll(spins, -1, 2)
    free = down[:, :-1].sum((1, 2)) + across[:, :, :-1].sum((1, 2))
    assert contract(lattices.ising(lattices.grid(row_count, column_count), 0.4)) == pytest.approx(
        np.exp(0.4 * free).sum()
    )
    seams = [
        [a * down[:, -1].sum(1) + b * across[:, :, -1].sum(1) for b in (1, -1)] for a in (1, -1)
    ]
    expected = np.exp(0.4 * (free + seams)).sum(-1)
    assert contract(lattices.ising(lattices.torus(row_count, column_count), 0.4)) == pytest.approx(
        expected[0, 0]
    )
    report = lattices.kramers_wannier(row_count, column_count, 0.4)
    assert report.passed
    assert_allclose(report.right, expected)


def test_kramers_wannier_duality_holds():
    values = contract(lattices.sectors(3, 3, 0.6166791594))
    assert_allclose(values, [[143617.630702, 16132.606464], [16132.606464, 4679.152964]], rtol=1e-8)
    assert all(lattices.kramers_wannier(6, 7, coupling) for coupling in (1e-3, 0.44, 3))


@pytest.mark.parametrize("order", [2, 3, 4])
@pytest.mark.parametrize("semiring", ["sum-product", "min-sum"])
def test_iterative_decoding_corrects_errors_and_reports_failures(order, semiring):
    rng, field = np.random.default_rng(order), nfg.Alphabet.field(order)
    checks = np.zeros((60, 120), int)
    for column in checks.T:
        column[rng.choice(60, 3, replace=False)] = rng.integers(1, order, 3)
    code = nfg.LinearCode(checks=checks, field=field)
    sent = code.generator[rng.integers(code.dimension, size=40)]
    noise = np.linspace(0.2, 1.2, 40)[:, None, None]
    received = np.eye(order)[sent] + noise * rng.normal(size=(40, 120, order))
    likelihoods = np.exp(received / noise**2)
    words, succeeded = codes.decode_iteratively(code, likelihoods, semiring=semiring)
    assert (likelihoods.argmax(-1) != sent)[:10].any()
    assert np.array_equal(words[:10], sent[:10])
    syndromes = field.states(field.digits(field.multiply(checks, words[:, None])).sum(2))
    assert np.array_equal(succeeded, ~syndromes.any(1))
    assert not succeeded.all()
    for row in 0, 17, 25:
        single = codes.decode_iteratively(code, likelihoods[row], semiring=semiring)
        assert single.succeeded == succeeded[row]
        assert np.array_equal(single.words, words[row])


@pytest.mark.parametrize("schedule", ["sequential", "parallel"])
def test_iterative_decoding_handles_a_symbol_of_very_high_degree(schedule):
    code = nfg.LinearCode(checks=np.column_stack([np.ones(1200, int), np.eye(1200, dtype=int)]))
    likelihoods = [[[1, 1.1]] * 1201, [[1.1, 1]] * 1201, [[9, 1]] + [[1, 1.1]] * 1200]
    words, succeeded = codes.decode_iteratively(code, likelihoods, schedule=schedule)
    assert (words.sum(1).tolist(), succeeded.all()) == ([1201, 0, 1201], True)


def test_iterative_decoding_handles_erasures_and_impossible_words(each_backend):
    code = nfg.LinearCode(checks=[[1, 1, 0], [0, 1, 1]])
    zero, one, erased = [1, 0], [0, 1], [1, 1]
    batch = [[erased, erased, one], [erased] * 3, [zero, erased, one]]
    words, succeeded = codes.decode_iteratively(code, batch)
    assert (words[0].tolist(), succeeded.tolist()) == ([1, 1, 1], [True, False, False])
    assert codes.decode_iteratively(code, np.ones((0, 3, 2))).words.shape == (0, 3)
    assert codes.decode_iteratively(nfg.LinearCode(checks=[[0, 0]]), [one, zero]).succeeded
    for invalid in "abc", [one, one, [1j, 1]]:
        with pytest.raises(nfg.InputError, match="must be real numbers"):
            codes.decode_iteratively(code, invalid)
    with pytest.raises(nfg.InputError, match="symbol 1 in word 0 is -1"):
        codes.decode_iteratively(code, [one, [-1, 1], one])
