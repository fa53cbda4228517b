"""The laws of each semiring, and contraction in the exact ones against Python arithmetic."""

import functools
import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import sympy
from oracles import generate_shapes, list_grid_bonds

import nfg
from nfg import NFG, Optimum, Polynomial, Semiring
from nfg.numeric.semirings import SEMIRINGS

x = Polynomial([0, 1])
UNION = Semiring("sets", operator.or_, operator.and_, frozenset(), frozenset("abc"))
SAMPLES = {
    "sum-product": [-2, Fraction(1, 3), 10**30],
    "max-product": [Fraction(1, 3), 2, 5],
    "log": [-700.0, 0.3, 5.0],
    "max-sum": [-2, 3, 7],
    "min-sum": [-2, 3, 7],
    "boolean": [],
    "min-count": [Optimum(1, 2), Optimum(1, 3), Optimum(-4, 1)],
    "polynomial": [1 + x, x**-2 - 3, 2 * x**5],
}


@pytest.mark.parametrize(
    ("semiring", "samples"),
    [
        *((semiring, SAMPLES[name]) for name, semiring in SEMIRINGS.items()),
        (Semiring.modulo(12), [3, 8, 11]),
        (Semiring.polynomials(2), [1 + x, x**2 - 3, 2 * x]),
        (UNION, [frozenset("a"), frozenset("ab"), frozenset("c")]),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_semiring_satisfies_laws(semiring, samples):
    semiring.check_laws(samples, math.isclose if semiring.name == "log" else operator.eq)


def test_check_laws_names_violated_law():
    with pytest.raises(nfg.InputError, match=r"violates the law a \(b \+ c\) = a b \+ a c"):
        Semiring("signed max-product", max, operator.mul, -math.inf, 1).check_laws([-1, 2, 3])


def contract_by_enumeration(inputs, output, sizes, tables, add=operator.add, multiply=operator.mul):
    result = {}
    for states in itertools.product(*map(range, sizes.values())):
        assignment = dict(zip(sizes, states, strict=True))
        terms = [
            table[tuple(assignment[i] for i in scope)]
            for table, scope in zip(tables, inputs, strict=True)
        ]
        term, key = functools.reduce(multiply, terms), tuple(assignment[i] for i in output)
        result[key] = add(result[key], term) if key in result else term
    return [result[key] for key in sorted(result)]


def generate_random_cases(draw_entry, case_count=25):
    rng = np.random.default_rng(0)
    for _ in range(case_count):
        inputs, output, sizes = generate_shapes(rng, 5, 7, 4, max_entry_count=400)
        tables = [np.empty([sizes[i] for i in scope], object) for scope in inputs]
        for table in tables:
            for index in np.ndindex(table.shape):
                table[index] = draw_entry(lambda stop: int(rng.integers(stop)))
        yield (inputs, output, sizes), tables


@pytest.fixture(params=["by objects", "by moduli"])
def _exact_strategy(request, monkeypatch):
    seconds = 0 if request.param == "by objects" else math.inf
    monkeypatch.setattr("nfg.execution.exact.integers._predict_object_seconds", lambda *_: seconds)


def contract_with_plan(shapes, tables, semiring="sum-product"):
    result = nfg.plan(*shapes, seconds=0).contract(tables, semiring)
    return result.ravel().tolist() if isinstance(result, np.ndarray) else [result]


@pytest.mark.usefixtures("_exact_strategy")
@pytest.mark.parametrize(
    "draw_entry",
    [
        lambda randrange: randrange(2**40) - 2**39,
        lambda randrange: (randrange(9) - 4) * 7 ** randrange(900),
        lambda randrange: Fraction(randrange(20) - 5, 1 + randrange(1000)),
        lambda randrange: Polynomial(
            {randrange(9) - 3: randrange(2**40) - 2**39, 2 * randrange(3): 1}
        ),
        lambda randrange: Polynomial({4 * randrange(3): Fraction(randrange(5), 3)}),
        lambda randrange: Polynomial({randrange(10**9): randrange(3)}) + 1,
        lambda randrange: Polynomial([randrange(8) / 4, 0.5]),
    ],
    ids=["integers", "huge", "fractions", "polynomials", "rational", "sparse", "float"],
)
def test_exact_sum_product_matches_enumeration(draw_entry):
    for shapes, tables in generate_random_cases(draw_entry):
        expected = contract_by_enumeration(*shapes, tables)
        assert contract_with_plan(shapes, tables) == expected
        if isinstance(expected[0], Polynomial):
            truncated = [polynomial.truncated(4) for polynomial in expected]
            assert contract_with_plan(shapes, tables, Semiring.polynomials(4)) == truncated


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("modulus", [2, 12, 10**9 + 7, 2**44 - 1, 2**61 - 1, 10**30])
def test_modular_semiring_matches_enumeration(modulus):
    for shapes, tables in generate_random_cases(lambda randrange: randrange(2**62) - 2**61):
        expected = [value % modulus for value in contract_by_enumeration(*shapes, tables)]
        assert (
            contract_with_plan(shapes, [x.astype(int) for x in tables], Semiring.modulo(modulus))
            == expected
        )


def test_long_sums_of_large_residues_are_exact():
    modulus, rng = 2**44 - 17, np.random.default_rng(1)
    for a in rng.integers(modulus, size=(40, 700)), np.full((40, 700), modulus // 2):
        expected = a.astype(object) @ np.ones((700, 9), object) % modulus
        result = nfg.einsum("ij,jk", a, np.ones((700, 9), int), semiring=Semiring.modulo(modulus))
        assert (result == expected).all()
        expected = a.astype(object) @ a.T.astype(object) % modulus
        assert (nfg.einsum("ij,kj", a, a, semiring=Semiring.modulo(modulus)) == expected).all()


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("convert_cost", [int, float, Fraction, lambda cost: cost * 2**70])
def test_min_count_matches_enumeration(convert_cost):
    semiring = SEMIRINGS["min-count"]
    for shapes, tables in generate_random_cases(lambda randrange: randrange(3) - 1):
        histograms = contract_by_enumeration(
            *shapes, [np.asarray(x**table, object) for table in tables]
        )
        expected_optima = [next(iter(histogram.coefficients.items())) for histogram in histograms]
        costs = [
            np.array(np.asarray(np.frompyfunc(convert_cost, 1, 1)(table)).tolist())
            for table in tables
        ]
        assert contract_with_plan(shapes, costs, semiring) == [
            (convert_cost(cost), n) for cost, n in expected_optima
        ]


def test_optima_tie_only_within_rounding_error():
    options = [([0.1, 0.3, 0.3 + 1e-12, 1e9], "a"), ([0.2, 0, 0, 0], "a")]
    assert nfg.count_optima(NFG.from_factors(options, entries="costs")) == 2


@pytest.mark.parametrize("length", [100, 1500])
def test_count_optima_is_exact_beyond_float64(length):
    ring = NFG.from_factors(
        ((np.eye(3), (i, (i + 1) % length)) for i in range(length)), entries="costs"
    )
    assert nfg.count_optima(ring) == 2**length + 2  # the proper 3-colourings of an even cycle


def test_counts_match_published_values():
    hard_squares = NFG.from_factors(([[1, 1], [1, 0]], bond) for bond in list_grid_bonds(12, 12))
    assert nfg.count_models(hard_squares) == 162481813349792588536582997  # OEIS A006506
    torus = [
        ((r, c), other)
        for r in range(4)
        for c in range(4)
        for other in [((r + 1) % 4, c), (r, (c + 1) % 4)]
    ]
    ising = NFG.from_factors(([[-0.5, 0.5], [0.5, -0.5]], bond) for bond in torus)
    density = nfg.density_of_states(ising, step=0.5)
    assert [*density.coefficients.items()][:4] == [(-32, 2), (-24, 32), (-20, 64), (-16, 424)]
    assert (density(1), density.coefficients[0]) == (2**16, 20524)
    assert nfg.density_of_states(ising, step=0.5, degree=-20) == density.truncated(-20)
    with pytest.raises(nfg.InputError, match="not an integer multiple of step=1"):
        nfg.density_of_states(ising)


def test_symbols_stay_symbolic():
    a, b = sympy.symbols("a b")
    ring = NFG.from_factors(([[a, b], [b, a]], (i, (i + 1) % 5)) for i in range(5))
    assert sympy.expand(nfg.contract(ring) - (a + b) ** 5 - (a - b) ** 5) == 0
    assert nfg.contract(ring, evidence=dict.fromkeys(range(5), 0)) == a**5
    with pytest.raises(nfg.SignedWeightsError, match="entry 0 of factor 0"):
        nfg.marginals(ring)
    with pytest.raises(nfg.InputError, match="not an element of the min-sum semiring"):
        nfg.contract(ring, "min-sum")


def test_custom_semiring_accepts_objects_and_structured_factors():
    subsets = [frozenset(letters) for letters in ("", "a", "ab", "bc", "c")]
    for shapes, tables in generate_random_cases(lambda randrange: subsets[randrange(5)]):
        assert contract_with_plan(shapes, tables, UNION) == contract_by_enumeration(
            *shapes, tables, operator.or_, operator.and_
        )
    graph = NFG.from_factors([(subsets[2:4], "p"), (nfg.Clause([1, 0]), "pq")], "q")
    assert nfg.contract(graph, UNION).tolist() == [frozenset("abc"), frozenset("bc")]
    assert nfg.contract(graph, UNION, {"p": [0, -1, 1, 1]})[:, 1].tolist() == [
        subsets[0],
        *[subsets[3]] * 3,
    ]


def test_integer_costs_stay_exact_with_clause():
    graph = NFG.from_factors([([0, 2**60 + 1], "a"), (nfg.Clause([1]), "a")], entries="costs")
    assert nfg.contract(graph, "min-sum") == 2**60 + 1
    assert nfg.best_configuration(graph).cost == 2**60 + 1


@pytest.mark.parametrize(
    ("table", "semiring", "message"),
    [
        ([1, -1], "max-product", "entry 1 of operand 0 is -1"),
        ([1, 0.5], Semiring.modulo(5), "entry 1 of operand 0 is 0.5"),
        ([1j, 0], "min-count", "needs real entries"),
        ([1, 2], "minsum", "did you mean 'min-sum'"),
    ],
)
def test_entry_outside_semiring_raises_input_error(table, semiring, message):
    with pytest.raises(nfg.InputError, match=message):
        nfg.einsum("i->", table, semiring=semiring)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_complex_coefficients_do_not_leave_the_float_range(size):
    factors = [([size * 1j, size], "a")] * 2
    with pytest.raises(nfg.RangeError, match="complex coefficient"):
        nfg.weight_enumerator(nfg.NFG.from_factors([*factors, ([1j, 1], "a")]))
    graph = nfg.NFG.from_factors([*factors, *[([1 / size, 2 / size], "a")] * 2, (1j, ())])
    assert dict(nfg.weight_enumerator(graph).coefficients) == pytest.approx({0: -1j, 1: 4j})
