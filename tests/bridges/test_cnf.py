"""The extensions of DIMACS that model counters and their preprocessors write."""

import itertools
import math

import numpy as np
import pytest

import bridges
import nfg

CNF = "p cnf 2 1\n1 2 0\n"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("c MUST MULTIPLY BY 8 0", 24),
        ("c MUST MULTIPLY BY 1", 3),
        ("c MUST MULTIPLY BY 2**70", 3 * 2**70),
        ("c MUST MULTIPLY BY 0 0", 0),
        ("c MUST MULTIPLY BY 16/2 0", 24),
        (f"c MUST MULTIPLY BY {11 * 2**1100} 0", 33 * 2**1100),
        ("c MUST MULTIPLY BY 5 0\nc p show 1 0", 10),
        ("c MUST MULTIPLY BY 4 0\nc p show 0", 4),
        ("c must multiply by two for the symmetric case", 3),
        ("c weights 1 to 3 are unused", 3),
        ("c ind 1 0 the first variable", 2),
        ("c ind 1 is the first variable", 3),
    ],
    ids=range(12),
)
def test_directives_give_the_expected_unweighted_count(write_file, lines, expected):
    graph = bridges.read(write_file("f.cnf", CNF + lines))
    assert nfg.count_models(graph) == expected
    if expected < 2**100:
        assert nfg.count_models(graph, weighted=True) == expected


def test_small_multiplier_scales_z(write_file):
    for multiplier in range(40):
        graph = bridges.read(write_file("f.cnf", f"{CNF}c MUST MULTIPLY BY {multiplier} 0"))
        assert nfg.contract(graph) == 3 * multiplier


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("c p weight 1 0.25 0\nc MUST MULTIPLY BY 8 0", 10),
        ("c MUST MULTIPLY BY 1/4 0", 0.75),
        ("c MUST MULTIPLY BY -2 0", -6),
        ("c MUST MULTIPLY BY 1 + 2i 0", 3 + 6j),
        ("c p weight 1 0.5+2i 0\nc p weight -1 -i 0", 1 + 3j),
        ("c p weight 1 1/2-1/4i 0\nc p weight -1 1e-1+2e+1i", 1.1 + 19.5j),
        ("c p weight 1 1e-1i 0\nc p weight -1 1 + -2i 0", 1 - 1.8j),
        ("c p weight 1 0.5+2i 0", 1.5 + 2j),
        (f"c p weight 1 {10**400}/{4 * 10**400} 0", 1.25),
        (f"c p weight 1 1{'0' * 5000}/4{'0' * 5000} 0", 1.25),
        ("c p weight 1 0 0\nc p weight -1 3", 3),
        ("c weights 1 2 3 4 from the manual", 13),
        ("x1 2 0\nc p show 1 0\nc p optshow 1 2 0\nc p weight 2 3 0\nc p weight -2 4 0", 7),
    ],
    ids=range(13),
)
def test_directives_give_the_expected_weighted_count(write_file, lines, expected):
    graph = bridges.read(write_file("f.cnf", CNF + lines))
    assert nfg.count_models(graph, weighted=True) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("exponent", [-1000, -300, 310])
def test_multiplier_outside_float64_is_preserved(write_file, exponent):
    graph = bridges.read(
        write_file("f.cnf", f"{CNF}w 1 -1\nw 2 -1\nc MUST MULTIPLY BY 2e{exponent} 0")
    )
    assert nfg.log_partition(graph) == pytest.approx(math.log(6) + exponent * math.log(10))


@pytest.mark.parametrize(
    ("name", "text", "evidence"),
    [
        ("f.cnf", "p cnf 1 1\nc p weight 1 {} 0\n-1 0", None),
        ("f.cnf", "p cnf 1 1\nc p weight -1 99999999999999999/100000000000000000 0\n1 0", None),
        ("f.cnf", "p cnf 1 1\nw 1 {}\n-1 0", None),
        ("m.dem", "error[a#{{]({}) D0", {"D0": 0}),
        ("m.txt", "Bernoulli(V0|p={})", {"V0": 0}),
        ("m.jpc", "jpc 1\nB 0 0 1 1 {}", {1: 0}),
    ],
)
def test_complement_is_taken_before_rounding(write_file, name, text, evidence):
    if name == "m.dem":
        pytest.importorskip("stim")
    model = bridges.read(write_file(name, text.format("0.99999999999999999")))
    graph = model if isinstance(model, nfg.NFG) else bridges.to_nfg(model)
    assert nfg.log_partition(graph, evidence) == pytest.approx(math.log(1e-17))


