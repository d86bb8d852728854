"""The reader of CSV and its relatives. PyArrow reads the body, and converts plain numbers."""

import array
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from toolkit.data.tables.formats.delimiters import SPACES, collapse_spaces, find_delimiter, records
from toolkit.data.tables.formats.layout import MARGIN_ROWS, Row, TableLayout, sample_rows
from toolkit.data.tables.formats.text import Content, stream
from toolkit.data.tables.parsing.numbers import detect_decimal_mark
from toolkit.data.tables.settings import Dialect, missing_marks
from toolkit.data.tables.sheet import (
    ReaderOptions,
    Sheet,
    by_name,
    is_text,
    named,
    plain_name,
    require_room_to_read,
    title_note,
)
from toolkit.errors import UserError

_SEPARATOR_LINE = re.compile(rb'"?sep=(.)"?\r?\n')  # Excel's way to name the delimiter.
_LINE_END = re.compile(rb"\r\n?|\n")
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,7})")
_PLAIN = r"[+-]?((0|[1-9][0-9]*)(MARK[0-9]*)?|MARK[0-9]+)([eE][+-]?[0-9]+)?"
_REPEATING_TEXT = pa.dictionary(pa.int32(), pa.string())
_TOP_BYTES = 1 << 21
_BATCH_ROWS = 10_000
_MOST_TITLES = 5
_FEW_LABELS = 20


def read_delimited(
    name: str, content: Content, options: ReaderOptions, reread: Callable[[], Content]
) -> Sheet:
    """Read delimited UTF-8 text, after finding its delimiter, header and footer.

    `reread` gives the content again. It is seldom needed after this, so it is not kept.
    """
    hint = _SEPARATOR_LINE.match(content)
    skip = max(options.dialect.skip_rows or 0, bool(hint))
    given = options.dialect.delimiter or (hint[1].decode() if hint else None)
    top = content[(start := _line_start(content, skip)) : start + _TOP_BYTES]
    delimiter = find_delimiter(top, options.expected, given)
    content = collapse_spaces(content[:]) if delimiter == SPACES else content
    end = content.find(b"\n", _line_start(content, skip) + _TOP_BYTES) + 1 or len(content)
    head = sample_rows(name, records(content[:end], delimiter, skip))
    layout = TableLayout(name, "line", head, options)
    body = _Body(name, delimiter, layout, options.dialect)
    names = layout.names or [str(k) for k in range(layout.width)]
    rows = [row.cells for row in layout.body if len(row.cells) == layout.width]
    sample = list(zip(*rows, strict=True)) or [()] * layout.width
    decimal = options.dialect.decimal or detect_decimal_mark(sample)
    types = _types(sample, names, decimal or (None if delimiter == ";" else "."), options)
    columns = body.read(content, types, decimal or ".")

    def again() -> Content:
        return collapse_spaces(reread()[:]) if delimiter == SPACES else reread()

    lines, table = functools.cache(lambda: body.lines(again())), by_name(name, names, columns)
    sheet = Sheet(name, table, options.dialect, lambda row: f"line {lines()[row]}", decimal)
    if not all(map(is_text, columns)):
        used = set(map(id, table.values()))
        places = [k for k, column in enumerate(columns) if id(column) in used]
        sheet = replace(sheet, reread=lambda: body.text_batches(again(), places))
    return layout.finish(replace(sheet, delimiter=delimiter))


