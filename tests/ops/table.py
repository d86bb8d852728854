"""One row for each op and variant. Every op test, the peer suite's too, is driven from here."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from toolkit import losses, nn, ops, value_and_grad


@dataclass(frozen=True)
class Row:
    """`oracle` gets the torch module and then the inputs. `bad` are shapes that must be refused."""

    name: str
    call: Callable
    shapes: list
    oracle: Callable | None
    bad: list | None = None
    positive: bool = False
    scaled: bool = False
    """Whether the draws are scaled by 2^0 to 2^9."""
    atol: float = 1e-13
    rtol: float = 1e-13

    def inputs(self, draw=0, dtype=np.float64):
        random = np.random.default_rng([zlib.crc32(self.name.encode()), draw])
        arrays = [
            random.standard_normal(shape) * (2.0**draw if self.scaled else 1)
            for shape in self.shapes
        ]
        return [np.array(abs(x) + 0.5 if self.positive else x, dtype) for x in arrays]

    def probe(self, inputs, draw=0):
        """The δ of f = Σ δ·op(x)."""
        result = np.asarray(self.call(*inputs))
        return np.random.default_rng(draw).standard_normal(result.shape).astype(result.dtype)

    def gradients(self, inputs, probe):
        return value_and_grad(lambda xs: ops.sum(self.call(*xs) * probe))(inputs)[1]


def functional(torch):
    return torch.nn.functional


def same(name, shapes, **options):
    """An op that PyTorch has under the same name."""
    return Row(name, getattr(ops, name), shapes, lambda t, *xs: getattr(t, name)(*xs), **options)


def dense(activation, oracle):
    return Row(
        f"dense-{activation}",
        lambda x, w, b: ops.dense(x, w, b, activation),
        [(2, 3, 4), (5, 4), (5,)],
        lambda t, x, w, b: oracle(t)(functional(t).linear(x, w, b)),
        bad=[(2, 4), (5, 4), (4,)],
    )


ACTIVATIONS = {
    "relu": lambda t: t.relu,
    "leaky_relu": lambda t: functional(t).leaky_relu,
    "gelu": lambda t: lambda x: functional(t).gelu(x, approximate="tanh"),
    "silu": lambda t: functional(t).silu,
    "tanh": lambda t: t.tanh,
    "sigmoid": lambda t: t.sigmoid,
}
MASK = np.array([[True, False, True, False], [False, False, True, True], [True, True, True, False]])
LABELS = np.array([[0, 3, -100], [2, 2, 1]])
PRODUCT = {"scaled": True, "atol": 1e-10, "rtol": 1e-11}
CLASH = [(3, 4), (3,)]


def ctc(x):
    return losses.ctc(x, np.array([[1, 1, 2], [2, 0, 0]]), [6, 4], [3, 1], reduction="none")


def dropped(t, x):
    kept = ops.dropout(np.ones(x.shape), 0.25, 7, 2) != 0
    return x * t.tensor(kept) / 0.75


def channels_first(function):
    """PyTorch's function on arrays whose channels come last."""
    return lambda t, *xs: function(
        functional(t), *(x.movedim(-1, 1) if x.ndim > 1 else x for x in xs)
    ).movedim(1, -1)


def conv(name, shapes, bad=None, **options):
    kind = f"conv{len(shapes[0]) - 2}d"
    oracle = channels_first(lambda f, *xs: getattr(f, kind)(*xs, **options))
    return Row(
        f"{kind}-{name}",
        lambda *xs: getattr(ops, kind)(*xs, **options),
        shapes,
        oracle,
        bad,
        **PRODUCT,
    )


def pool(kind, shape, *options):
    oracle = channels_first(lambda f, x: getattr(f, kind)(x, *options))
    return Row(
        f"{kind}{options}", lambda x: getattr(ops, kind)(x, *options), [shape], oracle, [shape[1:]]
    )


def causal_mask(t, queries, keys):
    return t.ones(queries, keys, dtype=t.bool).tril(keys - queries)


def attention(name, queries, groups, causal):
    def oracle(t, *xs):
        mask = causal_mask(t, queries, 4) if causal else None
        heads_first = (x.transpose(1, 2) for x in xs)
        return (
            functional(t)
            .scaled_dot_product_attention(*heads_first, mask, enable_gqa=True)
            .transpose(1, 2)
        )

    shapes = [(2, queries, 4, 3), (2, 4, groups, 3), (2, 4, groups, 2)]
    bad = [(2, 4, 4, 3), (2, 4, 3, 3), (2, 4, 3, 3)]
    return Row(
        f"attention-{name}", lambda *xs: ops.attention(*xs, causal=causal), shapes, oracle, bad
    )


