"""Which validation was the best, and when to stop waiting for a better one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolkit.data.tasks import Direction


def reaches(value: float | None, target: float, direction: str) -> bool:
    """Whether a metric has a value, and that is as good as the target."""
    return value is not None and (value <= target if direction == "min" else value >= target)


@dataclass
class Monitor:
    """The tracker of the monitored metric, for the best checkpoint, early stopping and pruning.

    It ranks by `metric`, and ties go to the lower loss. `patience` counts validations.
    `thresholds` has the pruning threshold of each validation, or None.
    Training is done once the best is as good as `target`.
    """

    metric: str
    direction: Direction
    patience: int | None = None
    thresholds: Sequence[float | None] = ()
    target: float | None = None
    validations: int = 0
    best: dict[str, float] = field(default_factory=dict)
    stalled: int = 0

    def rank(self, metrics: Mapping[str, float]) -> tuple[float, float]:
        """The sort key of a validation. Lower is better."""
        # The user's own metric may be undefined for a while, which is as bad as can be.
        value = metrics.get(self.metric, math.inf if self.direction == "min" else -math.inf)
        loss = metrics.get("val/loss", metrics.get("train/loss", 0.0))
        return value if self.direction == "min" else -value, loss

    def improved_by(self, metrics: Mapping[str, float]) -> bool:
        """Take in a validation, and tell whether it is the new best."""
        self.validations += 1
        improved = not self.best or self.rank(metrics) < self.rank(self.best)
        self.best, self.stalled = (dict(metrics), 0) if improved else (self.best, self.stalled + 1)
        return improved

    @property
    def out_of_patience(self) -> bool:
        return self.patience is not None and self.stalled >= self.patience

    @property
    def has_reached_target(self) -> bool:
        return self.target is not None and self._is_as_good_as(self.target)

    @property
    def is_behind(self) -> bool:
        """Whether the run is to be pruned, since it has missed the latest threshold."""
        if not 0 < self.validations <= len(self.thresholds):
            return False
        bar = self.thresholds[self.validations - 1]
        return bar is not None and not self._is_as_good_as(bar)

    def _is_as_good_as(self, score: float) -> bool:
        return reaches(self.best.get(self.metric), score, self.direction)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "stalled": self.stalled, "validations": self.validations}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.best, self.stalled = dict(state["best"]), state["stalled"]
        self.validations = state["validations"]
