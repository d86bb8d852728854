"""The scorer from config: `trainer.metrics`, `trainer.costs` and `trainer.calibrate`."""

import inspect
import numbers
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from toolkit.config.components import Component, check_settings, require_mapping, target_of
from toolkit.config.schema import TrainerSettings
from toolkit.data.targets import same_label
from toolkit.data.tasks import Direction
from toolkit.errors import UserError, listing, suggest, under
from toolkit.scoring import catalogue
from toolkit.scoring.calibration import Calibration
from toolkit.scoring.heads import ClassHead, Head, NumberHead
from toolkit.scoring.scorer import Metric, Predictions, Scorer
from toolkit.settings import Finite, NonNegative, Positive, conform

_MOST_COSTED_CLASSES = 1000
_MISTAKES = {"false_positive": 0, "false_negative": 1}
_NAME = re.compile(r"[A-Za-z]\w{0,59}", re.ASCII)
_TOP = re.compile(r"top_?(\d+)")


def build_scorer(settings: TrainerSettings, head: Head) -> Scorer:
    """Make a run's scorer. Its head is `head`, with any costs and any given calibration added."""
    if settings.costs is not None:
        with under("trainer.costs"):
            head = _with_costs(head, settings.costs)
    wanted = settings.costs is not None if settings.calibrate is None else settings.calibrate
    if wanted:
        with under("trainer.calibrate"):
            head = _calibratable(head, wanted)
    asked = dict.fromkeys(catalogue.implied(head)) | _by_name(settings.metrics)
    with under("trainer.metrics"):
        extra = {
            name: _metric(name, x, head) for name, x in asked.items() if _is_new(name, x, head)
        }
    name = (preferred(settings.monitor, head) or "").rpartition("/")[2]
    if (name in catalogue.offered(head) or _TOP.fullmatch(name)) and _is_new(name, None, head):
        with under("trainer.monitor"):
            extra[name] = extra.get(name) or _metric(name, None, head)
    return Scorer(head, extra, calibrates=wanted is True)


def preferred(monitor: str | list[str] | None, head: Head) -> str | None:
    """The metric to monitor: of a list, the first that suits the head. None means the default."""
    if not isinstance(monitor, list):
        return monitor
    special = {"cost", "pinball", "coverage", "coverage_error"}
    usual = catalogue.offered(head).keys() - special
    suitable = {"loss", *head.task.metrics, *catalogue.implied(head), *usual}
    return next((each for each in monitor if each.rpartition("/")[2] in suitable), None)


def _by_name(given: Any) -> dict[str, Any]:
    """The settings of each metric, from a name, a mapping, or a list of both."""
    items = given if isinstance(given, list) else [given or {}]
    return {
        k: x for each in items for k, x in ({each: None} if isinstance(each, str) else each).items()
    }


def _is_new(name: str, settings: Any, head: Head) -> bool:
    """Whether a metric is not among those that every run of the task reports."""
    if (is_usual := name in (*head.task.metrics, "loss", "batch_loss")) and settings:
        raise UserError("is the name of a metric that every run has. Choose another.", name)
    return not is_usual


def _metric(name: str, settings: Any, head: Head) -> Metric:
    if not _NAME.fullmatch(name):
        raise UserError(f"a metric's name has letters, digits and underscores, unlike '{name}'.")
    with under(name):
        settings = dict(require_mapping({} if settings is None else settings))
        if "_target_" in settings:
            return _custom_metric(settings, head)
    kind, offered = name, catalogue.offered(head)
    if top := _TOP.fullmatch(name):
        kind, settings = "top_k", {"k": int(top[1])} | settings
    if kind not in offered:
        hint = suggest(name, [*head.task.metrics, *offered])
        raise UserError(f"there is no metric '{name}' for {head.task.name}. {hint}")
    catalogue.require_possible(kind, head)
    with under(name):
        checked = check_settings(offered[kind].function, settings, ["found"])
    return offered[kind]._replace(function=partial(offered[kind].function, **checked))


def _custom_metric(settings: dict[str, Any], head: Head) -> Metric:
    """A metric that calls the user's function of targets and predictions."""
    if "direction" not in settings:
        raise UserError("is required. Set it to max if higher is better, or to min.", "direction")
    direction = conform(settings.pop("direction"), Direction, "direction")
    takes = conform(settings.pop("takes", "predictions"), catalogue.Takes, "takes")
    if takes == "probabilities" and not isinstance(head, ClassHead):
        raise UserError(f"there are none in {head.task.name}. Leave it out.", "takes")
    target = target_of(settings)
    if len(own := tuple(inspect.signature(target).parameters)[:2]) < 2:
        raise UserError("a metric must take (targets, predictions), then its settings.", "_target_")
    component = Component.read(settings, own)

    def measure(found: Predictions) -> float | None:
        # It gets copies, since a split's targets serve every later validation.
        value = target(
            *map(np.array, catalogue.custom_arguments(found, takes)), **component.settings
        )
        if value is not None and not isinstance(value, numbers.Real):
            raise UserError(f"{component.path} must return one number, got {value!r:.60}.")
        return None if value is None else float(value)

    return Metric(direction, measure, is_custom=True)


def _with_costs(head: Head, given: Any) -> ClassHead:
    """The head with a cost for each true and predicted class. A mistake not named costs 1."""
    if not isinstance(head, ClassHead) or head.width > _MOST_COSTED_CLASSES:
        raise UserError(f"is for up to {_MOST_COSTED_CLASSES:,} classes. Leave it null.")
    classes, costs = head.task.classes, 1 - np.eye(head.width)
    if isinstance(given, list) and len(given) != len(classes):
        raise UserError(f"expected an entry for each of {listing(classes, 10)}, got {len(given)}.")
    by_class = given if isinstance(given, dict) else dict(zip(classes, given, strict=True))
    for name, row in by_class.items():
        true = _MISTAKES[name] if name in _MISTAKES and head.width == 2 else _place(name, classes)
        if isinstance(row, list):
            if len(row) != len(classes):
                raise UserError(f"expected {len(classes)} costs in each row, got {len(row)}.")
            row = dict(zip(classes, row, strict=True))
        elif not isinstance(row, dict):
            row = {other: row for other in classes if other != classes[true]}
        for predicted, cost in row.items():
            costs[true, _place(str(predicted), classes)] = conform(cost, NonNegative, name)
    if not costs.any():
        raise UserError("every cost is 0, so any decision would do. Raise at least one.")
    return replace(head, costs=costs.tolist())


def _place(name: str, classes: tuple[str, ...]) -> int:
    if (known := same_label(name, classes)) is None:
        raise UserError(f"there is no class '{name}'. {suggest(name, classes)}")
    return classes.index(known)


def _given_calibration(scale: Positive, shift: list[Finite]) -> None:
    """The settings of a calibration that is given, as `toolkit refit` does."""


def _calibratable(head: Head, wanted: Any) -> Head:
    """The head, with the calibration if that is given. It refuses a head that can have none."""
    if not (isinstance(head, ClassHead) or (isinstance(head, NumberHead) and head.levels)):
        raise UserError("is for classes, loss=quantile and loss=gaussian_nll. Leave it null.")
    if wanted is True:
        return head
    given = Calibration(**check_settings(_given_calibration, wanted))
    count = 0 if isinstance(head, NumberHead) and head.outputs.normal else head.width
    if len(given.shift) != count:
        raise UserError(f"expected {count} numbers, got {len(given.shift)}.", "shift")
    return replace(head, calibration=given)
