"""`debug=layers`, and the warning about a run that has learnt nothing."""

import numpy as np
import pytest

from tests.runner.small import resolved, trained
from tests.runner.stopped import record, run_until
from toolkit.data.tasks import Classification, Regression
from toolkit.scoring.constant import level_with_constant
from toolkit.scoring.heads import ClassHead, NumberHead
from toolkit.train.observer import Observer


class Listener(Observer):
    def logged(self, step, metrics):
        self.metrics = metrics


def test_norms_and_dead_units_by_hand():
    line = "debug=layers optimizer.chain=[lr] optimizer.lr=0.5 trainer.steps=1 data=diabetes"
    trainer = resolved(f"{line} trainer.batch_size=999 optimizer.freeze=output").build()
    weights, data = trainer.learner.weights.params.views, trainer.data.train
    weights["hidden.0.bias"][:] = [-99, -99, 1, 1, 1, 1]
    weights["hidden.1.bias"][:] = [9, 9, 9, 9, -99]
    before = {name: x.copy() for name, x in weights.items()}
    trainer.fit(listener := Listener())
    first = np.maximum(data.inputs @ before["hidden.0.weight"].T + before["hidden.0.bias"], 0)
    second = np.maximum(first @ before["hidden.1.weight"].T + before["hidden.1.bias"], 0)
    errors = second @ before["output.weight"].T + before["output.bias"] - data.targets
    slopes = 2 * errors / len(data) @ before["output.weight"] * (second > 0)
    gradient = np.c_[slopes.T @ first, slopes.sum(axis=0)]
    after = np.c_[before["hidden.1.weight"], before["hidden.1.bias"]] - 0.5 * gradient
    found = {k.removeprefix("layers/"): x for k, x in listener.metrics.items() if "layers/" in k}
    assert found["hidden.1/grad_norm"] == pytest.approx(np.linalg.norm(gradient))
    assert found["hidden.1/update_norm"] == pytest.approx(0.5 * np.linalg.norm(gradient))
    assert found["hidden.1/weight_norm"] == pytest.approx(np.linalg.norm(after))
    assert [found[f"hidden.{k}/dead_units"] for k in (0, 1)] == pytest.approx([2 / 6, 1 / 5])
    assert [name for name in found if name.startswith("output")] == ["output/weight_norm"]


@pytest.mark.slow
def test_logging_layers_changes_no_bit_and_resumes(here, says):
    line = "model=cnn model.channels=[2] model.hidden=[4] model.batch_norm=true model.dropout=0.1"
    whole, plain = run_until(0, f"{line} debug=layers", "whole"), run_until(0, line, "plain")
    assert whole.read_result().weights_sha256 == plain.read_result().weights_sha256
    broken = run_until(13, f"{line} debug=layers")
    assert "run/plots/layers.png" in says(0, "resume", "run")
    assert record(broken) == record(whole)
    assert (here / "run/plots/layers.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_that_has_learnt_nothing_says_so(here, says):
    line = "optimizer=sgd trainer.epochs=3 backend.fused=false tracking.enabled=false"
    assert "no better than a constant" in says(0, *line.split(), "optimizer.lr=1e-9")
    assert "constant" not in says(0, *line.split(), "optimizer.lr=0.05")
    [warning] = trained("data=diabetes optimizer.lr=0").warnings
    assert "the mean's is 0" in warning


@pytest.mark.parametrize(
    ("metrics", "is_level"),
    [
        ({"accuracy": 0.9, "macro_f1": 0.47, "auc": 0.52}, True),
        ({"accuracy": 0.91, "macro_f1": 0.5, "auc": 0.5}, True),
        ({"accuracy": 0.9, "macro_f1": 0.47, "auc": 0.8}, False),
        ({"accuracy": 0.7, "macro_f1": 0.6, "auc": 0.5}, False),
        ({"accuracy": 0.95, "macro_f1": 0.5, "auc": 0.5}, False),
    ],
)
def test_a_classifier_that_ranks_or_finds_a_rare_class_is_better_than_a_constant(metrics, is_level):
    targets, head = np.repeat([0, 1], [900, 100]), ClassHead(Classification(("a", "b")))
    assert bool(level_with_constant(head, targets, metrics)) == is_level


@pytest.mark.parametrize(("right", "is_level"), [(6, False), (5, False), (4, True), (3, True)])
def test_on_six_rows_half_of_a_constants_mistakes_are_few_enough(right, is_level):
    targets, head = np.repeat([0, 1], 3), ClassHead(Classification(("a", "b")))
    assert bool(level_with_constant(head, targets, {"accuracy": right / 6})) == is_level


def test_a_good_median_is_better_than_a_constant_whatever_its_r2():
    head, targets = NumberHead(Regression(("y",), (0.0,), (1.0,))), np.c_[[0.0, 1, 2, 3, 99]]
    assert level_with_constant(head, targets, {"r2": -0.2, "mae": 20.2})
    assert not level_with_constant(head, targets, {"r2": -0.2, "mae": 19.2})
