import json
import subprocess

import pytest
from mlflow import MlflowClient

import toolkit
from tests.tracking.servers import sync
from toolkit.tracking.dashboard import link_of, serve
from toolkit.tracking.store import Store

pytestmark = pytest.mark.slow


def only_run(client, experiment="toolkit"):
    [run] = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return run


def history(client, run, name):
    return [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, name)]


def test_a_run_arrives_whole_in_the_default_store(here, journal):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    result = toolkit.run(["optimizer=sgd", "trainer.epochs=20", "trainer.log_every=1"])

    client = MlflowClient(f"sqlite:///{here}/outputs/mlflow.db")
    run = only_run(client)
    assert run.info.status == "FINISHED"
    assert run.info.run_name == "sgd epochs=20 log_every=1"
    for name in ("train/batch_loss", "val/accuracy", "lr"):
        assert sorted(history(client, run, name)) == list(journal(result, name).items())
    assert history(client, run, "Curves/val_accuracy") == history(client, run, "val/accuracy")
    assert history(client, run, "test/accuracy") == [(0, result.metrics["test/accuracy"])]
    assert run.data.metrics["val/best/loss"] == result.metrics["val/loss"]
    params, tags = run.data.params, run.data.tags
    assert (params["optimizer"], params["optimizer.momentum"], params["model.hidden"]) == (
        "sgd",
        "0.9",
        "[128, 128]",
    )
    assert not any("adam" in key for key in params)
    assert (
        tags["mlflow.source.git.commit"]
        == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    )
    assert tags["version.toolkit"] == toolkit.__version__
    assert tags["toolkit.data_digest"].startswith(run.inputs.dataset_inputs[0].dataset.digest)
    stored = here / "outputs" / "mlartifacts" / run.info.run_id / "artifacts"
    assert (stored / "config.yaml").read_text() == (result.path / "config.yaml").read_text()
    for plot in ("curves", "confusion"):
        assert (stored / "plots" / f"{plot}.png").read_bytes().startswith(b"\x89PNG")
    assert [each.name for each in here.iterdir() if each.name != ".git"] == ["outputs"]


@pytest.mark.parametrize("step", [0, 40])
def test_a_final_metric_replaces_that_of_an_earlier_end(train, store, client, step):
    """Earlier versions logged it at the best step."""
    result = train("hydra.run.dir=run")
    identity = json.loads((result.path / "run.json").read_text())["id"]
    run = client.create_run(client.create_experiment("toolkit"), tags={"toolkit.id": identity})
    client.log_metric(run.info.run_id, "val/best/loss", 99, step=step)
    sync(result.path, store)
    assert only_run(client).data.metrics["val/best/loss"] == result.metrics["val/loss"]


def test_a_run_arrives_at_a_real_server(here, journal, monkeypatch):
    with serve(Store.named(f"sqlite:///{here}/server/runs.db"), 0) as (address, server):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        tracking = "tracking.experiment=l'été", "tracking.wait=99", "tracking.register=sugar"
        result = toolkit.run(["data=diabetes", "trainer.epochs=3", *tracking])
        client = MlflowClient(address)
        run = only_run(client, "l'été")
        assert history(client, run, "val/rmse") == list(journal(result, "val/rmse").items())
        plots = {each.path for each in client.list_artifacts(run.info.run_id, "plots")}
        assert plots == {"plots/curves.png", "plots/residuals.png"}
        page = f"/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}/model-metrics"
        assert link_of(result.path).startswith(address + page)
        [version] = client.search_model_versions("name = 'sugar'")
        assert version.source == client.search_logged_models([run.info.experiment_id])[0].model_uri
        server.stdin.close()  # As when its owner is killed outright.
        server.wait(30)
    assert server.poll() is not None
    assert not (here / "outputs" / "mlflow.db").exists()
