"""The sweep row: a grid of small trials through the real command, beside plain PyTorch."""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.gpu.processes import TOOLKIT, environment
from benchmarks.gpu.rows import median_and_range
from benchmarks.gpu.worker import OURS, PEERS, ContenderError
from toolkit import data, nn

Grid = tuple[Sequence[str], Sequence[int], Sequence[float]]
"""The optimizers, the seeds and the learning rates."""

GRID: Grid = ("sgd", "adamw"), (0, 1, 2), (1e-3, 3e-3, 1e-2, 3e-2)
PYTORCH = "PyTorch, one process"
# The two sides visit the examples in different orders.
_ACCURACY_TOLERANCE = 0.02
_INCLUDED = (
    "Each trial trains an MLP on the digits for 30 epochs in float32, validates after each, and "
    "tests the best. Times are in seconds for the whole process, with imports and with warm disk "
    "caches. The toolkit also composes and checks each config, prepares the data, starts its "
    "workers, and writes journals, checkpoints and a report; MLflow is off. PyTorch loads prepared "
    "arrays, writes nothing, and replays one CUDA graph for a whole epoch, captured once for each "
    "optimizer."
)


class Sweep:
    """The measurements of the sweep. `workers` are the numbers of trials to run at once."""

    def __init__(
        self,
        names: Sequence[str],
        workers: Sequence[int],
        device: str,
        patience: float,
        grid: Grid = GRID,
    ) -> None:
        self._device, self._patience, self._grid = device, patience, grid
        backend = "backend=cupy" if device == "cuda" else "backend=numpy"
        self._overrides = {
            f"{name}, {count} at once": [backend, f"sweep.workers={count}"]
            + ["backend.graph=true"] * (name == "toolkit-graph" and device == "cuda")
            for name in names
            if name in OURS
            for count in workers
        }
        self.names = [*self._overrides, *[PYTORCH] * any(name in PEERS for name in names)]
        self.times: dict[str, list[float]] = {}
        self.accuracies: dict[str, float] = {}
        self.faults: dict[str, str] = {}

    def prepare(self) -> None:
        """Fill the disk caches, by one trial of each optimizer for each kind of contender."""
        for name in {x.partition(",")[0]: x for x in self.names}.values():
            self._attempt(name, (self._grid[0], (0,), self._grid[2][:1]))

    def measure(self, rounds: int) -> None:
        for _ in range(rounds):
            for name in self.names:
                if found := self._attempt(name, self._grid):
                    self.times.setdefault(name, []).append(found[0])
                    self.accuracies[name] = statistics.mean(found[1])
        for name, accuracy in self.accuracies.items():
            if abs(accuracy - self.accuracies.get(PYTORCH, accuracy)) > _ACCURACY_TOLERANCE:
                self.faults[name] = "disagrees: its mean test accuracy is not PyTorch's"

    def lines(self) -> Iterator[str]:
        yield f"A sweep of {math.prod(map(len, self._grid))} trials. {_INCLUDED}\n"
        yield "| Contender | Seconds | Mean test accuracy | Lead over PyTorch |\n|---|---|---|---|"
        for name in self.names:
            if name not in self.times:
                yield f"| {name} | failed | – | – |"
                continue
            own, lead = self.times[name], "–"
            if name != PYTORCH and name not in self.faults and PYTORCH in self.times:
                lead = f"{statistics.median(self.times[PYTORCH]) / statistics.median(own):.2f}×"
            seconds = median_and_range(own, ".1f") + " †" * (name in self.faults)
            yield f"| {name} | {seconds} | {self.accuracies[name]:.3f} | {lead} |"

    def _attempt(self, name: str, grid: Grid) -> tuple[float, list[float]] | None:
        """The seconds of one sweep and its test accuracies, or None if the contender fails."""
        if name in self.faults:
            return None
        with tempfile.TemporaryDirectory() as place:
            try:
                if name == PYTORCH:
                    return self._with_torch(Path(place), grid)
                return self._with_toolkit(Path(place), grid, self._overrides[name])
            except ContenderError as error:
                self.faults[name] = f"failed: {error}"
                return None

    def _with_toolkit(self, folder: Path, grid: Grid, own: list[str]) -> tuple[float, list[float]]:
        axes = zip(("optimizer", "seed", "optimizer.lr"), grid, strict=True)
        lines = [f"{key}={','.join(map(str, values))}" for key, values in axes]
        fixed = ["tracking.enabled=false", "hydra.sweep.dir=sweep"]
        seconds, _ = self._timed([*TOOLKIT, "-m", *lines, *fixed, *own], folder)
        results = [json.loads(x.read_text("utf-8")) for x in folder.glob("sweep/*/result.json")]
        accuracies = [x["metrics"]["test/accuracy"] for x in results if x["status"] == "finished"]
        if len(accuracies) != (count := math.prod(map(len, grid))):
            raise ContenderError(f"only {len(accuracies)} of {count} trials finished")
        return seconds, accuracies

    def _with_torch(self, folder: Path, grid: Grid) -> tuple[float, list[float]]:
        np.savez(folder / "arrays.npz", **_arrays(grid[1]))
        script = [sys.executable, "-m", "benchmarks.gpu.torch_sweep", "arrays.npz"]
        seconds, printed = self._timed([*script, self._device, json.dumps(grid)], folder)
        return seconds, json.loads(printed.splitlines()[-1])

    def _timed(self, command: list[str], folder: Path) -> tuple[float, str]:
        how = {"cwd": folder, "env": environment(), "capture_output": True, "encoding": "utf-8"}
        start = time.perf_counter()
        try:
            done = subprocess.run(command, timeout=self._patience, check=False, **how)
        except subprocess.TimeoutExpired:
            raise ContenderError(f"no end within {self._patience:g} s (see --patience)") from None
        if done.returncode:
            print(" ".join(command), done.stdout[-1500:], done.stderr[-3000:], sep="\n", flush=True)
            said = " ".join((done.stderr or done.stdout).split())[-240:]
            raise ContenderError(f"exit status {done.returncode}: {said}")
        return time.perf_counter() - start, done.stdout


def _arrays(seeds: Sequence[int]) -> dict[str, np.ndarray]:
    """The toolkit's own splits, and its first weights for each seed."""
    digits, arrays = data.digits(), {}
    for name in ("train", "val", "test"):
        split = getattr(digits, name)
        arrays[f"{name}/inputs"] = np.asarray(split.inputs, np.float32).reshape(len(split), -1)
        arrays[f"{name}/targets"] = np.asarray(split.targets, np.int64)
    for seed in seeds:
        params = nn.MLP(64, 10, [128, 128]).init(seed).parameters()
        arrays |= {f"{seed}/{name}": x for name, x in params.items()}
    return arrays
