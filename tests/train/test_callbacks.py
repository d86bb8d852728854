"""Callbacks in real runs."""

import pytest

from tests.runner.small import SMALL, resolved
from tests.runner.stopped import BASE, record, run_until
from toolkit import UserError

OWN = """
import numpy as np

def right(validation, rows: int = 999):
    split = validation.data.val[:rows]
    found = (validation.model(split.inputs).argmax(1) == split.targets).mean()
    return {"val/again": found, "undefined": float("nan")}

def doubled(validation):
    return {"twice": 2 * validation.metrics["val/again"]}

class Countdown:
    def __init__(self, left: int = 5):
        self.left = left
    def __call__(self, validation):
        self.left -= 1
        if not self.left:
            validation.stop()
        return {"left": self.left}
    def state_dict(self):
        return {"left": self.left}
    def load_state_dict(self, state):
        self.left = state["left"]

def says_true(validation):
    return True

def overwrites(validation):
    return {"val/loss": 0}

def takes_nothing():
    pass

class Unsaved(Countdown):
    def state_dict(self):
        return {"left": np.ones(2)}
"""


def own(*names):
    return " ".join(f"trainer.callbacks.{name.lower()}._target_=calls.{name}" for name in names)


@pytest.fixture(autouse=True)
def _callbacks(write):
    write("calls.py", OWN)


def test_a_callback_sees_the_validated_weights_and_adds_metrics(journal):
    found = resolved(f"optimizer=adamw_ema optimizer.lr=0.1 {own('right', 'doubled')}", BASE)
    result = found.run()
    accuracies = journal(result, "val/accuracy")
    assert journal(result, "val/again") == pytest.approx(accuracies)
    assert journal(result, "twice") == pytest.approx({k: 2 * x for k, x in accuracies.items()})
    assert (len(accuracies), result.status) == (8, "finished")
    assert result.metrics["val/again"] == pytest.approx(result.metrics["val/accuracy"])
    assert found.config["trainer"]["callbacks"]["right"]["rows"] == 999
    plain = resolved("optimizer=adamw_ema optimizer.lr=0.1", BASE).run()
    assert result.weights_sha256 == plain.weights_sha256


def test_a_callback_stops_a_run_and_resumes_with_its_state(says):
    whole = run_until(0, own("Countdown"), "whole")
    assert record(whole)[0][:2] == ("finished", 20)
    broken = run_until(10, own("Countdown"))
    assert "--trust-code" in says(2, "resume", "run")
    says(0, "resume", "run", "--trust-code")
    assert record(broken) == record(whole)
    longer = says(2, "resume", "run", "--trust-code", "trainer.steps=99")
    assert "stopped early by trainer.callbacks.countdown" in longer


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (own("says_true"), r"says_true must return nothing, or numbers .* validation\.stop\(\)"),
        (own("overwrites"), "returns 'val/loss', which is the run's own"),
        (own("takes_nothing"), "must take the validation"),
        (own("Unsaved"), "state_dict must hold only"),
        (f"{own('right')} trainer.callbacks.right.rows=many", "right.rows: expected a whole"),
        ("trainer.callbacks._target_=calls.Right", "as in trainer.callbacks.NAME._target_"),
        ("trainer.callbacks.right.rows=3", "right._target_ is missing"),
    ],
)
def test_a_mistake_in_a_callback_is_named(line, message):
    with pytest.raises(UserError, match=message):
        resolved(line, SMALL).run()
