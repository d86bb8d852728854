"""Scoring a model's outputs on a whole split: by its task's metrics, and by those asked for."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from toolkit.backend import Array, to_host
from toolkit.data.tasks import Direction
from toolkit.metrics import classification, probabilities
from toolkit.scoring.heads import ClassHead, Head, NumberHead

_CURVE_POINTS = 500
_PLOTTED_BINS = 10


@dataclass
class Predictions:
    """A split's `targets` and predictions, in each form that a metric may need.

    `values` are what `Task.score` takes. `outputs` are the model's, if anything needs them.
    """

    head: Any
    targets: Array
    values: Array
    outputs: Array = None

    def __getitem__(self, rows: Array) -> "Predictions":
        outputs = None if self.outputs is None else self.outputs[rows]
        return Predictions(self.head, self.targets[rows], self.values[rows], outputs)

    @functools.cached_property
    def chosen(self) -> Array:
        return self.values[:, 0].astype(np.int64)

    @functools.cached_property
    def probabilities(self) -> Array:
        return self.head.probabilities(self.outputs)

    @functools.cached_property
    def actual(self) -> Array:
        return self.head.task.actual(self.targets)

    @functools.cached_property
    def quantiles(self) -> Array:
        return self.head.quantiles(self.outputs) if self.head.levels else self.values[:, None]


class Metric(NamedTuple):
    """A function of `Predictions`, which gives None where it is undefined, and its direction."""

    direction: Direction
    function: Callable[..., float | None]
    is_custom: bool = False


@dataclass(frozen=True)
class Scorer:
    """Computes the metrics of a run's outputs. `extra` are those besides the task's own.

    If it `calibrates`, a head that has no calibration yet is fitted on the rows that it scores.
    With `keeps_outputs`, predictions have the outputs even if no metric needs them.
    """

    head: Head
    extra: Mapping[str, Metric] = field(default_factory=dict)
    calibrates: bool = False
    keeps_outputs: bool = False

    @property
    def directions(self) -> dict[str, Direction]:
        """The name of every metric, with the direction in which it is better."""
        return {**self.head.task.metrics, **{k: x.direction for k, x in self.extra.items()}}

    def calibrated(self, stored: Mapping[str, Any] | None) -> "Scorer":
        return replace(self, head=self.head.calibrated(stored)) if stored else self

    @functools.cached_property
    def _needs_outputs(self) -> bool:
        """Whether whole outputs must be kept. Of many classes or tokens, they take much memory."""
        head = self.head
        is_changed = self.calibrates or head.calibration or getattr(head, "costs", None)
        is_detailed = bool(self.extra or is_changed or self.keeps_outputs) or head.width == 2
        return isinstance(head, NumberHead) or (isinstance(head, ClassHead) and is_detailed)

    def reduce(self, outputs: Array) -> Array:
        """What `predictions` needs of one batch of outputs, on the host."""
        return to_host(outputs) if self._needs_outputs else self.head.task.predict(outputs)

    def predictions(self, reduced: Array, targets: Array) -> Predictions:
        """The predictions of a split, from all its batches after `reduce`."""
        head = self.head
        if not self._needs_outputs:
            return Predictions(head, targets, reduced)
        if self.calibrates and not head.calibration and np.isfinite(reduced).all():
            head = replace(head, calibration=head.fit(reduced, targets))
        return Predictions(head, targets, head.predict(reduced), reduced)

    def score(self, found: Predictions) -> dict[str, float]:
        """The metrics that are defined on these predictions."""
        scores = dict(self.head.task.score(found.values, found.targets))
        if self.extra and np.isfinite(found.values).all():
            more = {name: metric.function(found) for name, metric in self.extra.items()}
            scores |= {name: x for name, x in more.items() if x is not None and math.isfinite(x)}
        return {name: value for name, value in scores.items() if value is not None}

    def defined_on(self, targets: Array) -> set[str]:
        """The metrics that these targets allow. The user's own are taken to be among them."""
        names = self.head.task.defined_on(targets) | self.extra.keys()
        if built_in := {name: x for name, x in self.extra.items() if not x.is_custom}:
            outputs = np.zeros((len(targets), self.head.width), np.float32)
            found = Predictions(self.head, targets, self.head.predict(outputs), outputs)
            names -= {name for name, metric in built_in.items() if metric.function(found) is None}
        return names

    def details(self, found: Predictions) -> dict[str, Any]:
        """The data for the run's plots, as JSON."""
        details = self.head.task.details(found.values, found.targets)
        if isinstance(self.head, ClassHead) and self.head.width == 2 and np.ptp(found.targets):
            details["two_classes"] = _two_class_curves(found)
        return details


def _two_class_curves(found: Predictions) -> dict[str, Any]:
    """The ROC, precision-recall and calibration curves, and where the run's decision lies."""
    positive, margins = found.targets == 1, found.values[:, 1]
    hits, alarms = classification.ranked_hits(positive, margins)
    some = np.unique(np.linspace(0, len(hits) - 1, _CURVE_POINTS).round().astype(int))
    bins = probabilities.reliability(found.targets, found.probabilities, _PLOTTED_BINS)
    return {
        "classes": list(found.head.task.classes),
        "true_positives": hits[some].tolist(),
        "false_positives": alarms[some].tolist(),
        "decision": [int(found.chosen[positive].sum()), int(found.chosen[~positive].sum())],
        "auc": classification.auc(positive, margins),
        "average_precision": classification.average_precision(positive, margins),
        **dict(zip(("probability", "frequency", "count"), (x.tolist() for x in bins), strict=True)),
    }
