import gzip
import lzma
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bridges
import nfg

MODEL = "MARKOV\n2\n2 3\n1\n2 1 0\n\n6\n1 2\n3 4\n5 6e1\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.uai", MODEL),
        ("m.uai", " ".join(MODEL.split())),
        ("m.uai", "\ufeff" + MODEL.replace("\n", "\r\n")),
        ("m.uai", MODEL.replace("\n", "\r").replace(" ", "\t")),
        ("M.UAI", MODEL.replace("MARKOV", "# a comment\n\n  bayes  # comment")),
        ("m.uai.gz", gzip.compress(MODEL.encode(), mtime=0)),
        ("m.uai.xz", lzma.compress(MODEL.encode())),
    ],
    ids=range(7),
)
def test_axis_order_is_independent_of_text_layout(write_file, name, content):
    graph = bridges.read(write_file(name, content))
    assert nfg.contract(graph) == 75
    assert [nfg.contract(graph, evidence={0: x}) for x in range(2)] == [9, 66]
    assert [nfg.contract(graph, evidence={1: x}) for x in range(3)] == [3, 7, 65]


def test_unused_variables_and_constant_factors_count(write_file):
    assert nfg.contract(bridges.read(write_file("m.uai", "MARKOV 2 2 5 2 1 0 0 2 1 2 1 7"))) == 105


def test_entries_of_an_lg_file_are_logarithms(write_file):
    graph = bridges.read(write_file("m.LG", "MARKOV 1 3 1 1 0 3 900 900 -inf"))
    assert nfg.log_partition(graph) == pytest.approx(900 + math.log(2))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.uai", "", "is empty"),
        ("m.uai", MODEL[7:], "begins with MARKOV or BAYES, but this file begins with '2'"),
        ("m.uai", MODEL[:-6], "line 9: the file ends in the middle of the table of factor 0"),
        ("m.uai", MODEL[:15], "line 4: the file ends before the number of variables of factor 0"),
        ("m.uai", MODEL + "7\n", "line 11: the file should end after the last table"),
        ("m.uai", MODEL.replace("3 4", "nan 4"), "line 9: an entry of factor 0 is nan"),
        ("m.uai", MODEL.replace("3 4", "3,5 4"), "line 9: '3,5' is not a number"),
        ("m.uai", MODEL.replace("6e1", "6e-400"), "line 10: 6e-400 is outside the range"),
        ("m.uai", MODEL.replace("6e1", "6e400"), "line 10: 6e400 is outside the range"),
        (
            "m.uai",
            MODEL.replace("\n6\n", "\n5\n"),
            "line 7: .* entries of factor 0 is 5, but must be 6",
        ),
        (
            "m.uai",
            MODEL.replace("2 1 0", "2 2 0"),
            "line 5: a variable of factor 0 is 2, but .* 0 to 1",
        ),
        ("m.uai", MODEL.replace("2 3", "2 0"), "line 3: the size of variable 1 is 0"),
        ("m.uai", "MARKOV 2000000000 2", "ends before the size of variable 1"),
        ("m.uai", "MARKOV 1 99999 1 3 0 0 0", "factor 0 has over"),
        ("m.uai", MODEL.encode("utf-16"), "not UTF-8 text"),
        ("m.uai.gz", gzip.compress(MODEL.encode())[:-12], "cannot be decompressed"),
        ("m.uai.xz", MODEL, "cannot be decompressed"),
        ("m.doc", MODEL, "must end in one of .uai"),
    ],
    ids=range(18),
)
def test_malformed_model_raises_input_error(write_file, name, content, message):
    with pytest.raises(nfg.InputError, match=message):
        bridges.read(write_file(name, content))


def test_file_above_the_length_limit_raises(write_file, monkeypatch):
    monkeypatch.setattr("bridges.formats.text.MAX_CHARACTERS", 1000)
    with pytest.raises(nfg.InputError, match="longer than the limit of 1,000"):
        bridges.read(write_file("m.uai.gz", gzip.compress(b" " * 10**6)))


@given(st.integers(1, 14), st.sampled_from(["", "0", "1", "-1", "2.5", "1e99", "inf", "x", "3 3"]))
def test_mutated_word_is_read_or_raises_with_the_line(tmp_path_factory, position, word):
    words = MODEL.split()
    words[position] = word
    path = tmp_path_factory.mktemp("fuzz") / "m.uai"
    path.write_text(" ".join(words))
    try:
        outcome = nfg.contract(bridges.read(path))
    except nfg.InputError as error:
        outcome = str(error)
    assert "line 1" in outcome if isinstance(outcome, str) else np.isfinite(outcome)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", {}),
        ("0", {}),
        ("1\n0\n", {}),
        ("0\n2 0\n", {}),
        ("1 6 0", {6: 0}),
        ("1\n1 6 0", {6: 0}),
        ("2 1 1 0 0", {1: 1, 0: 0}),
        ("2\n1 1\n0 0", {1: 1, 0: 0}),
        ("2\n1 1 0 0", {1: 1, 0: 0}),
        ("2\n0\n0\n3\n1", {0: 0, 3: 1}),
        ("2\r\n 1 0\r\n 4 2\r\n", {1: 0, 4: 2}),
    ],
)
def test_read_evidence_parses_one_sample(write_file, content, expected):
    assert bridges.read_evidence(write_file("m.evid", content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2 1 0 4", "ends before the state of variable 4"),
        ("2\n1 0\n1 1", "line 3: variable 1 is observed as both 0 and 1"),
        ("3\n1 1 0\n1 2 0", "ends before the number of observations of sample 3 of 3"),
        ("2\n1 1 0\n1", "ends before the variable of observation 1"),
        ("2\n1 0\n0 1\n1 0", "line 4: the file should end after the last observation"),
        ("2\n1\n1\n0\n0", "2 may be the number of samples or of observations"),
        ("1 0 -1", "the state of variable 0 is -1"),
    ],
)
def test_malformed_evidence_raises_input_error(write_file, content, message):
    with pytest.raises(nfg.InputError, match=message):
        bridges.read_evidence(write_file("m.evid", content))
