"""The metric-driven schedule, which lowers the rate when validation stalls."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

from toolkit.settings import Finite, Natural, NonNegative, Range, checked

Factor = Annotated[float, Range("a number above 0 and below 1", lambda x: 0 < x < 1)]


class Plateau:
    """A schedule that drops when the metric it observes stalls. `plateau` has the settings."""

    def __init__(
        self,
        value: float,
        mode: str,
        factor: float,
        patience: int,
        threshold: float,
        cooldown: int,
        min_value: float,
    ) -> None:
        self.mode, self.factor, self.patience = mode, factor, patience
        self.threshold, self.cooldown, self.min_value = threshold, cooldown, min_value
        self._value = value
        self._best: float | None = None
        self._stalled = self._cooling = 0

    def __call__(self, count: int) -> float:
        return self._value

    def observe(self, metric: float) -> None:
        """Take in the metric of one validation."""
        metric = float(metric)
        if math.isfinite(metric) and self._improves(metric):
            self._best, self._stalled = metric, 0
        else:
            self._stalled += 1
        if self._cooling:
            self._cooling, self._stalled = self._cooling - 1, 0
        if self._stalled > self.patience:
            self._value = min(self._value, max(self._value * self.factor, self.min_value))
            self._cooling, self._stalled = self.cooldown, 0

    def _improves(self, metric: float) -> bool:
        if self._best is None:
            return True
        gain = self._best - metric if self.mode == "min" else metric - self._best
        return gain > self.threshold * abs(self._best)

    def state_dict(self) -> dict[str, float | None]:
        """Give what a resumed run needs, as values that JSON can hold."""
        return {name: getattr(self, f"_{name}") for name in ("value", "best", "stalled", "cooling")}

    def load_state_dict(self, state: Mapping[str, float | None]) -> None:
        """Go on from a `state_dict`."""
        for name in self.state_dict():
            setattr(self, f"_{name}", state[name])


@checked
def plateau(
    init_value: Finite,
    mode: Literal["min", "max"] = "min",
    factor: Factor = 0.1,
    patience: Natural = 10,
    threshold: NonNegative = 1e-4,
    cooldown: Natural = 0,
    min_value: NonNegative = 0.0,
) -> Plateau:
    """Make a schedule that drops when a metric stops improving.

    Call its `observe(metric)` after each validation. This is PyTorch's ReduceLROnPlateau, except
    that the relative threshold also works for a negative metric.

    Args:
        init_value: The initial value.
        mode: "min" if a lower metric is better, and "max" if a higher one is.
        factor: The factor by which each drop multiplies the value.
        patience: It drops after more than this many validations in a row without improvement.
        threshold: An improvement counts if it exceeds this fraction of the best metric's magnitude.
        cooldown: The number of validations after a drop that are not counted.
        min_value: The lower bound of the value.
    """
    return Plateau(init_value, mode, factor, patience, threshold, cooldown, min_value)
