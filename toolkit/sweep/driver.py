"""The entry points of sweeps and studies: starting one, resuming one, and judging one again."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from toolkit.backend.ranks import world
from toolkit.config.components import read_section
from toolkit.config.compose import Composer
from toolkit.config.hydra_keys.callbacks import callbacks_of
from toolkit.config.hydra_keys.launcher import Launcher
from toolkit.config.hydra_keys.modes import sweep_lines
from toolkit.config.hydra_keys.rules import LAUNCHER_KEYS, MODE, changes_nothing
from toolkit.config.overrides import Override, is_hydras, is_under, parse
from toolkit.config.schema import SweepSettings, TrackingSettings
from toolkit.errors import UserError, listing
from toolkit.runner.resolve import Resolver
from toolkit.settings import spelled
from toolkit.storage import Result, Summary, SweepFolder, SweepRecord
from toolkit.storage.provenance import code_digests
from toolkit.sweep.benchmark.driver import drive_benchmark, extend_benchmark, start_benchmark
from toolkit.sweep.benchmark.summary import write_benchmark_results
from toolkit.sweep.benchmark.tasks import in_task, tasks_of
from toolkit.sweep.dispatcher import Execution, OpenSweep
from toolkit.sweep.execution import (
    context_of,
    drive,
    multirun_events,
    require_runnable,
    rewrite_results,
)
from toolkit.sweep.extension import extend
from toolkit.sweep.override_lines import key_of
from toolkit.sweep.planning import PlannedSweep
from toolkit.sweep.request import Request
from toolkit.sweep.results.summary import summarise
from toolkit.sweep.trials import TrialFactory
from toolkit.system.files import shown
from toolkit.tracking.lookup import store_of
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer

_CHANGEABLE = ("sweep", *LAUNCHER_KEYS, "tracking.uri", "tracking.enabled", "tracking.wait")


def start_sweep(
    kind: str, lines: Sequence[str], composer: Composer, observer: Observer, uploader: Uploader
) -> Result:
    """Design a sweep and run it. Nothing is created until every known trial has been validated."""
    lines = sweep_lines(lines, composer)
    request, resolver = Request.read(kind, lines, composer), Resolver(composer)
    launcher = Launcher(request.draft)
    _require_one_process()
    if kind == "compare" and (tasks := tasks_of(lines, resolver)):
        how = Execution(resolver, request.sweep, launcher, None, new=True)
        return start_benchmark(lines, tasks, how, observer, uploader)
    planned = PlannedSweep.of(request, lines, TrialFactory(resolver), launcher)
    first = planned.factory.first.spec
    callbacks = callbacks_of(planned.hydra.callbacks, first.code)
    folder = planned.claim_folder()
    with folder.held_as_new():
        planned.store(folder)
        uploader.wait = first.tracking.wait
        for message in planned.factory.warnings:
            observer.warned(message)
        how = Execution(
            resolver, request.sweep, launcher, first.store, new=True, callbacks=callbacks
        )
        with multirun_events(folder, how):
            return drive(folder, how, observer, uploader)


def resume_sweep(
    folder: SweepFolder, lines: Sequence[str], trusted: bool, observer: Observer, uploader: Uploader
) -> Result:
    """Run the trials that a stored sweep still lacks. `lines` say how, or extend a study."""
    _require_one_process()
    lines = [line for line in lines if not _is_redundant(line)]
    larger = [line for line in lines if not is_under(key_of(line), *_CHANGEABLE)]
    overrides = [parse(line) for line in lines if line not in larger]
    given = {name: _section(overrides, name) for name in ("tracking", "sweep")}
    tracking = read_section(TrackingSettings, given, "tracking")
    with folder.held():
        record = folder.read(SweepRecord)
        # Config files can name code, so a folder of them that a sweep points to needs trust.
        is_read = trusted and os.path.isdir(record.config_dir or "")
        composer = Composer(config_dir=record.config_dir if is_read else None, trust_code=trusted)
        resolver = Resolver(composer, record.data_rules)
        resolver.inputs.folder = folder.path
        controls = _launcher_overrides(record, overrides, trusted, observer)
        given["sweep"] = vars(record.sweep) | given["sweep"]
        settings = read_section(SweepSettings, given, "sweep")
        is_tracked = given["tracking"].get("enabled", bool(record.store or tracking.uri))
        store, uploader.wait = store_of(folder, tracking.uri) if is_tracked else None, tracking.wait
        launcher = Launcher(resolver.composer.draft(controls))
        stored = record.hydra.callbacks if record.hydra else {}
        callbacks = callbacks_of(stored, context_of(folder, trusted).code)
        how = Execution(resolver, settings, launcher, store, trusted, callbacks=callbacks)
        for study in folder.tasks().values() or [folder]:
            require_runnable(context_of(study, trusted), resolver)
        _mind_edited_code(folder, is_extended=bool(larger), observer=observer)
        if larger and record.tasks:
            extend_benchmark(larger, folder, how, observer)
        elif larger:
            extend(larger, OpenSweep(context_of(folder, trusted), how))
        with multirun_events(folder, how):
            return (drive_benchmark if record.tasks else drive)(folder, how, observer, uploader)


def judge_again(folder: SweepFolder, judged: Mapping[str, Any]) -> Summary:
    """Write the results of a sweep anew. `judged` has other study settings for a comparison."""
    if not (tasks := folder.tasks()):
        return rewrite_results(folder, judged)
    # Settings that one task refuses must not change the files of another.
    for name, study in tasks.items() if judged else ():
        with in_task(name):
            summarise(study, judged)
    summaries = {name: rewrite_results(study, judged) for name, study in tasks.items()}
    return write_benchmark_results(folder, summaries)


def _mind_edited_code(folder: SweepFolder, is_extended: bool, observer: Observer) -> None:
    """Refuse to extend a study with code that has been edited, and warn of it on a plain resume.

    That may be the fix for the trials that failed.
    """
    for study in folder.tasks().values() or [folder]:
        stored = study.read(SweepRecord).code
        own = (x for x in stored if x.endswith(".py") and os.path.isfile(x))
        here = code_digests({name: Path(name).read_bytes() for name in own})
        if edited := [name for name, digest in here.items() if digest != stored[name]]:
            problem = (
                f"{listing(edited)} changed since this sweep began, so its trials would mix two "
                f"versions. Start a new one, or copy the original back from {shown(study.code)}."
            )
            if is_extended:
                raise UserError(problem)
            observer.warned(problem)
            return


def _is_redundant(line: str) -> bool:
    """Whether one of Hydra's keys only says what a sweep does anyway."""
    return is_hydras(line) and (line == f"{MODE}=MULTIRUN" or changes_nothing(parse(line)))


