"""The table's inputs are too small for vector loops and threads. These are not."""

import numpy as np
import pytest

from toolkit import ops, value_and_grad
from toolkit.backend import Backend

CASES = {
    "conv": (lambda x, w: ops.conv2d(x, w, padding="same") / 12, [(9, 15, 13, 19), (35, 3, 3, 19)]),
    "pool": (lambda x: ops.max_pool2d(x, 3, 2, 1), [(9, 21, 21, 35)]),
    "gated": (ops.gated_gelu, [(301, 2 * 131)]),
    "norm": (ops.layer_norm, [(67, 131), (131,), (131,)]),
    "attention": (
        lambda q, k, v: ops.attention(ops.rope(q), k, v, causal=True),
        [(5, 67, 4, 34), (5, 67, 2, 34), (5, 67, 2, 34)],
    ),
}


def outcome(name, backend):
    function, shapes = CASES[name]
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape, np.float32) for shape in shapes]
    with backend.active():
        value = function(*inputs)
        probe = random.standard_normal(value.shape, np.float32)
        return [value, *value_and_grad(lambda xs: (function(*xs) * probe).sum())(inputs)[1]]


@pytest.mark.parametrize("name", CASES)
def test_fused_equals_plain_on_any_number_of_threads(name):
    plain, one, three = (
        outcome(name, each) for each in (Backend(fused=False), Backend(), Backend(threads=3))
    )
    for reference, ours, shared in zip(plain, one, three, strict=True):
        np.testing.assert_allclose(ours, reference, rtol=5e-5, atol=5e-5)
        np.testing.assert_array_equal(shared, ours)


@pytest.mark.parametrize("fused", [False, True])
def test_of_equal_values_in_a_window_the_first_gets_the_gradient(fused):
    with Backend(fused=fused).active():
        _, gradient = value_and_grad(lambda x: ops.max_pool1d(x, 2).sum())(
            np.ones((1, 4, 1), np.float32)
        )
    assert gradient.ravel().tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("fused", [False, True])
def test_what_a_causal_softmax_hides_may_be_anything(fused):
    scores = np.array([[0, np.nan, np.inf], [1, 1, 1e30]], np.float32)
    with Backend(fused=fused).active():
        weights = ops.causal_softmax(np.vstack([scores, np.zeros((1, 3), np.float32)]))
    np.testing.assert_allclose(weights, [[1, 0, 0], [0.5, 0.5, 0], [1 / 3] * 3], rtol=1e-6)
