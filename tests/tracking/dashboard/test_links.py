import pytest

from toolkit.storage import Folder, UploadRecord
from toolkit.tracking.dashboard import link_of

MODE = "?workflowType=machine_learning"


@pytest.mark.parametrize(
    ("uri", "more", "link"),
    [
        ("https://team.example/ml/", {}, "https://team.example/ml/#/runs/ab"),
        (
            "sqlite:////nowhere/runs.db",
            {"experiment_id": '"<'},
            f"http://127.0.0.1:5000/#/experiments/%22%3C/runs/ab{MODE}",
        ),
        (
            "http://team.example",
            {"experiment_id": "3", "view": "ab"},
            f"http://team.example/#/experiments/3/runs{MODE}&viewStateShareKey=ab",
        ),
        ("databricks", {}, None),
        ("javascript:alert(1)", {}, "http://127.0.0.1:5000/#/runs/ab"),
    ],
)
def test_a_link_comes_from_the_folder_alone(here, uri, more, link):
    assert link_of(here) is None
    Folder(here).write(UploadRecord(uri=uri, run_id="ab", **more))
    assert link_of(here) == link


def test_the_list_of_runs_can_show_links(train, says):
    Folder(train().path).write(UploadRecord(uri="http://team.example", run_id="ab"))
    assert says(0, "runs", "--columns", "link", "--csv").split() == [
        "link",
        "http://team.example/#/runs/ab",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["eval", "replay"])
def test_a_command_on_a_stored_run_ends_with_its_link(train, says, command):
    folder = Folder(train().path)
    folder.write(UploadRecord(uri="http://team.example", run_id="ab"))
    assert says(0, command, str(folder.path)).split()[-1] == "http://team.example/#/runs/ab"
