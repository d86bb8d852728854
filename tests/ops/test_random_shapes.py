"""Kernels check no bounds, so seeded odd shapes, options and layouts are held to the plain code."""

from functools import partial

import numpy as np
import pytest

from toolkit import ops
from toolkit.autodiff import Tape, Tensor
from toolkit.backend import Backend
from toolkit.backend.cpu import thread_pool
from toolkit.errors import UserError
from toolkit.ops.activations import ACTIVATIONS
from toolkit.ops.decoder import attend_within
from toolkit.ops.norms import batch_moments, normalize_and_relu
from toolkit.ops.recurrence import lstm_steps

ROUNDS = 40
SMALL, CHANNELS, LENGTHS = (1, 2, 3, 5), (1, 2, 15, 16, 17, 33, 63, 64, 65), (1, 2, 17, 64, 65)


def convolution(pick):
    def pair(*choices):
        return pick(choices), pick(choices)

    channels, outputs = pick(CHANNELS), pick(CHANNELS)
    options = {
        "stride": pair(1, 1, 2, 3, 5),
        "padding": pick(["same", pair(0, 1, 2, 4)]),
        "dilation": pair(1, 1, 2, 3),
        "activation": pick(list(ACTIVATIONS)),
        "max_pool": pick([None, pair(1, 2, 3)]),
    }
    x, weight = (pick(SMALL), *pair(1, 2, 7, 12), channels), (outputs, *pair(1, 2, 3), channels)
    return partial(ops.conv2d, **options), [x, weight, (outputs,)][: pick([2, 3])]


def convolution_with_few_winners(pick):
    channels, outputs = pick([16, 32, 48, 112]), pick(CHANNELS)
    options = {
        "stride": pick([1, 1, 2]),
        "padding": pick(["same", 0, 2]),
        "dilation": pick([1, 1, (2, 1), 2]),
        "activation": pick(["relu", "identity", "tanh"]),
        "max_pool": pick([2, 3, (1, 4)]),
    }
    x, weight = (
        (pick(SMALL), pick([4, 9]), pick([8, 13]), channels),
        (outputs, pick(SMALL), 3, channels),
    )
    return partial(ops.conv2d, **options), [x, weight, (outputs,)]


def norm_and_relu(pick):
    shape, of_batch = (pick([2, 5, 700]), pick(SMALL), pick(CHANNELS)), pick([True, False])
    running = np.linspace([-1, 0.5], [1, 2], shape[-1], dtype="f").T

    def call(x, weight, bias, shortcut=None):
        statistics = batch_moments(x, weight, bias) if of_batch else tuple(running)
        return normalize_and_relu(x, weight, bias, shortcut, 0.1, statistics)

    return call, [shape, shape[-1:], shape[-1:], shape][: pick([3, 4])]


def pooling(pick):
    size, stride, padding = ((pick(each), pick(each)) for each in (SMALL, SMALL, (0, 0, 1, 2)))
    pool = partial(ops.max_pool2d, kernel_size=size, stride=pick([None, stride]), padding=padding)
    return pool, [(pick(SMALL), pick([1, 6, 15]), pick([1, 6, 15]), pick(CHANNELS))]


def dense(pick):
    inner, outer = pick([*CHANNELS, 129]), pick(CHANNELS)
    x = (*pick([(), (1,), (7,), (3, 200)]), inner)
    layer = partial(ops.dense, activation=pick(list(ACTIVATIONS)))
    return layer, [x, (outer, inner), (outer,)][: pick([2, 3])]


def shared(pick):
    def twice(x, weight, bias):
        return ops.dense(ops.tanh(ops.dense(x, weight, bias)), weight, bias) + ops.dense(x, x)

    size = pick(CHANNELS)
    return twice, [(size, size), (size, size), (size,)]


def matmul(pick):
    rows, depth, columns = pick([1, 7, 390]), pick([*CHANNELS, 129]), pick(CHANNELS)
    left, right = (pick([(), (1,), (3,), (2, 1)]) for _ in range(2))
    return ops.matmul, [(*left, rows, depth), (*right, depth, columns)]


