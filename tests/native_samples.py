"""The models of `bridges/release_files/`, which cover every kind of content of a `.nfg` file.

The files were written from these functions by the last release that had a writer of version 1.
Never write them again: they show that saved files stay readable.
"""

from fractions import Fraction

import numpy as np
import sympy

import bridges
import circuits
import nfg
from nfg import NFG, Alphabet

MATRIX = np.array([[1, 2], [3, 4]])


def build_structured_factors():
    field, group = Alphabet.field(9, [1, 1, 2]), Alphabet.group(2, 3)
    factors = [
        (nfg.Equality(3, [1, -1]), "ab"),
        (nfg.Equality(3), "bc"),
        (nfg.Parity(group, [1, -1, 1]), "def"),
        (nfg.Clause([1, 0]), "gh"),
        (nfg.LinearCode(generator=[[1, 2, 5]], field=field, ports=[1, 2]), "ij"),
        (nfg.LinearCode(checks=[[1, 1, 1]]), "ghk"),
        (np.arange(1, 19).reshape(3, 6), "cd"),
        (np.arange(81), "j"),
        (7, ()),
    ]
    return NFG.from_factors(
        factors,
        "ia",
        states={"g": ["no", "s\u00ed"]},
        alphabets={"unused": Alphabet.field(4) ** 2},
        entries="weights",
        projection="kg",
    )


def build_names():
    names = [None, True, -3, 10**30, 2.5, 1j, Fraction(1, 3), "\u00e9\n", b"\xff"]
    names += [("a", (1, None)), frozenset({"b", 2})]
    return NFG.from_factors([([1.0, 0.5], [name]) for name in names], names[-2:], projection=())


def build_exact_entries():
    table = [Fraction(1, 3), 7**60, nfg.Polynomial({-1: Fraction(1, 2), 9: 2})]
    return NFG.from_factors([(table, "a")], "a")


def build_symbolic_entries():
    x = sympy.Symbol("x", positive=True)
    table = [sympy.exp(-x / 3) + sympy.pi * x**2, sympy.Float("0.1", 40) * sympy.I]
    return NFG.from_factors([(table, "a")], "a")


def build_complex_entries():
    return NFG.from_factors([(MATRIX + 0.5j, "ab"), ([1j, -2], "b")], "a")


def build_log_weights():
    table = np.array([[0.5, -np.inf], [1, 2]], np.float32)
    return NFG.from_factors([(table, "ab")], "a", entries="log-weights")


def build_boxes_and_sums():
    box = NFG.from_factors([(MATRIX, "ij")], "ij")
    product = NFG.from_factors([(box, "ij"), (box, "jk")], "ik")
    return product("i", "j") * product("j", "k") - box("l", "l") * box("i", "k") / 3


def build_implicit_factors():
    x, y = circuits.variables("x y")
    layered = bridges.to_nfg(((x + y) ** 2 - x * x - y * y + 1).circuit("generating"))
    factors = [
        (nfg.sparse.Sparse([[0, 2], [1, 0]], [2.5, 1j], (3, 2)), "ab"),
        (nfg.sparse.Determinantal(np.eye(2), MATRIX / 4), "bc"),
        (layered, "cd"),
    ]
    return NFG.from_factors(factors, "ad")


def build_unstructured_circuit_graph():
    x, y, z = circuits.variables("x y z")
    polynomial = (x * y + 2 * ~x * ~y) * z + 3 * x * (y * ~z + ~y * z)
    return bridges.to_nfg(polynomial.circuit("network"))


def build_flat_circuit_graph():
    x, y = circuits.variables("x y")
    return bridges.to_nfg((x * y + 3 * ~x * ~y).circuit("network"), flat=True)


def build_circuit_with_states():
    states = {"a": ["low", "middle", "high"]}
    graph = NFG.from_factors([([[0.5, 1], [2, 0], [1, 3]], ["a", ("b", 1)])], states=states)
    return bridges.to_circuit(graph)


def build_circuit_with_quotient():
    x, y = circuits.variables("x y")
    return (0.5j * (1 + x) * (2 + y) * (1 + y) / (1 + y)).circuit("generating")


BUILDERS = {
    "version_1_structured_factors": build_structured_factors,
    "version_1_names": build_names,
    "version_1_exact_entries": build_exact_entries,
    "version_1_symbolic_entries": build_symbolic_entries,
    "version_1_complex_entries": build_complex_entries,
    "version_1_log_weights": build_log_weights,
    "version_1_boxes_and_sums": build_boxes_and_sums,
    "version_1_flat_circuit_graph": build_flat_circuit_graph,
    "version_2_implicit_factors": build_implicit_factors,
    "version_2_unstructured_circuit_graph": build_unstructured_circuit_graph,
    "version_2_circuit_with_states": build_circuit_with_states,
    "version_2_circuit_with_quotient": build_circuit_with_quotient,
}
