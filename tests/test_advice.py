"""Each command that a message prints is pasted into a shell, in a folder with an awkward name."""

import ast
import errno
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

from tests.advice import commands_in, follow
from tests.runner.small import QUIET, SMALL
from tests.runner.stopped import run_until
from tests.sweep.studies import FAULTY, STOPPING, TINY
from tests.sweep.studies import SMALL as STUDY
from toolkit.storage import RunFolder
from toolkit.storage.checkpoint import Checkpoint

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]

ROOT = Path(__file__).parents[1]
RUN = "it's my run"
# The files whose messages print a whole command. The tests of the database and of
# verdicts follow their own.
FOLLOWED = {
    *("build/stored.py", "inference/splits.py", "runner/replay.py", "runner/resume.py"),
    *("runner/run.py", "storage/folders.py", "storage/journal.py", "storage/stored_run.py"),
    *("sweep/execution.py", "tracking/client.py", "tracking/database.py", "tracking/lookup.py"),
    *("tracking/uploader.py", "sweep/benchmark/driver.py"),
    *("sweep/compare/evidence.py", "tracking/dashboard/first_page.py"),
}


def stopped(step, line=""):
    shutil.move(run_until(step, line).path, RUN)
    return RunFolder(Path(RUN).resolve())


def follow_last(message):
    return follow(commands_in(message)[-1])


def test_no_other_file_prints_a_command():
    printing = re.compile(r"(: |`|f')toolkit |(module|init_from|resume)_command\(")
    files = (
        x for x in (ROOT / "toolkit").rglob("*.py") if not x.is_relative_to(ROOT / "toolkit/cli")
    )
    found = set()
    for file in files:
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""  # A docstring.
        if printing.search(ast.unparse(tree)):
            found.add(str(file.relative_to(ROOT / "toolkit")))
    assert found == FOLLOWED


def test_every_extra_that_a_message_names_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    texts = (file.read_text() for file in (ROOT / "toolkit").rglob("*.py"))
    named = {name for text in texts for name in re.findall(r"'\.\[(\w+)\]'", text)}
    assert named
    assert named <= extras.keys()


def test_an_interrupted_benchmark(says, write):
    write("stopping.py", STOPPING)
    line = f"compare optimizer=sgd,adam data=digits,diabetes {STUDY} {QUIET} {TINY} sweep.workers=1"
    own = "trainer.callbacks.stop._target_=stopping.once"
    said = says(130, *line.split(), own, f"hydra.sweep.dir={RUN}")
    assert "the best mean rank over 2 tasks" in follow_last(said)


def test_a_run_that_the_dashboard_does_not_have(says):
    says(0, QUIET, "trainer.steps=2", f"hydra.run.dir={RUN}")
    assert "1 sent" in follow_last(says(2, "ui", RUN))


def test_a_folder_in_use(says):
    stopped(5)
    assert "finished after 30" in follow_last(says(2, QUIET, f"hydra.run.dir={RUN}"))


@pytest.mark.parametrize("command", ["eval", "replay"])
def test_a_run_that_was_killed_before_its_first_step(says, command):
    folder = stopped(5)
    shutil.rmtree(folder.path / "checkpoints")
    folder.journal.unlink(), folder.losses.unlink()
    follow_last(says(2, command, RUN))
    says(0, command, RUN)


def test_a_run_that_failed_on_a_full_disk(says, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "write", full)
        said = says(1, *SMALL.split(), QUIET, f"hydra.run.dir={RUN}")
    assert "finished after 10" in follow_last(said)


def test_other_settings_for_a_stored_run(says):
    stopped(None, "data=diabetes")
    says(0, "resume", RUN, "trainer.steps=31", "hydra.run.dir=longer")
    for name in (RUN, "longer"):
        [command] = commands_in(says(2, "resume", name, "optimizer.lr=0.01"))
        assert "r2" in follow(f"{command} optimizer.lr=0.01")


def test_more_steps_for_a_run_that_ran_out_of_patience(says):
    stopped(None, "trainer.patience=1 optimizer.lr=0")
    assert "finished" in follow_last(says(2, "resume", RUN, "trainer.steps=99"))


def test_more_steps_after_the_schedule_has_ended(says):
    stopped(None)
    assert "finished" in follow_last(says(0, "resume", RUN, "trainer.steps=31"))


def test_scoring_after_the_data_has_changed(says):
    x = np.random.default_rng(0).normal(size=(50, 3))
    np.savez("a.npz", x=x, y=x[:, 0] > 0)
    stopped(None, "data=arrays data.path=a.npz")
    np.savez("a.npz", x=x[:40], y=x[:40, 0] > 0)
    [command] = commands_in(says(2, "eval", RUN))
    assert "40 examples" in follow(command.replace("FILE", "a.npz"))


def test_a_run_that_is_not_there(says):
    assert "0 run(s)" in follow_last(says(2, "eval", "nothing"))


def test_a_sweep_with_a_failed_trial(says, write):
    write("faulty.py", FAULTY)
    words = "-m", "loss._target_=faulty.loss", "loss.fault=raises,none", f"hydra.sweep.dir={RUN}"
    said = says(1, *words, *SMALL.split(), QUIET)
    write("mended", "")
    follow(re.search("retry +(.*)", said)[1])


def test_a_damaged_journal_and_a_deleted_experiment(says, here):
    folder, uri = stopped(None), f"sqlite:///{here}/my store.db"
    client = MlflowClient(uri)
    client.delete_experiment(client.create_experiment("toolkit", (here / "artifacts").as_uri()))
    folder.journal.write_text(folder.journal.read_text().replace('{"step": 9,', "lost", 1))
    restore, sync = commands_in(says(1, "sync", RUN, f"tracking.uri={uri}"))
    follow(restore)
    mend, again = commands_in(says(1, *shlex.split(sync)[1:]))
    assert "had 1 damaged line(s)" in follow(mend)
    assert "1 sent" in follow(again)
