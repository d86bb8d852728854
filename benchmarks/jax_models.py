"""The workloads in JAX, as functions from the toolkit's named weights to the loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

FACTORS = jnp.float32
"""The precision in which matrices are multiplied."""


def as_jax(name: str, array: np.ndarray) -> jax.Array:
    """Weights are [..., in, out], as in Flax."""
    is_kept = name.startswith("embedding") or (name == "output.weight" and array.ndim == 3)
    return jnp.array(array if is_kept else np.moveaxis(array, 0, -1))


def _dot(a, b):
    return (a.astype(FACTORS) @ b.astype(FACTORS)).astype(jnp.float32)


def _loss(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def mlp(p, x, labels, dropout=0.0, key=None):
    for k in range(sum(name.startswith("hidden") for name in p) // 2):
        x = jax.nn.relu(_dot(x, p[f"hidden.{k}.weight"]) + p[f"hidden.{k}.bias"])
        if dropout:
            kept = jax.random.bernoulli(jax.random.fold_in(key, k), 1 - dropout, x.shape)
            x = jnp.where(kept, x / (1 - dropout), 0)
    return _loss(_dot(x, p["output.weight"]) + p["output.bias"], labels)


def lstm(p, x, labels):
    def step(state, projected):
        i, f, g, o = jnp.split(projected + state[0] @ p["layers.0.weight_hh"], 4, -1)
        cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(cell), cell), None

    inputs = (
        x.swapaxes(0, 1) @ p["layers.0.weight_ih"] + p["layers.0.bias_ih"] + p["layers.0.bias_hh"]
    )
    zeros = jnp.zeros((len(x), len(p["layers.0.weight_hh"])))
    (last, _), _ = jax.lax.scan(step, (zeros, zeros), inputs)
    return _loss(last @ p["layers.2.weight"] + p["layers.2.bias"], labels)


def tabm(p, x, targets, edges):
    held, members = jnp.clip(x, edges[:, 0], edges[:, -1])[..., None], len(p["output.weight"])
    shares = jnp.clip((held - edges[:, :-1]) / np.where(np.diff(edges), np.diff(edges), 1), 0, 1)
    x = jnp.einsum("nfb,fbd->nfd", shares, p["embedding.rises"]) + held * p["embedding.slope"]
    x = (x + p["embedding.bias"]).reshape(len(x), 1, -1)
    for k in range(sum(name.endswith("in_scale") for name in p)):
        names = "in_scale", "out_scale", "bias"
        before, after, bias = (p[f"hidden.{k}.{name}"].reshape(members, -1) for name in names)
        z = (x * before).reshape(len(x) * members, -1) @ p[f"hidden.{k}.weight"]
        x = jax.nn.relu(z.reshape(len(x), members, -1) * after + bias)
    outputs = jnp.einsum("nkw,kow->nko", x, p["output.weight"])
    return jnp.mean((outputs + p["output.bias"].reshape(members, -1) - targets[:, None]) ** 2)


def cnn(p, x, labels):
    for k in range(2):
        x = jax.lax.conv_general_dilated(
            x, p[f"convs.{k}.weight"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        batch, height, width, channels = x.shape
        # On the CPU this is faster than reduce_window, whose gradient is select-and-scatter.
        x = x.reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4))
        x = jax.nn.relu(x + p[f"convs.{k}.bias"])
    return mlp(p, x.reshape(len(x), -1), labels)


def lm(p, tokens, targets):
    def norm(name, x):
        return (
            x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * (1 + p[f"{name}.weight"])
        )

    (batch, length), table = tokens.shape, p["embedding"]
    angles = np.arange(length)[:, None, None] / 10_000 ** (np.arange(16) / 16)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    seen = np.repeat(np.tri(length, dtype=bool), 4, axis=0)
    x = table[tokens.ravel()] * table.shape[1] ** 0.5
    for layer in (f"layers.{k}" for k in range(4)):
        packed = _dot(
            norm(f"{layer}.attention_norm", x), p[f"{layer}.attention.qkv.weight"]
        ).reshape(batch, length, 6, 32)
        low, high = jnp.split(packed[:, :, :5], 2, -1)
        turned = jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)
        scores = _dot(turned[:, :, :4].reshape(batch, -1, 32), turned[:, :, 4].mT) / 32**0.5
        mixed = _dot(jax.nn.softmax(jnp.where(seen, scores, -jnp.inf)), packed[:, :, 5])
        x = x + _dot(mixed.reshape(x.shape), p[f"{layer}.attention.output.weight"])
        gate, linear = jnp.split(
            _dot(norm(f"{layer}.feed_forward_norm", x), p[f"{layer}.gate.weight"]), 2, -1
        )
        x = x + _dot(jax.nn.gelu(gate) * linear, p[f"{layer}.down.weight"])
    return _loss(30 * jnp.tanh(_dot(norm("final_norm", x), table.T) / 30), targets.ravel())


LOSSES = {"tiny": mlp, "mlp": mlp, "cnn": cnn, "lm": lm, "lstm": lstm, "tabm": tabm}
