"""Deciding whether a target column holds labels, and of which type."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from toolkit.data.rules import is_first_version
from toolkit.data.tables.parsing.cells import Cells, is_among, matches
from toolkit.data.tables.parsing.durations import are_durations
from toolkit.data.tables.parsing.kinds import holds_codes, is_free_text, kind_of
from toolkit.data.tables.parsing.numbers import are_numbers
from toolkit.data.tables.sheet import Sheet, is_text
from toolkit.data.targets import GUESSED_CLASSES, TRUTHS, TaskName, type_of_labels
from toolkit.data.tasks import LabelType
from toolkit.errors import UserError

# The labels that lose something as numbers: leading zeros, digits beyond a float's, a last zero.
_LOSSY_WHOLE = r"^-?(0\d+|\d{16,})$"
_LOSSY = rf"{_LOSSY_WHOLE}|^-?0\d|[.,]\d*[1-9]0+$|\d[eE]"


def holds_labels(sheet: Sheet, names: Sequence[str], task: TaskName | None) -> bool:
    """Whether the target is read as text. Classes are read as numbers if that loses nothing."""
    columns = [Cells(sheet, name) for name in names]
    if len(names) == 1 and are_names(columns[0], task):
        return True
    text = [cells for cells in columns if _is_text(cells, task)]
    if len(names) > 1 and (text or task == "classification"):
        name = (text or columns)[0].name
        raise UserError(
            f"several targets must all be numbers, for regression, but '{name}' holds classes. "
            "Train a model for each target.",
            "target",
        )
    if not text:
        return False
    known = text[0].text.known
    example = text[0].shown(text[0].first_row(known))
    if task == "regression":
        raise UserError(
            f"regression needs numbers, but '{names[0]}' holds text such as '{example}'. Use "
            "data.task=classification.",
            "task",
        )
    if task is None and is_free_text(text[0].text.counts[known]):
        raise UserError(
            f"'{names[0]}' holds text that differs in most rows, such as '{example}'. If these are "
            "numbers, remove their units; if they are classes, set data.task=classification.",
            "target",
        )
    is_many = np.count_nonzero(known) > GUESSED_CLASSES and not is_first_version()
    if task is None and is_many and kind_of(text[0]) == "dates":
        raise UserError(
            f"'{names[0]}' holds dates such as '{example}'. To predict a time, give it as a number "
            "or a duration. If they are classes, set data.task=classification.",
            "target",
        )
    return True


def are_names(cells: Cells, task: TaskName | None) -> bool:
    """Whether a target's numbers are the names of classes, which must stay as they are written."""
    if task == "regression" or is_first_version() or pa.types.is_floating(cells.raw.type):
        return False
    counts, is_given = cells.text.counts[cells.text.known], task is not None
    if not is_given and (is_free_text(counts) or kind_of(cells) != "numeric"):
        return False
    lossy = matches(cells.distinct, _LOSSY if is_given else _LOSSY_WHOLE).any()
    is_declared = cells.sheet.typed and is_text(cells.raw) and is_given
    return (
        holds_codes(cells)
        or is_declared
        or bool(lossy and (is_given or len(counts) <= GUESSED_CLASSES))
    )


def label_type(cells: Cells) -> LabelType | None:
    """The type that a target's labels have in their file, where its classes do not show it."""
    kind = cells.raw.type
    if cells.sheet.typed and not is_text(cells.raw):
        return type_of_labels(np.zeros(1, kind.to_pandas_dtype()))
    if cells.sheet.typed:
        return "text"
    if is_among(words := cells.distinct, set(TRUTHS)).all():
        return "bool"
    is_float = matches(words, r"^-?(0|[1-9]\d{0,14})([.,](0|\d*[1-9]))?$").all()
    return "float" if is_float and matches(words, "[.,]").any() else None


def _is_text(cells: Cells, task: TaskName | None) -> bool:
    """Whether a target column must be read as labels rather than numbers."""
    if cells.holds_numbers:
        return False
    if task == "classification":
        return not are_numbers(cells.text.words, cells.text.counts)[cells.text.known].all()
    words = cells.distinct
    is_many = (task or len(words) > GUESSED_CLASSES) and not is_first_version()
    # In a target, 14:30 is a duration. Only among the inputs is it a time of day.
    if is_many and len(words) and are_durations(words).all():
        return False
    return bool(len(words)) and kind_of(cells) != "numeric"
