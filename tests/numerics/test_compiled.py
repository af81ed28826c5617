import math

import numba
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayestpp.numerics.compiled import exp, log, log1p


@numba.njit
def evaluate(x):
    return exp(x), log(abs(x)), log1p(abs(x))


@given(st.floats(1e-300, 699), st.sampled_from([-1, 1]))
def test_exp_and_log_match_the_library(size, sign):
    expected = math.exp(sign * size), math.log(size), math.log1p(size)
    assert evaluate(sign * size) == pytest.approx(expected, rel=1e-15, abs=0)


def test_limits():
    assert evaluate(-math.inf)[0] == 0
    assert evaluate(0.0) == (1, -math.inf, 0)