def _section(overrides: Sequence[Override], name: str) -> dict[str, Any]:
    return {x.key.partition(".")[2]: x.value for x in overrides if x.key.startswith(f"{name}.")}


def _launcher_overrides(
    record: SweepRecord, overrides: Sequence[Override], trusted: bool, observer: Observer
) -> list[Override]:
    """The launcher's overrides for a resume. Stored ones need trust, as they can name programs."""
    given = [each for each in overrides if each.is_under(*LAUNCHER_KEYS)]
    if record.hydra and record.hydra.launcher:
        stored = [Override(k, x, f"{k}={spelled(x)}") for k, x in record.hydra.launcher.items()]
    else:  # Earlier versions stored only what the command line had.
        stored = [parse(x) for x in record.overrides if x.lstrip("+").startswith(LAUNCHER_KEYS)]
    if not stored or any(each.key == "hydra/launcher" for each in given):
        return given
    if not trusted:
        lines = shlex.join(each.text for each in stored if each.is_under(*LAUNCHER_KEYS))
        observer.warned(f"running here. To use its launcher again, add --trust-code or: {lines}")
    return [*stored, *given] if trusted else given


def _require_one_process() -> None:
    if world().size > 1:
        raise UserError(
            "a sweep runs its trials side by side, each in one process. Start it without mpiexec; "
            "for a cluster, add hydra/launcher=submitit_slurm."
        )
