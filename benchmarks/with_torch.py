"""PyTorch's turn: fused AdamW, channels last, denormals flushed, and its best thread count."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks import torch_models, workloads
from benchmarks.workloads import CHECK_STEPS, MAX_NORM, RATE, ROWS, WEIGHT_DECAY, Row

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


def optimizers_for(row: Row, params: dict, fused: bool) -> list[torch.optim.Optimizer]:
    hidden = {k: x for k, x in params.items() if row.muon and x.ndim > 1 and "hidden" in k}
    rest = {name: x for name, x in params.items() if name not in hidden}
    decayed = {k for k, x in rest.items() if x.ndim > 1 and not k.startswith("embedding.")}
    groups = [
        {"params": [x for k, x in rest.items() if k in decayed], "weight_decay": WEIGHT_DECAY},
        {"params": [x for k, x in rest.items() if k not in decayed], "weight_decay": 0},
    ]
    muon = [torch.optim.Muon(hidden.values(), RATE, WEIGHT_DECAY)] if hidden else []
    return [torch.optim.AdamW(groups, RATE, fused=fused or None), *muon]


def loss_for(row: Row, folder: Path, dropout: float) -> Callable[..., torch.Tensor]:
    data, given = np.load(folder / "data.npz"), {"dropout": dropout} if dropout else {}
    if row.model == "tabm":
        edges = torch.tensor(data["embedding.edges"])
        given = {"edges": edges, "widths": edges.diff().where(edges.diff() > 0, 1)}
    if row.model == "resnet":
        names = [x.removesuffix(".norm.running_mean") for x in data if x.endswith("running_mean")]
        running = {
            x: [torch.tensor(data[f"{x}.norm.running_{k}"]) for k in ("mean", "var")] for x in names
        }
        given = {"running": lambda name, _: running[name]}

    def loss_of(*batch) -> torch.Tensor:
        return torch_models.LOSSES[row.model](*batch, **given)

    return torch.autocast("cpu", torch.bfloat16)(loss_of) if row.bfloat16 else loss_of


def stepper(row: Row, folder: Path, dropout: float) -> Callable[[], torch.Tensor]:
    params, inputs, targets, first_rows = problem(folder)
    batches, tensors = workloads.batch_rows(first_rows, len(inputs)), list(params.values())
    optimizers, loss_of = (
        optimizers_for(row, params, "--all" not in sys.argv),
        loss_for(row, folder, dropout),
    )

    def update() -> None:
        torch.nn.utils.clip_grad_norm_(tensors, MAX_NORM, foreach=True)
        for optimizer in optimizers:
            optimizer.step()

    def step() -> torch.Tensor:
        rows = torch.from_numpy(next(batches))
        loss = loss_of(params, inputs.index_select(0, rows), targets.index_select(0, rows))
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        update()
        return loss.detach()

    loss_of = torch.compile(loss_of, fullgraph=True) if "--compile" in sys.argv else loss_of
    update = torch.compile(update) if "--all" in sys.argv else update
    return step


def train(row: Row, folder: Path) -> None:
    measured = workloads.first_steps(step := stepper(row, folder, 0))
    if row.dropout:
        (step := stepper(row, folder, row.dropout))()
    workloads.report(**measured, seconds=fastest(step, row.window))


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
    case [row, folder, *_] if row in ROWS:
        train(ROWS[row], Path(folder))
    case _:
        update()
