"""The public circuits, against their reference values."""

import functools
import json
import math

import numpy as np
import pytest
from oracles import SHARED_DIRECTORY

import bridges
import circuits
import nfg

CIRCUIT_DIRECTORY = SHARED_DIRECTORY / "circuits"
REFERENCES = (
    json.loads((CIRCUIT_DIRECTORY / "reference.json").read_text())["circuits"]
    if CIRCUIT_DIRECTORY.exists()
    else {}
)


@functools.lru_cache(maxsize=2)
def load_circuit(name):
    variable_count = REFERENCES[name]["variables"] if REFERENCES[name]["format"] == "d4" else None
    circuit = bridges.read(CIRCUIT_DIRECTORY / name, variables=variable_count)
    return circuit, bridges.to_nfg(circuit)


def create_queries(name, metadata, graph):
    """Return a mapping from each reference key to a function that computes its value."""
    variable_count, reference = metadata["variables"], metadata["reference"]
    log_z = 0 if metadata["format"] == "spflow-text" else nfg.log_partition(graph)
    order = metadata.get("variable_order", graph.external)

    @functools.cache
    def load_rows():
        if "variable_order" in metadata:
            table = np.loadtxt(CIRCUIT_DIRECTORY / metadata["data"], int, delimiter=",")
            return dict(zip(order, table.T, strict=True))
        return bridges.read_rows(CIRCUIT_DIRECTORY / metadata["data"], graph)

    def compute_first_five_likelihoods(names):
        return nfg.log_partition(graph, {x: load_rows()[x][:5] for x in names}) - log_z

    def compute_query_probabilities():
        assignments = reference["marginal_probabilities"]["queries"]
        return np.exp(
            nfg.log_partition(graph, dict(zip(order, zip(*assignments, strict=True), strict=True)))
        )

    probabilities = (np.arange(variable_count) % 9 + 1) / 10
    return {
        "all_probabilities": lambda: nfg.contract(graph).ravel(),
        "log_partition": lambda: log_z,
        "marginal_probabilities": compute_query_probabilities,
        "entropy": lambda: nfg.entropy(graph),
        "kl_to_simple2.2": lambda: nfg.sparse.kl_divergence(
            graph, load_circuit("psdd/simple2.2.psdd")[1]
        ),
        "mean_ll": lambda: nfg.log_partition(graph, load_rows()).mean() - log_z,
        "first5_ll": lambda: compute_first_five_likelihoods(order),
        "first5_marginal_ll": lambda: compute_first_five_likelihoods(order[::2]),
        "model_count": lambda: str(nfg.count_models(graph)),
        "log_wmc": lambda: nfg.log_partition(
            graph, likelihoods=np.c_[1 - probabilities, probabilities]
        ),
        "models_with_variable_true": lambda: {
            x: str(nfg.count_models(graph, {int(x): 1}))
            for x in reference["models_with_variable_true"]["value"]
        },
        "log10_unnormalised_all_ones": lambda: (
            nfg.log_partition(graph, np.ones(variable_count, int)) / math.log(10)
        ),
    }


@pytest.mark.parametrize("name", REFERENCES)
def test_public_circuit_matches_reference_values(name):
    (circuit, graph), metadata = load_circuit(name), REFERENCES[name]
    assert len(circuit.variables) == metadata["variables"]
    queries = create_queries(name, metadata, graph)
    for key, reference in metadata["reference"].items():
        is_rounded = "published" in reference["source"] and "1e-12" not in reference["source"]
        expected = reference["value"]
        if not isinstance(expected, str | dict):
            expected = pytest.approx(expected, rel=1e-10, abs=1e-6 if is_rounded else 1e-12)
        assert queries[key]() == expected, key
    properties = metadata["properties"]
    if metadata["format"] != "sdd":  # The SDD reader omits false elements.
        assert circuits.check_smooth(circuit).holds == properties["smooth"]
    assert circuits.check_decomposable(circuit).holds == properties["decomposable"]
    assert circuits.check_structured(circuit).holds == properties["structured_decomposable"]
    if "deterministic_on_rows" in properties:
        assert circuits.check_deterministic(circuit).holds == properties["deterministic_on_rows"]
