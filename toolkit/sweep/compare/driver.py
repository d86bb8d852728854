"""Running a comparison: the jobs of its procedure become stored trials for a dispatcher."""

import math
import statistics
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from toolkit.errors import DamagedFileError, UserError
from toolkit.settings import seconds_of
from toolkit.storage import Result, RunFolder, RunRecord, Trial
from toolkit.storage.sweep_records import ComparisonState
from toolkit.sweep.compare import wording
from toolkit.sweep.compare.analysis.decision import Decision, Evidence
from toolkit.sweep.compare.design import plan_of, repeats_of, trials_of
from toolkit.sweep.compare.evidence import effort_of, evidence_of, has_reached_target
from toolkit.sweep.compare.metrics import TO_TARGET
from toolkit.sweep.compare.plan import Job, Rank
from toolkit.sweep.compare.procedure import compare
from toolkit.sweep.compare.version_0_1.driver import drive as drive_as_version_0_1
from toolkit.sweep.dispatcher import Dispatcher
from toolkit.sweep.results.scores import result_of, score
from toolkit.sweep.search.points import later_trials, require_all_unchanged
from toolkit.sweep.search.space import Point
from toolkit.sweep.trials import distinct

_Key: TypeAlias = tuple[str, str, frozenset[tuple[str, str]], frozenset[str]]


def drive_comparison(dispatcher: Dispatcher) -> None:
    """Run what a comparison still lacks, by the method that it began with."""
    if dispatcher.record.comparison is None:
        drive_as_version_0_1(dispatcher)
        return
    runner = StoredJobs(dispatcher)
    try:
        compare(plan_of(dispatcher.record), runner)
    finally:
        with suppress(OSError):
            runner.save()


