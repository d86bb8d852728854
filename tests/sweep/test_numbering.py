"""Settings that follow a trial's number, and trials in folders of the user's choice."""

import json
import shlex
import shutil
from dataclasses import replace

import pytest
from mlflow import MlflowClient

from tests.config.hydra_keys.listening import TINY
from tests.sweep.studies import summary_of
from toolkit.storage import RunFolder, SweepFolder, SweepRecord
from toolkit.storage.folders import sweep_around

pytestmark = pytest.mark.slow

SEARCH = "tune", "optimizer.lr=tag(log,interval(1e-4,1))", "study.trials=10", "sweep.workers=2"


def seeds(folder):
    sweep = SweepFolder(folder)
    return [sweep.run_of(trial).read_config()["seed"] for trial in sweep.read_trials()]


def test_numbers_are_given_after_doubles_are_dropped(says, here):
    grid = "loss=mse,huber", "loss.delta=0.5,2", "seed=${hydra:job.num}", "data=diabetes"
    said = says(0, "-m", *TINY, *grid, "hydra.sweep.dir=s")
    assert seeds(here / "s") == [0, 1, 2]
    best = next(line for line in said.splitlines() if "hydra.job.num=" in line)
    says(0, *shlex.split(best)[2:], "tracking.enabled=false", "hydra.run.dir=run")
    summary = summary_of(here / "s")
    expected = summary["trials"][summary["best"]]["weights_sha256"]
    assert RunFolder(here / "run").read_result().weights_sha256 == expected


def test_a_setting_that_follows_the_number_is_no_double_of_zero(says, here):
    name = "tracking.name=t${hydra:job.num}"
    says(0, "-m", *TINY, "seed=0,${hydra.job.num}", name, "hydra.sweep.dir=s")
    assert seeds(here / "s") == [0, 1]
    assert RunFolder(here / "s/1").read_config()["tracking"]["name"] == "t1"


def test_a_search_numbers_its_later_trials_and_is_extended_without_trust(says, here):
    own = "seed=${hydra:job.num}", "hydra.sweep.subdir=trial/${hydra:job.num}", "study.prune=true"
    says(0, *SEARCH, *TINY, *own, "hydra.sweep.dir=s")
    says(0, "resume", "s", "study.trials=12")
    assert seeds(here / "s") == list(range(12))
    assert len([*(here / "s/trial").iterdir()]) == 12
    assert SweepFolder(here / "s").read_trial(11).config["trainer"]["thresholds"]


def test_a_later_trial_whose_folder_is_taken_gets_its_number_too(says, here):
    study = "optimizer=sgd,adam", "study.trials=0", "study.seeds=2", "study.splits=1"
    subdir = "hydra.sweep.subdir=${hydra:runtime.choices.optimizer}/${calc:${seed}%2}"
    says(0, "compare", *TINY, *study, subdir, "hydra.sweep.dir=s")
    assert "has it too" in " ".join(says(0, "resume", "s", "study.seeds=3").split())
    rows = summary_of(here / "s")["trials"]
    assert [row["subdir"].rpartition("_")[2] for row in rows[4:]] == ["4", "5"]
    says(0, "refit", "s")


@pytest.mark.parametrize(
    ("subdir", "message"),
    [
        ("same", "trial 1 cannot have the folder 'same': trial 0 has it too"),
        ("${optimizer.lr}", "trial 0 has it too"),
        ("a/${tracking.name}", "would lie in each other"),
        ("../${seed}", "not inside the sweep's folder"),
        ("${hydra:runtime.cwd}/${seed}", "not inside the sweep's folder"),
        ("plans/${seed}", "needs the name plans itself"),
        (".${seed}", "hidden folder"),
        ("x" * 300 + "${seed}", "at most 255 bytes"),
        ("${sed}", "'sed' not found"),
        ("", "is empty"),
    ],
)
def test_folders_that_cannot_be_are_refused_at_once(says, write, here, subdir, message):
    write("experiments/a.yaml", "{seed: 0, tracking: {name: b/c}}")
    write("experiments/b.yaml", "{seed: 1, tracking: {name: b}}")
    said = says(2, "-m", *TINY, "experiment=a,b", f"hydra.sweep.subdir={subdir}")
    assert message in " ".join(said.split())
    assert "hydra.sweep.subdir" in said
    assert not (here / "outputs").exists()


@pytest.mark.parametrize("subdir", ["../out", "{here}/out", "link/0"])
def test_a_stored_folder_name_never_leads_out_of_its_sweep(says, here, subdir):
    says(0, "-m", *TINY, "hydra.sweep.dir=s")
    (here / "out").mkdir(), (here / "s/link").symlink_to(here / "out")
    folder = SweepFolder(here / "s")
    folder.write_trials([replace(folder.read_trial(0), subdir=subdir.format(here=here))], 0)
    for command in ("resume", "report", "refit"):
        assert "plans is damaged" in says(2, command, "s")
    assert not any((here / "out").iterdir())


def test_a_stored_folder_name_reads_no_variable_without_trust(says, here):
    search = *SEARCH[:2], "study.trials=1", "hydra.sweep.subdir=${oc.env:LANG,C}/${hydra.job.num}"
    says(0, *search, *TINY, "hydra.sweep.dir=s")
    assert "--trust-code" in says(2, "resume", "s", "study.trials=2")
    assert len(SweepFolder(here / "s").read_trials()) == 1


def test_nested_trials_are_found_by_every_command_and_by_mlflow(says, here):
    names = (
        "hydra.job.config.override_dirname.exclude_keys=[model,trainer.steps,backend.fused,seed]"
    )
    subdir = "hydra.sweep.subdir=${hydra.job.override_dirname}/seed=${seed}"
    grid = "optimizer.lr=1e-9,0.1", "seed=0", "hydra.sweep.dir=first"
    said = says(0, "-m", *TINY[:3], *grid, names, subdir)
    assert "first/optimizer.lr=0.1/seed=0" in said
    shutil.move("first", "s")
    best = RunFolder(here / "s/optimizer.lr=0.1/seed=0")
    assert sweep_around(best).read(SweepRecord).kind == "sweep"
    assert "s/optimizer.lr=0.1/seed=0" in says(2, "replay", "s")
    assert "s/optimizer.lr=0.1/seed=0" in says(0, "refit", "s", "tracking.enabled=false")
    parent, own = (json.loads((x / "mlflow.json").read_text()) for x in (here / "s", best.path))
    tags = MlflowClient(own["uri"]).get_run(own["run_id"]).data.tags
    assert tags["mlflow.parentRunId"] == parent["run_id"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("s${seed}", ["sweep seed=3,4", "s3", "s4"]),
        ("all", ["all", "grid seed=3 #0", "grid seed=4 #1"]),
    ],
)
def test_a_name_that_differs_between_trials_is_theirs(says, here, name, expected):
    says(0, "-m", *TINY, "seed=3,4", f"hydra.job.name={name}", "hydra.sweep.dir=s")
    files = "sweep.json", "0/run.json", "1/run.json"
    names = [json.loads((here / "s" / each).read_text())["name"] for each in files]
    assert [names[0][:14], *names[1:]] == expected


def test_the_best_command_runs_with_a_config_folder_and_a_numbered_name(says, write):
    write("far/experiments/far.yaml", "optimizer: {lr: 0.02}")
    lines = "--config-dir", "far", "experiment=far", "tracking.name=t${hydra:job.num}", "seed=0,1"
    said = says(0, "-m", *lines, *TINY)
    best = next(line for line in said.splitlines() if "hydra.job.num=" in line)
    assert "finished" in says(0, *shlex.split(best)[2:], "tracking.enabled=false")
