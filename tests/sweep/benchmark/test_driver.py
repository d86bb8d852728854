"""Benchmarks from the command line: their tasks, their folders, resuming and extending them."""

import json
import shutil
import signal
import statistics
import subprocess
import sys

import pytest
import yaml
from mlflow import MlflowClient

from tests.kills import kill, start, until
from tests.sweep.studies import FAULTY, QUIET, SMALL, STOPPING, TINY, summary_of
from toolkit.cli.main import main
from toolkit.config.compose import Composer
from toolkit.runner.resolve import Resolver
from toolkit.sweep.benchmark.tasks import tasks_of
from toolkit.sweep.request import Request

pytestmark = pytest.mark.slow

TWO = f"compare optimizer=sgd,adam data=digits,diabetes {TINY}"
UNTUNED = "study.trials=0 study.seeds=2 study.splits=1"


def conclusions(summary):
    return summary["tasks"], summary["overall"]


def test_each_task_has_the_verdict_of_a_comparison_on_it_alone(study, here):
    summary = study(f"{TWO} study.baseline=adam")
    assert "the best mean rank over 2 tasks" in study.out
    for name in ("digits", "diabetes"):
        alone = study(f"compare optimizer=sgd,adam data={name} {TINY} study.baseline=adam", name)
        assert summary["tasks"][name] == alone["verdict"]
        assert (here / "s/tasks" / name / "recommended.yaml").exists()
    assert [x["metric"] for x in summary["tasks"].values()] == ["test/accuracy", "test/rmse"]
    assert summary["overall"]["baseline"] == "optimizer=adam"
    assert summary.keys() >= alone.keys()
    assert (here / "s/trials.csv").read_text().startswith("task,trial,")

    def mean(task, candidate, metric):
        rows = (
            x
            for x in summary["trials"]
            if (x["task"], x["candidate"], x["stage"]) == (task, candidate, "confirm")
        )
        return statistics.fmean(row["metrics"][metric] for row in rows)

    [row] = [each for each in summary["overall"]["candidates"] if each["name"] == "optimizer=sgd"]
    right, wrong = (
        [mean(task, f"optimizer={name}", metric) for name in ("sgd", "adam")]
        for task, metric in (("digits", "test/accuracy"), ("diabetes", "test/rmse"))
    )
    expected = {"digits": right[0] / right[1] - 1, "diabetes": 1 - wrong[0] / wrong[1]}
    assert row["improvements"] == pytest.approx(expected)


def test_a_task_is_laid_over_the_study_and_the_command_over_both(study, write, here):
    header = "# @package _global_\n"
    write(
        "experiments/mine.yaml",
        f"{header}seed: 5\ntrainer: {{batch_size: 8, log_every: 3}}\n"
        "study: {candidates: {optimizer: [sgd, adam]}}\n",
    )
    write(
        "experiments/a.yaml",
        f"{header}defaults: [{{override /data: diabetes}}, {{override /model: linear}}]\n"
        "trainer: {batch_size: 16, log_every: 4}\n"
        "study: {metric: mae, candidates: {loss: [mse, mae]}}\n",
    )
    write("experiments/b.yaml", f"{header}trainer: {{patience: 9}}\n")
    summary = study(f"compare experiment=mine study.tasks=[a,b] trainer.log_every=6 {UNTUNED}")
    assert [x["metric"] for x in summary["tasks"].values()] == ["test/mae", "test/accuracy"]
    assert {x["name"] for x in summary["tasks"]["a"]["candidates"]} == {
        "optimizer=sgd",
        "optimizer=adam",
    }
    a, b = ((here / "s/tasks" / name / "0/config.yaml").read_text() for name in "ab")
    assert all(text in a for text in ("seed: 6", "batch_size: 16", "log_every: 6", "LinearModel"))
    assert all(text in b for text in ("seed: 6", "batch_size: 8", "patience: 9", "- 8"))


def test_tasks_by_name_take_files_from_a_folder_and_a_list_picks_from_them(write, here):
    rows = "\n".join(f"{k},{k % 7},{(k * k) % 11}.5" for k in range(60))
    write("my, data/it's.csv", f'a,b,"y, [m]"\n{rows}\n')
    write(
        "experiments/mine.yaml",
        """# @package _global_
defaults: [{override /data: table}]
study:
  tasks:
    ../first: {data: {path: "${data.path}/it's.csv", target: "y, [m]"}}
    second: {data.path: "${data.path}/it's.csv", data.target: b, data.drop: ["y, [m]"]}
    third: {data.path: absent.csv}
""",
    )
    line = f"compare experiment=mine optimizer=sgd,adam {UNTUNED} study.baselines=false"
    line += f" {SMALL} {QUIET} study.tasks=[../first,second] hydra.sweep.dir=s"
    assert main([*line.split(), "data.path='my, data'"]) == 0
    assert list(summary_of(here / "s")["tasks"]) == ["../first", "second"]
    assert sorted(each.name for each in (here / "s/tasks").iterdir()) == ["first", "second"]


