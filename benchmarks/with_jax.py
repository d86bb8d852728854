"""JAX's turn: the whole step jitted with optax, buffers donated, waited for once a window."""

import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks import workloads
from benchmarks.workloads import CHECK_STEPS, MAX_NORM, RATE, WEIGHT_DECAY, WINDOW


def train(folder: Path) -> None:
    # Weights are [in, out], as in Flax.
    params = [jnp.array(x.T) for x in np.load(folder / "weights.npz").values()]
    data = np.load(folder / "data.npz")
    inputs, targets = jnp.array(data["inputs"]), jnp.array(data["targets"])
    batches = workloads.batch_rows(data["rows"], len(inputs))
    adamw = optax.adamw(RATE, weight_decay=WEIGHT_DECAY, mask=[x.ndim > 1 for x in params])
    transform = optax.chain(optax.clip_by_global_norm(MAX_NORM), adamw)

    def loss_of(params, x, labels):
        for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
            x = jax.nn.relu(x @ weight + bias)
        logits = x @ params[-2] + params[-1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @partial(jax.jit, donate_argnums=(0, 1))
    def advance(params, state, inputs, targets, rows):
        loss, grads = jax.value_and_grad(loss_of)(params, inputs[rows], targets[rows])
        updates, state = transform.update(grads, state, params)
        return optax.apply_updates(params, updates), state, loss

    state = transform.init(params)

    def step():
        nonlocal params, state
        params, state, loss = advance(
            params, state, inputs, targets, next(batches).astype(np.int32)
        )
        return loss

    check = float([step() for _ in range(CHECK_STEPS)][-1])
    workloads.report(
        workloads.seconds_a_step(step, WINDOW, lambda: jax.block_until_ready(params)), check
    )


def update(row: str) -> None:
    first, gradients = workloads.optimizer_problem()
    decay = {"weight_decay": WEIGHT_DECAY} if row in ("adamw", "lamb") else {}
    transform = getattr(optax, row)(RATE, **decay)
    if row == "adamw":
        transform = optax.chain(optax.clip_by_global_norm(MAX_NORM), transform)

    @partial(jax.jit, donate_argnums=(0, 1))
    def advance(params, state, grads):
        updates, state = transform.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    def start(dtype):
        params, grads = jax.tree.map(lambda x: jnp.array(x, dtype), (first, gradients))
        return params, transform.init(params), grads

    def step():
        nonlocal params, state
        params, state = advance(params, state, grads)

    # In float32 optax's RAdam loses three digits in its rectifier, so the check is in float64.
    with jax.enable_x64():
        params, state, grads = start(jnp.float64)
        for _ in range(CHECK_STEPS):
            step()
        check = workloads.distance(params, first)
    params, state, grads = start(jnp.float32)
    workloads.report(
        workloads.seconds_a_step(step, 5, lambda: jax.block_until_ready(params)), check
    )


if sys.argv[1] in workloads.TRAINING:
    train(Path(sys.argv[2]))
else:
    update(sys.argv[1])