class StoredJobs:
    """The `JobRunner` of a real study. It finds the trials that the folder has, and adds others."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._record = dispatcher, dispatcher.record
        self.state = dispatcher.folder.read_if_any(ComparisonState) or ComparisonState()
        self._zero = time.monotonic() - self.state.seconds
        self._trials = {_key_of(trial): trial for trial in dispatcher.trials}
        self._results: dict[int, Result] = {}
        self._started: set[int] = set()
        self._seconds: dict[str, list[float]] = {}
        self._paces: list[float] = []
        self._is_checked = dispatcher.how.new

    def start(self, jobs: Sequence[Job]) -> None:
        self._add([job for job in jobs if not self.has(job)])
        own = distinct(self._trials[key] for job in jobs for key in self._keys(job))
        if not (due := [trial for trial in own if trial.number not in self._started]):
            return
        self._started.update(trial.number for trial in due)
        self.save()
        # What later trials were chosen by must stay as it was.
        later = self._dispatcher.trials[max(trial.number for trial in due) + 1 :]
        has_followers = bool({x.split for x in later} & {x.split for x in due})
        # The longest go first, so that the workers end together.
        due.sort(key=lambda x: -statistics.fmean(self._seconds.get(x.candidate, [math.inf])))
        self._dispatcher.submit(due, retry=due[0].stage == "confirm" or not has_followers)

    def tune(self, jobs: Sequence[Job]) -> list[Rank]:
        return [self._rank(trials) for trials in self._run(jobs)]

    def confirm(self, jobs: Sequence[Job]) -> Evidence | None:
        groups: dict[str, dict[int, list[Trial]]] = {name: {} for name in self._record.candidates}
        is_by_fold = plan_of(self._record).splits == 1
        for job, trials in zip(jobs, self._run(jobs), strict=True):
            for fold, trial in enumerate(trials):
                groups[job.candidate].setdefault(fold if is_by_fold else job.split, []).append(
                    trial
                )
        numbers = {
            name: [[trial.number for trial in own[k]] for k in sorted(own)]
            for name, own in groups.items()
        }
        self.state = replace(self.state, confirming=numbers)
        self.save()
        if self._record.study.budget is None:
            return None  # Nothing follows from it here, and the summary reads it anyway.
        folder = self._dispatcher.folder
        runs = [
            (x, self._results.get(x.number) or result_of(folder, x))
            for x in self._dispatcher.trials
        ]
        counted = {name: [[runs[k] for k in x] for x in own] for name, own in numbers.items()}
        return evidence_of(self._record, counted, runs)

    def allows(self, candidate: str, point: Point) -> bool:
        self._require_unchanged()
        try:
            with later_trials(self._dispatcher) as maker:
                maker.at("tune", point, [()], self._record.candidates[candidate])
        except UserError:
            return False
        return True

    def has(self, job: Job) -> bool:
        return all(key in self._trials for key in self._keys(job))

    def affords(self, candidates: Iterable[str]) -> bool:
        if (budget := self._record.study.budget) is None:
            return True
        each = {name: statistics.fmean(own) for name, own in self._seconds.items()}
        work = sum(each.get(name, max(each.values(), default=0.0)) for name in candidates)
        # The first wave has loaded or compiled the kernels, so its pace says nothing.
        pace = statistics.median(self._paces[1:] or [1 / self._record.workers])
        needed = work * len(self._record.repeats) * pace
        return time.monotonic() - self._zero + needed <= seconds_of(budget)

    def goes_on(self, decision: Decision) -> None:
        self._dispatcher.observer.looked(wording.so_far(decision))

    def save(self) -> None:
        seconds = time.monotonic() - self._zero if self._record.study.budget else 0.0
        self._dispatcher.folder.write(replace(self.state, seconds=seconds))

    def _keys(self, job: Job) -> list[_Key]:
        head = job.stage, job.candidate, frozenset(job.point.items())
        return [(*head, frozenset(repeat)) for repeat in repeats_of(job, self._record)]

    def _run(self, jobs: Sequence[Job]) -> list[list[Trial]]:
        """The trials of each job, once they have ended."""
        started, now, worked = time.monotonic(), time.time(), 0.0
        self.start(jobs)
        found = [[self._trials[key] for key in self._keys(job)] for job in jobs]
        due = distinct(x for trials in found for x in trials if x.number not in self._results)
        for trial, result in zip(due, self._dispatcher.wait_for(due), strict=True):
            self._results[trial.number] = result
            if (seconds := _duration(result)) is not None:
                self._seconds.setdefault(trial.candidate, []).append(seconds)
                worked += seconds * ((result.ended or 0) > now)
        self._paces += [(time.monotonic() - started) / worked] if worked else []
        return found

    def _add(self, jobs: Sequence[Job]) -> None:
        """Make and store the trials of these jobs. Those that would train the same are one."""
        if not jobs:
            return
        self._require_unchanged()
        with later_trials(self._dispatcher) as maker:
            made = {
                key: trial
                for job in jobs
                for key, trial in zip(
                    self._keys(job), trials_of(job, self._record, maker), strict=True
                )
            }
        known = {trial.identity: trial for trial in self._dispatcher.trials}
        new = [trial for trial in distinct(made.values()) if trial.identity not in known]
        known |= {trial.identity: trial for trial in self._dispatcher.add(new)}
        self._trials |= {key: known[trial.identity] for key, trial in made.items()}

    def _require_unchanged(self) -> None:
        if not self._is_checked:
            require_all_unchanged(self._dispatcher)
        self._is_checked = True

    def _rank(self, trials: Sequence[Trial]) -> Rank:
        """The rank of a setting. If all settings diverge, the one that lasts longest is best."""
        record, results = self._record, [self._results[trial.number] for trial in trials]
        assert record.comparison
        signal, scored = record.comparison.signal, results
        if signal != record.metric:
            # A count picks the best checkpoint almost at random among the good ones, and the loss
            # varies widely between them. The last step's loss is free of that luck.
            scored = [*results, *(replace(each, metrics=each.last) for each in results)]
        rank = score(scored, signal, record.directions[signal]), sum(x.steps for x in results)
        if (metric := record.study.metric) not in TO_TARGET:
            return rank
        reached = all(has_reached_target(record, *run) for run in zip(trials, results, strict=True))
        return -sum(effort_of(metric, x) for x in results) if reached else -math.inf, *rank


def _key_of(trial: Trial) -> _Key:
    point, repeat = frozenset(trial.point.items()), frozenset(trial.repeat.split())
    return trial.stage, trial.candidate, point, repeat


def _duration(result: Result) -> float | None:
    """The seconds that a trial took, if it finished without a pause."""
    with suppress(DamagedFileError):
        record = RunFolder(result.path).read(RunRecord)
        if result.status == "finished" and result.ended and not record.resumed:
            return max(result.ended - record.started, 0.0)
    return None
