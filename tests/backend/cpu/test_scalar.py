"""The float32 polynomials for exp and tanh, against NumPy in float64."""

import numba
import numpy as np
import pytest

from toolkit.backend.cpu.intrinsics.scalar import exp, tanh

EPS, TINY, HUGE = (float(getattr(np.finfo(np.float32), name)) for name in ("eps", "tiny", "max"))
# Every 1021st bit pattern, which visits each exponent with both signs.
EVERYWHERE = np.arange(0, 2**32, 1021).astype(np.uint32).view(np.float32)
EVERYWHERE = EVERYWHERE[np.isfinite(EVERYWHERE)]


@numba.njit
def exp_and_tanh(x):
    results = np.empty((2, x.size), x.dtype)
    for i in range(x.size):
        results[0, i], results[1, i] = exp(x[i]), tanh(x[i])
    return results


@pytest.fixture(scope="module")
def x():
    return np.concatenate([EVERYWHERE, np.linspace(-90, 90, 1_000_001, dtype=np.float32)])


def test_exp_is_within_two_roundings_wherever_the_result_is_normal(x):
    x = x[(x >= -87.3) & (x <= np.log(HUGE))]
    np.testing.assert_allclose(exp_and_tanh(x)[0], np.exp(x.astype(float)), EPS)


def test_exp_is_zero_below_the_normal_range_and_infinite_above_it(x):
    found = exp_and_tanh(x)[0]
    assert not found[x < np.log(TINY)].any()
    assert np.isposinf(found[x > np.log(HUGE)]).all()


def test_tanh_is_within_six_roundings_and_never_beyond_one(x):
    found = exp_and_tanh(x)[1]
    np.testing.assert_allclose(found, np.tanh(x.astype(float)), 3 * EPS)
    assert abs(found).max() == 1


def test_nan_infinities_and_signed_zeros_behave_as_in_numpy():
    x = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0])
    found = exp_and_tanh(x)
    np.testing.assert_array_equal(found, [[np.nan, np.inf, 0, 1, 1], [np.nan, 1, -1, 0, 0]])
    assert np.signbit(found[1, 3:]).tolist() == [False, True]


def test_float64_keeps_its_full_precision():
    x = np.linspace(-700, 700, 1001)
    np.testing.assert_allclose(exp_and_tanh(x), [np.exp(x), np.tanh(x)], 1e-15)
