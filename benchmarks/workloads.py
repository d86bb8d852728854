"""What is measured, and the timing that all contenders share."""

import json
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

TORCH, COMPILED, JAX, SCANNED = ALL = ("PyTorch", "torch.compile", "JAX", "JAX, scan")


class Row(NamedTuple):
    """A whole step of `experiment=bench/<model>`. `window` steps are timed together."""

    model: str
    window: int
    peers: tuple[str, ...] = ALL
    dropout: float = 0.0
    bfloat16: bool = False
    muon: bool = False

    @property
    def overrides(self) -> list[str]:
        """The toolkit's settings, apart from dropout. Muon's steps are longer, and fewer."""
        lines = [f"experiment=bench/{self.model}", *["backend.matmul=bfloat16"] * self.bfloat16]
        muon = ["optimizer=muon", f"optimizer.lr={RATE}", f"optimizer.clip_norm={MAX_NORM}"]
        return lines + [*muon, f"trainer.steps={100 * self.window}"] * self.muon


ROWS = {
    "tiny": Row("tiny", 200),
    "tiny_dropout": Row("tiny", 200, dropout=0.1),
    "mlp": Row("mlp", 50),
    "cnn": Row("cnn", 10, (TORCH, COMPILED, JAX)),  # Under scan, XLA's convolutions are far slower.
    "lm": Row("lm", 5),
    "resnet": Row("resnet", 3, (TORCH, COMPILED)),
    "lstm": Row("lstm", 10, (TORCH, JAX)),
    "ctc": Row("ctc", 20, (TORCH,)),
    "tabm": Row("tabm", 10, (TORCH, COMPILED, JAX)),
    "long_lm": Row("long_lm", 2, (TORCH,)),
    "evaluation": Row("cnn", 1, (TORCH,)),
    "tiny_muon": Row("tiny", 100, (JAX, SCANNED), muon=True),
    "mlp_muon": Row("mlp", 5, (JAX, SCANNED), muon=True),
    "mlp_bfloat16": Row("mlp", 50, bfloat16=True),
    "lm_bfloat16": Row("lm", 5, bfloat16=True),
    "tiny_muon_bfloat16": Row("tiny", 100, (TORCH,), bfloat16=True, muon=True),
    "mlp_muon_bfloat16": Row("mlp", 5, (TORCH,), bfloat16=True, muon=True),
}
"""`evaluation` is a pass over `EVALUATED` examples, with their loss and accuracy."""

OPTIMIZERS = ("adamw", "lamb", "adabelief", "radam", "yogi", "lion")
"""The update alone, on 10 million parameters. AdamW follows clipping by the global norm."""

RATE, WEIGHT_DECAY, MAX_NORM = 1e-3, 0.01, 1.0
CHECK_STEPS = 10
"""Contenders must agree on the loss, or on how far the weights moved, after this many steps.

Their dropout masks differ, so that check is made without dropout."""

EVALUATED, EVALUATION_BATCH = 2048, 256
PRODUCT_SIDE = 1024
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


def first_steps(step: Callable[[], object]) -> dict[str, float]:
    """The time of the very first, and the losses of the first and the last as the check."""
    start, first = time.perf_counter(), float(step())
    seconds = time.perf_counter() - start
    return {"first": seconds, "check": [first, [float(step()) for _ in range(CHECK_STEPS - 1)][-1]]}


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


def product_rate(multiply: Callable[[], object]) -> float:
    """GFLOP/s at best, for square matrices of `PRODUCT_SIDE`."""
    times = []
    for _ in range(100):
        start = time.perf_counter()
        multiply()
        times.append(time.perf_counter() - start)
    return 2e-9 * PRODUCT_SIDE**3 / min(times)


def report(**measured: object) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"memory": peak, **measured}))
