"""What version 0.2 stored must always open. Never edit or remake the folder version_0_2.

It holds a table, a finished run, a run that was interrupted and a finished comparison. In
expected.json is what that release predicted, and what it reached unbroken and with more seeds.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import toolkit

STORED = Path(__file__).with_name("version_0_2")
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def copy(here):
    shutil.copytree(STORED, here, dirs_exist_ok=True)


def close(expected):
    """Runs are in float64, and another processor may round otherwise."""
    return pytest.approx(expected, rel=1e-8)


def result_of(folder):
    return json.loads(Path(folder, "result.json").read_text())


@pytest.mark.parametrize("name", ["finished", "stopped"])
def test_a_model_loads_and_predicts(name):
    found = toolkit.load(name).predict_frame("table.csv")[:8]
    pd.testing.assert_frame_equal(found, pd.DataFrame(EXPECTED["predictions"][name]), rtol=1e-8)


def test_a_finished_run_is_scored_exported_and_refitted(says):
    stored = result_of("finished")["metrics"]
    found = json.loads(says(0, "eval", "finished", "--json"))["metrics"]
    assert found == close({name: x for name, x in stored.items() if name.startswith("test/")})
    says(0, "export", "finished", "-o", "model.onnx")
    assert toolkit.refit("finished").status == "finished"


def test_an_interrupted_run_resumes_to_the_end_of_the_unbroken_one(says):
    assert result_of("stopped")["status"] == "interrupted"
    says(0, "resume", "stopped")
    assert result_of("stopped")["metrics"] == close(EXPECTED["unbroken"])


def test_a_study_reports_its_decision_and_is_extended(says):
    stored = json.loads(Path("study/summary.json").read_text())["verdict"]
    says(0, "report", "study")
    found = toolkit.load_study("study").verdict
    assert (found["recommended"], found["regret"]) == (
        stored["recommended"],
        close(stored["regret"]),
    )

    says(0, "resume", "study", "study.seeds=4")
    found, expected = toolkit.load_study("study").verdict, EXPECTED["with_4_seeds"]
    assert (found["recommended"], found["regret"]) == (
        expected["recommended"],
        close(expected["regret"]),
    )
    for each in found["candidates"]:
        assert each["scores"] == close(expected["scores"][each["name"]])
