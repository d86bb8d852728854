"""Metrics of predicted probabilities [N, classes]. Labels are class indices [N]."""

from collections.abc import Callable

import numpy as np

from toolkit.backend import Array

_EPSILON = float(np.finfo(np.float64).eps)


def log_loss(labels: Array, probs: Array) -> float:
    """The mean of −log(the true class's probability). Every example weighs the same."""
    return float(-np.log(_of_true_class(labels, probs).clip(_EPSILON, 1 - _EPSILON)).mean())


def brier(labels: Array, probs: Array) -> float:
    """The Brier score: the squared error summed over classes, or for two classes that of one."""
    errors = np.square(probs).sum(axis=1) - 2 * _of_true_class(labels, probs) + 1
    return float(errors.mean() / (2 if probs.shape[1] == 2 else 1))


def top_k(labels: Array, probs: Array, k: int) -> float:
    """The share of examples whose class is among the k likeliest. Ties go to the later class."""
    own = _of_true_class(labels, probs)[:, None]
    is_later = np.arange(probs.shape[1]) > labels[:, None]
    return float(np.mean(((probs > own) | ((probs == own) & is_later)).sum(axis=1) < k))


def reliability(labels: Array, probs: Array, bins: int) -> tuple[Array, Array, Array]:
    """The mean probability, the true frequency and the count in each filled bin of equal width.

    The probability is that of the second of two classes, or else that of the likeliest class.
    """
    chosen = np.ones_like(labels) if probs.shape[1] == 2 else probs.argmax(axis=1)
    claimed = _of_true_class(chosen, probs)
    places = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], claimed)
    filled = (counts := np.bincount(places)) > 0
    means = (
        np.bincount(places, each)[filled] / counts[filled] for each in (claimed, chosen == labels)
    )
    return next(means), next(means), counts[filled]


def calibration_error(labels: Array, probs: Array, bins: int) -> float:
    """The expected calibration error: the mean gap between probability and frequency."""
    claimed, frequency, counts = reliability(labels, probs, bins)
    return float(abs(claimed - frequency) @ counts / len(labels))


def one_vs_rest(
    metric: Callable[[Array, Array], float | None], labels: Array, probs: Array
) -> float | None:
    """A metric of the second of two classes, or else its mean over the classes that occur."""
    classes = [1] if probs.shape[1] == 2 else np.unique(labels)
    values = [x for k in classes if (x := metric(labels == k, probs[:, k])) is not None]
    return float(np.mean(values)) if values else None


def _of_true_class(labels: Array, probs: Array) -> Array:
    return probs[np.arange(len(labels)), labels]
