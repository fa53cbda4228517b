"""Pictures of circuits and results; files, notebooks and the command."""

import re
import runpy
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import sympy
from IPython.core.formatters import DisplayFormatter
from marks import build_ones_graph, extract_network, list_circles, list_texts
from matplotlib import image, rc_context

import bridges
import circuits
import nfg
from bridges import Formula, draw
from bridges.cli import main
from bridges.drawing import marks
from bridges.drawing.marks import Line
from bridges.drawing.picture import render_picture
from bridges.drawing.routes import sample_line
from bridges.drawing.text import MINUS
from nfg import NFG, InputError, propagation
from nfg.diagrams import delta, vertex
from nfg.lattices import grid, ising

SPECIAL_CHARACTER_NAMES = ["$x$", "$", "<b>&amp;", r"\input{x}", "a_1^%#~", "{", "--", "a\nb"]


def test_convergence_chart_has_logarithmic_axis():
    graph = ising(grid(4, 4), 0.3, 0.1)
    runs = {
        x: propagation.belief_propagation(graph, schedule=x) for x in ["sequential", "parallel"]
    }
    picture = draw(runs)
    for run, colour in zip(runs.values(), [marks.BLUE, marks.RED], strict=True):
        curve = next(x for x in picture.marks if isinstance(x, Line) and x.colour == colour)
        assert np.corrcoef(np.imag(curve.points), np.log(run.residuals))[0, 1] == pytest.approx(1)
    assert {"sequential", "parallel", "sweep"} < set(list_texts(picture))
    batch = propagation.belief_propagation(graph, {(0, 0): np.array([0, 1, -1])})
    assert len(list_circles(draw(batch))) == batch.residuals.shape[1]
    series = propagation.loop_series(graph, 16)
    assert len(list_circles(draw(series))) == np.count_nonzero(series.cluster_totals) > 1
    assert len(list_circles(draw({"odd": [0, np.nan, 1e-300, 1e300], "none": []}))) == 3


def extract_polynomial(picture):
    """Return the polynomial that the `picture` of a circuit represents."""
    wires = [x for x in picture.marks if isinstance(x, Line) and not x.layer]
    weights = [1] * len(wires)
    for text in (x for x in picture.texts if x.colour == marks.BLUE):
        index = np.argmin([abs(sample_line(x, 1) - text.anchor).min() for x in wires])
        weights[index] *= int(text.text.replace(MINUS, "-"))
    kinds = {
        x.centre: {marks.PALE_BLUE: sympy.Add}.get(x.fill, sympy.Mul) for x in list_circles(picture)
    }

    def evaluate_node(point):
        if point not in kinds:
            text = min(picture.texts, key=lambda x: abs(x.anchor + 7j - point)).text
            return sympy.sympify(re.sub(r"\\bar{(.)}", r"1 - \1", text.replace(MINUS, "-")))
        weighted_wires = zip(wires, weights, strict=True)
        return kinds[point](
            *(w * evaluate_node(x.points[-1]) for x, w in weighted_wires if x.points[0] == point)
        )

    return evaluate_node(max(kinds, key=np.imag))


@pytest.mark.parametrize("seed", range(10))
def test_circuit_picture_represents_its_polynomial(seed):
    rng = np.random.default_rng(seed)
    nodes = list(zip(circuits.variables("a b c"), sympy.symbols("a b c"), strict=True))
    nodes += [(~leaf, 1 - symbol) for leaf, symbol in nodes]
    for _ in range(9):
        (x, p), (y, q) = nodes[-1], nodes[rng.integers(len(nodes))]
        w = int(rng.choice([-2, 1, 3, 12]))
        nodes.append([(x * y, p * q), (w * x + y, w * p + q), (x - w, p - w)][rng.integers(3)])
    picture = draw(nodes[-1][0].circuit("likelihood"))
    point = {"a": 3, "b": 5, "c": -7}
    assert extract_polynomial(picture).subs(point) == nodes[-1][1].subs(point)