def norm(pick):
    size = pick(CHANNELS[2:])
    statistics = pick([(None, None), (np.ones(size, np.float32),) * 2])
    function = pick([ops.layer_norm, lambda x, *rest: ops.batch_norm(x, *statistics, *rest)])
    return function, [(pick(SMALL), pick([9, 700]), size), (size,), (size,)][: pick([2, 3])]


def attention(pick):
    batch, groups, size, keys = pick([1, 2]), pick([1, 2]), pick([1, 2, 17]), pick(LENGTHS)
    query = batch, pick(LENGTHS), groups * pick([1, 3]), size
    shapes = [query, (batch, keys, groups, size), (batch, keys, groups, pick([1, 16, 65]))]
    return partial(ops.attention, causal=pick([False, True])), shapes


def packed_attention(pick):
    groups, rotary, causal = pick([1, 2]), pick([False, True]), pick([False, True])
    heads = groups * pick([1, 3])
    shape = pick([1, 2]), pick(LENGTHS), heads + 2 * groups, pick([2, 16, 34])
    return lambda x: attend_within(x, heads, rotary, causal), [shape]


def lstm(pick):
    batch, size = pick(SMALL), pick(CHANNELS)
    state = (batch, size)
    return lstm_steps, [(batch, pick(SMALL), 4 * size), (4 * size, size), state, state]


def rows(pick):
    places = np.array([[pick(range(-5, 5)) for _ in range(4)] for _ in range(pick(SMALL))]).T
    return lambda x: ops.gated_gelu(ops.index(x, places)), [(5, 2 * pick(CHANNELS))]


def laid_out(random, shape, layouts):
    x = random.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.25)
    match random.choice(layouts):
        case "columns":
            return np.asfortranarray(x)
        case "reversed":
            return x[..., ::-1]
        case "spaced":
            return x.repeat(2, -1)[..., ::2]
        case "broadcast":
            return np.lib.stride_tricks.as_strided(x, shape, (0, *x.strides[1:]))
    return x


def outcome(function, arrays, tracked, dy, backend):
    inputs = [Tensor(x) if wanted else x for x, wanted in zip(arrays, tracked, strict=True)]
    buffers = {x: np.full(x.shape, np.nan, np.float32) for x in inputs if isinstance(x, Tensor)}
    with backend.active():
        with Tape() as tape:
            y = function(*inputs)
        tape.backward({y: dy}, buffers)
    return [y.data, *buffers.values()]


@pytest.mark.parametrize(
    "draw",
    [
        convolution,
        convolution_with_few_winners,
        norm_and_relu,
        pooling,
        dense,
        shared,
        matmul,
        norm,
        attention,
        packed_attention,
        lstm,
        rows,
    ],
)
def test_fused_equals_plain(draw, monkeypatch):
    # So that these small cases are cut into parts.
    monkeypatch.setattr(thread_pool, "ELEMENTS_PER_THREAD", 1)
    random, done = np.random.default_rng(0), 0
    layouts = ["rows", "columns", "reversed", "spaced"]
    while done < ROUNDS:
        function, shapes = draw(lambda choices: choices[random.integers(len(choices))])
        arrays = [laid_out(random, shape, layouts) for shape in shapes]
        try:
            shape = function(*arrays).shape
        except UserError:
            continue
        tracked = random.permutation([True, *(random.random(len(arrays) - 1) < 0.7)])
        case = function, arrays, tracked, laid_out(random, shape, [*layouts, "broadcast"])
        done += 1
        found = outcome(*case, Backend(threads=3 if done % 2 else 1))
        for ours, plain in zip(found, outcome(*case, Backend(fused=False)), strict=True):
            tolerance = 5e-5 * max(1, np.abs(plain).max())
            np.testing.assert_allclose(
                ours, plain, 0, tolerance, equal_nan=False, err_msg=f"{function} {shapes}"
            )
