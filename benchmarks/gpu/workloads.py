"""The rows of the GPU benchmark: models and data, with the shapes of experiments/bench/."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from toolkit import nn
from toolkit.backend import IGNORED
from toolkit.data.dataset import Split

# How far a contender's first losses may lie from the reference's, as a share of them.
TOLERANCES = {"float32": 2e-3, "tf32": 1e-2, "bfloat16": 5e-2}
PRECISIONS = tuple(TOLERANCES)


class Workload(NamedTuple):
    """A model, its loss, and the `shape` of a batch of inputs, of which an epoch has `batches`.

    With `tokens`, inputs and targets are tokens of that many kinds. A `large` one takes several
    gigabytes for each contender.
    """

    model: Callable[[], nn.Module]
    shape: tuple[int, ...]
    batches: int = 32
    loss: Literal["cross_entropy", "ctc", "mse"] = "cross_entropy"
    tokens: int = 0
    large: bool = False


def _lstm() -> nn.Module:
    return nn.Sequential(nn.LSTM(32, 128), nn.LastStep(), nn.Linear(128, 10))


def _cnn_1d() -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(8, 64, 5, 1, "same", activation="relu"),
        nn.Conv1d(64, 128, 5, 2, "same", activation="relu"),
        nn.Conv1d(128, 128, 3, 1, "same", activation="relu"),
        nn.Linear(128, 11),
    )


def _tabm() -> nn.Module:
    """The model of `make bench-tabm`, without dropout, whose masks the peers could not match."""
    return nn.TabM(10, 1, hidden=[144] * 4, dropout=0.0, embedding=8, bins=52)


WORKLOADS = {
    "tiny": Workload(lambda: nn.MLP(64, 10, [128, 128]), (64, 64), 128),
    "mlp": Workload(lambda: nn.MLP(784, 10, [512, 256]), (128, 784), 64),
    "cnn": Workload(lambda: nn.CNN((28, 28, 1), 10), (64, 28, 28, 1), 128),
    "lm": Workload(lambda: nn.Transformer(65), (12, 64), 170, tokens=65),
    "resnet": Workload(lambda: nn.ResNet((32, 32, 3), 10), (64, 32, 32, 3)),
    "lstm": Workload(_lstm, (64, 64, 32), 64),
    "ctc": Workload(_cnn_1d, (64, 60, 8), loss="ctc"),
    "tabm": Workload(_tabm, (256, 10), loss="mse"),
    # It comes last, when the other rows have given their memory back.
    "large_lm": Workload(
        lambda: nn.Transformer(8192, width=768, layers=12, heads=12),
        (8, 512),
        tokens=8192,
        large=True,
    ),
}


def examples(workload: Workload) -> Split:
    """An epoch of random examples, the same at every call."""
    random, (size, *rest) = np.random.default_rng(0), workload.shape
    count = workload.batches * size
    if workload.tokens:
        return Split(*random.integers(0, workload.tokens, (2, count, *rest)))
    inputs = random.standard_normal((count, *rest), np.float32)
    if workload.loss == "mse":
        return Split(inputs, random.standard_normal((count, 1), np.float32))
    if workload.loss == "ctc":
        is_label = np.arange(6) < random.integers(2, 7, (count, 1))
        return Split(inputs, np.where(is_label, random.integers(1, 11, (count, 6)), IGNORED))
    return Split(inputs, random.integers(0, 10, count))