def rotated(t, x):
    """Rope, as multiplication of complex numbers."""
    rates = 10_000 ** (-t.arange(3, dtype=t.float64) / 3)
    angles = t.arange(5, 5 + x.shape[1])[:, None, None] * rates
    turned = t.complex(x[..., :3], x[..., 3:]) * t.exp(1j * angles)
    return t.cat([turned.real, turned.imag], -1)


def recurrent(name, gates, states):
    """A layer as a function of its input, its first state and its parameters."""

    def ours(x, *arrays):
        layer = getattr(nn, name)(3, 2)
        layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh = arrays[states:]
        outputs, last = layer(x, arrays[:2] if states == 2 else arrays[0])
        return ops.concatenate([ops.flatten(outputs), *(last if states == 2 else [last])], 1)

    def oracle(t, x, *arrays):
        layer = getattr(t.nn, name)(3, 2, batch_first=True, dtype=t.float64)
        weights = dict(zip(dict(layer.named_parameters()), arrays[states:], strict=True))
        first = tuple(each[None] for each in arrays[:states])
        outputs, last = t.func.functional_call(
            layer, weights, (x, first if states == 2 else first[0])
        )
        return t.cat(
            [outputs.flatten(1), *(each[0] for each in (last if states == 2 else [last]))], 1
        )

    weights = [(2 * gates, 3), (2 * gates, 2), (2 * gates,), (2 * gates,)]
    return Row(
        name,
        ours,
        [(2, 4, 3), *[(2, 2)] * states, *weights],
        oracle,
        [(2, 4, 3), *[(3, 2)] * states, *weights],
    )


def running_batch_norm(x, w, b):
    mean, variance = (ops.constant_like(each, x) for each in RUNNING)
    return ops.batch_norm(x, mean, variance, w, b)


RUNNING = [0.5, -1, 2], [0.25, 4, 1]
TOKENS = np.array([[2, 0, 2], [2, 3, 0]])
AFFINE = {"shapes": [(3, 5, 4), (4,), (4,)], "bad": [(3, 4, 5), (4,), (4,)], "scaled": True}

