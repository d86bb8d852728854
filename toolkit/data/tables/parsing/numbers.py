"""Parsing numbers as people write them: either decimal mark, grouped digits, units, brackets."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toolkit.backend import Array
from toolkit.data.rules import is_first_version
from toolkit.data.tables.parsing.cells import Cells, is_among, matches
from toolkit.data.tables.parsing.durations import UNITS, are_durations, read_durations
from toolkit.data.targets import TRUTHS
from toolkit.errors import UserError

# Its square must be finite.
_LARGEST = 1e150

_OTHER = {".": ",", ",": "."}
# Groups of digits may be set apart by the other mark, a space or an apostrophe.
_PATTERN = (
    r"^[+-]?((\d+|[1-9]\d{0,2}([GROUP ']\d{3})+|[1-9]\d?(,\d\d)+,\d{3})([MARK]\d*)?|[MARK]\d+)"
    r"([eE][+-]?\d+)?$"
)
_NUMBER = {mark: _PATTERN.replace("MARK", mark).replace("GROUP", _OTHER[mark]) for mark in _OTHER}
_IS_NUMBER = {mark: re.compile(pattern).match for mark, pattern in _NUMBER.items()}
_BOTH_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_ADORNED = r"[^\d.,+-]|.-$"
_UNIT = r"^(\(?[+-]?)\p{Sc} ?([\d.,(+-])|(\d)(?: ?[\p{Sc}%]| [\pL°][\pL/²³]{0,9})(\)?)$"
_BARE = r"\1\2\3\4"
_NEGATIVE = r"^\(([\d.,' ]+)\)$|^([\d.,' ]*\d)-$"


class Numbers(NamedTuple):
    """A parsed column: float64 with NaN where missing, and its text's decimal mark and unit."""

    values: Array
    decimal: str | None = None
    unit: str = ""


def read_numbers(
    cells: Cells, decimal: str | None = None, lenient: bool = False, unit: str | None = None
) -> Numbers:
    """Parse a column as numbers. If `lenient`, a stray word is missing and no error.

    `decimal` is the mark to use if neither the settings nor the file tell, and `unit` is that of
    training. Durations become seconds, and true and false 1 and 0.
    """
    if cells.holds_numbers:
        values = np.asarray(cells.raw.cast(pa.float64(), safe=False))
        found = Numbers(values, cells.sheet.decimal)
    else:
        found = _from_text(cells, decimal, lenient, unit)
    for mark in cells.sheet.dialect.missing:
        with suppress(ValueError):
            is_marked = found.values == float(mark)
            found = found._replace(values=np.where(is_marked, np.nan, found.values))
    if (huge := (found.values > _LARGEST) | (found.values < -_LARGEST)).any():
        row = int(huge.argmax())
        raise UserError(
            f"{cells.at(row)} is too large a number. Correct it, or take it as missing with "
            f"'data.missing=[{cells.shown(row)}]'."
        )
    return found


def are_numbers(words: Any, counts: Array) -> Array:
    """A mask of the words that are numbers with either decimal mark, and all in one unit."""
    return _are_bare(_without_unit(words, counts, strict=True)[0])


def are_quantities(words: Any, counts: Array, units: int) -> Array:
    """A mask of the words that are numbers, bare or in one of so many commonest `units`."""
    own = _units(words, counts)
    wanted = np.isin(own.codes, own.ranked[:units])
    return _are_bare(pc.if_else(wanted, pc.replace_substring_regex(words, _UNIT, _BARE), words))


def unit_key(unit: str) -> str:
    """Normalise a unit, so that `Year` and `years` are equal."""
    return unit.lower().removesuffix("s") if len(unit) > 2 else unit.lower()


def reads_both_ways(word: str) -> bool:
    """Whether a word's one mark may be decimal or may group thousands, as in 1,250."""
    return bool(re.match(_BOTH_WAYS, word))


def detect_decimal_mark(columns: Iterable[Sequence[str]]) -> str | None:
    """The decimal mark, if the columns of numbers that can be read in only one way agree on it."""
    evident = set()
    for column in columns:
        words = [word for word in column[:200] if word[-1:].isdigit()]
        if any("." in word or "," in word for word in words):
            fits = {mark: sum(map(bool, map(test, words))) for mark, test in _IS_NUMBER.items()}
            if fits["."] != fits[","] and max(fits.values()) > 0.9 * len(words):
                evident.add(max(fits, key=lambda mark: fits[mark]))
    return evident.pop() if len(evident) == 1 else None


