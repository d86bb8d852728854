"""The one loop: update, log, validate, checkpoint."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from toolkit.backend import Backend
from toolkit.data.batches import Batches
from toolkit.data.dataset import Dataset
from toolkit.data.sequence_tasks import NextToken
from toolkit.errors import WrongGradientError
from toolkit.losses.objective import Tally
from toolkit.schedules.feedback import Plateau
from toolkit.train.checkpoint import Checkpoint
from toolkit.train.gradcheck import check_on_batches
from toolkit.train.learner import Learner
from toolkit.train.monitor import Monitor
from toolkit.train.samples import samples

_PROGRESS_SECONDS = 0.1
_CHECKPOINT_SECONDS = 30.0
_CHECKED_EXAMPLES = 4


class Sink(Protocol):
    def record(self, step: int, metrics: Mapping[str, float]) -> None: ...

    def save(self, name: Literal["last", "best"], checkpoint: Checkpoint) -> None: ...

    def progress(self, step: int, loss: float) -> None:
        """Called a few times a second."""


@dataclass(frozen=True)
class Timetable:
    """In updates."""

    steps: int
    log_every: int
    eval_every: int
    gradcheck_every: int | None = None

    def checks(self, step: int) -> bool:
        return self.gradcheck_every is not None and step % self.gradcheck_every == 0


@dataclass(frozen=True)
class Outcome:
    """`metrics`, `details` and `samples` are those of the best checkpoint."""

    status: Literal["finished", "diverged"]
    steps: int
    best_step: int | None
    weights_sha256: str | None
    metrics: dict[str, float]
    details: dict[str, Any]
    samples: str = ""


@dataclass
class Trainer:
    """`listeners` are the schedules that hear the monitored metric, each from its first step on."""

    learner: Learner
    data: Dataset
    batches: Batches
    timetable: Timetable
    monitor: Monitor
    listeners: Sequence[tuple[int, Plateau]] = ()
    step: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._tally = Tally(self.learner.terms)
        # Snapshots stay in memory between writes, so that short epochs do not wait for the disk.
        self._snapshots: dict[Literal["last", "best"], Checkpoint] = {}
        self._written: dict[str, Checkpoint] = {}

    def fit(self, sink: Sink) -> Outcome:
        with self.learner.backend.active():
            self._snapshots["last"] = self._snapshot()
            try:
                healthy = self._train(sink)
            finally:
                self._write(sink)
            return self._conclude(healthy)

    def _train(self, sink: Sink) -> bool:
        """False if training diverged."""
        steps, log_every, eval_every = (
            self.timetable.steps,
            self.timetable.log_every,
            self.timetable.eval_every,
        )
        report_at, write_at = 0.0, time.monotonic() + _CHECKPOINT_SECONDS
        while self.step < steps and not self.monitor.out_of_patience:
            checked = self._check_gradient() if self.timetable.checks(self.step) else {}
            loss = self.learner.update(*self.batches.at(self.step), self.step)
            self.step += 1
            if loss is None:
                return False
            if math.isfinite(loss.value):
                self._tally.add(loss.totals, loss.counts)
            validating = self.step % eval_every == 0 or self.step == steps
            if validating or checked or self.step % log_every == 0:
                figures = self._validate() if validating else {}
                if figures is None:
                    return False
                figures = {"train/batch_loss": loss.value, **self.learner.applied(), **figures}
                sink.record(self.step, figures | checked)
            if (now := time.monotonic()) >= report_at:
                sink.progress(self.step, loss.value)
                report_at = now + _PROGRESS_SECONDS
                if now >= write_at and self.learner.is_finite():
                    self._snapshots["last"] = self._snapshot()
                    self._write(sink)
                    write_at = now + _CHECKPOINT_SECONDS
        return True

    def _check_gradient(self) -> dict[str, float]:
        learner, own = self.learner, self.learner.backend
        if not math.isfinite(
            learner.gradient(*self.batches.at(self.step), self.step, backward=False).value
        ):
            return {}  # The update reports that as divergence.
        backend = Backend(
            dtype="float32" if own.dtype.itemsize == 4 else "float64", fused=own.fused
        )
        finding = check_on_batches(
            learner.gradient, self.batches, self.step, _CHECKED_EXAMPLES, backend
        )
        if not finding.holds:
            name, worst = max(finding.parameters.items(), key=lambda item: item[1].excess)
            raise WrongGradientError(
                f"after {self.step} steps the gradient disagrees with the complex step, most of "
                f"all for '{name}' (by {worst.error:.1e}). Run toolkit gradcheck for each one."
            )
        return {"gradcheck/error": finding.whole.error}

    def _validate(self) -> dict[str, float] | None:
        """The figures since the last validation, or None if the model has stopped being finite."""
        figures = _named("train", self._tally.means())
        if len(self.data.val):
            figures |= _named("val", self.learner.evaluate(self.data.val).metrics)
        if not (self.learner.is_finite() and all(map(math.isfinite, figures.values()))):
            return None
        self._tally = Tally(self.learner.terms)
        improved = self.monitor.improved_by(figures)
        for first_step, schedule in self.listeners:
            if self.step > first_step:
                schedule.observe(figures[self.monitor.metric])
        self._snapshots["last"] = self._snapshot()
        if improved:
            self._snapshots["best"] = self._snapshots["last"]
        return {"epoch": self.step / self.batches.per_epoch, **figures}

    def _snapshot(self) -> Checkpoint:
        state = {
            "step": self.step,
            "totals": list(self._tally.totals),
            "counts": list(self._tally.counts),
            "monitor": self.monitor.state_dict(),
            "schedules": [schedule.state_dict() for _, schedule in self.listeners],
        }
        if self.learner.search:
            state["line_search"] = self.learner.search.factor
        return Checkpoint(self.learner.arrays(), state)

    def _write(self, sink: Sink) -> None:
        """The best goes first, so that no last checkpoint refers to one that is not on disk."""
        for name, checkpoint in sorted(self._snapshots.items()):
            if self._written.get(name) is not checkpoint:
                sink.save(name, checkpoint)
                self._written[name] = checkpoint

    def _conclude(self, healthy: bool) -> Outcome:
        best, metrics, details, text = self._snapshots.get("best"), dict(self.monitor.best), {}, ""
        task = self.data.task
        name, split = ("test", self.data.test) if len(self.data.test) else ("val", self.data.val)
        if best:
            weights = best.section("averaged") or best.section("weights")
            with self.learner.holding(weights, best.section("statistics")):
                scored = self.learner.evaluate_as_it_is(split) if len(split) else None
                if isinstance(task, NextToken):
                    text = samples(self.learner.model, task, split or self.data.train)
            metrics |= _named(name, scored.metrics) if scored else {}
            if scored and all(map(math.isfinite, scored.metrics.values())):
                details = {"split": name, **task.details(scored.predictions, split.targets)}
        return Outcome(
            "finished" if healthy else "diverged",
            self.step,
            best.step if best else None,
            self._snapshots["last"].weights_sha256,
            metrics,
            details,
            text,
        )


def _named(split: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{split}/{name}": value for name, value in metrics.items()}
