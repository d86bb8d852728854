"""Tasks whose prediction for one example is an array of a fixed `shape`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolkit.backend import Array, Shape, to_host
from toolkit.data.tasks import Direction, Task
from toolkit.errors import UserError
from toolkit.metrics import sequences


@dataclass(frozen=True)
class ArrayTask(Task):
    """The base class of the tasks that predict an array of one `shape` for each example."""

    shape: Shape

    def actual(self, targets: Array) -> Array:
        """Convert targets to the user's own values."""
        return targets

    def encode(self, values: Array) -> Array:
        """Convert the user's values to targets."""
        if values.dtype.kind not in "fiub" or values.shape[1:] != self.shape:
            raise UserError(
                f"expected numbers of shape {self.shape} for each example as the targets, got "
                f"{values.dtype} of shape {values.shape[1:]}."
            )
        return values


@dataclass(frozen=True)
class ArrayRegression(ArrayTask):
    """Predicting numbers with two or more axes, such as an image. The model may give them flat.

    Targets are (value − mean)/scale along the last axis. Metrics pool all elements.
    """

    mean: tuple[float, ...]
    scale: tuple[float, ...]
    name = "array_regression"
    losses_of = "regression"
    loss = "mse"

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    @property
    def metrics(self) -> Mapping[str, Direction]:
        return {"rmse": "min", "mae": "min", "r2": "max"}

    def describe(self) -> str:
        return f"regression of {'×'.join(map(str, self.shape))} numbers"

    def encode(self, values: Array) -> Array:
        return (super().encode(values) - np.array(self.mean)) / self.scale

    def actual(self, targets: Array) -> Array:
        return self.predict(targets)

    def predict(self, outputs: Array) -> Array:
        return to_host(outputs).astype(np.float64).reshape(-1, *self.shape) * self.scale + self.mean

    def score(self, predictions: Array, targets: Array) -> Mapping[str, float | None]:
        """R² weighs each element by its variance, since many may be constant."""
        actual = self.actual(targets)
        errors, variance = predictions - actual, float(actual.var(axis=0).mean())
        squared = float(np.square(errors).mean())
        r2 = 1 - squared / variance if np.ptp(targets, axis=0).any() else None
        return {"rmse": math.sqrt(squared), "mae": float(abs(errors).mean()), "r2": r2}

    def defined_on(self, targets: Array) -> set[str]:
        return set(self.metrics) - (set() if np.ptp(targets, axis=0).any() else {"r2"})

    def fits(self, shape: Shape, inputs: Array, width: int) -> bool:
        return shape in ((len(inputs), *self.shape), (len(inputs), self.outputs))


@dataclass(frozen=True)
class TokenLabels(ArrayTask):
    """Predicting one of `labels` classes at each position of a sequence of tokens.

    `is_next_token` says that the targets are the inputs, shifted by one position.
    """

    labels: int
    is_next_token: bool
    name = "token_labels"
    losses_of = "sequence"
    loss = "cross_entropy"
    model = "transformer"

    @property
    def outputs(self) -> int:
        return self.labels

    @property
    def metrics(self) -> Mapping[str, Direction]:
        return {"loss": "min", "accuracy": "max"}

    def describe(self) -> str:
        count = self.outputs
        return f"the next of {count} tokens" if self.is_next_token else f"{count} labels of tokens"

    def encode(self, values: Array) -> Array:
        return super().encode(values).astype(np.int64)

    def predict(self, outputs: Array) -> Array:
        return to_host(outputs.argmax(axis=-1))

    def score(self, predictions: Array, targets: Array) -> Mapping[str, float | None]:
        return {"accuracy": sequences.token_accuracy(targets, predictions)}

    def output_shape(self, inputs: Array) -> tuple[int | None, ...]:
        return *inputs.shape, self.outputs

    def check(self, forward: Callable[[Array], Array], inputs: Array) -> None:
        if self.is_next_token:
            require_causal(forward, inputs, self.outputs)


@dataclass(frozen=True)
class RawOutputs(ArrayTask):
    """Outputs that only the user's own loss can read. They are predicted as they are.

    `width` is the `out_features` that the model was offered.
    """

    width: int
    name = "raw_outputs"
    loss = ""

    @property
    def outputs(self) -> int:
        return self.width

    @property
    def metrics(self) -> Mapping[str, Direction]:
        return {"loss": "min"}

    def describe(self) -> str:
        return f"outputs of shape {self.shape}, which are judged by the loss alone"

    def predict(self, outputs: Array) -> Array:
        return to_host(outputs)

    def score(self, predictions: Array, targets: Array) -> dict[str, Any]:
        return {}

    def fits(self, shape: Shape, inputs: Array, width: int) -> bool:
        return shape == (len(inputs), *self.shape)


def require_causal(forward: Callable[[Array], Array], inputs: Array, tokens: int) -> None:
    """Refuse a model that is not causal, by changing the second half of its inputs."""
    changed, half = inputs.copy(), (inputs.shape[1] + 1) // 2
    changed[:, half:] = (changed[:, half:] + 1) % tokens
    before, after = (to_host(forward(each))[:, :half] for each in (inputs, changed))
    if not np.allclose(before, after, rtol=1e-5, atol=1e-6, equal_nan=True):
        raise UserError(
            "its outputs depend on later tokens, which are the very ones that it must predict. "
            "Use causal attention or a recurrent layer."
        )
