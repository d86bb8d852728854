"""Fifty updates on made-up gradients, by the toolkit and by optax."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from toolkit import optim, schedules
from toolkit.backend import trees

STEPS = 50
SHAPES = {"tall": (6, 4), "wide": (3, 5), "cube": (4, 2, 5), "zero": (4,), "idle": (3,), "one": ()}
MASK = {name: name in ("tall", "zero", "one") for name in SHAPES}
LABELS = {name: "a" if chosen else "b" for name, chosen in MASK.items()}
PEAKS = (0.03, 4.0)
# Each program runs for microseconds, so nearly all the time would go into optimising it.
QUICK_COMPILE = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


def problem(poisoned=()):
    """`zero` starts at 0, `idle` never has a gradient, and updates 0 and 20 have none at all."""
    rng = np.random.default_rng(0)
    params = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
    sizes = 10 ** rng.uniform(-2, 1, STEPS)
    sizes[[0, 20]] = 0
    grads = {
        name: np.stack([size * rng.normal(0.3, 1, shape) for size in sizes])
        for name, shape in SHAPES.items()
    }
    params["zero"][:] = grads["idle"][:] = 0
    for step in poisoned:
        grads["wide"][step, 1, 2] = np.nan if step % 2 else np.inf
    return params, grads


def our_schedule(peak):
    return schedules.cosine_decay(peak, 40, 0.1)


def their_schedule(peak):
    # On an int32 count optax's schedules compute in float32.
    return lambda count: optax.cosine_decay_schedule(peak, 40, 0.1)(jnp.int64(count))


def stacked(history):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *history)


def made_up_loss(grad):
    return grad["tall"].mean() + 0.2


def run_ours(tx, params, grads):
    state, history = tx.init(params), []
    for step in range(STEPS):
        grad = {k: g[step, ...] for k, g in grads.items()}
        updates, state = tx.update(grad, state, params, value=made_up_loss(grad))
        params = optim.apply_updates(params, updates)
        history.append({"update": updates, "param": params, "eval": tx.eval_params(state, params)})
    return stacked(history)


def optax_runner(make, evaluate=lambda state, params: params):
    """All 50 steps as one program, which serves every peak rate."""

    @partial(jax.jit, compiler_options=QUICK_COMPILE)
    def run(peak, params, grads):
        tx = optax.with_extra_args_support(make(their_schedule(peak)))

        def step(carry, grad):
            updates, state = tx.update(grad, carry[1], carry[0], value=made_up_loss(grad))
            new = optax.apply_updates(carry[0], updates)
            return (new, state), {"update": updates, "param": new, "eval": evaluate(state, new)}

        return jax.lax.scan(step, (params, tx.init(params)), grads)[1]

    return run


def assert_same(ours, theirs, tolerance=1e-10):
    """Each element at each step, relative to the largest element of its tensor so far."""
    ours = trees.flatten(ours)
    for name, expected in trees.flatten(theirs).items():
        expected = np.asarray(expected).reshape(STEPS, -1)
        actual = ours[name].reshape(STEPS, -1)
        assert actual.dtype == expected.dtype == np.float64
        size = np.maximum.accumulate(np.nan_to_num(abs(expected), posinf=0).max(1))[:, None]
        size = np.maximum(size, 1e-4)
        np.testing.assert_allclose(actual / size, expected / size, 0, tolerance, err_msg=name)
