"""Sweeps, searches and comparisons through the real command, on real workers."""

import csv
import json
import shlex
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
import yaml
from mlflow import MlflowClient
from scipy import stats

from tests import kills
from toolkit.cli import sweeping
from toolkit.cli.main import main
from toolkit.cli.terminal import Terminal
from toolkit.sweep.verdict import rounded
from toolkit.tracking.folder import SweepFolder
from toolkit.tracking.journal import read_journal

pytestmark = pytest.mark.slow

SMALL = "model.hidden=[8] trainer.steps=12 trainer.eval_every=2 backend.fused=false"
QUIET = "tracking.enabled=false"
RATES = "optimizer.lr=tag(log,interval(1e-4,3))"
FAULTY = """
import os, signal
from toolkit import losses
def loss(outputs, targets, fault="none"):
    if len(targets) == 64 and not os.path.exists("mended"):
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        assert fault != "raises", "as planned"
    return losses.cross_entropy(outputs, targets) * (float("nan") if fault == "diverges" else 1)
"""


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture
def study(here, capsys):
    def study(line, name="s", status=0, base=f"{SMALL} {QUIET}"):
        first, *words = line.split()
        assert main([first, *base.split(), *words, f"hydra.sweep.dir={name}"]) == status
        study.out, study.err = capsys.readouterr()
        return summary_of(here / name) if status != 2 else study.err

    return study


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


def test_losses_are_never_ranked_by_their_own_values(study):
    found = study("-m loss=mse,cross_entropy trainer.monitor=val/loss")
    assert {each["metric"] for each in found["settings"]} == {"val/accuracy"}
    found = study(
        "compare loss=mse,cross_entropy trainer.monitor=val/loss study.trials=0 study.seeds=2", "c"
    )
    assert found["verdict"]["metric"] == "test/accuracy"


def test_a_trial_that_raises_diverges_or_is_killed_does_not_stop_the_rest(study, write, here):
    write("faulty.py", FAULTY)
    line = "-m loss._target_=faulty.loss loss.fault=raises,killed,diverges,none"
    found = study(line, status=1)
    assert [row["status"] for row in found["trials"]] == [
        "failed",
        "failed",
        "diverged",
        "finished",
    ]
    assert "trial 0 (loss.fault=raises) failed: AssertionError: as planned" in study.err
    assert "trial 1: its process was killed by SIGKILL" in study.out
    assert "retry      toolkit resume s --trust-code\n" in study.out
    assert "best run   s/3\n" in study.out
    hasty = study(f"{line} sweep.fail_fast=true sweep.workers=1", "hasty", 1)
    assert [row["status"] for row in hasty["trials"]] == ["failed", "pending", "pending", "pending"]
    write("mended", "")
    before = (here / "s/3/result.json").read_bytes()
    assert main(["resume", "s"]) == 2
    assert main(["resume", "s", "--trust-code"]) == 0
    assert (here / "s/3/result.json").read_bytes() == before
    assert (
        len(
            {
                row["weights_sha256"]
                for row in summary_of(here / "s")["trials"]
                if row["status"] == "finished"
            }
        )
        == 1
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m optimizer.lr=0.1,-1", "optimizer.lr: expected a number of at least 0"),
        ("-m seed=range(101) data.split_seed=range(100)", "this grid has 10,100 trials"),
        ("-m seed=0,1 loss.delta=1", "no run uses this setting"),
        ("-m optimizer.lr=interval(0,1)", "use toolkit tune"),
        ("-m seed=0,1 study.seeds=3", "is for toolkit compare"),
        ("-m seed=0,1 sweep.worker=3", "Did you mean 'workers'"),
        ("-m seed=0,1 hydra/launcher=jobli", "Did you mean 'joblib'"),
        ("-m seed=0,1 hydra/launcher=joblib hydra.launcher.njobs=2", "njobs"),
        ("tune trainer.batch_size=interval(8,64)", "int(interval(a, b))"),
        (
            "tune model.dropout=interval(0,1)",
            "model.dropout: expected a number of at least 0 and below 1",
        ),
        ("tune optimizer.lr=tag(log,interval(0,1))", "above 0 for a logarithmic one"),
        ("tune data.val_fraction=0", "goes by validation data"),
        ("compare optimizer=sgd", "at least two candidates"),
        ("compare optimizer=sgd,adam seed=0,1", "study.seeds"),
        ("compare study.candidates={seed:[1,2],optimizer:[sgd,adam]}", "study.seeds"),
        ("compare optimizer=sgd,adam seed=int(interval(0,5))", "seed: cannot be searched"),
        ("tune study.space.data.split_seed=0,1", "data.split_seed: cannot be searched"),
        ("compare data=digits,diabetes", "different metrics"),
        ("compare optimizer=sgd,adam loss.delta=interval(1,2)", "no run uses this setting"),
        ("compare optimizer=sgd,adam study.trials=6000", "this study has 12,020 trials"),
    ],
)
def test_nothing_starts_unless_every_trial_is_valid(study, here, line, message):
    assert message in study(line, status=2)
    assert not any(here.iterdir())


