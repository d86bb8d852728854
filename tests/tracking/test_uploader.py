"""Real servers that go away, and stand-ins on loopback that misbehave."""

import socket

import psutil
import pytest
from mlflow import MlflowClient

import toolkit
from tests import kills
from tests.kills import until
from tests.tracking.servers import all_runs, answering, assert_arrived_once
from toolkit.tracking.dashboard import serve
from toolkit.tracking.store import Store
from toolkit.tracking.uploader import Uploader

GATED = """
import os, time
from toolkit import losses
calls = 0
def loss(outputs, targets):
    global calls
    calls += 1
    if calls % 100 == 0:
        while not os.path.exists(f"gate{calls // 100}"):
            time.sleep(0.01)
    time.sleep(0.004)
    return losses.cross_entropy(outputs, targets)
"""


@pytest.mark.slow
def test_every_point_arrives_once_though_the_server_stops_in_the_middle(here, write):
    write("gated.py", GATED)
    store, run = Store.named(f"sqlite:///{here}/server/runs.db"), here / "run"
    lines = (
        "loss._target_=gated.loss trainer.steps=330 trainer.log_every=1 hydra.run.dir=run "
        "tracking.wait=200"
    )
    with serve(store, 0) as (address, _):
        process = kills.start(here, *lines.split(), f"tracking.uri={address}")
        client = MlflowClient(address)
        kills.until(lambda: any(each.data.metrics for each in all_runs(client)), process)
        write("gate1", "")
    try:
        write("gate2", "")
        kills.until(lambda: kills.steps_done(run) > 220, process)
        with serve(store, int(address.rpartition(":")[2])):
            write("gate3", "")
            assert process.wait(240) == 0
            assert assert_arrived_once(client, run).info.status == "FINISHED"
    finally:
        process.kill()


@pytest.mark.slow
def test_eight_commands_at_once_on_a_new_store_lose_nothing(here):
    processes = [
        kills.start(here, "data=diabetes", "trainer.epochs=3", f"seed={k}") for k in range(8)
    ]
    assert [process.wait(400) for process in processes] == [0] * 8
    client = MlflowClient(f"sqlite:///{here}/outputs/mlflow.db")
    runs = [assert_arrived_once(client, file.parent) for file in here.glob("outputs/*/*/run.json")]
    assert sorted(run.data.params["seed"] for run in runs) == list("01234567")
    assert {run.info.status for run in runs} == {"FINISHED"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "wait", "cause"),
    [(500, 99, "answered 500"), (429, 99, "answered 429"), (None, 1, "longer than tracking.wait")],
)
def test_a_bad_server_costs_a_warning_that_says_what_is_unsent(here, command, status, wait, cause):
    with answering(status) as port:
        uri = f"http://ann:hunter2@127.0.0.1:{port}"
        done = command(
            "trainer.epochs=2", "hydra.run.dir=run", f"tracking.wait={wait}", f"tracking.uri={uri}"
        )
    assert done.returncode == 0
    assert "steps 1 to 40 and the result of run" in done.stderr
    assert cause in done.stderr
    assert f"toolkit sync run tracking.uri=http://127.0.0.1:{port}" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    assert not any(b"hunter2" in file.read_bytes() for file in here.rglob("*") if file.is_file())


@pytest.mark.usefixtures("here")
def test_a_wait_that_is_cut_short_keeps_what_was_to_follow_it(here, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Uploader, "_await", interrupt)
    with Uploader() as uploader:
        uploader.watch(here, Store.named(None))
        uploader.afterwards(pytest.fail)
        with pytest.raises(KeyboardInterrupt):
            uploader.finish()


@pytest.mark.slow
def test_a_server_that_is_down_costs_a_warning_and_leaks_no_password(here):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.warns(UserWarning, match=f"not yet in http://{address}.*refused") as caught:
            result = toolkit.run(
                [
                    "debug=one_batch",
                    "tracking.wait=99",
                    f"tracking.uri=http://ann:hunter2@{address}",
                ]
            )
    assert result.status == "finished"
    assert "hunter2" not in str(caught[0].message)
    assert not any(b"hunter2" in file.read_bytes() for file in here.rglob("*") if file.is_file())


def test_the_uploader_turns_mlflows_telemetry_off(monkeypatch):
    """The process is looked at and ended before it is given a store."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "TRUE")
    with Uploader() as uploader:
        uploader.start()
        process = psutil.Process(uploader._process.pid)
        until(process.environ)  # It reads as empty until the kernel has loaded the program.
        assert process.environ()["MLFLOW_DISABLE_TELEMETRY"] == "true"
