"""Fitting each input column on the training rows, and saying what was decided."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from toolkit.backend import Array
from toolkit.data.curves import fit_curve
from toolkit.data.outliers import first_few
from toolkit.data.rules import is_first_version
from toolkit.data.statistics import is_constant
from toolkit.data.tables.columns import DAY, Column, DateColumn, NumberColumn
from toolkit.data.tables.features.encoding import date_slots, in_parallel, number_slots, screening
from toolkit.data.tables.features.levels import fit_levels, group_spellings, level_codes, level_note
from toolkit.data.tables.features.words import fit_words, word_slots
from toolkit.data.tables.parsing.cells import Cells, StrayError, matches
from toolkit.data.tables.parsing.dates import read_dates
from toolkit.data.tables.parsing.kinds import (
    holds_codes,
    is_free_text,
    is_index,
    is_named_code,
    is_numeric_id,
    kind_of,
    may_be_dates,
)
from toolkit.data.tables.parsing.numbers import are_numbers, read_numbers
from toolkit.data.tables.settings import MAX_FEATURES, Choices, ColumnKind, Dialect
from toolkit.data.tables.sheet import Sheet
from toolkit.errors import UserError, listing

# A level is rare below this many training rows, or below 1% of them if that is fewer.
_RARE = 5
_MEDIAN_ROWS = 100_000
_NOTES = 40
_PLAIN_NUMBERS = 12  # Their names tell little, and would bury the other notes.
_EMPTY, _CONSTANT = "empty in the training rows", "constant in the training rows"
IDS, FREE_TEXT, INDEX = "ids or row numbers", "ids or free text", "a saved index"
_CODES = "codes that seldom repeat; data.numeric takes them as numbers"
_UNDO = dict.fromkeys([IDS, INDEX], "; data.keep keeps them") | {
    FREE_TEXT: "; data.keep keeps them, and data.text takes their words"
}


class FittedColumn(NamedTuple):
    """The result of fitting one column: the `column`, and its slots for every row.

    `note` says what was decided. Without a column, it says why that is left out.
    """

    note: str
    column: Column | None = None
    slots: Sequence[Array] = ()
    warnings: Sequence[str] = ()
    outlier_warning: str = ""
    """The warning about outliers, a missing-value code or skew."""


class FittedInputs(NamedTuple):
    """The fitted input columns, their slots for every row, and the columns that are left out."""

    columns: tuple[Column, ...]
    slots: list[Array]
    left_out: tuple[tuple[str, str], ...]
    notes: list[str]


def fit_inputs(
    sheet: Sheet, train: Array, choices: Choices, taken: Collection[str], time: str | None
) -> FittedInputs:
    """Fit the columns that are not `taken` on the `train` rows.

    `time` is the column that orders a split by time. The sheet's numbers and dates are freed on
    the way, to save memory.
    """
    dropped = sheet.find_all(choices.drop, "drop")
    kinds = _given_kinds(sheet, choices)
    kept = {*sheet.find_all(choices.keep, "keep"), *kinds, time}
    names = [name for name in sheet.columns if name not in taken and name not in dropped]

    def fit(name: str) -> FittedColumn:
        found = _Fitter(sheet, name, train, choices, name in kept).fit(
            kinds.get(name), name == time
        )
        if isinstance(found.column, NumberColumn | DateColumn):
            sheet.release(name)
        return found

    fits = dict(zip(names, in_parallel(fit, names, len(train)), strict=True))
    if not any(each.column for each in fits.values()) and not is_first_version():
        texts = [name for name in names if fits[name].note == FREE_TEXT and _has_words(sheet, name)]
        kinds |= dict.fromkeys(texts, "text")
        fits |= {name: fit(name) for name in texts}
    if not any(each.column for each in fits.values()):  # Running numbers are then all there is.
        kept.update(ids := [name for name in names if fits[name].note in (IDS, INDEX)])
        fits |= {name: fit(name) for name in ids}
    fits |= dict.fromkeys(dropped, FittedColumn("listed in data.drop"))
    sheet.warnings.extend(warning for each in fits.values() for warning in each.warnings)
    sheet.warnings.extend(first_few(each.outlier_warning for each in fits.values()))
    columns = tuple(each.column for each in fits.values() if each.column)
    _require_inputs(columns, notes := _notes(fits))
    left_out = tuple((name, each.note) for name, each in fits.items() if not each.column)
    return FittedInputs(columns, [slot for x in fits.values() for slot in x.slots], left_out, notes)


class _Fitter:
    """Fits one column. If it is `kept`, it is not taken for an id, and no level is rare."""

    def __init__(self, sheet: Sheet, name: str, train: Array, choices: Choices, kept: bool) -> None:
        # Its warnings are its own, or their order would depend on the threads.
        self._cells = Cells(replace(sheet, warnings=[]), name)
        self._train, self._choices, self._kept = train, choices, kept

    def fit(self, given: ColumnKind | None, is_time: bool) -> FittedColumn:
        """Fit the column as the `given` kind, which is lenient with stray words, or as inferred."""
        kind, may_be_codes = given or kind_of(self._cells), given is None and not is_time
        if kind == "text":
            return self._words()
        if kind == "numeric" and may_be_codes and holds_codes(self._cells):
            return self._codes()
        if kind == "categorical":
            return self._categories(given is None)
        try:
            lenient = given is not None
            found = (
                self._numbers(lenient, may_be_codes) if kind == "numeric" else self._dates(lenient)
            )
        except StrayError as error:
            error.problem += (
                f" Or list the column in data.{kind}, which takes all such cells as missing, or in "
                "data.categorical or data.drop."
            )
            raise
        return found._replace(warnings=self._cells.sheet.warnings)

    def _numbers(self, lenient: bool, may_be_codes: bool) -> FittedColumn:
        """Fit the column as numbers, unless it holds codes, ids, one value or none."""
        cells, name, scaling = self._cells, self._cells.name, self._choices.scaling
        values, decimal, unit = read_numbers(cells, lenient=lenient)
        self._require_values(values, "numeric" if lenient else "missing")
        if not self._kept and is_index(cells, values):
            return FittedColumn(INDEX)
        if may_be_codes and is_named_code(name, values):
            return self._codes()
        if not self._kept and is_numeric_id(name, values):
            return FittedColumn(IDS)
        usual = float(np.fmin.reduce(own := values.take(self._train))), float(np.fmax.reduce(own))
        curve = None if np.isnan(usual[0]) else fit_curve(own, scaling)
        if isinstance(found := _statistics(own, self._kept), str):
            return FittedColumn(found)
        fill, flagged, mean, scale = found
        mean, scale = (mean, scale) if self._choices.scale_inputs and not curve else (0.0, 1.0)
        column = NumberColumn(name, fill, flagged, mean, scale, decimal, unit, lenient)
        column = column if is_first_version() else replace(column, usual=usual, curve=curve)
        note = "numbers" + f" in {unit}" * bool(unit) + _gaps(values, flagged)
        note += "; data.dates takes them as dates" * may_be_dates(name, fill)
        outlier_warning = screening(cells, values, scaling).for_training()
        return FittedColumn(
            note, column, number_slots(cells, column, values), outlier_warning=outlier_warning
        )

    def _dates(self, lenient: bool) -> FittedColumn:
        """Fit the column as dates. The time of day counts only if it varies in training."""
        dates = read_dates(self._cells, lenient=lenient)
        seconds, day_first = dates.seconds, dates.day_first
        self._require_values(seconds, "dates")
        if isinstance(found := _statistics(seconds.take(self._train), True), str):
            return FittedColumn(found)
        clock = (dates.times % DAY).take(dates.codes.take(self._train))
        timed = bool(np.nanmin(clock) < np.nanmax(clock))
        column = DateColumn(self._cells.name, *found, timed, day_first, lenient)
        order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
        note = f"dates{order}, as trend, season, weekday{', time of day' * timed}"
        note += _gaps(seconds, column.flagged)
        outlier_warning = screening(self._cells, seconds, None, is_date=True).for_training()
        return FittedColumn(
            note, column, date_slots(column, dates), outlier_warning=outlier_warning
        )

    def _require_values(self, values: Array, key: str) -> None:
        """Refuse the setting `key` if it has turned all of a column that varies into gaps."""
        if is_first_version() or not np.isnan(values[:1]).all() or not np.isnan(values).all():
            return
        plain = Cells(replace(self._cells.sheet, dialect=Dialect()), self._cells.name)
        if (known := np.asarray(plain.values.to_pylist(), bool)).sum() > (key == "missing"):
            raise UserError(
                f"it leaves no value in the column '{plain.name}', which has cells such as "
                f"'{plain.shown(plain.first_row(known))}'. Take that off this list, or list the "
                "column in data.drop.",
                key,
            )

    def _words(self) -> FittedColumn:
        """Fit the column as free text."""
        if (column := fit_words(self._cells, self._train)) is None:
            raise UserError(
                f"no word of '{self._cells.name}' is in two training rows, so there is nothing to "
                "learn from. Choose other columns, or add rows.",
                "text",
            )
        note = f"free text, as TF-IDF of its {len(column.words):,} commonest words"
        return FittedColumn(note, column, word_slots(self._cells, column))

    def _codes(self) -> FittedColumn:
        """Fit a column of numbers as categories, and say how to undo that."""
        found = self._categories(False)
        note = found.note + "; taken for codes, unless data.numeric lists them" * bool(found.column)
        return found._replace(note=_CODES if note == FREE_TEXT else note)

    def _categories(self, guessed: bool) -> FittedColumn:
        """Fit the column as categories, unless it holds free text, one value or none."""
        text, choices = self._cells.text, self._choices
        counts = np.bincount(text.codes[self._train], minlength=len(text.words))
        if not self._kept and is_free_text(counts[text.known]):
            return FittedColumn(FREE_TEXT)
        groups = group_spellings(text.words.to_pylist(), counts, choices.case_sensitive)
        if list(groups) == [""] and not text.known.any():
            self._require_values(np.full(1, np.nan), "missing")
        if len(groups) == 1:
            return FittedColumn(_EMPTY if "" in groups else _CONSTANT)
        least = 1 if self._kept else min(_RARE, len(self._train) / 100)
        column = fit_levels(self._cells.name, groups, least, choices)
        if not column.levels:
            return FittedColumn(FREE_TEXT)
        places = level_codes(self._cells, column)
        note = level_note(column, places) + (self._mixture() if guessed else "")
        return FittedColumn(note, column, column.slots(places))

    def _mixture(self) -> str:
        """An addition to the note, if many of the categories' rows are numbers."""
        _, words, counts = self._cells.text
        # If the numbers are the odd ones out, the hint would discard what matters.
        is_mixed = 4 * counts[are_numbers(words, counts)].sum() >= counts.sum()
        return "; some are numbers, and data.numeric takes only those" if is_mixed else ""


