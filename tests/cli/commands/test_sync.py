import shutil

import pytest
from mlflow import MlflowClient

import toolkit
from tests.tracking.servers import assert_arrived_once
from toolkit.cli.main import main

pytestmark = pytest.mark.slow


def test_sync_rebuilds_a_store_from_moved_folders_and_may_be_repeated(here, write, capsys):
    write(
        "bad.py",
        "from toolkit import losses\ndef loss(a, b):\n    assert len(b) == 2\n    return "
        "losses.cross_entropy(a, b)",
    )
    toolkit.run("trainer.epochs=2 hydra.run.dir=runs/finished")
    toolkit.run(
        "optimizer=sgd optimizer.lr=1e6 loss=mse trainer.log_every=1 hydra.run.dir=runs/diverged "
        "tracking.enabled=false"
    )
    with pytest.raises(AssertionError):
        toolkit.run("loss._target_=bad.loss hydra.run.dir=runs/failed tracking.enabled=false")
    shutil.rmtree("outputs")
    shutil.move("runs", "moved")
    assert main(["sync", "moved"]) == 0
    (here / "moved" / "finished" / "mlflow.json").unlink()
    assert main(["sync", "moved"]) == 0
    said = [line.split("mlflow.db: ")[-1] for line in capsys.readouterr().out.splitlines()]
    assert said[::2] == ["3 sent, 0 there already", "0 sent, 3 there already"]
    assert said[1::2] == ["dashboard  toolkit ui"] * 2
    client = MlflowClient(f"sqlite:///{here}/outputs/mlflow.db")
    runs = {each.name: assert_arrived_once(client, each) for each in (here / "moved").iterdir()}
    assert {name: run.data.tags["toolkit.status"] for name, run in runs.items()} == {
        x: x for x in runs
    }
    assert [runs[name].info.status for name in sorted(runs)] == ["FAILED", "FAILED", "FINISHED"]
    assert int(runs["diverged"].data.tags["toolkit.diverged_at"]) > 1
    assert all(abs(value) < 1e300 for value in runs["diverged"].data.metrics.values())
    attached = {
        name: {x.path for x in client.list_artifacts(run.info.run_id)} for name, run in runs.items()
    }
    assert "traceback.txt" in attached["failed"]
    assert {"model", "plots", "config.yaml"} <= attached["finished"]
