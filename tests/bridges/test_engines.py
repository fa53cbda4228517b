"""The behavior that all engines share, and the selection between them."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bridges
import nfg
from circuits import variables
from nfg import NFG
from nfg.engines import selection
from nfg.engines.base import Engine

TABLE = np.array([[0.1, 0.2], [0.3, 0.4]])


def create_circuit():
    x, y = variables("x y")
    return (~x * (0.1 * ~y + 0.2 * y) + x * (0.3 * ~y + 0.4 * y)).circuit("network")


@pytest.fixture(params=["table", "circuit", "flat circuit"])
def graph(request):
    if request.param == "table":
        return NFG.from_factors([(TABLE, "xy")], "xy")
    return bridges.to_nfg(create_circuit(), flat=request.param == "flat circuit")


def test_prepare_returns_one_type(graph):
    prepared = nfg.prepare(graph, ["x"])
    assert type(prepared) is nfg.Prepared
    assert (prepared.graph, prepared.observed) == (graph, {"x"})
    assert prepared.plan.operations > 0


@pytest.mark.parametrize("query", [nfg.log_partition, nfg.marginals, nfg.best_configuration])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "'x' is not in the evidence"),
        ({"evidence": {"x": None}}, "'x' is not in the evidence"),
        ({"evidence": {"x": 0, "y": 0}}, "'y' was not in observed="),
        ({"evidence": np.array([0, 0])}, "'y' was not in observed="),
        ({"evidence": {"x": 0}, "memory": "1GB"}, "give memory= to prepare"),
    ],
)
def test_prepared_raises_input_error_when_arguments_differ(graph, query, arguments, message):
    with pytest.raises(nfg.InputError, match=message):
        query(nfg.prepare(graph, ["x"]), **arguments)


def test_prepared_pickles_after_queries(graph):
    prepared = nfg.prepare(graph, ["x"], memory="1GB")
    for _ in range(2):
        assert nfg.log_partition(prepared, {"x": 1}) == pytest.approx(np.log(0.7))
        assert_allclose(nfg.marginals(prepared, {"x": [0, 1]})["y"], TABLE / [[0.3], [0.7]])
        assert nfg.best_configuration(prepared, {"x": 0}).assignment == {"x": 0, "y": 1}
        prepared = pickle.loads(pickle.dumps(prepared))


def test_circuit_engine_is_freed_with_its_graph():
    graph = bridges.to_nfg(create_circuit())
    nfg.marginals(graph)
    reference = weakref.ref(graph)
    del graph
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("weight", [-1, -0.5, 1j])
def test_max_product_raises_signed_weights_error(weight):
    [x] = variables("x")
    circuit = (weight * x + 2 * ~x).circuit("network")
    for graph in NFG.from_factors([([2, weight], "x")]), bridges.to_nfg(circuit):
        with pytest.raises(nfg.SignedWeightsError, match="max-product"):
            nfg.contract(graph, "max-product")


class ConstantEngine(Engine):
    """Returns 42 for ln Z, in a fixed predicted time."""

    graph = None

    def __init__(self, seconds):
        self.seconds = seconds

    def supports_query(self, query):
        return query.name == "log_partition"

    def predict_seconds(self, query):
        return self.seconds

    def compute_log_partition(self, query):
        return 42


@pytest.mark.parametrize(
    ("variable_count", "seconds", "is_selected"), [(2, 0, True), (2, 10, False), (45, 10, True)]
)
def test_selection_takes_the_least_predicted_time(
    monkeypatch, variable_count, seconds, is_selected
):
    factories = [*selection.ENGINE_FACTORIES, lambda *_: ConstantEngine(seconds)]
    monkeypatch.setattr(selection, "ENGINE_FACTORIES", factories)
    clique = NFG.from_factors((TABLE, (i, j)) for i in range(variable_count) for j in range(i))
    assert (nfg.log_partition(clique) == 42) == is_selected
    assert nfg.contract(NFG.from_factors([([1, 2], "x")])) == 3
