import numpy as np
import pytest

from toolkit import nn, ops
from toolkit.autodiff import Tensor
from toolkit.backend import Backend
from toolkit.train.recorded_step import changing_layers, record


def weights_after(trainer, replays):
    trainer.learner.gradient.replays &= replays
    with trainer.learner.backend.active():
        losses = [trainer.learner.update(*trainer.batches.at(k), k).value for k in range(7)]
    recorded = [each is not None for each in trainer.learner.gradient._recorded.values()]
    return losses, trainer.learner.weights.params.flat.tobytes(), recorded


@pytest.mark.parametrize(
    ("line", "recorded"),
    [
        ("model=mlp", [True, True]),
        ("model.activation=gelu loss=mse augment.mixup=1", [True, True]),
        ("model=sequential loss.weight=balanced", [True, True]),
        ("model.dropout=0.2", [False, False]),
        ("loss=l1", []),
        ("trainer.micro_batches=2", []),
        ("model=cnn model.channels=[2]", [False, False]),
    ],
)
def test_a_step_that_is_replayed_gives_the_bits_of_an_ordinary_one(resolve, line, recorded):
    found = resolve(*line.split(), "trainer.batch_size=500")
    assert weights_after(found.build(), True) == (
        *weights_after(found.build(), False)[:2],
        recorded,
    )


class Own(nn.Module):
    static = True

    def __init__(self, change):
        self.layer, self.change = nn.Linear(3, 3), change

    def __call__(self, x):
        return ops.tanh(self.layer(self.layer(self.change(x))))


@pytest.mark.parametrize(
    ("change", "replays"), [(lambda x: x, True), (lambda x: 2 * x, False), (ops.softmax, False)]
)
def test_work_that_a_recording_would_miss_rules_it_out(change, replays):
    model = Own(change).init()
    buffers = {each: np.zeros_like(each.data) for _, each in model.named_parameters()}
    with Backend().active():
        assert (record(model, np.eye(3, dtype=np.float32), buffers) is not None) == replays


class Hiding(nn.Module):
    """A model whose outputs are 0 at first, whatever `change` does."""

    def __init__(self, change):
        self.layer, self.change = nn.Linear(3, 3), change
        self.head = nn.Linear(3, 3, initializer=nn.init.zeros)

    def __call__(self, x):
        return self.head(self.change(self, x))


@pytest.mark.parametrize(
    "change",
    [
        lambda model, x: model.layer(2 * x),
        lambda model, x: model.layer(Tensor(2 * x)),
        lambda model, x: model.layer(ops.dense(x, 2 * model.layer.weight.data)),
    ],
)
def test_missed_work_is_found_even_if_the_first_outputs_hide_it(change):
    model = Hiding(change).init()
    buffers = {each: np.zeros_like(each.data) for _, each in model.named_parameters()}
    with Backend().active():
        assert record(model, np.eye(3, dtype=np.float32), buffers) is None


def test_a_subclass_does_not_inherit_the_promise():
    class Child(nn.MLP):
        pass

    assert [
        not changing_layers(each)
        for each in (nn.MLP(2, 2), Child(2, 2), nn.Sequential(Child(2, 2)))
    ] == [True, False, False]
    assert changing_layers(nn.Sequential(nn.Linear(2, 2), lambda x: x)) == ["<lambda>"]
