"""`toolkit compare` through the real command, on real workers."""

import pytest
import yaml
from scipy import stats

from tests.sweep.studies import FAULTY, QUIET, TINY, summary_of
from toolkit.cli.main import main
from toolkit.sweep.verdict import rounded

pytestmark = pytest.mark.slow


def test_a_comparison_tunes_alike_and_confirms_the_best_on_fresh_paired_seeds(study, here):
    found = study("compare optimizer=sgd,adam study.trials=4 study.seeds=6 seed=7 trainer.steps=30")
    seeds = {
        row["trial"]: yaml.safe_load((here / f"s/{row['trial']}/config.yaml").read_text())["seed"]
        for row in found["trials"]
    }
    scores = {}
    for name in ("optimizer=sgd", "optimizer=adam"):
        tuning, confirming = (
            [x for x in found["trials"] if (x["candidate"], x["stage"]) == (name, stage)]
            for stage in ("tune", "confirm")
        )
        best = max(tuning, key=lambda row: row["metrics"]["val/accuracy"])
        assert [seeds[row["trial"]] for row in tuning + confirming] == [7] * 4 + list(range(8, 14))
        assert {row["setting"] for row in confirming} == {best["setting"]}
        assert not any("test/accuracy" in row["metrics"] for row in tuning)
        scores[name] = [row["metrics"]["test/accuracy"] for row in confirming]
    [pair] = found["verdict"]["pairs"]
    assert pair["p"] == pytest.approx(stats.ttest_rel(*scores.values()).pvalue)
    assert "these tuned settings, over 6 seeds on one split" in study.out
    (here / "s/summary.json").unlink()
    assert main(["report", "s"]) == 0
    assert summary_of(here / "s") == found


@pytest.mark.parametrize(
    ("line", "outcome", "winner"),
    [
        ("optimizer.lr=1e-5,3e-2", "better", "optimizer.lr=0.03"),
        ("optimizer=adam,adamw optimizer.weight_decay=0", "equivalent", None),
        ("optimizer=sgd loss=mse optimizer.lr=1e9,1e-9", "better", "optimizer.lr=1e-09"),
        (
            "data=diabetes optimizer.lr=1e-5,3e-2 data.fold=0,1,2,3,4 study.seeds=2",
            "better",
            "optimizer.lr=0.03",
        ),
    ],
)
def test_verdicts_on_settings_as_given(study, line, outcome, winner):
    found = study(f"compare study.trials=0 study.seeds=6 {line}")
    assert (found["verdict"]["outcome"], found["winner"]) == (outcome, winner)
    assert found["verdict"]["unit"] == ("fold" if "fold" in line else "seed")
    assert found["verdict"]["candidates"][1]["diverged"] == (6 if "1e9" in line else 0)


def test_an_edge_and_a_difference_within_the_sampling_error_are_warned_of(study):
    study(
        "compare optimizer=adam optimizer.adam.b2=0.99,0.5 "
        "optimizer.lr=tag(log,interval(1e-4,5e-3)) trainer.monitor=val/loss study.seeds=2 "
        "study.margin=0"
    )
    assert "is at the upper edge of its range (0.0001 to 0.005)" in study.err
    study("compare optimizer.lr=3e-3,4e-3 study.trials=0 study.seeds=2 study.margin=0", "close")
    assert "the test split's own sampling error" in study.err


@pytest.mark.parametrize("name", ["optimizers", "outliers", "schedules"])
def test_each_shipped_study_runs(study, name):
    small = (
        "data.examples=60 data.val_examples=9 data.test_examples=9" if name == "schedules" else ""
    )
    found = study(
        f"compare experiment=studies/{name} study.trials=2 study.seeds=2 {small}",
        base=f"trainer.steps=2 backend.fused=false {QUIET}",
    )
    assert (
        len(found["verdict"]["candidates"])
        == {"optimizers": 3, "outliers": 2, "schedules": 4}[name]
    )


def test_runs_without_test_scores_are_compared_on_validation_data(study):
    line = "compare optimizer=sgd,adam study.trials=0 study.seeds=2 trainer.score_test=false"
    verdict = study(f"{line} study.confidence=0.995")["verdict"]
    assert (verdict["metric"], verdict["pairs"][0]["test"]) == ("val/accuracy", "t")
    assert "which flatters them" in verdict["scope"]
    assert "99.5% interval" in study.out


def test_candidates_that_always_diverge_are_not_promised_more_seeds(study):
    study("compare optimizer=sgd loss=mse optimizer.lr=1e9,1e10 study.trials=0 study.seeds=2")
    assert "apart: both diverged on every seed." in study.out


def test_large_differences_are_written_out():
    assert [rounded(x) for x in (5432.1, -1641234.0, 0.012345)] == ["5,430", "-1,640,000", "0.0123"]


def test_a_verdict_warns_of_tuning_trials_that_failed(study, write):
    write("faulty.py", FAULTY)
    line = "compare experiment=e optimizer=sgd,adam loss._target_=faulty.loss"
    write("experiments/e.yaml", "study:\n  space:\n    loss.fault: [none, raises]")
    assert study(f"{line} {TINY}", status=1)["verdict"]
    assert "optimizer=sgd: 1 of its tuning trials failed" in study.err
    assert "retry" not in study.out.split()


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
