"""CSV rows of evidence."""

import itertools

import numpy as np
import pytest

import bridges
import nfg
from nfg import NFG, InputError

NAMED = NFG.from_factors([], states={"A": ["x", "y"], "B": ["u", "v"]})
BITS = NFG.from_factors([], sizes={"a": 2, "b": 2})
NUMBERED = NFG.from_factors([], sizes=dict.fromkeys(range(8), 2))


@pytest.fixture
def read_csv(write_file):
    def read_csv(content, graph, **options):
        rows = bridges.read_rows(write_file("rows.csv", content), graph, **options)
        return {variable: column.tolist() for variable, column in rows.items()}

    return read_csv


@pytest.mark.parametrize(
    ("text", "graph", "expected"),
    [
        ("A,B\nx,u\n,\n\n  \ny,v\n", NAMED, {"A": [0, -1, 1], "B": [0, -1, 1]}),
        (",\nA,B\n,\n", NAMED, {"A": [-1], "B": [-1]}),
        ("\t\nx\tv\n", NAMED, {"A": [-1, 0], "B": [-1, 1]}),
        (",\n,\n", NAMED, {"A": [-1, -1], "B": [-1, -1]}),
        ('A\nx\n""\n\ny\n', NAMED, {"A": [0, -1, 1]}),
        ("A,B\rx,v\r", NAMED, {"A": [0], "B": [1]}),
        ("#N/A,v\nNULL,<NA>\n-1.0,u\n", NAMED, {"A": [-1, -1, -1], "B": [1, -1, 0]}),
        ("a,b\nTrue,FALSE\n0.0,-1.0\n", BITS, {"a": [1, 0], "b": [0, -1]}),
        ("#0,1\n1,1\n", NUMBERED, {0: [1], 1: [1]}),
        (",0,1\n0,1,1\n1,1,0\n2,0,0\n", NUMBERED, {0: [1, 1, 0], 1: [1, 0, 0]}),
        ("3,5\n1,0\n", NUMBERED, {3: [1], 5: [0]}),
        (
            "e\u0301te\u0301\nzu\u0308rich\n",
            NFG.from_factors([], states={"\u00e9t\u00e9": ["bern", "z\u00fcrich"]}),
            {"\u00e9t\u00e9": [1]},
        ),
    ],
)
def test_rows_are_read(read_csv, text, graph, expected):
    assert read_csv(text, graph) == expected


@pytest.mark.parametrize(
    ("names", "cells", "message", "expected_by_meaning"),
    [
        (["TRUE", "FALSE"], "1 0", "'TRUE'.*'FALSE'", {"indices": [1, 0], "booleans": [0, 1]}),
        (["yes", "no"], "0", "ambiguous", {"indices": [0], "booleans": [1]}),
        (None, "1 -1", "spins.*unobserved", {"indices": [1, -1], "spins": [0, 1]}),
        (["up", "down"], "+1 -1.0", "spins", {"indices": [1, -1]}),
        (["0.5", "1.5", "2.5"], "2", "by name.*index it is the state '2.5'", {"indices": [2]}),
        (["1", "2", "3"], "0 1", "no state '0'", {"indices": [0, 1]}),
    ],
)
def test_ambiguous_numbers_need_an_option(read_csv, names, cells, message, expected_by_meaning):
    graph = NFG.from_factors([], **{"states": {"s": names}} if names else {"sizes": {"s": 2}})
    text = "\n".join(["s", *cells.split()])
    with pytest.raises(InputError, match=f"{message}.*numbers="):
        read_csv(text, graph)
    for meaning, expected in expected_by_meaning.items():
        assert read_csv(text, graph, numbers=meaning) == {"s": expected}


def test_numeric_names_take_precedence_in_text(write_file):
    graph = NFG.from_factors([([2, 3], "s")], states={"s": ["+1", "-1"]})
    rows = bridges.read_rows(write_file("rows.csv", "s\n1\n-1.0\n?\n"), graph)
    assert nfg.contract(graph, evidence=rows).tolist() == [2, 3, 5]


def test_short_first_row_of_states_is_not_taken_for_a_header(read_csv):
    text = "0,1\n1,1\n0,1\n"
    with pytest.raises(InputError, match=r"header or states.* 8 columns"):
        read_csv(text, NUMBERED)
    assert read_csv(text, NUMBERED, header=True) == {0: [1, 0], 1: [1, 1]}
    assert read_csv(text, NUMBERED, columns=[6, 2]) == {6: [0, 1, 0], 2: [1, 1, 1]}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_need_the_option(read_csv, encoding):
    graph = NFG.from_factors([], states={"A": ["x", "\u00e9"]})
    content = "A\r\n\u00e9\r\n".encode(encoding)
    with pytest.raises(InputError, match="encoding="):
        read_csv(content, graph)
    assert read_csv(content, graph, encoding=encoding) == {"A": [1]}


@pytest.mark.parametrize("text", ["id,A\n7,y\n", "A,B,id\ny,u,7\n", "Unnamed: 0,A,B\n0,y,?\n"])
def test_other_columns_need_the_option(read_csv, text):
    with pytest.raises(InputError, match="columns="):
        read_csv(text, NAMED)
    assert read_csv(text, NAMED, columns=["A"]) == {"A": [1]}


def test_selected_column_must_exist(read_csv):
    with pytest.raises(InputError, match="lists 'B'"):
        read_csv("id,A\n7,y\n", NAMED, columns=["A", "B"])


SPECIAL_NAMES = [
    *["?", "NA", "*", "", " ", "a;b;c", "a\rb", "a\nb", "a\r\nb", "a\tb", "a b", " a", "a", "A"],
    *["=a", "'=a", "'a", '"', "#b", "1", "1.0", "0", "-1", "True", "sep=;", "\u00e9", "e\u0301"],
]


@pytest.mark.parametrize("column_count", [1, 2])
def test_written_rows_read_back(tmp_path, column_count):
    path = tmp_path / "rows.csv"
    column = nfg.as_state_indices(np.arange(-1, len(SPECIAL_NAMES)))
    for pair in itertools.pairwise(filter(str.strip, SPECIAL_NAMES)):
        graph = NFG.from_factors([], states=dict.fromkeys(pair, SPECIAL_NAMES))
        rows = dict.fromkeys(pair[:column_count], column)
        bridges.write_rows(path, graph, rows)
        np.testing.assert_equal(bridges.read_rows(path, graph), rows)


def test_written_header_of_numbers_reads_back(tmp_path):
    rows = {0: np.array([1, -1]), 1: np.array([1, -1])}
    bridges.write_rows(path := tmp_path / "rows.csv", NUMBERED, rows)
    np.testing.assert_equal(bridges.read_rows(path, NUMBERED), rows)
