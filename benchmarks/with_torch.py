"""PyTorch's turn: fused AdamW, channels last, denormals flushed, and its best thread count."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks import torch_models, workloads
from benchmarks.workloads import CHECK_STEPS, MAX_NORM, RATE, WEIGHT_DECAY, WINDOWS

torch.set_flush_denormal(True)
_WORTH_TRYING_ALONE = 0.01


def fastest(step: Callable[[], object], window: int) -> float:
    """On all threads, or for a short step on one, if that wins."""
    seconds = workloads.seconds_a_step(step, window)
    if seconds > _WORTH_TRYING_ALONE:
        return seconds
    torch.set_num_threads(1)
    return min(seconds, workloads.seconds_a_step(step, window))


def problem(folder: Path) -> tuple[dict, torch.Tensor, torch.Tensor, np.ndarray]:
    params = {
        name: torch_models.as_torch(x).requires_grad_()
        for name, x in np.load(folder / "weights.npz").items()
    }
    data = np.load(folder / "data.npz")
    return params, torch.from_numpy(data["inputs"]), torch.from_numpy(data["targets"]), data["rows"]


def train(row: str, folder: Path, compiled: bool) -> None:
    params, inputs, targets, first_rows = problem(folder)
    batches, tensors = workloads.batch_rows(first_rows, len(inputs)), list(params.values())
    groups = [
        {"params": [x for x in tensors if x.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [x for x in tensors if x.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, RATE, fused=True)
    loss_of = (
        torch.compile(torch_models.LOSSES[row], fullgraph=True)
        if compiled
        else torch_models.LOSSES[row]
    )

    def update() -> None:
        torch.nn.utils.clip_grad_norm_(tensors, MAX_NORM, foreach=True)
        optimizer.step()

    def step() -> torch.Tensor:
        rows = torch.from_numpy(next(batches))
        loss = loss_of(params, inputs.index_select(0, rows), targets.index_select(0, rows))
        optimizer.zero_grad()
        loss.backward()
        update()
        return loss.detach()

    if "--all" in sys.argv:
        optimizer, update = torch.optim.AdamW(groups, RATE), torch.compile(update)
    workloads.report(**workloads.first_steps(step), seconds=fastest(step, WINDOWS[row]))


@torch.inference_mode()
def evaluate(folder: Path) -> None:
    params, inputs, targets, _ = problem(folder)
    inputs, targets = inputs[: workloads.EVALUATED], targets[: workloads.EVALUATED]

    def step() -> torch.Tensor:
        logits = torch.cat(
            [torch_models.cnn_logits(params, x) for x in inputs.split(workloads.EVALUATION_BATCH)]
        )
        (logits.argmax(1) == targets).float().mean()
        return torch.nn.functional.cross_entropy(logits, targets)

    workloads.report(**workloads.first_steps(step), seconds=fastest(step, 1))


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
    workloads.report(seconds=fastest(step, 5), check=[check])


match sys.argv[1:]:
    case ["products", _]:
        a, b, c = torch.ones(3, *[workloads.PRODUCT_SIDE] * 2)
        workloads.report(rate=workloads.product_rate(lambda: torch.mm(a, b, out=c)))
    case ["evaluation", folder]:
        evaluate(Path(folder))
    case [row, folder, *flags] if row in WINDOWS:
        train(row, Path(folder), bool(flags))
    case _:
        update()
