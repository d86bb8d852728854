"""Parsing dates and times in their usual spellings, to seconds since 1970 in UTC."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toolkit.backend import Array
from toolkit.data.rules import is_first_version
from toolkit.data.tables.columns import DAY
from toolkit.data.tables.parsing.cells import Cells, matches
from toolkit.errors import UserError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<name>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
# The hours that a zone is ahead of UTC. CST is taken for the American one.
_ZONES = {
    **{"hst": -10, "akst": -9, "akdt": -8, "pst": -8, "pdt": -7, "mst": -7, "mdt": -6, "cst": -6},
    **{"cdt": -5, "est": -5, "edt": -4, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2},
    **{"eet": 2, "eest": 3, "msk": 3, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "aest": 10},
    **{"aedt": 11, "nzst": 12, "nzdt": 13, "utc": 0, "gmt": 0},
}
# The last word of a cell, or its last but a year, if it follows a time and may name a zone.
_ZONE = (
    r"^(?P<time>.*?\d(?::\d\d|t\d{4,6})[\d.:]*(?: ?[ap]m)?)"
    r"(?P<offset> ?(?:utc|gmt)?[+-][\d:]{2,5})?"
    r" ?[(\[]?(?P<zone>[a-z]{2,3}t|utc|msk|[a-z]+/[a-z_/]+)[)\]]?(?P<year> \d{4})?$"
)
# Spellings that are turned into those below: ISO 8601's basic form, Exif's, Unix's and web logs'.
_RESPELLINGS = (
    (r"^([12]\d{3}):(\d\d):(\d\d) ", r"\1-\2-\3 "),
    (r"^([12]\d{3})(\d\d)(\d\d)[t _](\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"^([12]\d{3})(\d\d)(\d\d)t(\d\d)(\d\d)", r"\1-\2-\3 \4:\5"),
    (r"^([a-z]{3} [a-z]{3}) +(\d\d?) (\d\d:.*) (\d{4})$", r"\1 \2 \4 \3"),
    (r"^\[?(\d\d/[a-z]{3}/\d{4}):([^\]]*)\]?$", r"\1 \2"),
    (r"(:\d\d:\d\d),(\d)", r"\1.\2"),
)


def _spelling(date: str) -> str:
    """The pattern of a whole cell: a date, with an optional weekday before and a time after."""
    return rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{date}(?:(?:t|,? +| at ){_CLOCK})?$"


_EITHER_ORDER = _spelling(rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}")
_DOTTED = _spelling(rf"(?P<first>\d\d?)\. ?(?P<next>\d\d?)\. ?{_YEAR}")
_SPELLINGS = (
    _spelling(r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"),
    _EITHER_ORDER,
    _DOTTED,
    _spelling(rf"{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?{_YEAR}"),
    _spelling(rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}"),
    rf"^{_MONTH},?[- ](?P<year>\d{{4}})$",
    r"^(?P<year>\d{4})[-/](?P<month>0[1-9]|1[0-2])$",
    rf"^{_CLOCK}$",
)
# Only in a column that is known to hold dates.
_DIGITS = r"^(?P<year>[12]\d{3})(?:(?P<month>\d\d)(?P<day>\d\d))?$"
_DIGITS_WITH_TIME = r"^((?:19|20)\d\d[01]\d[0-3]\d)([0-2]\d[0-5]\d(?:[0-5]\d)?)$"
_VERSION = r"^(\d\.\d\d?|\d\d\.\d)\.\d\d$"
_SPREADSHEET_1970 = 25_569
_LAST_SHORT_YEAR = 68


class Dates(NamedTuple):
    """A parsed column of dates: row k has the time `times[codes[k]]`, or NaN.

    `day_first` is None if no cell had an order of day and month.
    """

    times: Array
    codes: Array
    day_first: bool | None = None

    @property
    def seconds(self) -> Array:
        return self.times[self.codes]


def read_dates(cells: Cells, day_first: bool | None = None, lenient: bool = False) -> Dates:
    """Parse a column as dates. If `lenient`, a stray word is missing and no error.

    `day_first` is the order to use if neither the settings nor the column tell.
    """
    if cells.holds_dates:
        return Dates(_seconds(cells.raw), np.arange(len(cells.raw)))
    words = pc.if_else(pc.equal(cells.values, ""), None, cells.values)
    if matches(words.drop_null()[:100], r"^\d{4}-\d\d-\d\d").all():
        for zone in (None, "UTC"):  # PyArrow reads ISO 8601 many times as fast.
            with suppress(pa.ArrowInvalid):
                return Dates(_seconds(words.cast(pa.timestamp("us", zone))), cells.text.codes)
    words, zones = _respelled(cells.values, is_sure=True)
    if (unknown := np.isnan(zones)).any():
        cells.sheet.warnings.append(
            f"{cells.at(cells.first_row(unknown))} is in a time zone that is unknown or ambiguous, "
            "so it is taken for UTC. If the column mixes zones, write them as offsets: +05:30."
        )
    if (order := cells.sheet.dialect.day_first) is None:
        order = _find_order(cells, words, day_first)
    seconds = _from_counts(words)
    for pattern in (*_SPELLINGS, _DIGITS):
        if (own := matches(words, pattern)).any():
            seconds[own] = _Parts(words.filter(own), pattern).seconds(bool(order))
    cells.reject_strays(seconds, "a date", lenient)
    return Dates(seconds - 3600 * np.nan_to_num(zones), cells.text.codes, order)


def are_dates(words: Any) -> Array:
    """A mask of the words that have the form of a date, with a month and a day that exist."""
    words, found = _respelled(words)[0], np.zeros(len(words), bool)
    for pattern in _SPELLINGS if matches(words, r"\d").any() else ():
        if (own := matches(words, pattern) & ~matches(words, _VERSION)).any():
            parts = _Parts(words.filter(own), pattern)
            found[own] = ~(np.isnan(parts.seconds(True)) & np.isnan(parts.seconds(False)))
    return found


def _respelled(words: Any, is_sure: bool = False) -> tuple[Any, Array]:
    """The words in lower case and in one of `_SPELLINGS`, and the hours of their named zones.

    The hours are NaN for a zone that is not known. If it `is_sure` that the words are dates, twelve
    or fourteen digits are a date with a time.
    """
    words, hours = pc.utf8_lower(words), np.zeros(len(words))
    if is_first_version():
        return words, hours
    if (own := matches(words, _ZONE)).any():
        _, offsets, zones, _ = pc.extract_regex(words.filter(own), _ZONE).flatten()
        pairs = zip(offsets.to_pylist(), zones.to_pylist(), strict=True)
        hours[own] = [0 if offset else _ZONES.get(zone, np.nan) for offset, zone in pairs]
        words = pc.replace_substring_regex(words, _ZONE, r"\1\2\4")
    for pattern, fix in (*[(_DIGITS_WITH_TIME, r"\1t\2")] * is_sure, *_RESPELLINGS):
        words = pc.replace_substring_regex(words, pattern, fix)
    return words, hours


class _Parts:
    """The parts of the dates that have one spelling, by the names of its pattern's groups."""

    def __init__(self, words: Any, pattern: str) -> None:
        found = pc.extract_regex(words, pattern)
        self._groups = dict(zip((each.name for each in found.type), found.flatten(), strict=True))
        self._blank = pa.repeat("", len(words))

    def number(self, name: str, default: Any = 0) -> Array:
        """A part as numbers, with `default` where a word lacks it."""
        text = self._text(name)
        values = np.asarray(pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64()))
        return np.where(np.isnan(values), default, values)

    def seconds(self, day_first: bool) -> Array:
        """The seconds since 1970, with NaN for a day or a time that does not exist."""
        year = self.number("year", 1970)
        year += np.where(year < 100, np.where(year <= _LAST_SHORT_YEAR, 2000, 1900), 0)
        named = np.asarray(pc.index_in(self._text("name"), pa.array(_MONTHS)).fill_null(0)) + 1
        month = self.number("next" if day_first else "first", self.number("month", named))
        day = self.number("first" if day_first else "next", self.number("day", 1))
        months = (12 * (year - 1970) + month - 1).astype(np.int64).astype("datetime64[M]")
        start = months.astype("datetime64[D]").astype(np.int64)
        end = (months + np.timedelta64(1, "M")).astype("datetime64[D]").astype(np.int64)
        exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
        return np.where(exists, (start + day - 1) * DAY + self._clock(), np.nan)

    def _clock(self) -> Array:
        """The seconds since midnight, less the offset from UTC."""
        hour, minute, second = map(self.number, ("hour", "minute", "second"))
        exists = (hour <= 24) & (minute < 60) & (second < 61)
        hour = np.where(self._is("half", ""), hour, hour % 12 + 12 * self._is("half", "pm"))
        offset = 60 * self.number("hours") + self.number("minutes")
        minute += np.where(self._is("sign", "-"), offset, -offset)
        return np.where(exists, 3600 * hour + 60 * minute + second, np.nan)

    def _text(self, name: str) -> Any:
        return self._groups.get(name, self._blank)

    def _is(self, name: str, text: str) -> Array:
        return np.asarray(pc.equal(self._text(name), text))


