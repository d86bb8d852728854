import tracemalloc

import numpy as np
import pytest

from tests.data.array_files import RANDOM, X, Y, npy, npz
from toolkit import data
from toolkit.data import dataset
from toolkit.data.dataset import Deferred


@pytest.mark.slow
def test_a_mapped_file_trains_to_the_same_bits_without_being_loaded(write, train, monkeypatch):
    write("x.npy", npy(RANDOM.normal(size=(8000, 1000)).astype(np.float32)))
    write("y.npy", npy(np.arange(8000) % 2))
    lines = "data=arrays data.path=x.npy data.target=y.npy model=linear trainer.steps=5"
    loaded = train(*lines.split(), "backend.fused=false")
    monkeypatch.setattr(dataset, "EXPANDED_BYTES", 1 << 20)
    tracemalloc.start()
    mapped = train(*lines.split(), "backend.fused=false")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(data.arrays("x.npy", "y.npy").train.inputs, Deferred)
    assert (mapped.weights_sha256, mapped.metrics) == (loaded.weights_sha256, loaded.metrics)
    assert peak < 8000 * 1000 * 4 / 3


def test_examples_that_training_has_seen_are_counted(write):
    write("a.npz", npz(x_train=X[:40], y_train=Y[:40], x_test=X[33:], y_test=Y[33:]))
    [warning] = data.arrays("a.npz", val_fraction=0).warnings
    assert warning.startswith("7 of the 27 held-out examples are duplicates")
