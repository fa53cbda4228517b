"""BIF, libDAI, CNF and alist files, CSV rows, and every writer."""

import enum
import json
import math
import os
import zipfile
from fractions import Fraction

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import RandomProblem

import bridges
import nfg
from nfg.model.subgraphs import list_subgraphs

BIF_HEAD = """network n {
}
variable a { type discrete [ 2 ] { <5, 12+ }; }
variable b { type discrete [ 3 ] { x/y, 1, 0 }; }
variable c { type discrete [ 2 ] { true, false }; }
probability ( a ) { table 0.25, 0.75; }
probability ( b ) { table 0.5, 0.5, 0; }
"""
BIF = (
    BIF_HEAD
    + """probability ( c | a, b ) {
  (<5, x/y) 0.1, 0.9;
  (12+, x/y) 0.4, 0.6;
  (<5, 1) 0.2, 0.8;
  (12+, 1) 0.5, 0.5;
  (<5, 0) 0.3, 0.7;
  (12+, 0) 0.5, 0.5;
}
"""
)
JAVABAYES_BIF = """// a comment, with { and "
network "n" { property "x = {;}"; /* more
*/ }
variable "a" { //2 values
  type discrete[2] { "<5" "12+" }; property url = http://example.org/;
}
variable "b" { type discrete[3] { "x/y" "1" "0" }; }
VARIABLE c { property p; TYPE DISCRETE[2] {true false}; };
probability ( "c" "a" "b" ) { table .1 .2 .3 .4 .5 .5 .9 .8 .7 .6 .5 .5 ; }
probability ( "b" ) { default 0.5 0.5 0 ; }
probability ( "a" ) { table 0.25 0.75 }
"""
FG = "# two\n2\n\n2\n7 3\n2 3\n2\n1 5\n4 0.5\n\n1\n7\n2\n2\n1 3\n0 1\n"
CNF = "c hello\np cnf 3 2\n1 -2 0\n2 3 0\n"


@pytest.mark.parametrize(
    "text",
    [
        BIF,
        JAVABAYES_BIF,
        "\ufeff\r\n" + BIF.replace("\n", "\r\n"),
        BIF.replace("(12+, 1)", "default").replace("(12+, 0) 0.5, 0.5;", ""),
    ],
    ids=range(4),
)
def test_bif_dialects_give_the_same_graph(write_file, text):
    graph = bridges.read(write_file("n.bif", text))
    assert graph.states == {"a": ("<5", "12+"), "b": ("x/y", "1", "0"), "c": ("true", "false")}
    table, _, variables = graph.vertex(2)
    assert variables == ("a", "b", "c")
    assert_array_equal(table[..., 0], [[0.1, 0.2, 0.3], [0.4, 0.5, 0.5]])
    assert math.exp(nfg.log_partition(graph, {"c": "true", "b": "1"})) == pytest.approx(0.2125)


def test_libdai_has_its_first_variable_fastest(write_file):
    graph = bridges.read(write_file("g.fg", FG))
    assert graph.variables == (3, 7)
    assert_array_equal(graph.vertex(0).factor, [[0, 0, 0.5], [5, 0, 0]])
    assert nfg.contract(graph) == 15.5


