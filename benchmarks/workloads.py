"""What is measured, and the timing that all contenders share."""

import json
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np

TRAINING = ("tiny", "mlp")
"""A whole step of `experiment=bench/<name>`."""

OPTIMIZERS = ("adamw", "lamb", "adabelief", "radam", "yogi", "lion")
"""The update alone, on 10 million parameters. AdamW follows clipping by the global norm."""

RATE, WEIGHT_DECAY, MAX_NORM = 1e-3, 0.01, 1.0
CHECK_STEPS = 10
"""Contenders must agree on the loss, or on how far the weights moved, after this many steps."""

WINDOW = 50
_SECONDS = 4.0


def optimizer_problem() -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Parameters and gradients: ten layers of 1000×999 weights and 1000 biases."""
    random = np.random.default_rng(0)
    shapes = {
        f"{kind}{k}": shape
        for k in range(10)
        for kind, shape in (("w", (1000, 999)), ("b", (1000,)))
    }
    params, grads = (
        {name: 0.03 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        for _ in range(2)
    )
    return params, grads


def distance(after: dict, before: dict[str, np.ndarray]) -> float:
    return float(
        sum(np.abs(np.asarray(after[name]) - x).sum(dtype=np.float64) for name, x in before.items())
    )


def batch_rows(first: np.ndarray, examples: int) -> Iterator[np.ndarray]:
    """The toolkit's first batches, then a new order for each epoch."""
    yield from first
    random, size = np.random.default_rng(0), first.shape[1]
    while True:
        yield from random.permutation(examples)[: examples // size * size].reshape(-1, size)


def seconds_a_step(
    step: Callable[[], object], window: int, wait: Callable[[], object] = lambda: None
) -> float:
    """The median over windows of steps, for a few seconds."""
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < _SECONDS or len(stamps) < 8:
        for _ in range(window):
            step()
        wait()
        stamps.append(time.perf_counter())
    return typical(stamps, window)


def typical(stamps: list[float], window: int) -> float:
    """The first quarter is warm-up."""
    return statistics.median(np.diff(stamps[len(stamps) // 4 :])) / window


def report(seconds: float, check: float) -> None:
    print(json.dumps({"seconds": seconds, "check": check}))
