"""A run in its folder: starting it, training it, and recording how it ended."""

import os
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.build.inputs import RunInputs
from toolkit.build.spec import RunSpec
from toolkit.build.trainer import build
from toolkit.config.hydra_keys.callbacks import JobDescription, callbacks_of
from toolkit.config.trust import built_in_targets, targets_in
from toolkit.errors import Stopped, redacted
from toolkit.runner.distributed import Work, lead
from toolkit.runner.held_out import baseline_metrics, fit_baselines, held_out
from toolkit.runner.recorder import Recorder, profiled, write_records
from toolkit.runner.signals import StopRequest, graceful_stop
from toolkit.scoring.constant import level_with_constant
from toolkit.storage import (
    ENDED,
    Journal,
    LossLog,
    Result,
    RunFolder,
    RunRecord,
    claim_folder,
    finite,
)
from toolkit.system.files import quoted, write_atomically
from toolkit.tracking.recovery import leave_note, remove_note
from toolkit.tracking.system_metrics import sampling_system
from toolkit.tracking.uploader import Uploader
from toolkit.train.loop import Trainer
from toolkit.train.observer import Observer

_RESERVE_BYTES = 1 << 14


class Run:
    """A run that has been built, and can be trained in a folder.

    A trial has no `uploader`, since its sweep uploads it. `work` is what is done with the trainer.
    """

    def __init__(
        self,
        spec: RunSpec,
        inputs: RunInputs,
        observer: Observer,
        uploader: Uploader | None = None,
        work: Work = Trainer.fit,
    ) -> None:
        self.spec, self.inputs, self.trainer = spec, inputs, build(spec, inputs)
        self.observer, self._uploader, self._work = observer, uploader, work
        self._callbacks = callbacks_of({} if spec.is_trial else spec.hydra.callbacks, spec.code)

    def start(self, command: str = "train", path: Path | None = None, **links: Any) -> Result:
        """Train in a new folder, by default `spec.folder`. See `write_records` for the rest."""
        folder = RunFolder(path or claim_folder(self.spec.folder, "hydra.run.dir"))
        with folder.held_as_new():
            if self.inputs.initial:
                self.trainer.checkpoint().for_use().write(folder.checkpoint("initial"))
            write_records(folder, self.spec, self.trainer, command, **links)
            return self.train(folder, new=True)

    def train(self, folder: RunFolder, new: bool = False) -> Result:
        """Train in a locked folder that has its records. Any outcome is written to result.json.

        A signal raises `Stopped`, once the step is done and the checkpoint written.
        """
        if self._callbacks is None:
            return self._train(folder, new)
        lines = folder.read(RunRecord).overrides
        job = JobDescription(self.spec.to_config(), lines, folder.path)
        return self._callbacks.run(job, lambda: self._train(folder, new))

    def _train(self, folder: RunFolder, new: bool) -> Result:
        spec, uploader = self.spec, self._uploader
        has_own_code = bool({*targets_in(spec.to_config())} - built_in_targets())
        again = resume_command(folder.path, has_own_code or spec.hydra.needs_trust)
        with graceful_stop(self.observer.aborted) as stop:
            if uploader:
                leave_note(folder.path, spec.store)
                uploader.afterwards(lambda: remove_note(folder.path))
            if not new:
                folder.write_result(Result(folder.path, "running", self.trainer.step))
            if uploader and spec.store:
                uploader.wait = spec.tracking.wait
                uploader.watch(folder.path, spec.store, new, spec.code.trusted)
            try:
                with _disk_space_reserved(folder):
                    result = self._record_work(folder, stop)
                result = replace(result, metrics=finite(result.metrics), last=finite(result.last))
                result = replace(result, path=folder.path, ended=time.time())
                folder.write_result(result)
            except BaseException as error:
                _record_failure(folder, error, self.trainer.step)
                error.add_note(f"Go on with: {again}")
                raise
        if stop.number:
            advice = f"at step {result.steps:,}. Go on with: {again}"
            raise Stopped(stop.number, advice if result.status == "interrupted" else "")
        if uploader:
            uploader.sync_now(folder.path)
        return result

    def announce(self) -> None:
        """Tell the observer what is about to be trained."""
        trainer = self.trainer
        self.observer.started(trainer.overview, trainer.intervals.steps, trainer.monitor.metric)

    def _record_work(self, folder: RunFolder, stop: StopRequest) -> Result:
        with ExitStack() as stack:
            journal = stack.enter_context(closing(Journal(folder.journal)))
            losses = stack.enter_context(closing(LossLog(folder.losses)))
            stack.enter_context(sampling_system(folder.path))
            self.announce()
            for message in self.spec.warnings:
                self.observer.warned(message)
            if self.spec.trainer.profile:
                stack.enter_context(profiled(folder))
            recorder = Recorder(folder, journal, losses, self.observer, stop)
            result = lead(self._work, self.spec, self.inputs, self.trainer, recorder)
        if self._work is not Trainer.fit:
            return result
        if result.metrics and (monitor := self.spec.trainer.monitor) not in result.metrics:
            self.observer.warned(f"{monitor} was never defined, so the loss chose the checkpoint.")
        if result.status not in ENDED:
            return result
        with self.spec.code.scope():
            result = self._with_held_out(result, folder)
            return replace(result, warnings=self._constant_warnings(result))

    def _constant_warnings(self, result: Result) -> list[str]:
        """A warning if a run has finished no better than a constant, on its validation rows."""
        data, head = self.trainer.data, self.trainer.learner.scorer.head
        if result.status != "finished" or result.steps < 2 or not len(data.val):
            return []
        metrics = {k.removeprefix("val/"): x for k, x in result.metrics.items() if k[:4] == "val/"}
        if not (level := level_with_constant(head, np.asarray(data.val.targets), metrics)):
            return []
        return [
            f"this model is no better than a constant: on the validation rows {level}. Try "
            "another optimizer.lr or more steps; debug=layers shows where learning stops."
        ]

    def _with_held_out(self, result: Result, folder: RunFolder) -> Result:
        """The result with any baselines. A comparison's confirming run keeps its predictions."""
        spec, trainer, place = self.spec, self.trainer, folder.read(RunRecord).sweep
        baselines = fit_baselines(spec, trainer, self.observer) if spec.trainer.baselines else {}
        if place and place.stage == "confirm":
            held_out(trainer, baselines, result.status == "finished").write(folder.predictions)
        return replace(result, baselines=baseline_metrics(baselines, trainer.learner.scorer))


def resume_command(path: Path, needs_trust: bool) -> str:
    """The command that goes on with a run or a sweep."""
    return f"toolkit resume {quoted(path)}{' --trust-code' * needs_trust}"


@contextmanager
def _disk_space_reserved(folder: RunFolder) -> Iterator[None]:
    """Keep disk space for the result, in a file that is removed as a draft after a kill."""
    reserve = folder.path / ".reserve.tmp"
    try:
        reserve.write_bytes(os.urandom(_RESERVE_BYTES))
        yield
    finally:
        reserve.unlink(missing_ok=True)


def _record_failure(folder: RunFolder, error: BaseException, step: int) -> None:
    """Write the traceback and the result, as far as the disk allows: it may be full."""
    failed = isinstance(error, Exception)
    with suppress(OSError):
        if failed:
            write_atomically(folder.path / "traceback.txt", redacted(traceback.format_exc()))
    with suppress(OSError):
        status = "failed" if failed else "interrupted"
        folder.write_result(Result(folder.path, status, step, ended=time.time()))
