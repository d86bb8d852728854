import numpy as np
import pytest

import toolkit
from tests.runner.small import (
    assert_the_stored_config_gives_the_same_run,
    presets,
    refused,
    resolved,
    trained,
)
from toolkit import losses, ops

OWN = """
import numpy as np
import toolkit

def power(outputs, targets, p: float = 4.0):
    return np.mean(np.abs(outputs - targets) ** p)

class Scaled:
    def __init__(self, k: float = 1.0):
        self.k = k

    def __call__(self, outputs, targets):
        return self.k * np.mean((outputs - targets) ** 2)

def unreduced(outputs, targets):
    return outputs - targets

def lonely(outputs):
    return outputs.sum()

def skewed():
    labels = np.repeat(["cat", "dog", "eel"], [60, 30, 10])
    inputs = np.random.default_rng(0).normal(size=(100, 4))
    return toolkit.data.from_arrays(inputs, labels, val_fraction=0, test_fraction=0)
"""
SKEWED = "data._target_=mine.skewed"
SUM = "loss=weighted_sum"


def hot(labels, classes=10):
    return np.eye(classes)[labels]


def size_of_matrices(model):
    return sum(abs(each).sum() for _, each in model.named_parameters() if each.ndim == 2)


def assert_trains_on(line, expected):
    """`expected(outputs, targets, model)` is the loss of a batch, however it is cut."""
    trainer = resolved(line).build()
    (inputs, targets), step = trainer.batches.at(0), trainer.learner.gradient
    loss = toolkit.value_and_grad(lambda model: expected(model(inputs), targets, model))
    value, grads = loss(trainer.learner.model)
    for parts in (1, 3):
        step.parts = parts
        assert step(inputs, targets, 0).value == pytest.approx(value, rel=1e-12)
        for name, grad in grads.items():
            np.testing.assert_allclose(step.grads.views[name], grad, 1e-10, 1e-13)


def test_every_loss_has_a_preset():
    assert presets("loss") == sorted({*losses.__all__} - {"predicts"})


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("loss"))
def test_a_preset_learns_with_no_other_setting(name, here, journal):
    line = f"loss={name} trainer.score_start=true"
    result = trained(line, "trainer.steps=15 trainer.eval_every=5 backend.fused=false")
    # The Poisson loss has a large constant part, which its deviance lacks.
    first, *_, last = journal(
        result, "val/deviance" if name == "poisson" else "train/loss"
    ).values()
    assert result.status == "finished"
    assert last < 0.8 * first


