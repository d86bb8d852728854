"""Training a stored run again, beside its record. Nothing is written."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from toolkit.build.inputs import RunInputs
from toolkit.build.parts import total_steps
from toolkit.build.spec import RunSpec
from toolkit.build.stored import data_changes, reopen
from toolkit.config.hydra_keys.rules import require_only
from toolkit.config.overrides import Override
from toolkit.errors import Stopped, UserError
from toolkit.runner.distributed import lead
from toolkit.runner.resume import changes_since
from toolkit.runner.run import Run
from toolkit.runner.signals import StopRequest, graceful_stop
from toolkit.storage import ENDED, Result
from toolkit.storage.journal import (
    NOT_METRICS,
    damaged_lines,
    finite,
    journal_lines,
    last_line,
    read_losses,
)
from toolkit.storage.stored_run import StoredRun
from toolkit.system.files import quoted, shown
from toolkit.train.loop import Trainer
from toolkit.train.observer import Observer

# A damaged record would hardly have this many plausible differences, so training itself differs.
_ENOUGH_DIFFERENCES = 8


@dataclass(frozen=True)
class Replay:
    """The outcome of a replay: the first `difference` and its `step`, or none up to that step.

    `changes` has what differs from the run's code, versions, machine or data. `damaged` names the
    file that has the difference, if the run itself was seen to repeat.
    """

    step: int
    difference: str
    changes: dict[str, str]
    damaged: str = ""


class _Comparison(Observer):
    """The observer that compares training with its record, and stops it once the two differ.

    The record has no checksum, so it goes on after one difference, which may prove to be damage.
    """

    def __init__(self, run: StoredRun, steps: int, observer: Observer) -> None:
        """Compare with `run`, as far as `steps` even if the record has been cut short."""
        folder = self._folder = run.folder
        self._observer, self._losses = observer, read_losses(folder.losses, observer.warned)
        if count := len(damaged_lines(folder.journal)):
            observer.warned(
                f"{shown(folder.journal)} has {count:,} damaged line(s), left out here."
            )
        self._lines = journal_lines(folder.journal)
        self._line = next(self._lines, None)
        self.end = max(steps, len(self._losses), last_line(folder.journal)[0])
        self._step, self._differences, self.stop = 0, 0, StopRequest()
        self.found: tuple[int, str, str] | None = None
        """The step of the first difference, its description, and the file that has it."""
        self.agrees_again = False
        """Whether a loss has been the same since the latest difference."""

    def compare(
        self, step: int, then: Mapping[str, object], now: Mapping[str, object], file: Path
    ) -> bool:
        """Note any difference between the record in `file` and now. True if there is none."""
        if not (found := _unequal(then, now)):
            return True
        name, was, is_now = found[0]
        self.found = self.found or (step, f"{name} was {was} and is {is_now}", shown(file))
        self._differences += _is_plausible(was, is_now)
        self.agrees_again = False
        return False

    def stepped(self, step: int, loss: float) -> None:
        self._step = step
        if step <= len(self._losses):
            then, now = (
                x if math.isfinite(x) else "not finite" for x in (self._losses[step - 1], loss)
            )
            file = self._folder.losses
            self.agrees_again = self.compare(step, {"the loss": then}, {"the loss": now}, file)

    def should_stop(self) -> bool:
        has_parted = self._differences >= _ENOUGH_DIFFERENCES
        return bool(has_parted or self.stop.number) or self._step >= self.end

    def logged(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._line and self._line["step"] <= step:
            now = finite(metrics) if self._line["step"] == step else {}
            self.compare(self._line["step"], self._line, now, self._folder.journal)
            self._line = next(self._lines, None)
        self._observer.logged(step, metrics)

    def progressed(self, step: int, loss: float) -> None:
        self._observer.progressed(step, loss)


def replay(stored: StoredRun, overrides: Sequence[Override], observer: Observer) -> Replay:
    """Train the run again, and compare each loss, each journal line and the result with its own."""
    require_only(overrides)
    spec, inputs = reopen(stored, [each for each in overrides if not each.is_hydras])
    result = stored.folder.current_result()
    comparison = _Comparison(stored, result.steps if result.status in ENDED else 0, observer)
    if not comparison.end:
        command = f"toolkit resume {quoted(stored.folder.path)}"
        raise UserError(f"{shown(stored.folder.path)} has no step on record. Go on with: {command}")
    changes, spec = _changes(stored, spec, inputs), _without_clock(spec, inputs, result)
    # Callbacks would write into the run's folder.
    run = Run(replace(spec, hydra=replace(spec.hydra, callbacks={})), inputs, observer)
    run.announce()
    with graceful_stop(observer.aborted) as comparison.stop:
        again = lead(Trainer.fit, spec, inputs, run.trainer, comparison)
    if comparison.stop.number:
        raise Stopped(comparison.stop.number)
    if result.status in ENDED:
        file = stored.folder.path / "result.json"
        repeats = comparison.compare(again.steps, _compared(result), _compared(again), file)
    elif result.weights_sha256 and result.steps == again.steps:
        is_same = result.weights_sha256 == again.weights_sha256
        repeats = is_same and (comparison.agrees_again or not changes)
    else:
        repeats = comparison.agrees_again and not changes
    step, difference, name = comparison.found or (min(again.steps, comparison.end), "", "")
    return Replay(step, difference, changes, name if repeats else "")


def _without_clock(spec: RunSpec, inputs: RunInputs, result: Result) -> RunSpec:
    """The spec with the step at which `trainer.max_time` ended the run, in place of that time."""
    if spec.trainer.max_time is None:
        return spec
    settings = replace(spec.trainer, max_time=None)
    if result.status == "finished":
        planned = settings.earlier_steps or [total_steps(spec, inputs.data)]
        settings = replace(settings, epochs=None, steps=result.steps, earlier_steps=planned)
    return replace(spec, trainer=settings)


def _unequal(then: Mapping[str, object], now: Mapping[str, object]) -> list[tuple[str, Any, Any]]:
    """The name and both values of each metric that differs."""
    names = (name for name in {**then, **now} if name not in NOT_METRICS)
    pairs = ((name, then.get(name, "missing"), now.get(name, "missing")) for name in names)
    return [(name, was, is_now) for name, was, is_now in pairs if was != is_now]


def _is_plausible(was: object, is_now: object) -> bool:
    """Whether a recorded value could be real. A lost block holds zeros or wild numbers."""
    if isinstance(was, float) and isinstance(is_now, float):
        return 1e-6 * abs(is_now) < abs(was) < 1e6 * abs(is_now)
    return was != "not finite"


def _changes(stored: StoredRun, spec: RunSpec, inputs: RunInputs) -> dict[str, str]:
    """What has changed since the run started, and what had whenever it was resumed."""
    changes = changes_since(stored, spec)
    changes |= {"data": text} if (text := data_changes(stored, spec, inputs.data)) else {}
    for later in (stored.record.continues, *(stored.record.resumed or ())):
        if later and later.changes:
            changes[f"from step {later.step:,}"] = "; ".join(later.changes.values())
    return changes


def _compared(end: Result) -> dict[str, object]:
    facts = {"the status": end.status, "the number of steps": end.steps}
    return {**facts, "weights_sha256": end.weights_sha256, **finite(end.metrics)}
