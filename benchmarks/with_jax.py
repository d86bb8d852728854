"""JAX's turn: the whole step jitted with optax, buffers donated, waited for once a window.

With `--sync` it runs on the calling thread, and with `--alone` on one core as well. `--scan` puts
an epoch under `lax.scan`, and `--rbg` draws dropout's masks with XLA's own generator.
"""

import itertools
import os
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks import jax_models, workloads
from benchmarks.workloads import CHECK_STEPS, MAX_NORM, RATE, ROWS, WEIGHT_DECAY, Row


def optimizer_for(row: Row, params: dict):
    def matrices(tree):
        return {name: getattr(x, "ndim", 0) > 1 for name, x in tree.items()}

    def axes(tree):
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(), tree)

    def decayed(tree):  # As the toolkit does, this spares embeddings of columns.
        return {name: x and not name.startswith("embedding.") for name, x in matrices(tree).items()}

    transform = optax.adamw(RATE, weight_decay=WEIGHT_DECAY, mask=decayed, nesterov=row.muon)
    if row.muon:
        rest = optax.add_decayed_weights(WEIGHT_DECAY), optax.scale_by_learning_rate(RATE)
        muon = optax.contrib.scale_by_muon(weight_dimension_numbers=axes)
        groups = {"muon": optax.chain(muon, *rest), "": transform}
        labels = {k: "muon" * (x and "hidden" in k) for k, x in matrices(params).items()}
        transform = optax.multi_transform(groups, labels)
    return optax.chain(optax.clip_by_global_norm(MAX_NORM), transform)


def stepper(row: Row, folder: Path, dropout: float, length: int):
    """Make a function that takes `length` steps, and one that waits for them."""
    params = {
        name: jax_models.as_jax(name, x) for name, x in np.load(folder / "weights.npz").items()
    }
    data = np.load(folder / "data.npz")
    inputs, targets = jnp.array(data["inputs"]), jnp.array(data["targets"])
    batches, transform = workloads.batch_rows(data["rows"], len(inputs)), optimizer_for(row, params)
    loss_of = jax_models.LOSSES[row.model]
    if "embedding.edges" in data:
        loss_of = partial(loss_of, edges=data["embedding.edges"])

    def one(inputs, targets, carried, rows):
        params, state, key = carried
        key, own = jax.random.split(key) if dropout else (key, None)
        masks = {"dropout": dropout, "key": own} if dropout else {}
        loss, grads = jax.value_and_grad(loss_of)(params, inputs[rows], targets[rows], **masks)
        updates, state = transform.update(grads, state, params)
        return (optax.apply_updates(params, updates), state, key), loss

    def many(inputs, targets, carried, rows):
        return jax.lax.scan(partial(one, inputs, targets), carried, rows)

    advance = jax.jit(one if length == 1 else many, donate_argnums=2)
    key = jax.random.key(0, impl="unsafe_rbg" if "--rbg" in sys.argv else None) if dropout else None
    carried = params, transform.init(params), key

    def step():
        nonlocal carried
        rows = next(batches) if length == 1 else np.stack([*itertools.islice(batches, length)])
        carried, loss = advance(inputs, targets, carried, rows.astype(np.int32))
        return loss

    return step, lambda: jax.block_until_ready(carried)


def train(row: Row, folder: Path) -> None:
    jax_models.FACTORS = jnp.bfloat16 if row.bfloat16 else jnp.float32
    measured, data = (
        workloads.first_steps(stepper(row, folder, 0, 1)[0]),
        np.load(folder / "data.npz"),
    )
    # A scan takes an epoch, or as much of a slow one as keeps the benchmark short.
    epoch = len(data["targets"]) // data["rows"].shape[1]
    length = min(epoch, 2 * row.window) if "--scan" in sys.argv else 1
    step, wait = stepper(row, folder, row.dropout, length)
    seconds = workloads.seconds_a_step(step, max(1, row.window // length), wait) / length
    workloads.report(seconds=seconds, **measured)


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
    seconds = workloads.seconds_a_step(step, 5, lambda: jax.block_until_ready(params))
    workloads.report(seconds=seconds, check=[check])


if "--alone" in sys.argv:  # XLA sizes its pool by the affinity.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
jax.config.update("jax_cpu_enable_async_dispatch", not {"--sync", "--alone"} & {*sys.argv})
jax.config.update("jax_compilation_cache_dir", sys.argv[2] or None)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

match sys.argv[1:3]:
    case ["products", _]:
        a, multiply = jnp.ones([workloads.PRODUCT_SIDE] * 2), jax.jit(jnp.matmul)
        workloads.report(rate=workloads.product_rate(lambda: multiply(a, a).block_until_ready()))
    case [row, folder] if row in ROWS:
        train(ROWS[row], Path(folder))
    case [row, _]:
        update(row)