def test_circuit_tree_keeps_leaf_order_and_labels():
    a, b, c, d = circuits.variables("a b c d")
    circuit = ((a * b + ~a * ~b) * (c * ~d + ~c * d)).circuit("network")
    picture = draw(bridges.to_nfg(circuit))
    tips = sorted((x.anchor.real, x.text) for x in picture.texts if x.text[0] != "f")
    assert [name for _, name in tips] == [*"abcd"]
    assert extract_network(picture).degree[max(extract_network(picture), key=np.imag)] == 2
    assert "by" in list_texts(draw((a / b).circuit("generating")))
    assert "[e=2]" in list_texts(
        draw(circuits.variables("e", 3)[0].indicator(2).circuit("network"))
    )


def test_large_circuit_is_drawn_as_overview_or_chart():
    small, large = (
        circuits.DeterminantalProcess(ensemble_kernel=np.eye(n) + 1).circuit() for n in (5, 14)
    )
    assert sum(isinstance(x, Line) for x in draw(small).marks) == small.size > 160
    assert {"level", f"14 variables, {large.size:,} edges"} < set(list_texts(draw(large)))


def test_plan_picture_shows_contraction_tree():
    plan = nfg.plan(["ab", "bc", "cd", "d"], "a", dict.fromkeys("abcd", 100))
    picture = draw(plan)
    assert list_texts(picture)[0].startswith("4 tensors, 3e+04 operations")
    assert {*list_texts(picture)[1:3]} == {"2", "3"} or {*list_texts(picture)[3:5]} == {"2", "3"}
    assert list_texts(draw(nfg.plan([], "", {})))[1:] == ["0"]


def test_report_highlights_largest_error():
    wrong = np.arange(20)
    wrong[15] = -1
    picture = draw(nfg.verify(vertex(np.arange(20)), vertex(wrong)))
    red = [x.text for x in picture.texts if x.colour == marks.RED]
    assert red == ["The identity fails", "15", "15", f"{MINUS}1"]
    huge = NFG.from_factors([([1e300], "a")] * 3)
    assert "holds" in list_texts(draw(nfg.verify(huge, huge)))[0]


def test_names_stay_text_in_svg():
    graph = build_ones_graph(
        SPECIAL_CHARACTER_NAMES[:4], SPECIAL_CHARACTER_NAMES[4:], external=SPECIAL_CHARACTER_NAMES
    )
    root = ElementTree.fromstring(render_picture(draw(graph), "svg"))
    written = {x.text for x in root.iter("{http://www.w3.org/2000/svg}text")}
    assert written == {x.replace("\n", r"\n") for x in SPECIAL_CHARACTER_NAMES}


def test_names_stay_text_in_tikz(tmp_path):
    draw(
        build_ones_graph(SPECIAL_CHARACTER_NAMES, external=SPECIAL_CHARACTER_NAMES),
        tmp_path / "a.tikz",
        labels=[Formula(r"\psi_1")],
    )
    text = (tmp_path / "a.tikz").read_text()
    for expected in r"{\$x\$}", r"{\textbackslash{}input\{x\}}", r"{$\psi_1$}", r"\textless{}b":
        assert expected in text


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX"
)
def test_tex_document_compiles(tmp_path):
    graph = build_ones_graph(
        [*SPECIAL_CHARACTER_NAMES, "\N{GREEK SMALL LETTER BETA}", "c", "c"], "d", "d", size=3
    )
    draw(graph, tmp_path / "a.tex", dual=True)
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "a.pdf", "-"], cwd=tmp_path, text=True)
    assert "$x$" in text
    assert r"\input{x}" in text


