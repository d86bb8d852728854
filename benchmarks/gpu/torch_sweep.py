"""The sweep's trials in plain PyTorch, in one process. It prints their test accuracies.

An epoch, with its validation, is one CUDA graph. Each optimizer's is captured once, and serves
all its trials.
"""

import json
import math
import sys

import numpy as np
import torch
from torch.nn import functional as f

from benchmarks import torch_models
from benchmarks.gpu.torch_graphs import Graphed, side_stream

EPOCHS, BATCH_SIZE = 30, 64


class Trials:
    """The trainer of one optimizer's trials. `arrays` has the splits and each seed's weights."""

    def __init__(self, optimizer: str, arrays: dict[str, torch.Tensor], device: str) -> None:
        self.arrays, count = arrays, len(arrays["train/targets"])
        first = {name[2:]: x for name, x in arrays.items() if name.startswith("0/")}
        self.params = {name: x.clone().requires_grad_() for name, x in first.items()}
        self.best = {name: x.clone() for name, x in first.items()}
        self.order, self.best_accuracy = torch.arange(count, device=device), self._zeros(device)
        self.rate, self.rates = self._zeros(device), self._zeros(device, -(-count // BATCH_SIZE))
        steps = EPOCHS * len(self.rates)
        cosine = (1 + torch.cos(math.pi * torch.arange(steps) / steps)) / 2
        self.schedule = cosine.view(EPOCHS, -1).to(device)
        self.optimizer = self._optimizer(optimizer, device)
        self.epoch = Graphed(self._epoch, side_stream(device), warm_up=1)

    def run(self, seed: int, rate: float) -> float:
        """Train from a seed's weights, and give the test accuracy of the best epoch's."""
        with torch.no_grad():
            for name, param in self.params.items():
                param.copy_(self.arrays[f"{seed}/{name}"])
            for state in self.optimizer.state.values():
                for each in state.values():
                    each.zero_()
        self.best_accuracy.zero_()
        draws = torch.rand(EPOCHS, len(self.order), generator=torch.Generator().manual_seed(seed))
        orders = draws.argsort(1).to(self.order.device)
        for order, rates in zip(orders, rate * self.schedule, strict=True):
            self.order.copy_(order)
            self.rates.copy_(rates)
            self.epoch()
        return self._accuracy(self.best, "test").item()

    @staticmethod
    def _zeros(device: str, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, device=device)

    def _optimizer(self, name: str, device: str) -> torch.optim.Optimizer:
        params = list(self.params.values())
        if name == "sgd":
            return torch.optim.SGD(params, self.rate, momentum=0.9, fused=True)
        return torch.optim.AdamW(params, self.rate, fused=True, capturable=device == "cuda")

    def _epoch(self) -> None:
        inputs, targets = (
            self.arrays[f"train/{part}"].index_select(0, self.order).split(BATCH_SIZE)
            for part in ("inputs", "targets")
        )
        for x, labels, rate in zip(inputs, targets, self.rates, strict=True):
            self.rate.copy_(rate)
            f.cross_entropy(torch_models.mlp_logits(self.params, x), labels).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        with torch.no_grad():
            accuracy = self._accuracy(self.params, "val")
            is_best = accuracy > self.best_accuracy
            self.best_accuracy.clamp_(min=accuracy)
            for name, best in self.best.items():
                torch.where(is_best, self.params[name], best, out=best)

    def _accuracy(self, params: dict[str, torch.Tensor], split: str) -> torch.Tensor:
        logits = torch_models.mlp_logits(params, self.arrays[f"{split}/inputs"])
        return (logits.argmax(1) == self.arrays[f"{split}/targets"]).float().mean()


def main(file: str, device: str, grid: str) -> None:
    torch.set_num_threads(1)
    arrays = {name: torch.from_numpy(x).to(device) for name, x in np.load(file).items()}
    optimizers, seeds, rates = json.loads(grid)
    accuracies = []
    for optimizer in optimizers:
        trials = Trials(optimizer, arrays, device)
        accuracies += [trials.run(seed, rate) for seed in seeds for rate in rates]
    print(json.dumps(accuracies))


if __name__ == "__main__":
    main(*sys.argv[1:])
