"""The trials of a sweep folder, and how each has ended."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace

from toolkit.errors import DamagedFileError
from toolkit.sweep.trials import Trial
from toolkit.tracking.folder import Result, RunFolder, SweepFolder

_BATCH = 100


def write_trials(folder: SweepFolder, trials: Sequence[Trial], first: int) -> list[Trial]:
    """Number them from `first`. The first file goes last, so a kill leaves all of them or none."""
    numbered = [replace(trial, number=number) for number, trial in enumerate(trials, first)]
    for start in reversed(range(0, len(numbered), _BATCH)):
        folder.write(
            f"plans/{first + start}",
            {"trials": list(map(asdict, numbered[start : start + _BATCH]))},
        )
    return numbered


def read_trials(folder: SweepFolder, only: int | None = None) -> list[Trial]:
    """All that are frozen. With `only`, those of its file up to that one."""
    trials: list[Trial] = []
    if only is not None:
        starts = (int(file.stem) for file in folder.path.glob("plans/[0-9]*.json"))
        return [
            each
            for each in _read(folder, max(x for x in starts if x <= only))
            if each.number <= only
        ]
    while (folder.path / "plans" / f"{len(trials)}.json").exists():
        trials += _read(folder, len(trials))
    return trials


def _read(folder: SweepFolder, first: int) -> list[Trial]:
    stored = folder.read(f"plans/{first}")["trials"]
    if not stored or [each["number"] for each in stored] != list(range(first, first + len(stored))):
        raise DamagedFileError(
            folder.path / "plans" / f"{first}.json", "its trials are misnumbered"
        )
    return [Trial(**{x.name: each[x.name] for x in fields(Trial)}) for each in stored]


def result_of(folder: SweepFolder, trial: Trial) -> Result:
    """The status is `pending` until it has started."""
    run = RunFolder(folder.path / str(trial.number))
    try:
        return run.current_result() if run.exists() else _unless_running(run.read_result())
    except DamagedFileError:
        return Result(run.path, "pending")


def _unless_running(result: Result) -> Result:
    return replace(result, status="pending") if result.status == "running" else result


def cause_of(result: Result) -> str:
    """Of a failure, in one line."""
    try:
        lines = (result.path / "traceback.txt").read_text().splitlines()
    except OSError:
        return "its cause could not be written. Is the disk full?"
    start = max((k + 1 for k, line in enumerate(lines) if line.startswith("Traceback")), default=0)
    said = next((line for line in lines[start:] if line[:1].strip()), "")
    return said.removeprefix("toolkit.errors.UserError: ")
