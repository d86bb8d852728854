import numpy as np
import pytest
from scipy.special import expit, softmax

import toolkit
from tests.inference.shops import shop
from tests.runner.stopped import run_until
from toolkit.cli.main import main
from toolkit.data.tasks import Classification
from toolkit.scoring import calibration
from toolkit.scoring.heads import ClassHead
from toolkit.storage import RunFolder

RANDOM = np.random.default_rng(0)


def test_a_known_temperature_and_bias_are_undone():
    truth = RANDOM.normal(0, 2, (60_000, 3))
    labels = (softmax(truth, axis=1).cumsum(axis=1) < RANDOM.random((60_000, 1))).sum(axis=1)
    scale, shift = calibration.for_classes(4 * truth + [0, 2, -2], labels)
    assert [scale, *shift] == pytest.approx([0.25, 0, -0.5, 0.5], abs=0.03)


def test_rows_that_are_all_right_give_finite_probabilities():
    scale, shift = calibration.for_classes(np.array([[1.0, 0], [0, 1]] * 5), np.array([0, 1] * 5))
    assert 0.9 < expit(scale + shift[0] - shift[1]) < 0.999


def test_the_cheapest_class_is_chosen():
    head = ClassHead(Classification(("no", "yes")), costs=[[0, 1], [5, 0]])
    shares = np.array([0.1, 0.16, 0.17, 0.9])  # The costs are equal at 1/6.
    outputs = np.log(np.stack([1 - shares, shares], axis=1))
    assert head.columns(outputs)["prediction"].tolist() == ["no", "no", "yes", "yes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "costs", ["{b:5}", "[1,5]", "[[0,1],[5,0]]", "{false_negative:5}", "{B:{a:5}}"]
)
def test_costs_may_be_written_in_several_ways(on_shop, costs):
    result = on_shop("kind", f"trainer.costs={costs}", table=shop(kinds="aab"))
    rows = result.predictions("train")
    assert rows.prediction.eq("b").equals(rows.probability_b > 1 / 6)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["quantile", "gaussian_nll"])
def test_a_calibrated_interval_covers_its_share_of_the_validation_rows(on_shop, loss):
    table = shop(1000)
    plain = on_shop("price", f"loss={loss}", table=table).metrics["val/coverage"]
    result = on_shop("price", f"loss={loss}", "trainer.calibrate=true", table=table)
    assert abs(result.metrics["val/coverage"] - 0.8) < 0.011 < abs(plain - 0.8)


def test_each_checkpoint_keeps_its_own_calibration(on_shop, says):
    lines = "trainer.calibrate=true", "optimizer.lr=3", "trainer.monitor=log_loss"
    result = on_shop("kind", *lines, "scheduler=constant")
    assert result.best_step < result.steps
    for name, metrics in {"best": result.metrics, "last": result.last}.items():
        rows = toolkit.load(result.path, checkpoint=name).predictions()
        shares = [rows[f"probability_{kind}"][k] for k, kind in enumerate(rows.kind)]
        assert -np.log(shares).mean() == pytest.approx(metrics["test/log_loss"])


def test_a_run_with_everything_on_resumes_and_replays_to_the_same_result(here):
    line = "trainer.costs={3:4} trainer.score_train=true trainer.score_start=true"
    whole = RunFolder(run_until(None, line).path.rename("whole"))
    stopped = run_until(13, line)
    assert main(["resume", str(stopped.path)]) == main(["replay", str(stopped.path)]) == 0
    first, second = (RunFolder(each.path).read_result() for each in (whole, stopped))
    assert (first.metrics, first.last) == (second.metrics, second.last)
