"""Resolving values to states, in every container and on both engines."""

import io
import json
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bridges
import nfg
from nfg import NFG, InputError, UnknownNameError
from nfg.lowering.missing_values import PANDAS_NA_STRINGS

ENGINES = ["tables", "circuit"]


def make_graph(names, engine="tables"):
    """Return a graph whose weight is 2^x * 100^y, with `names` as the states of x."""
    table = np.outer(2.0 ** np.arange(len(names)), [1, 100])
    graph = NFG.from_factors([(table, "xy")], states={"x": names})
    return graph if engine == "tables" else bridges.to_nfg(bridges.to_circuit(graph))


def compute_z(graph, evidence):
    return np.exp(nfg.log_partition(graph, evidence))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("names", "value", "expected_index"),
    [
        (["TRUE", "FALSE"], True, 0),
        (["TRUE", "FALSE"], np.False_, 1),
        (["TRUE", "FALSE"], 1, 1),
        (["TRUE", "FALSE"], "true", 0),
        (["yes", "no", "maybe"], False, 1),
        (["T", "F"], True, 0),
        (["1", "0"], True, 0),
        (["1", "2", "3"], 3, 2),
        (["1", "2", "3"], 0, 0),
        (["1", "2", "3"], "1.0", 0),
        (["1", "2", "3"], nfg.as_state_indices(1), 1),
        (["10", "20"], np.int64(20), 1),
        (["+1", "-1"], "1", 0),
        (["+1", "-1"], "-1", 1),
        (["0.1", "2", "2.5"], np.float32(0.1), 0),
        (["0.1", "2", "2.5"], 2.0, 1),
        (["caf\u00e9", "tea"], "CAFE\u0301", 0),
    ],
)
def test_value_resolves_identically_in_every_container(engine, names, value, expected_index):
    graph, expected = make_graph(names, engine), 2.0**expected_index
    containers = [{"x": value, "y": 0}, {"x": [value] * 2, "y": [0, 0]}, [[value, 0]]]
    if type(value) is not type(nfg.as_state_indices(0)):
        containers.append({"x": np.array([value]), "y": np.array([0])})
    for evidence in containers:
        assert_allclose(compute_z(graph, evidence), expected)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("names", "evidence", "message"),
    [
        (["1", "2", "3"], {"x": 1}, "name it is the state '1'.* index it is the state '2'"),
        (["1", "2", "3"], np.array([1, 0]), "ambiguous"),
        (["1", "2", "3"], np.array([[1, 0], [2, 1]]), "row 0: 1 is ambiguous"),
        (["1", "2", "3"], {"x": [2.0, math.nan]}, "ambiguous"),
        (["1", "2", "3"], {"x": [0, 3]}, "row 0: .* no state 0 by name"),
        (["-1", "1"], {"x": np.array([1, -1])}, "row 1: -1 .* index it is unobserved"),
        (["-1", "1"], np.array([-1, 0]), "index it is unobserved"),
        (["TRUE", "FALSE"], {"x": "1"}, "ambiguous"),
        (["present", "absent"], {"x": True}, "no state True"),
        (["present", "absent"], np.array([[True, False]]), "no state True"),
        (["0.5", "1.5", "2.5"], {"x": 2.0}, "no state 2.0"),
        (["a", "b"], {"x": [0, 0.5]}, "row 1: .* integer or a name"),
        (["a", "b"], {"x": [0, math.inf]}, "row 1"),
        (["a", "b"], {"x": "?"}, "no state '\\?'"),
        (["a", "b"], [[0, 1], [0]], "row 1 has 1 states"),
        (["a", "b"], [[[0], 1]], "integers or names"),
    ],
)
def test_ambiguous_or_unknown_value_raises(engine, names, evidence, message):
    with pytest.raises(InputError, match=message):
        nfg.log_partition(make_graph(names, engine), evidence)