class _Body:
    """The reader of the lines between the header and the footer."""

    def __init__(self, name: str, delimiter: str, layout: TableLayout, dialect: Dialect) -> None:
        self._name, self._delimiter, self._layout, self._dialect = name, delimiter, layout, dialect
        self._skip, self._comments, self._titles = layout.body[0].number - 1, set[int](), set[int]()
        self._is_ragged = False

    def read(self, content: Content, types: list[Any], mark: str) -> list[Any]:
        """Read the columns with PyArrow if it can, and else as text with the `csv` module.

        `types` are those that the first rows suggest, and `mark` is the decimal mark.
        """
        start = _line_start(content, self._skip)
        end = self._end(content, start, self._dialect.footer_rows or 0)
        self._require_room(content, start, end)
        # PyArrow takes a quote that follows a space for part of the text.
        padded = re.compile(rb'%s +"' % re.escape(self._delimiter.encode()))
        quoted, columns = content.find(b'"', start, end) >= 0, None
        self._span, self._quoted = (start, end), quoted
        if not (quoted and padded.search(content, start, start + _TOP_BYTES)):
            columns = self._read_with_arrow(content, types, mark)
        columns = columns or self._read_with_csv(content[:end])
        if quoted and content.count(b"\n", start, end) > len(columns[0]):
            self._check_quotes(content, end, columns)
        self._count = len(columns[0])
        return columns

    def lines(self, content: Content) -> Sequence[int]:
        """The line on which each row starts."""
        start, end = self._span
        if content.count(b"\n", start, end - 1) + 1 == self._count:
            return range(self._skip + 1, self._skip + 1 + self._count)
        return array.array("q", (row.number for row in self._rows(content[:end])))

    def text_batches(self, content: Content, places: list[int]) -> Iterator[list[Any]]:
        """Read the columns at `places` once more, as text and a block of rows at a time."""
        reading, parsing = self._arrow_options()
        types = dict.fromkeys(reading.column_names, pa.string())
        converting = pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False)
        with stream(content, *self._span) as body:
            for batch in pyarrow.csv.open_csv(body, reading, parsing, converting):
                yield [batch.column(place) for place in places]

    def place(self, content: bytes, row: int) -> str:
        """The line on which a row of the body starts, such as `line 7`."""
        return f"line {next(itertools.islice(self._rows(content), row, None)).number}"

    def _rows(self, content: bytes) -> Iterator[Row]:
        """The rows that PyArrow would give, and those that differ only by blank last cells.

        Comments, ruled lines and the titles of further blocks are skipped. Any other row of another
        width is an error.
        """
        width, used, odd = self._layout.width, self._layout.used, list[Row]()
        for row in records(content, self._delimiter, self._skip):
            is_full = len(row.cells) == width
            if not is_full and row.extent and row.cells[0].startswith("#"):
                self._comments.add(row.number)
            elif is_full or (row.extent and used <= len(row.cells) and row.extent <= width):
                cells = row.cells if is_full else (row.cells + [""] * width)[:width]
                if odd and any(cells):
                    if cells != self._layout.names or len(odd) > _MOST_TITLES:
                        break
                    self._titles.update(each.number for each in odd)
                    odd = []
                yield Row(row.number, cells)
            elif "".join(row.cells).strip("-=_+ "):
                if not self._layout.may_be_title(row):
                    raise self._ragged([*odd, row][0])
                odd.append(row)
        if odd:
            raise self._ragged(odd[0])

    def _end(self, content: Content, start: int, footer_rows: int) -> int:
        """The offset at which the footer starts, or else the end of the content."""
        starts, rows = [len(content)], list[Row]()
        left = MARGIN_ROWS + footer_rows
        while starts[-1] > start and left:
            starts.append(max(start, content.rfind(b"\n", start, starts[-1] - 1) + 1))
            line = content[starts[-1] : starts[-2]]
            if line.count(b'"') % 2 and not footer_rows:  # It may end a cell of several lines.
                break
            cells = next(records(line, self._delimiter)).cells
            rows.insert(0, Row(self._skip + 1 if starts[-1] == start else 0, cells))
            left -= any(cells)
        if count := self._layout.footer(rows):
            first = content.count(b"\n", 0, starts[count]) + 1
            self._layout.report_footer(
                [Row(k, r.cells) for k, r in enumerate(rows[-count:], first)]
            )
        return starts[count]

    def _require_room(self, content: Content, start: int, end: int) -> None:
        """Refuse a body that would not fit in memory, by an estimate from its first rows."""
        sampled = len(self._layout.body)
        size = _line_start(content, self._layout.body[-1].number) - start
        cells = self._layout.width * sampled * (end - start) / size
        require_room_to_read(self._name, end - start + 12 * cells)

    def _arrow_options(self) -> tuple[Any, Any]:
        """PyArrow's options for reading and for parsing."""
        names = [str(k) for k in range(self._layout.width)]
        quoting = {"quote_char": self._quoted and '"', "newlines_in_values": self._quoted}
        parsing = pyarrow.csv.ParseOptions(delimiter=self._delimiter, **quoting)
        parsing.invalid_row_handler = self._skip_if_blank
        return pyarrow.csv.ReadOptions(column_names=names, block_size=_TOP_BYTES), parsing

    def _read_with_arrow(self, content: Content, types: list[Any], mark: str) -> list[Any]:
        """Read the body with PyArrow, or give no columns if its rows are too irregular for that.

        Given the sample's `types`, PyArrow holds only a few blocks of text at a time. If a later
        cell does not fit its type, PyArrow infers the types of the numeric columns from all rows.
        """
        (start, end), (reading, parsing) = self._span, self._arrow_options()
        nulls = [form for each in missing_marks(self._dialect) for form in (each, each.upper())]
        converting = pyarrow.csv.ConvertOptions(
            null_values=[*nulls, "NaN"], decimal_point=mark, check_utf8=False
        )
        # Else a late `true` would make booleans of a column of 0 and 1.
        converting.true_values = converting.false_values = []

        def read(types: Iterable[Any]) -> list[Any]:
            """Read with these types, of which None is inferred. A failure gives no columns."""
            converting.column_types = {str(k): x for k, x in enumerate(types) if x is not None}
            with suppress(pa.ArrowInvalid), stream(content, start, end) as body:
                return list(pyarrow.csv.read_csv(body, reading, parsing, converting).columns)
            return []

        if (columns := read(types)) or self._is_ragged:
            return columns
        # The search for one letter is many times as fast, and mostly settles it.
        has_hex = any(
            content.find(x, start, end) >= 0 and content.find(b"0" + x, start, end) >= 0
            for x in (b"x", b"X")
        )
        columns = read(None if pa.types.is_primitive(each) else each for each in types)
        # PyArrow infers integers from cells such as 0x1F too. Reading them as floats fails.
        if columns and has_hex:
            return read(pa.float64() if x.type == pa.int64() else x.type for x in columns)
        return columns

    def _skip_if_blank(self, row: Any) -> str:
        """Tell PyArrow to skip a row of the wrong width if it is blank, and else to stop."""
        if is_filled := bool(row.text.strip(f"{self._delimiter} \t")):
            self._is_ragged = True
        return "error" if is_filled else "skip"

    def _read_with_csv(self, content: bytes) -> list[Any]:
        """Read every column as text with the `csv` module, which is slow but forgiving."""
        rows, batches = self._rows(content), []
        while batch := [row.cells for row in itertools.islice(rows, _BATCH_ROWS)]:
            batches.append([pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)])
        if not batches:
            raise UserError(f"{self._name} has no rows above its footer.", "footer_rows")
        if self._comments:
            self._layout.notes.append(f"skipped {len(self._comments):,} line(s) that start with #")
        if self._titles:
            self._layout.notes.append(title_note(f"line {min(self._titles)}", len(self._titles)))
        return [pa.chunked_array(chunks) for chunks in zip(*batches, strict=True)]

    def _check_quotes(self, content: Content, end: int, columns: list[Any]) -> None:
        """Look for a stray quote, which makes one cell of all up to the next quote or the end."""
        texts = (column.cast(pa.large_string()) for column in columns if is_text(column))
        swallowed = [pc.index(self._holds_rows(text), True).as_py() for text in texts]
        last = columns[-1][-1].as_py()
        if isinstance(last, str) and "\n" in last and content.count(b'"', 0, end) % 2:
            raise UserError(
                f"a quote that opens in {self.place(content[:end], len(columns[0]) - 1)} of "
                f"{self._name} is never closed. Close it or remove it."
            )
        if rows := [row for row in swallowed if row >= 0]:
            self._layout.warnings.append(
                f"a quoted cell in {self.place(content[:end], min(rows))} of {self._name} seems "
                "to hold whole rows, which are then lost. Look for a stray quote there."
            )

    def _holds_rows(self, text: Any) -> Any:
        """A mask of the cells that have as many delimiters as whole rows would."""
        lines, cuts = (pc.count_substring(text, each) for each in ("\n", self._delimiter))
        is_even = pc.equal(cuts, pc.multiply(lines, self._layout.width - 1))
        return pc.and_(is_even, pc.greater(cuts, 0))

    def _ragged(self, row: Row) -> UserError:
        """The error for a row of the wrong width."""
        problem = (
            f"line {row.number} of {self._name}, {row}, has {len(row.cells)} cell(s), but the "
            f"table has {self._layout.width}."
        )
        if "\n" in row.cells[-1]:
            return UserError(f"{problem} A quote in it may never be closed.")
        return UserError(
            f"{problem} If the file is cut short, copy it again; if these are its last lines, "
            f"data.footer_rows skips them. Else quote the cells that hold {self._delimiter!r}, or "
            "set data.delimiter or data.skip_rows."
        )