@pytest.mark.parametrize(
    ("text", "model_count", "weighted_count"),
    [
        (CNF, 4, 4),
        ("cc x\r\np  cnf\t4 2\r\n\r\n1 -2\r\n0 2 3 0\r\n%\r\n0\r\n", 8, 8),
        (CNF.removesuffix(" 0\n") + "\n", 4, 4),
        ("p cnf 2 3\n1 -1 0\n2 2 0\n0\n", 0, 0),
        ("p cnf 0 0", 1, 1),
        (CNF + "c p weight 1 2 0\nc p weight -1 1/4\n", 4, 6.25),
        (CNF + "c p weight -1 0.25 0\n", 4, 2.5),
        (CNF + "w 1 0.25\nw 2 -1\n", 4, 0.75),
        (CNF + "c weights 2 3 1 1 5 7\n", 4, 49),
        (CNF.replace("cnf", "wcnf") + "w 1 3 0\n", 4, 10),
        (CNF + "c p show 1 0\nc p show 3 0\nc p weight 2 0.5 0\nc p weight 1 0.25 0\n", 3, 1.25),
        (CNF + "c ind 2 0\n", 2, 2),
        (CNF + "c ind 2\n", 2, 2),
        (CNF + "c p show 0\n", 1, 1),
    ],
)
def test_cnf_dialects_give_the_expected_counts(write_file, text, model_count, weighted_count):
    graph = bridges.read(write_file("f.cnf", text))
    assert (nfg.count_models(graph), nfg.count_models(graph, weighted=True)) == (
        model_count,
        weighted_count,
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("n.bif", BIF[:-3], "line 8: expected a complete"),
        ("n.bif", BIF_HEAD, "no probability block for 'c'"),
        ("n.bif", "", "declares no variables"),
        ("n.bif", BIF.replace("  (<5, 1) 0.2, 0.8;\n", ""), r"no probabilities for \(<5, 1\)"),
        ("n.bif", BIF.replace("(<5, 1)", "(<5, 0)"), "line 13: .* were given before"),
        ("n.bif", BIF.replace("(<5, 1)", "(<6, 1)"), "line 11: 'a' has no state '<6'"),
        ("n.bif", BIF.replace("0.2, 0.8", "0.2"), "line 11: 'c' needs 2 numbers here, not 1"),
        ("n.bif", BIF.replace("0.2, 0.8", "0.2, x"), "line 11: 'x' is not a number"),
        ("n.bif", BIF.replace("0.2, 0.8", "-0.2, 1.2"), "line 11: a probability of 'c' is -0.2"),
        ("n.bif", BIF.replace("[ 3 ]", "[ 4 ]"), "line 4: 'b' should have 4 distinct states"),
        ("n.bif", BIF.replace("| a,", "| d,"), "line 8: 'd' is not a declared variable"),
        ("g.fg", FG[:-4], "ends in the middle of the table of factor 1"),
        ("g.fg", FG.replace("4 0.5", "6 0.5"), "line 9: factor 0 has no entry 6"),
        ("g.fg", FG.replace("4 0.5", "1 0.5"), "line 9: factor 0 repeats the entry 1"),
        ("g.fg", FG.replace("7\n2\n2", "7\n3\n2"), "size of variable 7 is 3, but must be 2"),
        ("f.cnf", CNF[:-3], "line 4: the file ends in the middle of a clause"),
        ("f.cnf", CNF + "1 0\n", "declares 2 clauses, but there are 3"),
        ("f.cnf", CNF.replace("2 3 0", "2 4 0"), "line 4: 4 is too large"),
        ("f.cnf", "1 2 0\n", "line 1: expected the header"),
        ("f.cnf", CNF + "e 1 2 0\n", "line 5: expected a clause"),
        ("f.cnf", CNF + "w 4 0.5\n", "line 5: there is no variable 4"),
        ("f.cnf", CNF + "c p weight 1 3 0\n", "line 5: .* opposite literal needs a weight"),
        ("f.cnf", CNF + "c p weight 1 1e-999 0\n", "outside the range of float64"),
        ("f.cnf", CNF + "w 1 .5\nc weights 1 1\n", "line 6: weights are given both"),
        ("f.cnf", CNF + "c weights 1 1\n", "6 weights are needed"),
        ("f.cnf", CNF + "c p weight 1 1e-200/1e200\n", "outside the range of float64"),
        ("f.wcnf", "p wcnf 2 1\n2 1 0\n", "MaxSAT"),
        ("f.cnf", "p cnf 2000000000 0\n", "from 0 to 10,000,000 variables"),
        ("g.nfg", "MARKOV", "not a .nfg file"),
    ],
)
def test_read_raises_input_error_for_malformed_file(write_file, name, text, message):
    with pytest.raises(nfg.InputError, match=message):
        bridges.read(write_file(name, text))


@pytest.mark.parametrize(
    ("name", "text"),
    [("n.bif", JAVABAYES_BIF), ("n.bif", BIF), ("g.fg", FG), ("f.cnf", CNF)],
    ids=range(4),
)
@given(
    position=st.integers(0, 500),
    deleted_count=st.integers(0, 4),
    insert=st.text('01-9 \n.;,(){}|"ecpw', max_size=3),
)
def test_corrupted_text_is_read_or_raises_input_error(
    tmp_path_factory, name, text, position, deleted_count, insert
):
    path, position = tmp_path_factory.getbasetemp() / name, position % len(text)
    path.write_text(text[:position] + insert + text[position + deleted_count :])
    try:
        graph = bridges.read(path)
    except nfg.InputError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert nfg.count_models(graph) <= math.prod(graph.sizes.tolist())


def describe_graph(graph):
    vertices = [graph.vertex(index) for index in range(graph.vertex_count)]
    factors = [(np.asarray(x.factor).tolist(), x.variables) for x in vertices]
    metadata = graph.variables, graph.external, graph.entries, dict(graph.states), graph.projection
    return factors, metadata, graph.sizes.tolist(), graph.tables.values.dtype


