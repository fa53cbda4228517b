"""Decoding of input files, and protection of output files."""

import os
from pathlib import Path

import pytest

import bridges
import nfg
from bridges.formats.text import read_text, write_text

BIF = "variable a { type discrete [ 2 ] { x, y }; } probability ( a ) { table 1, 1; }"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.uai", "MARKOV # café\n1 2 0"),
        ("m.fg", "# café\n1 1 0 2 2 0 1 1 1"),
        ("m.cnf", "c café\np cnf 1 0\n%\ncafé"),
        ("m.bif", f"// café\n/*\ncafé */ network café {{ property é; }} {BIF}"),
        ("m.alist", "# café\n2 1 1 2 1 1 2 1 1 1 2"),
        ("m.txt", "# café\n1 1"),
        ("m.dem", "# café\nerror(0.1) D0"),
        ("m.nnf", "c café\nnnf 1 0 2\nL 1"),
    ],
)
def test_latin1_in_a_comment_is_ignored(write_file, name, text):
    if name == "m.dem":
        pytest.importorskip("stim")
    model = bridges.read(write_file(name, text.encode("latin-1")))
    assert nfg.count_models(model if isinstance(model, nfg.NFG) else bridges.to_nfg(model)) == 2


def test_latin1_in_a_name_is_an_error(write_file):
    with pytest.raises(nfg.InputError, match=r"line 2: not UTF-8 text \(byte 0xe9\)"):
        bridges.read(write_file("m.bif", ("// é\n" + BIF.replace("x,", "é,")).encode("latin-1")))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_decoding_error_names_the_option(write_file, encoding):
    path = write_file("r.csv", "café\r\n".encode(encoding))
    with pytest.raises(nfg.InputError, match=r"not UTF-8 text.*with encoding="):
        read_text(path, encoding_option="encoding=")
    assert read_text(path, encoding=encoding, newline="") == "café\r\n"
    with pytest.raises(nfg.InputError, match="'hex' is not the name of a text encoding"):
        read_text(path, encoding="hex")


@pytest.mark.parametrize("suffix", [".uai", ".nfg", ".uai.gz"])
def test_read_only_output_is_not_replaced(write_file, tmp_path, suffix):
    (path := Path(write_file("m" + suffix, "old"))).chmod(0o444)
    (link := tmp_path / f"link{suffix}").symlink_to(path)
    for output in (path, link):
        with pytest.raises(nfg.InputError, match="read-only"):
            bridges.write(output, nfg.NFG.from_factors([([1.0], [0])]))
    assert path.read_text() == "old"


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
@pytest.mark.parametrize(("mode", "expected"), [("ab", "old 1 2 3 4"), ("wb", " 1 2 3 4")])
def test_output_to_a_descriptor_continues_the_file(write_file, tmp_path, mode, expected):
    with open(path := Path(write_file("log", "old")), mode, buffering=0) as log:
        (link := tmp_path / "link").symlink_to(descriptor_path := f"/dev/fd/{log.fileno()}")
        log.write(b" 1")
        write_text(descriptor_path, [" 2"])
        write_text(link, [" 3"])
        log.write(b" 4")
    assert path.read_text() == expected
