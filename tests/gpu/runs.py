"""Short whole runs: comparing two, and finding what their steps ask of the device."""

from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.gpu import substitute
from tests.runner.small import resolved
from toolkit.train.observer import Observer

BASE = "backend.dtype=float64 trainer.steps=6 trainer.log_every=4 trainer.batch_size=8"
BASE += " trainer.limit_batches=8"
MLP = "model.hidden=[6]"
TEXT = "data=reverse data.examples=64 data.val_examples=4 data.test_examples=4"
DECODER = f"{TEXT} model.width=8 model.layers=1 model.heads=2 model.dropout=0.1"
IMAGES = "model=cnn model.channels=[3] model.hidden=[5] model.batch_norm=true"


def weights(result):
    return load_file(result.path / "checkpoints/last.safetensors")


def assert_alike(ours, theirs, tolerance=1e-9):
    assert (ours.status, ours.steps) == (theirs.status, theirs.steps)
    assert ours.metrics == pytest.approx(theirs.metrics, tolerance, tolerance)
    found, expected = weights(ours), weights(theirs)
    assert found.keys() == expected.keys()
    for name, each in expected.items():
        np.testing.assert_allclose(
            found[name], each, tolerance, tolerance, err_msg=name, strict=True
        )


class Watch(Observer):
    """An observer that begins a new count of device operations after each step."""

    def __init__(self, stack):
        self._stack, self.steps = stack, [stack.enter_context(substitute.counting())]

    def should_stop(self):
        self._stack.close()
        self.steps.append(self._stack.enter_context(substitute.counting()))
        return False


def operations_of_steps(line, base=BASE):
    """Train on the substitute, and give the list of device operations of each step."""
    trainer = resolved(f"backend=cupy {line}", base).build()
    with ExitStack() as stack:
        trainer.fit(watch := Watch(stack))
    return watch.steps[:-1]


def costs_of_steps(line):
    """Count the main thread's waits and transfers, and sums in no fixed order, in three steps.

    Left out are the first, in which kernels are checked, the fourth, which logs, and the last.
    """
    steps = operations_of_steps(line)
    assert any(each.kind == "wait" for each in steps[3])
    return Counter(filter(None, map(_cost, steps[1] + steps[2] + steps[4])))


def _cost(operation):
    if not operation.main_thread:
        return None
    if operation.kind == "wait":  # That of a library has the name of its function, such as eigh.
        return "wait" if operation.name.startswith("cuda") else operation.name
    if operation.name.startswith("cupy_scatter_add"):
        return "unordered sum"
    return operation.kind if operation.kind in ("upload", "download") else None
