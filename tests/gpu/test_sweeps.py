"""Sharing a GPU among a sweep's workers, and choosing it by `backend.name`."""

import contextvars

import numpy as np
import pytest

from toolkit.backend import Backend
from toolkit.backend.cuda import runtime
from toolkit.data.dataset import Split
from toolkit.data.feeding import WORKERS_ON_GPU, resident


@pytest.mark.parametrize(("workers", "stays"), [(1, True), (2, True), (3, False)])
def test_workers_on_one_gpu_divide_the_memory_for_data(gpu, monkeypatch, workers, stays):
    split = Split(np.zeros((100, 8), np.float32), np.zeros(100, np.int64))
    monkeypatch.setattr(runtime, "free_bytes", lambda: 7 * 4000)
    (context := contextvars.copy_context()).run(WORKERS_ON_GPU.set, workers)
    assert (context.run(resident, split, Backend(name="cupy")) is not None) == stays


def test_a_run_by_the_backends_name_is_that_by_its_option(gpu, request):
    pytest.importorskip("hydra")
    train, says = map(request.getfixturevalue, ("train", "says"))
    small = "model.hidden=[6]", "trainer.steps=3", "trainer.limit_batches=1"
    named, chosen = (train(f"{key}=cupy", *small).path for key in ("backend.name", "backend"))
    assert (named / "config.yaml").read_text() == (chosen / "config.yaml").read_text()
    scores = [says(0, "eval", str(named), f"{key}=cupy") for key in ("backend.name", "backend")]
    assert scores[0] == scores[1]
