"""The saved views, as the store has them. tests/test_browser.py looks at them in the dashboard."""

import json

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from tests.tracking.servers import run_of, sync
from toolkit.storage import SweepFolder
from toolkit.tracking.dashboard import link_of
from toolkit.tracking.dashboard.pages import folder_page, overview_page
from toolkit.tracking.placement import ChosenExperiment

pytestmark = pytest.mark.slow
TAG = "mlflow.sharedViewState."


def overview(store, client, name=None, warn=pytest.fail):
    page = overview_page(store, ChosenExperiment(name, None), warn)
    assert page.endswith("viewStateShareKey=toolkit")
    return json.loads(client.get_experiment(page.split("/")[3]).tags[TAG + "toolkit"])


def test_the_view_follows_the_runs_until_the_user_edits_it(train, store, client):
    sync(train().path, store)
    view = overview(store, client)
    assert (view["orderByKey"], view["orderByAsc"]) == ("metrics.`val/best/accuracy`", False)

    sync(train("data=diabetes").path, store)
    view = overview(store, client)
    assert (view["orderByKey"], view["orderByAsc"]) == ("metrics.`val/best/rmse`", True)
    assert {"params.`data`", "metrics.`test/accuracy`"} < set(view["selectedColumns"])
    assert len(json.dumps(view)) < 5000  # The limit of MLflow 3.10.

    client.set_experiment_tag("1", TAG + "toolkit", json.dumps(edited := view | {"name": "Mine"}))
    sync(train("optimizer=sgd").path, store)
    assert overview(store, client) == edited


def test_another_experiment_can_be_chosen(train, store, client):
    sync(train("data=diabetes", "tracking.experiment=sugar").path, store)
    sync(train().path, store)
    assert "rmse" in overview(store, client, "sugar")["orderByKey"]
    warnings = []
    assert "accuracy" in overview(store, client, "suger", warnings.append)["orderByKey"]
    assert "Did you mean 'sugar'?" in warnings[0]


def test_a_store_that_cannot_search_for_a_missing_tag_lists_all(train, store, client, monkeypatch):
    def as_mlflow_3_10(self, experiments, query="", *rest, **more):
        if "IS NULL" in query:
            raise MlflowException.invalid_parameter_value("Invalid clause(s) in filter string")
        return search(self, experiments, query, *rest, **more)

    sync(train().path, store)
    search = MlflowClient.search_runs
    monkeypatch.setattr(MlflowClient, "search_runs", as_mlflow_3_10)
    assert overview(store, client)["searchFilter"] == ""


def test_a_comparisons_description_follows_its_verdict_until_it_is_edited(
    says, here, store, client
):
    def description():
        return run_of(client, here / "s").data.tags["mlflow.note.content"]

    size = "study.trials=0 study.seeds=2 study.splits=1 trainer.steps=5 sweep.workers=1"
    own = "tracking.description=Small, and quick", "tracking.tags.team=a,b", "hydra.sweep.dir=s"
    said = says(0, "compare", "optimizer=sgd,adamw", *size.split(), *own)
    first, parent = description(), run_of(client, here / "s")
    assert first.startswith("Small, and quick\n\n")
    assert [run_of(client, here / x).data.tags["team"] for x in ("s", "s/0")] == ["a,b"] * 2
    assert "mlflow.note.content" not in run_of(client, here / "s/0").data.tags

    page = folder_page(store, SweepFolder(here / "s"))
    assert link_of("s") == f"http://127.0.0.1:5000{page}"
    assert all(
        link_of("s") in text for text in (said, says(0, "report", "s"), says(0, "sync", "s"))
    )
    view = json.loads(client.get_experiment("1").tags[TAG + parent.info.run_id])
    assert view["orderByKey"] == "metrics.`test/accuracy`"
    assert len(client.search_runs(["1"], view["searchFilter"])) == 4

    says(0, "resume", "s", "study.seeds=3")
    assert description() != first
    client.set_tag(parent.info.run_id, "mlflow.note.content", "Mine")
    says(0, "resume", "s", "study.seeds=4")
    assert description() == "Mine"
