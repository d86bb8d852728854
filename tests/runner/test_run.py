import json
import resource
import subprocess
import sys

import numpy as np
import pytest
import yaml

from tests.runner.stopped import record, run_until
from toolkit.storage.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.slow
def test_a_full_disk_fails_loudly_and_leaves_the_checkpoint_whole(says):
    stopped = run_until(13)
    before = stopped.checkpoint("last").read_bytes()
    done = subprocess.run(
        [sys.executable, "-B", "-m", "toolkit", "resume", "run"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) - 999,) * 2),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, stopped.read_result().status) == (1, "failed")
    assert done.stderr.startswith("error: cannot write ")
    assert done.stderr.endswith("Go on with: toolkit resume run\n")
    assert stopped.checkpoint("last").read_bytes() == before
    says(0, "resume", "run")
    assert record(stopped) == record(run_until(None, name="whole"))


def test_a_diverged_run_keeps_a_finite_checkpoint_and_valid_json(says):
    folder = run_until(None, "optimizer=sgd optimizer.lr=1e9 loss=mse trainer.eval_every=1")
    result, last = folder.read_result(), Checkpoint.read(folder.checkpoint("last"))
    assert (result.status, last.step) == ("diverged", result.steps - 1)
    assert all(np.isfinite(x).all() for x in last.arrays.values())
    for text in [
        *folder.journal.read_text().splitlines(),
        (folder.path / "result.json").read_text(),
    ]:
        json.loads(text, parse_constant=pytest.fail)
    assert f"diverged at step {result.steps}" in says(1, "resume", "run")
    assert "identical" in says(0, "replay", "run")


def test_the_folder_is_complete_in_itself(train):
    result = train("hydra.run.dir=my run")
    stored = json.loads((result.path / "result.json").read_text())
    assert result.path.name == "my run"
    assert stored == {
        "format": 1,
        "status": "finished",
        "steps": 40,
        "best_step": result.best_step,
        "weights_sha256": result.weights_sha256,
        "metrics": result.metrics,
        "ended": result.ended,
        "last": result.last,
        "sha256": stored["sha256"],
    }
    assert yaml.safe_load((result.path / "config.yaml").read_text())["trainer"]["epochs"] == 2
    assert {file.name for file in (result.path / "checkpoints").iterdir()} == {
        "best.safetensors",
        "last.safetensors",
    }


COUNTED = """
from toolkit import nn
draws = []
class Net(nn.Module):
    def __init__(self, in_features, out_features):
        self.layer = nn.Linear(in_features, out_features, initializer=counted)
    def __call__(self, x):
        return self.layer(x.reshape(len(x), -1))
def counted(*arguments):
    draws.append(1)
    return nn.init.zeros(*arguments)
"""


def test_a_run_initialises_its_weights_once_and_resolving_never(resolve, train, write):
    write("counted.py", COUNTED)
    lines = "model._target_=counted.Net", "backend.fused=false"
    resolve(*lines)
    assert sys.modules["counted"].draws == []
    train(*lines)
    assert sys.modules["counted"].draws == [1]
