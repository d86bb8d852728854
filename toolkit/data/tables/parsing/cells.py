"""`Cells`, one column of a sheet. Text is parsed once for each distinct word, not for each cell."""

import functools
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toolkit.backend import Array
from toolkit.data.rules import is_first_version
from toolkit.data.tables.settings import NO_NUMBER, missing_marks
from toolkit.data.tables.sheet import Sheet, trimmed_text
from toolkit.errors import UserError, shortened


class Text(NamedTuple):
    """A column as dictionary-encoded text: row k holds `words[codes[k]]`, or '' if it is missing.

    `counts` has the number of rows for each word.
    """

    codes: Array
    words: Any
    counts: Array

    @property
    def known(self) -> Array:
        """A mask of the words that are not missing."""
        return np.asarray(pc.not_equal(self.words, ""))


class Cells:
    """One column of a sheet: its `raw` PyArrow array, its text, and the wording of its errors."""

    def __init__(self, sheet: Sheet, name: str) -> None:
        self.sheet, self.name, self.raw = sheet, name, sheet.column(name)
        kind = self.raw.type
        self.holds_numbers = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        self.holds_dates = pa.types.is_timestamp(kind) or pa.types.is_date(kind)

    @functools.cached_property
    def text(self) -> Text:
        """The column as trimmed and normalised words, with '' for every mark of a missing value."""
        encoded = self.raw.dictionary_encode().unify_dictionaries().combine_chunks()
        words = trimmed_text(encoded.dictionary)
        words = pa.concat_arrays([words, pa.array([""], words.type)])
        codes = np.asarray(encoded.indices.cast(pa.int32()).fill_null(len(words) - 1))
        counts = np.bincount(codes, minlength=len(words))
        if not pc.all(pc.string_is_ascii(words)).as_py():
            words = _plainly_spelled(words)
        marks = missing_marks(self.sheet.dialect)
        if pc.any(pc.equal(words, "+")).as_py():  # Beside a plus, a minus is a sign.
            marks.discard("-")
        return Text(codes, pc.if_else(is_among(words, marks) | (counts == 0), "", words), counts)

    @functools.cached_property
    def values(self) -> Any:
        """The words to parse as numbers or dates, among which `none` is missing too."""
        return pc.if_else(is_among(self.text.words, {NO_NUMBER}), "", self.text.words)

    @property
    def distinct(self) -> Any:
        """The words that are not missing."""
        return self.text.words.filter(self.text.known)

    def first_row(self, words: Array) -> int:
        """The first row that has one of the words marked in the mask `words`."""
        return int(words[self.text.codes].argmax())

    def shown(self, row: int) -> str:
        """A cell as a message quotes it."""
        return shortened(str(self.raw[row].as_py()).strip(), 60)

    def at(self, row: int) -> str:
        """The subject of a message about a cell: its text, its column and its place."""
        return f"'{self.shown(row)}' in column '{self.name}', {self.sheet.where(row)},"

    def reject_strays(self, parsed: Array, expected: str, lenient: bool) -> None:
        """Refuse the words that were `parsed` to NaN, or if `lenient` warn of them."""
        strays = np.isnan(parsed) & np.asarray(pc.not_equal(self.values, ""))
        if not strays.any():
            return
        row, count = self.first_row(strays), int(self.text.counts[strays].sum())
        if not lenient:
            more = f", like {count - 1:,} more cell(s)" if count > 1 else ""
            raise StrayError(
                f"{self.at(row)} is not {expected}{more}. Correct it, or take it as missing with "
                f"'data.missing=[{self.shown(row)}]'."
            )
        self.sheet.warnings.append(
            f"{self.at(row)} is not {expected}. {count:,} such cell(s) are taken as missing."
        )


class StrayError(UserError):
    """The error for a cell that is not a number or a date. Training adds advice to it."""


def is_among(words: Any, options: set[str]) -> Array:
    """A mask of the words that are among the lower-case `options`, in any case."""
    return np.asarray(pc.is_in(pc.utf8_lower(words), pa.array(options, words.type)))


def _plainly_spelled(words: Any) -> Any:
    """Compose accents, and turn wide letters and odd spaces into the usual ones."""
    is_wide = matches(words, r"[\x{ff01}-\x{ff5e}]")
    if is_first_version():  # Before its version 26, PyArrow decomposes accents instead.
        words = pc.if_else(is_wide, *(pc.utf8_normalize(words, x) for x in ("NFKC", "NFC")))
    else:
        own = ~np.asarray(pc.string_is_ascii(words))
        pairs = zip(words.filter(own).to_pylist(), is_wide[own], strict=True)
        plain = [unicodedata.normalize("NFKC" if wide else "NFC", word) for word, wide in pairs]
        words = pc.replace_with_mask(words, own, pa.array(plain, words.type))
    return pc.replace_substring_regex(words, r"\pZ", " ")


def matches(words: Any, pattern: str) -> Array:
    """A mask of the words in which an RE2 pattern is found."""
    return np.asarray(pc.match_substring_regex(words, pattern))
