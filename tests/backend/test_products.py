import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backend.layouts import LAYOUTS, OWN_PRODUCTS, SIZES, laid_out
from toolkit import ops
from toolkit.backend import Backend
from toolkit.backend.products import product


@pytest.mark.slow
@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    SIZES,
    SIZES,
    SIZES,
    LAYOUTS,
    LAYOUTS,
    st.sampled_from([((), ()), ((3,), ()), ((2, 1), (2,))]),
    st.sampled_from("fd"),
)
def test_products_of_whole_numbers_are_exact_and_write_nowhere_else(
    m, k, n, left, right, stacks, dtype
):
    random = np.random.default_rng([m, k, n])
    a = laid_out(random.integers(-9, 9, (*stacks[0], m, k)).astype(dtype), left)
    b = laid_out(random.integers(-9, 9, (*stacks[1], k, n)).astype(dtype), right)
    frame = np.full((*np.broadcast_shapes(*stacks), m + 2, n + 2), np.nan, dtype)
    with Backend(threads=3).active():
        product(a, b, frame[..., 1:-1, 1:-1])
    np.testing.assert_array_equal(frame[..., 1:-1, 1:-1], a @ b, strict=True)
    assert np.isfinite(frame).sum() == (a @ b).size


@OWN_PRODUCTS
def test_the_bits_do_not_depend_on_the_threads():
    a, b = np.random.default_rng(0).standard_normal((2, 300, 300), np.float32)
    results = []
    for threads in (1, 2, 5):
        with Backend(threads=threads).active():
            results += [product(a, b.T) for _ in range(20)]
    assert len({result.tobytes() for result in results}) == 1


def test_empty_and_mismatched_operands_behave_as_in_numpy():
    with Backend().active():
        assert product(np.ones((2, 0)), np.ones((0, 3))).tolist() == [[0, 0, 0]] * 2
        assert product(np.ones((0, 2)), np.ones((2, 3))).shape == (0, 3)
        assert product(np.ones((3, 2)), np.ones((2, 0))).shape == (3, 0)
        with pytest.raises(ValueError, match="mismatch"):
            product(np.ones((2, 3)), np.ones((2, 3)))


@pytest.mark.slow
@OWN_PRODUCTS
@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", ""])
def test_narrower_processors_get_the_same_products(features):
    code = """
import numpy as np
from toolkit.backend import Backend
from toolkit.backend.products import product
a, b = np.random.default_rng(0).integers(-9, 9, (2, 131, 150)).astype("f")
backend = Backend(threads=2)
with backend.active():
    print(backend.owns_products)
    print((product(a, b.T) == a @ b.T).all(), (product(a.T, b) == a.T @ b).all())
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == [str(bool(features)), "True", "True"], done.stderr


def test_big_endian_arrays_are_left_to_numpy():
    a = np.full((2, 2), 3, ">f4")
    with Backend().active():
        assert product(a, a).tolist() == ops.dense(a, a).tolist() == [[18, 18]] * 2


@pytest.mark.parametrize("size", [1, 7, 16, 65, 200, 401])
@pytest.mark.parametrize("dtype", "fd")
def test_a_symmetric_product_is_whole_though_half_of_it_is_computed(size, dtype):
    x = np.random.default_rng(size).integers(-9, 9, (size, 270)).astype(dtype)
    with Backend(threads=3).active():
        for a in (x, x.T):
            np.testing.assert_array_equal(product(a, a.T, symmetric=True), a @ a.T, strict=True)
