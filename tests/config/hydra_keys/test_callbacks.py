"""Callbacks hear what they would in Hydra, variables are set for a job, and both need trust."""

import os
import pickle
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.config.hydra_keys.listening import CALLBACK, EAR, READING, TINY, heard, names
from tests.runner.stopped import run_until
from tests.sweep.studies import FAULTY, summary_of
from toolkit import UserError

APP = """
import hydra
@hydra.main(".", "plain", "1.3")
def main(config):
    pass
main()
"""
VARIABLE = "hydra.job.env_set.HEARD=2"
OF_A_RUN = ["on_run_start", "on_job_start", "on_job_end", "on_run_end"]
STUDY = ["study.trials=0", "study.seeds=2", "study.splits=1", "optimizer=sgd,adam"]


@pytest.fixture(autouse=True)
def _ear(write):
    write("ear.py", EAR), write("faulty.py", FAULTY), write("reading.py", READING)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [["seed=3"], ["-m", "seed=3,4"]])
def test_the_events_are_those_of_a_plain_hydra_app(says, write, here, mode):
    write("app.py", APP), write("plain.yaml", "seed: 3")
    own = [f"+{CALLBACK}", "+hydra.callbacks.two={_target_:ear.Ear,tag:two}", f"+{VARIABLE}"]
    own += ["hydra.job.name=x"]
    subprocess.run([sys.executable, "app.py", *mode, *own], check=True)
    (here / "events").rename("hydras")
    says(0, *mode, *own, *TINY, *["sweep.workers=1"] * ("-m" in mode))
    same = ("event", "tag", "arguments", "began", "name", "num", "mode", "variable", "status")
    ours, hydras = (heard(file=name) for name in ("events", "hydras"))
    assert [[x.get(key) for key in same] for x in ours] == [
        [x.get(key) for key in same] for x in hydras
    ]
    assert {(x["value"], x["steps"]) for x in heard("on_job_end")} == {("Result", 2)}


def test_a_run_that_fails_tells_its_callbacks_and_restores_the_variables(train, monkeypatch):
    monkeypatch.setenv("HEARD", "before")
    with pytest.raises(AssertionError, match="as planned"):
        train(*TINY, CALLBACK, VARIABLE, "loss._target_=faulty.loss", "loss.fault=raises")
    assert (names(), os.environ["HEARD"]) == (OF_A_RUN, "before")
    assert [(x["status"], x["value"]) for x in heard()[2:]] == [("FAILED", "AssertionError")] * 2


def test_a_callback_that_raises_is_a_warning_and_one_that_cannot_be_made_an_error(
    train, write, here
):
    write("bad.py", "class Bad:\n    def __init__(self, size): 1 / size")
    with pytest.raises(UserError, match=r"hydra\.callbacks\.x: cannot be made: ZeroDivisionError"):
        train(*TINY, "hydra.callbacks.x={_target_:bad.Bad,size:0}")
    assert not (here / "outputs").exists()
    with pytest.warns(UserWarning, match=r"Callback Bad\.on_\w+ raised AttributeError"):
        assert train(*TINY, "hydra.callbacks.x={_target_:bad.Bad,size:1}").status == "finished"


def test_hydras_own_callback_pickles_the_result(train):
    target = "hydra.experimental.callbacks.PickleJobInfoCallback"
    result = train(*TINY, f"hydra.callbacks.x._target_={target}")
    outcome = pickle.loads((result.path / ".hydra/job_return.pickle").read_bytes())
    assert (outcome.return_value.metrics, outcome.cfg.trainer.steps) == (result.metrics, 2)


@pytest.mark.slow
def test_a_file_of_the_group_gives_callbacks_and_an_override_removes_one(train, write):
    write("conf/hydra/callbacks/mine.yaml", "ear: {_target_: ear.Ear, tag: 'at ${seed}'}")
    train(*TINY, "hydra/callbacks=mine", "~hydra.callbacks.ear")
    train(*TINY, "hydra/callbacks=mine", "hydra.callbacks.ear=null")
    train(*TINY, "hydra/callbacks=mine", "seed=7")
    assert [each["tag"] for each in heard()] == ["at 7"] * 4


@pytest.mark.slow
def test_the_users_code_and_interpolations_see_the_variables(train, resolve):
    line = [*TINY, "optimizer=sgd", "loss._target_=reading.loss"]
    once, twice = (train(*line, f"hydra.job.env_set.HEARD={x}") for x in (1, 2))
    assert once.weights_sha256 != twice.weights_sha256
    assert resolve(VARIABLE, "seed=${oc.env:HEARD}").spec.seed == 2
    assert resolve("hydra.job.env_set.GPUS=0,1").spec.hydra.env_set == {"GPUS": "0,1"}
    store = resolve("hydra.job.env_set.MLFLOW_TRACKING_URI=sqlite:///own.db").spec.store
    assert store.file.name == "own.db"
    assert "HEARD" not in os.environ


