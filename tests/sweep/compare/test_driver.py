"""`toolkit compare` through the real command, on real workers."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.sweep.studies import QUIET, TINY, summary_of
from toolkit.cli.main import main

pytestmark = pytest.mark.slow


def best_and_last_loss(run):
    result = json.loads((run / "result.json").read_text())
    return result["metrics"]["val/loss"], result["last"]["val/loss"]


def test_each_split_tunes_without_its_test_rows_and_every_row_is_tested_once(study, here):
    found = study("compare optimizer=sgd,adam study.trials=3 study.seeds=5 study.splits=3 seed=7")
    tested, seeds = {}, {"tune": set(), "confirm": set()}
    for row in found["trials"]:
        seeds[row["stage"]].add(
            yaml.safe_load((here / f"s/{row['trial']}/config.yaml").read_text())["seed"]
        )
        assert ("test/accuracy" in row["metrics"]) == (row["stage"] == "confirm")
        if (row["split"], row["stage"]) not in tested:
            assert main(["predict", f"s/{row['trial']}", "--split", "test", "-o", "t.csv"]) == 0
            tested[row["split"], row["stage"]] = pd.read_csv("t.csv").row.tolist()
    assert all(tested[k, "tune"] == tested[k, "confirm"] for k in range(3))
    assert sorted(row for k in range(3) for row in tested[k, "confirm"]) == list(range(1797))
    assert seeds["confirm"] == set(range(8, 14)) - seeds["tune"]
    for each in found["verdict"]["candidates"]:
        own = [x for x in found["trials"] if x["candidate"] == each["name"]]
        scores = [x["metrics"]["test/accuracy"] for x in own if x["stage"] == "confirm"]
        assert (each["n"], each["mean"]) == (6, pytest.approx(np.mean(scores)))
        for split, point in enumerate(each["points"]):
            tried = [x for x in found["settings"] if x.get("split") == split and x["n"] == 2]
            losses = {
                x["setting"]: sum(sum(best_and_last_loss(here / f"s/{k}")) for k in x["trials"])
                for x in tried
                if x["candidate"] == each["name"]
            }
            assert f"lr={point['optimizer.lr']}" in min(losses, key=losses.get)
    (here / "s/summary.json").unlink()
    assert main(["report", "s"]) == 0
    assert summary_of(here / "s") == found


@pytest.mark.parametrize(("monitor", "chosen"), [("val/accuracy", "0.001"), ("val/loss", "0.1")])
def test_the_last_loss_counts_in_tuning_if_a_count_picks_the_checkpoint(
    study, here, write, monitor, chosen
):
    """The rate 0.1 has the better checkpoint, and is then ruined by a jump in the schedule."""
    write("rates.yaml", "study: {space: {optimizer.lr: [0.001, 0.1], optimizer.momentum: null}}")
    jump = "scheduler=piecewise scheduler.boundaries=[0.8] scheduler.values=[1,300]"
    settings = f"{jump} trainer.monitor={monitor} study.trials=4 study.seeds=2 study.splits=1"
    found = study(
        f"compare experiment=rates.yaml optimizer=sgd optimizer.momentum=0.8,0.9 {settings}"
    )
    tuning = [x for x in found["trials"] if x["stage"] == "tune"]
    losses = {x["setting"][-3:]: best_and_last_loss(here / f"s/{x['trial']}") for x in tuning}
    assert losses["0.1"][0] < losses["001"][0]
    assert sum(losses["0.1"]) > sum(losses["001"])
    assert [x["point"] for x in found["verdict"]["candidates"]] == [{"optimizer.lr": chosen}] * 2


def test_it_ends_with_three_ways_to_train_the_recommended_settings(study, here):
    found = study("compare optimizer=sgd,adam study.trials=2 study.seeds=4 study.splits=2 seed=3")
    commands = dict(re.findall(r"^(train|or|refit) +toolkit (.*)$", study.out, re.MULTILINE))
    for name, line in commands.items():
        assert main([*shlex.split(line), QUIET, f"hydra.run.dir={name}"]) == 0
    results = {x: json.loads((here / x / "result.json").read_text()) for x in commands}
    assert results["train"]["weights_sha256"] == results["or"]["weights_sha256"]
    point = found["verdict"]["candidates"][0]["point"]
    for name in commands:
        config = yaml.safe_load((here / name / "config.yaml").read_text())
        assert config["optimizer"]["lr"] == float(point["optimizer.lr"])
    assert json.loads((here / "refit/data.json").read_text())["examples"]["train"] == 1797
    assert study.out.index(found["verdict"]["statement"]) < study.out.index("candidate  ")


def test_falling_back_on_fewer_splits_is_warned_of(study, write):
    write("t.csv", "x,y,by\n" + "".join(f"{k % 7},{k * 0.37},{k % 3}\n" for k in range(60)))
    data = "data=table data.path=t.csv data.target=y data.split=group data.split_by=by"
    study(f"compare optimizer=sgd,adam study.trials=0 study.seeds=2 study.baselines=false {data}")
    assert "the data cannot be divided into 4 splits, so this uses fewer: " in study.err


def test_a_budget_goes_on_until_it_is_decided(study):
    line = "compare optimizer.lr=0.03,0.031 study.trials=0 study.seeds=2 study.splits=1"
    assert not study(f"{line} study.margin=0.012")["verdict"]["decided"]
    verdict = study(f"{line} study.margin=0.012 study.budget=10m", "on")["verdict"]
    assert verdict["decided"]
    assert verdict["candidates"][0]["n"] > 2
    assert "Adding runs of" in study.out


def test_a_spent_budget_ends_undecided_with_a_bound(study):
    line = "compare optimizer.adam.eps=1e-8,1e-7 study.trials=4 study.seeds=2 study.splits=1"
    found = study(f"{line} study.margin=0 study.budget=0.01s")
    assert (found["verdict"]["decided"], found["verdict"]["regret"] > 0) == (False, True)
    assert "these settings, as given" in found["verdict"]["scope"]
    assert "the budget had time for 1 of the 4 settings" in study.err


@pytest.mark.parametrize("split", ["group", "time", "file"])
def test_groups_times_and_a_test_file_are_respected(study, here, split):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 2)), columns=["x", "y"])
    table.assign(by=np.arange(240) // 4).to_csv("t.csv", index=False)
    table[:30].assign(x=0.5, by=0).to_csv("test.csv", index=False)
    how = f"data.split={split} data.split_by=by" if split != "file" else "data.test_path=test.csv"
    data = f"data=table data.path=t.csv data.target=y study.baselines=false {how}"
    found = study(f"compare optimizer=sgd,adam study.trials=0 study.seeds=4 {data}")
    tested = []
    for row in found["trials"][::2]:
        rows = {}
        for name in ("train", "val", "test"):
            assert main(["predict", f"s/{row['trial']}", "--split", name, "-o", "p.csv"]) == 0
            rows[name] = pd.read_csv("p.csv")
        seen = pd.concat([rows["train"], rows["val"]])
        tested += rows["test"].row.tolist()
        if split == "file":
            assert (rows["test"].x == 0.5).all()
        else:
            assert not set(seen.by) & set(rows["test"].by)
            assert split != "time" or seen.by.max() < rows["test"].by.min()
    assert len(set(tested)) == {"group": 240, "time": 120, "file": 30}[split]


@pytest.mark.parametrize("name", ["optimizers", "outliers", "schedules"])
def test_each_shipped_study_runs(study, name):
    small = (
        "data.examples=60 data.val_examples=9 data.test_examples=9" if name == "schedules" else ""
    )
    found = study(
        f"compare experiment=studies/{name} {TINY} {small}",
        base=f"trainer.steps=2 backend.fused=false {QUIET}",
    )
    assert (
        len(found["verdict"]["candidates"])
        == {"optimizers": 3, "outliers": 2, "schedules": 4}[name]
    )


def test_a_candidate_without_a_range_is_named_as_untuned(study, write):
    write("conf/optimizer/mine.yaml", "chain: [adam, lr]")
    found = study(f"compare optimizer=mine,sgd {TINY}")
    assert "(optimizer=mine as given)" in found["verdict"]["scope"]
    assert [x.split()[0] for x in found["warnings"] if "no range" in x] == ["optimizer=mine"]
    assert "optimizer=mine: no range, so it runs as given" in study.out.partition("candidate")[0]
    assert (
        f"best run   s/{found['best']}, of {found['verdict']['candidates'][0]['name']},"
        in study.out
    )
