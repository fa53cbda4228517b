"""A small file that declares a huge model gives an error quickly."""

import gzip
import json
import math
import time

import numpy as np
import pytest
import sympy

import bridges
import nfg
from bridges.cli import main


def format_bif(parent_count, statement):
    names = [f"v{index}" for index in range(parent_count + 1)]
    lines = [f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names]
    lines += [f"probability ({name}) {{ table .5 .5; }}" for name in names[1:]]
    return "\n".join([*lines, f"probability (v0 | {', '.join(names[1:])}) {{ {statement} }}"])


CASES = [
    (
        "f.cnf",
        "p cnf 10000000 1\n1 0",
        "10,000,000 variables, and the limit for a file of 20 bytes",
    ),
    ("f.cnf", "p cnf 90000 0\nw 1 .5", "weighted variables"),
    ("f.cnf", "p cnf 1 0\nc MUST MULTIPLY BY 2**999999", "bits in its multiplier"),
    ("f.cnf.gz", "p cnf 1 200000\n" + "1 0\n" * 200_000, "200,000 clauses"),
    ("f.cnf.gz", "p cnf 1 0\nc weights" + " 1" * 10**6, "characters"),
    ("m.uai", "MARKOV 1 2000000000 0", "2,000,000,000 states"),
    ("m.uai.gz", "MARKOV 500000 " + "1 " * 500_000 + "0", "500,000 variables"),
    ("m.fg", "1 2 0 1 30000 30000 0", "900,000,000 table entries"),
    ("m.fg", "1 1 0 10000000 0", "10,000,000 states"),
    ("m.bif", format_bif(27, "default .5 .5;"), "table entries"),
    ("m.bif", format_bif(27, f"({', '.join('*' * 27)}) .5 .5;"), "table entries"),
    ("h.alist.gz", "30000 20000 0 0 " + "0 " * 50_000, "matrix entries"),
    ("h.txt.gz", "1" * 500_000, "rows and columns"),
    ("c.nnf", "nnf 1 0 5000000\nL 1", "5,000,000 variables"),
    ("c.sdd", "sdd 1\nL 0 0 5000000", "5,000,000 variables"),
    ("c.jpc", "jpc 1\nI 0 0 1 9000000", "9,000,001 states"),
    ("c.jpc", "jpc 99\n" + "".join(f"B {x} 0 1 10000 .5\n" for x in range(99)), "edges"),
    ("c.spn", "(9000000)\nv 0 0\nEOF", "9,000,000 states"),
    ("m.dem", "error(0.1) D9000000", "9,000,002 errors and detectors"),
    ("m.dem", "repeat 9000000 {\nerror(0.1) D0\n}", "words when unrolled"),
    ("m.dem", "repeat 1000000000000000 { shift_detectors 0\n}", "unroll to over"),
    ("m.dem", "REPEAT[}] 4294967296 {\n" * 2 + "error(0.1) D0\n}\n}", "unroll to over"),
    ("m.dem", "repeat 32 {\nshift_detectors 576460752303423488\n}\nerror(0.1) D0", "2\\^62"),
    ("m.dem", "repeat 1 {\n" * 100_000 + "}\n" * 100_000, "nested over 100 deep"),
    ("m.dem", "error(1e-400) D0", "outside the range of float64"),
]


@pytest.mark.parametrize(("name", "text", "message"), CASES, ids=range(len(CASES)))
def test_huge_declared_size_raises_quickly(write_file, name, text, message):
    if name == "m.dem":
        pytest.importorskip("stim")
    path = write_file(name, gzip.compress(text.encode()) if name.endswith(".gz") else text)
    start = time.process_time()
    with pytest.raises(nfg.NFGError, match=message):
        bridges.read(path)
    assert time.process_time() - start < 10