@pytest.mark.parametrize("sampler", ["tpe", "quasi_random"])
def test_a_search_ends_with_overrides_that_give_its_best_trial(study, train, sampler):
    found = study(
        f"tune {RATES} model.activation=relu,tanh trainer.batch_size=range(16,49,16) "
        f"study.trials=12 study.sampler={sampler}"
    )
    assert len({row["setting"] for row in found["trials"]}) == 12
    assert not any(name.startswith("test/") for row in found["trials"] for name in row["metrics"])
    best = found["trials"][found["best"]]
    assert best["metrics"]["val/accuracy"] == max(
        row["metrics"].get("val/accuracy", 0) for row in found["trials"]
    )
    [pasted] = [
        line.split(maxsplit=2)[2] for line in study.out.splitlines() if line.startswith("best  ")
    ]
    assert train(*SMALL.split(), *shlex.split(pasted)).weights_sha256 == best["weights_sha256"]


def test_pruning_stops_what_optunas_median_pruner_would(study, write, here):
    write(
        "experiments/e.yaml",
        "study:\n  space:\n    optimizer:\n      lr: tag(log, interval(1e-4, 3))",
    )
    found = study("tune experiment=e study.prune=true study.trials=16 sweep.workers=2")
    oracle = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(4, 2))
    for wave in [found["trials"][:8], *(found["trials"][k : k + 2] for k in range(8, 16, 2))]:
        asked = [oracle.ask() for _ in wave]
        for row, trial in zip(wave, asked, strict=True):
            lines = read_journal(here / "s" / str(row["trial"]) / "metrics.jsonl")[0]
            verdicts = [
                trial.report(line["val/accuracy"], k) or trial.should_prune()
                for k, line in enumerate(lines[:5])
            ]
            assert verdicts == [False] * (len(verdicts) - 1) + [row["status"] == "pruned"]
            for line in lines[5:]:
                trial.report(line["val/accuracy"], 5)
        for row, trial in zip(wave, asked, strict=True):
            oracle.tell(trial, 0.0) if row["status"] == "finished" else oracle.tell(
                trial, state=optuna.trial.TrialState.PRUNED
            )
    pruned = [row["trial"] for row in found["trials"] if row["status"] == "pruned"]
    assert main(["replay", f"s/{pruned[0]}"]) == 0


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


TINY = "study.trials=2 study.seeds=2"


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


def back_to_tuning(folder):
    """As a comparison of two candidates is when it is killed after its four tuning trials."""
    (folder / "plans/4.json").unlink()
    for number in range(4, 8):
        shutil.rmtree(folder / str(number))


def test_a_study_resumes_from_elsewhere_with_its_data_and_config_dir(
    study, write, here, monkeypatch, capsys
):
    write("t.csv", "x,y\n" + "".join(f"{k % 7},{k * 0.37}\n" for k in range(60)))
    write("more/experiment/e.yaml", "# @package _global_\nseed: 5")
    data = "data=table data.path=t.csv data.target=y"
    whole = study(f"compare optimizer=sgd,adam experiment=e {data} {TINY} -cd more")
    assert whole["command"].endswith(shlex.join(["--config-dir", str(here / "more")]))
    back_to_tuning(here / "s")
    monkeypatch.chdir(here / "more")
    assert main(["resume", "../s"]) == 2
    assert "read again with --trust-code" in " ".join(capsys.readouterr().err.split())
    assert main(["resume", "../s", "--trust-code"]) == 0
    assert summary_of(here / "s") == whole


@pytest.mark.parametrize("line", ["tracking.name=x", r"tracking.wait=$\{seed\}"])
def test_a_stored_study_resolves_no_interpolation_without_trust(study, here, capsys, line):
    study(f"compare optimizer=sgd,adam {TINY}")
    back_to_tuning(here / "s")
    folder = SweepFolder(here / "s")
    about = folder.read("sweep")
    folder.write("sweep", {**about, "fixed": [*about["fixed"], line]})
    assert main(["resume", "s"]) == (2 if "$" in line else 0)
    assert ("hold interpolations" in capsys.readouterr().err) == ("$" in line)


def test_resuming_checks_its_tracking_settings(study, capsys):
    study("-m seed=0,1")
    assert main(["resume", "s", "tracking.wait=soon"]) == 2
    assert "tracking.wait: expected" in capsys.readouterr().err


def started(here, line):
    words = [
        *line.split()[:1],
        *f"{SMALL} trainer.steps=400 trainer.eval_every=50".split(),
        *line.split()[1:],
    ]
    return kills.start(here, *words, "sweep.workers=2")


