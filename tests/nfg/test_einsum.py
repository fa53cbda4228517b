"""`nfg.einsum` against NumPy and brute force."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import contract_by_enumeration, generate_arrays, generate_shapes

import nfg
from nfg.execution.einsum import contract_without_underflow
from nfg.numeric.semirings import SUM_PRODUCT


@st.composite
def draw_equation(draw):
    """Draw subscripts and shapes with repeated labels, ellipses, broadcasting and empty axes."""
    sizes = {label: draw(st.sampled_from([0, 1, 2, 2, 2, 3, 3, 3, 5])) for label in "abcAB"}
    ellipsis_shape = draw(st.lists(st.integers(1, 3), max_size=2))
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, 4))):
        term = draw(st.lists(st.sampled_from(list(sizes)), max_size=4))
        operand_sizes = {
            label: 1 if draw(st.integers(0, 5)) == 5 else sizes[label] for label in sizes
        }
        shape = [operand_sizes[label] for label in term]
        if draw(st.booleans()):
            index, skipped = (
                draw(st.integers(0, len(term))),
                draw(st.integers(0, len(ellipsis_shape))),
            )
            term[index:index] = ["..."]
            shape[index:index] = [
                draw(st.sampled_from([size, 1])) for size in ellipsis_shape[skipped:]
            ]
        terms.append(term)
        shapes.append(shape)
    output = None
    if draw(st.booleans()):
        used = draw(st.permutations(sorted({x for term in terms for x in term} - {"..."})))
        output = draw(st.permutations([*used[: draw(st.integers(0, len(used)))], "..."]))
    return terms, output, shapes


@settings(max_examples=400)
@given(draw_equation(), st.sampled_from([float, complex, int, bool, np.float32]), st.booleans())
def test_einsum_matches_numpy(equation, dtype, is_interleaved):
    terms, output, shapes = equation
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.integers(-2, 4, shape), dtype) for shape in shapes]
    if is_interleaved:
        label_indices = {"...": ..., "a": 30, "b": 2, "c": 51, "A": 7, "B": 0}
        operands = [
            y
            for x, term in zip(arrays, terms, strict=True)
            for y in (x, [label_indices[t] for t in term])
        ]
        operands += [] if output is None else [[label_indices[label] for label in output]]
    else:
        arrow = "" if output is None else " -> " + "".join(output)
        operands = [", ".join(map("".join, terms)) + arrow, *arrays]
    assert_array_equal(nfg.einsum(*operands), np.einsum(*operands), strict=True)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("semiring", ["sum-product", "min-sum", "max-sum", "log"])
def test_small_networks_agree_with_brute_force(semiring):
    rng = np.random.default_rng(1)
    for _ in range(100):
        inputs, output, sizes = generate_shapes(rng)
        factors = list(zip(generate_arrays(rng, inputs, sizes), inputs, strict=True))
        result = nfg.einsum(*(x for factor in factors for x in factor), output, semiring=semiring)
        assert_allclose(
            result, contract_by_enumeration(factors, sizes, output, semiring), rtol=1e-11
        )


def test_einsum_reads_any_memory_layout_without_modifying_operands():
    base = np.random.default_rng(2).random((40, 40))
    views = [
        base.T,
        base[::-1],
        base.astype(">f8"),
        np.broadcast_to(base[0], (40, 40)),
        base.tolist(),
    ]
    original = base.copy()
    for view in views:
        assert_allclose(nfg.einsum("ij,jk", view, base), np.asarray(view) @ base)
    assert not np.shares_memory(nfg.einsum("ij->ij", base), base)
    assert_array_equal(base, original)


def test_fractions_stay_exact():
    assert nfg.einsum("i,i", [Fraction(1, 3), Fraction(1, 7)], [1, 2]) == Fraction(13, 21)


def test_einsum_accepts_thousands_of_labels():
    labels = [chr(0x4E00 + i) for i in range(3001)]
    equation = ",".join(map("".join, pairwise(labels)))
    assert_array_equal(
        nfg.einsum(equation, *[np.array([[1.0, 1], [0, 1]])] * 3000), [[1, 3000], [0, 1]]
    )


MATRIX = np.ones((2, 3))


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(
    ("operands", "options", "message"),
    [
        (["ij,jk", MATRIX, MATRIX], {}, "'j' has size 3 in operand 0, but 2 in operand 1"),
        (["ii", MATRIX], {}, "'i' has size 2 in operand 0, but 3 in operand 0"),
        (["ijk", MATRIX], {}, r"operand 0 has shape \(2, 3\), which does not fit \[i,j,k\]"),
        (["ij,jk", MATRIX], {}, "for 2 operands, but there are 1"),
        (["ij->k", MATRIX], {}, "'k' appears nowhere else"),
        (["ij->ii", MATRIX], {}, "'i' is listed twice"),
        (["i..", MATRIX], {}, "stray '.'"),
        (["i...->i", MATRIX], {}, "the output needs one too"),
        ([MATRIX, 3], {}, "followed by a sequence"),
        ([MATRIX, [0, "a"]], {}, "list the output"),
        (["ij,j", MATRIX, np.array([1, np.nan, 1])], {}, "entry 1 of operand 1 is nan"),
        (["ij,j", MATRIX, np.array([1, 1, np.inf])], {}, "entry 2 of operand 1 is inf"),
        (["i", np.array([1, -np.inf])], {"semiring": "min-sum"}, "entry 1 of operand 0 is -inf"),
        (["i", np.array([1j])], {"semiring": "min-sum"}, "needs real entries"),
        (["i", ["a"]], {}, "operand 0 holds .*'a'.*, not a number"),
        (["ij", [[1], [1, 2]]], {}, "operand 0 is not a rectangular array"),
        (["ij", MATRIX], {"semiring": "tropical"}, "choose from sum-product, "),
        (["ij", MATRIX], {"memory": "plenty"}, "amount of memory"),
    ],
)
def test_einsum_raises_input_error_for_invalid_arguments(operands, options, message):
    with pytest.raises(nfg.InputError, match=message):
        nfg.einsum(*operands, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_large_matrix_range_is_validated_through_its_product(dtype):
    rng = np.random.default_rng(0)
    matrix, vector = rng.random((1100, 1000)).astype(dtype), rng.random(1000).astype(dtype)
    limits, expected = np.finfo(dtype), np.log(abs(matrix @ vector), dtype=float)
    for power in 0, limits.maxexp - 8, limits.minexp + 30, limits.minexp // 2:
        scales = np.ones((1100, 1), limits.dtype)
        scales[7] = 2.0**power
        actual = contract_without_underflow(
            "ij,j", matrix * scales, vector * 2.0 ** (power // 2), semiring=SUM_PRODUCT
        )
        logs = expected + np.log(scales[:, 0], dtype=float) + power // 2 * np.log(2)
        assert_allclose(nfg.Scaled.of(actual).log_abs(), logs, atol=1e-4)
    matrix[3] = 0
    assert_allclose(nfg.einsum("ij,j", matrix, vector), matrix @ vector, 1e-4)
    matrix[5, 0], vector[0] = np.inf, 0
    with pytest.raises(nfg.InputError, match="entry 5000 of operand 0"):
        nfg.einsum("ij,j", matrix, vector)


@pytest.mark.parametrize(
    "equation",
    ["ab,b->a", "ab,ba->", "ab,ab->a", "aa,a->a", "ab->", "ab->b", "ab->ba", "ab,bc->ac"],
)
def test_large_operands_match_numpy_in_any_memory_layout(equation):
    rng, terms = np.random.default_rng(0), equation.split("->")[0].split(",")
    layouts = [np.asarray, np.transpose, np.flip, np.float32, lambda x: x.repeat(2, 0)[::2]]
    for layout in layouts:
        arrays = [rng.normal(size=[1030] * len(term)) for term in terms]
        arrays[0] = layout(arrays[0])
        expected = np.einsum(equation, *(x.astype(float) for x in arrays), optimize=True)
        actual = nfg.einsum(equation, *arrays)
        np.testing.assert_allclose(actual, expected, atol=1e-2 if actual.itemsize == 4 else 1e-9)


@pytest.mark.parametrize("equation", ["a->", "a,a->", "ab->b", "ab->a", "ab,ba->"])
def test_long_sum_detects_overflow_underflow_and_nan_in_unchecked_operands(equation):
    terms = equation.split("->")[0].split(",")
    shape = (1 << 20,) if len(terms[0]) == 1 else (1024, 1024)
    term_count = 1 << (10 if equation[-1] != ">" else 20)
    for entry in 1.0, 1e307, 1e-315:
        actual = nfg.Scaled.of(nfg.einsum(equation, *[np.full(shape, entry)] * len(terms)))
        np.testing.assert_allclose(
            actual.log_abs(), np.log(term_count) + len(terms) * np.log(entry)
        )
    invalid = np.ones(shape)
    invalid.flat[77] = np.nan
    with pytest.raises(nfg.InputError, match="entry 77 of operand 0 is nan"):
        nfg.einsum(equation, *[invalid] * len(terms))


@pytest.mark.parametrize("shape", [(1100, 3, 400), (3, 70_000, 6), (2, 600, 1000), (400_000, 2, 2)])
def test_reductions_of_one_large_operand_match_numpy(shape):
    array = np.random.default_rng(1).uniform(0.5, 1.5, shape)
    for kept in "", "a", "b", "c", "ab", "ca", "bc":
        expected = np.einsum(f"abc->{kept}", array)
        np.testing.assert_allclose(nfg.einsum(f"abc->{kept}", array), expected, rtol=1e-11)
        summed = tuple(axis for axis, label in enumerate("abc") if label not in kept)
        minima = np.einsum(f"{''.join(sorted(kept))}->{kept}", array.min(summed))
        np.testing.assert_array_equal(nfg.einsum(f"abc->{kept}", array, semiring="min-sum"), minima)
    marginals = nfg.marginals(nfg.NFG.from_factors([(array, "abc")]))
    for label in "abc":
        np.testing.assert_allclose(
            marginals[label], np.einsum(f"abc->{label}", array) / array.sum()
        )
