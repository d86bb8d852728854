"""Reading the target columns of a sheet, as labels or as numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toolkit.backend import Array
from toolkit.data.tables.features.levels import commonest, group_spellings, level_key
from toolkit.data.tables.parsing.cells import Cells, StrayError
from toolkit.data.tables.parsing.durations import UNITS
from toolkit.data.tables.parsing.numbers import read_numbers
from toolkit.data.tables.sheet import Sheet, is_blank
from toolkit.data.targets import TRUTHS, Labels, Values, as_digit, respelling_notes
from toolkit.errors import UserError

_FEWEST_TO_SUM = 6


class TargetColumns(NamedTuple):
    """The targets of the rows that have them, and the sheet without the other rows."""

    sheet: Sheet
    values: Values
    decimal: str | None = None
    unit: str | None = None


def read_targets(
    sheet: Sheet,
    names: Sequence[str],
    labelled: bool,
    decimal: str | None = None,
    unit: str | None = None,
) -> TargetColumns:
    """Read the targets, as labels if `labelled`, and leave out the rows that lack one.

    Labels come in every spelling that they have.
    """
    columns = [Cells(sheet, name) for name in names]
    if labelled:
        codes, words, _ = text = columns[0].text
        absent = ~text.known[codes]
        labels = Labels(codes[~absent], [level_key(word, True) for word in words.to_pylist()])
        return TargetColumns(_without(columns, absent[:, None]), labels)
    try:
        found = [read_numbers(cells, decimal, unit=unit) for cells in columns]
    except StrayError as error:
        error.problem += " If the target holds classes, train with data.task=classification."
        raise
    values = np.stack([each.values for each in found], axis=1)
    rest = _without(columns, absent := np.isnan(values))
    values = values[~absent.any(axis=1)]
    _warn_of_totals(rest, values)
    unit = found[0].unit if found[0].unit in UNITS else None
    return TargetColumns(rest, values if len(names) > 1 else values[:, 0], found[0].decimal, unit)


def joined(parts: Sequence[TargetColumns], case_sensitive: bool) -> Values:
    """Concatenate the targets of all files, and merge the spellings of each class.

    A class is spelled as it mostly is in the first file to have it.
    """
    if not isinstance(parts[0].values, Labels):
        return np.concatenate([part.values for part in parts])
    places: dict[str, int] = {}
    classes, codes = list[str](), []
    for sheet, (own, words), *_ in parts:
        if len(classes) == 2 and {name.lower() for name in classes} == TRUTHS.keys():
            truths = {as_digit(name): name for name in classes}
            words = [truths.get(word, word) for word in words]
        groups = group_spellings(words, np.bincount(own, minlength=len(words)), case_sensitive)
        for key in groups:
            if places.setdefault(key, len(classes)) == len(classes):
                classes.append(commonest(groups[key]))
        pairs = [(word, classes[places[key]]) for key in groups for word in groups[key]]
        sheet.notes.extend(respelling_notes(pairs))
        codes.append(np.array([places.get(level_key(w, case_sensitive), 0) for w in words])[own])
    return Labels(np.concatenate(codes), classes)


def _without(columns: Sequence[Cells], absent: Array) -> Sheet:
    """Leave out the rows with a missing target, with a warning. `absent` is a mask [N, columns]."""
    sheet, rows = columns[0].sheet, np.flatnonzero(absent.any(axis=1))
    if not len(rows):
        return sheet
    cells = columns[absent[rows[0]].argmax()]
    if len(rows) == len(absent):
        raise UserError(f"no row of {sheet.name} has a value for '{cells.name}'.", "target")
    marked = rows[absent[rows, columns.index(cells)] & ~is_blank(cells.raw.take(rows))]
    mark = cells.shown(int(marked[0])) if len(marked) and not cells.holds_numbers else None
    hint = f" If '{mark}' is a class, set 'data.not_missing=[{mark}]'." if mark else ""
    sheet.warnings.append(
        f"{len(rows):,} row(s) of {sheet.name} have no '{cells.name}' and are left out, first "
        f"{sheet.place(rows[0])}.{hint}"
    )
    return sheet.without(rows)


def _warn_of_totals(sheet: Sheet, values: Array) -> None:
    """Warn if the last target is the sum of the others. A row of totals may have any label."""
    if len(values) < _FEWEST_TO_SUM:
        return
    above, last = values[:-1], values[-1]
    if np.allclose(above.sum(axis=0), last, 1e-4, 0) and np.all(abs(last) > abs(above).max(axis=0)):
        sheet.warnings.append(
            f"the target in {sheet.where(len(values) - 1)} is the sum of those above it. "
            "If that is a row of totals, data.footer_rows skips it."
        )
