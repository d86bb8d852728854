import json

import pytest

import toolkit
from tests.inference.shops import LINEAR, shop
from toolkit.storage import RunFolder
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.journal import read_journal


def refitted(says, here, source):
    says(0, "refit", str(source), "hydra.run.dir=refit")
    return RunFolder(here / "refit"), json.loads((here / "refit/data.json").read_text())


def rates(path):
    return [line["lr"] for line in read_journal(path / "metrics.jsonl")[0]]


@pytest.mark.slow
def test_it_trains_on_all_rows_as_far_along_the_schedule_as_the_best_checkpoint(
    on_shop, says, here
):
    lines = "data.val_fraction=0.25 data.test_fraction=0.25 trainer.batch_size=30 optimizer.lr=5"
    result = on_shop("kind", *lines.split(), "trainer.log_every=1", "trainer.costs={b:3}")
    assert result.best_step < result.steps
    folder, data = refitted(says, here, result.path)
    assert data["examples"] == {"train": 120, "val": 0, "test": 0}
    ended = folder.read_result()
    assert ended.steps == ended.best_step == 2 * result.best_step
    assert rates(folder.path)[::2] == pytest.approx(rates(result.path)[: result.best_step])
    first, second = (RunFolder(x).checkpoint("best") for x in (result.path, folder.path))
    assert Checkpoint.read(first).calibration == Checkpoint.read(second).calibration
    assert len(toolkit.load("refit").predict("shop.csv")) == 120
    says(0, "replay", "refit")


def test_the_rows_of_a_test_file_count_too(on_shop, says, here):
    shop(9, seed=1).to_csv("other.csv", index=False)
    result = on_shop("price", "data.test_path=other.csv")
    assert refitted(says, here, result.path)[1]["examples"]["train"] == 129


@pytest.mark.slow
def test_a_study_gives_its_best_setting_and_other_settings_are_refused(says, here):
    sweep = "-m optimizer.lr=1e-9,0.1 tracking.enabled=false hydra.sweep.dir=s"
    says(0, *sweep.split(), *LINEAR)
    assert refitted(says, here, "s")[0].read_config()["optimizer"]["lr"] == 0.1
    assert "keeps the run's settings" in says(2, "refit", "s", "optimizer.lr=1")


def test_changed_data_and_a_refit_itself_are_refused(on_shop, says, here):
    path = on_shop("kind").path
    refitted(says, here, path)
    assert "no validation scores" in says(2, "refit", "refit")
    shop(kinds="zyx").to_csv("shop.csv", index=False)
    assert "the data has changed" in says(2, "refit", str(path))
