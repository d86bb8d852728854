"""Small settings for studies, and a loss that fails on demand."""

import json

SMALL = "model.hidden=[8] trainer.steps=12 trainer.eval_every=2 backend.fused=false"
QUIET = "tracking.enabled=false"
TINY = "study.trials=2 study.seeds=2 study.splits=1"
RATES = "optimizer.lr=tag(log,interval(1e-4,3))"
FAULTY = """
import os, signal
from toolkit import losses
def loss(outputs, targets, fault="none"):
    if len(targets) == 64 and not os.path.exists("mended"):
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        assert fault != "raises", "as planned"
    return losses.cross_entropy(outputs, targets) * (float("nan") if fault == "diverges" else 1)
"""
STOPPING = """
import os, pathlib, signal, time
def once(validation):
    if "val/rmse" in validation.metrics and not (mark := pathlib.Path("stopped")).exists():
        mark.touch()
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(1)
"""


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())
