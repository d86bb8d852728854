"""Inferring what a column holds, and whether it is only an id."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from toolkit.backend import Array
from toolkit.data.rules import is_first_version
from toolkit.data.tables.parsing.cells import Cells, matches
from toolkit.data.tables.parsing.dates import are_dates
from toolkit.data.tables.parsing.durations import are_durations
from toolkit.data.tables.parsing.numbers import are_numbers, are_quantities
from toolkit.data.tables.settings import ColumnKind

_SAMPLE_WORDS = 2000
# With fewer rows, or fewer values, anything may look like an id.
_FEW = 10
_MANY = 100
_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid))$|[a-z]I[dD]$|^(?i:id)[\W_]")
_CODE = re.compile(
    r"(?i:(?<![a-z])(?<!of.)(code|zip(code)?|postcode|sku|fips))$|[a-z](Code|Zip)$"
    r"|[a-z][ _][Nn][or]\.?$"
)
_YEAR = re.compile(r"(?<![a-z])(year|yr|jahr|ann[ée]e|a[ñn]n?o)s?(id)?(?![a-z])", re.I)
_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)*")
_DATE = re.compile(r"(?<![a-z])(date|datum|day|timestamp)(?![a-z])|.[ _](at|on)$", re.I)
_COUNTER = re.compile(r"(^|[\W_])(no|nr|num|number|index|idx|key|row)\W*$|^#$|^unnamed|^__", re.I)


def kind_of(cells: Cells) -> ColumnKind:
    """Infer a column's kind. A few stray words, however frequent, do not change it."""
    if cells.holds_numbers or cells.holds_dates:
        return "numeric" if cells.holds_numbers else "dates"
    known = np.flatnonzero(np.asarray(pc.not_equal(cells.values, "")))
    known = known[:: len(known) // _SAMPLE_WORDS + 1]
    words, counts = cells.values.take(known), cells.text.counts[known]
    if _is_majority(are_numbers(words, counts), counts):
        return "numeric"
    dates = are_dates(words)
    if not is_first_version() and _holds_quantities(words, counts, dates):
        return "numeric"
    return "dates" if _is_majority(dates, counts) else "categorical"


def _holds_quantities(words: Any, counts: Array, dates: Array) -> bool:
    """Whether words are durations, or numbers that are not all in one unit.

    With few distinct words, categories lose nothing, so then every word must fit.
    """
    durations = are_durations(words)
    durations = (durations | matches(words, "^0$")) & (durations & ~dates).any()
    quantities = are_quantities(words, counts, 3 if len(words) > _MANY else 1)
    for fitting in (durations, quantities):
        is_most = len(words) > 2 * _FEW and counts[fitting].sum() > 0.9 * counts.sum()
        if is_most or (fitting.any() and fitting.all()):
            return True
    return False


def holds_codes(cells: Cells) -> bool:
    """Whether a column's numbers are codes, by their leading zeros or by its declared type."""
    declared = cells.sheet.declared.get(cells.name)
    if is_first_version() or declared == "category" or cells.holds_numbers:
        return declared == "category" and not is_first_version()
    words, counts = cells.distinct, cells.text.counts[cells.text.known]
    if not len(words) or matches(words, r"^-|[.,]").any():
        return False
    if declared == "text" and matches(words, r"^\d+$").all() and not is_free_text(counts):
        return True
    # One padded number among others of any length is a typo.
    padded, widths = counts[matches(words, r"^0\d+$")].sum(), np.asarray(pc.utf8_length(words))
    is_even = np.bincount(widths, counts).max() > 0.99 * counts.sum()
    return bool(padded > (0 if is_even else 0.05 * counts.sum()))


def is_named_code(name: str, values: Array) -> bool:
    """Whether a column has the name of an id or a code, and whole numbers that repeat."""
    if is_first_version() or not (_ID.search(name) or _CODE.search(name)) or _YEAR.search(name):
        return False
    known = values[~np.isnan(values)]
    distinct = len(np.unique(known))
    return not (known % 1).any() and len(known) >= distinct * (2 if distinct <= _MANY else _FEW)


def is_id_name(name: str) -> bool:
    return bool(_ID.search(name))


def is_index(cells: Cells, values: Array) -> bool:
    """Whether a column is the index of a DataFrame, which pandas has saved with the others."""
    is_marked = cells.sheet.declared.get(cells.name) == "index" or _INDEX.fullmatch(cells.name)
    is_reset = cells.name in ("index", "level_0") and len(np.unique(values)) == len(values)
    is_whole = (is_marked or is_reset) and not (values % 1).any()
    return bool(is_whole) and not is_first_version() and not _are_years("", values)


def _are_years(name: str, values: Array) -> bool:
    """Whether whole numbers are years: by their column's name, or else by their size."""
    if is_first_version() or _ID.search(name):
        return False
    is_in_range = 1500 <= values.min() <= values.max() <= 2200 and not _COUNTER.search(name)
    return bool(_YEAR.search(name) or is_in_range)


def _is_majority(fitting: Array, counts: Array) -> bool:
    """Whether the words marked as `fitting` decide the column's kind.

    Where many different words stand among them, as with ticket codes, they are codes too.
    """
    share, strays = counts[fitting].sum() / max(1, counts.sum()), np.count_nonzero(~fitting)
    if strays > _FEW:
        return bool(share > 0.9)
    return bool(share > 0.5 or np.count_nonzero(fitting) > 4 * strays)


def is_numeric_id(name: str, values: Array) -> bool:
    """Whether a column holds ids: running numbers in any order, or whole numbers named as ids."""
    if (
        len(values) < _FEW
        or (values[:_MANY] % 1 > 0).any()
        or not (values == np.rint(values)).all()
    ):
        return False
    if _are_years(name, values):
        return False
    is_named, is_counter = bool(_ID.search(name)), bool(_COUNTER.search(name))
    low, span = values.min(), np.ptp(values) + 1
    is_running = span == len(values) and (low in (0, 1) or span > 2 * _MANY or is_counter)
    if not (is_running or is_named or is_counter or name == "0"):
        return False
    distinct, steps = len(np.unique(values)), np.diff(values)
    if distinct == len(values):
        is_dense = span < 2 * len(values) and low <= _FEW
        return bool(is_running or is_named or ((is_counter or is_dense) and (steps > 0).all()))
    return distinct > _MANY and (is_named or (is_counter and bool(np.mean(steps == 1) > 0.9)))


def may_be_dates(name: str, median: float) -> bool:
    """Whether a column's name and median suggest dates that are written as numbers.

    Those may be a spreadsheet's count of days, 20240131, or the seconds since 1970.
    """
    return bool(_DATE.search(name)) and 2e4 < median < 1e14


def is_free_text(counts: Array) -> bool:
    """Whether most cells of a column have a word of their own, given the words' counts."""
    distinct, cells = np.count_nonzero(counts), counts.sum()
    return bool(distinct > max(cells / 2, 2 * _FEW) or distinct == cells >= _FEW)