def _find_order(cells: Cells, words: Any, fallback: bool | None) -> bool | None:
    """Whether the day comes before the month, or None if no cell depends on that."""
    slashed, dotted = matches(words, _EITHER_ORDER), matches(words, _DOTTED)
    if not slashed.any() and not dotted.any():
        return None
    own, pattern = (slashed, _EITHER_ORDER) if slashed.any() else (dotted, _DOTTED)
    first, second = map(_Parts(words.filter(own), pattern).number, ("first", "next"))
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    if pattern == _DOTTED:  # Those who write points put the day first.
        return fallback is not False
    if fallback is not None or (first == second).all():
        return fallback
    own[own] = first != second
    raise UserError(
        f"{cells.at(cells.first_row(own))} may have the day or the month first. Set "
        "data.day_first=true or data.day_first=false.",
        "day_first",
    )


def _from_counts(words: Any) -> Array:
    """Read plain numbers as times, and give NaN for other words.

    By its size, a number counts a spreadsheet's days, or seconds or milliseconds since 1970.
    """
    is_count = matches(words, r"^\d+(\.\d+)?(e\+?\d+)?$")
    counts = np.asarray(pc.if_else(is_count, words, None).cast("f8"))
    ranges = [(1e4, 1e5), (1e8, 1e11), (1e11, 1e14)]
    sizes = [(counts >= low) & (counts < high) for low, high in ranges]
    days = np.round((counts - _SPREADSHEET_1970) * DAY)
    return np.select(sizes, [days, counts, counts / 1000], np.nan)


def _seconds(moments: Any) -> Array:
    """Convert PyArrow dates or timestamps to seconds since 1970.

    Whole seconds and their fraction are rounded apart, as they are when read from text.
    """
    zone = getattr(moments.type, "tz", None)
    ticks = moments.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    whole, fraction = np.divmod(np.asarray(ticks.fill_null(0)), 1_000_000)
    return np.where(np.asarray(ticks.is_null()), np.nan, whole + fraction / 1e6)