@pytest.mark.parametrize(
    "line",
    [
        "-m seed=range(12)",
        f"tune {RATES} study.prune=true study.trials=14",
        "compare optimizer=sgd,adam study.trials=4 study.seeds=3",
    ],
)
def test_a_study_that_is_killed_and_stopped_ends_with_the_same_table(here, line):
    process = started(here, f"{line} {QUIET} hydra.sweep.dir=broken")
    kills.until((here / "broken/3/run.json").exists, process)
    assert kills.kill(process)
    process = kills.start(here, "resume", "broken")
    kills.until((here / "broken/9/run.json").exists, process)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    shutil.move("broken", "moved")
    assert kills.start(here, "resume", "moved").wait() == 0
    assert started(here, f"{line} {QUIET} hydra.sweep.dir=whole").wait() == 0
    assert summary_of(here / "moved") == summary_of(here / "whole")
    assert (here / "moved/trials.csv").read_text() == (here / "whole/trials.csv").read_text()


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_every_launcher_gives_the_same_folders_summary_and_parent_run(study, here, write, launcher):
    write("faulty.py", FAULTY)
    line = "-m loss._target_=faulty.loss loss.fault=none,killed optimizer.lr=1e-3,1e-2"
    expected = study(line, "plain", 1)
    arguments = [*line.split(), *SMALL.split(), f"hydra/launcher={launcher}", "hydra.sweep.dir=s"]
    assert subprocess.run([sys.executable, "-m", "toolkit", *arguments]).returncode == 1
    found = summary_of(here / "s")
    assert found["settings"] == expected["settings"]
    assert [row["weights_sha256"] for row in found["trials"]] == [
        row["weights_sha256"] for row in expected["trials"]
    ]
    client = MlflowClient(f"sqlite:///{here}/outputs/mlflow.db")
    parent = json.loads((here / "s/mlflow.json").read_text())["run_id"]
    runs = {
        run.info.run_id: run
        for run in client.search_runs([client.get_run(parent).info.experiment_id])
    }
    assert {"report.html", "trials.csv"} <= {each.path for each in client.list_artifacts(parent)}
    assert runs.pop(parent).info.status == "FAILED"
    assert len(runs) == 4
    for run in runs.values():
        row = found["trials"][int(run.data.tags["toolkit.trial"])]
        attached = {each.path for each in client.list_artifacts(run.info.run_id)}
        assert (run.data.tags["mlflow.parentRunId"], run.data.tags["toolkit.status"]) == (
            parent,
            row["status"],
        )
        assert run.data.metrics.get("val/best/accuracy") == row["metrics"].get("val/accuracy")
        assert run.data.metrics.get("val/best/step") == row["best_step"]
        assert ({"plots", "model"} <= attached) == (row["trial"] == found["best"])


def test_a_trial_that_submitit_requeues_goes_on_from_the_step_it_had_reached(study, write, here):
    write(
        "cut.py",
        "import os, signal, time\nfrom toolkit import losses\ncalls = []\n"
        "def loss(outputs, targets):\n"
        "    calls.extend([1] * (len(targets) == 64))\n"
        "    if len(calls) == 5 and not os.path.exists('warned'):\n"
        "        open('warned', 'w').close()\n"
        "        os.kill(os.getpid(), signal.SIGUSR2)\n"
        "        time.sleep(0.2)\n"
        "    return losses.cross_entropy(outputs, targets)\n",
    )
    line = "-m seed=0 loss._target_=cut.loss"
    found = study(f"{line} hydra/launcher=submitit_local", "requeued")
    assert found["settings"] == study(line)["settings"]
    about = json.loads((here / "requeued/0/run.json").read_text())
    assert [each["step"] for each in about["resumed"]] == [5]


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


def test_a_sweep_says_what_it_took_the_target_for(study, write, here):
    write("t.csv", "x,<b>\n" + "".join(f"{k**0.5},{k % 3}\n" for k in range(60)))
    study("-m seed=0,1 data=table data.path=t.csv data.target=<b>")
    assert "<b>: taken as classes; data.task=regression" in study.out
    assert "&lt;b&gt;: taken as classes" in (here / "s/report.html").read_text()


def test_the_time_left_leaves_out_the_wait_for_the_first_step(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(sweeping, "time", clock)
    now, shown, trial = 0, sweeping.SweepTerminal(Terminal()), SimpleNamespace(number=0)
    about = {"kind": "sweep", "expected": 2, "metric": "val/loss", "threads": 1}
    shown.began(about | {"examples": {"train": 1, "val": 1, "test": 1}})
    now = 60
    shown.progressed(trial, 0.01)
    now = 70
    shown.progressed(trial, 0.51)
    assert capsys.readouterr().out.endswith("0/2 trials\n0/2 trials  0:30 left\n")


def test_the_search_seed_moves_the_points_and_each_is_tried_on_every_tuning_seed(study):
    first = study(f"tune {RATES} study.trials=2", "first")["trials"]
    other = study(f"tune {RATES} study.trials=2 study.search_seed=1 study.tuning_seeds=2")["trials"]
    assert [each["repeat"] for each in other] == ["seed=0", "seed=1"] * 2
    assert len({each["lr"] for each in first + other}) == 4
