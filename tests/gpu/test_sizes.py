"""Kernels at the sizes where they change their ways: several tiles, blocks or launches."""

import numpy as np
import pytest

from tests.gpu.cases import TOLERANCES
from toolkit import losses, ops
from toolkit.autodiff import Tape, Tensor
from toolkit.backend import Backend, to_host
from toolkit.backend.arrays import waiting
from toolkit.ops.decoder import attend_within, attention_weights
from toolkit.ops.gpu import recurrence
from toolkit.ops.recurrence import gru_steps, lstm_steps

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])


def value_and_gradients(function, arrays, backend):
    with backend.active(), waiting(False):
        tensors = [Tensor(backend.to_device(x)) for x in arrays]
        with Tape() as tape:
            y = function(*tensors)
        gradients = {x: backend.xp.zeros_like(x.data) for x in tensors}
        probe = np.random.default_rng(1).standard_normal(y.shape)
        tape.backward({y: backend.xp.asarray(probe, backend.dtype)}, gradients)
    return [to_host(x) for x in (y.data, *gradients.values())]


def assert_as_on_the_cpu(function, shapes, dtype, tolerance=None, scale=1.0, **settings):
    """Each result is within the tolerance of float64's, as a share of its largest element."""
    random = np.random.default_rng(0)
    arrays = [(scale * random.standard_normal(shape)).astype(dtype) for shape in shapes]
    found = value_and_gradients(function, arrays, Backend(name="cupy", dtype=dtype, **settings))
    expected = value_and_gradients(function, arrays, Backend(dtype="float64", fused=False))
    errors = [abs(x - y).max() / abs(y).max() for x, y in zip(found, expected, strict=True)]
    assert np.max(errors) <= (tolerance or TOLERANCES[dtype]), errors
    return np.max(errors)


@DTYPES
@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(
    ("queries", "keys", "heads", "groups", "size"),
    [
        (131, 131, 4, 2, 32),
        (70, 150, 2, 1, 64),
        (1, 77, 3, 3, 12),
        (40, 40, 1, 1, 128),
        (5, 5, 2, 2, 300),
    ],
)
def test_attention(gpu, queries, keys, heads, groups, size, causal, dtype):
    shapes = (2, queries, heads, size), *[(2, keys, groups, size)] * 2
    assert_as_on_the_cpu(lambda *x: ops.attention(*x, causal=causal), shapes, dtype)


@pytest.mark.parametrize("shape", [(2, 131, 8, 32), (3, 1, 8, 32), (1, 70, 6, 64)])
@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [({}, 0, 5e-5), ({"tf32": True}, 5e-5, 3e-3), ({"matmul": "bfloat16"}, 1e-3, 3e-2)],
    ids=["float32", "tf32", "bfloat16"],
)
def test_self_attention_in_each_precision(gpu, shape, settings, least, most):
    def function(x):
        return attend_within(x, 4, True, True)

    assert assert_as_on_the_cpu(function, [shape], "float32", most, **settings) > least


@DTYPES
@pytest.mark.parametrize(
    ("size", "most_reads"), [(7, 0), (128, 1 << 24), (100, 1 << 24), (260, 1 << 24)]
)
def test_recurrences_in_one_launch_and_step_by_step(gpu, size, most_reads, dtype, monkeypatch):
    monkeypatch.setattr(recurrence, "_MOST_READS", most_reads)
    state, scale = (3, size), size**-0.5
    assert_as_on_the_cpu(
        lstm_steps, [(3, 5, 4 * size), (4 * size, size), state, state], dtype, scale=scale
    )
    assert_as_on_the_cpu(
        gru_steps, [(3, 5, 3 * size), (3 * size, size), (3 * size,), state], dtype, scale=scale
    )


@DTYPES
@pytest.mark.parametrize(("blank", "zero_infinity"), [(0, True), (5, True)])
def test_ctc_with_more_states_than_threads(gpu, dtype, blank, zero_infinity):
    targets = np.random.default_rng(0).integers(1, 5, (4, 140))
    lengths = [300, 17, 0, 9], [140, 6, 0, 9]

    def loss(logits):
        given = targets, *lengths, blank, zero_infinity
        return losses.ctc(ops.log_softmax(logits), *given, reduction="none")

    assert_as_on_the_cpu(loss, [(4, 300, 6)], dtype)


@DTYPES
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((70_001,), None),
        ((9001, 3), 0),
        ((700, 70), 0),
        ((3, 5000), 1),
        ((9, 30, 11, 4), (1, 2)),
        ((9, 5, 70, 2), (0, 2)),
        ((90, 1, 7, 2), (0, 2)),
    ],
)
def test_sums_and_means(gpu, shape, axis, dtype):
    assert_as_on_the_cpu(lambda x: ops.sum(x, axis) + ops.mean(x, axis) * 99, [shape], dtype)


@DTYPES
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda *x: ops.dense(*x, "gelu"), [(5001, 20), (9, 20), (9,)]),
        (lambda *x: ops.dense(*x, "tanh"), [(33, 200), (70, 200), (70,)]),
        (ops.layer_norm, [(2001, 40), (40,), (40,)]),
        (ops.layer_norm, [(2, 17000), (17000,), (17000,)]),
        (lambda x: ops.embedding(np.arange(2999) ** 2 % 11, x), [(12, 130)]),
        (ops.layer_norm, [(5, 3000), (3000,), (3000,)]),
        (lambda x, *own: ops.batch_norm(x, None, None, *own), [(9, 31, 33, 5), (5,), (5,)]),
        (lambda *x: ops.conv2d(*x, 2, "same"), [(9, 30, 31, 8), (6, 3, 3, 8), (6,)]),
        (lambda x: ops.embedding(np.arange(600).reshape(2, -1) ** 2 % 11, x), [(12, 300)]),
        (lambda x: losses.cross_entropy(x, np.arange(901) % 7, reduction="sum"), [(901, 7)]),
    ],
)
def test_layers_whose_sums_span_several_blocks(gpu, function, shapes, dtype):
    assert_as_on_the_cpu(function, shapes, dtype, scale=0.3)


@DTYPES
@pytest.mark.parametrize(
    "function",
    [
        ops.layer_norm,
        ops.rms_norm,
        ops.log_softmax,
        lambda x: attention_weights(x, 0.7, 1, True),
        lambda x: losses.cross_entropy(x, np.array([16_500, 4, 0]), ignore_index=4),
        lambda x: ops.group_norm(ops.reshape(x, (3, 1, -1, 1)), 1),
    ],
)
def test_a_few_long_rows_that_several_blocks_share(gpu, function, dtype):
    assert_as_on_the_cpu(function, [(3, 17_001)], dtype)
