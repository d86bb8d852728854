"""Reading tables for other kinds of data: a matrix of numbers, or a few columns of text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.backend import Array
from toolkit.data.tables.features.labels import are_names, holds_labels, label_type
from toolkit.data.tables.features.targets import read_targets
from toolkit.data.tables.formats.dispatch import read_sheet
from toolkit.data.tables.formats.in_memory import typed_sheet
from toolkit.data.tables.parsing.cells import Cells
from toolkit.data.tables.parsing.kinds import is_numeric_id, kind_of
from toolkit.data.tables.parsing.numbers import read_numbers
from toolkit.data.tables.settings import Dialect
from toolkit.data.tables.sheet import ReaderOptions, Sheet, plain_name, possible_names, trimmed_text
from toolkit.data.targets import Labels, TaskName
from toolkit.data.tasks import LabelType
from toolkit.errors import UserError

_TARGET_NAMES = ("target", "label", "class", "y")


def read_text_columns(file: Path, is_value: Callable[[str], bool]) -> dict[str, list[str]]:
    """Read every column as trimmed text, with '' for an empty cell.

    The first row is the header, unless `is_value` holds for one of its cells.
    """
    for header in (False, True):
        sheet = read_sheet(file, ReaderOptions(Dialect(header=header)))
        columns = {name: trimmed_text(sheet.column(name)).to_pylist() for name in sheet.columns}
        if any(is_value(cells[0]) for cells in columns.values()):
            break
    return columns


def as_numbers(name: str, words: Sequence[str]) -> Array | None:
    """Parse words as numbers, with NaN for a stray word. None if they are no column of numbers."""
    cells = Cells(typed_sheet("the table", [name], [words], Dialect()), name)
    if kind_of(cells) != "numeric":
        return None
    try:
        return read_numbers(cells, lenient=True).values
    except UserError as error:  # Its advice names settings that only data=table has.
        raise UserError(
            f"the numbers in '{name}' are too large, or their decimal mark is unclear. Write "
            "them as in 1250.5."
        ) from error


def as_target(
    name: str, words: Sequence[str], task: TaskName | None
) -> tuple[bool, LabelType | None]:
    """Whether words that look like numbers are the names of classes, and their type as labels."""
    cells = Cells(typed_sheet("the table", [name], [words], Dialect()), name)
    return are_names(cells, task), label_type(cells)


def read_matrix(
    file: Path,
    width: int,
    targets: bool = False,
    target: str | None = None,
    features: Sequence[str] = (),
) -> Any:
    """Read a table of numbers as float64 [N, width], or with `targets` as (inputs, targets).

    If the model's `features` have names and the table a header, the inputs are found by name.
    """
    features = [plain_name(name) for name in features]
    expected = [*possible_names(() if target is None else target), *features]
    sheet = read_sheet(file, ReaderOptions(Dialect(), expected, (), labels=expected)).trimmed()
    if features and sheet.header:
        sheet.require_columns(names := features, features)
        others = [name for name in sheet.columns if name not in features]
        target_names = (
            others * (len(others) == 1) if target is None else sheet.find_all(target, "target")
        )
    else:
        target_names = _target_columns(sheet, width, targets, target)
        names = [name for name in sheet.columns if name not in target_names]
    if len(names) != width or (targets and not target_names):
        raise UserError(
            f"the model takes {width} numbers a row{', and a target' * targets}, but {sheet.name} "
            f"has {len(sheet.columns)} column(s). Remove any others, or name the target's column "
            "with data.target."
        )
    inputs = np.stack([_complete(Cells(sheet, name)) for name in names], axis=1)
    if not targets:
        return inputs
    rest, values, *_ = read_targets(sheet, target_names, holds_labels(sheet, target_names, None))
    if len(rest) < len(sheet):
        raise UserError(f"{len(sheet) - len(rest):,} row(s) of {sheet.name} have no target.")
    return inputs, np.array(values.names)[values.codes] if isinstance(values, Labels) else values


def _target_columns(sheet: Sheet, width: int, targets: bool, target: str | None) -> list[str]:
    """The target columns: those that `target` names, or the one that evidently holds it."""
    names = list(sheet.columns)
    if len(names) == width and not targets:
        return []
    if target is not None:
        return sheet.find_all(target, "target")
    if len(names) != width + 1:
        return []
    if named := [name for name in names if name.lower() in _TARGET_NAMES[:3]]:
        return named[-1:]
    # Else the extra column may as well be the first, and all the inputs would be one place off.
    last, first = Cells(sheet, names[-1]), Cells(sheet, names[0])
    is_evident = names[-1].lower() in _TARGET_NAMES or kind_of(last) == "categorical"
    is_assumed = targets and not is_numeric_id(names[0], _complete(first))
    return names[-1:] if is_evident or is_assumed else []


def _complete(cells: Cells) -> Array:
    """Parse a column of numbers in which none may be missing."""
    values = read_numbers(cells).values
    if (gaps := np.isnan(values)).any():
        raise UserError(
            f"column '{cells.name}' has no number in {cells.sheet.where(gaps.argmax())}, and this "
            "model was trained without gaps. Fill it."
        )
    return values
