import json
import math
import os
import select
import signal
import subprocess
import sys

import numpy as np
import pytest
from oracles import SHARED_DIRECTORY, contract_by_enumeration, list_grid_bonds

import bridges
import nfg
from bridges.cli import main

MODEL = "MARKOV 2 2 3 1 2 1 0 6 1 2 3 4 5 6e1"


@pytest.fixture
def run_json(capsys):
    def run_json(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_json


def format_lattice(side, table="2 1 1 2"):
    bonds = [f"2 {a * side + b} {c * side + d}" for (a, b), (c, d) in list_grid_bonds(side, side)]
    return " ".join(
        ["MARKOV", str(side**2), *"2" * side**2, str(len(bonds)), *bonds]
    ) + f" 4 {table}" * len(bonds)


def test_contract_applies_evidence(run_json, write_file):
    model, evidence = write_file("m.uai", MODEL), write_file("m.evid", "1 0 1")
    assert run_json("contract", model) == {"log10_z": pytest.approx(math.log10(75)), "phase": 1}
    result = run_json("contract", model, "--evidence", evidence, "--observe", "1=2")
    assert result["log10_z"] == pytest.approx(math.log10(60))


@pytest.mark.parametrize(
    ("table", "log10_z", "phase"),
    [("0 0", None, 0), ("-1 -9", 1, -1), ("1e308 1e308", 308.30103, 1)],
)
def test_contract_reports_zero_negative_and_huge_z(run_json, write_file, table, log10_z, phase):
    result = run_json("contract", write_file("m.uai", f"MARKOV 1 2 1 1 0 2 {table}"))
    assert result == {"log10_z": pytest.approx(log10_z), "phase": phase}


def test_example_matches_brute_force_without_numba():
    code = "import sys, bridges.cli; bridges.cli.main(); assert 'numba' not in sys.modules"
    output = subprocess.check_output(
        [sys.executable, "-c", code, "contract", "example:ising"], text=True
    )
    bonds = list_grid_bonds(4, 4)
    z = contract_by_enumeration(
        [(np.eye(2, dtype=int) + 1, x) for x in bonds], {x: 2 for bond in bonds for x in bond}
    )
    assert output.splitlines() == [f"log10 Z = {math.log10(z):.14g}", f"Z = {z}"]


@pytest.mark.parametrize(
    "document",
    [
        {
            "inputs": [["a", "b"], ["b", "c"], ["c"]],
            "output": ["a"],
            "size_dict": dict.fromkeys("abc", 8),
        },
        {"einsum": {"ixs": [[1, 2], [2, 3], [3]], "iy": [1]}, "size": dict.fromkeys("123", 8)},
    ],
)
def test_plan_reads_both_layouts(run_json, write_file, document):
    result = run_json("plan", write_file("shapes.json", json.dumps(document)))
    assert (result["operations"], result["largest_tensor"], len(result["ssa_path"])) == (128, 8, 2)


def test_plan_prints_a_summary(write_file, capsys):
    assert main(["plan", write_file("m.uai", format_lattice(5)), "--observe", "0=1"]) == 0
    assert "peak memory" in capsys.readouterr().out


@pytest.mark.parametrize(
    "path", sorted((SHARED_DIRECTORY / "networks").glob("*.json")), ids=lambda x: x.stem
)
def test_plan_reads_public_networks(run_json, path):
    result = run_json("plan", path, "--seconds", 0.05, "--minimize", "flops")
    used = sorted(tensor_id for pair in result["ssa_path"] for tensor_id in pair)
    assert used == list(range(2 * len(result["ssa_path"])))


@pytest.mark.parametrize(
    ("command", "name", "content", "options", "message"),
    [
        ("contract", "m.uai", MODEL[:-4], [], "line 1: the file ends in the middle"),
        ("contract", "m.uai", MODEL, ["--observe", "1=3"], "variable 1 has no state 3"),
        ("contract", "m.uai", MODEL, ["--observe", "7=0"], "no variable 7"),
        ("contract", "m.uai", MODEL, ["--observe", "0=0", "--observe", "0=1"], "both 0 and 1"),
        ("contract", "m.uai", MODEL, ["--evidence", "absent"], "absent: No such file"),
        ("contract", "m.uai", format_lattice(12), ["--memory", "4B"], "the limit is 4 B"),
        ("plan", "m.uai", MODEL, ["--observe", "1=3"], "variable 1 has no state 3"),
        ("plan", "s.json", '{"inputs":\n[', [], "line 2: not JSON"),
        ("contract", "m.uai", MODEL, ["-o", "absent/result"], "absent: No such file"),
        ("plan", "s.json", "[]", [], "expected the keys"),
        ("plan", "s.json", '{"inputs": [3], "output": [], "size_dict": {}}', [], "input 0 must"),
        (
            "plan",
            "s.json",
            '{"inputs": ["a"], "output": [], "size_dict": {"a": -2}}',
            [],
            "size of 'a'",
        ),
    ],
    ids=range(12),
)
def test_errors_are_one_line(write_file, capsys, command, name, content, options, message):
    assert main([command, write_file(name, content), *options]) == 1
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("activity", ["planning", "contracting"])
def test_long_job_shows_progress_and_stops_on_ctrl_c(write_file, activity):
    import pty
    import termios

    arguments = ["plan", write_file("wide.uai", format_lattice(30)), "--seconds", "500"]
    if activity == "contracting":  # Logarithms this large take the slowest kernel.
        arguments = ["contract", write_file("cold.LG", format_lattice(22, "700 0 0 700"))]
    terminal, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 80))
    process = subprocess.Popen([sys.executable, "-m", "bridges", *arguments], stderr=device)
    try:
        terminal_output = b""
        while activity.encode() not in terminal_output:
            assert select.select([terminal], [], [], 60)[0], terminal_output
            terminal_output += os.read(terminal, 1024)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=20) == 130
        assert os.read(terminal, 65536).strip().endswith(b"nfg: interrupted")
    finally:
        process.kill()
        os.close(terminal)
        os.close(device)