def test_files_do_not_depend_on_settings_or_threads(tmp_path):
    picture = draw(build_ones_graph("ab", "bc", external="a"), tmp_path / "a.png")
    pixels = image.imread(tmp_path / "a.png")
    assert pixels.shape[1] == pytest.approx((picture.size.real + 8) * 200 / 72, abs=1)
    assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 1 > 0.2 > pixels.min()
    kinds = ["png", "svg", "pdf"] * 2
    expected = [render_picture(picture, kind) for kind in kinds]
    with rc_context({"text.usetex": True, "savefig.bbox": "tight"}), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(render_picture, [picture] * 6, kinds)) == expected
    assert expected[2].startswith(b"%PDF")


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (build_ones_graph("a"), {"path": "a.jpg"}, "can be written as .png"),
        (build_ones_graph("a"), {"path": "a.svg.gz"}, "can be written as .png"),
        (build_ones_graph("a"), {"labels": "fg"}, "labels has the factor index 1"),
        (build_ones_graph("a"), {"loop": [5]}, "loop has the edge index 5"),
        (build_ones_graph("a"), {"loop": 0}, "loop must be a collection"),
        (build_ones_graph(["rain"]), {"highlight": ["rian"]}, "rain"),
        (
            build_ones_graph("a"),
            {"labels": [Formula(r"\nope")], "path": "a.png"},
            "cannot typeset the formula",
        ),
        (delta(2) + delta(2), {"dual": True}, "does not support a sum"),
        ("model.uai", {}, "bridges.read"),
        ({"run": "text"}, {}, "list of residuals"),
    ],
)
def test_draw_raises_input_error_for_invalid_arguments(
    subject, options, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        draw(subject, **options)
    assert not list(tmp_path.iterdir())


def test_notebook_displays_pictures():
    graph = ising(grid(2, 3))
    run = propagation.belief_propagation(graph)
    circuit = (2 * circuits.variables("x")[0]).circuit("generating")
    for subject in (
        graph,
        circuit,
        nfg.prepare(graph).plan,
        nfg.verify(graph, graph),
        run,
        draw(graph),
        draw(nfg.prepare(bridges.to_nfg(circuits.convert(circuit, "generating")))),
    ):
        mime_bundle, _ = DisplayFormatter().format(subject)
        assert mime_bundle.keys() == {"text/plain", "image/svg+xml"}
        assert len(mime_bundle["text/plain"]) < 80
    assert ising(grid(30, 30))._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ([], ">rain<"),
        (["--highlight", "rain", "--no-names"], marks.RED.lower()),
        (["--show", "dual"], ">dual<"),
        (["--show", "plan"], " operations"),
        (["--show", "convergence"], ">sweep<"),
    ],
)
def test_draw_command_writes_requested_view(options, expected_text, tmp_path, capsys):
    assert main(["draw", "example:garden", str(tmp_path / "a.svg"), *options]) == 0
    assert expected_text in (tmp_path / "a.svg").read_text()
    assert capsys.readouterr().out.startswith("wrote a picture")


def test_draw_command_shows_circuit_or_graph(tmp_path):
    x, y = circuits.variables(["rain", "sun"])
    bridges.write(model := tmp_path / "a.nfg", (x * ~y + ~x * y).circuit("network"))
    for show, is_circuit in ("model", True), ("graph", False):
        assert main(["draw", str(model), str(tmp_path / "a.svg"), "--show", show]) == 0
        assert ("not rain" in (tmp_path / "a.svg").read_text()) == is_circuit


def test_manual_pictures_are_current(tmp_path):
    docs = Path(__file__).parents[2] / "docs"
    runpy.run_path(docs / "examples" / "pictures.py")["main"](tmp_path)
    paths = list(tmp_path.iterdir())
    assert len(paths) >= 3
    for path in paths:
        new, committed = (
            ElementTree.parse(x).iterfind(".//{*}text")
            for x in (path, docs / "pictures" / path.name)
        )
        assert {x.text for x in new} == {x.text for x in committed}, path.name


def test_draw_command_rejects_invalid_arguments(tmp_path, capsys):
    assert main(["draw", "absent.uai", "a.gif"]) == 1
    assert main(["draw", "example:garden", str(tmp_path / "a.svg"), "--show=plan", "--names"]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "a.gif: a picture can be" in first
    assert "only to a graph" in second
