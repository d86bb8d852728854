"""Tasks: what is being predicted, and which metrics score a prediction."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from toolkit.backend import Array, Shape, to_host
from toolkit.data.rules import stored_fields
from toolkit.errors import UserError, listing
from toolkit.metrics import classification, regression

Direction: TypeAlias = Literal["min", "max"]
LabelType: TypeAlias = Literal["int", "float", "bool", "text"]
Transform: TypeAlias = Literal["log", "log1p"]

LARGEST_LOG = 150.0
_PLOTTED_POINTS = 2000
_PLOTTED_CLASSES = 100


@dataclass(frozen=True)
class Task(ABC):
    """What a model predicts: the shape of its outputs, its default loss, and its metrics."""

    name: ClassVar[str]
    loss: ClassVar[str]
    """The loss preset that is used when none is chosen."""
    model: ClassVar[str] = "mlp"
    losses_of: ClassVar[str] = ""
    """The name of the task whose losses suit this one, if that is not its own."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The size of the last axis of the model's output."""

    @property
    @abstractmethod
    def metrics(self) -> Mapping[str, Direction]:
        """The names of the metrics, each with the direction in which it is better.

        The first one ranks checkpoints by default.
        """

    @abstractmethod
    def describe(self) -> str:
        """A phrase that tells the user what is predicted."""

    @abstractmethod
    def predict(self, outputs: Array) -> Array:
        """Reduce one batch of the model's outputs to what `score` needs, on the host."""

    @abstractmethod
    def score(self, predictions: Array, targets: Array) -> Mapping[str, float | None]:
        """Compute the metrics of a whole split. One that is undefined there is None."""

    def defined_on(self, targets: Array) -> set[str]:
        """The names of the metrics that are defined for these targets."""
        return set(self.metrics)

    def details(self, predictions: Array, targets: Array) -> dict[str, Any]:
        """The data for the plot that shows where the model goes wrong, as JSON."""
        return {}

    def output_shape(self, inputs: Array) -> tuple[int | None, ...]:
        """The shape that the model must give for a batch. None stands for any size."""
        return len(inputs), self.outputs

    def fits(self, shape: Shape, inputs: Array, width: int) -> bool:
        """Whether outputs of this shape are predictions, with a last axis of `width`."""
        wanted = (*self.output_shape(inputs)[:-1], width)
        return len(shape) == len(wanted) and all(
            x in (None, n) for n, x in zip(shape, wanted, strict=True)
        )

    def sizes(self, example: Shape) -> dict[str, Any]:
        """The sizes that a model's constructor gets as arguments, if it names them."""
        features = int(np.prod(example))
        return {"input_shape": example, "in_features": features, "out_features": self.outputs}

    def check(self, forward: Callable[[Array], Array], inputs: Array) -> None:
        """Refuse a model that would make the metrics invalid, such as one that is not causal."""
        return

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **stored_fields(self)}


@dataclass(frozen=True)
class Classification(Task):
    """Predicting one of `classes`, by its index. Of two, the second is the positive one.

    `label_type` is the type that the user's labels had. Without it they are whole numbers if all
    the classes read as such, and else text.
    """

    classes: tuple[str, ...]
    label_type: LabelType | None = None
    name = "classification"
    loss = "cross_entropy"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def metrics(self) -> Mapping[str, Direction]:
        names = ["accuracy", "macro_f1", *(["auc"] if self.outputs == 2 else [])]
        return dict.fromkeys(names, "max")

    @property
    def labels(self) -> Array:
        """The classes as the user's own labels, with their type."""
        if self.label_type == "bool":
            return np.array([name.lower() == "true" for name in self.classes])
        if self.label_type == "float":
            return np.array(self.classes).astype(np.float64)
        whole = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in self.classes)
        is_int = self.label_type == "int" or (whole and self.label_type is None)
        return np.array(self.classes, np.int64 if is_int else str)

    def describe(self) -> str:
        return f"{self.outputs} classes ({listing(self.classes, 10)})"

    def predict(self, outputs: Array) -> Array:
        """The predicted class, and the margin of the second class over the first, as [N, 2]."""
        scores = to_host(outputs).astype(np.float64)
        return np.stack([scores.argmax(axis=1), scores[:, 1] - scores[:, 0]], axis=1)

    def score(self, predictions: Array, targets: Array) -> Mapping[str, float | None]:
        chosen, margins = predictions[:, 0].astype(np.int64), predictions[:, 1]
        return {
            "accuracy": classification.accuracy(targets, chosen),
            "macro_f1": classification.macro_f1(targets, chosen),
            "auc": classification.auc(targets == 1, margins) if self.outputs == 2 else None,
        }

    def defined_on(self, targets: Array) -> set[str]:
        return set(self.metrics) - ({"auc"} if len(np.unique(targets)) < 2 else set())

    def details(self, predictions: Array, targets: Array) -> dict[str, Any]:
        """The confusion matrix, unless there are too many classes to plot."""
        if self.outputs > _PLOTTED_CLASSES:
            return {}
        chosen = predictions[:, 0].astype(np.int64)
        counts = classification.confusion_matrix(targets, chosen, self.outputs)
        return {"confusion": {"classes": list(self.classes), "counts": counts.tolist()}}


