import numpy as np
import pytest

from tests.allocations import peak_bytes
from tests.runner.stopped import record, run_until
from toolkit.storage.checkpoint import Checkpoint
from toolkit.train import snapshots
from toolkit.train.observer import Observer
from toolkit.train.snapshots import Snapshots


class Saver(Observer):
    """An observer that notes the name, the step and the first weight of what it is to save."""

    def __init__(self):
        self.saved = []

    def checkpointed(self, name, checkpoint):
        self.saved.append((name, checkpoint.step, checkpoint.arrays["weights/w"][0]))


def live(weights, step):
    return Checkpoint({"weights/w": weights, "optimizer/mu": weights}, {"step": step})


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(snapshots, "IN_MEMORY_BYTES", 0)


def test_small_checkpoints_wait_as_copies_and_only_the_latest_are_saved():
    kept, saver, weights = Snapshots(), Saver(), np.zeros(3)
    for step in (1, 2, 3):
        kept.take(live(weights, step), saver, is_best=step < 3)
        weights += 10
    assert saver.saved == []
    kept.save(saver)
    kept.save(saver)
    assert saver.saved == [("best", 2, 10), ("last", 3, 20)]


@pytest.mark.usefixtures("all_are_large")
def test_a_large_checkpoint_is_saved_at_once_and_only_the_best_weights_are_kept():
    kept, saver, weights = Snapshots(), Saver(), np.zeros(3)
    for step in (1, 2):
        kept.take(live(weights, step), saver, is_best=step == 1)
        weights += 10
    kept.save(saver)
    assert saver.saved == [("best", 1, 0), ("last", 1, 0), ("last", 2, 10)]
    assert {name: x.tolist() for name, x in kept.best.arrays.items()} == {"weights/w": [0, 0, 0]}
    assert kept.weights_sha256 == live(np.full(3, 10.0), 2).weights_sha256


@pytest.mark.usefixtures("all_are_large")
@pytest.mark.parametrize("is_best", [False, True])
def test_a_large_checkpoint_takes_no_memory_but_for_the_best_weights(is_best):
    weights = np.zeros(1 << 20)
    peak = peak_bytes(Snapshots().take, live(weights, 1), Saver(), is_best)
    assert peak / weights.nbytes == pytest.approx(int(is_best), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "optimizer.chain=[adam,lr,ema] optimizer.ema=0.5",
        "data=diabetes optimizer.lr=0.3 scheduler=constant",
    ],
)
def test_a_run_with_large_checkpoints_ends_and_resumes_as_one_with_small_ones(
    here, says, monkeypatch, line
):
    expected = record(run_until(None, line, "small"))
    monkeypatch.setattr(snapshots, "IN_MEMORY_BYTES", 0)
    assert record(run_until(None, line, "large")) == expected
    stopped = run_until(29, line)
    says(0, "resume", "run")
    assert record(stopped) == expected