def _has_words(sheet: Sheet, name: str) -> bool:
    """Whether most texts of a column have several words, which ids do not."""
    return bool(matches(Cells(sheet, name).distinct, r"\S\s+\S").mean() > 0.5)


def _given_kinds(sheet: Sheet, choices: Choices) -> dict[str, ColumnKind]:
    """The kind of each column that the settings list under one."""
    kinds: dict[str, ColumnKind] = {}
    for kind in get_args(ColumnKind):
        for name in sheet.find_all(getattr(choices, kind), kind):
            if kinds.setdefault(name, kind) != kind:
                raise UserError(f"'{name}' is in data.{kinds[name]} too. Choose one.", kind)
    return kinds


def _statistics(values: Array, exact: bool) -> tuple[float, bool, float, float] | str:
    """The median, whether values are missing, the mean and the scale. It overwrites `values`.

    For an empty or constant column, it gives the reason to leave that out. Unless `exact`, rounding
    errors do not count as variation.
    """
    gaps = np.isnan(values)
    known = values[~gaps] if (flagged := bool(gaps.any())) else values
    if not len(known):
        return _EMPTY
    if known.min() == known.max() if exact else is_constant(known):
        return (float(known[0]), True, float(known[0]), 1.0) if flagged else _CONSTANT
    fill = float(np.median(known[:: -(-len(known) // _MEDIAN_ROWS)]))
    values[gaps] = fill
    values -= (mean := float(values.mean()))
    return fill, flagged, mean, float(np.square(values, out=values).mean() ** 0.5) or 1.0


def _gaps(values: Array, flagged: bool) -> str:
    """An addition to a column's note, if some of its values are missing."""
    count = np.count_nonzero(np.isnan(values))
    return f"; {count:,} missing, filled with the median{' and flagged' * flagged}" * bool(count)


def _notes(fits: dict[str, FittedColumn]) -> list[str]:
    """Write a line for each decision, which names all the columns that share it."""
    groups: dict[str, list[str]] = {}
    for name, fit in fits.items():
        note = fit.note if fit.column else f"left out ({fit.note}{_UNDO.get(fit.note, '')})"
        groups.setdefault(note, []).append(name)
    used = [note for note in groups if not note.startswith("left out")]
    limits = {"numbers": _PLAIN_NUMBERS}
    lines = [f"{listing(groups[x], limits.get(x, _NOTES))}: {x}" for x in used[:_NOTES]]
    if rest := sum(len(groups[note]) for note in used[_NOTES:]):
        lines.append(f"and {rest:,} more inputs, each described in the run's preparation")
    lines += [f"{listing(groups[note], _NOTES)}: {note}" for note in groups if note not in used]
    return lines


def _require_inputs(columns: Sequence[Column], notes: list[str]) -> None:
    """Refuse a table that gives no features, or too many."""
    if not columns:
        raise UserError(f"no column is left to predict from. {'. '.join(notes)}".strip())
    if (width := sum(len(column.features()) for column in columns)) > MAX_FEATURES:
        raise UserError(
            f"the columns would make {width:,} inputs, and the limit is {MAX_FEATURES:,}. Lower "
            "this setting, or list some columns in data.drop.",
            "max_levels",
        )
