"""Turning the files of a table into examples that are ready to train on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from toolkit.backend import Array
from toolkit.data.dataset import Examples
from toolkit.data.outliers import first_few
from toolkit.data.splits import Splitting
from toolkit.data.tables.columns import CategoryColumn, TextColumn
from toolkit.data.tables.features.encoding import compact_rows, encode, screening
from toolkit.data.tables.features.fitting import FREE_TEXT, IDS, INDEX, FittedInputs, fit_inputs
from toolkit.data.tables.features.labels import holds_labels, label_type
from toolkit.data.tables.features.leaks import leak_warnings
from toolkit.data.tables.features.levels import level_key
from toolkit.data.tables.features.targets import TargetColumns, joined, read_targets
from toolkit.data.tables.formats.dispatch import read_sheet
from toolkit.data.tables.parsing.cells import Cells
from toolkit.data.tables.parsing.dates import read_dates
from toolkit.data.tables.parsing.kinds import is_id_name, kind_of
from toolkit.data.tables.parsing.numbers import read_numbers
from toolkit.data.tables.preparation import TablePreparation
from toolkit.data.tables.settings import Choices, Dialect, Roles
from toolkit.data.tables.sheet import ReaderOptions, Sheet, listed_names, possible_names
from toolkit.data.targets import Labels, TaskName, fit_target, guess_task
from toolkit.errors import UserError, listing


def examples(
    files: Mapping[str, Path],
    roles: Roles,
    dialect: Dialect,
    choices: Choices,
    splitting: Splitting,
    fitted: TablePreparation | None,
) -> Examples:
    """Read, split, fit and encode a table, or with `fitted` encode it as an earlier one was.

    `files` are under their settings: `path`, then any of `val_path` and `test_path`.
    """
    dialect = fitted.with_missing_marks(dialect) if fitted else dialect
    options = _reader_options(roles, dialect, choices, fitted)
    sheet = _training_sheet(files["path"], options, fitted)
    names, targets = tuple(sheet.columns), _target_names(sheet, roles, choices)
    transform = roles.target_transform
    task = roles.task or ("regression" if transform else _listed_task(sheet, targets, choices))
    main = read_targets(sheet, targets, holds_labels(sheet, targets, task))
    held = {key: _held_out(files[key], dialect, main, targets) for key in files if key != "path"}
    sheet, values = main.sheet, joined([main, *held.values()], choices.case_sensitive)
    val, test = (len(held[key].sheet) if key in held else 0 for key in ("val_path", "test_path"))

    by, weight = (_role(sheet, roles, key, targets) for key in ("split_by", "sample_weight"))
    time = by if splitting.split == "time" else None
    order = None if by is None else _order(Cells(sheet, by), time is not None, choices)
    is_classes = (task or guess_task(values)) == "classification"
    kind = label_type(Cells(sheet, targets[0])) if is_classes else None
    target = fit_target(
        values, targets, task, roles.scale_target, splitting, order, val, test, kind, transform
    )
    _remark_on_targets([main, *held.values()], targets, task, is_classes)
    weights = None if weight is None else np.pad(_weights(Cells(sheet, weight)), (0, val + test))

    taken = {*targets, *(name for name in (by, weight) if name and name != time)}
    if fitted:
        inputs = _reused(sheet, fitted, [*taken, *sheet.find_all(choices.drop, "drop")])
    else:
        inputs = fit_inputs(sheet, target.rows.train, choices, taken, time)
    sheets = [sheet, *(each.sheet for each in held.values())]
    compact = _compact(inputs, sheets[1:], names)

    notes = [f"{each.name}: {note}" for each in sheets for note in each.notes] + inputs.notes
    warnings = [warning for each in sheets for warning in each.warnings]
    warnings += leak_warnings(compact, inputs.columns, targets, values, target)
    coded = fitted.coded if fitted else choices.one_hot is False or None
    preparation = replace(_preparation(inputs, main, targets), coded=coded)
    found = Examples(compact, preparation, target, weights, tuple(notes))
    return replace(found, warnings=(*warnings, *found.overlap(lambda: _lost(sheets, inputs))))


def _remark_on_targets(
    parts: Sequence[TargetColumns], names: Sequence[str], task: TaskName | None, is_classes: bool
) -> None:
    """Add to the sheets what the user should know of their targets: guesses, and odd values."""
    sheet, values, _, unit = parts[0]
    if unit:
        sheet.notes.append(f"{names[0]}: durations, which are predicted in {unit}")
    if task is None and isinstance(values, Labels) and kind_of(Cells(sheet, names[0])) == "numeric":
        sheet.notes.append(
            f"{names[0]}: taken as classes; data.task=regression takes it as a number"
        )
    for sheet, values, *_ in () if is_classes else parts:
        columns = zip(names, np.reshape(values, (len(sheet), -1)).T, strict=True)
        found = (screening(Cells(sheet, name), own, None).for_training() for name, own in columns)
        sheet.warnings.extend(first_few(found))


def _lost(sheets: Sequence[Sheet], inputs: FittedInputs) -> list[Array]:
    """Hash the cells of the columns that encoding may drop details of, to confirm duplicates.

    Those are categories, text and unused columns. Ids do not count: duplicates may differ in them.
    """
    names = [x.name for x in inputs.columns if isinstance(x, CategoryColumn | TextColumn)]
    for name, reason in inputs.left_out:
        is_unique = reason != FREE_TEXT and Cells(sheets[0], name).text.counts.max() <= 1
        if not (is_id_name(name) or is_unique or reason in (IDS, INDEX)):
            names += [name] * all(name in sheet.columns for sheet in sheets)

    def hashes(cells: Cells) -> Array:
        keys = [hash(level_key(word, False)) for word in cells.text.words.to_pylist()]
        return np.array(keys, np.int64)[cells.text.codes]

    return [np.concatenate([hashes(Cells(sheet, name)) for sheet in sheets]) for name in names]


def _compact(inputs: FittedInputs, others: Sequence[Sheet], names: Sequence[str]) -> Array:
    """The compact rows of the training file, followed by those of the `others`."""
    for other in others:
        other.require_columns([column.name for column in inputs.columns], names)
    compact = compact_rows([inputs.slots, *(encode(other, inputs.columns) for other in others)])
    inputs.slots.clear()  # They take as much memory again.
    return compact


def _preparation(
    inputs: FittedInputs, main: TargetColumns, targets: Sequence[str]
) -> TablePreparation:
    """Collect what a trained model must store to read rows as training did."""
    return TablePreparation(
        inputs.columns,
        inputs.left_out,
        names=tuple(main.sheet.columns),
        header=main.sheet.header,
        targets=tuple(targets),
        labelled=isinstance(main.values, Labels),
        target_decimal=main.decimal,
        target_unit=main.unit,
        missing=tuple(map(str, main.sheet.dialect.missing)),
        not_missing=tuple(map(str, main.sheet.dialect.not_missing)),
    )


def _reader_options(
    roles: Roles, dialect: Dialect, choices: Choices, fitted: TablePreparation | None
) -> ReaderOptions:
    """Tell the reader which names to expect, and which columns not to convert to numbers."""
    expected = possible_names(roles.target) + list(fitted.names if fitted else ())
    labels = possible_names(roles.target)
    verbatim = [
        x for own in (choices.categorical, choices.dates, choices.text) for x in possible_names(own)
    ]
    verbatim += labels * (roles.task == "classification")
    verbatim += [] if roles.split_by is None else [roles.split_by]
    return ReaderOptions(
        dialect, expected, verbatim + (fitted.verbatim if fitted else []), (), labels
    )


def _training_sheet(file: Path, options: ReaderOptions, fitted: TablePreparation | None) -> Sheet:
    """Read the training file. Without a header, it takes the column names of `fitted`."""
    sheet = read_sheet(file, options)
    if fitted and not sheet.header:
        return sheet.aligned([fitted.names], fitted.header)
    return sheet.trimmed()


def _held_out(
    file: Path, dialect: Dialect, main: TargetColumns, targets: Sequence[str]
) -> TargetColumns:
    """Read a validation or test file, which has the columns of the `main` one."""
    names = list(main.sheet.columns)
    sheet = read_sheet(file, ReaderOptions(dialect, names)).aligned([names], main.sheet.header)
    sheet.require_columns(targets, names)
    return read_targets(sheet, targets, isinstance(main.values, Labels), main.decimal, main.unit)


def _target_names(sheet: Sheet, roles: Roles, choices: Choices) -> list[str]:
    """The names of the target columns, none of which may be dropped."""
    if not (targets := sheet.find_all(roles.target, "target")):
        raise UserError("expected at least one column.", "target")
    if len(targets) < len(listed_names(roles.target, sheet.columns)):
        sheet.warnings.append(
            f"data.target names a column more than once, so the targets are only "
            f"{listing(targets)}. Name each once."
        )
    if both := [name for name in sheet.find_all(choices.drop, "drop") if name in targets]:
        raise UserError(f"'{both[0]}' is the target. Take it off this list.", "drop")
    return targets


def _listed_task(sheet: Sheet, targets: Sequence[str], choices: Choices) -> TaskName | None:
    """The task that follows from listing the target in `data.categorical` or `data.numeric`."""
    if targets[0] in sheet.find_all(choices.categorical, "categorical"):
        return "classification"
    return "regression" if targets[0] in sheet.find_all(choices.numeric, "numeric") else None


def _role(sheet: Sheet, roles: Roles, key: str, targets: Sequence[str]) -> str | None:
    """The column that the setting `key` names, if it is set. It must not be a target."""
    if (name := getattr(roles, key)) is None:
        return None
    if (found := sheet.find(name, key)) in targets:
        raise UserError(f"'{found}' is the target. Name another column.", key)
    return found


def _order(cells: Cells, is_time: bool, choices: Choices) -> Array:
    """Each row's time, or a number for its group that depends on the groups' names alone."""
    if not is_time:
        keys = [level_key(word, choices.case_sensitive) for word in cells.text.words.to_pylist()]
        ranks = {key: rank if key else np.nan for rank, key in enumerate(sorted(set(keys)))}
        groups = np.array([ranks[key] for key in keys])[cells.text.codes]
        return _complete(cells, groups, "split_by")
    kind = "dates" if cells.name in cells.sheet.find_all(choices.dates, "dates") else kind_of(cells)
    if kind == "categorical":
        raise UserError(f"a time must be a date or a number, but {cells.at(0)} is not.", "split_by")
    times = read_dates(cells).seconds if kind == "dates" else read_numbers(cells).values
    return _complete(cells, times, "split_by")


def _weights(cells: Cells) -> Array:
    """Parse the column of sample weights."""
    weights = _complete(cells, read_numbers(cells).values, "sample_weight")
    if (negative := weights < 0).any():
        raise UserError(f"{cells.at(int(negative.argmax()))} is below 0.", "sample_weight")
    return weights


def _complete(cells: Cells, values: Array, key: str) -> Array:
    """Give back a column's values, after checking that none is missing."""
    if (gaps := np.isnan(values)).any():
        place = cells.sheet.where(gaps.argmax())
        raise UserError(f"every row needs a '{cells.name}', but {place} has none. Fill it.", key)
    return values


def _reused(sheet: Sheet, fitted: TablePreparation, barred: Sequence[str]) -> FittedInputs:
    """Encode the inputs of an earlier run, none of which may be `barred`."""
    names = fitted.input_columns
    sheet.require_columns(names, fitted.names)
    if both := [name for name in names if name in barred]:
        raise UserError(f"'{both[0]}' is an input of the trained model, and must stay one.")
    note = f"{len(names):,} input column(s), prepared as for the trained model"
    return FittedInputs(fitted.columns, encode(sheet, fitted.columns), fitted.left_out, [note])