def _from_text(cells: Cells, decimal: str | None, lenient: bool, known: str | None) -> Numbers:
    """Parse a column of text as numbers, once for each distinct word."""
    words, counts, is_new = cells.values, cells.text.counts, not is_first_version()
    if is_among(words, {*TRUTHS, "0", "1", "0.0", "1.0", ""}).all() and (is_new or not lenient):
        for word, digit in TRUTHS.items():
            words = pc.if_else(is_among(words, {word}), digit, words)
    bare, unit = _without_unit(words, counts, not is_new, known)
    if is_new and (known in UNITS or not _are_bare(bare)[cells.text.known].all()):
        numbers = _are_bare(words if known in UNITS else bare)
        if counts[are_durations(words)].sum() > counts[numbers].sum():
            parsed, unit = read_durations(words, known)
            cells.reject_strays(parsed, "a duration", lenient)
            return Numbers(parsed[cells.text.codes], cells.sheet.decimal, unit)
    if is_new and unit.isalpha() and (plain := _are_bare(words) & ~is_among(words, {"0"})).any():
        cells.sheet.warnings.append(
            f"{cells.at(cells.first_row(plain))} has no unit. {counts[plain].sum():,} such "
            f"cell(s) are taken to be in {unit}, like the others. Correct them if they are not."
        )
    mark = cells.sheet.dialect.decimal or _find_mark(cells, bare, decimal)
    bare = pc.if_else(matches(bare, _NUMBER[mark or "."]), bare, None)
    for sign in (_OTHER[mark or "."], " ", "'"):
        bare = pc.replace_substring(bare, sign, "")
    parsed = np.asarray(pc.replace_substring(bare, ",", ".").cast(pa.float64()))
    cells.reject_strays(parsed, f"a number in {unit}" if unit.isalpha() else "a number", lenient)
    return Numbers(parsed[cells.text.codes], mark or cells.sheet.decimal, unit)


def _are_bare(words: Any) -> Array:
    return matches(words, "|".join(_NUMBER.values()))


class _Units(NamedTuple):
    """The units of some words: each word's index in `names` or −1, and the indices by frequency."""

    codes: Array
    names: list[str]
    ranked: Array


def _units(words: Any, counts: Array) -> _Units:
    """Find the words' units. The spellings of one unit share the index of the first."""
    has_unit, codes, firsts = matches(words, _UNIT), np.full(len(words), -1), dict[str, int]()
    found = pc.replace_substring_regex(words.filter(has_unit), r"[\d.,' ()+-]", "")
    names = (found := found.dictionary_encode()).dictionary.to_pylist()
    same = np.array([firsts.setdefault(unit_key(name), k) for k, name in enumerate(names)], int)
    codes[has_unit] = same[np.asarray(found.indices)]
    totals = np.bincount(codes[has_unit], counts[has_unit])
    return _Units(codes, names, np.argsort(-totals, kind="stable"))


def _without_unit(
    words: Any, counts: Array, strict: bool, known: str | None = None
) -> tuple[Any, str]:
    """Strip the unit off the words and write negatives with a leading minus. Give the unit too.

    The unit is the `known` one if a word has it, or else the commonest, unless most numbers have
    none. If `strict`, all words must have the same. A currency sign may always be left out.
    """
    if not matches(words, _ADORNED).any():
        return words, ""
    words = pc.replace_substring(pc.replace_substring(words, "−", "-"), "’", "'")
    (codes, names, ranked), unit = _units(words, counts), ""
    if names and not (strict and len(names) > 1):
        same = [k for k, name in enumerate(names) if unit_key(name) == unit_key(known or "")]
        best = [*same, *ranked][0]
        own, bare = codes == best, counts[matches(words, _NUMBER["."])].sum()
        is_usual = not bare if strict else same or counts[own].sum() > bare
        if is_usual or matches(pa.array([names[best]]), r"^\p{Sc}$")[0]:
            words = pc.if_else(own, pc.replace_substring_regex(words, _UNIT, _BARE), words)
            unit = names[best]
    return pc.replace_substring_regex(words, _NEGATIVE, r"-\1\2"), unit


def _find_mark(cells: Cells, words: Any, fallback: str | None) -> str | None:
    """Find a column's decimal mark: from its words, the other columns, or else `fallback`."""
    fits = {mark: matches(words, pattern) for mark, pattern in _NUMBER.items()}
    only = {mark: cells.text.counts[fits[mark] & ~fits[_OTHER[mark]]].sum() for mark in fits}
    if any(only.values()):
        return max(only, key=lambda mark: only[mark])
    if not (both := matches(words, _BOTH_WAYS)).any():
        return None
    if mark := cells.sheet.decimal:
        return mark
    if fallback:
        cells.sheet.notes.append(
            f"{cells.name}: read with the decimal mark '{fallback}', as in training; data.decimal "
            "sets it"
        )
        return fallback
    # Locales that group digits with points also separate cells with semicolons.
    if cells.sheet.delimiter != ";" and not matches(words.filter(both), ",").any():
        return "."
    raise UserError(
        f"{cells.at(cells.first_row(both))} may have a decimal mark or a thousands separator. "
        "Say which mark is the decimal one: data.decimal=. or data.decimal=,",
        "decimal",
    )
