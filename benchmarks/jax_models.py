"""The four main workloads in JAX, as functions from the toolkit's named weights to the loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax


def as_jax(name: str, array: np.ndarray) -> jax.Array:
    """Weights are [..., in, out], as in Flax."""
    return jnp.array(array if name == "embedding" else np.moveaxis(array, 0, -1))


def _loss(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def mlp(p, x, labels):
    for k in range(sum(name.startswith("hidden") for name in p) // 2):
        x = jax.nn.relu(x @ p[f"hidden.{k}.weight"] + p[f"hidden.{k}.bias"])
    return _loss(x @ p["output.weight"] + p["output.bias"], labels)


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
        packed = (norm(f"{layer}.attention_norm", x) @ p[f"{layer}.attention.qkv.weight"]).reshape(
            batch, length, 6, 32
        )
        low, high = jnp.split(packed[:, :, :5], 2, -1)
        turned = jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)
        scores = turned[:, :, :4].reshape(batch, -1, 32) @ turned[:, :, 4].mT / 32**0.5
        mixed = jax.nn.softmax(jnp.where(seen, scores, -jnp.inf)) @ packed[:, :, 5]
        x = x + mixed.reshape(x.shape) @ p[f"{layer}.attention.output.weight"]
        gate, linear = jnp.split(
            norm(f"{layer}.feed_forward_norm", x) @ p[f"{layer}.gate.weight"], 2, -1
        )
        x = x + (jax.nn.gelu(gate) * linear) @ p[f"{layer}.down.weight"]
    return _loss(30 * jnp.tanh(norm("final_norm", x) @ table.T / 30), targets.ravel())


LOSSES = {"tiny": mlp, "mlp": mlp, "cnn": cnn, "lm": lm}
