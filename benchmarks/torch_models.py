"""The workloads in PyTorch, as functions from the toolkit's named weights to the loss."""

import functools

import torch
from torch.nn import functional as f


def as_torch(array) -> torch.Tensor:
    """Channels move to the second axis, and stay last in memory."""
    tensor = torch.tensor(array)
    return tensor.movedim(-1, 1) if tensor.ndim == 4 else tensor


def _layers(p: dict, prefix: str) -> list[tuple]:
    count = sum(name.startswith(prefix) and name.endswith(".weight") for name in p)
    return [(p[f"{prefix}.{k}.weight"], p[f"{prefix}.{k}.bias"]) for k in range(count)]


def mlp_logits(p, x, dropout=0.0):
    for weight, bias in _layers(p, "hidden"):
        x = f.linear(x, weight, bias).relu_()
        x = f.dropout(x, dropout) if dropout else x
    return f.linear(x, p["output.weight"], p["output.bias"])


def mlp(p, x, labels, dropout=0.0):
    return f.cross_entropy(mlp_logits(p, x, dropout), labels)


def cnn_logits(p, x):
    x = x.movedim(-1, 1)
    for weight, bias in _layers(p, "convs"):
        # Pooling first gives the same, and leaves the ReLU a quarter of the work.
        x = f.max_pool2d(f.conv2d(x, weight, bias, padding=1), 2).relu()
    return mlp_logits(p, x.movedim(1, -1).flatten(1))


def cnn(p, x, labels):
    return f.cross_entropy(cnn_logits(p, x), labels)


@functools.cache
def _running(name: str, channels: int):
    return torch.zeros(channels), torch.ones(channels)


def resnet(p, x, labels, running=_running):
    def normed(name, x, stride=1):
        weight = p[f"{name}.conv.weight"]
        # The toolkit's "same" puts the zeros of a 3×3 kernel on both sides, as this does.
        x = f.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        return f.batch_norm(
            x, *running(name, len(weight)), p[f"{name}.norm.weight"], p[f"{name}.norm.bias"], True
        )

    x = normed("stem", x.movedim(-1, 1)).relu_()
    for k in range(3):
        change = normed(f"blocks.{k}.second", normed(f"blocks.{k}.first", x, 2 if k else 1).relu_())
        x = change.add_(normed(f"blocks.{k}.shortcut", x, 2) if k else x).relu_()
    return f.cross_entropy(mlp_logits(p, f.adaptive_avg_pool2d(x, 1).flatten(1)), labels)


def lstm(p, x, labels):
    weights = [p[f"layers.0.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    start = [torch.zeros(1, len(x), weights[1].shape[1])] * 2
    last = torch.lstm(x, start, weights, True, 1, 0.0, True, False, True)[1][0]
    return f.cross_entropy(f.linear(last, p["layers.2.weight"], p["layers.2.bias"]), labels)


def ctc_logits(p, x):
    *convs, output = _layers(p, "layers")
    x = x.movedim(-1, 1)[:, :, None]
    for (weight, bias), stride in zip(convs, (1, 2, 1), strict=True):
        weight = weight.movedim(-1, 1)[:, :, None]
        x = f.conv2d(x, weight, bias, (1, stride), (0, weight.shape[-1] // 2)).relu_()
    return f.linear(x[:, :, 0].movedim(1, -1), *output)


def ctc(p, x, targets):
    logs = ctc_logits(p, x).log_softmax(-1).transpose(0, 1)
    return f.ctc_loss(
        logs, targets.clamp(0), torch.full((len(x),), len(logs)), (targets > 0).sum(1)
    )


def tabm(p, x, targets, edges, widths):
    """TabM on numbers, without dropout. `edges` and `widths` are those of each column's bins."""
    held, members = x.clamp(edges[:, 0], edges[:, -1])[..., None], len(p["output.weight"])
    shares = ((held - edges[:, :-1]) / widths).clamp(0, 1)
    lines = torch.addcmul(p["embedding.bias"], held, p["embedding.slope"])
    x = (torch.einsum("nfb,fbd->nfd", shares, p["embedding.rises"]) + lines).flatten(1)[:, None]
    for k, (weight, bias) in enumerate(_layers(p, "hidden")):
        before, after = (p[f"hidden.{k}.{side}_scale"].view(members, -1) for side in ("in", "out"))
        x = torch.addcmul(bias.view(members, -1), f.linear(x * before, weight), after).relu_()
    outputs = torch.einsum("nkw,kow->nko", x, p["output.weight"])
    outputs = outputs + p["output.bias"].view(members, -1)
    return f.mse_loss(outputs, targets[:, None].expand_as(outputs))


def turns(length: int, head_size: int) -> torch.Tensor:
    """Rope's cosines and sines."""
    half = head_size // 2
    angles = torch.arange(float(length))[:, None, None] / 10_000 ** (torch.arange(half) / half)
    return torch.stack([angles.cos(), angles.sin()])


_TURNS = turns(512, 32)


def attend(query, key, value):
    return f.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


def lm(p, tokens, targets, heads=4, turns=_TURNS, attend=attend):
    def norm(name, x):
        return f.rms_norm(x, x.shape[-1:], 1 + p[f"{name}.weight"], 1e-6)

    (batch, length), table = tokens.shape, p["embedding"]
    x, (cos, sin) = f.embedding(tokens, table) * table.shape[1] ** 0.5, turns[:, :length]
    for layer in (f"layers.{k}" for k in range(sum("qkv" in name for name in p))):
        packed = f.linear(norm(f"{layer}.attention_norm", x), p[f"{layer}.attention.qkv.weight"])
        turned, value = packed.view(batch, length, heads + 2, -1).split([heads + 1, 1], 2)
        low, high = turned.chunk(2, -1)
        query, key = torch.cat([low * cos - high * sin, high * cos + low * sin], -1).split(
            [heads, 1], 2
        )
        mixed = attend(*(each.transpose(1, 2) for each in (query, key, value)))
        x = x + f.linear(mixed.transpose(1, 2).flatten(2), p[f"{layer}.attention.output.weight"])
        gate, linear = f.linear(
            norm(f"{layer}.feed_forward_norm", x), p[f"{layer}.gate.weight"]
        ).chunk(2, -1)
        x = x + f.linear(f.gelu(gate, approximate="tanh") * linear, p[f"{layer}.down.weight"])
    logits = 30 * torch.tanh(f.linear(norm("final_norm", x), table) / 30)
    return f.cross_entropy(logits.flatten(0, 1), targets.flatten())


LOSSES = {
    "tiny": mlp,
    "mlp": mlp,
    "cnn": cnn,
    "lm": lm,
    "resnet": resnet,
    "lstm": lstm,
    "long_lm": lm,
    "ctc": ctc,
    "tabm": tabm,
}
