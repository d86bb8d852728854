"""Learning curves, read from the journals of runs."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toolkit.backend import Array
from toolkit.errors import DamagedFileError
from toolkit.storage import RunFolder, journal_lines
from toolkit.sweep.report.charts import spread_out
from toolkit.sweep.results.timing import starts_of, training_seconds

MOST_POINTS = 120


@dataclass(frozen=True)
class Trace:
    """One metric of one run, with the `seconds` of training up to each value."""

    steps: Array
    seconds: Array
    values: Array

    def thinned(self) -> "Trace":
        kept = spread_out(len(self.steps), MOST_POINTS)
        return Trace(self.steps[kept], self.seconds[kept], self.values[kept])

    def arrival(self, target: float, sign: int) -> tuple[float, float] | None:
        """The step and the time at which it is first as good as the target."""
        there = np.flatnonzero(sign * self.values >= sign * target)
        return (float(self.steps[there[0]]), float(self.seconds[there[0]])) if len(there) else None


@dataclass(frozen=True)
class Band:
    """Runs taken together: their mean, lowest and highest value, and their median time."""

    steps: Array
    seconds: Array
    mean: Array
    low: Array
    high: Array


def read_trace(run: RunFolder, metric: str) -> Trace | None:
    """A metric's trace. None if the journal is missing or damaged, or has no value of it."""
    numbers = array("d")
    try:
        starts = starts_of(run)
        for line in journal_lines(run.journal):
            numbers.extend((line["step"], line["time"], line.get(metric, np.nan)))
    except DamagedFileError:
        return None
    steps, times, values = np.array(numbers).reshape(-1, 3).T
    if not (known := np.isfinite(values)).any():
        return None
    return Trace(steps[known], training_seconds(steps, times, starts)[known], values[known])


def band_of(traces: Sequence[Trace]) -> Band:
    """The band at the steps of the longest trace. One that stopped early keeps its last value."""
    steps = max(traces, key=lambda each: each.steps[-1]).steps
    values = np.array([np.interp(steps, each.steps, each.values) for each in traces])
    times = [np.interp(steps, each.steps, each.seconds, right=np.nan) for each in traces]
    seconds = np.maximum.accumulate(np.nanmedian(times, axis=0))
    return Band(steps, seconds, values.mean(axis=0), values.min(axis=0), values.max(axis=0))
