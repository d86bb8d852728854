import numpy as np
import pytest

from toolkit import nn, ops, value_and_grad
from toolkit.autodiff import Tape, Tensor, check, value_of
from toolkit.backend import Backend
from toolkit.errors import UserError

X = np.random.default_rng(0).standard_normal((3, 4))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.flatten(),
        lambda x: np.ravel(x.T),
        lambda x: x.copy(),
        lambda x: x.std(),
        lambda x: np.std(x, 1, ddof=1, keepdims=True),
        lambda x: x.dot(x.T),
        lambda x: np.dot(X, x[0]),
        lambda x: np.dot(2.0, x),
        lambda x: x[np.arange(3), x.argmax(axis=1)] + x.ravel()[x.argmin()],
        lambda x: np.split(x, np.int64(2), 1)[1],
        lambda x: np.clip(x[0], x[1], x[2]),
        lambda x: np.clip(x[0], x[1:] - 1, None),
    ],
)
def test_tensors_do_as_arrays_do(call):
    expected, lifted = call(X), X.astype(complex)
    probe = np.random.default_rng(1).standard_normal(np.shape(expected))
    np.testing.assert_allclose(call(Tensor(X)), expected, rtol=1e-13)

    def total(x):
        with Tape():
            return value_of((call(Tensor(x)) * probe).sum())

    gradient = value_and_grad(lambda x: (call(x) * probe).sum())(X)[1]
    reference = check.by_element(lambda: total(lifted), lifted)
    assert check.compare(gradient, reference, 1e-13, 1e-13).holds


@pytest.mark.parametrize(
    "call", [ops.rope, ops.layer_norm, ops.rms_norm, lambda x: ops.dropout(x, 0.25, 1)]
)
def test_whole_numbers_give_what_floats_do(call):
    x = np.arange(12).reshape(1, 3, 1, 4) ** 2
    np.testing.assert_array_equal(call(x), call(x.astype(float)))


@pytest.mark.parametrize("fused", [False, True])
def test_a_negative_scale_does_not_overflow(fused):
    x = 30 * X.reshape(1, 3, 1, 4)
    with Backend(fused=fused).active():
        np.testing.assert_allclose(
            ops.attention(x, x, x, scale=-1), ops.attention(-x, x, x, scale=1)
        )


def test_the_other_byte_order_is_left_to_plain_code():
    swapped = X.astype(X.dtype.newbyteorder())
    with Backend().active():
        np.testing.assert_allclose(ops.dense(swapped, swapped), X @ X.T)


def test_a_gradient_may_be_asked_for_in_another_precision():
    weight, room = Tensor(X), np.zeros((2, *X.shape), np.float32)
    with Backend().active():
        with Tape() as tape:
            y = ops.dense(X, weight)
        tape.backward({y: np.ones(y.shape)}, {weight: room[0]})
    np.testing.assert_allclose(room[0], np.ones((3, 3)) @ X, rtol=1e-6)
    assert not room[1].any()


def test_the_last_step_needs_a_sequence():
    with pytest.raises(UserError, match=r"\[N, T, C\]"):
        nn.LastStep()(X)
