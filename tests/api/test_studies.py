"""Grids, searches and comparisons from Python."""

import json
import shutil
import subprocess
import sys

import pytest

import toolkit
from tests.inference.shops import shop
from toolkit import UserError
from toolkit.storage import SweepFolder, SweepState

QUICK = {"tracking.enabled": False, "trainer.steps": 8, "model": "linear", "backend.fused": False}
ON_SHOP = QUICK | {"data.target": "price"}
SMALL = {"study.trials": 2, "study.seeds": 4, "study.splits": 2}


@pytest.mark.slow
def test_a_comparison_has_the_summary_of_the_command(here, says):
    study = toolkit.compare({"optimizer": ["sgd", "adamw"], **ON_SHOP, **SMALL}, data=shop())
    shop().to_csv("shop.csv", index=False)
    line = "optimizer=sgd,adamw tracking.enabled=false trainer.steps=8 model=linear"
    line += " backend.fused=false data.target=price study.trials=2 study.seeds=4 study.splits=2"
    says(0, "compare", "data=table", "data.path=shop.csv", *line.split(), "hydra.sweep.dir=cli")
    expected = SweepFolder(here / "cli").read_summary()
    [kept] = (x.relative_to(here) for x in study.path.glob("given-data/*"))
    found = json.loads(json.dumps(study.summary).replace(str(kept), "shop.csv"))
    assert found | {"name": ""} == expected | {"name": ""}
    assert study.recommended == study.verdict["recommended"] == expected["verdict"]["recommended"]
    assert toolkit.load_study(study.path) == study
    assert len(study.trials) == len(expected["trials"]) > 8
    assert study.trials["optimizer.lr"].dtype == float
    assert study.best.weights_sha256 == expected["trials"][expected["best"]]["weights_sha256"]
    assert len(study.best.predictions()) == 60
    assert study.verdict["statement"][:20] in study._repr_html_()
    says(0, f"experiment={study.path / 'recommended.yaml'}", "tracking.enabled=false")


@pytest.mark.slow
def test_a_study_that_has_moved_is_extended_on_its_own_data(here, says):
    settings = {"optimizer": ["sgd", "adamw"], **ON_SHOP, **SMALL, "study.trials": 0}
    shutil.move(toolkit.compare(settings, data=shop()).path, "moved")
    says(0, "resume", "moved", "study.seeds=6")
    trials = toolkit.load_study("moved").trials
    assert trials["status"].tolist() == ["finished"] * 12
    assert not list(here.glob("moved/*/given-data"))


@pytest.mark.slow
def test_a_grid_recommends_its_best_setting(here):
    study = toolkit.grid(QUICK | {"optimizer.lr": [1e-6, 0.05], "seed": range(2)})
    assert (study.status, study.verdict, study.recommended) == (
        "finished",
        None,
        "optimizer.lr=0.05",
    )
    assert study.trials[["optimizer.lr", "seed"]].to_numpy().tolist() == [
        [1e-6, 0],
        [1e-6, 1],
        [0.05, 0],
        [0.05, 1],
    ]
    assert "optimizer.lr=1e-06" in study._repr_html_()
    assert "recommended 'optimizer.lr=0.05'" in repr(study)


@pytest.mark.slow
def test_a_search_stays_in_its_range(here):
    search = {"optimizer.lr": "tag(log, interval(0.01, 0.1))", "study.trials": 3}
    study = toolkit.tune(ON_SHOP | search, data=shop())
    assert study.trials["optimizer.lr"].between(0.01, 0.1).tolist() == [True] * 3
    assert (
        study.best.metrics[study.summary["metric"]] == study.trials[study.summary["metric"]].min()
    )


@pytest.mark.slow
def test_several_tasks_give_their_overall_ranking_also_when_interrupted(here):
    tasks = {"data": ["digits", "diabetes"], "optimizer": ["sgd", "adamw"], "study.seeds": 2}
    study = toolkit.compare(QUICK | tasks | {"study.trials": 0, "study.splits": 1})
    assert (study.best, set(study.trials["task"])) == (None, {"digits", "diabetes"})
    assert study.recommended == study.summary["overall"]["recommended"]
    assert "mean rank" in study._repr_html_()
    SweepFolder(study.path).write(SweepState(status="interrupted"))
    (study.path / "summary.json").unlink()
    loaded = toolkit.load_study(study.path)
    assert (loaded.status, loaded.verdict) == ("interrupted", study.verdict)


def test_a_loaded_study_runs_no_code_without_trust_and_failures_are_told(here, write, caplog):
    write(
        "mine.py",
        "import multiprocessing\nfrom toolkit import nn\n"
        "class Model(nn.LinearModel):\n"
        "    def __init__(self, in_features, out_features, fails=False):\n"
        "        assert not (fails and multiprocessing.parent_process()), '<broken>'\n"
        "        super().__init__(in_features, out_features)\n",
    )
    study = toolkit.grid(QUICK | {"model._target_": "mine.Model", "model.fails": [False, True]})
    assert (study.status, "1 trial(s) failed" in caplog.text) == ("failed", True)
    assert "&lt;broken&gt;" in study._repr_html_()
    with pytest.raises(UserError, match="trust_code=True"):
        toolkit.load_study(study.path).best.predictions()
    assert len(toolkit.load_study(study.path, trust_code=True).best.predictions())
    with pytest.raises(UserError, match=r"single run: use toolkit\.load"):
        toolkit.load_study(study.best.path)


def test_a_bad_study_leaves_nothing(here):
    with pytest.raises(UserError, match="no optimizer 'adamv'"):
        toolkit.compare(ON_SHOP | {"optimizer": ["sgd", "adamv"]}, data=shop())
    assert list(here.iterdir()) == []


@pytest.mark.slow
def test_workers_can_fit_trees_after_their_parent_has_used_openmp(here):
    code = f"""
import numpy as np, toolkit
from sklearn.ensemble import HistGradientBoostingRegressor
x = np.random.default_rng(0).standard_normal((3000, 9))
HistGradientBoostingRegressor().fit(x, x[:, 0])
settings = {{"seed": [0, 1], "trainer.baselines": True, "backend.threads": 2}}
assert toolkit.grid({QUICK} | settings, data=(x, x[:, 0])).status == "finished"
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.slow
def test_a_trials_folder_is_named_without_the_given_file_and_without_prose():
    lines = {"data.target": "price", "tracking.description": "Why not?", "seed": [1, 2]}
    subdir = {"hydra.sweep.subdir": "${hydra.job.override_dirname}"}
    study = toolkit.grid(QUICK | lines | subdir, data=shop())
    assert study.best.path.parent == study.path
    assert "seed=" in study.best.path.name
    assert "Why" not in study.best.path.name
