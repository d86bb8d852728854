import json
import os
import signal
import subprocess
import sys

import pytest

from tests.kills import steps_done, until
from tests.runner.small import QUIET
from tests.runner.stopped import BASE
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.folders import RunFolder

pytestmark = pytest.mark.usefixtures("here")


def endless_run():
    words = f"{BASE} trainer.steps=9999999 tracking.enabled=false hydra.run.dir=run".split()
    return [sys.executable, "-m", "toolkit", *{x.partition("=")[0]: x for x in words}.values()]


@pytest.mark.slow
def test_a_hangup_stops_a_run_whose_terminal_is_gone(here):
    window, terminal = os.openpty()
    process = subprocess.Popen(
        endless_run(),
        preexec_fn=lambda: os.login_tty(terminal),
        pass_fds=[terminal],
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    seen = b""
    while b"steps/s" not in seen:
        seen += os.read(window, 4096)
    os.close(window)
    assert process.wait(60) == 128 + signal.SIGHUP
    folder = RunFolder(here / "run")
    result, last = folder.read_result(), Checkpoint.read(folder.checkpoint("last"))
    assert (result.status, result.steps) == ("interrupted", last.step)


@pytest.mark.slow
def test_a_run_under_nohup_does_not_hear_a_hangup(here):
    process = subprocess.Popen(["nohup", *endless_run()], stdout=subprocess.DEVNULL)
    until(lambda: steps_done(here / "run"), process)
    process.send_signal(signal.SIGHUP)
    process.terminate()
    assert process.wait(60) == 128 + signal.SIGTERM  # The first signal heard sets the status.
    assert RunFolder(here / "run").read_result().status == "interrupted"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_an_interrupted_run(here, number):
    arguments = [
        sys.executable,
        "-m",
        "toolkit",
        "trainer.epochs=100000",
        "hydra.run.dir=run",
        QUIET,
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("step"))
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert json.loads((here / "run" / "result.json").read_text())["status"] == "interrupted"
    assert (here / "run" / "checkpoints" / "last.safetensors").exists()