# fmt: off
ROWS = [
    *(same(name, [(3, 1, 4), (2, 4)], bad=CLASH) for name in ("add", "subtract", "multiply", "maximum", "minimum")),
    same("divide", [(3, 4), (3, 1)], positive=True, bad=CLASH),
    *(same(name, [(3, 4)]) for name in ("negative", "square", "exp", "sin", "cos", "abs")),
    *(same(name, [(3, 4)], positive=True) for name in ("sqrt", "log", "log1p")),
    Row("power", ops.power, [(3, 4), (4,)], lambda t, a, b: a**b, CLASH, positive=True),
    Row("numbers", lambda x: (2 - x) * 3 / 4 + 1 / (x**2 + 1), [(3, 4)], lambda t, x: (2 - x) * 3 / 4 + 1 / (x**2 + 1)),
    Row("constant_like", lambda x: x * ops.constant_like([1, 2, 4, 8], x), [(3, 4)], lambda t, x: x * t.tensor([1, 2, 4, 8]), [(3,)]),
    Row("where", lambda a, b: ops.where(MASK, a, b), [(3, 4), (4,)], lambda t, a, b: t.where(t.tensor(MASK), a, b), CLASH),
    Row("clip", lambda x: ops.clip(x, -0.5, 0.7), [(3, 4)], lambda t, x: x.clamp(-0.5, 0.7)),
    same("sum", [(3, 4)]),
    same("mean", [(3, 4)]),
    Row("sum-axes", lambda x: ops.sum(x, (0, -1)), [(2, 3, 4)], lambda t, x: x.sum((0, -1)), [(2,)]),
    Row("mean-kept", lambda x: ops.mean(x, 1, True), [(2, 3, 4)], lambda t, x: x.mean(1, True), [(2,)]),
    Row("var", lambda x: ops.var(x, 1, ddof=1), [(2, 3, 4)], lambda t, x: x.var(1), [(2,)]),
    Row("max", lambda x: ops.max(x, 1), [(2, 3, 4)], lambda t, x: x.amax(1), [(2,)]),
    same("min", [(3, 4)]),
    Row("reshape", lambda x: ops.reshape(x, (4, -1)), [(2, 3, 4)], lambda t, x: x.reshape(4, -1), [(3,)]),
    Row("flatten", ops.flatten, [(2, 3, 4)], lambda t, x: x.flatten(1)),
    Row("squeeze", lambda x: ops.squeeze(x, 1), [(2, 1, 4)], lambda t, x: x.squeeze(1), [(2, 3)]),
    Row("transpose", lambda x: ops.transpose(x, (1, -1, 0)), [(2, 3, 4)], lambda t, x: x.permute(1, 2, 0), [(2, 3)]),
    Row("swapaxes", lambda x: ops.swapaxes(x, 0, 2), [(2, 3, 4)], lambda t, x: x.swapaxes(0, 2), [(2, 3)]),
    Row("broadcast_to", lambda x: ops.broadcast_to(x, (2, 3, 4)), [(3, 1)], lambda t, x: x.expand(2, 3, 4), [(2,)]),
    Row("slice", lambda x: x[1:, None, ::2], [(3, 4)], lambda t, x: x[1:, None, ::2]),
    Row("index-repeated", lambda x: ops.index(x, np.array([2, 0, 2])), [(3, 4)], lambda t, x: x[[2, 0, 2]]),
    Row("index-mask", lambda x: ops.index(x, MASK), [(3, 4)], lambda t, x: x[t.tensor(MASK)]),
    Row("concatenate", lambda *xs: ops.concatenate(xs, -1), [(3, 2), (3, 4)], lambda t, *xs: t.cat(xs, -1), [(3, 2), (2, 2)]),
    Row("stack", lambda *xs: ops.stack(xs, 1), [(3, 2), (3, 2)], lambda t, *xs: t.stack(xs, 1), CLASH),
    Row("split", lambda x: ops.multiply(*ops.split(x, 2, -1)), [(3, 4)], lambda t, x: t.mul(*x.chunk(2, -1)), [(3, 5)]),
    same("matmul", [(3, 4), (4, 5)], bad=[(3, 4), (5, 4)], **PRODUCT),
    Row("matmul-heads", ops.matmul, [(2, 3, 2, 4), (3, 4, 2)], lambda t, a, b: a @ b, **PRODUCT),
    Row("matmul-vector-left", ops.matmul, [(4,), (2, 4, 3)], lambda t, a, b: a @ b, **PRODUCT),
    Row("matmul-vector-right", ops.matmul, [(2, 3, 4), (4,)], lambda t, a, b: a @ b, **PRODUCT),
    Row("matmul-vectors", ops.matmul, [(4,), (4,)], lambda t, a, b: a @ b, **PRODUCT),
    Row("dense", ops.dense, [(3, 4), (5, 4)], lambda t, x, w: x @ w.T, [(3, 5), (5, 4)], **PRODUCT),
    *(dense(name, oracle) for name, oracle in ACTIVATIONS.items()),
    *(Row(name, getattr(ops, name), [(3, 5)], lambda t, x, of=of: of(t)(x), scaled=True) for name, of in ACTIVATIONS.items()),
    Row("leaky_relu-negative", lambda x: ops.leaky_relu(x, -0.3), [(3, 5)], lambda t, x: functional(t).leaky_relu(x, -0.3)),
    Row("softmax", ops.softmax, [(2, 3, 5)], lambda t, x: x.softmax(-1), scaled=True),
    Row("log_softmax", lambda x: ops.log_softmax(x, 1), [(2, 3, 5)], lambda t, x: x.log_softmax(1), [(3,)], scaled=True),
    Row("dropout", lambda x: ops.dropout(x, 0.25, 7, 2), [(3, 5)], dropped),
    Row("soft_cap", ops.soft_cap, [(3, 5)], lambda t, x: 30 * t.tanh(x / 30), scaled=True),
    Row("causal_softmax", ops.causal_softmax, [(2, 3, 5)], lambda t, x: x.masked_fill(~causal_mask(t, 3, 5), -np.inf).softmax(-1), [(5, 3)], scaled=True),
    Row("gated_gelu", ops.gated_gelu, [(2, 3, 6)], lambda t, u: ACTIVATIONS["gelu"](t)(u[..., :3]) * u[..., 3:], [(2, 5)]),
    Row("rope", lambda x: ops.rope(x, 5), [(2, 4, 2, 6)], rotated, [(2, 4, 2, 5)]),
    Row("embedding", lambda w: ops.embedding(TOKENS, w), [(5, 3)], lambda t, w: functional(t).embedding(t.tensor(TOKENS), w), [(5,)]),
    attention("multi-query", 4, 1, True),
    attention("grouped-with-a-past", 2, 2, True),
    attention("full-not-causal", 3, 4, False),
    Row("rms_norm", ops.rms_norm, [(2, 3, 5), (5,)], lambda t, x, w: functional(t).rms_norm(x, (5,), w, 1e-6), [(5, 3), (5,)], scaled=True),
    Row("layer_norm", ops.layer_norm, oracle=lambda t, x, w, b: functional(t).layer_norm(x, (4,), w, b), **AFFINE),
    Row("layer_norm-bare", ops.layer_norm, [(3, 5)], lambda t, x: functional(t).layer_norm(x, (5,)), scaled=True),
    Row("group_norm", lambda x, w, b: ops.group_norm(x, 2, w, b), oracle=channels_first(lambda f, x, w, b: f.group_norm(x, 2, w, b)), **AFFINE),
    Row("batch_norm", lambda x, w, b: ops.batch_norm(x, None, None, w, b), oracle=channels_first(lambda f, x, w, b: f.batch_norm(x, None, None, w, b, True)), **AFFINE),
    Row("batch_norm-running", running_batch_norm, [(4, 3), (3,), (3,)], lambda t, x, w, b: functional(t).batch_norm(x, *t.tensor(RUNNING, dtype=x.dtype), w, b), [(4, 2), (2,), (2,)]),
    conv("plain", [(2, 5, 2), (3, 2, 2)], [(2, 5, 3), (3, 2, 2)]),
    conv("options", [(1, 9, 4), (2, 3, 2), (2,)], [(1, 9, 4), (2, 3, 2), (3,)], stride=2, padding=3, dilation=2, groups=2),
    conv("same", [(2, 4, 3, 2), (2, 3, 2, 2), (2,)], [(4, 3, 2), (2, 3, 2, 2), (2,)], padding="same"),
    conv("options", [(1, 6, 5, 2), (3, 2, 3, 2)], [(1, 1, 5, 2), (3, 4, 3, 2)], stride=(2, 3), padding=(1, 2), dilation=(2, 1)),
    conv("depthwise", [(1, 4, 4, 3), (6, 2, 2, 1), (6,)], [(1, 4, 4, 3), (5, 2, 2, 1), (5,)], groups=3),
    Row("conv2d-relu", lambda x, w, b: ops.conv2d(x, w, b, activation="relu"), [(1, 4, 4, 1), (2, 2, 2, 1), (2,)], channels_first(lambda f, *xs: f.conv2d(*xs).relu())),
    *(pool(f"{kind}_pool1d", (2, 7, 2), 3, 2, 1) for kind in ("max", "avg")),
    *(pool(f"{kind}_pool2d", (2, 5, 4, 2), *options) for kind in ("max", "avg") for options in [(2,), ((3, 2), (2, 1), 1)]),
    Row("global_avg_pool", ops.global_avg_pool, [(2, 3, 2, 4)], lambda t, x: x.mean((1, 2)), [(2, 3)]),
    Row("global_max_pool", ops.global_max_pool, [(2, 3, 4)], lambda t, x: x.amax(1), [(2, 3)]),
    recurrent("GRU", 3, 1),
    recurrent("LSTM", 4, 2),
    # The peer suite compares losses with PyTorch over all their options, in tests of their own.
    Row("huber", losses.huber, [(3, 4), (3, 4)], None, CLASH),
    Row("bce", lambda x: losses.bce(x, MASK), [(3, 4)], None, [(3,)], scaled=True),
    Row("bce-probs", lambda x: losses.bce(x / 8, MASK, inputs="probs"), [(3, 4)], None, positive=True),
    Row("cross_entropy", lambda x: losses.cross_entropy(x, LABELS), [(2, 3, 4)], None, [(3, 4)], scaled=True),
    Row("cross_entropy-sum", lambda x: losses.cross_entropy(x, LABELS, reduction="sum"), [(2, 3, 4)], None),
    Row("nll-probs", lambda x: losses.nll(x, LABELS, inputs="probs"), [(2, 3, 4)], None, positive=True, scaled=True),
    Row("ctc", ctc, [(2, 6, 3)], None, [(2, 3)]),
]
# fmt: on
