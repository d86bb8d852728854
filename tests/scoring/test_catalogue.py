"""Each metric of a real run equals scikit-learn's on the run's own predictions."""

import json

import numpy as np
import pytest
from sklearn import calibration, metrics

from tests.inference.shops import LINEAR, shop
from toolkit.scoring.catalogue import FOR_CLASSES, FOR_NUMBERS

OWN = """
import numpy as np

def worst(targets, predictions, scale: float = 1):
    return scale * np.max(abs(targets - predictions))

def undefined(targets, predictions):
    return float("nan")
"""


def assert_scores(result, expected):
    assert {name: result.metrics[f"test/{name}"] for name in expected} == pytest.approx(expected)


def calibration_error(right, claimed):
    frequency, mean = calibration.calibration_curve(right, claimed, n_bins=15)
    counts = np.histogram(claimed, 15, (0, 1))[0]
    return abs(frequency - mean) @ counts[counts > 0] / len(right)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*are duplicates")
@pytest.mark.parametrize("kinds", ["abb", "abc"])
def test_the_metrics_of_classes(on_shop, kinds):
    names = ",".join([*FOR_CLASSES, "top_2"])
    lines = f"trainer.metrics=[{names}]", "trainer.costs={a:3}", "loss.weight=balanced"
    result = on_shop("kind", *lines, "optimizer.lr=0.1", table=shop(400, kinds=kinds))
    rows, classes = result.predictions(), sorted(set(kinds))
    y, chosen, shares = rows.kind, rows.prediction, rows.filter(like="probability").to_numpy()
    one_hot, is_binary = y.to_numpy()[:, None] == classes, len(classes) == 2
    ranks = (one_hot[:, 1], shares[:, 1]) if is_binary else (one_hot, shares)
    likeliest = one_hot[np.arange(len(y)), shares.argmax(axis=1)], shares.max(axis=1)
    way = {"pos_label": "b"} if is_binary else {"average": "macro"}
    squares = [metrics.brier_score_loss(*pair) for pair in zip(one_hot.T, shares.T, strict=True)]
    assert_scores(
        result,
        {
            "log_loss": metrics.log_loss(y, shares),
            "brier": squares[1] if is_binary else sum(squares),
            "calibration_error": calibration_error(*(ranks if is_binary else likeliest)),
            "auc": metrics.roc_auc_score(*ranks),
            "average_precision": metrics.average_precision_score(*ranks),
            "top_2": 1 if is_binary else metrics.top_k_accuracy_score(y, shares, k=2),
            "top_k": 1,
            "accuracy": metrics.accuracy_score(y, chosen),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, chosen),
            "precision": metrics.precision_score(y, chosen, zero_division=0, **way),
            "recall": metrics.recall_score(y, chosen, **way),
            "mcc": metrics.matthews_corrcoef(y, chosen),
            "cost": np.mean((y != chosen) * np.where(y == "a", 3, 1)),
        },
    )


def test_the_metrics_of_numbers(on_shop):
    names = ",".join([*FOR_NUMBERS.keys() - {"deviance"}, "{deviance:{power:1.5}}"])
    result = on_shop("price", "loss=quantile", f"trainer.metrics=[{names}]", "optimizer.lr=0.1")
    rows = result.predictions()
    y, low, high = rows.price, rows["prediction_q0.1"], rows["prediction_q0.9"]
    pinballs = (
        metrics.mean_pinball_loss(y, rows[f"prediction_q{q}"], alpha=q) for q in (0.1, 0.5, 0.9)
    )
    assert_scores(
        result,
        {
            "mape": metrics.mean_absolute_percentage_error(y, rows.prediction),
            "deviance": metrics.mean_tweedie_deviance(y, rows.prediction, power=1.5),
            "pinball": sum(pinballs) / 3,
            "coverage": y.between(low, high).mean(),
            "coverage_error": abs(y.between(low, high).mean() - 0.8),
        },
    )


def test_an_own_metric_picks_the_checkpoint(on_shop, write, journal, says):
    write("own.py", OWN)
    metric = "trainer.metrics={worst:{_target_:own.worst,direction:max,scale:2}}"
    result = on_shop("price", metric, "trainer.monitor=val/worst", "optimizer.lr=0.1")
    curve, rows = journal(result, "val/worst"), result.predictions()
    assert result.best_step == max(curve, key=curve.get) < result.steps
    assert_scores(result, {"worst": 2 * abs(rows.price - rows.prediction).max()})
    assert "worst" in says(0, "eval", str(result.path), "--trust-code")


def test_an_own_metric_may_be_scikit_learns_and_take_probabilities(on_shop):
    metric = "{_target_:sklearn.metrics.log_loss,direction:min,takes:probabilities}"
    result = on_shop("kind", f"trainer.metrics=[log_loss,{{theirs:{metric}}}]")
    assert_scores(result, {"theirs": result.metrics["test/log_loss"]})


def test_a_metric_that_is_undefined_is_left_out_and_is_no_divergence(on_shop, write):
    write("own.py", OWN)
    metric = "trainer.metrics={odd:{_target_:own.undefined,direction:max}}"
    with pytest.warns(UserWarning, match="val/odd was never defined"):
        result = on_shop("price", metric, "trainer.monitor=val/odd")
    assert (result.status, "val/odd" in result.metrics) == ("finished", False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trainer.metrics=[logloss]", "Did you mean 'log_loss'"),
        ("trainer.metrics=[mape]", "no metric 'mape' for classification"),
        ("trainer.metrics=[cost]", "Set trainer.costs"),
        ("trainer.metrics={top_k:{n:2}}", "trainer.metrics.top_k.n"),
        ("trainer.metrics={own:{_target_:math.hypot}}", "direction is required"),
        ("trainer.metrics={accuracy:{_target_:a.b}}", "every run has"),
        ("trainer.metrics={f:{_target_:sklearn.metrics.f1_score,direction:max}}", "multiclass"),
        ("data=diabetes trainer.monitor=val/coverage", "Use loss=quantile"),
        ("data=diabetes trainer.costs=[1,2]", "trainer.costs is for"),
        ("data=diabetes trainer.calibrate=true", "trainer.calibrate is for"),
        ("trainer.costs={1:-2}", "trainer.costs.1: expected a number of at least 0, got -2"),
        ("trainer.costs={ten:2}", "no class 'ten'"),
        ("trainer.costs={1:2} data.val_fraction=0", "needs validation rows"),
    ],
)
def test_a_mistake_is_named_before_the_run(refusal, line, message):
    assert message in refusal(*line.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "metric"),
    [
        ("data=diabetes trainer.monitor=val/loss data.target_transform=null,log", "val/rmse"),
        ("data=diabetes loss=quantile loss.quantiles=[0.5],[0.1,0.9]", "val/rmse"),
        ("data=diabetes loss=mse,quantile", "val/rmse"),
        ("data=diabetes loss=gaussian_nll,quantile", "val/pinball"),
        ("trainer.costs={1:2},{1:9}", "val/accuracy"),
    ],
)
def test_a_sweep_does_not_rank_by_values_that_mean_different_things(says, here, line, metric):
    said = says(0, "-m", *line.split(), *LINEAR, "tracking.enabled=false", "hydra.sweep.dir=s")
    settings = json.loads((here / "s/summary.json").read_text())["settings"]
    assert {each["metric"] for each in settings} == {metric}
    assert ("cannot be compared" in said) == (metric != "val/pinball")
