"""One row in one precision: its contenders are prepared, compared and timed."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.gpu.worker import COMPILED, OURS, PEERS, Case, ContenderError, Worker
from benchmarks.gpu.workloads import TOLERANCES, WORKLOADS

_KERNELS_SHOWN = 25


class Row:
    """The measurements of a case. `faults` says why a contender failed, or how it disagrees."""

    def __init__(self, case: Case, names: Sequence[str], patience: float, profiles: bool) -> None:
        self.case, self._is_large = case, WORKLOADS[case.row].large
        self.names = [x for x in names if x != "two-graphs" or case.row == "ctc"]
        # The large row's two compilations are the longest, so they run side by side.
        apart = [x for x in self.names if x == "reduce-overhead" and self._is_large]
        groups = [x for x in self.names if x not in apart], apart
        self.workers = [Worker(case, each, patience, profiles) for each in groups if each]
        self.losses: dict[str, list[float]] = {}
        self.times: dict[str, list[float]] = {}
        self.faults: dict[str, str] = {}
        self.failed: set[str] = set()

    def prepare(self, worker: Worker) -> None:
        """Compile and capture. Of a large row the rest is built later, to spare the memory."""
        self._build([x for x in worker.names if x in COMPILED or not self._is_large])

    def measure(self, rounds: int, seconds: float) -> None:
        """Compare the first losses, and time the contenders in turn. Nothing else may run."""
        self._build(self.names)
        self.faults = disagreements(self.losses, TOLERANCES[self.case.precision]) | self.faults
        for _ in range(rounds):
            for name in self.names:
                if time := self._ask("microseconds", name, seconds):
                    self.times.setdefault(name, []).append(time)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

    def cells(self, names: Sequence[str]) -> list[str]:
        """The row of the table, with a column for each of `names`."""
        leads = " / ".join(self._lead(name) for name in names if name in OURS)
        return [self.case.row, self.case.precision, *map(self._cell, names), leads or "–"]

    def profile(self, name: str) -> Iterator[str]:
        """The lines that give a contender's device time by kernel."""
        steps = 3 if self._is_large else 20
        if name not in self.names or (found := self._ask("kernels", name, steps)) is None:
            return
        found.sort(key=lambda each: -each[2])
        if rest := found[_KERNELS_SHOWN:]:
            found[_KERNELS_SHOWN:] = [(f"{len(rest)} others", *_totals(rest))]
        launches, time = _totals(found)
        yield (
            f"{self.case.row}, {self.case.precision}, {name}: {time:,.1f} µs on the device in "
            f"{launches:.1f} operations a step"
        )
        for kernel, count, own in found:
            yield f"  {own:10,.1f} µs {count:7.2f}×  {kernel[:90]}"

    def _build(self, names: Sequence[str]) -> None:
        """A failure ends a worker, so the contenders that it held are then built again."""
        known = None
        while known != len(self.failed):
            known = len(self.failed)
            for name in names:
                if losses := self._ask("first_losses", name):
                    self.losses[name] = losses

    def _ask(self, method: str, name: str, *arguments: object) -> Any:
        if name in self.failed:
            return None
        [worker] = (each for each in self.workers if name in each.names)
        try:
            return worker.ask(method, name, *arguments)
        except ContenderError as error:
            self.failed.add(name)
            self.faults[name] = f"failed{' under the profiler' * (method == 'kernels')}: {error}"
            return None

    def _cell(self, name: str) -> str:
        if name not in self.times:
            return "failed" if name in self.failed else "–"
        return median_and_range(self.times[name], ",.0f") + " †" * (name in self.faults)

    def _lead(self, name: str) -> str:
        """A peer counts even if it has a fault, and the toolkit does not."""
        peers = [statistics.median(x) for peer, x in self.times.items() if peer in PEERS]
        if not peers or name not in self.times or name in self.faults:
            return "–"
        return f"{min(peers) / statistics.median(self.times[name]):.2f}×"


def disagreements(losses: dict[str, list[float]], tolerance: float) -> dict[str, str]:
    """How contenders' first losses differ from those of the plainest one, by their names."""
    found, plainest = {}, next((x for x in (*PEERS, *OURS) if x in losses), "")
    for name, own in losses.items():
        if not (agrees := np.isclose(own, losses[plainest], tolerance, 0)).all():
            step = int(agrees.argmin())
            found[name] = (
                f"disagrees: its loss at step {step + 1} is {own[step]:.5g}, and that of "
                f"{plainest} is {losses[plainest][step]:.5g}"
            )
    return found


def median_and_range(values: Sequence[float], form: str) -> str:
    median = format(statistics.median(values), form)
    return f"{median} ({min(values):{form}}–{max(values):{form}})" if len(values) > 1 else median


def _totals(kernels: list[tuple[str, float, float]]) -> tuple[float, float]:
    return sum(each[1] for each in kernels), sum(each[2] for each in kernels)
