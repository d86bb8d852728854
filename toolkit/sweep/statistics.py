"""The intervals of a mean and of a share of wins."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from toolkit.backend import Array
from toolkit.storage.sweep_records import Estimate


def mean_and_interval(values: Sequence[float], confidence: float = 0.95) -> Estimate:
    """The mean with Student's interval, which one value alone does not have."""
    mean = float(np.mean(values)) if len(values) else None
    if mean is None or len(values) < 2:
        return {"mean": mean, "low": None, "high": None}
    spread, count = float(np.std(values, ddof=1)), len(values)
    half_width = t_quantile(1 - confidence, count) * spread / math.sqrt(count)
    return {"mean": mean, "low": mean - half_width, "high": mean + half_width}


def t_quantile(alpha: float, count: int) -> float:
    """Student's two-sided critical value, for a mean of `count` values."""
    return float(scipy.special.stdtrit(count - 1, 1 - alpha / 2))


def share_of_wins(a: Array, b: Array, alpha: float) -> tuple[float, float, float]:
    """The share of paired runs that the first wins, with a tie as half, and Wilson's interval."""
    won, count = np.count_nonzero(a > b) + np.count_nonzero(a == b) / 2, len(a)
    z = float(scipy.special.ndtri(1 - alpha / 2))

    def end(wins: int, side: int) -> float:
        half_width = z * math.sqrt(z**2 / 4 + wins * (count - wins) / count)
        return min(max((wins + z**2 / 2 + side * half_width) / (count + z**2), 0.0), 1.0)

    return float(won / count), end(math.floor(won), -1), end(math.ceil(won), 1)
