"""Whether a trained model does any better than predicting the same for every example."""

import math
from collections.abc import Mapping

import numpy as np

from toolkit.backend import Array
from toolkit.data.array_tasks import ArrayRegression, RawOutputs
from toolkit.data.sequence_tasks import Transcription
from toolkit.data.tasks import Regression
from toolkit.scoring.heads import Head

# The share by which an error must be below the constant's.
_LEAST_GAIN = 0.005
# The best of many validations is lucky by about this many standard errors.
_LUCK = 2.5


def level_with_constant(head: Head, targets: Array, metrics: Mapping[str, float]) -> str:
    """Describe how a model's `metrics` on these targets are no better than a constant's.

    It is empty if the model is better in any way, or if the comparison does not apply, as for
    quantiles without the median.
    """
    task, levels = head.task, getattr(head, "levels", ())
    if isinstance(task, RawOutputs) or (levels and 0.5 not in levels) or len(targets) < 2:
        return ""
    if isinstance(task, Transcription):
        return f"its cer is {metrics['cer']:.3g}, and an empty line's is 1" * (metrics["cer"] >= 1)
    if isinstance(task, Regression | ArrayRegression):
        actual = task.actual(targets)
        least = float(abs(actual - np.median(actual, axis=0)).mean())
        is_level = (
            metrics.get("r2", 1) <= _LEAST_GAIN and metrics["mae"] >= (1 - _LEAST_GAIN) * least
        )
        return f"its r2 is {metrics['r2']:.3g}, and the mean's is 0" if is_level else ""
    counts = np.bincount(targets[targets >= 0])
    counts, total = counts[counts > 0], counts.sum()
    if len(counts) < 2 or (getattr(head, "costs", None) and "auc" not in metrics):
        return ""
    commonest = counts.max() / total
    # With rare classes, a model can rank or find them well and still gain no accuracy.
    chance = {
        "accuracy": (commonest, commonest * (1 - commonest) / total),
        "macro_f1": (1 / len(counts), (1 - 1 / len(counts)) / len(counts) / total),
        "auc": (0.5, (total + 1) / (12 * counts.prod(dtype=float))),
    }
    if any(metrics.get(name, 0) > x + _LUCK * math.sqrt(v) for name, (x, v) in chance.items()):
        return ""
    # On a handful of rows luck can explain any score, but a good one gives no cause to warn.
    if 1 - (accuracy := metrics["accuracy"]) <= (1 - commonest) / 2:
        return ""
    lead = ", a lead that luck can explain" if accuracy > commonest + 5e-4 else ""
    return f"its accuracy is {accuracy:.3g}, and the commonest class's is {commonest:.3g}{lead}"
