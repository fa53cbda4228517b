"""Reference results for the public models. These tests are skipped if the models are absent."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import SHARED_DIRECTORY, load_references

import bridges
import nfg
from bridges.cli import main

MODEL_DIRECTORY = SHARED_DIRECTORY / "models"
REFERENCES = load_references(("uai/", "bif/", "fg/", "cnf/", "alist/", "dem/"))


def parametrize_models(*keys):
    names = [name for name, reference in REFERENCES.items() if reference.keys() >= set(keys)]
    return pytest.mark.parametrize("name", names)


def load_model(name):
    reference = REFERENCES[name]
    file = reference.get("evidence_file")
    evidence = (
        bridges.read_evidence(MODEL_DIRECTORY / file) if file else reference.get("evidence", {})
    )
    return bridges.read(MODEL_DIRECTORY / name), evidence


def approximate_reference(name, key):
    return pytest.approx(float(REFERENCES[name][key]["value"]) * math.log(10), abs=2e-8, rel=0)


@parametrize_models("log10_z", "min_fill_width")
def test_log_partition_matches_reference(name):
    assert nfg.log_partition(*load_model(name)) == approximate_reference(name, "log10_z")


@parametrize_models("log10_z", "map_log10")
def test_best_configuration_matches_reference(name):
    graph, evidence = load_model(name)
    if REFERENCES[name]["map_log10"]["value"] == "-inf":
        with pytest.raises(nfg.ImpossibleEvidenceError):
            nfg.best_configuration(graph, evidence)
        return
    best = nfg.best_configuration(graph, evidence)
    assert best.log_weight == approximate_reference(name, "map_log10")
    assert nfg.log_partition(graph, best.assignment) == approximate_reference(name, "map_log10")


@parametrize_models("mmap_log10")
def test_marginal_map_matches_reference(name):
    graph, evidence = load_model(name)
    over = bridges.read_query(MODEL_DIRECTORY / REFERENCES[name]["query_file"])
    best = nfg.best_configuration(graph, evidence, over=over)
    assert best.log_weight == approximate_reference(name, "mmap_log10")
    assert nfg.log_partition(graph, evidence | best.assignment) == approximate_reference(
        name, "mmap_log10"
    )


@parametrize_models("marginals")
def test_marginals_match_reference(name):
    marginals, recorded = nfg.marginals(*load_model(name)), REFERENCES[name]["marginals"]
    if "file" in recorded:
        actual = np.concatenate([[len(marginals)], *([len(p), *p] for p in marginals.values())])
        published = np.array((MODEL_DIRECTORY / recorded["file"]).read_text().split()[1:], float)
        assert_allclose(actual, published, atol=max(2 * recorded.get("max_abs_diff", 0), 1e-6))
    for variable, expected in recorded.get("value", {}).items():
        assert_allclose(
            marginals[int(variable) if "fg/" in name else variable], expected, atol=1e-10
        )


@parametrize_models("model_count")
def test_counts_match_reference(name):
    (graph, _), reference = load_model(name), REFERENCES[name]
    assert nfg.count_models(graph, onto=graph.variables) == int(reference["model_count"]["value"])
    if "projected_count" in reference:
        assert list(graph.projection) == reference["projected_onto"]
        assert nfg.count_models(graph) == int(reference["projected_count"]["value"])
    if weighted := reference.get("weighted_projected_count", reference.get("weighted_count")):
        assert nfg.count_models(graph, weighted=True) == pytest.approx(weighted["value"], rel=1e-12)


@pytest.mark.parametrize(
    "name",
    [x for x, reference in REFERENCES.items() if "toulbar2" in x and "log10_z" not in reference],
)
def test_too_wide_model_raises_too_large_error(name):
    with pytest.raises(nfg.TooLargeError, match="needs"):
        nfg.best_configuration(*load_model(name))


@parametrize_models("dimension")
def test_code_matches_reference(name, capsys):
    code, reference = bridges.read_code(MODEL_DIRECTORY / name), REFERENCES[name]
    assert code.checks.shape == (reference["factors"], reference["variables"])
    assert code.dimension == reference["dimension"]["value"]
    assert main(["contract", str(MODEL_DIRECTORY / name), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log10_z"] * math.log(10) == approximate_reference(
        name, "log10_z"
    )
    if "weight_enumerator" in reference:
        assert nfg.codes.weight_enumerator(code) == nfg.Polynomial(
            reference["weight_enumerator"]["value"]
        )
        assert nfg.count_models(nfg.codes.trellis(code)) == code.size


@parametrize_models("detectors")
def test_detector_error_model_matches_reference(name):
    pytest.importorskip("stim")
    graph, reference = bridges.read(MODEL_DIRECTORY / name), REFERENCES[name]
    detectors, observables = reference["detectors"], reference["observables"]
    assert (len(graph.external), len(graph.sizes) - len(graph.external)) == (
        detectors + observables,
        reference["error_mechanisms"],
    )
    if recorded := reference.get("p_no_detection_by_observable"):
        no_detection = nfg.contract(graph, evidence=dict.fromkeys(graph.external[:detectors], 0))
        assert_allclose(no_detection.ravel(), recorded["value"], rtol=1e-10)
        joint = nfg.contract(graph).reshape(2**detectors, -1)
        assert 1 - joint.max(1).sum() == pytest.approx(
            reference["ml_decoder_failure_probability"]["value"]
        )
