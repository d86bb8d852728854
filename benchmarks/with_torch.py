"""PyTorch's turn: eager, fused AdamW, denormals flushed, on one thread or all, whichever wins."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks import workloads
from benchmarks.workloads import CHECK_STEPS, MAX_NORM, RATE, WEIGHT_DECAY, WINDOW

torch.set_flush_denormal(True)


def fastest(step: Callable[[], object], window: int) -> float:
    times = []
    for threads in sorted({torch.get_num_threads(), 1}, reverse=True):
        torch.set_num_threads(threads)
        times.append(workloads.seconds_a_step(step, window))
    return min(times)


def train(folder: Path) -> None:
    params = [torch.tensor(x, requires_grad=True) for x in np.load(folder / "weights.npz").values()]
    data = np.load(folder / "data.npz")
    inputs, targets = torch.tensor(data["inputs"]), torch.tensor(data["targets"])
    batches = workloads.batch_rows(data["rows"], len(inputs))
    weights, biases = params[::2], params[1::2]
    groups = [
        {"params": weights, "weight_decay": WEIGHT_DECAY},
        {"params": biases, "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, RATE, fused=True)

    def step() -> torch.Tensor:
        rows = torch.from_numpy(next(batches))
        x = inputs.index_select(0, rows)
        for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
            x = functional.linear(x, weight, bias).relu_()
        loss = functional.cross_entropy(
            functional.linear(x, weights[-1], biases[-1]), targets[rows]
        )
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(params, MAX_NORM, foreach=True)
        optimizer.step()
        return loss

    check = [step() for _ in range(CHECK_STEPS)][-1].item()
    workloads.report(fastest(step, WINDOW), check)


def update() -> None:
    first, gradients = workloads.optimizer_problem()
    params = {name: torch.tensor(x) for name, x in first.items()}
    for name, param in params.items():
        param.grad = torch.tensor(gradients[name])
    optimizer = torch.optim.AdamW(params.values(), RATE, weight_decay=WEIGHT_DECAY, fused=True)

    def step() -> None:
        torch.nn.utils.clip_grad_norm_(params.values(), MAX_NORM, foreach=True)
        optimizer.step()

    for _ in range(CHECK_STEPS):
        step()
    check = workloads.distance({name: x.numpy() for name, x in params.items()}, first)
    workloads.report(fastest(step, 5), check)


if sys.argv[1] in workloads.TRAINING:
    train(Path(sys.argv[2]))
else:
    update()
