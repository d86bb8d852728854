import pytest

from tests.tracking.servers import answering
from toolkit.storage import Folder, UploadRecord
from toolkit.tracking.dashboard import link_of


def test_ui_without_runs_says_how_to_get_one(command):
    done = command("ui")
    assert done.returncode == 2
    assert "there are no runs" in done.stderr


def test_a_run_that_is_in_no_store_gets_the_command_that_sends_it(train, says):
    train("hydra.run.dir=lr=1")
    assert says(2, "ui", "lr=1").endswith("yet. Send it with: toolkit sync lr=1\n")
    assert "neither a run folder" in says(2, "ui", "nowhere")
    assert "expected one run or sweep" in says(2, "ui", "lr=1", "lr=1")


def test_a_run_on_a_server_opens_without_asking_the_server(train, says):
    sent = UploadRecord(uri="http://127.0.0.1:9", run_id="ab", experiment_id="3")
    Folder(train("hydra.run.dir=run").path).write(sent)
    said = says(0, "ui", "run", "--no-browser", f"tracking.uri={sent.uri}")
    assert said.endswith(f"Its page is at {link_of('run')}\n")


@pytest.mark.slow
def test_a_server_that_fails_costs_a_warning(command):
    with answering(500) as port:
        done = command("ui", "--no-browser", f"tracking.uri=http://127.0.0.1:{port}")
    assert (done.returncode, done.stdout) == (0, f"The dashboard is at http://127.0.0.1:{port}\n")
    assert "the server answered 500" in done.stderr
