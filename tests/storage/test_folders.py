import itertools
import os

import pytest

from tests.runner.small import QUIET, SMALL
from toolkit.storage import Folder


def test_a_folder_in_use_is_never_overwritten(train, write):
    kept = write("mine/notes.txt", "precious")
    with pytest.raises(ValueError, match=r"hydra\.run\.dir: mine is already in use"):
        train("hydra.run.dir=mine")
    assert list(kept.parent.iterdir()) == [kept]


class CutShort(BaseException):
    pass


def cut_short_at(count, monkeypatch):
    """Have the start end at this write, counted from 0."""
    writes, sync = [], os.fsync

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) == count + 1:
            raise CutShort
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [["hydra.run.dir=new"], ["-m", "seed=0,1", "hydra.sweep.dir=new"]],
    ids=["run", "sweep"],
)
def test_a_start_that_is_cut_short_anywhere_can_be_given_again(says, here, monkeypatch, words):
    words = [*SMALL.split(), QUIET, *words]
    for count in itertools.count():
        with monkeypatch.context() as patch:
            cut_short_at(count, patch)
            with pytest.raises(CutShort):
                says(0, *words)
        if Folder(here / "new").has_record():
            break
        assert "Give the command that started it again" in says(2, "resume", "new")
    assert count >= 4
    says(0, "resume", "new")
    assert not (here / "new" / ".starting").exists()


def test_what_an_earlier_start_left_is_cleared_away(train, write):
    for name in (".lock", ".starting", "code/old.py", "plans/0.json", "losses.bin"):
        write(f"new/{name}", "left over")
    path = train("hydra.run.dir=new", *SMALL.split()).path
    assert not (path / "code").exists()
    assert not (path / "plans").exists()
    assert (path / "losses.bin").stat().st_size == 16 + 8 * 10


@pytest.mark.parametrize(
    "names",
    [[".lock", "config.yaml"], [".lock", ".starting", "notes.txt"], [".starting", "code/a.py"]],
)
def test_files_that_may_be_the_users_are_never_taken_for_leftovers(train, write, names):
    files = [write(f"mine/{name}", "precious") for name in names]
    with pytest.raises(ValueError, match="mine is already in use"):
        train("hydra.run.dir=mine")
    assert all(file.read_text() == "precious" for file in files)
