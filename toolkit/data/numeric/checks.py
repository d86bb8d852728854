"""Checking arrays that a user gives: their types, their shapes and their odd values."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from toolkit.backend import Array
from toolkit.data.outliers import Screening
from toolkit.data.statistics import blocks, first_not_finite
from toolkit.data.targets import TaskName
from toolkit.errors import UserError, listing

# An array of more values is screened on evenly spaced rows, and on its extreme values.
_SCREENED_VALUES = 1 << 20


def as_array(values: Any) -> Array:
    try:
        array = np.asarray(values)
        return array.astype(np.float64) if array.dtype == object else array
    except (ValueError, TypeError) as error:
        raise UserError(f"the inputs must be numbers, in rows of one shape: {error}.") from error


def check_pair(inputs: Array, targets: Array, task: TaskName | None) -> None:
    """Refuse inputs and targets whose shapes do not fit each other or the task."""
    is_wide = targets.ndim > 2 or (targets.ndim == 2 and targets.shape[1] > 1)
    has_labels = task == "classification" or targets.dtype.kind not in "fiub"
    ranked = targets.ndim > 0 and not (is_wide and has_labels)
    if inputs.ndim < 2 or not ranked or len(inputs) != len(targets):
        raise UserError(
            "expected inputs [N, ...] with labels [N] or numbers [N, ...], "
            f"got shapes {inputs.shape} and {targets.shape}."
        )
    if not inputs.size:
        raise UserError(f"the data set is empty: its inputs have shape {inputs.shape}.")
    check_values("targets", targets, numeric=task == "regression")


def check_values(name: str, array: Array, numeric: bool) -> None:
    """Refuse NaN and infinity, and if `numeric` all that is not real numbers."""
    if numeric and (array.dtype.kind not in "fiub" or array.itemsize > 8):
        raise UserError(f"the {name} must be real numbers of up to 64 bits, got {array.dtype}.")
    if (row := first_not_finite(array)) is not None:
        raise UserError(f"the {name} hold NaN or infinity, first in row {row}. Fill or drop it.")


def screenings(
    array: Array, names: Sequence[str] | None, source: str, scaling: str | None = None
) -> Iterator[Screening]:
    """An outlier screening for each feature or channel of an array. Bytes are not screened."""
    if array.itemsize == 1:
        return
    width, step = array.shape[-1], -(-array.size // _SCREENED_VALUES)
    sample = array[::step].reshape(-1, width)
    rows = np.arange(0, len(array), step).repeat(array.size // len(array) // width)
    ends, end_rows = _extremes(array) if step > 1 else (sample[:0], rows[:0].reshape(0, width))
    for k in range(width):
        subject = f"'{names[k]}'" if names else f"{'feature' if array.ndim == 2 else 'channel'} {k}"
        new = end_rows[:, k] % step > 0
        values, own = np.append(sample[:, k], ends[new, k]), np.append(rows, end_rows[new, k])
        yield Screening(subject, values, source, partial(_row, own), None, scaling)


def _row(rows: Array, place: int) -> str:
    return f"row {rows[place]}"


def _extremes(array: Array) -> tuple[Array, Array]:
    """The smallest and the largest value of each place on the last axis, and their rows."""
    width, signs = array.shape[-1], np.array([[-1], [1]])
    ends, rows = np.full((2, width), -np.inf), np.zeros((2, width), int)
    for block in blocks(array):
        values = array[block].reshape(-1, width)
        places = np.array([values.argmin(axis=0), values.argmax(axis=0)])
        beyond = (own := signs * np.take_along_axis(values, places, axis=0)) > ends
        ends[beyond] = own[beyond]
        rows[beyond] = block.start + places[beyond] // (array.size // len(array) // width)
    return signs * ends, rows


def column_names(table: Any) -> tuple[str, ...] | None:
    """The names of a DataFrame's or an Arrow table's columns, unless they are only numbered."""
    names = tuple(map(str, getattr(table, "column_names", getattr(table, "columns", ()))))
    is_named = len(set(names)) == len(names) and names != tuple(map(str, range(len(names))))
    return names if is_named else None


def code_warnings(table: Any) -> list[str]:
    """A warning if a DataFrame declares some columns as text or categories."""
    types = list(table.dtypes.items()) if hasattr(table, "iloc") and table.ndim == 2 else []
    codes = [name for name, kind in types if kind.name in ("category", "str", "string")]
    codes += [name for name, kind in types if kind.name == "object" and _is_text(table[name])]
    warning = (
        f"{listing(map(repr, codes), 5)}: text or categories, which are taken for quantities here. "
        "If they are codes, encode them with pandas.get_dummies, or use data=table."
    )
    return [warning] if codes else []


def _is_text(column: Any) -> bool:
    return isinstance(next(iter(column)), str)
