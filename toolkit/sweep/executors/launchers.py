"""Handing trials to one of Hydra's launchers, such as joblib's or submitit's.

A job is given the number of a stored trial and writes only its folder, which the sweep watches.
"""

import functools
import logging
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from toolkit.build.inputs import InputCache
from toolkit.config.hydra_keys.launcher import Launcher
from toolkit.errors import Stopped
from toolkit.storage import SweepState, Trial
from toolkit.sweep.executors.worker import (
    Progress,
    SweepContext,
    TrialObserver,
    record_death,
    run_trial,
)

_POLL_SECONDS = 0.3
_LOOK_SECONDS = 2.0
_ATTEMPTS = 3
_NOT_JOBS = (".resource_tracker import", "toolkit.tracking.upload_process import")


class LauncherExecutor:
    """The executor that runs each trial as a job of one of Hydra's launchers."""

    forks = False

    def __init__(self, context: SweepContext, launcher: Launcher) -> None:
        self._context, self._launcher = context, launcher
        self._others = {each.pid for each in psutil.Process().children()}

    def run(self, trials: Iterable[Trial], wanted: Callable[[], bool]) -> Iterator[Progress]:
        """Run trials. A launcher drops all its jobs when one dies, so the rest start again."""
        pending = {trial.number: trial for trial in trials}
        stamps = {number: self._stamp(trial) for number, trial in pending.items()}
        attempts: Counter[tuple[int, int]] = Counter()
        while pending and wanted():
            faults: list[str] = []
            thread = threading.Thread(target=self._launch, args=([*pending], faults), daemon=True)
            thread.start()
            touched, is_alive = set(), True
            while is_alive and wanted():
                thread.join(_POLL_SECONDS)
                is_alive = thread.is_alive()
                for number, trial in list(pending.items()):
                    if (stamp := self._stamp(trial)) != stamps[number]:
                        stamps[number] = stamp
                        touched.add(number)
                        result = self._context.folder.run_of(trial).read_result(otherwise="failed")
                        if result.status not in ("running", "interrupted"):
                            yield pending.pop(number), None
                        elif self._context.folder.run_of(trial).exists():
                            yield trial, 0.0
            for number in sorted(touched & pending.keys() or pending) if wanted() else ():
                # A trial that is cut off again and again goes on, as long as it gets further.
                folder = self._context.folder.run_of(pending[number])
                attempts[reached := (number, folder.read_result(otherwise="failed").steps)] += 1
                if attempts[reached] == _ATTEMPTS:
                    cause = f"its job ended {_ATTEMPTS} times without a result."
                    record_death(pending[number], self._context, f"{cause} {' '.join(faults)}\n")
                    yield pending.pop(number), None

    def close(self) -> None:
        """Have local jobs save and stop. Remote ones stop when they see the sweep's state."""
        jobs = [each for each in psutil.Process().children() if each.pid not in self._others]
        for job in jobs:
            with suppress(psutil.NoSuchProcess):
                if not any(name in " ".join(job.cmdline()) for name in _NOT_JOBS):
                    job.terminate()

    def _stamp(self, trial: Trial) -> tuple[int, ...]:
        """A value that changes whenever the trial's result.json is written."""
        with suppress(OSError):
            found = (self._context.folder.run_of(trial).path / "result.json").stat()
            return found.st_ino, found.st_mtime_ns
        return ()

    def _launch(self, numbers: Sequence[int], faults: list[str]) -> None:
        logging.getLogger("submitit").setLevel(logging.ERROR)
        try:
            self._launcher.launch(_Job(self._context, os.getpid()), numbers, self._context.path)
        except Exception as error:  # Each launcher has its own kinds.
            faults.append(" ".join(f"{type(error).__name__}: {error}".split())[:400])


@dataclass(frozen=True)
class _Job:
    """What a launcher runs for one trial. It stops once the sweep, process `owner`, has stopped."""

    context: SweepContext
    owner: int

    def __call__(self, number: int) -> None:
        folder, is_child = self.context.folder, os.getppid() == self.owner
        looked = 0.0

        def is_wanted() -> bool:
            orphaned = is_child and os.getppid() != self.owner
            state = folder.read_if_any(SweepState)
            return not orphaned and state is not None and state.status == "running"

        def look(share: float) -> None:
            nonlocal looked
            if warned or time.monotonic() > looked + _LOOK_SECONDS:
                looked = time.monotonic()
                if warned or not is_wanted():
                    signal.raise_signal(signal.SIGTERM)

        if is_child:
            _exit_with(self.owner)
        if not is_wanted():
            return
        trial = folder.read_trial(number)
        with _requeue_deferred() as warned:
            try:
                run_trial(trial, self.context, _cache(), TrialObserver(look))
            except Stopped as stop:
                # With a result, the job would be launched anew beside the one that Slurm requeues.
                if "SLURM_JOB_ID" in os.environ and not warned and is_wanted():
                    raise SystemExit(128 + stop.number) from None


@contextmanager
def _requeue_deferred() -> Iterator[list[int]]:
    """Put off submitit's requeueing at a time limit until the block has saved its checkpoint.

    The list has the signal, once it has come.
    """
    warned: list[int] = []
    requeue = signal.getsignal(signal.SIGUSR2)
    if not callable(requeue):
        yield warned
        return
    signal.signal(signal.SIGUSR2, lambda number, frame: warned.append(number))
    try:
        yield warned
    finally:
        signal.signal(signal.SIGUSR2, requeue)
    if warned:
        requeue(signal.SIGUSR2, None)


@functools.cache
def _cache() -> InputCache:
    return InputCache()


@functools.cache
def _exit_with(owner: int) -> None:
    """Exit when the sweep does, which a launcher's own workers would otherwise outlive."""

    def watch() -> None:
        while os.getppid() == owner:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
