"""Calibrating probabilities and intervals with a scale and shifts, fitted on validation rows."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from toolkit.backend import Array

NORMAL_LEVELS = (0.1, 0.5, 0.9)
"""The quantiles that are predicted from a mean and a variance."""
NORMAL_PLACES = tuple(map(NormalDist().inv_cdf, NORMAL_LEVELS))


class Calibration(NamedTuple):
    """A factor, and a shift for each class or each quantile and target."""

    scale: float
    shift: Sequence[float]


def for_classes(logs: Array, labels: Array) -> Calibration:
    """Temperature scaling with a bias for each class. For two classes that is Platt's scaling.

    It minimises the log loss of softmax(scale·logs + shift). A standard normal prior on log(scale)
    and on the shifts keeps them finite where every row is right.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    rows = np.arange(len(labels))

    def objective(point: Array) -> tuple[float, Array]:
        scaled = np.exp(point[0]) * logs
        fitted = log_softmax(scaled + point[1:], axis=1)
        errors = np.exp(fitted)
        errors[rows, labels] -= 1
        gradient = np.r_[np.sum(errors * scaled), errors.sum(axis=0)] + point
        return (point @ point / 2 - fitted[rows, labels].sum()) / len(rows), gradient / len(rows)

    start, options = np.zeros(1 + logs.shape[1]), {"gtol": 1e-8, "ftol": 1e-14}
    bounds = [(-30, 30)] * len(start)
    best = minimize(objective, start, jac=True, bounds=bounds, options=options).x
    return Calibration(float(np.exp(best[0])), best[1:].tolist())


def for_quantiles(predicted: Array, targets: Array, levels: Sequence[float]) -> Calibration:
    """Shift each `predicted` quantile [N, levels, T], so that its coverage is its level."""
    errors = targets[:, None] - predicted
    shifts = [np.quantile(errors[:, k], level, axis=0) for k, level in enumerate(levels)]
    return Calibration(1.0, np.ravel(shifts).tolist())


def for_normal(mean: Array, std: Array, targets: Array) -> Calibration:
    """Scale the standard deviation, so that the interval of `NORMAL_LEVELS` covers its share."""
    reach = np.quantile(abs(targets - mean) / std, NORMAL_LEVELS[-1] - NORMAL_LEVELS[0])
    return Calibration(float(reach / NORMAL_PLACES[-1]), [])
