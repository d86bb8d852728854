"""Noise, caution and SAM, in Python and in runs."""

import numpy as np
import pytest

from tests.runner.small import resolved, trained
from toolkit import optim


def test_noise_has_the_variance_of_its_update():
    tx, ones = optim.add_noise(0.5, 0.7), np.ones(40_000)
    state = tx.init(ones)
    for t in (1, 2, 3):
        noisy, state = tx.update(ones, state)
        scaled = (noisy - 1) / np.sqrt(0.5 / t**0.7)
        # Four standard errors of the mean, the variance and the fourth moment.
        assert scaled.mean() == pytest.approx(0, abs=4 / 200)
        assert scaled.var() == pytest.approx(1, abs=4 * 2**0.5 / 200)
        assert (scaled**4).mean() == pytest.approx(3, abs=4 * 96**0.5 / 200)


def test_noise_follows_the_seed_of_the_run():
    def change(seed):
        line = f"optimizer.chain=[set_to_zero,add_noise,lr] seed={seed}"
        optimizer = resolved(line).build().learner.rule.optimizer
        optimizer.params.flat[:] = 0
        optimizer.step()
        return optimizer.params.flat

    assert change(1).tobytes() == change(1).tobytes()
    assert (change(1) != change(2)).all()


def test_caution_keeps_what_agrees_with_the_gradient_and_divides_by_its_share():
    tx = optim.chain(optim.trace(0.5), optim.cautious())
    _, state = tx.update(np.array([8.0, 8, 8, 8]), tx.init(np.ones(4)))
    # The momentum is [5, 3, -2, 4].
    assert tx.update(np.array([1.0, -1, -6, 0]), state)[0].tolist() == [10, 0, -4, 0]


def test_caution_inside_multi_steps_goes_by_the_mean_gradient():
    tx = optim.multi_steps(optim.cautious(), 2)
    _, state = tx.update(np.array([4.0, 4]), tx.init(np.ones(2)))
    assert tx.update(np.array([-2.0, 2]), state)[0].tolist() == [1, 3]


def test_sam_takes_the_gradient_uphill_and_caution_then_goes_by_that():
    tx, params = optim.sam(optim.cautious(), rho=10.0), np.array([-7.0, 0])
    found, _ = tx.update(np.array([3.0, 4]), tx.init(params), params, grad_fn=lambda p: 2 * p)
    assert found.tolist() == [2 * (-7 + 6), 2 * (0 + 8)]


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "backend.fused=true", "trainer.micro_batches=2"])
def test_both_gradients_of_sam_have_the_same_dropout_masks(more):
    """With next to no step uphill, other masks would be the only difference from SGD."""
    lines = ("optimizer=sam optimizer.sam=1e-13", "optimizer=sgd")
    sam, sgd = (trained(f"{line} model.dropout=0.5 {more}").metrics["val/loss"] for line in lines)
    assert sam == pytest.approx(sgd, rel=1e-10)


def test_sam_at_the_top_covers_every_group_with_one_more_gradient():
    line = "optimizer=muon optimizer.chain=[sam,muon,lr]"
    found = resolved(line)
    assert found.config["optimizer"]["groups"]["adamw"]["chain"] == ["sam", "adam", "lr"]
    assert list(found.chain.transform.parts) == ["0_sharpness_aware", "1_multi_transform"]
