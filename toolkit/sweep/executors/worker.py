"""Running one stored trial in its folder, in whatever process."""

import functools
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from toolkit.backend.cuda.runtime import is_out_of_memory
from toolkit.build.inputs import InputCache, RunInputs
from toolkit.build.spec import RunSpec
from toolkit.build.validate import validate
from toolkit.config.hydra_keys.callbacks import HydraCallbacks, JobDescription
from toolkit.config.trust import CodeAccess, names_own_code
from toolkit.data.feeding import WORKERS_ON_GPU
from toolkit.errors import UserError, redacted
from toolkit.runner.resume import finish
from toolkit.runner.run import Run
from toolkit.runner.run_names import trial_name
from toolkit.storage import RunFolder, SweepFolder, Trial
from toolkit.storage.records import Membership, Result
from toolkit.storage.stored_run import StoredRun
from toolkit.system.files import write_atomically
from toolkit.train.observer import Observer

Progress = tuple[Trial, float | None]
"""A trial, and the share of it that is done: None once it has ended, with any status."""


@dataclass(frozen=True)
class SweepContext:
    """What a worker needs to know of its sweep. Paths in configs are relative to `directory`.

    `name` is the sweep's, or None for a task of a benchmark. A trial whose `tracking.name` differs
    from it keeps that name.
    """

    path: Path
    id: str
    directory: str
    trusted: bool
    data_rules: int
    callbacks: HydraCallbacks | None = None
    name: str | None = None
    is_validated: bool = False
    """Whether this very command has validated every trial, on this machine."""

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(self.path)

    @property
    def code(self) -> CodeAccess:
        return CodeAccess.stored_in(self.folder.code, self.trusted)

    def spec_of(self, trial: Trial) -> RunSpec:
        config, overrides = trial.config, tuple(trial.overrides)
        own = config["tracking"].get("name")
        name = trial_name(trial, config["seed"], own if self.name not in (None, own) else None)
        origin = {"directory": self.directory, "code": self.code, "data_rules": self.data_rules}
        origin |= {"is_trial": True}
        return RunSpec.from_config(config, name=name, overrides=overrides, **origin)

    def job_of(self, trial: Trial) -> JobDescription:
        folder = self.folder.run_of(trial).path
        return JobDescription(trial.config, trial.overrides, folder, trial.number)


class TrialObserver(Observer):
    """The observer that reports the share of a trial that is done. The sweep gives the warnings."""

    def __init__(self, report: Callable[[float], None]) -> None:
        self._report = report

    def started(self, overview: Sequence[tuple[str, str]], steps: int, monitor: str) -> None:
        self._steps = steps

    def progressed(self, step: int, loss: float) -> None:
        self._report(step / self._steps)

    def warned(self, message: str) -> None:
        pass


def load_trial(trial: Trial, context: SweepContext, cache: InputCache) -> tuple[RunSpec, RunInputs]:
    """The spec and the inputs of a trial. It refuses untrusted code, and data that has changed."""
    spec, cache.folder = context.spec_of(trial), context.path
    with spec.code.scope(spec.to_config()):
        inputs = cache.load(spec)
    if inputs.data.digest != trial.data_digest:
        raise UserError("the data has changed since this sweep began. Put the original back.")
    return spec, inputs


def run_trial(trial: Trial, context: SweepContext, cache: InputCache, observer: Observer) -> None:
    """Run a trial, from its checkpoint if it has one. A failure is recorded, and not raised."""
    folder = context.folder.run_of(trial)
    task = functools.partial(_train, trial, context, cache, observer)
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        if context.callbacks:
            context.callbacks.job(context.job_of(trial), task)
        else:
            task()
    except Exception as error:
        record_failure(folder, "".join(traceback.format_exception(_with_advice(error))))


def _train(trial: Trial, context: SweepContext, cache: InputCache, observer: Observer) -> Result:
    folder = context.folder.run_of(trial)
    spec, inputs = load_trial(trial, context, cache)
    if not context.is_validated or names_own_code(trial.yaml):
        validate(spec, inputs)  # This machine's memory and the user's code may be others by now.
    if folder.exists():
        with folder.held():
            return finish(StoredRun(folder, context.trusted), spec, inputs, observer)
    place = Membership(context.id, trial.number, trial.stage)
    return Run(spec, inputs, observer).start(path=folder.path, sweep=place)


def record_death(trial: Trial, context: SweepContext, cause: str) -> None:
    """Mark a trial whose process has died as failed, and tell the callbacks in its place."""
    record_failure(context.folder.run_of(trial), cause)
    if context.callbacks:
        context.callbacks.job_died(context.job_of(trial), cause.strip())


def _with_advice(error: Exception) -> Exception:
    """The error, or one that advises fewer workers if several have filled a GPU's memory."""
    workers, cause = WORKERS_ON_GPU.get(), error.__cause__ or error
    if workers == 1 or not (is_out_of_memory(error) or is_out_of_memory(cause)):
        return error
    advice = UserError(
        f"the GPU's memory is full, with up to {workers} trials on it at once. Resume the sweep "
        "with fewer sweep.workers."
    )
    advice.__cause__ = error
    # Without a traceback of its own, the summary would take the cause's message for the last.
    return advice.with_traceback(error.__traceback__)


def record_failure(folder: RunFolder, cause: str) -> None:
    """Mark a trial as failed, with the cause in traceback.txt, as far as the disk allows."""
    with suppress(OSError, UserError):
        folder.path.mkdir(parents=True, exist_ok=True)
        before = folder.current_result() if folder.exists() else Result(folder.path, "failed")
        with folder.held():
            write_atomically(folder.path / "traceback.txt", redacted(cause))
            folder.write_result(replace(before, status="failed"))
