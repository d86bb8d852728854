"""Turning the user's labels or numbers into a task, and into the targets that a loss takes."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias
from unicodedata import normalize

import numpy as np

from toolkit.backend import Array
from toolkit.data.array_tasks import ArrayTask
from toolkit.data.rules import is_first_version
from toolkit.data.splits import Rows, Splitting
from toolkit.data.statistics import mean_and_scale
from toolkit.data.tasks import Classification, LabelType, Regression, Task, Transform, transformed
from toolkit.errors import UserError, listing, suggest

TaskName: TypeAlias = Literal["classification", "regression"]

MAX_CLASSES = 10_000
# Whole numbers with no more values than this are taken for classes, unless data.task says not.
GUESSED_CLASSES = 20
TRUTHS = {"false": "0", "true": "1"}
"""The number that each truth value is also written as."""

_CLASS_NAME = re.compile(
    r"label|class|categor|species|(?<![a-z])(type|kind|code|id)(?![a-z])", re.I
)


class Labels(NamedTuple):
    """Text labels without a copy for each example: example k has `names[codes[k]]`."""

    codes: Array
    names: Sequence[str]


Values: TypeAlias = Array | Labels
"""Targets as the user has them: labels [N], or numbers [N] or [N, columns]."""


class Target(NamedTuple):
    """The encoded targets of all examples, and the split that was made with them.

    `blocks` are those of `Splitting.blocks`.
    """

    task: Task
    values: Array
    rows: Rows
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    blocks: Array | None = None


def guess_task(values: Values) -> TaskName:
    """Choose classification for labels and for a few whole numbers, and else regression."""
    if not _are_numbers(values):
        return "classification"
    values = np.asarray(values)
    if values.ndim > 1 or not np.all(values % 1 == 0):
        return "regression"
    kinds = len(np.unique(values))
    return "classification" if kinds <= min(GUESSED_CLASSES, len(values) / 2) else "regression"


def _are_numbers(values: Values) -> bool:
    return not isinstance(values, Labels) and values.dtype.kind in "fiu"


def fit_target(
    values: Values,
    names: Sequence[str],
    task: TaskName | None,
    scale: bool,
    splitting: Splitting,
    by: Array = None,
    val: int = 0,
    test: int = 0,
    label_type: LabelType | None = None,
    transform: Transform | None = None,
) -> Target:
    """Split the examples, make their task, and encode their targets.

    Classes become indices, and numbers get their `transform` and are scaled by the training rows.
    `by`, `val` and `test` are those of `Splitting.rows`.
    Predicted labels get the `label_type`, where the classes allow it.
    """
    if transform and (task == "classification" or not _are_numbers(values)):
        raise UserError("is for a target of numbers, and this one has classes.", "target_transform")
    if transform or (task or guess_task(values)) == "regression":
        numbers = transformed(np.asarray(values, np.float64).reshape(-1, len(names)), transform)
        rows = splitting.rows(numbers, by, val, test)
        mean, std = mean_and_scale(numbers, rows.train, scale)
        regression = Regression(tuple(names), tuple(mean.tolist()), tuple(std.tolist()), transform)
        hints = () if task or transform else _class_hint(values, names[0])
        return Target(
            regression, (numbers - mean) / std, rows, (), hints, splitting.blocks(rows, by)
        )
    labels, classes = as_labels(values)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"'{names[0]}' has {len(classes):,} distinct value(s) ({listing(classes, 3)}), and "
            f"classification needs 2 to {MAX_CLASSES:,}. Choose another target, or another "
            "data.task."
        )
    rows = splitting.rows(labels, by, val, test)
    unseen = np.flatnonzero(np.bincount(labels[rows.train], minlength=len(classes)) == 0)
    target = Target(_classification(tuple(classes), label_type), labels, rows)
    target = target._replace(blocks=splitting.blocks(rows, by))
    if task is None and not isinstance(values, Labels) and values.dtype.kind == "f":
        note = f"{names[0]}: taken as classes; data.task=regression takes it as a number"
        target = target._replace(notes=(note,))
    if len(unseen):
        lacking = listing((classes[k] for k in unseen.tolist()), 5)
        target = target._replace(warnings=(f"no training example has the class {lacking}.",))
    return target


def type_of_labels(values: Array) -> LabelType:
    """The type of an array of labels. Python objects have that of the first."""
    kind = (np.array(values.flat[0]) if values.dtype == object else values).dtype.kind
    types: dict[str, LabelType] = {"b": "bool", "f": "float", "i": "int", "u": "int"}
    return types.get(kind, "text")


def _classification(classes: tuple[str, ...], label_type: LabelType | None) -> Classification:
    """The task, with the label type if that changes the labels and keeps them all apart."""
    plain, typed = Classification(classes), Classification(classes, label_type)
    with suppress(ValueError, OverflowError):
        is_other = typed.labels.dtype != plain.labels.dtype and not is_first_version()
        return typed if is_other and len(set(typed.labels)) == len(classes) else plain
    return plain


def _class_hint(values: Array, name: str) -> tuple[str, ...]:
    """A warning if whole numbers that are regressed have the name or the numbering of classes."""
    if values.ndim > 1 or (values[:100] % 1).any() or (values % 1).any():
        return ()
    kinds, counts = np.unique(values, return_counts=True)
    is_numbered = kinds[0] in (0, 1) and kinds[-1] - kinds[0] == len(kinds) - 1
    is_balanced = counts.max() <= 5 * counts.min() and counts.mean() >= 5
    warning = (
        f"'{name}' is taken for a quantity, since it has more than {GUESSED_CLASSES} values. If "
        f"its {len(kinds):,} whole numbers are classes, set data.task=classification."
    )
    is_likely = (is_numbered and is_balanced) or (_CLASS_NAME.search(name) and counts.mean() >= 2)
    return (warning,) if is_likely and GUESSED_CLASSES < len(kinds) <= MAX_CLASSES else ()


def as_labels(values: Values) -> Labels:
    """Turn targets into labels, with only the names that occur.

    Numbers are sorted by size, and text by the alphabet in any case.
    """
    if not isinstance(values, Labels):
        kinds, codes = np.unique(values, return_inverse=True)
        values = Labels(codes.reshape(-1), [_spelled(kind) for kind in kinds.tolist()])
        if kinds.dtype.kind in "fiu":
            return values
    codes, names = values
    present = np.flatnonzero(np.bincount(codes, minlength=len(names))).tolist()
    order = sorted(present, key=lambda k: (names[k].casefold(), names[k]))
    places = np.zeros(len(names), np.int64)
    places[order] = np.arange(len(order))
    return Labels(places[codes], [names[k] for k in order])


def encode_target(values: Values, task: Task) -> tuple[Array, list[str]]:
    """Encode new targets for a trained task, with notes on the labels that were respelled."""
    if isinstance(task, Regression):
        numbers = None if isinstance(values, Labels) else values.reshape(len(values), -1)
        if numbers is None or numbers.dtype.kind not in "fiub" or numbers.shape[1] != task.outputs:
            raise UserError(f"expected numbers for {listing(task.columns)} as the targets.")
        return task.encode(numbers), []
    if isinstance(task, ArrayTask) and not isinstance(values, Labels):
        return task.encode(values), []
    if not isinstance(task, Classification):
        return values, []
    codes, names = as_labels(values)
    known = [same_label(name, task.classes) for name in names]
    if None in known:
        unknown = names[known.index(None)]
        raise UserError(
            f"the model has no class '{unknown}'. {suggest(unknown, task.classes)} Correct that "
            "label, or leave its rows out."
        )
    pairs = zip(names, known, strict=True)
    notes = [f"'{a}' is taken for the class '{b}'" for a, b in pairs if a != b]
    return np.array([task.classes.index(name) for name in known])[codes], notes


def merge_spellings(labels: Labels) -> tuple[Labels, tuple[str, ...]]:
    """Put each class under its commonest spelling, with a note if that changes any."""
    codes, names = labels
    chosen: dict[str, int] = {}
    by_count = np.argsort(-np.bincount(codes, minlength=len(names)), kind="stable").tolist()
    places = {k: chosen.setdefault(folded(names[k]), k) for k in by_count}
    notes = respelling_notes((names[k], names[place]) for k, place in sorted(places.items()))
    return Labels(np.array([places[k] for k in range(len(names))])[codes], names), notes


def respelling_notes(pairs: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """A note on respelled labels, from pairs of a written label and the class it is taken for."""
    changed = [f"'{word}' as '{name}'" for word, name in pairs if word != name]
    note = f"took the label {listing(changed, 4)}; data.case_sensitive=true keeps them apart"
    return (note,) if changed else ()


def same_label(name: str, known: Sequence[str]) -> str | None:
    """The one known label that `name` spells, whatever its case, padding or final full stop.

    True and false are also spelled 1 and 0.
    """
    if name in known:
        return name
    alike = [each for each in known if folded(each) == folded(name)]
    alike = alike or [each for each in known if as_digit(each) == as_digit(name)]
    return alike[0] if len(alike) == 1 else None


def as_digit(word: str) -> str:
    """A word with true and false as 1 and 0."""
    return TRUTHS.get(word.lower(), word)


def folded(label: str) -> str:
    """Normalise a label's case, accents, spacing and final full stop, for comparing it."""
    return " ".join(composed(label).casefold().split()).removesuffix(".")


def composed(word: str) -> str:
    """A word with each accented letter as one character. Models may have stored it as two."""
    return normalize("NFC", word)


def _spelled(value: Any) -> str:
    """A value as the name of a class: 3.0 is '3'."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value)) if isinstance(value, float) and value % 1 == 0 else str(value)
