"""The toolkit's turn. Training rows run the real command, with its journal and MLflow."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import CHECK_STEPS, MAX_NORM, RATE, WINDOW
from toolkit import optim
from toolkit.backend import Backend, FlatBuffer
from toolkit.backend.threads import usable_cores
from toolkit.optim.in_place import Optimizer
from toolkit.runner.overrides import parse
from toolkit.runner.planning import Planner


def share_problem(row: str, folder: Path) -> float:
    """Leave data, first weights and first batches for the peers. Returns the loss to agree on."""
    trainer = Planner().plan([parse(f"experiment=bench/{row}")]).assemble().trainer
    learner, train = trainer.learner, trainer.data.train
    np.savez(folder / "weights.npz", **learner.model.parameters())
    rows = [trainer.batches.rows(step) for step in range(CHECK_STEPS)]
    np.savez(folder / "data.npz", inputs=train.inputs, targets=train.targets, rows=rows)
    with learner.backend.active():
        return [learner.update(*trainer.batches.at(step), step) for step in range(CHECK_STEPS)][
            -1
        ].value


def train(row: str, folder: Path) -> None:
    check = share_problem(row, folder)
    run = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "toolkit", f"experiment=bench/{row}", f"hydra.run.dir={run}"]
    subprocess.run(
        [*command, f"trainer.log_every={WINDOW}"], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    stamps = [line["time"] for line in lines if line["step"] % WINDOW == 0]
    workloads.report(workloads.typical(stamps, WINDOW), check)


def update(row: str) -> None:
    first, gradients = workloads.optimizer_problem()
    params = FlatBuffer({name: x.shape for name, x in first.items()}, np.float32)
    grads = params.zeros_like()
    params.assign(first)
    grads.assign(gradients)
    transform = getattr(optim, row)(RATE)
    if row == "adamw":
        transform = optim.chain(optim.clip_by_global_norm(MAX_NORM), transform)
    backend = Backend(threads=usable_cores())
    optimizer = Optimizer(transform, params, grads, backend)
    with backend.active():
        for _ in range(CHECK_STEPS):
            optimizer.step()
        check = workloads.distance(params.views, first)
        workloads.report(workloads.seconds_a_step(optimizer.step, 5), check)


if sys.argv[1] in workloads.TRAINING:
    train(sys.argv[1], Path(sys.argv[2]))
else:
    update(sys.argv[1])
