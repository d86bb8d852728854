"""Heads: how a model's outputs become predictions in the user's own labels and units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from toolkit.backend import Array
from toolkit.data.array_tasks import ArrayTask, TokenLabels
from toolkit.data.sequence_tasks import Transcription, collapse
from toolkit.data.tasks import Classification, Regression, Task, exponential
from toolkit.losses.forms import Scores
from toolkit.losses.links import Outputs, link_offsets
from toolkit.scoring import calibration
from toolkit.scoring.calibration import NORMAL_LEVELS, NORMAL_PLACES, Calibration

PREDICTION = "prediction"
SMALLEST_SHARE = 1e-7
_EVEN_COSTS = ((0, 1), (1, 0))


@dataclass(frozen=True)
class Head:
    """Turns a model's outputs, on the host, into predictions. This base class is for sequences."""

    task: Task
    calibration: Calibration | None = field(default=None, kw_only=True)

    def describe_decision(self) -> str | None:
        """Say how costs choose the predicted class, if there are any."""
        return None

    @property
    def width(self) -> int:
        """The size of the last axis of the model's outputs."""
        return self.task.outputs

    def predict(self, outputs: Array) -> Array:
        """The predictions in the form that `Task.score` takes."""
        return self.task.predict(outputs)

    def column_types(self) -> dict[str, str]:
        """The name of each column of predictions, with the NumPy kind of its values."""
        return {PREDICTION: "U"}

    def columns(self, outputs: Array) -> dict[str, Array]:
        """The columns of predictions, with one row for each example."""
        return dict(zip(self.column_types(), self._values(outputs), strict=True))

    def fit(self, outputs: Array, targets: Array) -> Calibration | None:
        """Fit a calibration on validation rows. None if this kind of head cannot be calibrated."""
        return None

    def calibrated(self, stored: Mapping[str, Any] | None) -> Self:
        """The head with the calibration of a checkpoint, if that has one."""
        return replace(self, calibration=Calibration(**stored)) if stored else self

    def _values(self, outputs: Array) -> list[Array]:
        task = self.task
        assert isinstance(task, Transcription)
        return [np.array([task.decode(collapse(path)) for path in task.predict(outputs)], str)]


@dataclass(frozen=True)
class ClassHead(Head):
    """Turns outputs [N, classes] into probabilities and a predicted class.

    `scores` says what the loss takes the outputs for, such as logits.
    The prediction is the likeliest class, or with `costs` [true, predicted] the cheapest one.
    """

    task: Classification
    scores: Scores = "logits"
    costs: Sequence[Sequence[float]] | None = None

    @property
    def threshold(self) -> float | None:
        """With two classes, the probability of the second above which it is predicted."""
        if len(self.task.classes) != 2:
            return None
        (true_negative, false_positive), (false_negative, true_positive) = self.costs or _EVEN_COSTS
        alarm, miss = false_positive - true_negative, false_negative - true_positive
        return alarm / (alarm + miss) if alarm + miss > 0 else None

    def describe_decision(self) -> str | None:
        if self.costs is None:
            return None
        if (threshold := self.threshold) is None:
            return "the class with the lowest expected cost, by trainer.costs"
        return (
            f"{self.task.classes[1]} if its probability is above {threshold:.4g}, by trainer.costs"
        )

    def probabilities(self, outputs: Array) -> Array:
        """Probabilities that sum to 1 in each row."""
        logs = self._logs(outputs)
        if self.calibration:
            logs = logs * self.calibration.scale + np.array(self.calibration.shift)
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def decisions(self, outputs: Array) -> Array:
        """The index of each example's predicted class."""
        if self.costs is not None:
            return (self.probabilities(outputs) @ np.array(self.costs)).argmin(axis=1)
        return (self.probabilities(outputs) if self.calibration else outputs).argmax(axis=1)

    def predict(self, outputs: Array) -> Array:
        predictions = self.task.predict(outputs)
        if self.calibration or self.costs is not None:
            predictions[:, 0] = self.decisions(outputs)
        return predictions

    def column_types(self) -> dict[str, str]:
        shares = {f"probability_{name}": "f" for name in self.task.classes}
        return {PREDICTION: self.task.labels.dtype.kind, **shares}

    def fit(self, outputs: Array, targets: Array) -> Calibration:
        return calibration.for_classes(self._logs(outputs), targets)

    def _values(self, outputs: Array) -> list[Array]:
        return [self.task.labels[self.decisions(outputs)], *self.probabilities(outputs).T]

    def _logs(self, outputs: Array) -> Array:
        """The outputs as logits, whose softmax is the probabilities before calibration."""
        logs = outputs.astype(np.float64)
        if self.scores == "log_odds":
            return -np.logaddexp(0, -logs)
        return np.log(np.maximum(logs, SMALLEST_SHARE)) if self.scores == "shares" else logs


