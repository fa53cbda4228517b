"""Circuit files in each format, for the same small distribution where the format can hold it."""

import gzip
import json
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from polynomials import EXAMPLE_TABLE, create_example_circuit, create_random_circuit

import bridges
import circuits
import nfg
from bridges.cli import main

LN = {x: repr(math.log(x / 100)) for x in (9, 21, 25, 30, 45, 70)} | {"y": math.log(45 / 70)}
TABLE, EITHER = EXAMPLE_TABLE.astype(float), [[0, 1], [1, 1]]
SIDE_FILES = {
    "a.vtree": "vtree 3\nL 0 1\nL 2 2\nI 1 0 2\n",
    "ace.lmap": "c comment\ncc$V$x$2\ncc$V$y$2\ncc$I$-1$1.0$+$x$0\ncc$I$1$1.0$+$x$1\n"
    "cc$I$-2$1.0$+$y$0\ncc$I$2$1.0$+$y$1\ncc$C$3$0.09$+$\ncc$C$4$0.21$+$\ncc$C$5$0.25$+$\n"
    "cc$C$6$0.45$+$\n",
}
FILES = {
    "a.psdd": f"c x\npsdd 99\nL 4 0 -1\nL 1 0 1\nT 2 2 2 {LN[70]}\nT 3 2 2 {LN['y']}\n"
    f"D 0 1 2 4 2 {LN[30]} 1 3 {LN[70]}\n",
    "a.jpc": "jpc 9\nL 0 0 -1\nL 1 0 1\nL 2 0 -2\nL 3 0 2\n"
    f"S 4 0 2 2 {LN[9]} 3 {LN[21]}\nS 5 0 2 2 {LN[25]} 3 {LN[45]}\nP 6 0 2 0 4\nP 7 0 2 1 5\n"
    "S 8 0 2 6 0.0 7 0.0\n",
    "a.spn": f"(2 2)\nv 0 0\nv 0 1\nv 1 0\nv 1 1\n+ 2 {LN[9]} 3 {LN[21]}\n+ 2 {LN[25]} 3 {LN[45]}\n"
    "* 0 4\n* 1 5\n+ 6 0 7 0\nEOF\n",
    "libra.ac": "(2 2)\nv 0 0\nv 0 1\nv 1 0\nv 1 1\nn 0.09\nn 0.21\nn 0.25\nn 0.45\n"
    "* 0 2 4\n* 0 3 5\n* 1 2 6\n* 1 3 7\n+ 8 9 10 11\nEOF\n",
    "ace.ac": "nnf 13 16 6\nL -1\nL 1\nL -2\nL 2\nL 3\nL 4\nL 5\nL 6\n"
    "A 3 0 2 4\nA 3 0 3 5\nA 3 1 2 6\nA 3 1 3 7\nO 0 4 8 9 10 11\n",
    "a.txt": "(0.3*(Histogram(x|[0., 1.];[1.0]) * Histogram(y|[0.,1.,\n 2.];[0.3,0.7])) + "
    "0.1*(Histogram(x|[1., 2.];[1.0]) * Histogram(y|[0.,1.,2.];[2.5,4.5])))\n",
    "a.sdd": "sdd 5\nL 1 0 1\nL 2 0 -1\nL 3 2 2\nT 4\nD 0 1 2 1 4 2 3\n",
    "c2d.nnf": "nnf 5 4 2\nL 1\nL -1\nL 2\nA 2 1 2\nO 1 2 0 3\n",
    "d4.nnf": "o 1 0\nt 2 0\n1 2 1 0\n1 2 -1 2 0\n",
}


@pytest.fixture(autouse=True)
def _write_side_files(write_file):
    for name, text in SIDE_FILES.items():
        write_file(name, text)


def contract_file(path, **options):
    return nfg.contract(bridges.to_nfg(bridges.read(path, **options)))


@pytest.mark.parametrize("name", FILES)
def test_read_accepts_bom_line_endings_spacing_and_gzip(write_file, name):
    text, expected = FILES[name], EITHER if name.endswith((".sdd", ".nnf")) else TABLE
    for saved in (
        text,
        "\ufeff" + text.replace("\n", "\r\n"),
        "\n" + text.replace("\n", " \n\n").replace(" ", " \t").rstrip(),
    ):
        assert_allclose(contract_file(write_file(name, saved)), expected)
    assert_allclose(contract_file(write_file(name + ".gz", gzip.compress(text.encode()))), expected)


