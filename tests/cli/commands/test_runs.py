"""`toolkit runs`."""

import json

import pytest
import yaml

from tests.runner.stopped import run_until

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.slow
def test_runs_are_listed_filtered_and_sorted(says):
    rates = {"a": 0.001, "b": 0.1, "c": 0.01}
    folders = {
        name: run_until(None, f"optimizer.lr={lr} tracking.name==1+{name}", f"outputs/{name}")
        for name, lr in rates.items()
    }
    run_until(5, "optimizer=sgd", "outputs/d").path.joinpath("data.json").unlink()

    def listed(*words):
        return [row["folder"][-1] for row in json.loads(says(0, "runs", "--json", *words))]

    assert listed() == list("abcd")
    assert listed("optimizer=adam*", "--sort", "optimizer.lr", "--desc") == list("bca")
    assert listed("optimizer.lr>=1e-2", "status!=interrupted,failed") == list("bc")
    best = min(folders, key=lambda name: folders[name].read_result().metrics["val/loss"])
    assert listed("--sort", "val/loss", "--limit", "1") == [best]
    assert (
        says(0, "runs", "outputs/a", "--csv", "--columns", "name,model.hidden")
        == 'name,model.hidden\n\'=1+a,"[6,5]"\n'
    )
    assert "outputs/d  interrupted  5" in says(0, "runs")
    assert "Did you mean 'val/accuracy'" in says(2, "runs", "val/acuracy>1")
    assert yaml.safe_load(folders["a"].config.read_text())["format"] == 1


def test_a_run_in_two_of_the_folders_given_is_listed_once(says):
    run_until(5, name="outputs/a")
    assert len(json.loads(says(0, "runs", "outputs", "outputs/a", "--json"))) == 1
