"""Deciding what each column of text holds: numbers or categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toolkit.backend import Array
from toolkit.data.tables.reading import HARD_SPACE, Sheet, plain_name
from toolkit.errors import UserError, suggest

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-", "–", "—", ".")

# A number in each convention: groups of three digits may be set apart by the other mark or a space.
_PATTERN = r"^[+-]?((\d+|[1-9]\d{0,2}([GROUP ']\d{3})+)([MARK]\d*)?|[MARK]\d+)([eE][+-]?\d+)?$"
_NUMBER = {
    mark: _PATTERN.replace("MARK", mark).replace("GROUP", other)
    for mark, other in {".": ",", ",": "."}.items()
}
_UNIT = r"^([+-]?)\p{Sc} ?([\d.,+-])|(\d) ?[\p{Sc}%]$"


class Columns:
    """A sheet's input columns and its target, without the rows that have no target."""

    def __init__(
        self,
        sheet: Sheet,
        target: str,
        drop: Sequence[str],
        categorical: Sequence[str],
        decimal: str | None,
    ) -> None:
        self._sheet, self._decimal = sheet, decimal
        self.target = self._find(target, "target")
        self._categorical = {self._find(name, "categorical") for name in categorical}
        dropped = {self._find(name, "drop") for name in drop}
        if self.target in dropped:
            raise UserError(f"'{self.target}' is the target. Take it off this list.", "drop")
        self.inputs = [name for name in sheet.columns if name not in {*dropped, self.target}]
        self._refuse_repeated_header()
        self._kept = pc.invert(_is_missing(sheet.columns[self.target]))
        self.warnings: list[str] = []
        if not pc.any(self._kept).as_py():
            raise UserError(f"every cell of '{self.target}' is empty.", "target")
        if lost := self._kept.false_count:
            self.warnings.append(f"{lost:,} row(s) have no '{self.target}' and are left out.")

    def target_values(self, task: str | None) -> Array:
        numbers = self.numbers(self.target)
        if numbers is not None:
            return numbers
        labels = self.text(self.target)
        if task == "regression":
            raise UserError(
                f"regression needs numbers, but '{self.target}' holds text such as "
                f"'{labels[0].as_py()}'. Use data.task=classification.",
                "task",
            )
        if task is None and len(pc.unique(labels)) > max(len(labels) / 2, 20):
            raise UserError(
                f"'{self.target}' holds text that differs in most rows, such as "
                f"'{labels[0].as_py()}'. If these are numbers, remove their units; if they are "
                "classes, set data.task=classification.",
                "target",
            )
        return np.array(labels.to_pylist())

    def text(self, name: str) -> Any:
        """The cells, with null for every mark of a missing value."""
        cells = self._sheet.columns[name].filter(self._kept)
        cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFC"), HARD_SPACE, " ")
        return pc.if_else(_is_missing(cells), None, cells)

    def numbers(self, name: str) -> Array | None:
        """float64 with NaN for missing values, or None if the column holds categories."""
        if name in self._categorical:
            return None
        original = self.text(name)
        cells = _without_unit(pc.replace_substring(original, "−", "-"))
        fits = {mark: pc.match_substring_regex(cells, rule) for mark, rule in _NUMBER.items()}
        mark = self._decimal or self._guess_mark(name, cells, fits)
        if fits[mark].true_count * 2 <= len(cells) - cells.null_count:
            return None
        if fits[mark].false_count:
            self._refuse_cell(name, original, pc.index(fits[mark], False).as_py(), "a number")
        bare = pc.replace_substring_regex(cells, r"^\+|[ ']|" + ("," if mark == "." else r"\."), "")
        values = (
            pc.replace_substring(bare, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
        )
        if (huge := abs(values) > 1e150).any():
            self._refuse_cell(name, original, int(huge.argmax()), "small enough to square")
        return values

    def _guess_mark(self, name: str, cells: Any, fits: dict[str, Any]) -> str:
        if fits["."].true_count != fits[","].true_count:
            return max(fits, key=lambda mark: fits[mark].true_count)
        marked = pc.and_(fits["."], pc.match_substring_regex(cells, "[.,]"))
        if not marked.true_count:
            return "."
        # Every cell reads both ways, like 1,250. Where commas part the cells, the point is decimal.
        example = cells.filter(marked)[0].as_py()
        if self._sheet.delimiter == "," and "," not in example:
            return "."
        if len(evident := self._evident_marks()) == 1:
            return evident.pop()
        raise UserError(
            f"'{example}' in column '{name}' may have a decimal mark or a thousands separator. "
            "Say which mark is the decimal one: data.decimal=. or data.decimal=,",
            "decimal",
        )

    def _evident_marks(self) -> set[str]:
        """The decimal marks of the columns that can be read in only one way."""
        evident = set()
        for name in self._sheet.columns:
            cells = self.text(name)
            whole = [
                mark
                for mark, rule in _NUMBER.items()
                if pc.all(pc.match_substring_regex(cells, rule)).as_py()
            ]
            evident |= set(whole) if len(whole) == 1 else set()
        return evident

    def _refuse_cell(self, name: str, cells: Any, place: int, expected: str) -> None:
        row = pc.indices_nonzero(self._kept)[place].as_py() + 1
        raise UserError(
            f"column '{name}' of {self._sheet.name} holds numbers, but '{cells[place].as_py()}' in "
            f"row {row} below the header is not {expected}. Correct or empty that cell, or list "
            "the column in data.categorical or data.drop.",
            "path",
        )

    def _refuse_repeated_header(self) -> None:
        repeats = pa.repeat(True, len(self._sheet.columns[self.target]))
        for name, cells in self._sheet.columns.items():
            repeats = pc.and_(repeats, pc.equal(cells, name))
        if repeats.true_count:
            row = pc.index(repeats, True).as_py() + 1
            raise UserError(
                f"row {row} of {self._sheet.name} repeats the header. Remove it.", "path"
            )

    def _find(self, name: str, key: str) -> str:
        wanted = plain_name(name)
        if wanted not in self._sheet.columns:
            hint = suggest(name, self._sheet.columns)
            if len(self._sheet.columns) == 1:
                hint = "It reads as one column, so check data.delimiter."
            raise UserError(f"{self._sheet.name} has no column '{name}'. {hint}", key)
        return wanted


def _without_unit(cells: Any) -> Any:
    """Drop the currency or percent sign beside numbers, if the column has only one such sign."""
    signed = cells.filter(pc.match_substring_regex(cells, _UNIT))
    signs = pc.unique(pc.replace_substring_regex(signed, r"[^\p{Sc}%]", ""))
    if len(signs) != 1:
        return cells
    return pc.replace_substring_regex(cells, _UNIT, r"\1\2\3")


def _is_missing(cells: Any) -> Any:
    return pc.is_in(pc.utf8_lower(cells), pa.array(MISSING))