@dataclass(frozen=True)
class NumberHead(Head):
    """Turns a regression's outputs into numbers [N, targets], and into quantiles if it has any.

    `outputs` says how many the loss needs for each target, and which link they have.
    """

    task: Regression
    outputs: Outputs = field(default_factory=Outputs)

    @property
    def width(self) -> int:
        return self.outputs.count * self.task.outputs

    @property
    def levels(self) -> tuple[float, ...]:
        """The levels of the predicted quantiles. There are none for a point prediction."""
        return NORMAL_LEVELS if self.outputs.normal else self.outputs.quantiles

    @property
    def median_weights(self) -> Array:
        """The mix of the quantiles that is the prediction: the median, or the nearest to it."""
        return np.array([np.interp(0.5, self.levels, each) for each in np.eye(len(self.levels))])

    @property
    def has_std(self) -> bool:
        """Whether a standard deviation is predicted in the target's own units."""
        return self.outputs.normal and not self.task.transform

    @property
    def suffixes(self) -> list[str]:
        """The ending of the name of each column that is predicted for a target."""
        if not self.levels:
            return ["", *(f"_output{k}" for k in range(1, self.outputs.count))]
        return ["", *(f"_q{level:.10g}" for level in self.levels), *["_std"] * self.has_std]

    def predict(self, outputs: Array) -> Array:
        if self.levels:
            return self.task.predict(self.median_weights @ self._scaled_quantiles(outputs))
        first, link = outputs[:, : self.task.outputs], self.outputs.link
        if link == "identity":
            return self.task.predict(first)
        odds = exponential(first.astype(np.float64) + link_offsets(link, self.task.mean))
        return odds if link == "log" else odds / (1 + odds)

    def quantiles(self, outputs: Array) -> Array:
        """The quantiles at the `levels`, [N, levels, T]. They never cross."""
        return self.task.predict(self._scaled_quantiles(outputs))

    def column_types(self) -> dict[str, str]:
        names = self.task.columns
        points = [f"{PREDICTION}_{name}" for name in names] if names[1:] else [PREDICTION]
        return {f"{point}{suffix}": "f" for suffix in self.suffixes for point in points}

    def fit(self, outputs: Array, targets: Array) -> Calibration:
        plain = replace(self, calibration=None)
        if self.outputs.normal:
            return calibration.for_normal(self._blocks(outputs)[:, 0], plain._std(outputs), targets)
        return calibration.for_quantiles(plain._scaled_quantiles(outputs), targets, self.levels)

    def _values(self, outputs: Array) -> list[Array]:
        more = self.quantiles(outputs) if self.levels else self._blocks(outputs)[:, 1:]
        stds = (self._std(outputs) * self.task.scale).T if self.has_std else ()
        return [*self.predict(outputs).T, *more.reshape(len(outputs), -1).T, *stds]

    def _blocks(self, outputs: Array) -> Array:
        return outputs.astype(np.float64).reshape(len(outputs), -1, self.task.outputs)

    def _std(self, outputs: Array) -> Array:
        factor = self.calibration.scale if self.calibration else 1
        return factor * exponential(self._blocks(outputs)[:, 1] / 2)

    def _scaled_quantiles(self, outputs: Array) -> Array:
        blocks = self._blocks(outputs)
        if self.outputs.normal:
            return blocks[:, :1] + np.array(NORMAL_PLACES)[:, None] * self._std(outputs)[:, None]
        blocks.sort(axis=1)
        if self.calibration:
            blocks = np.sort(blocks + np.reshape(self.calibration.shift, blocks.shape[1:]), axis=1)
        return blocks


@dataclass(frozen=True)
class ArrayHead(Head):
    """Predicts an array for each example. Its elements are the columns, numbered from 0."""

    task: ArrayTask

    def column_types(self) -> dict[str, str]:
        kind = "i" if isinstance(self.task, TokenLabels) else "f"
        return {f"{PREDICTION}_{k}": kind for k in range(math.prod(self.task.shape))}

    def _values(self, outputs: Array) -> list[Array]:
        values = self.predict(outputs).reshape(len(outputs), -1)
        return [*(values if values.dtype.kind == "i" else values.astype(np.float64)).T]


def baseline_head(head: Head) -> Head:
    """The head for the outputs of a baseline that is compared with a run with this head."""
    if isinstance(head, NumberHead):
        return NumberHead(head.task, Outputs(len(head.levels) or 1, quantiles=head.levels))
    return replace(head, scores="logits", calibration=None) if isinstance(head, ClassHead) else head


def head_for(
    task: Task, scores: Scores, outputs: Outputs, costs: Sequence[Sequence[float]] | None = None
) -> Head:
    """The head of a task, without calibration. Each kind takes the arguments that it needs."""
    if isinstance(task, Classification):
        return ClassHead(task, scores, costs)
    if isinstance(task, ArrayTask):
        return ArrayHead(task)
    return NumberHead(task, outputs) if isinstance(task, Regression) else Head(task)
