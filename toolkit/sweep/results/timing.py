"""How long runs trained, by their journals."""

from collections.abc import Sequence

import numpy as np

from toolkit.backend import Array
from toolkit.storage import RunFolder, RunRecord, journal_lines


def seconds_trained(run: RunFolder) -> float:
    """A run's whole training time. It raises DamagedFileError if that cannot be read."""
    lines = [(line["step"], line["time"]) for line in journal_lines(run.journal)]
    steps, times = np.array(lines).reshape(-1, 2).T
    return float(training_seconds(steps, times, starts_of(run))[-1]) if lines else 0.0


def starts_of(run: RunFolder) -> list[float]:
    """The times at which a run started and was resumed."""
    record = run.read(RunRecord)
    return [record.started, *(each.time for each in record.resumed or ())]


def training_seconds(steps: Array, times: Array, starts: Sequence[float]) -> Array:
    """The training time at each journal line, given when the run started and was resumed.

    The stretch up to the first line after each of those holds a pause, compiling, or steps done
    twice. So it is counted at the pace of the other stretches, where there are any.
    """
    spell = np.searchsorted(starts[1:], times)
    is_first = np.diff(spell, prepend=-1) > 0
    before = np.where(is_first, np.array(starts)[spell], np.roll(times, 1))
    lasted, advanced = np.maximum(times - before, 0), np.diff(steps, prepend=0)
    if not is_first.all():
        lasted[is_first] = advanced[is_first] * lasted[~is_first].sum() / advanced[~is_first].sum()
    return np.cumsum(lasted)