GARDEN = np.einsum(
    "s,sr,sh,rhl->srhl",
    [0.6, 0.4],
    [[0.9, 0.1], [0.25, 0.75]],
    [[0.3, 0.7], [0.95, 0.05]],
    [[[0.9, 0.1, 0], [0.1, 0.7, 0.2]], [[0.05, 0.45, 0.5], [0, 0.1, 0.9]]],
)
WET_GARDEN = "example:garden", "--observe", "lawn=soaked"


def test_marginals_prints_and_writes_distributions(run_json, tmp_path, capsys):
    weights = GARDEN[..., 2] * [1, 3]
    result = run_json("marginals", *WET_GARDEN, "--soft", "hose=1,3", "-o", tmp_path / "r.MAR")[
        "marginals"
    ]
    assert result["rain"] == pytest.approx(weights.sum((0, 2)) / weights.sum())
    words = (tmp_path / "r.MAR").read_text().split()
    assert words == ["MAR", "4", *(str(x) for p in result.values() for x in (len(p), *p))]
    assert main(["marginals", "example:garden", "--only", "season"]) == 0
    assert capsys.readouterr().out.split() == [
        "variable",
        "state",
        "probability",
        "season",
        "dry",
        "0.6",
        "rainy",
        "0.4",
    ]


def test_map_prints_and_writes_best_configurations(run_json, write_file, tmp_path):
    result = run_json("map", *WET_GARDEN, "--best", 3, "-o", output_path := tmp_path / "r")
    assert result["assignment"] == {
        "season": "rainy",
        "rain": "yes",
        "hose": "off",
        "lawn": "soaked",
    }
    values = [10 ** x["log10_value"] for x in result["configurations"]]
    assert values == pytest.approx(sorted(GARDEN[..., 2].flat)[:-4:-1])
    assert output_path.read_text() == "MPE\n4 1 1 0 2\n"
    result = run_json(
        "map", *WET_GARDEN, "--query", write_file("q.query", "2 2 1"), "-o", output_path
    )
    assert 10 ** result["log10_value"] == pytest.approx(GARDEN[..., 2].sum(0).max())
    assert output_path.read_text() == "MMAP\n2 2 0 1 1\n"


