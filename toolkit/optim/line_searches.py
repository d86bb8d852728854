"""Line searches, which find the length of a step on a fixed batch."""

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np

from toolkit.settings import Positive, checked

_MOST_TRIES = 30


@checked
def line_search(loss_at: Callable[[float], float], step_size: Positive = 0.01) -> float:
    """Search for a step size that lowers the loss, by halving and doubling, and return it.

    The size is halved until the loss is below that at 0, and a further halving brings no gain. It
    is then doubled while that lowers the loss. A loss that is NaN counts as infinite.

    Args:
        loss_at: A function from a step size to the loss after that step.
        step_size: The size to start from, such as the last one found.
    """

    @functools.cache
    def loss(size: float) -> float:
        value = float(loss_at(size))
        return math.inf if math.isnan(value) else value

    for _ in range(_MOST_TRIES):
        if loss(step_size) < loss(0.0) and loss(step_size / 2) >= loss(step_size):
            break
        # A float that reached 0 could never grow again.
        step_size = max(step_size / 2, 1e-300)
    for _ in range(_MOST_TRIES):
        if loss(2 * step_size) >= loss(step_size):
            break
        step_size *= 2
    return step_size


def wolfe_search(loss_and_slope: Callable[[float], tuple[float, float]]) -> float:
    """Find a step size that meets the strong Wolfe conditions, starting from 1.

    If none is found, it gives the best that was tried, which may be 0. Along a direction that leads
    uphill it searches backward, and the size is negative.

    Args:
        loss_and_slope: Gives the loss and its derivative after a step of a given size. Its first
            call is for 0.
    """
    from scipy import optimize

    loss, slope = loss_and_slope(0.0)
    sign = -1.0 if slope > 0 else 1.0
    tried = {0.0: (loss, sign * slope)}

    def at(point: np.ndarray) -> tuple[float, float]:
        if (size := float(point[0])) not in tried:
            loss, slope = loss_and_slope(sign * size)
            tried[size] = (loss, sign * slope) if math.isfinite(loss) else (math.inf, math.inf)
        return tried[size]

    line = np.zeros(1), np.ones(1)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        found = optimize.line_search(lambda x: at(x)[0], lambda x: np.array(at(x)[1:]), *line)[0]
    return sign * (min(tried, key=lambda size: tried[size][0]) if found is None else float(found))
