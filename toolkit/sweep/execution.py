"""Running the trials of a stored sweep or study, and writing its results."""

import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from toolkit.config.hydra_keys.callbacks import JobDescription
from toolkit.config.trust import names_own_code
from toolkit.errors import Stopped, UserError
from toolkit.runner.resolve import Resolver
from toolkit.runner.run import resume_command
from toolkit.runner.signals import graceful_stop
from toolkit.storage import (
    ENDED,
    Result,
    Summary,
    SweepFolder,
    SweepRecord,
    SweepState,
)
from toolkit.sweep.compare.driver import drive_comparison
from toolkit.sweep.compare.recommendation import write_recommended
from toolkit.sweep.dispatcher import CutShortError, Dispatcher, Execution, Executor
from toolkit.sweep.executors.launchers import LauncherExecutor
from toolkit.sweep.executors.pool import Pool
from toolkit.sweep.executors.worker import SweepContext, load_trial
from toolkit.sweep.grid import drive_grid
from toolkit.sweep.planning import worker_gpus
from toolkit.sweep.results.scores import result_of
from toolkit.sweep.results.summary import summarise, write_summary
from toolkit.sweep.tune import drive_tuning
from toolkit.system.files import shown
from toolkit.tracking.recovery import leave_note, remove_note
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer

_DRIVERS = {"sweep": drive_grid, "tune": drive_tuning, "compare": drive_comparison}


def drive(folder: SweepFolder, how: Execution, observer: Observer, uploader: Uploader) -> Result:
    """Run a sweep, whose folder must be locked. The status is `failed` if any trial failed."""
    record = folder.read(SweepRecord)
    context = replace(context_of(folder, how.trusted), callbacks=how.callbacks)
    context = replace(context, is_validated=how.new and how.launcher.is_basic)
    begin(folder, how, uploader)
    executor = _executor(context, record, how)
    dispatcher = Dispatcher(context, how, executor, observer, uploader)
    with graceful_stop(observer.aborted) as dispatcher.stop:
        observer.sweep_started(record)
        try:
            with contextlib.closing(executor), contextlib.suppress(CutShortError):
                _DRIVERS[record.kind](dispatcher)
                dispatcher.finish()
        except BaseException:
            folder.write(SweepState(status="failed", ended=time.time()))
            raise
    summary = write_results(folder)
    if signal := dispatcher.stop.number:
        folder.write(SweepState(status="interrupted", ended=time.time()))
        again = sweep_resume_command(folder, how.trusted)
        raise Stopped(signal, f"with every checkpoint written. Go on with: {again}")
    status = "failed" if any(row["status"] == "failed" for row in summary["trials"]) else "finished"
    folder.write(SweepState(status=status, ended=time.time(), best=summary["best"]))
    if summary["best"] is not None:
        dispatcher.upload(best := dispatcher.trials[summary["best"]])
        uploader.sync_now(folder.run_of(best).path)
    return Result(folder.path, status)


def multirun_events(folder: SweepFolder, how: Execution) -> contextlib.AbstractContextManager[None]:
    """A block that calls the Hydra callbacks' `on_multirun_start` and `on_multirun_end`."""
    if how.callbacks is None:
        return contextlib.nullcontext()
    first = next(iter(folder.tasks().values()), folder).read_trial(0)
    lines = folder.read(SweepRecord).overrides
    return how.callbacks.multirun(JobDescription(first.config, lines, folder.path))


def begin(folder: SweepFolder, how: Execution, uploader: Uploader) -> None:
    """Mark a locked folder as running, on disk and in MLflow."""
    folder.write(SweepState(status="running"))
    leave_note(folder.path, how.store)
    uploader.afterwards(lambda: remove_note(folder.path))
    if how.store:
        uploader.watch(folder.path, how.store, how.new)


def context_of(folder: SweepFolder, trusted: bool) -> SweepContext:
    record = folder.read(SweepRecord)
    name = None if record.task else record.name
    return SweepContext(
        folder.path, record.id, record.directory, trusted, record.data_rules, name=name
    )


def write_results(folder: SweepFolder, judged: Mapping[str, Any] | None = None) -> Summary:
    """Write the summary and the files that follow from it. `summarise` explains `judged`."""
    from toolkit.sweep.report import write_report

    summary = summarise(folder, judged)
    write_summary(folder, summary)
    write_recommended(folder, summary)
    write_report(folder, summary)
    return summary


def rewrite_results(folder: SweepFolder, judged: Mapping[str, Any]) -> Summary:
    """Write the results anew. The best trial of a sweep that has ended follows the new verdict."""
    summary, state = write_results(folder, judged), folder.current_state()
    if state.best not in (None, summary["best"]):
        folder.write(replace(state, best=summary["best"]))
    return summary


def sweep_resume_command(folder: SweepFolder, trusted: bool) -> str:
    """The command that goes on with a sweep."""
    record = folder.read(SweepRecord)
    # A study composes its later trials, for which it must read its --config-dir.
    reads_again = bool(record.config_dir) and record.kind != "sweep" and trusted
    studies = [folder, *folder.tasks().values()]
    has_own_code = any(names_own_code(x.yaml) for each in studies for x in each.read_trials())
    return resume_command(folder.path, reads_again or has_own_code)


def _executor(context: SweepContext, record: SweepRecord, how: Execution) -> Executor:
    if not how.launcher.is_basic:
        return LauncherExecutor(context, how.launcher)
    size = min(how.settings.workers or min(record.workers, os.cpu_count() or 1), record.expected)
    devices = worker_gpus(bool(record.gpu_chosen)) if record.backend == "cupy" else []
    return Pool(context, how.resolver.inputs, size, devices)


def require_runnable(context: SweepContext, resolver: Resolver) -> None:
    """Refuse changed data and foreign code at once, and not in one trial after another."""
    for trial in context.folder.read_trials():
        if result_of(context.folder, trial).status not in ENDED:
            try:
                load_trial(trial, context, resolver.inputs)
            except UserError as error:
                error.key = error.key or f"{shown(context.path)}, trial {trial.number}"
                raise
