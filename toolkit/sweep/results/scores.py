"""The results of a sweep's trials, and the score of a setting."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from toolkit.errors import DamagedFileError
from toolkit.storage import Result, SweepFolder, Trial

TrialResult: TypeAlias = tuple[Trial, Result]
Runs: TypeAlias = Sequence[TrialResult]


def result_of(folder: SweepFolder, trial: Trial) -> Result:
    """The result of a trial. Its status is `pending` until it has started."""
    run = folder.run_of(trial)
    try:
        return run.current_result() if run.exists() else _unless_running(run.read_result())
    except DamagedFileError:
        return Result(run.path, "pending")


def _unless_running(result: Result) -> Result:
    return replace(result, status="pending") if result.status == "running" else result


def cause_of(result: Result) -> str:
    """The cause of a failure, in one line."""
    try:
        lines = (result.path / "traceback.txt").read_text("utf-8", "replace").splitlines()
    except OSError:
        return "its cause could not be written. Is the disk full?"
    start = max((k + 1 for k, line in enumerate(lines) if line.startswith("Traceback")), default=0)
    said = next((line for line in lines[start:] if line[:1].strip()), "")
    return said.removeprefix("toolkit.errors.UserError: ")


def by_setting(runs: Iterable[TrialResult]) -> list[list[TrialResult]]:
    """The repeats of each setting. Those on different outer splits are kept apart."""
    groups: dict[tuple[str, int | None], list[TrialResult]] = {}
    for trial, result in runs:
        groups.setdefault((trial.setting, trial.split), []).append((trial, result))
    return list(groups.values())


def score(results: Sequence[Result], metric: str, direction: str) -> float:
    """The mean over a setting's repeats. Higher is better, and any that did not finish is worst."""
    if any(each.status != "finished" or metric not in each.metrics for each in results):
        return -math.inf
    mean = statistics.fmean(each.metrics[metric] for each in results)
    return mean if direction == "max" else -mean
