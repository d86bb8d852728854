import errno
import os
import subprocess
import sys

import pytest

from tests.runner.small import QUIET
from tests.runner.stopped import forge, run_until

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["+trainer.epoch=1"], "trainer.epoch: there is no such setting. Did you mean 'epochs'?"),
        (["-m", "optimizer.lr=1,-1"], "optimizer.lr: expected a number of at least 0, got -1."),
        (["tarin"], "'tarin' is neither a command nor a key=value override. Did you mean 'train'?"),
        (
            ["--optimizer.lr=1"],
            "there is no flag --optimizer.lr. Settings take no dashes: optimizer.lr=1",
        ),
        (["--cfg", "job", "sed=1"], "sed: there is no such setting. Did you mean 'seed'?"),
        (
            ["--cfg", "job", "-p", "modl"],
            "--package: nothing is set at 'modl'. Did you mean 'model'?",
        ),
        (["--cfg", "job", "--resolve", "seed=${x}"], "seed: Interpolation key 'x' not found."),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(command, here, arguments, message):
    done = command(*arguments)
    assert (done.returncode, done.stdout, done.stderr) == (2, "", f"error: {message}\n")
    assert not any(here.iterdir())


@pytest.mark.slow
def test_the_traceback_can_be_asked_for(command):
    assert "Traceback" in command("sed=1", HYDRA_FULL_ERROR="1").stderr


@pytest.mark.slow
def test_a_run_prints_in_an_ascii_locale(command):
    done = command("debug=one_batch", QUIET, PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_file_that_may_not_be_written_is_named_without_a_traceback(says, monkeypatch):
    def refuse(descriptor):
        raise PermissionError(errno.EACCES, "Permission denied")

    run_until(5)
    monkeypatch.setattr(os, "fsync", refuse)
    assert "run/run.json: Permission denied." in says(1, "resume", "run")


def test_an_error_shows_no_password_and_no_escape_code(says):
    assert "hunter2" not in says(2, "sync", "--tracking.uri=http://ann:hunter2@127.0.0.1:9")
    assert "ter2" not in says(2, "sync", "tracking.uri='http://ann:hun ter2@127.0.0.1:9'")
    forge(run_until(5), lambda config: config["model"].update(_target_="a.\x1b[2J"))
    assert "\x1b" not in says(2, "resume", "run")


@pytest.mark.slow
def test_nothing_depends_on_the_locales_encoding(command, write):
    write(
        "t.csv",
        "größe,種類\n"
        + "".join(f"{k * 7 % 40 + 0.5},{'猫犬'[k * 7 % 40 < 20]}\n" for k in range(40)),
    )
    data = "{path: t.csv, target: 種類}"
    write("experiments/own.yaml", f"defaults: [override /data: table]\ndata: {data}")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    own = "experiment=own", "trainer.steps=20", "backend.fused=false"
    for words in (
        [*own, "trainer.profile=true", "hydra.run.dir=run"],
        ["predict", "run", "t.csv", "-o", "out.csv"],
        ["-m", *own, "seed=0,1", QUIET],
    ):
        done = command(*words, **plain)
        assert (done.returncode, done.stderr) == (0, "")


AS_ON_WINDOWS = """
import signal, sys
sys.platform, sys.modules["fcntl"] = "win32", None
del signal.SIGHUP, signal.SIGPIPE
from toolkit.cli.main import program
sys.exit(program())
"""


def test_windows_is_told_in_one_line_to_use_wsl():
    arguments = [sys.executable, "-c", AS_ON_WINDOWS, "--version"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "WSL" in done.stderr) == (2, 1, True)