@pytest.mark.parametrize("name", ["g.nfg", "g.uai", "g.uai.gz", "g.LG.xz"])
@pytest.mark.parametrize("entries", ["weights", "costs"])
def test_random_graphs_round_trip(tmp_path, name, entries):
    rng = np.random.default_rng(0)
    for _ in range(30):
        problem = RandomProblem(rng, entries)
        problem.set_evidence({}, {})
        bridges.write(tmp_path / name, problem.graph)
        graph = bridges.read(tmp_path / name)
        if name == "g.nfg":
            assert describe_graph(graph) == describe_graph(problem.graph)
        elif problem.joint.any():
            joint = nfg.joint_marginal(graph, range(9)) * math.exp(nfg.log_partition(graph))
            assert_allclose(joint, problem.joint, rtol=1e-11)


X = sympy.Symbol("x", positive=True)


@pytest.mark.parametrize(
    "table",
    [
        np.array([0.1, -np.inf], np.float32),
        [1j, 2],
        [2**63 - 1, 0],
        [Fraction(1, 3), 7**6000],
        [nfg.Polynomial({-1: 0.5, 9: 2}), 1],
        [sympy.exp(-X / 3) + sympy.pi * X**2, sympy.Float("0.1", 40) * sympy.I],
    ],
    ids=range(6),
)
def test_native_format_preserves_names_and_entries(tmp_path, table):
    names = [("a", (1, None)), frozenset({"b", 2.5}), b"\xff", "\u00e9\n", 10**30]
    factors = [(table, names[:1]), (nfg.Equality(3), ()), (nfg.Clause([0, 1, 1]), names[1:4])]
    options = {"sizes": {names[4]: 5}, "states": {names[1]: "no"}, "projection": names[2:]}
    graph = nfg.NFG.from_factors(factors, names[::-2], **options)
    bridges.write(tmp_path / "g.nfg", graph)
    assert describe_graph(bridges.read(tmp_path / "g.nfg")) == describe_graph(graph)


def test_version_1_file_without_optional_keys_opens():
    graph = bridges.read(os.path.join(os.path.dirname(__file__), "version_1.nfg"))
    assert (graph.external, graph.states, graph.projection) == (
        ("c",),
        {"a": ("no", "yes")},
        ("a",),
    )
    assert nfg.contract(graph).tolist() == [Fraction(1, 3), Fraction(1, 3) + 2**70]


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("port_variables", np.array([0, 9]), "out of range"),
        ("sizes", np.array([2, 3]), "do not match"),
        ("starts", np.array([0, 3]), "ports are missing"),
        ("kinds", np.array([7]), "unknown kind"),
        ("values", np.array([{}] * 4), "allow_pickle"),
        ("header", {"version": 3}, "version 3 of the format"),
        ("header", {"objects": [["sympy", "sympify", "1"]] * 4}, "unknown SymPy"),
        ("header", {"objects": [["sympy", "sin", "exit()"]] * 4}, "unknown SymPy"),
    ],
)
def test_corrupted_native_file_raises_input_error(tmp_path, member, value, message):
    bridges.write(path := tmp_path / "g.nfg", nfg.NFG.from_factors([(np.eye(2), "ab")]))
    with np.load(path) as archive:
        arrays = dict(archive)
    if member == "header":
        text = json.dumps(json.loads(arrays[member].tobytes()) | value)
        value = np.frombuffer(text.encode(), np.uint8)
    with open(path, "wb") as file:
        np.savez(file, **arrays | {member: value})
    assert zipfile.is_zipfile(path)
    with pytest.raises(nfg.InputError, match=message):
        bridges.read(path)


def test_failed_write_preserves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "g.nfg").write_text("old")
    with pytest.raises(nfg.InputError, match="cannot be saved"):
        bridges.write(path, nfg.NFG.from_factors([([1], [enum.Enum("E", "a").a])]))

    def raise_interrupt(file, **_):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez_compressed", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        bridges.write(path, nfg.NFG.from_factors([]))
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("table", "entries"), [([1j], None), ([2**60 + 1], None), ([800.0], "log-weights")]
)
def test_write_uai_raises_for_unrepresentable_entries(tmp_path, table, entries):
    with pytest.raises(nfg.InputError, match="write this graph as"):
        bridges.write(tmp_path / "g.uai", nfg.NFG.from_factors([(table, "a")], entries=entries))


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n<5,1,true\n12+,?,false\n",
        "\ufeff\r\nC; A ;b;\r\nTRUE;<5;1.0;\r\n\r\nFALSE;12+;NA;\r\n\r\n",
        ',a,b,c\n0,0,"1",true\n1,1,,false',
        "<5\t1\ttrue\n12+\t-1\tfalse\n",
    ],
    ids=range(4),
)
def test_read_rows_accepts_csv_dialects(write_file, text):
    rows = bridges.read_rows(write_file("r.csv", text), bridges.read(write_file("n.bif", BIF)))
    assert {x: y.tolist() for x, y in rows.items()} == {"a": [0, 1], "b": [1, -1], "c": [0, 1]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a,c\n<5,true\n\n<5,ture\n",
            "line 4: variable 'c' has no state 'ture'; did you mean 'true'",
        ),
        ("a,b\n<5,2\n", "line 2: variable 'b' has no state '2'"),
        ("a,cc\n", "line 1: the model has no variable 'cc'; did you mean 'c'"),
        ("a,c\n<5\n", "line 2: expected 2 cells"),
        ("a,a\n", "two columns"),
        ("\n", "no rows"),
    ],
)
def test_read_rows_raises_for_malformed_file(write_file, text, message):
    with pytest.raises(nfg.InputError, match=message):
        bridges.read_rows(write_file("r.csv", text), bridges.read(write_file("n.bif", BIF)))


