"""Every reader returns a result or raises `NFGError` on any input, in bounded time and memory."""

import gzip
import lzma
import os
import re
import time
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import bridges
import nfg
from bridges.formats import text

CASE_COUNT = int(os.environ.get("NFG_CASES", 100))
GARDEN = Path(bridges.__file__).parent / "examples" / "garden.bif"
MODEL = bridges.read(GARDEN)
UAI = "MARKOV\n2\n2 3\n2\n1 0\n2 0 1\n2 1 2\n6 1 2 3 4 5 6\n"
READERS = {
    "a.uai": (bridges.read, UAI),
    "a.LG": (bridges.read, UAI),
    "a.bif": (bridges.read, GARDEN.read_text()),
    "a.fg": (bridges.read, "1\n\n2\n7 3\n2 3\n2\n1 5\n4 0.5\n"),
    "a.cnf": (bridges.read, "p cnf 3 2\nc p weight 1 0.5 0\nc p show 1 2 0\n1 -2 0\n2 3 0\n"),
    "a.alist": (bridges.read, "3 2\n2 2\n1 2 1\n2 2\n1 0\n1 2\n2 0\n1 2\n2 3\n"),
    "a.txt": (bridges.read, "1 1 0\n0 1 1\n"),
    "a.dem": (
        bridges.read,
        "error(0.1) D0 L0\nrepeat 2 {\nerror(0.2) D0 D1\nshift_detectors 1\n}\n",
    ),
    "a.evid": (bridges.read_evidence, "2 0 1 1 2\n"),
    "a.query": (bridges.read_query, "2 0 1\n"),
    "a.json": (
        bridges.read_shapes,
        '{"inputs": [[0, 1], [1]], "output": [0], "size_dict": {"0": 2, "1": 3}}',
    ),
    "a.csv": (lambda x: bridges.read_rows(x, MODEL), 'rain,hose\nyes,0\n"no",?\n'),
}
REPLACEMENTS = [
    "",
    "0",
    "-1",
    "1e999",
    "nan",
    "9" * 5000,
    "2000000000",
    "0.5",
    "é",
    "\0",
    "\n",
    *'"[{(,;#',
]


@pytest.mark.parametrize("name", READERS)
def test_mutated_text_is_read_or_raises_nfg_error(write_file, name):
    if name == "a.dem":
        pytest.importorskip("stim")
    (reader, sample), rng, error_count = READERS[name], np.random.default_rng(0), 0
    reader(write_file(name, sample))
    tracemalloc.start()
    try:
        for _ in range(CASE_COUNT):
            words = re.findall(r"[\w.]+|\W", sample)
            for index in rng.integers(len(words), size=rng.integers(1, 4)):
                words[index] = (REPLACEMENTS + words)[
                    rng.integers(len(REPLACEMENTS) + len(words) // 4)
                ]
            path, start_time = write_file(name, "".join(words)), time.process_time()
            try:
                reader(path)
            except nfg.NFGError:
                error_count += 1
            assert tracemalloc.get_traced_memory()[1] < 10**8, "".join(words)[:200]
            assert time.process_time() - start_time < 20, "".join(words)[:200]
    finally:
        tracemalloc.stop()
    assert 0 < error_count < CASE_COUNT


@pytest.mark.parametrize("name", ["version_1.nfg", "version_2_graph.nfg", "version_2_circuit.nfg"])
def test_mutated_native_file_is_read_or_raises_nfg_error(tmp_path, name):
    with zipfile.ZipFile(Path(__file__).with_name(name)) as archive:
        members = {x: archive.read(x) for x in archive.namelist()}
    rng, error_count = np.random.default_rng(0), 0
    for _ in range(CASE_COUNT):
        member_name = rng.choice([*members, *["header.npy"] * 4])
        mutated = bytearray(members[member_name])
        mutated[rng.integers(8, len(mutated))] = rng.choice([*b'\0\1\2\xff0129"-[,'])
        with zipfile.ZipFile(tmp_path / "a.nfg", "w") as archive:
            for member, content in (members | {member_name: mutated}).items():
                archive.writestr(member, bytes(content))
        try:
            model = bridges.read(tmp_path / "a.nfg")
            nfg.contract(model if isinstance(model, nfg.NFG) else bridges.to_nfg(model))
        except nfg.NFGError:
            error_count += 1
    assert 0 < error_count < CASE_COUNT


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".xz", lzma)])
def test_decompression_bomb_raises_at_the_length_limit(write_file, monkeypatch, suffix, codec):
    monkeypatch.setattr(text, "MAX_CHARACTERS", 10**5)
    path = write_file("a.uai" + suffix, codec.compress(b" " * 10**6) * 1000)
    with pytest.raises(nfg.InputError, match="longer than the limit of 100,000"):
        bridges.read(path)