def test_lists_of_the_same_data_stay_candidates(study, write):
    for name, size in (("a", 8), ("b", 16)):
        write(f"experiments/{name}.yaml", f"# @package _global_\ntrainer: {{batch_size: {size}}}\n")
    assert "tasks" not in study(f"compare experiment=a,b {UNTUNED}")


def test_an_extended_benchmark_concludes_as_one_made_in_one_go(study, says, here):
    whole = study(
        "compare optimizer=sgd,adam,lion data=digits,diabetes,friedman "
        "study.trials=0 study.seeds=3 study.splits=1",
        "whole",
    )
    study(f"compare optimizer=sgd,adam data=digits,diabetes {UNTUNED}")
    first = (here / "s/tasks/digits/0/result.json").stat().st_mtime_ns
    before = (here / "s/sweep.json").read_bytes(), (here / "s/tasks/digits/sweep.json").read_bytes()
    assert "the study has the task diabetes" in says(
        2, "resume", "s", "data=digits,friedman", "study.seeds=3"
    )
    assert "in the task digits: trainer.steps" in says(2, "resume", "s", "trainer.steps=99")
    assert "would change data.path of the task digits" in says(2, "resume", "s", "data.path=x")
    assert before == (
        (here / "s/sweep.json").read_bytes(),
        (here / "s/tasks/digits/sweep.json").read_bytes(),
    )
    says(0, "resume", "s", "study.seeds=3")
    says(0, "resume", "s", "data=digits,diabetes,friedman", "optimizer=sgd,adam,lion")
    assert conclusions(summary_of(here / "s")) == conclusions(whole)
    assert (
        "optimizer=sgd,adam,lion data=digits,diabetes,friedman" in summary_of(here / "s")["command"]
    )
    assert (here / "s/tasks/digits/0/result.json").stat().st_mtime_ns == first


def test_the_shipped_benchmark_runs_and_takes_further_tasks(study, says, here):
    line = f"compare experiment=studies/benchmark {UNTUNED} study.tasks=[reverse]"
    study(line, base=f"{QUIET} trainer.steps=4 trainer.batch_size=16 backend.fused=false")
    says(0, "resume", "s", "study.tasks=[reverse,digits,diabetes,friedman]")
    summary = summary_of(here / "s")
    assert [x["metric"] for x in summary["tasks"].values()] == [
        "test/loss",
        "test/accuracy",
        "test/rmse",
        "test/rmse",
    ]
    assert sum(each["mean_rank"] for each in summary["overall"]["candidates"]) == 1 + 2 + 3


def test_a_budget_is_shared_among_the_tasks(study, says, here):
    def budgets():
        files = [here / "s/sweep.json", *sorted(here.glob("s/tasks/*/sweep.json"))]
        return [json.loads(file.read_text())["study"]["budget"] for file in files]

    budget = "study.budget=1m study.margin=1e9"
    study(f"compare optimizer=sgd,adam data=digits,diabetes {UNTUNED} {budget}")
    assert budgets() == ["1m", "30s", "30s"]
    says(0, "resume", "s", "study.budget=3m", "data=digits,diabetes,friedman")
    assert budgets() == ["3m", "60s", "60s", "60s"]
    says(0, "resume", "s", "study.budget=600")
    assert budgets() == [600, "200s", "200s", "200s"]


def test_a_task_follows_its_own_settings_and_they_stay_frozen(study, says, write, here):
    write(
        "experiments/mine.yaml",
        r"""# @package _global_
trainer: {batch_size: 10}
study:
  tasks:
    a: {trainer.batch_size: 20, optimizer.lr: '${calc:1/${trainer.batch_size}}'}
    b: {trainer.batch_size: 20, optimizer.lr: '\${calc:1/\${trainer.batch_size}}'}
""",
    )
    summary = study(f"compare experiment=mine optimizer=sgd,adam {UNTUNED}")
    configs = (here / f"s/tasks/{name}/0/config.yaml" for name in summary["tasks"])
    assert [yaml.safe_load(x.read_text())["optimizer"]["lr"] for x in configs] == [0.1, 0.05]
    said = says(2, "resume", "s", "study.tasks.a.trainer.patience=5")
    assert "would change trainer.patience of the task a, whose trials are frozen" in said


def test_the_papers_recipe_reaches_every_optimizer():
    resolver = Resolver(Composer())
    tasks = tasks_of(["experiment=studies/tabular_optimizers", "data.path=x"], resolver)
    assert len(tasks) == 7
    for lines in tasks.values():
        request = Request.read("compare", lines, resolver.composer)
        [candidates] = request.varied
        assert len(candidates) == 15
        drafts = (resolver.composer.draft([*request.fixed, each]) for each in candidates)
        optimizers = [draft.config["optimizer"] for draft in drafts]
        assert {(x["clip_norm"], x["weight_decay"]) for x in optimizers} == {(1, 0)}