@pytest.mark.slow
@pytest.mark.parametrize("line", [CALLBACK, VARIABLE])
def test_a_stored_run_needs_trust_for_either(says, here, line):
    run_until(5, line)
    (here / "events").unlink(missing_ok=True)
    shutil.copytree("run", "stopped")
    says(0, "resume", "run", "--trust-code")
    assert names() == OF_A_RUN * (line == CALLBACK)
    again = ["experiment=run"], ["experiment=run/config.yaml"], ["-m", "experiment=run"]
    for command in (["resume", "stopped"], ["replay", "run"], ["refit", "run"], *again):
        (here / "events").unlink(missing_ok=True)
        assert "add --trust-code" in " ".join(says(2, *command).split())
        assert names() == []
        says(0, *command, "--trust-code")
        assert len(names()) == 4 * (line == CALLBACK and command[0] != "replay")
    says(0, "experiment=run", f"~{line.partition('.ear')[0].partition('.HEARD')[0]}")


def test_a_longer_run_and_its_replay_have_the_variables(says):
    run_until(5, f"{VARIABLE} loss._target_=reading.loss")
    says(0, "resume", "run", "--trust-code", "trainer.steps=40", "hydra.run.dir=longer")
    assert "identical" in says(0, "replay", "longer", "--trust-code")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_each_trial_ends_for_the_callbacks_however_it_ends(command, write, here, launcher):
    write(
        "experiments/e.yaml",
        f"defaults: [override /hydra/launcher: {launcher}]\n"
        "hydra:\n  sweep: {dir: s, subdir: 'by/${loss.fault}'}\n"
        "  job: {env_set: {HEARD: '${hydra.job.num}'}}\n"
        "  callbacks: {ear: {_target_: ear.Ear, file: '${hydra.sweep.dir}/../events'}}",
    )
    # Submitit takes a minute to give up on a job that is killed again and again.
    ends = ["none", "raises", *["killed"] * (launcher != "submitit_local")]
    faults = "loss._target_=faulty.loss", f"loss.fault={','.join(ends)}"
    done = command("-m", "experiment=e", *TINY, *faults, "sweep.workers=1")
    assert done.returncode == 1, done.stderr
    assert (here / "s/.submitit").exists() == (launcher == "submitit_local")
    assert (names()[0], names()[-1]) == ("on_multirun_start", "on_multirun_end")
    assert {(x["num"], x["status"], x["folder"]) for x in heard("on_job_end")} == {
        (number, "FAILED" if number else "COMPLETED", str(here / "s/by" / end))
        for number, end in enumerate(ends)
    }
    assert all(x["began"] and x["variable"] == str(x["num"]) for x in heard("on_job_start"))

    for name in ("events", "experiments/e.yaml"):
        (here / name).unlink()
    shutil.rmtree(here / "s/.submitit", ignore_errors=True), write("mended", "")
    assert (command("resume", "s").returncode, names()) == (2, [])
    assert command("resume", "s", "--trust-code").returncode == 0
    assert sorted(x["num"] for x in heard("on_job_end")) == [*range(1, len(ends))]
    assert (here / "s/.submitit").exists() == (launcher == "submitit_local")


@pytest.mark.slow
@pytest.mark.parametrize("line", [CALLBACK, VARIABLE])
def test_a_study_is_extended_only_with_trust(says, here, line):
    said = says(0, "compare", *TINY, *STUDY, line, "hydra.sweep.dir=s")
    (here / "events").unlink(missing_ok=True)
    assert "--trust-code" in says(2, "resume", "s", "study.seeds=3")
    assert (names(), len(summary_of(here / "s")["trials"])) == ([], 4)
    says(0, "resume", "s", "study.seeds=3", "optimizer=sgd,adam,lion", "--trust-code")
    assert len(heard("on_job_end")) == 5 * (line == CALLBACK)
    advice = next(x for x in said.splitlines() if "recommended.yaml" in x)
    says(0, *shlex.split(advice)[2:], "tracking.enabled=false")


@pytest.mark.slow
def test_a_benchmark_is_one_multirun_and_a_new_task_has_its_keys(says, here):
    own = CALLBACK, VARIABLE, "hydra.sweep.dir=s", "hydra.sweep.subdir=${hydra.job.num}/run"
    says(0, "compare", *TINY, *STUDY, *own, "study.tasks=[digits,diabetes]")
    assert (len(heard("on_multirun_start")), len(heard("on_job_end"))) == (1, 8)
    says(0, "resume", "s", "study.tasks=[digits,diabetes,friedman]", "--trust-code")
    added = heard("on_job_start")[8:]
    assert {(x["folder"], x["variable"]) for x in added} == {
        (str(here / f"s/tasks/friedman/{number}/run"), "2") for number in range(4)
    }
    assert len(heard("on_multirun_end")) == 2
