"""What learns, as opposed to the loop that drives it: a model, its loss and its update rule."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from toolkit.backend import Array, Backend, namespace, to_host, trees
from toolkit.backend.arrays import waiting
from toolkit.data.dataset import Split
from toolkit.data.feeding import resident
from toolkit.nn.module import Weights
from toolkit.scoring.scorer import Scorer
from toolkit.storage.checkpoint import Checkpoint
from toolkit.train.evaluation import Evaluation, evaluate
from toolkit.train.step import BatchLoss, GradientStep
from toolkit.train.update_rules import Closure, UpdateRule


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
        """Whether `update` leaves its work to a device, and only `read` tells how it went."""

    def update(self, inputs: Array, targets: Array, step: int) -> BatchLoss | None:
        """Learn from one batch. None means that training has diverged."""
        closure = partial(self.gradient.again, inputs, targets, step)
        if self.runs_ahead:
            with waiting(False):
                return self._queue_update(self.gradient(inputs, targets, step), closure, step)
        loss = self.gradient(inputs, targets, step)
        if is_finite := math.isfinite(loss.value):
            self.gradient.keep_statistics()
        elif not self.skips_non_finite:
            return None
        self.rule.step(loss.value, closure)
        return loss if is_finite or self.is_finite() else None

    def _queue_update(self, loss: BatchLoss, closure: Closure, step: int) -> BatchLoss:
        """`update` for a GPU, on which the device itself decides whether training has diverged."""
        xp, halted = self.backend.xp, self.rule.optimizer.halted
        spoilt = diverged = ~xp.isfinite(loss.value)
        if self.skips_non_finite:
            self.rule.step(loss.value, closure)
            diverged = spoilt & ~xp.isfinite(self.weights.params.flat).all()
        halted[...] = xp.where(diverged & (halted == 0), step + 1, halted)
        if not self.skips_non_finite:
            self.rule.step(loss.value, closure)
        if self.weights.statistics.views:
            self.gradient.keep_statistics(unless=spoilt | (halted != 0))
        return loss

    def read(self, losses: list[BatchLoss | None], first_step: int) -> list[BatchLoss | None]:
        """What `update` gave from `first_step` on, in Python's numbers, as far as a divergence."""
        if not (self.runs_ahead and losses):
            return losses
        xp, halted = self.backend.xp, self.rule.optimizer.halted.astype(float)
        rows = [[each.value, *each.totals, *each.counts] for each in losses if each]
        unread = [halted, *(x for row in rows for x in row if namespace(x) is xp)]
        values, terms = iter(to_host(xp.stack(unread)).tolist()), len(self.terms)
        last = int(next(values))
        rows = [[next(values) if namespace(x) is xp else x for x in row] for row in rows]
        read = [BatchLoss(row[0], row[1 : 1 + terms], row[1 + terms :]) for row in rows]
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
        size, backend, scorer = (
            self.eval_batch_size,
            self.backend,
            self.scorer.calibrated(calibration),
        )
        with self.holding(self.rule.averaged() if averaged else {}):
            return evaluate(self.model, self.terms, scorer, split, size, backend, ranks, held)

    @contextmanager
    def holding(
        self, params: Mapping[str, Array], statistics: Mapping[str, Array] | None = None
    ) -> Iterator[None]:
        """Put other values into the model for a while. Empty mappings change nothing."""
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
