"""Optimizers built from config, and steps on drawn gradients."""

import numpy as np

from tests.optim.cases import BATCH, batch_of, draw
from tests.runner.small import (
    resolved,
)
from toolkit import optim

NAMES = [
    f"{layer}.{kind}" for layer in ("hidden.0", "hidden.1", "output") for kind in ("weight", "bias")
]
MATRICES = {name: name.endswith("weight") for name in NAMES}
HEAD = "optimizer.groups.head.match=output"
IN_HEAD = "optimizer.groups.head.schedules"
SGD = "optimizer.chain=[lr] optimizer.lr=1 scheduler=constant"
OWN = """
import numpy as np
from toolkit import optim

@optim.stage
def signum(update, param, state, beta=0.9):
    state.mean = beta * state.mean + (1 - beta) * update
    return np.sign(state.mean)

@optim.stage
def by_rate(update, param, state, learning_rate):
    return update * learning_rate

def bare(update, param, state):
    return update

def accumulate(inner, every: int = 2):
    return optim.multi_steps(inner, every)

def number():
    return 3
"""


def own(name):
    return f"optimizer.chain=[mine,lr] optimizer.custom.mine._target_=rules.{name}"


def built(line):
    return resolved(line).build().learner.rule.optimizer


def gradient(optimizer, step):
    """A gradient for every parameter. The optimizer has no place for those of frozen ones."""
    return draw(step, shapes={name: view.shape for name, view in optimizer.params.views.items()})


def advance(optimizer, steps):
    for step in steps:
        optimizer.grads.assign(gradient(optimizer, step))
        optimizer.step(batch_of(optimizer))
    return optimizer


def copied(optimizer):
    return {name: view.copy() for name, view in optimizer.params.views.items()}


def first_step(line):
    """The weights, the gradient and the change that one update makes."""
    optimizer = built(line)
    before = copied(optimizer)
    after = copied(advance(optimizer, [0]))
    return before, gradient(optimizer, 0), {name: after[name] - before[name] for name in NAMES}


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-10, 1e-12, False, name)


def assert_trains_as(line, tx):
    optimizer = built(line)
    params = copied(optimizer)
    state = tx.init(params)
    for step in range(10):
        updates, state = tx.update(gradient(optimizer, step), state, params, **BATCH)
        params = optim.apply_updates(params, updates)
    advance(optimizer, range(10))
    assert_close(optimizer.params.views, params)
    averaged = optimizer.transform.eval_params(optimizer.state, optimizer.params.views)
    assert_close(averaged, tx.eval_params(state, params))
