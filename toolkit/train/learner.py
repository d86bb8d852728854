"""The learner: a model with its loss and its update rule, which the loop drives."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from toolkit.backend import Array, Backend, to_host, trees
from toolkit.backend.arrays import waiting
from toolkit.backend.cpu.processor import processor
from toolkit.backend.cuda.graph import being_captured
from toolkit.backend.cuda.ranges import raise_if_noted
from toolkit.data.batches import Batches
from toolkit.data.dataset import Split
from toolkit.data.feeding import resident
from toolkit.nn.module import Weights
from toolkit.scoring.scorer import Scorer
from toolkit.storage.checkpoint import Checkpoint
from toolkit.train.batch_loss import (
    BatchLoss,
    DeviceLossSum,
    PendingLoss,
    read_losses,
    scratch_row,
    unused_rows,
)
from toolkit.train.evaluation import Evaluation, evaluate
from toolkit.train.programs.graphed_step import GraphedSteps
from toolkit.train.programs.recorded_step import RecordedSteps
from toolkit.train.programs.static_models import ProgramStore, changing_layers
from toolkit.train.step import GradientStep
from toolkit.train.update_rules import UpdateRule

Unread: TypeAlias = BatchLoss | PendingLoss | None
"""The loss that an update returns, perhaps still on a GPU. `Learner.read` converts it."""


@dataclass
class Learner:
    """A model with its loss and its update rule. It learns from a batch, and scores a split."""

    weights: Weights
    scorer: Scorer
    gradient: GradientStep
    rule: UpdateRule
    backend: Backend
    eval_batch_size: int
    skips_non_finite: bool = False
    """Whether the chain itself deals with a batch whose loss is not finite."""
    _resident: dict[int, tuple[Split, Split | None]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.model, self.terms = self.gradient.model, self.gradient.terms
        is_alone = self.gradient.ranks.size == 1
        self.runs_ahead = self.backend.gpu is not None and not self.rule.reads_loss and is_alone
        """Whether `update` only queues its work on a GPU, so that only `read` gives the loss."""
        self.unused_rows = unused_rows(len(self.terms), self.backend.xp)
        self._graphs = GraphedSteps(self) if self.runs_ahead and self.backend.graph else None
        on_cpu = self.backend.fused and self.backend.gpu is None and processor().vector_bytes
        is_static = on_cpu and not changing_layers(self.model)
        self.programs = ProgramStore(self.model, self.weights) if is_static else None
        """The recorded steps and validation passes, if the CPU can replay this model."""

    def advance(self, batches: Batches, step: int, most: int = 1) -> Sequence[Unread]:
        """Make the updates from `step` on: at least one, and if they are replayed, up to `most`."""
        if (store := self.programs) and not store.is_off and self.gradient.is_one_pass:
            return RecordedSteps(self, store).update(batches, step, most)
        return [self.update(*batches.at(step), step)]

    def forget_recordings(self) -> None:
        """Record the next steps anew, on the CPU or as graphs, since the model may be changed."""
        for recordings in (self.programs, self._graphs):
            if recordings:
                recordings.forget()

    def update(self, inputs: Array, targets: Array, step: int) -> Unread:
        """Learn from one batch. None means that training has diverged."""
        if self.runs_ahead:
            with waiting(False):
                queue = self._graphs.update if self._graphs else self.queue_update
                return queue(inputs, targets, step)
        return self.update_now(inputs, targets, step)

    def update_now(self, inputs: Array, targets: Array, step: int) -> BatchLoss | None:
        """Do `update` synchronously, for a backend that does not run ahead."""
        return self.finish_update(self.gradient(inputs, targets, step), inputs, targets, step)

    def finish_update(
        self, loss: BatchLoss, inputs: Array, targets: Array, step: int
    ) -> BatchLoss | None:
        """Finish `update` once the gradient is in its buffers. None means divergence."""
        if is_finite := math.isfinite(loss.value):
            self.gradient.keep_statistics()
        elif not self.skips_non_finite:
            return None
        self.rule.step(loss.value, partial(self.gradient.again, inputs, targets, step))
        return loss if is_finite or self.is_finite() else None

    def queue_update(self, inputs: Array, targets: Array, step: int) -> PendingLoss:
        """`update` for a GPU, on which the device itself decides whether training has diverged."""
        loss = next(self.unused_rows)
        self.queue_gradient(inputs, targets, step, loss)
        self.queue_optimizer(inputs, targets, step, loss)
        return loss

    def queue_gradient(
        self, inputs: Array, targets: Array, step: int, loss: PendingLoss, kept: Array = None
    ) -> None:
        """The first half of `queue_update`: the loss, the gradient and the running statistics."""
        halted, like = self.rule.optimizer.halted, self.gradient.grads.flat
        halting = None if self.skips_non_finite else halted
        total = DeviceLossSum(self.terms, targets, like, loss, halting, step, kept)
        self.gradient.add_to(total, inputs, targets, step)
        if self.weights.statistics.views:
            is_spoilt = self.skips_non_finite and ~self.backend.xp.isfinite(loss.value)
            self.gradient.keep_statistics(halted | is_spoilt if self.skips_non_finite else halted)

    def queue_optimizer(self, inputs: Array, targets: Array, step: int, loss: PendingLoss) -> None:
        """The second half of `queue_update`."""
        xp, halted = self.backend.xp, self.rule.optimizer.halted

        def closure(backward: bool = True) -> Any:
            row = scratch_row(len(self.terms), xp)
            total = DeviceLossSum(self.terms, targets, self.gradient.grads.flat, row)
            self.gradient.add_to(total, inputs, targets, step, backward)
            return total.result()

        self.rule.step(loss.value, closure)
        if self.skips_non_finite:
            diverged = ~xp.isfinite(loss.value) & ~xp.isfinite(self.weights.params.flat).all()
            number = graph.of_step(int, np.int64) if (graph := being_captured()) else step
            halted[...] = xp.where(diverged & (halted == 0), number + 1, halted)

    def save_step(self) -> dict[str, Any]:
        """Copy all that a queued update changes to the host. This waits for the device."""
        with waiting(True):
            return {k: to_host(x) for k, x in self._changed().items()} | self.rule.state_dict()

    def restore_step(self, saved: Mapping[str, Any]) -> None:
        """Undo the updates since a `save_step`."""
        for name, array in self._changed().items():
            array[...] = self.backend.xp.asarray(saved[name])
        self.rule.load_state_dict(saved)

    def _changed(self) -> dict[str, Array]:
        flats = {"params": self.weights.params.flat, "statistics": self.weights.statistics.flat}
        return flats | {"halted": self.rule.optimizer.halted}

    def read(self, losses: list[Any], first_step: int) -> list[BatchLoss | None]:
        """Bring the losses from `first_step` on to the host. A final None marks a divergence."""
        if not (self.runs_ahead and losses):
            return losses
        raise_if_noted(self.backend.out_of_range)
        read, last = read_losses(losses), int(self.rule.optimizer.halted)
        return [*read[: last - 1 - first_step], None] if last else [*read]

    def is_finite(self) -> bool:
        return bool(self.backend.xp.isfinite(self.weights.params.flat).all())

    def evaluate(
        self, split: Split, averaged: bool = True, calibration: Mapping[str, Any] | None = None
    ) -> Evaluation:
        """Score a split: with the rule's averaged weights, if it has any and they are wanted.

        Without a stored `calibration`, a run that calibrates does so on this split.
        """
        if self.backend.gpu is not None and id(split) not in self._resident:
            self._resident[id(split)] = split, resident(split, self.backend)
        held, ranks = self._resident.get(id(split), (split, None))[1], self.gradient.ranks
        size = self.eval_batch_size
        backend = self.backend
        scorer = self.scorer.calibrated(calibration)
        with self.holding(self.rule.averaged() if averaged else {}):
            return evaluate(
                self.model, self.terms, scorer, split, size, backend, ranks, held, self.programs
            )

    @contextmanager
    def holding(
        self, params: Mapping[str, Array], statistics: Mapping[str, Array] | None = None
    ) -> Iterator[None]:
        """Swap other values into the model inside a block. Empty mappings change nothing."""
        pairs = ((self.weights.params, params), (self.weights.statistics, statistics))
        kept = [(buffer, buffer.flat.copy(), values) for buffer, values in pairs if values]
        try:
            for buffer, _, values in kept:
                buffer.assign(values)
            yield
        finally:
            for buffer, before, _ in kept:
                buffer.flat[...] = before

    def state_dict(self) -> dict[str, Any]:
        """Everything that training has changed, by checkpoint name. Its arrays may be views."""
        sections = {
            "weights": self.weights.params.views,
            "statistics": self.weights.statistics.views,
            "averaged": self.rule.averaged(),
        }
        arrays = {name: to_host(x) for name, x in trees.flatten(sections, "/").items()}
        return arrays | self.rule.state_dict()

    def restore(self, checkpoint: Checkpoint) -> None:
        self.weights.restore(checkpoint.section("weights"), checkpoint.section("statistics"))
        self.rule.load_state_dict(checkpoint.arrays | checkpoint.state)
