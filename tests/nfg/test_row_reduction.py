"""Ranks and bases of linear codes, against enumeration and a construction of known rank."""

import itertools
import time

import numpy as np
import pytest

import nfg
from nfg.model.linear import compute_minimal_span_form


def enumerate_span(rows, field):
    words = {(0,) * rows.shape[1]}
    for row in rows:
        terms = itertools.product(words, range(field.size))
        words = {tuple(field.add(np.array(x, int), field.multiply(k, row))) for x, k in terms}
    return words


@pytest.mark.parametrize("order", [2, 3, 4, 9, 131])
def test_bases_span_the_same_code(order):
    rng, field = np.random.default_rng(order), nfg.Alphabet.field(order)
    max_rows = {2: 7, 3: 4, 4: 4, 9: 3, 131: 2}[order]
    for _ in range(2 if order > 100 else 25):
        shape = max_rows if order > 100 else rng.integers(max_rows + 1), rng.integers(1, 18)
        matrix = rng.integers(order, size=shape) * (rng.random(shape) < 0.6)
        code, words = nfg.LinearCode(generator=matrix, field=order), enumerate_span(matrix, field)
        assert code.size == len(words)
        recovered = nfg.LinearCode(checks=code.checks, field=order).generator
        rows, first_columns, last_columns = compute_minimal_span_form(matrix, field)
        assert enumerate_span(recovered, field) == enumerate_span(rows, field) == words
        assert len(set(first_columns)) == len(set(last_columns)) == len(rows) == code.dimension
        for row, first, last in zip(rows, first_columns, last_columns, strict=True):
            assert np.flatnonzero(row)[[0, -1]].tolist() == [first, last]


def test_rank_of_large_ldpc_code_is_correct_and_fast():
    rng = np.random.default_rng(0)
    checks = np.eye(4000, 8000, dtype=np.uint8)  # The identity block makes the rank 4,000.
    checks[rng.integers(4000, size=(3, 4000)), np.arange(4000, 8000)] = 1
    checks[-1] = checks[0] ^ checks[1]
    checks, start = checks[:, rng.permutation(8000)], time.process_time()
    assert repr(nfg.LinearCode(checks=checks)) == "<LinearCode: [8000, 4001] over GF(2)>"
    assert time.process_time() - start < 10
