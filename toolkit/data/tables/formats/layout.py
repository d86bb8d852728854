"""Finding the table among the rows of a file: titles above it, its header, and footers below."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from toolkit.data.tables.settings import NO_NUMBER, missing_marks
from toolkit.data.tables.sheet import ReaderOptions, Sheet, named, plain_name, require_width
from toolkit.errors import UserError, shortened

SAMPLE_ROWS = 300
_SAMPLE_CELLS = 100_000
# The most rows that are taken for titles, or for footers, without being told.
MARGIN_ROWS = 50

# Roughly a number or a date, which is enough to tell a row of data from a row of names.
_VALUE = re.compile(r"\W{0,3}\d[\d\W]*([eE][+-]?\d+|T[\d\W]*Z?)?")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale)\W*", re.I)
_REMARK = re.compile(
    r"[#*©(\[]|--|.*: |(source|notes?|total|end|generated|exported|printed|page)\b|\d+ rows", re.I
)


class Row(NamedTuple):
    """A row of trimmed cells, with the number of the line or row on which it starts."""

    number: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is filled."""
        return next((k for k in range(len(self.cells), 0, -1) if self.cells[k - 1]), 0)

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def __str__(self) -> str:
        text = ", ".join(self.filled)
        return repr(shortened(text, 40))


def sample_rows(name: str, rows: Iterable[Row]) -> list[Row]:
    """The first rows that are not blank, enough to find the layout. A wide table gives fewer."""
    head, cells = list[Row](), 0
    for row in (row for row in rows if any(row.cells)):
        require_width(name, row.extent)
        head.append(row)
        cells += len(row.cells)
        if len(head) >= SAMPLE_ROWS or (cells > _SAMPLE_CELLS and len(head) > 10):
            break
    return head