def test_count_is_exact_and_follows_the_projection(run_json, write_file):
    assert (
        run_json("count", write_file("f.cnf", "p cnf 20000 0"))["count"][-9:]
        == f"{2**20000 % 10**9:09}"
    )
    formula = write_file("f.cnf", "p cnf 3 1\n1 2 0\nc p show 1 0\nc p weight 1 0.25 0\n")
    assert run_json("count", formula) == {
        "count": "2",
        "weighted_count": "1.0",
        "projected_onto": ["1"],
    }
    assert run_json("count", formula, "--no-projection", "--observe", "3=1")["count"] == "3"


def test_samples_have_the_likelihood_that_entropy_predicts(run_json, tmp_path):
    assert run_json("sample", *WET_GARDEN, "--seed", 1) == run_json(
        "sample", *WET_GARDEN, "--seed", 1
    )
    run_json("sample", *WET_GARDEN, "-n", 20000, "--seed", 0, "-o", rows := tmp_path / "rows.csv")
    p = GARDEN[..., 2][GARDEN[..., 2] > 0] / GARDEN[..., 2].sum()
    result = run_json("likelihood", *WET_GARDEN, rows)
    assert result["mean_log_likelihood"] == pytest.approx(p @ np.log(p), abs=0.03)
    result = run_json("likelihood", "example:garden", rows, "--observe", "lawn=dry")
    assert result == {"mean_log_likelihood": None, "rows": 20000, "impossible_rows": 20000}


def test_likelihood_is_normalised(run_json, write_file):
    result = run_json("likelihood", write_file("m.uai", MODEL), write_file("r.csv", "1,2\n0,?\n"))
    assert result["mean_log_likelihood"] == pytest.approx(math.log(60 / 75 * 9 / 75) / 2)


def test_convert_preserves_z(run_json, tmp_path):
    run_json("convert", "example:garden", native := tmp_path / "g.nfg")
    run_json("convert", native, logs := tmp_path / "g.LG")
    expected = pytest.approx(math.log10(GARDEN[..., 2].sum()))
    assert run_json("contract", native, *WET_GARDEN[1:])["log10_z"] == expected
    assert (
        run_json("contract", logs, "--observe", "3=2", "-o", tmp_path / "r")["log10_z"] == expected
    )
    task, value = (tmp_path / "r").read_text().split()
    assert (task, float(value)) == ("PR", expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--observe", "lwan=dry"], "no variable 'lwan'; did you mean 'lawn'?"),
        (["--observe", "lawn=soked"], "no state 'soked'; did you mean 'soaked'?"),
        (
            ["--observe", "lawn=soaked", "--observe", "rain=no", "--observe", "hose=off"],
            "impossible",
        ),
        (["--soft", "lawn=1,2"], "needs a weight for each of 3 states"),
    ],
)
@pytest.mark.parametrize("command", ["marginals", "map", "sample"])
def test_invalid_evidence_is_an_error(command, options, message, capsys):
    assert main([command, "example:garden", *options]) == 1
    assert message in capsys.readouterr().err


def test_approximate_methods_are_labelled_and_converge(run_json, write_file, capsys):
    model = write_file("m.uai", format_lattice(3))
    options = model, "--observe", "0=1", "--soft", "4=1,3"
    exact, bethe, truncated_series, full_series = (
        run_json("contract", *options, *method) | run_json("marginals", *options, *method)
        for method in (
            [],
            ["--method", "bp", "--damping", "0.1", "--schedule", "parallel"],
            ["--method", "loops"],
            ["--method", "loops", "--loop-size", "all"],
        )
    )
    assert ["approximate" in x for x in (exact, bethe, truncated_series)] == [False, True, True]
    assert (bethe["method"], truncated_series["method"], truncated_series["bethe_log10_z"]) == (
        "bp",
        "loops",
        pytest.approx(bethe["log10_z"]),
    )
    for get_value in lambda x: x["log10_z"], lambda x: x["marginals"]["8"][0]:
        errors = [
            abs(get_value(x) - get_value(exact)) for x in (bethe, truncated_series, full_series)
        ]
        assert errors[0] > errors[1] > 1e-10 > errors[2]
    for command in "contract", "marginals":
        assert main([command, model, "--method", "bp"]) == 0
        assert capsys.readouterr().out.startswith("approximate: ")