def test_read_rows_raises_for_ambiguous_first_row(write_file):
    graph, path = (
        nfg.NFG.from_factors([(np.ones((2, 2)), (0, 1))]),
        write_file("r.csv", "0,1\n1,1\n"),
    )
    with pytest.raises(nfg.InputError, match="a header or states"):
        bridges.read_rows(path, graph)
    assert [len(bridges.read_rows(path, graph, header=x)[0]) for x in (True, False)] == [1, 2]


def test_write_rows_escapes_formulas_and_round_trips(tmp_path):
    states = {"=x": ["@a", "-1", "+b", "'c", 'd,"e"', "NA"]}
    graph = nfg.NFG.from_factors([], states=states, sizes={"y": 2})
    rows = {"=x": np.arange(-1, 6), "y": np.arange(7) % 2}
    bridges.write_rows(path := tmp_path / "r.csv", graph, rows)
    assert path.read_text().split()[:5] == ["'=x,y", "?,0", "'@a,1", "-1,0", "'+b,1"]
    np.testing.assert_equal(bridges.read_rows(path, graph), rows)


ALIST = "3 2\n2 2\n1 2 1\n2 2\n1 0\n1 2\n2 0\n1 2\n3 2\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("h.alist", ALIST),
        ("h.alist", "# unpadded\r\n" + ALIST.replace(" 0", "").replace(" ", "\t")),
        ("h.txt", "1 1 0\n0 1 1"),
        ("h.txt", "\ufeff110\r\n\r\n011\r\n"),
        ("h.txt", "1.0,1.0,0.0\n0.000e+00;1.000e+00;1.000e+00\n"),
    ],
    ids=range(5),
)
def test_read_code_accepts_each_layout(write_file, name, text):
    assert bridges.read_code(write_file(name, text)).checks.tolist() == [[1, 1, 0], [0, 1, 1]]
    assert nfg.count_models(bridges.read(write_file(name, text))) == 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("h.alist", ALIST[:-4], "the file ends before an entry of row 2"),
        ("h.alist", ALIST[:-4] + "1 2", "line 9: row 2 lists 1 but that column does not"),
        ("h.txt", "1 1\n1 2", "line 2: a check holds only 0 and 1"),
        ("h.txt", "1 1\n1", "line 2: expected 2 entries"),
        ("m.dem", "error(2) D0", "m.dem: .*probability"),
    ],
)
def test_malformed_code_or_error_model_raises_input_error(write_file, name, text, message):
    if name.endswith(".dem"):
        pytest.importorskip("stim")
    with pytest.raises(nfg.InputError, match=message):
        bridges.read(write_file(name, text))


def test_detector_error_model_gives_the_expected_probabilities(write_file):
    pytest.importorskip("stim")
    text = "repeat 2 {\nerror(0.1) D0 L0 ^ D1 L0\nshift_detectors 1\n}\nerror(0.7) L0"
    graph = bridges.read(write_file("m.dem", text))
    assert graph.external == ("D0", "D1", "D2", "L0")
    assert_allclose(nfg.contract(graph)[1, 1, 0], [0.09 * 0.3, 0.09 * 0.7])


def test_native_format_stores_each_subgraph_once(tmp_path):
    power = nfg.diagrams.vertex([[1, 1], [1, 0]])
    for _ in range(30):
        power = nfg.NFG.from_factors([(power, "ij"), (power, "jk")], "ik")
    bridges.write(tmp_path / "g.nfg", power)
    assert len(list_subgraphs(bridges.read(tmp_path / "g.nfg"))) == 31
    bridges.write(tmp_path / "g.nfg", graph := nfg.diagrams.antisymmetriser(3, 3) / 2)
    assert nfg.verify(bridges.read(tmp_path / "g.nfg"), graph)