def _line_start(content: Content, lines: int) -> int:
    """The offset that follows so many lines."""
    if not lines:
        return 0
    found = next(itertools.islice(_LINE_END.finditer(content), lines - 1, None), None)
    return found.end() if found else len(content)


def _types(
    sample: Sequence[Sequence[str]], names: list[str], mark: str | None, options: ReaderOptions
) -> list[Any]:
    """Choose PyArrow types: numbers for the columns whose sample has only plain ones.

    Small integers save memory. Without a decimal `mark` all are text: between semicolons a point
    may group digits, which only the whole column can tell. Numbers that may be codes or labels stay
    text as well, since a later cell may have a leading zero.
    """
    if options.verbatim is None or mark is None:
        return [pa.string()] * len(names)
    plain, marks = re.compile(_PLAIN.replace("MARK", f"[{mark}]")), missing_marks(options.dialect)
    names = [plain_name(name) or str(k) for k, name in enumerate(names)]
    verbatim, labels = (
        {named(x, names) for x in own} for own in (options.verbatim, options.labels)
    )

    def type_of(name: str, cells: Sequence[str]) -> Any:
        words = [cell for cell in dict.fromkeys(cells) if cell.lower() not in marks]
        repeats = 2 * len(words) < len(cells)
        if words and name not in verbatim and all(map(plain.fullmatch, words)):
            if not all(map(_INTEGER.fullmatch, words)):
                if name not in labels or len(words) > _FEW_LABELS:
                    return pa.float64()
            elif not (repeats or set(map(len, words)) in ({3}, {4}, {5})):
                return pa.int32()
        return _REPEATING_TEXT if repeats else pa.string()

    return list(map(type_of, names, sample))
