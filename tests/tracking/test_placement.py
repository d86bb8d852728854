"""MLflow's variables and its active run choose where a run goes."""

import html
import subprocess
import sys

import pytest

import toolkit
from tests.advice import commands_in, follow
from tests.inference.shops import shop
from tests.tracking.servers import all_runs, run_of, sync
from toolkit.storage.records import Placement
from toolkit.tracking.client import client_for
from toolkit.tracking.store import Store

QUICK = ["trainer.steps=2", "model.hidden=[4]"]


@pytest.mark.parametrize(
    ("lines", "experiment", "placement"),
    [
        ([], "theirs", Placement("7")),
        (["tracking.experiment=mine"], "mine", None),
        (["tracking.experiment=toolkit"], "toolkit", None),
        (["debug=one_batch"], "debug", None),
    ],
)
def test_the_variables_count_unless_the_config_names_an_experiment(
    resolve, monkeypatch, lines, experiment, placement
):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "theirs")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "7")
    spec = resolve(*lines).spec
    assert (spec.tracking.experiment, spec.placement) == (experiment, placement)


def test_a_bad_name_is_blamed_on_the_variable(refusal, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "x" * 300)
    assert refusal().startswith("MLFLOW_EXPERIMENT_NAME: expected a name")


@pytest.mark.slow
def test_resolving_and_linking_do_not_import_mlflow(here):
    code = (
        "import sys; from toolkit.runner.resolve import Resolver; Resolver().resolve([]); "
        "from toolkit.tracking.dashboard import link_of; link_of('.'); "
        "sys.exit('mlflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_an_experiment_of_another_store_is_not_taken_by_its_id(fluent, resolve, store, client):
    fluent.set_tracking_uri(store.uri)
    chosen = fluent.set_experiment("notebook").experiment_id
    assert resolve().spec.placement == Placement(chosen)
    assert resolve("tracking.uri=sqlite:///other.db").spec.placement is None


def test_a_store_that_the_toolkit_cannot_use_costs_a_warning(fluent, resolve, here, caplog):
    fluent.tracking.fluent._active_experiment_id = "3"
    fluent.set_tracking_uri(f"file://{here}/mlruns")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI")
        spec = resolve().spec
    assert (spec.store.file, spec.placement) == (here / "outputs/mlflow.db", None)
    assert caplog.text.count("active run and experiment are ignored") == 1


@pytest.mark.slow
def test_a_run_nests_under_the_active_one_in_mlflows_own_default_store(here):
    code = (
        "import mlflow, toolkit\nmlflow.set_experiment('notebook')\n"
        f"with mlflow.start_run(run_name='outer'): toolkit.run({[*QUICK, 'hydra.run.dir=run']})"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    client = client_for(Store.named("sqlite:///mlflow.db"))
    inner = run_of(client, here / "run")
    outer = client.get_run(inner.data.tags["mlflow.parentRunId"])
    assert (outer.info.run_name, outer.info.experiment_id) == ("outer", inner.info.experiment_id)
    assert not (here / "outputs/mlflow.db").exists()

    # The ids mean nothing in another store.
    sync(here / "run", other := Store.named("sqlite:///other.db"))
    [copy] = all_runs(client_for(other))
    assert "mlflow.parentRunId" not in copy.data.tags


@pytest.mark.slow
def test_a_sweep_that_is_sent_later_keeps_its_experiment_and_its_outer_run(
    fluent, says, store, client, here, monkeypatch
):
    fluent.set_tracking_uri(store.uri)
    experiment = client.create_experiment("team")
    with fluent.start_run(experiment_id=experiment) as outer, monkeypatch.context() as patch:
        patch.setattr("toolkit.tracking.uploader.Uploader.watch", lambda *_, **__: None)
        says(0, "-m", "seed=1,2", *QUICK, "sweep.workers=1", "hydra.sweep.dir=s")
    assert len(all_runs(client)) == 1
    says(0, "sync", "s")
    parent, trial = run_of(client, here / "s"), run_of(client, here / "s/1")
    assert parent.data.tags["mlflow.parentRunId"] == outer.info.run_id
    assert trial.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert [each.info.experiment_id for each in all_runs(client)] == [experiment] * 4


@pytest.mark.slow
def test_an_id_holds_for_a_longer_run_and_a_wrong_one_is_named(command, client, here):
    experiment = client.create_experiment("team")
    command(*QUICK, "hydra.run.dir=a", MLFLOW_EXPERIMENT_ID=experiment)
    command("resume", "a", "trainer.steps=3", "hydra.run.dir=b")
    assert [run_of(client, here / x).info.experiment_id for x in "ab"] == [experiment] * 2

    done = command(*QUICK, "hydra.run.dir=c", MLFLOW_EXPERIMENT_ID="99")
    assert done.returncode == 0
    assert "no experiment with the id '99'. Correct or unset MLFLOW_EXPERIMENT_ID" in done.stderr
    assert "1 sent" in follow(commands_in(done.stderr)[-1])
    assert client.get_experiment(run_of(client, here / "c").info.experiment_id).name == "toolkit"


@pytest.mark.slow
def test_a_run_goes_to_the_experiment_of_the_variables_name(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "l'été")
    run = run_of(client, toolkit.run(QUICK).path)
    assert client.get_experiment(run.info.experiment_id).name == "l'été"


@pytest.mark.slow
def test_a_grid_with_named_folders_nests_under_the_active_run_and_links_to_its_view(
    fluent, store, client
):
    fluent.set_tracking_uri(store.uri)
    note = 'Ann\'s "first" try, at ${price}'
    settings = {
        "data.target": "price",
        "trainer.steps": 2,
        "seed": [1, 2],
        "hydra.sweep.dir": "grid",
    }
    settings |= {"hydra.sweep.subdir": "seeds/${seed}", "tracking.description": note}
    with fluent.start_run(experiment_id=client.create_experiment("team")) as outer:
        study = toolkit.grid(settings | {"tracking.tags": {"team": "a, b"}}, data=shop())
    parent, trial = run_of(client, study.path), run_of(client, study.path / "seeds/2")
    assert parent.data.tags["mlflow.parentRunId"] == outer.info.run_id
    assert trial.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert trial.data.tags["team"] == "a, b"
    assert html.unescape(parent.data.tags["mlflow.note.content"]).startswith(note)
    assert "viewStateShareKey" in study._repr_html_()
    assert f"/runs/{run_of(client, study.best.path).info.run_id}/" in study.best._repr_html_()
