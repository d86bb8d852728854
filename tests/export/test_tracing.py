"""A model in plain Python is converted rightly or refused."""

import numpy as np
import pytest

from tests.export.runtime import Function, assert_agrees, assert_exports, exported
from toolkit import UserError, ops
from toolkit.autodiff import OPS, op, value_of
from toolkit.ops.recurrence import lstm_steps

UPPER = np.triu_indices(3, 1)
CONVERTED = {
    "reshape-by-len": lambda x, w: (x.reshape(len(x) * 3, 4) @ w).reshape(x.shape[0], 12),
    "numpy-names": lambda x, w: np.concatenate([np.tanh(x), np.abs(x) ** 0.5], axis=-1).std(1),
    "masks": lambda x, w: np.where((x > 0) & ~(x >= 1) | (x == -1), x @ w, 0.1 * x) * (x != 0),
    "counted-mask": lambda x, w: x.sum(1) / (1 + (x < 0).sum(1)) + (x > 0).astype(x.dtype).max(1),
    "any-and-all": lambda x, w: x * (x > 1).any(-1, keepdims=True) + (x > -1).all(1)[:, None],
    "tests": lambda x, w: np.sign(x) * np.isfinite(x) + np.isnan(x) + np.less(0, x).min(0),
    "stop-gradient": lambda x, w: x - ops.stop_gradient(x).max(-1, keepdims=True) + value_of(x),
    "ones-per-example": lambda x, w: ops.concatenate([np.ones((len(x), 1, 4)), x], 1),
    "class-token": lambda x, w: ops.concatenate([ops.broadcast_to(w, (len(x), 4, 4)), x], 1),
    "zeros-like": lambda x, w: ops.maximum(np.zeros_like(x), x),
    "batch-statistics": lambda x, w: x - x.sum(0) / len(x) + x.var(0),
    "two-views": lambda x, w: (ops.concatenate([x, -x]) @ w)[len(x) :],
    "pairs": lambda x, w: (x @ x.swapaxes(1, 2))[:, UPPER[0], UPPER[1]],
    "columns": lambda x, w: x[..., [3, -4]][:, ::-1, None, 1] + x[:, -1, np.arange(4) > 2, None],
    "best-row": lambda x, w: x[np.arange(len(x)), np.array(1)] + w[x[:, 0].argmin(axis=-1)],
    "loop-over-steps": lambda x, w: sum(ops.relu(x[:, t] @ w) for t in range(x.shape[1])),
    "dropout-on-a-weight": lambda x, w: x @ ops.dropout(w, 0.5, 1),
}


def in_parts(size):
    return lambda x, w: ops.concatenate([x[k : k + size] @ w for k in range(0, len(x), size)])


def all_cells(x, w):
    start = np.zeros((len(x), 1), np.float32)
    return lstm_steps(ops.dense(x, w), w[:, :1], start, start)[1]


REFUSED = {
    "branch": (lambda x, w: x if x.max() > 100 else -x, r"line \d+: Python branches on a tensor"),
    "detached-branch": (lambda x, w: x if value_of(x).max() > 100 else -x, "Python branches"),
    "asarray": (lambda x, w: np.asarray(x) @ w, "becomes a plain NumPy array"),
    "numpy": (lambda x, w: np.sort(x) @ w, r"test_tracing.py, line \d+: numpy.sort has no"),
    "ufunc": (lambda x, w: np.floor(x) @ w, "numpy.floor has no"),
    "method": (lambda x, w: x.cumsum(1) @ w, "cumsum"),
    "float": (lambda x, w: x * float(x.mean()), r"float\(\)"),
    "data": (lambda x, w: x * np.asarray(x.data).max(), "'multiply' gets values that were"),
    "root-of-batch": (lambda x, w: x / len(x) ** 0.5, "'divide' gets values that were"),
    "fixed-batch": (lambda x, w: x.reshape(2, 12), "cannot reshape"),
    "loop-over-examples": (lambda x, w: ops.stack([row @ w for row in x]), "calls other ops"),
    "single-example": (lambda x, w: x if len(x) > 1 else -x, "calls other ops"),
    "large-batch": (lambda x, w: x if len(x) < 1000 else -x, "calls other ops"),
    "parts": (in_parts(256), "calls other ops"),
    "large-parts": (in_parts(100_000), "'index' takes at most 100000 examples"),
    "random": (lambda x, w: x + np.random.default_rng().normal(), "two passes .* differ"),
    "picked-by-value": (lambda x, w: x[x > 0], "'index' gets values"),
    "split-indices": (lambda x, w: x[0, :, [1, 2]], "with a slice between them"),
    "cells": (all_cells, "earlier cells"),
}


@pytest.mark.parametrize("name", CONVERTED)
def test_plain_python_over_ops_is_converted(name, tmp_path):
    assert_exports(tmp_path, Function(CONVERTED[name]), (3, 4))


@pytest.mark.slow
@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_wrong_for_another_batch_is_refused(name, tmp_path):
    function, message = REFUSED[name]
    with pytest.raises(UserError, match=message):
        exported(tmp_path, Function(function), np.zeros((2, 3, 4), np.float32))
    assert not list(tmp_path.iterdir())


def test_an_own_op_is_not_taken_for_the_built_in_one_of_its_name(tmp_path, monkeypatch):
    monkeypatch.setitem(OPS, "square", OPS["square"])

    @op
    def square(x):
        return x * x + 1, lambda dy: (2 * x * dy,)

    with pytest.raises(UserError, match="the op 'square' has no ONNX form"):
        exported(tmp_path, Function(lambda x, w: square(x)), np.zeros((2, 4), np.float32))


TOKEN_MODELS = {
    "sliced-positions": lambda t, w: w[t] + w[: t.shape[1]],
    "counted-positions": lambda t, w: ops.embedding(t, w) + ops.embedding(np.arange(t.shape[1]), w),
    "padding-mask": lambda t, w: ops.embedding(t[:, ::-1], w) * (t != 0)[..., None],
    "causal-convolution": lambda t, w: ops.conv1d(w[t], w[:9].reshape(3, 3, 4), padding=2)[:, :-2],
}


@pytest.mark.parametrize("name", TOKEN_MODELS)
def test_the_length_stays_free(name, tmp_path):
    model = Function(TOKEN_MODELS[name], (11, 4))
    assert_agrees(assert_exports(tmp_path, model, (9,), np.int64), model, (4, 6), np.int64)


def test_the_length_is_fixed_where_the_model_depends_on_it_irregularly(tmp_path):
    model = Function(lambda t, w: np.tri(t.shape[1], dtype=np.float32) @ w[t], (11, 4))
    assert assert_exports(tmp_path, model, (9,), np.int64).inputs == {"tokens": ["batch", 9]}