@pytest.mark.parametrize("engine", ENGINES)
def test_column_of_numbers_has_one_interpretation(engine):
    graph = make_graph(["1", "2", "3"], engine)
    assert_allclose(compute_z(graph, {"x": np.array([1, 2, 3, -1]), "y": 0}), [1, 2, 4, 7])
    assert_allclose(compute_z(graph, {"x": np.array([1, 2, 0, -1]), "y": 0}), [2, 4, 1, 7])
    assert_allclose(compute_z(make_graph(["1", "-1"], engine), {"x": -1, "y": 0}), 2)
    graph = make_graph(["TRUE", "FALSE"], engine)
    assert_allclose(compute_z(graph, {"x": [True, 1, None], "y": [0, 0, 0]}), [1, 2, 3])
    assert_allclose(compute_z(graph, {"x": [True, 1], "y": [0, 0]}), [1, 2])
    assert_allclose(compute_z(graph, np.array([True, False])), 1)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("names", [["1", "2", "3"], ["1", "0"], ["1", "-1"], ["-1", "0", "1"]])
def test_returned_states_are_evidence_for_the_same_states(engine, names):
    graph = make_graph(names, engine)
    samples = nfg.sample(graph, 4, seed=0)
    expected = 2.0 ** np.asarray(samples["x"]) * 100.0 ** samples["y"]
    assert_allclose(compute_z(graph, samples), expected)
    assert_allclose(compute_z(graph, pickle.loads(pickle.dumps(samples))), expected)
    assert_allclose(compute_z(graph, {x: y[1:2] for x, y in samples.items()}), expected[1:2])
    assert_allclose(compute_z(graph, {x: y[0] for x, y in samples.items()}), expected[0])
    assert_allclose(compute_z(graph, {x: y.tolist() for x, y in samples.items()}), expected)
    assert_allclose(compute_z(graph, [*zip(*samples.values(), strict=True)]), expected)
    for configuration in nfg.best_configurations(graph, 6):
        assert compute_z(graph, configuration.assignment) == pytest.approx(configuration.weight)
        assignment = configuration.assignment
        assert json.dumps(assignment) == repr(assignment).replace("'", '"')
    rows = {"x": [names[1], None], "y": [0, 1]}
    best = nfg.best_configuration(nfg.prepare(graph, "xy"), rows)
    assert_allclose(compute_z(graph, best.assignment), best.weight)


def test_arithmetic_drops_the_index_mark():
    indices = nfg.as_state_indices([0, 1])
    results = indices + 1, indices == 1, indices[0] + 1
    assert [*map(type, results)] == [np.ndarray, np.ndarray, int]
    assert (indices.sum(), indices.mean()) == (1, 0.5)
    assert type(nfg.sample(make_graph(["a", "b"]))["x"]) is np.ndarray
    with pytest.raises(InputError, match="must be integers"):
        nfg.as_state_indices([0.5])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [object, "category", float, "float32", "Int64", "Float64"])
def test_missing_dataframe_cells_are_unobserved(engine, dtype):
    pandas = pytest.importorskip("pandas")
    graph = make_graph(["no", "yes"], engine)
    y = pandas.Series([0, 1, None], dtype=dtype)
    for x in (
        pandas.Series(["yes", None, "no"], dtype="category"),
        pandas.Series(["yes", pandas.NA, "no"], dtype="string"),
        pandas.Series(["yes", math.nan, "no"], dtype=object),
        pandas.Series([True, pandas.NA, False], dtype="boolean"),
        pandas.Series([1, None, 0], dtype=dtype),
    ):
        frame = pandas.DataFrame({"y": y, "x": x})
        assert_allclose(compute_z(graph, frame), [2, 300, 101])
        assert_allclose(compute_z(graph, frame[["x", "y"]].to_numpy()), [2, 300, 101])
        assert_allclose(compute_z(graph, frame.iloc[1]), 300)
    assert nfg.log_partition(graph, frame[:0]).shape == (0,)
    with pytest.raises(InputError, match="two columns"):
        nfg.log_partition(graph, frame[["x", "x"]])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("names", [["None", "Low"], ["NA", "EU"], ["null", "7"]])
