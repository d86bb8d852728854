"""A real PostgreSQL server on loopback as the store."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests import kills
from tests.tracking.servers import assert_arrived_once, dashboard, run_of

pytestmark = pytest.mark.slow
PASSWORD = "hunter2"


def program(name):
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default="")
    assert found, "this test needs PostgreSQL's server, such as Debian's package postgresql"
    return found


@pytest.fixture
def uri():
    """The server refuses to run as root, and another user cannot enter pytest's folders."""
    user = "nobody" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    with tempfile.TemporaryDirectory() as place:
        Path(place, "password").write_text(PASSWORD)
        for path in (place, f"{place}/password") if user else ():
            shutil.chown(path, user)
        there = {"user": user, "cwd": place}
        options = "-D data -U ann --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run([program("initdb"), *options.split()], check=True, **there)
        start = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with subprocess.Popen(start, **there) as server:
            try:
                ask = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", port]
                kills.until(lambda: subprocess.run(ask).returncode == 0, server)
                yield f"postgresql://ann:{PASSWORD}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(2)  # The fast shutdown, which does not wait for clients.


def test_runs_a_sweep_a_model_and_the_dashboard_work_on_a_new_database(uri, here, command, fluent):
    common = "trainer.epochs=2", f"tracking.uri={uri}", "tracking.wait=200"
    first = [kills.start(here, *common, f"hydra.run.dir=run{k}", f"seed={k}") for k in range(3)]
    assert [each.wait(300) for each in first] == [0] * 3
    sweep = "-m", "optimizer=sgd,adamw", "hydra.sweep.dir=s", "tracking.register=digits"
    done = command(*sweep, *common)
    assert (done.returncode, done.stderr) == (0, "")

    client = MlflowClient(uri)
    for name in ("run0", "run1", "run2", "s/0", "s/1"):
        assert "toolkit.delivered" in assert_arrived_once(client, here / name).data.tags
    run_id = run_of(client, here / "run0").info.run_id
    assert (here / "outputs/mlartifacts" / run_id / "artifacts/config.yaml").exists()
    fluent.set_tracking_uri(uri)
    for model in (f"runs:/{run_id}/model", "models:/digits/1"):
        assert fluent.pyfunc.load_model(model).metadata.metadata == {"input_shape": [8, 8, 1]}
    assert "0 sent, 6 there already" in command("sync", ".", MLFLOW_TRACKING_URI=uri).stdout
    with dashboard(here, f"tracking.uri={uri}") as link:
        assert link.endswith("viewStateShareKey=toolkit")
    assert PASSWORD not in done.stdout
    assert not any(PASSWORD.encode() in x.read_bytes() for x in here.rglob("*") if x.is_file())
