import itertools
import math

import numpy as np
import pytest

from tests.runner.small import resolved
from tests.runner.stopped import BASE, record, run_until
from toolkit.build.sections.stage_specs import STAGES, StageSpec
from toolkit.storage.checkpoint import Checkpoint
from toolkit.train.update_rules import UpdateRule


def test_each_step_follows_the_rule_on_a_least_squares_problem(train, resolve, journal):
    lines = (
        "data=diabetes",
        "model=linear",
        "optimizer=line_search",
        "trainer.batch_size=999",
        "backend.dtype=float64",
        "backend.fused=false",
    )
    trainer = resolve(*lines).build()
    w, y = trainer.learner.weights.params.flat.copy(), trainer.data.train.targets[:, 0]
    x, eta, rates = np.c_[trainer.data.train.inputs, np.ones(len(y))], 0.01, []
    for _ in range(8):
        gradient = 2 * x.T @ (x @ w - y) / len(y)
        phi = {
            each: np.mean((x @ (w - each * gradient) - y) ** 2)
            for each in [0, *(0.01 * 2.0 ** np.arange(-20, 20))]
        }
        while not (phi[eta] < phi[0] and phi[eta / 2] >= phi[eta]):
            eta /= 2
        while phi[2 * eta] < phi[eta]:
            eta *= 2
        w -= eta * gradient
        rates.append(eta)
    result = train(*lines, "trainer.steps=8")
    assert len(set(rates)) > 1
    assert list(journal(result, "lr").values()) == pytest.approx(rates, rel=1e-15)


@pytest.mark.slow
def test_the_small_decoders_loss_falls_at_every_step(train, journal):
    result = train("experiment=reverse_line_search", "trainer.steps=40", "backend.fused=false")
    losses = list(journal(result, "train/batch_loss").values())
    assert len(losses) == 40
    assert all(math.inf > earlier > later for earlier, later in itertools.pairwise(losses))


def test_stages_that_track_the_weights_are_refused(refusal):
    assert "ema cannot be combined" in refusal("optimizer.chain=[lr,ema,line_search]")


class Nesterov(UpdateRule):
    """A rule that takes a second gradient, and keeps both an array and a number."""

    reads_loss = True

    def __init__(self, optimizer):
        super().__init__(optimizer)
        self.velocity, self.count = np.zeros_like(optimizer.params.flat), 0

    def step(self, loss, closure):
        weights = self.optimizer.params.flat
        start = weights.copy()
        weights += self.count / (self.count + 3) * self.velocity
        closure()
        super().step(loss, closure)
        self.velocity, self.count = weights - start, self.count + 1

    def metrics(self):
        return super().metrics() | {"count": self.count}

    def state_dict(self):
        return super().state_dict() | {"rule/velocity": self.velocity, "count": self.count}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.velocity, self.count = state["rule/velocity"], state["count"]


@pytest.fixture
def nesterov(here, monkeypatch):
    monkeypatch.setitem(STAGES, "look_ahead", StageSpec(Nesterov, follows_lr=True))
    return (
        "data=diabetes model.hidden=[] trainer.batch_size=999 scheduler=constant "
        "optimizer.lr=0.05 optimizer.chain=[lr,look_ahead]"
    )


def test_a_new_rule_drives_the_loop_and_its_state_is_in_the_checkpoint(nesterov, journal):
    trainer = resolved(nesterov, BASE).build()
    w, y = trainer.learner.weights.params.flat.copy(), trainer.data.train.targets[:, 0]
    x, velocity = np.c_[trainer.data.train.inputs, np.ones(len(y))], 0
    for count in range(30):
        ahead = w + count / (count + 3) * velocity
        velocity = ahead - 0.05 * 2 * x.T @ (x @ ahead - y) / len(y) - w
        w += velocity
    folder = run_until(None, nesterov)
    last = Checkpoint.read(folder.checkpoint("last"))
    np.testing.assert_allclose(last.arrays["weights/output.weight"], [w[:-1]], atol=1e-12, rtol=0)
    np.testing.assert_allclose(last.arrays["rule/velocity"], velocity, atol=1e-12, rtol=0)
    assert last.state["count"] == 30
    assert journal(folder, "count") == {step: step for step in range(1, 31)}


def test_a_new_rule_resumes_to_the_same_bits(nesterov, says):
    stopped = run_until(11, nesterov)
    assert "going on from step 11" in says(0, "resume", "run")
    assert record(stopped) == record(run_until(None, nesterov, "whole"))
