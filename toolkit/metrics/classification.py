"""Metrics of classification. Labels and predictions are class indices [N]."""

import numpy as np

from toolkit.backend import Array


def accuracy(labels: Array, predicted: Array) -> float:
    """The share of examples whose class is predicted."""
    return float(np.mean(predicted == labels))


def confusion_matrix(labels: Array, predicted: Array, classes: int) -> Array:
    """Count the examples, with the true class as the row and the predicted one as the column."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, -1)


def macro_f1(labels: Array, predicted: Array) -> float:
    """The mean F1 of the classes that occur or are predicted."""
    mentions = np.bincount(np.concatenate([labels, predicted]))
    hits = np.bincount(labels[labels == predicted], minlength=len(mentions))
    return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0]))


def auc(positive: Array, scores: Array) -> float | None:
    """The area under the ROC curve: the chance that a positive outscores a negative.

    A tie counts as a half. `positive` is a mask [N] of the positive examples.
    """
    positives, negatives = scores[positive], np.sort(scores[~positive])
    if not len(positives) or not len(negatives):
        return None
    beaten = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(beaten.sum() / (2 * len(positives) * len(negatives)))


def balanced_accuracy(labels: Array, predicted: Array) -> float:
    """The mean recall of the classes that occur."""
    hits, actual, _ = _counts(labels, predicted)
    return float(np.mean(hits[actual > 0] / actual[actual > 0]))


def precision(labels: Array, predicted: Array, binary: bool) -> float:
    """The share of a class's predictions that are right, or 0 if it has none.

    If `binary` it is that of class 1, and else the mean of the classes that occur or are predicted.
    """
    hits, actual, chosen = _counts(labels, predicted)
    shares = hits / np.maximum(chosen, 1)
    return float(shares[1] if binary else shares[actual + chosen > 0].mean())


def recall(labels: Array, predicted: Array, binary: bool) -> float:
    """The share of a class's examples that are predicted rightly, averaged as `precision` is."""
    return precision(predicted, labels, binary)


def mcc(labels: Array, predicted: Array) -> float:
    """Matthews' correlation coefficient, for any number of classes. It is 0 for a constant."""
    (hits, actual, chosen), n = _counts(labels, predicted), len(labels)
    spread = (n * n - actual @ actual) * (n * n - chosen @ chosen)
    return float((n * hits.sum() - actual @ chosen) / np.sqrt(spread)) if spread else 0.0


def cost(labels: Array, predicted: Array, costs: Array) -> float:
    """The mean cost of the decisions. `costs` has a row for each true class."""
    return float(costs[labels, predicted].mean())


def ranked_hits(positive: Array, scores: Array) -> tuple[Array, Array]:
    """The true and the false positives at each distinct score as the threshold, highest first."""
    order = np.argsort(-scores, kind="stable")
    ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(order) - 1]
    hits = np.cumsum(positive[order])[ends]
    return hits, ends + 1 - hits


def average_precision(positive: Array, scores: Array) -> float | None:
    """The mean of the precision at each positive example's score."""
    hits, alarms = ranked_hits(positive, scores)
    gains = np.diff(hits, prepend=0)
    return float(gains @ (hits / (hits + alarms)) / hits[-1]) if hits[-1] else None


def _counts(labels: Array, predicted: Array) -> tuple[Array, ...]:
    """Each class's number of hits, of examples and of predictions."""
    size = max(2, labels.max() + 1, predicted.max() + 1)
    own = labels[labels == predicted], labels, predicted
    return tuple(np.bincount(each, minlength=size).astype(np.float64) for each in own)
