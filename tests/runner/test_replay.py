import sys

import pytest

from tests.runner.small import SMALL
from tests.runner.stopped import run_until

pytestmark = pytest.mark.usefixtures("here")

OWN = """
import pathlib
from toolkit import losses
calls = 0
def loss(outputs, targets):
    global calls
    calls += len(targets) == 64
    pathlib.Path("ran").touch()
    return losses.cross_entropy(outputs, targets) * {}
"""


def test_replay_names_the_very_step_and_the_code_that_changed(train, write, says):
    write("own.py", OWN.format(1))
    run = train("loss._target_=own.loss", "hydra.run.dir=run", *SMALL.split())
    assert (run.path / "code" / "own.py").read_text() == OWN.format(1)
    assert "identical, over 10 steps" in says(0, "replay", "run", "--trust-code")
    write("own.py", OWN.format("(1 if calls < 7 else 1.000001)"))
    del sys.modules["own"]
    output = says(1, "replay", "run", "--trust-code", "backend.threads=2")
    assert "differs from step 7" in output
    assert "code: own.py changed" in output
    assert "threads: backend.threads was 1 and is 2" in output


def test_a_record_that_was_cut_short_is_reported_and_still_replays(says):
    folder = run_until(13)
    folder.journal.write_text("".join(folder.journal.read_text().splitlines(True)[:4]))
    assert "has lost steps 5 to 13" in says(0, "resume", "run")
    folder.journal.unlink()
    folder.losses.write_bytes(folder.losses.read_bytes()[:100])
    assert "identical, over 30 steps" in says(0, "replay", "run")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [None, 13])
@pytest.mark.parametrize(
    ("place", "length"), [(16 + 8 * 6, 1), (16 + 8 * 6 + 7, 1), (16 + 8 * 6, 96)]
)
def test_a_damaged_loss_is_blamed_on_the_file(says, stop, place, length):
    folder = run_until(stop)
    content = bytearray(folder.losses.read_bytes())
    size = len(content)
    content[place : place + length] = bytes(length) if length > 1 else [content[place] ^ 1]
    folder.losses.write_bytes(content[:size])
    output = says(1, "replay", "run")
    assert "the run repeats, but run/losses.bin is damaged at step 7" in output
    assert "your own" not in output


def test_a_changed_digit_in_the_journal_is_blamed_on_the_file(says):
    folder = run_until(None)
    folder.journal.write_text(folder.journal.read_text().replace('"lr": 0.003', '"lr": 0.007', 1))
    assert "run/metrics.jsonl is damaged at step 1: lr was 0.007" in says(1, "replay", "run")


def test_a_line_that_cannot_be_read_is_left_out(says):
    folder = run_until(None)
    folder.journal.write_text(folder.journal.read_text().replace('{"step": 9,', "lost", 1))
    output = says(0, "replay", "run")
    assert "run/metrics.jsonl has 1 damaged line(s)" in output
    assert "identical, over 30 steps" in output


def test_a_run_that_has_gone_another_way_is_not_trained_to_its_end(train, write, says):
    write("own.py", OWN.format(1))
    train("loss._target_=own.loss", "hydra.run.dir=run", *SMALL.split(), "trainer.steps=200")
    write("own.py", OWN.format("2.5"))
    del sys.modules["own"]
    assert "differs from step 1" in says(1, "replay", "run", "--trust-code")
    assert sys.modules["own"].calls < 20
