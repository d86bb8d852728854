"""Several workers on one GPU. A worker is only told of its device, so these trials use the CPU."""

import pytest

from toolkit.sweep import execution
from toolkit.sweep.executors.pool import Pool

pytestmark = pytest.mark.slow

PROBE = """\
import os, pathlib
from toolkit import losses
from toolkit.data.feeding import WORKERS_ON_GPU

def loss(outputs, targets):
    device = os.environ.get("CUDA_VISIBLE_DEVICES")
    if device in ("4", "7"):
        pathlib.Path(f"seen-{device}-{WORKERS_ON_GPU.get()}-{os.getpid()}").touch()
        if os.path.exists("full") and len(targets) > 8:
            raise RuntimeError("cudaErrorMemoryAllocation: out of memory")
    return losses.cross_entropy(outputs, targets)
"""
LINE = "-m seed=0,1,2 sweep.workers=3 loss._target_=probe.loss"


@pytest.fixture(autouse=True)
def _two_gpus(monkeypatch, write):
    write("probe.py", PROBE)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(execution, "Pool", lambda *given: Pool(*given[:-1], ["4", "7"]))


def test_more_workers_than_gpus_take_them_in_turn(study, here):
    study(LINE)
    seen = sorted(file.name.rpartition("-")[0] for file in here.glob("seen-*"))
    assert seen == ["seen-4-2", "seen-4-2", "seen-7-1"]


def test_full_memory_advises_fewer_workers_only_where_they_share(study, write, here):
    write("full", "")
    study(LINE, status=1)
    advice = "the GPU's memory is full, with up to 2 trials on it at once. Resume the sweep with"
    assert " ".join(study.err.split()).count(advice) == 2
    assert "sweep.workers" not in (here / "s/1/traceback.txt").read_text()
    assert "cudaErrorMemoryAllocation" in (here / "s/0/traceback.txt").read_text()