@pytest.mark.parametrize(
    ("command", "state_count"),
    [
        *((command, 2**27) for command in ("contract", "marginals", "map", "sample", "verify")),
        ("marginals", 2**23),
    ],
)
def test_command_raises_for_small_native_file_with_huge_variable(
    tmp_path, capsys, command, state_count
):
    bridges.write(path := tmp_path / "g.nfg", nfg.NFG.from_factors([], sizes={"a": state_count}))
    assert bridges.read(path).sizes.tolist() == [state_count]
    assert main([command, str(path)]) == 1
    assert f"{state_count:,} states, and the limit" in capsys.readouterr().err
    assert main(["convert", str(path), str(tmp_path / "copy.nfg")]) == 0


def test_limits_grow_with_the_file(write_file):
    units = "".join(f"{variable} 0\n" for variable in range(1, 150_001))
    assert len(bridges.read(write_file("f.cnf", f"p cnf 900000 150000\n{units}")).sizes) == 900_000


@pytest.mark.parametrize("suffix", [".cnf", ".uai", ".bif", ".nnf", ".txt"])
@pytest.mark.parametrize(("character", "mebibytes"), [(b"\n", 2), (b"\n", 470), (b" ", 470)])
def test_highly_compressed_padding_raises(write_file, suffix, character, mebibytes):
    path = write_file(f"m{suffix}.gz", gzip.compress(character * 2**20) * mebibytes)
    with pytest.raises(nfg.InputError, match="expands over 100 times"):
        bridges.read(path)


def test_stim_model_with_a_huge_empty_repeat_raises():
    model = pytest.importorskip("stim").DetectorErrorModel("repeat 1000000000000000 {\n}")
    with pytest.raises(nfg.TooLargeError, match="unroll"):
        bridges.from_detector_model(model)


def test_write_raises_for_circuit_with_huge_uai_tables(write_file, tmp_path):
    with pytest.raises(nfg.TooLargeError, match="1,800,000,000 entries"):
        bridges.write(tmp_path / "c.uai", bridges.read(write_file("c.spn", "(30000)\nv 0 0\nEOF")))


def encode_call(name, *arguments):
    return [
        "sympy",
        name,
        *(["sympy", "Rational", x, 1] if isinstance(x, int) else x for x in arguments),
    ]


@pytest.mark.parametrize(
    "entry",
    [
        encode_call("Pow", 9, 10**10),
        encode_call("Pow", 9, encode_call("Pow", 10, 10)),
        encode_call("Pow", encode_call("Pow", encode_call("Pow", 9, 3000), 3000), 3000),
        encode_call("Pow", 9, encode_call("Add", 10**10, ["sympy", "Symbol", "x", {}])),
        encode_call("exp", encode_call("Mul", 10**10, encode_call("log", 9))),
        encode_call("floor", encode_call("exp", 10**10)),
        encode_call("factorial", 10**10),
        ["sympy", "Float", 0, 1, 0, 10**11],
    ],
    ids=range(8),
)
def test_huge_sympy_entry_raises(tmp_path, entry):
    bridges.write(path := tmp_path / "g.nfg", nfg.NFG.from_factors([([sympy.pi], "a")]))
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.dumps(json.loads(arrays["header"].tobytes()) | {"objects": [entry]})
    with open(path, "wb") as file:
        np.savez(file, **arrays | {"header": np.frombuffer(header.encode(), np.uint8)})
    with pytest.raises(nfg.InputError, match="SymPy"):
        bridges.read(path)


def test_ordinary_sympy_entries_are_within_the_limit(tmp_path):
    x = sympy.Symbol("x")
    entries = [x**10**10, 1 / (1 + sympy.exp(-(10**10))), 2 ** (x / 3), (1 + x) ** 100]
    entries += [sympy.gamma(x + 5), sympy.sqrt(2) * math.factorial(999), sympy.exp(1e-300 * x)]
    entries += [sympy.tanh(x) ** 64, sympy.cos(sympy.pi / 7) ** sympy.sqrt(2), (x + 0.1) ** 2.5]
    bridges.write(path := tmp_path / "g.nfg", nfg.NFG.from_factors([(entries, "a")]))
    assert [x.doit() for x in bridges.read(path).tables.values] == entries