def test_a_report_takes_another_baseline_and_a_refit_needs_a_task(study, says, here):
    first = study(TWO)["overall"]
    assert "Against optimizer=adam, optimizer=sgd" in says(0, "report", "s", "study.baseline=adam")
    other = summary_of(here / "s")["overall"]
    [then], [now] = (
        [x for x in each["candidates"] if x["name"] != each["baseline"]] for each in (first, other)
    )
    assert (then["wins"], then["ties"], then["losses"]) == (now["losses"], now["ties"], now["wins"])
    judged = (here / "s/tasks/digits/summary.json").read_bytes()
    assert "in the task diabetes" in says(2, "report", "s", "study.metric=log_loss")
    assert (here / "s/tasks/digits/summary.json").read_bytes() == judged
    assert "s/tasks/digits, s/tasks/diabetes" in says(2, "refit", "s")
    assert "finished" in says(0, "refit", "s/tasks/diabetes")


def test_a_task_whose_runs_fail_holds_up_no_other_and_is_tried_again(study, write, says, here):
    write("faulty.py", FAULTY)
    tasks = "study.tasks={bad:{loss._target_:faulty.loss,loss.fault:raises},good:{data:diabetes}}"
    summary = study(f"compare optimizer=sgd,adam {tasks} {UNTUNED}", status=1)
    assert (summary["overall"], summary["tasks"]["bad"]) == (None, None)
    assert summary["tasks"]["good"]
    assert "trial 0 of bad" in study.out
    assert "no verdict yet" in says(2, "report", "s", "--format", "tex")
    write("mended", "")
    assert "--trust-code" in says(2, "resume", "s")
    assert "mean rank over 2 tasks" in says(0, "resume", "s", "--trust-code")


def test_a_grid_ranks_each_data_set_apart(study, says):
    summary = study("-m data=friedman data.noise=0.1,9 data.split_seed=0,1 optimizer=sgd,adam")
    assert [each["data"] for each in summary["settings"]] == ["data.noise=0.1"] * 2 + [
        "data.noise=9"
    ] * 2
    assert study.out.count("ranking on") == 2
    summary = study("-m data=diabetes,friedman optimizer=sgd,adam", "other")
    assert [each["data"] for each in summary["settings"]] == ["data=diabetes"] * 2 + [
        "data=friedman"
    ] * 2
    assert "on data=diabetes" in study.out
    assert "each of several data sets" in says(2, "refit", "other")
    summary = study("-m data=diabetes data.scale_target=true,false", "same")
    assert not any("data" in each for each in summary["settings"])


def test_a_killed_and_an_interrupted_benchmark_end_as_an_unbroken_one(study, here, write, command):
    write("stopping.py", STOPPING)
    write("stopped", "")
    line = f"{TWO} trainer.callbacks.stop._target_=stopping.once"
    expected = conclusions(study(line, "whole"))
    (here / "stopped").unlink()
    words = [*line.split(), *SMALL.split()]
    stopped = command(*words, QUIET, "hydra.sweep.dir=stopped-study")
    assert stopped.returncode in (128 + signal.SIGINT, -signal.SIGINT)
    assert summary_of(here / "stopped-study")["overall"] is None
    process = start(here, *words, "hydra.sweep.dir=killed")
    until((here / "killed/tasks/digits/3").exists, process)
    assert kill(process)
    shutil.move(here / "stopped-study", here / "moved")
    for name in ("moved", "killed"):
        assert command("resume", name, "--trust-code").returncode == 0
        assert conclusions(summary_of(here / name)) == expected
    client = MlflowClient(f"sqlite:///{here}/outputs/mlflow.db")
    top, task, trial = (
        client.get_run(json.loads((here / name / "mlflow.json").read_text())["run_id"])
        for name in ("killed", "killed/tasks/diabetes", "killed/tasks/diabetes/0")
    )
    assert trial.data.tags["mlflow.parentRunId"] == task.info.run_id
    assert (task.info.run_name, task.data.tags["mlflow.parentRunId"]) == (
        "diabetes",
        top.info.run_id,
    )
    assert (top.info.status, top.data.tags["toolkit.recommended"]) == (
        "FINISHED",
        expected[1]["recommended"],
    )


def test_a_launcher_gives_the_same_conclusions(study, here):
    line = f"compare optimizer=sgd,adam data=digits,diabetes {UNTUNED}"
    words = [
        *f"{line} {SMALL} {QUIET}".split(),
        "hydra/launcher=submitit_local",
        "hydra.sweep.dir=s",
    ]
    subprocess.run([sys.executable, "-m", "toolkit", *words], check=True)
    assert conclusions(summary_of(here / "s")) == conclusions(study(line, "plain"))