@dataclass(frozen=True)
class Regression(Task):
    """Predicting numbers. Targets are (value − mean)/scale, [N, columns].

    With a `transform`, that is applied to the values first. Metrics are in the values' own units.
    """

    columns: tuple[str, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    transform: Transform | None = None
    name = "regression"
    loss = "mse"

    @property
    def outputs(self) -> int:
        return len(self.columns)

    @property
    def metrics(self) -> Mapping[str, Direction]:
        return {"rmse": "min", "mae": "min", "r2": "max"}

    def describe(self) -> str:
        way = f", learnt through {self.transform}" if self.transform else ""
        return f"regression of {listing(self.columns, 10)}{way}"

    def encode(self, values: Array) -> Array:
        """Convert values to targets."""
        return (transformed(values, self.transform) - np.array(self.mean)) / self.scale

    def predict(self, outputs: Array) -> Array:
        """Convert outputs, or targets, to the values' own units."""
        values = to_host(outputs).astype(np.float64) * self.scale + self.mean
        return exponential(values, self.transform == "log1p") if self.transform else values

    def actual(self, targets: Array) -> Array:
        """Convert targets to values, and round off the error of scaling, so that a 0 is 0 again."""
        values = self.predict(targets)
        sizes = np.maximum(abs(values), 1 if self.transform else np.abs(self.mean) + self.scale)
        sizes = abs(values) if self.transform == "log" else sizes
        units = 10.0 ** (12 - np.floor(np.log10(sizes)))
        return np.rint(values * units) / units + 0.0

    def score(self, predictions: Array, targets: Array) -> Mapping[str, float | None]:
        actual = self.predict(targets)
        return {
            "rmse": regression.rmse(actual, predictions),
            "mae": regression.mae(actual, predictions),
            "r2": regression.r2(actual, predictions),
        }

    def defined_on(self, targets: Array) -> set[str]:
        return set(self.metrics) - ({"r2"} if regression.r2(targets, targets) is None else set())

    def details(self, predictions: Array, targets: Array) -> dict[str, Any]:
        """A sample of actual and predicted values, and the standard errors of the metrics."""
        rows = slice(None, None, -(-len(targets) // _PLOTTED_POINTS))
        actual, predicted = self.predict(targets[rows]).T.tolist(), predictions[rows].T.tolist()
        return {
            "residuals": {"columns": self.columns, "actual": actual, "predicted": predicted},
            "standard_errors": regression.standard_errors(self.predict(targets), predictions),
        }


def transformed(values: Array, transform: Transform | None) -> Array:
    """The values after a target's transform. It refuses those that have no logarithm."""
    if transform is None:
        return values
    bound, lowest = 0 if transform == "log" else -1, np.min(values)
    if lowest <= bound:
        fix = "Use log1p" if lowest > -1 else "Leave it null"
        raise UserError(
            f"{transform} needs targets above {bound}, but one is {lowest:g}. {fix}.",
            "target_transform",
        )
    return np.log(values) if transform == "log" else np.log1p(values)


def exponential(logs: Array, less_one: bool = False) -> Array:
    """e^x or e^x − 1, capped so that its square is finite, and so the metrics are too."""
    return (np.expm1 if less_one else np.exp)(np.minimum(logs, LARGEST_LOG))
