"""The toolkit's turn. Training rows run the real command, with its journal and MLflow."""

import copy
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import CHECK_STEPS, MAX_NORM, RATE, ROWS, Row
from toolkit import optim
from toolkit.backend import Backend, FlatBuffer
from toolkit.backend.cpu.jobs import generated
from toolkit.backend.cpu.replay import NativeLoop
from toolkit.backend.products import product, product_entries
from toolkit.backend.recording import IF_FINITE
from toolkit.backend.threads import usable_cores
from toolkit.build.trainer import build
from toolkit.config.overrides import parse
from toolkit.optim.in_place import Optimizer
from toolkit.runner.resolve import Resolver


def trainer_for(lines: list[str]):
    resolver = Resolver()
    spec = resolver.resolve([*map(parse, lines)])
    return build(spec, resolver.inputs.load(spec))


def shared_trainer(row: Row, folder: Path):
    """Leaves data, first weights and first batches for the peers."""
    trainer = trainer_for(row.overrides)
    np.savez(folder / "weights.npz", **trainer.learner.model.parameters())
    rows, train = (
        [trainer.batches.rows(step) for step in range(CHECK_STEPS)],
        trainer.batches.gathered_from,
    )
    fixed = trainer.learner.weights.statistics.views
    np.savez(folder / "data.npz", inputs=train.inputs, targets=train.targets, rows=rows, **fixed)
    return trainer


def share_outside_products(trainer, window: int) -> float:
    """Time a step's program in turns with a copy whose matrix products return at once."""
    learner, dtype = trainer.learner, trainer.learner.backend.dtype
    with learner.backend.active():
        for step in range(2):
            learner.advance(trainer.batches, step)
        (program,) = learner.programs.programs.values()
        recording, weights = copy.copy(program.steps.recording), learner.weights.params.flat
        words, place = np.frombuffer(bytearray(recording.code), np.int64), 0
        empty = generated("def nothing(part, parts): pass", "nothing", "float32").entry()
        words[words == product_entries(dtype)[0]] = empty
        while place < len(words):  # What it computes now is nonsense, and must not stop it.
            if words[place + 1] == IF_FINITE:
                words[place + 1 : place + 3] = empty, 1
            place += words[place]
        recording.code, times = words.tobytes(), ([], [])
        replays = program.steps, NativeLoop(recording, program.results)
        state, start = copy.deepcopy(learner.rule.optimizer.state), weights.copy()
        for _ in range(30):
            weights[...], learner.rule.optimizer.state = start, state
            for replay, own in zip(replays, times, strict=True):
                began, made = time.perf_counter(), len(replay.run(0, window)[0])
                own.append((time.perf_counter() - began) / made)
    return statistics.median(times[1]) / statistics.median(times[0])


def rate(backend: Backend) -> float:
    a, b, c = np.ones((3, *[workloads.PRODUCT_SIDE] * 2), np.float32)
    with backend.active():
        return workloads.product_rate(lambda: product(a, b, c))


def train(row: Row, folder: Path) -> None:
    start = time.perf_counter()
    trainer, steps = shared_trainer(row, folder), itertools.count()
    with trainer.learner.backend.active():
        ready = time.perf_counter() - start
        measured = workloads.first_steps(
            lambda: trainer.learner.advance(trainer.batches, next(steps))[0].value
        )
    lines = row.overrides + [f"model.dropout={row.dropout}"] * bool(row.dropout)
    outside = share_outside_products(trainer_for(lines), row.window)
    measured |= {"first": ready + measured["first"], "outside": outside}
    run, window, peak = Path(tempfile.mkdtemp(dir=folder)), row.window, 0
    command = [sys.executable, "-m", "toolkit", *lines, f"hydra.run.dir={run}"]
    with subprocess.Popen(
        [*command, f"trainer.log_every={window}"], cwd=folder, stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with suppress(OSError, TypeError):
                peak = int(
                    re.search(
                        r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text("utf-8")
                    )[1]
                )
            time.sleep(0.25)
    assert process.returncode == 0
    lines = map(json.loads, (run / "metrics.jsonl").read_text("utf-8").splitlines())
    stamps = [line["time"] for line in lines if line["step"] % window == 0]
    half = len(stamps) // 2  # The first steps share the cores with MLflow's import.
    late = workloads.typical(stamps[half:], window) / workloads.typical(
        stamps[half // 2 : half], window
    )
    workloads.report(
        seconds=workloads.typical(stamps, window), memory=peak / 1024, late=late, **measured
    )


def evaluate(folder: Path) -> None:
    trainer = shared_trainer(ROWS["evaluation"], folder)
    split = trainer.data.train[: workloads.EVALUATED]
    assert trainer.learner.eval_batch_size == workloads.EVALUATION_BATCH

    def step() -> float:
        return trainer.learner.evaluate(split).metrics["loss"]

    with trainer.learner.backend.active():
        workloads.report(**workloads.first_steps(step), seconds=workloads.seconds_a_step(step, 1))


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
        check = [workloads.distance(params.views, first)]
        workloads.report(seconds=workloads.seconds_a_step(optimizer.step, 5), check=check)


match sys.argv[1:]:
    case ["products", _]:
        blas = Backend(threads=usable_cores(), fused=False)
        workloads.report(rate=rate(Backend(threads=usable_cores())), blas=rate(blas))
    case ["evaluation", folder]:
        evaluate(Path(folder))
    case [row, folder] if row in ROWS:
        train(ROWS[row], Path(folder))
    case [row, _]:
        update(row)
