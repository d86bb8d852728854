"""A data set from arrays, in memory or in files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from toolkit.backend import Array
from toolkit.data.array_tasks import ArrayRegression
from toolkit.data.curves import ScalingName
from toolkit.data.dataset import Dataset, Examples, Joined
from toolkit.data.files.paths import existing
from toolkit.data.numeric.checks import (
    as_array,
    check_pair,
    check_values,
    code_warnings,
    column_names,
    screenings,
)
from toolkit.data.numeric.files import ArrayFile
from toolkit.data.numeric.preparation import ArrayPreparation, by_name
from toolkit.data.numeric.tokens import TokenPreparation, token_labels
from toolkit.data.outliers import first_few
from toolkit.data.rules import is_first_version
from toolkit.data.splits import Rows, Splitting
from toolkit.data.statistics import mean_and_scale
from toolkit.data.targets import Target, TaskName, fit_target, type_of_labels
from toolkit.data.tasks import Regression, Transform
from toolkit.errors import UserError, under
from toolkit.settings import Count, spread

_SMALLEST_IMAGE = 8


@spread(Splitting)
def from_arrays(
    inputs: Array,
    targets: Array,
    *,
    val: tuple[Array, Array] | None = None,
    test: tuple[Array, Array] | None = None,
    num_tokens: Count | None = None,
    splitting: Splitting,
    split_by: Array = None,
    sample_weight: Array = None,
    task: TaskName | None = None,
    scale_inputs: bool = True,
    scaling: ScalingName = "standard",
    scale_target: bool = True,
    target_transform: Transform | None = None,
    target_names: Sequence[str] | None = None,
) -> Dataset:
    """Make a data set from arrays in memory, by splitting and scaling them.

    Args:
        inputs: Numbers of shape `[N, ...]`, with features or channels last and no missing values.
            If it is a DataFrame, the trained model later finds these columns by name.
        targets: Class labels `[N]`, or numbers `[N, ...]`.
        val: The validation split as a pair `(inputs, targets)`, in place of `val_fraction`.
        test: The test split as a pair `(inputs, targets)`, in place of `test_fraction`.
        num_tokens: The vocabulary size, if the inputs are token ids `[N, length]`. They are then
            not scaled. Integer targets of the same shape give a label for each position, with
            -100 for a position to ignore.
        splitting: The fields of `Splitting`.
        split_by: Each example's group for `split="group"`, or its time for `split="time"`, `[N]`.
        sample_weight: Weights `[N]`. Training examples are sampled in proportion to them.
        task: `"classification"` or `"regression"`. `None` chooses classification for strings, and
            for integers with at most 20 distinct values that repeat.
        scale_inputs: Whether to standardise each feature or channel, if `scaling` is `"standard"`.
        scaling: How to scale the inputs: `"standard"` by the mean and standard deviation,
            `"robust"` by the median and quartiles, or `"quantile"` to a normal distribution.
        scale_target: Whether to standardise a regression target.
        target_transform: `"log"` or `"log1p"`, to train on that function of a regression target.
            Predictions and metrics stay in the original units.
        target_names: A name for each target column, for the columns of predictions.
    """
    pairs = {"train": (as_array(inputs), np.asarray(targets))}
    for name, pair in {"val": val, "test": test}.items():
        if pair is not None:
            with under(name):
                pairs[name] = _held_out(pair, column_names(inputs))
    extras = {"split_by": split_by, "sample_weight": sample_weight}
    scales = scale_inputs, scaling, scale_target, target_transform
    names = column_names(inputs), target_names
    examples = _examples(pairs, extras, splitting, task, scales, *names, tokens=num_tokens)
    overlap = examples.overlap() if len(pairs) > 1 else ()
    return replace(
        examples, warnings=(*code_warnings(inputs), *examples.warnings, *overlap)
    ).dataset()


def _held_out(pair: Any, features: tuple[str, ...] | None) -> tuple[Array, Array]:
    """A split that the user gives, with any named columns in the order of training."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UserError("expected the pair (inputs, targets).")
    return as_array(by_name(pair[0], features)), np.asarray(pair[1])


