"""The optimizers and the made-up training runs that the tests of this folder share."""

import re
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

from toolkit import optim, schedules
from toolkit.backend import Backend, FlatBuffer, trees
from toolkit.backend.cpu import update
from toolkit.optim import optimizers
from toolkit.optim.in_place import Batch, Optimizer

SHAPES = {"layer.weight": (6, 4), "layer.bias": (4,), "kernel": (3, 2, 5), "gain": ()}
RATE = schedules.cosine_decay(0.05, 10, 0.1)
OPTIONS = {
    "sgd": {"momentum": 0.9},
    "rmsprop": {"momentum": 0.5, "centered": True},
    "adafactor": {"min_dim_size_to_factor": 3},
    "soap": {"precondition_frequency": 3, "max_precondition_dim": 4},
    "shampoo": {"precondition_frequency": 3, "max_precondition_dim": 4},
    "lbfgs": {"memory_size": 3},
    "prodigy": {"estim_lr0": 0.1, "weight_decay": 0.1},
}
OPTIMIZERS = optimizers.__all__


def preset(name, rate=RATE):
    if name == "polyak_sgd":
        return optim.polyak_sgd(scaling=rate)
    return getattr(optim, name)(rate, **OPTIONS.get(name, {}))


def draw(seed, dtype="float64", shapes=SHAPES):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}


def updates_of(tx, grads, param=1.0):
    """The updates of one number, for each gradient in turn."""
    params, seen = np.array(param), []
    state = tx.init(params)
    for grad in grads:
        change, state = tx.update(np.array(float(grad)), state, params)
        params = optim.apply_updates(params, change)
        seen.append(float(change))
    return seen


def bound(tx, dtype="float64", shapes=SHAPES, **backend):
    params = FlatBuffer(shapes, dtype)
    params.assign(draw(1000, dtype, shapes))
    backend = Backend(dtype=dtype, **backend)
    optimizer = Optimizer(tx, params, params.zeros_like(), backend)
    # The worker threads live only while their backend is active.
    optimizer.workers = backend.active if backend.threads > 1 else nullcontext
    return optimizer


def train(optimizer, steps):
    shapes = {name: view.shape for name, view in optimizer.grads.views.items()}
    with optimizer.workers():
        for step in steps:
            optimizer.grads.assign(draw(step, shapes=shapes))
            optimizer.grads.flat[:] *= step != 2
            optimizer.step(batch_of(optimizer))
    return optimizer


LOSS = 0.7


def batch_of(optimizer):
    """A made-up batch, on which a further gradient is the sine of the parameters."""

    def backward():
        for name, view in optimizer.grads.views.items():
            view[...] = np.sin(optimizer.params.views[name])

    return Batch(LOSS, backward)


# The same batch, for `update`.
BATCH = {"value": LOSS, "grad_fn": lambda params: {k: np.sin(x) for k, x in params.items()}}


def snapshot(optimizer):
    """Weights, state, metrics and averaged weights, as arrays by name."""
    tx, state, params = optimizer.transform, optimizer.state, optimizer.params.views
    parts = {"param": params, "metric": tx.metrics(state), "eval": tx.eval_params(state, params)}
    return optim.save_state(parts | {"state": state})


def bits(tree):
    return {name: np.asarray(leaf).tobytes() for name, leaf in trees.flatten(tree).items()}


def assert_fused_equals_plain(tx, dtype="float64", shapes=SHAPES, threads=1):
    fused = snapshot(train(bound(tx, dtype, shapes, threads=threads), range(8)))
    plain = snapshot(train(bound(tx, dtype, shapes, fused=False), range(8)))
    assert fused.keys() == plain.keys()
    tolerance = 1e-10 if dtype == "float64" else 5e-5
    for name, expected in plain.items():
        np.testing.assert_allclose(
            fused[name], expected, tolerance, tolerance, False, name, strict=True
        )


@contextmanager
def interpreted():
    """Run generated kernels as plain Python. It tests the trace and the plan without compiling."""

    def generated(source, name, dtype):
        scope = {"np": np, "exp": np.exp, "tanh": np.tanh, "accumulate": np.add}
        scope |= {"real": np.dtype(dtype).type, "TINY": np.finfo(dtype).tiny}
        scope |= {"on_separate_arrays": lambda loop: loop, "portion": lambda count, *_: (0, count)}
        exec(source, scope)
        return SimpleNamespace(prepared=lambda parts, *given: partial(scope[name], *given, 0, 1))

    with mock.patch.object(update, "generated", generated):
        yield


def kinds_of_work(program):
    """Spell what a compiled update does: n for numbers, L for a loop, and c for a call."""
    return "".join({"numbers": "n", "loop": "L", "call": "c"}[kind] for kind, _ in program.steps)


def passes_of(program):
    return len(re.findall("L+", kinds_of_work(program)))
