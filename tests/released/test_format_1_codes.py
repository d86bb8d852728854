"""A stored run keeps the guesses of its release. Never edit or remake the folder format_1_codes.

The first release took this table's postal codes for quantities, and its run was stopped at step 9.
"""

import json
import shutil
from pathlib import Path

import pytest

import toolkit
from toolkit.cli.main import main

STORED = Path(__file__).with_name("format_1_codes")
EXPECTED = json.loads((STORED / "expected.json").read_text())


def predictions():
    return toolkit.load("stopped").predict("codes.csv")[:8].tolist()


def test_it_predicts_and_resumes_as_it_would_have(here, resolve):
    shutil.copytree(STORED, here, dirs_exist_ok=True)
    today = resolve("data=table", "data.path=codes.csv", "data.target=price").data
    assert today.train.inputs.shape[1] == 9
    assert predictions() == pytest.approx(EXPECTED["stopped"], rel=1e-8)
    assert main(["resume", "stopped"]) == 0
    result = json.loads((here / "stopped/result.json").read_text())
    assert result["metrics"] == pytest.approx(EXPECTED["metrics"], rel=1e-8)
    assert predictions() == pytest.approx(EXPECTED["whole"], rel=1e-8)
    assert main(["eval", "stopped"]) == 0


def test_settings_that_a_later_release_added_are_not_reported_as_changes(here, says):
    shutil.copytree(STORED, here, dirs_exist_ok=True)
    assert "backend.matmul" not in says(0, "resume", "stopped")
