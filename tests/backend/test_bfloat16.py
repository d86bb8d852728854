"""`backend.matmul=bfloat16` on the CPU: products of rounded factors, summed in float32."""

import math
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backend.layouts import LAYOUTS, OWN_PRODUCTS, SIZES, laid_out
from tests.ops.freezing import gradients
from toolkit import ops
from toolkit.backend import Backend
from toolkit.backend.products import product
from toolkit.ops.recurrence import lstm_steps


def rounded(x):
    """Keep eight binary digits, with ties to even."""
    fraction, exponent = np.frexp(x.astype(float))
    return np.ldexp(np.round(fraction * 256) / 256, exponent)


@pytest.mark.parametrize("fused", [False, True])
def test_factors_are_rounded_to_the_nearest_with_ties_to_even(fused):
    ulp, worst_nan = 2.0**-7, np.uint32(0x7FFFFFFF).view(np.float32)
    x = np.float32([1 + ulp / 2, 1 + 3 * ulp / 2, -1 - 0.51 * ulp, 3.4e38, -np.inf, worst_nan])
    expected = [1, 1 + 2 * ulp, -1 - ulp, math.inf, -math.inf, math.nan]
    with Backend(matmul="bfloat16", fused=fused).active():
        np.testing.assert_array_equal(product(x[:, None], np.ones((1, 1), "f"))[:, 0], expected)
        np.testing.assert_array_equal(product(np.ones((1, 1), "f"), x[None])[0], expected)


@pytest.mark.slow
@settings(derandomize=True, max_examples=80, deadline=None)
@given(SIZES, SIZES | st.just(1100), SIZES, LAYOUTS, LAYOUTS, st.booleans())
def test_a_product_is_that_of_the_rounded_factors(m, k, n, left, right, fused):
    # Of these whole numbers, most are rounded, and all sums are exact in float32.
    random = np.random.default_rng([m, k, n])
    a, b = random.integers(-2000, 2000, (m, k)), random.integers(-3, 4, (k, n))
    a, b = (
        (a, b) if m % 2 else (random.integers(-3, 4, (m, k)), random.integers(-2000, 2000, (k, n)))
    )
    with Backend(matmul="bfloat16", threads=3, fused=fused).active():
        found = product(laid_out(a.astype("f"), left), laid_out(b.astype("f"), right))
    np.testing.assert_array_equal(found, (rounded(a) @ rounded(b)).astype("f"), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "shapes"),
    [
        (lambda x, w, b: ops.dense(x, w, b, "relu"), [(9, 21), (7, 21), (7,)]),
        (lambda x, w: ops.conv2d(x, w, stride=2, padding=1), [(2, 7, 7, 5), (6, 3, 3, 5)]),
        (lambda *xs: ops.conv2d(*xs, max_pool=2), [(2, 6, 6, 16), (5, 3, 3, 16), (5,)]),
        (lambda *xs: ops.attention(*xs, causal=True), [(1, 9, 2, 8)] * 3),
        (lstm_steps, [(3, 4, 20), (20, 5), (3, 5), (3, 5)]),
    ],
)
def test_fused_ops_round_the_factors_that_the_plain_ones_round(call, shapes):
    inputs = [np.random.default_rng(k).standard_normal(x, "f") for k, x in enumerate(shapes)]

    def outcome(**backend):
        with Backend(**backend).active():
            found = [call(*inputs), *gradients(call, inputs, range(len(inputs)))]
        return np.concatenate([each.ravel() for each in found])

    plain = outcome(matmul="bfloat16", fused=False)
    # A factor that lies on a tie may go either way, so this compares all elements together.
    assert abs(outcome(matmul="bfloat16") - plain).mean() < abs(outcome() - plain).mean() / 50


@pytest.mark.slow
def test_a_run_learns_as_in_float32_to_other_weights(train):
    half, full = (train(f"backend.matmul={kind}") for kind in ("bfloat16", "float32"))
    assert half.weights_sha256 != full.weights_sha256
    assert half.metrics["test/loss"] == pytest.approx(full.metrics["test/loss"], abs=0.01)


@OWN_PRODUCTS
@pytest.mark.slow
def test_a_processor_with_the_instruction_gets_it(tmp_path):
    """The product is compiled and loaded for a Zen 4, and not run."""
    code = "from toolkit.backend.products import _entries; _entries(4, False, True)"
    features = "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx512bf16"
    own = {"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": features}
    environment = os.environ | own | {"TOOLKIT_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    vdpbf16ps = re.compile(rb"(?s)\x62...\x52")
    counts = [len(vdpbf16ps.findall(each.read_bytes())) for each in tmp_path.rglob("*.o")]
    assert max(counts) >= 4 * 6