def test_too_large_error_suggests_approximations(run_json, write_file, capsys):
    model = write_file("m.uai", format_lattice(40, "11 10 10 11"))
    for command in "contract", "marginals":
        assert main([command, model, "--memory", "10MB"]) == 1
        assert "--method bp or --method loops" in capsys.readouterr().err
    result = run_json("contract", model, "--memory", "10MB", "--method", "loops")
    high_temperature = 1600 * math.log(2) + 3120 * math.log(10.5) + 39**2 / 21**4
    assert result["log10_z"] == pytest.approx(high_temperature / math.log(10), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "bp", "--sweeps", "1"], "has not converged after 1 sweeps"),
        (["--method", "loops", "--sweeps", "1"], "has not converged"),
        (["--method", "bp", "--damping", "2"], "damping must be"),
        (["--method", "bp", "--memory", "1kB"], "the limit is 1 kB"),
        (["--method", "bp", "--checkpoint", "progress"], "--checkpoint needs --method exact"),
        (["--damping", "0.5"], "--damping needs --method bp or --method loops"),
        (["--method", "bp", "--loop-size", "4"], "--loop-size needs --method loops"),
    ],
)
def test_failed_approximation_prints_only_an_error(options, message, capsys):
    assert main(["contract", "example:garden", *options]) == 1
    output = capsys.readouterr()
    assert (output.out, message in output.err) == ("", True)


@pytest.mark.parametrize("method", ["bp", "loops"])
def test_approximation_of_a_contradiction_gives_zero(run_json, write_file, method):
    model = write_file("m.cnf", "p cnf 2 3\n1 0\n-1 2 0\n-2 0\n")
    assert run_json("contract", model, "--method", method)["log10_z"] is None
    assert main(["marginals", model, "--method", method]) == 1


def test_verify_reports_passed_skipped_and_failed_checks(run_json, write_file, monkeypatch):
    result = run_json("verify", write_file("h.txt", "1101100\n1011010\n0111001"))
    assert len(result["checks"]) == 12
    assert [check["name"] for check in result["skipped"]] == ["past-future rule"]
    result = run_json("verify", "example:garden")
    assert [check["passed"] for check in result["checks"]] == [True] * 11
    assert "not the Tanner graph" in result["skipped"][0]["reason"]
    monkeypatch.setattr("nfg.theorems.dualities.normalise", lambda graph: 2 * graph)
    assert main(["verify", "example:garden"]) == 1


def test_verify_fails_if_it_can_check_nothing(monkeypatch, capsys):
    skipped = [nfg.theorems.Check("normal form", None, None, "too wide")]
    monkeypatch.setattr("nfg.theorems.check_theorems", lambda *_, **__: skipped)
    assert main(["verify", "example:ising"]) == 1
    output = capsys.readouterr()
    assert "too wide" in output.out
    assert output.err == "nfg: error: no theorem could be checked\n"


@pytest.mark.parametrize("command", ["contract", "marginals", "map", "sample"])
def test_checkpoint_mismatch_leaves_the_output_unchanged(
    command, run_json, write_file, tmp_path, capsys
):
    checkpoint, result = f"--checkpoint={tmp_path / 'progress'}", write_file("result", "earlier")
    run_json("contract", write_file("m.uai", format_lattice(8)), "--memory=2kB", checkpoint)
    assert main([command, "example:garden", checkpoint, "-o", result]) == 1
    assert "from another model" in capsys.readouterr().err
    assert (tmp_path / "result").read_text() == "earlier"


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("command", "input_name"),
    [
        ("contract m.uai -o", "m.uai"),
        ("marginals m.uai --evidence m.evid -o", "m.evid"),
        ("map m.uai --query m.query -o", "m.query"),
        ("sample m.uai -o", "m.uai"),
        ("likelihood m.uai rows.csv -o", "rows.csv"),
        ("convert m.uai", "m.uai"),
        ("draw m.uai", "m.uai"),
        ("contract c.sdd -o", "c.vtree"),
        ("contract c.ac -o", "c.lmap"),
        ("contract m.uai --checkpoint state -o", "state"),
        ("count m.uai --evidence empty.evid --checkpoint", "empty.evid"),
    ],
)
def test_output_that_is_an_input_raises(
    write_file, tmp_path, monkeypatch, capsys, command, input_name, link
):
    monkeypatch.chdir(tmp_path)
    files = {"m.uai": MODEL, "m.evid": "1 0 1", "m.query": "1 0", "rows.csv": "1,2\n"}
    files |= dict.fromkeys(["c.sdd", "c.vtree", "c.ac", "c.lmap"], "unread")
    files |= {"state": "", "empty.evid": ""}
    for name, content in files.items():
        write_file(name, content)
    if link:
        link(input_name, "link.svg")
    assert main([*command.split(), "link.svg" if link else f"./{input_name}"]) == 1
    assert "is the same file as" in capsys.readouterr().err
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_new_output_that_is_the_checkpoint_raises(tmp_path, capsys):
    path = str(tmp_path / "new")
    assert main(["contract", "example:ising", "--checkpoint", path, "-o", path]) == 1
    assert "same file as the checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["contract", "marginals", "map", "sample"])
