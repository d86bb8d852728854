"""Running a sweep: storing trials, having them run, and reporting to MLflow and the user."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from toolkit.build.inputs import from_where_it_started
from toolkit.build.trainer import build
from toolkit.config.hydra_keys.callbacks import HydraCallbacks
from toolkit.config.hydra_keys.launcher import Launcher
from toolkit.config.schema import SweepSettings
from toolkit.config.trust import names_own_code
from toolkit.runner.resolve import Resolver
from toolkit.runner.signals import StopRequest
from toolkit.storage import ENDED, Result, SweepRecord, Trial
from toolkit.sweep.executors.worker import Progress, SweepContext, load_trial
from toolkit.sweep.numbering import needs_numbering, numbered
from toolkit.sweep.results.scores import result_of
from toolkit.sweep.trials import TrialFactory, with_baselines, with_threads
from toolkit.tracking.store import Store
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer

# A trial that is over sooner is uploaded once, at its end.
_LIVE_AFTER_SECONDS = 3.0


class Executor(Protocol):
    """A way of running trials. If it `forks`, its workers inherit this process's loaded kernels."""

    forks: bool

    def run(self, trials: Iterable[Trial], wanted: Callable[[], bool]) -> Iterator[Progress]: ...

    def close(self) -> None: ...


class _TrialQueue(Iterator[Trial]):
    """The trials that wait for a worker. It may give more after it has once been empty."""

    def __init__(self) -> None:
        self.trials: deque[Trial] = deque()

    def __next__(self) -> Trial:
        if not self.trials:
            raise StopIteration
        return self.trials.popleft()


class CutShortError(Exception):
    """The early end of a sweep: by a signal, or by a failure under `sweep.fail_fast`."""


@dataclass(frozen=True)
class Execution:
    """How this command runs a sweep's trials. A resume may differ from the start in this."""

    resolver: Resolver
    settings: SweepSettings
    launcher: Launcher
    store: Store | None
    trusted: bool = True
    new: bool = False
    callbacks: HydraCallbacks | None = None


@dataclass
class OpenSweep:
    """A sweep's `record` and `trials`, as its folder has them, and how it is run this time."""

    context: SweepContext
    how: Execution

    def __post_init__(self) -> None:
        self.folder = self.context.folder
        self.record, self.trials = self.folder.read(SweepRecord), self.folder.read_trials()

    @contextmanager
    def factory(self) -> Iterator[TrialFactory]:
        """A factory for further trials. The block runs with the sweep's code and directory."""
        context = self.context
        with context.code.scope(), from_where_it_started(context.spec_of(self.trials[0])):
            yield TrialFactory(self.how.resolver, context.trusted)


@dataclass
class Dispatcher(OpenSweep):
    """The scheduler through which a grid, a search or a comparison adds trials and runs them."""

    executor: Executor
    observer: Observer
    uploader: Uploader

    def __post_init__(self) -> None:
        super().__post_init__()
        self.stop = StopRequest()
        self._failed = self._warm = False
        self._queue, self._events = _TrialQueue(), iter(list[Progress]())
        self._results: dict[int, Result] = {}
        self._unsent: set[int] = set()
        self._live_at: dict[int, float] = {}

    def add(self, trials: Sequence[Trial]) -> list[Trial]:
        """Store further trials, and return them with their numbers."""
        subdir = self.record.hydra.subdir if self.record.hydra else None
        if needs_numbering(trials, subdir):
            with self.factory() as factory:
                trials = numbered(trials, factory, subdir, self.trials, self.observer.warned)
        trials = with_threads(trials, self.record.threads)
        if self.record.study.baselines:
            trials = with_baselines(trials, self.trials, self.record.kind)
        stored = self.folder.write_trials(trials, len(self.trials))
        self.trials += stored
        return stored

    def run(self, trials: Sequence[Trial], retry: bool = True) -> list[Result]:
        """Run trials, and return their results. Failed ones run again only with `retry`."""
        self.submit(trials, retry)
        return self.wait_for(trials)

    def submit(self, trials: Sequence[Trial], retry: bool = True) -> None:
        """Queue trials behind the others. Workers take them while anything is waited for."""
        pending = []
        for trial in trials:
            result = result_of(self.folder, trial)
            if result.status in (ENDED if retry else (*ENDED, "failed")):
                self._results[trial.number] = result
                self.observer.trial_ended(trial, result, earlier=True)
                self.upload(trial)
            else:
                self._results.pop(trial.number, None)
                self._unsent |= {trial.number} if result.status == "pending" else set()
                pending.append(trial)
        self._warm_up(pending)
        self._queue.trials += pending

    def wait_for(self, trials: Sequence[Trial]) -> list[Result]:
        """Give the results of trials that have been submitted, as soon as they have ended."""
        waited = {trial.number for trial in trials} - self._results.keys()
        while waited or not self._is_wanted():
            if event := next(self._events, None):
                self._handle_progress(*event)
                waited -= {event[0].number} if event[1] is None else set()
            elif not self._is_wanted():
                raise CutShortError
            elif self._queue.trials:
                self._events = self.executor.run(self._queue, self._is_wanted)
            else:
                break
        return [self._results.get(x.number) or result_of(self.folder, x) for x in trials]

    def finish(self) -> None:
        """Let the executor come to its end, once all that was submitted has been waited for."""
        for event in self._events:
            self._handle_progress(*event)

    def _handle_progress(self, trial: Trial, share: float | None) -> None:
        if share is None:
            result = self._results[trial.number] = result_of(self.folder, trial)
            self._failed |= result.status == "failed"
            self.observer.trial_ended(trial, result, earlier=False)
        else:
            self.observer.trial_progressed(trial, share)
            now, delay = time.monotonic(), _LIVE_AFTER_SECONDS if self.executor.forks else 0.0
            if now < self._live_at.setdefault(trial.number, now + delay):
                return
            self._live_at[trial.number] = float("inf")
        self.upload(trial, new=trial.number in self._unsent)
        self._unsent.discard(trial.number)

    def upload(self, trial: Trial, new: bool = False) -> None:
        if self.how.store and (folder := self.folder.run_of(trial)).exists():
            self.uploader.watch(folder.path, self.how.store, new, self.context.trusted)

    def _is_wanted(self) -> bool:
        return not self.stop.number and not (self._failed and self.how.settings.fail_fast)

    def _warm_up(self, pending: Sequence[Trial]) -> None:
        """Load or compile kernels once, before there are workers that would each do so."""
        if not self.executor.forks or self._warm:
            return
        self._warm = bool(pending)
        # The user's own code might end this process.
        safe = (x for x in pending if not names_own_code(x.yaml) and "fused: false" not in x.yaml)
        # Trials that differ in numbers alone have the same kernels.
        for trial in {re.sub(r"-?\b\d[\d.e+-]*", "", x.yaml): x for x in safe}.values():
            with suppress(Exception):  # The trial itself will fail, and say why.
                build(*load_trial(trial, self.context, self.how.resolver.inputs)).load_kernels()