@spread(Splitting)
def arrays(
    path: str,
    target: str | None = None,
    inputs: str | None = None,
    *,
    val_path: str | None = None,
    val_target: str | None = None,
    test_path: str | None = None,
    test_target: str | None = None,
    splitting: Splitting,
    split_by: str | None = None,
    sample_weight: str | None = None,
    task: TaskName | None = None,
    add_channel: bool | None = None,
    scale_inputs: bool = True,
    scaling: ScalingName = "standard",
    scale_target: bool = True,
    target_transform: Transform | None = None,
) -> Dataset:
    """Load arrays from an `.npz`, `.npy` or IDX file, and split and scale them.

    Inputs are numbers `[N, ...]` with features or channels last. Targets are class labels `[N]` or
    numbers `[N, ...]`. Arrays with names such as `x_train`, `x_val` and `x_test` give the splits.
    An uncompressed `.npy` or IDX file is memory-mapped, so it may be larger than memory.

    Args:
        path: The file with the inputs.
        target: The name of the targets' array in that file, or the path of another file. `None`
            looks for a usual name, such as `y` or `labels`.
        inputs: The name of the inputs' array. `None` looks for a usual name, such as `x`.
        val_path: A file with the validation inputs, in place of `val_fraction`.
        val_target: Like `target`, for `val_path`.
        test_path: A file with the test inputs, in place of `test_fraction`.
        test_target: Like `target`, for `test_path`.
        splitting: The fields of `Splitting`.
        split_by: The array or file `[N]` with the groups for `split="group"`, or with the times
            for `split="time"`.
        sample_weight: The array or file `[N]` with weights. Training examples are sampled in
            proportion to them.
        task: `"classification"` or `"regression"`. `None` chooses classification for strings, and
            for integers with at most 20 distinct values that repeat.
        add_channel: Whether to add a last axis of size 1. `None` adds it to greyscale images:
            `uint8` arrays `[N, height, width]` with sides of at least 8.
        scale_inputs: Whether to standardise each feature or channel, if `scaling` is `"standard"`.
        scaling: How to scale the inputs: `"standard"` by the mean and standard deviation,
            `"robust"` by the median and quartiles, or `"quantile"` to a normal distribution.
        scale_target: Whether to standardise a regression target.
        target_transform: `"log"` or `"log1p"`, to train on that function of a regression target.
            Predictions and metrics stay in the original units.
    """
    main = ArrayFile(existing(path), inputs, target)
    pairs = {name: main.pair(name) for name in Rows._fields if name == "train" or main.has(name)}
    notes = [f"{name} split: the file's own" for name in pairs if name != "train"]
    for name, other, own in (("val", val_path, val_target), ("test", test_path, test_target)):
        if other is not None:
            key, named = f"{name}_target", target if target in main.arrays else None
            file = ArrayFile(existing(other, f"{name}_path"), inputs, own or named, key)
            pairs[name] = file.pair("train")
        elif own is not None:
            raise UserError(f"needs data.{name}_path, the inputs that it is for.", f"{name}_target")
    first = pairs["train"][0]
    has_planes = first.ndim == 3 and min(first.shape[1:]) >= _SMALLEST_IMAGE
    is_grey = has_planes and first.dtype == np.uint8
    if add_channel or first.ndim == 1 or (is_grey and add_channel is None):
        pairs = {name: (x[..., None], y) for name, (x, y) in pairs.items()}
        if is_grey and not add_channel:
            notes.append("taken as grey images; data.add_channel=false keeps 3 axes")
    named_extras = {"split_by": split_by, "sample_weight": sample_weight}
    extras = {key: main.named(name, key) for key, name in named_extras.items() if name is not None}
    scales = scale_inputs, scaling, scale_target, target_transform
    examples = _examples(pairs, extras, splitting, task, scales)
    warnings = (*examples.warnings, *examples.overlap())
    return replace(examples, notes=tuple(notes), warnings=warnings).dataset()


