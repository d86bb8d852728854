"""Training steps on the CPU as programs: recorded once, and then replayed many at a time.

A program gathers its batch, runs the model, the loss and the backward pass, and updates. It stops
at a loss that is not finite, before it has changed anything, and leaves that step to Python.
"""

import math
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from toolkit.autodiff import Tape, Tensor
from toolkit.backend import Array
from toolkit.backend.cpu.replay import NativeLoop
from toolkit.backend.elementwise import take_rows
from toolkit.backend.recording import OutdatedError, Recording, computed, in_python
from toolkit.data.batches import Batches
from toolkit.losses.native import native_loss
from toolkit.losses.objective import WeightPenalty
from toolkit.nn.mode import TrainingPass
from toolkit.train.batch_loss import BatchLoss, LossSum, loss_in
from toolkit.train.programs.static_models import ProgramStore
from toolkit.train.update_rules import UpdateRule

if TYPE_CHECKING:
    from toolkit.train.learner import Learner


@dataclass
class _Program:
    """The step for batches of one shape, and the arrays in which a replay leaves its values.

    `steps` replays all of it, and `gradient` only the part up to the end of the backward pass.
    """

    inputs: Array
    targets: Array
    results: Array
    outputs: Any = None
    seeds: Any = None
    gradient: Any = None
    steps: Any = None
    is_loss_native: bool = False
    is_checked: bool = False


