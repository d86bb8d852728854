"""Warm worker processes, each of which takes one trial after another."""

import gc
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from toolkit.backend.cpu import kernel_cache
from toolkit.backend.threads import core_after, move_to
from toolkit.build.inputs import InputCache
from toolkit.data.feeding import WORKERS_ON_GPU
from toolkit.runner.signals import SIGNALS
from toolkit.storage import Trial
from toolkit.sweep.executors.worker import (
    Progress,
    SweepContext,
    TrialObserver,
    record_death,
    run_trial,
)

_POLL_SECONDS = 0.1
_GC_THRESHOLDS = 2000, 10, 10
# The upload to MLflow cannot be shared out, so it must not be left for the end.
_NICENESS = 10


@dataclass
class _Worker:
    """A worker process, the pipe to it, and the trial that it is running, if any."""

    process: Any
    connection: Any
    trial: Trial | None = None


class Pool:
    """The executor that runs trials in worker processes on this machine.

    Workers are forked, and so share the prepared data and the loaded kernels of this process.
    Where that is unsafe they start afresh: off Linux, and with `devices`, which they take in turn.
    """

    def __init__(
        self, context: SweepContext, cache: InputCache, size: int, devices: list[str]
    ) -> None:
        self._context, self._devices = context, devices
        self.forks = sys.platform == "linux" and not devices
        self._cache = cache if self.forks else None
        self._workers: list[_Worker | None] = [None] * size

    def run(self, trials: Iterable[Trial], wanted: Callable[[], bool]) -> Iterator[Progress]:
        """Run trials. Once they are not `wanted`, those at work save, and no more start."""
        waiting, stopping = iter(trials), False
        while True:
            if not stopping and (stopping := not wanted()):
                for worker in self._busy():
                    worker.process.terminate()
            for place, slot in enumerate(() if stopping else self._workers):
                if (slot is None or slot.trial is None) and (trial := next(waiting, None)):
                    self._assign(place, trial)
            if not (busy := {worker.connection: worker for worker in self._busy()}):
                return
            ready = multiprocessing.connection.wait(list(busy), _POLL_SECONDS)
            for connection, worker in busy.items():
                # A child of the trial's own may keep the pipe of a dead worker open.
                if connection in ready or not worker.process.is_alive():
                    yield self._receive(worker, stopping)

    def close(self) -> None:
        for worker in filter(None, self._workers):
            worker.process.kill()
            worker.process.join()
            worker.connection.close()
        self._workers = [None] * len(self._workers)

    def _busy(self) -> list[_Worker]:
        return [each for each in self._workers if each and each.trial]

    def _assign(self, place: int, trial: Trial) -> None:
        worker = self._workers[place]
        if worker is None or not worker.process.is_alive():
            worker = self._workers[place] = self._start(place)
        worker.trial = trial
        with suppress(OSError):  # Its death is heard of next.
            worker.connection.send(trial)

    def _start(self, place: int) -> _Worker:
        starter: Any = multiprocessing.get_context("fork" if self.forks else "spawn")
        ours, theirs = starter.Pipe()
        arguments = (
            theirs,
            self._context,
            self._cache,
            *self._device_of(place),
            core_after(place + 1),
        )
        process = starter.Process(target=_serve, args=arguments)
        # Python warns of any other thread. Ours are the idle pools of the BLAS and of Arrow.
        with (
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
            _signals_blocked(self.forks),
        ):
            process.start()
        theirs.close()
        return _Worker(process, ours)

    def _device_of(self, place: int) -> tuple[str | None, int]:
        """A worker's device, and the number of workers that have it."""
        if not (count := len(self._devices)):
            return None, 1
        return self._devices[place % count], len(self._workers[place % count :: count])

    def _receive(self, worker: _Worker, stopping: bool) -> Progress:
        trial, share = worker.trial, None
        assert trial
        try:
            if not worker.connection.poll():
                raise EOFError
            share = worker.connection.recv()
        except (EOFError, OSError):
            worker.process.join()
            if not stopping:
                record_death(trial, self._context, _cause(worker.process.exitcode))
        worker.trial = None if share is None else trial
        return trial, share


@contextmanager
def _signals_blocked(forks: bool) -> Iterator[None]:
    """Hold signals back for the block. A worker that starts in it does so until it is ready."""
    if not forks:
        multiprocessing.resource_tracker.ensure_running()  # Starting it would let them through.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _cause(status: int) -> str:
    if status >= 0:
        return f"its process ended with status {status}.\n"
    cause = f"its process was killed by {signal.Signals(-status).name}."
    if status == -signal.SIGKILL:
        cause += " The system does that when memory runs out: try fewer sweep.workers."
    return f"{cause}\n"


def _serve(
    connection: Any,
    context: SweepContext,
    cache: InputCache | None,
    device: str | None,
    sharing: int,
    core: int | None,
) -> None:
    """The main function of a worker: run each trial that comes through the pipe."""
    os.setpgid(0, 0)  # Ctrl-C goes to the sweep, which then asks each worker to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # This drops one that has been held back.
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    os.nice(_NICENESS)
    move_to(core)
    gc.freeze()  # What was inherited stays shared, since no collection touches it.
    gc.set_threshold(*_GC_THRESHOLDS)
    kernel_cache.compiling.clear()  # The terminal is the sweep's.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if device is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = device
    WORKERS_ON_GPU.set(sharing)
    cache = cache or InputCache()
    try:
        while True:
            run_trial(connection.recv(), context, cache, TrialObserver(connection.send))
            connection.send(None)
    except (KeyboardInterrupt, EOFError):
        os._exit(128 + signal.SIGTERM)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