AS_IN_PYTHON = {
    "loss=cross_entropy loss.label_smoothing=0.1 loss.ignore_index=3": lambda z, y, _: (
        losses.cross_entropy(z, y, label_smoothing=0.1, ignore_index=3)
    ),
    "loss=cross_entropy loss.reduction=sum": lambda z, y, _: losses.cross_entropy(
        z, y, reduction="sum"
    ),
    "loss=nll": lambda z, y, _: losses.cross_entropy(z, y),
    "loss=nll loss.inputs=probs": lambda z, y, _: losses.cross_entropy(z, y),
    "loss=kl_div": lambda z, y, _: losses.cross_entropy(z, y),
    "loss=mse": lambda z, y, _: ops.mean((z - hot(y)) ** 2),
    "loss=mse loss.reduction=sum": lambda z, y, _: ops.sum((z - hot(y)) ** 2),
    "loss=hinge loss.margin=2": lambda z, y, _: ops.mean(ops.relu(2 - z * (2 * hot(y) - 1))),
    "loss=bce": lambda z, y, _: losses.bce(z, hot(y)),
    "loss=bce loss.inputs=probs": lambda z, y, _: losses.bce(z, hot(y)),
    "loss=focal loss.gamma=1": lambda z, y, _: losses.focal(z, hot(y), gamma=1),
    "data=diabetes loss=mae": lambda z, y, _: ops.mean(abs(z - y)),
    "data=diabetes loss=huber loss.delta=0.5": lambda z, y, _: losses.huber(z, y, delta=0.5),
    "loss=l1": lambda z, y, model: losses.cross_entropy(z, y) + 1e-4 * size_of_matrices(model),
    "loss=l1 loss.of=outputs loss.coefficient=2 loss.reduction=mean": lambda z, y, _: (
        losses.cross_entropy(z, y) + 2 * ops.mean(abs(z))
    ),
    "loss=l1 loss.match=output.bias loss.reduction=mean loss.coefficient=1": lambda z, y, model: (
        losses.cross_entropy(z, y) + ops.mean(abs(model.output.bias))
    ),
    SUM: lambda z, y, _: losses.cross_entropy(z, y),
    f"{SUM} loss.terms.nll=1.2 loss.terms.l1=1.5 loss.terms.mse=null": lambda z, y, model: (
        1.2 * losses.cross_entropy(z, y) + 1.5 * size_of_matrices(model)
    ),
    f"data=diabetes {SUM} loss.terms.mse=2 "
    "loss.terms.near={name:huber,delta:0.1,coefficient:3}": lambda z, y, _: (
        2 * losses.mse(z, y) + 3 * losses.huber(z, y, delta=0.1)
    ),
    "data=diabetes loss._target_=mine.power loss.p=3": lambda z, y, _: ops.mean(abs(z - y) ** 3),
    "data=diabetes loss._target_=mine.Scaled loss.k=2": lambda z, y, _: 2 * losses.mse(z, y),
    f"data=diabetes {SUM} loss.terms.mae=1 "
    "loss.terms.own={_target_:mine.power,coefficient:0.5}": lambda z, y, _: (
        losses.mae(z, y) + 0.5 * ops.mean((z - y) ** 4)
    ),
    f"{SKEWED} loss.weight=balanced": lambda z, y, _: losses.cross_entropy(
        z, y, [100 / 180, 100 / 90, 100 / 30]
    ),
    f"{SKEWED} loss=nll loss.weight=[1,2,3]": lambda z, y, _: losses.cross_entropy(z, y, [1, 2, 3]),
    f"{SKEWED} loss.weight.eel=5": lambda z, y, _: losses.cross_entropy(z, y, [1, 1, 5]),
    f"{SKEWED} loss=bce loss.pos_weight=balanced": lambda z, y, _: losses.bce(
        z, hot(y, 3), pos_weight=[40 / 60, 70 / 30, 9]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("line", AS_IN_PYTHON)
def test_the_configured_loss_has_the_value_and_gradient_of_the_python_one(line, write):
    write("mine.py", OWN)
    assert_trains_on(line, AS_IN_PYTHON[line])


def test_balanced_weights_have_a_mean_of_one_over_the_examples(write):
    write("mine.py", OWN)
    [term] = resolved(f"{SKEWED} loss.weight=balanced").build().learner.terms
    assert term.settings["weight"] == pytest.approx([100 / 180, 100 / 90, 100 / 30])


def test_each_term_is_logged_before_its_coefficient(here):
    line = f"{SUM} loss.terms.nll=1.2 loss.terms.l1=1.5 optimizer.lr=0"
    trainer, metrics = resolved(line).build(), trained(line).metrics
    model, val = trainer.learner.model, trainer.data.val
    nll = float(losses.cross_entropy(model(val.inputs), val.targets))
    l1 = float(size_of_matrices(model))
    found = [metrics[name] for name in ("val/loss/nll", "val/loss/l1", "train/loss/l1", "val/loss")]
    assert found == pytest.approx([nll, l1, l1, 1.2 * nll + 1.5 * l1])


def test_a_summed_loss_is_still_logged_for_each_example(here):
    mean, total = (trained(f"optimizer.lr=0 loss.reduction={each}") for each in ("mean", "sum"))
    assert total.metrics == pytest.approx(mean.metrics)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "loss=l1 loss.coefficient=1 loss.match=hidden",
        "loss.weight={3:2} loss.label_smoothing=0.1",
        f"{SUM} loss.terms={{nll:{{weight:balanced}},small:{{name:l1,of:outputs}},l1:0.01}}",
        f"data=diabetes {SUM} loss.terms.own={{_target_:mine.Scaled,k:2,coefficient:0.5}}",
    ],
)
def test_the_stored_config_gives_the_same_run(line, write):
    write("mine.py", OWN)
    assert_the_stored_config_gives_the_same_run(line)


MISTAKES = {
    "loss.reduction=none": ("loss.reduction", "must be a scalar"),
    "data=diabetes loss=nll": ("loss", "These do: mse, mae, huber, poisson"),
    "loss.weight=balance": ("loss.weight", "Did you mean 'balanced'?"),
    f"{SKEWED} loss.weight=[1,2]": ("loss.weight", "3 weights, for cat, dog, eel"),
    f"{SKEWED} loss.weight=[0,0,0]": ("loss.weight", "Raise at least one"),
    f"{SKEWED} loss.weight.dogs=2": ("loss.weight.dogs", "Did you mean 'dog'?"),
    "loss=l1 loss.match=head": ("loss.match", "They are: hidden.0.weight"),
    "loss=l1 loss.of=outputs loss.match=output": ("loss.match", "no use with of=outputs"),
    "loss.terms.l1=1": ("loss.terms", SUM),
    f"{SUM} loss.terms=[nll]": ("loss.terms", "loss.terms.nll=1.2"),
    f"{SUM} loss.terms.nl=1": ("loss.terms.nl", "Did you mean 'nll'?"),
    f"{SUM} loss.terms.huber.delta=0": ("loss.terms.huber.delta", "above 0"),
    f"{SUM} loss.terms.weighted_sum=1": ("loss.terms.weighted_sum._target_", "List its terms"),
    "data=diabetes loss._target_=mine.unreduced": ("loss", "Take its mean"),
    "data=diabetes loss._target_=mine.lonely": ("loss._target_", "(outputs, targets)"),
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_reported_with_its_key_and_the_fix(line, write):
    write("mine.py", OWN)
    (key, fix), message = MISTAKES[line], refused(line)
    assert message.startswith(f"{key}: ")
    assert fix in message
