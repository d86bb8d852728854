"""Leaving out the rows within a table that are no examples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from toolkit.backend import Array
from toolkit.data.tables.sheet import Sheet, is_blank, is_text, trimmed_text

_RULE = r"^[-=_+ ]{3,}$"


def tidied(sheet: Sheet) -> Sheet:
    """Without the rows that are blank, only draw a line, or repeat the header."""
    tests = {"blank": _is_blank_or_rule} | ({"repeated header": _is_name} if sheet.header else {})
    for what, test in tests.items():
        if len(rows := _rows_where(sheet, test)):
            sheet.notes.append(f"skipped {len(rows):,} {what} row(s)")
            sheet = sheet.without(rows)
    return sheet


def _rows_where(sheet: Sheet, test: Callable[[Any, str], Array]) -> Array:
    """Those that pass in every column. Columns of numbers rule the most out, and quickly."""
    passed = np.ones(len(sheet), bool)
    for name in sorted(sheet.columns, key=lambda name: is_text(sheet.columns[name])):
        column = sheet.column(name)
        passed[passed] = test(column if passed.all() else column.filter(passed), name)
        if not passed.any():
            break
    return np.flatnonzero(passed)


def _is_blank_or_rule(column: Any, name: str) -> Array:
    if not is_text(column):
        return is_blank(column)
    return np.asarray(pc.match_substring_regex(trimmed_text(column), f"^$|{_RULE}"))


def _is_name(column: Any, name: str) -> Array:
    """A column that goes by its number has a blank for its name."""
    unnamed = is_blank(column) if name.isdigit() else np.zeros(len(column), bool)
    if not is_text(column):
        return unnamed
    spaced = pc.replace_substring_regex(trimmed_text(column), r"[\s\pZ]+", " ")
    return unnamed | np.asarray(pc.equal(pc.utf8_normalize(spaced, "NFC"), name))
