"""The 24 trials of `benchmarks.sweeps` in JAX: `vmap` over trials, `scan` over steps, no tracking.

Each trial validates after every epoch, and its best weights are scored on the test rows. Epochs
leave out their short last batch, and compiled code is cached on disk, both of which favour JAX.
"""

import importlib.util
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

RATES, SEEDS, EPOCHS, BATCH = (1e-3, 3e-3, 1e-2, 3e-2), range(3), 30, 64
SIZES = (64, 128), (128, 128), (128, 10)
OPTIMIZERS = partial(optax.sgd, momentum=0.9), partial(optax.adamw, weight_decay=0.01)


def digits():
    """Read scikit-learn's file without importing scikit-learn, as the toolkit does."""
    home = Path(importlib.util.find_spec("sklearn").origin).parent
    rows = np.loadtxt(home / "datasets/data/digits.csv.gz", "f", delimiter=",")
    rows = np.random.default_rng(0).permutation(rows)
    x, y = (rows[:, :-1] - rows[540:, :-1].mean()) / rows[540:, :-1].std(), rows[:, -1].astype("i")
    return [(x[part], y[part]) for part in (slice(540, None), slice(270), slice(270, 540))]


def logits(params, x):
    for weight, bias in params[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ params[-1][0] + params[-1][1]


def loss(params, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(logits(params, x), y).mean()


def accuracy(params, x, y):
    return (logits(params, x).argmax(1) == y).mean()


def trial(optimizer, splits, rate, params, orders):
    (x, y), val, test = splits
    transform = optimizer(optax.cosine_decay_schedule(rate, orders.size // BATCH))

    def step(carried, rows):
        params, state = carried
        value, grads = jax.value_and_grad(loss)(params, x[rows], y[rows])
        updates, state = transform.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), value

    def epoch(carried, order):
        (now, losses), (best, kept) = jax.lax.scan(step, carried[0], order), carried[1]
        score = accuracy(now[0], *val)
        kept = jax.tree.map(partial(jnp.where, score > best), now[0], kept)
        return (now, (jnp.maximum(score, best), kept)), (losses.mean(), score)

    start = (params, transform.init(params)), (jnp.float32(-1), params)
    (_, (_, kept)), curves = jax.lax.scan(epoch, start, orders)
    return accuracy(kept, *test), curves


def drawn(seed, examples):
    """A trial's first weights, and the rows of each of its steps."""
    random = np.random.default_rng(seed)
    params = [
        [random.uniform(-(a**-0.5), a**-0.5, shape).astype("f") for shape in ((a, b), b)]
        for a, b in SIZES
    ]
    orders = [random.permutation(examples)[: examples // BATCH * BATCH] for _ in range(EPOCHS)]
    return params, np.reshape(orders, (EPOCHS, -1, BATCH)).astype("i")


if __name__ == "__main__":
    jax.config.update("jax_compilation_cache_dir", "jax-cache")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    splits = digits()
    trials = [(np.float32(x), *drawn(seed, len(splits[0][0]))) for x in RATES for seed in SEEDS]
    stacked = jax.tree.map(lambda *each: np.stack(each), *trials)
    runs = [
        jax.jit(jax.vmap(partial(trial, each), (None, 0, 0, 0)))(splits, *stacked)
        for each in OPTIMIZERS
    ]
    assert min(float(scores.max()) for scores, _ in runs) > 0.95