@pytest.mark.parametrize("name", FILES)
def test_corrupted_file_is_read_or_raises_nfg_error(write_file, name):
    rng, error_count = np.random.default_rng(0), 0
    replacements = [
        "",
        "0",
        "-1",
        "7",
        "1e999",
        "nan",
        "9" * 30,
        "99999999",
        "x",
        "\n",
        "(",
        "D",
        "$",
    ]
    for _ in range(150):
        words = FILES[name].replace("\n", " \n ").split(" ")
        for index in rng.integers(len(words), size=rng.integers(1, 3)):
            words[index] = rng.choice(replacements + words)
        path = write_file(name, " ".join(words)[: None if rng.random() < 0.8 else rng.integers(80)])
        try:
            nfg.log_partition(bridges.to_nfg(bridges.read(path)))
        except nfg.NFGError:
            error_count += 1
    assert 30 < error_count < 150


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jpc", "jpc 2\nL 0 0 1\nP 1 0 2 0 5\n", "line 3: node 5 is not defined"),
        ("a.jpc", "jpc 2\nL 0 0 1\nP 1 0 2 0 1\n", "line 3: node 1 is not defined above"),
        ("a.jpc", "jpc 3\nL 0 0 1\nL 1 0 -1\n", "declares 3 nodes, but there are 2"),
        ("a.jpc", "jpc 2\nL 0 0 1\nL 0 0 -1\n", "line 3: node 0 is defined twice"),
        ("a.nnf", "o 1 0\no 2 0\n1 2 1 0\n2 1 2 0\n", r"line \d: node \d is on a cycle"),
        ("a.nnf", "o 1 0\n1 2 1 0\n", "line 2: node 2 is not defined"),
        ("a.nnf", "nnf 1 0 99999999999\nL 1\n", "exceed the limit"),
        ("a.psdd", "psdd 1\nT 0 0 1 0.5\n", "line 2: 0.5 is not the logarithm"),
        ("a.psdd", "psdd 2\nL 0 0 1\nD 1 0 1 0 0 0.0\n", "not multilinear in 1.* on line 3"),
        ("a.spn", "(2)\nv 0 2\nEOF\n", "has no state 2"),
        ("a.spn", "(2)\nv 0 1\n", "ends before EOF"),
        ("a.txt", "(Gaussian(x|mean=0;stdev=1))", "Gaussian"),
        ("b.ac", "nnf 1 0 1\nL 1\n", "needs the .lmap"),
    ],
)
def test_errors_name_the_cause_and_the_line(write_file, name, text, message):
    with pytest.raises(nfg.InputError, match=message):
        contract_file(write_file(name, text))


def test_variables_option_adds_unused_variables(write_file):
    path = write_file("d4.nnf", FILES["d4.nnf"])
    assert contract_file(path, variables=4).sum() == 12
    with pytest.raises(nfg.InputError, match="1 variables, and 2 is not one of them"):
        bridges.read(path, variables=1)
    with pytest.raises(nfg.InputError, match="has 2 variables, not 3"):
        bridges.read(write_file("a.spn", FILES["a.spn"]), variables=3)


@pytest.mark.parametrize("semantics", ["network", "generating", "fourier"])
@pytest.mark.parametrize("shape", ["structured", "decomposable", "tangled"])
def test_written_circuit_round_trips(tmp_path, semantics, shape):
    rng = np.random.default_rng(0)
    for kind in "signed", "complex", "float":
        circuit, table = create_random_circuit(rng, 3, semantics, shape, kind)
        bridges.write(tmp_path / "a.nfg", circuit)
        copy = bridges.read(tmp_path / "a.nfg")
        assert (copy.semantics, copy.weights.tolist()) == (semantics, circuit.weights.tolist())
        bridges.write(tmp_path / "b.nfg", bridges.to_nfg(copy))
        z = nfg.contract(bridges.read(tmp_path / "b.nfg"))
        assert_allclose(z.astype(complex), table.astype(complex), atol=1e-9)
    if shape != "tangled":
        for name in "a.jpc", "a.uai":
            bridges.write(tmp_path / name, circuit)
        assert_allclose(contract_file(tmp_path / "a.jpc"), table.astype(float), atol=1e-9)
        assert nfg.contract(bridges.read(tmp_path / "a.uai")) == pytest.approx(table.sum())