@pytest.mark.parametrize("dtype", [None, "category", "string"])
def test_nan_that_could_be_a_state_name_raises_and_each_remedy_works(engine, names, dtype):
    pandas = pytest.importorskip("pandas")
    graph, text = make_graph(names, engine), f"x,y\n{names[0]},0\n{names[1]},0\n,1\n"
    frame = pandas.read_csv(io.StringIO(text), dtype=dtype and {"x": dtype})
    for evidence in frame, {"x": frame["x"]}, frame.iloc[0]:
        with pytest.raises(InputError, match=f"NaN is ambiguous for variable 'x'.*'{names[0]}'"):
            nfg.log_partition(graph, evidence)

    for replacement, expected in (names[0], [1, 2, 100]), ("?", [3, 2, 300]):
        filled = frame.assign(x=frame["x"].astype(object).fillna(replacement))
        assert_allclose(compute_z(graph, filled), expected)
        row = frame.iloc[0].astype(object).fillna(replacement)
        assert_allclose(compute_z(graph, row), expected[0])
    frame = pandas.read_csv(io.StringIO(text), keep_default_na=False)
    assert_allclose(compute_z(graph, frame), [1, 2, 300])
    assert_allclose([compute_z(graph, row) for _, row in frame.iterrows()], [1, 2, 300])


def test_nan_is_unobserved_if_pandas_cannot_have_parsed_it_from_a_state_name():
    pandas = pytest.importorskip("pandas")
    graph, column = make_graph(["None", "Low"]), pandas.Series(["None", math.nan])
    assert_allclose(compute_z(graph, {"x": column, "y": 0}), [1, 3])
    assert_allclose(compute_z(graph, {"x": ["Low", math.nan], "y": 0}), [2, 3])
    assert_allclose(compute_z(make_graph(["none", "low"]), {"x": column[1:], "y": 0}), [3])


def test_nan_error_suggests_a_marker_that_is_not_a_state_name():
    pandas = pytest.importorskip("pandas")
    with pytest.raises(InputError, match=r"fillna\('\*'\) for unobserved"):
        nfg.log_partition(make_graph(["?", "NA"]), pandas.DataFrame({"x": [math.nan]}))


def test_na_strings_are_the_defaults_of_pandas():
    parsers = pytest.importorskip("pandas._libs.parsers")
    assert PANDAS_NA_STRINGS == parsers.STR_NA_VALUES


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("module_name", ["numpy", "numpy.ma", "torch", "jax.numpy"])
def test_evidence_accepts_arrays_of_any_library(engine, module_name):
    convert = pytest.importorskip(module_name).asarray
    graph, rows = make_graph(["TRUE", "FALSE"], engine), convert([[1, 0], [-1, 1]])
    for evidence in rows, [*rows], {"x": rows[:, 0], "y": [*rows[:, 1]]}:
        assert_allclose(compute_z(graph, evidence), [2, 300])
    assert_allclose(compute_z(graph, rows[1]), 300)
    assert_allclose(compute_z(graph, {"x": convert(True), "y": rows[1, 1]}), 100)
    assert_array_equal(nfg.marginals(graph, rows)["y"], np.eye(2))


def test_masked_cells_are_unobserved():
    graph, rows = make_graph(["a", "b"]), np.ma.masked_equal([[1, 9], [9, 1]], 9)
    assert_allclose(compute_z(graph, rows), [202, 300])
    assert_allclose(compute_z(graph, rows[0]), 202)


@pytest.mark.parametrize("engine", ENGINES)
def test_prepare_validates_its_arguments(engine):
    graph = make_graph(["a", "b"], engine)
    with pytest.raises(UnknownNameError, match="nope"):
        nfg.prepare(graph, observed=["nope"])
    for options in {"observed": ["x", "x"]}, {"seconds": -1}, {"memory": "lots"}:
        with pytest.raises(InputError):
            nfg.prepare(graph, **options)
    assert compute_z(nfg.prepare(graph, iter("x")), {"x": "b"}) == pytest.approx(202)
