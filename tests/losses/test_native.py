"""The objectives that are one job, against the general code on the same run."""

import numpy as np
import pytest

from tests.runner.small import FEW
from toolkit.autodiff import Tape, Tensor
from toolkit.backend import Backend
from toolkit.losses.native import finite_loss
from toolkit.train.batch_loss import LossSum

LINES = f"data=digit_lines model=cnn_1d {' '.join(FEW)}"
ENSEMBLE = "model=tabm model.hidden=[4] model.members=3"


def general(gradient, outputs, targets):
    tensor, doutputs = Tensor(outputs), np.zeros_like(outputs)
    total = LossSum(gradient.terms, targets, outputs)
    with Tape() as tape:
        seeds = gradient.add_terms(tensor, targets, len(targets), total)
    tape.backward(seeds, {tensor: doutputs})
    loss = total.result()
    return [loss.value, *loss.totals, *loss.counts], doutputs


def problem(resolve, line):
    trainer = resolve(*line.split(), "backend.dtype=float64").build()
    (inputs, targets), learner = trainer.batches.at(0), trainer.learner
    model = getattr(learner.model, "each_member", learner.model)
    outputs = 2 * np.random.default_rng(0).standard_normal(model(inputs).shape)
    return learner.gradient, outputs, targets


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(
    "line",
    [
        "loss=cross_entropy",
        "loss.weight=[1,2,3,4,5,6,7,8,9,0] loss.ignore_index=3",
        ENSEMBLE,
        f"data=reverse {' '.join(FEW)} model.width=8 model.layers=1",
        *(f"data=diabetes loss={name}" for name in ("mse", "mae", "huber")),
        f"data=diabetes loss=huber loss.delta=0.3 {ENSEMBLE}",
        LINES,
    ],
)
def test_the_loss_its_total_its_count_and_its_gradient_are_the_general_ones(
    resolve, line, reduction
):
    gradient, outputs, targets = problem(resolve, f"{line} loss.reduction={reduction}")
    with Backend(threads=2).active():
        found = finite_loss(gradient.terms, outputs, targets)
    for ours, plain in zip(found, general(gradient, outputs, targets), strict=True):
        np.testing.assert_allclose(ours, plain, 1e-12, 1e-13)


def test_a_line_without_a_path_counts_as_zero_if_that_is_asked_for(resolve):
    gradient, outputs, targets = problem(resolve, f"{LINES} loss.zero_infinity=true")
    outputs = outputs[:, :3].copy()
    with Backend().active():
        found = finite_loss(gradient.terms, outputs, targets)
    assert not found[1].any(axis=(1, 2)).all()
    for ours, plain in zip(found, general(gradient, outputs, targets), strict=True):
        np.testing.assert_allclose(ours, plain, 1e-12, 1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("line", ["loss=cross_entropy", "loss.weight=balanced", LINES])
@pytest.mark.parametrize("label", [-1, 11])
def test_a_wrong_label_is_left_to_the_general_code(resolve, line, label):
    gradient, outputs, targets = problem(resolve, line)
    targets.flat[0] = label
    with Backend().active():
        assert finite_loss(gradient.terms, outputs, targets) is None
