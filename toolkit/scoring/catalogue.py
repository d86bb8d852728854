"""The metrics that `trainer.metrics` can name. A function's further arguments are its settings."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from toolkit.errors import UserError
from toolkit.losses.statistical import Power
from toolkit.metrics import classification, probabilities, regression
from toolkit.scoring.heads import ArrayHead, ClassHead, Head, NumberHead
from toolkit.scoring.scorer import Metric, Predictions
from toolkit.settings import Count, Range

Takes: TypeAlias = Literal["predictions", "probabilities"]
Bins = Annotated[int, Range("a whole number from 1 to 1,000", lambda x: x in range(1, 1001))]


def _calibration_error(found: Predictions, bins: Bins = 15) -> float:
    return probabilities.calibration_error(found.targets, found.probabilities, bins)


def _top_k(found: Predictions, k: Count = 5) -> float:
    return probabilities.top_k(found.targets, found.probabilities, k)


def _cost(found: Predictions) -> float:
    return classification.cost(found.targets, found.chosen, np.array(found.head.costs))


def _deviance(found: Predictions, power: Power = 1.0) -> float | None:
    return regression.deviance(found.actual, found.values, power)


def _pinball(found: Predictions) -> float:
    return regression.pinball(found.actual, found.quantiles, found.head.levels or [0.5])


def _coverage(found: Predictions) -> float:
    return regression.coverage(found.actual, found.quantiles[:, 0], found.quantiles[:, -1])


def _coverage_error(found: Predictions) -> float:
    return abs(_coverage(found) - float(np.ptp(found.head.levels)))


def _of_decisions(metric: Callable[[Any, Any], float]) -> Callable[[Predictions], float]:
    return lambda found: metric(found.targets, found.chosen)


def _by_class(metric: Callable[[Any, Any, bool], float]) -> Callable[[Predictions], float]:
    return lambda found: metric(found.targets, found.chosen, found.head.width == 2)


def _of_probabilities(metric: Callable[[Any, Any], float]) -> Callable[[Predictions], float]:
    return lambda found: metric(found.targets, found.probabilities)


def _of_ranks(metric: Callable[[Any, Any], Any]) -> Callable[[Predictions], float | None]:
    return lambda found: probabilities.one_vs_rest(metric, found.targets, found.probabilities)


FOR_CLASSES = {
    "log_loss": Metric("min", _of_probabilities(probabilities.log_loss)),
    "brier": Metric("min", _of_probabilities(probabilities.brier)),
    "calibration_error": Metric("min", _calibration_error),
    "auc": Metric("max", _of_ranks(classification.auc)),
    "average_precision": Metric("max", _of_ranks(classification.average_precision)),
    "top_k": Metric("max", _top_k),
    "balanced_accuracy": Metric("max", _of_decisions(classification.balanced_accuracy)),
    "precision": Metric("max", _by_class(classification.precision)),
    "recall": Metric("max", _by_class(classification.recall)),
    "mcc": Metric("max", _of_decisions(classification.mcc)),
    "cost": Metric("min", _cost),
}
FOR_NUMBERS = {
    "mape": Metric("min", lambda found: regression.mape(found.actual, found.values)),
    "deviance": Metric("min", _deviance),
    "pinball": Metric("min", _pinball),
    "coverage": Metric("max", _coverage),
    "coverage_error": Metric("min", _coverage_error),
}


def offered(head: Head) -> Mapping[str, Metric]:
    """The metrics for a head's kind of task."""
    if isinstance(head, ClassHead):
        return FOR_CLASSES
    return FOR_NUMBERS if isinstance(head, NumberHead) else {}


def implied(head: Head) -> list[str]:
    """The metrics that a head's costs, link or quantiles imply, which are always reported."""
    if isinstance(head, ClassHead):
        return [] if head.costs is None else ["cost"]
    if not isinstance(head, NumberHead):
        return []
    names = ["deviance"] * (head.outputs.link == "log") + ["pinball"] * bool(head.levels)
    return names + ["coverage"] * (len(head.levels) > 1)


def require_possible(name: str, head: Head) -> None:
    """Refuse a metric that needs what the head does not predict."""
    if name == "cost" and "cost" not in implied(head):
        raise UserError("cost needs the cost of each mistake. Set trainer.costs.")
    if name.startswith("coverage") and "coverage" not in implied(head):
        raise UserError(f"{name} needs an interval. Use loss=quantile or loss=gaussian_nll.")


def custom_arguments(found: Predictions, takes: Takes) -> tuple[Any, Any]:
    """The targets and the predictions as the user's own metric gets them, as in scikit-learn."""
    head = found.head
    if isinstance(head, NumberHead):
        pair = found.actual, found.values
        return (pair[0][:, 0], pair[1][:, 0]) if head.task.outputs == 1 else pair
    if isinstance(head, ArrayHead):
        return head.task.actual(found.targets), found.values
    if not isinstance(head, ClassHead):
        return found.targets, found.values
    labels = head.task.labels
    if takes == "predictions":
        return labels[found.targets], labels[found.chosen]
    return labels[found.targets], found.probabilities[:, 1 if head.width == 2 else slice(None)]
