"""PyTorch's training step, in each of the ways to run it."""

import itertools
from collections.abc import Callable
from contextlib import nullcontext

import torch

from benchmarks.gpu.torch_graphs import Graphed, side_stream
from benchmarks.gpu.torch_problems import PROBLEMS, Ctc, Problem
from benchmarks.gpu.workloads import Workload
from benchmarks.workloads import MAX_NORM, RATE, WEIGHT_DECAY

Step = Callable[[torch.Tensor, int], torch.Tensor]
"""An update, given a batch's rows and its number in the epoch. It returns the loss."""


class Training:
    """PyTorch as a contender. The precision holds for the whole process."""

    active = nullcontext

    def __init__(
        self, contender: str, row: str, workload: Workload, precision: str, device: str
    ) -> None:
        torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
        torch.backends.cudnn.allow_tf32 = precision != "float32"
        torch.backends.cudnn.benchmark = True
        problem = PROBLEMS[row](workload, device, precision)
        batches = torch.arange(len(problem.inputs), device=device).split(workload.shape[0])
        self._batches = itertools.cycle([(rows.clone(), k) for k, rows in enumerate(batches)])
        self._step = _STEPS[contender](problem)

    def step(self) -> None:
        self._loss = self._step(*next(self._batches))

    def read(self) -> float:
        """Wait for all steps, and give the latest loss."""
        return self._loss.item()


def _adamw(problem: Problem, fused: bool) -> torch.optim.AdamW:
    params = problem.params.values()
    groups = [
        {"params": [x for x in params if x.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [x for x in params if x.ndim == 1], "weight_decay": 0},
    ]
    form = {"fused": True} if fused else {"foreach": True}
    return torch.optim.AdamW(groups, RATE, capturable=problem.device == "cuda", **form)


def _fused_update(problem: Problem) -> Callable[[], None]:
    """Clipping and fused AdamW, after which the gradients are dropped."""
    optimizer, params = _adamw(problem, fused=True), list(problem.params.values())

    def update() -> None:
        norm = torch.nn.utils.get_total_norm([x.grad for x in params], foreach=True)
        # The fused kernel divides by this as it reads, which saves clipping its own pass.
        optimizer.grad_scale = (norm / MAX_NORM).clamp_(min=1)
        optimizer.step()
        optimizer.zero_grad()

    return update


def _compiled(problem: Problem, mode: str | None = None) -> Callable:
    return torch.compile(problem.forward, fullgraph=True, dynamic=False, mode=mode)


def _whole_step(problem: Problem, forward: Callable, update: Callable[[], None]) -> Step:
    def step(rows: torch.Tensor, place: int | None) -> torch.Tensor:
        loss = problem.loss(forward, rows, place)
        loss.backward()
        update()
        return loss.detach()

    return step


def _eager(problem: Problem) -> Step:
    return _whole_step(problem, problem.forward, _fused_update(problem))


def _graphed(problem: Problem, forward: Callable) -> Step:
    """The whole step as one graph. Only the copy of the batch's row numbers is outside it."""
    whole = _whole_step(problem, forward, _fused_update(problem))
    current = torch.arange(problem.workload.shape[0], device=problem.device)
    replay = Graphed(lambda: whole(current, None), side_stream(problem.device))

    def step(rows: torch.Tensor, place: int) -> torch.Tensor:
        current.copy_(rows)
        return replay()

    return step


def _reduce_overhead(problem: Problem) -> Step:
    """The forward pass, the backward pass and the update, each in a graph of torch.compile's."""
    # torch.compile cannot trace the fused AdamW, and fuses this one itself.
    optimizer, params = _adamw(problem, fused=False), list(problem.params.values())

    @torch.compile(dynamic=False, mode="reduce-overhead")
    def update() -> None:
        torch.nn.utils.clip_grad_norm_(params, MAX_NORM, foreach=True)
        optimizer.step()

    whole = _whole_step(problem, _compiled(problem, "reduce-overhead"), update)

    def step(rows: torch.Tensor, place: int) -> torch.Tensor:
        optimizer.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()
        return whole(rows, place)

    return step


def _two_graphs(problem: Ctc) -> Step:
    """The compiled model in a graph before and a graph after PyTorch's own CTC kernel."""
    forward, update, kept = _compiled(problem), _fused_update(problem), {}
    current = torch.arange(problem.workload.shape[0], device=problem.device)

    def before() -> tuple[torch.Tensor, torch.Tensor]:
        with problem.autocast():
            kept["logs"], targets = forward(current)
        return kept["logs"].detach(), targets

    def after() -> None:
        kept.pop("logs").backward(kept["gradient"])
        update()

    stream = side_stream(problem.device)
    first, second = Graphed(before, stream), Graphed(after, stream)

    def step(rows: torch.Tensor, place: int) -> torch.Tensor:
        current.copy_(rows)
        logs, targets = first()
        loss = problem.native_loss(logs.requires_grad_(), targets, place)
        [gradient] = torch.autograd.grad(loss, logs)
        kept.setdefault("gradient", gradient).copy_(gradient)
        second()
        return loss.detach()

    return step


_STEPS: dict[str, Callable[[Problem], Step]] = {
    "eager": _eager,
    "graph": lambda problem: _graphed(problem, problem.forward),
    "compile-graph": lambda problem: _graphed(problem, _compiled(problem)),
    "reduce-overhead": _reduce_overhead,
    "two-graphs": _two_graphs,
}
