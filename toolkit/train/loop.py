"""The training loop: update, log, validate, checkpoint."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toolkit.data.batches import Batches
from toolkit.data.dataset import Dataset
from toolkit.data.sequence_tasks import NextToken
from toolkit.errors import WrongGradientError
from toolkit.losses.objective import Tally
from toolkit.schedules.feedback import Plateau
from toolkit.storage import finite
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.records import Result
from toolkit.train.callbacks import Callbacks, Validation
from toolkit.train.diagnostics.gradcheck import check_on_batches
from toolkit.train.diagnostics.layer_metrics import LayerMetrics
from toolkit.train.learner import Learner, Unread
from toolkit.train.monitor import Monitor
from toolkit.train.observer import Observer
from toolkit.train.samples import samples
from toolkit.train.snapshots import Snapshots

_PROGRESS_SECONDS = 0.1
_CHECKPOINT_SECONDS = 30.0
_CHECKED_EXAMPLES = 4


@dataclass(frozen=True)
class Intervals:
    """The length of a run, and how often it logs, validates, checks and saves, all in updates.

    `earlier_ends` are the lengths of the runs that this one has extended. Training also ends after
    `max_seconds`, which count from the end of the first step, since that one loads the kernels.
    """

    steps: int
    log_every: int
    eval_every: int
    gradcheck_every: int | None = None
    checkpoint_every: int | None = None
    earlier_ends: Sequence[int] = ()
    max_seconds: float = math.inf

    def checks(self, step: int) -> bool:
        """Say whether the gradient is checked at this step."""
        return self.gradcheck_every is not None and step % self.gradcheck_every == 0

    def free_after(self, step: int) -> int:
        """Count the updates until the loop next logs, validates, checks, saves or ends."""
        periods = self.log_every, self.eval_every, self.gradcheck_every, self.checkpoint_every
        ends = (end - step for end in (self.steps, *self.earlier_ends) if end > step)
        return min(*(each - step % each for each in periods if each), *ends)


class Scored(NamedTuple):
    """What is scored besides the validation split: the test and training splits, and step 0."""

    test: bool = True
    train: bool = False
    start: bool = False


@dataclass
class Trainer:
    """The loop of one run. `fit` trains the learner to the end, and scores the best checkpoint."""

    learner: Learner
    data: Dataset
    batches: Batches
    intervals: Intervals
    monitor: Monitor
    metric_schedules: Sequence[tuple[int, Plateau]] = ()
    """The schedules that the monitored metric drives, each with the step from which it counts."""
    scored: Scored = field(default_factory=Scored)
    overview: Sequence[tuple[str, str]] = ()
    """What the run is made of, as labelled lines for the user."""
    callbacks: Callbacks = field(default_factory=Callbacks)
    layers: LayerMetrics | None = None
    step: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.snapshots, self._tally = Snapshots(), Tally(self.learner.terms)
        self._unread: list[Unread] = []
        self._loss, self._latest = math.nan, dict[str, float]()
        self._calibration: dict[str, Any] | None = None
        self._seconds = self._clock_start = 0.0

    def checkpoint(self, metrics: Mapping[str, float] | None = None) -> Checkpoint:
        """The state of training, as views. `metrics` are those of a validation at this step."""
        state = {
            "step": self.step,
            "figures": metrics or {},  # The key that stored checkpoints have for the metrics.
            "totals": list(self._tally.totals),
            "counts": list(self._tally.counts),
            "monitor": self.monitor.state_dict(),
            "schedules": [schedule.state_dict() for _, schedule in self.metric_schedules],
        }
        state |= {"calibration": self._calibration} if self._calibration else {}
        state |= {"seconds": self._seconds} if self._seconds else {}
        state |= {"callbacks": self.callbacks.state_dict()} if self.callbacks.named else {}
        learnt = self.learner.state_dict()
        arrays = {name: x for name, x in learnt.items() if isinstance(x, np.ndarray)}
        return Checkpoint(arrays, state | {k: x for k, x in learnt.items() if k not in arrays})

    def restore(self, last: Checkpoint, best: Checkpoint | None) -> None:
        """Go on from `last`. Without `best`, the next validation takes its place."""
        self.learner.restore(last)
        self.step, state = last.step, last.state
        self._tally.totals, self._tally.counts = [*state["totals"]], [*state["counts"]]
        self._latest, self._calibration = last.metrics, last.calibration
        self._seconds = state.get("seconds", 0.0)
        self.monitor.load_state_dict(state["monitor"])
        for (_, schedule), saved in zip(self.metric_schedules, state["schedules"], strict=True):
            schedule.load_state_dict(saved)
        if self.callbacks.named:
            self.callbacks.load_state_dict(state["callbacks"])
        self.snapshots.restore(last, best)

    def fit(self, observer: Observer) -> Result:
        """Train until done, diverged, pruned or told to stop. The result has no folder yet."""
        with self.learner.backend.active():
            if not self.snapshots.weights_sha256:
                self.snapshots.take(self.checkpoint(), observer)
            if self.scored.start and not self.step and (metrics := self._score_splits()):
                observer.logged(0, {"epoch": 0.0, **metrics})
            try:
                status = self._train(observer)
            finally:
                self.snapshots.save(observer)
            best = None if status == "interrupted" else self.snapshots.best
            last = metrics = self._score(best, observer) if best else {}
            if best and best.step != self.step:
                last = {} if status == "diverged" else self._score_last()
        digest, best_step = self.snapshots.weights_sha256, best.step if best else None
        return Result(Path(), status, self.step, best_step, digest, metrics, last=last)

    def load_kernels(self) -> None:
        """Load or compile the run's kernels, by one update. This trainer is of no use after it."""
        with self.learner.backend.active():
            self.learner.advance(self.batches, 0)
            self.learner.evaluate(self.data.train[:2])

    @property
    def is_done(self) -> bool:
        return self.step >= self.intervals.steps or self.early_stop is not None

    @property
    def early_stop(self) -> str | None:
        """The `trainer` setting that has ended training, whatever its length."""
        if self.monitor.has_reached_target:
            return "target"
        if self.monitor.out_of_patience:
            return "patience"
        if self.callbacks.stopped_by:
            return f"callbacks.{self.callbacks.stopped_by}"
        return "max_time" if self._seconds >= self.intervals.max_seconds else None

    def _train(self, observer: Observer) -> str:
        """The loop itself. Returns the status with which it ends."""
        intervals, learner, wanted = self.intervals, self.learner, True
        ends, save_every = {intervals.steps, *intervals.earlier_ends}, intervals.checkpoint_every
        report_at, save_at = 0.0, time.monotonic() + _CHECKPOINT_SECONDS
        first, reads_each, ranks = self.step, not learner.runs_ahead, learner.gradient.ranks
        while wanted and not self.is_done and not self.monitor.is_behind:
            checked = self._check_gradient() if intervals.checks(self.step) else {}
            if self.layers:
                self.layers.before_update()
            is_single = checked or self.layers or self.step == first
            losses = learner.advance(
                self.batches, self.step, 1 if is_single else intervals.free_after(self.step)
            )
            self._unread += losses
            self.step += len(losses)
            is_last = self.step in ends or self._runs_out_of_time(self.step == first + 1)
            validating = self.step % intervals.eval_every == 0 or is_last
            logging = validating or checked or self.step % intervals.log_every == 0
            if (reads_each or logging or self.step == first + 1) and not self._read_losses(
                observer
            ):
                return "diverged"
            if logging:
                metrics = self._validate() if validating else {}
                if metrics is None:
                    return "diverged"
                metrics = {"train/batch_loss": self._loss, **learner.rule.metrics(), **metrics}
                metrics |= self.layers.after_update(self.step) if self.layers else {}
                metrics |= (
                    self._run_callbacks(metrics) if validating and self.callbacks.named else {}
                )
                observer.logged(self.step, metrics | checked)
                if validating:
                    self._after_validation(metrics, observer)
            if (now := time.monotonic()) >= report_at:
                observer.progressed(self.step, self._loss)
                report_at = now + _PROGRESS_SECONDS
            wanted = ranks.all(not observer.should_stop())
            if now >= save_at or not wanted or (save_every and self.step % save_every == 0):
                if not self._read_losses(observer):
                    return "diverged"
                if not validating and learner.is_finite():
                    self.snapshots.take(self.checkpoint(), observer)
                self.snapshots.save(observer)
                save_at = time.monotonic() + _CHECKPOINT_SECONDS
        return "finished" if self.is_done else "pruned" if self.monitor.is_behind else "interrupted"

    def _runs_out_of_time(self, is_first_step: bool) -> bool:
        """Say whether the run's time limit has passed. All ranks get the same answer."""
        if (limit := self.intervals.max_seconds) == math.inf:
            return False
        if is_first_step:
            self._clock_start = time.monotonic() - self._seconds
        seconds = time.monotonic() - self._clock_start
        has_time = self.learner.gradient.ranks.all(seconds < limit)
        self._seconds = seconds if has_time else limit
        return not has_time

    def _read_losses(self, observer: Observer) -> bool:
        """Take in the losses of the latest updates. False if training has diverged at `step`."""
        unread, self._unread = self._unread, []
        self.step -= len(unread)
        for loss in self.learner.read(unread, self.step):
            self.step += 1
            self._loss = math.nan if loss is None else loss.value
            observer.stepped(self.step, self._loss)
            if loss is None:
                return False
            if math.isfinite(loss.value):
                self._tally.add(loss.totals, loss.counts)
        return True

    def _check_gradient(self) -> dict[str, float]:
        """Check the gradient on the next batch by complex step, and raise if it is wrong."""
        gradient, backend = self.learner.gradient, self.learner.backend.variant()
        loss = gradient(*self.batches.at(self.step), self.step, backward=False)
        if not math.isfinite(loss.value):
            return {}  # The update reports that as divergence.
        finding = check_on_batches(gradient, self.batches, self.step, _CHECKED_EXAMPLES, backend)
        if not finding.holds:
            name, worst = max(finding.parameters.items(), key=lambda item: item[1].excess)
            raise WrongGradientError(
                f"after {self.step} steps the gradient disagrees with the complex step, most of "
                f"all for '{name}' (by {worst.error:.1e}). Run toolkit gradcheck for each one."
            )
        return {"gradcheck/error": finding.whole.error}

    def _validate(self) -> dict[str, float] | None:
        """The metrics since the last validation, or None if the model has stopped being finite."""
        metrics = _named("train", self._tally.means()) | self._score_splits()
        if not (self.learner.is_finite() and all(map(math.isfinite, metrics.values()))):
            return None
        return {"epoch": self.step / self.batches.per_epoch, **metrics}

    def _run_callbacks(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Call the user's callbacks, with the validated weights in the model."""
        learner, place = self.learner, (self.step, metrics["epoch"])
        learner.forget_recordings()
        with learner.holding(learner.rule.averaged()):
            validation = partial(Validation, *place, model=learner.model, data=self.data)
            return finite(self.callbacks.call(validation, metrics, learner.gradient.ranks))

    def _score_splits(self) -> dict[str, float]:
        """Score the validation split, which fits any calibration, and perhaps the training one."""
        learner, metrics, head = self.learner, {}, self.learner.scorer.head
        if len(self.data.val):
            scored = learner.evaluate(self.data.val)
            metrics, head = _named("val", scored.metrics), scored.predictions.head
        self._calibration = head.calibration._asdict() if head.calibration else None
        if self.scored.train:
            own = learner.evaluate(self.data.train, calibration=self._calibration).metrics
            # `train/loss` is the mean over the batches, so the whole split's has another name.
            metrics |= {f"train/{'eval_' * k.startswith('loss')}{k}": x for k, x in own.items()}
        return metrics

    def _after_validation(self, line: Mapping[str, float], observer: Observer) -> None:
        """Update the monitor, the schedules and the checkpoints after a validation.

        It must be logged first, since no checkpoint may be ahead of the journal.
        """
        metrics = {name: x for name, x in line.items() if name.startswith(("train/", "val/"))}
        del metrics["train/batch_loss"]
        self._tally, self._latest = Tally(self.learner.terms), metrics
        is_best = self.monitor.improved_by(metrics) or self.snapshots.best is None
        for first_step, schedule in self.metric_schedules:
            if self.step > first_step and self.monitor.metric in metrics:
                schedule.observe(metrics[self.monitor.metric])
        self.snapshots.take(self.checkpoint(metrics), observer, is_best)

    def _score(self, best: Checkpoint, observer: Observer) -> dict[str, float]:
        """The metrics of the best checkpoint, with those on the test split if that is scored."""
        learner, task, details, text = self.learner, self.data.task, {}, ""
        name = "test" if self.scored.test and len(self.data.test) else "val"
        split = getattr(self.data, name)
        with learner.holding(best.evaluated, best.section("statistics")):
            scored = learner.evaluate(split, False, best.calibration) if len(split) else None
            if isinstance(task, NextToken):
                text = samples(learner.model, task, split or self.data.train)
        if scored and all(map(math.isfinite, scored.metrics.values())):
            details = {"split": name, **learner.scorer.details(scored.predictions)}
        observer.evaluated(details, text)
        return {**best.metrics, **_named(name, scored.metrics if scored else {})}

    def _score_last(self) -> dict[str, float]:
        """The metrics of the last step, which ended in a validation."""
        if not (self.scored.test and len(self.data.test)):
            return self._latest
        scored = self.learner.evaluate(self.data.test, calibration=self._calibration)
        return self._latest | _named("test", scored.metrics)


def _named(split: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{split}/{name}": value for name, value in metrics.items()}