class RecordedSteps:
    """A learner's updates, with a program for each shape of batch. Results equal the eager ones."""

    def __init__(self, learner: "Learner", store: ProgramStore) -> None:
        self._learner, self._store = learner, store

    def update(self, batches: Batches, step: int, most: int) -> Sequence[BatchLoss | None]:
        """Make from 1 to `most` updates. None is the last, if training has diverged."""
        if batches.gathered_from is None:
            batch, most = batches.at(step), 1
            key: Any = "step", *((x.shape, x.dtype) for x in batch)
        else:
            batch, most = None, min(most, batches.alike_from(step))
            key = "step", len(batches.rows(step))
        programs, losses = self._store.programs, None
        if key not in programs:
            losses = self._record(key, batches, batch, step)
        elif program := programs[key]:
            if batch:
                program.inputs[...], program.targets[...] = batch
            try:
                losses = (
                    self._replay(program, step, most)
                    if program.is_checked
                    else self._check(program, step)
                )
            except OutdatedError:
                programs[key] = None
        return losses or [self._learner.update_now(*batch or batches.at(step), step)]

    def _replay(self, program: _Program, step: int, most: int) -> list[BatchLoss | None]:
        """Make some updates. It makes none if the first must be made eagerly."""
        program.results[0] = 0
        rows, has_stopped = program.steps.run(step, most)
        return [*map(loss_in, rows.tolist())] or (
            self._after_stop(program, step) if has_stopped else []
        )

    def _after_stop(self, program: _Program, step: int) -> list[BatchLoss | None]:
        """Finish a step that stopped at a non-finite Python loss, without calling that again."""
        if program.is_loss_native or math.isfinite(program.results[0]):
            return []
        return [self._finish_update(program, step)]

    def _finish_update(self, program: _Program, step: int) -> BatchLoss | None:
        """Make the update from the gradient that is in its buffers."""
        loss = loss_in(program.results.tolist())
        return self._learner.finish_update(loss, program.inputs, program.targets, step)

    def _record(self, key: Any, batches: Batches, batch: Any, step: int) -> list[BatchLoss | None]:
        """Make one update, and keep it as a program if a replay would miss none of its work.

        It makes none if the batch or the user's code needs the eager step.
        """
        recording = self._store.start(key, step)
        results = np.zeros(1 + 2 * len(self._learner.terms))
        with recording.active():
            if split := batches.gathered_from:
                rows = recording.of_step(batches.rows, np.int64)
                given = [take_rows(x, rows) for x in (split.inputs, split.targets)]
            else:
                given = [recording.know(np.array(x, order="C")) for x in batch]
            program, has_gradient = _Program(given[0], given[1], results), False
            with suppress(Exception):  # An op may write to its operand. A real error comes again.
                has_gradient = self._add_gradient(program, recording)
        recording.is_complete &= has_gradient and math.isfinite(results[0])
        if not self._store.may_keep(recording):
            return [self._finish_update(program, step)] if has_gradient else []
        program.gradient = NativeLoop(recording, results)
        with recording.active():
            self._add_update(program, recording)
        if self._store.may_keep(recording):
            program.steps, self._store.programs[key] = NativeLoop(recording, results), program
        return [loss_in(results.tolist())]

    def _add_gradient(self, program: _Program, recording: Recording) -> bool:
        """Record the forward pass, the loss and the backward pass. Says whether it got that far."""
        gradient, results = self._learner.gradient, program.results
        with Tape() as tape, TrainingPass(gradient.seed, recording.step) as mode:
            program.outputs = outputs = self._store.outputs_of(program.inputs)
        if not isinstance(outputs, Tensor):
            return False
        if (native := native_loss(gradient.terms, outputs.data, program.targets, results)) is None:
            program.seeds = self._add_loss_in_python(program, mode, recording)
        elif math.isfinite(results[0]):
            recording.stop_unless_finite(results)
            program.seeds, program.is_loss_native = {outputs: native}, True
        else:
            return False
        tape.backward(program.seeds, gradient.buffers)
        gradient.measured(len(program.inputs), mode.observed)
        recording.check([x for _, x, _ in mode.observed])
        recording.stop_unless_finite(results)
        return True

    def _add_loss_in_python(
        self, program: _Program, mode: TrainingPass, recording: Recording
    ) -> dict[Tensor, Array]:
        """Record a call of the general loss, and give its gradients by tensor."""
        gradient, outputs, targets = self._learner.gradient, program.outputs, program.targets
        penalties = (term for term in gradient.terms if isinstance(term, WeightPenalty))
        weights = {x: None for term in penalties for x in term.parameters if x in gradient.buffers}

        def differentiate() -> list[Array]:
            total, found = LossSum(gradient.terms, targets, gradient.grads.flat), list[Array]()
            buffers = {x: np.empty(x.shape, x.dtype) for x in (outputs, *weights)}
            with Tape() as tape, mode.again_at(recording.step):
                # This op notes the outputs' gradient, in whatever precision the loss gives it.
                own = tape.record(
                    np.copy, [outputs], {}, np.copy(outputs.data), partial(_noted, found)
                )
                starts = gradient.add_terms(own, targets, len(targets), total)
            tape.backward(starts, buffers)
            loss = total.result()
            program.results[:] = loss.value, *loss.totals, *loss.counts
            return [found[0] if found else buffers[outputs], *(buffers[x] for x in weights)]

        return dict(zip([outputs, *weights], computed(differentiate), strict=True))

    def _add_update(self, program: _Program, recording: Recording) -> None:
        rule, gradient = self._learner.rule, self._learner.gradient

        def closure(backward: bool = True) -> BatchLoss:
            return gradient.again(program.inputs, program.targets, recording.step, backward)

        gradient.keep_statistics()
        if type(rule).step is UpdateRule.step and rule.optimizer.program:
            rule.step(program.results[0, ...], closure)
        else:
            in_python(lambda: rule.step(float(program.results[0]), closure))

    def _check(self, program: _Program, step: int) -> list[BatchLoss | None]:
        """Make one update from a replayed gradient, if the model's own code gives the same."""
        gradient, program.results[0] = self._learner.gradient, 0
        if program.gradient.run(step)[1]:
            return self._after_stop(program, step)
        replayed = zlib.crc32(gradient.grads.flat)
        with Tape() as tape, TrainingPass(gradient.seed, step) as mode:
            outputs = gradient.model(program.inputs.copy())
        seeds = {outputs if x is program.outputs else x: seed for x, seed in program.seeds.items()}
        if is_same := np.array_equal(outputs.data, program.outputs.data, equal_nan=True):
            tape.backward(seeds, gradient.buffers)
        if not (is_same and replayed == zlib.crc32(gradient.grads.flat)):
            self._store.give_up()
            return []
        program.is_checked = True
        gradient.measured(len(program.inputs), mode.observed)
        return [self._finish_update(program, step)]


def _noted(found: list[Array], dy: Array) -> tuple[()]:
    found.append(dy)
    return ()
