"""Starting, extending and running a benchmark. Its tasks run one after the other."""

import re
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from toolkit.build.inputs import from_where_it_started
from toolkit.config.components import read_section
from toolkit.config.hydra_keys.callbacks import callbacks_of
from toolkit.config.hydra_keys.modes import require_shared
from toolkit.config.hydra_keys.rules import SWEEP_DIR, SWEEP_KEYS
from toolkit.config.hydra_keys.settings import MultirunSettings
from toolkit.config.overrides import parse
from toolkit.config.schema import StudySettings
from toolkit.errors import Stopped, UserError, listing, redacted
from toolkit.runner.run_names import sweep_name
from toolkit.runner.signals import graceful_stop
from toolkit.storage import Result, Summary, SweepFolder, SweepRecord, SweepState
from toolkit.storage.sweep_records import TaskPlace
from toolkit.sweep.benchmark.summary import write_benchmark_results
from toolkit.sweep.benchmark.tasks import (
    DATA_KEYS,
    Tasks,
    budget_share,
    in_task,
    is_task_list,
    tasks_of,
)
from toolkit.sweep.design import command_line
from toolkit.sweep.dispatcher import Execution, OpenSweep
from toolkit.sweep.execution import (
    begin,
    context_of,
    drive,
    multirun_events,
    sweep_resume_command,
    write_results,
)
from toolkit.sweep.extension import (
    extended,
    for_trials,
    overrides_of,
    store_extended,
    with_extension,
)
from toolkit.sweep.override_lines import key_of, merged_lines
from toolkit.sweep.planning import PlannedSweep
from toolkit.sweep.request import Request
from toolkit.sweep.search.points import require_all_unchanged
from toolkit.sweep.trials import TrialFactory, require_no_interpolation
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer

_FOLDER_NAME_LENGTH = 40


def start_benchmark(
    lines: Sequence[str], tasks: Tasks, how: Execution, observer: Observer, uploader: Uploader
) -> Result:
    """Design every task's comparison, store them all, and run them."""
    planned = _planned(tasks, lines, how)
    first, composer = next(iter(planned.values())), how.resolver.composer
    _require_candidates(planned, first.design.candidates)
    unused = {*map(key_of, lines)}.intersection(*(x.factory.never_used for x in planned.values()))
    errors = [first.factory.unused[key] for key in sorted(unused)]
    how.resolver.refuse_unused(errors, first.factory.first.used)
    baseline = first.design.study.baseline or next(iter(first.design.candidates))
    spec, identity = first.factory.first.spec, uuid.uuid4().hex
    how = replace(how, store=spec.store, callbacks=callbacks_of(first.hydra.callbacks, spec.code))
    folder = first.claim_folder()
    with folder.held_as_new():
        stored = _store(planned, folder, identity, baseline, observer)
        record = folder.task(next(iter(stored.values()))).read(SweepRecord)
        budget = Request.read("compare", lines, composer).study.budget
        lines = [redacted(line) for line in lines]
        folder.write(SweepState(status="running"))
        folder.write(
            replace(
                record,
                id=identity,
                name=spec.tracking.name or sweep_name("compare", lines),
                command=command_line("compare", lines, composer.config_dir, composer.primary),
                overrides=lines,
                study=replace(record.study, budget=budget),
                tasks=stored,
                task=None,
            )
        )
        uploader.wait = spec.tracking.wait
        with multirun_events(folder, how):
            return drive_benchmark(folder, how, observer, uploader)


def drive_benchmark(
    folder: SweepFolder, how: Execution, observer: Observer, uploader: Uploader
) -> Result:
    """Run what each task still lacks, in the benchmark's held folder."""
    studies, summaries, status = folder.tasks(), dict[str, Summary](), "finished"
    begin(folder, how, uploader)
    try:
        with graceful_stop(observer.aborted) as stop:
            for number, (name, study) in enumerate(studies.items(), 1):
                if stop.number or (status == "failed" and how.settings.fail_fast):
                    break
                observer.task_started(name, number, len(studies))
                try:
                    with study.held(), in_task(name):
                        has_failed = drive(study, how, observer, uploader).status == "failed"
                except Stopped as stopped:
                    stop.number = stopped.number
                    break
                status = "failed" if has_failed else status
                summaries[name] = study.read_summary()
                verdict = summaries[name]["verdict"]
                observer.task_ended(verdict["statement"] if verdict else "none, since runs failed")
        write_benchmark_results(
            folder, {name: summaries.get(name) or write_results(x) for name, x in studies.items()}
        )
    except BaseException:
        with suppress(OSError):
            folder.write(SweepState(status="failed", ended=time.time()))
        raise
    folder.write(SweepState(status="interrupted" if stop.number else status, ended=time.time()))
    if stop.number:
        again = sweep_resume_command(folder, how.trusted)
        raise Stopped(stop.number, f"with every checkpoint written. Go on with: {again}")
    return Result(folder.path, status)