def test_output_says_that_a_projection_is_not_applied(run_json, write_file, capsys, command):
    formula = write_file("f.cnf", "p cnf 3 1\n1 2 0\nc p show 1 0\n")
    assert run_json(command, formula)["projection_applied"] is False
    assert main([command, formula]) == 0
    assert "projection onto 1 of 3 variables is not applied" in capsys.readouterr().out
    assert "projection_applied" not in run_json(command, write_file("g.cnf", "p cnf 3 1\n1 2 0\n"))


def test_each_evidence_sample_is_answered(run_json, write_file, tmp_path, capsys):
    arguments = (
        write_file("m.uai", MODEL),
        "--evidence",
        write_file("m.evid", "3\n1 1 0\n0\n2 0 0 1 2\n"),
    )
    output = tmp_path / "result"
    rows = run_json("contract", *arguments, "-o", output)["rows"]
    assert [10 ** row["log10_z"] for row in rows] == pytest.approx([3, 75, 5])
    assert output.read_text().split() == ["PR", "3", *(str(row["log10_z"]) for row in rows)]
    rows = run_json("marginals", *arguments)["rows"]
    assert [row["marginals"]["0"][0] for row in rows] == pytest.approx([1 / 3, 9 / 75, 1])
    run_json("map", *arguments, "-o", output)
    assert output.read_text() == "MPE\n3\n2 1 0\n2 1 2\n2 0 2\n"
    rows = run_json("count", *arguments, "--observe", "0=0")["rows"]
    assert [row["count"] for row in rows] == ["1", "3", "1"]
    for command in "sample", "plan":
        assert main([command, *arguments]) == 1
        assert "has 3 evidence samples" in capsys.readouterr().err


def test_numeric_state_names_take_precedence_over_indices(run_json, write_file, tmp_path):
    graph = nfg.NFG.from_factors([([1.0, 2.0, 5.0], "x")], states={"x": ["1", "2", "3"]})
    bridges.write(model := tmp_path / "m.nfg", graph)
    assert run_json("map", model, "--observe", "x=1")["assignment"] == {"x": "1"}
    assert run_json("map", model, "--observe", "x=1", "--numbers", "indices")["assignment"] == {
        "x": "2"
    }
    assert run_json("map", model, "--evidence", write_file("m.evid", "1 0 1"))["assignment"] == {
        "x": "2"
    }
    run_json("sample", model, "--observe", "x=2", "-o", rows := tmp_path / "rows.csv")
    assert run_json("likelihood", model, rows)["mean_log_likelihood"] == pytest.approx(
        math.log(2 / 8)
    )


def test_reader_options_reach_the_readers(run_json, write_file):
    rows = write_file("rows.csv", "id,season,rain\n7,dry,no\n".encode("utf-16"))
    options = "--encoding", "utf-16", "--columns", "season,rain"
    result = run_json("likelihood", "example:garden", rows, *options)
    assert result["mean_log_likelihood"] == pytest.approx(math.log(0.6 * 0.9))
    model = write_file("m.uai", "BAYES 2 2 2 2 1 0 2 0 1 2 .25 .75 4 .1 .5 .9 .5")
    result = run_json("marginals", model, "--table-order", "first-fastest")
    assert result["marginals"]["1"] == pytest.approx([0.4, 0.6])
    code = write_file("h.alist", "1 3\n3 1\n3\n1 1 1\n1 2 3\n1\n1\n1\n")
    assert run_json("count", code, "--orientation", "rows-first")["count"] == "4"
    assert run_json("count", code, "--orientation", "columns-first")["count"] == "1"
