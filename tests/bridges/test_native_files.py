"""`.nfg` files that an earlier release wrote stay readable, and the writer keeps their keys."""

import json
from pathlib import Path

import numpy as np
import pytest
from native_samples import BUILDERS
from numpy.testing import assert_allclose, assert_equal

import bridges
import nfg
from bridges.cli import main

DIRECTORY = Path(__file__).with_name("release_files")


def load_members(path):
    with np.load(path) as archive:
        members = dict(archive)
    return json.loads(members.pop("header").tobytes()), members


@pytest.mark.parametrize("name", BUILDERS)
def test_released_file_equals_its_model(name):
    actual, expected = bridges.read(DIRECTORY / f"{name}.nfg"), BUILDERS[name]()
    if not isinstance(expected, nfg.NFG):
        assert actual.semantics == expected.semantics
        actual, expected = bridges.to_nfg(actual), bridges.to_nfg(expected)
    for attribute in "external", "states", "alphabets", "projection", "is_logarithmic":
        assert getattr(actual, attribute) == getattr(expected, attribute)
    actual_z, expected_z = nfg.contract(actual), nfg.contract(expected)
    assert actual_z.dtype == expected_z.dtype
    if expected_z.dtype == object:
        assert actual_z.tolist() == expected_z.tolist()
    else:
        assert_allclose(actual_z, expected_z, atol=1e-12)


def test_released_histogram_graph_keeps_its_densities(write_file, capsys):
    """The file is the graph of `Histogram(x|[0.,1.,4.];[0.4,0.2])`."""
    model, rows = (
        DIRECTORY / "version_2_histogram_graph.nfg",
        write_file("rows.csv", "x\n0.5\n2.5\n"),
    )
    assert main(["likelihood", str(model), rows, "--json"]) == 0
    mean = json.loads(capsys.readouterr().out)["mean_log_likelihood"]
    assert mean == pytest.approx(np.log([0.4, 0.2]).mean())


def test_released_file_preserves_the_type_of_each_name():
    actual, expected = (
        bridges.read(DIRECTORY / "version_1_names.nfg"),
        BUILDERS["version_1_names"](),
    )
    assert [(type(x), x) for x in actual.variables] == [(type(x), x) for x in expected.variables]


@pytest.mark.parametrize("name", BUILDERS)
def test_rewritten_file_differs_only_in_having_version_2(tmp_path, name):
    bridges.write(
        copy_path := tmp_path / "copy.nfg", bridges.read(path := DIRECTORY / f"{name}.nfg")
    )
    (header, members), (copy_header, copy_members) = load_members(path), load_members(copy_path)
    assert name.startswith(f"version_{header['version']}_")
    assert copy_header == header | {"version": 2}
    assert_equal(copy_members, members)
    assert all(copy_members[key].dtype == array.dtype for key, array in members.items())
