"""Training steps on the CPU as programs: recorded once, and then replayed many at a time.

A program gathers its batch, runs the model, the loss and the backward pass, and updates. It stops
at a loss that is not finite, before it has changed anything, and leaves that step to Python.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from toolkit.autodiff import Tape, Tensor
from toolkit.backend import Array
from toolkit.backend.cpu.replay import Replay
from toolkit.backend.elementwise import take_rows
from toolkit.backend.recording import Recording, in_python
from toolkit.data.batches import Batches
from toolkit.losses.native import native_loss
from toolkit.losses.objective import WeightPenalty
from toolkit.nn.mode import TrainingPass
from toolkit.train.batch_loss import BatchLoss, LossSum, loss_in
from toolkit.train.static_models import ProgramStore
from toolkit.train.update_rules import UpdateRule

if TYPE_CHECKING:
    from toolkit.train.learner import Learner


@dataclass
class _Program:
    """The step for batches of one shape, and the arrays in which a replay leaves its values.

    `gradient` replays it as far as the backward pass, until it has been checked. The whole of it is
    in `steps`.
    """

    inputs: Array
    targets: Array
    results: Array
    outputs: Array = None
    seeds: Any = None
    is_loss_native: bool = False
    gradient: Replay | None = None
    steps: Replay | None = None


class RecordedSteps:
    """A learner's updates, with a program for each shape of batch. The bits are the eager ones."""

    def __init__(self, learner: "Learner", store: ProgramStore) -> None:
        self._learner, self._store = learner, store

    def update(self, batches: Batches, step: int, most: int) -> Sequence[BatchLoss | None]:
        """Make from 1 to `most` updates. None is the last, if training has diverged."""
        if batches.gathered_from is None:
            batch, most = batches.at(step), 1
            kind: Any = tuple((x.shape, x.dtype) for x in batch)
        else:
            batch, kind, most = None, len(batches.rows(step)), min(most, batches.alike_from(step))
        programs = self._store.programs
        if ("step", kind) not in programs:
            return [self._record(("step", kind), batches, batch, step)]
        if (program := programs["step", kind]) is None:
            return [self._learner.update_now(*batch or batches.at(step), step)]
        if batch:
            program.inputs[...], program.targets[...] = batch
        if program.gradient:
            return [self._check(program, batches, step)]
        rows, has_stopped = program.steps.run(step, most)
        losses = [*map(loss_in, rows.tolist())]
        return (
            [*losses, self._take_over(program, batches, step + len(rows))]
            if has_stopped
            else losses
        )

    def _record(self, key: Any, batches: Batches, batch: Any, step: int) -> BatchLoss | None:
        """Make one update, and keep it as a program if a replay would miss none of its work."""
        learner, recording = self._learner, self._store.start(key, step)
        gradient, results = learner.gradient, np.zeros(1 + 2 * len(learner.terms))
        with recording.active():
            if split := batches.gathered_from:
                rows = recording.of_steps(lambda steps: [*map(batches.rows, steps)], np.int64)
                given = [take_rows(x, rows) for x in (split.inputs, split.targets)]
            else:
                given = [recording.know(np.array(x, order="C")) for x in batch]
            program = _Program(given[0], given[1], results)
            with Tape() as tape, TrainingPass(gradient.seed, step) as mode:
                outputs = self._store.outputs_of(program.inputs)
                is_seeded = isinstance(outputs, Tensor) and self._add_loss(
                    program, outputs, mode, recording
                )
            if is_seeded:
                tape.backward(program.seeds, gradient.buffers)
                gradient.measured(len(program.inputs), mode.observed)
                recording.check([x for _, x, _ in mode.observed])
                recording.stop_unless_finite(results)
        if not is_seeded:
            return learner.update_now(program.inputs, program.targets, step)
        if not (math.isfinite(results[0]) and self._store.may_keep(recording)):
            return learner.follow(loss_in(results.tolist()), program.inputs, program.targets, step)
        program.outputs, program.gradient = outputs, Replay(recording, results)
        with recording.active():
            self._add_update(program, recording)
        if self._store.may_keep(recording):
            program.steps, self._store.programs[key] = Replay(recording, results), program
        return loss_in(results.tolist())

    def _add_loss(
        self, program: _Program, outputs: Tensor, mode: TrainingPass, recording: Recording
    ) -> bool:
        """Record the loss, and set the program's seeds. False leaves a strange batch to Python."""
        gradient, results, targets = self._learner.gradient, program.results, program.targets
        if (native := native_loss(gradient.terms, outputs.data, targets, results)) is not None:
            recording.stop_unless_finite(results)
            program.seeds, program.is_loss_native = {outputs: native}, True
            return math.isfinite(results[0])
        penalties = (term for term in gradient.terms if isinstance(term, WeightPenalty))
        penalised = [x for term in penalties for x in term.parameters if x in gradient.buffers]
        program.seeds = seeds = {x: np.empty(x.shape, x.dtype) for x in (outputs, *penalised)}

        def add_up() -> None:
            total = LossSum(gradient.terms, targets, gradient.grads.flat)
            with Tape() as tape, mode.again_at(recording.step):
                starts = gradient.add_terms(outputs, targets, len(targets), total)
            tape.backward(starts, seeds)
            loss = total.result()
            results[:] = loss.value, *loss.totals, *loss.counts

        in_python(add_up)
        return True

    def _add_update(self, program: _Program, recording: Recording) -> None:
        rule, gradient = self._learner.rule, self._learner.gradient

        def closure(backward: bool = True) -> BatchLoss:
            return gradient.again(program.inputs, program.targets, recording.step, backward)

        gradient.keep_statistics()
        if type(rule).step is UpdateRule.step and rule.optimizer.program:
            rule.step(program.results[0, ...], closure)
        else:
            in_python(lambda: rule.step(float(program.results[0]), closure))

    def _check(self, program: _Program, batches: Batches, step: int) -> BatchLoss | None:
        """Make one update from a replayed gradient, if the model's own code gives the same.

        The loss is not called twice, since a user's may count its calls.
        """
        gradient, replay = self._learner.gradient, program.gradient
        assert replay
        program.results[0] = 0
        if replay.run(step)[1]:
            return self._take_over(program, batches, step)
        replayed = zlib.crc32(gradient.grads.flat)
        with Tape() as tape, TrainingPass(gradient.seed, step) as mode:
            outputs = gradient.model(program.inputs.copy())
        seeds = {outputs if x is program.outputs else x: seed for x, seed in program.seeds.items()}
        is_same = np.array_equal(outputs.data, program.outputs.data, equal_nan=True)
        if is_same:
            tape.backward(seeds, gradient.buffers)
        if not (is_same and replayed == zlib.crc32(gradient.grads.flat)):
            self._store.give_up()
            return self._learner.update_now(program.inputs, program.targets, step)
        program.gradient = None
        gradient.measured(len(program.inputs), mode.observed)
        return self._learner.follow(
            loss_in(program.results.tolist()), program.inputs, program.targets, step
        )

    def _take_over(self, program: _Program, batches: Batches, step: int) -> BatchLoss | None:
        """Make the update at which a replay has stopped."""
        batch = batches.at(step) if batches.gathered_from else (program.inputs, program.targets)
        if program.is_loss_native or math.isfinite(program.results[0]):
            return self._learner.update_now(*batch, step)
        loss, program.results[0] = loss_in(program.results.tolist()), 0
        return self._learner.follow(loss, *batch, step)
