import pytest
from mlflow import MlflowClient

import toolkit
from toolkit.storage.folders import RunFolder
from toolkit.storage.records import UploadRecord

pytestmark = pytest.mark.slow


def test_an_id_finds_a_run_wherever_its_folder_is_and_must_be_unique(train, here):
    (here / "outputs").mkdir()
    client, ids = MlflowClient(f"sqlite:///{here}/outputs/mlflow.db"), {}
    elsewhere = train("hydra.run.dir=elsewhere", "backend.fused=false").path
    ids[elsewhere] = client.create_run("0", tags={"toolkit.folder": str(elsewhere)}).info.run_id
    near = train("hydra.run.dir=outputs/a", "backend.fused=false").path
    ids[near] = ids[elsewhere][:3] + "01"[ids[elsewhere][3] == "0"] * 29
    for path, run_id in ids.items():
        RunFolder(path).write(UploadRecord(uri="", run_id=run_id))
    assert [toolkit.load(run_id[:4]).path for run_id in ids.values()] == list(ids)
    assert [toolkit.load(run_id).path for run_id in ids.values()] == list(ids)
    with pytest.raises(toolkit.UserError, match="starts the ids of several runs"):
        toolkit.load(ids[near][:3])
