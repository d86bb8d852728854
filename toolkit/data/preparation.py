"""From arrays of examples to a data set: encoding the target, splitting and scaling."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from toolkit.backend import Array
from toolkit.data.dataset import Dataset, Split
from toolkit.data.splits import Rows, split_rows
from toolkit.data.tasks import Classification, Regression, Task
from toolkit.errors import UserError, listing
from toolkit.settings import Fraction, checked

TaskName: TypeAlias = Literal["classification", "regression"]

MAX_CLASSES = 10_000
# Whole numbers with no more values than this are taken for classes, unless data.task says not.
_GUESSED_CLASSES = 20


class Target(NamedTuple):
    """The encoded targets of all examples, and the split that was made with them."""

    task: Task
    values: Array
    rows: Rows
    warnings: tuple[str, ...]

    def splits(self, inputs: Array) -> list[Split]:
        return [Split(inputs[rows], self.values[rows]) for rows in self.rows]


def moments(values: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation along the last axis. A constant gets a scale of 1."""
    rows = values.reshape(-1, values.shape[-1])
    steady = rows.min(axis=0) == rows.max(axis=0)
    mean, std = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
    return np.where(steady, rows[0], mean), np.where(steady, 1.0, std)


def guess_task(values: Array) -> TaskName:
    if values.dtype.kind not in "fiu":
        return "classification"
    if values.ndim > 1 or not np.all(values % 1 == 0):
        return "regression"
    kinds = len(np.unique(values))
    return "classification" if kinds <= min(_GUESSED_CLASSES, len(values) / 2) else "regression"


def encode_target(
    values: Array,
    names: Sequence[str],
    task: TaskName | None,
    val_fraction: float,
    test_fraction: float,
    split_seed: int,
    scale: bool,
) -> Target:
    """Classes become indices and are split evenly; numbers are scaled by the training rows."""
    if (task or guess_task(values)) == "regression":
        rows = split_rows(len(values), val_fraction, test_fraction, split_seed)
        values = values.reshape(len(values), -1).astype(np.float64)
        mean, std = (
            moments(values[rows.train]) if scale else (np.zeros(len(names)), np.ones(len(names)))
        )
        regression = Regression(tuple(names), tuple(mean.tolist()), tuple(std.tolist()))
        return Target(regression, (values - mean) / std, rows, ())
    kinds, labels = np.unique(values, return_inverse=True)
    classes = tuple(_label(kind) for kind in kinds.tolist())
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"'{names[0]}' has {len(classes)} distinct value(s) ({listing(classes, 3)}), and "
            f"classification needs 2 to {MAX_CLASSES:,}. Choose another target, or another "
            "data.task."
        )
    rows = split_rows(len(labels), val_fraction, test_fraction, split_seed, labels)
    unseen = [classes[index] for index in np.setdiff1d(labels, labels[rows.train])]
    warnings = (f"no training example has the class {listing(unseen, 5)}.",) if unseen else ()
    return Target(Classification(classes), labels.astype(np.int64), rows, warnings)


def _label(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value % 1 == 0 else str(value)


@checked
def from_arrays(
    inputs: Array,
    targets: Array,
    *,
    task: TaskName | None = None,
    val_fraction: Fraction = 0.15,
    test_fraction: Fraction = 0.15,
    split_seed: int = 0,
    scale_inputs: bool = True,
    scale_target: bool = True,
    target_names: Sequence[str] | None = None,
) -> Dataset:
    """Split and scale examples: inputs [N, ...], and labels [N] or numbers [N] or [N, columns].

    Each feature or channel of the last axis is standardised by the training split alone.
    """
    inputs, targets = np.asarray(inputs), np.asarray(targets)
    _check_arrays(inputs, targets, task)
    targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
    columns = ["target"] if targets.ndim == 1 else [f"target_{k}" for k in range(targets.shape[1])]
    target = encode_target(
        targets,
        target_names or columns,
        task,
        val_fraction,
        test_fraction,
        split_seed,
        scale_target,
    )
    inputs = inputs if inputs.dtype.kind == "f" else inputs.astype(np.float64)
    preparation = {}
    if scale_inputs:
        mean, std = moments(inputs[target.rows.train])
        inputs = ((inputs - mean) / std).astype(np.promote_types(inputs.dtype, np.float32))
        preparation = {"mean": mean.tolist(), "scale": std.tolist()}
    train, val, test = target.splits(inputs)
    return Dataset(target.task, train, val, test, preparation, warnings=target.warnings)


def _check_arrays(inputs: Array, targets: Array, task: TaskName | None) -> None:
    ranks = (1,) if task == "classification" and targets.shape[1:] != (1,) else (1, 2)
    if inputs.ndim < 2 or targets.ndim not in ranks or len(inputs) != len(targets):
        raise UserError(
            "expected inputs [N, ...] with labels [N] or numbers [N, columns], "
            f"got shapes {inputs.shape} and {targets.shape}."
        )
    if not inputs.size:
        raise UserError(f"the data set is empty: its inputs have shape {inputs.shape}.")
    for name, array in (("inputs", inputs), ("targets", targets)):
        if array.dtype.kind not in "fiub" and (name == "inputs" or task == "regression"):
            raise UserError(f"the {name} must be numbers, got {array.dtype}.")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise UserError(
                f"the {name} hold NaN or infinity, first in row {row}. Fill or drop it."
            )
