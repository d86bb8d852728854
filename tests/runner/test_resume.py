"""Resuming in one process. tests/test_kills.py does it to real ones."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.runner.small import presets
from tests.runner.stopped import record, run_until
from toolkit.storage.folders import RunFolder
from toolkit.storage.records import RunRecord, UploadRecord
from toolkit.tracking.uploader import Uploader

pytestmark = pytest.mark.usefixtures("here")


# A model that learns nothing gets a warning of its own.
LEARNS = "model.hidden=[32]"


def flip_a_bit(file):
    content = file.read_bytes()
    file.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        *(f"optimizer={name}" for name in presets("optimizer") if name != "lbfgs"),
        "optimizer=lbfgs trainer.batch_size=1257",
        "optimizer.chain=[multi_steps,adam,lr,lookahead] optimizer.multi_steps=3",
        "optimizer.chain=[adam,lr,ema] model.dropout=0.3 augment.mixup=1 trainer.drop_last=true",
        "scheduler=plateau scheduler.patience=0 optimizer.lr=0.5",
        "trainer.patience=2 trainer.steps=999 optimizer.lr=0.5 scheduler=constant",
    ],
)
def test_a_run_stopped_between_validations_goes_on_to_the_same_bits(line, says):
    stopped = run_until(11, line)
    assert (stopped.read_result().status, stopped.read_result().steps) == ("interrupted", 11)
    assert "going on from step 11" in says(0, "resume", "run")
    assert record(stopped) == record(run_until(None, line, "whole"))


@pytest.mark.parametrize(
    ("damaged", "said"),
    [(["last"], "Using previous.safetensors, of step 10."), (["last", "previous"], "starts again")],
)
def test_a_damaged_checkpoint_and_a_torn_line_cost_nothing(says, damaged, said):
    stopped = run_until(13, "trainer.checkpoint_every=5")
    before = stopped.journal.read_bytes()
    for name in damaged:
        flip_a_bit(stopped.checkpoint(name))
    stopped.journal.write_bytes(before + b'{"step": 14, "ti')
    stopped.losses.write_bytes(stopped.losses.read_bytes() + b"\1\2\3")
    output = says(0, "resume", "run")
    assert "warning: run/checkpoints/last.safetensors is damaged: its checksum" in output
    assert said in output
    assert stopped.journal.read_bytes().startswith(before)
    assert record(stopped) == record(run_until(None, name="whole"))


def test_changed_settings_are_refused_with_the_difference(says):
    stopped = run_until(5)
    assert "optimizer.lr was 0.003 and is 0.1" in says(2, "resume", "run", "optimizer.lr=0.1")
    assert "was adamw and is sgd" in says(2, "resume", "run", "optimizer=sgd")
    assert "can only be made longer" in says(2, "resume", "run", "trainer.steps=29")
    original = stopped.config.read_text()
    stopped.config.write_text(original.replace("\nseed: 0", "\nseed: 1"))
    assert "has been edited: seed was 0 and is 1" in says(2, "resume", "run")
    stopped.config.write_text(original)
    same = ["optimizer=adamw", "optimizer.lr=3e-3", "trainer.steps=30"]
    assert "to rounding only" in says(0, "resume", "run", "backend.threads=2", *same)
    assert "has ended already" in says(0, "resume", "run")


def test_changed_data_is_refused_and_moved_data_is_not(says, here):
    x = np.random.default_rng(0).normal(size=(50, 3))
    np.savez("a.npz", x=x, y=x[:, 0] > 0)
    run_until(5, f"data=arrays data.path={here}/a.npz")
    shutil.move("a.npz", "moved.npz")
    np.savez("a.npz", x=x[:40], y=x[:40, 0] > 0)
    assert "examples.train was 34 and is 28" in says(2, "resume", "run")
    assert "differs from step 1: the loss was" in (output := says(1, "replay", "run"))
    assert "changed    data: examples.train" in output
    assert "finished" in says(0, "resume", "run", "data.path=moved.npz")


def test_a_greater_length_is_a_linked_run_that_holds_the_last_rate(says, here):
    first = run_until(None, "scheduler=cosine scheduler.final=0.1")
    before = record(first)
    says(0, "resume", "run", "trainer.steps=37", "hydra.run.dir=longer")
    says(0, "resume", "longer", "trainer.epochs=2", "hydra.run.dir=longest")
    longer, longest = RunFolder(here / "longer"), RunFolder(here / "longest")
    lines = record(longer)[1] + record(longest)[1]
    assert [(line["step"], line["lr"]) for line in lines] == [
        (k, before[1][-1]["lr"]) for k in range(31, 41)
    ]
    assert longer.read(RunRecord).continues.id == first.read(RunRecord).id
    assert record(first) == before
    assert "identical, over 40 steps" in says(0, "replay", "longest")


def test_resume_does_not_append_to_losses_of_a_newer_format(says):
    folder = run_until(5)
    folder.losses.write_bytes(folder.losses.read_bytes().replace(b"toolkit \1", b"toolkit \2"))
    assert "losses.bin has format 2" in says(2, "resume", "run")
    assert folder.read_result().status == "interrupted"


def test_a_whole_journal_with_sparse_lines_is_not_taken_for_a_cut_one(says):
    run_until(7, f"trainer.log_every=7 {LEARNS}")
    assert "warning" not in says(0, "resume", "run")


def test_resume_says_which_store_it_uses_and_takes_one_that_is_named(says, here, monkeypatch):
    watched = []
    monkeypatch.setattr(Uploader, "watch", lambda _, __, store, **___: watched.append(str(store)))
    run_until(None, LEARNS).write(UploadRecord(uri=f"sqlite:///{here}/theirs.db", run_id="1"))
    assert "warning" not in says(0, "resume", "run", "tracking.uri=sqlite:///own.db")
    assert "theirs.db, which is gone or has not" in says(
        0, "resume", "run", "tracking.enabled=true"
    )
    assert watched == [f"sqlite:///{here}/own.db", f"sqlite:///{here}/outputs/mlflow.db"]


@pytest.mark.parametrize("name", ["metrics.jsonl", "losses.bin", ".lock"])
def test_resume_writes_through_no_link(says, write, name):
    link, own = run_until(5).path / name, write("notes.txt", "one line")
    link.unlink()
    link.symlink_to(own)
    assert "link" in says(2, "resume", "run")
    assert own.read_text() == "one line"


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 6, 12])
def test_a_damaged_journal_line_is_set_aside_and_the_run_goes_on(says, place):
    stopped = run_until(13)
    lines = stopped.journal.read_bytes().splitlines(keepends=True)
    lines[place] = b"#" + lines[place]
    stopped.journal.write_bytes(b"".join(lines))
    assert "interrupted" in says(0, "runs", "run")
    assert "warning: run/metrics.jsonl had 1 damaged line(s)" in says(0, "resume", "run")
    assert (stopped.path / "metrics.jsonl.damaged-1").read_bytes() == lines[place]
    result, journal, files = record(run_until(None, name="whole"))
    del journal[place]
    journal[0]["format"] = 1
    assert record(stopped) == (result, journal, files)


@pytest.mark.slow
@pytest.mark.parametrize(
    "header", [bytes(16), b"toolkit \3" + bytes(7), b"toolkit \1\0\4" + bytes(5)]
)
def test_damaged_losses_are_set_aside_and_the_run_goes_on(says, header):
    stopped = run_until(13)
    stopped.losses.write_bytes(damaged := header + stopped.losses.read_bytes()[16:])
    assert "losses are left out" in says(0, "resume", "run", "trainer.steps=31")
    assert "warning: run/losses.bin had a damaged header" in says(0, "resume", "run")
    assert (stopped.path / "losses.bin.damaged-1").read_bytes() == damaged
    assert record(stopped)[:2] == record(run_until(None, name="whole"))[:2]
    assert "identical, over 30 steps" in says(0, "replay", "run")


@pytest.mark.slow
def test_a_run_that_may_only_be_read_can_be_extended(here):
    folder = run_until(None)
    (folder.path / ".lock").unlink()
    before = sorted(folder.path.rglob("*"))
    # Root obeys file permissions only without this capability.
    powerless = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    resume = [*powerless, sys.executable, "-m", "toolkit", "resume", "run"]
    subprocess.run(["chmod", "-R", "a-w", "run"], check=True)
    try:
        subprocess.run([*resume, "trainer.steps=35", "hydra.run.dir=longer"], check=True)
        subprocess.run(resume, check=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", "run"], check=True)
    assert RunFolder(here / "longer").read_result().steps == 35
    assert sorted(folder.path.rglob("*")) == before
