"""The learning-rate range test (Smith 2017): train while the rate grows, until the loss climbs."""

import math
from collections.abc import Sequence
from pathlib import Path

from toolkit.storage.records import Result
from toolkit.train.loop import Trainer
from toolkit.train.observer import Observer

_SMOOTHING = 0.9
# The smoothed loss starts as that of one batch, which may be low by chance.
_SETTLING_STEPS = 5


def range_test(trainer: Trainer, observer: Observer) -> Result:
    """Run the test on a trainer whose schedule raises the rate. Nothing is validated or saved."""
    learner, average = trainer.learner, 0.0
    rates: list[float] = []
    losses: list[float] = []
    smoothed: list[float] = []
    diverged = False
    with learner.backend.active():
        while trainer.step < trainer.intervals.steps and not diverged:
            queued = learner.update(*trainer.batches.at(trainer.step), trainer.step)
            [loss] = learner.read([queued], trainer.step)
            trainer.step += 1
            if loss is None or not math.isfinite(loss.value):
                diverged = True
                break
            if not learner.gradient.ranks.all(not observer.should_stop()):
                return Result(Path(), "interrupted", trainer.step)
            if not (rate := learner.rule.optimizer.metrics()["lr"]):
                continue  # multi_steps has not made its first update.
            average = _SMOOTHING * average + (1 - _SMOOTHING) * loss.value
            rates.append(rate)
            losses.append(loss.value)
            smoothed.append(average / (1 - _SMOOTHING ** len(losses)))
            line = {"train/batch_loss": loss.value, "train/smoothed_loss": smoothed[-1], "lr": rate}
            observer.logged(trainer.step, line)
            observer.progressed(trainer.step, loss.value)
            diverged = has_diverged(smoothed)
    suggestion = suggest_rate(rates, smoothed)
    metrics = {} if suggestion is None else {"suggested_lr": suggestion}
    metrics |= {"diverged_lr": rates[-1]} if diverged and rates else {}
    curve = {"rates": rates, "losses": losses, "smoothed": smoothed, "suggestion": suggestion}
    observer.evaluated({"split": "train", "range_test": curve} if rates else {}, "")
    return Result(Path(), "finished", trainer.step, metrics=metrics)


def has_diverged(smoothed: Sequence[float]) -> bool:
    """Whether the loss is above its lowest by twice the larger of that and its whole fall."""
    if len(smoothed) <= _SETTLING_STEPS:
        return False
    start, lowest = smoothed[_SETTLING_STEPS - 1], min(smoothed[_SETTLING_STEPS - 1 :])
    return smoothed[-1] > lowest + 2 * max(start - lowest, abs(lowest))


def suggest_rate(rates: Sequence[float], smoothed: Sequence[float]) -> float | None:
    """A tenth of the rate at the lowest loss, to two digits. None unless the loss fell by 5%."""
    if len(smoothed) <= _SETTLING_STEPS:
        return None
    lowest = min(range(_SETTLING_STEPS, len(smoothed)), key=smoothed.__getitem__)
    start = smoothed[_SETTLING_STEPS - 1]
    has_fallen = smoothed[lowest] < start - 0.05 * abs(start)
    return float(f"{rates[lowest] / 10:.2g}") if has_fallen else None