def _examples(
    pairs: Mapping[str, tuple[Array, Array]],
    extras: Mapping[str, Array],
    splitting: Splitting,
    task: TaskName | None,
    scales: tuple[bool, ScalingName, bool, Transform | None],
    features: tuple[str, ...] | None = None,
    names: Sequence[str] | None = None,
    tokens: int | None = None,
) -> Examples:
    """Check, split and scale arrays.

    `pairs` has the inputs and targets of `train`, and of any split that is given whole. `extras`
    has the arrays for `split_by` and `sample_weight`. `scales` are the settings `scale_inputs`,
    `scaling`, `scale_target` and `target_transform`. `features` and `names` name the inputs and
    the targets. With a number of `tokens`, the inputs are ids.
    """
    parts = [pairs[name] for name in Rows._fields if name in pairs]
    for part in parts:
        check_pair(*part, task)
        check_values("inputs", part[0], numeric=True)
        if (shapes := [x.shape[1:] for x in part]) != (first := [x.shape[1:] for x in parts[0]]):
            raise UserError(
                f"the splits' inputs and targets differ in shape: {first} and {shapes}."
            )
    inputs = parts[0][0] if len(parts) == 1 else Joined([x for x, _ in parts])
    targets = np.concatenate([y for _, y in parts])
    targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
    columns = ["target"] if targets.ndim == 1 else [f"target_{k}" for k in range(targets.shape[1])]
    if names is not None and len(names) != len(columns):
        raise UserError(f"expected {len(columns)} name(s), got {len(names)}.", "target_names")
    given = {key: np.asarray(each) for key, each in extras.items() if each is not None}
    for key, array in given.items():
        if array.shape != (count := len(parts[0][0]),):
            raise UserError(
                f"expected one value for each of {count:,} examples, got {array.shape}.", key
            )
        with under(key):
            check_values("values", array, numeric=key == "sample_weight")
    held = (len(pairs[name][0]) if name in pairs else 0 for name in ("val", "test"))
    by, (scale_inputs, scaling, scale_target, transform) = given.get("split_by"), scales
    names, (val, test), kind = names or columns, held, type_of_labels(targets)
    as_ids = tokens and TokenPreparation.of(inputs, tokens)
    is_labelling = targets.shape == inputs.shape and targets.dtype.kind in "iu" and not task
    if targets.ndim > 2 or (tokens and is_labelling):
        if transform:
            raise UserError("is for targets of shape [N] or [N, columns].", "target_transform")
        rows = splitting.rows(np.zeros((len(targets), 1)), by, val, test)
        own = (
            token_labels(inputs, targets, tokens)
            if tokens and is_labelling
            else _array_regression(targets, rows.train, scale_target)
        )
        target = Target(own, own.encode(targets), rows, blocks=splitting.blocks(rows, by))
    else:
        target = fit_target(
            targets, names, task, scale_target, splitting, by, val, test, kind, transform
        )
    if as_ids:
        return Examples(inputs, as_ids, target, given.get("sample_weight"))
    fitted = ArrayPreparation.fit(inputs, target.rows.train, scale_inputs, scaling)
    fitted = fitted if is_first_version() else replace(fitted, features=features)
    source = "the arrays" if len(parts) == 1 else "the joined splits"
    screened = screenings(inputs, features, source, scaling)
    if isinstance(target.task, Regression):
        screened = chain(screened, screenings(targets.reshape(len(targets), -1), names, source))
    warnings = tuple(first_few(each.for_training() for each in screened))
    return Examples(inputs, fitted, target, given.get("sample_weight"), warnings=warnings)


def _array_regression(targets: Array, train: Array, scale: bool) -> ArrayRegression:
    """The task of targets with several axes. They are scaled along the last, as inputs are."""
    mean, std = mean_and_scale(targets, train, scale)
    return ArrayRegression(targets.shape[1:], tuple(mean.tolist()), tuple(std.tolist()))
