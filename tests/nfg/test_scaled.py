import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nfg
from nfg import Scaled


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Scaled.of(7 * 10**500), "7e+500"),
        (Scaled.of(1.0, -10_000), "5.01237274921e-3011"),
        (Scaled.of(1200.0), "1200"),
        (Scaled.of(0.0, 99), "0"),
        (Scaled.of(3 - 4j, 1), "6-8j"),
        (Scaled.of([1.0, -2.0], 2), "[4, -8]"),
    ],
)
def test_prints_in_decimal(value, text):
    assert str(value) == text


def test_converts_only_when_nothing_is_lost():
    assert float(Scaled.of(3.0, 10)) == 3072
    assert float(Scaled.of(5e-324)) == 5e-324
    assert_array_equal(Scaled.of([1j, 0], 3), [8j, 0])
    for value in Scaled.of(1.0, 1024), Scaled.of(1 / 3, -1050), Scaled.of([1.0, 1.0], [0, -2000]):
        with pytest.raises(nfg.RangeError, match="outside the range of float64"):
            np.asarray(value)


def test_logarithm_and_phase_match_closed_forms():
    value = Scaled.of([-3.0, 0.0, 4j], 5000)
    assert_allclose(value.log_abs() - 5000 * math.log(2), [math.log(3), -math.inf, math.log(4)])
    assert_array_equal(value.phase, [-1, 0, 1j])
    assert Scaled.exp(-1234.5).log_abs() == pytest.approx(-1234.5, rel=1e-15)