def extend_benchmark(
    lines: Sequence[str], folder: SweepFolder, how: Execution, observer: Observer
) -> None:
    """Extend every task, and add new ones. Nothing is written unless all of that is possible.

    The benchmark's own record comes last, so that after a kill the same command does the rest.
    """
    record = folder.read(SweepRecord)
    candidate_keys = {key_of(line) for own in record.candidates.values() for line in own}
    of_tasks = [x for x in lines if is_task_list(x) or key_of(x) in {*DATA_KEYS} - candidate_keys]
    with ExitStack() as stack:
        sweeps = {}
        for name, each in folder.tasks().items():
            stack.enter_context(each.held())
            sweeps[name] = OpenSweep(context_of(each, how.trusted), how)
        first = next(iter(sweeps.values()))
        rest, study = [line for line in lines if line not in of_tasks], record.study
        planned = _added_tasks(record, rest, of_tasks, first) if of_tasks else {}
        for given in (parse(x) for x in lines if key_of(x) == "study.budget"):
            settings = read_section(StudySettings, {"study": {"budget": given.value}}, "study")
            study = replace(study, budget=settings.budget)
            rest = merged_lines(rest, budget_share(study.budget, len(sweeps) + len(planned)))
        larger = {}
        for name, sweep in sweeps.items() if rest else ():
            with in_task(name):
                larger[name] = extended(rest, sweep)
        candidates = next(iter(larger.values()), record).candidates
        _require_candidates(planned, candidates)
        for name, own in larger.items():
            store_extended(sweeps[name].folder, own)
        with first.context.code.scope():
            added = _store(planned, folder, record.id, str(study.baseline), observer)
    record = replace(record, study=study, candidates=candidates, tasks=(record.tasks or {}) | added)
    folder.write(with_extension(record, lines, how.resolver.composer.primary))


def _added_tasks(
    record: SweepRecord, common: Sequence[str], of_tasks: Sequence[str], first: OpenSweep
) -> dict[str, PlannedSweep]:
    """The tasks that `of_tasks` add. They are composed as the `first` task's trials are."""
    context, how = first.context, first.how
    stored = for_trials(overrides_of(record))
    stored += [line for line in record.fixed if key_of(line) == SWEEP_DIR]
    if not how.trusted:
        require_no_interpolation(stored)
    require_all_unchanged(first)
    workers = [f"sweep.workers={record.workers}"] * bool(record.sweep.workers)
    before = merged_lines(stored, common, workers)
    now = merged_lines(before, of_tasks)
    with context.code.scope(), from_where_it_started(context.spec_of(first.trials[0])):
        tasks, earlier = tasks_of(now, how.resolver), tasks_of(before, how.resolver)
        for name in record.tasks or ():
            _require_kept(name, earlier.get(name, []), tasks.pop(name, None))
        return _planned(tasks, now, how, record.hydra or MultirunSettings())


def _require_kept(name: str, before: Sequence[str], now: Sequence[str] | None) -> None:
    """Refuse an extension that drops or changes a task. Its share of the budget may change."""
    if now is None:
        raise UserError(f"the study has the task {name}. List it too, beside the new ones.")
    if changed := {*map(key_of, {*before} ^ {*now})} - {"study.budget"}:
        raise UserError(
            f"this would change {listing(sorted(changed))} of the task {name}, whose trials are "
            "frozen. Add a task under a new name, or start a new study."
        )


def _planned(
    tasks: Tasks, lines: Sequence[str], how: Execution, hydra: MultirunSettings | None = None
) -> dict[str, PlannedSweep]:
    """Plan each task's comparison. An override in `lines` need not apply to every task.

    A benchmark that is being extended passes its stored `hydra` settings.
    """
    planned, resolver = {}, how.resolver
    whole = Request.read("compare", lines, resolver.composer).draft
    for name, own in tasks.items():
        with in_task(name):
            request = Request.read("compare", own, resolver.composer)
            require_shared(whole, [request.draft], SWEEP_KEYS if hydra else ())
            factory = TrialFactory(resolver, how.trusted, {*map(key_of, lines)})
            planned[name] = PlannedSweep.of(request, own, factory, how.launcher, hydra)
    return planned


def _require_candidates(planned: Mapping[str, PlannedSweep], wanted: Mapping[str, object]) -> None:
    for name, each in planned.items():
        if each.design.candidates.keys() != wanted.keys():
            raise UserError(
                f"the task {name} has the candidates {listing(each.design.candidates)}, and "
                f"another has {listing(wanted)}. Compare settings that every task uses."
            )


def _store(
    planned: Mapping[str, PlannedSweep],
    folder: SweepFolder,
    identity: str,
    baseline: str,
    observer: Observer,
) -> dict[str, str]:
    """Write each task into a new folder of the benchmark, and give the names of those."""
    names = {}
    for name, each in planned.items():
        wanted = re.sub(r"[^\w.-]+", "-", name)[-_FOLDER_NAME_LENGTH:].strip("-.") or "task"
        options = (wanted + f"-{k}" * (k > 1) for k in range(1, 1 << 20))
        study = next(x for x in map(folder.task, options) if not x.path.exists())
        study.path.mkdir(parents=True)
        design = replace(each.design, study=replace(each.design.study, baseline=baseline))
        with study.held_as_new():
            replace(each, design=design).store(study, name=name, task=TaskPlace(identity, name))
        names[name] = study.path.name
        for message in each.factory.warnings:
            observer.warned(f"{name}: {message}")
    return names
