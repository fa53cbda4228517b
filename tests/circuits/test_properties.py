import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from polynomials import create_random_circuit, evaluate_circuit

import circuits
from circuits import CircuitError, variables
from circuits.circuit import PRODUCT, SUM
from circuits.identities import _choose_modulus


def list_scopes(circuit):
    def merge_scopes(scopes):
        return frozenset().union(*scopes)

    return circuit.fold(
        (frozenset([x]) for x in circuit.leaf_variables.tolist()), merge_scopes, merge_scopes
    )


def generate_vtrees(names):
    """Yield each vtree over `names` as the list of its splits."""
    if len(names) < 2:
        yield []
        return
    first, *rest = names
    for size in range(len(rest)):
        for others in itertools.combinations(rest, size):
            left, right = {first, *others}, set(rest) - set(others)
            for x, y in itertools.product(
                generate_vtrees(sorted(left)), generate_vtrees(sorted(right))
            ):
                yield [(left, right), *x, *y]


def create_unstructured_circuit(rng, variable_count):
    names = variables(variable_count)
    nodes = [*names, *(~x for x in names)]
    for _ in range(rng.integers(1, 9)):
        x, y = (nodes[index] for index in rng.integers(len(nodes), size=2))
        nodes.append(x * y if rng.random() < 0.5 else x + y)
    return sum(nodes[-2:]).circuit("likelihood", names)


def test_structural_checks_match_their_definitions():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(600):
        circuit = create_unstructured_circuit(rng, 4)
        if rng.random() < 0.2:
            circuit = create_random_circuit(rng, 4, "network", "decomposable")[0]
        scopes, scopes_by_kind = list_scopes(circuit), {SUM: [], PRODUCT: []}
        for _, kind, children, _ in circuit.inner_nodes():
            scopes_by_kind[kind].append([scopes[child] for child in children])
        pairs = [pair for pair in scopes_by_kind[PRODUCT] if len(pair) == 2 and all(pair)]
        expected = (
            all(len(set(child_scopes)) == 1 for child_scopes in scopes_by_kind[SUM]),
            all(not x & y for x, y in pairs),
            any(
                all(
                    any((x <= a and y <= b) or (x <= b and y <= a) for a, b in tree)
                    for x, y in pairs
                )
                for tree in generate_vtrees(range(4))
            ),
        )
        checks = circuits.check_smooth, circuits.check_decomposable, circuits.check_structured
        assert tuple(check(circuit).holds for check in checks) == expected
        outcomes.add(expected)
    assert len(outcomes) >= 5


@pytest.mark.parametrize("shape", ["structured", "decomposable", "deterministic"])
def test_check_deterministic_is_correct_when_decided(shape):
    rng = np.random.default_rng(1)
    for _ in range(30):
        variable_count = int(rng.integers(2, 5))
        circuit = create_random_circuit(rng, variable_count, "network", shape)[0]
        is_deterministic = True
        for states in itertools.product(range(2), repeat=variable_count):
            values = np.eye(2, dtype=bool)[list(states)].ravel().tolist()
            for _, kind, children, edges in circuit.inner_nodes():
                is_nonzero = [
                    values[x] and w != 0
                    for x, w in zip(children, circuit.weights[edges], strict=True)
                ]
                values.append(any(is_nonzero) if kind == SUM else all(is_nonzero))
                is_deterministic &= kind != SUM or sum(is_nonzero) < 2
        allowed = [is_deterministic, None] if shape == "decomposable" else [is_deterministic]
        assert circuits.check_deterministic(circuit).holds in allowed


def test_check_multilinear_matches_the_expanded_polynomial():
    rng, outcomes = np.random.default_rng(2), set()
    for _ in range(60):
        circuit = create_unstructured_circuit(rng, 3)
        expanded = circuits.to_sympy(circuit)
        expected = all(expanded.diff(x, 2) == 0 for x in expanded.free_symbols)
        assert circuits.check_multilinear(circuit).holds == expected
        outcomes.add(expected)
    assert outcomes == {True, False}


def test_failed_check_reports_the_node():
    x, y = variables("x y")
    circuit = (x * (x + y) + y).circuit("generating")
    for check in circuits.check_decomposable, circuits.check_multilinear, circuits.check_structured:
        verdict = check(circuit)
        assert circuit.kinds[verdict.node] == PRODUCT
        assert f"product {verdict.node}" in verdict.reason
    with pytest.raises(CircuitError, match="not multilinear in 'x'"):
        circuits.convert(circuit, "network")
    with pytest.raises(CircuitError, match="lacks 'y'"):
        circuits.convert((x * y + ~x).circuit("network"), "generating")


def test_check_multilinear_distinguishes_small_squares_from_rounding():
    x, y = variables("x y")
    assert not circuits.check_multilinear((0.3 * x * y + 1e-9 * x * x).circuit("generating"))
    assert circuits.check_multilinear(((0.1 + 0.2) * x * x - 0.3 * x * x + y).circuit("generating"))


@pytest.mark.parametrize("semantics", ["generating", "likelihood", "fourier"])
@pytest.mark.parametrize("small", [1e-12, 1e-20, -1e-200, 1e-30j])
def test_check_multilinear_finds_small_squares_among_signed_terms(small, semantics):
    x, y = variables("x y")
    for rest in (
        1.0 + 2 * x + y - 0.5 * x * y,
        0.1 - 0.7e15 * x * y,
        (x + y) ** 2 - x * x - y * y + 0.1,
        (0.1 + 0.2) * x * x * y - 0.3 * x * x * y + x,
        (0.1 + 0.2j) * 3 * y * y - (0.3 + 0.6j) * y * y + x,
    ):
        assert circuits.check_multilinear(rest.circuit(semantics))
        assert not circuits.check_multilinear((rest + small * x * x).circuit(semantics))