def test_header_may_count_projected_variables(write_file):
    assert (
        nfg.count_models(bridges.read(write_file("f.cnf", "p cnf 3 1 2\nc p show 1 2 0\n1 2 0")))
        == 3
    )


@pytest.mark.parametrize("seed", range(20))
def test_xor_constraints_match_brute_force(write_file, tmp_path, seed):
    rng = np.random.default_rng(seed)
    clause, *xors = (
        rng.integers(1, 7, size) * rng.choice([-1, 1], size) for size in rng.integers(1, 6, 3)
    )
    prefixes = zip(["", "x", "x "], [clause, *xors], strict=True)
    lines = [prefix + " ".join(map(str, [*literals, 0])) for prefix, literals in prefixes]
    graph = bridges.read(write_file("f.cnf", "\n".join(["p cnf 6 3", *lines])))
    rows = np.array([*itertools.product([0, 1], repeat=6)])
    true_counts = [(rows[:, abs(x) - 1] == (x > 0)).sum(1) for x in (clause, *xors)]
    models = rows[(true_counts[0] > 0) & (true_counts[1] % 2 == 1) & (true_counts[2] % 2 == 1)]
    assert nfg.count_models(graph) == len(models)
    assert nfg.count_models(graph, onto=[1, 2]) == len(np.unique(models[:, :2], axis=0))
    for suffix in (".nfg", ".uai"):
        bridges.write(path := tmp_path / f"f{suffix}", graph)
        assert nfg.count_models(bridges.read(path)) == len(models)
    if len(models):
        marginals = nfg.marginals(graph)
        assert list(marginals) == list(nfg.sample(graph, 1)) == [1, 2, 3, 4, 5, 6]
        assert [x[1] for x in marginals.values()] == pytest.approx(models.mean(0))


@pytest.mark.parametrize("sign", [1, -1])
def test_long_xor_constraint_halves_the_count(write_file, sign):
    literals = " ".join(map(str, [sign, *range(2, 101)]))
    graph = bridges.read(write_file("f.cnf", f"p cnf 100 1\nx{literals} 0"))
    assert nfg.count_models(graph) == 2**99
    assert nfg.count_models(graph, dict.fromkeys(range(1, 101), 0)) == (sign < 0)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("c MUST MULTIPLY BY 2\nc MUST MULTIPLY BY 2", "line 4: .* already given on line 3"),
        ("c MUST MULTIPLY BY 3**2", "line 3: cannot read the multiplier"),
        ("c MUST MULTIPLY BY 1e999999999", "line 3: .* exponent above"),
        ("c p weight 1 1/0 0", "line 3: '1/0' is not a finite number"),
        ("c p weight 1 0.5 0.5 0", "line 3: '0.5 0.5' is not a finite number"),
        ("c p weight 1 1.00000000000000001 0", "line 3: .* not a probability"),
        (f"c p weight 1 0.{'9' * 400} 0", "line 3: for the literal -1, .* outside the range"),
        ("c weights 1 2 3,5 4", "line 3: '3,5' is not a finite number"),
        ("c ind 1, 2, 0", "line 3: expected integers"),
        ("x1 2", "line 3: an XOR constraint needs"),
        ("x1 3 0", "line 3: 3 is too large"),
        ("1 0\n\n2 0\n1 y 0\n1 0", "line 6: expected integers, got '1 y 0'"),
    ],
    ids=range(12),
)
def test_invalid_line_raises_input_error(write_file, lines, message):
    with pytest.raises(nfg.InputError, match=message):
        bridges.read(write_file("f.cnf", CNF + lines))
