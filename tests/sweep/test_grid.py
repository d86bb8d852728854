"""Grids: their trials, and `toolkit -m` on real workers."""

import csv

import numpy as np
import pytest
from scipy import stats

from tests.runner.small import grid
from tests.sweep.studies import SMALL
from toolkit import UserError
from toolkit.cli.main import main
from toolkit.runner.resolve import Resolver


@pytest.mark.slow
def test_a_grid_is_ranked_over_its_seeds_and_each_trial_is_a_single_run(study, train, here):
    found = study("-m loss=mse,huber loss.delta=0.1,0.5 seed=0,1,2")
    assert len(found["trials"]) == 9
    means = [each["val"]["mean"] for each in found["settings"]]
    assert means == sorted(means, reverse=True)
    for setting in found["settings"]:
        values = [found["trials"][k]["metrics"]["val/accuracy"] for k in setting["trials"]]
        low, high = stats.ttest_1samp(values, 0).confidence_interval()
        assert (setting["n"], setting["val"]) == (
            3,
            pytest.approx({"mean": np.mean(values), "low": low, "high": high}),
        )
    alone = train(*SMALL.split(), "loss=huber", "loss.delta=0.5", "seed=2")
    with (here / "s" / "trials.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert (last["loss.delta"], last["weights_sha256"]) == ("0.5", alone.weights_sha256)
    assert main(["replay", "s/8"]) == 0


@pytest.mark.slow
def test_a_sweep_says_what_it_took_the_target_for(study, write, here):
    write("t.csv", "x,<b>\n" + "".join(f"{k**0.5},{k % 3}\n" for k in range(60)))
    study("-m seed=0,1 data=table data.path=t.csv data.target=<b>")
    assert "<b>: taken as classes; data.task=regression" in study.out
    assert "&lt;b&gt;: taken as classes" in (here / "s/report.html").read_text()


def test_in_a_sweep_an_override_goes_to_the_trials_that_use_it(here):
    trials = grid(["loss=mse,huber", "loss.delta=0.5,2"], Resolver())
    assert [trial.label for trial in trials] == [
        "loss=mse",
        "loss=huber loss.delta=0.5",
        "loss=huber loss.delta=2",
    ]
    trials = grid(["optimizer=adam,sgd", "optimizer.momentum=0.5"], Resolver())
    assert [trial.config["optimizer"].get("momentum") for trial in trials] == [None, 0.5]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["loss=mse,nll", "loss.delta=1"], "belongs to loss=huber"),
        (["loss=mse,huber", "loss.detla=1"], "Did you mean 'delta'"),
        (["optimizer.lr=1,-1"], "optimizer.lr: expected a number of at least 0, got -1"),
        (["seed=range(101)", "data.split_seed=range(100)"], "10,100 trials"),
        (["seed=range(1000000000000)"], "seed: .* has too many values"),
    ],
)
def test_every_trial_is_validated_first(here, lines, message):
    with pytest.raises(UserError, match=message):
        grid(lines, Resolver())


@pytest.mark.slow
def test_ranking_by_another_metric_than_the_monitor_is_announced(study):
    found = study("-m loss=mse,cross_entropy trainer.monitor=val/loss")
    assert found["metric"] == "val/accuracy"
    assert "cannot be compared by their values, so this goes by val/accuracy" in study.err
    study("-m seed=0,1 trainer.monitor=val/loss", "alike")
    assert "warning" not in study.err
