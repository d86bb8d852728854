"""Servers on loopback, a sync in this process, and checks of what a store has received."""

import http.server
import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

from toolkit.storage.journal import NOT_METRICS, read_journal
from toolkit.tracking.run_sync import RunSync
from toolkit.tracking.sweep_sync import SweepSync


def all_runs(client):
    return client.search_runs([each.experiment_id for each in client.search_experiments()])


def assert_arrived_once(client, folder):
    identity = json.loads((folder / "run.json").read_text())["id"]
    [run] = [each for each in all_runs(client) if each.data.tags["toolkit.id"] == identity]
    lines = read_journal(folder / "metrics.jsonl")[0]
    for name in {name for line in lines for name in line} - set(NOT_METRICS):
        points = sorted((x.step, x.value) for x in client.get_metric_history(run.info.run_id, name))
        assert points == [(line["step"], line[name]) for line in lines if name in line]
    return run


@contextmanager
def answering(status):
    """With None, it takes connections and never answers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

        do_POST = do_GET

    if status is None:
        with socket.create_server(("127.0.0.1", 0)) as silent:
            yield silent.getsockname()[1]
        return
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def sync(folder, store):
    """Send a run that has ended, or a sweep without its trials, from this process."""
    kind = SweepSync if (folder / "sweep.json").exists() else RunSync
    assert kind(folder, store, new=False, trusted=False).advance(lambda step: None)


def run_of(client, folder):
    return client.get_run(json.loads((folder / "mlflow.json").read_text())["run_id"])


@contextmanager
def dashboard(directory, *words):
    """`toolkit ui` on a free port. Yields the address that it would open."""
    command = [sys.executable, "-m", "toolkit", "ui", "--no-browser", "--port", "0", *words]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as ui:
        try:
            yield next(line.split()[-1] for line in ui.stdout if "/#/" in line)
        finally:
            ui.terminate()
