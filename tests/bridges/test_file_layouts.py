"""Formats whose writers disagree about the layout: alist, UAI tables and UAI evidence."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import bridges
import nfg

HAMMING = np.arange(1, 8) >> np.arange(3)[:, None] & 1


def format_alist(matrix):
    """Return the alist text that lists the rows of `matrix` first."""
    sides = matrix, matrix.T
    lines = [matrix.shape, [side.sum(1).max() for side in sides], *(side.sum(1) for side in sides)]
    lines += [np.flatnonzero(row) + 1 for side in sides for row in side]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def build_array_code(prime, band_count):
    """Return the checks of a regular LDPC code, of which `band_count - 1` are redundant."""
    identity = np.eye(prime, dtype=int)
    return np.block(
        [[np.roll(identity, i * j, 1) for j in range(prime)] for i in range(band_count)]
    )


RING = np.eye(9, dtype=int) + np.roll(np.eye(9, dtype=int), 1, 1)


@pytest.mark.parametrize(
    "matrix",
    [
        HAMMING,
        np.array([[1, 1, 0], [0, 1, 1], [0, 0, 0]]),
        np.vstack([HAMMING.T @ HAMMING % 2, HAMMING[:1]]),
        np.vstack([RING, RING[0] ^ RING[1]]),
    ],
    ids=["wide", "square", "tall with redundant checks", "tall repetition code"],
)
def test_ambiguous_alist_needs_an_orientation(write_file, matrix):
    path = write_file("h.alist", format_alist(matrix))
    with pytest.raises(nfg.InputError, match=r"orientation='rows-first'.*--orientation"):
        bridges.read(path)
    assert_array_equal(bridges.read_code(path, orientation="rows-first").checks, matrix)
    assert_array_equal(bridges.read_code(path, orientation="columns-first").checks, matrix.T)


def test_square_alist_with_one_code_needs_no_orientation(write_file):
    assert bridges.read_code(write_file("h.alist", format_alist(RING))).size == 2


@pytest.mark.parametrize("checks", [HAMMING, build_array_code(7, 4)], ids=["full rank", "regular"])
def test_ordinary_alist_is_read_columns_first(write_file, checks):
    assert_array_equal(
        bridges.read_code(write_file("h.alist", format_alist(checks.T))).checks, checks
    )


def test_tall_alist_written_by_ldpc_needs_an_orientation(tmp_path):
    checks = build_array_code(7, 4).T
    pytest.importorskip("ldpc.alist").save_alist(path := tmp_path / "h.alist", checks)
    with pytest.raises(nfg.InputError, match=r"49 checks on 28 bits.*orientation='rows-first'"):
        bridges.read_code(path)
    assert_array_equal(bridges.read_code(path, orientation="rows-first").checks, checks)


def test_alist_written_by_ldpc_is_read_rows_first(tmp_path):
    pytest.importorskip("ldpc.alist").save_alist(path := tmp_path / "h.alist", HAMMING)
    assert nfg.count_models(bridges.read(path, orientation="rows-first")) == 16


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("h.alist", {"orientation": "rows"}, "one of 'columns-first', 'rows-first', not 'rows'"),
        ("h.txt", {"orientation": "rows-first"}, "applies only to .alist files"),
        ("m.bif", {"table_order": "pyagrum"}, "applies only to .uai and .LG files"),
    ],
)
def test_invalid_option_raises_input_error(write_file, name, options, message):
    with pytest.raises(nfg.InputError, match=message):
        bridges.read(write_file(name, ""), **options)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("m.uai", ".1 .5 .9 .5"),
        ("m.uai", ".5 .501 .5 .499"),
        ("m.uai", ".33 .5 .66 .5"),
        ("m.LG", " ".join(map(str, np.log([0.1, 0.5, 0.9, 0.5])))),
    ],
)
def test_bayes_table_with_the_child_slowest_needs_a_table_order(write_file, name, table):
    path = write_file(name, f"BAYES 2 2 2 2 1 0 2 0 1 2 .25 .75 4 {table}")
    with pytest.raises(nfg.InputError, match=r"Factor 1 .*'first-fastest' \(--table-order"):
        bridges.read(path)
    expected = np.array(table.split(), float).reshape(2, 2)
    assert_array_equal(bridges.read(path, table_order="last-fastest").vertex(1).factor, expected)
    assert_array_equal(bridges.read(path, table_order="first-fastest").vertex(1).factor, expected.T)


@pytest.mark.parametrize("table", [".1 .9 .5 .5", ".1 0 .5 0", "1 2 3 4", "1e308 1e308 1e308 0"])
def test_other_bayes_tables_are_read_as_specified(write_file, table):
    graph = bridges.read(write_file("m.uai", f"BAYES 2 2 2 1 2 0 1 4 {table}"))
    assert graph.tables.values.tolist() == list(map(float, table.split()))


def test_uai_written_by_pgmpy_needs_first_fastest(tmp_path):
    models = pytest.importorskip("pgmpy.models")
    readwrite = pytest.importorskip("pgmpy.readwrite")
    network = models.DiscreteBayesianNetwork([("a", "c"), ("b", "c")])
    network.get_random_cpds(n_states={"a": 2, "b": 3, "c": 4}, inplace=True, seed=0)
    (path := tmp_path / "m.uai").write_text(str(readwrite.UAIWriter(network)))
    with pytest.raises(nfg.InputError, match="first-fastest"):
        bridges.read(path)
    operands = [x for cpd in network.get_cpds() for x in (cpd.values, [*map(ord, cpd.variables)])]
    operands[1::2] = [[label - ord("a") for label in labels] for labels in operands[1::2]]
    graph = bridges.read(path, table_order="first-fastest")
    assert_allclose(nfg.joint_marginal(graph, range(3)), np.einsum(*operands, range(3)))


@pytest.mark.parametrize("is_bayesian", [True, False])
def test_uai_written_by_pyagrum_needs_its_table_order(tmp_path, is_bayesian):
    pyagrum, path = pytest.importorskip("pyagrum"), str(tmp_path / "m.uai")
    pyagrum.initRandom(1)
    if is_bayesian:
        pyagrum.saveBN(model := pyagrum.fastBN("a[2]->c[4]<-b[3]"), path)
        tensor = model.cpt("a") * model.cpt("b") * model.cpt("c")
    else:
        pyagrum.saveMRF(model := pyagrum.fastMRF("a[2]--b[3]--c[4]"), path)
        tensor = model.factor({"a", "b", "c"})
    with pytest.raises(nfg.InputError, match="table_order='pyagrum'"):
        bridges.read(path)
    graph = bridges.read(path, table_order="pyagrum")
    joint = nfg.joint_marginal(graph, [model.idFromName(name) for name in "abc"])
    for states in itertools.product(range(2), range(3), range(4)):
        expected = tensor[dict(zip("abc", states, strict=True))] / tensor.sum()
        assert joint[states] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2\n1 1 0\n0\n", {1: [0, -1]}),
        ("2\n0\n1 1 0\n", {1: [-1, 0]}),
        ("2\n1\n1 0\n0\n", {1: [0, -1]}),
        ("2 1 0 0 1 0 1", {0: [0, 1]}),
        ("2\n0\n0\n", {0: [-1, -1]}),
        ("3\r\n2 4 1 0 2\r\n\r\n0\r\n1 4 0", {0: [2, -1, -1], 4: [1, -1, 0]}),
    ],
)
def test_evidence_with_several_samples_gives_a_batch(write_file, text, expected):
    batch = bridges.read_evidence(write_file("m.evid", text))
    assert {variable: column.tolist() for variable, column in batch.items()} == expected


def test_random_evidence_batches_round_trip(write_file):
    rng = np.random.default_rng(0)
    for _ in range(200):
        rows = rng.integers(-1, 2, (rng.integers(2, 6), 2))
        rows[0, 0] = rows[-1, 1] = 0
        samples = [[f"{x} {state}" for x, state in enumerate(row) if state >= 0] for row in rows]
        lines = [str(len(rows)), *(" ".join([str(len(pairs)), *pairs]) for pairs in samples)]
        batch = bridges.read_evidence(write_file("m.evid", "\n".join(lines)))
        assert_equal(batch, dict(enumerate(rows.T)))


BIF = """variable a { type discrete [ 2 ] { x, y }; } probability ( a ) { table 1, 0; }
variable b { type discrete [ 3 ] { u, v, w }; } probability ( b ) { table 1, 0, 0; }
variable c { type discrete [ 2 ] { t, f }; }
probability ( c | a, b ) {
"""


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("(x, *) .1 .9; (y, *) .2 .8;", [[1, 1, 1], [2, 2, 2]]),
        ("(*, v) .1 .9; default .2 .8;", [[2, 1, 2], [2, 1, 2]]),
        ("(*, *) .1 .9; (y, *) .2 .8; (y, w) .3 .7;", [[1, 1, 1], [2, 2, 3]]),
        ("(*, u) .1 .9; (x, *) .1 .9; default .2 .8;", [[1, 1, 1], [1, 2, 2]]),
    ],
)
def test_bif_wildcard_matches_every_state(write_file, rows, expected):
    graph = bridges.read(write_file("n.bif", BIF + rows + "}"))
    assert_allclose(graph.vertex(2).factor[..., 0] * 10, expected)


def test_bif_state_named_like_the_wildcard_is_literal(write_file):
    text = BIF.replace("x, y", "*, y") + "(*, *) .1 .9; default .2 .8; }"
    assert bridges.read(write_file("n.bif", text)).vertex(2).factor[:, 0, 0].tolist() == [0.1, 0.2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("(x, *) .1 .9;", r"no probabilities for \(y, u\)"),
        ("(x, *) .1 .9;\n(*, u) .2 .8; default .5 .5;", "line 6: this row overlaps"),
        ("(x, u) .1 .9;\n(*, *) .2 .8;", "line 6: this row overlaps"),
        ("table .1 .9 .2 .8 .3 .7 .4 .6 .5 .5 .6 .4;", "only if the child changes fastest"),
    ],
)
def test_ambiguous_or_incomplete_bif_table_raises(write_file, rows, message):
    with pytest.raises(nfg.InputError, match=message):
        bridges.read(write_file("n.bif", BIF + rows + "}"))


def test_ace_log_weights_outside_float64_are_preserved(write_file):
    write_file("m.lmap", "cc$S$LOG_E\ncc$V$a$1\ncc$I$1$0.0$+$a$0\ncc$C$2$-800$+$\n")
    circuit = bridges.read(write_file("m.ac", "nnf 3 2 2\nL 1\nL 2\nA 2 0 1\n"))
    assert nfg.log_partition(bridges.to_nfg(circuit)) == pytest.approx(-800)
