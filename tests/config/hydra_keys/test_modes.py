"""`hydra.mode` and `hydra.sweeper.params`, and the keys that a sweep's trials must share."""

import json
import shlex

import pytest

from tests.config.hydra_keys.listening import TINY
from tests.sweep.studies import summary_of
from toolkit.config.compose import Composer
from toolkit.config.hydra_keys.launcher import Launcher
from toolkit.config.hydra_keys.modes import sweep_lines
from toolkit.config.overrides import parse

pytestmark = pytest.mark.slow

SWEEPING = """
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +seed: range(${trainer.steps})
      optimizer: {lr: '0.1,0.2'}
      trainer.shuffle: false
"""
PARAMS = ["+seed=range(2)", "optimizer.lr=0.1,0.2", "trainer.shuffle=false"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", PARAMS),
        ("optimizer.lr=0.5", [PARAMS[0], "optimizer.lr=0.5", PARAMS[2]]),
        ("hydra.sweeper.params.optimizer.lr=1,2", [PARAMS[0], "optimizer.lr=1,2", PARAMS[2]]),
        ("+hydra.sweeper.params.optimizer='sgd,adam'", [*PARAMS, "optimizer=sgd,adam"]),
        ("~hydra.sweeper.params.optimizer.lr", [PARAMS[0], PARAMS[2]]),
    ],
)
def test_params_come_first_and_the_command_line_wins(write, line, expected):
    write("experiments/e.yaml", SWEEPING)
    own = ["experiment=e", "trainer.steps=2"]
    lines = sweep_lines([*own, *line.split()], Composer())
    assert lines == [*expected, *own, *[line] * ("hydra" in line)]


def test_a_file_can_ask_for_a_sweep_whose_best_command_is_a_single_run(says, write, here):
    write("experiments/e.yaml", SWEEPING)
    said = says(0, "experiment=e", *TINY, "hydra.sweep.dir=s")
    assert len(summary_of(here / "s")["trials"]) == 4
    best = next(line for line in said.splitlines() if "toolkit optimizer.lr" in line)
    says(0, *shlex.split(best)[2:], "tracking.enabled=false", "hydra.run.dir=run")
    assert json.loads((here / "run/run.json").read_text())["kind"] == "train"


def test_params_are_the_ranges_of_a_search_and_the_candidates_of_a_comparison(says, here):
    params = "hydra.sweeper.params.optimizer.lr=interval(0.2,0.3)"
    says(0, "tune", *TINY, params, "study.trials=2", "hydra.sweep.dir=t")
    assert [0.2 <= x["lr"] <= 0.3 for x in summary_of(here / "t")["trials"]] == [True, True]
    small = "study.trials=0", "study.seeds=2", "study.splits=1", "hydra.sweep.dir=c"
    says(0, "compare", *TINY, "hydra.sweeper.params={optimizer:'sgd,adam'}", *small)
    says(0, "resume", "c", "optimizer=sgd,adam,lion")
    assert len(summary_of(here / "c")["verdict"]["candidates"]) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m hydra.mode=RUN", "RUN asks for a single run"),
        ("-m hydra.job.name=a,b", "hydra.job.name: cannot be swept"),
        ("-m hydra.sweep.dir=${hydra.job.num}", "cannot follow hydra.job.num"),
        ("-m hydra.launcher.n_jobs=2", "hydra.launcher.n_jobs"),
        ("-m experiment=plain,own", "hydra.sweep.subdir has one value for a whole sweep"),
        ("compare optimizer=sgd,adam study.tasks=[plain,own]", "in the task own: hydra.sweep.sub"),
        ("hydra.mode=MULTIRUN seed=0,1 experiment=plian", "Did you mean 'plain'?"),
    ],
)
def test_a_sweep_refuses_what_it_cannot_do(says, write, here, line, message):
    write("experiments/plain.yaml", "seed: 1")
    write("experiments/own.yaml", "hydra: {sweep: {subdir: 'x${hydra.job.num}'}}")
    assert message in " ".join(says(2, *line.split(), *TINY).split())
    assert not (here / "outputs").exists()


def test_another_launcher_discards_the_settings_of_the_experiments_own(write):
    own = "hydra: {launcher: {n_jobs: '${trainer.epochs}'}}"
    write("experiments/e.yaml", f"defaults: [override /hydra/launcher: joblib]\n{own}")
    write("experiments/open.yaml", own)

    def stored(*lines):
        return Launcher(Composer().draft([parse(line) for line in lines])).overrides()

    expected = {"hydra/launcher": "joblib", "hydra.launcher.n_jobs": 30}
    assert stored("experiment=e") == stored("experiment=open", "hydra/launcher=joblib") == expected
    assert stored("experiment=e", "hydra/launcher=basic") == {}