def test_write_nnf_accepts_only_deterministic_formulas(write_file, tmp_path):
    path = tmp_path / "out.nnf"
    for model in (
        bridges.read(write_file("a.sdd", FILES["a.sdd"])),
        nfg.NFG.from_factors([(EITHER, "ab")]),
    ):
        bridges.write(path, model)
        assert contract_file(path).tolist() == EITHER
    [x] = circuits.variables("x")
    for circuit, message in (x + x, "deterministic"), (x / 2, "no weights"):
        with pytest.raises(nfg.InputError, match=message):
            bridges.write(path, circuit.circuit("network"))
    with pytest.raises(nfg.InputError, match="negative"):
        bridges.write(tmp_path / "a.jpc", (x - 2 * ~x).circuit("network"))


def test_negative_converted_weights_leave_jpc_file_unchanged(tmp_path):
    x, y = circuits.variables("x y")
    circuit = ((x + y) ** 2 - x * x - y * y).circuit("generating")
    (path := tmp_path / "a.jpc").write_text("before")
    with pytest.raises(nfg.InputError, match=r"the network form of .* negative .* \.nfg"):
        bridges.write(path, circuit)
    assert path.read_text() == "before"


def test_results_and_rows_omit_bond_variables(tmp_path):
    x, y = circuits.variables("x y")
    graph, path = bridges.to_nfg((x * y + 3 * ~x * ~y).circuit("network")), tmp_path / "out"
    bridges.write_result(path, graph, "MAR", nfg.marginals(graph))
    assert path.read_text() == "MAR\n2 2 0.75 0.25 2 0.75 0.25\n"
    for task, result in ("PR", nfg.log_partition(graph, {"x": [0, 1]})), ("MPE", 1.0):
        with pytest.raises(nfg.InputError, match="result"):
            bridges.write_result(path, graph, task, result)
    bridges.write_rows(path, graph, nfg.sample(graph, 0))
    assert path.read_text() == "x,y\n"


def test_version_2_files_open():
    directory = Path(__file__).parent
    circuit = bridges.read(directory / "version_2_circuit.nfg")
    assert circuits.to_sympy(circuit) == circuits.to_sympy(create_example_circuit("fourier"))
    z = nfg.contract(bridges.read(directory / "version_2_graph.nfg"))
    assert_allclose(z, TABLE * TABLE * [[3, 5], [5, 3]] / 16)


def run_json(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("name", ["a.psdd", "a.jpc", "a.spn", "libra.ac", "ace.ac", "a.txt"])
def test_commands_accept_circuits(capsys, write_file, tmp_path, name):
    path, rows = write_file(name, FILES[name]), write_file("rows.csv", "0;0\n\n1;\n")
    expected = pytest.approx(math.log(0.7 * 0.09) / 2)
    assert run_json(capsys, "likelihood", path, rows)["mean_log_likelihood"] == expected
    assert run_json(capsys, "contract", path)["log10_z"] == pytest.approx(0)
    assert_allclose(
        [*run_json(capsys, "marginals", path)["marginals"].values()], [[0.3, 0.7], [0.34, 0.66]]
    )
    assert run_json(capsys, "map", path)["log10_value"] == pytest.approx(math.log10(0.45))
    assert run_json(capsys, "count", path)["count"] == "4"
    assert list(map(len, run_json(capsys, "sample", path, "-n", 3)["samples"].values())) == [3, 3]
    report = run_json(capsys, "verify", path)
    assert [check["passed"] for check in report["checks"]] == [True] * 13
    assert all(report["properties"].values())
    run_json(capsys, "convert", path, tmp_path / "out.nfg", "--semantics", "fourier")
    assert bridges.read(tmp_path / "out.nfg").semantics == "fourier"
    assert (
        run_json(capsys, "likelihood", tmp_path / "out.nfg", rows)["mean_log_likelihood"]
        == expected
    )


def test_commands_count_circuits_and_report_failures(capsys, write_file, tmp_path):
    path = write_file("d4.nnf", FILES["d4.nnf"])
    assert run_json(capsys, "count", path, "--variables", 70) == {"count": str(3 * 2**68)}
    assert main(["convert", path, str(tmp_path / "a.jpc"), "--semantics", "fourier"]) == 1
    assert "only a .nfg file" in capsys.readouterr().err
    assert main(["verify", write_file("a.psdd", "psdd 2\nL 0 0 1\nD 1 0 1 0 0 0.0\n")]) == 1
    assert "FAILS" in capsys.readouterr().out
