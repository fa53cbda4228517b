"""Histograms: distributions weight a bin by its mass, and likelihoods of rows are densities."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bridges
import nfg
from bridges.cli import main

MIXTURE = (
    "(0.5*(Histogram(x|[0.,1.,4.];[0.4,0.2]) * Histogram(y|[0.,0.5,2.5];[1.0,0.25])) + "
    "0.5*(Histogram(x|[0.,2.,4.];[0.1,0.4]) * Histogram(y|[0.,2.5];[0.4])))"
)
DENSITIES = (np.outer([0.4, 0.2, 0.2], [1, 0.25]) + np.outer([0.1, 0.1, 0.4], [0.4, 0.4])) / 2
X_WIDTHS, Y_WIDTHS = np.array([1, 1, 2]), np.array([0.5, 2])
MASSES = DENSITIES * np.outer(X_WIDTHS, Y_WIDTHS)
ROWS = "x,y\n3,0.2\n2.5,?\n,1\n,\n"
ROW_DENSITIES = [DENSITIES[2, 0], DENSITIES[2] @ Y_WIDTHS, X_WIDTHS @ DENSITIES[:, 1], 1]


@pytest.fixture
def circuit(write_file):
    return bridges.read(write_file("model.txt", MIXTURE))


def test_distribution_weights_bins_by_mass(circuit):
    graph = bridges.to_nfg(circuit)
    assert_allclose(nfg.contract(graph), MASSES)
    assert_allclose(nfg.marginals(graph)["x"], MASSES.sum(1))
    assert_allclose(nfg.marginals(graph, {"x": 2.5})["y"], MASSES[2] / MASSES[2].sum())
    assert nfg.best_configuration(graph).assignment == {"x": 2, "y": 1}
    samples = nfg.sample(graph, 20_000, seed=0)
    assert_allclose(np.bincount(samples["x"]) / 20_000, MASSES.sum(1), atol=0.015)
    expected = DENSITIES[samples["x"], samples["y"]]
    assert_allclose(np.exp(nfg.log_partition(graph, samples)), expected)


@pytest.mark.parametrize("flat", [False, True])
def test_likelihoods_are_densities(circuit, write_file, flat):
    graph = bridges.to_nfg(circuit, flat=flat)
    rows = bridges.read_rows(write_file("rows.csv", ROWS), circuit)
    for model in graph, nfg.prepare(graph, "xy"):
        assert_allclose(np.exp(nfg.log_partition(model, rows)), ROW_DENSITIES)
    assert_allclose(nfg.contract(graph, evidence=rows), ROW_DENSITIES)
    assert_allclose(nfg.contract(graph, evidence={"x": [3.0, 0.5]}), DENSITIES[[2, 0]] * Y_WIDTHS)
    assert_allclose(nfg.contract(graph + graph, evidence=rows), 2 * np.array(ROW_DENSITIES))
    point = {"x": "[2, 4)", "y": 1.0}
    assert nfg.log_partition(graph, point) == pytest.approx(math.log(DENSITIES[2, 1]))


def test_density_is_differentiable(circuit):
    torch = pytest.importorskip("torch")
    weights = torch.tensor(circuit.weights, requires_grad=True)
    log_density = nfg.log_partition(bridges.to_nfg(circuit, weights=weights), {"x": 3.0, "y": 1.0})
    assert log_density.requires_grad
    assert log_density.item() == pytest.approx(math.log(DENSITIES[2, 1]))


def test_integer_that_is_both_a_value_and_an_index_raises():
    shifted = nfg.NFG.from_factors([], states={"x": ["[-1, 0)", "[0, 1)"]})
    with pytest.raises(nfg.InputError, match=r"as a name it is the state '\[0, 1\)'"):
        nfg.log_partition(shifted, {"x": 0})


def test_table_with_bin_names_keeps_its_probabilities():
    graph = nfg.NFG.from_factors([([0.25, 0.75], "x")], states={"x": ["[0, 1)", "[1, 4)"]})
    assert nfg.contract(graph, evidence={"x": 2.5}) == 0.75


def test_command_line_reports_masses_and_densities(write_file, capsys):
    def run_command(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    model, rows = write_file("model.txt", MIXTURE), write_file("rows.csv", ROWS)
    assert_allclose(run_command("marginals", model)["marginals"]["x"], MASSES.sum(1))
    mean = run_command("likelihood", model, rows)["mean_log_likelihood"]
    assert mean == pytest.approx(np.log(ROW_DENSITIES).mean())
    conditional = run_command(
        "likelihood", model, write_file("y.csv", "y\n1\n"), "--observe", "x=3"
    )
    expected = math.log(DENSITIES[2, 1] / ROW_DENSITIES[1])
    assert conditional["mean_log_likelihood"] == pytest.approx(expected)
    single = write_file("single.txt", "Histogram(x|[0.,1.,4.];[0.4,0.2])")
    for method in "exact", "bp":
        result = run_command("contract", single, "--observe", "x=2", "--method", method)
        assert result["log10_z"] == pytest.approx(math.log10(0.2))


@pytest.mark.parametrize("as_graph", [False, True])
def test_native_file_keeps_densities(circuit, tmp_path, as_graph):
    bridges.write(path := tmp_path / "model.nfg", bridges.to_nfg(circuit) if as_graph else circuit)
    graph = bridges.read(path) if as_graph else bridges.to_nfg(bridges.read(path))
    assert_allclose(nfg.marginals(graph)["x"], MASSES.sum(1))
    assert nfg.contract(graph, evidence={"x": 3.0, "y": 1.0}) == pytest.approx(DENSITIES[2, 1])