class TableLayout:
    """Where a table's header and body are, as inferred from the first rows of a file or worksheet.

    `unit` is what those rows are called: `line` or `row`. `names` is the header or None, and `body`
    has the sampled rows below it. The table has `width` columns, and the first `used` of them have
    content.
    """

    def __init__(self, name: str, unit: str, rows: Sequence[Row], options: ReaderOptions) -> None:
        self._name, self._unit, self._dialect = name, unit, options.dialect
        self._missing = missing_marks(self._dialect) | {NO_NUMBER}
        self._known = options.levels
        self.notes: list[str] = []
        self.warnings: list[str] = []
        rows = [row for row in rows if any(row.cells)]
        if not rows:
            raise UserError(f"{name} has no rows{' left' * bool(self._dialect.skip_rows)}.")
        self._profile(rows)
        numbers = [str(k) for k in range(self.width)]
        self._expected = {each for each in options.expected if not named(each, numbers)}
        top = self._top(rows)
        if skipped := self._dialect.skip_rows or (top and rows[top].number - 1):
            first = f", from {rows[0]}; data.skip_rows sets how many" if top else ""
            self.notes.append(f"skipped {skipped} {unit}(s) above the table{first}")
        has_header = self._is_header(rows[top], rows[top + 1 :])
        self.body = rows[top + has_header :]
        self.names = self._names(rows[top]) if has_header else None
        if not has_header:
            self.notes.append(
                f"no header, so columns go by number; data.header=true takes {unit} "
                f"{rows[top].number} for one"
            )
        elif len(self.body) > 2 and self._holds_units(self.body[0]):
            units = self.body.pop(0)
            self.warnings.append(
                f"{self._at(units)} is taken for units or more of the header, and skipped. If it "
                f"has the columns' names, set data.skip_rows={units.number - 1}."
            )
        if not self.body:
            raise UserError(f"{name} has no rows below its header.")

    def footer(self, rows: Sequence[Row]) -> int:
        """Count how many of the last `rows` are a footer. Blank rows count too."""
        filled = [k for k, row in enumerate(rows) if row.extent]
        if (count := self._dialect.footer_rows) is not None:
            return len(rows) - filled[-count:][0] if count and filled else 0
        start = len(rows)
        for k in reversed(filled):
            if rows[k].number == self.body[0].number or not self._may_be_footer(rows[k]):
                break
            if self._opens_footer(rows[k], k > 0 and not rows[k - 1].extent):
                start = k
        return len(rows) - start

    def may_be_title(self, row: Row) -> bool:
        """Whether a row of another width could be the title of a further block."""
        return not self._is_data(row) and not (self._typed[0] and _VALUE.fullmatch(row.cells[0]))

    def report_footer(self, rows: Sequence[Row]) -> None:
        """Note that these last rows are skipped, with a warning if they are taken for totals."""
        rows = [row for row in rows if row.extent]
        if totals := [row for row in rows if self._dialect.footer_rows is None and _sums(row)]:
            self.warnings.append(
                f"{self._at(totals[0])} is taken for totals, and skipped. If it is an example, "
                "set data.footer_rows=0."
            )
        if len(rows) > len(totals):
            self.notes.append(
                f"skipped {len(rows)} {self._unit}(s) below the table, from {self._unit} "
                f"{rows[0].number}, {rows[0]}; data.footer_rows sets how many"
            )

    def finish(self, sheet: Sheet) -> Sheet:
        """Add the header flag, notes and warnings to the sheet of the body, and tidy its rows."""
        header = self.names is not None
        sheet = replace(sheet, header=header, notes=self.notes, warnings=self.warnings)
        # pandas and R write no name above the index.
        if self.names and not self.names[0] and (first := next(iter(sheet.columns), "")):
            sheet = replace(sheet, declared={first: "index"} if first not in self.names else {})
        return sheet.tidied()

    def _profile(self, rows: Sequence[Row]) -> None:
        """Find the width that most cells belong to, and the columns that hold numbers or dates."""
        widths = Counter(len(row.cells) for row in rows)
        self.width = max(widths, key=lambda width: (widths[width] * width, width))
        usual = [row for row in rows if len(row.cells) == self.width]
        self.used = max(row.extent for row in usual)
        later = usual[min(MARGIN_ROWS, len(usual) // 2) :]
        self._levels = [Counter(cells) for cells in zip(*(r.cells for r in usual), strict=True)]
        self._typed = [
            self._holds_values(cells) for cells in zip(*(r.cells for r in later), strict=True)
        ]

    def _holds_values(self, cells: Sequence[str]) -> bool:
        """Whether at least half of a column's known cells look like numbers or dates."""
        known = [cell for cell in cells[:100] if cell.lower() not in self._missing]
        return 2 * sum(bool(_VALUE.fullmatch(cell)) for cell in known) >= max(1, len(known))

    def _tally(self, row: Row) -> tuple[int, int]:
        """How many values, and how many words, a row has in the columns of numbers or dates."""
        own = [cell for cell, typed in zip(row.cells, self._typed, strict=False) if typed]
        known = [cell for cell in own if cell.lower() not in self._missing]
        values = sum(bool(_VALUE.fullmatch(cell)) for cell in known)
        return values, len(known) - values

    def _is_data(self, row: Row) -> bool:
        """Whether a row looks like an example, by its values or else by a recurring first cell."""
        values, words = self._tally(row)
        if values or words:
            return not words
        own = len(row.cells) == self.width
        return bool(row.cells[0]) and self._levels[0][row.cells[0]] > own

    def _is_named(self, row: Row) -> bool:
        """Whether a row has one of the expected column names."""
        return any(plain_name(cell) in self._expected for cell in row.filled)

    def _top(self, rows: Sequence[Row]) -> int:
        """The index of the table's first row, which is below any titles."""
        if self._dialect.skip_rows is not None:
            return 0
        for k, row in enumerate(rows[:MARGIN_ROWS]):
            if row.extent >= self.used and self._is_named(row) and not self._is_data(row):
                return k
            if self._is_data(row) and not self._is_sparse(row):
                break
        pairs = itertools.pairwise(rows[: MARGIN_ROWS + 1])
        titles = [self._is_title(row, below) for row, below in pairs]
        return [*titles, False].index(False)

    def _is_sparse(self, row: Row) -> bool:
        """Whether a row fills at most half the columns, and not the last."""
        return 2 * len(row.filled) <= self.used and row.extent < self.used

    def _is_title(self, row: Row, below: Row) -> bool:
        """Whether a row above the table is a title: no data, and sparse or of an odd width."""
        if self._is_data(row) or (self._is_named(row) and self._is_data(below)):
            return False
        is_odd = len(row.cells) != self.width and row.extent != self.used
        return self._is_sparse(row) or (is_odd and not self._is_data(below))

    def _is_header(self, row: Row, below: Sequence[Row]) -> bool:
        """Whether the table's first row has names. If that is unclear, the user must say."""
        if self._dialect.header is not None:
            return self._dialect.header
        # pandas numbers unnamed columns, and leaves the cell above its index empty.
        counting = [str(k) for k in range(max(3 if row.cells[0] else 2, len(row.filled)))]
        if self._is_named(row) or row.filled == counting:
            return True
        values, words = self._tally(row)
        values += self._recurring(row, below)
        if values >= words > 0:
            raise UserError(
                f"{self._at(row)} has both words and numbers above columns of numbers, so it may "
                "be the header or an example. Set data.header=true or data.header=false."
            )
        return words > values or bool(below and not values)

    def _recurring(self, row: Row, below: Sequence[Row]) -> int:
        """Count the words of a row that are levels of their columns, which names are not."""
        others = [other.cells for other in below if other.cells != row.cells]
        return sum(
            cell in self._known or any(cells[k : k + 1] == [cell] for cells in others)
            for k, (cell, typed) in enumerate(zip(row.cells, self._typed, strict=False))
            if cell and not typed
        )

    def _names(self, row: Row) -> list[str]:
        """The header's cells, padded to the table's width. A header of another width sets it."""
        names = row.cells[: row.extent]
        # R writes no name above the names of its rows.
        if len(row.cells) == self.used - 1 and max(self._levels[0].values()) == 1:
            self.warnings.append(
                f"{self._at(row)} has one name too few, so the first column is taken to have none."
            )
            names = ["", *names]
        elif len(row.cells) < self.used or len(names) > self.width:
            self.width = self.used = len(row.cells)
        return names + [""] * (self.width - len(names))

    def _holds_units(self, row: Row) -> bool:
        """Whether a row has only words, and several, above the columns of numbers or dates."""
        values, words = self._tally(row)
        return not values and words > 1

    def _may_be_footer(self, row: Row) -> bool:
        """Whether a row could be part of a footer: totals, or a remark of an odd shape."""
        if row.filled[0] in self._known:
            return False
        if _sums(row):
            return all(
                levels[cell] <= 1
                for cell, levels in zip(row.cells, self._levels, strict=False)
                if cell == row.filled[0]
            )
        is_odd = self._is_sparse(row) or len(row.cells) != self.width
        return is_odd and (bool(_REMARK.match(row.cells[0])) or not self._is_data(row))

    def _opens_footer(self, row: Row, after_gap: bool) -> bool:
        """Whether a row is clearly the start of a footer, and not a line that is cut short."""
        first = row.cells[0]
        if _sums(row):
            return True
        if self._typed[0]:
            return first.lower() not in self._missing and not _VALUE.fullmatch(first)
        own = len(row.cells) == self.width
        alike = sum(n for level, n in self._levels[0].items() if level.startswith(first))
        return alike <= own and (after_gap or bool(_REMARK.match(first)) or first.count(" ") > 2)

    def _at(self, row: Row) -> str:
        """The subject of a message about a row: its place and its text."""
        return f"{self._unit} {row.number} of {self._name}, {row},"


def _sums(row: Row) -> bool:
    """Whether a row is labelled as totals."""
    return bool(_TOTAL.fullmatch(row.filled[0]))