def create_rounding_residue(monomial):
    return (0.1 + 0.2) * monomial - 0.3 * monomial


@pytest.mark.parametrize("semantics", ["generating", "likelihood", "fourier"])
@pytest.mark.parametrize("weight", [1e-25, -1e-200, 1e-30j])
def test_check_multilinear_finds_a_power_that_is_dominated_at_every_scale(weight, semantics):
    x, y = variables("x y")
    residues = y + create_rounding_residue(x**2) + create_rounding_residue(x**4)
    assert circuits.check_multilinear(residues.circuit(semantics))
    assert circuits.check_multilinear((residues + weight * x**3).circuit(semantics)).holds is False


def test_check_multilinear_finds_a_missing_variable_between_rounding_residues():
    x, y = variables("x y")
    residues = x * y + create_rounding_residue(x * x) + create_rounding_residue(~x * ~x)
    assert circuits.check_multilinear(residues.circuit("network"))
    hidden = residues + 1e-30 * x * ~x
    assert circuits.check_multilinear(hidden.circuit("network")).holds is False


def test_check_multilinear_decides_large_circuits_only_if_cancellation_is_local():
    x, *others = variables(41)
    product = math.prod(1 + 0.3 * y for y in others)
    local = (create_rounding_residue(x * x) + x) * product
    assert circuits.check_multilinear(local.circuit("generating"))
    residues = create_rounding_residue(x**2 * product) + create_rounding_residue(x**4 * product)
    circuit = (residues + 1e-30 * x**3).circuit("generating")
    assert circuits.check_multilinear(circuit).holds is None
    with pytest.raises(CircuitError, match=r"undecided.*Fraction weights"):
        circuits.convert(circuit, "network")


def test_small_terms_fail_network_and_quotient_checks():
    x, y = variables("x y")
    assert not circuits.check_multilinear(
        (0.3 * x * y - 0.7 * ~x * y + 1e-20 * x).circuit("network")
    )
    with pytest.raises(CircuitError, match="no polynomial"):
        circuits.eliminate_division((0.3 * x + 1e-20 / (1 + y)).circuit("generating"))


def test_check_multilinear_accepts_squares_that_cancel_up_to_rounding():
    rng, (x, y, z) = np.random.default_rng(0), variables("x y z")
    for _ in range(30):
        a, b, c, d = rng.normal(size=4).tolist()
        product = (a * x + b * y) * (c * x + d * y + z) - (a * c) * x * x - (b * d) * y * y
        assert circuits.check_multilinear(product.circuit("generating"))
        quotient = (a * c * x * y + a * d * x + b * c * y + b * d) / (a * x + b)
        assert circuits.check_multilinear(
            circuits.eliminate_division(quotient.circuit("generating"))
        )


@pytest.mark.parametrize("prime", [2147483629, 2**31 - 1])
def test_check_multilinear_finds_squares_with_prime_weights(prime):
    x, y = variables("x y")
    square = x * x
    for term in prime * square, (prime - 1) * square + square, square / prime, 1j * prime * square:
        assert not circuits.check_multilinear((term + y).circuit("generating"))
    assert circuits.check_multilinear((prime * (square / prime) - square + y).circuit("generating"))
    with pytest.raises(CircuitError, match="no polynomial"):
        circuits.eliminate_division((x + prime / (1 + y)).circuit("generating"))


def test_choose_modulus_skips_primes_that_divide_a_weight():
    prime = _choose_modulus([1], np.random.default_rng(0))[0]
    for weight in 3 * prime, Fraction(1, prime), complex(pow(2, prime // 4, prime), -1):
        assert _choose_modulus([0, weight], np.random.default_rng(0))[0] != prime


def test_check_multilinear_finds_a_square_among_large_positive_terms():
    names = variables(80)
    expression = math.prod(1.0 + x for x in names) + names[0] ** 2
    assert not circuits.check_multilinear(expression.circuit("generating"))


def test_repeated_squaring_fails_both_checks():
    power = x = variables("x")[0]
    for _ in range(200):
        power = power * power
    circuit = (power * x).circuit("generating")
    assert not circuits.check_decomposable(circuit)
    assert not circuits.check_multilinear(circuit)


def test_deep_circuits_do_not_exceed_the_recursion_limit():
    names, chain = variables(3000), 1
    for x in names:
        chain = chain * x + Fraction(1, 2) * (chain * ~x)
    circuit = chain.circuit("network")
    assert circuits.check_structured(circuit)
    assert circuits.check_deterministic(circuit)
    assert (
        evaluate_circuit(circuits.convert(circuit, "generating"), [1] * 6000)
        == Fraction(3, 2) ** 3000
    )


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda x: (~x).circuit("generating"), "not its indicators"),
        (lambda x: x.circuit("moment"), "unknown semantics"),
        (lambda x: x.circuit("network", variables("y")), "not among the variables"),
        (lambda x: (x * float("nan")).circuit("generating"), "nan"),
        (lambda x: x * "2", "numbers"),
        (lambda _: variables(2.5), "non-negative integer"),
        (lambda x: x**-1, "non-negative integer"),
        (lambda x: x.indicator(2), "states 0 to 1"),
        (lambda x: circuits.DeterminantalProcess(marginal_kernel=[[1, 2]]), "square"),
        (lambda x: circuits.permanent_reduction([[2]]), "0 and 1"),
    ],
)
def test_invalid_arguments_raise_circuit_error(action, message):
    with pytest.raises(CircuitError, match=message):
        action(*variables("x"))
